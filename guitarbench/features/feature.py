"""The description of an input feature, from which caching, streaming and augmentation follow."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from guitarbench.music.columns import Array

DYNAMIC_RANGE_DB = 80


class Section(NamedTuple):
    """`row_count * bin_count` consecutive values of a flat frame. Gain, EQ and noise affect only a spectrum."""

    row_count: int
    bin_count: int
    bins_per_semitone: int
    is_spectrum: bool = True


class Feature(NamedTuple):
    """An input of a model.

    Attributes
    ----------
    compute : callable
        Maps a float32 signal at 22,050 Hz to float32 (n_frames, *shape), with centred frames 512 samples apart.
    shape : tuple of int
        The shape of one frame. Frequency is the last axis.
    scale : {"magnitude", "power", "db"}
        The unit of the values. `db` maps a range of `DYNAMIC_RANGE_DB` onto 0 to 1.
    bins_per_semitone : int
        0 if the last axis is not linear in pitch, which rules out pitch shifts.
    is_peak_relative : bool
        Whether `compute` returns magnitudes that are then converted to `db` below the whole recording's peak.
    margin_frames : int
        More than half of the longest analysis window. Blocks of a long recording overlap by this much.
    sections : tuple of Section
        The layout of a flat frame that concatenates several arrays.
    """

    compute: Callable[[Array], Array]
    shape: tuple[int, ...]
    scale: Literal["magnitude", "power", "db"]
    bins_per_semitone: int = 0
    is_peak_relative: bool = False
    margin_frames: int = 96
    sections: tuple[Section, ...] = ()

    def transform_signal(self, signal: Array) -> Array:
        rows = self.compute(signal)
        return amplitude_to_scaled_db(rows, measure_peaks(rows)) if self.is_peak_relative else rows


def measure_peaks(magnitude: Array) -> Array:
    """Return the maximum over time and frequency, for each channel."""
    return magnitude.max((0, -1), keepdims=True)


def amplitude_to_scaled_db(magnitude: Array, peak: Array) -> Array:
    # The lower bound on the peak keeps digital silence at 0.
    floor = np.maximum(peak, 1e-5) * 10 ** (-DYNAMIC_RANGE_DB / 20)
    return np.log10(np.maximum(magnitude / floor, 1)) * (20 / DYNAMIC_RANGE_DB)
