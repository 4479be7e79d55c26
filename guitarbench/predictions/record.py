"""`record.json`: what produced a directory of predictions, and every track that each fold's model has seen."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec

from guitarbench.datasets.manifest import CONDITION_PATTERN, parse_audio_source
from guitarbench.files import convert_content, read_versioned_json, write_versioned_json
from guitarbench.music.fretboard import MAX_CAPO, MAX_FRET, Tuning
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace

FORMAT_VERSION = 2
VERSION_2_DEFAULTS = {"files": (), "max_fret": DEFAULT_LABEL_SPACE.max_fret}
RECORD_FILENAME = "record.json"
ANY_CORPUS = "*"  # The corpus of a recording that is known only by its name.


class FoldRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Tracks are named `corpus/id`, so renaming or copying a dataset hides nothing."""

    test: tuple[str, ...]
    seen: tuple[str, ...]

    def __post_init__(self) -> None:
        if name := next((name for name in (*self.test, *self.seen) if "/" not in name), None):
            raise ValueError(f"'{name}' is named without its corpus, as in 'guitarset/{name}'")


@dataclass(frozen=True)
class Record:
    """`data` lists where to search for the dataset: names, or paths relative to the record's directory.

    `files` lists the relative paths that `transcribe` wrote. Without `tuning`, frets count in each track's tuning.
    """

    model: str
    folds: Mapping[str, FoldRecord]
    audio_source: str | None = None
    tuning: Tuning | None = None
    max_fret: int = DEFAULT_LABEL_SPACE.max_fret
    data: tuple[str, ...] = ()
    split: str | None = None
    seed: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    model_fold: str | None = None
    allow_leak: bool = False
    files: tuple[str, ...] = ()

    @property
    def label_space(self) -> LabelSpace | None:
        return LabelSpace(self.tuning, self.max_fret) if self.tuning else None


class _StoredTuning(msgspec.Struct, forbid_unknown_fields=True):
    strings: Annotated[tuple[Annotated[int, msgspec.Meta(gt=0, lt=128)], ...], msgspec.Meta(min_length=1)]
    capo: Annotated[int, msgspec.Meta(ge=0, le=MAX_CAPO)] | None = 0


class _StoredRecord(msgspec.Struct, forbid_unknown_fields=True):
    """The stored format: each field name is a JSON key."""

    model: str
    folds: dict[str, FoldRecord]
    audio_source: str | None = None
    tuning: _StoredTuning | None = None
    max_fret: Annotated[int, msgspec.Meta(gt=0, le=MAX_FRET)] = DEFAULT_LABEL_SPACE.max_fret
    data: tuple[str, ...] = ()
    split: str | None = None
    seed: int | None = None
    settings: dict[str, Any] = {}
    model_fold: str | None = None
    allow_leak: bool = False
    files: tuple[str, ...] = ()


def qualify_track_id(corpus: str, track_id: str) -> str:
    return f"{corpus}/{track_id}"


def add_condition(audio_source: str, dataset_source: str | None) -> str:
    """Append the condition of a degraded dataset to `audio_source`, unless that names one already."""
    if not dataset_source or parse_audio_source(audio_source)[1]:
        return audio_source
    return audio_source + "".join(match[0] for match in CONDITION_PATTERN.finditer(dataset_source))


def write_record(directory: Path, record: Record) -> None:
    """Write format version 1, which earlier releases read, unless the record needs a key of version 2."""
    tuning: Any = record.tuning and _StoredTuning(record.tuning.strings, record.tuning.capo)
    content = msgspec.structs.asdict(_StoredRecord(**vars(record) | {"tuning": tuning}))
    content = {key: value for key, value in content.items() if (key, value) not in VERSION_2_DEFAULTS.items()}
    version = FORMAT_VERSION if content.keys() & VERSION_2_DEFAULTS else 1
    write_versioned_json(directory / RECORD_FILENAME, "record", version, content)


def read_record(directory: Path) -> Record | None:
    """Read the directory's record, if it has one. A null value is the same as an absent key."""
    if not (path := directory / RECORD_FILENAME).is_file():
        return None
    content = read_versioned_json(path, "record", FORMAT_VERSION)
    stored = convert_content({key: value for key, value in content.items() if value is not None}, _StoredRecord, path)
    tuning: Any = stored.tuning and Tuning(stored.tuning.strings, stored.tuning.capo or 0)
    return Record(**msgspec.structs.asdict(stored) | {"tuning": tuning})
