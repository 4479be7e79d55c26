"""Coarse alignment: the score time of each moment of the recording.

This is dynamic time warping with three features that librosa's does not have: any lead-in and tail, memory that is
linear in the duration, and penalized jumps. A jump indicates a skipped or added repeat.
"""

from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO, NamedTuple

import numpy as np

from guitarbench.alignment import templates
from guitarbench.alignment.templates import ROWS_PER_SECOND, is_audible, pool_rows
from guitarbench.features.salience import FRAME_RATE
from guitarbench.files import handle_write_errors
from guitarbench.music.columns import Array
from guitarbench.music.notes import Notes

BEAM_ROWS = 3072  # 107 s of the score.
ROWS_PER_CHUNK = 128
MAX_BUFFERED_BYTES = 1 << 25  # The moves of a recording of over 25 minutes go to a temporary file.
MAX_PAUSE_ROWS = 30
WARP_COST = 0.3  # Per row in which the score does not advance, or advances by two.
ELASTIC_ONSET_COST = 0.6  # Staying in a long note or rest is free only while nothing new is played.
JUMP_COST = 25.0
JUMP_TOLERANCE_SECONDS = 0.2
OUTSIDE_GAIN = 0.3  # Per row before or after the score: more than a mismatched row gains.
STAY, ADVANCE, SKIP, JUMP = range(4)


class Jump(NamedTuple):
    """At `audio_time`, the performance moves from score time `origin` to score time `target`. All are in seconds."""

    audio_time: float
    origin: float
    target: float


class _RowSelection(NamedTuple):
    """`rows[row_indices]`, which is gathered in chunks because a copy would take 60 MB an hour."""

    rows: Array
    row_indices: Array


@dataclass(frozen=True)
class WarpingPath:
    """Pairs of corresponding times in seconds. `mean_gain` is the path's total gain divided by the row count."""

    audio_times: Array
    score_times: Array
    jumps: list[Jump]
    mean_gain: float

    def score_to_audio(self, times: Array) -> Array:
        """Convert score `times` to recording times. The path must have no jumps."""
        score_times, first_indices = np.unique(self.score_times, return_index=True)
        return np.interp(times, score_times, self.audio_times[first_indices])


def find_warping_path(
    audio_rows: Array, notes: Notes, pitch: Array, time_stretch: float, *, allow_jumps: bool, pooling: int = 1
) -> WarpingPath:
    """`time_stretch` is the expected recording time per unit of score time. `pooling` rows merge, to widen the beam."""
    start, row_rate = notes.onset.min(), ROWS_PER_SECOND * time_stretch
    score_rows = templates.compute_score_rows(notes, pitch, start=start, row_rate=row_rate)
    # A held note fades below the silence level, or is released early, so it is as elastic as a rest.
    is_change = score_rows[:, templates.ONSET_COLUMNS].any(1) | np.diff(is_audible(score_rows), prepend=False)
    audio_indices, score_indices = _trim_pauses(is_audible(audio_rows)), _trim_pauses(is_change)
    is_elastic = np.diff(score_indices, append=len(score_rows)) > 1
    is_elastic = np.logical_or.reduceat(is_elastic, np.arange(0, len(is_elastic), pooling))
    audio, score = _select_rows(audio_rows, audio_indices, pooling), _select_rows(score_rows, score_indices, pooling)
    jump_cost = JUMP_COST / pooling if allow_jumps else np.inf
    with handle_write_errors(Path(gettempdir())), SpooledTemporaryFile(MAX_BUFFERED_BYTES) as moves_file:
        states, mean_gain = _search_states(audio, score, is_elastic, jump_cost, moves_file)
    audio_times = ((audio_indices[::pooling] + pooling / 2) * templates.FRAMES_PER_ROW - 0.5) / FRAME_RATE
    state_rows = np.concatenate([[0], score_indices[::pooling], score_indices[-1:] + 1])
    score_times = start + state_rows[[0, *states, -1]] / row_rate
    steps = np.diff(states, prepend=0, append=len(score.row_indices) + 1)
    jumps = []
    for index in np.flatnonzero((steps < 0) | (steps > SKIP)).tolist():
        origin, target = score_times[index : index + 2]
        is_skipped = (notes.onset > origin + JUMP_TOLERANCE_SECONDS) & (notes.onset < target - JUMP_TOLERANCE_SECONDS)
        if steps[index] < 0 or is_skipped.any():  # Skipping a rest omits no label.
            jumps.append(Jump(audio_times[min(index, len(audio_times) - 1)], origin, target))
    first_row = np.flatnonzero(states > 0).min(initial=len(states) - 1)
    return WarpingPath(audio_times[first_row:], score_times[1 + first_row : -1], jumps, mean_gain)


def estimate_time_stretch(audio_rows: Array, notes: Notes) -> float:
    """Return the factor at which the score would fill all of the recording that is not silent."""
    audio_seconds = np.minimum(np.diff(np.flatnonzero(is_audible(audio_rows))), MAX_PAUSE_ROWS).sum() / ROWS_PER_SECOND
    rests = notes.onset[1:] - np.maximum.accumulate(notes.offset)[:-1]
    trimmed_seconds = np.maximum(rests - MAX_PAUSE_ROWS / ROWS_PER_SECOND, 0).sum()
    score_seconds = notes.offset.max() - notes.onset.min() - trimmed_seconds
    return float(np.clip(audio_seconds / max(score_seconds, 0.1), 0.4, 2.5))


def _trim_pauses(is_active: Array) -> Array:
    """Return the indices of the rows to keep. Inactive runs are truncated, since a player may change their length."""
    indices = np.arange(len(is_active))
    return indices[indices - np.maximum.accumulate(indices * is_active) <= MAX_PAUSE_ROWS]


def _select_rows(rows: Array, indices: Array, pooling: int) -> _RowSelection:
    if pooling == 1:
        return _RowSelection(rows, indices)
    chunks = np.split(indices, range(0, len(indices), pooling * ROWS_PER_CHUNK)[1:])
    pooled = np.concatenate([pool_rows(rows[chunk], pooling) for chunk in chunks])
    return _RowSelection(pooled, np.arange(len(pooled)))


def _search_states(
    audio: _RowSelection, score: _RowSelection, is_elastic: Array, jump_cost: float, moves_file: IO[bytes]
) -> tuple[Array, float]:
    """Return each audio row's state (0 before the score, 1 + its row inside, one more after it) and the mean gain."""
    state_count, row_count = len(score.row_indices) + 2, len(audio.row_indices)
    width = min(state_count, BEAM_ROWS)
    # A score onset that is absent from the recording must have a cost, or the path would stay on onsets.
    onset_cost = 0.25 * templates.compute_row_norms(score.rows[:, templates.ONSET_COLUMNS])[score.row_indices] ** 2
    bias = np.concatenate([[OUTSIDE_GAIN], -onset_cost, [OUTSIDE_GAIN]], dtype=np.float32)
    state_indices = np.pad(score.row_indices, 1, constant_values=-1)
    outside_row = np.zeros(score.rows.shape[1], np.float32)
    outside_row[templates.SILENCE_COLUMN] = templates.SILENCE_WEIGHT
    stay_costs, elastic_states = np.pad(~is_elastic * np.float32(WARP_COST), 1), np.pad(is_elastic, 1)
    # No jump enters the state before the score or leaves the one after it, or they would absorb every mistake.
    jump_costs = np.array([np.inf] + [jump_cost] * (state_count - 1), np.float32)
    # Two elements of padding in front make every move a slice.
    totals = np.full(state_count + 2, -np.inf, np.float32)
    totals[2] = 0
    moves = np.empty((ROWS_PER_CHUNK, width), np.uint8)
    jump_origins, beam_starts = np.zeros((2, row_count), int)
    start, base_total = 0, 0.0
    for first_row in range(0, row_count, ROWS_PER_CHUNK):
        chunk = slice(first_row, first_row + ROWS_PER_CHUNK)
        best_state = start + int(totals[2 + start : 2 + start + width].argmax())
        new_start = min(max(best_state - width // 2, 0), state_count - width)
        totals[start : new_start + 2] = totals[new_start + 2 + width : start + 2 + width] = -np.inf
        start = beam_starts[chunk] = new_start
        beam = slice(start, start + width)
        current, one_back, two_back = (totals[start + 2 - back :][:width] for back in range(3))
        base_total += float(current.max())
        current -= current.max()  # Preserves float32 precision over hours of audio.
        beam_stay_costs, beam_jump_costs = stay_costs[beam], jump_costs[beam]
        beam_rows = score.rows[state_indices[beam]]
        beam_rows[state_indices[beam] < 0] = outside_row
        audio_rows = audio.rows[audio.row_indices[chunk]]
        chunk_gains = audio_rows @ beam_rows.T + bias[beam]
        onset_norms = templates.compute_row_norms(audio_rows[:, templates.ONSET_COLUMNS])
        chunk_gains[:, elastic_states[beam]] -= ELASTIC_ONSET_COST * onset_norms[:, None]
        for row, gains in enumerate(chunk_gains):
            best = current - beam_stay_costs
            np.greater(one_back, best, out=moves[row].view(bool))
            np.maximum(best, one_back, out=best)
            jump_origins[first_row + row] = origin = int(current[: state_count - 1 - start].argmax())
            for move, candidate in ((SKIP, two_back - WARP_COST), (JUMP, current[origin] - beam_jump_costs)):
                moves[row][candidate > best] = move
                np.maximum(best, candidate, out=best)
            np.add(best, gains, out=current)
        chunk_bytes = moves_file.write(np.packbits([moves & 1, moves & 2], -1).data)
    # Stopping early is a jump to the end.
    final_totals = totals[2:] - np.where(np.arange(state_count) < state_count - 2, min(jump_cost, 1e4), 0)
    state, states = int(final_totals.argmax()), np.empty(row_count, int)
    for first_row in reversed(range(0, row_count, ROWS_PER_CHUNK)):
        moves_file.seek(first_row // ROWS_PER_CHUNK * chunk_bytes)
        low_bits, high_bits = np.unpackbits(np.frombuffer(moves_file.read(chunk_bytes), np.uint8)).reshape(
            2, ROWS_PER_CHUNK, -1
        )
        for row in reversed(range(first_row, min(first_row + ROWS_PER_CHUNK, row_count))):
            states[row], cell = state, (row - first_row, state - beam_starts[row])
            move = int(low_bits[cell]) + 2 * int(high_bits[cell])
            state = beam_starts[row] + jump_origins[row] if move == JUMP else state - move
    return states, (base_total + float(final_totals.max())) / row_count
