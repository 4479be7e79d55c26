"""The input features by name. Each is a module of `features/definitions/`."""

from importlib import import_module

from guitarbench.errors import get_option
from guitarbench.features import definitions
from guitarbench.features.feature import Feature
from guitarbench.features.waveform import recording_to_waveform
from guitarbench.formats.wav import Recording
from guitarbench.music.columns import Array
from guitarbench.music.frames import SAMPLE_RATE

FEATURES: dict[str, Feature] = {
    name: import_module(f"{definitions.__name__}.{name}").FEATURE for name in definitions.FEATURE_NAMES
}


def compute_features(recording: Recording, name: str) -> Array:
    """Compute the features `name` of the recording's peak-normalized mono mix."""
    signal = recording_to_waveform(recording, SAMPLE_RATE, normalize=True)
    return get_option(FEATURES, name, "feature").transform_signal(signal)
