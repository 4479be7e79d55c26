"""The training loop: steps, validation, early stopping and checkpoints."""

import hashlib
import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path

from guitarbench.errors import GuitarbenchError
from guitarbench.training.checkpoint import History, Row, save_checkpoint
from guitarbench.training.samplers import BatchPlan, Sampler
from guitarbench.training.trainer import Trainer
from guitarbench.training.validation import Validator

STEPS_PER_REPORT = 25  # Reading the loss makes the host wait for the device.
MIN_CHECKPOINT_INTERVAL_SECONDS = 15
MAX_CHECKPOINT_TIME_FRACTION = 0.03


def derive_seed(*names: object) -> int:
    return int.from_bytes(hashlib.sha256("/".join(map(str, names)).encode()).digest()[:7])


class CheckpointWriter:
    """Limits the time spent on checkpoints. `job_count` jobs share the thread, and so that limit."""

    def __init__(self, path: Path, metadata: Mapping[str, str], job_count: int) -> None:
        self.path, self.metadata, self.job_count = path, metadata, job_count
        self._due_time = time.monotonic() + MIN_CHECKPOINT_INTERVAL_SECONDS

    def save_if_due(self, trainer: Trainer, history: History) -> None:
        if (start_time := time.monotonic()) >= self._due_time:
            save_checkpoint(self.path, trainer, history, self.metadata)
            interval = (time.monotonic() - start_time) * self.job_count / MAX_CHECKPOINT_TIME_FRACTION
            self._due_time = time.monotonic() + max(MIN_CHECKPOINT_INTERVAL_SECONDS, interval)


def fit_model(
    trainer: Trainer,
    history: History,
    get_sampler: Callable[[int], Sampler],
    validator: Validator | None,
    seed: int,
    on_report: Callable[[bool], None],
) -> Generator[None, None, None]:
    """Train from `trainer.global_step`, and leave the model with the weights that the recipe keeps.

    `get_sampler` returns an epoch's sampler. `on_report` is called after each new row of `history`, with
    whether it is the last. The generator yields whenever it has enqueued work, so that other jobs can enqueue theirs
    before it waits for a result.
    """
    recipe, total_steps = trainer.recipe, trainer.total_steps
    validation_period = recipe.get_period_steps("validate_every", trainer.steps_per_epoch) or total_steps
    for sampler, plan in _iter_plans(trainer, get_sampler, seed):
        trainer.run_step(sampler, plan)
        yield
        step = trainer.global_step
        validates = validator is not None and (step == total_steps or step % validation_period == 0)
        if not (validates or step == total_steps or step % STEPS_PER_REPORT == 0):
            continue
        scores = {}
        if validator and validates:
            validator.enqueue_batches(trainer.graphs)
            yield
            scores = validator.pop_scores()
        if not math.isfinite(loss := trainer.pop_mean_loss()):
            raise GuitarbenchError(
                f"The loss became {loss} by step {step}. Train again with "
                f"`overrides='learning_rate={recipe.learning_rate / 4:g}'`, `overrides='clip=1'` or "
                "`overrides='precision=float32'`."
            )
        row: Row = {"step": step, "epoch": round(step / trainer.steps_per_epoch, 3)}
        row |= {"learning_rate": trainer.schedule.get_learning_rate(step - 1), "loss": loss, **scores}
        history.add_row(row, trainer.model if recipe.keep == "best" else None)
        is_last = step == total_steps or 0 < recipe.patience <= history.count_validations_since_best()
        on_report(is_last)
        if is_last:
            break
    if history.best_weights:
        trainer.model.load_state_dict(history.best_weights)


def _iter_plans(
    trainer: Trainer, get_sampler: Callable[[int], Sampler], seed: int
) -> Iterator[tuple[Sampler, BatchPlan]]:
    epoch, first_index = divmod(trainer.global_step, trainer.steps_per_epoch)
    while True:
        sampler = get_sampler(epoch)
        for plan in sampler.plan_epoch(trainer.recipe.batch_size, derive_seed(seed, epoch))[first_index:]:
            yield sampler, plan
        epoch, first_index = epoch + 1, 0
