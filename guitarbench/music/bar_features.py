"""The input of the bar model: rhythm, pitch and harmony at each step of a beat grid.

No feature depends on absolute time or on the key, and durations are in beats.
"""

from typing import NamedTuple

import numpy as np

from guitarbench.music.beat_grids import STEPS_PER_BEAT, BeatGrid
from guitarbench.music.columns import Array
from guitarbench.music.harmony import TEMPLATES
from guitarbench.music.notes import find_nearest

HARMONY_WINDOW_STEPS = (4, 8, 16, 32)
REPETITION_LAG_STEPS = (8, 12, 16, 32)
TRIADS = (TEMPLATES[:24] / np.sqrt(3)).astype(np.float32)


class Strokes(NamedTuple):
    """`accents` has shape (n_strokes, n_accents), and `chroma` (n_strokes, 12). Times and durations are in seconds."""

    times: Array
    durations: Array
    accents: Array
    chroma: Array


def describe_strokes(stroke: Array, times: Array, onset: Array, offset: Array, pitch: Array) -> Strokes:
    """`stroke` is the stroke index of each sorted note, and `times` has the time of each stroke."""
    first_notes, sizes = np.flatnonzero(np.diff(stroke, prepend=-1)), np.bincount(stroke)
    bass, top = np.minimum.reduceat(pitch, first_notes), np.maximum.reduceat(pitch, first_notes)
    durations = np.maximum.reduceat(offset, first_notes) - times
    chroma = np.zeros((len(times), 12), np.float32)
    np.add.at(chroma, (stroke, pitch % 12), np.sqrt((offset - onset).clip(0.03, 1)))
    profile = chroma.sum(axis=0) / chroma.sum(axis=0).max()

    columns = [np.log(sizes), sizes > 1, (bass - 52) / 12, (top - bass) / 12]
    # The direction of the melody is omitted: it is a player's habit, and it reduces the accuracy for other players.
    for voice in (bass, top):
        previous = voice[(np.arange(len(voice))[:, None] + np.arange(-4, 0)).clip(0)]
        leaps = abs(voice - previous[:, -1])
        columns += [leaps == 0, (leaps > 0) & (leaps <= 2), profile[voice % 12] * 2 - 1]
        columns += [(previous % 12 != voice[:, None] % 12).all(axis=1)]
    # The bass is likely a root if its fifth and a third are played with it or soon after.
    following = np.cumsum(chroma[::-1], axis=0)[::-1]
    following = following - np.pad(following, ((0, 5), (0, 0)))[5:]
    intervals = np.take_along_axis(following, (bass[:, None] + [0, 7, 3, 4]) % 12, 1) / following.sum(axis=1)[:, None]
    columns += [2 * intervals[:, 0], 3 * intervals[:, 1], 3 * intervals[:, 2:].max(axis=1)]
    return Strokes(times, durations, np.column_stack(columns).astype(np.float32), chroma)


def compute_step_features(strokes: Strokes, grid: BeatGrid, per_bar: int) -> Array:
    """Return float32 features of shape (n_steps, n_features)."""
    step_count, step_seconds = len(grid.steps), grid.period / STEPS_PER_BEAT
    rows = find_nearest(grid.steps, strokes.times)
    deviations = (strokes.times - grid.steps[rows]) / step_seconds
    gaps = np.diff(strokes.times, prepend=-np.inf, append=np.inf)
    lengths = np.log2((np.column_stack([strokes.durations, gaps[:-1], gaps[1:]]) / step_seconds).clip(0.5, 16)) / 2
    legato = (strokes.durations / gaps[1:].clip(0.01, 2)).clip(0, 2)
    by_stroke = np.column_stack(
        [np.ones(len(rows)), 3 * deviations, 4 * abs(deviations), lengths - 0.5, legato - 1, strokes.accents]
    )
    onsets = np.zeros((step_count, by_stroke.shape[1]), np.float32)
    order = strokes.durations.argsort()  # The longest stroke of a step represents it.
    onsets[rows[order]] = by_stroke[order]

    margin = max(*HARMONY_WINDOW_STEPS, *REPETITION_LAG_STEPS)
    chroma = np.zeros((step_count + 2 * margin, 12), np.float32)
    np.add.at(chroma, margin + rows, strokes.chroma)
    indices, windows = margin + np.arange(step_count), np.array(HARMONY_WINDOW_STEPS)[:, None]
    totals = chroma.cumsum(axis=0) - chroma
    before, after = (_normalize_rows(abs(totals[indices + sign * windows] - totals[indices])) for sign in (-1, 1))
    changes = (1 - np.einsum("wsc,wsc->ws", before, after)) * (before.any(axis=2) & after.any(axis=2))
    fits_before, fits_after = (TRIADS @ side.transpose(0, 2, 1) for side in (before, after))
    best_before, best_after = fits_before.max(axis=1), fits_after.max(axis=1)
    chord_gains = best_before + best_after - (fits_before + fits_after).max(axis=1)
    chroma = _normalize_rows(chroma)
    lags = np.array(REPETITION_LAG_STEPS)[:, None]
    repetitions = np.einsum("sc,lsc->ls", chroma[indices], chroma[indices - lags])
    novelties = np.einsum("sc,wsc->ws", chroma[indices], after - before)

    ends = np.maximum.accumulate(strokes.times + strokes.durations)
    is_sounding = np.append(-np.inf, ends)[strokes.times.searchsorted(grid.steps)] > grid.steps
    is_swing_beat = grid.has_swing & (np.arange(step_count) % STEPS_PER_BEAT == 0)
    by_step = [
        *2 * changes,
        *5 * chord_gains,
        *2 * best_after,
        *repetitions,
        *2 * novelties,
        is_sounding,
        is_swing_beat,
    ]
    constants = [np.log2(0.5 / grid.period), grid.has_swing, per_bar % 3 == 0]
    return np.column_stack([onsets, np.transpose(by_step), np.tile(constants, (step_count, 1))]).astype(np.float32)


def compute_grid_features(strokes: Strokes, grids: list[BeatGrid]) -> Array:
    """Return the features of each whole grid: shape (n_grids, n_features)."""
    periods, is_drifting = np.array([(grid.period, grid.is_drifting) for grid in grids]).T
    fits = np.array([grid.log_likelihood for grid in grids])
    deficits, octaves = fits - fits.max(), np.log2(0.5 / periods)
    density = np.log2(periods * len(strokes.times) / (np.ptp(strokes.times) + periods)) - 0.7
    columns = [octaves, octaves**2, density, density**2, is_drifting, 5 * deficits / len(strokes.times)]
    return np.column_stack([*columns, -np.log1p(-deficits)]).astype(np.float32)


def _normalize_rows(chroma: Array) -> Array:
    return chroma / np.sqrt(np.einsum("...c,...c->...", chroma, chroma) + np.float32(1e-6))[..., None]
