"""Playing a score: from written bars to notes and beats in seconds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.music.beats import Beats
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import Tuning
from guitarbench.music.notes import Notes, Technique
from guitarbench.music.score import MAX_NOTES, QUARTER, Bar, Swing, WrittenBar
from guitarbench.music.tempo_map import TempoMap
from guitarbench.music.track import Track

DEFAULT_TEMPO = 120.0
SUSTAINS = ("written", "marked", "ring")


def play_score(
    track_id: str,
    bars: Sequence[Bar],
    written: Sequence[WrittenBar],
    order: Sequence[int],
    tuning: Tuning,
    *,
    swing: bool = True,
) -> Track:
    """Play one part's bars in `order`, each note for its written length."""
    if sum(len(written[index].notes) for index in order) > MAX_NOTES:
        raise GuitarbenchError(f"it plays over the limit of {MAX_NOTES:,} notes. Check its repeat signs")
    starts = np.cumsum([0, *(bars[index].length for index in order)]).tolist()
    rows: list[list[int]] = []
    last_rows: dict[tuple[int, int], list[int]] = {}
    grace = int(Technique.GRACE)
    for index, barline in zip(order, starts, strict=False):
        feel = bars[index].swing if swing else None
        for start, length, voice, string, fret, technique, tied, interval in written[index].notes:
            stop = start + length
            if feel:
                start, stop = _apply_swing(start, stop, feel)
            if tied and (origin := last_rows.get((voice, string))):
                if not technique & grace:
                    origin[1] = max(origin[1], barline + stop)
                    origin[4] |= technique
            else:
                row = [max(0, barline + start), max(0, barline + stop), string, fret, technique, interval]
                rows.append(row)
                last_rows[voice, string] = row

    tempo = _build_tempo_map(bars, order, starts)
    onset, offset, strings, frets, techniques, intervals = np.array(rows, np.int64).reshape(-1, 6).T
    notes = Notes(
        tempo.quarters_to_seconds(onset / QUARTER),
        tempo.quarters_to_seconds(offset / QUARTER),
        strings,
        frets,
        technique=techniques,
    )
    if notes.has(Technique.HARMONIC).any():
        notes = replace(notes, harmonic_interval=intervals)
    duration = float(tempo.quarters_to_seconds(np.array(offset.max(initial=starts[-1]) / QUARTER)))
    beats = bars_to_beats([bars[index] for index in order], tempo)
    return Track(
        track_id, duration, notes.sort_rows(), beats, tuning, tempo=round(60 / tempo.seconds_per_quarter[0], 3)
    )


def _apply_swing(start: int, stop: int, feel: Swing) -> tuple[int, int]:
    """Tuplets are already uneven, and stay where they are."""

    def move_tick(tick: int) -> int:
        within = tick % feel.pair
        return tick + round((2 * feel.share - 1) * min(within, feel.pair - within))

    finest = feel.pair // 32
    return (move_tick(start), move_tick(stop)) if start % finest == 0 and stop % finest == 0 else (start, stop)


def _build_tempo_map(bars: Sequence[Bar], order: Sequence[int], starts: list[int]) -> TempoMap:
    """After a repeat or jump, the tempo is that of the written position."""
    initial_tempos = [DEFAULT_TEMPO]
    changes = [sorted(bar.tempos, key=lambda change: change[0]) for bar in bars]
    for within in changes:
        initial_tempos.append(within[-1][1] if within else initial_tempos[-1])
    tempos = {}
    for index, barline in zip(order, starts, strict=False):
        tempos[barline] = initial_tempos[index]
        tempos |= {barline + tick: tempo for tick, tempo in changes[index] if tick < bars[index].length}
    ticks, per_minute = np.array(list(tempos.items()), float).T
    return TempoMap(ticks / QUARTER, 60 / per_minute)


def bars_to_beats(bars: Sequence[Bar], tempo: TempoMap) -> Beats | None:
    """Return the beats of consecutive bars. A pickup has a bar's last beats, in a unit that is fine enough for it."""
    rows, barline = [], 0
    for bar in bars:
        unit = bar.unit
        while bar.length % (4 * QUARTER // unit) and unit < 16:
            unit *= 2
        beat, per_bar = 4 * QUARTER // unit, bar.per_bar * unit // bar.unit
        count = -(-bar.length // beat)
        rows += [(barline + index * beat, max(0, per_bar - count) + index + 1, per_bar, unit) for index in range(count)]
        barline += bar.length
    if len(rows) < 2:
        return None
    ticks, *columns = np.array(rows).T
    return Beats(tempo.quarters_to_seconds(ticks / QUARTER), *columns)


def apply_sustain(track: Track, sustain: str) -> Track:
    """Return the track with the offsets at which its notes stop sounding.

    `written` changes nothing. `marked` halves staccato notes, and holds let-ring notes to the end of their passage.
    `ring` holds all but dead notes. In both, a note ends when its string is played again.
    """
    notes = track.notes
    if sustain == "written" or not len(notes):
        return track
    if sustain == "ring":
        offset = np.where(notes.has(Technique.DEAD), notes.offset, track.duration)
    else:
        offset = np.where(notes.has(Technique.STACCATO), (notes.onset + notes.offset) / 2, _find_passage_ends(notes))
    stops_string = ~notes.has(Technique.GRACE) | (sustain == "ring") | notes.has(Technique.LET_RING)
    offset = np.minimum(offset, notes.get_next_onsets_on_string(stops_string))
    return replace(track, notes=replace(notes, offset=offset).sort_rows())


def _find_passage_ends(notes: Notes) -> Array:
    """Return each note's offset; for a let-ring note, the end of the run of strokes that have such a note."""
    if not (is_ringing := notes.has(Technique.LET_RING)).any():
        return notes.offset
    strokes, stroke = np.unique(notes.onset, return_inverse=True)
    continues = np.bincount(stroke, is_ringing | notes.has(Technique.GRACE), len(strokes)) > 0
    # A rest ends a passage too.
    sounding_until = np.maximum.accumulate(notes.offset)[np.searchsorted(notes.onset, strokes, "right") - 1]
    after_rest = np.concatenate([[False], strokes[1:] > sounding_until[:-1] + 1e-6])
    passage = np.cumsum(~continues | after_rest)[stroke]
    ends = np.zeros(passage.max() + 1)
    np.maximum.at(ends, passage[is_ringing], notes.offset[is_ringing])
    return np.where(is_ringing, ends[passage], notes.offset)
