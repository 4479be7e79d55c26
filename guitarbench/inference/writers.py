"""Writing a run's predictions for a dataset, with the record of what each model has seen."""

from pathlib import Path
from typing import Any

from guitarbench.datasets.dataset import Dataset
from guitarbench.datasets.splits import Fold, Split, build_named_split, list_official_splits, make_split
from guitarbench.errors import GuitarbenchError
from guitarbench.features.correction import NO_CORRECTION
from guitarbench.files import PathLike
from guitarbench.formats.run_files import PREDICTIONS_DIRECTORY
from guitarbench.inference.backend import Backend, needs_beats
from guitarbench.inference.restoring import restore_prediction
from guitarbench.predictions.identity import find_recordings, identify_recordings
from guitarbench.predictions.record import qualify_track_id
from guitarbench.predictions.writer import PredictionWriter
from guitarbench.progress import track_progress
from guitarbench.runs.run import StoredRun


def build_held_out_split(run: StoredRun, dataset: Dataset) -> Split:
    """Give each fold its held-out tracks with audio, including those missing from the run's copy of the corpus."""
    manifest, folds = dataset.manifest, []
    # Only a released corpus has folds that do not depend on which tracks are present.
    corpus_split = build_named_split(run.split, manifest.catalog) if manifest.default_split == "players" else None
    corpus_tests = {fold.name: fold.test for fold in corpus_split.folds} if corpus_split else {}
    for name, plan in run.folds.items():
        seen, ids = set(plan.seen), sorted({*plan.test, *corpus_tests.get(name, ())})
        test_ids = (track_id for track_id in ids if qualify_track_id(manifest.corpus, track_id) not in seen)
        folds.append(Fold(name, (), (), tuple(test_ids)))
    if not (split := Split(run.split, tuple(folds)).within(dataset.ids_with_audio)).folds:
        raise GuitarbenchError(
            f"{run.directory} held out no track of {dataset.folder} with audio. Choose other `data`."
        )
    return split


def open_held_out_writer(run: StoredRun, dataset: Dataset, out: Path, *, corrected: bool | None) -> PredictionWriter:
    seen = {name: _list_seen_tracks(run, name, dataset) for name in run.folds}
    return _open_writer(run, dataset, out, corrected, split=build_held_out_split(run, dataset), also_seen=seen)


def open_closing_writer(run: StoredRun, dataset: Dataset) -> PredictionWriter:
    """Open the writer of the run's own predictions. A resumed version 1 run keeps the record that it began with."""
    corrected = None if run.is_legacy else run.trains_corrected
    return open_held_out_writer(run, dataset, run.directory / PREDICTIONS_DIRECTORY, corrected=corrected)


def build_test_split(dataset: Dataset, split: PathLike | None) -> Split:
    """Return the test tracks with audio of `split`. The default is an official test set, or else every track."""
    manifest = dataset.manifest
    has_test_set = manifest.default_split in set(list_official_splits(manifest)) - {"players"}
    if split == "all" or (split is None and not has_test_set):
        return Split("all", (Fold("all", (), (), tuple(dataset.ids_with_audio)),))
    full_split = make_split(split, dataset)
    test_split = Split(full_split.name, tuple(Fold(fold.name, (), (), fold.test) for fold in full_split.folds))
    if not (test_split := test_split.within(dataset.ids_with_audio)).folds:
        raise GuitarbenchError(f"{dataset.folder} has no audio for the split '{full_split.name}'. Change `split`.")
    return test_split


def open_model_writer(
    run: StoredRun, fold: str, dataset: Dataset, out: Path, *, split: Split, leak: bool, corrected: bool | None
) -> PredictionWriter:
    """Open a writer for one fold's model on every test track of `split`."""
    seen = _list_seen_tracks(run, fold, dataset)
    return _open_writer(run, dataset, out, corrected, split=split, also_seen=seen, model_fold=fold, allow_leak=leak)


def _list_seen_tracks(run: StoredRun, fold: str, dataset: Dataset) -> list[str]:
    """List the fold's tracks, and the names that its recordings have in `dataset`."""
    provenance = run.get_provenance(fold)
    track_ids = find_recordings(identify_recordings(dataset), provenance.recordings)
    return [*provenance.tracks, *(qualify_track_id(dataset.manifest.corpus, name) for name in track_ids)]


def _open_writer(
    run: StoredRun, dataset: Dataset, out: Path, corrected: bool | None, **options: Any
) -> PredictionWriter:
    corrected, space = corrected and not dataset.ready_features, run.label_space
    # Frets count in each track's own tuning if they are corrected, or if a track has fewer strings than the model.
    tunings = {dataset.track(name, details=False).tuning for name in dataset.ids_with_audio} - {space.tuning}
    is_restored = any(corrected or len(tuning) != space.string_count for tuning in tunings)
    return PredictionWriter(
        out,
        model=run.recipe.name,
        data=dataset,
        audio_source=dataset.feature_source,
        label_space=None if is_restored else space,
        seed=run.recipe.seed,
        settings=run.get_settings(corrected=corrected, given_beats=needs_beats(run)),
        overwrite=True,
        **options,
    )


def is_corrected(writer: PredictionWriter) -> bool:
    return bool(writer.record.settings.get("tuning_correction"))


def write_predictions(
    writer: PredictionWriter, fold: str, backend: Backend, feature_name: str, *, resume: bool = False
) -> None:
    """Predict the test tracks of the writer's `fold`, with the tuning corrected if its record says so."""
    dataset, track_ids = writer.dataset, next(other.test for other in writer.split.folds if other.name == fold)
    if resume:
        # The last track that was written may have only one of its two files, so it is predicted again.
        written_ids = {path.stem for path in writer.folder.glob("*") if path.suffix in (".npz", ".csv")}
        finished_ids = set([track_id for track_id in track_ids if track_id in written_ids][:-1])
        track_ids = tuple(track_id for track_id in track_ids if track_id not in finished_ids)
    with track_progress("Predicting", len(track_ids)) as advance:
        for track_id in track_ids:
            track = dataset.track(track_id, details=False)
            if is_corrected(writer):
                correction, features = dataset.load_corrected(track, feature_name, backend.label_space)
            else:
                correction, features = NO_CORRECTION, dataset.features(track_id, feature_name)
            prediction = backend.predict_track(correction.resample_track(track), features, shift=correction.shift)
            if is_corrected(writer) or writer.record.tuning is None:
                prediction = restore_prediction(prediction, correction, track, backend.label_space)
            writer.write(track_id, fold, **prediction)
            advance(1)
