"""`dataset.json`: the contents of a prepared dataset. Each `field(name=...)` is a stored key."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from msgspec import Struct, field, structs

from guitarbench.files import read_versioned_struct, write_versioned_json

FORMAT_VERSION = 2
MANIFEST_FILENAME = "dataset.json"
CUSTOM_PREFIX = "own-"
CONDITION_PATTERN = re.compile(r"\+([a-z]+)-v\d+-seed\d+")


class StoredFile(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An immutable file made from the source file whose fingerprint is `source`. A new source gives a new name."""

    name: str = field(name="name")
    source: str = field(name="source")
    size: int = field(name="size")
    duration: float = field(name="duration")
    modified: bool = field(name="modified", default=False)  # The source differs from the official release's.


class StoredLabels(StoredFile, frozen=True, kw_only=True):
    """For a user's track, `timing` is `written`, `aligned` or `corrected`, and `music_hashes` identify its score."""

    digest: str = field(name="digest")
    timing: str | None = field(name="timing", default=None)
    confidence: float | None = field(name="confidence", default=None)
    accepted_rejection: str | None = field(name="accepted_fault", default=None)
    music_hashes: str | None = field(name="music", default=None)

    @property
    def path(self) -> str:
        return f"labels/{self.name}.safetensors"


class StoredAudio(StoredFile, frozen=True, kw_only=True):
    """A recording, or the precomputed features named `ready_features` if the source had no audio."""

    sample_rate: int = field(name="sample_rate")
    channels: int = field(name="channels")
    ready_features: str | None = field(name="ready", default=None)
    file_name: str | None = field(name="file", default=None)  # Of a user's recording.
    sample_hash: str | None = field(name="sound", default=None)  # In a degraded copy, that of the original.
    original_fingerprint: str | None = field(name="original_fingerprint", default=None)  # In a degraded copy.

    @property
    def path(self) -> str:
        return f"ready/{self.name}.npy" if self.ready_features else f"audio/{self.name}.npy"

    def get_features_path(self, feature_name: str) -> str:
        # Version 2 of the multichannel mix corrects polarity, so caches of the plain mean are not reused.
        directory = feature_name if self.channels == 1 else f"{feature_name}-mix2"
        return self.path if self.ready_features else f"features/{directory}/{self.name}.npy"


class StoredTake(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The inputs of the last build of a user's track. Paths are relative to the dataset's directory."""

    score: str = field(name="score")
    recording: str | None = field(name="recording", default=None)
    settings: dict[str, Any] = field(name="settings")
    attributes: dict[str, str] = field(name="attributes")
    input_hash: str = field(name="input_hash")  # Covers the files and settings, but not the version of the readers.


class Rejection(Struct, frozen=True):
    source: str = field(name="source")
    reason: str = field(name="fault")
    file_name: str = field(name="file", default="")


class Manifest(Struct):
    """`catalog` has the attributes of every track in the corpus, present or not, so that folds never change.

    In a user's dataset, `origin` is a hash of the source path, to which `audio_path` and `sheet_path` are relative.
    `unedited_hashes` identify exports that were passed unchanged as corrections. `rejected_audio` has the recordings
    of the tracks that a rebuild rejected.
    """

    corpus: str = field(name="corpus")
    catalog: dict[str, dict[str, str]] = field(name="catalog")
    release: str | None = field(name="release", default=None)
    audio_source: str | None = field(name="audio_source", default=None)
    synthetic: bool = field(name="synthetic", default=False)
    frame_labels: bool = field(name="frame_labels", default=False)
    default_split: str = field(name="default_split", default="players")
    origin: str | None = field(name="origin", default=None)
    audio_path: str | None = field(name="audio_place", default=None)
    sheet_path: str | None = field(name="sheet_path", default=None)
    samples_path: str | None = field(name="samples_path", default=None)  # Relative to the dataset.
    unedited_hashes: list[str] = field(name="unedited", default_factory=list)
    rejected: dict[str, Rejection] = field(name="rejected", default_factory=dict)
    labels: dict[str, StoredLabels] = field(name="labels", default_factory=dict)
    audio: dict[str, StoredAudio] = field(name="audio", default_factory=dict)
    rejected_audio: dict[str, StoredAudio] = field(name="rejected_audio", default_factory=dict)
    takes: dict[str, StoredTake] = field(name="takes", default_factory=dict)

    def get_recording(self, track_id: str) -> StoredAudio | None:
        return self.audio.get(track_id) or self.rejected_audio.get(track_id)

    def list_recordings(self) -> list[StoredAudio]:
        return [*self.audio.values(), *self.rejected_audio.values()]

    def remove_track(self, track_id: str) -> None:
        for table in (self.catalog, self.labels, self.audio):
            table.pop(track_id, None)

    @classmethod
    def read(cls, directory: Path) -> Self:
        return read_versioned_struct(directory / MANIFEST_FILENAME, "dataset", FORMAT_VERSION, cls)

    def write(self, directory: Path) -> None:
        # Threads add files in any order, and equal datasets must have equal manifests.
        ordered = structs.replace(
            self, labels=dict(sorted(self.labels.items())), audio=dict(sorted(self.audio.items()))
        )
        write_versioned_json(directory / MANIFEST_FILENAME, "dataset", FORMAT_VERSION, ordered)


def format_audio_source(original_source: str, condition: str, version: int, seed: int) -> str:
    return f"{original_source}+{condition}-v{version}-seed{seed}"


def parse_audio_source(text: str) -> tuple[str, str | None]:
    """Split an audio source such as `mic+phone-v1-seed0` into the original source and the condition, if any."""
    return CONDITION_PATTERN.sub("", text), "+".join(CONDITION_PATTERN.findall(text)) or None


def make_stored_name(track_id: str, source: str) -> str:
    """Make a file name that is readable, valid on every system, and unique to the track and source."""
    digest = hashlib.sha256(f"{track_id}\n{source}".encode(errors="replace")).hexdigest()[:12]
    return f"{re.sub(r'[^A-Za-z0-9_#-]', '_', track_id)[:80]}.{digest}"


def make_relative_path(path: Path, base_directory: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), base_directory.resolve())).as_posix()
    except ValueError:  # Windows has no relative path between drives.
        return path.resolve().as_posix()


def hash_files(files: Sequence[Path], *metadata: object) -> str:
    """Hash the content of `files` and the `repr` of `metadata`."""
    digest = hashlib.sha256(repr(metadata).encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
