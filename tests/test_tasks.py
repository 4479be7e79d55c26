"""The pitch, technique, playability and robustness tasks, and instruments with 4 to 8 strings."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import mir_eval
import numpy as np
import pretty_midi
import pytest
from hypothesis import given
from hypothesis import strategies as st

import guitarbench as gb
from guitarbench.datasets.manifest import Manifest
from guitarbench.datasets.public.sets.idmt import load_licks
from guitarbench.datasets.writer import open_writer
from guitarbench.music.fretboard import parse_tuning
from guitarbench.music.track_names import TrackNames
from guitarbench.scoring.protocols import TECHNIQUES
from tests.factories import TRACK_IDS

BEND, DEAD, HARMONIC, SLIDE = gb.Technique.BEND, gb.Technique.DEAD, gb.Technique.HARMONIC, gb.Technique.SLIDE
STANDARD = gb.Tuning()


def build_notes(*rows):
    """Build half-second notes from (onset, string, fret, technique)."""
    onset, string, fret, technique = np.array(rows, float).T
    return gb.Notes(onset, onset + 0.5, string, fret, technique=technique)


def remove_strings(notes, tuning=STANDARD):
    return gb.Notes.from_pitches(notes.onset, notes.offset, notes.get_sounding_pitches(tuning), notes.technique)


def write_dataset(notes_by_id, tuning=STANDARD):
    with open_writer(Path("data"), Manifest("own-data", {name: {"player": name} for name in notes_by_id})) as writer:
        for name, notes in notes_by_id.items():
            track = gb.Track(name, 8, notes.sort_rows(), gb.Beats.steady(120, 4), tuning)
            writer.add(name, writer.store_labels(track, "a"), None, location=name)
        writer.commit()
    return gb.open_dataset("data")


def write_estimates(out, dataset, estimate_notes, **options):
    writer = gb.PredictionWriter(out, model="model", data=dataset, **options)
    for fold in writer.split.folds:
        for name in fold.test:
            writer.write(name, fold.name, notes=estimate_notes(dataset.track(name)))
    return out


def select_scores(scores, pattern):
    return {name: value for name, value in scores.items() if pattern in name}


# Times and pitches on a coarse lattice fall on the tolerances, and are dense enough to defeat a greedy matching.
pitch_notes = st.lists(
    st.tuples(st.integers(0, 12), st.integers(1, 24), st.sampled_from([60, 60.5, 60.51, 61, 61.5, 72])), max_size=14
).map(lambda rows: gb.Notes.from_pitches(*np.reshape([(a / 40, (a + b) / 40, p) for a, b, p in rows], (-1, 3)).T))


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(pitch_notes, pitch_notes)
def test_pitch_scores_equal_mir_eval(reference, estimate):
    arguments = []
    for notes in (reference, estimate):
        pitch = notes.pitch if notes.measured_pitch is None else notes.measured_pitch
        arguments += [np.column_stack([notes.onset, notes.offset]), mir_eval.util.midi_to_hz(pitch)]
    scores = gb.score_arrays(estimate, reference)
    for level, ratio in (("onset", None), ("offset", 0.2)):
        expected = mir_eval.transcription.precision_recall_f1_overlap(*arguments, offset_ratio=ratio)[:3]
        assert [scores[f"{level}_pitch_{name}"] for name in ("p", "r", "f1")] == pytest.approx(expected, abs=1e-9)
    assert scores["onset_tab_f1"] is None


def test_frame_pitch_scores_equal_mir_eval(small_dataset):
    track = small_dataset.track(TRACK_IDS[0])
    estimate = remove_strings(replace(track.notes, onset=track.notes.onset + 0.02, offset=track.notes.offset + 0.1))
    times = gb.frame_times(track.duration)
    frames = [
        [mir_eval.util.midi_to_hz(np.unique(notes.pitch[(notes.onset <= t) & (t < notes.offset)])) for t in times]
        for notes in (remove_strings(track.notes), estimate)
    ]
    scores = gb.score_arrays(estimate, track)
    expected = mir_eval.multipitch.metrics(times, frames[0], times, frames[1])[:2]
    assert (scores["frame_pitch_p"], scores["frame_pitch_r"]) == pytest.approx(expected, abs=1e-9)


def write_basic_pitch(stem, notes, suffixes):
    rows = list(zip(notes.onset.tolist(), notes.offset.tolist(), notes.pitch.tolist(), strict=True))
    if ".csv" in suffixes:
        lines = [f"{onset},{offset},{pitch},80,1,1,0,1\n" for onset, offset, pitch in rows]
        Path(f"{stem}.csv").write_text("start_time_s,end_time_s,pitch_midi,velocity,pitch_bend\n" + "".join(lines))
    if ".mid" in suffixes:
        midi = pretty_midi.PrettyMIDI(resolution=10000)
        midi.instruments.append(pretty_midi.Instrument(4))
        midi.instruments[0].notes = [pretty_midi.Note(80, pitch, onset, offset) for onset, offset, pitch in rows]
        midi.write(f"{stem}.mid")
    if ".npz" in suffixes:
        np.savez(stem, basic_pitch_model_output=np.array({}, object))


@pytest.mark.parametrize(
    ("tag", "suffixes"),
    [("_mic_basic_pitch", ".csv"), ("_mic_basic_pitch", ".mid"), ("_mic_basic_pitch", ".csv .mid .npz"), ("", ".mid")],
)
def test_files_without_strings_score_only_pitch(small_dataset, cli, read_log, tag, suffixes):
    def drop_notes(track):
        return track.notes[(np.arange(len(track.notes)) % 4 > 0) & (track.id != TRACK_IDS[0])]

    expected = gb.score(write_estimates("tab", small_dataset, drop_notes)).mean
    Path("out").mkdir()
    for track in small_dataset:
        write_basic_pitch(f"out/{track.id}{tag}", remove_strings(drop_notes(track)), suffixes)
    result = json.loads(cli("score", "out", "--data", small_dataset.folder, "--json").stdout)
    defined = {name: value for name, value in result["mean"].items() if value is not None}
    assert defined == pytest.approx(select_scores(expected, "_pitch_"), abs=0.02 if suffixes == ".mid" else 0)
    assert result["mean"].keys() >= {"onset_tab_f1", "onset_tdr", "playability", "technique_f1", "technique_bend_p"}
    assert ("|audio:mic|" in result["signature"]) == bool(tag)
    assert "omitted" not in read_log()


@pytest.mark.parametrize("protocol", ["standard", "tabcnn", "tab-estimator", "fretnet"])
def test_pitch_scores_do_not_depend_on_strings(small_dataset, protocol):
    def select_melody(track):
        return track.notes[track.notes.string == 3]

    tab = gb.score(write_estimates("tab", small_dataset, select_melody), protocol=protocol)
    write_estimates("pitch", small_dataset, lambda track: remove_strings(select_melody(track)))
    pitch = gb.score("pitch", protocol=protocol, by="all")
    # Where two notes touch a frame, a string keeps only one of them.
    assert pitch.mean == pytest.approx(select_scores(tab.mean, "_pitch_"), abs=0 if protocol == "standard" else 0.05)


def test_idmt_file_names_resolve_without_their_prefix():
    assert TrackNames(["dataset2_FS_Lick1_FN"]).find_id("FS_Lick1_FN_basic_pitch") == "dataset2_FS_Lick1_FN"
    names = TrackNames(["dataset2_FS_Lick11_FNVSBHD", "dataset2_FS_Lick11_KNVSBHD"])
    assert names.find_id("FS_Lick11_KN_basic_pitch") == "dataset2_FS_Lick11_KNVSBHD"


def test_every_idmt_lick_is_found_by_its_audio_file_name(shared):
    names = TrackNames(load_licks())
    paths = (shared / "idmt").glob("dataset2/audio/*Lick*")
    assert {names.find_id(f"{path.stem}_basic_pitch") for path in paths} == load_licks().keys()


def test_writer_warns_if_nothing_is_declared_as_seen(small_dataset, read_log):
    split = gb.Split("test-only", (gb.Fold("test", (), (), tuple(small_dataset.ids)),))
    gb.PredictionWriter("declared", model="m", data=small_dataset, split=split, also_seen="other/*")
    assert "also_seen" not in read_log()
    gb.PredictionWriter("undeclared", model="m", data=small_dataset, split=split)
    assert "also_seen" in read_log()


def test_onset_tdr_and_playability():
    reference = build_notes((0, 1, 0, 0), (1, 2, 0, 0), (2, 3, 0, 0), (3, 3, 0, 0))
    # One note is on another string, one has another pitch, and the last two are 14 frets apart.
    estimate = build_notes((0, 0, 5, 0), (1, 2, 0, 0), (2, 3, 0, 0), (3, 3, 1, 0), (3, 5, 15, 0))
    scores = gb.score_arrays(estimate, reference)
    assert (scores["onset_tdr"], scores["playability"]) == pytest.approx((2 / 3, 3 / 5))
    with pytest.raises(KeyError):
        scores["onset_tab_f2"]


# A plain note, a harmonic that sounds 19 semitones above the open string, and a dead note.
MIXED = build_notes((0, 1, 2, 0), (1, 2, 7, HARMONIC), (2, 0, 3, DEAD))


@pytest.mark.parametrize("level", ["frame", "grid", "onset", "offset"])
@pytest.mark.parametrize(
    ("estimate", "pitch_f1", "tab_f1", "tdr"),
    [
        (MIXED, 1, 1, 1),
        (build_notes((0, 1, 2, 0), (1, 2, 7, HARMONIC), (3, 5, 5, DEAD)), 1, 1, 1),
        (build_notes((0, 1, 2, 0), (1, 2, 7, 0)), 0.5, 1, 1),
        (build_notes((0, 1, 2, 0), (1, 5, 5, 0)), 1, 0.5, 0.5),
        (build_notes((0, 1, 2, 0), (1, 2, 7, HARMONIC), (2, 0, 3, 0)), 0.8, 0.8, 1),
        (remove_strings(MIXED), 1, None, None),
    ],
)
def test_harmonics_use_sounding_pitch_and_dead_notes_are_omitted(level, estimate, pitch_f1, tab_f1, tdr):
    scores = gb.score_arrays(estimate, gb.Track("a", 8, MIXED, gb.Beats.steady(120, 4)))
    actual = (
        scores[f"{level}_pitch_f1"],
        scores[f"{level}_tab_f1"],
        scores["onset_tdr" if level == "offset" else f"{level}_tdr"],
    )
    assert actual == pytest.approx((pitch_f1, tab_f1, tdr), abs=0.02)


def test_label_arrays_follow_the_scorer():
    tensors = gb.labels_at(gb.Track("a", 8, MIXED), [1.2, 2.2])
    assert tensors["frame_tab"].max(1).tolist() == [7, -1]
    assert (np.argwhere(tensors["frame_f0"]) + np.array([0, 40])).tolist() == [[0, 69]]


def test_signature_changes_with_the_scores(small_dataset):
    dataset = write_dataset({"a": MIXED, "b": MIXED})
    write_estimates("plain", dataset, lambda track: replace(track.notes, technique=None))
    current, previous = gb.score("plain"), gb.score("plain", protocol="standard-v1")
    assert (current.signature.protocol, current.mean["onset_pitch_f1"]) == ("standard-v2", pytest.approx(0.4))
    assert (previous.signature.protocol, previous.mean["onset_pitch_f1"]) == ("standard-v1", 1)
    assert "estimate" not in str(current.signature)

    write_estimates(
        "dead", small_dataset, lambda track: replace(track.notes, technique=np.full(len(track.notes), int(DEAD)))
    )
    result = gb.score("dead")
    assert (result.signature.protocol, result.mean["frame_tab_r"], result.mean["technique_f1"]) == (
        "standard-v1",
        0,
        None,
    )
    assert str(result.signature).endswith("|estimate:techniques")


def test_directory_keeps_techniques_and_sounding_pitch():
    notes = replace(MIXED, harmonic_interval=np.array([0, 24, 0]))
    writer = gb.PredictionWriter("out", model="model", data=write_dataset({"a": notes, "b": notes}))
    # The array has the dead note, and cannot show the harmonic.
    frame_tab = gb.track_tensors(gb.Track("a", 8, replace(MIXED, technique=None)))["frame_tab"]
    for name in "ab":
        writer.write(name, name, notes=notes, frame_tab=frame_tab)
    mean = gb.score("out").mean
    assert set(mean.values()) == {1}
    assert select_scores(mean, "_f1").keys() >= {"technique_harmonic_f1", "technique_dead_f1", "frame_pitch_f1"}


def test_techniques_match_by_onset_alone():
    reference = build_notes((0, 1, 2, BEND | SLIDE), (1, 1, 2, BEND), (2, 1, 2, BEND), (3, 1, 2, 0))
    estimate = build_notes((0.05, 5, 9, BEND), (0.04, 4, 9, BEND), (1.06, 1, 2, BEND), (2, 1, 2, BEND), (3, 1, 2, DEAD))
    scores = select_scores(gb.score_arrays(estimate, reference), "technique")
    expected = {"bend_p": 2 / 4, "bend_r": 2 / 3, "bend_f1": 4 / 7, "slide_p": 0, "slide_r": 0, "slide_f1": 0}
    assert scores == pytest.approx({f"technique_{name}": value for name, value in (expected | {"f1": 2 / 7}).items()})
    assert gb.score_arrays(replace(estimate, technique=None), reference)["technique_f1"] is None


@pytest.mark.parametrize("name", TECHNIQUES)
def test_every_technique_is_scored(name):
    notes = build_notes((0, 1, 5, gb.Technique[name.upper()]))
    assert gb.score_arrays(notes, notes)[f"technique_{name}_f1"] == 1


def test_fold_without_a_technique_is_skipped_in_its_mean():
    dataset = write_dataset({"a": build_notes((0, 1, 2, BEND)), "b": build_notes((0, 1, 2, SLIDE))})
    result = gb.score(write_estimates("out", dataset, lambda track: track.notes))
    assert [fold["technique_bend_f1"] for fold in result.folds.values()] == [1, None]
    assert (result.mean["technique_bend_f1"], result.mean["technique_f1"], result.std["technique_f1"]) == (1, 1, 0)


@pytest.mark.parametrize("tuning_name", ["bass", "five-string-bass", "seven-string", "eight-string"])
def test_other_string_counts(tuning_name):
    tuning = parse_tuning(tuning_name)
    string_count = len(tuning)
    notes = build_notes(*((string * 0.75, string, 2, 0) for string in range(string_count)))
    dataset = write_dataset({"a": notes, "b": notes}, tuning)
    label_space = gb.LabelSpace(tuning, 24)
    writer = gb.PredictionWriter("out", model="model", data=dataset, label_space=label_space)
    for track in dataset:
        classes = gb.one_hot(gb.track_tensors(track)["frame_tab"], label_space)
        writer.write(track.id, track.id, notes=notes, frame_tab=classes)
    result = gb.score("out", by="all")
    assert (set(result.mean.values()), len(result.by["string"])) == ({1}, string_count)
    assert gb.score_arrays(classes, classes, label_space=label_space)["frame_tab_f1"] == 1

    Path("reversed").mkdir()
    for name in "ab":
        rows = [f"{string * 0.75},{string * 0.75 + 0.5},{string_count - string},2" for string in range(string_count)]
        Path(f"reversed/{name}.csv").write_text("\n".join(["onset,offset,string,fret", *rows]))
    with pytest.raises(gb.GuitarbenchError, match=f"strings='{string_count}-1'"):
        gb.score("reversed", data=dataset)
    assert gb.score("reversed", data=dataset, strings=f"{string_count}-1").mean["onset_tab_f1"] == 1


def test_incomplete_record_does_not_rule_out_a_leak(small_dataset):
    write_estimates("out", small_dataset, lambda track: track.notes, settings={"unrecorded_input": True})
    assert gb.score("out").signature.leak == "no-record"


def test_conditions_are_results_of_one_system(small_dataset):
    datasets = [small_dataset, *gb.degrade(small_dataset, ["noise", "phone"], "degraded")]
    for seed in (0, 1):
        for index, dataset in enumerate(datasets):
            out = f"seed{seed}/{'zba'[index]}"
            write_estimates(
                out, dataset, lambda track, step=index + 1: track.notes[::step], seed=seed, audio_source="mic"
            )
    results = gb.score_systems(["seed0", "seed1"])
    assert [(result.system, result.condition, result.seeds) for result in results] == [
        ("model", condition, 2) for condition in (None, "noise", "phone")
    ]
    assert [result.mean["onset_tab_r"] for result in results] == pytest.approx([1, 1 / 2, 1 / 3], abs=0.03)
    assert len({replace(result.signature, audio="") for result in results}) == 1
    assert gb.score("seed0/a", data=small_dataset).signature == results[2].signature

    Path("bare").mkdir()
    for name in TRACK_IDS:
        Path(f"bare/{name}_mic.csv").touch()
    assert gb.score("bare", data=datasets[2]).signature.audio == results[2].signature.audio


def test_predict_and_score_give_a_table_of_conditions(small_dataset, cli):
    run = gb.train_baseline("tabcnn", data=small_dataset, out="run", folds="00", steps=1, device="cpu")
    (noisy,) = gb.degrade(small_dataset, ["noise"], "degraded")
    gb.predict(run.folder, [small_dataset, noisy], out="out", device="cpu")
    table = cli("score", "out", "--metrics", "frame_pitch_f1").stdout
    rows = [line.split() for line in table.splitlines()]
    assert rows[0][-2:] == ["original", "noise"]
    (row,) = (row for row in rows if row[:1] == ["tabcnn"])
    expected = [f"{gb.score(f'out/{item.folder.name}').mean['frame_pitch_f1']:.3f}" for item in (small_dataset, noisy)]
    assert set(expected) <= set(row)
    assert "audio:mic+noise-v1-seed0|" in table


def test_score_command_imports_no_heavy_library(small_dataset):
    write_estimates("out", small_dataset, lambda track: track.notes)
    script = "import sys; from guitarbench.cli import main; "
    script += "main(['score', 'out'], standalone_mode=False); print(*sys.modules)"
    environment = os.environ | {"PYTHONPATH": str(Path(gb.__file__).parents[1])}
    modules = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment).split()
    assert "guitarbench.scoring.engine" in modules
    assert {"scipy", "mir_eval", "torch", "matplotlib", "guitarbench.formats.string_midi"}.isdisjoint(modules)
