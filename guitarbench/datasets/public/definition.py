"""The declaration of a dataset, which each module in `sets/` provides."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from guitarbench.errors import GuitarbenchError

if TYPE_CHECKING:
    from guitarbench.datasets.public.sources import SourceFile
    from guitarbench.music.track import Track

EXCLUDED = {"part": "excluded"}  # The attributes of a track that an earlier release stored, and that no split uses.

TEST_SPLIT = "test_split"  # The attribute that names the test-only split of a track.

# Aliases are evaluated lazily, so a dataset module can use them without importing NumPy.
type Labels = Track
type Files = Mapping[str, SourceFile]  # By POSIX path, in which a zip counts as a directory.


class Download(NamedTuple):
    name: str
    size: int
    md5: str
    contents: str = "all"  # "annotation", the name of one audio source, or "all" for a zip of labels and audio.


class Item(NamedTuple):
    id: str
    labels: "SourceFile | None"
    audio: "SourceFile | None"


@dataclass(frozen=True, kw_only=True)
class PublicSet:
    """A dataset that `prepare` reads. docs/datasets.md describes each field."""

    corpus: str
    title: str
    description: str
    layout: str
    audio: Sequence[str]
    find_items: Callable[[Files, str], Iterable[Item]]
    read_labels: Callable[[str, bytes | bytearray, str], Labels]
    get_attributes: Callable[[str, str], dict[str, str]]
    get_track_ids: Callable[[], Iterable[str]] | None = None
    has_all_ids: bool = True
    split: str = "official"
    other_splits: tuple[str, ...] = ()
    techniques: tuple[str, ...] = ()
    licence: str = ""
    caveat: str = ""
    bibtex: str = ""
    release: str | None = None
    get_checksums: Callable[[str], Mapping[str, str]] | None = None
    zenodo: int | None = None
    downloads: Sequence[Download] = ()
    label_suffix: str = ".jams"
    label_version: int = 1
    source_patterns: Mapping[str, Sequence[str]] | None = None
    mirdata_name: str | None = None
    is_user_data: bool = False

    @property
    def citation(self) -> str:
        """The key of `bibtex`."""
        return self.bibtex.partition("{")[2].partition(",")[0]

    @property
    def url(self) -> str:
        return f"https://zenodo.org/record/{self.zenodo}/files"


def match_files(files: Files, pattern: str, id_template: str = r"\1") -> "dict[str, SourceFile]":
    """Select the files whose paths end in `pattern`, keyed by the expansion of `id_template`.

    A track may be present twice, zipped and unpacked, but not as two different files.
    """
    compiled, matches = re.compile(f"(?:.*/)?{pattern}"), dict[str, "SourceFile"]()
    for path, file in files.items():
        if match := compiled.fullmatch(path):
            track_id = match.expand(id_template)
            if track_id in matches and matches[track_id].compute_fingerprint() != file.compute_fingerprint():
                raise GuitarbenchError(f"{matches[track_id]} and {file} are both the track {track_id}. Remove one.")
            matches[track_id] = file
    return matches


def pair_files(labels: Files, recordings: Files, track_ids: Iterable[str]) -> list[Item]:
    """Make an item for each of `track_ids` that has labels or a recording."""
    return [Item(key, labels.get(key), recordings.get(key)) for key in track_ids if key in labels or key in recordings]
