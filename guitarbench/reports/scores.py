"""Results as a table, JSON, CSV, Markdown or LaTeX."""

import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import msgspec

from guitarbench.errors import get_option
from guitarbench.formats.text_table import format_csv
from guitarbench.reports.table import RENDERERS, Table
from guitarbench.scoring.metrics import Scores, list_metric_names
from guitarbench.scoring.result import Result
from guitarbench.scoring.stored_counts import encode_counts

HEADLINE_METRICS = ("frame_tab_f1", "frame_pitch_f1", "frame_tdr", "grid_tab_f1", "onset_tab_f1", "onset_pitch_f1")
ROBUSTNESS_METRICS = ("onset_pitch_f1", "onset_tab_f1", "frame_pitch_f1", "frame_tab_f1")
ORIGINAL_CONDITION = "original"
ABBREVIATIONS = {"p": "P", "r": "R", "f1": "F1", "tdr": "TDR"}
FORMATS = dict.fromkeys([*RENDERERS, "json", "csv"])
INTERVAL_COVERAGE = {
    "tracks": "only, not the variance between training seeds",
    "seeds": "and the variance between seeds",
    "models": "and the variance between the folds' models",
}
Metrics = Sequence[str] | str | None


def format_results(results: Result | Sequence[Result], format: str = "table", *, metrics: Metrics = None) -> str:
    """Format results as the `score` command prints them.

    Parameters
    ----------
    results : Result or sequence of Result
        The output of `score` or `score_systems`.
    format : {'table', 'markdown', 'latex', 'json', 'csv'}, default 'table'
        The output format. JSON and CSV always contain every metric. JSON adds each track's `counts` to
        `Result.to_dict()`, so that `compare` and `leaderboard` can read it.
    metrics : sequence of str or str, optional
        The metrics in a table, as a list, as 'a,b', or 'all'. By default, the terminal table of one system has every
        metric, and tables with a row for each system have the headline metrics.

    Returns
    -------
    text : str
        The formatted results, with their signatures. Results under several conditions get a column for each.

    Raises
    ------
    GuitarbenchError
        If `format` or a metric is unknown.

    Examples
    --------
    >>> import guitarbench as gb
    >>> print(gb.format_results(gb.score("predictions"), "markdown", metrics="frame_tab_f1").splitlines()[0])
    | system | frame tab F1 |
    """
    results = [results] if isinstance(results, Result) else results
    get_option(FORMATS, format, "format")
    available = list_metrics(results)
    if format == "json":
        objects = ",\n".join(map(_format_json, results))
        return objects if len(results) == 1 else f'{{\n  "results": [\n{textwrap.indent(objects, "    ")}\n  ]\n}}'
    if format == "csv":
        return format_csv(_iter_csv_rows(results, available)).rstrip("\n")

    selected = select_metrics(available, metrics)
    if len({result.condition for result in results}) > 1:
        tables = [_build_robustness_table(results, selected if metrics else None)]
    elif format != "table" or len({result.system for result in results}) > 1:
        tables = [_build_systems_table(results, selected)]
    else:
        tables = [_build_metrics_table(results, selected if metrics else _add_unscored_headlines(results))]
    tables += build_breakdown_tables(results, results[0].by, selected)
    return "\n\n".join(map(RENDERERS[format], tables))


def _format_json(result: Result) -> str:
    """Append the counts, which `compare` needs, on one line, so that the scores stay readable."""
    counts = json.dumps(msgspec.to_builtins(encode_counts(result), enc_hook=float), separators=(",", ":"))
    return json.dumps(result.to_dict(), indent=2).removesuffix("\n}") + f',\n  "counts": {counts}\n}}'


def list_metrics(results: Iterable[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result.metrics))


def _add_unscored_headlines(results: Sequence[Result]) -> list[str]:
    """List the scored metrics, and then one for each task that the predictions do not support."""
    names = {name for result in results for name in list_metric_names(result.protocol)}
    headlines = [name for name in (*HEADLINE_METRICS, "playability", "technique_f1") if name in names]
    return list(dict.fromkeys([*list_metrics(results), *headlines]))


def select_metrics(available: Sequence[str], metrics: Metrics = None) -> list[str]:
    if metrics == "all":
        return list(available)
    if not metrics:
        headlines = [name for name in HEADLINE_METRICS if name in available]
        return headlines or [name for name in available if name.endswith("_f1")]
    names = metrics.split(",") if isinstance(metrics, str) else metrics
    return [get_option({name: name for name in available}, name.strip(), "scored metric") for name in names]


def format_metric_name(metric: str) -> str:
    return " ".join(ABBREVIATIONS.get(word, word) for word in metric.split("_"))


def _format_score(scores: Scores, metric: str) -> str:
    return "n/a" if (value := scores.get(metric)) is None else f"{value:.3f}"


def _format_interval(bounds: tuple[float, float] | None) -> str:
    return f"[{bounds[0]:.3f}, {bounds[1]:.3f}]" if bounds else ""


def _format_mean(result: Result, metric: str, *, interval: bool = True) -> str:
    """Format the mean with its deviation over folds or else its interval, and its deviation over seeds."""
    bounds = result.interval.get(metric) if interval and result.interval else None
    parts = [_format_score(result.mean, metric), _format_interval(bounds)]
    if len(result.folds) > 1 and (deviation := result.std.get(metric)) is not None:
        parts.append(f"± {deviation:.3f}")
    if (deviation := (result.seed_std or {}).get(metric)) is not None:
        parts.append(f"({deviation:.3f})")
    return " ".join(filter(None, parts))


def _describe_intervals(results: Sequence[Result]) -> list[str]:
    """State which sources of variance each system's interval includes."""
    systems_by_source: dict[str, dict[str, None]] = {}
    for result in results:
        systems_by_source.setdefault(result.interval_covers[-1], {})[result.system] = None
    return [
        f"[ ] is a 95% interval{' for ' + ', '.join(systems) if len(systems_by_source) > 1 else ''}. "
        f"It covers the choice of tracks {INTERVAL_COVERAGE[source]}."
        for source, systems in systems_by_source.items()
    ]


def _build_notes(results: Sequence[Result], *, intervals: bool | None = None) -> list[str]:
    legends = {
        "± is the standard deviation over folds.": any(len(result.fold_tracks) > 1 for result in results),
        "± is the standard deviation over the folds' models.": any(result.models for result in results),
        "( ) is the standard deviation over seeds.": any(result.seed_std for result in results),
    }
    notes = [text for text, applies in legends.items() if applies]
    notes += _describe_intervals(
        [result for result in results if (result.interval if intervals is None else intervals)]
    )
    return notes + describe_signatures(results)


def describe_signatures(results: Sequence[Result]) -> list[str]:
    """List the distinct signatures, naming the systems of those that not all systems have."""
    systems: dict[str, dict[str, None]] = {}
    for result in results:
        systems.setdefault(str(result.signature), {})[result.system] = None
    system_count = len({result.system for result in results})
    return [
        f"Signature{'' if len(names) == system_count else ' of ' + ', '.join(names)}: {signature}"
        for signature, names in systems.items()
    ]


def _build_metrics_table(results: Sequence[Result], metrics: list[str]) -> Table:
    """Build the table of one system: a row for each metric, and a column for each fold or protocol."""
    first = results[0]
    if len(results) == 1:
        folds = first.folds if len(first.folds) > 1 else {}
        columns = {fold: [_format_score(scores, name) for name in metrics] for fold, scores in folds.items()}
        heading = "mean ± std" if folds else f"fold {next(iter(first.folds))}"
        columns[heading] = [_format_mean(first, name) for name in metrics]
    else:
        columns = {result.protocol.name: [_format_mean(result, name) for name in metrics] for result in results}
    rows = list(zip(map(format_metric_name, metrics), *columns.values(), strict=True))
    return Table([first.system, *columns], rows, _build_notes(results))


def _get_row_labels(results: Sequence[Result]) -> tuple[list[str], list[list[str]]]:
    """Get the headers of the columns that identify a result, and each result's cells in them."""
    columns = {
        "system": [result.system for result in results],
        "protocol": [result.protocol.name for result in results],
        "condition": [result.condition or ORIGINAL_CONDITION for result in results],
    }
    columns = {name: cells for name, cells in columns.items() if name == "system" or len(set(cells)) > 1}
    return list(columns), list(map(list, zip(*columns.values(), strict=True)))


def _build_systems_table(results: Sequence[Result], metrics: list[str]) -> Table:
    label_header, rows = _get_row_labels(results)
    seed_header = ["seeds"] if any(result.seed_std for result in results) else []
    for row, result in zip(rows, results, strict=True):
        row += [*(_format_mean(result, name) for name in metrics), *(str(result.seeds) for _ in seed_header)]
    header = [*label_header, *map(format_metric_name, metrics), *seed_header]
    return Table(header, rows, _build_notes(results), len(label_header))


def build_conditions_table(
    cells: Mapping[str, Mapping[str, Mapping[str, str]]], metrics: Sequence[str], notes: Sequence[str]
) -> Table:
    """From cells[system][condition][metric], build a row for each metric and system, and a column by condition."""
    conditions = list(dict.fromkeys(condition for system in cells.values() for condition in system))
    rows: list[list[str]] = []
    for metric in metrics:
        rows.append([format_metric_name(metric)])
        for system, scores in cells.items():
            if any(metric in row for row in scores.values()):
                rows.append([system, *(scores.get(condition, {}).get(metric, "") for condition in conditions)])
    return Table(["system", *conditions], rows, notes)


def _build_robustness_table(results: Sequence[Result], metrics: list[str] | None) -> Table:
    metrics = metrics or [name for name in ROBUSTNESS_METRICS if name in list_metrics(results)]
    has_several_protocols = len({result.protocol.name for result in results}) > 1
    cells: dict[str, dict[str, dict[str, str]]] = {}
    for result in results:
        system = f"{result.system}, {result.protocol.name}" if has_several_protocols else result.system
        scores = {name: _format_mean(result, name, interval=False) for name in metrics if name in result.metrics}
        cells.setdefault(system, {})[result.condition or ORIGINAL_CONDITION] = scores
    return build_conditions_table(cells, metrics, _build_notes(results, intervals=False))


def build_datasets_table(datasets: Sequence[tuple[str, Result]], home: Result | None) -> Table:
    """Build the table of one system on several named datasets, with the drop in the first headline metric."""
    results = [result for _, result in datasets]
    metrics = select_metrics(list_metrics(results))
    home_score, rows, named_results = home and home.mean.get(metrics[0]), [], []
    for dataset_name, result in datasets:
        signature, value = result.signature, result.mean.get(metrics[0])
        drop = "home" if result is home else "" if None in (home_score, value) else f"{home_score - value:.3f}"  # type: ignore[operator]
        labels = [dataset_name, signature.audio, signature.tracks.partition("/")[0]]
        rows.append([*labels, *(_format_mean(result, name) for name in metrics), drop])
        named_results.append(replace(result, system=dataset_name))
    titles = list(map(format_metric_name, metrics))
    header = [results[0].system, "audio", "tracks", *titles, f"drop in {titles[0]}"]
    width = len(header) - (home is None)
    return Table(header[:width], [row[:width] for row in rows], _build_notes(named_results), 2)


def build_intervals_table(results: Sequence[Result]) -> Table:
    """Build a table with a row for each metric, and each system's deviation and interval."""
    metrics, columns = list_metrics(results), []
    for result in results:
        bounds = result.compute_intervals() if any(len(ids) > 1 for ids in result.fold_tracks.values()) else {}
        means = [_format_mean(result, name, interval=False) for name in metrics]
        columns += [means, [_format_interval(bounds.get(name)) for name in metrics]]
    header = ["", *(cell for result in results for cell in (result.system, "95% interval"))]
    notes = _build_notes(results, intervals=True)
    return Table(header, list(zip(map(format_metric_name, metrics), *columns, strict=True)), notes)


def build_breakdown_tables(results: Sequence[Result], groupings: Iterable[str], metrics: Metrics = None) -> list[Table]:
    tables, selected = [], select_metrics(list_metrics(results), metrics)
    header, labels = _get_row_labels(results) if len(results) > 1 else ([], [[]])
    for grouping in groupings:
        breakdowns = zip(labels, (result.by.get(grouping, {}) for result in results), strict=True)
        groups = [([*label, group], scores) for label, breakdown in breakdowns for group, scores in breakdown.items()]
        names = [name for name in selected if any(name in scores for _, scores in groups)]
        rows = [[*label, *(_format_score(scores, name) for name in names)] for label, scores in groups]
        tables.append(Table([*header, grouping, *map(format_metric_name, names)], rows, labels=len(header) + 1))
    return tables


def _iter_csv_rows(results: Sequence[Result], metrics: list[str]) -> Iterable[Sequence[object]]:
    condition_header = ["condition"] if any(result.condition for result in results) else []
    yield ["system", "protocol", "by", "group", *metrics, "signature", "interval_covers", *condition_header]
    for result in results:
        condition = [result.condition or ORIGINAL_CONDITION] if condition_header else []
        overall = {"mean": result.mean, "std": result.std} | ({"seed_std": result.seed_std} if result.seed_std else {})
        for end, name in enumerate(("low", "high") if result.interval else ()):
            overall[name] = {metric: bounds and bounds[end] for metric, bounds in (result.interval or {}).items()}
        for grouping, groups in {"all": overall, "fold": result.folds, **result.by}.items():
            for group, scores in groups.items():
                labels = result.system, result.protocol.name, grouping, group
                covers = " ".join(result.interval_covers) if grouping == "all" and group in ("low", "high") else ""
                yield [*labels, *(scores.get(name) for name in metrics), str(result.signature), covers, *condition]
