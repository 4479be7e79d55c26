"""Metrics as functions of named counts, averaged as a protocol specifies."""

from collections.abc import Mapping, Sequence
from functools import cache
from math import isnan

import numpy as np

from guitarbench.labels.agreement import compute_precision_recall_f1, divide_counts
from guitarbench.music.columns import Array
from guitarbench.scoring.counts import TrackCounts
from guitarbench.scoring.protocols import CONTOUR_TOLERANCES, PROTOCOLS, TECHNIQUES, Protocol

Scores = dict[str, float | None]
# For each level, the tasks that have a precision, a recall and an F1, in the order in which they are reported.
TASKS = dict.fromkeys(CONTOUR_TOLERANCES, ("pitch",)) | {"technique": TECHNIQUES, "playability": ()}
DEFAULT_TASKS = ("tab", "pitch")
ROLES = ("matches", "reference", "estimate")


def compute_metrics(level: str, counts: Mapping[str, Array], protocol: Protocol) -> dict[str, Array]:
    """Compute each metric of `level` whose counts are available. An undefined value is NaN."""
    metrics: dict[str, Array] = {}
    for task in TASKS.get(level, DEFAULT_TASKS):
        if all(f"{task}_{role}" in counts for role in ROLES):
            matches, reference, estimate = (counts[f"{task}_{role}"] for role in ROLES)
            values: Sequence[Array] = compute_precision_recall_f1(matches, reference, estimate, protocol.zero_division)
            if level == "technique":
                # Techniques are rare, so one that is on neither side of a fold is undefined and not 0.
                values = [np.where(reference + estimate == 0, np.nan, value) for value in values]
            metrics |= {f"{level}_{task}_{name}": value for name, value in zip(("p", "r", "f1"), values, strict=True)}
    if level == "technique" and metrics:
        f1 = np.array([value for name, value in metrics.items() if name.endswith("_f1")])
        metrics["technique_f1"] = divide_counts(np.nansum(f1, 0), (~np.isnan(f1)).sum(0), None)
    if "tdr_numerator" in counts and "tdr_denominator" in counts:
        if protocol.tdr == "precision":
            numerator, denominator = metrics[f"{level}_tab_p"], metrics[f"{level}_pitch_p"]
        else:
            numerator, denominator = counts["tdr_numerator"], counts["tdr_denominator"]
        metrics[f"{level}_tdr"] = divide_counts(numerator, denominator, protocol.tdr_zero_division)
    if "playable_notes" in counts and "notes" in counts:
        metrics["playability"] = divide_counts(counts["playable_notes"], counts["notes"], None)
    return metrics


@cache
def list_metric_names(protocol: Protocol) -> tuple[str, ...]:
    """List every metric that `protocol` defines, whether or not a prediction supports it."""
    names: list[str] = []
    for level in protocol.levels:
        count_names = [f"{task}_{role}" for task in TASKS.get(level, DEFAULT_TASKS) for role in ROLES]
        if level in ("frame", "grid") or (level == "onset" and protocol.has_onset_tdr):
            count_names += ["tdr_numerator", "tdr_denominator"]
        if level == "playability":
            count_names += ["playable_notes", "notes"]
        names += _list_level_metrics(level, tuple(count_names), protocol)
    return tuple(names)


@cache
def _list_level_metrics(level: str, count_names: tuple[str, ...], protocol: Protocol) -> tuple[str, ...]:
    return tuple(compute_metrics(level, dict.fromkeys(count_names, np.ones(1)), protocol))


class _Scores(Scores):
    """The scored metrics. Looking up any other metric returns None, which means undefined."""

    def __missing__(self, name: str) -> None:
        if name not in list_metric_names(PROTOCOLS["standard"]):
            raise KeyError(name)


class TrackStatistics:
    """A row of additive statistics for each track: the metrics of any set of tracks follow from the sum of its rows.

    A fold, a breakdown and a bootstrap sample are therefore the same computation. A metric is omitted unless every
    track has its counts.
    """

    def __init__(self, track_counts: Sequence[TrackCounts], protocol: Protocol) -> None:
        self.protocol, self.track_counts = protocol, track_counts
        self.levels = [level for level in protocol.levels if all(level in track for track in track_counts)]
        self.names: list[str] = []
        self._columns: dict[str, dict[str, int]] = {}
        sums: list[Array] = []
        defined_counts: list[Array] = []
        for level in self.levels:
            units = [unit for track in track_counts for unit in track[level]]
            count_names = [name for name in units[0] if all(name in unit for unit in units)]
            counts = {name: np.array([unit[name] for unit in units], float) for name in count_names}
            starts = np.cumsum([0, *(len(track[level]) for track in track_counts[:-1])])
            self.names += _list_level_metrics(level, tuple(count_names), protocol)
            if protocol.unit == "fold":
                self._columns[level] = {name: len(sums) + index for index, name in enumerate(counts)}
                sums += [np.add.reduceat(values, starts) for values in counts.values()]
            else:
                metrics = compute_metrics(level, counts, protocol)
                sums += [np.add.reduceat(np.nan_to_num(values), starts) for values in metrics.values()]
                defined_counts += [
                    np.add.reduceat(~np.isnan(values), starts, dtype=float) for values in metrics.values()
                ]
        self.statistics = np.column_stack([np.zeros((len(track_counts), 0)), *sums, *defined_counts])

    def sums_to_metrics(self, sums: Array) -> Array:
        """Compute the metrics, shape (..., metrics), from summed rows of `statistics`."""
        if self.protocol.unit != "fold":
            return divide_counts(sums[..., : len(self.names)], sums[..., len(self.names) :], None)
        metrics: dict[str, Array] = {}
        for level, columns in self._columns.items():
            metrics |= compute_metrics(
                level, {name: sums[..., index][()] for name, index in columns.items()}, self.protocol
            )
        return np.stack(list(metrics.values()), -1)

    def compute_values(self, tracks: Sequence[int] | slice = slice(None)) -> Array:
        """Compute the metrics of `tracks` as one fold, in the order of `names`."""
        return self.sums_to_metrics(self.statistics[tracks].sum(0))

    def compute_scores(self, tracks: Sequence[int] | slice = slice(None)) -> Scores:
        return to_scores(self.names, self.compute_values(tracks))


def to_scores(names: Sequence[str], values: Array) -> Scores:
    return _Scores(zip(names, (None if isnan(value) else value for value in values.tolist()), strict=True))


def compute_std(values: Array, ddof: int) -> Array:
    """Compute the standard deviation along axis 0; NaN if there are at most `ddof` rows."""
    return values.std(0, ddof=ddof) if len(values) > ddof else np.full(values.shape[1:], np.nan)
