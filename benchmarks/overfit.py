"""Whether each network can overfit three real recordings. It is slow, and run only when named."""

import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

import guitarbench
from benchmarks.harness import TEST_DATA, Measurement

TRACKS = ("00_BN2-166-Ab_solo", "04_BN2-166-Ab_comp", "05_Jazz3-137-Eb_solo")
COMMON_OVERRIDES = {
    "split": "all",
    "protocol": "standard",
    "optimizer": "adam",
    "validate_every": "",
    "keep": "last",
    "warmup": "",
    "halve_every": "",
}
RECIPE_OVERRIDES = {
    "tabcnn-fast": {"learning_rate": 1e-3, "batch_size": 32, "run_length": 8, "steps": 1000},
    "tab-estimator": {"learning_rate": 2e-3, "batch_size": 2, "steps": 900},
    "fretnet": {"learning_rate": 1e-3, "batch_size": 32, "run_length": 2, "steps": 4500},
    "noodlegp-small": {"learning_rate": 1e-3, "batch_size": 12, "steps": 2400, "warmup": "50 steps"}
    | {"options.dropout": 0, "options.class_weights": "none"},
}


def run_benchmark(temp_directory: Path) -> Iterator[Measurement]:
    for archive, suffix in (("annotation", ".jams"), ("audio_mono-mic", "_mic.wav")):
        with zipfile.ZipFile(TEST_DATA / "guitarset" / f"{archive}.zip") as file:
            file.extractall(temp_directory / "source", [name + suffix for name in TRACKS])
    data = guitarbench.prepare("guitarset", temp_directory / "source", temp_directory / "data")
    for name, settings in RECIPE_OVERRIDES.items():
        started, overrides = (
            time.perf_counter(),
            COMMON_OVERRIDES | settings | {"restart_every": f"{settings['steps']} steps"},
        )
        trained = guitarbench.train_baseline(name, data=data, out=temp_directory / name, overrides=overrides, leak=True)
        scores = trained.tests[0].results["standard"].mean
        note = ", ".join(f"{key} {scores[key]:.3f}" for key in ("frame_tab_f1", "grid_tab_f1") if key in scores)
        yield Measurement(f"`{name}`, {settings['steps']} steps", time.perf_counter() - started, note=note)
