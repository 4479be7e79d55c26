"""File plumbing: atomic writes, locked output directories, text decoding and versioned JSON."""

import codecs
import itertools
import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from guitarbench.errors import GuitarbenchError

PathLike = str | os.PathLike[str]
LOCK_FILE = ".lock"
# Matches the names from `make_temporary_name` only. Other hidden `.tmp` files belong to the user.
TEMPORARY_PATTERN = f".{'[0-9a-f]' * 16}.tmp"
# UTF-32's little-endian mark starts with UTF-16's, so it is tested first.
BOM_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


@contextmanager
def handle_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` to a `CannotWriteError` that names `path`."""
    try:
        yield
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror or error}. Free some space or choose another directory."
        raise CannotWriteError(message) from error


class CannotWriteError(GuitarbenchError):
    """The disk is full or read-only, so the remaining files would fail too."""


def make_temporary_name() -> str:
    return f".{os.urandom(8).hex()}.tmp"


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block succeeds."""
    temporary = path.with_name(make_temporary_name())
    with handle_write_errors(path):
        try:
            if not path.parent.is_dir():  # A `mkdir` that fails is slower than this test.
                path.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as file:
                yield file
            temporary.replace(path)
        except BaseException:
            with suppress(OSError):
                temporary.unlink()
            raise


def write_bytes(path: Path, content: bytes) -> None:
    with open_atomic(path) as file:
        file.write(content)


def write_versioned_json(path: Path, kind: str, version: int, content: Any) -> None:
    """Write `content`, a dict or a `msgspec.Struct`, as JSON with the keys `format` and `format_version` first."""
    import msgspec

    fields = content if isinstance(content, dict) else msgspec.to_builtins(content)
    document = {"format": f"guitarbench-{kind}", "format_version": version, **fields}
    with open_atomic(path) as file:
        file.write(json.dumps(document, indent=1, allow_nan=False, default=msgspec.to_builtins).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def decode_text(content: bytes | bytearray, location: object) -> str:
    """Decode `content` by its byte-order mark, else as strict UTF-8. Errors name `location`."""
    encoding = next((name for marks, name in BOM_ENCODINGS if content.startswith(marks)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in content[:4096]:
        raise GuitarbenchError(
            f"{location} contains NUL bytes: it is UTF-16 or UTF-32 with no byte-order mark, or not text. "
            "Save the file with the UTF-8 encoding."
        )
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise GuitarbenchError(
            f"{location}, line {line_number}: byte 0x{error.object[error.start]:02x} is not valid "
            f"{encoding.removesuffix('-sig').upper()}. Save the file with the UTF-8 encoding."
        ) from error


def read_text(path: Path) -> str:
    return decode_text(path.read_bytes(), path)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise GuitarbenchError(f"{path} is not valid JSON: {error}. Fix or restore the file.") from error
    if not isinstance(content, dict):
        raise GuitarbenchError(f"{path} must contain one JSON object, {{...}}. Fix or restore the file.")
    return content


def convert_content[T](content: object, schema: type[T], location: object) -> T:
    """Validate decoded JSON or TOML against `schema`. An error names `location`, the key and the expected type."""
    import msgspec

    try:
        return msgspec.convert(content, schema)
    except msgspec.ValidationError as error:
        raise GuitarbenchError(f"{location}: {error}. Fix or restore the file; see docs/formats.md.") from error


def read_versioned_json(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read the fields that `write_versioned_json` wrote, and reject a format newer than `version`."""
    content = read_json(path)
    stored_version = content.pop("format_version", None)
    if content.pop("format", None) != f"guitarbench-{kind}" or not isinstance(stored_version, int):
        raise GuitarbenchError(
            f'{path} is not a guitarbench {kind}: it needs "format": "guitarbench-{kind}" and '
            f'"format_version": {version}. See docs/formats.md.'
        )
    if stored_version > version:
        raise GuitarbenchError(
            f"{path} has {kind} format {stored_version}, and this guitarbench reads up to {version}. "
            "Upgrade guitarbench."
        )
    return content


def read_versioned_struct[T](path: Path, kind: str, version: int, schema: type[T]) -> T:
    return convert_content(read_versioned_json(path, kind, version), schema, path)


def get_data_directory() -> Path:
    """Return the directory of the named datasets: `GUITARBENCH_HOME`, or else `~/.guitarbench`."""
    return Path(os.environ.get("GUITARBENCH_HOME") or "~/.guitarbench").expanduser()


def get_resource_directory(name: str) -> Path:
    """Return a bundled data directory, which is inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def is_empty_directory(directory: Path) -> bool:
    """Return whether `directory` is missing or contains only hidden files, such as the system creates."""
    return not directory.exists() or (directory.is_dir() and all(path.name[0] == "." for path in directory.iterdir()))


@contextmanager
def stage_directory(directory: Path) -> Iterator[Path]:
    """Yield a staging directory whose files are moved into `directory` once all are written.

    Existing directories are merged, so only a file at the same relative path as a staged file is replaced.
    """
    staging = directory / make_temporary_name()
    try:
        yield staging
        with handle_write_errors(directory):
            for source, destination in list(_plan_moves(staging, directory)):
                source.replace(destination)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _plan_moves(source_directory: Path, destination_directory: Path) -> Iterator[tuple[Path, Path]]:
    for source in sorted(source_directory.glob("*")):
        destination = destination_directory / source.name
        if os.path.lexists(destination) and source.is_dir() != destination.is_dir():
            expected_type = "directory" if source.is_dir() else "file"
            raise GuitarbenchError(f"{destination} exists and is not a {expected_type}. Rename it, or change `out`.")
        if destination.is_dir():
            yield from _plan_moves(source, destination)
        else:
            yield source, destination


@contextmanager
def publish_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a staging directory that one rename turns into `output_directory`, which must be new or empty.

    A directory that cannot be replaced (the working directory, a mount point, one with hidden files) is filled
    entry by entry instead. If that is interrupted, the next call rolls it back.
    """
    target = output_directory.resolve()
    is_in_place = target.is_dir() and (
        target == Path.cwd() or target.is_mount() or any(target.iterdir()) or not os.access(target.parent, os.W_OK)
    )
    # The name is deterministic, so that concurrent calls share one lock and a repeat finds a killed call's files.
    workspace = (target if is_in_place else target.parent) / f".{zlib.crc32(os.fsencode(target.name)):08x}.staging"
    staging, rollback_log = workspace / make_temporary_name(), workspace / "rollback.json"
    if not rollback_log.exists():
        _check_empty_directory(output_directory)
    with lock_directory(workspace, reported_path=output_directory):
        try:
            _roll_back(rollback_log, target)
            _check_empty_directory(output_directory)
            with handle_write_errors(output_directory):
                staging.mkdir()
            yield staging
            _check_empty_directory(output_directory)
            with handle_write_errors(output_directory):
                if is_in_place:
                    staged_paths = [str(path.relative_to(staging)) for path in staging.rglob("*")]
                    write_bytes(rollback_log, json.dumps({"paths": staged_paths}).encode())
                    for source, destination in list(_plan_moves(staging, target)):
                        source.replace(destination)
                    rollback_log.unlink()
                else:
                    if target.exists():
                        shutil.copymode(target, staging)
                        target.rmdir()  # Windows cannot rename onto an empty directory.
                    staging.replace(target)
        finally:
            _roll_back(rollback_log, target)
            _remove_temporary_files(workspace)
            with suppress(OSError):
                workspace.rmdir()


def _roll_back(rollback_log: Path, directory: Path) -> None:
    if rollback_log.exists():
        for relative_path in sorted(read_json(rollback_log)["paths"], reverse=True):
            path = directory / relative_path
            with suppress(OSError):  # Not moved yet, or a directory that now contains other files.
                path.rmdir() if path.is_dir() else path.unlink()
        rollback_log.unlink()


def _remove_temporary_files(directory: Path) -> None:
    """Remove the staging directories and the lock file of `directory`. The caller holds the lock."""
    for leftover in directory.glob(TEMPORARY_PATTERN):
        shutil.rmtree(leftover, ignore_errors=True)
    with suppress(OSError):
        (directory / LOCK_FILE).unlink()


@contextmanager
def lock_directory(directory: Path, *, reported_path: Path | None = None) -> Iterator[None]:
    """Create `directory` and lock it against other commands. The lock is released if the process is killed."""
    from filelock import FileLock, Timeout

    lock_path, reported_path = directory / LOCK_FILE, reported_path or directory
    lock = FileLock(lock_path, timeout=0)
    with handle_write_errors(reported_path):
        directory.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            if lock_path.stat().st_size:  # Acquiring the lock would truncate it.
                raise GuitarbenchError(f"{lock_path} belongs to another program. Rename it, or change `out`.")
        try:
            lock.acquire()
        except Timeout:
            raise GuitarbenchError(f"Another command is writing {reported_path}. Wait for it to finish.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def claim_directory(out: PathLike | None, default: Path) -> Iterator[Path]:
    """Yield a locked output directory: `out`, which must be new or empty, or a unique name from `default` if None."""
    directory = create_unique_directory(default) if out is None else Path(out).expanduser()
    is_new = out is None or not directory.exists()
    _check_empty_directory(directory)
    with lock_directory(directory):
        _check_empty_directory(directory)
        try:
            yield directory
        finally:
            _remove_temporary_files(directory)
            with suppress(OSError):
                if is_new:
                    directory.rmdir()  # Only if nothing was written.


def _check_empty_directory(directory: Path) -> None:
    if not is_empty_directory(directory):
        raise GuitarbenchError(f"{directory} is already in use. Set `out` to a new or empty directory.")


def create_unique_directory(default: Path) -> Path:
    """Create the first unused directory of `default`, `default-2` and so on."""
    for number in itertools.count(1):
        directory = default if number == 1 else default.with_name(f"{default.name}-{number}")
        # `mkdir` is atomic, so concurrent commands get different directories.
        with handle_write_errors(directory), suppress(FileExistsError):
            directory.mkdir(parents=True)
            break
    return directory
