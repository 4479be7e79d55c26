"""The constant-Q transform of `librosa.cqt`, as one matrix product for each octave.

librosa takes an FFT of every frame and multiplies it by sparse filters, which it designs again for each octave of
each call. Both steps are linear, and an octave down at half the rate needs the same filters, so one small
time-domain matrix replaces both. It is designed here because importing librosa takes longer than preparing
GuitarSet's annotations; tests compare the result with librosa's.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from guitarbench.features.waveform import resample_waveform
from guitarbench.music.columns import Array
from guitarbench.music.frames import HOP_LENGTH, SAMPLE_RATE

C1_HZ, E2_HZ = 440 * 2 ** (-45 / 12), 440 * 2 ** (-29 / 12)
HARMONICS = (0.5, 1, 2, 3, 4, 5)
SPARSITY = 0.01  # The fraction of each filter's spectrum that librosa discards.
HANN_BANDWIDTH = 1.50018310546875
FRAMES_PER_CHUNK = 2048


def compute_cqt(signal: Array, *, lowest_hz: float, octaves: int, bins_per_octave: int) -> Array:
    """Compute the magnitude CQT of a float32 signal at 22,050 Hz: (n_frames, n_bins), lowest bin first."""
    n_frames = 1 + len(signal) // HOP_LENGTH
    top_octave_hz = lowest_hz * 2 ** (octaves - 1)
    decimation = _get_initial_decimation(top_octave_hz, octaves, bins_per_octave)
    signal = resample_waveform(signal, decimation, 1)
    filters = _build_filters(top_octave_hz * decimation / SAMPLE_RATE, bins_per_octave)
    width = len(filters)

    magnitude = np.empty((n_frames, octaves, bins_per_octave), np.float32)
    for octave in reversed(range(octaves)):
        padded = np.zeros(len(signal) + width, np.float32)
        padded[width // 2 : -width // 2] = signal
        windows = sliding_window_view(padded, width)[:: HOP_LENGTH // decimation][:n_frames]
        scaled = filters * np.float32(decimation**0.5)
        for start in range(0, n_frames, FRAMES_PER_CHUNK):
            block = slice(start, start + FRAMES_PER_CHUNK)
            response = np.ascontiguousarray(windows[block]) @ scaled
            magnitude[block, octave] = np.abs(response.view(np.complex64))
        if octave:
            signal = resample_waveform(signal, 2, 1)
            decimation *= 2
    return magnitude.reshape(n_frames, -1)


def compute_harmonic_cqt(signal: Array, *, lowest_hz: float, **options: int) -> Array:
    """Stack a CQT from each of the `HARMONICS` of `lowest_hz`: (n_frames, 6, n_bins)."""
    return np.stack([compute_cqt(signal, lowest_hz=harmonic * lowest_hz, **options) for harmonic in HARMONICS], 1)


def _get_q_factor(bins_per_octave: int) -> float:
    """Return the number of cycles in each filter."""
    ratio = 2 ** (2 / bins_per_octave)
    return (ratio + 1) / (ratio - 1)


def _get_initial_decimation(top_octave_hz: float, octaves: int, bins_per_octave: int) -> int:
    """Return the decimation factor before the top octave, if that lies well below the Nyquist frequency."""
    highest_hz = top_octave_hz * 2 ** (1 - 1 / bins_per_octave)
    cutoff_hz = highest_hz * (1 + HANN_BANDWIDTH / 2 / _get_q_factor(bins_per_octave))
    halvings = min(np.ceil(np.log2(SAMPLE_RATE / 2 / cutoff_hz)) - 2, np.log2(HOP_LENGTH) - octaves + 1)
    return 2 ** max(0, int(halvings))


@cache
def _build_filters(lowest_cycles_per_sample: float, bins: int) -> Array:
    """Design one octave of filters: (n_samples, 2 * bins), with real and imaginary parts interleaved."""
    frequencies = lowest_cycles_per_sample * 2 ** (np.arange(bins) / bins)
    lengths = _get_q_factor(bins) / frequencies
    width = 2 ** int(np.ceil(np.log2(lengths[0])))
    wavelets = np.zeros((bins, width), complex)
    for wavelet, frequency, length in zip(wavelets, frequencies, lengths, strict=True):
        samples = np.arange(-length // 2, length // 2)
        window = np.hanning(len(samples) + 1)[:-1]
        start = (width - len(samples)) // 2
        wavelet[start : start + len(samples)] = np.exp(2j * np.pi * frequency * samples) * window / window.sum()

    spectra = np.fft.fft(wavelets)[:, : width // 2 + 1] * np.sqrt(lengths)[:, None] / width
    ascending = np.sort(np.abs(spectra))
    discarded = (np.cumsum(ascending, 1) < SPARSITY * ascending.sum(1, keepdims=True)).sum(1)
    spectra[np.abs(spectra) < ascending[np.arange(bins), discarded][:, None]] = 0
    return np.ascontiguousarray(np.fft.fft(spectra, width).T, np.complex64).view(np.float32)
