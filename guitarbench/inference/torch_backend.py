"""Running a network with torch."""

from typing import Self

from guitarbench.inference.backend import Arrays, Backend
from guitarbench.models.base import Batch, Model  # Before torch: `models` explains how to install it.
from guitarbench.models.device import Device, run_forward, select_device
from guitarbench.models.registry import load_run_model
from guitarbench.runs.run import StoredRun

import torch  # isort: skip


class TorchBackend(Backend):
    def __init__(self, model: Model, device: Device) -> None:
        self.model, self.device = model.to(device.torch_device).eval(), device
        self.label_space, self.frames_per_batch = model.label_space, device.frames_per_batch
        self.join_chunks = model.join
        self.context, self.reach, self.takes_segments = model.context, model.reach, model.takes_segments

    @classmethod
    def from_run(cls, run: StoredRun, fold: str, device: str) -> Self:
        # The bundled model gives the same notes with either backend.
        precision = "float32" if run.is_bundled else run.recipe.precision
        return cls(load_run_model(run, fold), select_device(device, precision))

    def __str__(self) -> str:
        return str(self.device)

    @torch.no_grad()
    def run_forward(self, batch: Arrays) -> Batch:
        tensors = {name: torch.from_numpy(values).to(self.device.torch_device) for name, values in batch.items()}
        return run_forward(self.model, tensors, self.device)

    @torch.no_grad()
    def decode_batch(self, batch: Arrays) -> Arrays:
        with self.device.explain_memory_errors():
            decoded = self.model.decode(self.run_forward(batch))
        return {name: (x.float() if x.is_floating_point() else x).cpu().numpy() for name, x in decoded.items()}
