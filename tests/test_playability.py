"""The playability rate."""

import numpy as np
import pytest

import guitarbench as gb
from guitarbench.music.playability import find_playable_notes
from tests.factories import make_notes


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param([(0, 1, s, f) for s, f in enumerate([1, 3, 3, 2, 1, 1])], [1] * 6, id="barre chord"),
        pytest.param([(0, 1, 0, 1), (0, 1, 1, 6)], [1, 1], id="five frets"),
        pytest.param([(0, 1, 0, 1), (0, 1, 1, 7), (0, 1, 2, 0)], [0, 0, 1], id="six frets and an open string"),
        pytest.param([(0, 1, s, s + 1) for s in range(5)], [0] * 5, id="five fingers"),
        pytest.param([(0, 0.02, 2, 5), (0.02, 1, 2, 7)], [0, 0], id="one string in a chord"),
        pytest.param([(0, 1, 2, 5), (0.5, 1, 2, 7)], [0, 0], id="overlap on one string"),
        pytest.param([(0, 1, 2, 5), (0.85, 2, 2, 7)], [1, 1], id="early release"),
        pytest.param([(0, 2, 0, 1), (0.9, 1, 4, 3), (1, 2, 5, 12)], [0, 0, 0], id="held bass note"),
        pytest.param([(0, 0.1, 0, 1), (0.1, 0.2, 0, 12)], [0, 0], id="fast shift"),
        pytest.param([(0, 0.3, 0, 1), (0.3, 0.6, 0, 12)], [1, 1], id="slow shift"),
        pytest.param([(0, 1, 0, 24), (2, 3, 0, 25)], [1, 0], id="end of the neck"),
        pytest.param([], [], id="no notes"),
    ],
)
def test_rules_apply_in_any_row_order(rows, expected):
    assert find_playable_notes(make_notes(*rows)).tolist() == expected
    assert find_playable_notes(make_notes(*rows[::-1])).tolist() == expected[::-1]


def test_dead_notes_need_no_finger_and_capo_shortens_the_neck():
    notes = gb.Notes([0, 0], [1, 1], [0, 1], [1, 20], technique=[gb.Technique.DEAD, 0])
    assert find_playable_notes(notes).tolist() == [True, True]
    assert find_playable_notes(notes, gb.Tuning(capo=5)).tolist() == [True, False]


def test_guitarset_is_playable_and_random_strings_are_not(real_guitarset):
    rng, masks, random_masks = np.random.default_rng(0), [], []
    for track in (real_guitarset.track(track_id, details=False) for track_id in real_guitarset.ids):
        frets = track.notes.get_sounding_pitches(track.tuning)[:, None] - track.tuning.open_pitches
        string = (rng.random(frets.shape) * ((frets >= 0) & (frets < 20))).argmax(axis=1)
        shuffled = gb.Notes(track.notes.onset, track.notes.offset, string, frets[np.arange(len(string)), string])
        masks.append(find_playable_notes(track.notes))
        random_masks.append(find_playable_notes(shuffled))
    assert np.concatenate(masks).mean() >= 0.98
    assert np.concatenate(random_masks).mean() < 0.45
