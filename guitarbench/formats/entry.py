"""Leaderboard entries: one small file for each result."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.files import PathLike, get_resource_directory, read_versioned_struct, write_versioned_json

FORMAT_VERSION = 2
ENTRIES_DIRECTORY = "benchmarks/leaderboard"
Key = Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9-]+\Z")]
# The papers' TDR can exceed 1.
Fraction = Annotated[float, msgspec.Meta(ge=0, lt=2)]
Scores = dict[str, Fraction | None]


class ConditionScores(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An entry's scores on a degraded copy of its dataset."""

    signature: str
    mean: Scores
    seed_std: Scores = msgspec.field(default_factory=dict)


class Entry(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`kind` is `reported`, for a paper's own figures, or `verified`, for stored predictions. The id never changes."""

    id: Key
    kind: Literal["reported", "verified"]
    system: str
    source: str
    dataset: str
    audio: str
    split: str
    protocol: str
    given_tempo: bool | None
    extra_data: str
    mean: Scores
    std: Scores = msgspec.field(default_factory=dict)
    caveat: str = ""
    cite: list[Key] = msgspec.field(default_factory=list)
    code: str = ""
    signature: str = ""
    seeds: Annotated[int, msgspec.Meta(ge=1)] = 1
    seed_std: Scores = msgspec.field(default_factory=dict)
    settings: dict[str, bool] = msgspec.field(default_factory=dict)
    conditions: dict[str, ConditionScores] = msgspec.field(default_factory=dict)


def find_entry_files(extra_directory: PathLike | None = None) -> dict[str, Path]:
    """Map ids to paths: the shipped entries, and those in `extra_directory`, by default where `submit` writes."""
    if extra_directory is not None and not Path(extra_directory).is_dir():
        raise GuitarbenchError(
            f"{extra_directory} is not a directory. Set `entries` to the one that `submit` wrote to."
        )
    directories = (
        get_resource_directory(ENTRIES_DIRECTORY),
        Path(ENTRIES_DIRECTORY if extra_directory is None else extra_directory),
    )
    return {path.stem: path for directory in directories for path in sorted(directory.glob("[!.]*.json"))}


def read_entry(path: Path) -> Entry:
    entry = read_versioned_struct(path, "entry", FORMAT_VERSION, Entry)
    if entry.id != path.stem:
        raise GuitarbenchError(
            f"{path} has the id '{entry.id}'. Rename the file to {entry.id}.json, or correct the id."
        )
    return entry


def write_entry(directory: Path, entry: Entry) -> Path:
    write_versioned_json(path := directory / f"{entry.id}.json", "entry", FORMAT_VERSION, entry)
    return path


def find_entry(entry_id: str) -> Entry:
    return read_entry(get_option(find_entry_files(), entry_id, "entry"))
