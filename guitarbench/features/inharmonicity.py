"""The inharmonicity coefficient B of one note, from the frequencies of its spectral peaks."""

from functools import cache

import numpy as np

from guitarbench.features.partials import BIN_WIDTH_HZ, compute_prominence
from guitarbench.music.columns import Array
from guitarbench.music.frames import HOP_LENGTH, SAMPLE_RATE
from guitarbench.music.fretboard import Tuning, midi_to_hz
from guitarbench.music.notes import Notes
from guitarbench.music.string_sets import inharmonicity_to_constant

CANDIDATES = np.geomspace(6e-6, 2.5e-3, 96)  # Values of B, 6.5% apart.
STRING_CONSTANTS = np.arange(-15.5, -7.5, 0.05)
PARTIAL_NUMBERS = np.arange(1, 37)
STEP_CENTS, DETUNING_COUNT = 1, 81
MAX_FRAMES = 11  # Later frames add little, and a bend or vibrato would blur the peaks.
NOISE_FLOOR, MAX_PROMINENCE = 0.003, 3.5
FIT_STEPS = 128  # Matches are summed as 16-bit integers, at twice the speed of floats.
TOLERANCE_HZ, RELATIVE_TOLERANCE = 0.6, 0.0004

# On a logarithmic frequency axis a candidate's partials are at the same offsets for any pitch and detuning.
_RATIOS = PARTIAL_NUMBERS * np.sqrt((1 + CANDIDATES[:, None] * PARTIAL_NUMBERS**2) / (1 + CANDIDATES[:, None]))
_OFFSETS = np.round(np.log2(_RATIOS.T) * 1200 / STEP_CENTS).astype(int, "C")


def fit_partials(power: Array, pitch: int) -> Array:
    """Return the summed prominence of the partials of `pitch`, with shape (CANDIDATES, detunings).

    `power` is the note's linear spectrum, with shape (frames, bins), from its onset.
    """
    frames = power[min(1, len(power) - 1) : MAX_FRAMES + 1]
    level = np.log(frames.sum(0) / len(frames) + NOISE_FLOOR)
    prominence, rise = compute_prominence(level, MAX_PROMINENCE)[1:-1], np.diff(level)
    (peaks,) = ((rise[:-1] > 0) & (rise[1:] <= 0) & (prominence > 0)).nonzero()
    if not len(peaks):
        return np.zeros((len(CANDIDATES), DETUNING_COUNT), np.float32)
    left, right = rise[peaks], -rise[1:][peaks]
    peak_hz = (peaks.astype(np.float32) + 1 + 0.5 * (left - right) / (left + right)) * BIN_WIDTH_HZ
    hz, precision, offsets = _get_comb_axis(pitch, len(level))
    # The number of points of the axis that are nearest to each peak.
    counts = np.diff(hz.searchsorted((peak_hz[1:] + peak_hz[:-1]) / 2, "right"), prepend=0, append=len(hz))
    exponent = np.maximum(np.square(hz - peak_hz.repeat(counts)) * precision, -25)
    matches = ((prominence[peaks] * FIT_STEPS).repeat(counts) * np.exp(exponent) + 0.5).astype(np.int16)
    # As one opaque element, a window of all detunings is gathered in one copy.
    windows = np.ndarray(len(hz) - DETUNING_COUNT + 1, f"V{2 * DETUNING_COUNT}", matches, strides=(2,))
    return windows[offsets[..., None]].view(np.int16).sum(0, np.int16) / np.float32(FIT_STEPS)


@cache
def _get_comb_axis(pitch: int, bin_count: int) -> tuple[Array, Array, Array]:
    """Return logarithmically spaced frequencies, -1 / 2 their squared tolerance, and each partial's index in them."""
    fundamental_hz = midi_to_hz(np.array(pitch))
    offsets = _OFFSETS[: int(bin_count * BIN_WIDTH_HZ / fundamental_hz)]
    steps = np.arange(offsets.max(initial=0) + DETUNING_COUNT) - DETUNING_COUNT // 2
    hz = (fundamental_hz * 2 ** (steps * STEP_CENTS / 1200)).astype(np.float32)
    return hz, -0.5 / (TOLERANCE_HZ**2 + (RELATIVE_TOLERANCE * hz) ** 2), offsets


def measure_note(power: Array, pitch: int) -> tuple[float, float]:
    """Return B and the fractional MIDI pitch of an isolated note."""
    fits = fit_partials(power, pitch)
    candidate, detuning = np.unravel_index(fits.argmax(), fits.shape)
    return float(CANDIDATES[candidate]), float(pitch + (detuning - DETUNING_COUNT // 2) * STEP_CENTS / 100)


def measure_strings(power: Array, notes: Notes, tuning: Tuning) -> Array:
    """Return the fits of labelled `notes`, summed by string, with shape (strings, STRING_CONSTANTS)."""
    sums = np.zeros((len(tuning), len(STRING_CONSTANTS)))
    start, stop = (np.round(times * SAMPLE_RATE / HOP_LENGTH).astype(int) for times in (notes.onset, notes.offset))
    for row, pitch in enumerate(tuning.get_pitch(notes.string, notes.fret).tolist()):
        if len(frames := power[max(0, start[row]) : max(0, stop[row])]) > 1:
            fits = fit_partials(frames, pitch).max(1)
            sums[notes.string[row]] += np.interp(STRING_CONSTANTS, inharmonicity_to_constant(CANDIDATES, pitch), fits)
    return sums
