"""FretNet's harmonic CQT: four octaves from each of six harmonics of E2, each in decibels below its own peak."""

from functools import partial

from guitarbench.features.cqt import E2_HZ, compute_harmonic_cqt
from guitarbench.features.feature import Feature

FEATURE = Feature(
    partial(compute_harmonic_cqt, lowest_hz=E2_HZ, octaves=4, bins_per_octave=36), (6, 144), "db", 3, True
)
