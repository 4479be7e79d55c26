"""Seven-string guitars and basses, from `build_dataset` through training to `score`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

import guitarbench as gb
from guitarbench.datasets.custom.part_selection import select_part
from guitarbench.formats.registry import get_format
from guitarbench.music.score import Part, Score
from tests.factories import make_score_track, simulate_performance, sort_by_string

SEVEN_STRING, BASS = gb.Tuning((35, 40, 45, 50, 55, 59, 64)), gb.Tuning((28, 33, 38, 43))
INSTRUMENTS = pytest.mark.parametrize("tuning", [SEVEN_STRING, BASS], ids=["seven-string", "bass"])


def write_score(seed, tuning, format_name="gp5"):
    """Write one note on each beat, cycling through every string of `tuning`."""
    track = make_score_track(seed, bars=4)
    onset, random = track.beats.time, np.random.default_rng(seed)
    notes = gb.Notes(onset, onset + 60 / track.tempo, np.arange(16) % len(tuning), random.integers(0, 8, 16))
    track = replace(track, notes=notes, tuning=tuning)
    get_format(format_name).write_track(Path("songs"), track)
    return track


@INSTRUMENTS
@pytest.mark.parametrize(("format_name", "option"), [("gp5", "gp"), ("musicxml", "musicxml"), ("midi", "midi")])
def test_each_score_format_keeps_the_tuning_and_strings(tuning, format_name, option):
    expected = write_score(1, tuning, format_name)
    (actual,) = gb.build_dataset(**{f"from_{option}": "songs"})
    assert actual.tuning == tuning
    np.testing.assert_allclose(sort_by_string(actual.notes), sort_by_string(expected.notes), atol=0.01)


@INSTRUMENTS
def test_recording_is_aligned(tuning):
    reference, audio = simulate_performance(write_score(1, tuning))
    soundfile.write("songs/song1.wav", audio, 22050)
    (track,) = gb.build_dataset(from_gp="songs")
    assert np.median(np.abs(track.notes.onset - reference.onset)) < 0.02


@INSTRUMENTS
def test_build_train_predict_and_score(tuning):
    for seed in range(3):
        write_score(seed, tuning)
    dataset = gb.build_dataset(from_gp="songs", render=True)
    assert gb.info(dataset).frets.sum(1).all()
    run = gb.train_baseline("tabcnn", data=dataset, folds="00", steps=2, out="run", device="cpu")
    (track_id,) = gb.make_split(data=dataset).folds[0].test
    assert np.load(run.predictions / f"{track_id}.npz")["frame_tab"].shape[1] == len(tuning)
    (prediction,) = gb.predict("run", device="cpu")
    assert prediction.results["standard"].mean == gb.score(run.predictions).mean

    reference_directory = gb.export(dataset, "reference", format="csv")
    assert gb.score(reference_directory, data=dataset).mean["onset_tab_f1"] == 1
    track = dataset.track(track_id)
    get_format("csv").write_track(reference_directory, replace(track, notes=track.notes[track.notes.string > 0]))
    scores = gb.score(reference_directory, data=dataset).folds["00"]
    assert scores["onset_tab_r"] == pytest.approx(np.mean(track.notes.string > 0))


@pytest.mark.parametrize(
    ("parts", "expected_name"),
    [
        ([("voice", 6, 53, 90), ("seven", 7, 30, 10), ("bass", 4, 33, 50)], "seven"),
        ([("seven", 7, 30, 90), ("six", 6, 25, 10)], "six"),
        ([("voice", 6, 53, 90), ("Bass Guitar", 4, 0, 10)], "Bass Guitar"),
        ([("bass", 5, 33, 90), ("Track 1", 6, 0, 10)], "Track 1"),
    ],
)
def test_default_part_prefers_guitars_to_basses_and_basses_to_other_instruments(parts, expected_name):
    parts = [
        Part(name, gb.Tuning((40,) * string_count), program, False, note_count, list)
        for name, string_count, program, note_count in parts
    ]
    assert select_part(Score([], parts), None)[0].name == expected_name
