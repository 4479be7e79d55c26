"""Training a recipe, and scoring it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from guitarbench.datasets.dataset import DEFAULT_DATASET, Dataset, DatasetLike
from guitarbench.errors import GuitarbenchError, format_count, format_list
from guitarbench.features.correction import Correction, get_pitch_shift
from guitarbench.features.registry import FEATURES
from guitarbench.files import PathLike
from guitarbench.formats.entry import Entry, find_entry
from guitarbench.formats.run_files import PREDICTIONS_DIRECTORY
from guitarbench.inference.legacy_weights import check_legacy_weights
from guitarbench.inference.writers import open_closing_writer
from guitarbench.labels.tensors import describe_out_of_range_notes
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE
from guitarbench.progress import logger
from guitarbench.runs.experiment import allocate_runs, rank_sweep
from guitarbench.runs.planning import get_initial_fold, plan_run
from guitarbench.runs.recipe import Recipe
from guitarbench.runs.recipe_files import Variant, load_variants, parse_override
from guitarbench.runs.run import StoredRun
from guitarbench.runs.trust import add_trusted_code, hash_code
from guitarbench.scoring.result import Result
from guitarbench.workflows.predict import (
    Predicted,
    cache_features,
    check_testable,
    get_directory_names,
    open_datasets,
    open_writers,
    predict_dataset,
)
from guitarbench.workflows.score import score_systems
from guitarbench.workflows.train_fingering import train_fingering

Overrides = Mapping[str, Any] | Iterable[str]


@dataclass(frozen=True)
class Run:
    """The outcome of `train_baseline`.

    Attributes
    ----------
    folder : Path
        The output directory.
    runs : list of Path
        The directories with weights: one for each seed, of the best point if there was a sweep.
    results : dict of str to Result
        Scores by protocol: the recipe's own, then `standard`. Empty under the split `all`, and if each seed has its
        own split.
    tests : list of Predicted
        The scores of seeds that have their own splits, then those on the `test` datasets.
    ranking : list of dict
        The points of a sweep with their validation scores, best first.
    published : Entry or None
        The leaderboard entry with the figures of the recipe's paper.
    predictions : Path
        The directory of the first run's predictions.

    Examples
    --------
    >>> import guitarbench as gb
    >>> run = gb.train_baseline("demo", folds="00", steps=1, out="demo-run")
    >>> run.predictions.as_posix()
    'demo-run/predictions'
    """

    folder: Path
    runs: list[Path]
    results: dict[str, Result] = field(default_factory=dict)
    tests: list[Predicted] = field(default_factory=list)
    ranking: list[dict[str, Any]] = field(default_factory=list)
    published: Entry | None = None

    @property
    def predictions(self) -> Path:
        return self.runs[0] / PREDICTIONS_DIRECTORY


def train_baseline(
    recipe: PathLike = "tabcnn",
    *,
    data: DatasetLike | Sequence[DatasetLike] = DEFAULT_DATASET,
    test: DatasetLike | Sequence[DatasetLike] = (),
    init: PathLike | None = None,
    out: PathLike | None = None,
    split: PathLike | None = None,
    folds: Iterable[str] | str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    overrides: Overrides = (),
    leak: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    cluster: str | None = None,
    cluster_options: Overrides = (),
    tensorboard: bool = False,
) -> Run:
    """Train a recipe on each fold that has audio, and score it. Repeating the call resumes an interrupted run.

    Parameters
    ----------
    recipe : str or Path, default "tabcnn"
        The name of a bundled recipe, or a TOML file. docs/training.md describes the keys.
    data : str, Path, Dataset or a list of them, default "guitarset"
        The first dataset defines the folds, and the others add training tracks.
    test : str, Path, Dataset or a list of them, optional
        Other datasets to score, as by `predict`.
    init : str or Path, optional
        A run whose weights to start from.
    out : str or Path, optional
        A new directory or a run to resume, by default under `./runs`.
    split : str or Path, optional
        A split name or file that replaces the recipe's.
    folds : str or iterable of str, optional
        Train only these folds, such as `"00,01"`.
    steps : int, optional
        Optimizer steps for each fold, replacing the recipe's length.
    seed : int, optional
        Replaces the recipe's seed.
    overrides : dict or iterable of str, optional
        Any recipe values, as a dict or as `KEY=VALUE` strings.
    leak : bool, default False
        Also score each model on its own training tracks, marked as leaked.
    device : str, default "auto"
        A torch device such as `cpu`, `cuda:1` or `mps`.
    jobs : int, optional
        The number of folds to train concurrently. By default, as many as fit on the GPUs, or 1.
    cluster : {"slurm", "local"}, optional
        Submit the jobs through submitit.
    cluster_options : dict or iterable of str, optional
        Parameters for submitit, such as `slurm_partition=gpu`.
    tensorboard : bool, default False
        Also write losses and scores for TensorBoard.

    Returns
    -------
    run : Run

    Raises
    ------
    GuitarbenchError
        If the recipe is invalid, `out` contains another run, or a test track would reach a model.

    Examples
    --------
    >>> import guitarbench as gb
    >>> run = gb.train_baseline("demo", folds="00", steps=1)
    >>> list(run.results["standard"].folds)
    ['00']
    """
    options = {"split": split and str(split), "steps": steps, "seed": seed}
    changes = _parse_overrides(overrides) | {key: value for key, value in options.items() if value is not None}
    variants, datasets, test_datasets = load_variants(recipe, changes), open_datasets(data), open_datasets(test)
    initial_run = None if init is None else StoredRun.read(init)
    variants = _adapt_variants(variants, datasets, changes, initial_run)
    folds = folds if folds is None or isinstance(folds, str) else list(folds)
    if not variants[0].recipe.needs_audio:
        unsupported = {
            "test": test_datasets,
            "init": init,
            "leak": leak,
            "cluster": cluster,
            "tensorboard": tensorboard,
        }
        directory, runs = train_fingering(variants, datasets, folds, out, unsupported)
        return _summarize_runs(runs, variants, directory, datasets[0], None)[0]
    from guitarbench.training.executors import Executor  # Imports torch.

    executor = Executor(device, jobs, cluster, _parse_overrides(cluster_options), tensorboard)
    published = find_entry(variants[0].recipe.published) if variants[0].recipe.published else None
    # Building each distinct network reports an invalid option before any directory is created.
    recipes = [variant.recipe for variant in variants]
    for item in {repr((item.model, item.features, item.options, item.label_space)): item for item in recipes}.values():
        _check_model(item, None)
    plans = [plan_run(variant.recipe, datasets, folds, initial_run) for variant in variants]
    _check_plans(plans, variants[0], datasets + test_datasets, initial_run)

    directory, runs = allocate_runs(plans, variants, datasets, out)
    for code in {run.code for run in runs if run.code}:
        add_trusted_code(code)
    runs = [replace(run, is_legacy=StoredRun.read(run.directory).is_legacy) for run in runs]
    _log_summary(runs, datasets, directory, executor.describe(runs[0].recipe.precision))
    names = get_directory_names(test_datasets)
    extra_tests = [(dataset, f"on-{name}", False) for dataset, name in zip(test_datasets, names, strict=True)]
    if leak:
        extra_tests.append((datasets[0], "leaked", True))
    # Opening the writers checks for leaks now, and not after hours of training.
    for run in runs:
        for dataset, name, is_leaked in extra_tests:
            writers = open_writers(run, dataset, run.directory / name, leak=is_leaked, is_closing=True)
            cache_features(run, next(iter(writers.values())))
        if run.has_tests:
            open_closing_writer(run, datasets[0])
    for features, corrected, space in {(run.recipe.features, run.trains_corrected, run.label_space) for run in runs}:
        for dataset in datasets:
            dataset.cache_features(features, corrected=corrected, label_space=space)
    unfinished = [(run, fold) for run in runs for fold in run.folds if not run.is_finished(fold)]
    executor.run([(run.directory, fold, hash_code(run.code)) for run, fold in unfinished], directory)

    outcome, runs = _summarize_runs(runs, variants, directory, datasets[0], published)
    device = "auto" if cluster else device
    for dataset, name, is_leaked in extra_tests:
        for run in runs:
            writers = open_writers(run, dataset, run.directory / name, leak=is_leaked, is_closing=True)
            predicted = predict_dataset(run, writers, run.directory / name, device)
            outcome.tests.append(replace(predicted, home=outcome.results.get("standard")))
    return outcome


def _summarize_runs(
    runs: list[StoredRun], variants: Sequence[Variant], directory: Path, dataset: Dataset, published: Entry | None
) -> tuple[Run, list[StoredRun]]:
    """Score the runs of the best sweep point, and return them too."""
    if ranking := rank_sweep(runs, variants, directory) if variants[0].swept else []:
        runs = [run for run, variant in zip(runs, variants, strict=True) if variant.point == ranking[0]["point"]]
    outcome = Run(directory, [run.directory for run in runs], ranking=ranking, published=published)
    if runs[0].has_tests and len({run.split for run in runs}) == 1:
        outcome.results.update(_score_runs(runs, dataset))
    elif runs[0].has_tests:
        for run in runs:
            results = _score_runs([run], dataset)
            outcome.tests.append(Predicted(dataset, run.directory / PREDICTIONS_DIRECTORY, results))
    return outcome, runs


def _parse_overrides(overrides: Overrides) -> dict[str, Any]:
    texts = [overrides] if isinstance(overrides, str) else overrides
    return dict(texts if isinstance(texts, Mapping) else map(parse_override, texts))


def _adapt_variants(
    variants: list[Variant], datasets: Sequence[Dataset], overrides: Mapping[str, Any], initial_run: StoredRun | None
) -> list[Variant]:
    """Adapt a recipe to data without GuitarSet's players, with only precomputed features, or with other strings."""
    recipe, dataset, changes = variants[0].recipe, datasets[0], dict[str, Any]()
    tuning = initial_run.recipe.tuning if initial_run else _select_tuning(datasets)
    if tuning and recipe.needs_audio and not recipe.tuning:
        logger.info(f"The model's strings follow the {'initial run' if initial_run else 'data'}: tuning = {tuning}.")
        changes["tuning"] = tuning
    if "split" not in overrides and "player" in recipe.split and dataset.manifest.default_split != "players":
        changes["split"] = dataset.manifest.default_split
    if (
        recipe.needs_audio
        and "features" not in overrides
        and (features := dataset.ready_features) not in (None, recipe.features)
    ):
        logger.info(f"{dataset.folder} has only {features} features, which replace the recipe's {recipe.features}.")
        changes["features"] = features
    return [variant._replace(recipe=Recipe.from_dict(variant.recipe.to_dict() | changes)) for variant in variants]


def _select_tuning(datasets: Sequence[Dataset]) -> tuple[int, ...] | None:
    """Return the commonest of the tunings with the most strings, or None if the default label space has as many."""
    counts = Counter(
        dataset.track(name, details=False).tuning.strings for dataset in datasets for name in dataset.ids_with_audio
    )
    strings = max(counts, key=lambda strings: (len(strings), counts[strings]), default=None)
    return None if len(strings or ()) == DEFAULT_LABEL_SPACE.string_count else strings


def _check_model(recipe: Recipe, weights_path: str | None) -> None:
    from guitarbench.models.registry import build_model
    from guitarbench.models.weights import load_weights

    model = build_model(recipe.model, FEATURES[recipe.features].shape, recipe.options, None, recipe.label_space)
    load_weights(model, Path(weights_path)) if weights_path else model.load_pretrained()


def _check_plans(
    plans: Sequence[StoredRun], variant: Variant, datasets: Sequence[Dataset], initial_run: StoredRun | None
) -> None:
    for dataset in datasets:
        check_testable(plans[0], dataset)
    names = format_list(sorted({name for plan in plans for name, fold in plan.folds.items() if not fold.validation}))
    if names and variant.swept:
        raise GuitarbenchError(
            f"A sweep is ranked on validation tracks, and fold {names} has none. Set 'validate_every', prepare more "
            "audio, or choose another `split`."
        )
    if names and (variant.recipe.keep == "best" or variant.recipe.patience):
        logger.warning(f"Fold {names} has no validation track with audio, so its last weights are kept.")
    if initial_run:
        for fold in sorted({get_initial_fold(initial_run, fold) for plan in plans for fold in plan.folds}):
            check_legacy_weights(initial_run, fold)
        _check_model(variant.recipe, next(iter(plans[0].folds.values())).init)


def _log_summary(runs: Sequence[StoredRun], datasets: Sequence[Dataset], directory: Path, hardware: str) -> None:
    run, suffix = runs[0], f", {len(runs)} runs" if len(runs) > 1 else ""
    logger.info(f"Training {run.recipe.name} on {hardware}, into {directory}{suffix}")
    for dataset in datasets:
        ids, track_count, space = dataset.ids_with_audio, format_count(len(dataset), "track"), run.label_space
        logger.info(f"Data: {dataset.folder}, {dataset.feature_source}, for {len(ids)} of {track_count}")
        tracks = (dataset.track(name, details=False) for name in ids)
        if run.trains_corrected and not dataset.ready_features:
            tracks = (Correction(get_pitch_shift(track.tuning, space)).resample_track(track) for track in tracks)
        if notice := describe_out_of_range_notes(tracks, space.tuning, space.max_fret):
            logger.info(f"{notice} in the model's tuning. The loss ignores them.")
    logger.info(f"Split: {run.split}, folds {format_list(run.folds)}")
    if run.split != "all" and (untested := [name for name, fold in run.folds.items() if not fold.test]):
        logger.warning(f"Fold {format_list(untested)} has no test track with audio, so it is trained but not scored.")


def _score_runs(runs: Sequence[StoredRun], dataset: Dataset) -> dict[str, Result]:
    paths = [run.directory / PREDICTIONS_DIRECTORY for run in runs]
    protocols = dict.fromkeys([runs[0].recipe.protocol, "standard"])
    return {name: score_systems(paths, data=dataset, protocol=name, seeds=len(runs) > 1)[0] for name in protocols}
