"""Delimited text, as spreadsheets and pandas save it."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.files import read_text
from guitarbench.music.columns import Array

DELIMITERS = ",;\t| "
MAX_HEADER_LINE = 50
NUMBER_CHARACTERS = str.maketrans("", "", "0123456789.-e")
RUN_ON_COLUMN = "pitch_bend"  # The last column of Basic Pitch has any number of cells.
MAX_TABLE_BYTES = 200_000_000  # Some millions of notes.


@dataclass(frozen=True)
class TextTable:
    """The cells of each requested column, and the line number of each row."""

    path: Path
    columns: Mapping[str, Sequence[str]]
    lines: Sequence[int]
    unused: Sequence[str] = ()

    def get_texts(self, name: str) -> list[str]:
        """Return a column's cells, or empty ones if that optional column is missing."""
        return [cell.strip() for cell in self.columns.get(name, [""] * len(self.lines))]

    def create_error(self, row: int, message: str) -> GuitarbenchError:
        return GuitarbenchError(f"{self.path}, line {self.lines[row]}: {message}.")

    def parse_numbers(self, name: str, *, is_integer: bool = False) -> Array:
        """Parse a column of finite numbers, written with a decimal point or comma."""
        cells = self.columns.get(name, ())
        try:
            values = np.array(cells, float)
        except ValueError:
            values = np.array([parse_number(cell) for cell in cells])
        is_valid = (values == np.round(values)) & (np.abs(values) < 10_000) if is_integer else np.isfinite(values)
        if not is_valid.all():
            row = int(is_valid.argmin())
            expected = "a small whole number" if is_integer else "a number"
            message = f"the {name} is '{cells[row].strip()}', which is not {expected}. Correct or remove that row"
            raise self.create_error(row, message)
        return values


def parse_number(cell: str) -> float:
    """Return NaN if the cell is not a number."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return np.nan


def read_table(
    path: Path, required: tuple[str, ...], optional: tuple[str, ...] = (), aliases: Mapping[str, str] | None = None
) -> TextTable:
    """Read the named columns, in any order and case, below any title lines. A file with no text has no rows.

    `aliases` maps other names to that of a column, and applies if the file has no column of that name.
    """
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise GuitarbenchError(
            f"{path} is over the limit of {MAX_TABLE_BYTES:,} bytes. Check that it is the right file."
        )
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip(DELIMITERS + '"\n'):
        return TextTable(path, dict.fromkeys(required, ()), ())
    lines = text.split("\n")
    start, delimiter, names = _find_header(path, lines, required, optional, aliases or {})
    if repeated := [name for name in (*required, *optional) if names.count(name) > 1]:
        raise GuitarbenchError(f"{path}, line {start}: there are two '{repeated[0]}' columns. Remove one.")

    cells, line_numbers = _split_columns(path, lines[start:], start, delimiter, names)
    columns = {name: cells[names.index(name)] for name in (*required, *optional) if name in names}
    return TextTable(path, columns, line_numbers, [name for name in names if name and name not in columns])


def _split_columns(
    path: Path, lines: list[str], start: int, delimiter: str, names: tuple[str, ...]
) -> tuple[Sequence[Sequence[str]], Sequence[int]]:
    """Return the cells of each column, and each row's line number. `start` is that of the header."""
    body, width = "\n".join(lines).rstrip("\n"), len(names)
    # Rows of plain numbers differ only in their digits, so they need no parsing one by one.
    skeleton = "\n".join([delimiter * (width - 1)] * (row_count := body.count("\n") + 1))
    if delimiter != " " and body.translate(NUMBER_CHARACTERS) == skeleton:
        cells = body.replace("\n", delimiter).split(delimiter)
        if all(cells[::width]):
            return [cells[index::width] for index in range(width)], range(start + 1, start + 1 + row_count)

    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
    rows, line_numbers = [], []
    try:
        for row in reader:
            if not (row and row[0].strip()[:1].isalnum()) and _is_blank_or_comment(row):
                continue
            if len(row) != width:
                if "".join(row[width:]).strip() and names[-1] != RUN_ON_COLUMN:
                    raise csv.Error(f"it has {len(row)} cells under a header of {width}")
                row = (row + [""] * width)[:width]
            rows.append(row)
            line_numbers.append(start + reader.line_num)
    except csv.Error as error:
        raise GuitarbenchError(
            f"{path}, line {start + reader.line_num}: {error}. "
            f"Correct that row; a cell with '{delimiter}' needs quotes."
        ) from error
    return list(zip(*rows, strict=True)) or [()] * width, line_numbers


def _is_blank_or_comment(row: list[str]) -> bool:
    return not "".join(row).strip() or (row[0].startswith(("# ", "```")) and not "".join(row[1:]).strip())


def _find_header(
    path: Path, lines: list[str], required: tuple[str, ...], optional: tuple[str, ...], aliases: Mapping[str, str]
) -> tuple[int, str, tuple[str, ...]]:
    """Find the first line with the required columns; if none is required, the line with the most optional ones."""
    best, max_count = None, 0
    for number, line in enumerate(lines[:MAX_HEADER_LINE], 1):
        for delimiter in DELIMITERS if required else DELIMITERS.strip():
            names = _parse_column_names(line[:10_000], delimiter)
            names = tuple(name if aliases.get(name) in names else aliases.get(name, name) for name in names)
            if required and set(names).issuperset(required):
                return number, delimiter, names
            if not required and (count := len(set(names).intersection(optional))) > max_count:
                best, max_count = (number, delimiter, names), count
    if best:
        return best
    first = next(line for line in lines if line.strip())[:60]
    raise GuitarbenchError(
        f"{path} has no header naming the columns {', '.join(required or optional)}; it starts {first!r}. "
        "Put those names above the columns, and save it as CSV in UTF-8."
    )


@lru_cache(64)
def _parse_column_names(line: str, delimiter: str) -> tuple[str, ...]:
    """Return lower-case names with underscores, without a unit of seconds such as 'Onset (s)'."""
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    names = (re.sub(r"[\W_]+", "_", cell.lower()).strip("_") for cell in cells)
    return tuple(re.sub(r"(_(s|sec|seconds|time))+$", "", name) for name in names)


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Format CSV, escaping any cell that a spreadsheet would execute as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_escape_cell(cell) for cell in row] for row in rows)
    return text.getvalue()


FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _escape_cell(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def unescape_cell(cell: str) -> str:
    """Undo the escaping of `format_csv`."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
