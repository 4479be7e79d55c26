"""Labels that a user has corrected."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.formats.registry import get_format, read_note_file
from guitarbench.music.harmonics import get_default_interval
from guitarbench.music.notes import Notes, Technique, find_nearest
from guitarbench.music.track import Track

MAX_OVERRUN_SECONDS = 0.5
MAX_ONSET_SHIFT_SECONDS = 0.25  # A corrected note that has moved further loses its technique.


def list_correction_files(correction: Path | None) -> list[Path]:
    return [] if correction is None else sorted(correction.glob("[!.]*")) if correction.is_dir() else [correction]


def read_correction(path: Path, track: Track) -> Notes:
    """Read the notes of a CSV, JAMS or per-string MIDI file, in the track's tuning and time."""
    notes = replace(read_note_file(path, track.tuning).notes, measured_pitch=None).sort_rows()
    if not len(notes):
        raise GuitarbenchError(f"{path} has no notes. Include all of the track's notes, or remove the file.")
    if notes.onset.min() < 0 or notes.offset.max() > track.duration + MAX_OVERRUN_SECONDS:
        raise GuitarbenchError(
            f"{path}: its notes run from {notes.onset.min():g} to {notes.offset.max():g}, but {track.id} lasts "
            f"{track.duration:.2f} s. Use seconds from the start of the recording."
        )
    is_midi = path.is_dir() or path.suffix.lower() in get_format("midi").suffixes
    return _copy_techniques(notes, track.notes) if is_midi or notes.technique is None else notes


def has_same_notes(first: Notes, second: Notes) -> bool:
    """Return whether the tables differ only by the rounding of a file format."""
    tables = [
        np.array([notes.onset, notes.offset, notes.string, notes.fret])[:, np.argsort(notes.string, kind="stable")]
        for notes in (first, second)
    ]
    return len(first) == len(second) and np.allclose(tables[0], tables[1], rtol=0, atol=1e-3)


def _copy_techniques(notes: Notes, written: Notes) -> Notes:
    """For a file without techniques, copy those of the nearest written note on the same string."""
    if written.technique is None:
        return notes
    technique, intervals = np.zeros((2, len(notes)), int)
    for string in np.unique(written.string):
        rows, originals = np.flatnonzero(notes.string == string), written[written.string == string]
        nearest = find_nearest(originals.onset, notes.onset[rows])
        is_close = np.abs(originals.onset[nearest] - notes.onset[rows]) <= MAX_ONSET_SHIFT_SECONDS
        technique[rows] = np.where(is_close, written.technique[written.string == string][nearest], 0)
        intervals[rows] = np.where(
            is_close & (originals.fret[nearest] == notes.fret[rows]), originals.get_harmonic_intervals()[nearest], 0
        )
    # A MIDI file states its own harmonics.
    is_declared = notes.has(Technique.HARMONIC)
    technique[is_declared] |= Technique.HARMONIC
    intervals[is_declared] = notes.get_harmonic_intervals()[is_declared]
    is_harmonic = technique & Technique.HARMONIC != 0
    is_unknown = is_harmonic & (intervals == 0)
    intervals[is_unknown] = [get_default_interval(fret) for fret in notes.fret[is_unknown].tolist()]
    return replace(notes, technique=technique, harmonic_interval=intervals if is_harmonic.any() else None)
