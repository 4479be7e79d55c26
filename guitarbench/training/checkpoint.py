"""Checkpoints: everything that a killed run needs to resume with the same result."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from guitarbench.models.base import Model
from guitarbench.models.weights import load_tensors, save_tensors
from guitarbench.training.trainer import Trainer

Row = dict[str, float]


@dataclass
class History:
    """Rows of losses and scores, and the weights at the best validation if the recipe keeps them."""

    rows: list[Row] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def add_row(self, row: Row, model: Model | None) -> None:
        self.rows.append(row)
        if model is not None and "validation_score" in row and not self.count_validations_since_best():
            self.best_weights = {name: value.clone() for name, value in model.state_dict().items()}

    def count_validations_since_best(self) -> int:
        """The later of two equal scores is the best, because a network scores 0 early in training."""
        scores = [row["validation_score"] for row in reversed(self.rows) if "validation_score" in row]
        return scores.index(max(scores)) if scores else 0


def save_checkpoint(path: Path, trainer: Trainer, history: History, metadata: Mapping[str, str]) -> None:
    device, random_states = trainer.device.torch_device, {"cpu": torch.get_rng_state()}
    if not trainer.device.is_cpu:
        random_states[device.type] = torch.get_device_module(device).get_rng_state(device)
    groups = {"model": trainer.model.state_dict(), "best": history.best_weights, "random": random_states}
    groups |= trainer.optimizers.get_state()
    tensors = {f"{group}/{name}": value for group, values in groups.items() for name, value in values.items()}
    save_tensors(path, tensors, {**metadata, "rows": json.dumps(history.rows)})


@dataclass
class Checkpoint:
    """Load `groups["model"]` before creating the trainer: `load_state_dict` may replace layers."""

    groups: dict[str, dict[str, Tensor]]
    rows: list[Row]

    @classmethod
    def from_file(cls, path: Path) -> Self:
        tensors, metadata = load_tensors(path)
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            group, _, name = key.partition("/")
            groups[group][name] = value
        return cls(groups, json.loads(metadata["rows"]))

    def restore_trainer(self, trainer: Trainer) -> History:
        trainer.optimizers.load_state(self.groups)
        trainer.global_step = int(self.rows[-1]["step"])
        device, random_states = trainer.device.torch_device, self.groups["random"]
        torch.set_rng_state(random_states["cpu"])
        if not trainer.device.is_cpu and device.type in random_states:
            torch.get_device_module(device).set_rng_state(random_states[device.type], device)
        return History(self.rows, self.groups["best"])
