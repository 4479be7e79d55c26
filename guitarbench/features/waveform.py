"""Mixing, scaling and resampling."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from guitarbench.features.blocks import BlockReader
from guitarbench.formats.wav import Recording
from guitarbench.music.columns import Array

MAX_UNCHUNKED_SAMPLES = 1 << 24  # A longer recording is never held as floats at its own rate.
SAMPLES_PER_CHUNK = 1 << 16
# Channels cancel if their sum has under this fraction of their summed powers. Uncorrelated channels give 1.
MIN_POWER_RATIO = 0.5
# A pair of channels with under this fraction of the loudest channel's power is crosstalk, as in a hexaphonic pickup.
MIN_PAIR_POWER = 0.25


def resample_waveform(signal: Array, rate: int, new_rate: int) -> Array:
    """Resample `signal` along its first axis, with the filter and the length that librosa uses."""
    if rate == new_rate:
        return signal
    import soxr

    resampled = soxr.resample(signal, rate, new_rate, "HQ")
    return fit_length(resampled, -(-len(signal) * new_rate // rate))


def fit_length(rows: Array, length: int) -> Array:
    """Truncate `rows` to `length`, or pad them with zeros."""
    if len(rows) >= length:
        return rows[:length]
    return np.concatenate([rows, np.zeros((length - len(rows), *rows.shape[1:]), rows.dtype)])


def compute_rfft(frames: Array, taper: Array, fft_size: int) -> Array:
    """Return the complex64 spectra of float32 `frames` times `taper`, without the slow import of `scipy.fft`."""
    # NumPy is several times slower if it does the padding, or with the default `norm`, which uses double precision.
    padded = np.zeros((len(frames), fft_size), np.float32)
    np.multiply(frames, (taper * fft_size).astype(np.float32), out=padded[:, : len(taper)])
    return np.fft.rfft(padded, norm="forward")


def recording_to_waveform(
    recording: Recording, sample_rate: int, *, mono: bool = True, normalize: bool = False
) -> Array:
    """Return float32 (n_samples,), the mix after `correct_polarity`; or (n_samples, n_channels) if not `mono`.

    The peak is scaled to 1 before resampling, which is the order of TabCNN's preprocessing.
    """
    samples = recording.samples
    if mono and len(samples) > MAX_UNCHUNKED_SAMPLES:
        blocks = [Recording(block, recording.sample_rate) for block in np.array_split(samples, len(samples) >> 20)]
        read = correct_polarity(lambda: blocks)
        signal, start = np.empty(-(-len(samples) * sample_rate // recording.sample_rate), np.float32), 0
        for block in resample_blocks(read(), sample_rate, measure_peak_and_duration(read())[0] if normalize else 1):
            signal[start : (start := start + len(block))] = block
        return signal
    if mono:
        signal = mix_channels(recording, find_channel_signs([recording]), normalize=normalize)
    else:
        signal = _scale_samples(samples, _get_full_scale(samples), normalize)
    return resample_waveform(signal, recording.sample_rate, sample_rate)


def mix_channels(recording: Recording, signs: Array | None = None, *, normalize: bool = False) -> Array:
    """Average the channels, each multiplied by its entry of `signs`, into float32 (samples,)."""
    samples = recording.samples
    if signs is not None:
        total = samples @ signs
    elif samples.shape[1] == 2:
        total = np.add(*samples.T, dtype=np.float32)
    else:
        total = samples[:, 0] if samples.shape[1] == 1 else np.einsum("sc->s", samples, dtype=np.float32)
    return _scale_samples(total, _get_full_scale(samples) * samples.shape[1], normalize)


def _get_full_scale(samples: Array) -> int:
    return 1 << 15 if samples.dtype == np.int16 else 1


def _scale_samples(samples: Array, full_scale: int, normalize: bool) -> Array:
    peak = max(float(samples.max(initial=0)), -float(samples.min(initial=0))) if normalize else 0
    return np.multiply(np.asarray(samples), 1 / (peak or full_scale), dtype=np.float32)


def correct_polarity(read: BlockReader) -> BlockReader:
    """Return a reader of the mono mix, with any cancelling channels inverted.

    The signs depend on the whole recording, so call this before any function that mixes one block at a time.
    """
    if all(block.samples.shape[1] == 1 for block in islice(read(), 1)):
        return read
    signs = find_channel_signs(read())
    return lambda: (Recording(mix_channels(block, signs)[:, None], block.sample_rate) for block in read())


def find_channel_signs(blocks: Iterable[Recording]) -> Array | None:
    """Find the sign, 1 or -1, that makes each channel add to the mix. Return None if the plain mean does not cancel."""
    remaining = iter(blocks)
    if (first := next(remaining, None)) is None or (channel_count := first.samples.shape[1]) == 1:
        return None
    products, sums, sample_count = np.zeros((channel_count, channel_count)), np.zeros(channel_count), 0
    for block in chain([first], remaining):
        for start in range(0, len(block.samples), SAMPLES_PER_CHUNK):
            chunk = np.asarray(block.samples[start : start + SAMPLES_PER_CHUNK], float)
            products += chunk.T @ chunk
            sums += np.ones(len(chunk)) @ chunk
            sample_count += len(chunk)
    covariance = products - np.outer(sums, sums) / max(1, sample_count)
    powers = covariance.diagonal()
    pair_powers = np.add.outer(powers, powers)
    pair_cancels = pair_powers + 2 * covariance < MIN_POWER_RATIO * pair_powers
    if covariance.sum() >= MIN_POWER_RATIO * powers.sum() and not np.any(
        pair_cancels & (pair_powers > MIN_PAIR_POWER * powers.max())
    ):
        return None
    signs = np.zeros(channel_count, np.float32)
    for channel in np.argsort(-powers, kind="stable"):
        signs[channel] = -1 if covariance[channel] @ signs < 0 else 1
    return signs * signs[0]


def measure_peak_and_duration(blocks: Iterable[Recording]) -> tuple[float, float]:
    """Return the peak of the mean of the channels, and the duration in seconds."""
    peak, sample_count, sample_rate = 0.0, 0, 1
    for block in blocks:
        peak = max(peak, float(np.abs(mix_channels(block)).max(initial=0)))
        sample_count, sample_rate = sample_count + len(block.samples), block.sample_rate
    return peak, sample_count / sample_rate


def resample_blocks(blocks: Iterable[Recording], sample_rate: int, peak: float, speed: float = 1) -> Iterator[Array]:
    """Yield the mean of the channels at `sample_rate`, divided by `peak` and sped up by `speed`."""
    import soxr

    stream, input_count, output_count = None, 0, 0
    for block in blocks:
        stream = stream or soxr.ResampleStream(block.sample_rate * speed, sample_rate, 1, quality="HQ")
        signal = stream.resample_chunk(mix_channels(block) / np.float32(peak or 1))
        input_count, output_count = input_count + len(block.samples), output_count + len(signal)
        yield signal
    if stream:
        length = int(-(-input_count * sample_rate // (block.sample_rate * speed)))
        yield fit_length(stream.resample_chunk(np.zeros(0, np.float32), last=True), max(0, length - output_count))
