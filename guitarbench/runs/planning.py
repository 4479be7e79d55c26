"""Determining, before training, which tracks reach each fold's model."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from guitarbench.datasets.dataset import Dataset
from guitarbench.datasets.splits import (
    Fold,
    Split,
    build_named_split,
    list_official_splits,
    list_training_ids,
    make_split,
)
from guitarbench.errors import GuitarbenchError, format_count, format_list
from guitarbench.features.registry import FEATURES
from guitarbench.formats.run_files import USER_MODEL_FILENAME, WEIGHTS_FILENAME
from guitarbench.music.track_names import normalize_name
from guitarbench.predictions.identity import Provenance, find_recordings, identify_recordings
from guitarbench.predictions.record import qualify_track_id
from guitarbench.progress import logger
from guitarbench.runs.recipe import Recipe, parse_user_model
from guitarbench.runs.run import FoldPlan, Source, StoredRun


def plan_run(
    recipe: Recipe, datasets: Sequence[Dataset], folds: Iterable[str] | str | None, init: StoredRun | None
) -> StoredRun:
    """The first dataset defines the folds, and the others add training tracks. The run has no directory yet."""
    for dataset in datasets if recipe.needs_audio else ():
        if not dataset.ids_with_audio:
            raise GuitarbenchError(f"{dataset.folder} has no track with both audio and labels. Prepare it with audio.")
        dataset.check_features(recipe.features)
    primary, corpus, plans = datasets[0], datasets[0].manifest.corpus, {}
    full_split = _build_full_split(recipe, primary, folds)
    # A fold that is requested by name is trained even if it has no test track with audio.
    split = full_split.within(_list_usable_ids(recipe, primary), untested=folds is not None)
    error_template = "The usable tracks of {} leave the split '{}' nothing to {}. "
    error_template += f"Prepare more {'audio' if recipe.needs_audio else 'tracks'}, or choose another `split`."
    if not split.folds:
        raise GuitarbenchError(error_template.format(primary.folder, split.name, "test"))
    for index, fold in enumerate(split.folds):
        full_fold = next(other for other in full_split.folds if other.name == fold.name)
        test_ids = () if split.name == "all" else full_fold.test
        if duplicates := _find_duplicates(primary, primary, test_ids) & {*full_fold.train, *full_fold.validation}:
            logger.warning(
                f"Fold {fold.name} excludes {format_list(sorted(duplicates), max_items=5)} from training: the same "
                "recordings are among its test tracks."
            )
        primary_train, validation, rendered = (
            [name for name in ids if name not in duplicates]
            for ids in (fold.train, fold.validation, full_fold.train if recipe.render else ())
        )
        train, seen = (
            [primary_train],
            {qualify_track_id(corpus, name) for name in primary_train + validation + rendered},
        )
        for extra in datasets[1:]:
            ids = _list_extra_tracks(recipe, full_fold, split, primary, extra)
            train.append([name for name in ids if extra.manifest.corpus != corpus or name not in duplicates])
            seen.update(qualify_track_id(extra.manifest.corpus, name) for name in train[-1])
        if not any(train) and split.name in list_official_splits(primary.manifest) and not full_fold.train:
            raise GuitarbenchError(
                f"The split '{split.name}' of {primary.folder} is for testing only, so there is nothing to train on. "
                "Train on other `data` and run `guitarbench predict`, or choose another `split`."
            )
        if not any(train):
            raise GuitarbenchError(error_template.format(primary.folder, split.name, f"train fold {fold.name} on"))
        init_path, inherited = _inherit_weights(init, fold.name, primary, test_ids) if init else (None, Provenance())
        plans[fold.name] = FoldPlan(
            # A user's fold name may contain any character, so only an alphanumeric one goes into a path.
            f"fold-{fold.name}" if fold.name.isalnum() else f"fold_{index}",
            train,
            validation,
            [] if split.name == "all" else list(fold.test),
            sorted(seen | inherited.tracks),
            init_path,
            rendered,
            sorted(inherited.recordings),
        )
    code = b""
    if user_model := parse_user_model(recipe.model):
        recipe = structs.replace(recipe, model=f"{USER_MODEL_FILENAME}:{user_model[1]}")
        code = user_model[0].read_bytes()
    sources = [_describe_source(dataset) for dataset in datasets]
    return StoredRun(Path(), recipe, list(FEATURES[recipe.features].shape), sources, split.name, plans, code)


def _list_usable_ids(recipe: Recipe, dataset: Dataset) -> Sequence[str]:
    return dataset.ids_with_audio if recipe.needs_audio else dataset.ids


def _describe_source(dataset: Dataset) -> Source:
    digest, audio_source = compute_dataset_digest(dataset), dataset.feature_source or ""
    return Source(dataset.manifest.corpus, audio_source, digest, [], dataset.sample_hashes, dataset.fingerprints)


def compute_dataset_digest(dataset: Dataset) -> str:
    manifest = dataset.manifest
    rows = [(name, manifest.labels[name].digest, manifest.audio[name].source) for name in dataset.ids_with_audio]
    rows += [(name, manifest.labels[name].digest, "") for name in dataset.ids if name not in manifest.audio]
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:16]


def _build_full_split(recipe: Recipe, dataset: Dataset, folds: Iterable[str] | str | None) -> Split:
    """Include tracks without audio. A recipe that never validates also trains on optional validation tracks."""
    split = make_split(recipe.split, dataset).only(folds)
    if recipe.validate_every:
        return split
    merged_folds = (
        Fold(fold.name, tuple(sorted(fold.train + (fold.validation if split.spare_validation else ()))), (), fold.test)
        for fold in split.folds
    )
    return replace(split, folds=tuple(merged_folds))


def _list_extra_tracks(recipe: Recipe, fold: Fold, split: Split, primary: Dataset, extra: Dataset) -> list[str]:
    """List the tracks of `extra`, without its official test set and the fold's held-out players or songs."""
    held_out, catalog = {*fold.test, *fold.validation}, extra.manifest.catalog
    duplicates = _find_duplicates(extra, primary, () if split.name == "all" else held_out)
    ids = sorted(set(list_training_ids(extra.manifest)).intersection(_list_usable_ids(recipe, extra)) - duplicates)
    if split.name == "all":
        return ids
    if extra.manifest.corpus == primary.manifest.corpus:
        corpus_split = build_named_split(split.name, primary.manifest.catalog)
        corpus_fold = next(other for other in corpus_split.folds if other.name == fold.name) if corpus_split else fold
        allowed_ids = {*corpus_fold.train, *fold.train} - held_out
        return [name for name in ids if name in allowed_ids]
    songs = {normalize_name(primary.manifest.catalog[name].get("song", name)) for name in held_out}
    ids = [name for name in ids if name not in held_out]
    return [name for name in ids if normalize_name(catalog[name].get("song", name)) not in songs]


def _find_duplicates(dataset: Dataset, reference: Dataset, reference_ids: Iterable[str]) -> set[str]:
    """Return the ids of `dataset` whose recording is one of `reference_ids` in `reference`."""
    recordings = identify_recordings(reference)
    return find_recordings(
        identify_recordings(dataset), (recordings[name] for name in reference_ids if name in recordings)
    )


def get_initial_fold(init: StoredRun, fold: str) -> str:
    """Return the fold of `init` whose weights initialize `fold`."""
    initial_fold = next(iter(init.folds)) if len(init.folds) == 1 else fold
    if initial_fold not in init.folds or not init.get_path(initial_fold, WEIGHTS_FILENAME).exists():
        raise GuitarbenchError(
            f"{init.directory} has no weights for fold {fold}. `init` must be a finished run with one fold, "
            f"or the same."
        )
    return initial_fold


def _inherit_weights(init: StoredRun, fold: str, dataset: Dataset, test_ids: Sequence[str]) -> tuple[str, Provenance]:
    """Return the path and provenance of the initial weights, and refuse them if they have seen `test_ids`."""
    init.check_file(initial_fold := get_initial_fold(init, fold))
    provenance = init.get_provenance(initial_fold)
    if leaked_ids := sorted(provenance.find_tracks(dataset).intersection(test_ids)):
        raise GuitarbenchError(
            f"The weights of {init.directory}, fold {initial_fold}, have seen "
            f"{format_count(len(leaked_ids), 'test track')} of fold {fold}: {format_list(leaked_ids, max_items=5)}. "
            "`init` must be a run with this split, or on other data."
        )
    return str(init.get_path(initial_fold, WEIGHTS_FILENAME).resolve()), provenance
