"""Fitting the fingering model for each fold of a run, and predicting strings for the reference notes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from guitarbench.datasets.dataset import Dataset
from guitarbench.datasets.splits import Fold, Split
from guitarbench.errors import GuitarbenchError, format_count, format_list
from guitarbench.files import PathLike, lock_directory, write_bytes, write_versioned_json
from guitarbench.fingering.assignment import assign_notes
from guitarbench.fingering.fitting import fit_fingering
from guitarbench.fingering.model import choose_strings
from guitarbench.fingering.network import Weights
from guitarbench.formats.run_files import FINISHED_FILENAME, LOSSES_FILENAME, PREDICTIONS_DIRECTORY
from guitarbench.formats.text_table import format_csv
from guitarbench.music.notes import Notes, Technique
from guitarbench.music.track import Track
from guitarbench.parallel import reuse_large_buffers
from guitarbench.predictions.writer import PredictionWriter
from guitarbench.progress import logger, track_progress
from guitarbench.runs.experiment import allocate_runs
from guitarbench.runs.fingering import save_fingering_weights
from guitarbench.runs.planning import plan_run
from guitarbench.runs.recipe import Recipe
from guitarbench.runs.recipe_files import Variant
from guitarbench.runs.run import StoredRun, get_library_versions

# The audio source of a record whose model was given the notes. It is part of the signature.
REFERENCE_NOTES = "reference-notes"
RECIPE_KEYS = (
    "name",
    "model",
    "split",
    "steps",
    "batch_size",
    "learning_rate",
    "weight_decay",
    "validate_every",
    "seed",
)


def train_fingering(
    variants: Sequence[Variant],
    datasets: Sequence[Dataset],
    folds: Iterable[str] | str | None,
    out: PathLike | None,
    unsupported_options: Mapping[str, object],
) -> tuple[Path, list[StoredRun]]:
    """Do the work of `train_baseline` for a fingering recipe. Return the output directory and its finished runs."""
    for variant in variants:
        _check_recipe(variant.recipe, unsupported_options)
    plans = [plan_run(variant.recipe, datasets, folds, None) for variant in variants]
    if variants[0].swept and not all(fold.validation for plan in plans for fold in plan.folds.values()):
        raise GuitarbenchError(
            "A sweep is ranked on validation tracks. Set 'validate_every', or choose another `split`."
        )
    directory, runs = allocate_runs(plans, variants, datasets, out)
    for run in runs:
        _train_run(run, datasets)
    return directory, runs


def _check_recipe(recipe: Recipe, unsupported_options: Mapping[str, object]) -> None:
    """Reject the recipe keys and options that would have no effect."""
    defaults, values = Recipe(name="", model="").to_dict(), recipe.to_dict()
    names = [f"'{key}'" for key, value in values.items() if key not in RECIPE_KEYS and value != defaults.get(key)]
    if names := names + [f"`{name}`" for name, value in unsupported_options.items() if value]:
        raise GuitarbenchError(f"The fingering model does not support {format_list(names)}. See docs/fingering.md.")
    if not recipe.steps:
        raise GuitarbenchError("A fingering recipe needs 'steps'. Set it, or add extends = \"fingering\".")


def _train_run(run: StoredRun, datasets: Sequence[Dataset]) -> None:
    """Fit each unfinished fold of `run`, and write its predictions."""
    logger.info(f"Fitting {run.recipe.name} into {run.directory}: split {run.split}, folds {format_list(run.folds)}")
    reuse_large_buffers()
    with lock_directory(run.directory), track_progress("Fitting", len(run.folds)) as advance:
        for fold in run.folds:
            if not run.is_finished(fold):
                weights = _fit_fold(run, fold, datasets)
                if run.folds[fold].test:
                    _predict_fold(weights, run, fold, datasets[0])
                metadata = {"device": "cpu", "versions": get_library_versions()}
                write_versioned_json(run.get_path(fold, FINISHED_FILENAME), "fold", 1, metadata)
            advance(1)


def _predict_fold(weights: Weights, run: StoredRun, fold: str, dataset: Dataset) -> None:
    writer, dropped_count = _open_writer(run, dataset), 0
    for track in (_load_track(dataset, track_id) for track_id in run.folds[fold].test):
        pitches = Notes.from_pitches(
            track.notes.onset, track.notes.offset, track.notes.get_sounding_pitches(track.tuning)
        )
        notes, _, _ = assign_notes(weights, pitches, track.tuning, track.tuning)
        dropped_count += len(pitches) - len(notes)
        writer.write(track.id, fold, notes=notes)
    if dropped_count:
        logger.info(f"Fold {fold}: no string was found for {format_count(dropped_count, 'test note')}.")


def _open_writer(run: StoredRun, dataset: Dataset) -> PredictionWriter:
    return PredictionWriter(
        run.directory / PREDICTIONS_DIRECTORY,
        model=run.recipe.name,
        data=dataset,
        split=Split(run.split, tuple(Fold(name, (), (), tuple(plan.test)) for name, plan in run.folds.items())),
        also_seen={name: plan.seen for name, plan in run.folds.items()},
        audio_source=REFERENCE_NOTES,
        seed=run.recipe.seed,
        settings=run.get_settings(corrected=None, given_beats=False),
        overwrite=True,
    )


def _fit_fold(run: StoredRun, fold: str, datasets: Sequence[Dataset]) -> Weights:
    plan, recipe = run.folds[fold], run.recipe
    tracks = (_load_track(dataset, name) for dataset, names in zip(datasets, plan.train, strict=True) for name in names)
    rows: list[list[object]] = []
    weights = fit_fingering(
        tracks,
        **{key: getattr(recipe, key) for key in ("steps", "batch_size", "learning_rate", "weight_decay", "seed")},
        report_loss=lambda step, loss: rows.append([step, loss, ""]),
    )
    if plan.validation:
        rows[-1][-1] = _measure_accuracy(weights, [_load_track(datasets[0], name) for name in plan.validation])
    write_bytes(run.get_path(fold, LOSSES_FILENAME), format_csv([["step", "loss", "validation_score"], *rows]).encode())
    save_fingering_weights(run, fold, weights)
    return weights


def _load_track(dataset: Dataset, track_id: str) -> Track:
    """Load the corrected labels without dead notes, which have no pitch."""
    track = dataset.track(track_id, details=False).corrected()
    return replace(track, notes=track.notes[~track.notes.has(Technique.DEAD)])


def _measure_accuracy(weights: Weights, tracks: Sequence[Track]) -> float:
    is_correct = []
    for track in tracks:
        notes, pitch = track.notes, track.notes.get_sounding_pitches(track.tuning)
        is_correct.append(choose_strings(weights, notes.onset, notes.offset, pitch, track.tuning) == notes.string)
    return float(np.concatenate(is_correct).mean())
