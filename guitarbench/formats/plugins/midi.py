from dataclasses import replace
from pathlib import Path

from guitarbench.formats.midi_writer import write_string_midi
from guitarbench.formats.registry import Format, ReadOptions
from guitarbench.formats.string_midi import (
    MIDI_SUFFIXES,
    NoStringsError,
    choose_numbering,
    read_midi_pitches,
    read_pitch_track,
    read_string_midi,
)
from guitarbench.formats.string_names import get_string_names
from guitarbench.music.fretboard import STANDARD_TUNING
from guitarbench.music.track import Track


def _read_track(path: Path, options: ReadOptions) -> Track:
    track_id, tuning = path.name if path.is_dir() else path.stem, options.tuning or STANDARD_TUNING
    if options.pitches_only:
        return replace(read_pitch_track(path, track_id), tuning=tuning)
    try:
        file = read_string_midi(path)
        tuning = options.tuning or file.tuning or tuning
        notes = file.get_notes(choose_numbering([file], [tuning], options.strings), tuning)
    except NoStringsError:
        if options.validate:
            raise
        notes = read_midi_pitches(path)
    return Track(track_id, float(notes.offset.max(initial=0)), notes, tuning=tuning)


FORMAT = Format(
    MIDI_SUFFIXES,
    write=write_string_midi,
    read=_read_track,
    list_members=lambda string_count: [f"{name}.mid" for name in get_string_names(string_count)],
)
