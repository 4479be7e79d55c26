"""Recipes, the loop, and runs."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import guitarbench as gb
from guitarbench.formats.entry import find_entry
from guitarbench.labels.model_inputs import Example
from guitarbench.models.registry import build_model
from guitarbench.models.tabcnn import TabCNN
from guitarbench.runs.recipe_files import list_bundled_recipes, load_variants
from guitarbench.training import loop, trainer
from guitarbench.training.augment import augment_batch
from guitarbench.training.graphs import GraphCache
from guitarbench.training.optimizers import Optimizers, Schedule
from guitarbench.training.samplers import create_sampler
from guitarbench.training.store import TrackStore
from guitarbench.training.validation import Validator
from tests.conftest import ROOT
from tests.factories import TRACK_IDS, read_directory_files, write_release
from tests.test_models import CPU, TINY_NOODLE

OWN = ROOT / "examples" / "own_model.toml"
QUICK = {"options.hidden": 8, "batch_size": 4}


def load_recipe(name, **overrides):
    return load_variants(name, overrides)[0].recipe


def test_epoch_contains_each_frame_once_with_zero_padded_context(small_dataset):
    expected = set()
    for name in TRACK_IDS[:2]:
        padded, tab = (
            np.pad(small_dataset.features(name), ((4, 4), (0, 0))),
            gb.track_tensors(small_dataset.track(name))["frame_tab"],
        )
        expected |= {
            (padded[index : index + 9].tobytes(), row.tobytes()) for index, row in enumerate(gb.to_classes(tab))
        }
    examples = [Example(small_dataset.track(name), small_dataset.features(name)) for name in TRACK_IDS[:2]]
    sampler = create_sampler(TrackStore(examples, TabCNN(8), "standard", CPU.torch_device), TabCNN(8))
    epoch = map(sampler.load_batch, sampler.plan_epoch(128, 0))
    actual = [
        (x.numpy().tobytes(), y.numpy().tobytes()) for batch in epoch for x, y in zip(*batch.values(), strict=True)
    ]
    assert (set(actual), len(actual)) == (expected, len(expected))


def test_default_recipe_matches_paper():
    recipe = load_recipe("tabcnn")
    settings = recipe.optimizer, recipe.learning_rate, recipe.batch_size, recipe.run_length, recipe.epochs
    assert settings == ("adadelta", 1, 128, 1, 8)


def test_recipes_have_published_lengths_and_epsilon():
    fretnet = load_recipe("fretnet")
    assert (
        fretnet.steps,
        fretnet.get_period_steps("halve_every", 1),
        fretnet.get_period_steps("validate_every", 1),
    ) == (20_000, 4000, 800)
    assert load_recipe("tabcnn-fast").steps == 25_000
    assert load_recipe("tab-estimator-interpolation").options == {"quantisation": "nearest"}
    assert Optimizers(TabCNN(16), load_recipe("tabcnn"), CPU).optimizers[0].defaults["eps"] == 1e-7


def test_run_is_complete_and_scores_without_flags(small_dataset, cli):
    trained = cli("train-baseline", "--data", small_dataset.folder, "--steps", 2, "--device", "cpu")
    assert "on cpu" in trained.stderr
    assert str(small_dataset.folder) in trained.stderr
    assert trained.stderr.endswith("Next: guitarbench score runs/tabcnn/predictions\n")
    assert cli("score", "runs/tabcnn/predictions").stdout in trained.stdout

    run = json.loads(Path("runs/tabcnn/run.json").read_text())
    assert (run["format_version"], run["recipe"]["seed"], run["versions"]["torch"]) == (2, 0, torch.__version__)
    record = json.loads(Path("runs/tabcnn/predictions/record.json").read_text())
    assert record["folds"]["00"] == {
        "test": [f"guitarset/{name}" for name in TRACK_IDS[:2]],
        "seen": [f"guitarset/{name}" for name in TRACK_IDS[2:]],
    }
    TabCNN(192).load_state_dict(load_file("runs/tabcnn/fold-02/weights.safetensors"))


def test_fold_weights_depend_on_seed_but_not_on_other_folds(small_dataset):
    def train_weights(**options):
        run = gb.train_baseline(OWN, data=small_dataset, steps=3, overrides=QUICK, device="cpu", **options)
        return (run.folder / "fold-01" / "weights.safetensors").read_bytes()

    assert train_weights(folds="00,01") == train_weights(folds=["01"]) != train_weights(folds="01", seed=1)
    assert sorted(path.name for path in Path("runs").iterdir()) == ["own_model", "own_model-2", "own_model-3"]


def test_split_all_writes_no_predictions(small_dataset):
    run = gb.train_baseline("demo", data=small_dataset, split="all", steps=1)
    assert (run.results, run.predictions.exists()) == ({}, False)
    assert len(json.loads((run.folder / "run.json").read_text())["folds"]["all"]["seen"]) == len(TRACK_IDS)


@pytest.mark.parametrize(
    ("args", "error_pattern"),
    [
        (["nothing"], "no recipe 'nothing'"),
        (["misspelt.toml"], "no key 'epoch'"),
        (["hcqt.toml"], "cannot take frames of shape (6, 144)"),
        (["--folds", "05"], "no usable fold '05'"),
        (["--steps", "0"], "Expected `int` >= 1"),
        (["--device", "abacus"], "no device 'abacus'"),
        (["--set", "learning_rat=1"], "no key 'learning_rat'"),
        (["tab-estimator", "--set", "options.head=2"], "no option of tab-estimator called 'head'"),
        (["tab-estimator", "--set", "options.heads=two"], "Expected `int`, got `str`"),
        (["tab-estimator-mel", "--set", "augment.semitones=2"], "cannot be shifted"),
        (["--set", "model=nowhere.py:Net"], "no file"),
        (["--set", "halve_every=3"], "Expected `str`"),
        (["--init", "."], "is not a run"),
        (
            ["demo", "--set", "sweep.batch_size=[1, 2]"],
            "ranked on validation",
        ),
        (["--out", "."], "already in use"),
    ],
)
def test_invalid_argument_raises_one_error_and_writes_nothing(small_dataset, cli, tmp_path, args, error_pattern):
    Path("misspelt.toml").write_text('model = "tabcnn"\nepoch = 3')
    Path("hcqt.toml").write_text('model = "tabcnn"\nfeatures = "hcqt"')
    before = read_directory_files(tmp_path)
    assert error_pattern in cli("train-baseline", *args, "--data", small_dataset.folder, ok=False).stderr
    assert read_directory_files(tmp_path) == before
    assert not Path("runs").exists()


def test_single_player_dataset_is_rejected(release, tmp_path):
    release["audio_mono-mic"] = dict(list(release["audio_mono-mic"].items())[:2])
    gb.prepare("guitarset", write_release(tmp_path / "source", release))
    with pytest.raises(gb.GuitarbenchError, match="nothing to train fold 00 on"):
        gb.train_baseline()


def test_prepare_train_and_score_on_real_recordings(shared, cli):
    assert "Missing 14 of 360 annotations" in cli("prepare", "guitarset", "--source", shared / "guitarset").stderr
    assert "346 of 360 tracks" in cli("info", "guitarset").stdout
    cli("train-baseline", "tabcnn", "--steps", 2, "--out", "run")
    result = json.loads(cli("score", "run/predictions", "--json").stdout)
    assert list(result["folds"]) == ["00", "03", "04", "05"]
    assert "data:guitarset-1.1.0|" in result["signature"]
    assert "|audio:mic|split:players|tracks:29/360|leak:none|" in result["signature"]


def test_demo_exceeds_minimum_f1(cli, monkeypatch):
    monkeypatch.setattr("guitarbench.workflows.demo.FOLDS", ("00",))  # A second fold would only double the time.
    assert "+synthetic" in cli("demo", "--out", "demo").stdout
    assert gb.score("demo/run").mean["frame_tab_f1"] > 0.3


@pytest.mark.parametrize("name", list_bundled_recipes())
def test_every_recipe_loads_and_published_ones_do_not_augment(name):
    recipe = load_recipe(name)
    is_ours = recipe.model.startswith("harmonic") or name in ("tabcnn-short", "fretnet-short")
    assert (recipe.name, bool(recipe.augment or recipe.render)) == (name, is_ours)
    assert not (is_ours and recipe.published)
    assert not recipe.published or find_entry(recipe.published).protocol == recipe.protocol


def test_sweep_has_162_points_on_three_splits():
    variants = load_variants("noodlegp-sweep", {})
    assert (len(variants), len({repr(variant.swept) for variant in variants})) == (486, 162)
    assert {variant.recipe.split for variant in variants} == {"random-42", "random-43", "random-44"}
    assert len(load_variants("noodlegp-sweep", {"batch_size": 8, "seed": 42})) == 54


@pytest.mark.parametrize(
    ("name", "overrides", "metric"),
    [
        ("tab-estimator", {}, "grid tab F1"),
        ("tab-estimator-f0", {}, "grid pitch F1"),
        ("fretnet", {"batch_size": 2, "run_length": 8}, "contour50 pitch F1"),
        ("noodlegp", {f"options.{key}": value for key, value in TINY_NOODLE.items()}, "grid tab F1"),
    ],
)
def test_run_prints_recipe_protocol_then_paper_then_standard(small_dataset, cli, name, overrides, metric):
    sets = [word for key, value in overrides.items() for word in ("--set", f"{key}={json.dumps(value)}")]
    output = cli("train-baseline", name, "--data", small_dataset.folder, "--folds", "00", "--steps", 1, *sets).stdout
    recipe = load_recipe(name)
    positions = [
        output.index(text)
        for text in (f"protocol:{recipe.protocol}", *["as published"] * bool(recipe.published), "protocol:standard")
    ]
    assert positions == sorted(positions)
    assert metric in output


def test_learning_rate_schedules():
    def get_rates(name, steps):
        return list(map(Schedule(load_recipe(name), 10).get_learning_rate, steps))

    assert get_rates("tab-estimator", [0, 319, 320, 1919]) == pytest.approx([0.005, 0.005, 0.0025, 0.005 / 32])
    assert get_rates("noodlegp", [24, 50, 295, 540]) == pytest.approx([5e-5, 1e-4, 5e-5, 1e-4])


@pytest.mark.parametrize("name", [OWN, "tab-estimator-no-convolutions", "tabcnn"])
def test_interrupted_run_resumes_with_identical_result(small_dataset, monkeypatch, name):
    overrides = QUICK | {"validate_every": "2 steps"} if name == OWN else {"batch_size": 1}
    options = {
        "data": small_dataset,
        "split": "players-4-1-1",
        "folds": "01",
        "steps": 7,
        "overrides": overrides,
        "device": "cpu",
    }
    monkeypatch.setattr(loop, "STEPS_PER_REPORT", 3)
    monkeypatch.setattr(loop, "MIN_CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop, "MAX_CHECKPOINT_TIME_FRACTION", 1e9)
    uninterrupted, step, executed_steps = gb.train_baseline(name, out="whole", **options), trainer.Trainer.run_step, []

    def interrupt_step(self, *args):
        executed_steps.append(self.global_step)
        if executed_steps == [0, 1, 2, 3, 4, 5]:
            raise KeyboardInterrupt
        return step(self, *args)

    monkeypatch.setattr(trainer.Trainer, "run_step", interrupt_step)
    with pytest.raises(KeyboardInterrupt):
        gb.train_baseline(name, **options)
    resumed = gb.train_baseline(name, **options)
    assert executed_steps[6] >= 3
    assert read_directory_files(resumed.folder / "fold-01") == read_directory_files(uninterrupted.folder / "fold-01")
    assert len(list(Path("runs").iterdir())) == 1


KILL_AT_STEP_5 = """
import os
from guitarbench.cli import main
from guitarbench.training import trainer, loop

loop.STEPS_PER_REPORT, loop.MIN_CHECKPOINT_INTERVAL_SECONDS, loop.MAX_CHECKPOINT_TIME_FRACTION = 3, 0, 1e9
step = trainer.Trainer.run_step
trainer.Trainer.run_step = lambda self, *args: os.kill(os.getpid(), 9) if self.global_step == 5 else step(self, *args)
main()
"""


def test_killed_command_resumes_from_checkpoint(small_dataset, cli, monkeypatch):
    args = [
        "train-baseline",
        OWN,
        "--data",
        small_dataset.folder,
        "--steps",
        8,
        "--folds",
        "00",
        "--device",
        "cpu",
        "--out",
    ]
    args[2:2] = ["--set", "validate_every=100 steps"]
    assert subprocess.run([sys.executable, "-c", KILL_AT_STEP_5, *map(str, args), "killed"]).returncode == -9
    monkeypatch.setattr(loop, "STEPS_PER_REPORT", 3)
    expected, step, executed_steps = cli(*args, "whole").stdout, trainer.Trainer.run_step, []
    monkeypatch.setattr(
        trainer.Trainer, "run_step", lambda self, *args: executed_steps.append(self.global_step) or step(self, *args)
    )
    assert cli(*args, "killed").stdout == expected
    assert executed_steps == [3, 4, 5, 6, 7]
    assert read_directory_files(Path("killed/fold-00")) == read_directory_files(Path("whole/fold-00"))


def test_validation_chooses_the_checkpoint_and_stops_early(small_dataset, monkeypatch):
    scores, states = iter([0.1, 0.5, 0.2, 0.3, 0.9]), []

    def pop_scores(self):
        assert [len(track.rows) for track in self.sampler.tracks] == [
            len(small_dataset.features(name)) for name in TRACK_IDS[:2]
        ]
        states.append({name: value.clone() for name, value in self.model.state_dict().items()})
        return {"validation_score": next(scores)}

    monkeypatch.setattr(Validator, "pop_scores", pop_scores)
    overrides = QUICK | {"validate_every": "2 steps", "patience": 2}
    run = gb.train_baseline(
        OWN, data=small_dataset, split="players-4-1-1", folds="01", steps=50, overrides=overrides, tensorboard=True
    )
    torch.testing.assert_close(load_file(run.folder / "fold-01" / "weights.safetensors"), states[1])
    rows = list(csv.DictReader((run.folder / "fold-01" / "losses.csv").read_text().splitlines()))
    assert [row["step"] for row in rows] == ["2", "4", "6", "8"]
    assert list((run.folder / "fold-01" / "tensorboard").glob("events.*"))


def test_validation_scores_equal_pooled_counts(small_dataset):
    model, track = gb.Model(), small_dataset.track(TRACK_IDS[0])
    model.forward = lambda batch: {"frame_logits": torch.eye(21)[fret].expand(*batch["features"].shape[:2], 6, 21)}
    store = TrackStore([Example(track, small_dataset.features(TRACK_IDS[0]))], model, "standard", CPU.torch_device)
    validator, tab = Validator(model, create_sampler(store, model), CPU), gb.track_tensors(track)["frame_tab"]
    fret = int(tab.max())
    for _ in range(2):
        validator.enqueue_batches(GraphCache(model, enabled=False))
        expected = 2 * (tab == fret).sum() / (tab.size + (tab >= 0).sum())
        assert validator.pop_scores()["validation_score"] == pytest.approx(expected)


def test_nan_and_out_of_memory_errors_suggest_overrides(small_dataset, monkeypatch):
    with pytest.raises(gb.GuitarbenchError, match=r"loss became (nan|inf).*overrides='learning_rate="):
        gb.train_baseline("demo", data=small_dataset, steps=4, folds="00", overrides={"learning_rate": 1e30})

    def forward(self, batch):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(TabCNN, "forward", forward)
    with pytest.raises(gb.GuitarbenchError, match=r"ran out of memory.*overrides='batch_size"):
        gb.train_baseline("demo", data=small_dataset, steps=4)


def test_seeds_are_aggregated_and_sweep_is_ranked_on_validation(small_dataset):
    overrides = QUICK | {"seeds": [1, 2], "sweep.learning_rate": [1e-9, 0.02], "batch_size": 16, "options.hidden": 64}
    run = gb.train_baseline(OWN, data=small_dataset, split="players-4-1-1", folds="01", steps=40, overrides=overrides)
    assert [row["learning_rate"] for row in run.ranking] == [0.02, 1e-9]
    assert [folder.name for folder in run.runs] == ["point-001-seed-1", "point-001-seed-2"]
    assert run.results["standard"].seeds == 2
    assert (run.folder / "sweep.csv").read_text().startswith("point,learning_rate,validation_score")


def test_pitch_shift_moves_bins_and_frets_together():
    torch.manual_seed(0)
    classes = torch.tensor([1, 20, 17, -100, 20, 20], dtype=torch.int8).expand(200, 2, 6)
    batch = {"features": torch.eye(192)[50].expand(200, 2, 192), "frame_class": classes, "note_class": classes}
    shifted = augment_batch(batch, "cqt", {"semitones": 3})
    shift = shifted["frame_class"][:, 0, 0].long() - 1
    assert set(shift.tolist()) == {0, 1, 2}
    assert torch.equal(shifted["features"][:, 0].argmax(1), 50 + 2 * shift)
    assert torch.equal(
        shifted["note_class"][:, 0, 1:4], torch.stack([0 * shift + 20, shift + 17, 0 * shift - 100], 1).to(torch.int8)
    )


@pytest.mark.parametrize(
    ("kind", "decibels"),
    [
        ("cqt", lambda x: 20 * (2 * x).log10()),
        ("mel", lambda x: 10 * (2 * x).log10()),
        ("hcqt", lambda x: 80 * (x - 0.5)),
    ],
)
def test_gain_eq_and_noise_are_in_decibels(kind, decibels):
    torch.manual_seed(0)
    batch = {"features": torch.full((300, 2, *(6,) * (kind == "hcqt"), 48), 0.5)}
    for amounts, max_db in (({"gain_db": 6}, 6), ({"eq_db": 3}, 3), ({"noise_db": 20}, 0.6)):
        assert 0.5 * max_db < decibels(augment_batch(batch, kind, amounts)["features"]).abs().max() <= 1.3 * max_db


def test_wrong_output_shape_raises_error(small_dataset):
    Path("net.py").write_text((ROOT / "examples" / "own_model.py").read_text().replace("context = 3", "context = 4"))
    assert build_model("net.py:SmallNet", (192,), {}).context == 4
    with pytest.raises(gb.GuitarbenchError, match="Check its `forward` and its `context`"):
        gb.train_baseline(OWN, data=small_dataset, overrides=["model=net.py:SmallNet"])
