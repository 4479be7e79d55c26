"""The leaderboard's tables. Reported and verified figures are never ranked together."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from guitarbench.formats.entry import ConditionScores, Entry
from guitarbench.predictions.leaks import LEAKED
from guitarbench.reports import comparison_table, scores
from guitarbench.reports.citations import filter_citable
from guitarbench.reports.table import Table
from guitarbench.scoring import significance
from guitarbench.scoring.result import Result
from guitarbench.scoring.uncertainty import ALPHA

# The audio source of a system that receives the reference's pitches and predicts only their strings.
REFERENCE_NOTES = "reference-notes"
DEFAULT_CONDITION_SUFFIX = "-v1-seed0"
# Each task's columns. The first ranks the entries.
TASK_METRICS = {
    "Tablature": ("frame_tab_f1", "frame_tdr", "grid_tab_f1", "onset_tab_f1", "onset_tdr", "playability"),
    "Pitch": ("frame_pitch_f1", "onset_pitch_p", "onset_pitch_r", "onset_pitch_f1", "offset_pitch_f1"),
    "Fingering": ("onset_tdr", "playability"),
    "Techniques": ("technique_f1",),
}
REPORTED_COLUMNS = ("tab_p", "tab_r", "tab_f1", "tdr", "pitch_p", "pitch_r", "pitch_f1")
DATASET_NOTES = {"idmt": "IDMT's labels run about 25 ms early, which uses half of the 50 ms onset tolerance."}


class Row(NamedTuple):
    """A verified entry or an unsubmitted result, whose entry has no id."""

    entry: Entry
    result: Result


def group_items[T](items: Iterable[T], get_key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(get_key(item), []).append(item)
    return list(groups.values())


def get_setting(entry: Entry) -> str:
    return f"{entry.dataset}; audio: {entry.audio}; split: {entry.split}; protocol: {entry.protocol}"


def format_entry_score(entry: Entry, metric: str) -> str:
    return _format_score(entry.mean, entry.std, metric)


def _format_score(mean: Mapping[str, float | None], std: Mapping[str, float | None], metric: str) -> str:
    value, deviation = mean.get(metric), std.get(metric)
    return "" if value is None else f"{value:.3f}" + ("" if deviation is None else f" ± {deviation:.3f}")


def _get_dataset_notes(entries: Iterable[Entry]) -> list[str]:
    return list(dict.fromkeys(DATASET_NOTES[entry.dataset] for entry in entries if entry.dataset in DATASET_NOTES))


def _get_citation(entry: Entry) -> list[str]:
    return filter_citable(entry.cite)[:1] if entry.kind == "reported" else [entry.id] if entry.id else []


def _describe_entry(entry: Entry) -> str:
    details = [entry.source and f"{entry.source.rstrip('.')}.", entry.caveat, entry.code]
    return f"{entry.system} [{entry.id}]: {' '.join(filter(None, details))}".removesuffix(": ")


def _get_declarations(entry: Entry) -> list[str]:
    return [entry.extra_data or "none", {True: "given", False: "no", None: "unstated"}[entry.given_tempo]]


def build_task_table(rows: Sequence[Row], task: str) -> Table | None:
    """Rank the comparable `rows` that attempt `task`, or return None if none does."""
    ranking_metric, *metrics = TASK_METRICS[task]
    if task != "Techniques" and (task == "Fingering") != (rows[0].entry.audio == REFERENCE_NOTES):
        return None
    if not (rows := [row for row in rows if row.result.mean.get(ranking_metric) is not None]):
        return None
    rows = sorted(rows, key=lambda row: -(row.result.mean[ranking_metric] or 0))
    results = [row.result for row in rows]
    available = scores.list_metrics(results)
    if task == "Techniques":
        metrics = [name for name in available if name.startswith("technique_") and name.endswith("_f1")]
    metrics = [name for name in dict.fromkeys([ranking_metric, *metrics]) if name in available]
    ranks = significance.rank_results(results, ranking_metric)
    cells = comparison_table.build_system_rows(results, metrics)
    for row_cells, rank in zip(cells, ranks, strict=True):
        row_cells.insert(1, str(rank))
    notes = [f"Ranked by {scores.format_metric_name(ranking_metric)}.", *comparison_table.describe_runs(results)]
    if any(len(result.interval_covers) == 1 for result in results):
        notes[0] += " The rank of an entry with one seed covers the choice of tracks only."
    header = ["system", "rank", *map(scores.format_metric_name, metrics)]
    entries = [row.entry for row in rows]
    return Table(header, cells, notes + _get_dataset_notes(entries), 2, list(map(_get_citation, entries)))


def build_robustness_table(entries: Sequence[Entry]) -> Table | None:
    if not (entries := [entry for entry in entries if entry.conditions]):
        return None
    metrics = [name for name in scores.ROBUSTNESS_METRICS if any(entry.mean.get(name) is not None for entry in entries)]
    names, cells = [entry.system for entry in entries], {}
    for entry in entries:
        columns: dict[str, Entry | ConditionScores] = {scores.ORIGINAL_CONDITION: entry, **entry.conditions}
        cells[entry.system if names.count(entry.system) == 1 else entry.id] = {
            condition.removesuffix(DEFAULT_CONDITION_SUFFIX): {
                name: text for name in metrics if (text := _format_score(column.mean, column.seed_std, name))
            }
            for condition, column in columns.items()
        }
    notes = ["± is the standard deviation over seeds."] if any(entry.seeds > 1 for entry in entries) else []
    return scores.build_conditions_table(cells, metrics, notes + _get_dataset_notes(entries))


def build_entries_table(rows: Sequence[Row]) -> Table:
    """List what each verified entry declares."""
    cells = []
    for entry, _ in rows:
        correction = {True: "yes", False: "no", None: "unstated"}[entry.settings.get("tuning_correction")]
        cells.append([entry.system, *_get_declarations(entry), correction, str(entry.seeds)])
    notes = [_describe_entry(row.entry) for row in rows] + scores.describe_signatures([row.result for row in rows])
    header = ["system", "extra data", "tempo", "tuning correction", "seeds"]
    return Table(header, cells, notes, 4, [_get_citation(row.entry) for row in rows])


def build_reported_table(entries: Sequence[Entry], level: str) -> Table | None:
    columns = {f"{level}_{column}": column for column in REPORTED_COLUMNS}
    if not (entries := [entry for entry in entries if any(entry.mean.get(name) is not None for name in columns)]):
        return None
    metrics = [name for name in columns if any(entry.mean.get(name) is not None for entry in entries)]
    sort_metric = next((name for name in metrics if name.endswith("_f1")), metrics[0])
    entries = sorted(entries, key=lambda entry: -(entry.mean.get(sort_metric) or -1))
    header = ["system", "extra data", "tempo", *(scores.format_metric_name(columns[name]) for name in metrics)]
    cells = [
        [entry.system, *_get_declarations(entry), *(format_entry_score(entry, name) for name in metrics)]
        for entry in entries
    ]
    return Table(header, cells, list(map(_describe_entry, entries)), 3, list(map(_get_citation, entries)))


def build_combined_table(rows: Sequence[Row], reported: Sequence[Entry], metrics: scores.Metrics) -> Table:
    """Put unsubmitted results and the entries of their settings in one table, with a block for each comparable set."""

    def get_block_key(row: Row) -> Hashable:
        is_rejected, is_leaked = not row.entry.id and bool(row.entry.caveat), row.result.signature.leak == LEAKED
        return significance.get_comparison_key(row.result), is_rejected, is_leaked

    selected = scores.select_metrics(scores.list_metrics(row.result for row in rows), metrics)
    settings = group_items(rows, lambda row: get_setting(row.entry))
    blocks = [block for setting_rows in settings for block in group_items(setting_rows, get_block_key)]
    p_values = significance.adjust_p_values(
        {
            (index, *test): p_value
            for index, block in enumerate(blocks)
            for test, p_value in significance.compute_pairwise_p_values([row.result for row in block], selected).items()
        }
    )
    # Each printed row with the entry that it cites.
    lines: list[tuple[list[str], Entry | None]] = []
    for index, block in enumerate(blocks):
        results, setting = [row.result for row in block], get_setting(block[0].entry)
        best = {name: max(result.mean.get(name) or 0 for result in results) for name in selected}
        marked = {
            (lower, name)
            for (block_index, lower, higher, name), p_value in p_values.items()
            if block_index == index and p_value <= ALPHA and results[higher].mean[name] == best[name]
        }
        lines.append(([f"{setting}; tracks: {results[0].signature.tracks}"], None))
        cells = comparison_table.build_system_rows(results, selected, marked)
        lines += zip(cells, (row.entry for row in block), strict=True)
        if index + 1 == len(blocks) or get_setting(blocks[index + 1][0].entry) != setting:
            papers = [entry for entry in reported if get_setting(entry) == setting]
            lines += [(["As reported by the papers, and not tested"], None)] if papers else []
            for entry in papers:
                lines.append(([entry.system, *(_format_score(entry.mean, {}, name) for name in selected)], entry))
    entries, results = [entry for _, entry in lines if entry], [row.result for row in rows]
    notes = [comparison_table.describe_marks("is below the best of its block", len(p_values))] if p_values else []
    notes += comparison_table.describe_runs(results)
    if p_values and any(len(result.interval_covers) == 1 for result in results):
        notes.append("Between systems with one seed, a test covers the choice of tracks only.")
    notes += dict.fromkeys(f"{entry.system}: {entry.caveat}" for entry in entries if entry.caveat)
    notes += _get_dataset_notes(entries) + scores.describe_signatures(results)
    citations = [_get_citation(entry) if entry else [] for _, entry in lines]
    header = ["system", *map(scores.format_metric_name, selected)]
    return Table(header, [cells for cells, _ in lines], notes, 1, citations)
