"""A system's scores under one protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from math import inf
from typing import Any

import numpy as np

from guitarbench.datasets.manifest import parse_audio_source
from guitarbench.errors import GuitarbenchError
from guitarbench.labels.agreement import divide_counts
from guitarbench.music.columns import Array
from guitarbench.scoring import bootstrap
from guitarbench.scoring.evaluation import Breakdowns
from guitarbench.scoring.metrics import Scores, TrackStatistics, compute_std, list_metric_names, to_scores
from guitarbench.scoring.protocols import Protocol
from guitarbench.scoring.signature import Signature
from guitarbench.scoring.uncertainty import compute_interval, estimate_training_error


@dataclass(frozen=True, eq=False)
class Result:
    """The scores of one system under one protocol, as `score` returns them.

    Scores are fractions, keyed by metric name; an undefined one is None. So is a metric that the predictions do not
    support, which is not among the keys. With several seeds, each score is their mean.

    Attributes
    ----------
    system : str
        The model's name in the record, or else the directory's name.
    signature : Signature
        The protocol, data, split and leak status. `str(signature)` is the line to cite.
    mean, std : dict of str to float or None
        The mean and the standard deviation over folds.
    folds : dict of str to dict
        The scores of each fold, or of each of `models`.
    by : dict of str to dict
        For each requested breakdown, the scores of each group.
    metrics : list of str
        The names of the scored metrics.
    interval : dict of str to (float, float), or None
        With a single fold, the 95% interval of each metric.
    condition : str or None
        The degradation of the input audio, such as "phone".
    interval_covers : list of str
        The sources of variance in `interval`: "tracks", then "seeds" or "models" if there are several.
    seeds : int
        The number of seeds.
    seed_std : dict of str to float, or None
        With several seeds, the standard deviation of `mean` over them.
    models : sequence of str
        If every fold's model predicted all tracks, the names of those folds.

    Methods
    -------
    to_dict()
        Return the object that `score` prints as JSON, with None for each metric that was not scored.

    Examples
    --------
    >>> import guitarbench as gb
    >>> result = gb.score("predictions")
    >>> list(result.folds), result.signature.leak
    (['00', '01', '02'], 'none')
    >>> 0.5 < result.mean["onset_tab_f1"] < 1
    True
    """

    system: str
    signature: Signature
    by: Breakdowns = field(repr=False)
    fold_tracks: Mapping[str, Sequence[str]] = field(repr=False)
    # One for each seed, with a row for each of `fold_tracks` in turn.
    statistics: Sequence[TrackStatistics] = field(repr=False)
    # These replace the folds. `statistics` then has an item for each model of each seed.
    models: Sequence[str] = ()

    @property
    def protocol(self) -> Protocol:
        return self.statistics[0].protocol

    @property
    def condition(self) -> str | None:
        return parse_audio_source(self.signature.audio)[1]

    @property
    def metrics(self) -> list[str]:
        return self.statistics[0].names

    @property
    def folds(self) -> dict[str, Scores]:
        return {
            name: to_scores(self.metrics, row)
            for name, row in zip(self.models or self.fold_tracks, self._fold_values, strict=True)
        }

    @property
    def mean(self) -> Scores:
        return to_scores(self.metrics, self._seed_values.mean(0))

    @cached_property
    def std(self) -> Scores:
        """The standard deviation over folds."""
        columns = zip(self._fold_values.T, self._find_skipped(self._fold_values).T, strict=True)
        deviations = [compute_std(values[~is_skipped], self.protocol.ddof) for values, is_skipped in columns]
        return to_scores(self.metrics, np.array(deviations))

    @property
    def seeds(self) -> int:
        return len(self._values)

    @property
    def seed_std(self) -> Scores | None:
        """The deviation (n - 1) of the mean over seeds, if there are several."""
        return to_scores(self.metrics, compute_std(self._seed_values, 1)) if self.seeds > 1 else None

    @cached_property
    def interval(self) -> dict[str, tuple[float, float] | None] | None:
        """With one fold of several tracks, the 95% interval that replaces the standard deviation."""
        if len(self.folds) > 1 or len(self._fold_rows[0]) < 2:
            return None
        return self.compute_intervals()

    @property
    def interval_covers(self) -> list[str]:
        """The sources of variance in intervals and tests: `tracks`, and `seeds` or `models` if there are several."""
        return ["tracks", *(["seeds"] if self.seeds > 1 else ["models"] if len(self.models) > 1 else [])]

    def get_run_scores(self, metric: str) -> Array:
        """Get `metric` for each training run: each seed, or with one seed each of `models`."""
        values = self._values[0] if "models" in self.interval_covers else self._seed_values
        return values[:, self.metrics.index(metric)]

    def compute_intervals(self) -> dict[str, tuple[float, float] | None]:
        """The 95% interval of `mean`, over the sources of variance in `interval_covers`."""
        intervals: dict[str, tuple[float, float] | None] = dict.fromkeys(self.metrics)
        for (name, mean), samples in zip(self.mean.items(), self.resample().T, strict=True):
            training_error = estimate_training_error(self.get_run_scores(name))
            if mean is not None and (bounds := compute_interval(mean, samples, training_error)):
                # A t interval can leave the metric's range. Only the papers' TDR can exceed 1.
                intervals[name] = max(bounds[0], 0.0), min(bounds[1], inf if name.endswith("_tdr") else 1.0)
        return intervals

    def resample(self, *, samples: int = bootstrap.SAMPLES, seed: int = 0) -> Array:
        """Recompute `mean` with each fold's tracks resampled. The shape is (samples, metrics)."""
        draws = (
            bootstrap.resample(statistics, self._fold_rows, samples=samples, seed=seed)
            for statistics in self.statistics
        )
        return reduce(np.add, draws) / len(self.statistics)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `score --json` prints: `signature`, `mean`, `std`, `folds`, and optional keys."""
        nulls = dict.fromkeys(list_metric_names(self.protocol))
        folds = {name: nulls | scores for name, scores in self.folds.items()}
        required = {
            "signature": str(self.signature),
            "mean": nulls | self.mean,
            "std": nulls | self.std,
            "folds": folds,
        }
        seeds = {"seeds": self.seeds, "seed_std": self.seed_std} if self.seed_std else {}
        interval = {"interval": self.interval, "interval_covers": self.interval_covers} if self.interval else {}
        extras = {name: value for name, value in (("models", list(self.models)), ("by", self.by)) if value}
        return {"system": self.system, "protocol": self.protocol.name} | required | seeds | interval | extras

    @cached_property
    def _fold_rows(self) -> list[list[int]]:
        stops = np.cumsum([len(tracks) for tracks in self.fold_tracks.values()]).tolist()
        return [list(range(start, stop)) for start, stop in zip([0, *stops], stops, strict=False)]

    def _find_skipped(self, values: Array) -> Array:
        """A fold in which a technique does not occur is skipped in its mean. Any other undefined fold propagates."""
        return np.isnan(values) & np.array([name.startswith("technique") for name in self.metrics])

    def _average_values(self, axis: int) -> Array:
        is_skipped = self._find_skipped(self._values)
        return divide_counts(np.where(is_skipped, 0, self._values).sum(axis), (~is_skipped).sum(axis), None)

    @cached_property
    def _fold_values(self) -> Array:
        return self._average_values(0)

    @cached_property
    def _seed_values(self) -> Array:
        return self._average_values(1)

    @cached_property
    def _values(self) -> Array:
        """The scores, with shape (seeds, folds, metrics)."""
        values = np.array(
            [[statistics.compute_values(rows) for rows in self._fold_rows] for statistics in self.statistics]
        )
        return values.reshape(-1, len(self.models or self.fold_tracks), len(self.metrics))


def merge_seeds(results: Sequence[Result]) -> Result:
    """Merge the results of several seeds of one system."""
    estimate = max(result.signature.estimate for result in results)
    results = [replace(result, signature=replace(result.signature, estimate=estimate)) for result in results]
    first = results[0]
    for other in results[1:]:
        if any(
            getattr(other, name) != getattr(first, name) for name in ("signature", "fold_tracks", "metrics", "models")
        ):
            raise GuitarbenchError(
                f"{first.system} and {other.system} cannot be seeds of one system, because their signatures or "
                f"metrics differ:\n  {first.signature}\n  {other.signature}\nScore them as separate systems."
            )

    def average_group(grouping: str, group: str) -> Scores:
        names = list(first.by[grouping][group])
        rows = [[result.by[grouping].get(group, {}).get(name) for name in names] for result in results]
        return to_scores(names, np.array(rows, float).mean(0))

    by = {
        grouping: {group: average_group(grouping, group) for group in groups} for grouping, groups in first.by.items()
    }
    return replace(first, by=by, statistics=[statistics for result in results for statistics in result.statistics])


def merge_models(results: Mapping[str, Result]) -> Result:
    """Merge the results of each fold's model on the same tracks. The signature includes every model's leak."""
    marks = {mark for result in results.values() for mark in result.signature.leak.split("+")} - {"none"}
    leak = "+".join(sorted(marks)) or "none"
    marked_results = [replace(result, signature=replace(result.signature, leak=leak)) for result in results.values()]
    return replace(merge_seeds(marked_results), models=list(results))
