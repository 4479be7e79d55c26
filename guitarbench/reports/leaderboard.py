"""The leaderboard as text, Markdown, LaTeX or a page."""

import hashlib
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import NamedTuple

import msgspec

from guitarbench.errors import get_option
from guitarbench.formats.entry import FORMAT_VERSION, Entry
from guitarbench.reports import leaderboard_tables as tables
from guitarbench.reports.leaderboard_tables import Row, get_setting, group_items
from guitarbench.reports.pages import render_page
from guitarbench.reports.scores import Metrics
from guitarbench.reports.table import RENDERERS, Table, escape_markdown
from guitarbench.scoring.significance import get_comparison_key

LEVELS = ("frame", "grid", "onset", "offset")
MAX_PENDING_FLOATS = 16
VERIFIED_TEXT = (
    "The predictions of these entries are stored, and `guitarbench verify` scores them again. That checks the "
    "arithmetic. It does not train the models again, so their training data is as their authors declare it.",
    "A rank is one more than the number of entries that are significantly better, in a paired bootstrap over tracks "
    "and a t test over seeds, with Holm's correction for all pairs in the table. Some pairs vary more over tracks "
    "than others, so a lower score can have a better rank. The best scores are highlighted.",
    "With all of GuitarSet prepared, `guitarbench submit --baselines` trains and submits the published baselines.",
)
REPORTED_TEXT = (
    "These are the papers' own figures, which nobody has scored again. They have no ranks, and can be compared only "
    "within one table, and only if it states a protocol. An empty cell was not published, or could not be read.",
)


class Section(NamedTuple):
    level: int
    heading: str
    paragraphs: Sequence[str] = ()
    table: Table | None = None
    caption: str = ""

    def to_text(self, format: str) -> str:
        if format == "latex" and self.table:
            return self.table.to_latex(self.caption or self.heading)
        indent = "% " if format == "latex" else ""
        heading = f"{'#' * self.level} {escape_markdown(self.heading)}" if format == "markdown" else self.heading
        paragraphs = [
            indent + heading,
            *(textwrap.indent(textwrap.fill(text, 118), indent) for text in self.paragraphs),
        ]
        return "\n\n".join([*paragraphs, RENDERERS[format](self.table)] if self.table else paragraphs)


@dataclass(frozen=True)
class Leaderboard:
    """The stored entries, and any unsubmitted results.

    Attributes
    ----------
    entries : list of Entry
        The stored entries. docs/formats.md lists their fields.
    version : str
        An identifier that changes whenever an entry does.
    """

    entries: list[Entry] = field(repr=False)
    rows: Sequence[Row] = field(repr=False)

    @property
    def version(self) -> str:
        content = msgspec.json.encode(sorted(self.entries, key=lambda entry: entry.id), order="sorted")
        return f"{FORMAT_VERSION}.{len(self.entries)}-{hashlib.sha256(content).hexdigest()[:6]}"

    def text(self, format: str = "table", *, metrics: Metrics = None) -> str:
        """Render the leaderboard. With unsubmitted results, render one table of them and the entries of their setting.

        Parameters
        ----------
        format : {'table', 'markdown', 'latex', 'html'}, default 'table'
            The output format.
        metrics : sequence of str or str, optional
            The columns of that one table, as in `format_results`.

        Returns
        -------
        text : str
            The tables with their notes.

        Examples
        --------
        >>> import guitarbench as gb
        >>> gb.leaderboard("toy-predictions").text("latex").count("begin{tabular}")
        1
        """
        get_option(RENDERERS | {"html": None}, format, "format")
        title = f"The guitarbench leaderboard, version {self.version}"
        reported = [entry for entry in self.entries if entry.kind == "reported"]
        if settings := {get_setting(row.entry) for row in self.rows if not row.entry.id}:
            rows = [row for row in self.rows if get_setting(row.entry) in settings]
            sections = [Section(2, "Results", table=tables.build_combined_table(rows, reported, metrics))]
        else:
            sections = [*_iter_verified_sections(self.rows), *_iter_reported_sections(reported)]
        if format == "html":
            return render_page("leaderboard.html", title=title, sections=sections)
        hints = ["`guitarbench cite --leaderboard` prints the BibTeX."]
        blocks = [section.to_text(format) for section in [Section(1, title, hints), *sections]]
        # LaTeX stops when too many floats are waiting for a page.
        separator = "\n\n\\clearpage\n\n" if format == "latex" else "\n\n"
        return separator.join(map("\n\n".join, batched(blocks, MAX_PENDING_FLOATS)))


def _get_sort_key(entry: Entry) -> tuple[bool, bool, str]:
    """Sort GuitarSet first, and its valid, fully specified settings before the others."""
    setting = get_setting(entry)
    return entry.dataset != "guitarset", "unstated" in setting or "all tracks" in setting, setting


def _iter_verified_sections(rows: Sequence[Row]) -> Iterator[Section]:
    yield Section(2, "Verified", VERIFIED_TEXT)
    rows = sorted(rows, key=lambda row: _get_sort_key(row.entry))
    for group in group_items(rows, lambda row: (get_setting(row.entry), get_comparison_key(row.result))):
        setting = get_setting(group[0].entry)
        group_tables = {task: tables.build_task_table(group, task) for task in tables.TASK_METRICS}
        group_tables["Robustness"] = tables.build_robustness_table([row.entry for row in group])
        group_tables["Entries"] = tables.build_entries_table(group)
        empty_tasks = ", ".join(name.lower() for name, table in group_tables.items() if not table)
        yield Section(3, setting, [f"No entry yet for: {empty_tasks}."] if empty_tasks else [])
        for name, table in group_tables.items():
            if table:
                yield Section(4, name, table=table, caption=f"{name}, verified: {setting}")


def _iter_reported_sections(entries: Sequence[Entry]) -> Iterator[Section]:
    yield Section(2, "Reported", REPORTED_TEXT)
    for group in group_items(sorted(entries, key=_get_sort_key), get_setting):
        for level in LEVELS:
            if table := tables.build_reported_table(group, level):
                heading = f"{get_setting(group[0])}; level: {level}"
                yield Section(3, heading, table=table, caption=f"Reported: {heading}")
