"""Resampling tracks within folds."""

from collections.abc import Sequence

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.music.columns import Array
from guitarbench.scoring.metrics import TrackStatistics

SAMPLES = 10_000
MIN_SAMPLES, MAX_SAMPLES = 100, 1_000_000
DRAWS_PER_CHUNK = 100_000


def validate_options(samples: int, seed: int) -> None:
    if not (isinstance(samples, int | np.integer) and MIN_SAMPLES <= samples <= MAX_SAMPLES):
        raise GuitarbenchError(f"`samples` must be an integer from {MIN_SAMPLES} to {MAX_SAMPLES:,}; got {samples!r}.")
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise GuitarbenchError(f"`seed` must be a non-negative integer; got {seed!r}.")


def resample(
    run_statistics: TrackStatistics, folds: Sequence[Sequence[int]], *, samples: int = SAMPLES, seed: int = 0
) -> Array:
    """Compute the mean over folds, each resampled with replacement, with shape (samples, metrics)."""
    validate_options(samples, seed)
    generator = np.random.default_rng(seed)
    total = np.zeros((samples, len(run_statistics.names)))
    for tracks in folds:
        size, fold_statistics = len(tracks), run_statistics.statistics[tracks]
        step = max(1, DRAWS_PER_CHUNK // size)
        for start in range(0, samples, step):
            block = total[start : start + step]
            draws = generator.integers(size, size=(len(block), size)) + size * np.arange(len(block))[:, None]
            weights = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
            block += run_statistics.sums_to_metrics(weights.astype(float) @ fold_statistics)
    return total / len(folds)
