"""The waveform of one pluck, from decaying partials or from a recorded note.

Both follow the guitar's inharmonicity, so a pitch sounds different on each string, as on a real guitar.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from guitarbench.music.columns import Array
from guitarbench.music.frames import SAMPLE_RATE
from guitarbench.music.fretboard import midi_to_hz
from guitarbench.music.notes import Technique
from guitarbench.synthesis.filters import draw_log_uniform, interpolate, normalize_peak, normalize_rms
from guitarbench.synthesis.guitar import Guitar
from guitarbench.synthesis.plucks import CURVE_STEP, Pluck
from guitarbench.synthesis.samples import NoteSample

PARTIAL_COUNT = 56
BLOCK_LENGTH = 128
MAX_HZ = 0.47 * SAMPLE_RATE
# A recorded note is split into one band for each of these added decay rates, in 1/s.
DAMPING_LEVELS = np.array([0, 4, 10, 25, 60, 150], np.float32)
MAX_TRANSPOSITION = 9  # Semitones. Notes that are further from every sample use the physical model.
CROSSFADE_LENGTH = 4096
MAX_MUTED_PLUCK_POSITION = 0.16  # The hand rests on the bridge.

Damping = Callable[[Array], Array]  # From fractional partial numbers to added decay rates in 1/s.


def render_pluck(guitar: Guitar, pluck: Pluck, random: Generator) -> Array:
    roughness = guitar.roughness
    release = guitar.release_seconds * random.lognormal(0, 0.5 * roughness)
    # A pick stops the string shortly before it plucks it again.
    sustain = min(
        pluck.duration + roughness * random.uniform(-0.02, 0.01),
        pluck.max_duration - 0.03 * roughness * random.random(),
    )
    sustain = max(pluck.duration / 2, sustain)
    length = BLOCK_LENGTH + int(
        max(0, min(sustain + 5 * release, max(pluck.max_duration, pluck.duration))) * SAMPLE_RATE
    )
    indices = np.arange(length, dtype=np.float32)
    positions = _get_read_positions(pluck, length, sustain, roughness, random)
    is_legato = Technique.HAMMER_ON in pluck.technique
    skipped_length = int(is_legato * random.uniform(0.01, 0.08) * SAMPLE_RATE)
    source_length = skipped_length + (length if positions is None else int(positions[-1]) + 4)

    pitch = pluck.pitch + guitar.detuning[pluck.string] + random.normal(0, 0.03 * roughness)
    inharmonicity = guitar.inharmonicity[pluck.string] * 2 ** (pluck.fret / 6)
    if Technique.DEAD in pluck.technique:
        pitch += random.uniform(-2, 2)
    elif Technique.PALM_MUTE in pluck.technique:
        # The palm shortens the string for its high partials most.
        pitch += random.uniform(0, 0.2)
        inharmonicity += 1e-3 * random.random() ** 2
    damping = _draw_damping(guitar, pluck, random)
    waveform = np.zeros(0, np.float32)
    if sample := _select_sample(guitar.samples, pluck, random):
        waveform = _warp_sample(sample, pitch, inharmonicity, damping, source_length)
    if len(waveform) < source_length:
        modelled = _model_string(guitar, pluck, pitch, inharmonicity, damping, source_length, random)
        waveform = _extend_waveform(waveform, modelled)
    waveform = waveform[skipped_length:]
    if positions is not None:
        waveform = interpolate(waveform, positions)

    waveform = normalize_peak(waveform) * np.float32(pluck.force)
    rise_length = BLOCK_LENGTH if is_legato else 8 if sample else 32
    waveform[:rise_length] *= indices[:rise_length] / rise_length
    tail = waveform[int(sustain * SAMPLE_RATE) :]
    tail *= np.exp(np.maximum(indices[: len(tail)] / np.float32(-release * SAMPLE_RATE), -20))
    waveform[-BLOCK_LENGTH:] *= indices[:BLOCK_LENGTH][::-1] / BLOCK_LENGTH
    return waveform


def _get_read_positions(pluck: Pluck, length: int, sustain: float, roughness: float, random: Generator) -> Array | None:
    """Return the fractional source index of each output sample, or None for a constant pitch."""
    if pluck.curve is None and random.random() >= 0.3 * roughness:
        return None
    times = np.arange(2 + int(length / SAMPLE_RATE / CURVE_STEP)) * CURVE_STEP
    # A hard pluck starts sharp, a finger is never quite still, and a released string goes flat.
    curve = 0.25 * random.random() ** 2 * np.exp(-times / random.uniform(0.05, 0.3))
    curve += 0.025 * random.random() * np.sin(times * random.uniform(10, 40))
    curve -= random.random() ** 3 * ((times - sustain + 0.02) / 0.03).clip(0, 1) * (pluck.fret > 0)
    curve *= roughness
    if pluck.curve is not None:
        curve += np.interp(times, np.arange(len(pluck.curve)) * CURVE_STEP, pluck.curve)
    return np.cumsum(np.interp(np.arange(length), times * SAMPLE_RATE, 2 ** (curve / 12)))


def _draw_damping(guitar: Guitar, pluck: Pluck, random: Generator) -> Damping | None:
    if not pluck.technique & (Technique.PALM_MUTE | Technique.DEAD) and pluck.partial == 1:
        return None
    rate, exponent, node_rate = 0.0, 0.3, draw_log_uniform(random, 35, 150)
    if Technique.DEAD in pluck.technique:
        rate = draw_log_uniform(random, 70, 150)
    elif Technique.PALM_MUTE in pluck.technique:
        # The palm covers more of a short string, and damps a light string sooner.
        octaves = (pluck.pitch - 52) / guitar.mute_doubling + (pluck.fret - 5) / 24
        rate = min(guitar.mute_rate * 2**octaves, 55) * random.lognormal(0, 0.35)
        exponent = guitar.mute_exponent / (1 + (rate / 30) ** 2)  # Heavy damping is equal for all partials.
    elif pluck.partial > 1:
        rate, exponent = draw_log_uniform(random, 0.1, 3), 1.7

    def get_rates(number: Array) -> Array:
        is_touched = (np.maximum(np.round(number), 1) % pluck.partial) != 0
        return np.minimum(rate * np.maximum(number / pluck.partial, 1) ** exponent + node_rate * is_touched, 150)

    return get_rates


def _select_sample(samples: list[NoteSample], pluck: Pluck, random: Generator) -> NoteSample | None:
    """Prefer a near pitch on the same string."""
    if not samples:
        return None
    pitches, strings = np.array([(sample.pitch, sample.string) for sample in samples]).T
    distance = np.abs(pitches - pluck.pitch)
    best = (distance + 5 * np.abs(strings - pluck.string) + 2.5 * random.random(len(samples))).argmin()
    return samples[best] if distance[best] < MAX_TRANSPOSITION else None


def _warp_sample(sample: NoteSample, pitch: float, inharmonicity: float, damping: Damping | None, length: int) -> Array:
    """Return up to `length` samples, with each partial moved to its frequency for `pitch` and `inharmonicity`.

    Resampling would keep B, and so change the string. Warping the spectrum of the whole note changes both, and
    scales the time axis of each partial about the onset, so the attack stays sharp.
    """
    import scipy.fft

    speed = 2 ** ((pitch - sample.pitch) / 12)
    source = sample.waveform[: int((length + 512) * speed * 1.1)]
    length = min(length, int(len(source) / speed))
    # Centring the source in four times its length makes its spectrum smooth enough to interpolate.
    padded, centre = np.zeros(scipy.fft.next_fast_len(4 * len(source), True), np.float32), len(source) // 2
    padded[: len(source) - centre], padded[-centre:] = source[centre:], source[:centre]
    padded[len(source) - centre - BLOCK_LENGTH : len(source) - centre] *= np.linspace(1, 0, BLOCK_LENGTH)
    size = scipy.fft.next_fast_len(int(1.25 * len(source) / speed) + 1024, True)
    numbers = np.append(0, np.geomspace(0.5, 400, 200))
    target_hz = _get_partial_hz(pitch, inharmonicity, numbers)
    # Above the last audible partials the stretch is held, so that nothing wraps around in time.
    ratios = (_get_partial_hz(sample.pitch, sample.inharmonicity, numbers[1:]) / target_hz[1:] * speed).clip(0.93, 1.07)
    hz = np.fft.rfftfreq(size, 1 / SAMPLE_RATE)
    cycles = hz * np.interp(hz, target_hz[1:], ratios / speed / SAMPLE_RATE)
    spectrum = interpolate(scipy.fft.rfft(padded), cycles * len(padded))
    angle = (2 * np.pi * (cycles * centre % 1)).astype(np.float32)
    spectrum *= np.cos(angle) - np.complex64(1j) * np.sin(angle)
    if damping is None:
        return scipy.fft.irfft(spectrum, size)[:length]
    level = np.interp(damping(np.interp(hz, target_hz, numbers)), DAMPING_LEVELS, np.arange(len(DAMPING_LEVELS)))
    times, waveform = np.arange(length, dtype=np.float32) / SAMPLE_RATE, np.zeros(length, np.float32)
    for index, rate in enumerate(DAMPING_LEVELS):
        if (weights := np.maximum(1 - np.abs(level - index), 0).astype(np.float32)).any():
            # Damping lowers a partial by 60 dB at most, since the rest of the guitar keeps ringing.
            waveform += scipy.fft.irfft(spectrum * weights, size)[:length] * np.exp(np.maximum(-rate * times, -7))
    return waveform


def _extend_waveform(start: Array, continuation: Array) -> Array:
    """Crossfade from the end of a sample that is too short into `continuation`, at the same level."""
    if len(start) < 2 * CROSSFADE_LENGTH:
        return continuation
    overlap = slice(len(start) - 2 * CROSSFADE_LENGTH, len(start) - CROSSFADE_LENGTH)
    continuation = continuation * (start[overlap].std() / (continuation[overlap].std() + 1e-9))
    angle = np.linspace(0, np.pi / 2, CROSSFADE_LENGTH, dtype=np.float32)
    continuation[overlap] = start[overlap] * np.cos(angle) + continuation[overlap] * np.sin(angle)
    continuation[: overlap.start] = start[: overlap.start]
    return continuation


def _get_partial_hz(pitch: float, inharmonicity: float, number: Array) -> Array:
    return number * midi_to_hz(np.array(pitch)) * np.sqrt((1 + inharmonicity * number**2) / (1 + inharmonicity))


def _model_string(
    guitar: Guitar,
    pluck: Pluck,
    pitch: float,
    inharmonicity: float,
    damping: Damping | None,
    length: int,
    random: Generator,
) -> Array:
    number, string, roughness = np.arange(1, PARTIAL_COUNT + 1), pluck.string, guitar.roughness
    hz = _get_partial_hz(pitch, inharmonicity, number)
    is_audible = (hz < MAX_HZ) | (number == 1)
    number, hz = number[is_audible], hz[is_audible]
    # The pick and the pickups stay where they are, so they are at a larger fraction of a shorter string.
    angle = np.pi * number * 2 ** (pluck.fret / 12)
    # A notch is where a wave cancels its reflection from the bridge, which a palm weakens.
    position, leakage = guitar.pluck_position, 0.1
    if Technique.PALM_MUTE in pluck.technique:
        position, leakage = min(position, MAX_MUTED_PLUCK_POSITION), random.uniform(0.15, 0.4)
    position = min(position * random.uniform(0.88, 1.12), 0.47 * 2 ** (-pluck.fret / 12))
    # The signs make all partials add up to the first pulse.
    shape = np.sin(angle * position) + 1.3j * leakage
    if guitar.kind == "electric":
        shape *= np.sin(angle * guitar.pickup_positions[:, None]).mean(0) + 0.8j * leakage
        shape /= np.hypot(1, angle * guitar.aperture) ** 2
    phase = np.angle(shape) / (2 * np.pi) + random.normal(0, guitar.level_deviation**2, len(hz))
    level = np.abs(shape) * number ** -guitar.roll_off[string]
    cutoff_hz = guitar.cutoff_hz * max(pluck.force, 0.1) ** 0.5 * random.lognormal(0, 0.35 * roughness)
    level *= random.lognormal(0, guitar.level_deviation, len(hz)) / np.hypot(1, hz / cutoff_hz)
    decay = guitar.decay_rate[string] * 2 ** (pluck.fret / 24) + guitar.treble_decay[string] * hz
    decay *= random.lognormal(0, 0.5 * roughness, len(hz))
    if damping is None:
        return _sum_partials(hz, level, phase, decay, length, random)
    added_decay = damping(number) * random.lognormal(0, 0.7 * guitar.level_deviation, len(hz))
    if pluck.partial > 1:
        level *= np.where(number % pluck.partial, draw_log_uniform(random, 0.1, 1), 1)
        level /= np.hypot(1, number / draw_log_uniform(random, 6, 60))  # The finger has a width.
    # One plane of vibration escapes most of the damping, and leaves a faint tail.
    tail_level = level * draw_log_uniform(random, 0.002, 0.03) * random.random(len(hz)) ** 2
    decays = np.append(decay + added_decay, decay + added_decay / 8)
    return _sum_partials(np.tile(hz, 2), np.append(level, tail_level), np.tile(phase, 2), decays, length, random)


def _sum_partials(hz: Array, level: Array, phase: Array, decay: Array, length: int, random: Generator) -> Array:
    """Sum damped sinusoids. Each is its state at a block's start times its course within a block: a matrix product."""
    block_times = np.arange(-(-length // BLOCK_LENGTH))[:, None] * (BLOCK_LENGTH / SAMPLE_RATE)
    # A string vibrates in two planes at slightly different frequencies, which beat.
    beat_angle = (block_times * random.uniform(2, 12, len(hz))).astype(np.float32)
    gain = (1 - 0.8 * random.random(len(hz), np.float32) ** 2 * np.sin(beat_angle / 2) ** 2) * level.astype(np.float32)

    def compute_phasors(times: Array, phase: Array | float) -> tuple[Array, Array]:
        cycles = times * hz + phase
        angle = (2 * np.pi * (cycles - np.floor(cycles))).astype(np.float32)
        # Stopping the decay above the denormal range keeps the product fast.
        amplitude = np.exp(np.maximum(-times * decay, -20).astype(np.float32))
        return amplitude * np.cos(angle), amplitude * np.sin(angle)

    start_cos, start_sin = compute_phasors(block_times, phase)
    cos, sin = compute_phasors(np.arange(BLOCK_LENGTH)[:, None] / SAMPLE_RATE, 0)
    return (np.hstack([gain * start_sin, gain * start_cos]) @ np.hstack([cos, sin]).T).ravel()[:length]


def draw_noise_burst(random: Generator, decay_seconds: float, cutoff_hz: float) -> Array:
    length = 1 << int(np.ceil(np.log2(4 * decay_seconds * SAMPLE_RATE)))
    gains = 1 / (1 + (np.fft.rfftfreq(length, 1 / SAMPLE_RATE) / cutoff_hz) ** random.uniform(1, 2.5))
    noise = normalize_rms(np.fft.irfft(np.fft.rfft(random.standard_normal(length)) * gains))
    return 0.4 * noise * np.exp(np.arange(length) / (-decay_seconds * SAMPLE_RATE))
