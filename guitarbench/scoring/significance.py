"""Significance of the difference between systems: a paired bootstrap over tracks, and a t test over seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations
from typing import cast

from guitarbench.errors import GuitarbenchError, format_list
from guitarbench.music.columns import Array
from guitarbench.scoring import bootstrap
from guitarbench.scoring.result import Result
from guitarbench.scoring.uncertainty import ALPHA, compute_interval, compute_p_value, estimate_training_error

COMPARABLE_FIELDS = ("protocol", "labels", "split", "tracks")
MIN_FOLD_TRACKS = 5


@dataclass(frozen=True)
class Difference:
    """`other` minus `baseline` in one metric, with its 95% interval and two-sided p-value."""

    baseline: float
    other: float
    difference: float
    low: float
    high: float
    p_value: float
    within_noise: bool


@dataclass(frozen=True)
class Contrast:
    """The comparison of two results.

    Attributes
    ----------
    baseline, other : Result
        The two results.
    differences : dict of str to Difference
        For each shared metric: `baseline`, `other`, their `difference` (other minus baseline), its 95% interval from
        `low` to `high`, the two-sided `p_value`, and `within_noise`. The last two are for one test alone:
        `format_contrasts` corrects them for the number of tests in its table.
    caveats : list of str
        What the intervals cover, and how else the signatures differ.
    """

    baseline: Result
    other: Result
    differences: dict[str, Difference]
    caveats: list[str]
    samples: int = bootstrap.SAMPLES


def compare_results(baseline: Result, other: Result, *, samples: int = bootstrap.SAMPLES, seed: int = 0) -> Contrast:
    """Compare two results on the same draws of tracks, or refuse if they do not measure the same thing."""
    baseline_fields, other_fields = vars(baseline.signature), vars(other.signature)
    mismatches = {
        name: f"{name} ({baseline_fields[name]} against {other_fields[name]})"
        for name in baseline_fields
        if baseline_fields[name] != other_fields[name]
    }
    folds = list(baseline.fold_tracks.values())
    conflicts = [mismatches[name] for name in COMPARABLE_FIELDS if name in mismatches]
    if unshared_ids := sorted(set().union(*folds) ^ set().union(*other.fold_tracks.values())):
        conflicts.append(f"which tracks were scored (only one has {format_list(unshared_ids, max_items=5)})")
    if conflicts or list(map(list, folds)) != list(map(list, other.fold_tracks.values())):
        raise GuitarbenchError(
            f"{baseline.system} and {other.system} cannot be compared, because they differ in "
            f"{'; '.join(conflicts) or 'their folds'}. Score both on the same tracks, with one protocol and split."
        )
    if max(map(len, folds)) < 2:
        raise GuitarbenchError("Each fold has one track, so noise cannot be measured. Pass `split='all'`.")

    caveats = [f"They differ in {text}." for text in mismatches.values()]
    caveats.append(_describe_coverage(baseline, other))
    if small_folds := [name for name, tracks in baseline.fold_tracks.items() if len(tracks) < MIN_FOLD_TRACKS]:
        caveats.append(
            f"Fold {format_list(small_folds)} has under {MIN_FOLD_TRACKS} tracks, so the intervals are too narrow."
        )

    resampled = [
        dict(zip(side.metrics, side.resample(samples=samples, seed=seed).T, strict=True)) for side in (baseline, other)
    ]
    differences = {}
    for name, before in baseline.mean.items():
        if before is not None and other.mean.get(name) is not None:
            differences[name] = _compute_difference(baseline, other, name, resampled[1][name] - resampled[0][name])
    if not differences:
        raise GuitarbenchError(f"{baseline.system} and {other.system} have no metric in common. Write both as notes.")
    if unshared_metrics := sorted({*baseline.metrics, *other.metrics} - differences.keys()):
        caveats.append(f"Not compared, because only one of them has it: {format_list(unshared_metrics, max_items=6)}.")
    return Contrast(baseline, other, differences, caveats, samples)


def adjust_p_values[Key](p_values: Mapping[Key, float]) -> dict[Key, float]:
    """Apply Holm's step-down correction, which bounds the probability of any false positive among the tests."""
    keys = sorted(p_values, key=p_values.__getitem__)
    scaled = (min(1.0, p_values[key] * (len(keys) - index)) for index, key in enumerate(keys))
    return dict(zip(keys, accumulate(scaled, max), strict=True))


def get_comparison_key(result: Result) -> tuple[object, ...]:
    """Get a value that is equal for results which measure the same thing."""
    fields = (getattr(result.signature, name) for name in COMPARABLE_FIELDS)
    return *fields, *map(tuple, result.fold_tracks.values())


def compute_pairwise_p_values(results: Sequence[Result], metrics: Sequence[str]) -> dict[tuple[int, int, str], float]:
    """Test every pair of comparable `results`. Map (index of the lower, index of the higher, metric) to its p-value."""
    if len(results) < 2 or max(map(len, results[0].fold_tracks.values())) < 2:
        return {}
    means = [result.mean for result in results]
    samples = [dict(zip(result.metrics, result.resample().T, strict=True)) for result in results]
    p_values = {}
    for metric in metrics:
        scores = {index: value for index, mean in enumerate(means) if (value := mean.get(metric)) is not None}
        for lower, higher in combinations(sorted(scores, key=scores.__getitem__), 2):
            differences = samples[higher][metric] - samples[lower][metric]
            difference = _compute_difference(results[lower], results[higher], metric, differences)
            p_values[lower, higher, metric] = difference.p_value
    return p_values


def rank_results(results: Sequence[Result], metric: str) -> list[int | None]:
    """Rank each result as one more than the number that are significantly better, or None if it has no `metric`."""
    p_values = adjust_p_values(compute_pairwise_p_values(results, [metric]))
    losses = [lower for (lower, _, _), p_value in p_values.items() if p_value <= ALPHA]
    return [None if item.mean.get(metric) is None else 1 + losses.count(index) for index, item in enumerate(results)]


def _describe_coverage(baseline: Result, other: Result) -> str:
    """State which sources of variance the intervals and p-values include."""
    sources, unreplicated = [], []
    for result in (baseline, other):
        if (source := result.interval_covers[-1]) == "tracks":
            unreplicated.append(result.system)
        else:
            sources.append(f"the {len(result.get_run_scores(result.metrics[0]))} {source} of {result.system}")
    if not sources:
        return (
            "With one seed each, the intervals and p-values cover the choice of tracks only, not the variance between "
            "training seeds."
        )
    text = f"The intervals and p-values cover the choice of tracks and the variance between {' and '.join(sources)}."
    return text + "".join(f" {name} has one seed, and is assumed to have the same variance." for name in unreplicated)


def _compute_difference(baseline: Result, other: Result, metric: str, samples: Array) -> Difference:
    before, after = (cast(float, result.mean[metric]) for result in (baseline, other))
    training_error = estimate_training_error(baseline.get_run_scores(metric), other.get_run_scores(metric))
    low, high = compute_interval(after - before, samples, training_error) or (-1.0, 1.0)
    p_value = compute_p_value(after - before, samples, training_error)
    return Difference(before, after, after - before, low, high, p_value, p_value > ALPHA)
