"""Precision, recall and F1 from counts. Scoring, validation and convention checks all use these."""

import numpy as np
from numpy.typing import ArrayLike

from guitarbench.music.columns import Array


def divide_counts(numerator: ArrayLike, denominator: ArrayLike, zero_division: float | None = 0) -> Array:
    """Divide elementwise. Where `denominator` is 0 the result is `zero_division`, or NaN if that is None."""
    if isinstance(denominator, float) and denominator:
        return np.true_divide(numerator, denominator)
    quotient = np.full(np.shape(numerator), np.nan if zero_division is None else zero_division, float)
    return np.divide(numerator, denominator, out=quotient, where=np.not_equal(denominator, 0))


def compute_precision_recall_f1(
    match_count: ArrayLike, reference_count: ArrayLike, estimate_count: ArrayLike, zero_division: float | None = 0
) -> tuple[Array, Array, Array]:
    precision = divide_counts(match_count, estimate_count, zero_division)
    recall = divide_counts(match_count, reference_count, zero_division)
    return precision, recall, divide_counts(2 * precision * recall, precision + recall, zero_division)


def compute_f1(match_count: ArrayLike, reference_count: ArrayLike, estimate_count: ArrayLike) -> Array:
    """Compute F1, with 0 for 0/0. Scalar counts give a scalar."""
    return compute_precision_recall_f1(match_count, reference_count, estimate_count)[2][()]
