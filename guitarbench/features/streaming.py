"""The features of a recording of any length, computed in blocks and equal to those of the whole signal."""

from collections.abc import Iterator

import numpy as np

from guitarbench.features.blocks import BlockReader, iter_overlapping_windows
from guitarbench.features.feature import amplitude_to_scaled_db, measure_peaks
from guitarbench.features.hum import remove_hum
from guitarbench.features.registry import FEATURES
from guitarbench.features.waveform import correct_polarity, resample_blocks
from guitarbench.music.columns import Array
from guitarbench.music.frames import HOP_LENGTH, SAMPLE_RATE

# A margin is computed twice, but a large chunk costs page faults.
MIN_CHUNK_FRAMES, CHUNK_TO_MARGIN_RATIO = 496, 20


def iter_feature_blocks(
    read: BlockReader, name: str, peak: float, *, speed: float = 1, hum: float = 0
) -> Iterator[Array]:
    """As `compute_features`, for the recording resampled by `speed`. If `hum` is nonzero, mains hum is subtracted."""
    feature, read = FEATURES[name], correct_polarity(read)
    if hum:
        read = remove_hum(read)

    chunk_frames = max(MIN_CHUNK_FRAMES, CHUNK_TO_MARGIN_RATIO * feature.margin_frames)

    def iter_blocks() -> Iterator[Array]:
        signals, margin = resample_blocks(read(), SAMPLE_RATE, peak, speed), feature.margin_frames * HOP_LENGTH
        for signal, core in iter_overlapping_windows(signals, chunk_frames * HOP_LENGTH, margin):
            yield feature.compute(signal)[core.start // HOP_LENGTH : core.stop and core.stop // HOP_LENGTH]

    if not feature.is_peak_relative:
        return iter_blocks()
    peaks = np.max([measure_peaks(block) for block in iter_blocks()], 0)
    return (amplitude_to_scaled_db(block, peaks) for block in iter_blocks())
