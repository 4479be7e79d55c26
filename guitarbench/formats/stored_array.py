"""The audio and features of a prepared dataset: an .npy file followed by a checksum, which NumPy ignores."""

import io
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from guitarbench.files import open_atomic
from guitarbench.formats.stored_track import make_corrupt_file_error
from guitarbench.music.columns import Array

HEADER_BYTES = 128  # NumPy leaves room in it for the first axis to grow.
CHUNK_BYTES = 1 << 20
WORD = np.dtype("<u8")


def write_array(path: Path, blocks: Iterable[Array]) -> tuple[int, ...]:
    """Write blocks of rows as one array, and return its shape."""
    row_count, checksum, remainder = 0, 0, b""
    with open_atomic(path) as file:
        file.seek(HEADER_BYTES)
        for block in map(np.ascontiguousarray, blocks):
            content = block.reshape(-1).view(np.uint8)
            file.write(content.data)
            # A block may end inside a word.
            fill = min(-len(remainder) % WORD.itemsize, len(content))
            aligned_end = fill + (len(content) - fill) // WORD.itemsize * WORD.itemsize
            remainder += content[:fill].tobytes()
            if len(remainder) % WORD.itemsize == 0:
                checksum += _sum_words(remainder) + _sum_words(content[fill:aligned_end].data)
                remainder = content[aligned_end:].tobytes()
            row_count += len(block)
        shape, padding = (row_count, *block.shape[1:]), bytes(-len(remainder) % WORD.itemsize)
        header_fields = np.lib.format.header_data_from_array_1_0(block) | {"shape": shape, "fortran_order": False}
        np.lib.format.write_array_header_1_0(header := io.BytesIO(), header_fields)
        # The last word brings the sum of all the file's words to zero.
        checksum += _sum_words(remainder + padding) + _sum_words(header.getvalue())
        file.write(padding + (-checksum % 2**64).to_bytes(WORD.itemsize, "little"))
        file.seek(0)
        file.write(header.getvalue())
    return shape


def open_array(path: Path) -> Array:
    """Memory-map an array. Its checksum is verified when a process first opens it."""
    try:
        status = path.stat()
        _verify_checksum(path, status.st_ino, status.st_size, status.st_mtime_ns)
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise make_corrupt_file_error(path, error) from error


def read_array_blocks(path: Path, row_count: int) -> Iterator[Array]:
    """Yield blocks of `row_count` rows. Each has its own mapping, so that consumed blocks use no memory."""
    for start in range(0, max(1, len(open_array(path))), row_count):
        yield np.load(path, mmap_mode="r")[start : start + row_count]


@lru_cache(1 << 14)
def _verify_checksum(path: Path, *_version: int) -> None:
    with path.open("rb", buffering=0) as file:
        if sum(map(_sum_words, _iter_chunks(file))) % 2**64:
            raise ValueError("its checksum is wrong")


def _iter_chunks(file: BinaryIO) -> Iterator[memoryview]:
    buffer = memoryview(bytearray(CHUNK_BYTES))
    while count := file.readinto(buffer):  # type: ignore[attr-defined]
        yield buffer[:count]


def _sum_words(content: bytes | memoryview) -> int:
    return int(np.frombuffer(content, WORD).sum(dtype=np.uint64))
