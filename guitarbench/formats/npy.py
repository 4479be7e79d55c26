"""NumPy's array files. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from tokenize import TokenError

import numpy as np

from guitarbench.errors import GuitarbenchError, format_list
from guitarbench.files import open_atomic
from guitarbench.music.columns import Array

MAX_ARRAY_BYTES = 2_000_000_000  # Unpacked. Ten hours of float32 class probabilities take 800 MB.
UNNAMED_ARRAY = "arr_0"


def read_arrays(path: Path, names: Collection[str]) -> dict[str, Array]:
    """Read the arrays of an .npz that are in `names`. The array of an .npy is named `arr_0`."""
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".npy":
                return {UNNAMED_ARRAY: np.lib.format.read_array(file)}
            with zipfile.ZipFile(file) as archive:
                members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
                if members.keys().isdisjoint(names):
                    raise GuitarbenchError(
                        f"{path} has no array that can be used; it contains: {format_list(members) or 'nothing'}. "
                        f"Call it '{next(iter(names))}'."
                    )
                if any(member.file_size > MAX_ARRAY_BYTES for member in members.values()):
                    raise ValueError(f"an array unpacks to over the limit of {MAX_ARRAY_BYTES:,} bytes")
                return {
                    name: np.lib.format.read_array(archive.open(members[name])) for name in names if name in members
                }
    except (ValueError, EOFError, MemoryError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it contains pickled objects, which are never loaded" if "allow_pickle" in str(error) else error
        raise GuitarbenchError(
            f"{path} cannot be read: {cause}. Save plain arrays of numbers with numpy.savez."
        ) from error


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    with open_atomic(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
