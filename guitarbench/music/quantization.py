"""Quantization of note times to the ticks of a bar grid."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from guitarbench.music.bars import Meter, get_meters_and_tempo
from guitarbench.music.beat_tracking import group_strokes
from guitarbench.music.beats import Beats
from guitarbench.music.columns import Array
from guitarbench.music.eighths import align_eighths
from guitarbench.music.notes import Notes, find_nearest
from guitarbench.music.tempo_map import TempoMap
from guitarbench.music.track import Track

TICKS_PER_QUARTER = 48
# The straight and the triplet subdivision of a cell, which is a quarter note or the remainder of a bar.
FINE_STEPS, COARSE_STEPS = (6, 8), (12, 16)
MIN_RINGING_TICKS = TICKS_PER_QUARTER * 3 // 4
MAX_RINGING_GAP_TICKS = 4 * TICKS_PER_QUARTER
MAX_TIMING_ERROR_SECONDS = 0.004
TEMPO_TOLERANCE = 0.04  # The fraction by which a bar's tempo must differ to be marked in a simplified score.


class Quantization(NamedTuple):
    """Positions are in ticks from the first barline, which is at `start_time` seconds. `tempos` has the changes."""

    starts: Array
    stops: Array
    is_ringing: Array
    meters: list[Meter]
    barlines: Array
    triplet_starts: Array
    tempos: dict[int, int]
    tempo_map: TempoMap
    start_time: float
    has_swing: bool


def quantize_notes(track: Track, *, simplify: bool) -> Quantization:
    """Move sorted notes to thirty-seconds or sextuplets, with tempo changes that preserve the time of each beat.

    With `simplify`, the score starts on a beat, a strum becomes a chord, the grid is sixteenths or triplets unless a
    string's notes need a finer one, and the tempo changes rarely. The notes of a stroke end together, by the next
    stroke, and `is_ringing` marks those that sound clearly longer. Swung eighths are written straight.
    """
    track, start_time = _shift_to_first_beat(track) if simplify else (track, 0.0)
    notes, (meters, tempo_map) = track.notes, get_meters_and_tempo(track)
    indices, times = group_strokes(notes) if simplify else (slice(None), notes.onset)
    onset, offset = (tempo_map.seconds_to_quarters(np.maximum(seconds, 0)) for seconds in (times, notes.offset))
    has_swing = False
    if simplify and all(unit == 4 for _, unit in meters):
        onset, has_swing = align_eighths(onset)
    onset, offset = TICKS_PER_QUARTER * onset[indices], TICKS_PER_QUARTER * offset
    rows_by_string = [np.flatnonzero(notes.string == string) for string in np.unique(notes.string)]
    # Colliding notes are delayed, possibly past the last bar. Unused extra bars are removed below.
    min_bar_count = 1 if simplify else len(meters)
    meters += meters[-1:] * (3 + max((_count_delay_steps(onset[rows]) for rows in rows_by_string), default=0))
    barlines = np.cumsum([0, *(4 * TICKS_PER_QUARTER * per_bar // unit for per_bar, unit in meters)])
    cells = _subdivide(barlines, np.full(len(meters), TICKS_PER_QUARTER))

    weights = np.repeat([1, 0.1], len(onset))  # Offsets are less exact than onsets.
    steps = _choose_steps(cells, np.concatenate([onset, offset]), weights, FINE_STEPS, min_error=0)
    if simplify:
        steps = _coarsen_steps(cells, steps, onset, rows_by_string)
    lines = _subdivide(cells, steps)
    starts = find_nearest(lines, onset)
    for rows in rows_by_string:  # A string plays one note at a time, each for at least one step.
        ranks = np.arange(len(rows))
        starts[rows] = np.maximum.accumulate(starts[rows] - ranks) + ranks
    stops = find_nearest(lines, _simplify_offsets(lines[starts], offset) if simplify else offset)
    for rows in rows_by_string:
        stops[rows] = np.clip(stops[rows], starts[rows] + 1, np.append(starts[rows][1:], len(lines) - 1))

    is_ringing = (offset - lines[stops] >= MIN_RINGING_TICKS) & simplify
    if is_ringing.any():
        is_ringing = _merge_ringing(is_ringing, lines[starts], lines[stops])
    bar_count = max(min_bar_count, int(barlines.searchsorted(lines[stops.max(initial=0)])))
    barlines, cells = barlines[: bar_count + 1], cells[cells <= barlines[bar_count]]
    cell_times = tempo_map.quarters_to_seconds(cells / TICKS_PER_QUARTER)
    tempos = _get_bar_tempos(cells, cell_times, barlines) if simplify else _get_exact_tempos(cells, cell_times)
    triplet_starts = cells[:-1][steps[: len(cells) - 1] % 3 != 0]
    return Quantization(
        lines[starts],
        lines[stops],
        is_ringing,
        meters[:bar_count],
        barlines,
        triplet_starts,
        tempos,
        tempo_map,
        start_time,
        has_swing,
    )


def _shift_to_first_beat(track: Track) -> tuple[Track, float]:
    """Return the track with its first beat at 0, and the seconds subtracted. Beats are added before earlier notes."""
    notes, beats = track.notes, track.beats or Beats.steady(track.tempo or 120, 1)
    period = beats.time[1] - beats.time[0]
    added_count = max(0, np.ceil((beats.time[0] - notes.onset.min(initial=np.inf)) / period - 1 / 8))
    start_time = float(beats.time[0] - added_count * period)
    beats = replace(beats, time=beats.time - start_time + period / 2).extrapolate_to(0)
    notes = Notes(notes.onset - start_time, notes.offset - start_time, notes.string, notes.fret)
    return replace(track, notes=notes, beats=replace(beats, time=beats.time - beats.time[0])), start_time


def _count_delay_steps(onset: Array) -> int:
    """Return an upper bound on the steps by which one string's notes must be delayed for each to have a grid line."""
    excess = np.arange(len(onset)) - onset / max(COARSE_STEPS)
    return int((excess - np.minimum.accumulate(excess)).max())


def _subdivide(bounds: Array, steps: Array) -> Array:
    """Return `bounds`, with a line every `steps[i]` ticks between bounds i and i + 1."""
    counts = -(-np.diff(bounds) // steps)
    ranks = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.append(np.repeat(bounds[:-1], counts) + ranks * np.repeat(steps, counts), bounds[-1])


def _find_cells(cells: Array, ticks: Array) -> Array:
    return np.minimum(cells.searchsorted(ticks, "right") - 1, len(cells) - 2)


def _choose_steps(cells: Array, ticks: Array, weights: Array | int, steps: tuple[int, int], min_error: float) -> Array:
    """Return the triplet step for each full cell that it fits clearly better, and else the straight step."""
    indices = _find_cells(cells, ticks)
    within = ticks - cells[indices]
    straight_error, triplet_error = (
        np.bincount(indices, weights * np.abs(within - step * np.round(within / step)), len(cells) - 1)
        for step in steps
    )
    is_triplet = (triplet_error < 0.3 * straight_error - 1e-6) & (straight_error > min_error)
    return np.where(is_triplet & (np.diff(cells) == TICKS_PER_QUARTER), steps[1], steps[0])


def _coarsen_steps(cells: Array, fine_steps: Array, onset: Array, rows_by_string: list[Array]) -> Array:
    """Return coarse steps, except in the cells where they would put two notes of a string on one line."""
    steps = _choose_steps(cells, np.unique(onset), 1, COARSE_STEPS, min_error=0.12 * TICKS_PER_QUARTER)
    starts = find_nearest(_subdivide(cells, steps), onset)
    for rows in rows_by_string:
        collisions = np.flatnonzero(np.diff(starts[rows]) == 0)
        indices = _find_cells(cells, onset[rows[np.append(collisions, collisions + 1)]])
        steps[indices] = fine_steps[indices]
    return steps


def _simplify_offsets(starts: Array, offset: Array) -> Array:
    """End each stroke at the next one unless a clear rest precedes that, and else on an eighth."""
    strokes, indices = np.unique(starts, return_inverse=True)
    ends, next_strokes, eighth = np.zeros(len(strokes)), np.append(strokes[1:], np.inf), TICKS_PER_QUARTER // 2
    np.maximum.at(ends, indices, offset)
    on_eighths = eighth * np.maximum(np.round(ends / eighth), strokes // eighth + 1)
    is_legato = (next_strokes - ends < 0.35 * TICKS_PER_QUARTER) | (next_strokes - on_eighths < eighth)
    return np.where(is_legato, next_strokes, on_eighths)[indices]


def _merge_ringing(is_ringing: Array, starts: Array, stops: Array) -> Array:
    """Also mark the notes between two nearby ringing ones with no rest between, so that they share one line."""
    strokes, indices = np.unique(starts, return_inverse=True)
    ends, marked = np.zeros(len(strokes)), np.unique(indices[is_ringing])
    np.maximum.at(ends, indices, stops)
    rest_counts = np.append(0, np.cumsum(ends[:-1] < strokes[1:]))
    is_merged = (np.diff(strokes[marked]) <= MAX_RINGING_GAP_TICKS) & (np.diff(rest_counts[marked]) == 0)
    is_between = np.pad(is_merged, 1)[marked.searchsorted(indices)] & ~np.isin(indices, marked)
    return is_ringing | is_between


def _get_exact_tempos(cells: Array, cell_times: Array) -> dict[int, int]:
    """Return tempo changes by tick. Each compensates for the rounding before it, so that the error is bounded."""
    changes: dict[int, int] = {}
    time, tempo = 0.0, 0
    for (start, stop), end_time in zip(pairwise(cells.tolist()), cell_times[1:].tolist(), strict=True):
        quarters = (stop - start) / TICKS_PER_QUARTER
        if not tempo or abs(time + 60 * quarters / tempo - end_time) > MAX_TIMING_ERROR_SECONDS:
            new_tempo = max(1, round(60 * quarters / max(end_time - time, 0.01 * quarters)))
            if new_tempo != tempo:
                tempo = changes[start] = new_tempo
        time += 60 * quarters / tempo
    return changes


def _get_bar_tempos(cells: Array, cell_times: Array, barlines: Array) -> dict[int, int]:
    """Return tempo changes by tick: the median tempo, and that of each bar which differs clearly."""
    tempos = 60 * np.diff(cells) / TICKS_PER_QUARTER / np.diff(cell_times)
    tempos[0] = tempos[:2][-1]  # The recording may have truncated the first beat.
    min_cell_count = np.median(np.diff(cells.searchsorted(barlines)))
    changes = {0: (tempo := max(1, round(np.median(tempos))))}
    for barline, bar_tempos in zip(
        barlines.tolist(), np.split(tempos, cells.searchsorted(barlines[1:-1])), strict=False
    ):
        # A short bar where the bar lines shift has an irregular beat, which is not a change of tempo.
        if len(bar_tempos) >= min_cell_count and abs((median := np.median(bar_tempos)) / tempo - 1) > TEMPO_TOLERANCE:
            tempo = changes[barline] = max(1, round(median))
    return changes
