"""Notes as CSV: `onset,offset` with `string,fret` or `pitch`, and optionally `sounding_pitch` and `technique`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from guitarbench.errors import GuitarbenchError, format_list
from guitarbench.files import write_bytes
from guitarbench.formats.text_table import TextTable, format_csv, parse_number, read_table
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import Tuning
from guitarbench.music.harmonics import MAX_INTERVAL
from guitarbench.music.notes import Notes, Technique, parse_techniques
from guitarbench.music.numbering import NUMBERINGS

OPTIONAL_COLUMNS = ("string", "fret", "pitch", "sounding_pitch", "technique")
ALIASES = {"start": "onset", "end": "offset"} | dict.fromkeys(
    ("pitch_midi", "midi_pitch", "midi_note", "midi"), "pitch"
)


def read_notes_csv(
    path: Path,
    tuning: Tuning | None = None,
    *,
    strings: str | None = None,
    validate: bool = True,
    pitches_only: bool = False,
) -> Notes:
    """Read the notes in file order. The parameters are those of `registry.read_note_file`."""
    table = read_table(path, ("onset", "offset"), OPTIONAL_COLUMNS, ALIASES)
    has_positions = any(cell.strip() for name in ("string", "fret") for cell in table.columns.get(name, ()))
    pitch_column = next((name for name in ("pitch", "sounding_pitch") if name in table.columns), None)
    times = table.parse_numbers("onset"), table.parse_numbers("offset")
    technique = _parse_technique_column(table) if "technique" in table.columns else None
    prefers_pitches = pitches_only and all(table.get_texts(pitch_column or ""))
    if pitch_column and (prefers_pitches or (not has_positions and (pitches_only or not validate))):
        notes = Notes.from_pitches(*times, table.parse_numbers(pitch_column).clip(-9999, 9999), technique)
    elif not table.lines or {"string", "fret"} <= table.columns.keys():
        string, fret = (table.parse_numbers(name, is_integer=True) for name in ("string", "fret"))
        string = NUMBERINGS[strings].to_strings(string, len(tuning)) if tuning and strings else string
        notes = Notes(*times, string, fret, technique=technique)
    else:
        alternative = "" if has_positions or (validate and not pitches_only) else ", or onset, offset, pitch"
        raise GuitarbenchError(
            f"{path} has no header naming the columns onset, offset, string, fret{alternative}; it has "
            f"{format_list([*table.columns, *table.unused])}. Add or rename the missing columns."
        )
    if message := notes.find_first_error(len(tuning) if tuning and validate else None, lines=table.lines):
        raise GuitarbenchError(f"{path}, {message}. Correct or remove that row.")
    pitches = tuning.get_pitch(notes.string, notes.fret).tolist() if tuning and validate and notes.has_strings else ()
    for row, (cell, pitch) in enumerate(zip(table.get_texts("pitch") if pitches else (), pitches, strict=False)):
        if cell and parse_number(cell) != pitch:
            message = f"the pitch is {cell}, but that string and fret give {pitch}"
            raise table.create_error(row, f"{message}. Make them agree, or leave the pitch empty")
    if notes.has(Technique.HARMONIC).any() and "sounding_pitch" in table.columns:
        intervals = _get_harmonic_intervals(table, notes, tuning)
        notes = replace(notes, harmonic_interval=intervals)
        if notes.pitch is not None:
            measured_pitch = None if notes.measured_pitch is None else notes.measured_pitch + intervals
            notes = replace(notes, pitch=notes.pitch + intervals, measured_pitch=measured_pitch)
    return notes


def _parse_technique_column(table: TextTable) -> Array:
    cells, flags = table.get_texts("technique"), {}
    for cell in dict.fromkeys(cells):
        try:
            flags[cell] = parse_techniques(cell)
        except ValueError as error:
            raise table.create_error(cells.index(cell), str(error)) from None
    return np.array([flags[cell] for cell in cells], np.uint16)


def _get_harmonic_intervals(table: TextTable, notes: Notes, tuning: Tuning | None) -> Array:
    """Only harmonics use `sounding_pitch`, so that correcting another note's fret needs no change to it."""
    intervals, cells = notes.get_harmonic_intervals(), table.get_texts("sounding_pitch")
    pitch_cells, open_pitches = table.get_texts("pitch"), dict(enumerate(tuning.open_pitches if tuning else ()))
    for row in np.flatnonzero(notes.has(Technique.HARMONIC)).tolist():
        pitch = parse_number(pitch_cells[row] or str(open_pitches.get(notes.string[row], np.nan) + notes.fret[row]))
        if cells[row] and np.isfinite(pitch):
            if (interval := parse_number(cells[row]) - pitch) not in range(MAX_INTERVAL + 1):
                message = f"the sounding_pitch {cells[row]} is not a harmonic of the pitch {pitch:g}"
                raise table.create_error(row, f"{message}. Correct it, or leave it empty")
            intervals[row] = interval
    return intervals


def write_notes_csv(path: Path, notes: Notes, tuning: Tuning | None = None) -> None:
    """Write times with every digit. The pitch columns need `tuning`, and `technique` needs notes that have it."""
    columns = {"onset": notes.onset.tolist(), "offset": notes.offset.tolist()}
    if notes.pitch is not None:
        columns["pitch"] = (notes.pitch if notes.measured_pitch is None else notes.measured_pitch).tolist()
    else:
        columns |= {"string": notes.string.tolist(), "fret": notes.fret.tolist()}
    if tuning is not None and notes.has_strings:
        columns["pitch"] = tuning.get_pitch(notes.string, notes.fret).tolist()
        columns["sounding_pitch"] = notes.get_sounding_pitches(tuning).tolist()
    if notes.technique is not None:
        columns["technique"] = [" ".join(Technique(flags).get_names()) for flags in notes.technique.tolist()]
    write_bytes(path, format_csv([list(columns), *zip(*columns.values(), strict=True)]).encode())
