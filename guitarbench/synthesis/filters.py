"""Signal-processing primitives of the synthesizer."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from guitarbench.music.columns import Array
from guitarbench.music.frames import SAMPLE_RATE

RESPONSE_LENGTH = 1 << 12
RESPONSE_HZ = np.fft.rfftfreq(RESPONSE_LENGTH, 1 / SAMPLE_RATE)
STFT_LENGTH = 512
STFT_HZ = np.fft.rfftfreq(STFT_LENGTH, 1 / SAMPLE_RATE).astype(np.float32)


def draw_log_uniform(random: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** random.random())


def draw_equalizer(random: Generator, deviation_db: float, band_count: int = 9) -> Array:
    """Return random gains at RESPONSE_HZ, interpolated between bands from 50 Hz to 12.8 kHz."""
    octaves = np.log2(np.maximum(RESPONSE_HZ, 50) / 50)
    return 10 ** (np.interp(octaves, np.linspace(0, 8, band_count), random.normal(0, deviation_db, band_count)) / 20)


def get_band_gains(low_hz: float, high_hz: float, order: float = 2) -> Array:
    """Return the gains of a Butterworth band-pass filter at RESPONSE_HZ."""
    return ((1 + (low_hz / (RESPONSE_HZ + 1)) ** (2 * order)) * (1 + (RESPONSE_HZ / high_hz) ** (2 * order))) ** -0.5


def get_resonance_gains(hz: float, quality: float) -> Array:
    """Return the gains of a resonant second-order low-pass filter at RESPONSE_HZ."""
    return 1 / np.hypot(1 - (RESPONSE_HZ / hz) ** 2, RESPONSE_HZ / hz / quality)


def gains_to_response(gains: Array) -> Array:
    """Return the minimum-phase impulse response, which neither delays an attack nor precedes it."""
    cepstrum = np.fft.irfft(np.log(np.maximum(gains, 1e-5 * gains.max())))
    cepstrum[1 : RESPONSE_LENGTH // 2] *= 2
    return np.fft.irfft(np.exp(np.fft.rfft(cepstrum[: RESPONSE_LENGTH // 2], RESPONSE_LENGTH)))


def convolve(signal: Array, response: Array) -> Array:
    """Filter `signal` by overlap-add, keeping its length. Importing `scipy.signal` would take longer than this."""
    import scipy.fft

    size = scipy.fft.next_fast_len(min(len(signal), 8 * len(response)) + len(response), True)
    spectrum, step = scipy.fft.rfft(response.astype(np.float32), size), max(1, size - len(response))
    output = np.zeros(len(signal) + size, np.float32)
    for start in range(0, len(signal), step):
        output[start : start + size] += scipy.fft.irfft(
            scipy.fft.rfft(signal[start : start + step], size) * spectrum, size
        )
    return output[: len(signal)]


def interpolate(values: Array, positions: Array) -> Array:
    """Sample `values` at fractional `positions` with a cubic Lagrange polynomial. Values outside the array are 0."""
    padded = np.concatenate([np.zeros(1, values.dtype), values, np.zeros(4, values.dtype)])
    positions = positions.clip(0, len(values) + 1)
    index = positions.astype(np.intp)
    fraction = (positions - index).astype(np.float32)
    outer = padded[3:].take(index) * (fraction + 1) - padded.take(index) * (fraction - 2)
    inner = padded[1:].take(index) * (fraction - 1) - padded[2:].take(index) * fraction
    return outer * (fraction * (fraction - 1) / 6) + inner * ((fraction + 1) * (fraction - 2) / 2)


def transform_spectra(signal: Array, transform: Callable[[Array], Array]) -> Array:
    """Apply `transform` to the short-time spectra, (frames, STFT_HZ), and resynthesize by overlap-add."""
    import scipy.fft

    hop_length = STFT_LENGTH // 2
    window = np.sin(np.pi * np.arange(STFT_LENGTH, dtype=np.float32) / STFT_LENGTH)
    frames = sliding_window_view(np.pad(signal, (hop_length, STFT_LENGTH)), STFT_LENGTH)[::hop_length]
    frames = scipy.fft.irfft(transform(scipy.fft.rfft(frames * window))) * window
    return (frames[1:, :hop_length] + frames[:-1, hop_length:]).ravel()[: len(signal)].astype(np.float32)


def normalize_rms(signal: Array) -> Array:
    return signal / (float(np.sqrt(np.square(signal).sum() / max(1, len(signal)))) or 1)


def normalize_peak(signal: Array) -> Array:
    return signal / (float(np.abs(signal).max(initial=0)) or 1)
