"""The input of the bundled model: `partials`, then the linear spectrum in which each note's string is measured."""

from functools import partial

from guitarbench.features.definitions.partials import FITS, SPECTRA
from guitarbench.features.feature import Feature, Section
from guitarbench.features.partials import LINEAR_BIN_COUNT, SIZE, compute_partials

FEATURE = Feature(
    partial(compute_partials, frames_per_fit=4, linear_bin_count=LINEAR_BIN_COUNT),
    (SIZE + LINEAR_BIN_COUNT,),
    "db",
    margin_frames=8,
    sections=(SPECTRA, FITS, Section(1, LINEAR_BIN_COUNT, 0, is_spectrum=False)),
)
