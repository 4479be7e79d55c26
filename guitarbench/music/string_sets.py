"""The inharmonicity of common string sets.

Partial k of a stiff string lies at k f sqrt(1 + B k^2), and B doubles every six frets. The *string constant*, the
natural logarithm of B extrapolated to MIDI pitch 40, is therefore the same at every fret of one string.
"""

from typing import NamedTuple

import numpy as np

from guitarbench.music.columns import Array
from guitarbench.music.fretboard import STANDARD_TUNING

REFERENCE_PITCH = 40
# Gauge, scale length and tension move the constants of all strings together, with this standard deviation.
COMMON_DEVIATION = 0.2
# Makers choose the cores of wound strings independently of the plain strings' gauge.
WOUND_DEVIATION = 0.15
# The mean and standard deviation of the bridge, middle and neck pickup's distance from the bridge, in open strings.
PICKUP_POSITIONS = ((0.063, 0.009), (0.155, 0.008), (0.24, 0.012))


class StringSet(NamedTuple):
    """B of each open string in standard tuning, and the standard deviation of its logarithm between guitars."""

    inharmonicity: tuple[float, ...]
    deviation: tuple[float, ...]
    wound_count: int

    def get_wound_mask(self) -> Array:
        return np.arange(len(self.deviation)) < self.wound_count

    def get_constants(self) -> Array:
        return inharmonicity_to_constant(np.array(self.inharmonicity), STANDARD_TUNING.open_pitches)


# Rounded means of openly licensed note recordings (docs/harmonic.md). `steel` has a wound G, as some electrics do.
STRING_SETS = {
    "electric": StringSet((1.5e-4, 8.7e-5, 5.4e-5, 1.2e-4, 4.2e-5, 1.4e-5), (0.15, 0.15, 0.15, 0.05, 0.06, 0.15), 3),
    "steel": StringSet((1.4e-4, 7.3e-5, 4.3e-5, 2.7e-5, 5.8e-5, 2.0e-5), (0.3, 0.2, 0.13, 0.17, 0.06, 0.12), 4),
    "nylon": StringSet((2.2e-5, 1.4e-5, 1.6e-5, 1.3e-4, 6.5e-5, 3.9e-5), (0.35, 0.3, 0.25, 0.2, 0.2, 0.2), 3),
}


def inharmonicity_to_constant(inharmonicity: Array | float, pitch: Array | float) -> Array:
    return np.asarray(np.log(inharmonicity) - (pitch - REFERENCE_PITCH) * (np.log(2) / 6))


def constant_to_inharmonicity(constant: Array | float, pitch: Array | float) -> Array:
    return np.asarray(np.exp(constant + (pitch - REFERENCE_PITCH) * (np.log(2) / 6)))
