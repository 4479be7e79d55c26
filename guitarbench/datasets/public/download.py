"""Resumable, checksummed downloads, and the download of selected members of a remote zip."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pooch
import requests
from filelock import FileLock
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from guitarbench.errors import GuitarbenchError
from guitarbench.files import handle_write_errors, open_atomic
from guitarbench.progress import logger, track_progress
from guitarbench.version import __version__

TIMEOUT_SECONDS = 60
CHUNK_BYTES = 1 << 16
RETRY = Retry(
    total=5,
    connect=1,  # An offline machine should fail quickly.
    status_forcelist=[429, *range(500, 600)],
    backoff_factor=1,
    retry_after_max=300,
    raise_on_status=False,
)
MANUAL_DOWNLOAD_HINT = "download the file manually and pass its directory as `source`"


def download_file(url: str, path: Path, *, md5: str, size: int) -> Path:
    """Download `url` to `path`, unless `path` already has the checksum `md5`."""
    partial_path = path.with_name(f".{path.name}.part")

    def fetch_file(_url: str, destination: str, _pooch: object) -> None:
        Path(destination).unlink(missing_ok=True)  # pooch's placeholder, which a kill would leave behind.
        _resume_download(url, partial_path, size)
        partial_path.replace(destination)

    with handle_write_errors(path), ExitStack() as stack:
        stack.callback(pooch.get_logger().setLevel, pooch.get_logger().level)
        pooch.get_logger().setLevel("WARNING")
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            # A partial file from an earlier run may be corrupt, so a checksum mismatch then restarts the download.
            for may_restart in (partial_path.exists(), False):
                try:
                    pooch.retrieve(url, f"md5:{md5}", path.name, path.parent, downloader=fetch_file)  # type: ignore[arg-type]
                    break
                except ValueError as error:
                    if not may_restart:
                        raise GuitarbenchError(
                            f"{url} did not have the checksum {md5}, and was deleted. Run the command again; if the "
                            f"error persists, {MANUAL_DOWNLOAD_HINT}."
                        ) from error
    return path


def download_zip_members(url: str, path: Path, *, size: int, suffix: str) -> Path:
    """Copy the members of the zip at `url` whose names end in `suffix` to a zip at `path`, by range requests.

    The archive's MD5 cannot be verified without all of it, so each member is verified by its CRC-32.
    """
    if zipfile.is_zipfile(path):
        return path
    logger.info(f"Downloading the {suffix} members of {url}")
    with open_atomic(path) as file, zipfile.ZipFile(file, "w") as output, _open_session() as session:
        try:
            with zipfile.ZipFile(io.BufferedReader(_RemoteFile(session, url, size), CHUNK_BYTES)) as archive:
                for member in archive.infolist():
                    if member.filename.lower().endswith(suffix):
                        output.writestr(member.filename, archive.read(member))
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise GuitarbenchError(
                f"{url} cannot be read as a zip ({error}). Run the command again, or {MANUAL_DOWNLOAD_HINT}."
            ) from error
    return path


class _RemoteFile(io.RawIOBase):
    def __init__(self, session: requests.Session, url: str, size: int) -> None:
        self.session, self.url, self.size, self.position = session, url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position

    def readinto(self, buffer: Any) -> int:
        if (stop := min(self.position + len(buffer), self.size)) <= self.position:
            return 0
        headers = {"Range": f"bytes={self.position}-{stop - 1}"}
        # Errors are converted here, because zipfile would report them as a corrupt archive.
        with _convert_errors(self.url), _send_request(self.session, self.url, headers) as response:
            if response.status_code != requests.codes.partial_content:
                raise GuitarbenchError(
                    f"{self.url} contains both labels and audio, and its server ignores range requests. "
                    f"Omit `audio='none'`, or {MANUAL_DOWNLOAD_HINT}."
                )
            content = response.content[: len(buffer)]
        buffer[: len(content)] = content
        self.position += len(content)
        return len(content)


def _open_session() -> requests.Session:
    session = requests.Session()
    session.headers["User-Agent"] = f"guitarbench/{__version__}"
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=RETRY))
    return session


def _send_request(session: requests.Session, url: str, headers: dict[str, str]) -> requests.Response:
    response = session.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)
    response.raise_for_status()
    return response


def _resume_download(url: str, partial_path: Path, size: int) -> None:
    offset = partial_path.stat().st_size if partial_path.exists() else 0
    headers = {"Range": f"bytes={offset}-"} if 0 < offset < size else {}
    with _convert_errors(url), _open_session() as session, _send_request(session, url, headers) as response:
        offset = offset if response.status_code == requests.codes.partial_content else 0
        logger.info(f"Downloading {url}: {(size - offset) / 1e6:,.0f} MB remaining")
        with (
            partial_path.open("ab" if offset else "wb") as file,
            track_progress("Downloading", size - offset) as advance,
        ):
            for chunk in response.iter_content(CHUNK_BYTES):
                advance(file.write(chunk))


@contextmanager
def _convert_errors(url: str) -> Iterator[None]:
    try:
        yield
    except requests.RequestException as error:
        cause = str(error)
        if isinstance(error, requests.HTTPError) and error.response is not None:
            cause = f"the server answered {error.response.status_code}"
        elif isinstance(error, requests.exceptions.ChunkedEncodingError):
            cause = "the transfer was interrupted"
        elif isinstance(error, requests.ConnectionError | requests.Timeout):
            cause = "no connection"
        raise GuitarbenchError(
            f"The download of {url} failed ({cause}). Run the command again to resume it, or {MANUAL_DOWNLOAD_HINT}."
        ) from error
