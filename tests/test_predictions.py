"""Reading predictions in every supported layout and convention."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import mido
import numpy as np
import pandas as pd
import pretty_midi
import pytest

import guitarbench as gb
from guitarbench.predictions.record import read_record
from tests.factories import OPEN_PITCHES, TRACK_IDS, format_notes_csv, make_jams_document, make_notes


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def estimates(small_dataset):
    """Imperfect notes for each track, with times that every format holds exactly."""
    tracks = {}
    for track in small_dataset:
        notes = track.notes[np.arange(len(track.notes)) % 5 > 0]
        notes = replace(notes, onset=np.round(notes.onset * 200) / 200, offset=np.round(notes.offset * 200 + 1) / 200)
        tracks[track.id] = replace(track, notes=notes)
    return tracks


@pytest.fixture
def clean(small_dataset, estimates, tmp_path):
    (tmp_path / "clean").mkdir()
    for name, estimate in estimates.items():
        (tmp_path / "clean" / f"{name}.csv").write_text(format_notes_csv(estimate.notes))
    return gb.score(tmp_path / "clean", data=small_dataset).mean


def to_dataframe(notes):
    return pd.DataFrame({name: getattr(notes, name) for name in ("onset", "offset", "string", "fret")})


CSV_DIALECTS = {
    "byte-order mark, CRLF": lambda notes: "\ufeff" + format_notes_csv(notes).replace("\n", "\r\n"),
    "semicolons, decimal commas": lambda notes: to_dataframe(notes).to_csv(sep=";", decimal=",", index=False),
    "quoted decimal commas": lambda notes: to_dataframe(notes).to_csv(decimal=",", index=False),
    "tabs": lambda notes: format_notes_csv(notes).replace(",", "\t"),
    "capitals, spaces, units": lambda notes: (
        format_notes_csv(notes).title().replace(",", ", ").replace("set", "set (s)")
    ),
    "title, blank rows": lambda notes: "My model, fold 1\n\n" + format_notes_csv(notes).replace("\n", "\n\n,,,\n"),
    "index, floats, other order": lambda notes: to_dataframe(notes).astype(float).iloc[::-1, ::-1].to_csv(),
}


@pytest.mark.parametrize("dialect", CSV_DIALECTS)
def test_csv_dialects_score_identically(small_dataset, estimates, clean, out, dialect):
    for name, estimate in estimates.items():
        (out / f"{name}_mic.CSV").write_bytes(CSV_DIALECTS[dialect](estimate.notes).encode())
    result = gb.score(out, data=small_dataset)
    assert result.mean == clean
    assert result.signature.audio == "mic"


def test_jams_provide_notes_and_contours(small_dataset, estimates, clean, out):
    for name, estimate in estimates.items():
        (out / f"{name}.jams").write_text(json.dumps(make_jams_document(estimate, strings=range(6, 0, -1))))
    mean = gb.score(out, data=small_dataset, strings="6-1").mean
    assert {name: mean[name] for name in clean} == pytest.approx(clean, abs=1e-3)
    assert mean["contour10_pitch_f1"] == pytest.approx(clean["frame_pitch_f1"], abs=0.05)


def write_midi(path, notes, names):
    midi = pretty_midi.PrettyMIDI(resolution=1000)
    for string, name in names.items():
        midi.instruments.append(pretty_midi.Instrument(25, name=name))
        for onset, offset, _, fret in to_dataframe(notes[notes.string == string]).itertuples(index=False):
            midi.instruments[-1].notes.append(pretty_midi.Note(90, OPEN_PITCHES[string] + fret, onset, offset))
    path.parent.mkdir(exist_ok=True)
    midi.write(str(path))


@pytest.mark.parametrize(
    "names",
    [
        dict(enumerate(["low_E", "A", "D", "G", "B", "high_e"])),
        dict(enumerate("EADGBe")),
        dict(enumerate("EADGBE")),
        {string: f"String {6 - string}" for string in range(6)},
        {string: f"{string}" for string in range(6)},
        dict.fromkeys(range(5, -1, -1), ""),
    ],
)
@pytest.mark.parametrize("six_files", [False, True])
def test_per_string_midi(small_dataset, estimates, clean, out, names, six_files):
    for name, estimate in estimates.items():
        if six_files and names[0] not in ("", "E"):
            for string, label in names.items():
                write_midi(out / name / f"{name}_{label}.mid", estimate.notes, {string: ""})
        else:
            write_midi(out / f"{name}.mid", estimate.notes, names)
    assert gb.score(out, data=small_dataset).mean == pytest.approx(clean, abs=0.01)


def test_unnamed_midi_tracks_with_omitted_strings_are_rejected(small_dataset, out):
    write_midi(
        out / f"{TRACK_IDS[0]}.mid", make_notes((0, 1, 2, 0), (1, 2, 3, 0), (2, 3, 4, 0)), dict.fromkeys((2, 3, 4), "")
    )
    with pytest.raises(gb.GuitarbenchError, match="which strings were left out"):
        gb.score(out, data=small_dataset, partial=True, strings="0-5")


def save_arrays(out, estimates, make_arrays):
    for name, estimate in estimates.items():
        np.savez(out / name, **make_arrays(gb.track_tensors(estimate)))


def to_log_probabilities(tab):
    return np.log(0.02 + 0.6 * gb.one_hot(tab))


@pytest.mark.parametrize(
    "make_arrays",
    [
        lambda t: {"frame_tab": t["frame_tab"].astype(float)},
        lambda t: {"frame_tab": gb.one_hot(t["frame_tab"])},
        lambda t: {"frame_tab": to_log_probabilities(t["frame_tab"]).reshape(-1, 126)},
        lambda t: {"tablature": t["frame_tab"].T, "notes": np.array([{}], object)},
        lambda t: {"frame_tab": t["frame_tab"].repeat(2, 0), "times": (t["times"][:, None] + [-1e-3, 1e-3]).ravel()},
    ],
)
def test_frame_arrays_in_any_layout_score_only_frame_level(small_dataset, estimates, clean, out, make_arrays):
    save_arrays(out, estimates, make_arrays)
    assert gb.score(out, data=small_dataset).mean == {name: clean[name] for name in clean if name.startswith("frame")}


def test_f0_roll_scores_only_pitch_metrics(small_dataset, estimates, clean, out):
    save_arrays(out, estimates, lambda t: {"frame_f0": t["frame_f0"] * 0.7 + 0.1, "note_f0": t["note_f0"]})
    expected = {name: clean[name] for name in clean if name.startswith(("frame_pitch", "grid_pitch"))}
    assert gb.score(out, data=small_dataset).mean == expected


def test_frame_pitch_is_scored_at_each_tolerance(small_dataset, out):
    for track in small_dataset:
        np.savez(out / track.id, frame_pitch=track.contours.sample_pitch(gb.frame_times(track.duration), 6) + 0.2)
    mean = gb.score(out, data=small_dataset).mean
    assert [mean[f"contour{cents}_pitch_f1"] for cents in (50, 25, 10)] == [1, 1, 0]


def test_other_frame_rate_requires_hop_and_sample_rate(small_dataset, out):
    for track in small_dataset:
        np.save(
            out / track.id, gb.labels_at(track, gb.frame_times(track.duration, hop=160, sample_rate=16000))["frame_tab"]
        )
    assert gb.score(out, data=small_dataset, hop=160, sample_rate=16000).mean["frame_tab_f1"] > 0.98
    with pytest.raises(gb.GuitarbenchError, match="pass `hop`"):
        gb.score(out, data=small_dataset)
    with pytest.raises(gb.GuitarbenchError, match="Check `hop`"):
        gb.score(out, data=small_dataset, hop=160)


@pytest.mark.parametrize("array", ["frame_tab", "frame_f0"])
def test_frame_shift_is_logged_but_not_applied(small_dataset, estimates, clean, out, read_log, array):
    assert "shifted" not in read_log()
    save_arrays(out, estimates, lambda t: {array: np.roll(t[array], -2, 0)})
    assert gb.score(out, data=small_dataset).mean["frame_pitch_f1"] < clean["frame_pitch_f1"] - 0.05
    assert "shifted 2 frames (0.046 s) later" in read_log()


def test_tabcnn_native_output_is_read(small_dataset, estimates, clean, out):
    def encode_silence_first(tracks, protocol):
        return np.eye(21)[
            np.concatenate([gb.track_tensors(track, protocol=protocol)["frame_tab"] for track in tracks]) + 1
        ]

    def write_ids(order, encoding="utf-8"):
        rows = (f"{name}_{row}\n" for name in order for row in range(len(gb.frame_times(estimates[name].duration))))
        (out / "id.csv").write_text("".join(rows), encoding)

    for fold in range(3):
        names = TRACK_IDS[2 * fold : 2 * fold + 2][::-1]
        (out / str(fold)).mkdir()
        y_pred, y_gt = (
            encode_silence_first(map(estimates.get, names), "standard"),
            encode_silence_first(map(small_dataset.track, names), "tabcnn"),
        )
        np.savez(out / str(fold) / "predictions.npz", y_pred=y_pred, y_gt=y_gt)
    with pytest.raises(gb.GuitarbenchError, match=r"named in id\.csv"):
        gb.score(out, data=small_dataset)
    write_ids(TRACK_IDS)
    with pytest.raises(gb.GuitarbenchError, match="another order"):
        gb.score(out, data=small_dataset)
    write_ids(TRACK_IDS[::-1], "utf-16")
    assert gb.score(out, data=small_dataset).mean["frame_tab_f1"] == clean["frame_tab_f1"]


def test_tab_estimator_native_output_is_read(shared, real_guitarset, out):
    directory = shared / "protocols" / "predictions" / "frames"
    for track in real_guitarset:
        arrays, bounds = np.load(directory / f"{track.id}.npz"), gb.segment_bounds(track, protocol="tab-estimator")
        (fold_directory := out / f"test_{track.id[:2]}").mkdir(exist_ok=True)
        for number, (frames, rows) in enumerate(zip(*bounds.values(), strict=True)):
            parts = arrays["frame_tab"][slice(*frames)], arrays["note_tab"][slice(*rows)]
            np.savez(
                fold_directory / f"{track.id}_0{number}",
                frame_tab_pred=gb.one_hot(parts[0]),
                note_tab_pred=gb.one_hot(parts[1]),
            )
    native, plain = (gb.score(path, data=real_guitarset, protocol="tab-estimator").mean for path in (out, directory))
    assert native == plain
    (out / "test_00" / f"{TRACK_IDS[0]}_01.npz").unlink()
    with pytest.raises(gb.GuitarbenchError, match="segment 1 of this track is missing"):
        gb.score(out, data=real_guitarset)


@pytest.mark.parametrize(("numbering", "transform"), [("1-6", (1, 1)), ("6-1", (6, -1)), ("5-0", (5, -1))])
def test_other_string_numbering_must_be_declared(small_dataset, estimates, clean, out, numbering, transform):
    for name, estimate in estimates.items():
        (out / f"{name}.csv").write_text(
            format_notes_csv(replace(estimate.notes, string=transform[0] + transform[1] * estimate.notes.string))
        )
    with pytest.raises(gb.GuitarbenchError, match=f"pass `strings='{numbering}'`\\.$"):
        gb.score(out, data=small_dataset)
    assert gb.score(out, data=small_dataset, strings=numbering).mean == clean


@pytest.mark.parametrize(
    ("transform", "options"),
    [
        (lambda tab: tab[:, ::-1], {"strings": "5-0"}),
        (lambda tab: np.eye(21)[tab + 1], {"silence": "first"}),
        (lambda tab: tab + 1, {"silence": "first"}),
        (gb.to_classes, {"silence": "last"}),
        (lambda tab: np.where(tab < 0, 25, tab), {"silence": "last"}),
        (lambda tab: np.eye(21)[tab[:, ::-1] + 1], {"strings": "5-0", "silence": "first"}),
    ],
)
def test_other_array_conventions_must_be_declared(small_dataset, estimates, clean, out, transform, options):
    save_arrays(out, estimates, lambda t: {"frame_tab": transform(t["frame_tab"])})
    with pytest.raises(gb.GuitarbenchError, match=".*".join(f"{name}='{value}'" for name, value in options.items())):
        gb.score(out, data=small_dataset)
    assert gb.score(out, data=small_dataset, **options).mean["frame_tab_f1"] == clean["frame_tab_f1"]


@pytest.mark.parametrize("bad", [np.zeros_like, lambda tab: np.full_like(tab, -1), lambda tab: tab[::-1]])
def test_inaccurate_prediction_is_not_a_convention_error(small_dataset, estimates, out, bad):
    save_arrays(out, estimates, lambda t: {"frame_tab": bad(t["frame_tab"])})
    assert gb.score(out, data=small_dataset).mean["frame_tab_f1"] < 0.5


@pytest.mark.parametrize("empty", ["", "\n", "onset,offset,string,fret\n"])
def test_no_notes_score_zero(small_dataset, out, empty):
    for name in TRACK_IDS:
        (out / f"{name}.csv").write_text(empty)
    mean = gb.score(out, data=small_dataset).mean
    assert (mean["frame_tab_f1"], mean["onset_tab_f1"], mean["frame_tdr"]) == (0, 0, None)


class PicklePayload:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


HEADER = "onset,offset,string,fret\n"
INVALID_NOTES = {
    "line 3: the onset is 'NaN'": HEADER + "0,1,0,0\nNaN,1,0,0",
    "line 2: the fret is ''": HEADER + "0,1,0",
    "line 2: the fret is '2.5'": HEADER + "0,1,0,2.5",
    "line 2: the note from 2 to 1 s, string 0, fret 0, ends before it starts": HEADER + "2,1,0,0",
    "negative fret": HEADER + "0,1,0,-1",
    "a fret is not a pitch": HEADER + "0,1,0,64",
    "is on no string": HEADER + "0,1,6,0",
    "milliseconds": HEADER + "1000,2500,0,0",
    "the track lasts": HEADER + "1,40,0,0",
    "6 cells under a header of 4": HEADER + "0,5,1,5,0,0",
    "no header": "0,1,0,0",
}
INVALID_ARRAYS = {
    "shape": lambda tab: {"frame_tab": tab[:, :5]},
    "rows, but the track has": lambda tab: {"frame_tab": tab[:-10]},
    "sixteenths": lambda tab: {"frame_tab": tab, "note_tab": tab[:63]},
    "NaN": lambda tab: {"frame_tab": np.where(tab < 0, np.nan, tab)},
    "a whole fret": lambda tab: {"frame_tab": tab / 2},
    "not milliseconds": lambda tab: {"frame_tab": tab, "times": np.arange(len(tab)) * 23.2},
    "times jumps": lambda tab: {"frame_tab": tab[:9], "times": np.r_[np.arange(8) / 100, len(tab) / 43]},
    "not Hz": lambda tab: {"frame_pitch": np.full(tab.shape, 440.0)},
    "no array that can be used": lambda tab: {"output": tab},
    "never loaded": lambda tab: {"frame_tab": np.array([PicklePayload()])},
}


@pytest.mark.parametrize("cause", [*INVALID_NOTES, *INVALID_ARRAYS])
def test_all_invalid_files_are_reported_with_cause(small_dataset, estimates, clean, cli, cause):
    for name in TRACK_IDS[:2]:
        if cause in INVALID_NOTES:
            Path(f"clean/{name}.csv").write_text(INVALID_NOTES[cause])
        else:
            np.savez(f"clean/{name}", **INVALID_ARRAYS[cause](gb.track_tensors(estimates[name])["frame_tab"]))
    result = cli("score", "clean", "--data", small_dataset.folder, ok=False)
    for name, line in zip(TRACK_IDS[:2], result.stderr.splitlines()[1:], strict=True):
        assert name in line
        assert cause in line
    assert not result.stdout
    assert not Path("unpickled").exists()


def test_corrupt_midi_file_is_reported_among_ordinary_ones(official_dataset, out):
    for track_id in official_dataset.ids:
        midi_file = mido.MidiFile()
        midi_file.add_track().extend([mido.Message("note_on", note=64), mido.Message("note_off", note=64, time=99)])
        midi_file.save(out / f"{track_id}.mid")
    assert gb.score(out, data=official_dataset).mean["onset_tab_f1"] is None
    (out / f"{official_dataset.ids[0]}.mid").write_bytes(b"not MIDI")
    with pytest.raises(gb.GuitarbenchError, match=official_dataset.ids[0]):
        gb.score(out, data=official_dataset)


def test_error_report_groups_files_by_cause(official_dataset, out):
    for index, track_id in enumerate(official_dataset.ids):
        (out / f"{track_id}.csv").write_text(HEADER + (f"{index + 2},1,0,0" if index else "0,1,0,-1"))
        np.save(out / f"{track_id}.npy", np.zeros((index + 1, 6)))
    with pytest.raises(gb.GuitarbenchError) as error:
        gb.score(out, data=official_dataset)
    header, row_count, other_arrays, order, other_tables, fret = str(error.value).splitlines()
    assert header.startswith("18 of 18 tracks")
    assert ("rows, but" in row_count, "ends before" in order, "negative fret" in fret) == (True, True, True)
    assert ("17 more files" in other_arrays, "16 more files" in other_tables) == (True, True)


def test_array_convention_error_does_not_hide_invalid_strings(small_dataset, estimates, out):
    save_arrays(out, estimates, lambda tensors: {"frame_tab": tensors["frame_tab"] + 1})
    for track_id in TRACK_IDS[:2]:
        (out / f"{track_id}.csv").write_text(HEADER + "0,1,9,0")
    with pytest.raises(gb.GuitarbenchError, match=r"silence='first'`\.\n2 of 6 tracks"):
        gb.score(out, data=small_dataset)


def test_missing_and_unknown_tracks_need_partial(small_dataset, clean):
    Path(f"clean/{TRACK_IDS[0]}.csv").rename("clean/unknown.csv")
    Path(f"clean/{TRACK_IDS[1]}.csv").unlink()
    with pytest.raises(gb.GuitarbenchError, match=f"(?s)2 tracks: {TRACK_IDS[0]}.*unknown.csv"):
        gb.score("clean", data=small_dataset)
    result = gb.score("clean", data=small_dataset, partial=True)
    assert (list(result.folds), result.signature.tracks) == (["01", "02"], "4/360")


@pytest.mark.parametrize("option", ["--hop", "--sample-rate"])
def test_frame_rate_options_are_bounded(cli, option):
    assert f"{option} must be positive and at most" in cli("score", ".", option, 10**23, ok=False).stderr


def test_two_files_for_one_track_are_refused(small_dataset, clean):
    shutil.copy(f"clean/{TRACK_IDS[0]}.csv", f"clean/{TRACK_IDS[0]}_mic.csv")
    with pytest.raises(gb.GuitarbenchError, match="Keep one"):
        gb.score("clean", data=small_dataset)


def test_level_missing_from_one_track_is_omitted(small_dataset, estimates, clean, read_log):
    Path(f"clean/{TRACK_IDS[0]}.csv").unlink()
    np.savez(f"clean/{TRACK_IDS[0]}", frame_tab=gb.track_tensors(estimates[TRACK_IDS[0]])["frame_tab"])
    assert gb.score("clean", data=small_dataset).mean == {
        name: clean[name] for name in clean if name.startswith("frame")
    }
    assert f"onset level is omitted, because of 1 track without that output: {TRACK_IDS[0]}" in read_log()


@pytest.mark.parametrize("max_fret", [17, 24])
def test_record_stores_label_space(small_dataset, estimates, clean, out, max_fret):
    label_space = gb.LabelSpace(max_fret=max_fret)
    writer = gb.PredictionWriter(out, model="model", data=small_dataset, label_space=label_space)
    for track_id, estimate in estimates.items():
        classes = gb.one_hot(gb.track_tensors(estimate)["frame_tab"], label_space)
        writer.write(track_id, track_id[:2], frame_tab=classes.reshape(len(classes), -1))
    assert read_record(out).label_space == label_space
    assert json.loads((out / "record.json").read_text())["format_version"] == 2
    assert gb.score(out).mean["frame_tab_f1"] == clean["frame_tab_f1"]
