"""Features, against librosa's."""

import io
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import librosa
import numpy as np

from benchmarks.harness import TEST_DATA, Measurement, measure_warm_seconds
from guitarbench.features.cqt import E2_HZ, HARMONICS
from guitarbench.features.registry import FEATURES
from guitarbench.music.columns import Array


def compute_librosa_cqt(signal: Array) -> Array:
    return np.abs(librosa.cqt(signal, n_bins=192, bins_per_octave=24)).T


def compute_librosa_hcqt(signal: Array) -> Array:
    layers = (librosa.cqt(signal, fmin=h * E2_HZ, n_bins=144, bins_per_octave=36) for h in HARMONICS)
    return np.stack([librosa.amplitude_to_db(np.abs(layer), ref=np.max).T / 80 + 1 for layer in layers], 1)


def compute_librosa_mel(signal: Array) -> Array:
    return librosa.feature.melspectrogram(y=signal, pad_mode="reflect").T


def measure_feature(
    name: str, signals: list[Array], seconds: Callable[[Array], Array], baseline_seconds: Callable[[Array], Array]
) -> Measurement:
    error = max(
        np.abs(seconds(signal) - (expected := baseline_seconds(signal))).max() / expected.max() for signal in signals
    )
    times = [
        measure_warm_seconds(lambda compute=compute: [compute(signal).shape for signal in signals])
        for compute in (seconds, baseline_seconds)
    ]
    return Measurement(name, *times, "librosa", f"within {error:.0e} of the peak")


def run_benchmark(temp_directory: Path) -> Iterator[Measurement]:
    with zipfile.ZipFile(TEST_DATA / "guitarset" / "audio_mono-mic.zip") as archive:
        signals = [librosa.load(io.BytesIO(archive.read(name)))[0] for name in archive.namelist()]
    yield measure_feature("CQT, 31 recordings", signals, FEATURES["cqt"].transform_signal, compute_librosa_cqt)
    yield measure_feature(
        "CQT, one of 2 s", [signals[0][:44100]], FEATURES["cqt"].transform_signal, compute_librosa_cqt
    )
    yield measure_feature(
        "CQT, one of 15 minutes", [np.concatenate(signals)], FEATURES["cqt"].transform_signal, compute_librosa_cqt
    )
    yield measure_feature(
        "harmonic CQT, 8 recordings", signals[::4], FEATURES["hcqt"].transform_signal, compute_librosa_hcqt
    )
    yield measure_feature("mel, 31 recordings", signals, FEATURES["mel"].transform_signal, compute_librosa_mel)
