"""`export-model`, and the bundled model without torch."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import guitarbench as gb
from guitarbench.features.registry import FEATURES
from guitarbench.inference import backend
from guitarbench.inference.torch_backend import TorchBackend
from guitarbench.models.device import select_device
from guitarbench.models.onnx_export import serialize_network
from guitarbench.models.registry import MODELS, build_model
from guitarbench.runs.recipe_files import list_bundled_recipes, load_variants
from guitarbench.runs.run import StoredRun
from tests.factories import encode_wav, make_score_track
from tests.test_models import TINY_NOODLE
from tests.test_package import run_without_modules
from tests.test_predict import train_small_model

onnxruntime = pytest.importorskip("onnxruntime")


def assert_outputs_equal(session, torch_backend, frame_shape):
    frame_count, random = 70, np.random.default_rng(0)
    batch = {"features": random.random((1, frame_count + 2 * torch_backend.context, *frame_shape), np.float32)}
    if torch_backend.takes_segments:
        batch |= {"frame_mask": np.ones((1, frame_count), bool), "note_mask": np.ones((1, 16), bool)}
        batch["note_lines"] = np.linspace(0, frame_count, 17, dtype=np.float32)[None]
    expected = torch_backend.decode_batch(batch)
    assert [output.name for output in session.get_outputs()] == list(expected)
    for name, actual in zip(expected, session.run(None, batch), strict=True):
        # The mean of FretNet's continuous Bernoulli is ill-conditioned in float32.
        np.testing.assert_allclose(actual, expected[name], atol=0.05 if name == "frame_pitch" else 1e-3)


def test_bundled_network_matches_bundled_weights():
    run = StoredRun.read("harmonic")
    (fold,) = run.folds
    onnx_backend = backend.load_backend(run, fold, "auto")
    assert onnx_backend.weights_hash == run.check_file(fold)
    torch_backend = TorchBackend.from_run(run, fold, "cpu")
    assert (onnx_backend.context, onnx_backend.reach) == (torch_backend.context, torch_backend.reach)
    assert_outputs_equal(onnx_backend.session, torch_backend, run.frame_shape)


def test_both_backends_give_same_notes(monkeypatch):
    track = make_score_track(1, bars=20)
    Path("a.wav").write_bytes(encode_wav(gb.synthesize(track.notes, track.duration)))
    actual = gb.transcribe("a.wav", format="csv")[0].track.notes.to_dict()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    expected = gb.transcribe("a.wav", format="csv")[0].track.notes.to_dict()
    assert len(expected["onset"]) > 100
    np.testing.assert_allclose(list(actual.values()), list(expected.values()), atol=1e-4)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(gb.GuitarbenchError, match="neither is installed"):
        gb.transcribe("a.wav")


def test_bundled_model_needs_no_torch(small_dataset):
    assert (
        "Signature"
        in (result := run_without_modules(["torch"], "predict", "harmonic", "--data", small_dataset.folder)).stdout
    ), result
    path = next((small_dataset.folder.parent / "source" / "audio_mono-mic").iterdir())
    assert "e|-" in (result := run_without_modules(["torch"], "transcribe", path)).stdout, result


@pytest.mark.parametrize("name", MODELS)
def test_every_network_exports_for_any_length(name):
    recipes = (load_variants(recipe_name, {})[0].recipe for recipe_name in list_bundled_recipes())
    feature_name = next((recipe.features for recipe in recipes if recipe.model == name), "partials")
    torch.manual_seed(0)
    model_class, frame_shape = MODELS[name], FEATURES[feature_name].shape
    model = build_model(name, frame_shape, TINY_NOODLE if name == "noodlegp" else {}, None, model_class.label_space)
    session = onnxruntime.InferenceSession(serialize_network(model, frame_shape, {}))
    assert_outputs_equal(session, TorchBackend(model, select_device("cpu", "float32")), frame_shape)


def test_export_model_writes_user_network(small_dataset, cli):
    run = StoredRun.read(train_small_model(small_dataset, folds="00,01", out="run").folder)
    cli("export-model", "run", "--out", "net.onnx", "--fold", "01")
    session, torch_backend = onnxruntime.InferenceSession("net.onnx"), TorchBackend.from_run(run, "01", "cpu")
    assert_outputs_equal(session, TorchBackend(torch_backend.model, select_device("cpu", "float32")), run.frame_shape)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["guitarbench"])
    assert (metadata["features"], metadata["context"], metadata["fold"]) == ("log_cqt", 3, "01")
    assert str(Path.cwd()).encode() not in Path("net.onnx").read_bytes()
    assert "--overwrite" in cli("export-model", "run", "--out", "net.onnx", ok=False).stderr
    assert ".onnx" in cli("export-model", "run", "--out", "run/run.json", "--overwrite", ok=False).stderr
