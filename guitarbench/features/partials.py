"""The input of the harmonic models: two spectra on a pitch axis, and the inharmonicity behind each pitch.

A constant-Q transform blurs the few hertz by which a string's stiffness moves its partials, so combs are fitted to
the linear spectrum. `music.string_sets` explains why one number describes a whole string.
"""

import math
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from guitarbench.music.columns import Array
from guitarbench.music.frames import HOP_LENGTH, SAMPLE_RATE
from guitarbench.music.fretboard import midi_to_hz
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE

WINDOWS = ((3072, 4096), (1024, 1024))  # (window length, FFT size): the first resolves partials, the second attacks.
BIN_WIDTH_HZ = SAMPLE_RATE / WINDOWS[0][1]
MIN_BIN_PITCH, SEMITONE_COUNT, BINS_PER_SEMITONE = 36, 88, 3
BIN_COUNT = SEMITONE_COUNT * BINS_PER_SEMITONE
RANGE_DB = 80
PITCHES = np.arange(DEFAULT_LABEL_SPACE.min_pitch, DEFAULT_LABEL_SPACE.max_pitch + 1)
INHARMONICITIES = np.geomspace(6e-7, 2.4e-4, 24)  # B extrapolated to PITCHES[0].
MAX_INHARMONICITY = 2.5e-3
DETUNINGS = np.arange(-30, 31, 5) / 100  # Semitones.
PARTIAL_NUMBERS = np.arange(2, 31)
MAX_PARTIAL_HZ = 7500
SPECTRA_SIZE = len(WINDOWS) * BIN_COUNT
SIZE = SPECTRA_SIZE + len(INHARMONICITIES) * len(PITCHES)
LINEAR_BIN_COUNT = 1400
FRAMES_PER_CHUNK = 256
PEAK_STEPS = 1024  # Prominences are summed as 16-bit integers, at twice the speed of floats.
SMOOTHING_BINS = 32


def compute_partials(signal: Array, *, frames_per_fit: int = 2, linear_bin_count: int = 0) -> Array:
    """Return the features of `signal`, with shape (frames, SIZE + linear_bin_count).

    A row has the spectra, (2, 264), from 0 to 1 over 80 dB; the fit of each inharmonicity to each pitch, (24, 44),
    which `frames_per_fit` frames share; and the first `linear_bin_count` bins of the long window's power spectrum.
    """
    features = np.empty((1 + len(signal) // HOP_LENGTH, SIZE + linear_bin_count), np.float32)
    for start in range(0, len(features), FRAMES_PER_CHUNK):
        rows = features[start : start + FRAMES_PER_CHUNK]
        for index, (window_length, fft_size) in enumerate(WINDOWS):
            power = _compute_power(signal, start, len(rows), window_length, fft_size)
            spectrum = np.hstack([power[:, bins] @ weights for bins, weights in _get_pitch_filters(fft_size)])
            rows[:, index * BIN_COUNT : (index + 1) * BIN_COUNT] = np.log(1 + spectrum) * (10 / RANGE_DB / math.log(10))
            if index == 0:
                rows[:, SPECTRA_SIZE:SIZE] = _fit_combs(power, frames_per_fit)
                rows[:, SIZE:] = power[:, :linear_bin_count]
    return features


def compute_linear_spectrum(signal: Array) -> Array:
    """Return the last LINEAR_BIN_COUNT columns of `compute_partials` alone, for the peak-normalized `signal`."""
    signal = signal / (float(np.abs(signal).max(initial=0)) or 1)
    return _compute_power(signal, 0, 1 + len(signal) // HOP_LENGTH, *WINDOWS[0])[:, :LINEAR_BIN_COUNT]


def _compute_power(signal: Array, first_frame: int, frame_count: int, window_length: int, fft_size: int) -> Array:
    """Return the power spectra of consecutive frames. A full-scale sinusoid is at RANGE_DB."""
    start = first_frame * HOP_LENGTH - window_length // 2
    padded = np.zeros((frame_count - 1) * HOP_LENGTH + window_length, np.float32)
    samples = signal[max(0, start) : start + len(padded)]
    padded[max(0, -start) :][: len(samples)] = samples
    windows = np.zeros((frame_count, fft_size), np.float32)
    frames = sliding_window_view(padded, window_length)[::HOP_LENGTH]
    np.multiply(frames, _get_taper(window_length, fft_size), out=windows[:, :window_length])
    # With the default `norm`, NumPy transforms float32 in double precision.
    squares = np.fft.rfft(windows, norm="forward").view(np.float32)
    np.square(squares, squares)
    return squares[:, ::2] + squares[:, 1::2]


def compute_prominence(level: Array, max_prominence: float) -> Array:
    """Subtract the local mean along the first axis of a log spectrum, which removes timbre and loudness."""
    sums = np.concatenate(
        [level[:1].repeat(SMOOTHING_BINS // 2 - 1, 0), level, level[-1:].repeat(SMOOTHING_BINS // 2, 0)]
    )
    for exponent in range(SMOOTHING_BINS.bit_length() - 1):  # Doubling the window is faster than `cumsum`.
        sums = sums[: -(1 << exponent)] + sums[1 << exponent :]
    return np.minimum(np.maximum(level - sums / SMOOTHING_BINS, 0), max_prominence)


def _fit_combs(power: Array, frames_per_fit: int) -> Array:
    """Return the mean prominence of each comb's partials, at the best detuning."""
    pooled = power[::frames_per_fit].copy()
    for offset in range(1, frames_per_fit):
        pooled[: len(power[offset::frames_per_fit])] += power[offset::frames_per_fit]
    level = np.log(1 + np.divide(pooled.T, np.float32(0.01 * frames_per_fit), order="C"))
    peaks = (compute_prominence(level, 4) * (PEAK_STEPS / 4) + 0.5).astype(np.int16)
    bins_by_partial, comb_order, scales = _get_combs()
    sums = np.zeros((len(scales), len(DETUNINGS), len(pooled)), np.int16)
    for bins in bins_by_partial:
        sums[: len(bins)] += peaks.take(bins, 0, mode="clip")
    return (sums.max(1)[comb_order].T * scales).repeat(frames_per_fit, 0)[: len(power)]


@cache
def _get_taper(window_length: int, fft_size: int) -> Array:
    return (np.hanning(window_length + 1)[:-1] * 4 * fft_size / window_length * 10 ** (RANGE_DB / 20)).astype("f4")


@cache
def _get_pitch_filters(fft_size: int) -> list[tuple[slice, Array]]:
    """Return triangular filters as (FFT bins, weights) blocks of bands: nearly all of the full matrix is zero."""
    centres = midi_to_hz(MIN_BIN_PITCH + (np.arange(BIN_COUNT) - 1) / BINS_PER_SEMITONE) * fft_size / SAMPLE_RATE
    widths = np.maximum(centres * (2 ** (1 / 12 / BINS_PER_SEMITONE) - 1), 1)
    blocks = []
    for bands in (slice(start, start + 24) for start in range(0, BIN_COUNT, 24)):
        bins = slice(int((centres - widths)[bands][0]), int((centres + widths)[bands][-1]) + 1)
        distances = np.abs(np.arange(fft_size // 2 + 1)[bins, None] - centres[bands]) / widths[bands]
        blocks.append((bins, np.maximum(1 - distances, 0).astype(np.float32)))
    return blocks


@cache
def _get_combs() -> tuple[list[Array], Array, Array]:
    """Return each partial's bins, (combs, detunings); each (inharmonicity, pitch)'s comb; and 1 / its largest sum.

    Combs are sorted by descending partial count, so those that have a given partial come first.
    """
    inharmonicity, pitch = (axis.reshape(-1, 1) for axis in np.meshgrid(INHARMONICITIES, PITCHES, indexing="ij"))
    inharmonicity = inharmonicity * 2 ** ((pitch - PITCHES[0]) / 6)
    hz = (
        PARTIAL_NUMBERS * midi_to_hz(pitch + DETUNINGS[:, None, None]) * np.sqrt(1 + inharmonicity * PARTIAL_NUMBERS**2)
    )
    is_used = (PARTIAL_NUMBERS * midi_to_hz(pitch) < MAX_PARTIAL_HZ) & (hz[-1] < SAMPLE_RATE / 2)
    is_used &= inharmonicity < MAX_INHARMONICITY
    order = np.argsort(-is_used.sum(1))
    bins = np.round(hz.T[:, order] / BIN_WIDTH_HZ).astype(np.intp)
    scales = (1 / (PEAK_STEPS * np.maximum(is_used.sum(1), 1))).astype(np.float32)
    return [rows[:count].copy() for rows, count in zip(bins, is_used.sum(0), strict=True)], order.argsort(), scales
