"""Simulated recording conditions. Each keeps the length of the waveform, and does not delay it.

Every filter is causal, and every room response starts with the direct sound, so onsets stay where they are labelled.
"""

import hashlib
import io
from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.random import Generator
from scipy import signal

from guitarbench.features.waveform import fit_length, recording_to_waveform, resample_waveform
from guitarbench.formats.recording import decode_blocks
from guitarbench.formats.wav import Recording
from guitarbench.music.columns import Array
from guitarbench.music.frames import SAMPLE_RATE

# Part of every degraded score's signature. Increment it when the same seed would give different audio.
DEGRADATION_VERSION = 1
OUTPUT_PEAK = 0.9
LEVEL_WINDOW_LENGTH = 1024
OVERSAMPLING_FACTOR = 4
MAX_REFLECTION = 0.4  # Relative to the direct sound.
OPUS_SAMPLE_RATE, OPUS_BIT_RATE = 24_000, 10_000
VOWEL_FORMANTS_HZ = ((730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480), (570, 840, 2410))
CONTROL_HOP_LENGTH = 64  # Samples between the points of a slowly varying parameter.


def degrade_waveform(waveform: Array, condition: str, *, seed: int, track_id: str) -> Array:
    """Apply `condition` to mono float32 audio at 22,050 Hz. Its parameters are drawn from `seed` and `track_id`."""
    if not (level := measure_active_level(waveform)):
        return waveform
    digest = hashlib.sha256(f"{condition}/{seed}/{track_id}".encode(errors="replace")).digest()
    output = SIMULATORS[condition](waveform / level, np.random.default_rng(int.from_bytes(digest)))
    return _normalize_peak(fit_length(output, len(waveform)), OUTPUT_PEAK)


def measure_active_level(waveform: Array) -> float:
    """Return the RMS of the windows within 30 dB of the loudest, so that silence does not lower the level."""
    windows = fit_length(waveform, (len(waveform) // LEVEL_WINDOW_LENGTH + 1) * LEVEL_WINDOW_LENGTH)
    windows = windows.reshape(-1, LEVEL_WINDOW_LENGTH)
    powers = np.einsum("ws,ws->w", windows, windows) / LEVEL_WINDOW_LENGTH
    return float(np.sqrt(powers[powers >= powers.max() / 1000].mean()))


def simulate_phone(waveform: Array, random: Generator) -> Array:
    """A phone in a small room: little bass, a port resonance, self-noise and automatic gain control."""
    output = _convolve(waveform, _draw_room(random, random.uniform(0.25, 0.45), direct_db=random.uniform(4, 9)))
    high_pass = _design_filter("highpass", random.uniform(180, 320), 4)
    resonance = _design_peak(random.uniform(2500, 4500), random.uniform(4, 9), 1.5)
    output = _apply_filters(output, high_pass, resonance)
    output = _add_noise(output, _draw_pink_noise(len(output), random), snr_db=random.uniform(30, 40))
    output = _apply_filters(output, _design_filter("lowpass", random.uniform(6500, 8000), 6))
    # 3:1 compression of the level over the last 200 ms, with at most 8 dB of gain, and then a soft limiter.
    power = _apply_filters(np.square(output / measure_active_level(output)), _design_filter("lowpass", 0.8, 1))
    return np.tanh(_normalize_peak(output * (np.abs(power) + 0.06) ** (-1 / 3), 1))


def simulate_room(waveform: Array, random: Generator) -> Array:
    """A distant microphone in a reverberant room."""
    response = _draw_room(random, random.uniform(0.6, 1.2), direct_db=random.uniform(-6, 0))
    # With this much reverberation, a single reflection could be drawn louder than the direct sound.
    reflections = response[1:]
    norm = np.linalg.norm(reflections)
    for _ in range(3):
        np.clip(reflections, -MAX_REFLECTION, MAX_REFLECTION, out=reflections)
        reflections *= norm / np.linalg.norm(reflections)
    return _convolve(waveform, response)


def simulate_noise(waveform: Array, random: Generator) -> Array:
    """A busy room: equal parts of ventilation noise and distant voices."""
    ventilation = _draw_pink_noise(len(waveform), random)
    voices = _convolve(_draw_babble(len(waveform), random), _draw_room(random, 0.6, direct_db=-6))
    return _add_noise(waveform, _add_noise(ventilation, voices, snr_db=0), snr_db=random.uniform(5, 15))


def simulate_codec(waveform: Array, random: Generator) -> Array:
    """Opus at the bit rate of a poor call. The Ogg header declares the codec's delay, which the decoder removes."""
    import av

    samples = resample_waveform(_normalize_peak(waveform, random.uniform(0.4, 0.8)), SAMPLE_RATE, OPUS_SAMPLE_RATE)
    with av.open(content := io.BytesIO(), "w", format="ogg") as container:
        options = {"application": "audio", "compression_level": "5"}
        stream = container.add_stream("libopus", OPUS_SAMPLE_RATE, options, layout="mono", bit_rate=OPUS_BIT_RATE)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None], np.float32), "flt", "mono")
        frame.sample_rate, frame.pts = OPUS_SAMPLE_RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])  # type: ignore[attr-defined]
    blocks = list(decode_blocks(content, "the Opus stream", longest=np.inf))
    decoded = Recording(np.concatenate([block.samples for block in blocks]), blocks[0].sample_rate)
    return recording_to_waveform(decoded, SAMPLE_RATE)


def simulate_amplifier(waveform: Array, random: Generator) -> Array:
    """A mid-range boost, an asymmetrically clipping stage, and a guitar loudspeaker."""
    high_pass, boost = (
        _design_filter("highpass", random.uniform(90, 200), 1),
        _design_peak(random.uniform(600, 1000), 6, 0.7),
    )
    output = _apply_filters(waveform, high_pass, boost)
    gain, bias = 10 ** (random.uniform(12, 22) / 20) / measure_active_level(output), random.uniform(0.1, 0.35)
    # Oversampling keeps the new harmonics from aliasing, which no analogue amplifier does.
    output = resample_waveform(output * gain, SAMPLE_RATE, OVERSAMPLING_FACTOR * SAMPLE_RATE)
    np.tanh(np.add(output, bias, out=output), out=output)
    output = resample_waveform(output - float(np.tanh(bias)), OVERSAMPLING_FACTOR * SAMPLE_RATE, SAMPLE_RATE)
    resonances = _design_peak(random.uniform(100, 130), 4, 1.4), _design_peak(random.uniform(2000, 3000), 5, 1.2)
    low_pass = _design_filter("lowpass", random.uniform(4200, 5500), 4)
    return _apply_filters(output, _design_filter("highpass", 70, 2), *resonances, low_pass)


SIMULATORS: dict[str, Callable[[Array, Generator], Array]] = {
    "phone": simulate_phone,
    "room": simulate_room,
    "noise": simulate_noise,
    "codec": simulate_codec,
    "amplifier": simulate_amplifier,
}


def _draw_room(random: Generator, rt60_seconds: float, *, direct_db: float) -> Array:
    """Draw an impulse response whose direct-to-reverberant energy ratio is `direct_db`."""
    times = np.arange(round(rt60_seconds * SAMPLE_RATE)) / SAMPLE_RATE
    # The density of reflections grows with the square of time, until they merge. The first arrives after 3 ms.
    density = np.clip((times / 0.08) ** 2, 0.01, 1)
    is_reflection = (random.random(len(times)) < density) & (times > 0.003)
    reflections = random.standard_normal(len(times)) * is_reflection / np.sqrt(density)
    # Air and walls absorb high frequencies faster.
    bass, bass_and_middle = (_apply_filters(reflections, _design_filter("lowpass", hz, 1)) for hz in (400, 3000))
    bands = (bass, 1.15), (bass_and_middle - bass, 1), (reflections - bass_and_middle, 0.55)
    response: Array = np.sum([band * 1000 ** (-times / (rt60_seconds * factor)) for band, factor in bands], axis=0)
    response *= 10 ** (-direct_db / 20) / np.linalg.norm(response)
    response[0] = 1
    return response


def _convolve(waveform: Array, response: Array) -> Array:
    output: Array = signal.oaconvolve(waveform, response.astype(np.float32))
    return output[: len(waveform)]


def _draw_pink_noise(length: int, random: Generator) -> Array:
    """Draw noise that falls by about 3 dB an octave above 100 Hz. Lower rumble would only inflate the noise level."""
    poles, zeros = (np.exp(-2 * np.pi * np.array(hz) / SAMPLE_RATE) for hz in ((100, 500, 2500), (224, 1118, 5590)))
    noise = random.standard_normal(length, np.float32)
    return _apply_filters(noise, signal.zpk2sos(zeros, poles, 1), _design_filter("highpass", 60, 2))


def _draw_babble(length: int, random: Generator) -> Array:
    """Draw one voice for each vowel: a sawtooth wave with speech-like intonation and syllables, through formants."""
    point_count = length // CONTROL_HOP_LENGTH + 1

    def draw_curve(rate_hz: float) -> Array:
        positions = np.arange(point_count) * CONTROL_HOP_LENGTH / SAMPLE_RATE * rate_hz
        values = random.standard_normal(int(positions[-1]) + 2)
        return np.interp(positions, np.arange(len(values)), values)

    babble = np.zeros(length, np.float32)
    for formants in VOWEL_FORMANTS_HZ:
        frequency = random.uniform(95, 230) * 2 ** (0.2 * draw_curve(5))
        cycles = np.cumsum(np.repeat(frequency / SAMPLE_RATE, CONTROL_HOP_LENGTH)[:length])
        syllables = np.maximum(draw_curve(9), 0).astype(np.float32)
        source = ((cycles - np.floor(cycles)).astype(np.float32) - 0.5) * np.repeat(syllables, CONTROL_HOP_LENGTH)[
            :length
        ]
        babble += _apply_filters(source, *(_design_peak(hz, 14, 3) for hz in formants))
    return _apply_filters(babble, _design_filter("lowpass", 3500, 2))


def _add_noise(waveform: Array, noise: Array, *, snr_db: float) -> Array:
    gain = measure_active_level(waveform) / (measure_active_level(noise) or 1) * 10 ** (-snr_db / 20)
    return waveform + noise * gain


def _normalize_peak(waveform: Array, peak: float) -> Array:
    return waveform * (peak / (max(float(waveform.max()), -float(waveform.min())) or 1))


def _design_filter(band_type: Literal["lowpass", "highpass"], cutoff_hz: float, order: int) -> Array:
    sections: Array = signal.butter(order, cutoff_hz, band_type, fs=SAMPLE_RATE, output="sos")
    return sections


def _design_peak(centre_hz: float, gain_db: float, quality: float) -> Array:
    """Design a peaking equalizer as one second-order section."""
    angle, amplitude = 2 * np.pi * centre_hz / SAMPLE_RATE, 10 ** (gain_db / 40)
    widths = np.sin(angle) / (2 * quality) * np.array([amplitude, 1 / amplitude])
    section = np.array([[1 + width, -2 * np.cos(angle), 1 - width] for width in widths]).reshape(1, 6)
    return section / section[0, 3]


def _apply_filters(waveform: Array, *filters: Array) -> Array:
    # The offset keeps a filter's state from decaying into denormal numbers, which are slow, in digital silence.
    output: Array = signal.sosfilt(np.concatenate(filters), np.add(waveform, 1e-20, dtype=float))
    return output.astype(np.float32)
