"""One tuning correction for `predict`, `transcribe` and training."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import guitarbench as gb
from guitarbench.datasets.manifest import Manifest
from guitarbench.datasets.writer import open_writer
from guitarbench.features.correction import NO_CORRECTION, Correction
from guitarbench.formats.notes_csv import read_notes_csv
from guitarbench.formats.wav import parse_wav
from guitarbench.inference.restoring import restore_prediction
from guitarbench.music.frames import count_frames
from guitarbench.predictions.record import read_record
from guitarbench.runs.run import StoredRun
from guitarbench.training.data import load_example
from tests.factories import encode_wav, make_notes, make_score_track, sort_by_string
from tests.test_predict import train_small_model

DROP_D = gb.Tuning((38, 45, 50, 55, 59, 64))


def create_dataset(name, *, cents=0, tuning=None, hum_level=0.0, track_count=1):
    """Store one track for each player, and save its recording as `<id>.wav`."""
    catalog = {f"take{index}": {"player": f"0{index}"} for index in range(track_count)}
    with open_writer(Path(name), Manifest(name, catalog, audio_source="mic")) as writer:
        for index, track_id in enumerate(catalog):
            track = replace(make_score_track(index + 1, bars=3), id=track_id, tuning=tuning or gb.Tuning())
            sample_rate = round(22050 * 2 ** (cents / 1200))
            samples = gb.synthesize(track.notes, track.duration, tuning=track.tuning) / 2
            samples += hum_level * np.sin(2 * np.pi * 120 * np.arange(len(samples)) / sample_rate)
            Path(f"{track_id}.wav").write_bytes(content := encode_wav(samples, sample_rate))
            track = Correction(detuning=-12 * np.log2(sample_rate / 22050)).resample_track(track)
            audio = writer.store_audio(track_id, parse_wav(content, location=track_id), "source")
            writer.add(track_id, writer.store_labels(track, "source"), audio, location=track_id)
        writer.commit()
    return gb.open_dataset(Path(name))


@pytest.mark.parametrize(
    "options",
    [{"cents": -40}, {"cents": 30, "tuning": DROP_D}, {"tuning": gb.Tuning(capo=2)}, {"hum_level": 0.02}],
    ids=["flat", "drop-d", "capo", "hum"],
)
def test_predict_equals_transcribe(options):
    dataset = create_dataset("data", **options)
    (predicted,) = gb.predict("harmonic", dataset)
    (transcribed,) = gb.transcribe("take0.wav", format="csv", out="tabs", tuning=options.get("tuning", "standard"))
    actual_notes = read_notes_csv(predicted.folder / "take0.csv")
    np.testing.assert_allclose(sort_by_string(actual_notes), sort_by_string(transcribed.track.notes), atol=1e-3)
    assert predicted.results["standard"].mean["onset_pitch_f1"] > 0.85
    assert all(read_record(path).settings["tuning_correction"] for path in (predicted.folder, Path("tabs")))


def test_in_tune_audio_uses_the_plain_features():
    dataset = create_dataset("data")
    correction, features = dataset.load_corrected(dataset.track("take0"), "cqt")
    assert correction == NO_CORRECTION
    np.testing.assert_array_equal(features, dataset.features("take0"))


def test_arrays_return_to_the_frames_and_tuning_of_the_track():
    track, correction = gb.Track("a", 10, make_notes((0, 1, 0, 0)), tuning=DROP_D), Correction(2, -0.4)
    times = gb.frame_times(track.duration / correction.speed)
    # From 5 s on, the model hears E2, A2 and, on the G string, the F#3 that only the D string can play.
    tab = np.where(times[:, None] * correction.speed < 5, -1, [0, 2, -1, 1, -1, -1]).astype(np.int8)
    pitch = np.where(tab < 0, np.nan, tab + gb.Tuning().open_pitches)
    roll = np.eye(44)[np.full(len(tab), 7)]
    actual = restore_prediction({"frame_tab": tab, "frame_pitch": pitch, "frame_f0": roll}, correction, track)
    assert {len(rows) for rows in actual.values()} == {count_frames(10)}
    assert gb.frame_times(10)[(actual["frame_tab"][:, 0] == 0).argmax()] == pytest.approx(5, abs=0.03)
    assert actual["frame_tab"][-1].tolist() == [0, 0, 4, -1, -1, -1]
    np.testing.assert_allclose(actual["frame_pitch"][-1], [37.6, 44.6, 53.6, np.nan, np.nan, np.nan])
    assert actual["frame_f0"][-1].nonzero()[0].tolist() == [45]


def test_paper_recipe_is_uncorrected_only_on_its_own_corpus(small_dataset):
    flat = create_dataset("flat", cents=-40, tuning=DROP_D)
    run = gb.train_baseline(
        "tab-estimator", data=small_dataset, test=flat, folds="00", steps=1, overrides={"batch_size": 1}
    )
    directories = run.predictions, gb.predict(run.folder)[0].folder, run.tests[0].folder
    assert [read_record(path).settings["tuning_correction"] for path in directories] == [False, False, True]
    arrays = np.load(run.tests[0].folder / "take0.npz")
    assert len(arrays["frame_tab"]) == count_frames(flat.track("take0").duration)
    assert "grid_tab_f1" in run.tests[0].results["standard"].mean


def test_corrected_run_needs_no_resampler_once_cached(monkeypatch):
    dataset = create_dataset("flat", cents=-40, track_count=2)
    dataset.cache_features("log_cqt", corrected=False)
    with monkeypatch.context() as bare_node:
        bare_node.setitem(sys.modules, "soxr", None)
        with pytest.raises(gb.GuitarbenchError, match=r"cache_features\('log_cqt'\)"):
            train_small_model(dataset, out="run")
    dataset.cache_features("log_cqt")
    for name in ("soxr", "librosa", "av"):
        monkeypatch.setitem(sys.modules, name, None)
    run = train_small_model(dataset, out="run")
    assert read_record(run.predictions).settings["tuning_correction"]
    track = dataset.track("take0")
    example = load_example(StoredRun.read("run"), dataset, track)
    assert track.duration / example.track.duration == pytest.approx(2 ** (40 / 1200), abs=0.003)
    assert len(example.features) == count_frames(example.track.duration)
