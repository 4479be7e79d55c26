"""Booktabs tables that fit the page of LaTeX's default article. All lengths are in points."""

import re
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

from guitarbench.reports.latex_text import (
    Bold,
    count_lines,
    escape_latex,
    estimate_width,
    format_breakable,
    remove_control_characters,
)

if TYPE_CHECKING:
    from guitarbench.reports.table import Table

PAGE_WIDTH = 345
PAGE_LINES = 42  # Of 57, which leaves room for a heading, the rules and words that wrap early.
COLUMN_PADDING = 6
MAX_LABEL_WIDTH = 170  # Of all label columns together, if the table is wider than the page.
MIN_LABEL_WIDTH = 48
MIN_HEADER_WIDTH, MAX_HEADER_WIDTH = 24, 56
CITATION_PLACEHOLDER = " [000]"
SPREAD_SEPARATOR = re.compile(r"(?<=[\d†]) (?=[±(\[])")
FINAL_MARK = re.compile(r"\$\^\\dagger\$(?! )")
# Without the booktabs package, its rules are plain lines.
RULE_FALLBACKS = "".join(rf"\providecommand{{\{name}rule}}{{\hline}}" for name in ("top", "mid", "bottom"))


class _Block(NamedTuple):
    source: str
    line_count: int
    is_heading: bool = False


def format_latex_table(table: "Table", caption: str | None = None) -> str:
    """Format `table` as one or more `tabular`s and its notes. With `caption`, it is a float if it fits on a page."""
    blocks = list(_build_tabulars(table))
    blocks += [
        _Block(format_breakable(note, PAGE_WIDTH / 2), count_lines(note, PAGE_WIDTH / 2)) for note in table.notes
    ]
    body = "\\par\\smallskip\n".join(block.source for block in blocks)
    settings = rf"\par\footnotesize\raggedright\setlength{{\tabcolsep}}{{{COLUMN_PADDING // 2}pt}}"
    lines = ["{" + settings, RULE_FALLBACKS, body + r"\par}"]
    # Unescaped, so that a signature can be searched for and copied.
    comments = (remove_control_characters(note) for note in table.notes if note.startswith("Signature"))
    lines += [f"% {comment.encode('ascii', 'backslashreplace').decode()}" for comment in comments]
    if caption is None:
        return "\n".join([*lines, r"\medskip"])
    heading = format_breakable(caption, PAGE_WIDTH / 4)
    if sum(block.line_count for block in blocks) + count_lines(caption, PAGE_WIDTH / 2) <= PAGE_LINES:
        return "\n".join([r"\begin{table}[!htbp]", rf"\sloppy\caption{{{heading}}}\smallskip", *lines, r"\end{table}"])
    # A float cannot span pages.
    return "\n".join([rf"{{\par\raggedright\refstepcounter{{table}}Table \thetable: {heading}\par}}\nobreak", *lines])


def _build_tabulars(table: "Table") -> Iterator[_Block]:
    """Split the value columns and the rows into tabulars. Each repeats the header and the label columns."""
    widths, column_groups = _plan_columns(table, stack_spreads=False)
    if len(column_groups) > 1:
        widths, column_groups = _plan_columns(table, stack_spreads=True)
    citations = [(), *(table.citations or [()] * len(table.rows))]
    for columns in column_groups:
        header, *rows = (
            _format_row(cells, keys, {index: widths[index] for index in columns}, table.labels)
            for cells, keys in zip([table.header, *table.rows], citations, strict=True)
        )
        pages: list[list[_Block]] = [[]]
        for row in rows:
            if pages[-1] and sum(block.line_count for block in [header, *pages[-1], row]) > PAGE_LINES:
                pages.append([])
            pages[-1].append(row)
        alignments = "l" * table.labels + "r" * (len(columns) - table.labels)
        for page in pages:
            lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", header.source]
            for index, row in enumerate(page):
                lines += [r"\midrule", row.source] if row.is_heading or not index else [row.source]
            lines += [r"\bottomrule", r"\end{tabular}"]
            yield _Block("\n".join(lines), 1 + sum(block.line_count for block in [header, *page]))


def _plan_columns(table: "Table", *, stack_spreads: bool) -> tuple[list[int], list[list[int]]]:
    """Choose each column's width, and the column indices of each tabular.

    With `stack_spreads`, a deviation or an interval is printed below its mean.
    """
    header_widths = [ceil(estimate_width(cell)) for cell in table.header]
    cell_widths = [0] * len(header_widths)
    for row in filterfalse(table.is_heading, table.rows):
        for index, cell in enumerate(row):
            lines = _split_spread(cell) if stack_spreads and index >= table.labels else [cell]
            cell_widths[index] = max(cell_widths[index], *(ceil(estimate_width(line)) for line in lines))
    cell_widths[0] += ceil(estimate_width(CITATION_PLACEHOLDER)) * any(table.citations)
    widths = list(map(max, header_widths, cell_widths))
    label_count = table.labels
    if _sum_widths(widths) > PAGE_WIDTH:
        for index, cell in enumerate(table.header):
            word_width = ceil(max(map(estimate_width, cell.split()), default=0))
            widths[index] = max(
                cell_widths[index], min(word_width, MAX_HEADER_WIDTH), min(header_widths[index], MIN_HEADER_WIDTH)
            )
        # Labels wrap narrowly if that avoids splitting the table.
        available_width = PAGE_WIDTH - _sum_widths(widths[label_count:])
        if available_width < _sum_widths([min(width, MIN_LABEL_WIDTH) for width in widths[:label_count]]):
            available_width = MAX_LABEL_WIDTH
        widths[:label_count] = [min(width, PAGE_WIDTH) for width in widths[:label_count]]
        while _sum_widths(widths[:label_count]) > available_width:
            widths[widths.index(max(widths[:label_count]))] -= 1
        # Headers get the width that is left.
        extra_width = max(0, PAGE_WIDTH - _sum_widths(widths)) // max(1, len(widths) - label_count)
        for index in range(label_count, len(widths)):
            widths[index] = max(widths[index], min(widths[index] + extra_width, header_widths[index]))
    labels = list(range(label_count))
    groups = [labels.copy()]
    for index in range(label_count, len(widths)):
        if _sum_widths([widths[column] for column in [*groups[-1], index]]) > PAGE_WIDTH:
            groups.append(labels.copy())
        groups[-1].append(index)
    return widths, groups


def _split_spread(cell: str) -> list[str]:
    return list(map(type(cell), SPREAD_SEPARATOR.split(cell)))


def _sum_widths(widths: Sequence[int]) -> int:
    return sum(widths) + COLUMN_PADDING * len(widths)


def _format_row(cells: Sequence[str], citation_keys: Sequence[str], widths: dict[int, int], label_count: int) -> _Block:
    if len(cells) < len(widths):
        width = _sum_widths(list(widths.values())) - COLUMN_PADDING
        text = rf"\parbox[t]{{{width}pt}}{{\raggedright\itshape\strut {format_breakable(cells[0], width / 2)}\strut}}"
        return _Block(rf"\multicolumn{{{len(widths)}}}{{l}}{{{text}}} \\", count_lines(cells[0], width) + 1, True)
    sources, line_count = [], 1
    for index, width in widths.items():
        citation = f" \\cite{{{','.join(citation_keys)}}}" if citation_keys and index == 0 else ""
        printed = cells[index] + CITATION_PLACEHOLDER if citation else cells[index]
        font = r"\textbf{%s}" if isinstance(cells[index], Bold) else "%s"
        if estimate_width(printed) <= width:
            sources.append(font % escape_latex(cells[index]) + citation)
            continue
        alignment = r"\raggedright" if index < label_count else r"\raggedleft"
        lines = [cells[index]] if index < label_count else _split_spread(cells[index])
        text = r"\\{}".join(font % format_breakable(line, width) for line in lines) + citation
        sources.append(rf"\parbox[t]{{{width}pt}}{{{alignment}\strut {text}\strut}}")
        line_count = max(line_count, sum(count_lines(line, width) for line in lines) + bool(citation))
    # A mark at the end of a cell protrudes, so that the digits of a column stay aligned.
    return _Block(" & ".join(FINAL_MARK.sub(r"\\rlap{\g<0>}", cell) for cell in sources) + r" \\", line_count)
