"""Files stored by the first release: a built dataset, a run of each model, and a user's model.

The archive contains the script that made it, and the values that the release computed from it.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import guitarbench as gb
from guitarbench.models.registry import load_run_model
from guitarbench.runs.run import StoredRun
from tests.conftest import ROOT

BUILD_OPTIONS = {"capo": 2, "tuning": "drop-d", "bars": "1-2"}


@pytest.fixture
def expected(tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "stored" / "v1" / "complete.tar.xz", tmp_path)
    return json.loads((tmp_path / "expected.json").read_text())


def assert_tracks_equal(dataset, expected):
    assert len(dataset)
    for track in dataset:
        actual = {"tempo": track.tempo, "capo": track.tuning.capo, "lowest_string": track.tuning.strings[0]}
        for key in expected["tracks"][track.id].keys() - actual.keys():
            table_name, column_name = key.split(".")
            actual[key] = getattr(getattr(track, table_name), column_name).sum(dtype=float)
        assert actual == pytest.approx(expected["tracks"][track.id])


@pytest.mark.parametrize("name", ["built", "prepared"])
def test_dataset_opens_with_every_column(name, expected):
    assert_tracks_equal(gb.open_dataset(Path(name)), expected)


@pytest.mark.parametrize("options", [BUILD_OPTIONS, {}], ids=["repeated", "omitted"])
def test_rebuild_keeps_labels_and_accepted_take(options, expected):
    dataset = gb.build_dataset(from_gp="takes", out=Path("built"), **options)
    assert dataset.ids_with_audio == ["accepted", "matched"]
    assert_tracks_equal(dataset, expected)


@pytest.mark.parametrize("name", ["tabcnn", "tab-estimator", "fretnet", "noodlegp-small", "harmonic", "user"])
def test_run_gives_released_scores_and_logits(name, expected):
    run_directory, released = Path("runs", name), expected["runs"][name]
    result = gb.score(run_directory, protocol="standard-v1")
    assert {metric: result.mean[metric] for metric in released["mean"]} == pytest.approx(released["mean"])

    (prediction,) = gb.predict(run_directory, device="cpu", trust_code=name == "user")
    actual_f1 = gb.score(prediction.folder, protocol="standard-v1").mean["frame_tab_f1"]
    assert actual_f1 == pytest.approx(released["mean"]["frame_tab_f1"], abs=0.01)

    run = StoredRun.read(run_directory)
    pattern = np.abs(np.random.default_rng(0).standard_normal(1009).astype(np.float32)) / 3
    batch = {
        "features": torch.from_numpy(np.resize(pattern, (1, 40, *run.frame_shape))),
        "frame_mask": torch.ones(1, 40, dtype=bool),
        "note_mask": torch.ones(1, 8, dtype=bool),
        "note_lines": torch.arange(9.0)[None] * 5,
    }
    with torch.no_grad():
        output = load_run_model(run, "00").eval()(batch)
    for key, logits in released["logits"].items():
        np.testing.assert_allclose(output[key].flatten()[::37], logits, rtol=1e-3, atol=1e-3)


@pytest.mark.usefixtures("expected")
def test_interrupted_run_resumes_from_its_checkpoint(cli):
    options = ["--data", "./built", "--out", "runs/interrupted", "--steps", 30, "--set", "precision=float32"]
    result = cli("train-baseline", "user.toml", *options)
    assert "Resuming" in result.stderr
    assert "Signature" in result.stdout


@pytest.mark.usefixtures("expected")
def test_weights_hash_is_that_of_released_file():
    """Records of transcriptions store this hash."""
    run = StoredRun.read(Path("runs", "harmonic"))
    content = run.get_path("00", "weights.safetensors").read_bytes()
    assert run.check_file("00") == hashlib.sha256(content).hexdigest()[:16]
