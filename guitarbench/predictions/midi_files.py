"""Reading the MIDI files of a directory of predictions, which share one string numbering or have no strings."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from guitarbench.errors import GuitarbenchError, format_count
from guitarbench.formats.string_midi import (
    FIRST_HIGH_CHANNEL,
    NoStringsError,
    StringMidi,
    choose_numbering,
    read_midi_pitches,
    read_string_midi,
)
from guitarbench.music.fretboard import Tuning
from guitarbench.music.numbering import NUMBERINGS
from guitarbench.music.track import Track
from guitarbench.predictions.prediction import Conventions, Prediction, add_notes
from guitarbench.progress import logger

# With fewer notes outside their strings' range, the parts are strings and those notes are reported as errors.
MAX_UNPLAYABLE_FRACTION = 0.1


def add_midi_files(
    predictions: dict[Track, Prediction],
    paths: Mapping[Track, Path],
    conventions: Conventions,
    collect_error: Callable[[Track, Path], AbstractContextManager[None]],
) -> str | None:
    """Add each file's notes to `predictions`. Return the error of the files as a set, unless one file explains it."""
    midis, ordinary_tracks, strings = {}, [*paths] if conventions.ignores_strings else [], conventions.strings
    for track, path in () if conventions.ignores_strings else paths.items():
        with collect_error(track, path):
            try:
                midis[track] = read_string_midi(path)
            except NoStringsError:
                ordinary_tracks.append(track)
    if not strings and _are_ordinary_files([(midi, predictions[track].tuning) for track, midi in midis.items()]):
        ordinary_tracks, midis = [*ordinary_tracks, *midis], {}

    numbering, numbering_error, added_count = None, None, 0
    try:
        numbering = choose_numbering([*midis.values()], [predictions[track].tuning for track in midis], strings)
    except NoStringsError:
        ordinary_tracks += [track for track, midi in midis.items() if midi.label_type != "letters"]
        midis = {track: midi for track, midi in midis.items() if midi.label_type == "letters"}
    except GuitarbenchError as error:
        numbering_error = f"{error} If they are not strings, pass `strings='none'`."
    for track, midi in midis.items():
        with collect_error(track, midi.path):
            # The directory's error names one file only, so each file is then diagnosed separately.
            tuning = predictions[track].tuning
            notes = midi.get_notes(numbering or choose_numbering([midi], [tuning], strings), tuning)
            predictions[track] = add_notes(predictions[track], notes, track)
            added_count += 1
    for track in ordinary_tracks:
        with collect_error(track, paths[track]):
            predictions[track] = add_notes(predictions[track], read_midi_pitches(paths[track]), track)
    if ordinary_tracks and not conventions.ignores_strings:
        logger.info(
            f"{paths[ordinary_tracks[0]].parent}: {format_count(len(ordinary_tracks), 'MIDI file')} without string "
            "information, so only pitches are scored. If their channels or tracks are strings, pass `strings`."
        )
    return numbering_error if added_count == len(midis) else None


def _are_ordinary_files(files: Sequence[tuple[StringMidi, Tuning]]) -> bool:
    """Whether monophonic parts that nothing declares as strings are too few for them, or fit no numbering."""
    if not files or any(midi.declares_strings for midi, _ in files):
        return False
    parts, string_count = [part for midi, _ in files for part in midi.parts], len(files[0][1])
    if any(midi.label_type == "letters" for midi, _ in files):
        return len({part.name for midi, _ in files if midi.label_type == "letters" for part in midi.parts}) == 1
    is_merged = all(midi.count_tracks() <= 1 for midi, _ in files)
    channels = {part.channel or 0 for part in parts}
    if is_merged and len(channels) < string_count - 1 and min(channels, default=0) < FIRST_HIGH_CHANNEL:
        return True
    unplayable_count = min(
        sum(midi.count_unplayable_notes(midi.get_strings(numbering, tuning), tuning) for midi, tuning in files)
        for numbering in NUMBERINGS.values()
    )
    return unplayable_count > MAX_UNPLAYABLE_FRACTION * sum(len(part.pitch) for part in parts)
