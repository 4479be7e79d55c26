"""The sheet: a CSV table of the score, settings and attributes of each recording."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any

from guitarbench.errors import GuitarbenchError, format_list
from guitarbench.formats.text_table import parse_number, read_table, unescape_cell
from guitarbench.music.fretboard import MAX_CAPO, parse_tuning
from guitarbench.progress import logger

NAME_COLUMNS = ("recording", "score", "name")
ATTRIBUTE_COLUMNS = ("song", "genre", "player", "guitar", "device")


@dataclass(frozen=True)
class SheetRow:
    """`location` is the file and line. The mappings have only the non-empty cells."""

    location: str
    names: dict[str, str]
    settings: dict[str, Any]
    attributes: dict[str, str]


def parse_bars(text: str) -> tuple[int, int | None]:
    """Parse '5-12', '5 to 12', '5-' or '5' into the first and last bar numbers, which count from 1."""
    match = re.fullmatch(r"(\d{1,5})(?:[.,]0)?\s*(?:(-|\N{EN DASH}|\.\.|:|to)\s*(\d{1,5})?)?", text.strip().lower())
    if match:
        first, last = int(match[1]), int(match[3]) if match[3] else None if match[2] else int(match[1])
        if 1 <= first <= (first if last is None else last):
            return first, last
    raise GuitarbenchError(f"'{text}' is not a range of bars. Write '5 to 12', which no spreadsheet reads as a date.")


def _make_integer_parser(minimum: int, maximum: int) -> Callable[[str], int]:
    def parse_integer(text: str) -> int:
        if parse_number(text) not in range(minimum, maximum + 1):
            raise GuitarbenchError(f"'{text}' is not an integer from {minimum} to {maximum}.")
        return int(parse_number(text))

    return parse_integer


def _parse_seconds(text: str) -> float:
    if not isfinite(seconds := parse_number(text)):
        raise GuitarbenchError(f"'{text}' is not a number of seconds, such as 2.5.")
    return seconds


SETTING_PARSERS: dict[str, Callable[[str], Any]] = {
    "track": _make_integer_parser(1, 999),
    "bars": parse_bars,
    "capo": _make_integer_parser(0, MAX_CAPO),
    "tuning": parse_tuning,
    "offset": _parse_seconds,
    "align": str.lower,
}


def read_sheet(path: Path) -> list[SheetRow]:
    column_names = (*NAME_COLUMNS, *SETTING_PARSERS, *ATTRIBUTE_COLUMNS)
    table = read_table(path, (), column_names)
    if table.unused:
        logger.warning(
            f"{path}: ignored the column {format_list(table.unused)}. Valid columns: {format_list(column_names)}."
        )
    columns, rows = {name: table.get_texts(name) for name in column_names}, []
    for index, line in enumerate(table.lines):
        location = f"{path}, line {line}"
        cells = {name: unescape_cell(texts[index]) for name, texts in columns.items() if texts[index]}
        if not cells.keys() & {"recording", "score"}:
            raise GuitarbenchError(f"{location} names neither a recording nor a score. Fill in one, or remove the row.")
        settings = {}
        for name in filter(cells.__contains__, SETTING_PARSERS):
            try:
                settings[name] = SETTING_PARSERS[name](cells[name])
            except GuitarbenchError as error:
                raise GuitarbenchError(f"{location}, {name}: {error}") from error
        names, attributes = (
            {name: cells[name] for name in group if name in cells} for group in (NAME_COLUMNS, ATTRIBUTE_COLUMNS)
        )
        # Attributes define folds, so an invisible difference must not make one player into two.
        attributes = {name: unicodedata.normalize("NFC", " ".join(text.split())) for name, text in attributes.items()}
        rows.append(SheetRow(location, names, settings, attributes))
    return rows
