"""MIDI with separate strings: a file for each, or one file with a track or a channel for each string."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from guitarbench.errors import GuitarbenchError, format_list
from guitarbench.formats.midi import DRUM_CHANNEL, Midi, Part, read_midi
from guitarbench.formats.string_names import (
    STRING_NAMES,
    get_string_names,
    match_standard_names,
    match_tuning_names,
    parse_names,
)
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import MAX_STRINGS, MAX_WRITTEN_FRET, Tuning
from guitarbench.music.notes import Notes, Technique
from guitarbench.music.numbering import NUMBERINGS, Numbering
from guitarbench.music.playback import bars_to_beats
from guitarbench.music.track import Track

MIDI_SUFFIXES = (".mid", ".midi")
MAX_MIDI_FRET = 24
STRINGS = len(STRING_NAMES)
STRING_NUMBER = re.compile(r"(?i)(.*str.*|s\W*)?\d(\w\w\W*str.*)?")
STRING_ENDING = re.compile(r"(?i)[\s_.-]+(((low|high|mid).?)?[a-g][#b]?\d?|[a-g][#b]?.?(low|high|mid)|(string.?)?\d)$")
TUNING_TEXT = re.compile(r"tuning ((?:[1-9]\d{1,2} )+)capo (\d\d?)")
FIRST_HIGH_CHANNEL = 10  # Some programs put the strings on channels 11 to 16.


class NoStringsError(GuitarbenchError):
    """The file is ordinary MIDI, which `read_midi_pitches` can read."""


@dataclass(frozen=True, eq=False)
class StringMidi:
    """Parts with a number each. Letters depend on the tuning; the direction of other numbers is undetermined."""

    path: Path
    midi: Midi
    parts: list[Part]
    numbers: list[int]
    label_type: str

    @property
    def tuning(self) -> Tuning | None:
        """The tuning that `write_string_midi` stores in its files."""
        match = next(filter(None, map(TUNING_TEXT.fullmatch, self.midi.texts)), None)
        return match and Tuning(tuple(map(int, match[1].split())), int(match[2]))

    @property
    def declares_strings(self) -> bool:
        """Whether the names or the stored tuning say that the parts are strings, unlike `Track 1` or a lone `A`."""
        names = {part.name.strip() for part in self.parts}
        if self.label_type == "numbers":
            return bool(self.tuning) or all(map(STRING_NUMBER.fullmatch, names))
        is_named = self.label_type == "letters" and any(len(names) > 1 or len(name) > 1 for name in names)
        return bool(self.tuning) or is_named

    def get_notes(self, numbering: Numbering, tuning: Tuning) -> Notes:
        """Return the notes under `numbering`, or raise an error that names the first unplayable note."""
        lengths = [len(part.pitch) for part in self.parts]
        string = np.repeat(self.get_strings(numbering, tuning), lengths).astype(int)
        onset, offset, _ = _concatenate_notes(self.parts)
        pitch = np.concatenate([[], *(part.get_fretted_pitches() for part in self.parts)])
        if ((string < 0) | (string >= len(tuning))).any():
            raise GuitarbenchError(
                f"{self.path}: its {self.label_type} ({format_list(dict.fromkeys(self.numbers))}) do not fit "
                f"{len(tuning)} strings. {LAYOUT_HINT}"
            )
        fret = pitch - tuning.open_pitches[string]
        max_fret = MAX_WRITTEN_FRET if self.tuning else MAX_MIDI_FRET
        if (is_unplayable := (fret < 0) | (fret > max_fret)).any():
            row = np.flatnonzero(is_unplayable)[onset[is_unplayable].argmin()]
            raise GuitarbenchError(
                f"{self.path}: MIDI note {pitch[row]:g} at {onset[row]:.3f} s would be fret {fret[row]:g} of string "
                f"{string[row]} (open: {tuning.open_pitches[string[row]]}), outside 0 to {max_fret}. "
                "Pass the right `tuning` or `strings`, or correct the note."
            )
        if self._is_possibly_renumbered(numbering, tuning):
            raise GuitarbenchError(
                f"{self.path} has {len(self.parts)} unnamed tracks, and does not say which strings were left out. "
                + LAYOUT_HINT
            )
        return _mark_techniques(Notes(onset, offset, string, fret), self.parts).sort_rows()

    def get_strings(self, numbering: Numbering, tuning: Tuning) -> list[int]:
        """Return the string index of each part. Letters name the strings of `tuning`, or those of standard tuning."""
        if self.label_type == "exported numbers":
            numbering = NUMBERINGS["6-1"]
        if self.label_type != "letters":
            return list(numbering.to_strings(np.array(self.numbers), len(tuning)))
        names = [part.name for part in self.parts]
        standard = match_standard_names(names) if len(tuning) == STRINGS else None
        if standard and len(set(standard)) < len(set(self.numbers)):
            standard = None
        matches = [strings for strings in (standard, match_tuning_names(names, tuning)) if strings is not None]
        if not matches:
            raise GuitarbenchError(
                f"{self.path}: the names {format_list(dict.fromkeys(names))} do not identify the strings of the tuning "
                f"{' '.join(map(str, tuning.strings))}. Pass the right `tuning`, or use the names "
                f"{format_list(get_string_names(len(tuning)))}."
            )
        return min(matches, key=lambda strings: self.count_unplayable_notes(strings, tuning))

    def count_unplayable_notes(self, strings: Sequence[int], tuning: Tuning) -> int:
        total = 0
        for part, string in zip(self.parts, strings, strict=True):
            fret = part.get_fretted_pitches() - (tuning.open_pitches[string] if 0 <= string < len(tuning) else np.inf)
            total += int(((fret < 0) | (fret > MAX_MIDI_FRET)).sum())
        return total

    def has_arbitrary_channels(self, string_count: int) -> bool:
        """Whether the channels may be those of instruments: several unnamed tracks, but not one for each string."""
        if self.label_type != "channels" or all((part.channel or 0) >= FIRST_HIGH_CHANNEL for part in self.parts):
            return False
        active_track_count = len({part.track for part in self.parts})
        is_one_per_string = active_track_count <= 1 or string_count in (active_track_count, self.count_tracks())
        return not is_one_per_string or max(self.numbers, default=0) > MAX_STRINGS

    def count_tracks(self) -> int:
        """Count empty tracks too, except the first, which contains the tempo."""
        return len({part.track for part in self.midi.parts if part.track or len(part.pitch)})

    def _is_possibly_renumbered(self, numbering: Numbering, tuning: Tuning) -> bool:
        """Libraries assign channels sequentially, so omitting a silent string renumbers those above it."""
        is_sequential = self.label_type == "channels" and self.numbers == list(
            range(len({part.track for part in self.parts}))
        )
        return (
            is_sequential
            and not numbering.highest_first
            and 0 < len(self.parts) <= self.count_tracks() < len(tuning)
            and bool((self.parts[-1].pitch >= tuning.open_pitches[len(self.parts)]).all())
        )


LAYOUT_HINT = (
    f"Put each string in its own file, track or channel, named {', '.join(STRING_NAMES)}, "
    "and put each song's files in a directory."
)


def group_midi_files(files: Sequence[Path]) -> list[tuple[str, Path, tuple[Path, ...]]]:
    """Return the name, path and files of each song among one directory's MIDI files."""
    if not files:
        return []
    directory = files[0].parent
    name = Path(os.path.abspath(directory)).name
    labels = parse_names(_strip_common_words([file.stem for file in files], name))
    # Files called 1 and 2 may as well be two whole songs.
    if labels and 1 < len(set(labels[0])) == len(files) and not all(map(_has_several_strings, files[:2])):
        return [(name, directory, tuple(files))]
    groups: dict[str, list[Path]] = {}
    for file in files:
        groups.setdefault(STRING_ENDING.sub("", file.stem), []).append(file)
    songs = []
    for song, group in groups.items():
        is_named = any(re.search(r"(?i)low|high|string", file.stem.removeprefix(song)) for file in group)
        is_song = (3 if is_named else STRINGS) <= len(group) <= MAX_STRINGS
        if is_song and not all(map(_has_several_strings, group[:2])):
            songs.append((song, directory / song, tuple(group)))
        else:
            songs += [(file.stem, file, (file,)) for file in group]
    return songs


def _has_several_strings(path: Path) -> bool:
    try:
        return sum(bool(len(part.pitch)) for part in read_midi(path).parts) > 2
    except GuitarbenchError:
        return False


def read_string_midi(path: Path, files: Sequence[Path] = ()) -> StringMidi:
    """Read one MIDI file, or a file for each string: the given `files`, or else those in the directory."""
    if not path.is_file():
        files = files or _list_midi_files(path)
        midis = [read_midi(file) for file in files]
        names = _strip_common_words([file.stem for file in files], path.name)
        parts = [replace(part, name=name) for name, midi in zip(names, midis, strict=True) for part in midi.parts]
        if not files or (labels := parse_names(names)) is None or len(set(labels[0])) < len(files):
            raise GuitarbenchError(
                f"{path}: {format_list(file.name for file in files)} are not one file a string. {LAYOUT_HINT}"
            )
        if _has_chords(parts) and labels[1] == "numbers":
            raise _create_no_strings_error(path)
        by_name = dict(zip(names, labels[0], strict=True))
        largest_midi = max(midis, key=lambda midi: sum(len(part.pitch) for part in midi.parts))
        return _create_from_names(path, largest_midi, parts, [by_name[part.name] for part in parts], labels[1])

    midi = read_midi(path)
    # An empty track counts only if it is named for a string: it may be the one that contains the tempo.
    parts = [part for part in midi.parts if len(part.pitch) or parse_names([part.name])]
    labels = parse_names([part.name for part in parts])
    channels = [part.channel for part in parts if part.channel is not None]
    if _is_an_ensemble(parts) or path.stem.endswith("_basic_pitch"):
        raise _create_no_strings_error(path)
    if (
        labels
        and (len(set(labels[0])) > 1 or len(channels) <= 1)
        and not (labels[1] == "numbers" and _has_chords(parts))
    ):
        return _create_from_names(path, midi, parts, *labels)
    parts = [part for part in parts if len(part.pitch)]
    if _has_chords(parts):
        raise _create_no_strings_error(path)
    if len(set(channels)) == 1 and STRINGS <= len(channels) <= MAX_STRINGS:
        return StringMidi(path, midi, parts, list(range(len(channels))), "tracks")
    first = FIRST_HIGH_CHANNEL if min(channels, default=0) >= FIRST_HIGH_CHANNEL else 0
    return StringMidi(path, midi, parts, [channel - first for channel in channels], "channels")


def _create_from_names(path: Path, midi: Midi, parts: list[Part], numbers: list[int], name_type: str) -> StringMidi:
    """`write_string_midi` numbers the strings unless there are six, and the direction of those numbers is known."""
    file = StringMidi(path, midi, parts, numbers, name_type)
    is_export = name_type == "numbers" and file.tuning and len(file.tuning) != STRINGS
    return replace(file, label_type="exported numbers") if is_export else file


def choose_numbering(files: Sequence[StringMidi], tunings: Sequence[Tuning], strings: str | None) -> Numbering:
    """Return the only numbering under which all `files` are playable. Of `strings`, only the direction is used."""
    pairs = zip(files, tunings, strict=True)
    numbered_files = [
        (file, tuning) for file, tuning in pairs if file.label_type not in ("letters", "exported numbers")
    ]
    numbers = {number for file, _ in numbered_files for number in file.numbers}
    if not numbers:
        return NUMBERINGS["0-5"]
    example, string_count = numbered_files[0][0], len(numbered_files[0][1])
    starts_at_one = 0 not in numbers and (example.label_type == "numbers" or string_count in numbers)
    if strings:
        return Numbering(int(starts_at_one), NUMBERINGS[strings].highest_first)
    # An ordinary export uses a channel or two, and a melody on them could be played either way up.
    if len(numbers) <= 2 and len(example.midi.parts) < string_count and example.path.is_file():
        raise _create_no_strings_error(example.path)
    # Instruments get a track each, or consecutive channels if the tracks were merged into one.
    are_consecutive = numbers == set(range(len(numbers))) and len(numbers) < string_count
    ambiguous_paths = [
        file.path
        for file, tuning in numbered_files
        if file.has_arbitrary_channels(len(tuning))
        or (are_consecutive and file.label_type == "channels" and len({part.track for part in file.midi.parts}) <= 2)
    ]
    if ambiguous_paths:
        raise NoStringsError(
            f"{format_list(ambiguous_paths, max_items=len(ambiguous_paths))}: no string information, since an ordinary "
            f"MIDI export has such unnamed tracks or channels too. {LAYOUT_HINT} "
            "If the channels are strings, pass `strings`."
        )

    unplayable_counts = {}
    for name, numbering in NUMBERINGS.items():
        if numbering.first == starts_at_one:
            unplayable_counts[name] = sum(
                file.count_unplayable_notes(file.get_strings(numbering, tuning), tuning)
                for file, tuning in numbered_files
            )
    if not any(unplayable_counts.values()):
        rising, falling = unplayable_counts
        raise GuitarbenchError(
            f"{example.path}: the pitches fit its {example.label_type} either way up. "
            f"Pass `strings='{rising}'` if the first is the low E, or `strings='{falling}'` if it is the high E."
        )
    return NUMBERINGS[min(unplayable_counts, key=unplayable_counts.__getitem__)]


def read_midi_pitches(path: Path) -> Notes:
    return read_pitch_track(path, path.stem).notes


def read_pitch_track(path: Path, track_id: str) -> Track:
    """Read every part but drums, without strings, from a MIDI file or a directory of them.

    The track has the file's beats if most notes start on its sixteenths or triplets.
    Otherwise its tempo is taken to be arbitrary, as a transcriber's is.
    """
    midis = [read_midi(file) for file in (_list_midi_files(path) if path.is_dir() else [path])]
    parts = [part for midi in midis for part in midi.parts if part.channel != DRUM_CHANNEL]
    notes = _mark_techniques(Notes.from_pitches(*_concatenate_notes(parts)), parts).sort_rows()
    track = Track(track_id, float(notes.offset.max(initial=0)), notes)
    twelfths = 12 * midis[0].tempo.seconds_to_quarters(notes.onset) if len(notes) else np.zeros(0)
    if not len(notes) or np.mean(np.abs(twelfths - np.round(twelfths)) < 0.05) < 0.6:
        return track
    beats = bars_to_beats(midis[0].get_bars(track.duration), midis[0].tempo)
    return replace(track, beats=beats, tempo=round(60 / midis[0].tempo.seconds_per_quarter[0], 3))


def _mark_techniques(notes: Notes, parts: list[Part]) -> Notes:
    if not any(part.harmonics or part.techniques for part in parts):
        return notes
    flags = [
        part.techniques.get(index, 0) | (index in part.harmonics) * int(Technique.HARMONIC)
        for part in parts
        for index in range(len(part.pitch))
    ]
    intervals = np.concatenate([part.pitch - part.get_fretted_pitches() for part in parts])
    has_harmonics = any(part.harmonics for part in parts)
    return replace(notes, technique=np.array(flags), harmonic_interval=intervals if has_harmonics else None)


def _list_midi_files(directory: Path) -> list[Path]:
    return sorted(file for file in directory.glob("[!.]*") if file.suffix.lower() in MIDI_SUFFIXES)


def _concatenate_notes(parts: list[Part]) -> tuple[Array, Array, Array]:
    onset, offset, pitch = np.hstack([np.zeros((3, 0)), *([part.onset, part.offset, part.pitch] for part in parts)])
    return onset, offset, pitch


def _create_no_strings_error(path: Path) -> NoStringsError:
    return NoStringsError(f"{path} is an ordinary MIDI export, with no string information. {LAYOUT_HINT}")


def _is_an_ensemble(parts: list[Part]) -> bool:
    """Whether the tracks are instruments: they have different sounds, or names that are not those of strings."""
    if len({part.program for part in parts} - {None}) > 1 or any(part.channel == DRUM_CHANNEL for part in parts):
        return True
    names = {part.name.strip() for part in parts}
    if len(names) < 2:
        return False
    if len(parts) >= STRINGS:
        return len(names) >= STRINGS and not any(re.search(r"\d", name) or parse_names([name]) for name in names)
    labels = parse_names(sorted(names))
    return labels is None or (labels[1] == "numbers" and not all(STRING_NUMBER.fullmatch(name) for name in names))


def _has_chords(parts: list[Part]) -> bool:
    """Whether notes often start together within a part, as they cannot on one string."""
    simultaneous_count = sum(int(((np.diff(part.onset) == 0) & (np.diff(part.pitch) != 0)).sum()) for part in parts)
    return simultaneous_count > 0.05 * sum(len(part.pitch) for part in parts)


def _strip_common_words(stems: list[str], song: str) -> list[str]:
    """Return file names without the song's name and the words that all of them start or end with."""
    prefix = song if all(stem.startswith(song) for stem in stems) else ""
    words = [re.split(r"(?:[^\w#♯♭]|_)+", stem.removeprefix(prefix) or stem) for stem in stems]
    while len(words) > 1 and all(len(name) > 1 and name[0] == words[0][0] for name in words):
        words = [name[1:] for name in words]
    while len(words) > 1 and all(len(name) > 1 and name[-1] == words[0][-1] for name in words):
        words = [name[:-1] for name in words]
    return [" ".join(name) for name in words]
