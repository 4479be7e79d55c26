"""The one definition of "the same track" (by name) and "the same recording" (by sound)."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from guitarbench.datasets.dataset import Dataset
from guitarbench.datasets.manifest import CUSTOM_PREFIX, Manifest
from guitarbench.datasets.public.registry import PUBLIC_SETS, has_complete_catalog
from guitarbench.features.fingerprint import match_fingerprints
from guitarbench.music.track_names import TrackNames, normalize_name
from guitarbench.predictions.record import ANY_CORPUS, qualify_track_id

PAPERS_CORPUS = "guitarset"  # The only corpus for which the papers define their protocols.


class RecordingId(NamedTuple):
    """A hash of the exact samples, and an acoustic fingerprint. Either is empty if it is unavailable."""

    sample_hash: str
    fingerprint: str


@dataclass(frozen=True)
class Provenance:
    """All that reached a model: tracks as `corpus/id`, and recordings."""

    tracks: frozenset[str] = frozenset()
    recordings: frozenset[RecordingId] = frozenset()

    def is_subset(self, other: "Provenance") -> bool:
        """Compare names and sample hashes. Fingerprints are ignored, since their rounding depends on the platform."""
        hashes, other_hashes = ({recording.sample_hash for recording in item.recordings} for item in (self, other))
        return self.tracks <= other.tracks and hashes <= other_hashes

    def find_tracks(self, dataset: Dataset) -> set[str]:
        """Return the ids of `dataset` that reached the model, by name or by sound."""
        resolver = NameResolver(dataset.manifest)
        named = {track_id for track_id, relation in map(resolver.resolve_name, self.tracks) if relation == "same"}
        return named | find_recordings(identify_recordings(dataset), self.recordings)


def identify_recordings(dataset: Dataset) -> dict[str, RecordingId]:
    """Return the identity of each labelled recording of `dataset`, by track id."""
    hashes = dataset.sample_hashes
    return {name: RecordingId(hashes.get(name, ""), fingerprint) for name, fingerprint in dataset.fingerprints.items()}


def match_recordings(queries: Mapping[str, RecordingId], references: Sequence[RecordingId]) -> dict[str, set[int]]:
    """Map each key of `queries` to the indexes of the `references` that are the same recording."""
    indexes_by_hash = defaultdict(set)
    for index, reference in enumerate(references):
        if reference.sample_hash:
            indexes_by_hash[reference.sample_hash].add(index)
    matches = match_fingerprints(
        [query.fingerprint for query in queries.values()], [reference.fingerprint for reference in references]
    )
    return {
        key: indexes_by_hash[query.sample_hash].union(indexes.tolist())
        for (key, query), indexes in zip(queries.items(), matches, strict=True)
    }


def find_recordings(queries: Mapping[str, RecordingId], references: Iterable[RecordingId]) -> set[str]:
    """Return the keys of the `queries` that are among `references`."""
    return {key for key, indexes in match_recordings(queries, list(references)).items() if indexes}


class NameResolver:
    """Finds `corpus/id` names in one corpus. Matching is permissive, since a missed one would hide a leak."""

    def __init__(self, manifest: Manifest) -> None:
        self._names, self._corpus = TrackNames(manifest.catalog), normalize_name(manifest.corpus)
        self._is_released = has_complete_catalog(manifest)

    def expand_wildcards(self, names: Iterable[str]) -> Iterator[str]:
        """Replace each name such as `corpus/*` with the names that it matches and that this corpus may contain."""
        for name in names:
            source, _, pattern = name.partition("/")
            if "*" not in pattern:
                yield name
                continue
            source, pattern = normalize_name(source.strip()), normalize_name(pattern.strip()).replace("[", "[[]")
            track_ids: Iterable[str] = self._names.ids if source in (self._corpus, ANY_CORPUS) else ()
            if source == PAPERS_CORPUS != self._corpus and (get_track_ids := PUBLIC_SETS[source].get_track_ids):
                track_ids = get_track_ids()
            matches = [track_id for track_id in track_ids if fnmatchcase(normalize_name(track_id), pattern)]
            yield from [qualify_track_id(source, track_id) for track_id in matches] or [name]

    def resolve_name(self, name: str) -> tuple[str, Literal["same", "namesake", "unknown", "different"]]:
        """Return the track id, if any, and its relation to `name`.

        A `namesake` has the same id in another corpus. An `unknown` name is missing from this release.
        """
        corpus, source = self._corpus, normalize_name(name.partition("/")[0].strip())
        if not (track_id := self._names.find_id_in_path(name)):
            return "", "unknown" if source == corpus and self._is_released else "different"
        # An id of GuitarSet is the same performance in every corpus.
        if source in (corpus, ANY_CORPUS) or PAPERS_CORPUS in (corpus, source):
            return track_id, "same"
        # Public sets that both number their tracks share nothing.
        if corpus.startswith(CUSTOM_PREFIX) or source.startswith(CUSTOM_PREFIX) or not track_id.isdecimal():
            return track_id, "namesake"
        return "", "different"
