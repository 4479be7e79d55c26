"""Beats as CSV: `time`, and optionally `position` in the bar, from 1."""

from pathlib import Path

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.formats.text_table import read_table
from guitarbench.music.beats import Beats


def read_beats_csv(path: Path, meter: tuple[int, int]) -> Beats:
    """Without a `position` column, the first beat starts a bar."""
    table = read_table(path, ("time",), ("position",))
    time = table.parse_numbers("time")
    if len(time) < 2:
        raise GuitarbenchError(f"{path} has fewer than two beats. Add a row with each beat's time in seconds.")
    position = (
        table.parse_numbers("position", is_integer=True)
        if "position" in table.columns
        else np.arange(len(time)) % meter[0] + 1
    )
    gaps = np.diff(time, prepend=time[0] - 1)
    if (is_invalid := (gaps < 0.05) | (gaps > 30) | (time < 0) | (position < 1) | (position > 32)).any():
        message = "beats must rise from 0 in steps of 0.05 to 30 seconds, at positions from 1 to 32. Correct that row"
        raise table.create_error(int(is_invalid.argmax()), message)
    per_bar = position.max() if "position" in table.columns else meter[0]
    return Beats(time, position, np.full(len(time), per_bar), np.full(len(time), meter[1]))
