"""Pitch salience: the activation and onset strength of each pitch in each frame, for alignment and tuning estimates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from guitarbench.features.blocks import BlockReader, iter_overlapping_windows
from guitarbench.features.hum import remove_hum
from guitarbench.features.waveform import compute_rfft, correct_polarity, resample_blocks
from guitarbench.formats.wav import Recording
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import hz_to_midi, midi_to_hz

SALIENCE_SAMPLE_RATE = 11025
SALIENCE_HOP_LENGTH = 128
WINDOW_LENGTH = 1024
FRAME_RATE = SALIENCE_SAMPLE_RATE / SALIENCE_HOP_LENGTH
BIN_COUNT = 400  # Up to 4.3 kHz.
MIN_PITCH, PITCH_COUNT = 28, 72
HARMONIC_COUNT = 10
COMPRESSION = 100
ONSET_LAG_FRAMES = 3  # The lag of the spectral difference.
FRAMES_PER_CHUNK = 512
MAX_FULL_PRECISION_SECONDS = 3600  # A longer recording's salience is float16, which halves its 180 MB an hour.


@dataclass(frozen=True)
class Salience:
    """The first two are (n_frames, n_pitches), at `FRAME_RATE`. `level` is the loudness, up to about 1."""

    activation: Array
    onset_strength: Array
    level: Array


def get_pitch_columns(pitch: Array) -> Array:
    return np.clip(pitch - MIN_PITCH, 0, PITCH_COUNT - 1)


def gather_neighbourhood(values: Array, pitch: Array, frames: Array, offsets: Array) -> Array:
    """Return (n_notes, n_offsets): `values` at each note's pitch near its frame, and 0 outside the recording."""
    rows = frames[:, None] + offsets
    neighbours = values[np.clip(rows, 0, len(values) - 1), get_pitch_columns(pitch)[:, None]]
    return np.maximum(neighbours, 0, dtype=np.float32) * ((rows >= 0) & (rows < len(values)))


def compute_salience(read: BlockReader, duration: float) -> Salience:
    """Compute the salience of a recording of `duration` seconds, without its mains hum, reading it in blocks."""
    read_mix = correct_polarity(read)
    read_signal = remove_hum(
        lambda: (
            Recording(block[:, None], SALIENCE_SAMPLE_RATE)
            for block in resample_blocks(read_mix(), SALIENCE_SAMPLE_RATE, 1)
        )
    )
    n_frames = 1 + int(np.ceil(duration * SALIENCE_SAMPLE_RATE - 1e-6)) // SALIENCE_HOP_LENGTH
    stride = max(1, n_frames // 1000)
    sample = np.concatenate(
        [
            compute_spectra(windows[-start % stride : stop : stride])
            for start, windows, stop in _iter_windows(read_signal)
        ]
    )
    loudness = np.linalg.norm(sample, axis=1)
    reference_level = max(np.quantile(loudness, 0.9), 0.1 * np.quantile(loudness, 0.99)) or np.float32(1)
    detuning = phasor_to_detuning(compute_pitch_phasor(sample))
    dtype = np.float32 if duration < MAX_FULL_PRECISION_SECONDS else np.float16
    activation, onset_strength = np.zeros((2, n_frames, PITCH_COUNT), dtype)
    level = np.zeros(n_frames, np.float32)
    for start, windows, _ in _iter_windows(read_signal):
        spectra = compute_spectra(windows[: n_frames - start + ONSET_LAG_FRAMES]) / reference_level
        block, centred = slice(start, start + len(spectra) - ONSET_LAG_FRAMES), slice(ONSET_LAG_FRAMES - 1, -1)
        level[block] = np.linalg.norm(spectra[centred], axis=1)
        compressed = np.log1p(COMPRESSION * spectra)
        activation[block] = compressed[centred] @ _build_combs(detuning, 1)
        # An attack is noisy, so what lies between the partials has half the penalty.
        increase = np.maximum(compressed[ONSET_LAG_FRAMES:] - compressed[:-ONSET_LAG_FRAMES], 0)
        onset_strength[block] = increase @ _build_combs(detuning, 0.5)
    return Salience(activation, onset_strength, level)


def _iter_windows(read: BlockReader) -> Iterator[tuple[int, Array, int | None]]:
    """Yield each chunk's first frame, its windows, and the index of the first window that the next chunk repeats."""
    padding = np.zeros(WINDOW_LENGTH // 2 + (ONSET_LAG_FRAMES - 1) * SALIENCE_HOP_LENGTH, np.float32)
    signals = chain(
        [padding], (block.samples[:, 0] for block in read()), [padding[: WINDOW_LENGTH // 2 + SALIENCE_HOP_LENGTH]]
    )
    step, margin = FRAMES_PER_CHUNK * SALIENCE_HOP_LENGTH, WINDOW_LENGTH + (ONSET_LAG_FRAMES - 1) * SALIENCE_HOP_LENGTH
    for index, (signal, core) in enumerate(iter_overlapping_windows(signals, step, margin)):
        windows = sliding_window_view(signal[core.start :], WINDOW_LENGTH)[::SALIENCE_HOP_LENGTH]
        yield index * FRAMES_PER_CHUNK, windows, core.stop and FRAMES_PER_CHUNK


@cache
def get_overtone_templates() -> Array:
    """Return (n_pitches, n_pitches): the activation that each isolated pitch produces."""
    return np.maximum(_build_partial_kernels(0, 0) @ _build_combs(0, 1), 0).astype(np.float32)


def compute_spectra(windows: Array) -> Array:
    return np.abs(compute_rfft(windows, np.hanning(WINDOW_LENGTH), WINDOW_LENGTH)[:, :BIN_COUNT])


def phasor_to_detuning(phasor: complex) -> float:
    """Return the semitones off concert pitch, to the nearest twentieth."""
    return round(float(np.angle(phasor)) / (2 * np.pi) * 20) / 20


def compute_pitch_phasor(spectra: Array) -> complex:
    """Sum the spectral peaks from 160 Hz to 1.6 kHz, each rotated by its offset within a semitone."""
    first_bin = 15
    logs = np.log(spectra[:, first_bin - 1 : 150] + 1e-9)
    frame, peak = np.nonzero((logs[:, 1:-1] > logs[:, :-2]) & (logs[:, 1:-1] > logs[:, 2:]))
    below, centre, above = (logs[frame, peak + step] for step in range(3))
    hz = (
        (peak + first_bin + (below - above) / (2 * ((below - centre) + (above - centre))))
        * SALIENCE_SAMPLE_RATE
        / WINDOW_LENGTH
    )
    return complex(np.sum(np.exp(centre + 2j * np.pi * hz_to_midi(hz))))


@cache
def _build_partial_kernels(detuning: float, shift: float) -> Array:
    """Return (n_pitches, n_bins): a Gaussian at each partial, or between partials if `shift` is 0.5."""
    number = np.arange(1.0, HARMONIC_COUNT + 1)
    centres = (
        midi_to_hz(np.arange(PITCH_COUNT) + MIN_PITCH + detuning)[:, None]
        * (number + shift)
        * WINDOW_LENGTH
        / SALIENCE_SAMPLE_RATE
    )
    widths = np.hypot(0.8, 0.008 * centres)[..., None]
    kernels = np.exp(-0.5 * np.minimum(((np.arange(BIN_COUNT) - centres[..., None]) / widths) ** 2, 50)) / widths
    return np.einsum("phb,h->pb", kernels, number**-0.5)


@cache
def _build_combs(detuning: float, penalty: float) -> Array:
    """Return (n_bins, n_pitches): positive at each pitch's partials and negative between them, to cancel noise."""
    combs = (
        _build_partial_kernels(detuning, 0)
        - penalty * (_build_partial_kernels(detuning, -0.5) + _build_partial_kernels(detuning, 0.5)) / 2
    )
    return (combs / np.linalg.norm(combs, axis=1, keepdims=True)).astype(np.float32).T
