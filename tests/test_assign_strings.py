"""The `assign-strings` command: its inputs, outputs and record."""

import csv
from pathlib import Path

import pretty_midi
import pytest

import guitarbench as gb
from guitarbench.files import write_bytes
from guitarbench.formats.registry import list_format_names
from guitarbench.formats.string_midi import read_midi_pitches
from guitarbench.predictions.record import read_record
from tests.factories import read_directory_files, write_noisy_predictions

ROWS = [(0.0, 0.5, 48), (0.0, 0.5, 52), (0.5, 1.0, 55), (1.0, 2.25, 64)]
BASIC_PITCH_HEADER = "start_time_s,end_time_s,pitch_midi,velocity,pitch_bend"


def write_pitches(path, rows=ROWS, header="onset,offset,pitch"):
    write_bytes(Path(path), "\n".join([header, *(",".join(map(str, row)) for row in rows)]).encode())
    return path


def write_midi(path, rows=ROWS):
    midi = pretty_midi.PrettyMIDI()
    midi.instruments.append(pretty_midi.Instrument(4))
    midi.instruments[0].notes += [pretty_midi.Note(90, pitch, onset, offset) for onset, offset, pitch in rows]
    midi.write(str(path))
    return path


def read_rows(path, *columns):
    with Path(path).open() as file:
        return sorted(tuple(float(row[name]) for name in columns) for row in csv.DictReader(file))


def test_every_kind_of_input_gives_the_same_tablature(cli):
    write_pitches("in/a.csv")
    write_midi("in/b.MID")
    write_pitches("in/c_basic_pitch.csv", [(*row, 80, 1, 0, 1) for row in ROWS], BASIC_PITCH_HEADER)
    write_midi("in/c_basic_pitch.mid", ROWS[:1])
    cli("assign-strings", "in")
    files = read_directory_files(Path("tablature"))
    assert sorted(files) == ["a.csv", "b.csv", "c_basic_pitch.csv", "record.json"]
    assert files["a.csv"].startswith(b"onset,offset,string,fret,pitch")
    assert files["a.csv"] == files["b.csv"] == files["c_basic_pitch.csv"]
    assert read_rows("tablature/a.csv", "onset", "offset", "pitch") == ROWS


@pytest.mark.parametrize(
    ("options", "open_pitches"),
    [
        (["--tuning", "DADGAD", "--capo", 2], [40, 47, 52, 57, 59, 64]),
        (["--tuning", "E1 A1 D2 G2"], [28, 33, 38, 43]),
        (["--tuning", "30 35 40 45 50 55 59 64"], [30, 35, 40, 45, 50, 55, 59, 64]),
    ],
)
def test_own_output_can_be_refingered_in_another_tuning(cli, options, open_pitches):
    cli("assign-strings", write_pitches("a.csv"), "--out", "first")
    cli("assign-strings", "first", "--out", "second", *options)
    rows = read_rows("second/a.csv", "onset", "offset", "string", "fret")
    assert sorted((onset, offset, open_pitches[int(string)] + fret) for onset, offset, string, fret in rows) == ROWS
    assert read_record(Path("second")).tuning.open_pitches.tolist() == open_pitches


def test_per_string_midi_directories_can_be_refingered():
    gb.assign_strings(write_pitches("take.1.csv"), format="midi", out="first")
    gb.assign_strings("first", out="second")
    assert read_rows("second/take.1.csv", "pitch") == [(pitch,) for _, _, pitch in ROWS]


def test_dropped_notes_are_reported_and_the_rest_are_kept(cli):
    chord = [(2, 3, pitch) for pitch in (40, 45, 50, 55, 59, 64, 67)]
    overlapping = [(4, 6, 40), (5, 6, 41)]
    messages = cli("assign-strings", write_pitches("a.csv", [(0, 1, 39), (1, 2, 89), *chord, *overlapping])).stderr
    assert "a.csv: dropped 2 notes that no string reaches" in messages
    assert "pitch 39 at 0 s, pitch 89 at 1 s" in messages
    assert "dropped 1 note for which the chord leaves no string free" in messages
    assert "that one hand cannot hold" in messages
    rows = read_rows("tablature/a.csv", "onset", "offset", "pitch")
    assert (len(rows), rows[-2:]) == (8, overlapping)


def test_dropped_notes_of_all_files_share_one_warning(read_log):
    paths = [write_pitches(f"{count}.csv", [(0, 1, 50), *[(1, 2, 30 + n) for n in range(count)]]) for count in range(4)]
    assert [len(result.dropped) for result in gb.assign_strings(paths)] == [0, 1, 2, 3]
    (warning,) = [line for line in read_log().splitlines() if "dropped" in line]
    assert warning.startswith("3 of 4 files: dropped 6 notes that no string reaches")
    assert warning.endswith("3.csv has the most: pitch 30 at 1 s, pitch 31 at 1 s, pitch 32 at 1 s.")


def test_techniques_and_harmonics_survive():
    rows = [(0, 1, 52, 64, "harmonic"), (1, 2, 60, 60, "bend vibrato")]
    (result,) = gb.assign_strings(write_pitches("a.csv", rows, "onset,offset,pitch,sounding_pitch,technique"))
    assert result.track.notes.get_sounding_pitches(gb.Tuning()).tolist() == [64, 60]
    assert result.track.notes.technique.tolist() == [gb.Technique.HARMONIC, gb.Technique.BEND | gb.Technique.VIBRATO]


@pytest.mark.parametrize("pitch", [52, 61, 67])
def test_a_harmonic_without_a_fret_is_playable(pitch):
    (result,) = gb.assign_strings(write_pitches("a.csv", [(0, 1, pitch, "harmonic")], "onset,offset,pitch,technique"))
    notes = result.track.notes
    assert notes.get_sounding_pitches(gb.Tuning()).tolist() == [pitch]
    is_natural = (notes.fret[0], notes.harmonic_interval[0]) == (12, 0)
    assert is_natural or (notes.fret[0] > 0 and notes.harmonic_interval[0] == 12)


def test_a_harmonic_of_an_open_string_is_written_at_its_node():
    path = write_pitches("a.csv", [(0, 1, 40, 59, "harmonic")], "onset,offset,pitch,sounding_pitch,technique")
    (result,) = gb.assign_strings(path)
    assert read_rows(result.path, "string", "fret", "sounding_pitch") == [(0, 7, 59)]


@pytest.mark.parametrize("format", ["midi", "midi-single"])
def test_midi_keeps_techniques(format):
    rows = [(0, 1, 45, "dead palm_mute"), (1, 2, 45, ""), (2, 3, 64, "harmonic vibrato")]
    (result,) = gb.assign_strings(write_pitches("a.csv", rows, "onset,offset,pitch,technique"), format=format)
    expected = [gb.Technique.DEAD | gb.Technique.PALM_MUTE, 0, gb.Technique.HARMONIC | gb.Technique.VIBRATO]
    assert read_midi_pitches(result.path).technique.tolist() == expected


@pytest.mark.parametrize("rows", [ROWS, []], ids=["notes", "empty"])
@pytest.mark.parametrize("format", list_format_names())
def test_every_format_is_written(format, rows):
    (result,) = gb.assign_strings(write_pitches("a.csv", rows), format=format, out="out")
    assert result.path.exists()
    assert len(result.track.notes) == len(rows)


def test_table_is_not_written_unless_asked():
    (result,) = gb.assign_strings(gb.Notes.from_pitches(*zip(*ROWS, strict=True)), capo=3)
    assert (result.path, len(result.track.notes), list(Path().iterdir())) == (None, 4, [])


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        (["in", "bad.csv"], "bad.csv, line 2"),
        (["in", "other/a.csv"], "would both be the track 'a'"),
        (["missing"], "missing does not exist"),
        (["conditions"], "Pass each separately"),
        (["in", "--tuning", "EAD"], "EAD"),
        (["in", "--capo", -1], "--capo"),
        (["in", "--model", "harmonic"], "must be a run of fingering"),
        (["in", "--out", "in"], "already in use"),
        (["late.csv", "--format", "txt"], "Convert the times to seconds"),
    ],
)
def test_bad_input_gives_one_error_and_writes_nothing(cli, args, expected_message):
    write_pitches("in/a.csv")
    write_pitches("other/a.csv")
    write_bytes(Path("conditions/phone/record.json"), b"{}")
    write_pitches("bad.csv", [(0, 1, "high")])
    write_pitches("late.csv", [(1e7, 2e7, 60)])
    paths = set(Path().rglob("*"))
    assert expected_message in cli("assign-strings", *args, ok=False).stderr
    assert set(Path().rglob("*")) == paths


def test_record_carries_over_what_the_input_had_seen(official_dataset):
    source = write_noisy_predictions("a/b/source", official_dataset, also_seen=["other/song"])
    gb.assign_strings(source, out="out")
    expected, actual = read_record(source), read_record(Path("out"))
    assert (actual.model, actual.audio_source, actual.split) == ("source+fingering", "mic", expected.split)
    for name, fold in expected.folds.items():
        assert actual.folds[name].test == fold.test
        assert {*fold.seen, "guitarset/00_BN1-129-Eb_comp"} <= set(actual.folds[name].seen)
    before, after = gb.score(source), gb.score("out")
    assert (after.signature, after.mean["onset_pitch_f1"]) == (before.signature, before.mean["onset_pitch_f1"])
    with pytest.raises(gb.GuitarbenchError, match="do not share one record"):
        gb.assign_strings([source, write_pitches("loose.csv")])


def test_bundled_weights_cannot_be_scored_on_their_training_players(small_dataset):
    gb.assign_strings(gb.export(small_dataset, "notes", format="csv"), out="all")
    with pytest.raises(gb.GuitarbenchError, match="saw tracks that it is tested on"):
        gb.score("all", data=small_dataset)
    gb.assign_strings(sorted(Path("notes").glob("01_*.csv")), out="held-out")
    assert gb.score("held-out", data=small_dataset, partial=True).signature.leak == "no-record"


def test_each_track_gets_the_fold_that_tests_it(small_dataset):
    run = gb.train_baseline("fingering", data=small_dataset, steps=2)
    gb.assign_strings(gb.export(small_dataset, "notes", format="csv"), model=run.folder, out="out")
    assert gb.score("out", data=small_dataset).mean["onset_tab_f1"] == run.results["standard"].mean["onset_tab_f1"]
