"""TabCNN, against amt-tools' network, on random features."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import Measurement, import_amt_tools, iter_synthetic_guitarset, measure_warm_seconds
from guitarbench.inference.torch_backend import TorchBackend
from guitarbench.models.device import Device, select_device
from guitarbench.models.tabcnn import TabCNN
from guitarbench.parallel import keep_freed_memory
from guitarbench.runs.recipe_files import load_variants
from guitarbench.training.trainer import Trainer

BIN_COUNT = 192
TRACK_FRAMES = 1300
TRACK_COUNT = 2
MAX_BASELINE_FRAMES = 200  # amt-tools accumulates gradients, since it needs over 18 GB for 30 x 200 frames at once.


def measure_amt_tools_training(items: int, frames: int, steps: int) -> float:
    peer = import_amt_tools()
    model = peer.models.TabCNN(BIN_COUNT, peer.tools.GuitarProfile(num_frets=19), device="cpu").train()
    optimizer = torch.optim.Adadelta(model.parameters(), 1.0)
    features, tablature = torch.rand(items, 1, BIN_COUNT, frames), torch.randint(-1, 20, (items, 6, frames))
    chunk_size = max(1, MAX_BASELINE_FRAMES // frames)

    def train_steps() -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            for inputs, targets in zip(features.split(chunk_size), tablature.split(chunk_size), strict=True):
                output = model.run_on_batch({peer.tools.KEY_FEATS: inputs, peer.tools.KEY_TABLATURE: targets.clone()})
                (output[peer.tools.KEY_LOSS][peer.tools.KEY_LOSS_TOTAL] * len(inputs) / items).backward()
            optimizer.step()

    return measure_warm_seconds(train_steps, repeats=1)


def measure_training(items: int, frames: int, steps: int, device: Device) -> float:
    trainer = Trainer(TabCNN(BIN_COUNT), load_variants("tabcnn", {})[0].recipe, device, 1)
    batch = {"features": torch.rand(items, frames + 8, BIN_COUNT), "frame_class": torch.randint(21, (items, frames, 6))}
    return measure_warm_seconds(lambda: [trainer.update_weights(batch) for _ in range(steps)], repeats=1)


def measure_amt_tools_prediction() -> float:
    peer = import_amt_tools()
    model = peer.models.TabCNN(BIN_COUNT, peer.tools.GuitarProfile(num_frets=19), device="cpu").eval()
    features = torch.rand(1, 1, BIN_COUNT, TRACK_FRAMES)
    with torch.no_grad():
        return measure_warm_seconds(
            lambda: [model.run_on_batch({peer.tools.KEY_FEATS: features}) for _ in range(TRACK_COUNT)]
        )


def measure_prediction(device: Device) -> float:
    model, features = TabCNN(BIN_COUNT), np.random.default_rng(0).random((TRACK_FRAMES, BIN_COUNT), np.float32)
    track = next(iter_synthetic_guitarset())
    backend = TorchBackend(model, device)
    return measure_warm_seconds(lambda: [backend.predict_track(track, features) for _ in range(TRACK_COUNT)])


def run_benchmark(temp_directory: Path) -> Iterator[Measurement]:
    keep_freed_memory()  # Or amt-tools would spend most of its time in page faults.
    devices = {select_device("cpu", precision): None for precision in ("auto", "float32")}

    def make_measurement(
        description: str, device: Device, frames: int, seconds: float, baseline_seconds: float
    ) -> Measurement:
        rates = f"{frames / seconds:,.0f} frames/s against {frames / baseline_seconds:,.0f}"
        return Measurement(
            f"TabCNN {description}, {'bfloat16' if device.bfloat16 else 'float32'}",
            seconds,
            baseline_seconds,
            "amt-tools",
            rates,
        )

    for items, frames, steps in ((30, 200, 1), (128, 1, 4)):
        baseline_seconds = measure_amt_tools_training(items, frames, steps)
        for device in devices:
            seconds = measure_training(items, frames, steps, device)
            yield make_measurement(
                f"training, {items} x {frames} frames", device, items * frames * steps, seconds, baseline_seconds
            )
    baseline_seconds = measure_amt_tools_prediction()
    for device in devices:
        yield make_measurement(
            "prediction", device, TRACK_COUNT * TRACK_FRAMES, measure_prediction(device), baseline_seconds
        )
