"""A run on disk: `run.json`, which is all that a job needs, and a directory for each fold."""

import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct, field

from guitarbench.datasets.dataset import Dataset, find_dataset
from guitarbench.errors import GuitarbenchError, format_list, get_option
from guitarbench.features.fingerprint import FINGERPRINT_PATTERN
from guitarbench.files import PathLike, read_json, read_versioned_json, write_bytes, write_versioned_json
from guitarbench.formats.run_files import (
    FINISHED_FILENAME,
    LOSSES_FILENAME,
    PREDICTIONS_DIRECTORY,
    RUN_FILENAME,
    USER_MODEL_FILENAME,
    WEIGHTS_FILENAME,
    read_losses,
)
from guitarbench.music.label_space import LabelSpace
from guitarbench.predictions.identity import Provenance, RecordingId, identify_recordings
from guitarbench.predictions.record import qualify_track_id
from guitarbench.progress import logger
from guitarbench.runs.provenance import check_provenance
from guitarbench.runs.recipe import Recipe, parse_user_model
from guitarbench.runs.trust import add_trusted_code, hash_code, is_trusted
from guitarbench.runs.weights import inspect_weights
from guitarbench.version import __version__

FORMAT_VERSION = 2
BUNDLED_RUN = Path(__file__).parents[1] / "weights" / "harmonic"

Fingerprint = Annotated[str, Meta(pattern=rf"\A{FINGERPRINT_PATTERN.pattern}\Z")]


class Source(Struct, frozen=True):
    """A training dataset. `digest` is a hash of its labels and audio, and the dicts are by track id."""

    corpus: str
    audio_source: str
    digest: str
    search_paths: list[str] = field(name="places")
    sample_hashes: dict[str, str] = field(default={}, name="sounds")
    fingerprints: dict[str, Fingerprint] = {}


class FoldPlan(Struct, frozen=True):
    """`train` has track ids for each source, and the other id lists are of the first. `seen` has every `corpus/id`.

    `inherited` has the sample hash and fingerprint of each recording that the weights `init` had seen.
    """

    directory_name: str = field(name="folder")
    train: list[list[str]]
    validation: list[str]
    test: list[str]
    seen: list[str]
    init: str | None = None
    rendered: list[str] = []
    inherited: list[tuple[str, Fingerprint]] = []


class RunFile(Struct):
    """The schema of `run.json`. Format version 1 has no key `is_legacy`."""

    recipe: dict[str, Any]
    frame_shape: list[int]
    sources: Annotated[list[Source], Meta(min_length=1)]
    split: str
    folds: Annotated[dict[str, FoldPlan], Meta(min_length=1)]
    is_legacy: bool = True
    versions: dict[str, Any] = {}


@dataclass(frozen=True)
class StoredRun:
    """`code` is a user's model file. `is_legacy` marks a run begun in format version 1, which has no provenance."""

    directory: Path
    recipe: Recipe
    frame_shape: list[int]
    sources: list[Source]
    split: str
    folds: dict[str, FoldPlan]
    code: bytes = b""
    is_legacy: bool = False
    trusted_hash: str = ""

    @classmethod
    def read(cls, location: PathLike, *, trust_code: bool = False) -> Self:
        """The name `harmonic` is the bundled run, unless such a directory exists. `trust_code` is remembered."""
        directory = Path(location).expanduser()
        directory = BUNDLED_RUN if location == BUNDLED_RUN.name and not directory.exists() else directory
        if not (path := directory / RUN_FILENAME).is_file():
            nested = min(directory.glob(f"*/{RUN_FILENAME}"), default=None)
            hint = f"one of the runs in it, such as {nested.parent}" if nested else "a directory from train-baseline"
            raise GuitarbenchError(f"{directory} is not a run: it has no {RUN_FILENAME}. Specify {hint}.")
        content = read_versioned_json(path, "run", FORMAT_VERSION)
        try:
            stored = msgspec.convert(content, RunFile)
            recipe = Recipe.from_dict(stored.recipe)
        except (msgspec.ValidationError, GuitarbenchError) as error:
            raise GuitarbenchError(f"{path} is corrupt ({error}). Restore it, or train again.") from error
        code = (directory / USER_MODEL_FILENAME).read_bytes() if parse_user_model(recipe.model) else b""
        if trust_code and code:
            add_trusted_code(code)
        return cls(
            directory, recipe, stored.frame_shape, stored.sources, stored.split, stored.folds, code, stored.is_legacy
        )

    def write(self) -> None:
        path = self.directory / RUN_FILENAME
        # Resuming rewrites this file, but not the existing weights.
        is_legacy = path.exists() and bool(read_json(path).get("is_legacy", True))
        if self.code:
            write_bytes(self.directory / USER_MODEL_FILENAME, self.code)
        recipe, versions = self.recipe.to_dict(), get_library_versions()
        stored = RunFile(recipe, self.frame_shape, self.sources, self.split, self.folds, is_legacy, versions)
        write_versioned_json(path, "run", FORMAT_VERSION, stored)

    def get_training_key(self) -> tuple[object, ...]:
        """Return a value that is equal for runs that train identically, wherever they are stored."""
        sources = [(source.corpus, source.audio_source, source.digest, source.sample_hashes) for source in self.sources]
        folds = {name: msgspec.structs.replace(plan, inherited=[]) for name, plan in self.folds.items()}
        return self.recipe, self.frame_shape, sources, self.split, folds, self.code

    def select_fold(self, fold: str | None) -> Self:
        return self if fold is None else replace(self, folds={fold: get_option(self.folds, fold, "trained fold")})

    def select_one_fold(self, fold: str | None) -> Self:
        """Keep only `fold`, by default the first."""
        first_fold = next(iter(self.folds))
        if fold is None and len(self.folds) > 1:
            logger.info(f"{self.directory} has the folds {format_list(self.folds)}. Using {first_fold}; see `fold`.")
        return self.select_fold(first_fold if fold is None else fold)

    def get_path(self, fold: str, filename: str) -> Path:
        return self.directory / self.folds[fold].directory_name / filename

    def is_finished(self, fold: str) -> bool:
        predicted_ids = {path.stem for path in (self.directory / PREDICTIONS_DIRECTORY).glob("*")}
        has_files = all(self.get_path(fold, name).exists() for name in (FINISHED_FILENAME, WEIGHTS_FILENAME))
        return has_files and predicted_ids.issuperset(self.folds[fold].test)

    @property
    def label_space(self) -> LabelSpace:
        return self.recipe.label_space

    @property
    def is_bundled(self) -> bool:
        return self.directory == BUNDLED_RUN

    @property
    def has_tests(self) -> bool:
        return any(plan.test for plan in self.folds.values())

    @property
    def trains_corrected(self) -> bool:
        """Whether training and the closing score use corrected audio."""
        return not (self.is_legacy or self.recipe.reproduces_paper)

    @property
    def is_executable(self) -> bool:
        is_built_in = not parse_user_model(self.recipe.model)
        return is_built_in or hash_code(self.code) == self.trusted_hash or is_trusted(self.code)

    def check_trust(self) -> None:
        if not self.is_executable:
            raise GuitarbenchError(
                f"{self.directory / USER_MODEL_FILENAME} is Python code that you have not trained or trusted, and it "
                "would run with your permissions. Read it, then pass `trust_code=True` once."
            )

    def get_settings(self, *, corrected: bool | None, given_beats: bool) -> dict[str, Any]:
        """Return a record's `settings`, which identify the system. If `corrected` is None, only version 1's keys."""
        settings = {key: value for key, value in self.recipe.to_dict().items() if key != "seed"}
        settings |= {"trained_on": [source.digest for source in self.sources], "given_beats": given_beats}
        if corrected is None:
            return settings
        return settings | {"tuning_correction": corrected, "weights_provenance": not self.is_legacy}

    def find_source(self, index: int) -> Dataset | None:
        """Open the dataset of `sources[index]`, if it still exists."""
        source = self.sources[index]
        with suppress(GuitarbenchError):
            dataset = find_dataset(source.search_paths, self.directory)
            if (dataset.manifest.corpus, dataset.feature_source or "") == (source.corpus, source.audio_source):
                return dataset
        return None

    def get_recordings(self, index: int) -> dict[str, RecordingId]:
        """Return the recordings of `sources[index]` by track id. Version 1 takes fingerprints from its dataset."""
        source = self.sources[index]
        fingerprints = {source.sample_hashes.get(name, ""): text for name, text in source.fingerprints.items()}
        if self.is_legacy and not fingerprints and (dataset := self.find_source(index)):
            fingerprints = dict(identify_recordings(dataset).values())
        return {name: RecordingId(key, fingerprints.get(key, "")) for name, key in source.sample_hashes.items()}

    def list_recordings(self, tracks: frozenset[str]) -> list[RecordingId]:
        """List the sources' recordings of `tracks`, which are `corpus/id` names."""
        return [
            recording
            for index, source in enumerate(self.sources)
            for name, recording in self.get_recordings(index).items()
            if qualify_track_id(source.corpus, name) in tracks
        ]

    def get_provenance(self, fold: str) -> Provenance:
        """Return what `run.json` allows the weights of `fold` to have seen."""
        plan = self.folds[fold]
        tracks = frozenset(plan.seen)
        recordings = {*map(RecordingId._make, plan.inherited), *self.list_recordings(tracks)}
        if self.is_legacy and plan.init and not plan.inherited:
            recordings.update(_find_legacy_inheritance(Path(plan.init), tracks))
        return Provenance(tracks, frozenset(recordings))

    def check_file(self, fold: str, filename: str = WEIGHTS_FILENAME) -> str:
        """Refuse weights or a checkpoint that have seen more than `fold` allows. Return the hash of the tensors."""
        if not (path := self.get_path(fold, filename)).exists():
            raise GuitarbenchError(
                f"Fold {fold} of {self.directory} is not trained yet. Repeat its command to resume it."
            )
        metadata, weights_hash = inspect_weights(path)
        check_provenance(path, metadata, self.get_provenance(fold), is_required=not self.is_legacy)
        return weights_hash

    def get_validation_score(self) -> float:
        """Return the validation score of the kept weights, averaged over folds."""
        kept_scores = []
        for fold in self.folds:
            rows = read_losses(self.get_path(fold, LOSSES_FILENAME))
            scores = [row["validation_score"] for row in rows if "validation_score" in row]
            kept_scores.append(max(scores) if self.recipe.keep == "best" else scores[-1])
        return float(np.mean(kept_scores))


def _find_legacy_inheritance(weights_path: Path, tracks: frozenset[str]) -> Iterator[RecordingId]:
    """Version 1 inherited only names. Yield the recordings of `tracks` from the starting runs that still exist."""
    visited_paths = set()
    with suppress(GuitarbenchError, StopIteration):
        while weights_path not in visited_paths:
            visited_paths.add(weights_path)
            run = StoredRun.read(weights_path.parent.parent)
            yield from run.list_recordings(tracks)
            plan = next(plan for plan in run.folds.values() if plan.directory_name == weights_path.parent.name)
            weights_path = Path(plan.init or weights_path)


def get_library_versions() -> dict[str, str]:
    versions = {"guitarbench": __version__, "python": platform.python_version()}
    return versions | {name: str(sys.modules[name].__version__) for name in ("numpy", "torch") if sys.modules.get(name)}
