"""Chords, keys and bar lines, estimated from notes."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import guitarbench as gb
from guitarbench.music.bar_features import compute_step_features
from guitarbench.music.bar_model import load_weights, run_network
from guitarbench.music.beat_grids import list_beat_grids
from guitarbench.music.beat_tracking import add_beats, find_strokes, track_beats
from guitarbench.music.harmony import add_harmony
from tests.factories import make_notes

# Frets from the lowest string; None is not played.
SHAPES = {
    "A:min": (None, 0, 2, 2, 1, 0),
    "D:min7": (None, None, 0, 2, 1, 1),
    "E:7": (0, 2, 0, 1, 0, 0),
    "F:maj": (1, 3, 3, 2, 1, 1),
}
PROGRESSION = ["A:min", "F:maj", "D:min7", "E:7", "A:min", "D:min7", "E:7", "A:min"]


def make_strummed_track(per_bar=4, lead_in=0.0, capo=0):
    """One chord for each bar, strummed on every beat at 100 beats a minute."""
    rows = [
        (onset, onset + 0.55, string, fret)
        for bar, label in enumerate(PROGRESSION)
        for onset in lead_in + 0.6 * (bar * per_bar + np.arange(per_bar))
        for string, fret in enumerate(SHAPES[label])
        if fret is not None
    ]
    return gb.Track("a", rows[-1][1], make_notes(*rows), tuning=gb.Tuning(capo=capo))


def test_chords_and_key_of_a_progression():
    track = add_harmony(replace(make_strummed_track(), beats=gb.Beats.steady(100, len(PROGRESSION))))
    (chords,) = track.chords.values()
    assert [span.label for span in chords] == PROGRESSION
    assert [span.onset for span in chords] == pytest.approx(2.4 * np.arange(len(PROGRESSION)))
    assert track.keys[0].label == "A:minor"


def test_names_are_at_sounding_pitch_and_spelled_for_the_key():
    track = add_harmony(add_beats(make_strummed_track(capo=1), tempo=100, downbeat=0))
    labels = [span.label for span in track.chords["estimated"][:2]]
    assert (track.keys[0].label, labels) == ("Bb:minor", ["Bb:min", "Gb:maj"])


def test_melody_has_a_key_but_no_chords():
    frets = [0, 2, 4, 5, 7, 4, 0, 7, 9, 11, 12, 7, 4, 0]
    notes = make_notes(*((index / 2, index / 2 + 0.5, 3, fret) for index, fret in enumerate(frets)))
    track = add_harmony(add_beats(gb.Track("a", 7, notes)))
    assert (track.keys[0].label, [span.label for span in track.chords["estimated"]]) == ("G:major", ["N"])


@pytest.mark.parametrize("per_bar", [3, 4])
@pytest.mark.parametrize("cropped_beats", [0, 2])
def test_bar_lines_follow_chord_changes_after_a_lead_in(per_bar, cropped_beats):
    track = make_strummed_track(per_bar, lead_in=1.37)
    beats = track_beats(
        replace(track, notes=track.notes[track.notes.onset > 1.3 + 0.6 * cropped_beats]), meter=(per_bar, 4)
    )
    downbeats = beats.time[(beats.position == 1) & (beats.time > 1.3)]
    assert downbeats == pytest.approx(1.37 + 0.6 * per_bar * np.arange(len(PROGRESSION)), abs=0.04)


def concatenate_takes(*takes):
    """Each take is a start time and a factor for the durations of `make_strummed_track`."""
    notes = make_strummed_track().notes
    rows = [
        row
        for start, scale in takes
        for row in zip(start + scale * notes.onset, start + scale * notes.offset, notes.string, notes.fret, strict=True)
    ]
    downbeats = np.concatenate([start + scale * 2.4 * np.arange(len(PROGRESSION)) for start, scale in takes])
    return gb.Track("a", rows[-1][1], make_notes(*rows)), downbeats


@pytest.mark.parametrize("second_take", [(24.3, 1), (25.2, 1), (26, 0.8), (200, 1.15)])
def test_tempo_and_bar_lines_recover_after_a_pause(second_take):
    track, expected = concatenate_takes((0, 1), second_take)
    beats = track_beats(track)
    assert np.abs(beats.time[beats.position == 1, None] - expected).min(axis=0).max() < 0.04
    assert ((np.diff(beats.position) == 1) | (beats.position[1:] == 1)).all()
    assert np.diff(beats.time).min() > 0.25


def test_long_recording_has_continuous_bars():
    track, expected = concatenate_takes(*((19.2 * index, 1) for index in range(7)))
    beats = track_beats(track)
    assert beats.time[beats.position == 1] == pytest.approx(expected, abs=0.04)
    assert (np.diff(beats.position) % 4 == 1).all()


def test_given_downbeat_overrides_the_estimate():
    beats = track_beats(make_strummed_track(), downbeat=5.45)
    assert beats.time[beats.position == 1][:3] == pytest.approx([0.6, 3, 5.4], abs=0.04)


# 61.5 s is halfway between two beats, so it is rounded to a step of the grid, which may have swing.
@pytest.mark.parametrize(("downbeat", "tolerance"), [(0.6, 0.04), (1.2, 0.04), (61.5, 0.1), (131.4, 0.04)])
def test_given_downbeat_keeps_the_tempo_and_applies_to_all_sections(downbeat, tolerance):
    track, _ = concatenate_takes(*((19.2 * index, 1) for index in range(7)))
    beats = track_beats(track, downbeat=downbeat)
    expected = np.arange(downbeat % 2.4, track.duration, 2.4)
    assert beats.time[beats.position == 1] == pytest.approx(expected, abs=tolerance)


def test_given_downbeat_does_not_apply_beyond_a_pause():
    track, expected = concatenate_takes((0, 1), (26, 1))
    beats = track_beats(track, downbeat=0.6)
    downbeats = beats.time[beats.position == 1]
    assert downbeats[:8] == pytest.approx(expected[:8] + 0.6, abs=0.04)
    assert downbeats[-8:] == pytest.approx(expected[8:], abs=0.04)


@pytest.mark.parametrize("per_bar", [3, 4])
def test_numpy_inference_matches_the_training_network(per_bar):
    torch = pytest.importorskip("torch")
    from benchmarks.bar_model.training import BarNetwork

    strokes, weights = find_strokes(make_strummed_track(per_bar)), load_weights()
    features = [compute_step_features(strokes, grid, per_bar) for grid in list_beat_grids(strokes.times)]
    network = BarNetwork(weights["input.weight"].shape[1], weights["grid.weight"].shape[1]).eval()
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    expected = network(features, per_bar)[1].detach().numpy()
    assert np.array([run_network(grid, per_bar) for grid in features]) == pytest.approx(expected, abs=1e-3)


@settings(max_examples=40)
@given(
    onsets=st.lists(st.floats(0, 8), max_size=10),
    tempo=st.sampled_from([None, 20, 600]),
    downbeat=st.sampled_from([None, 0, 3.3, 1000]),
    per_bar=st.sampled_from([1, 4, 7]),
)
def test_any_notes_give_valid_beats_and_chords(onsets, tempo, downbeat, per_bar):
    notes = make_notes(
        *((onset, onset + 0.1, index % 2, index) for index, onset in enumerate(sorted(onsets)))
    ).sort_rows()
    track = gb.Track("a", max(onsets, default=0) + 0.1, notes)
    track = add_harmony(add_beats(track, tempo=tempo, meter=(per_bar, 4), downbeat=downbeat))
    assert track.beats.time[0] >= 0
    assert np.diff(track.beats.time).min() > 0
    assert ((np.diff(track.beats.position) - 1) % per_bar == 0).all()
    assert all(span.offset >= span.onset for spans in track.chords.values() for span in spans)


def test_text_after_csv_has_the_stated_tempo_and_meter_and_chord_names():
    track = make_strummed_track(3)
    soundfile.write("a.wav", gb.synthesize(track.notes[track.notes.onset < 3.5], 3.6), 22050)
    (as_csv,), (as_text,) = (gb.transcribe("a.wav", format=name, tempo=100, meter="3/4") for name in ("csv", "txt"))
    assert as_csv.text == as_text.text
    assert all(part in as_csv.text for part in ("3/4", "100", "Am"))
