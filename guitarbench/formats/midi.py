"""Standard MIDI files, as parts: the notes of one channel of one track, in seconds."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.formats import midi_events
from guitarbench.music.bar_order import MAX_PLAYED_BARS
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import MAX_STRINGS
from guitarbench.music.notes import Technique
from guitarbench.music.score import QUARTER, Bar
from guitarbench.music.tempo_map import TempoMap

MAX_MIDI_BYTES = 20_000_000  # Millions of notes.
DEFAULT_MICROSECONDS_PER_QUARTER = 500_000
DRUM_CHANNEL = 9
ALL_NOTES_OFF_CONTROLLERS = (120, 123)
# A harmonic is written at its sounding pitch, with this text event at its onset to recover the fret from.
HARMONIC_TEXT = re.compile(r"harmonic (\d{1,3}) fretted (\d{1,3})")
# MIDI has no message for the other techniques either. Without this text event, a dead note would be read as a pitch.
TECHNIQUE_TEXT = re.compile(r"technique (\d{1,3}) ([a-z_ ]+)")


@dataclass(frozen=True, eq=False)
class Part:
    """A track with no notes is one empty part, whose channel is None.

    `harmonics` maps the index of each harmonic to the pitch of its fret, and `techniques` the index of each note with
    other techniques to their flags.
    """

    name: str
    track: int
    channel: int | None
    onset: Array
    offset: Array
    pitch: Array
    program: int | None = None
    harmonics: dict[int, int] = field(default_factory=dict)
    techniques: dict[int, int] = field(default_factory=dict)

    def get_fretted_pitches(self) -> Array:
        pitches = self.pitch.copy()
        pitches[list(self.harmonics)] = list(self.harmonics.values())
        return pitches


@dataclass(frozen=True, eq=False)
class Midi:
    """`meters` has (quarter notes from the start, numerator, denominator)."""

    parts: list[Part]
    tempo: TempoMap
    meters: list[tuple[float, int, int]]
    texts: list[str]

    def get_bars(self, seconds: float) -> list[Bar]:
        """Return whole bars from the start up to `seconds`. A meter change within a bar truncates that bar."""
        bars: list[Bar] = []
        end = round(float(self.tempo.seconds_to_quarters(np.array(seconds))) * QUARTER) - QUARTER // 100
        starts = {0: (4, 4)} | {round(start * QUARTER): (per_bar, unit) for start, per_bar, unit in self.meters}
        for (start, meter), stop in zip(starts.items(), [*list(starts)[1:], np.inf], strict=True):
            while start < min(stop, end):
                if len(bars) >= MAX_PLAYED_BARS or meter[0] > 64 or meter[1] > 64:
                    raise GuitarbenchError(
                        f"it has a meter or a number of bars (over {MAX_PLAYED_BARS:,}) past the limit. Check it"
                    )
                bars.append(bar := Bar(*meter))
                bar.pickup = int(stop - start) if start + bar.length > stop else None
                start += bar.length
        return bars


def read_midi(path: Path) -> Midi:
    with path.open("rb") as file:
        return parse_midi(file.read(MAX_MIDI_BYTES + 1), location=str(path))


def parse_midi(content: bytes | bytearray, *, location: str) -> Midi:
    """pretty_midi is not used: it reads tempo from track 0 alone, and merges the channels of a track."""
    if len(content) > MAX_MIDI_BYTES:
        raise GuitarbenchError(
            f"{location} is over the limit of {MAX_MIDI_BYTES:,} bytes. Check that it is the right file."
        )
    try:
        quarter, chunks = midi_events.split_tracks(bytes(content)) if content else (1, [])
        tracks = [_TrackEvents(chunk) for chunk in chunks]
    except ValueError as error:
        raise GuitarbenchError(f"{location} cannot be read as MIDI ({error}). Export it again.") from error
    if quarter <= 0:
        raise GuitarbenchError(f"{location} counts time in SMPTE frames. Export it again with bars and beats (PPQ).")

    tempos = {0: DEFAULT_MICROSECONDS_PER_QUARTER}
    meters: dict[int, tuple[int, int]] = {}
    for track in tracks:
        tempos |= track.tempos
        meters |= track.meters
    ticks, microseconds = np.array(sorted(tempos.items()), float).T
    tempo = TempoMap(ticks / quarter, microseconds / 1e6)
    parts, file_end = [], max((track.end for track in tracks), default=0)
    for number, track in enumerate(tracks):
        track.end_notes(file_end)
        track.mark_techniques(max_distance=quarter / 4)
        for channel, notes in track.notes.items() or [(None, [])]:
            start, stop, pitch = np.array([(note.start, note.stop, note.pitch) for note in notes], int).reshape(-1, 3).T
            onset, offset = tempo.quarters_to_seconds(start / quarter), tempo.quarters_to_seconds(stop / quarter)
            harmonics = {index: note.fretted_pitch for index, note in enumerate(notes) if note.fretted_pitch}
            techniques = {index: note.technique for index, note in enumerate(notes) if note.technique}
            program = track.programs.get(channel)
            parts.append(Part(track.name, number, channel, onset, offset, pitch, program, harmonics, techniques))
    texts = [text for track in tracks for _, text in track.texts]
    return Midi(parts, tempo, [(tick / quarter, *meters[tick]) for tick in sorted(meters)], texts)


@dataclass(slots=True)
class _Note:
    start: int
    pitch: int
    stop: int = -1
    has_note_off: bool = False
    fretted_pitch: int | None = None
    technique: int | None = None


class _TrackEvents:
    """The events of one track that the labels depend on, with times in ticks."""

    def __init__(self, chunk: bytes) -> None:
        self.name, self.end = "", 0
        self.tempos: dict[int, int] = {}
        self.meters: dict[int, tuple[int, int]] = {}
        self.texts: list[tuple[int, str]] = []
        self.programs: dict[int | None, int] = {}
        self.notes: dict[int, list[_Note]] = defaultdict(list)
        self.note_offs: dict[tuple[int, int], deque[int]] = defaultdict(deque)
        self.all_notes_offs: dict[int, list[int]] = defaultdict(list)
        stacks: dict[tuple[int, int], list[_Note]] = defaultdict(list)
        for tick, status, data in midi_events.iterate_events(chunk):
            self.end, channel = tick, status & 15
            message_type = status - channel
            if message_type == midi_events.NOTE_ON and data[1]:
                self.notes[channel].append(note := _Note(tick, min(data[0], 127)))
                stacks[channel, note.pitch].append(note)
            elif message_type in (midi_events.NOTE_ON, midi_events.NOTE_OFF):
                # Last in, first out leaves only the notes without a note-off on the stack.
                if stack := stacks[key := (channel, min(data[0], 127))]:
                    stack.pop(-2 if len(stack) > 1 and stack[-1].start == tick else -1).has_note_off = True
                    self.note_offs[key].append(tick)
            elif message_type == midi_events.PROGRAM_CHANGE:
                self.programs[channel] = data[0]
            elif message_type == midi_events.CONTROL_CHANGE and data[0] in ALL_NOTES_OFF_CONTROLLERS:
                self.all_notes_offs[channel].append(tick)
            elif status == midi_events.SET_TEMPO and any(data[:3]):
                if len(data) < 3:
                    raise ValueError(f"the tempo at tick {tick} has {len(data)} bytes, not 3")
                self.tempos[tick] = int.from_bytes(data[:3])
            elif status == midi_events.TIME_SIGNATURE and len(data) > 1 and data[0]:
                self.meters[tick] = (data[0], 2 ** data[1])
            elif status == midi_events.TEXT:
                self.texts.append((tick, data.decode("latin-1")))
            elif status == midi_events.TRACK_NAME:
                self.name = self.name or data.decode("latin-1")

    def end_notes(self, file_end: int) -> None:
        """Pair note-offs first in, first out. A note without one ends at the next onset on its channel."""
        for channel, notes in self.notes.items():
            boundaries = sorted([*(note.start for note in notes), *self.all_notes_offs[channel], self.end])
            for note in notes:
                if note.has_note_off:
                    note.stop = self.note_offs[channel, note.pitch].popleft()
                else:
                    note.stop = boundaries[bisect_right(boundaries, note.start)] if note.start < self.end else file_end

    def mark_techniques(self, max_distance: float) -> None:
        """Apply each technique's text event to the nearest note of its pitch, which an editor may have moved."""
        markers = []
        for tick, text in self.texts:
            if match := HARMONIC_TEXT.fullmatch(text):
                markers.append((tick, int(match[1]), "fretted_pitch", int(match[2])))
            elif match := TECHNIQUE_TEXT.fullmatch(text):
                flags = sum(flag.value for flag in Technique if flag.get_names()[0] in match[2].split())
                markers.append((tick, int(match[1]), "technique", flags))
        notes = sorted((note for notes in self.notes.values() for note in notes if markers), key=_get_sort_key)
        for tick, pitch, attribute, value in markers:
            index = bisect_left(notes, (pitch, tick), key=_get_sort_key)
            nearby = [
                note
                for note in notes[max(0, index - 1) : index + MAX_STRINGS + 1]
                if note.pitch == pitch and getattr(note, attribute) is None and abs(note.start - tick) < max_distance
            ]
            if nearby:
                setattr(min(nearby, key=lambda note: abs(note.start - tick)), attribute, value)


def _get_sort_key(note: _Note) -> tuple[int, int]:
    return note.pitch, note.start
