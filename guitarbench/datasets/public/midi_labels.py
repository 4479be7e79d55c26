"""Labels from a MIDI file in which each part is one string, in standard tuning."""

from collections.abc import Callable

import numpy as np

from guitarbench.errors import GuitarbenchError, format_list
from guitarbench.formats.midi import parse_midi
from guitarbench.music.fretboard import MAX_FRET, STANDARD_TUNING
from guitarbench.music.notes import Notes
from guitarbench.music.track import Track
from guitarbench.progress import logger


def read_midi_labels(
    track_id: str, content: bytes | bytearray, location: str, get_string: Callable[[str, int | None], int]
) -> Track:
    """Assign each part to the string `get_string(name, channel)`. A few unplayable notes are skipped with a warning."""
    parts = [part for part in parse_midi(content, location=location).parts if len(part.pitch)]
    if not parts:
        raise GuitarbenchError(f"{location} has no notes. Replace or remove the file.")
    string = np.repeat([get_string(part.name, part.channel) for part in parts], [len(part.pitch) for part in parts])
    onset, offset, pitch = np.hstack([(part.onset, part.offset, part.pitch) for part in parts])
    notes = Notes(onset, offset, string, pitch - STANDARD_TUNING.open_pitches[string]).sort_rows()
    skipped = notes[(is_unplayable := (notes.fret < 0) | (notes.fret > MAX_FRET))]
    rows = zip(STANDARD_TUNING.get_pitch(skipped.string, skipped.fret), skipped.string, skipped.onset, strict=True)
    names = format_list(("MIDI {} on string {} at {:.2f} s".format(*row) for row in rows), max_items=3)
    if len(skipped) > max(2, 0.1 * len(notes)) or is_unplayable.all():
        raise GuitarbenchError(f"{location}: its strings cannot play {names}. Check that it is this dataset's file.")
    if len(skipped):
        logger.warning(f"{location}: skipped {names}, which that string cannot play.")
    return Track(track_id, 0, notes[~is_unplayable])
