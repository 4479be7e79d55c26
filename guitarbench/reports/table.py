"""A table of strings, rendered for a terminal, Markdown or LaTeX with the escaping that each needs."""

import html
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import filterfalse

from guitarbench.reports.latex_table import format_latex_table
from guitarbench.reports.latex_text import Bold, remove_control_characters


@dataclass(frozen=True)
class Table:
    """The first `labels` columns identify a row and are left-aligned. `notes` are printed below the table.

    In a table with several columns, a row with a single cell is the heading of the rows below it.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    labels: int = 1
    # For LaTeX: the BibTeX keys of each row.
    citations: Sequence[Sequence[str]] = ()

    def to_text(self) -> str:
        """Format the table without wrapping or truncating it, so that it can be pasted and searched."""
        rows = self._escape_cells(str, "*{}")
        widths = [max(map(len, column)) for column in zip(*filterfalse(self.is_heading, rows), strict=True)]
        template = "  ".join(f"{{:{'<' if index < self.labels else '>'}{width}}}" for index, width in enumerate(widths))
        lines = [f"[{row[0]}]" if self.is_heading(row) else template.format(*row) for row in rows]
        lines.insert(1, "  ".join("-" * width for width in widths))
        return "\n".join([*(line.rstrip() for line in lines), *map(remove_control_characters, self.notes)])

    def to_markdown(self) -> str:
        padding = [""] * (len(self.header) - 1)
        rows = self._escape_cells(escape_markdown, "**{}**")
        rows = [[f"*{row[0]}*", *padding] if self.is_heading(row) else row for row in rows]
        rows.insert(1, [":--" if index < self.labels else "--:" for index in range(len(self.header))])
        # A signature is set as code, so that it can be copied without escapes.
        notes = [
            f"`{note.replace('`', chr(39))}`" if note.startswith("Signature") else escape_markdown(note)
            for note in map(remove_control_characters, self.notes)
        ]
        return "\n\n".join(["\n".join(f"| {' | '.join(row)} |" for row in rows), *notes])

    def to_latex(self, caption: str | None = None) -> str:
        """Format the table to fit the page of a plain article."""
        return format_latex_table(self, caption)

    def is_heading(self, row: Sequence[str]) -> bool:
        return len(row) == 1 < len(self.header)

    def _escape_cells(self, escape: Callable[[str], str], bold_template: str) -> list[list[str]]:
        def format_cell(cell: str) -> str:
            text = escape(remove_control_characters(cell))
            return bold_template.format(text) if isinstance(cell, Bold) else text

        return [list(map(format_cell, row)) for row in [self.header, *self.rows]]


def escape_markdown(text: str) -> str:
    escaped = html.escape(remove_control_characters(text), quote=False)
    return re.sub(r"([\\`*|\[\]~$]|\b_|_\b|^[#+-](?!\d))", r"\\\1", escaped)


Renderer = Callable[[Table], str]
RENDERERS: dict[str, Renderer] = {"table": Table.to_text, "markdown": Table.to_markdown, "latex": Table.to_latex}
