"""Runs each docstring example in a temporary working directory that contains:

| path | content |
|---|---|
| dataset `guitarset` | six synthetic four-bar tracks with audio: players 00 to 02, such as `00_BN1-129-Eb_comp` |
| dataset `toy` | 18 synthetic tracks that count as a complete official release |
| `downloads/` | the source files of `guitarset` |
| `predictions/`, `other-predictions/` | notes for `guitarset`, with errors and a record |
| `toy-predictions/` | the same for `toy` |
| `takes/` | `riff.gp5`, and `riff.wav`, a recording of it |
| `runs/tabcnn/` | fold 00 after one step, only if the example mentions it |
"""

import gc
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import soundfile

import guitarbench as gb
from guitarbench.formats.guitarpro.writer import write_gp5
from guitarbench.parallel import keep_freed_memory
from tests import factories

# These run first, so that no worker is still busy with one of them when the others have finished.
SLOWEST_TESTS = (
    "test_demo_exceeds_minimum_f1",
    "test_prepare_train_and_score_on_real_recordings",
    "test_the_guides_run_from_training_to_citing",
    "test_real_recordings_align_and_wrong_songs_are_rejected",
)


def pytest_configure():
    keep_freed_memory()


def pytest_unconfigure():
    gc.unfreeze()  # At exit, soxr's bindings would report the frozen objects as leaks.


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.name not in SLOWEST_TESTS)


def pytest_runtest_setup():
    """Training collects garbage after each fold, which must not traverse every library that earlier tests imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def example_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GUITARBENCH_HOME", str(directory / ".data"))
        patch.chdir(directory)
        dataset = gb.prepare("guitarset", factories.write_release(Path("downloads"), factories.make_release_files()))
        factories.write_noisy_predictions("predictions", dataset)
        factories.write_noisy_predictions("other-predictions", dataset, error_rate=0.4, seed=1)
        factories.write_noisy_predictions(
            "toy-predictions", factories.write_official_dataset(directory / ".data" / "toy")
        )
        track = replace(factories.make_score_track(2, bars=4), id="riff")
        write_gp5(Path("takes", "riff.gp5"), track)
        soundfile.write("takes/riff.wav", factories.simulate_performance(track)[1], 22050)
    return directory


@pytest.fixture(autouse=True)
def prepare_example_directory(request, tmp_path, monkeypatch):
    if not isinstance(request.node, pytest.DoctestItem):
        return
    shutil.copytree(request.getfixturevalue("example_directory"), tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("GUITARBENCH_HOME", str(tmp_path / ".data"))
    monkeypatch.chdir(tmp_path)
    if "runs/tabcnn" in request.node.dtest.docstring:
        gb.train_baseline("tabcnn", out="runs/tabcnn", folds="00", steps=1, device="cpu")
