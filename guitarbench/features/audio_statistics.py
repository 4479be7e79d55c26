"""The duration, level, detuning and mains hum of a recording."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from guitarbench.features.blocks import BlockReader, iter_overlapping_windows
from guitarbench.features.hum import detect_hum, subtract_hum
from guitarbench.features.salience import (
    SALIENCE_SAMPLE_RATE,
    WINDOW_LENGTH,
    compute_pitch_phasor,
    compute_spectra,
    phasor_to_detuning,
)
from guitarbench.features.waveform import correct_polarity, measure_peak_and_duration, resample_blocks
from guitarbench.formats.wav import Recording

# The level is at most `HEADROOM` times the amplitude of the loudest windows, excluding a few that may contain clicks.
HEADROOM, CLICK_WINDOWS = 3, 3
MAX_GAIN = 300
WINDOWS_PER_CHUNK = 256


class AudioStatistics(NamedTuple):
    """`level` is the peak, unless a click or DC offset sets it. `detuning` is in semitones, from -0.5 to 0.5.

    `hum` is the nominal frequency of the mains hum in Hz, or 0 if there is none.
    """

    seconds: float
    level: float
    detuning: float
    hum: float = 0


def compute_audio_statistics(read: BlockReader) -> AudioStatistics:
    """Measure the signal that `iter_feature_blocks` analyses: the mix after polarity and hum correction."""
    read = correct_polarity(read)
    if (hum := detect_hum(read())) is None:
        return compute_block_statistics(read())
    statistics = compute_block_statistics(subtract_hum(read(), hum))
    # Where there is only hum, normalizing by the level of the residue would amplify that into notes.
    return statistics._replace(level=max(statistics.level, hum.peak), hum=hum.frequency)


def compute_block_statistics(blocks: Iterable[Recording]) -> AudioStatistics:
    """Measure the plain mean of the channels, in one pass."""
    block_measurements, amplitudes, phasor = [], [], 0j

    def iter_measured_blocks() -> Iterator[Recording]:
        for block in blocks:
            block_measurements.append(measure_peak_and_duration([block]))
            yield block

    for signal, _ in iter_overlapping_windows(
        resample_blocks(iter_measured_blocks(), SALIENCE_SAMPLE_RATE, 1), WINDOWS_PER_CHUNK * WINDOW_LENGTH, 0
    ):
        windows = signal[: len(signal) // WINDOW_LENGTH * WINDOW_LENGTH].reshape(-1, WINDOW_LENGTH)
        amplitudes.append(np.ptp(windows, 1) / 2)
        phasor += compute_pitch_phasor(compute_spectra(windows))
    peak, loudest = max(peak for peak, _ in block_measurements), -np.sort(-np.concatenate(amplitudes))
    robust_peak = float(loudest[CLICK_WINDOWS + len(loudest) // 200]) if len(loudest) > CLICK_WINDOWS else peak
    return AudioStatistics(
        round(sum(seconds for _, seconds in block_measurements), 9),
        min(peak, max(HEADROOM * robust_peak, peak / MAX_GAIN)),
        phasor_to_detuning(phasor),
    )
