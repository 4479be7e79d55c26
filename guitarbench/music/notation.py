"""The notated score: bars of chords and rests, with ties, triplets and integer tempos. Notation formats write it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from guitarbench.music.bars import Meter
from guitarbench.music.columns import Array
from guitarbench.music.notes import Notes, Technique, find_nearest
from guitarbench.music.quantization import TICKS_PER_QUARTER, quantize_notes
from guitarbench.music.symbols import Chord, Key, parse_chord, parse_key
from guitarbench.music.tempo_map import TempoMap
from guitarbench.music.track import Span, Track

SIMPLE_DURATIONS: tuple[int, ...] = (192, 144, 96, 72, 48, 36, 24, 18, 12, 6, 3)
COMPOUND_DURATIONS = (144, 72, 48, 36, 24, 18, 12, 6, 3)
TRIPLET_DURATIONS = (48, 32, 16, 8)
MAX_GRACE_GAP_SECONDS = 0.03  # Between the offset of a grace note and the onset of its main note.


@dataclass(slots=True, eq=False)
class NotatedNote:
    """A note from tick `start` to `stop`, tied across all the beats between. `next_note` is on the same string.

    `bend` is in semitones, rounded to quarter tones.
    """

    start: int
    stop: int
    string: int
    fret: int
    technique: int
    harmonic_interval: int
    bend: float
    grace: "NotatedNote | None" = None
    next_note: "NotatedNote | None" = None

    @property
    def slide_target(self) -> "NotatedNote | None":
        """The note that a slide from this one reaches; None if it slides out to no particular fret."""
        target = self.next_note
        return target if target and target.start == self.stop and target.fret != self.fret else None

    @property
    def starts_hammer_on(self) -> bool:
        """Notation marks the note that a hammer-on or pull-off leaves, and `technique` the note that it reaches."""
        target = self.next_note
        return bool(
            target and target.technique and Technique.HAMMER_ON & target.technique and target.grace in (None, self)
        )


@dataclass(slots=True)
class NotatedBeat:
    """Simultaneous notes, or a rest. `tempo`, in quarter notes per minute, and `chord` are set where they change."""

    start: int
    duration: int
    notes: list[NotatedNote]
    tempo: int | None
    chord: Chord | None = None


class NotatedBar(NamedTuple):
    meter: Meter
    beats: list[NotatedBeat]


class NoteValue(NamedTuple):
    """`denominator` is 1 for a whole note, 4 for a quarter note, and so on."""

    denominator: int
    is_dotted: bool
    is_triplet: bool


@dataclass(frozen=True)
class NotatedScore:
    """One voice. Ticks count from the first barline, which is at `start_time` seconds in `track`."""

    track: Track
    bars: list[NotatedBar]
    tempo_map: TempoMap
    start_time: float
    key: Key | None
    is_simplified: bool
    has_swing: bool

    def tick_to_seconds(self, tick: int) -> float:
        """Return the time in `track` at which `tick` is played."""
        return max(0, self.start_time + float(self.tempo_map.quarters_to_seconds(np.array(tick / TICKS_PER_QUARTER))))


@cache
def get_note_value(duration: int) -> NoteValue:
    is_triplet, is_dotted = duration % 3 != 0, duration % 9 == 0
    plain_duration = duration * 3 // 2 if is_triplet else duration * 2 // 3 if is_dotted else duration
    return NoteValue(4 * TICKS_PER_QUARTER // plain_duration, is_dotted, is_triplet)


def get_beat_duration(meter: Meter) -> int:
    """Return the ticks by which notes are grouped: a dotted quarter in compound meters, and else a quarter."""
    return TICKS_PER_QUARTER * 3 // 2 if meter[1] == 8 and meter[0] % 3 == 0 else TICKS_PER_QUARTER


def notate_track(track: Track, *, simplify: bool = False) -> NotatedScore:
    """Quantize `track`, without dropping any note. `simplify` favours readable rhythm over exact timing."""
    notes = track.notes.sort_rows()
    main_rows = _find_main_rows(notes)
    is_main = main_rows < 0
    grid = quantize_notes(replace(track, notes=notes[is_main]), simplify=simplify)
    starts, stops = np.zeros((2, len(notes)), int)
    starts[is_main], stops[is_main] = grid.starts, grid.stops
    techniques = np.zeros(len(notes), int) if notes.technique is None else notes.technique.astype(int)
    techniques[is_main] |= np.where(grid.is_ringing, Technique.LET_RING.value, 0)
    bends = np.where(notes.has(Technique.BEND), np.round(2 * notes.get_bends()).clip(1, 12) / 2, 0)
    columns = starts, stops, notes.string, notes.fret, techniques, notes.get_harmonic_intervals(), bends
    notated_notes = list(map(NotatedNote, *(column.tolist() for column in columns)))
    notes_by_start: dict[int, list[NotatedNote]] = {}
    last_notes: dict[int, NotatedNote] = {}
    for note, main_row in zip(notated_notes, main_rows.tolist(), strict=True):
        if main_row >= 0:
            note.next_note = notated_notes[main_row]
            note.next_note.grace, note.start, note.stop = note, note.next_note.start, note.next_note.start
            continue
        if note.string in last_notes:
            last_notes[note.string].next_note = note
        last_notes[note.string] = note
        notes_by_start.setdefault(note.start, []).append(note)

    triplet_bounds = [grid.triplet_starts, grid.triplet_starts + TICKS_PER_QUARTER]
    cuts = np.unique(np.concatenate([grid.barlines, grid.starts, grid.stops, list(grid.tempos), *triplet_bounds]))
    cuts = cuts[cuts <= grid.barlines[-1]]
    bar_indices = (grid.barlines.searchsorted(cuts, "right") - 1).tolist()
    are_triplets = np.greater(*(bounds.searchsorted(cuts, "right") for bounds in triplet_bounds)).tolist()
    bars, barlines = [NotatedBar(meter, []) for meter in grid.meters], grid.barlines.tolist()
    sounding: list[NotatedNote] = []
    for (start, stop), index, is_triplet in zip(pairwise(cuts.tolist()), bar_indices, are_triplets, strict=False):
        sounding = [note for note in sounding if note.stop > start] + notes_by_start.get(start, [])
        (meter, beats), tick = bars[index], start
        for duration in _split_span(start - barlines[index], stop - barlines[index], meter, is_triplet):
            beats.append(NotatedBeat(tick, duration, sounding, grid.tempos.get(tick)))
            tick += duration
    key = parse_key(max(track.keys, key=lambda span: span.offset - span.onset).label) if track.keys else None
    score = NotatedScore(track, bars, grid.tempo_map, grid.start_time, key, simplify, grid.has_swing)
    if spans := next(iter(track.chords.values()), ()):
        _add_chords(score, spans)
    return score


def _add_chords(score: NotatedScore, spans: Sequence[Span]) -> None:
    """Attach each chord change to the beat that starts nearest to it, within a quarter note if it is earlier."""
    beats = [beat for bar in score.bars for beat in bar.beats]
    starts = np.array([beat.start for beat in beats])
    times = np.array([span[:2] for span in spans]) - score.start_time
    onset, offset = TICKS_PER_QUARTER * score.tempo_map.seconds_to_quarters(times).T
    rows = np.maximum(find_nearest(starts, onset), starts.searchsorted(onset - TICKS_PER_QUARTER)).tolist()
    labels = {
        row: span.label
        for row, span, stop in zip(rows, spans, offset, strict=True)
        if row < len(starts) and starts[row] < stop
    }
    previous_chord = None
    for row, label in labels.items():
        if (chord := parse_chord(label, score.key)) != previous_chord:
            beats[row].chord = previous_chord = chord


def _find_main_rows(notes: Notes) -> Array:
    """Return, for each grace note that leads directly to a note on its string, that note's row; -1 for the rest."""
    main_rows, is_grace = np.full(len(notes), -1), notes.has(Technique.GRACE)
    for string in np.unique(notes.string[is_grace]):
        rows = np.flatnonzero(notes.string == string)
        is_adjacent = np.abs(notes.onset[rows[1:]] - notes.offset[rows[:-1]]) <= MAX_GRACE_GAP_SECONDS
        is_attached = is_grace[rows[:-1]] & ~is_grace[rows[1:]] & is_adjacent
        main_rows[rows[:-1][is_attached]] = rows[1:][is_attached]
    return main_rows


@lru_cache(4096)
def _split_span(start: int, stop: int, meter: Meter, is_triplet: bool) -> list[int]:
    """Return note values that fill ticks `start` to `stop` of a bar. One that starts off the beat ends by the next."""
    beat = TICKS_PER_QUARTER if is_triplet else get_beat_duration(meter)
    durations = SIMPLE_DURATIONS if beat == TICKS_PER_QUARTER else COMPOUND_DURATIONS
    durations = TRIPLET_DURATIONS if is_triplet else durations
    values = []
    while start < stop:
        duration = min(stop - start, -start % beat or stop)
        if duration not in durations:
            duration = max(filter(duration.__gt__, durations))
        values.append(duration)
        start += duration
    return values
