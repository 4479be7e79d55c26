"""One model's training steps, which are enqueued on the device without waiting for it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from guitarbench.errors import GuitarbenchError
from guitarbench.models.base import Batch, Model
from guitarbench.models.device import Device, is_out_of_memory, run_forward
from guitarbench.runs.recipe import Recipe
from guitarbench.training.augment import augment_batch
from guitarbench.training.compilation import MIN_COMPILED_STEPS, use_compiled_modules
from guitarbench.training.graphs import GraphCache, log_fallback
from guitarbench.training.optimizers import Optimizers, Schedule
from guitarbench.training.samplers import BatchPlan, Sampler


class Trainer:
    """`steps_per_epoch` converts the recipe's periods to steps."""

    def __init__(self, model: Model, recipe: Recipe, device: Device, steps_per_epoch: int) -> None:
        self.model, self.recipe, self.device, self.steps_per_epoch = model, recipe, device, steps_per_epoch
        model.train()  # A new module is already in training mode, but an override of `train` has not run.
        self.optimizers, self.schedule = Optimizers(model, recipe, device), Schedule(recipe, steps_per_epoch)
        self.global_step, self.total_steps = 0, recipe.steps or recipe.epochs * steps_per_epoch
        self.graphs = GraphCache(model, enabled=device.use_graphs and model.capturable)
        # This depends on the fold alone, because compiled dropout draws other random numbers.
        self.is_compiled = (
            bool(model.compiled_modules) and device.static_shapes and self.total_steps >= MIN_COMPILED_STEPS
        )
        self._loss_sum, self._loss_count = torch.zeros((), device=device.torch_device), 0

    def run_step(self, sampler: Sampler, plan: BatchPlan) -> None:
        if not self.model.training:
            self.model.train()
        self.optimizers.set_learning_rate(self.schedule.get_learning_rate(self.global_step))
        self.graphs.run_batch(self.update_weights, sampler, plan)
        self.global_step += 1
        self._loss_count += 1

    def pop_mean_loss(self) -> float:
        """Wait for the device, and return the mean loss of the steps since the last call."""
        mean_loss, self._loss_count = self._loss_sum.item() / self._loss_count, 0
        self._loss_sum.zero_()
        return mean_loss

    def update_weights(self, batch: Batch) -> None:
        batch = augment_batch(batch, self.recipe.features, self.recipe.augment, self.model.label_space)
        loss = self._backpropagate_compiled(batch) if self.is_compiled else None
        self._loss_sum += (backpropagate_batch(self.model, batch, self.device) if loss is None else loss).squeeze()
        self.optimizers.apply_gradients()

    def _backpropagate_compiled(self, batch: Batch) -> Tensor | None:
        """If compilation fails, undo the forward pass, disable compilation and return None."""
        is_capturing, device = self.graphs.is_capturing, self.device.torch_device
        saved_buffers = {} if is_capturing else {buffer: buffer.clone() for buffer in self.model.buffers()}
        generators = torch if self.device.is_cpu else torch.get_device_module(device)
        random_state = None if is_capturing else generators.get_rng_state()
        try:
            with use_compiled_modules(self.model):
                return backpropagate_batch(self.model, batch, self.device)
        except Exception as error:
            if is_capturing or is_out_of_memory(error):
                raise
            log_fallback(f"{type(self.model).__name__} could not be compiled, so it runs uncompiled", error)
        self.is_compiled = False
        self.model.zero_grad()
        generators.set_rng_state(random_state)
        for buffer, saved in saved_buffers.items():
            buffer.copy_(saved)
        return None


def backpropagate_batch(model: Model, batch: Batch, device: Device) -> Tensor:
    micro_batches, losses = list(_split_batch(model, batch, device)), []
    with _scale_batch_norm_momentum(model, len(micro_batches)):
        for micro_batch, weight in micro_batches:
            output = run_forward(model, micro_batch, device)
            _check_shape(output, micro_batch, model.label_space.class_count)
            loss = model.loss(output, micro_batch) if weight == 1 else model.loss(output, micro_batch) * weight
            loss.backward()
            losses.append(loss.detach())
    return sum(losses[1:], losses[0])


def _check_shape(output: Batch, batch: Batch, class_count: int) -> None:
    shape = batch["frame_class"].shape
    if not (isinstance(output, dict) and "frame_logits" in output and output["frame_logits"].shape[:2] == shape[:2]):
        raise GuitarbenchError(
            f"The model must return {{'frame_logits': ...}} of shape {(*shape, class_count)} for features of shape "
            f"{tuple(batch['features'].shape)}. Check its `forward` and its `context`."
        )


def _split_batch(model: Model, batch: Batch, device: Device) -> Iterator[tuple[Batch, float]]:
    """Yield each micro-batch with its weight in the loss."""
    n_items, n_frames = batch["features"].shape[:2]
    count = -(-n_items * n_frames // device.frames_per_batch) if device.is_cpu and model.divisible_by else 1
    axis = int(model.divisible_by == "frames")
    size = batch["frame_class"].shape[axis]
    step = -(-size // count)
    for start in range(0, size, step):
        length, margins = min(step, size - start), {"features": 2 * model.context * axis}
        slices = ((name, values.narrow(axis, start, length + margins.get(name, 0))) for name, values in batch.items())
        yield dict(slices) if count > 1 else batch, length / size


@contextmanager
def _scale_batch_norm_momentum(model: Model, count: int) -> Iterator[None]:
    """Keep the time constant of the running statistics when a batch is split into `count` micro-batches."""
    momenta = {layer: layer.momentum for layer in model.modules() if count > 1 and isinstance(layer, nn.BatchNorm2d)}
    for layer, momentum in momenta.items():
        layer.momentum = momentum and momentum / count
    yield
    for layer, momentum in momenta.items():
        layer.momentum = momentum
