"""A job is one fold of one run. It can be killed and started again, and shares its device with a group of others."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock, Timeout

from guitarbench.datasets.dataset import Dataset
from guitarbench.errors import GuitarbenchError, format_count
from guitarbench.files import TEMPORARY_PATTERN, handle_write_errors, write_bytes, write_versioned_json
from guitarbench.formats.run_files import CHECKPOINT_FILENAME, FINISHED_FILENAME, LOSSES_FILENAME, WEIGHTS_FILENAME
from guitarbench.formats.text_table import format_csv
from guitarbench.inference.legacy_weights import check_legacy_weights
from guitarbench.inference.torch_backend import TorchBackend
from guitarbench.inference.writers import open_closing_writer, write_predictions
from guitarbench.models.base import Model
from guitarbench.models.device import Device, select_device
from guitarbench.models.registry import build_run_model, load_run_model
from guitarbench.models.weights import load_weights, save_tensors
from guitarbench.progress import logger, track_progress
from guitarbench.runs.provenance import check_provenance, encode_provenance
from guitarbench.runs.run import StoredRun, get_library_versions
from guitarbench.training.checkpoint import Checkpoint, History, Row
from guitarbench.training.data import FoldData, StoreCache, open_sources
from guitarbench.training.loop import CheckpointWriter, derive_seed, fit_model
from guitarbench.training.scheduler import Steps, interleave_jobs
from guitarbench.training.trainer import Trainer
from guitarbench.training.validation import Validator

PROGRESS_UNITS_PER_JOB = 1000
LOSSES_INTERVAL_SECONDS = 10


class Job(NamedTuple):
    """`code_hash` is that of the model file which the submitting process trusts: a node may have another list."""

    run_directory: Path
    fold: str
    code_hash: str = ""


def train_folds(jobs: Sequence[Job], device: str, *, max_active: int = 1, tensorboard: bool = False) -> list[str]:
    """Train or resume `jobs`, `max_active` at once. Write their weights, losses and predictions.

    A failure stops no other job. Return the error messages; any other exception is raised after the last job.
    """
    read_run = cache(lambda directory, code_hash: replace(StoredRun.read(directory), trusted_hash=code_hash))
    folds = [(read_run(directory, code_hash), fold) for directory, fold, code_hash in jobs]
    with track_progress("Training", PROGRESS_UNITS_PER_JOB * len(jobs)) as advance:
        group = _Group(device, min(max_active, len(jobs)), tensorboard, StoreCache(folds), advance)
        factories = [partial(group.run_job, run, fold) for run, fold in folds]
        errors = interleave_jobs(factories, select_device(device).torch_device, max_active)
    folds_by_message: dict[tuple[Path, str], list[str]] = {}
    for index, error in sorted(errors.items()):
        try:
            with select_device(device).explain_memory_errors():
                raise error
        except (GuitarbenchError, OSError) as explained:
            folds_by_message.setdefault((jobs[index].run_directory, str(explained)), []).append(jobs[index].fold)
    return [f"{run}, fold {', '.join(names)}: {message}" for (run, message), names in folds_by_message.items()]


@dataclass(frozen=True)
class _Group:
    device_name: str
    active_count: int
    tensorboard: bool
    stores: StoreCache
    advance: Callable[[int], None]

    def run_job(self, run: StoredRun, fold: str, use_graphs: bool) -> Steps:
        device, lock_path = select_device(self.device_name, run.recipe.precision), run.get_path(fold, ".lock")
        device = replace(device, use_graphs=device.use_graphs and use_graphs)
        with handle_write_errors(lock_path.parent):
            lock_path.parent.mkdir(exist_ok=True)
        with ExitStack() as stack:
            # Another process may be training this fold. Blocking here could deadlock with that process's group.
            while not _try_lock(stack, lock_path):
                yield True
            if run.is_finished(fold):
                return
            datasets = open_sources(run)
            if run.get_path(fold, WEIGHTS_FILENAME).exists():
                check_legacy_weights(run, fold, self.device_name)
                model = load_run_model(run, fold)
            else:
                model = yield from self._train_model(run, fold, datasets, device)
            if run.folds[fold].test:
                writer = open_closing_writer(run, datasets[0])
                write_predictions(writer, fold, TorchBackend(model, device), run.recipe.features)
            summary = {"device": str(device), "versions": get_library_versions()}
            write_versioned_json(run.get_path(fold, FINISHED_FILENAME), "fold", 1, summary)
            for path in [run.get_path(fold, CHECKPOINT_FILENAME), *lock_path.parent.glob(TEMPORARY_PATTERN)]:
                path.unlink(missing_ok=True)

    def _train_model(
        self, run: StoredRun, fold: str, datasets: Sequence[Dataset], device: Device
    ) -> Generator[None, None, Model]:
        recipe, checkpoint_path = run.recipe, run.get_path(fold, CHECKPOINT_FILENAME)
        # A fold's result must not depend on which other folds are run.
        torch.manual_seed(seed := derive_seed(recipe.seed, fold))
        model, checkpoint = _initialize_model(run, fold)
        data = FoldData(run, fold, datasets, model.to(device.torch_device), device, self.stores)
        model.start(data.get_training_sampler(0).count_classes(model.label_space.class_count))
        trainer = Trainer(model, recipe, device, -(-len(data.get_training_sampler(0)) // recipe.batch_size))
        history, checkpoint = checkpoint.restore_trainer(trainer) if checkpoint else History(), None
        validator = None if data.validation_sampler is None else Validator(model, data.validation_sampler, device)
        metadata = encode_provenance(run.get_provenance(fold))
        writer = CheckpointWriter(checkpoint_path, metadata, self.active_count)
        with self._open_reporter(run, fold, trainer.total_steps) as report_rows:

            def report_progress(is_last: bool) -> None:
                report_rows(history.rows)
                if not is_last:
                    writer.save_if_due(trainer, history)

            try:
                yield from fit_model(trainer, history, data.get_training_sampler, validator, seed, report_progress)
            finally:
                trainer.graphs.clear_graphs()
        if type(model).fit_priors is not Model.fit_priors:
            model.fit_priors(data.load_training_tracks())
        _write_losses(run.get_path(fold, LOSSES_FILENAME), history.rows)
        save_tensors(run.get_path(fold, WEIGHTS_FILENAME), model.state_dict(), metadata)
        steps, tracks = (
            format_count(trainer.global_step, "step"),
            format_count(sum(map(len, run.folds[fold].train)), "track"),
        )
        logger.info(f"{checkpoint_path.parent}: {steps} on {tracks}, loss {history.rows[-1]['loss']:.3f}")
        return model

    @contextmanager
    def _open_reporter(self, run: StoredRun, fold: str, total_steps: int) -> Iterator[Callable[[list[Row]], None]]:
        """Yield a function that updates the progress bar, the CSV file and, if requested, TensorBoard."""
        reported_units, write_time, board = 0, time.monotonic(), None
        if self.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            board = SummaryWriter(str(run.get_path(fold, "tensorboard")))

        def report_rows(rows: list[Row]) -> None:
            nonlocal reported_units, write_time
            units = int(PROGRESS_UNITS_PER_JOB * rows[-1]["step"] / total_steps)
            self.advance(units - reported_units)
            reported_units = units
            for name, value in rows[-1].items() if board else ():
                board.add_scalar(name, value, rows[-1]["step"])  # type: ignore[union-attr]
            if time.monotonic() - write_time > LOSSES_INTERVAL_SECONDS:
                _write_losses(run.get_path(fold, LOSSES_FILENAME), rows)
                write_time = time.monotonic()

        with board or ExitStack():
            try:
                yield report_rows
            finally:
                self.advance(-reported_units)  # A job that is restarted reports its progress again.
        self.advance(PROGRESS_UNITS_PER_JOB)


def _try_lock(stack: ExitStack, path: Path) -> bool:
    with suppress(Timeout):
        return bool(stack.enter_context(FileLock(path, timeout=0)))
    return False


def _initialize_model(run: StoredRun, fold: str) -> tuple[Model, Checkpoint | None]:
    model, path = build_run_model(run), run.get_path(fold, CHECKPOINT_FILENAME)
    if path.exists():
        run.check_file(fold, CHECKPOINT_FILENAME)
        logger.info(f"Resuming {path.parent}.")
        checkpoint = Checkpoint.from_file(path)
        model.load_state_dict(checkpoint.groups["model"])
        return model, checkpoint
    if init := run.folds[fold].init:
        # The file may have been replaced since the run was planned.
        check_provenance(Path(init), load_weights(model, Path(init)), run.get_provenance(fold), is_required=False)
    else:
        model.load_pretrained()
    return model, None


def _write_losses(path: Path, rows: list[Row]) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row))
    write_bytes(path, format_csv([names, *([row.get(name) for name in names] for row in rows)]).encode())
