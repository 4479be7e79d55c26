"""Runs across datasets: `predict`, more training data, starting weights, and ready features."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import guitarbench as gb
from tests.factories import TRACK_IDS
from tests.test_build import write_song
from tests.test_training import OWN, QUICK


def train_small_model(data, **options):
    return gb.train_baseline(OWN, data=data, steps=options.pop("steps", 2), overrides=QUICK, **options)


@pytest.fixture
def custom_dataset():
    for seed in range(3):
        write_song(f"song{seed}", seed)
    return gb.build_dataset(from_gp="songs", render=True)


def read_seen_tracks(run, fold):
    return json.loads((run.predictions / "record.json").read_text())["folds"][fold]["seen"]


def test_training_corpus_uses_held_out_folds(small_dataset):
    run = train_small_model(small_dataset)
    shutil.copytree(small_dataset.folder, "renamed")
    for data in ((), "./renamed"):
        assert gb.predict(run.folder, data)[0].results["standard"].to_dict() == run.results["standard"].to_dict()
    assert sorted(path.stem for path in gb.predict(run.folder, fold="01")[0].folder.glob("*.npz")) == TRACK_IDS[2:4]


def test_other_corpus_reports_deviation_over_models(small_dataset, custom_dataset, cli):
    run = train_small_model(small_dataset, test=custom_dataset)
    assert (
        "over the folds' models"
        in cli("predict", run.folder, "--data", "songs", small_dataset.folder, "--out", "out").stdout
    )
    result = json.loads(cli("score", "out/songs", "--json").stdout)
    fold_scores = [
        gb.predict(run.folder, custom_dataset, fold=fold)[0].results["standard"].mean["frame_pitch_f1"]
        for fold in result["folds"]
    ]
    assert list(result["folds"]) == ["00", "01", "02"]
    assert (result["mean"]["frame_pitch_f1"], result["std"]["frame_pitch_f1"]) == pytest.approx(
        (np.mean(fold_scores), np.std(fold_scores, ddof=1))
    )
    scored = {name: value for name, value in result["mean"].items() if value is not None}
    assert scored == run.tests[0].results["standard"].mean
    assert "split:all|tracks:3/3|leak:none" in result["signature"]
    Path("out/songs/fold-01/song1.npz").unlink()
    assert "song1" in cli("score", "out/songs", ok=False).stderr


def test_training_tracks_are_scored_only_on_request_and_marked(small_dataset):
    run = train_small_model(small_dataset, split="all")
    with pytest.raises(gb.GuitarbenchError, match="held out no track"):
        gb.predict(run.folder, out="out")
    leaked = train_small_model(small_dataset, leak=True)
    assert leaked.results["standard"].signature.leak == "none"
    assert "tracks:6/360|leak:LEAKED" in str(gb.score(leaked.tests[0].folder).signature)


def test_extra_data_excludes_test_tracks(small_dataset, custom_dataset):
    shutil.copytree(small_dataset.folder, "copy")
    run = train_small_model([small_dataset, "./copy", custom_dataset], folds="00")
    assert read_seen_tracks(run, "00") == [
        *(f"guitarset/{name}" for name in TRACK_IDS[2:]),
        *(f"own-songs/{name}" for name in custom_dataset.ids),
    ]
    with pytest.raises(gb.GuitarbenchError, match="saw 3 scored tracks"):
        gb.predict(run.folder, custom_dataset)

    shutil.copytree("songs", "again")
    run = train_small_model([custom_dataset, gb.build_dataset(from_gp="again", render=True, renderings=2)], folds="00")
    assert not [
        name for name in read_seen_tracks(run, "00") if gb.make_split(data=custom_dataset).folds[0].test[0] in name
    ]


def test_initial_weights_pass_on_provenance(small_dataset, custom_dataset):
    first = train_small_model(custom_dataset, split="all")
    run = train_small_model(small_dataset, init=first.folder, folds="00", steps=1)
    assert "own-songs/song1" in read_seen_tracks(run, "00")
    before, after = (
        load_file(next(item.folder.glob("*/weights.safetensors")))["layers.0.weight"] for item in (first, run)
    )
    assert np.abs(before - after).max() <= 0.00201  # One step of Adam.
    with pytest.raises(gb.GuitarbenchError, match="have seen 2 test tracks of fold 01"):
        train_small_model(small_dataset, init=run.folder)
    with pytest.raises(gb.GuitarbenchError, match="do not fit this network"):
        gb.train_baseline("demo", data=small_dataset, init=first.folder)


def test_segment_model_accepts_track_without_beats(small_dataset):
    gb.export(small_dataset, "arrays")
    for index, path in enumerate(sorted(Path("arrays").iterdir())):
        path.rename(f"arrays/clip{index}.npz")
    run = gb.train_baseline("tab-estimator", data=gb.prepare("features", "arrays"), folds="00", steps=1)
    assert {name.split("_")[0] for name in run.results["standard"].metrics} == {"frame"}


def test_ready_features_keep_their_frames(shared, cli):
    source = shared / "guitarset" / "tabcnn_mel"
    cli("prepare", "features", "--source", source)
    dataset = gb.open_dataset("tabcnn_mel")
    for name in dataset.ids[::7]:
        arrays = np.load(source / f"{name}.npz")
        np.testing.assert_array_equal(dataset.features(name, "mel"), arrays["repr"])
        for protocol in ("standard", "tab-estimator", "fretnet"):
            np.testing.assert_array_equal(
                gb.track_tensors(dataset.track(name), protocol=protocol)["frame_tab"], arrays["labels"].argmax(2) - 1
            )
    output = cli("train-baseline", "tabcnn", "--data", "tabcnn_mel", "--folds", "05", "--steps", 1)
    assert "only mel features" in output.stderr
    assert "data:guitarset+frame-labels|" in output.stdout
    assert "|split:players|tracks:12/360|leak:none" in output.stdout
    with pytest.raises(gb.GuitarbenchError, match="only mel features"):
        dataset.waveform(dataset.ids[0])


@pytest.mark.parametrize(
    ("arrays", "error_pattern"),
    [
        ({"features": np.ones((9, 192))}, "needs the arrays"),
        ({"features": np.ones((9, 192)), "frame_tab": np.zeros((8, 6))}, r"must be finite and have shape \(8, 192\)"),
        ({"repr": np.ones((9, 128)), "labels": np.eye(21)[np.full((9, 6), 20)]}, "silence at the other end"),
    ],
)
def test_invalid_feature_files_are_refused(arrays, error_pattern):
    np.savez("a.npz", **arrays)
    with pytest.raises(gb.GuitarbenchError, match=error_pattern):
        gb.prepare("features", ".")


@pytest.mark.parametrize("out", [None, "out"])
def test_interrupted_predict_resumes(small_dataset, out, monkeypatch):
    def write_and_interrupt(self, track_id, *args, **arrays):
        write(self, track_id, *args, **arrays)
        written_ids.append(track_id)
        if len(written_ids) == 4:
            raise KeyboardInterrupt

    run, written_ids, write = train_small_model(small_dataset), [], gb.PredictionWriter.write
    monkeypatch.setattr(gb.PredictionWriter, "write", write_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        gb.predict(run.folder, out=out)
    (directory,) = [Path(out)] if out else Path("predictions").iterdir()
    with pytest.raises(gb.GuitarbenchError, match=TRACK_IDS[4]):
        gb.score(directory)
    with pytest.raises(gb.GuitarbenchError, match="already in use"):
        gb.predict(run.folder, fold="00", out=directory)
    (predicted,) = gb.predict(run.folder, out=out)
    assert (predicted.folder, predicted.results["standard"].mean) == (directory, run.results["standard"].mean)
    assert written_ids[4:] == [TRACK_IDS[1], *TRACK_IDS[3:]]
    assert not list(directory.glob(".*"))


def test_failed_predict_keeps_hidden_directories(small_dataset):
    Path("out/.git/refs").mkdir(parents=True)
    Path("out/.git/record.json").write_text("{}")
    with pytest.raises(gb.GuitarbenchError, match="no-such-split"):
        gb.predict("harmonic", small_dataset, split="no-such-split", out="out")
    assert sorted(path.as_posix() for path in Path("out").rglob("*")) == [
        "out/.git",
        "out/.git/record.json",
        "out/.git/refs",
    ]


def test_split_selects_test_tracks(small_dataset, custom_dataset, cli):
    run = train_small_model(small_dataset, folds="00,01")
    Path("split.csv").write_text("track,fold,part\nsong0,a,train\nsong1,a,test\n")
    cli("predict", run.folder, "--data", "songs", "--split", "split.csv", "--out", "out")
    assert sorted(path.as_posix() for path in Path("out").rglob("*.npz")) == [
        f"out/fold-{fold}/song1.npz" for fold in ("00", "01")
    ]
    assert "--fold" in cli("predict", run.folder, "--data", "songs", "--split", "songs", ok=False).stderr
    (predicted,) = gb.predict(run.folder, custom_dataset, split="songs", fold="00")
    assert (predicted.results["standard"].signature.split, len(predicted.results["standard"].folds)) == ("songs", 3)


def test_official_test_set_is_predicted_under_each_condition(shared, cli):
    for name in ("LP_Lick12_FN", "AR_Lick12_FN"):
        for path in (shared / "idmt").rglob(f"{name}.*"):
            (copy := Path("source", path.relative_to(shared / "idmt"))).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    gb.degrade(gb.prepare("idmt", "source"), "phone")
    output = cli("predict", "harmonic", "--data", "idmt", "idmt-phone", "--out", "out").stdout
    assert "\nidmt-phone " in output
    assert "|split:licks|" in output
    assert {path.stem for path in Path("out").rglob("*.csv")} == {"dataset2_LP_Lick12_FN"}
    assert "phone" in cli("score", "out").stdout
    (predicted,) = gb.predict("harmonic", "idmt", split="licks-dev")
    assert [path.stem for path in predicted.folder.glob("*.csv")] == ["dataset2_AR_Lick12_FN"]
