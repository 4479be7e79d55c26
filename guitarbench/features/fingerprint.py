"""An acoustic fingerprint that identifies a whole recording after gain, resampling, re-encoding or padding.

It is a coarse spectrogram whose time axis is cumulative amplitude instead of seconds. A codec's delay or added silence
therefore moves no segment, and two fingerprints are compared as vectors, with no search for an offset.
"""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, count

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from guitarbench.features.blocks import BlockReader, iter_overlapping_windows
from guitarbench.features.waveform import compute_rfft, correct_polarity, mix_channels
from guitarbench.formats.wav import Recording
from guitarbench.music.columns import Array

SEGMENT_COUNT, BAND_COUNT = 16, 20
LOWEST_HZ, HIGHEST_HZ = 75, 3000  # Lossy codecs and 8 kHz audio preserve this range.
HOP_SECONDS, HOPS_PER_WINDOW = 0.04, 4
FRAMES_PER_CHUNK = 64
DYNAMIC_RANGE_DB = 30  # Below each segment's total power. Codec noise fills weaker bands.
STEP_DB = DYNAMIC_RANGE_DB / 255
MIN_VARIATION_DB = 0.15  # A more stationary signal (silence, hum, a test tone) has no fingerprint.
MIN_SPREAD_SECONDS = 0.04  # Nor has a single click, whose spread is that of the window.
# Limits of a match: the RMS difference of the levels, in dB and relative to their variation over time.
MAX_DISTANCE_DB, MAX_RELATIVE_DISTANCE = 1.0, 0.3
# Two takes of a single note differ less than a codec changes one, so a short recording matches only a lossless copy.
SHORT_SPREAD_SECONDS, MAX_SHORT_DISTANCE_DB = 0.85, 0.02
MAX_SPREAD_DIFFERENCE = 0.05  # Relative difference of the standard deviations of time.
FINGERPRINT_PATTERN = re.compile(f"(?:[A-Za-z0-9+/]{{{(4 + SEGMENT_COUNT * BAND_COUNT) * 4 // 3}}})?")


def compute_fingerprint(read: BlockReader) -> str:
    """Return base64 of the time spread (float32) and a uint8 level for each segment and band; empty if stationary."""
    power = np.concatenate([np.zeros((0, BAND_COUNT)), *_compute_band_power(correct_polarity(read)())])
    amplitude = np.sqrt(power.sum(1))
    if not 0 < amplitude.sum() < np.inf:
        return ""
    weights = amplitude / amplitude.sum()
    times = np.arange(len(power)) * HOP_SECONDS
    spread = np.sqrt(weights @ (times - weights @ times) ** 2)
    # Overlapping triangular segments change continuously when a frame moves across their centres.
    positions = (np.cumsum(weights) - weights / 2) * (SEGMENT_COUNT + 1) - 1
    segments = np.stack([np.maximum(1 - np.abs(positions - index), 0) @ power for index in range(SEGMENT_COUNT)])
    fractions = segments / np.maximum(segments.sum(1, keepdims=True), np.finfo(float).tiny)
    levels = (10 / STEP_DB * np.log10(1 + fractions * (10 ** (DYNAMIC_RANGE_DB / 10) - 1))).round().astype(np.uint8)
    if spread < MIN_SPREAD_SECONDS or _compute_variation(STEP_DB * levels) < MIN_VARIATION_DB:
        return ""
    return base64.b64encode(spread.astype("<f4").tobytes() + levels.tobytes()).decode()


def match_fingerprints(queries: Sequence[str], references: Sequence[str]) -> Iterator[Array]:
    """Yield, for each of `queries`, the indexes of the `references` that are the same recording."""
    spreads, levels = _decode_fingerprints(references)
    for spread, query in zip(*_decode_fingerprints(queries), strict=True):
        candidates = np.flatnonzero(np.abs(spreads - spread) < MAX_SPREAD_DIFFERENCE * spread)
        distances = np.sqrt(np.mean((levels[candidates] - query) ** 2, (1, 2)))
        max_distance = MAX_SHORT_DISTANCE_DB if spread < SHORT_SPREAD_SECONDS else MAX_DISTANCE_DB
        yield candidates[distances < min(max_distance, MAX_RELATIVE_DISTANCE * _compute_variation(query))]


def _decode_fingerprints(fingerprints: Sequence[str]) -> tuple[Array, Array]:
    """Return spreads in seconds and levels in dB. An empty fingerprint has spread 0, which matches nothing."""
    layout = np.dtype([("spread", "<f4"), ("levels", "u1", (SEGMENT_COUNT, BAND_COUNT))])
    rows = np.frombuffer(b"".join(base64.b64decode(text) or bytes(layout.itemsize) for text in fingerprints), layout)
    return rows["spread"], rows["levels"] * np.float32(STEP_DB)


def _compute_variation(levels: Array) -> float:
    return float(np.sqrt(levels.var(0).mean()))


def _compute_band_power(blocks: Iterable[Recording]) -> Iterator[Array]:
    """Yield (frames, bands) chunks, analysed at the recording's own sample rate."""
    blocks = iter(blocks)
    if (first := next(blocks, None)) is None:
        return
    hop_length = max(1, round(HOP_SECONDS * first.sample_rate))
    window, fft_size, filters = _build_filters(first.sample_rate, HOPS_PER_WINDOW * hop_length)
    padding = [np.zeros(len(window), np.float32)]
    signals = chain(padding, map(mix_channels, chain([first], blocks)), padding)
    for signal, core in iter_overlapping_windows(signals, FRAMES_PER_CHUNK * hop_length, len(window)):
        frames = sliding_window_view(signal, len(window))[core][::hop_length]
        spectra = compute_rfft(frames, window, fft_size)
        yield np.abs(spectra[:, : len(filters)]) ** 2 @ filters


@cache
def _build_filters(sample_rate: int, window_length: int) -> tuple[Array, int, Array]:
    """Return the Hann window, the FFT size, and (bins, bands) triangular filters on a logarithmic frequency axis."""
    # The next size whose only prime factors are 2, 3 and 5.
    fft_size = next(size for size in count(window_length) if 30**20 % size == 0)
    frequencies = np.fft.rfftfreq(fft_size, 1 / sample_rate)
    octaves = np.log2(np.maximum(frequencies[frequencies < HIGHEST_HZ], 1) / LOWEST_HZ)
    positions = octaves * (BAND_COUNT + 1) / np.log2(HIGHEST_HZ / LOWEST_HZ) - 1
    filters = np.maximum(1 - np.abs(positions[:, None] - np.arange(BAND_COUNT)), 0)
    return np.hanning(window_length), fft_size, filters.astype(np.float32)
