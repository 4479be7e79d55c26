"""Checking a record for test data that reached the model."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from guitarbench.datasets.manifest import Manifest
from guitarbench.errors import GuitarbenchError, format_count, format_list
from guitarbench.predictions.identity import NameResolver
from guitarbench.predictions.record import RECORD_FILENAME, Record
from guitarbench.progress import logger

LEAKED = "LEAKED(trained-on-test-tracks)"


class RecordedFolds:
    """A record's folds as ids of one corpus."""

    def __init__(self, record: Record | None, manifest: Manifest, directory: Path) -> None:
        self.catalog, self.path = manifest.catalog, directory / RECORD_FILENAME
        self.allow_leak = bool(record and record.allow_leak)
        # The record of `assign-strings` covers only the fingering model if its input had no record.
        self.is_incomplete = bool(record and record.settings.get("unrecorded_input"))
        resolver = NameResolver(manifest)
        unknown, namesakes = set(), set()

        @cache
        def resolve_track_id(name: str) -> str | None:
            track_id, relation = resolver.resolve_name(name)
            if relation == "namesake":
                namesakes.add(name)
            elif relation == "unknown":
                unknown.add(name)
            return track_id if relation == "same" else None

        folds = record.folds if record else {}
        self.test = {name: set(filter(None, map(resolve_track_id, fold.test))) for name, fold in folds.items()}
        seen_names = {name: resolver.expand_wildcards(fold.seen) for name, fold in folds.items()}
        self.seen = {name: set(filter(None, map(resolve_track_id, names))) for name, names in seen_names.items()}
        if unknown:
            raise GuitarbenchError(
                f"{self.path} names {format_list(sorted(unknown))}, which {manifest.corpus} does not contain. "
                "Fix the ids."
            )
        if namesakes:
            logger.warning(
                f"{self.path} names tracks of another corpus with the same ids as these: "
                f"{format_list(sorted(namesakes), max_items=5)}. If they are the same recordings, the score is leaked."
            )
        self.tested = set().union(*self.test.values())

    def check_leaks(self, scored_ids: Sequence[str], *, held_out: Sequence[str]) -> str:
        """Raise on a leak. Return the signature's `leak`: the `held_out` attributes that training and test share."""
        # Any of the models may have predicted a track that no fold claims.
        unclaimed = set(scored_ids) - self.tested
        leaks, shared = [], set()
        for name, seen in self.seen.items():
            predicted_ids = self.test[name].intersection(scored_ids) | unclaimed
            if leaked := sorted(predicted_ids & seen):
                leaks.append(f"fold {name} saw {format_count(len(leaked), 'scored track')}: {format_list(leaked)}")
            shared |= self._get_attributes(predicted_ids, held_out) & self._get_attributes(seen, held_out)
        if leaks and self.allow_leak:
            return LEAKED
        if leaks:
            raise GuitarbenchError(
                "\n  ".join([f"{self.path} shows that the model saw tracks that it is tested on:", *leaks])
                + "\nTrain each fold without its test tracks; `guitarbench splits` lists them."
            )
        marks = [f"same-{attribute}" for attribute in held_out if attribute in dict(shared)]
        return "+".join([*marks, "no-record"] if unclaimed or self.is_incomplete else marks) or "none"

    def _get_attributes(self, ids: set[str], names: Sequence[str]) -> set[tuple[str, str]]:
        return {(name, value) for name in names for track_id in ids if (value := self.catalog[track_id].get(name))}
