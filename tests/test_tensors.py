import csv
from dataclasses import replace

import numpy as np
import pytest
import torch

import guitarbench as gb
from guitarbench.labels.rules import LABEL_RULES
from guitarbench.labels.timeline import build_timeline
from guitarbench.music.beats import Beats
from guitarbench.music.track import Errata
from tests.factories import TRACK_IDS, make_notes


@pytest.mark.parametrize(
    ("protocol", "array", "file"),
    [
        ("standard", "frame_tab", "standard"),
        ("standard", "note_tab", "standard-grid"),
        ("tabcnn", "frame_tab", "tabcnn"),
        ("tab-estimator", "frame_tab", "tab-estimator-frames"),
        ("tab-estimator", "note_tab", "tab-estimator-grid"),
        ("fretnet", "frame_tab", "fretnet"),
    ],
)
def test_labels_equal_the_reference(shared, real_guitarset, protocol, array, file):
    expected = np.load(shared / "protocols" / "labels" / f"{file}.npz")
    assert sorted(expected) == real_guitarset.ids
    for track in real_guitarset:
        np.testing.assert_array_equal(
            gb.track_tensors(track, protocol=protocol)[array], expected[track.id], strict=True
        )


def read_reference_rows(shared, name):
    with (shared / "protocols" / "labels" / name).open() as file:
        return {(track, *map(int, rest)) for track, *rest in list(csv.reader(file))[1:]}


def test_tab_estimators_segments_equal_the_reference(shared, real_guitarset):
    actual = {
        (track.id, number, start, stop - start)
        for track in real_guitarset
        for number, (start, stop) in enumerate(gb.segment_bounds(track, protocol="tab-estimator")["segment_frames"])
    }
    assert actual == read_reference_rows(shared, "tab-estimator-segments.csv")


def test_fretnets_hidden_frets_equal_the_reference(shared, real_guitarset):
    actual = set()
    for track in real_guitarset:
        hidden = build_timeline(track, LABEL_RULES["fretnet"]).get_frame_cells().to_layers()[1:]
        actual |= {
            (track.id, row, string, hidden[layer, string, row]) for layer, string, row in np.argwhere(hidden >= 0)
        }
    assert actual == read_reference_rows(shared, "fretnet-multihot.csv")


def test_midi_note_off_ends_both_overlapping_notes():
    track = gb.Track("a", 8, make_notes((0, 2, 0, 3), (1, 4, 0, 3)), corpus="guitarset", tempo=120)
    assert (gb.track_tensors(track, protocol="tab-estimator")["note_tab"][:, 0] == 3).sum() == 16


@pytest.fixture
def waltz():
    """Four bars of 3/4 at 120, then two of 6/8 with eighths of half a second: 12 s."""
    time = np.arange(24) / 2
    beats = gb.Beats(time, [1, 2, 3] * 4 + [1, 2, 3, 4, 5, 6] * 2, [3] * 12 + [6] * 12, [4] * 12 + [8] * 12)
    return gb.Track("waltz", 12, make_notes((0.5, 1, 0, 3), (1, 1.5, 0, 3), (6, 7, 5, 22)), beats)


def test_the_grid_follows_meter_and_tempo(waltz):
    tensors = gb.track_tensors(waltz)
    assert tensors["note_tab"].shape == (72, 6)
    assert np.flatnonzero(tensors["note_tab"][:, 0] == 3).tolist() == list(range(4, 12))
    assert np.flatnonzero(tensors["note_tab"][:, 5] == 22).tolist() == [48, 49, 50, 51]
    assert np.flatnonzero(tensors["note_onset"][:, 0]).tolist() == [4, 8]
    assert np.flatnonzero(tensors["frame_onset"][:, 0]).tolist() == [22, 44]
    assert np.argwhere(tensors["note_f0"]).tolist() == [[row, 3] for row in range(4, 12)]


@pytest.mark.parametrize("protocol", LABEL_RULES)
def test_segments_are_the_track_with_the_last_padded(waltz, protocol):
    features = np.ones((len(gb.frame_times(12)), 2), np.float32)
    full_track = gb.track_tensors(waltz, protocol=protocol, features=features)
    first, last = gb.segment_tensors(waltz, protocol=protocol, features=features)
    assert (len(first["note_tab"]), len(last["note_tab"]), last["note_mask"].sum()) == (48, 48, 24)
    assert last["frame_mask"].mean() == pytest.approx(0.5, abs=0.01)
    assert (last["frame_tab"][~last["frame_mask"]] == -1).all()
    for name, values in full_track.items():
        mask = "note_mask" if name.startswith("note") else "frame_mask"
        np.testing.assert_array_equal(np.concatenate([part[name][part[mask]] for part in (first, last)]), values)


def test_a_track_with_no_beats_has_frames_only(waltz):
    track = replace(waltz, beats=None)
    assert "note_tab" not in gb.track_tensors(track)
    with pytest.raises(gb.GuitarbenchError, match="no beats"):
        gb.segment_tensors(track)


def test_labels_at_any_times(waltz):
    assert gb.labels_at(waltz, [1.5, 0.5, 0.49, 0.5])["frame_tab"][:, 0].tolist() == [-1, 3, -1, 3]
    fine = gb.labels_at(waltz, gb.frame_times(12, hop=256))["frame_tab"]
    np.testing.assert_array_equal(fine[::2], gb.track_tensors(waltz)["frame_tab"])


def test_frets_convert_to_classes_one_hot_and_f0_roll():
    tab = np.array([[-1, 0, 19, 20, -1, -1]])
    assert gb.to_classes(tab).tolist() == [[20, 0, 19, -100, 20, 20]]
    assert np.argwhere(gb.one_hot(tab)[0]).tolist() == [[0, 20], [1, 0], [2, 19], [4, 20], [5, 20]]
    assert (np.flatnonzero(gb.f0_roll(tab, gb.Tuning(capo=1))) + 40).tolist() == [46, 70, 76]


def test_label_space_sets_classes_and_pitch_range():
    label_space, tab = gb.LabelSpace(gb.Tuning((28, 33, 38, 43)), max_fret=12), np.array([[0, -1, 13, 12]])
    assert gb.to_classes(tab, label_space).tolist() == [[0, 13, -100, 12]]
    assert gb.one_hot(tab, label_space).shape == (1, 4, 14)
    assert np.flatnonzero(gb.f0_roll(tab, label_space=label_space)).tolist() == [0, 23, 27]


@pytest.mark.parametrize("segments", [False, True])
def test_a_data_loader_pads_and_masks(small_dataset, segments):
    items = gb.TorchDataset(small_dataset, TRACK_IDS[:3], segments=segments)
    [batch] = torch.utils.data.DataLoader(items, batch_size=3, collate_fn=gb.collate)
    assert batch["track"] == TRACK_IDS[:3]
    assert not batch["frame_mask"].all()
    assert (batch["frame_tab"][~batch["frame_mask"]] == -1).all()
    for row, name in enumerate(batch["track"]):
        np.testing.assert_array_equal(batch["features"][row][batch["frame_mask"][row]], small_dataset.features(name))


@pytest.mark.parametrize("options", [[], ["--one-hot"], ["--segments"], ["--format", "csv"]])
def test_exported_labels_score_one(real_guitarset, cli, options):
    cli("export", real_guitarset.folder, "--out", "out", *options)
    mean = gb.score("out", data=real_guitarset).mean
    assert mean.pop("playability", 1) >= 0.98
    assert set(mean.values()) == {1.0}
    assert "already in use" in cli("export", real_guitarset.folder, "--out", "out", ok=False).stderr


def test_export_writes_protocol_labels_and_segments(shared, real_guitarset, cli):
    cli("export", real_guitarset.folder, "--format", "npz", "--protocol", "tab-estimator", "--out", "out")
    arrays = np.load(f"out/{TRACK_IDS[0]}.npz")
    expected = np.load(shared / "protocols" / "labels" / "tab-estimator-frames.npz")[TRACK_IDS[0]]
    np.testing.assert_array_equal(arrays["frame_tab"], expected)
    assert arrays["segment_frames"].tolist() == [[0, 320], [320, 640], [640, 960]]
    assert arrays["features"].shape == (len(expected), 192)


# The expected cells below are derived from the protocols' definitions, and need no real data.
def build_frame_track(*rows):
    """Build a track of nine frames from (onset, offset, string, fret), with times in frames."""
    notes = make_notes(*((onset * 512 / 22050, offset * 512 / 22050, *position) for onset, offset, *position in rows))
    return gb.Track("a", 8.5 * 512 / 22050, notes.sort_rows())


def format_cells(track, protocol, array="frame_tab", *, string_count, rows=slice(None)):
    """Format each of the lowest strings as text, with '.' for silence."""
    tab = gb.track_tensors(track, protocol=protocol)[array]
    assert (tab[:, string_count:] == -1).all()
    return [" ".join("." if fret < 0 else str(fret) for fret in frets) for frets in tab[rows].T[:string_count]]


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("standard", [". . 1 1 1 . . . .", ". . 2 2 2 . . . .", ". . 3 3 3 . . . .", ". . . . . . . . ."]),
        ("tabcnn", [". . 1 1 1 1 . . .", ". . 2 2 2 . . . .", ". . 3 3 3 . . . .", ". . . . . . . . ."]),
        ("tab-estimator", [". . 1 1 1 . . . .", ". 2 2 2 . . . . .", ". . 3 3 3 . . . .", ". . . . . . . . ."]),
        ("fretnet", [". . 1 1 1 1 . . .", ". 2 2 2 2 . . . .", ". 3 3 3 3 . . . .", ". . 4 . . . . . ."]),
    ],
)
def test_label_rule_sets_frame_boundaries(protocol, expected):
    track = build_frame_track((2, 5, 0, 1), (1.4, 4.4, 1, 2), (1.6, 4.6, 2, 3), (2.1, 2.4, 3, 4))
    assert format_cells(track, protocol, string_count=4) == expected


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("standard", [". 5 5 7 7 7 7 7 .", ". 7 7 5 5 5 5 5 ."]),
        ("tabcnn", [". 5 5 5 5 5 7 7 .", ". 7 7 7 7 7 5 5 ."]),
        # The paper's code would keep both frets. GuitarSet has no such cell, and we keep the later note.
        ("tab-estimator", [". 5 5 7 7 7 7 . .", ". 7 7 5 5 5 5 . ."]),
        ("fretnet", ["5 5 5 5 5 5 7 7 .", "7 7 5 5 5 5 5 5 ."]),
    ],
)
def test_label_rule_resolves_overlapping_notes(protocol, expected):
    track = build_frame_track((0.8, 5.2, 0, 5), (2.8, 7.2, 0, 7), (0.8, 5.2, 1, 7), (2.8, 7.2, 1, 5))
    assert format_cells(track, protocol, string_count=2) == expected


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("standard", ["18", "19", "20"]),
        ("tabcnn", ["18", ".", "."]),
        ("tab-estimator", ["18", "19", "."]),
        ("fretnet", ["18", "19", "."]),
    ],
)
@pytest.mark.parametrize("array", ["frame_tab", "note_tab"])
def test_label_rule_limits_highest_fret(protocol, array, expected):
    track = gb.Track("a", 2, make_notes((0, 1, 0, 18), (0, 1, 1, 19), (0, 1, 2, 20)), Beats.steady(120, 1))
    assert format_cells(track, protocol, array, string_count=3, rows=slice(2, 3)) == expected


@pytest.mark.parametrize(("protocol", "expected"), [("tabcnn", ". . . . . . 3 3 ."), ("fretnet", ". . 3 3 3 3 3 3 .")])
def test_fret_above_limit_masks_later_note_only_in_tabcnn(protocol, expected):
    track = build_frame_track((0.8, 5.2, 0, 20), (2.8, 7.2, 0, 3))
    assert format_cells(track, protocol, string_count=1) == [expected]


@pytest.mark.parametrize("protocol", LABEL_RULES)
def test_grid_rounds_to_nearest_line_and_later_note_wins(protocol):
    # The lines are 0, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0, 1.2, 1.4, 1.6, 1.8 and 2.0.
    beats = Beats(np.array([0, 0.4, 1.2]), np.array([1, 2, 3]), np.full(3, 3), np.full(3, 4))
    rows = (
        (0.04, 0.26, 0, 1),
        (0.06, 0.69, 1, 2),
        (0.52, 0.68, 2, 3),
        (1.52, 1.95, 2, 4),
        (0, 1, 3, 5),
        (0.4, 0.8, 3, 7),
    )
    track = gb.Track("a", 2, make_notes(*rows).sort_rows(), beats)
    assert format_cells(track, protocol, "note_tab", string_count=4) == [
        "1 1 1 . . . . . . . . .",
        ". 2 2 2 2 . . . . . . .",
        ". . . . . . . . . . 4 4",
        "5 5 5 5 7 7 5 . . . . .",
    ]


@pytest.mark.parametrize("protocol", LABEL_RULES)
def test_only_standard_rule_applies_errata(protocol):
    track = replace(build_frame_track((4.1, 6.9, 0, 1)), errata=Errata(shift=-3 * 512 / 22050))
    assert format_cells(track, protocol, string_count=1, rows=slice(2, 7, 3)) == [
        "1 ." if protocol == "standard" else ". 1"
    ]


def build_guitarset_track(tempo, *rows):
    return gb.Track("a", 20, make_notes(*rows), Beats.steady(100, 8), tempo=tempo, corpus="guitarset")


def test_tab_estimator_rounds_times_to_midi_ticks():
    # At 440 ticks a second the note lasts from tick 5 to 26, or frame 0.49 to 2.54. Unrounded, that is 0.52 to 2.498.
    track = build_guitarset_track(120, (0.012, 0.058, 0, 1))
    assert format_cells(track, "tab-estimator", string_count=1, rows=slice(4)) == ["1 1 1 ."]
    assert format_cells(replace(track, corpus="other"), "tab-estimator", string_count=1, rows=slice(4)) == [". 1 . ."]


def test_tab_estimator_truncates_midi_tempo():
    # Tick 2,816 is at frame 367.5, which rounds to 368. With 666,666 microseconds a beat it is at 367.4996.
    track = build_guitarset_track(90, (2816 / 330, 9, 0, 1))
    assert format_cells(track, "tab-estimator", string_count=1, rows=slice(366, 369)) == [". 1 1"]


def test_tab_estimator_grid_follows_tempo_and_ignores_beats():
    # In sixteenths of 0.125 s: 0.56 to 2.4, 1.04 to 1.44, and 2.6 to 4.8.
    track = build_guitarset_track(120, (0.07, 0.3, 0, 1), (0.13, 0.18, 1, 2), (0.325, 0.6, 2, 3))
    cells = format_cells(track, "tab-estimator", "note_tab", string_count=3, rows=slice(6))
    assert cells == [". 1 . . . .", ". . . . . .", ". . . 3 3 ."]


@pytest.mark.parametrize(("offset", "row_count", "frame_count"), [(8.05, 64, 344), (8.1, 128, 689)])
def test_tab_estimator_length_is_whole_segments(offset, row_count, frame_count):
    tensors = gb.track_tensors(build_guitarset_track(120, (1, offset, 0, 1)), protocol="tab-estimator")
    assert (len(tensors["note_tab"]), len(tensors["frame_tab"])) == (row_count, frame_count)
