"""Guitar Pro and MIDI files from bug reports, read through the commands."""

import csv
from pathlib import Path

import numpy as np
import pytest

import guitarbench as gb


def read_rows(path, pitch_column):
    columns = ("onset", "offset", "string", "fret", pitch_column)
    return sorted([float(row[name]) for name in columns] for row in csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize(
    ("file_name", "options", "expected_name"),
    [
        ("gpx-grand-staff/riff.gpx", ["--track", 3], "expected.csv"),
        ("gpx-grand-staff/riff.gpx", ["--track", 2], "expected-track-2.csv"),
        ("gp5-negative-capo/riff.gp5", [], "expected.csv"),
        ("gp8-fractional-drum-string/riff.gp", [], "expected.csv"),
        ("midi-key-signature/riff.mid", [], "expected.csv"),
        ("midi-key-signature/riff-mode-255.mid", [], "expected.csv"),
        ("gp5-key-signature/riff.gp5", [], "expected.csv"),
        ("gp5-key-signature/riff-12-sharps.gp5", [], "expected.csv"),
        ("gp3-note-without-fret/riff.gp3", [], "expected.csv"),
        ("synth-track-as-guitar/six-string.gp5", [], "expected.csv"),
        ("midi-missing-note-off/riff.mid", [], "expected.csv"),
    ],
)
def test_reported_file_gives_expected_notes(shared, cli, file_name, options, expected_name):
    path = shared / "reported" / file_name
    cli("build-dataset", "--from-midi" if path.suffix == ".mid" else "--from-gp", path, *options, "--out", "./dataset")
    cli("export", "./dataset", "--format", "csv", "--out", "notes")
    actual = read_rows(Path("notes", f"{path.stem}.csv"), "pitch")
    np.testing.assert_allclose(actual, read_rows(path.with_name(expected_name), "midi"), rtol=0, atol=0.002)


@pytest.mark.parametrize(
    ("file_name", "phrases"),
    [
        ("gp-locked-message/riff.gp", ["locked with a password", "save an unlocked copy"]),
        ("midi-multitrack-no-strings/predictions/riff.mid", ["no string information"]),
    ],
)
def test_reported_file_is_refused_with_its_cause(shared, cli, file_name, phrases):
    path = shared / "reported" / file_name
    option = "--from-midi" if path.suffix == ".mid" else "--from-gp"
    message = cli("build-dataset", option, path, "--out", "./dataset", ok=False).stderr
    assert [phrase for phrase in [path.name, *phrases] if phrase not in message] == []


def test_reported_seven_string_guitar_is_selected_unless_track_selects_the_synthesizer(shared, cli):
    path = shared / "reported/synth-track-as-guitar/seven-string.gp5"
    cli("build-dataset", "--from-gp", path, "--out", "./dataset")
    assert [len(track.tuning) for track in gb.open_dataset("./dataset")] == [7]
    cli("build-dataset", "--from-gp", path, "--track", 2, "--out", "./dataset")
    cli("export", "./dataset", "--format", "csv", "--out", "notes")
    assert len(read_rows(Path("notes/seven-string.csv"), "pitch")) == 16


def test_reported_multitrack_midi_scores_only_pitch(shared, cli):
    directory = shared / "reported/midi-multitrack-no-strings"
    cli("build-dataset", "--from-midi", directory / "labels/riff.mid", "--out", "./dataset")
    result = cli("score", directory / "predictions", "--data", "./dataset", "--split", "all")
    assert "1 MIDI file without string information" in result.stderr
    assert ("onset pitch F1" in result.stdout, "onset tab P" in result.stdout) == (True, False)
