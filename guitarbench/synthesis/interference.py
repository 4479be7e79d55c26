"""Training-time interference: sounds that are not a guitar, and poor recording channels.

Nothing here is shared with `degrade`, so that its conditions remain unseen.
"""

import numpy as np
from numpy.random import Generator

from guitarbench.music.columns import Array
from guitarbench.music.frames import SAMPLE_RATE
from guitarbench.synthesis.filters import (
    RESPONSE_HZ,
    STFT_HZ,
    STFT_LENGTH,
    convolve,
    draw_equalizer,
    draw_log_uniform,
    gains_to_response,
    get_band_gains,
    normalize_peak,
    normalize_rms,
    transform_spectra,
)
from guitarbench.synthesis.room import simulate_room
from guitarbench.synthesis.samples import SampleLibrary
from guitarbench.synthesis.strings import draw_noise_burst

FORMANT_RANGES_HZ = ((230, 850), (800, 2400), (2200, 3200), (3200, 4200), (4200, 5500))
CODEC_BAND_BINS = 8


def draw_voice(random: Generator, length: int) -> Array:
    """Return babbled speech, or now and then singing or humming: a glottal source through moving formants."""
    is_sung = random.random() < 0.2
    frame_times = np.arange(length // (STFT_LENGTH // 2) + 2) * (STFT_LENGTH / 2 / SAMPLE_RATE)
    phone_seconds = draw_log_uniform(random, 0.15, 0.5) if is_sung else draw_log_uniform(random, 0.05, 0.15)
    phone_count = 4 + int(2 * frame_times[-1] / phone_seconds)
    edges = np.append(0, np.cumsum(phone_seconds * random.lognormal(0, 0.5, phone_count)))
    transition = np.minimum(np.diff(edges) / 2, random.uniform(0.005, 0.05, phone_count))
    knots = np.column_stack([edges[:-1] + transition, edges[1:] - transition]).ravel()

    def to_frames(values: Array) -> Array:
        return np.interp(frame_times, knots, values.repeat(2)).astype(np.float32)[:, None]

    # 0 is a vowel, 1 a nasal, 2 a fricative, 3 a pause.
    phone = random.choice(4, phone_count, p=random.dirichlet((6, 2, 0.6 if is_sung else 2, 2.5)))
    semitones = random.normal(0, draw_log_uniform(random, 0.5, 4), phone_count)
    contour = to_frames(semitones)[:, 0] if is_sung else np.interp(frame_times, edges[:-1], semitones)
    contour += random.normal(0, draw_log_uniform(random, 0.005, 0.15), len(contour))
    contour += is_sung * 0.5 * random.random() ** 2 * np.sin(frame_times * random.uniform(30, 40))
    f0 = draw_log_uniform(random, 80, 300) * 2 ** (contour / 12)
    phase = np.cumsum(np.interp(np.arange(length), frame_times * SAMPLE_RATE, f0 / SAMPLE_RATE))
    # Pulses that are split between two samples alias little.
    pulse_times = np.interp(np.arange(1, phase[-1]), phase, np.arange(length))
    index, source = pulse_times.astype(int), np.zeros(length + 1, np.float32)
    source[index], source[index + 1] = 1 - pulse_times % 1, pulse_times % 1
    source = source[:length] - source.mean() + random.standard_normal(length, np.float32) * 0.02 * random.random()

    envelope = to_frames(np.where(phone < 2, random.lognormal(0, 0.6, phone_count), 0.5))
    # Loudness varies within a phone, and may fade like a muted string.
    seconds_in_phone = frame_times - edges[edges.searchsorted(frame_times, "right") - 1]
    envelope *= np.exp(-to_frames(random.exponential(6 * random.random(), phone_count)) * seconds_in_phone[:, None])
    envelope = envelope / (1 + (STFT_HZ / draw_log_uniform(random, 100, 600)) ** random.uniform(0.9, 3))
    envelope /= 1 + to_frames(phone == 1) * (STFT_HZ / 500) ** 2
    tract_scale, brightness = random.uniform(0.9, 1.2), 0.2 * random.random() ** 2
    for low_hz, high_hz in FORMANT_RANGES_HZ:
        ratio = STFT_HZ / to_frames(tract_scale * random.uniform(low_hz, high_hz, phone_count))
        # The numerator stands in for the formants above the last one.
        envelope *= (1 + brightness * ratio**2) / np.hypot(
            1 - ratio**2, ratio * random.uniform(70, 250) / high_hz * 1.5
        )
    hiss = to_frames((phone == 2) * random.lognormal(0, 1, phone_count))
    hiss = hiss / (1 + (to_frames(random.uniform(1000, 6000, phone_count)) / (STFT_HZ + 1)) ** 3)
    voiced = transform_spectra(source, lambda spectra: spectra * envelope[: len(spectra)])
    unvoiced = transform_spectra(
        random.standard_normal(length, np.float32), lambda spectra: spectra * hiss[: len(spectra)]
    )
    # Voicing starts abruptly after a plosive, and gradually after other phones.
    rise = np.minimum(transition, draw_log_uniform(random, 0.002, 0.04) * random.lognormal(0, 1, phone_count))
    gate_knots = np.column_stack([edges[:-1] + rise, edges[1:] - rise]).ravel() * SAMPLE_RATE
    voiced = normalize_rms(voiced * np.interp(np.arange(length), gate_knots, (phone < 2).repeat(2)).astype(np.float32))
    for start in (edges[:-1][random.random(phone_count) < 0.15] * SAMPLE_RATE).astype(int):
        burst = draw_noise_burst(random, random.uniform(0.002, 0.015), draw_log_uniform(random, 200, 6000))
        voiced[start : start + len(burst)] += burst[: max(0, length - start)] * random.lognormal(0, 0.8)
    return normalize_rms(voiced + normalize_rms(unvoiced) * draw_log_uniform(random, 0.01, 0.4))


def draw_hum(random: Generator, length: int) -> Array:
    """Return mains hum or buzz, or the drone of a machine. It may switch on and off."""
    hz = random.choice((50, 60, 100, 120, draw_log_uniform(random, 40, 400))) * random.uniform(0.997, 1.003)
    number = np.arange(1, 1 + random.integers(1, min(60, 5000 // hz)))
    level = number ** -random.uniform(0, 2) * random.lognormal(0, 0.8, len(number))
    level *= np.where(number % 2, 1, random.choice((0, 0.3, 1)))
    period = np.fft.irfft(np.append(0, level * np.exp(2j * np.pi * random.random(len(number)))), 4096)
    hum = period[(np.arange(length) * (hz * len(period) / SAMPLE_RATE)).astype(int) % len(period)].astype(np.float32)
    if random.random() < 0.4:
        hum[: random.integers(length // 3)] = 0
    return normalize_rms(hum)


def draw_noise(random: Generator, length: int) -> Array:
    """Return coloured noise whose level drifts."""
    gains = draw_equalizer(random, 4, 17) * (1 + RESPONSE_HZ / random.uniform(30, 300)) ** -random.uniform(0, 1.2)
    noise = convolve(random.standard_normal(length, np.float32), gains_to_response(gains))
    levels = random.lognormal(0, 0.6 * random.random() ** 2, random.integers(2, 60))
    return normalize_rms(noise * np.interp(np.arange(length), np.linspace(0, length, len(levels)), levels).astype("f4"))


def draw_distractor(random: Generator, length: int) -> Array:
    """Return a voice, several voices, hum or noise, at an RMS of 1."""
    choice = random.random()
    if choice < 0.65:
        voices = [draw_voice(random, length) for _ in range(1 if choice < 0.57 else 3)]
        return normalize_rms(np.sum(voices, 0))
    return draw_hum(random, length) if choice < 0.85 else draw_noise(random, length)


def simulate_channel(signal: Array, random: Generator, library: SampleLibrary | None) -> Array:
    """Apply each of a distant microphone, background sound, a narrow band, a limiter and a codec at random."""
    if random.random() < 0.3:
        signal = simulate_room(signal, random, library, 2.0)
    if random.random() < 0.45:
        draw = draw_noise if random.random() < 0.5 else draw_distractor
        signal = normalize_rms(signal) + draw(random, len(signal)) * 10 ** (-random.uniform(5, 35) / 20)
    gains = draw_equalizer(random, 3, 17)
    if random.random() < 0.4:
        low_hz, high_hz = draw_log_uniform(random, 70, 500), draw_log_uniform(random, 3000, 10000)
        gains *= get_band_gains(low_hz, SAMPLE_RATE, random.uniform(1, 4)) * get_band_gains(
            1, high_hz, random.uniform(2, 16)
        )
    signal = normalize_peak(convolve(signal, gains_to_response(gains)))
    if random.random() < 0.2:
        signal = _compress(signal, random)
    if random.random() < 0.2:
        signal = transform_spectra(signal, lambda spectra: _quantize_spectra(spectra, random))
    return signal


def _compress(signal: Array, random: Generator) -> Array:
    from scipy.signal import lfilter

    pole = np.exp(-1 / (draw_log_uniform(random, 0.02, 0.5) * SAMPLE_RATE))
    envelope = lfilter([1 - pole], [1, -pole], np.abs(signal)) + draw_log_uniform(random, 0.003, 0.1)
    signal = normalize_peak(signal * envelope ** -random.uniform(0.3, 0.8))
    return np.tanh(signal * random.uniform(0.5, 3)).astype(np.float32)


def _quantize_spectra(spectra: Array, random: Generator) -> Array:
    """Round to a step that follows each band's level, which leaves the noise and the holes of a transform codec."""
    band_levels = np.maximum.reduceat(np.abs(spectra), np.arange(0, len(STFT_HZ), CODEC_BAND_BINS), 1)
    floor = band_levels.max(1, keepdims=True) * draw_log_uniform(random, 0.001, 0.03) + 1e-9
    step = (band_levels * random.uniform(0.1, 0.7) + floor).repeat(CODEC_BAND_BINS, 1)[:, : len(STFT_HZ)]
    return np.round(spectra / step) * step
