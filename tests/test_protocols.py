"""The scorer against the authors' own numbers, and against a plain reading of the specification."""

import json
from collections import Counter
from dataclasses import replace

import mir_eval
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import guitarbench as gb
from guitarbench.datasets.synthetic import prepare_synthetic
from guitarbench.music.notes import Contours
from guitarbench.predictions.prediction import Conventions, Prediction
from guitarbench.scoring.contours import count_contours
from guitarbench.scoring.engine import iter_comparisons
from guitarbench.scoring.evaluation import evaluate_tracks
from guitarbench.scoring.metrics import TrackStatistics
from guitarbench.scoring.protocols import CONTOUR_TOLERANCES, PROTOCOLS
from guitarbench.scoring.submission import Submission
from tests.factories import OPEN_PITCHES, count_notes, make_notes

ADDED_METRICS = {"onset_tdr", "playability"}  # The reference values have no counterpart of these.


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "protocols" / "expected.json").read_text())


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_scores_equal_reference_values(shared, real_guitarset, expected, protocol):
    result = gb.score(shared / "protocols" / "predictions", data=real_guitarset, protocol=protocol, by="track")
    reference_values = expected[protocol]
    assert result.folds.keys() == reference_values["folds"].keys()
    pairs = [(result.mean, reference_values["mean"]), (result.std, reference_values["std"])]
    pairs += [(result.folds[name], values) for name, values in reference_values["folds"].items()]
    pairs += [(result.by["track"][name], values) for name, values in reference_values.get("tracks", {}).items()]
    for actual, expected_scores in pairs:
        assert {name: actual[name] for name in actual.keys() - ADDED_METRICS} == pytest.approx(
            expected_scores, abs=1e-6
        )
    assert result.signature.tracks == "346/360"


def test_segment_scores_equal_reference_values(shared, real_guitarset, expected):
    directory, protocol = shared / "protocols" / "predictions" / "frames", PROTOCOLS["tab-estimator"]
    submission = Submission(
        directory, data=real_guitarset, split=None, partial=False, audio_source=None, reading=Conventions()
    )
    actual = {}
    for track, prediction in zip(submission.tracks, submission.predictions, strict=True):
        [(_, comparison)] = iter_comparisons([track], [prediction], protocol)
        [counts] = comparison.count_levels()
        for number in range(len(counts["frame"])):
            statistics = TrackStatistics([{level: [units[number]] for level, units in counts.items()}], protocol)
            actual[f"{track.id}/{number}"] = pytest.approx(statistics.compute_scores(), abs=1e-6)
    assert actual == expected["tab-estimator"]["segments"]


@pytest.mark.parametrize(
    ("labels", "scorer", "f1", "tdr"),
    [
        ("tabcnn", "tab-estimator", 0.9612, 1.0031),
        ("tab-estimator", "tabcnn", 0.9655, 0.9999),
        ("fretnet", "tabcnn", 0.9684, 0.9999),
        ("fretnet", "fretnet", 1, 1.0033),
    ],
)
def test_perfect_transcription_scores_below_one_across_protocols(real_guitarset, tmp_path, labels, scorer, f1, tdr):
    for track in real_guitarset:
        np.save(tmp_path / track.id, gb.track_tensors(track, protocol=labels)["frame_tab"])
    mean = gb.score(tmp_path, data=real_guitarset, protocol=scorer).mean
    assert (mean["frame_tab_f1"], mean["frame_tdr"]) == pytest.approx((f1, tdr), abs=1e-4)


def score_by_sets(prediction, reference, protocol):
    def divide_counts(numerator, denominator, zero_division):
        return (
            None
            if numerator is None or denominator is None
            else numerator / denominator
            if denominator
            else zero_division
        )

    def list_items(tab):
        return [
            (row, string, OPEN_PITCHES[string] + tab[row, string]) for row, string in np.argwhere(tab >= 0).tolist()
        ]

    tabs = [set(list_items(side)) for side in (prediction, reference)]
    pitches = [Counter((row, pitch) for row, _, pitch in list_items(side)) for side in (prediction, reference)]
    zero_division, scores, match_counts = None if protocol == "tabcnn" else 0, {}, {}
    for task, (estimate_items, reference_items) in {"tab": tabs, "pitch": map(set, pitches)}.items():
        match_counts[task] = len(estimate_items & reference_items)
        p, r = (
            divide_counts(match_counts[task], len(estimate_items), zero_division),
            divide_counts(match_counts[task], len(reference_items), zero_division),
        )
        f1 = None if None in (p, r) else divide_counts(2 * p * r, p + r, zero_division)
        scores |= {f"frame_{task}_p": p, f"frame_{task}_r": r, f"frame_{task}_f1": f1}
    scores["frame_tdr"] = {
        "standard": divide_counts(match_counts["tab"], (pitches[0] & pitches[1]).total(), None),
        "tabcnn": divide_counts(scores["frame_tab_p"], scores["frame_pitch_p"], None),
        "tab-estimator": divide_counts(match_counts["tab"], match_counts["pitch"], None),
        "fretnet": divide_counts(match_counts["tab"], match_counts["pitch"], 0),
    }[protocol]
    return scores


# These frets make many unisons.
tabs = arrays(np.int8, (5, 6), elements=st.sampled_from([-1, 1, 5, 6, 10, 11]), fill=st.just(-1))


@given(tabs, tabs, st.sampled_from(list(PROTOCOLS)))
def test_frame_scores_equal_set_based_implementation(prediction, reference, protocol):
    assert gb.score_arrays(prediction, reference, protocol=protocol) == pytest.approx(
        score_by_sets(prediction, reference, protocol)
    )


# Times on a coarse lattice fall on the tolerances, and crowd so that a greedy pairing fails.
note = st.tuples(st.integers(0, 12), st.integers(1, 24), st.integers(0, 1), st.sampled_from([0, 1, 5]))
note_lists = st.lists(note, max_size=14).map(
    lambda rows: make_notes(
        *[(start / 40, (start + length) / 40, *position) for start, length, *position in rows]
    ).sort_rows()
)


@given(note_lists, note_lists, st.sampled_from([0, 0.3, -0.49, 0.51]))
def test_note_match_counts_equal_mir_eval(reference, estimate, detuning):
    pitches = [
        OPEN_PITCHES[notes.string] + notes.fret + shift for notes, shift in ((reference, detuning), (estimate, 0))
    ]
    counts = count_notes(reference, pitches[0], estimate, pitches[1])
    for level, ratio in (("onset", None), ("offset", 0.2)):
        for match_counts, string_weight in ((counts[level]["pitch_matches"], 0), (counts[level]["tab_matches"], 24)):
            sides = []
            for notes, pitch in zip((reference, estimate), pitches, strict=True):
                sides += [
                    np.column_stack([notes.onset, notes.offset]),
                    2 ** ((pitch + string_weight * notes.string) / 12),
                ]
            assert match_counts == len(mir_eval.transcription.match_notes(*sides, offset_ratio=ratio))


contours = arrays(float, (8, 6), elements=st.sampled_from([np.nan, 50, 50.07, 50.21, 50.44, 50.83, 62]))


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(contours, contours)
def test_contour_scores_equal_mir_eval(reference, estimate):
    times, counts = np.arange(8) / 10, count_contours(reference, estimate)
    hz = [[mir_eval.util.midi_to_hz(row[~np.isnan(row)]) for row in side] for side in (reference, estimate)]
    for level, window in CONTOUR_TOLERANCES.items():
        p, r, *_ = mir_eval.multipitch.metrics(times, hz[0], times, hz[1], window=window)
        match_count, reference_count, estimate_count = counts[level].values()
        assert match_count == pytest.approx(p * estimate_count) == pytest.approx(r * reference_count)


def test_silence_between_contours_stays_silent():
    time = np.concatenate([np.arange(0, 1, 0.01), np.arange(3, 4, 0.01)])
    points = Contours(time, np.zeros(200), np.full(200, 110.0), np.repeat([0, 1], 100))
    np.testing.assert_allclose(
        points.sample_pitch(np.array([0.5, 1.02, 2, 3.5, 9]), 6)[:, 0], [45, np.nan, np.nan, 45, np.nan]
    )


def score_track(track, prediction, protocol="standard"):
    statistics, _ = evaluate_tracks([track], [prediction], PROTOCOLS[protocol])
    return statistics.compute_scores()


TRACK = gb.Track("a", 10, make_notes((1, 2, 0, 3), (2, 3, 4, 19), (8.5, 9.5, 2, 0)), gb.Beats.steady(120, 5))


def test_frets_are_converted_through_their_tuning():
    with_capo = replace(TRACK, tuning=gb.Tuning(capo=2))
    estimate = replace(TRACK.notes, fret=TRACK.notes.fret + 2)
    assert set(score_track(with_capo, Prediction(gb.Tuning(), estimate)).values()) == {1.0}


def test_tabcnn_silences_fret_19_only_in_reference():
    perfect = score_track(TRACK, Prediction(TRACK.tuning, TRACK.notes), "tabcnn")
    assert (perfect["frame_tab_p"], perfect["frame_tab_r"]) == pytest.approx((2 / 3, 1), abs=0.01)


@pytest.mark.parametrize("protocol", ["standard", "tab-estimator"])
def test_padding_is_never_scored(protocol):
    padded = np.vstack([gb.track_tensors(TRACK)["note_tab"], np.full((48, 6), 7, np.int8)])
    assert score_track(TRACK, Prediction(TRACK.tuning, note_tab=padded), protocol)["grid_tab_p"] == 1


def test_paper_protocols_on_other_datasets_are_marked_as_extension(tmp_path):
    data = prepare_synthetic(tmp_path / "data", tracks_per_style=1, bars=5)
    results = gb.score_systems([gb.export(data, tmp_path / "out", format="csv")], data=data, protocol="all")
    assert [result.signature.protocol.endswith("+extension") for result in results] == [False, True, True, True]
    assert {result.mean["frame_tab_f1"] for result in results} == {1.0}
    assert results[0].signature.data == "demo+synthetic"
