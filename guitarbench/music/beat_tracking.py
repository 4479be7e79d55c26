"""Estimation of the tempo, beats and bars from notes."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from guitarbench.music.bar_features import Strokes, describe_strokes
from guitarbench.music.bar_model import score_bar_lines
from guitarbench.music.beat_grids import STEPS_PER_BEAT, BeatGrid, list_beat_grids
from guitarbench.music.beats import Beats
from guitarbench.music.columns import Array
from guitarbench.music.notes import Notes
from guitarbench.music.track import Track

MAX_STRUM_GAP = 0.06  # Seconds within which notes count as one stroke.
MIN_STROKES = 4
# A pause ends a section of at least `MIN_SECTION_SECONDS`, and a long pause ends any section.
PAUSE_SECONDS, LONG_PAUSE_SECONDS = 3.2, 8.0
MIN_SECTION_SECONDS, MAX_SECTION_SECONDS = 10.0, 48.0
# The log-odds that a section keeps the previous one's tempo, and its bar lines too: without a pause, and after one.
SAME_TEMPO_GAINS, SAME_BARS_GAINS = (4.0, 2.0), (5.0, 1.0)
MAX_TEMPO_DIFFERENCE, MAX_STEP_DIFFERENCE = 0.1, 1.5


class Section(NamedTuple):
    """A part of a recording. `scores[i, j]` is the log-odds that step j of `grids[i]` is a bar line."""

    start_time: float
    follows_pause: bool
    grids: list[BeatGrid]
    scores: Array

    def get_bar_positions(self, time: float) -> Array:
        """Return, for each element of `scores`, the steps from its first bar line to `time`."""
        return np.array([grid.get_step_index(time) for grid in self.grids])[:, None] - np.arange(self.scores.shape[1])


def group_strokes(notes: Notes) -> tuple[Array, Array]:
    """Return the stroke index of each sorted note, and each stroke's time. A stroke has one note per string."""
    numbers, number, last = [], -1, -np.inf
    used_strings: set[int] = set()
    for onset, string in zip(notes.onset.tolist(), notes.string.tolist(), strict=True):
        # A slow strum goes on longer than its notes are apart, but a run of single notes must not be merged into one.
        if onset - last > MAX_STRUM_GAP * (0.6 if len(used_strings) > 2 else 1) or string in used_strings:
            number, used_strings = number + 1, set()
        used_strings.add(string)
        numbers.append(number)
        last = onset
    stroke = np.array(numbers, int)
    return stroke, np.bincount(stroke, notes.onset) / np.bincount(stroke)


def add_beats(
    track: Track, *, tempo: float | None = None, meter: tuple[int, int] = (4, 4), downbeat: float | None = None
) -> Track:
    """Return `track` with a tempo, and with estimated beats if it has none."""
    beats = track.beats or track_beats(track, tempo=tempo, meter=meter, downbeat=downbeat)
    return replace(track, beats=beats, tempo=tempo or round(60 / float(np.median(np.diff(beats.time))), 1))


def track_beats(
    track: Track, *, tempo: float | None = None, meter: tuple[int, int] = (4, 4), downbeat: float | None = None
) -> Beats:
    """Estimate beats for all of `track`. A given `tempo` is constant; `downbeat` is when any bar starts."""
    per_bar, sections = meter[0], []
    if not tempo or downbeat is None:
        sections = _score_sections(track, per_bar, tempo)
    if sections:
        path = _search_sections(sections)
        if downbeat is not None:
            path = _apply_downbeat(sections, path, downbeat)
        times, positions = _join_sections(sections, path, per_bar)
    else:
        if downbeat is None:
            downbeat = group_strokes(track.notes)[1][0] if len(track.notes) else 0.0
        period = 60 / (tempo or 120)
        times, positions = downbeat % (period * per_bar) + np.array([0, period]), np.arange(2)

    first_period, last_period = np.diff(times)[[0, -1]]
    before = np.arange(-np.ceil(times[0] / first_period), 0)
    after = np.arange(1, (track.duration - times[-1]) / last_period + 3)
    times = np.concatenate([times[0] + first_period * before, times, times[-1] + last_period * after])
    positions = np.concatenate([positions[0] + before, positions, positions[-1] + after]) % per_bar + 1
    start = int(times.searchsorted(-MAX_STRUM_GAP))
    kept = slice(start, max(int(times.searchsorted(track.duration)), start + 2))
    times[start] *= times[start] > MAX_STRUM_GAP  # A very short lead-in would need a separate bar.
    return Beats(times, positions, *(np.full(len(times), value) for value in meter))[kept]


def find_strokes(track: Track) -> Strokes:
    notes = track.notes
    return describe_strokes(*group_strokes(notes), notes.onset, notes.offset, notes.get_sounding_pitches(track.tuning))


def _score_sections(track: Track, per_bar: int, tempo: float | None) -> list[Section]:
    """Score each section that has `MIN_STROKES` strokes. With a constant `tempo`, the track is one section."""
    onset, sections = track.notes.onset, []
    if not len(onset):
        return []
    for start, stop in pairwise([0, len(onset)] if tempo else _find_pauses(onset)):
        for part_start, part_stop in pairwise([start, *([] if tempo else _split_evenly(onset, start, stop)), stop]):
            strokes = find_strokes(replace(track, notes=track.notes[part_start:part_stop]))
            if len(strokes.times) >= MIN_STROKES:
                grids, follows_pause = list_beat_grids(strokes.times, tempo), part_start == start
                scores = score_bar_lines(strokes, grids, per_bar, follows_pause=follows_pause)
                sections.append(Section(float(strokes.times[0]), follows_pause, grids, scores))
    return sections


def _find_pauses(onset: Array) -> list[int]:
    """Return 0, the index of each note that starts a section after a pause, and the number of notes."""
    gaps, bounds = np.diff(onset, prepend=onset[0]), [0]
    for index in np.flatnonzero(gaps >= PAUSE_SECONDS).tolist():
        shortest = min(onset[index - 1] - onset[bounds[-1]], onset[-1] - onset[index])
        if shortest >= MIN_SECTION_SECONDS or gaps[index] >= LONG_PAUSE_SECONDS:
            bounds.append(index)
    return [*bounds, len(onset)]


def _split_evenly(onset: Array, start: int, stop: int) -> list[int]:
    """Return the indices that divide `onset[start:stop]` into parts of about `MAX_SECTION_SECONDS` at most."""
    count = int((onset[stop - 1] - onset[start]) / MAX_SECTION_SECONDS) + 1
    return onset.searchsorted(np.linspace(onset[start], onset[stop - 1], count + 1)[1:-1]).tolist()


def _search_sections(sections: list[Section]) -> list[int]:
    """Viterbi search for an index into each section's flattened scores."""
    bar_steps, scores = sections[0].scores.shape[1], [section.scores.ravel() for section in sections]
    totals, predecessors = scores[0], []
    for pair, section_scores in zip(pairwise(sections), scores[1:], strict=True):
        periods = [np.log([grid.period for grid in section.grids]).repeat(bar_steps) for section in pair]
        positions = [section.get_bar_positions(pair[1].start_time).ravel() for section in pair]
        has_same_tempo = abs(np.subtract.outer(*periods)) < MAX_TEMPO_DIFFERENCE
        has_same_bars = (np.subtract.outer(*positions) + MAX_STEP_DIFFERENCE) % bar_steps < 2 * MAX_STEP_DIFFERENCE
        follows_pause = pair[1].follows_pause
        gains = has_same_tempo * (SAME_TEMPO_GAINS[follows_pause] + has_same_bars * SAME_BARS_GAINS[follows_pause])
        options = totals[:, None] + gains
        predecessors.append(options.argmax(axis=0))
        totals = options.max(axis=0) + section_scores
    path = [int(totals.argmax())]
    for indices in reversed(predecessors):
        path.append(int(indices[path[-1]]))
    return path[::-1]


def _apply_downbeat(sections: list[Section], path: list[int], downbeat: float) -> list[int]:
    """Move the bar lines of `path` onto `downbeat`, in its section and up to a pause or a change of tempo.

    The grids are kept. The notes may contradict `downbeat`, and a new search would then prefer a wrong tempo.
    """
    path, bar_steps = path.copy(), sections[0].scores.shape[1]

    def get_bar_position(index: int, time: float) -> float:
        return float(sections[index].get_bar_positions(time).ravel()[path[index]])

    def get_log_period(index: int) -> float:
        return float(np.log(sections[index].grids[path[index] // bar_steps].period))

    def set_bar_position(index: int, time: float, position: float) -> None:
        """The estimated beats are kept too, unless `position` is halfway between two of them."""
        shift = get_bar_position(index, time) - position
        beat_shift = STEPS_PER_BEAT * round(shift / STEPS_PER_BEAT)
        shift = beat_shift if abs(shift - beat_shift) < MAX_STEP_DIFFERENCE else round(shift)
        path[index] += (path[index] + shift) % bar_steps - path[index] % bar_steps

    anchor = sum(section.start_time < downbeat + PAUSE_SECONDS / 2 for section in sections[1:])
    set_bar_position(anchor, downbeat, 0)
    for indices in (range(anchor, len(sections)), range(anchor, -1, -1)):
        for source, target in pairwise(indices):
            later = sections[max(source, target)]
            if later.follows_pause or abs(get_log_period(source) - get_log_period(target)) >= MAX_TEMPO_DIFFERENCE:
                break
            set_bar_position(target, later.start_time, get_bar_position(source, later.start_time))
    return path


def _join_sections(sections: list[Section], path: list[int], per_bar: int) -> tuple[Array, Array]:
    """Return the times of the beats and their positions, from 0. Where the bar lines shift, one bar is short."""
    times: list[float] = []
    positions: list[int] = []
    for section, index in zip(sections, path, strict=True):
        grid_index, bar_step = divmod(index, per_bar * STEPS_PER_BEAT)
        grid, (bar_beat, first_step) = section.grids[grid_index], divmod(bar_step, STEPS_PER_BEAT)
        beats = grid.steps[first_step::STEPS_PER_BEAT]
        first = int(np.clip(beats.searchsorted(section.start_time + MAX_STRUM_GAP) - 1, 0, len(beats) - 2))
        if times:
            period = times[-1] - times[-2]
            while times[-1] < beats[first]:
                times.append(times[-1] + period)
                positions.append((positions[-1] + 1) % per_bar)
            while times and times[-1] > beats[first] - period / 2:
                del times[-1], positions[-1]
            count = min((first - bar_beat) % per_bar, len(times))
            positions[len(positions) - count :] = range(count)
        times += beats[first:].tolist()
        positions += ((np.arange(first, len(beats)) - bar_beat) % per_bar).tolist()
    return np.array(times), np.array(positions)
