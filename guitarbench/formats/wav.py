"""WAV recordings."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.files import write_bytes
from guitarbench.music.columns import Array

UNKNOWN_SIZE = 0xFFFFFFFF  # What a recorder that streams its output leaves in the header.
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 4000, 768_000  # Hz.
MAX_CHANNELS = 64


class Recording(NamedTuple):
    """`samples` is (samples, channels): int16, or float32 between -1 and 1."""

    samples: Array
    sample_rate: int

    @property
    def duration(self) -> float:
        return len(self.samples) / self.sample_rate


class SampleHash:
    """An incremental hash of a recording's samples."""

    def __init__(self) -> None:
        self.sample_count = self.crc = 0

    def add(self, block: Recording) -> Recording:
        import deflate

        self.sample_count += len(block.samples)
        self.crc = deflate.crc32(np.ascontiguousarray(block.samples).data, self.crc)
        return block

    def __str__(self) -> str:
        return f"{self.sample_count}-{self.crc:08x}"


def check_audio_format(sample_rate: int, channel_count: int, location: str) -> None:
    """Refuse a header whose values no recording has, before they size any buffer."""
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        problem = f"a sample rate of {sample_rate:,} Hz, outside {MIN_SAMPLE_RATE:,} to {MAX_SAMPLE_RATE:,} Hz"
    elif not 1 <= channel_count <= MAX_CHANNELS:
        problem = f"{channel_count:,} channels, outside 1 to {MAX_CHANNELS}"
    else:
        return
    raise GuitarbenchError(f"{location}: its header gives {problem}. Export the recording again.")


def parse_wav(content: bytes | bytearray, *, location: str) -> Recording:
    blocks = read_wav_blocks(io.BytesIO(content), -1, location=location)
    return next(blocks, (Recording(np.zeros((0, 1), np.int16), 1), 0))[0]


def read_wav_blocks(file: IO[bytes], block_length: int, *, location: str) -> Iterator[tuple[Recording, float]]:
    """Yield `block_length` samples at a time, or all for -1, with the total duration in seconds."""
    import soundfile

    # libsndfile reads a truncated file without an error.
    header, size = file.read(28), file.seek(0, io.SEEK_END)
    if header[:4] == b"RIFF" and size < (declared_size := int.from_bytes(header[4:8], "little")) < UNKNOWN_SIZE:
        raise GuitarbenchError(
            f"{location} is truncated: it ends at byte {size:,} of {declared_size + 8:,}. Get the file again."
        )
    # libsndfile rejects a sample rate of 0 or 2,000 channels itself, with a message that does not name the value.
    if header[8:16] == b"WAVEfmt " and len(header) == 28:
        check_audio_format(int.from_bytes(header[24:], "little"), int.from_bytes(header[22:24], "little"), location)
    file.seek(0)
    try:
        with soundfile.SoundFile(file) as reader:
            check_audio_format(reader.samplerate, reader.channels, location)
            dtype = "int16" if reader.subtype == "PCM_16" else "float32"
            while len(block := reader.read(block_length, dtype, always_2d=True)):
                yield Recording(block, reader.samplerate), reader.frames / reader.samplerate
    except soundfile.LibsndfileError as error:
        raise GuitarbenchError(f"{location} cannot be read as WAV: {error.error_string} Get the file again.") from error


def write_wav(path: Path, recording: Recording) -> None:
    """Write 16-bit PCM."""
    import soundfile

    soundfile.write(content := io.BytesIO(), *recording, format="WAV", subtype="PCM_16")
    write_bytes(path, content.getvalue())
