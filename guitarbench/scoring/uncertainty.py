"""Confidence intervals and p-values that cover the choice of tracks and the variance between training runs."""

from dataclasses import dataclass

import numpy as np

from guitarbench.music.columns import Array

ALPHA = 0.05
ROUNDING_TOLERANCE = 1e-12


@dataclass(frozen=True)
class TrainingError:
    """The standard error of a score over training runs. The default, for one run, adds nothing to an interval."""

    standard_error: float = 0.0
    degrees_of_freedom: float = 1.0

    def compute_margin(self, alpha: float) -> float:
        """Compute the half-width of Student's t interval at the significance level `alpha`."""
        if not self.standard_error:
            return 0.0
        from scipy.special import stdtrit

        return -float(stdtrit(self.degrees_of_freedom, alpha / 2)) * self.standard_error


def estimate_training_error(*run_scores: Array) -> TrainingError:
    """Estimate the error of one system's mean, or of the difference of two, from each one's scores by training run."""
    replicated = [scores for scores in run_scores if len(scores) > 1]
    if not any(np.ptp(scores) > ROUNDING_TOLERANCE for scores in replicated):
        return TrainingError()
    if len(replicated) == 1:
        # A system with one run has no variance estimate, so it is assumed to vary as much as the other.
        variance = replicated[0].var(ddof=1) * sum(1 / len(scores) for scores in run_scores)
        return TrainingError(float(np.sqrt(variance)), len(replicated[0]) - 1)
    run_counts = np.array([len(scores) for scores in replicated])
    variances = np.array([scores.var(ddof=1) for scores in replicated]) / run_counts
    welch_degrees = variances.sum() ** 2 / (variances**2 / (run_counts - 1)).sum()
    # Welch's degrees of freedom are too high when two or three runs happen to agree, which inflates false positives.
    return TrainingError(float(np.sqrt(variances.sum())), float(min(welch_degrees, 2 * run_counts.min() - 3)))


def compute_interval(
    estimate: float, samples: Array, training_error: TrainingError, alpha: float = ALPHA
) -> tuple[float, float] | None:
    """Widen the percentile interval of the bootstrap `samples` by `training_error`, adding the margins in quadrature.

    Returns None if every sample is NaN.
    """
    samples = samples[~np.isnan(samples)]
    if not len(samples):
        return None
    low, high = np.quantile(samples, [alpha / 2, 1 - alpha / 2])
    if margin := training_error.compute_margin(alpha):
        low = estimate - np.hypot(max(estimate - low, 0), margin)
        high = estimate + np.hypot(max(high - estimate, 0), margin)
    return float(low), float(high)


def compute_p_value(difference: float, samples: Array, training_error: TrainingError) -> float:
    """Compute the two-sided p-value: the smallest `alpha` at which `compute_interval` excludes zero."""
    samples = samples[~np.isnan(samples)]
    # Rounding error must not count as a difference that every sample agrees on.
    tail_count = min(np.count_nonzero(samples <= ROUNDING_TOLERANCE), np.count_nonzero(samples >= -ROUNDING_TOLERANCE))
    p_value = min(1.0, 2 * (int(tail_count) + 1) / (len(samples) + 1))
    if not training_error.standard_error:
        return p_value
    from scipy.optimize import brentq

    def compute_overlap(alpha: float) -> float:
        low, high = compute_interval(difference, samples, training_error, alpha) or (-1.0, 1.0)
        return min(-low, high)

    if compute_overlap(p_value) <= 0:
        return p_value
    return 1.0 if compute_overlap(1.0) >= 0 else float(brentq(compute_overlap, p_value, 1.0))
