"""Each published recipe on the best available device, with random features of GuitarSet's size.

The plain loop trains the same network on the same batches: in float32, from a DataLoader, reading the loss at every
step. On a GPU, six folds train at once, and the published experiments also run as whole commands.
"""

import gc
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

import guitarbench
from benchmarks.harness import TEST_DATA, Measurement, iter_synthetic_guitarset, measure_warm_seconds
from benchmarks.tabcnn import measure_amt_tools_training
from guitarbench.features.registry import FEATURES
from guitarbench.labels.model_inputs import Example
from guitarbench.models.device import Device, select_device
from guitarbench.models.registry import build_model
from guitarbench.parallel import keep_freed_memory
from guitarbench.runs.recipe_files import load_variants
from guitarbench.training.optimizers import Optimizers
from guitarbench.training.samplers import create_sampler
from guitarbench.training.scheduler import Steps, interleave_jobs
from guitarbench.training.store import TrackStore
from guitarbench.training.trainer import Trainer

# Steps that are timed for each fold, on a CPU and on a GPU.
TIMED_STEPS = {"tabcnn": (10, 500), "tab-estimator": (1, 30), "fretnet": (1, 10), "noodlegp": (1, 30)}
FOLD_COUNT = 6
# These two run only in part: the steps that are run, and those of the whole recipe, for each fold.
PARTIAL_STEPS = {"noodlegp": (310, 15_500), "fretnet": (1000, 20_000)}
SMALL_GPU_BYTES = 8e9


@cache
def list_tracks() -> list[guitarbench.Track]:
    return list(iter_synthetic_guitarset())


def make_random_features(track: guitarbench.Track, feature_type: str) -> np.ndarray:
    frame_count = len(guitarbench.frame_times(track.duration))
    return np.random.default_rng(0).random((frame_count, *FEATURES[feature_type].shape), np.float32)


class Workload:
    """The first steps of the recipe `name`."""

    def __init__(self, name: str, device: Device) -> None:
        self.recipe, self.step_count = load_variants(name, {})[0].recipe, TIMED_STEPS[name][not device.is_cpu]
        self.device = device
        self.template = self.create_model()
        tracks = list_tracks()[: 60 if device.is_cpu else 300]
        examples = (Example(track, make_random_features(track, self.recipe.features)) for track in tracks)
        self.store = TrackStore(examples, self.template, self.recipe.protocol, device.torch_device)
        self.create_sampler = partial(create_sampler, self.store, self.template, run_length=self.recipe.run_length)

    def create_model(self) -> guitarbench.Model:
        with self.device.torch_device:
            return build_model(self.recipe.model, FEATURES[self.recipe.features].shape, self.recipe.options)

    def measure_engine(self, fold_count: int, *, use_graphs: bool = True) -> tuple[float, list[float]]:
        """Return the seconds per step, and the first fold's mean loss in each pass over the batches."""
        device = replace(self.device, use_graphs=self.device.use_graphs and use_graphs)
        sampler, times, losses = self.create_sampler(static_shapes=device.static_shapes), [], []

        def iter_steps(seed: int, _: bool) -> Steps:
            torch.manual_seed(seed)
            trainer = Trainer(self.create_model(), self.recipe, device, -(-len(sampler) // self.recipe.batch_size))
            plans = sampler.plan_epoch(self.recipe.batch_size, seed)[: self.step_count]
            for pass_index in range(3):  # Two passes compile and capture every shape.
                for plan in plans:
                    trainer.run_step(sampler, plan)
                    yield None
                loss = trainer.pop_mean_loss()
                losses.extend([loss] if seed == 0 else [])
                if pass_index:
                    times.append(time.perf_counter())
                yield None
            trainer.graphs.clear_graphs()

        jobs = [partial(iter_steps, seed) for seed in range(fold_count)]
        for error in interleave_jobs(jobs, device.torch_device, fold_count).values():
            raise error
        return (times[-1] - times[fold_count - 1]) / (fold_count * self.step_count), losses

    def measure_plain_loop(self) -> tuple[float, float]:
        """Return the seconds and the frames per step."""
        sampler, batch_size, model = self.create_sampler(), self.recipe.batch_size, self.create_model().train()
        plans = sampler.plan_epoch(batch_size, 0)[: self.step_count]
        batches = [{key: values.cpu() for key, values in sampler.load_batch(plan).items()} for plan in plans]
        items = [{key: batch[key][index] for key in batch} for batch in batches for index in range(batch_size)]
        (optimizer,) = Optimizers(model, self.recipe, Device(self.device.torch_device, bfloat16=False)).optimizers
        optimizer.param_groups[0]["lr"] = 1e-5

        def run_plain_loop() -> None:
            for batch in DataLoader(items, batch_size):  # type: ignore[arg-type, var-annotated]
                batch = {key: values.to(self.device.torch_device) for key, values in batch.items()}
                optimizer.zero_grad()
                (loss := model.loss(model(batch), batch)).backward()
                optimizer.step()
                loss.item()

        frame_count = sum(int((batch["frame_class"] >= 0).any(-1).sum()) for batch in batches)
        return measure_warm_seconds(run_plain_loop, repeats=1) / len(plans), frame_count / len(plans)


def measure_steps(name: str, device: Device, reference_frame_rate: float | None = None) -> Measurement:
    workload, is_cuda = Workload(name, device), device.torch_device.type == "cuda"
    if is_cuda:
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    seconds, losses = workload.measure_engine(FOLD_COUNT if is_cuda else 1)
    notes = [f"{torch.cuda.max_memory_reserved() / 1e9:.1f} GB for six folds"] if is_cuda else []
    if is_cuda:
        eager_losses = workload.measure_engine(1, use_graphs=False)[1]
        notes.append(f"losses within {np.abs(np.divide(losses, eager_losses) - 1).max():.1e} of one eager fold's")
    plain_seconds, frame_count = workload.measure_plain_loop()
    notes.append(f"{frame_count / seconds:,.0f} frames/s")
    if reference_frame_rate:
        notes.append(f"{frame_count / seconds / reference_frame_rate:.1f}x amt-tools' TabCNN")
    return Measurement(f"a `{name}` step on {device}", seconds, plain_seconds, "a plain loop", "; ".join(notes))


def prepare_random_dataset(directory: Path, feature_type: str) -> Path:
    if not (data := directory / feature_type).exists():
        (source := directory / f"{feature_type}-source").mkdir()
        for track in list_tracks():
            tab = guitarbench.track_tensors(track)["frame_tab"]
            np.savez(source / track.id, features=make_random_features(track, feature_type), frame_tab=tab)
        guitarbench.prepare("features", source, data)
    return data


def time_training(name: str, data: Path, out: Path, *args: object, max_bytes: float = 0) -> tuple[float, str]:
    """Run `train-baseline` with empty compiler caches. Return its seconds and its log."""
    limit = f"torch.cuda.set_per_process_memory_fraction({max_bytes} / torch.cuda.mem_get_info()[1])"
    script = (f"import torch; {limit}; " if max_bytes else "") + "from guitarbench.cli import main; main()"
    command = [sys.executable, "-c", script, "train-baseline", name, "--data", data, "--out", out, *args]
    command += ["--set", "options.pretrained=false"] if name == "noodlegp" else []
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": f"{out}-cache", "TRITON_CACHE_DIR": f"{out}-cache"}
    start_time = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return time.perf_counter() - start_time, result.stderr


def measure_experiment(name: str, directory: Path, step_seconds: float) -> Measurement:
    data = prepare_random_dataset(directory, load_variants(name, {})[0].recipe.features)
    description = f"`train-baseline {name}`, six folds"
    if name not in PARTIAL_STEPS:
        return Measurement(description, time_training(name, data, directory / name)[0])
    steps, total_steps = PARTIAL_STEPS[name]
    seconds = time_training(name, data, directory / name, "--steps", steps)[0]
    total_seconds = seconds + FOLD_COUNT * (total_steps - steps) * step_seconds
    note = f"extrapolated: {seconds:.0f} s for {steps} steps, then the step time above, without validation"
    return Measurement(description, total_seconds, note=note)


def measure_small_gpu(directory: Path) -> Measurement:
    data = prepare_random_dataset(directory, "cqt")
    args = "--steps", 100, "--set", "validate_every=50 steps"
    seconds, log = time_training("tab-estimator", data, directory / "small-gpu", *args, max_bytes=SMALL_GPU_BYTES)
    note = f"{FOLD_COUNT - log.count('ran out of memory')} at once"
    return Measurement("six folds of `tab-estimator`, 100 steps, in 8 GB", seconds, note=note)


def measure_mel_score(directory: Path) -> Measurement:
    data = guitarbench.prepare("features", TEST_DATA / "guitarset" / "tabcnn_mel", directory / "mel").folder
    seconds = time_training("tabcnn", data, directory / "tabcnn-mel")[0]
    result = guitarbench.score(directory / "tabcnn-mel", protocol="standard")
    note = f"frame tab F1 {result.mean['frame_tab_f1']:.3f} ± {result.std['frame_tab_f1']:.3f}"
    return Measurement("six folds of `tabcnn` on `tabcnn_mel`", seconds, note=note)


def run_benchmark(temp_directory: Path) -> Iterator[Measurement]:
    keep_freed_memory()
    device, step_seconds = select_device(), {}
    has_reference = device.is_cpu and find_spec("amt_tools")
    reference_frame_rate = 30 * 200 / measure_amt_tools_training(30, 200, 1) if has_reference else None
    for name in TIMED_STEPS:
        yield (measurement := measure_steps(name, device, reference_frame_rate))
        step_seconds[name] = measurement.seconds
    if device.torch_device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()
        yield from (measure_experiment(name, temp_directory, seconds) for name, seconds in step_seconds.items())
        yield measure_small_gpu(temp_directory)
        if (TEST_DATA / "guitarset" / "tabcnn_mel").exists():
            yield measure_mel_score(temp_directory)
