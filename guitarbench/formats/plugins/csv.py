from pathlib import Path

from guitarbench.formats.notes_csv import read_notes_csv, write_notes_csv
from guitarbench.formats.registry import Format, ReadOptions
from guitarbench.music.fretboard import STANDARD_TUNING
from guitarbench.music.track import Track


def _read_track(path: Path, options: ReadOptions) -> Track:
    tuning = options.tuning or STANDARD_TUNING
    notes = read_notes_csv(
        path, tuning, strings=options.strings, validate=options.validate, pitches_only=options.pitches_only
    )
    return Track(path.stem, float(notes.offset.max(initial=0)), notes, tuning=tuning)


FORMAT = Format(
    (".csv", ".tsv"),
    write=lambda path, track: write_notes_csv(path, track.notes, track.tuning),
    read=_read_track,
    needs_beats=False,
)
