"""The output of a run: its scores and the published ones."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from guitarbench.datasets.dataset import Dataset
from guitarbench.errors import get_option
from guitarbench.formats.entry import Entry
from guitarbench.reports.leaderboard_tables import format_entry_score
from guitarbench.reports.scores import build_datasets_table, format_metric_name, format_results
from guitarbench.reports.table import RENDERERS, Table
from guitarbench.scoring.result import Result

MAX_RANKING_ROWS = 10


def format_scores(results: Mapping[str, Result], published: Entry | None = None) -> str:
    """Format the first protocol's scores, the published figures, and then the other scores."""
    tables = list(map(format_results, results.values()))
    if published:
        tables.insert(1, format_published(published))
    return "\n\n".join(tables)


class DatasetPredictions(Protocol):
    @property
    def dataset(self) -> Dataset: ...

    @property
    def results(self) -> Mapping[str, Result]: ...

    @property
    def home(self) -> Result | None: ...


def format_cross_dataset(predicted: Sequence[DatasetPredictions], format: str = "table") -> str:
    """Format one model's scores on several datasets, with the drop from its own test set.

    Parameters
    ----------
    predicted : sequence
        The output of `predict`.
    format : {'table', 'markdown', 'latex'}, default 'table'
        The output format.

    Returns
    -------
    text : str
        A table with a row for each dataset.

    Raises
    ------
    GuitarbenchError
        If `format` is unknown.

    Examples
    --------
    >>> import guitarbench as gb
    >>> predicted = gb.predict("runs/tabcnn", ["toy"], out="on-toy")
    >>> gb.format_cross_dataset(predicted).splitlines()[3].split()[:3]
    ['toy', 'mic', '18']
    """
    home = predicted[0].home
    rows = [(item.dataset.folder.name, item.results["standard"]) for item in predicted]
    if home and all(result is not home for _, result in rows):
        rows.insert(0, (home.signature.data, home))
    return get_option(RENDERERS, format, "format")(build_datasets_table(rows, home))


def format_published(entry: Entry) -> str:
    rows = [[format_metric_name(name), format_entry_score(entry, name)] for name in entry.mean]
    setting = f"On {entry.dataset}, split {entry.split}, protocol {entry.protocol}. Source: {entry.source}."
    return Table([entry.system, "as published"], rows, list(filter(None, [setting, entry.caveat]))).to_text()


def format_ranking(ranking: Sequence[Mapping[str, Any]]) -> str:
    def format_cell(name: str, value: Any) -> str:
        return "" if value is None else f"{value:.3f}" if name in ("validation_score", "seed_std") else str(value)

    rows = [[format_cell(*pair) for pair in row.items()] for row in ranking[:MAX_RANKING_ROWS]]
    note = f"The best {len(rows)} of {len(ranking)} points; sweep.csv has all. The test scores are those of the first."
    return Table(list(ranking[0]), rows, [note]).to_text()
