"""The magnitude CQT of TabCNN and Tab-Estimator: eight octaves from C1."""

from functools import partial

from guitarbench.features.cqt import C1_HZ, compute_cqt
from guitarbench.features.feature import Feature

FEATURE = Feature(partial(compute_cqt, lowest_hz=C1_HZ, octaves=8, bins_per_octave=24), (192,), "magnitude", 2)
