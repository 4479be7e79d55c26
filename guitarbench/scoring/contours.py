"""Continuous multi-pitch counts, as mir_eval defines them."""

import numpy as np

from guitarbench.music.columns import Array
from guitarbench.scoring.counts import NamedCounts, name_counts
from guitarbench.scoring.protocols import CONTOUR_TOLERANCES

ROWS_PER_CHUNK = 8192


def count_contours(reference: Array, estimate: Array) -> dict[str, NamedCounts]:
    """Count at each tolerance, from fractional MIDI pitches of shape (rows, strings) with NaN for silence."""
    sizes = [int(np.count_nonzero(~np.isnan(pitches))) for pitches in (reference, estimate)]
    chunks = [slice(start, start + ROWS_PER_CHUNK) for start in range(0, len(reference), ROWS_PER_CHUNK)]
    return {
        level: name_counts(
            "pitch", sum(_count_matches(reference[rows], estimate[rows], window) for rows in chunks), *sizes
        )
        for level, window in CONTOUR_TOLERANCES.items()
    }


def _count_matches(reference: Array, estimate: Array, window: float) -> int:
    # mir_eval loops over rows, so it receives only those in which a pitch has several candidates.
    left, right = np.ascontiguousarray(reference.T)[:, None], np.ascontiguousarray(estimate.T)[None]
    is_close = (left >= right - window) & (left <= right + window)
    is_ambiguous = (is_close.sum(0, np.uint8) > 1).any(0) | (is_close.sum(1, np.uint8) > 1).any(0)
    match_count = np.count_nonzero(is_close & ~is_ambiguous)
    if is_ambiguous.any():
        from mir_eval.multipitch import compute_num_true_positives

        rows = [[row[~np.isnan(row)] for row in side[is_ambiguous]] for side in (reference, estimate)]
        match_count += compute_num_true_positives(*rows, window=window).sum()
    return int(match_count)
