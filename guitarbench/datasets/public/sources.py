"""Source files, in a directory or inside a zip."""

import copy
import io
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import deflate

from guitarbench.errors import GuitarbenchError
from guitarbench.formats.recording import (
    MAX_RECORDING_BYTES,
    MAX_RECORDING_SECONDS,
    decode_blocks,
    read_recording_blocks,
)
from guitarbench.formats.wav import Recording

MAX_IN_MEMORY_BYTES = 100_000_000  # GuitarSet's largest file is a quarter of this.


@dataclass(frozen=True)
class SourceFile:
    path: Path
    size: int
    archive: zipfile.ZipFile | None = None
    member: zipfile.ZipInfo | None = None

    @property
    def name(self) -> str:
        return PurePosixPath(self.member.filename).name if self.member else self.path.name

    def __str__(self) -> str:
        return f"{self.member.filename} in {self.path}" if self.member else str(self.path)

    def compute_fingerprint(self) -> str:
        """Return the size and CRC-32, which a zip's index already has, and which unpacking preserves."""
        if self.member:
            return f"{self.size}-{self.member.CRC:08x}"
        crc = 0
        with self._convert_errors(), self.path.open("rb") as file:
            while chunk := file.read(1 << 20):
                crc = deflate.crc32(chunk, crc)
        return f"{self.size}-{crc:08x}"

    def iter_blocks(self) -> Iterator[Recording]:
        """Decode the file as audio, in blocks of a few seconds."""
        with self._convert_errors():
            if not (self.archive and self.member):
                yield from read_recording_blocks(self.path, longest=MAX_RECORDING_SECONDS)
                return
            if self.size > MAX_RECORDING_BYTES:
                raise GuitarbenchError(
                    f"{self} is over the limit of {MAX_RECORDING_BYTES:,} bytes. Split it into shorter files."
                )
            # Decoders seek, which is slow in a zip.
            with tempfile.TemporaryFile() if self.size > MAX_IN_MEMORY_BYTES else io.BytesIO(self.read_bytes()) as file:
                if self.size > MAX_IN_MEMORY_BYTES:
                    shutil.copyfileobj(self.archive.open(self.member), file)
                yield from decode_blocks(file, str(self), longest=MAX_RECORDING_SECONDS)

    def read_bytes(self) -> bytes | bytearray:
        if self.size > MAX_IN_MEMORY_BYTES:
            raise GuitarbenchError(
                f"{self} is over the limit of {MAX_IN_MEMORY_BYTES:,} bytes. Check that it is the right file."
            )
        with self._convert_errors():
            return (
                _inflate_member(self.archive, self.member) if self.archive and self.member else self.path.read_bytes()
            )

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, deflate.DeflateError) as error:
            raise GuitarbenchError(f"{self} cannot be read ({error}). Replace the file.") from error


def _inflate_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes | bytearray:
    if member.compress_type != zipfile.ZIP_DEFLATED:
        return archive.read(member)
    # libdeflate is three times as fast as zlib, so zipfile is asked for the compressed bytes as if they were stored.
    raw_member = copy.copy(member)
    raw_member.compress_type, raw_member.file_size = zipfile.ZIP_STORED, member.compress_size
    del raw_member.CRC
    content = deflate.deflate_decompress(archive.read(raw_member), member.file_size)
    if deflate.crc32(content) != member.CRC:
        raise zipfile.BadZipFile("its CRC is wrong")
    return content


def list_files(source: Path, open_archives: ExitStack) -> dict[str, SourceFile]:
    """List the files at or under `source` by POSIX path, treating each zip as a directory. Hidden files are skipped."""
    if not source.exists():
        raise GuitarbenchError(f"{source} does not exist. Set `source` to the directory that contains the dataset.")
    files = {}
    for path in sorted(source.rglob("[!.]*")) if source.is_dir() else [source]:
        stem, suffix = os.path.splitext(Path(os.path.abspath(path)).as_posix())
        if path.is_file() and suffix.lower() == ".zip":
            try:
                archive = open_archives.enter_context(zipfile.ZipFile(path))
            except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
                raise GuitarbenchError(
                    f"{path} is truncated or is not a zip ({error}). Download it again, or remove it."
                ) from error
            for member in archive.infolist():
                file = SourceFile(path, member.file_size, archive, member)
                name, suffix = os.path.splitext(member.filename)
                if not (member.is_dir() or file.name.startswith(".")):
                    files[f"{stem}/{name}{suffix.lower()}"] = file
        elif path.is_file():
            files[stem + suffix.lower()] = SourceFile(path, path.stat().st_size)
    return files
