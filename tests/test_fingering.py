"""The fingering model: its gradient, its search, and its runs."""

import itertools
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import guitarbench as gb
from guitarbench.fingering.assignment import assign_notes
from guitarbench.fingering.features import FEATURE_COUNT
from guitarbench.fingering.fitting import fit_fingering
from guitarbench.fingering.model import choose_strings
from guitarbench.fingering.network import compute_gradients, initialize_weights
from guitarbench.music.playability import find_playable_notes
from guitarbench.predictions.record import read_record
from guitarbench.runs.fingering import BUNDLED_FINGERING_RUN, load_fingering_weights
from guitarbench.runs.recipe_files import load_variants
from guitarbench.runs.run import StoredRun
from tests.factories import make_track

STANDARD = gb.Tuning()
TUNINGS = [STANDARD, gb.Tuning((28, 33, 38, 43)), gb.Tuning((30, 35, 40, 45, 50, 55, 59, 64)), gb.Tuning(capo=7)]


@pytest.fixture(scope="module")
def weights():
    return load_fingering_weights(StoredRun.read(BUNDLED_FINGERING_RUN), "01")[0]


def test_gradients_equal_finite_differences():
    rng = np.random.default_rng(0)
    weights, is_candidate, strings = initialize_weights(rng), np.tri(4, 4, 1, dtype=bool), np.array([0, 2, 1, 3])
    features = rng.normal(size=(is_candidate.sum(), FEATURE_COUNT))
    for name, gradient in compute_gradients(weights, features, is_candidate, strings)[0].items():
        step, losses = 1e-3 * gradient / np.linalg.norm(gradient), []
        for shifted in (weights[name] + step, weights[name] - step):
            probabilities = compute_gradients(weights | {name: shifted}, features, is_candidate, strings)[1]
            losses.append(-np.log(probabilities[range(4), strings]).mean())
        assert (losses[0] - losses[1]) / 2e-3 == pytest.approx(np.linalg.norm(gradient), rel=0.03), name


@settings(max_examples=40)
@given(data=st.data(), tuning=st.sampled_from(TUNINGS))
def test_playable_chord_is_kept_whole_and_playable(weights, data, tuning):
    position = data.draw(st.integers(1, 13))
    shape = [data.draw(st.sampled_from([None, 0, *range(position, position + 4)])) for _ in tuning.strings]
    pitches = [pitch + fret for pitch, fret in zip(tuning.open_pitches, shape, strict=True) if fret is not None]
    chord = gb.Notes.from_pitches([0] * len(pitches), [1] * len(pitches), pitches)
    notes, _, _ = assign_notes(weights, chord, tuning, tuning)
    assert sorted(notes.get_sounding_pitches(tuning)) == sorted(pitches)
    assert find_playable_notes(notes, tuning).all()


@settings(max_examples=30)
@given(pitches=st.lists(st.integers(40, 88), min_size=2, max_size=4))
def test_search_finds_a_playable_chord_whenever_brute_force_does(weights, pitches):
    onset, offset, pitches = np.zeros(len(pitches)), np.ones(len(pitches)), np.array(pitches)

    def is_playable(strings):
        frets = pitches - STANDARD.open_pitches[list(strings)]
        return frets.min() >= 0 and find_playable_notes(gb.Notes(onset, offset, strings, frets)).all()

    expected = any(map(is_playable, itertools.permutations(range(6), len(pitches))))
    assert is_playable(choose_strings(weights, onset, offset, pitches)) == expected


def test_long_input_is_playable_in_any_row_order(weights):
    notes, count = make_track("a").notes, 12
    onset, offset = ((times + 20 * np.arange(count)[:, None]).ravel() for times in (notes.onset, notes.offset))
    pitch = np.tile(notes.get_sounding_pitches(STANDARD), count)
    strings, order = choose_strings(weights, onset, offset, pitch), np.random.default_rng(0).permutation(len(pitch))
    assert len(pitch) > 200
    assert find_playable_notes(gb.Notes(onset, offset, strings, pitch - STANDARD.open_pitches[strings])).all()
    assert (choose_strings(weights, onset[order], offset[order], pitch[order]) == strings[order]).all()


def test_log_likelihoods_override_the_model_but_never_drop_a_note(weights):
    evidence = np.zeros((4, 6))
    evidence[0, 1], evidence[1, 2:], evidence[2] = 40, -np.inf, -np.inf
    onset = np.arange(4.0) * 2
    strings = choose_strings(weights, onset, onset + 1, np.array([64, 65, 40, 39]), log_likelihoods=evidence)
    assert strings.tolist() == [1, 1, 0, -1]


def test_fit_is_seeded_and_learns_mixed_tunings():
    def make_one_string_track(tuning):  # No model would choose string 1 throughout unless it was taught to.
        onset, frets = np.arange(40.0), np.random.default_rng(0).integers(5, 17, 40)
        return gb.Track("a", 40, gb.Notes(onset, onset + 1, np.ones(40), frets), tuning=tuning)

    tracks = [make_one_string_track(tuning) for tuning in TUNINGS[:3]]
    first, second = (fit_fingering(tracks, steps=40, batch_size=64, learning_rate=0.01) for _ in range(2))
    assert all((first[name] == second[name]).all() for name in first)
    for track in tracks:
        pitch = track.notes.get_sounding_pitches(track.tuning)
        assert (choose_strings(first, track.notes.onset, track.notes.offset, pitch, track.tuning) == 1).mean() > 0.9


def test_bundled_weights_follow_the_recipe_and_exclude_player_01():
    run = StoredRun.read(BUNDLED_FINGERING_RUN)
    assert run.recipe == load_variants("fingering", {})[0].recipe
    assert {name[:12] for name in run.folds["01"].seen} == {f"guitarset/0{player}" for player in (0, 2, 3, 4, 5)}


def test_bundled_weights_give_the_documented_accuracy_on_player_01(weights, real_guitarset):
    is_correct = []
    for notes in (
        real_guitarset.track(name, details=False).corrected().notes
        for name in real_guitarset.ids
        if name.startswith("01")
    ):
        pitch = notes.get_sounding_pitches(STANDARD)
        is_correct.append(choose_strings(weights, notes.onset, notes.offset, pitch) == notes.string)
    assert np.concatenate(is_correct).mean() == pytest.approx(0.742, abs=0.01)


def test_run_trains_without_audio_or_torch_and_records_each_fold(small_dataset):
    data = gb.prepare("guitarset", small_dataset.folder.parent / "source", "./data", audio="none")
    script = """
import sys, guitarbench as gb
sys.modules["torch"] = None
run = gb.train_baseline("fingering", data="./data", out="run", steps=2)
gb.assign_strings("run", model="run", out="tablature")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    result = gb.score("run")
    assert result.mean["onset_pitch_f1"] == 1
    assert "|audio:reference-notes|split:players|" in str(result.signature)
    for name, fold in read_record(Path("run/predictions")).folds.items():
        assert set(fold.seen) == {f"guitarset/{track}" for track in data.ids if not track.startswith(name)}
    assert gb.score("tablature").mean == result.mean

    Path("run/fold-00/weights.safetensors").write_bytes(Path("run/fold-01/weights.safetensors").read_bytes())
    with pytest.raises(gb.GuitarbenchError, match="another fold"):
        gb.assign_strings("run", model="run")


def test_interrupted_run_resumes_to_the_same_predictions(small_dataset):
    options = {"data": small_dataset, "out": "run", "steps": 2, "folds": "00,01"}
    expected = gb.train_baseline("fingering", **options).results["standard"].mean
    Path("run/fold-01/finished.json").unlink()
    inode = Path("run/fold-00/weights.safetensors").stat().st_ino
    assert gb.train_baseline("fingering", **options).results["standard"].mean == expected
    assert Path("run/fold-00/weights.safetensors").stat().st_ino == inode


def test_sweep_is_ranked_on_validation_tracks(official_dataset):
    overrides = {"sweep.learning_rate": [1e-9, 0.01], "validate_every": "1 epoch"}
    run = gb.train_baseline("fingering", data=official_dataset, folds="00", steps=30, overrides=overrides)
    assert [row["learning_rate"] for row in run.ranking] == [0.01, 1e-9]
    plan = json.loads((run.runs[0] / "run.json").read_text())["folds"]["00"]
    assert plan["validation"]
    assert not set(plan["validation"]) & {*plan["train"][0], *plan["test"]}


@pytest.mark.parametrize(("options", "name"), [({"leak": True}, "`leak`"), ({"overrides": "render=1"}, "'render'")])
def test_option_without_effect_is_rejected(small_dataset, options, name):
    with pytest.raises(gb.GuitarbenchError, match=f"does not support {name}"):
        gb.train_baseline("fingering", data=small_dataset, out="run", **options)
    assert not Path("run").exists()


def test_fit_rejects_tracks_without_strings():
    with pytest.raises(gb.GuitarbenchError, match="no note with a string"):
        fit_fingering([replace(make_track("a"), notes=gb.Notes.from_pitches([0], [1], [60]))])
