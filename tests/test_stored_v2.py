"""Files stored by release 0.2.0: datasets, runs, records, a leaderboard entry and a guitar profile.

The archive contains the script that made it, and the values that the release computed from it.
"""

import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch

import guitarbench as gb
from guitarbench.decoding.profile import read_profile
from guitarbench.formats.entry import read_entry
from guitarbench.models.registry import load_run_model
from guitarbench.predictions.record import read_record
from guitarbench.runs.run import StoredRun
from tests.conftest import ROOT
from tests.factories import read_directory_files


@pytest.fixture(scope="session")
def unpacked_archive(tmp_path_factory):
    shutil.unpack_archive(ROOT / "tests/stored/v2/complete.tar.xz", directory := tmp_path_factory.mktemp("stored"))
    return directory


@pytest.fixture(autouse=True)
def expected(unpacked_archive, tmp_path):
    shutil.copytree(unpacked_archive, tmp_path, dirs_exist_ok=True)
    return json.loads((tmp_path / "expected.json").read_text())


def assert_columns_equal(table, expected_columns):
    for name, values in expected_columns.items():
        np.testing.assert_allclose(getattr(table, name), values, atol=1e-3, err_msg=name)


def assert_dataset_equal(dataset, expected_tracks):
    assert [track.id for track in dataset] == list(expected_tracks)
    for track, expected in zip(dataset, expected_tracks.values(), strict=True):
        assert_columns_equal(track.notes, expected["notes"])
        assert_columns_equal(track.beats, expected["beats"])
        assert (track.attributes, track.tempo) == (expected["attributes"], expected["tempo"])
        assert track.tuning == gb.Tuning(tuple(expected["tuning"][0]), expected["tuning"][1])
        assert np.square(dataset.waveform(track.id), dtype=float).sum() == pytest.approx(expected["energy"], rel=1e-4)


def assert_contains_fields(value, expected_fields):
    actual_fields = json.loads(msgspec.json.encode(value))
    assert {key: actual_fields[key] for key in expected_fields} == expected_fields


@pytest.mark.parametrize("name", ["toy", "toy-phone", "built"])
def test_dataset_opens_with_every_column_and_manifest_key(name, expected):
    dataset = gb.open_dataset(Path(name))
    assert_dataset_equal(dataset, expected["datasets"][name])
    stored = json.loads(Path(name, "dataset.json").read_text())
    assert_contains_fields(dataset.manifest, {key: stored[key] for key in stored if not key.startswith("format")})


def test_rebuild_keeps_settings_and_accepted_take(expected):
    with pytest.raises(gb.GuitarbenchError, match="rejected") as error:
        gb.build_dataset(from_gp="takes", out=Path("built"))
    assert "accepted.wav" not in str(error.value)
    assert_dataset_equal(gb.open_dataset(Path("built")), expected["datasets"]["built"])


def test_records_open_with_every_key(expected):
    assert len(expected["records"]) == 6
    for directory, fields in expected["records"].items():
        assert_contains_fields(read_record(Path(directory)), fields)


def test_profile_opens(expected):
    assert_contains_fields(read_profile("guitar.json"), expected["profile"])


@pytest.mark.parametrize("name", ["harmonic2", "user"])
def test_run_gives_released_features_and_logits(name, expected):
    run, released = StoredRun.read(Path("runs", name), trust_code=True), expected["runs"][name]
    assert run.check_file("00") == released["weights_hash"]
    features = np.array(gb.open_dataset(Path("toy")).features("p1_song", run.recipe.features)[:40], np.float32)
    np.testing.assert_allclose(features.ravel()[::101], released["features"], rtol=1e-3, atol=1e-3)
    with torch.no_grad():
        output = load_run_model(run, "00").eval()({"features": torch.from_numpy(features)[None]})
    for key, logits in released["logits"].items():
        np.testing.assert_allclose(output[key].flatten()[::37], logits, rtol=1e-2, atol=1e-2, err_msg=key)


@pytest.mark.parametrize("name", ["harmonic2", "user"])
def test_run_gives_released_scores(name, expected):
    released = expected["runs"][name]
    (prediction,) = gb.predict(Path("runs", name), device="cpu", trust_code=True)
    for directory, tolerance in ((Path("runs", name), 1e-9), (prediction.folder, 0.01)):
        result = gb.score(directory, protocol="standard-v2", partial=True)
        # The decoder of harmonic2 is not stored in a run, and chooses strings better than that of 0.2.0.
        has_same_strings = name == "user" or directory != prediction.folder
        means = {key: value for key, value in released["mean"].items() if has_same_strings or "_pitch_" in key}
        assert {key: result.mean[key] for key in means} == pytest.approx(means, abs=tolerance)
        assert result.mean["frame_tab_f1"] > released["mean"]["frame_tab_f1"] - tolerance
        assert str(result.signature).partition("guitarbench:")[0] == released["signature"].partition("guitarbench:")[0]


@pytest.mark.parametrize(("name", "guitar"), [("plain", None), ("calibrated", "guitar.json")])
def test_harmonic2_run_gives_released_notes(name, guitar, expected):
    """The stored record must also allow its transcription to be replaced."""
    options = {"format": "csv", "out": f"tabs/{name}", "overwrite": True, "guitar": guitar, "device": "cpu"}
    (transcription,) = gb.transcribe("take.wav", model="runs/harmonic2", **options)
    assert_columns_equal(transcription.track.notes, expected["transcriptions"][name])


def test_fingering_run_gives_released_strings(expected):
    (result,) = gb.assign_strings(gb.open_dataset(Path("toy")).track("p2_song").notes, model="runs/fingering")
    assert result.track.notes.string.tolist() == expected["fingering"]


def test_interrupted_run_resumes_from_its_checkpoint(expected, read_log):
    """The recipe comes from the run, because the bundled recipes may change."""
    recipe = json.loads(Path("runs/interrupted/run.json").read_text())["recipe"]
    Path("harmonic.toml").write_text("".join(f"{key} = {json.dumps(recipe[key])}\n" for key in ("model", "features")))
    overrides = {key: value for key, value in recipe.items() if key != "name"}
    run = gb.train_baseline("harmonic.toml", data="./toy", out="runs/interrupted", folds="00", overrides=overrides)
    assert "Resuming" in read_log()
    assert (run.predictions / "p0_song.csv").exists()


def test_entry_opens_and_verifies_with_every_seed_and_condition(expected):
    files = read_directory_files(Path("entries"))
    stored = json.loads(files[f"{expected['entry']}.json"])
    entry = read_entry(Path("entries", f"{expected['entry']}.json"))
    assert_contains_fields(entry, {key: stored[key] for key in stored if not key.startswith("format")})
    assert (entry.seeds, list(entry.conditions)) == (2, ["phone-v1-seed0"])
    assert gb.verify(entries="entries", data="./toy") == [entry.id]
    assert "Noisy" in gb.leaderboard(entries="entries").text()
    assert read_directory_files(Path("entries")) == files
