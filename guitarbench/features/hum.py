"""Detecting and subtracting mains hum.

A notch filter would also remove notes: G2 lies 2 Hz from a harmonic of 50 Hz. Hum differs from a note in that its
harmonics keep their amplitude and stay phase-locked for many seconds, so only that periodic waveform is subtracted.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from guitarbench.features.blocks import BlockReader, iter_overlapping_windows
from guitarbench.features.waveform import SAMPLES_PER_CHUNK, compute_rfft, mix_channels, resample_blocks
from guitarbench.formats.wav import Recording
from guitarbench.music.columns import Array

MAINS_FREQUENCIES = (50, 60)  # Hz.
DEVIATIONS = np.linspace(-0.4, 0.4, 81)  # Hz from the nominal frequency.
# With these lengths in samples, every nominal harmonic lies on an FFT bin and has the same phase in every frame.
ANALYSIS_RATE, HOP_LENGTH, WINDOW_LENGTH = 8000, 800, 1600
FRAME_RATE = ANALYSIS_RATE / HOP_LENGTH
MAX_FREQUENCY = 3600  # Hz.
MIN_SEGMENT_FRAMES, SEGMENT_FRAMES = 8, 80
# Only the lowest harmonics can show that there is hum: they are all over 20 cents from any note at concert pitch.
DETECTION_HARMONICS, DETECTION_SEGMENTS = 4, 8
MAX_VARIATION = 0.1  # Of a harmonic's complex amplitude within a segment, for it to count as steady.
MIN_RELATIVE_AMPLITUDE = 10 ** (-60 / 20)  # Of the recording's peak.
MIN_SIGNAL_TO_NOISE = 12  # Power of a harmonic over the variance of its estimate.
TABLE_LENGTH = 4096  # Samples in one period.


class HumSegment(NamedTuple):
    """Harmonic k is Re(`amplitudes[k - 1]` exp(2 pi i k cycles)), where cycles is the nominal frequency times the
    time, plus the polynomial `drift` of the seconds from `centre`. `steady_amplitude` is 0 if there is no hum."""

    centre: float
    drift: Array
    amplitudes: Array
    steady_amplitude: float


class Hum(NamedTuple):
    """`frequency` is the nominal one, in Hz."""

    frequency: int
    segments: list[HumSegment]

    @property
    def peak(self) -> float:
        return max(float(np.abs(_synthesize_period(segment)).max()) for segment in self.segments)


def remove_hum(read: BlockReader) -> BlockReader:
    """Return a reader of the mono mix without its mains hum, or `read` itself if it has none."""
    hum = detect_hum(read())
    return read if hum is None else lambda: subtract_hum(read(), hum)


def detect_hum(blocks: Iterable[Recording]) -> Hum | None:
    """Fit the hum in the mean of the channels. Return None unless it is steady in a quarter of the recording."""
    spectra, peak = _compute_harmonic_spectra(blocks)
    frame_count = len(spectra[MAINS_FREQUENCIES[0]])
    if frame_count < MIN_SEGMENT_FRAMES:
        return None
    last_start = max(0, frame_count - SEGMENT_FRAMES)
    starts = np.linspace(0, last_start, 1 + -(-last_start // (SEGMENT_FRAMES // 2))).astype(int)

    def measure_hum(frequency: int) -> float:
        sampled = starts[:: -(-len(starts) // DETECTION_SEGMENTS)]
        segments = (_fit_segment(spectra[frequency][:, :DETECTION_HARMONICS], start) for start in sampled)
        return float(np.quantile([segment.steady_amplitude for segment in segments], 0.75, method="higher"))

    amplitude, frequency = max((measure_hum(frequency), frequency) for frequency in MAINS_FREQUENCIES)
    if amplitude <= MIN_RELATIVE_AMPLITUDE * peak:
        return None
    return Hum(frequency, [_fit_segment(spectra[frequency], start) for start in starts])


def _compute_harmonic_spectra(blocks: Iterable[Recording]) -> tuple[dict[int, Array], float]:
    """Compute the complex amplitudes, (frames, harmonics), for each mains frequency, and the signal's peak."""
    taper = np.hanning(WINDOW_LENGTH + 1)[:-1] * 4 / WINDOW_LENGTH
    bins = {hz: np.arange(hz, MAX_FREQUENCY, hz) * WINDOW_LENGTH // ANALYSIS_RATE for hz in MAINS_FREQUENCIES}
    chunks, peak = {hz: [np.zeros((0, len(bins[hz])), np.complex64)] for hz in bins}, 0.0
    for signal, span in iter_overlapping_windows(
        resample_blocks(blocks, ANALYSIS_RATE, 1), 256 * HOP_LENGTH, WINDOW_LENGTH
    ):
        if len(signal) >= WINDOW_LENGTH:
            peak = max(peak, float(np.ptp(signal)) / 2)
            windows = sliding_window_view(signal, WINDOW_LENGTH)[span][::HOP_LENGTH]
            spectrum = compute_rfft(windows, taper, WINDOW_LENGTH)
            # A frame that overlaps digital silence, such as an editor's padding, says nothing about the hum.
            hop_peaks = np.abs(windows).reshape(len(windows), 8, WINDOW_LENGTH // 8).max(2)
            spectrum[hop_peaks.min(1) < 1e-7] = 0
            for hz in bins:
                chunks[hz].append(spectrum[:, bins[hz]])
    return {hz: np.concatenate(chunks[hz]) for hz in bins}, peak


def _fit_segment(spectra: Array, start: int) -> HumSegment:
    """Fit constant harmonics of one slowly drifting frequency, by iteratively reweighted least squares.

    A frame's weight is the inverse of its residual power, so the frames in which no note is near a harmonic decide it.
    """
    frames = start + np.flatnonzero(spectra[start : start + SEGMENT_FRAMES].any(1))
    centre = (start + 1 + (min(SEGMENT_FRAMES, len(spectra)) - 1) / 2) / FRAME_RATE
    if len(frames) < MIN_SEGMENT_FRAMES:
        return HumSegment(centre, np.zeros(4), np.zeros(spectra.shape[1], complex), 0)
    observed, times = spectra[frames].astype(complex), (frames + 1) / FRAME_RATE - centre
    harmonics, basis = np.arange(1, spectra.shape[1] + 1), np.vander(times, 4)

    lowest = observed[:, :DETECTION_HARMONICS]
    coherence = np.sum(np.abs(_build_rotations()[..., frames - start] @ np.sign(lowest.T)[..., None]) ** 4, 0)
    drift = np.array([0, 0, DEVIATIONS[np.argmax(coherence)], 0])

    amplitudes = np.zeros(len(harmonics), complex)
    neighbours = sliding_window_view(np.pad(np.arange(len(times)), 2, "reflect"), len(times))
    for iteration in range(8):
        aligned = observed * np.exp(-2j * np.pi * np.outer(basis @ drift, harmonics))
        residual_power = np.abs(aligned - amplitudes) ** 2 + 1e-20
        weights = 1 / residual_power[neighbours].mean(0)
        total_weight = weights.sum(0)
        amplitudes = (weights * aligned).sum(0) / total_weight
        is_significant = np.abs(amplitudes) ** 2 * total_weight > MIN_SIGNAL_TO_NOISE
        if 0 < iteration < 7:
            # A Gauss-Newton step on the phase. High harmonics join once the low ones have narrowed the error.
            slopes = 2 * np.pi * harmonics * amplitudes * (is_significant & (harmonics <= 2 << iteration))
            curvature, gradient = weights @ np.abs(slopes) ** 2, ((weights * aligned) @ slopes.conj()).imag
            drift += np.linalg.lstsq(basis.T * curvature @ basis, basis.T @ gradient)[0]

    # A note decays, or starts or ends within the segment, so its thirds disagree.
    thirds = np.arange(3) * len(times) // 3
    partial_means = np.add.reduceat(weights * aligned, thirds) / np.add.reduceat(weights, thirds)
    variation = np.abs(partial_means - amplitudes).max(0)
    is_steady = is_significant & (variation < MAX_VARIATION * np.abs(amplitudes))
    steady_amplitude = float(np.abs(amplitudes * is_steady)[:DETECTION_HARMONICS].max())

    bin_offsets = np.abs(harmonics * drift[-2]) * WINDOW_LENGTH / ANALYSIS_RATE
    window_gain = np.sinc(bin_offsets) + (np.sinc(bin_offsets - 1) + np.sinc(bin_offsets + 1)) / 2
    is_hum = is_significant & (window_gain > 0.1)
    return HumSegment(centre, drift, amplitudes * is_hum / np.maximum(window_gain, 0.1), steady_amplitude)


@cache
def _build_rotations() -> Array:
    """Return (harmonics, deviations, frames): the phasors that cancel each frequency deviation over a segment."""
    cycles = np.arange(1, DETECTION_HARMONICS + 1)[:, None, None] * np.outer(DEVIATIONS, np.arange(SEGMENT_FRAMES))
    return np.exp(-2j * np.pi * cycles / FRAME_RATE)


def subtract_hum(blocks: Iterable[Recording], hum: Hum) -> Iterator[Recording]:
    """Yield one mono block for each of `blocks`, less the hum, which is cross-faded between segment centres."""
    frequency, segments = hum
    centres, position = np.array([segment.centre for segment in segments]), 0
    for block in blocks:
        signal = mix_channels(block)
        for start in range(0, len(signal), SAMPLES_PER_CHUNK):
            chunk = signal[start : start + SAMPLES_PER_CHUNK]
            times = (position + start + np.arange(len(chunk))) / block.sample_rate
            indices = np.interp(times, centres, np.arange(len(centres)))
            waveform = sum(
                np.maximum(1 - np.abs(indices - index), 0) * _synthesize_hum(segments[index], frequency, times)
                for index in range(int(indices[0]), int(np.ceil(indices[-1])) + 1)
            )
            # Digital silence has no hum to subtract.
            chunk -= waveform * (np.convolve(chunk != 0, np.ones(5))[2:-2] > 0)
        position += len(signal)
        yield Recording(signal[:, None], block.sample_rate)


def _synthesize_period(segment: HumSegment) -> Array:
    return np.fft.irfft(np.append(0, segment.amplitudes), TABLE_LENGTH) * (TABLE_LENGTH / 2)


def _synthesize_hum(segment: HumSegment, frequency: int, times: Array) -> Array:
    period = _synthesize_period(segment)
    phases = (frequency * times + np.polyval(segment.drift, times - segment.centre)) % 1
    return np.interp(phases * TABLE_LENGTH, np.arange(TABLE_LENGTH + 1), np.append(period, period[0]))
