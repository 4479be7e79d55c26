"""Comparisons as a table, JSON, CSV, Markdown or LaTeX."""

import json
from collections.abc import Mapping, Sequence

from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.formats.text_table import format_csv
from guitarbench.reports.comparison_table import build_system_rows, describe_marks, describe_runs
from guitarbench.reports.scores import (
    FORMATS,
    Metrics,
    describe_signatures,
    format_metric_name,
    list_metrics,
    select_metrics,
)
from guitarbench.reports.table import RENDERERS, Table
from guitarbench.scoring.result import Result
from guitarbench.scoring.significance import Contrast, adjust_p_values
from guitarbench.scoring.uncertainty import ALPHA

# Corrected p-values by (index of the contrast, metric).
PValues = Mapping[tuple[int, str], float]


def format_contrasts(contrasts: Sequence[Contrast], format: str = "table", *, metrics: Metrics = None) -> str:
    """Format comparisons as the `compare` command prints them.

    The first table has a row for each system, with the best scores in bold, deviations over seeds, and a mark where a
    system differs significantly from the baseline. Holm's correction covers all its tests: every system against the
    baseline, in each of `metrics`. Except in LaTeX, a second table lists the differences and p-values.

    Parameters
    ----------
    contrasts : sequence of Contrast
        The output of `compare`.
    format : {'table', 'markdown', 'latex', 'json', 'csv'}, default 'table'
        The output format. JSON and CSV contain every metric, with `holm_p_value` for those in `metrics`.
    metrics : sequence of str or str, optional
        The metrics in a table, as a list, as 'a,b', or 'all'. The default is the headline metrics.

    Returns
    -------
    text : str
        The formatted comparisons.

    Raises
    ------
    GuitarbenchError
        If `format` or a metric is unknown.

    Examples
    --------
    >>> import guitarbench as gb
    >>> contrasts = gb.compare("predictions", "other-predictions", split="all", samples=100)
    >>> "frame tab F1" in gb.format_contrasts(contrasts, "markdown")
    True
    """
    get_option(FORMATS, format, "format")
    if not contrasts or any(contrast.baseline is not contrasts[0].baseline for contrast in contrasts):
        raise GuitarbenchError("`contrasts` must share one baseline. Pass the output of one call of `compare`.")
    results = [contrasts[0].baseline, *(contrast.other for contrast in contrasts)]
    selected = select_metrics(list_metrics(results), metrics)
    tests = [(index, name) for index, item in enumerate(contrasts) for name in selected if name in item.differences]
    p_values = adjust_p_values({(index, name): contrasts[index].differences[name].p_value for index, name in tests})
    if format in ("json", "csv"):
        return _format_data(contrasts, p_values, format)
    tables = [_build_summary_table(contrasts, results, selected, p_values)]
    if format != "latex":
        tables.append(_build_differences_table(contrasts, {test: p_values[test] for test in tests}))
    return "\n\n".join(map(RENDERERS[format], tables))


def _format_data(contrasts: Sequence[Contrast], p_values: PValues, format: str) -> str:
    comparisons, rows = [], []
    for index, contrast in enumerate(contrasts):
        sides = {"baseline": contrast.baseline, "other": contrast.other}
        systems = {side: {"system": item.system, "signature": str(item.signature)} for side, item in sides.items()}
        differences = {}
        for name, difference in contrast.differences.items():
            corrected = {"holm_p_value": p_values.get((index, name))}
            differences[name] = vars(difference) | corrected
            row = {f"{side}_system": result.system for side, result in sides.items()} | {"metric": name}
            row |= vars(difference) | {f"{side}_signature": systems[side]["signature"] for side in sides}
            rows.append(row | {"caveats": " ".join(contrast.caveats)} | corrected)
        comparisons.append({**systems, "differences": differences, "caveats": contrast.caveats})
    if format == "json":
        return json.dumps({"comparisons": comparisons}, indent=2)
    return format_csv([list(rows[0]), *(list(row.values()) for row in rows)]).rstrip("\n")


def _build_summary_table(
    contrasts: Sequence[Contrast], results: Sequence[Result], metrics: Sequence[str], p_values: PValues
) -> Table:
    marked = {(index + 1, name) for (index, name), p_value in p_values.items() if p_value <= ALPHA}
    notes = [describe_marks(f"differs from {results[0].system}", len(p_values), contrasts[0].samples)]
    notes += describe_runs(results)
    systems_by_caveat: dict[str, list[str]] = {}
    for contrast in contrasts:
        # The table shows a missing metric as n/a.
        for caveat in (text for text in contrast.caveats if not text.startswith("Not compared")):
            systems_by_caveat.setdefault(caveat, []).append(contrast.other.system)
    for caveat, names in systems_by_caveat.items():
        notes.append(
            caveat if len(names) == len(contrasts) else f"{results[0].system} against {', '.join(names)}: {caveat}"
        )
    header = ["system", *map(format_metric_name, metrics)]
    return Table(header, build_system_rows(results, metrics, marked), [*notes, *describe_signatures(results)])


def _build_differences_table(contrasts: Sequence[Contrast], p_values: PValues) -> Table:
    rows = []
    for (index, name), corrected in p_values.items():
        test = contrasts[index].differences[name]
        verdict = "within noise" if corrected > ALPHA else "better" if test.difference > 0 else "worse"
        values = [f"{test.difference:+.3f}", f"[{test.low:+.3f}, {test.high:+.3f}]"]
        values += [f"{p_value:.3f}" if p_value >= 0.001 else "<0.001" for p_value in (test.p_value, corrected)]
        rows.append([contrasts[index].other.system, format_metric_name(name), *values, verdict])
    header = ["system", "metric", f"minus {contrasts[0].baseline.system}", "95% interval", "p", "Holm p", "verdict"]
    return Table(header, rows, labels=2)
