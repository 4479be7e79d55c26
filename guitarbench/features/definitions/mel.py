"""The mel power spectrogram of TabCNN's preprocessing, which reflects the ends of the signal."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from guitarbench.features.feature import Feature
from guitarbench.features.waveform import compute_rfft
from guitarbench.music.columns import Array
from guitarbench.music.frames import HOP_LENGTH, SAMPLE_RATE

WINDOW_LENGTH, BAND_COUNT = 2048, 128
FRAMES_PER_CHUNK, BANDS_PER_GROUP = 64, 16


def compute_mel_power(signal: Array) -> Array:
    windows = sliding_window_view(np.pad(signal, WINDOW_LENGTH // 2, "reflect"), WINDOW_LENGTH)[::HOP_LENGTH]
    hann = np.hanning(WINDOW_LENGTH + 1)[:-1]
    mel = np.empty((len(windows), BAND_COUNT), np.float32)
    for start in range(0, len(windows), FRAMES_PER_CHUNK):
        chunk = slice(start, start + FRAMES_PER_CHUNK)
        power = np.abs(compute_rfft(windows[chunk], hann, WINDOW_LENGTH)) ** 2
        for bands, bins, weights in _build_filters():
            mel[chunk, bands] = power[:, bins] @ weights
    return mel


@cache
def _build_filters() -> list[tuple[slice, slice, Array]]:
    """Return groups of bands, each with only the FFT bins that it uses: the full matrix is sparse."""
    import librosa

    filters, groups = librosa.filters.mel(sr=SAMPLE_RATE, n_fft=WINDOW_LENGTH, n_mels=BAND_COUNT).T, []
    for bands in (slice(start, start + BANDS_PER_GROUP) for start in range(0, BAND_COUNT, BANDS_PER_GROUP)):
        nonzero_bins = np.flatnonzero(filters[:, bands].any(1))
        bins = slice(nonzero_bins[0], nonzero_bins[-1] + 1)
        groups.append((bands, bins, filters[bins, bands].copy()))
    return groups


FEATURE = Feature(compute_mel_power, (BAND_COUNT,), "power")
