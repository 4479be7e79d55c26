"""Running a trained run over datasets."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from guitarbench.datasets.dataset import Dataset, DatasetLike, find_dataset, open_dataset
from guitarbench.datasets.manifest import CUSTOM_PREFIX
from guitarbench.errors import GuitarbenchError
from guitarbench.files import LOCK_FILE, TEMPORARY_PATTERN, PathLike, claim_directory, lock_directory, write_bytes
from guitarbench.formats.run_files import PREDICTIONS_DIRECTORY
from guitarbench.inference.backend import check_string_count, load_backend
from guitarbench.inference.legacy_weights import check_legacy_weights
from guitarbench.inference.writers import (
    build_test_split,
    is_corrected,
    open_held_out_writer,
    open_model_writer,
    write_predictions,
)
from guitarbench.predictions.identity import find_recordings, identify_recordings
from guitarbench.predictions.record import RECORD_FILENAME
from guitarbench.predictions.writer import PredictionWriter
from guitarbench.progress import logger
from guitarbench.runs.planning import compute_dataset_digest
from guitarbench.runs.run import StoredRun
from guitarbench.scoring.result import Result
from guitarbench.workflows.score import score


@dataclass(frozen=True)
class Predicted:
    """The predictions for one dataset, and their scores.

    Attributes
    ----------
    dataset : Dataset
        The dataset that was predicted.
    folder : Path
        The directory of the predictions, which `score` accepts.
    results : dict of str to Result
        Scores by protocol: the recipe's own, then `standard`.
    home : Result or None
        The run's `standard` score on the held-out tracks of its training corpus, if it has one.

    Examples
    --------
    >>> import guitarbench as gb
    >>> (predicted,) = gb.predict("harmonic", out="harmonic-predictions")
    >>> predicted.folder.name, list(predicted.results)
    ('harmonic-predictions', ['standard'])
    """

    dataset: Dataset
    folder: Path
    results: dict[str, Result]
    home: Result | None = None


def open_datasets(data: DatasetLike | Sequence[DatasetLike]) -> list[Dataset]:
    datasets = [open_dataset(item) for item in (data if isinstance(data, list | tuple) else [data])]  # type: ignore[arg-type]
    if len({dataset.folder.resolve() for dataset in datasets}) < len(datasets):
        raise GuitarbenchError("A dataset is specified twice. Specify each once.")
    return datasets


def predict(
    run: PathLike,
    data: DatasetLike | Sequence[DatasetLike] = (),
    *,
    fold: str | None = None,
    split: PathLike | None = None,
    out: PathLike | None = None,
    device: str = "auto",
    leak: bool = False,
    trust_code: bool = False,
) -> list[Predicted]:
    """Predict and score datasets with a trained run, using the datasets' own beats.

    On the corpus that defines the run's folds, each track is predicted by the fold that held it out. On another, every
    fold's model predicts every test track, and the standard deviation is over models. The tuning is corrected as by
    `transcribe`, unless the recipe reproduces a paper and the corpus is the run's own. Repeating an interrupted call
    resumes it.

    Parameters
    ----------
    run : str or Path
        A directory that `train_baseline` wrote, or `harmonic` for the bundled model.
    data : str, Path, Dataset or a list of them, optional
        By default, the run's first training dataset.
    fold : str, optional
        Use only this fold's model.
    split : str or Path, optional
        The split whose test tracks to predict. By default: on the run's own corpus, the run's; on another, its official
        test set if it has one, and else every track.
    out : str or Path, optional
        A new directory, by default under `./predictions`. Several datasets get a subdirectory each.
    device : str, default "auto"
        A torch device such as `cpu`, `cuda:1` or `mps`.
    leak : bool, default False
        Also predict each model's training tracks, and mark the result as leaked.
    trust_code : bool, default False
        Allow the run's `model.py` to be executed, now and later.

    Returns
    -------
    predicted : list of Predicted
        One for each dataset.

    Raises
    ------
    GuitarbenchError
        If the run is unfinished or untrusted, a dataset has no audio, or a model was trained on a track to predict.

    Examples
    --------
    >>> import guitarbench as gb
    >>> (predicted,) = gb.predict("harmonic", "guitarset")
    >>> list(predicted.results["standard"].folds)
    ['01']
    """
    stored = StoredRun.read(run, trust_code=trust_code).select_fold(fold)
    stored.check_trust()
    datasets = open_datasets(data) or [find_dataset(stored.sources[0].search_paths, stored.directory)]
    for dataset in datasets:
        check_testable(stored, dataset)
    for name in stored.folds:
        check_legacy_weights(stored, name, device)
    names = get_directory_names(datasets)
    default_name = stored.directory.resolve().name + (f"-{names[0]}" if len(names) == 1 else "")
    # Predictions are resumed only if the same weights made them from the same data.
    inputs = [stored.check_file(name) for name in stored.folds], list(map(compute_dataset_digest, datasets))
    sources = [dataset.feature_source for dataset in datasets]
    key = hashlib.sha256(repr((*inputs, names, sources, str(split), leak)).encode()).hexdigest()[:16]
    with _open_output_directory(out, Path("predictions", default_name), f".unfinished-{key}") as directory:
        paths = [directory / name for name in names] if len(datasets) > 1 else [directory]
        # Every record is written first, so that `score` detects whatever is missing after an interruption.
        writers = [open_writers(stored, *pair, split=split, leak=leak) for pair in zip(datasets, paths, strict=True)]
        predictions = [predict_dataset(stored, *pair, device, resume=True) for pair in zip(writers, paths, strict=True)]
    home = None if leak else _get_held_out_score(stored, predictions, has_all_folds=fold is None)
    return [replace(predicted, home=home) for predicted in predictions]


@contextmanager
def _open_output_directory(out: PathLike | None, default: Path, marker_name: str) -> Iterator[Path]:
    """Yield a locked directory: one that an interrupted call left with the file `marker_name`, or else a new one."""
    candidates = sorted(default.parent.glob("*")) if out is None else [Path(out).expanduser()]
    with ExitStack() as stack:
        if directory := next((path for path in candidates if (path / marker_name).exists()), None):
            stack.enter_context(lock_directory(directory))
            stack.callback(_remove_files, directory, LOCK_FILE, TEMPORARY_PATTERN)
            logger.info(f"Resuming {directory}.")
        else:
            directory = stack.enter_context(claim_directory(out, default))
            write_bytes(directory / marker_name, b"")
        try:
            yield directory
        except BaseException:
            if any(path.suffix in (".npz", ".csv") for path in _list_paths(directory)):
                logger.info(f"{directory} is incomplete. Repeat the command to resume it.")
            else:
                _remove_files(directory, RECORD_FILENAME, marker_name)
            raise
        (directory / marker_name).unlink()


def _get_held_out_score(run: StoredRun, predictions: Sequence[Predicted], *, has_all_folds: bool) -> Result | None:
    """Take it from `predictions` if they include the run's own corpus, and else from the run's stored predictions."""
    for predicted in predictions:
        dataset = predicted.dataset
        if _is_training_corpus(run, dataset) and dataset.feature_source == run.sources[0].audio_source:
            return predicted.results["standard"]
    if not (has_all_folds and (run.directory / PREDICTIONS_DIRECTORY).is_dir()):
        return None
    try:
        return score(run.directory / PREDICTIONS_DIRECTORY)
    except GuitarbenchError as error:
        logger.info(f"There is no score on the training corpus to compare with: {error}")
        return None


def _is_training_corpus(run: StoredRun, dataset: Dataset) -> bool:
    """A user's corpus is named after its directory, so two may share a name; then their recordings decide."""
    source = run.sources[0]
    if dataset.manifest.corpus != source.corpus:
        return False
    is_comparable = dataset.feature_source == source.audio_source and dataset.sample_hashes
    if not (source.corpus.startswith(CUSTOM_PREFIX) and is_comparable):
        return True
    return bool(find_recordings(identify_recordings(dataset), run.get_recordings(0).values()))


def _list_paths(directory: Path) -> Iterator[Path]:
    """Skip hidden subdirectories such as `.git`, which an output directory may have had from the start."""
    for path in directory.glob("*"):
        if not path.is_dir():
            yield path
        elif not path.name.startswith("."):
            yield from (path, *_list_paths(path))


def _remove_files(directory: Path, *patterns: str) -> None:
    """Remove the files that match `patterns` at any depth, and the subdirectories that this leaves empty."""
    for path in sorted(_list_paths(directory), reverse=True):
        with suppress(OSError):
            if path.is_dir():
                path.rmdir()
            elif any(map(path.match, patterns)):
                path.unlink()


def get_directory_names(datasets: Sequence[Dataset]) -> list[str]:
    names = [dataset.folder.resolve().name for dataset in datasets]
    return [name if names.count(name) == 1 else f"{name}-{number}" for number, name in enumerate(names, 1)]


def check_testable(run: StoredRun, dataset: Dataset) -> None:
    if not dataset.ids_with_audio:
        raise GuitarbenchError(f"{dataset.folder} has no audio to predict from. Prepare or build it with audio.")
    dataset.check_features(run.recipe.features)
    for track_id in dataset.ids_with_audio:
        check_string_count(run, dataset.track(track_id, details=False).tuning, f"{track_id} of {dataset.folder}")


def open_writers(
    run: StoredRun,
    dataset: Dataset,
    directory: Path,
    *,
    leak: bool,
    split: PathLike | None = None,
    is_closing: bool = False,
) -> dict[str, PredictionWriter]:
    """Write every record, which checks for leaks. Return the writer of each fold's model."""
    is_own_corpus = _is_training_corpus(run, dataset)
    # A resumed version 1 run keeps the records that it began with.
    is_legacy = is_closing and run.is_legacy
    corrected = None if is_legacy else not (is_own_corpus and run.recipe.reproduces_paper)
    if is_own_corpus and not leak and split in (None, run.split):
        writer = open_held_out_writer(run, dataset, directory, corrected=corrected)
        return {fold.name: writer for fold in writer.split.folds}
    test_split = build_test_split(dataset, split or ("all" if leak or is_legacy else None))
    if len(run.folds) > 1 and len(test_split.folds) > 1:
        raise GuitarbenchError(
            f"Both {run.directory} and the split '{test_split.name}' have several folds. Pass `fold`."
        )
    paths = {name: directory / (plan.directory_name if len(run.folds) > 1 else "") for name, plan in run.folds.items()}
    return {
        name: open_model_writer(run, name, dataset, path, split=test_split, leak=leak, corrected=corrected)
        for name, path in paths.items()
    }


def cache_features(run: StoredRun, writer: PredictionWriter) -> None:
    ids = [track_id for fold in writer.split.folds for track_id in fold.test]
    writer.dataset.cache_features(run.recipe.features, ids, corrected=is_corrected(writer), label_space=run.label_space)


def predict_dataset(
    run: StoredRun, writers: Mapping[str, PredictionWriter], directory: Path, device: str, *, resume: bool = False
) -> Predicted:
    for index, (model_fold, writer) in enumerate(writers.items()):
        backend, dataset = load_backend(run, model_fold, device), writer.dataset
        if index == 0:
            logger.info(f"Predicting {dataset.folder} on {backend}, into {directory}")
            cache_features(run, writer)
        for fold in writer.split.folds:
            if writer.record.model_fold or fold.name == model_fold:
                write_predictions(writer, fold.name, backend, run.recipe.features, resume=resume)
    protocols = dict.fromkeys([run.recipe.protocol, "standard"])
    return Predicted(dataset, directory, {name: score(directory, data=dataset, protocol=name) for name in protocols})
