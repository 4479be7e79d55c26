"""Candidate beat grids for a sequence of onsets, at a constant tempo or a drifting one."""

from functools import cache
from typing import NamedTuple

import numpy as np

from guitarbench.music.columns import Array
from guitarbench.music.notes import find_nearest

TEMPOS = np.geomspace(55, 215, 140)
PHASE_COUNT, HARMONICS = 36, np.arange(10)
TIMING_DEVIATION_SECONDS, OUTLIER_FRACTION = 0.022, 0.15
# The phases of a beat's four steps, straight and with swing.
STEP_PHASES = np.array([[0, 0.25, 0.5, 0.75], [0, 0.33, 0.64, 0.82]])
STEPS_PER_BEAT, MARGIN_BEATS = 4, 2
STEADY_GRID_COUNT, DRIFTING_GRID_COUNT = 5, 5
SPECTRUM_RATE = 100  # Hz.
BLOCK_SECONDS = 1.25
MIN_DRIFT_SECONDS = 0.018  # The mean deviation below which a drifting grid duplicates a steady one.
# The log-likelihood that a change of tempo between blocks costs, by its size in elements of `TEMPOS`.
TEMPO_CHANGE_COSTS = {0: 0.0, -1: 0.5, 1: 0.5, -3: 2.5, 3: 2.5}


class BeatGrid(NamedTuple):
    """`steps` has the time of each quarter of a beat, and extends beyond the onsets. Any step may be the first beat."""

    steps: Array
    has_swing: bool
    is_drifting: bool
    log_likelihood: float

    @property
    def period(self) -> float:
        return float(self.steps[-1] - self.steps[0]) / (len(self.steps) - 1) * STEPS_PER_BEAT

    def get_step_index(self, time: float) -> float:
        """Return the fractional index of the step at `time`, extrapolated at the mean tempo."""
        excess = time - np.clip(time, self.steps[0], self.steps[-1])
        return float(np.interp(time, self.steps, np.arange(len(self.steps))) + excess / self.period * STEPS_PER_BEAT)


def list_beat_grids(times: Array, tempo: float | None = None) -> list[BeatGrid]:
    """Return the grids that best fit the sorted onset `times`. With `tempo`, all are constant at that tempo."""
    start, times = times[0], times - times[0]
    if tempo:
        spectrum = np.exp(2j * np.pi * tempo / 60 * np.outer(HARMONICS, times)).sum(axis=1)
        scores = _score_phases(spectrum[None], _compute_templates(np.array([tempo])))[:, 0]
        grids = [_make_steady_grid(times[-1], tempo / 60, swing, row) for swing, row in enumerate(scores)]
    else:
        grids = _find_steady_grids(times)
        grids += [
            grid for grid in _find_drifting_grids(times) if not any(_is_duplicate(grid, other) for other in grids)
        ]
    return [grid._replace(steps=start + grid.steps) for grid in grids]


def _is_duplicate(grid: BeatGrid, other: BeatGrid) -> bool:
    if abs(grid.period / other.period - 1) > 0.01 or grid.has_swing != other.has_swing:
        return False
    steps = grid.steps[2 * STEPS_PER_BEAT : -STEPS_PER_BEAT]
    return bool(abs(other.steps[find_nearest(other.steps, steps)] - steps).sum() <= MIN_DRIFT_SECONDS * len(steps))


def _compute_templates(tempos: Array) -> Array:
    """Return the Fourier series of an onset's log-likelihood by phase: shape (2, n_tempos, n_harmonics)."""
    sixteenths, ones = 0.3 / (1 + (tempos / 105) ** 5), np.ones(len(tempos))
    straight = [ones, 1.6 * sixteenths, 0.85 * ones, 2 * sixteenths]
    fractions = np.array([straight, [ones, sixteenths + 0.03, 0.7 * ones, 0 * ones]])
    fractions /= fractions.sum(axis=1, keepdims=True)
    distances = (np.arange(PHASE_COUNT) / PHASE_COUNT - STEP_PHASES[:, :, None, None] + 0.5) % 1 - 0.5
    deviations = np.hypot(TIMING_DEVIATION_SECONDS * tempos / 60, 0.02)[:, None]
    densities = np.exp(-0.5 * (distances / deviations) ** 2) / (deviations * np.sqrt(2 * np.pi))
    mixture = OUTLIER_FRACTION + (1 - OUTLIER_FRACTION) * (fractions[..., None] * densities).sum(axis=1)
    return np.fft.rfft(np.log(mixture))[..., HARMONICS] * np.where(HARMONICS, 2, 1) / PHASE_COUNT


@cache
def _get_templates() -> Array:
    return _compute_templates(TEMPOS)


def _score_phases(spectra: Array, templates: Array) -> Array:
    """Return the log-likelihood of the onsets for each phase at time 0, which replaces the axis of harmonics."""
    basis = np.exp(-2j * np.pi * np.outer(np.arange(PHASE_COUNT) / PHASE_COUNT, HARMONICS)).astype(np.complex64)
    return (spectra * templates).astype(np.complex64, "C").view(np.float32) @ basis.view(np.float32).T


def _find_peaks(scores: Array, tempos: Array, count: int) -> list[int]:
    """Return the indices of the `count` highest `scores` whose `tempos` differ by more than 4%."""
    scores, peaks = scores.copy(), []
    for _ in range(count):
        peaks.append(int(scores.argmax()))
        scores[np.abs(np.log(tempos / tempos[peaks[-1]])) < 0.04] = -np.inf
    return peaks


def _make_grid(times: Array, beat_counts: Array, swing: int, is_drifting: bool, log_likelihood: float) -> BeatGrid:
    """`beat_counts` is the fractional number of beats at each of `times`, which extend beyond the onsets."""
    beats = np.arange(np.ceil(beat_counts[0]), np.floor(beat_counts[-1]))
    steps = np.interp((beats[:, None] + STEP_PHASES[swing]).ravel(), beat_counts, times)
    return BeatGrid(steps, bool(swing), is_drifting, float(log_likelihood))


def _make_steady_grid(span: float, frequency: float, swing: int, phase_scores: Array) -> BeatGrid:
    times = np.array([-MARGIN_BEATS / frequency, span + MARGIN_BEATS / frequency])
    return _make_grid(times, times * frequency + phase_scores.argmax() / PHASE_COUNT, swing, False, phase_scores.max())


def _find_steady_grids(times: Array) -> list[BeatGrid]:
    size = 1 << int(12 * SPECTRUM_RATE * (times[-1] + 1)).bit_length()
    spectrum = np.fft.rfft(np.bincount(np.round(times * SPECTRUM_RATE).astype(int)), size).conj()
    bins = np.arange(*(TEMPOS[[0, -1]] / 60 * size / SPECTRUM_RATE).astype(int))
    tempos = 60 * SPECTRUM_RATE / size * bins
    scores = _score_phases(spectrum[np.outer(bins, HARMONICS)], _get_templates()[:, TEMPOS.searchsorted(tempos)])
    best_scores, grids = scores.max(axis=2), []
    for index in _find_peaks(best_scores.max(axis=0), tempos, STEADY_GRID_COUNT):
        swing = int(best_scores[:, index].argmax())
        grids.append(_make_steady_grid(times[-1], tempos[index] / 60, swing, scores[swing, index]))
    return grids


def _find_drifting_grids(times: Array) -> list[BeatGrid]:
    """Viterbi search over blocks. A state is a tempo and its phase at time 0, so a constant tempo keeps its state."""
    frequencies, block_count = TEMPOS / 60, int(times[-1] / BLOCK_SECONDS) + 1
    rotations = np.exp(2j * np.pi * np.outer(times, frequencies)).astype(np.complex64)
    membership = (times // BLOCK_SECONDS == np.arange(block_count)[:, None]).astype(np.float32)
    powers, spectra = np.ones_like(rotations), []
    for _ in HARMONICS:
        spectra.append((membership @ powers.view(np.float32)).view(np.complex64))
        powers *= rotations
    gains = _score_phases(np.stack(spectra, axis=-1)[:, None], _get_templates().astype(np.complex64))

    # Shape (n_blocks, n_changes, n_tempos): the phase shift that keeps the beat continuous at the start of a block.
    sources = (np.arange(len(TEMPOS)) + np.array(list(TEMPO_CHANGE_COSTS))[:, None]).clip(0, len(TEMPOS) - 1)
    block_starts = np.arange(block_count) * BLOCK_SECONDS
    shifts = np.round(block_starts[:, None, None] * (frequencies - frequencies[sources]) * PHASE_COUNT).astype(int)
    costs = np.array(list(TEMPO_CHANGE_COSTS.values()), np.float32)
    totals = np.tile(gains, 2)  # Two periods of phase, so that a circular shift is a slice.
    windows = np.lib.stride_tricks.sliding_window_view(totals, PHASE_COUNT, axis=-1)
    for block in range(1, block_count):
        options = windows[block - 1][:, sources, shifts[block] % PHASE_COUNT] - costs[:, None, None]
        totals[block] += np.tile(options.max(axis=1), 2)

    final_scores, grids = totals[-1, ..., :PHASE_COUNT], []
    padding = int(np.ceil(MARGIN_BEATS / frequencies[0] / BLOCK_SECONDS)) + 1
    knots = (np.arange(-padding, block_count + padding) + 0.5) * BLOCK_SECONDS
    for tempo_index in _find_peaks(final_scores.max(axis=(0, 2)), TEMPOS, DRIFTING_GRID_COUNT):
        swing, phase = divmod(int(final_scores[:, tempo_index].argmax()), PHASE_COUNT)
        score, path = final_scores[swing, tempo_index, phase], [(tempo_index, phase)]
        for block in range(block_count - 1, 0, -1):
            indices, phases = sources[:, path[-1][0]], path[-1][1] + shifts[block, :, path[-1][0]]
            change = (totals[block - 1, swing, indices, phases % PHASE_COUNT] - costs).argmax()
            path.append((indices[change], phases[change]))
        indices, phases = np.array(path[::-1])[np.arange(-padding, block_count + padding).clip(0, block_count - 1)].T
        beat_counts, margin = knots * frequencies[indices] + phases / PHASE_COUNT, MARGIN_BEATS / frequencies[indices]
        bounds = np.unique(knots.clip(-margin[0], times[-1] + margin[-1]))
        grids.append(_make_grid(bounds, np.interp(bounds, knots, beat_counts), swing, True, score))
    return grids
