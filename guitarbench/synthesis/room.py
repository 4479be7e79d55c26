"""The signal chain after the strings: the body or the pickup, the amplifier, the room and the microphone."""

import numpy as np
from numpy.random import Generator

from guitarbench.music.columns import Array
from guitarbench.music.frames import SAMPLE_RATE
from guitarbench.synthesis.filters import (
    RESPONSE_HZ,
    convolve,
    draw_equalizer,
    draw_log_uniform,
    gains_to_response,
    get_band_gains,
    get_resonance_gains,
    interpolate,
    normalize_peak,
)
from guitarbench.synthesis.guitar import Guitar
from guitarbench.synthesis.samples import SampleLibrary

BODY_MODES_HZ = (100, 200)  # The air and top resonances.
AMPLIFIED_FRACTION = 0.55  # The other electric guitars are recorded directly.
OVERDRIVEN_FRACTION = 0.4  # Of amplifiers.
EFFECT_FRACTION = 0.1


def simulate_instrument(signal: Array, guitar: Guitar, random: Generator, library: SampleLibrary | None) -> Array:
    """Return the strings' `signal` as it leaves the guitar's body, its jack or its amplifier."""
    roughness, gains = guitar.roughness, draw_equalizer(random, 3)
    if guitar.kind != "electric":
        if not guitar.samples:
            for centre_hz in BODY_MODES_HZ:
                ratio = np.maximum(RESPONSE_HZ, 1) / (centre_hz * random.uniform(0.85, 1.15))
                mode = 3 * roughness * random.random() / (1 + 1j * random.uniform(6, 20) * (ratio - 1 / ratio))
                gains *= np.abs(1 + mode)
            gains *= get_band_gains(1 + 130 * roughness * random.random(), SAMPLE_RATE)
            # A body's many resonances act like a very small room.
            body = _draw_reverberation(random, random.uniform(0.015, 0.08), 2 * roughness * random.uniform(0.1, 1))
            signal = convolve(signal, body)
        return simulate_room(convolve(signal, gains_to_response(gains)), random, library, 0.5)
    if not guitar.samples or random.random() < 0.5:
        gains *= get_resonance_gains(draw_log_uniform(random, 1300, 6000), random.uniform(0.6, 2.5))
    signal = convolve(signal, gains_to_response(gains))
    if guitar.is_amplified or random.random() > AMPLIFIED_FRACTION:
        return signal
    signal = simulate_amplifier(signal, random, library)
    return simulate_room(signal, random, library, 0.5) if random.random() < 0.5 else signal


def simulate_amplifier(signal: Array, random: Generator, library: SampleLibrary | None) -> Array:
    from scipy.signal import resample_poly

    if random.random() < OVERDRIVEN_FRACTION and len(signal):
        signal = convolve(signal, gains_to_response(get_band_gains(draw_log_uniform(random, 40, 700), 7000, 1)))
        drive, bias = draw_log_uniform(random, 2, 60), random.uniform(0, 0.4)
        # Oversampling keeps most distortion products from aliasing.
        clipped = np.tanh(drive * resample_poly(normalize_peak(signal), 2, 1) + bias) - float(np.tanh(bias))
        signal = resample_poly(clipped, 1, 2)
    if random.random() < EFFECT_FRACTION:
        # A short modulated delay is a chorus, and a long one an echo.
        indices, delay = np.arange(len(signal)), draw_log_uniform(random, 0.01, 0.4) * SAMPLE_RATE
        delay_curve = delay + random.uniform(0, 20) * np.sin(indices * random.uniform(2, 8) / SAMPLE_RATE)
        signal = signal + interpolate(signal, indices - delay_curve) * random.uniform(0.1, 0.7 if delay < 800 else 0.25)
    cabinet = library.draw_waveform("cabinet", random) if library else None
    if cabinet is None:
        gains = get_band_gains(random.uniform(60, 130), random.uniform(3500, 6000), 3) * draw_equalizer(random, 3, 40)
        cabinet = gains_to_response(gains)
    return convolve(signal, cabinet)


def simulate_room(signal: Array, random: Generator, library: SampleLibrary | None, max_wet_gain: float) -> Array:
    """Add reverberation whose amplitude is at most `max_wet_gain` times that of the direct sound."""
    wet_gain = max_wet_gain * random.uniform(0.1, 1)
    room = library.draw_waveform("room", random) if library and random.random() < 0.4 else None
    if room is None:
        response = _draw_reverberation(random, draw_log_uniform(random, 0.1, 0.5 + 0.6 * max_wet_gain), wet_gain)
    else:
        response = room * np.exp(np.arange(len(room)) * -random.uniform(0, 6) / SAMPLE_RATE)
        response *= wet_gain / np.linalg.norm(response)
        response[0] += 1
    return convolve(signal, response)


def _draw_reverberation(random: Generator, rt60: float, wet_gain: float) -> Array:
    times = np.arange(int(rt60 * SAMPLE_RATE)) / SAMPLE_RATE
    response = random.standard_normal(len(times)) * 1000 ** (-times / rt60)
    response *= wet_gain / np.linalg.norm(response)
    response[0] += 1
    return response


def add_noise_floor(signal: Array, random: Generator, roughness: float, *, has_microphone: bool) -> Array:
    """Scale the peak of `signal` to 0.8, and add hiss and a microphone's rumble."""
    gains = draw_equalizer(random, 4) * 10 ** (random.uniform(-80 - 20 * roughness, -60 + 8 * roughness) / 20)
    if has_microphone:
        rumble = (1 + RESPONSE_HZ / random.uniform(30, 120)) ** -1.5
        gains += rumble * 10 ** (random.uniform(-55, -45 + 25 * roughness) / 20)
    noise = convolve(random.standard_normal(len(signal), np.float32), gains_to_response(gains))
    return (0.8 * normalize_peak(signal) + noise).astype(np.float32)
