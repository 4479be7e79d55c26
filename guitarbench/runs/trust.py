"""The user's list of model files that may be executed: an empty file named after the SHA-256 of each."""

import hashlib
from pathlib import Path

from guitarbench.files import get_data_directory, write_bytes


def hash_code(code: bytes) -> str:
    return hashlib.sha256(code).hexdigest()


def is_trusted(code: bytes) -> bool:
    return _get_marker_path(code).is_file()


def add_trusted_code(code: bytes) -> None:
    if not is_trusted(code):
        write_bytes(_get_marker_path(code), b"")


def _get_marker_path(code: bytes) -> Path:
    return get_data_directory() / ".trusted-code" / hash_code(code)
