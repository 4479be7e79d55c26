"""Recognition of swung or loosely timed eighths, which a plain grid would write as dotted and tied sixteenths."""

import numpy as np

from guitarbench.music.columns import Array

# Ranges of the position within a quarter note.
SWING_RANGE, STRAIGHT_RANGE, SWING_CAPTURE_RANGE = (0.57, 0.73), (0.43, 0.57), (0.4, 0.82)
MIN_SWING_COUNT = 4
MAX_DEVIATION_QUARTERS = 0.19  # From an eighth, in a part that has few sixteenths.
MAX_SIXTEENTH_QUARTERS, MAX_SIXTEENTH_FRACTION = 0.35, 0.15


def align_eighths(quarters: Array) -> tuple[Array, bool]:
    """Move the strokes that are meant as eighths onto straight eighths, and return whether they were swung.

    `quarters` has the increasing positions of the strokes, in quarter notes. Exact timing is never changed.
    """
    if len(quarters) < 2 or np.abs(24 * quarters - np.round(24 * quarters)).mean() < 0.05:
        return quarters, False
    phases = quarters % 1

    def is_within(bounds: tuple[float, float]) -> Array:
        return (phases >= bounds[0]) & (phases < bounds[1])

    # A triplet or a group of sixteenths has several strokes between two beats.
    beats, is_inner = np.floor(quarters).astype(int), is_within((MAX_DEVIATION_QUARTERS, SWING_CAPTURE_RANGE[1]))
    inner_counts = is_inner * np.bincount(beats, is_inner)[beats]
    is_only_offbeat = inner_counts == 1
    swung_count, straight_count = (np.sum(is_only_offbeat & is_within(r)) for r in (SWING_RANGE, STRAIGHT_RANGE))
    has_swing = bool(swung_count >= max(MIN_SWING_COUNT, 1.5 * straight_count, 0.25 * is_inner.sum()))
    if has_swing:
        quarters = np.where(is_only_offbeat & is_within(SWING_CAPTURE_RANGE), beats + 0.5, quarters)
        triplet_rows = np.flatnonzero(inner_counts == 2).reshape(-1, 2)
        quarters[triplet_rows] = beats[triplet_rows] + [1 / 3, 2 / 3]
    if has_swing or np.mean(np.diff(quarters) < MAX_SIXTEENTH_QUARTERS) < MAX_SIXTEENTH_FRACTION:
        eighths = np.round(2 * quarters).astype(int)
        is_near = (np.abs(quarters - eighths / 2) < MAX_DEVIATION_QUARTERS) & (np.bincount(eighths)[eighths] == 1)
        quarters = np.where(is_near & (is_only_offbeat | ~is_inner), eighths / 2, quarters)
    return quarters, has_swing
