"""What weights have seen, and whose code may be executed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import guitarbench as gb
from guitarbench.models.registry import load_run_model
from guitarbench.models.weights import load_tensors, save_tensors
from guitarbench.predictions.record import read_record
from guitarbench.runs.run import StoredRun
from guitarbench.runs.trust import hash_code
from guitarbench.training import loop
from guitarbench.training.job import Job, train_folds
from tests.conftest import ROOT
from tests.factories import TRACK_IDS, encode_wav, write_release
from tests.test_predict import train_small_model


def swap_fold_files(directory, name="weights.safetensors"):
    first, second = (Path(directory, fold, name) for fold in ("fold-00", "fold-01"))
    first_content = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(first_content)


def save_copy(dataset, track_id, path):
    """Save a track's recording as quieter, resampled, 24-bit dual mono."""
    samples = dataset.waveform(track_id, 48000) / 2
    soundfile.write(path, np.column_stack([samples, samples]), 48000, "PCM_24")
    return path


def prepare_copy(dataset, track_id, name):
    """Build a dataset whose one track, `renamed`, has a copy of that recording."""
    track = dataset.track(track_id)
    gb.export(dataset, f"{name}-midi", format="midi")
    shutil.copytree(Path(f"{name}-midi", track.id), Path(name, "renamed"))
    save_copy(dataset, track_id, Path(name, "renamed.wav"))
    return gb.build_dataset(from_midi=name, audio=name, align="none")


def test_exchanged_weights_are_refused_everywhere(small_dataset):
    run = train_small_model(small_dataset, folds="00,01", out="run")
    swap_fold_files(run.folder)
    shutil.rmtree(run.predictions)
    for call in (
        lambda: gb.predict("run", out="out"),
        lambda: gb.transcribe(save_copy(small_dataset, TRACK_IDS[0], "a.wav"), model="run"),
        lambda: train_small_model(small_dataset, folds="00,01", init="run"),
        lambda: train_small_model(small_dataset, folds="00,01", out="run"),
    ):
        with pytest.raises(gb.GuitarbenchError, match=f"belongs to another fold or run.*guitarset/{TRACK_IDS[0]}"):
            call()
    assert not Path("out").exists()


def test_weights_without_provenance_are_refused(small_dataset):
    path = train_small_model(small_dataset, folds="00", out="run").folder / "fold-00" / "weights.safetensors"
    path.write_bytes((content := path.read_bytes()).replace(b"guitarset/01_", b"guitarset/09_"))
    with pytest.raises(gb.GuitarbenchError, match="checksum is wrong"):
        gb.predict("run")
    path.write_bytes(content)
    save_tensors(path, load_tensors(path)[0])
    with pytest.raises(gb.GuitarbenchError, match="does not list its training tracks"):
        gb.predict("run")


def test_checkpoint_of_another_fold_is_refused(small_dataset, monkeypatch):
    def save_and_stop(*args):
        save_checkpoint(*args)
        raise KeyboardInterrupt

    save_checkpoint = loop.save_checkpoint
    for name, value in {
        "STEPS_PER_REPORT": 1,
        "MIN_CHECKPOINT_INTERVAL_SECONDS": 0,
        "save_checkpoint": save_and_stop,
    }.items():
        monkeypatch.setattr(loop, name, value)
    with pytest.raises(KeyboardInterrupt):
        train_small_model(small_dataset, out="run")
    with pytest.raises(KeyboardInterrupt):
        train_folds([Job(Path("run"), "01")], "cpu")
    swap_fold_files("run", "checkpoint.safetensors")
    monkeypatch.setattr(loop, "save_checkpoint", save_checkpoint)
    with pytest.raises(gb.GuitarbenchError, match=r"checkpoint\.safetensors belongs to another fold"):
        train_small_model(small_dataset, out="run")


def test_version_1_weights_are_checked_against_stored_predictions(caplog):
    shutil.copytree(ROOT / "tests" / "stored" / "v1", "v1", ignore=shutil.ignore_patterns("*.xz"))
    (predicted,) = gb.predict("v1/run", trust_code=True)
    assert predicted.results["standard"].mean == gb.score("v1/run/predictions", protocol="standard").mean
    assert read_record(predicted.folder).settings["weights_provenance"] is False
    assert "format version 1" not in caplog.text
    swap_fold_files("v1/run")
    with pytest.raises(gb.GuitarbenchError, match="reproduces the stored predictions of fold 01, not of fold 00"):
        gb.predict("v1/run")


def test_saved_again_recording_is_recognized(small_dataset):
    test_copy, training_copy = (
        prepare_copy(small_dataset, TRACK_IDS[0], "first"),
        prepare_copy(small_dataset, TRACK_IDS[2], "second"),
    )
    run = train_small_model([small_dataset, test_copy], folds="00")
    assert "own-first/renamed" not in StoredRun.read(run.folder).folds["00"].seen
    assert gb.predict(run.folder, test_copy)[0].results["standard"].signature.leak == "none"
    with pytest.raises(gb.GuitarbenchError, match="saw 1 scored track: renamed"):
        gb.predict(run.folder, training_copy)
    gb.transcribe(
        ["first/renamed.wav", save_copy(small_dataset, TRACK_IDS[2], "seen.wav")], model=run.folder, out="tabs"
    )
    assert [name for name in read_record(Path("tabs")).folds["00"].seen if name[0] == "*"] == ["*/seen"]


def test_starting_weights_pass_on_their_recordings(small_dataset):
    test_copy, other_copy = (
        prepare_copy(small_dataset, TRACK_IDS[0], "first"),
        prepare_copy(small_dataset, TRACK_IDS[4], "second"),
    )
    first = train_small_model(test_copy, split="all")
    with pytest.raises(gb.GuitarbenchError, match=f"have seen 1 test track of fold 00: {TRACK_IDS[0]}"):
        train_small_model(small_dataset, folds="00", init=first.folder)
    second = train_small_model(other_copy, split="all", init=first.folder)
    shutil.rmtree(first.folder)
    with pytest.raises(gb.GuitarbenchError, match=f"saw 2 scored tracks: {TRACK_IDS[0]}, {TRACK_IDS[4]}"):
        gb.predict(second.folder, small_dataset)


def test_test_recording_is_excluded_from_training_in_its_own_dataset(small_dataset, release, tmp_path):
    release["audio_mono-mic"][f"{TRACK_IDS[2]}_mic.wav"] = encode_wav(
        small_dataset.waveform(TRACK_IDS[0], 44100) / 2, 44100
    )
    release["annotation"][f"{TRACK_IDS[2]}.jams"] = release["annotation"][f"{TRACK_IDS[0]}.jams"]
    run = train_small_model(gb.prepare("guitarset", write_release(tmp_path / "source", release)), folds="00")
    assert StoredRun.read(run.folder).folds["00"].train == [TRACK_IDS[3:]]


def test_bundled_weights_list_their_recordings():
    metadata = load_tensors(StoredRun.read("harmonic").get_path("01", "weights.safetensors"))[1]
    provenance = json.loads(metadata["provenance"])
    assert (len(provenance["tracks"]), len(provenance["recordings"])) == (290, 29)
    assert all(map(all, provenance["recordings"]))


def test_other_code_is_executed_only_after_it_is_trusted(small_dataset, cli):
    train_small_model(small_dataset, folds="00", out="run")
    audio_path = save_copy(small_dataset, TRACK_IDS[0], "a.wav")
    gb.transcribe(audio_path, model="run")
    with Path("run/model.py").open("a") as file:
        file.write("\nopen('executed', 'w').close()\n")
    for args in (["predict", "run"], ["transcribe", audio_path, "--model", "run"]):
        assert "--trust-code" in cli(*args, ok=False).stderr
    train_small_model(small_dataset, folds="00", init="run")
    assert not Path("executed").exists()
    assert not Path("predictions").exists()
    cli("transcribe", audio_path, "--model", "run", "--trust-code")
    assert Path("executed").exists()
    cli("predict", "run")

    run = StoredRun.read("run")
    Path("run/model.py").write_text("raise SystemExit('These bytes were never hashed.')")
    assert type(load_run_model(run, "00")).__name__ == "SmallNet"


def test_job_needs_only_the_hash_from_its_submitter(small_dataset, monkeypatch):
    run = train_small_model(small_dataset, folds="00", out="run")
    shutil.rmtree("run/fold-00")
    monkeypatch.setenv("GUITARBENCH_HOME", "node")
    (message,) = train_folds([Job(run.folder, "00", hash_code(b"other code"))], "cpu")
    assert "trust_code" in message
    assert not train_folds([Job(run.folder, "00", hash_code(Path("run/model.py").read_bytes()))], "cpu")
    assert StoredRun.read("run").is_finished("00")
