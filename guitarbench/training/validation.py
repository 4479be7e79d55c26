"""The validation loss and pooled F1, accumulated on the device."""

import torch
from torch import Tensor

from guitarbench.labels.agreement import compute_f1
from guitarbench.models.base import LEVELS, Batch, Model
from guitarbench.models.device import Device, run_forward
from guitarbench.models.layers import classes_to_f0_roll
from guitarbench.training.graphs import GraphCache
from guitarbench.training.samplers import Sampler

METRIC_NAMES = {"frame": "validation_frame_f1", "note": "validation_grid_f1"}


class Validator:
    def __init__(self, model: Model, sampler: Sampler, device: Device) -> None:
        self.model, self.sampler, self.device = model, sampler, device
        self._plans = sampler.plan_evaluation(device.frames_per_batch)
        self._totals: dict[str, Tensor] = {}  # The summed loss and item count, and each level's counts for F1.

    def enqueue_batches(self, graphs: GraphCache) -> None:
        self.model.eval()
        for plan in self._plans:
            graphs.run_batch(self._accumulate_batch, self.sampler, plan)

    def pop_scores(self) -> dict[str, float]:
        """Wait for the device. Return the loss, each level's F1, and their sum, which selects checkpoints."""
        totals = {name: values.tolist() for name, values in self._totals.items()}
        torch._foreach_zero_(list(self._totals.values()))
        loss_sum, item_count = totals.pop("loss")
        scores = {METRIC_NAMES[level]: float(compute_f1(*counts)) for level, counts in totals.items()}
        return {"validation_loss": loss_sum / item_count, **scores, "validation_score": sum(scores.values())}

    @torch.no_grad()
    def _accumulate_batch(self, batch: Batch) -> None:
        output = run_forward(self.model, batch, self.device)
        decoded, space, n_items = self.model.decode(output), self.model.label_space, len(batch["features"])
        self._add_totals("loss", self.model.loss(output, batch).squeeze() * n_items, n_items)
        for level in LEVELS:
            if (classes := batch.get(f"{level}_class")) is None:
                continue
            is_labelled = (classes >= 0).any(-1, keepdim=True)
            if (tab := decoded.get(f"{level}_tab")) is not None:
                estimate, reference = (tab >= 0) & is_labelled, (classes != space.silence_class) & is_labelled
                matches = estimate & (tab == classes)
            elif (roll := decoded.get(f"{level}_f0")) is not None:
                estimate, reference = (roll >= 0.5) & is_labelled, classes_to_f0_roll(classes, space).bool()
                matches = estimate & reference
            else:
                continue
            self._add_totals(level, matches.sum(), reference.sum(), estimate.sum())

    def _add_totals(self, name: str, *values: Tensor | int) -> None:
        if name not in self._totals:
            dtype = torch.float32 if name == "loss" else torch.int64
            self._totals[name] = torch.zeros(len(values), dtype=dtype, device=self.device.torch_device)
        for total, value in zip(self._totals[name], values, strict=True):
            total.add_(value)
