"""Feature rows for a recording and for a score, whose dot product is the similarity of two moments.

A row concatenates the pitch activations, the onset strengths and a silence indicator.
"""

from collections.abc import Callable

import numpy as np

from guitarbench.features.salience import FRAME_RATE, PITCH_COUNT, Salience, get_overtone_templates, get_pitch_columns
from guitarbench.music.columns import Array
from guitarbench.music.notes import Notes, Technique

FRAMES_PER_ROW = 3
ROWS_PER_SECOND = FRAME_RATE / FRAMES_PER_ROW
ACTIVATION_COLUMNS, ONSET_COLUMNS, SILENCE_COLUMN = slice(PITCH_COUNT), slice(PITCH_COUNT, -1), -1
SILENCE_WEIGHT = 0.5
SILENCE_LEVEL = 0.02
ONSET_DECAY, ONSET_DECAY_ROWS = 0.6, 3
ROWS_PER_BLOCK = 8192


def compute_audio_rows(salience: Salience) -> Array:
    def pool_block(start: int, stop: int) -> list[Array]:
        frames = slice(start * FRAMES_PER_ROW, stop * FRAMES_PER_ROW)
        return [pool_rows(values[frames], FRAMES_PER_ROW) for values in (salience.activation, salience.onset_strength)]

    return _build_rows(pool_block, np.clip(2 - pool_rows(salience.level, FRAMES_PER_ROW) / SILENCE_LEVEL, 0, 1))


def compute_score_rows(
    notes: Notes, pitch: Array, *, start: float, row_rate: float, row_count: int | None = None
) -> Array:
    """Return `row_rate` rows per second from time `start`: `row_count` of them, or enough for all `notes`."""
    first, last = (np.round((times - start) * row_rate).astype(int) for times in (notes.onset, notes.offset))
    last = np.maximum(last, first + 1)
    row_count = row_count or int(last.max()) + 1
    first, last = np.clip(first, 0, row_count), np.clip(last, 0, row_count)
    onsets, changes = np.zeros((2, row_count + 1, PITCH_COUNT), np.int8)
    columns, is_pitched = get_pitch_columns(pitch), ~notes.has(Technique.DEAD)
    np.add.at(onsets, (first, columns), 1)
    np.add.at(changes, (first[is_pitched], columns[is_pitched]), 1)
    np.add.at(changes, (last[is_pitched], columns[is_pitched]), -1)
    activation, templates = np.cumsum(changes, 0, np.int8, changes)[:-1], get_overtone_templates()

    def compute_block(start: int, stop: int) -> list[Array]:
        return [counts[start:stop].astype(np.float32) @ templates for counts in (activation, onsets[:-1])]

    return _build_rows(compute_block, np.asarray(~activation.any(1), np.float32))


def is_audible(rows: Array) -> Array:
    return rows[:, SILENCE_COLUMN] < SILENCE_WEIGHT / 2


def pool_rows(rows: Array, factor: int) -> Array:
    return rows if factor == 1 else np.add.reduceat(rows, np.arange(0, len(rows), factor), dtype=np.float32) / factor


def compute_row_norms(rows: Array) -> Array:
    """Unlike `np.linalg.norm`, this makes no copy of `rows`."""
    return np.sqrt(np.einsum("rp,rp->r", rows, rows))


def _build_rows(get_block: Callable[[int, int], list[Array]], silence: Array) -> Array:
    """`get_block(start, stop)` returns the activations and onset strengths of those rows."""
    rows = np.empty((len(silence), 2 * PITCH_COUNT + 1), np.float32)
    for start in range(0, len(rows), ROWS_PER_BLOCK):
        overlap = min(start, ONSET_DECAY_ROWS)
        activation, strength = (
            np.maximum(values, 0) ** 2 for values in get_block(start - overlap, start + ROWS_PER_BLOCK)
        )
        decayed = strength.copy()
        for lag in range(1, ONSET_DECAY_ROWS + 1):
            np.maximum(decayed[lag:], strength[:-lag] * ONSET_DECAY**lag, out=decayed[lag:])
        block = rows[start : start + ROWS_PER_BLOCK]
        block[:, ACTIVATION_COLUMNS], block[:, ONSET_COLUMNS] = activation[overlap:], decayed[overlap:]
    activation, onsets = rows[:, ACTIVATION_COLUMNS], rows[:, ONSET_COLUMNS]
    activation *= ((1 - silence) / np.maximum(compute_row_norms(activation), 1e-6))[:, None]
    norms = compute_row_norms(onsets)
    min_norm = max(1e-6, np.quantile(norms[silence < 1], 0.8)) if (silence < 1).any() else 1
    onsets /= np.maximum(norms, min_norm)[:, None]
    rows[:, SILENCE_COLUMN] = SILENCE_WEIGHT * silence
    return rows
