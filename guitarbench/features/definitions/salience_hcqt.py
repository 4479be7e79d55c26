"""Deep Salience's harmonic CQT: six octaves from each of six harmonics of C1, at 60 bins an octave."""

from functools import partial

from guitarbench.features.cqt import C1_HZ, compute_harmonic_cqt
from guitarbench.features.feature import Feature

FEATURE = Feature(
    partial(compute_harmonic_cqt, lowest_hz=C1_HZ, octaves=6, bins_per_octave=60),
    shape=(6, 360),
    scale="db",
    bins_per_semitone=5,
    is_peak_relative=True,
    margin_frames=256,  # The filter for 16 Hz is 5.3 seconds long, and is stored in a window of 11.9.
)
