"""Recordings in any common format."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.files import handle_write_errors
from guitarbench.formats.packets import decode_packets
from guitarbench.formats.wav import Recording, check_audio_format, read_wav_blocks

# If a recording exists in several formats, the earliest in this list is used.
AUDIO_SUFFIXES = (".wav", ".flac", ".aiff", ".aif", ".m4a", ".ogg", ".opus", ".mp3", ".aac", ".mp4")
MAX_RECORDING_SECONDS = 4 * 3600
MAX_RECORDING_BYTES = 4_300_000_000  # The limit of a WAV file.
MAX_CACHED_BYTES = 1 << 26  # Decoded samples beyond this go to a temporary file.
SAMPLES_PER_BLOCK = 1 << 18


def read_recording(path: Path) -> Recording:
    if path.stat().st_size > MAX_RECORDING_BYTES:
        raise GuitarbenchError(f"{path} is over the limit of {MAX_RECORDING_BYTES:,} bytes. Cut it into parts.")
    # A bytearray grows in place, where joining blocks would hold the recording twice.
    content = bytearray()
    for block in read_recording_blocks(path, longest=MAX_RECORDING_SECONDS):
        content += block.samples.data
    samples = np.frombuffer(content, block.samples.dtype).reshape(-1, block.samples.shape[1])
    return Recording(samples, block.sample_rate)


def read_recording_blocks(path: Path, *, longest: float = np.inf) -> Iterator[Recording]:
    """Yield at least one block of a few seconds, and refuse a recording of over `longest` seconds."""
    with path.open("rb") as file:
        yield from decode_blocks(file, str(path), longest=longest)


@contextmanager
def open_recording(path: Path) -> Iterator[Callable[[], Iterator[Recording]]]:
    """Yield a function that reads the recording from its start. A compressed file is decoded only once."""
    if path.suffix.lower() == ".wav":
        yield partial(read_recording_blocks, path)
        return
    with SpooledTemporaryFile(MAX_CACHED_BYTES) as file:
        extents = []
        for block in read_recording_blocks(path):
            with handle_write_errors(Path(gettempdir())):
                extents.append((file.tell(), file.write(block.samples.tobytes())))

        def read_blocks() -> Iterator[Recording]:
            for offset, size in extents:
                file.seek(offset)
                samples = np.frombuffer(file.read(size), block.samples.dtype)
                yield Recording(samples.reshape(-1, block.samples.shape[1]), block.sample_rate)

        yield read_blocks


def decode_blocks(file: IO[bytes], location: str, *, longest: float) -> Iterator[Recording]:
    file.seek(0)
    is_wav, seconds = file.read(4) == b"RIFF", 0.0
    file.seek(0)
    for block, declared_seconds in (
        read_wav_blocks(file, SAMPLES_PER_BLOCK, location=location) if is_wav else _decode_container(file, location)
    ):
        if max(declared_seconds, seconds := seconds + block.duration) > longest:
            limit = f"{longest / 3600:g} hours" if longest > 3600 else f"{longest / 60:g} minutes"
            raise GuitarbenchError(f"{location} lasts over the limit of {limit}. Cut it into parts.")
        if block.samples.dtype.kind == "f" and not np.isfinite(block.samples.sum()):
            raise GuitarbenchError(f"{location} has samples that are not numbers. Export it again.")
        yield block
    if not seconds:
        raise GuitarbenchError(f"{location} contains no audio. Export it again.")


def _decode_container(file: IO[bytes], location: str) -> Iterator[tuple[Recording, float]]:
    """Yield each block, with the duration in seconds that the container declares."""
    import av

    # Only these containers: a playlist under an audio file's name would make FFmpeg open other files and addresses.
    options = {"format_whitelist": "flac,aiff,mov,ogg,mp3,aac,wav,w64,caf,matroska"}
    try:
        with av.open(file, "r", options=options) as container:
            stream = container.streams.audio[0]
            codec = stream.codec_context
            sample_rate, channel_count = codec.sample_rate, codec.layout.nb_channels
            check_audio_format(sample_rate, channel_count, location)
            # Lossy codecs decode to floats, but have no more than 16 bits of precision.
            is_high_precision = bool(codec.format and codec.format.bits > 16) and not codec.codec.lossy
            converter = av.AudioResampler(
                "flt" if is_high_precision else "s16", codec.layout, sample_rate, frame_size=SAMPLES_PER_BLOCK
            )
            for frame in chain(decode_packets(container, stream, location), [None]):
                for block in converter.resample(frame):
                    samples = block.to_ndarray().reshape(-1, channel_count)
                    yield Recording(samples, sample_rate), (container.duration or 0) / av.time_base
    except (av.FFmpegError, IndexError, ValueError, AttributeError) as error:
        cause = getattr(error, "strerror", None) or "it has no audio stream"
        raise GuitarbenchError(
            f"{location} cannot be read as audio ({cause}). Export it again as WAV, FLAC, MP3, OGG or M4A."
        ) from error


def encode_mp3(blocks: Iterable[Recording], *, sample_rate: int, bit_rate: int, compression_level: int) -> bytes:
    """Encode MP3 one block at a time. Stereo stays stereo, since the channels of a recording can cancel.

    `sample_rate` is that of the output. `compression_level` is from 0 to 9, which is the fastest.
    """
    import av

    with av.open(content := io.BytesIO(), "w", format="mp3") as container:
        stream, options = None, {"compression_level": str(compression_level)}
        for block in blocks:
            layout = "stereo" if block.samples.shape[1] == 2 else "mono"
            stream = stream or container.add_stream(
                "libmp3lame", sample_rate, options, layout=layout, bit_rate=bit_rate
            )
            full_scale = np.float32(32768 if block.samples.dtype.kind == "i" else 1)
            for start in range(0, len(block.samples), SAMPLES_PER_BLOCK):
                signal = block.samples[start : start + SAMPLES_PER_BLOCK] / full_scale
                signal = signal if layout == "stereo" else signal.mean(axis=1, keepdims=True)
                frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(signal.T, np.float32), "fltp", layout)
                frame.sample_rate = block.sample_rate
                container.mux(stream.encode(frame))
        container.mux(stream.encode(None) if stream else [])
    return content.getvalue()
