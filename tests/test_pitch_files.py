"""Files of notes without strings, and tunings of 4 to 8 strings."""

from pathlib import Path

import numpy as np
import pretty_midi
import pytest

import guitarbench as gb
from guitarbench.formats.notes_csv import write_notes_csv
from guitarbench.formats.registry import get_format, read_note_file
from guitarbench.music.fretboard import parse_tuning
from tests.test_export import create_technique_track
from tests.test_musicxml import read_track


def get_rows(track):
    notes = track.notes
    return np.column_stack([notes.onset, notes.offset, notes.get_sounding_pitches(track.tuning)]).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "onset,offset,pitch\n0,1,60\n0.5,2,45\n",
        "Onset (s);Offset (s);String;Fret;MIDI\n0;1;;;60\n0,5;2;;;45,0\n",
        "start_time_s,end_time_s,pitch_midi,velocity,pitch_bend\n0,1,60,80,1,1,0,-1\n0.5,2,45,70\n",
    ],
)
def test_csv_with_only_pitches(text):
    Path("a.csv").write_text(text)
    for options in ({"validate": False}, {"pitches_only": True}):
        track = read_note_file(Path("a.csv"), **options)
        assert (track.notes.has_strings, get_rows(track)) == (False, [[0, 1, 60], [0.5, 2, 45]])
    with pytest.raises(gb.GuitarbenchError, match="string"):
        read_note_file(Path("a.csv"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("onset,offset,pitch\n0,1,440\n", "line 2: .*a pitch is not a frequency"),
        ("onset,offset,pitch\n0,1,60,5\n", "line 2: it has 4 cells"),
        ("onset,offset,string,frets,pitch\n0,1,0,3,43\n", "no header naming the columns onset, offset, string, fret;"),
        ("onset,offset,string,fret,pitch\n0,1,0,3,43\n1,2,,,50\n", "line 3: the string is ''"),
    ],
)
def test_invalid_pitch_csv_is_rejected(text, cause):
    Path("a.csv").write_text(text)
    with pytest.raises(gb.GuitarbenchError, match=cause):
        read_note_file(Path("a.csv"), validate=False)


def test_fractional_pitches_survive_csv():
    write_notes_csv(Path("a.csv"), gb.Notes.from_pitches([0], [1], [60.25]), gb.Tuning())
    assert read_note_file(Path("a.csv"), validate=False).notes.measured_pitch.tolist() == [60.25]


@pytest.mark.parametrize("format", ["csv", "jams", "midi"])
def test_pitches_only_ignores_the_tuning(format):
    track = create_technique_track()
    path = get_format(format).write_track(Path(), track)
    actual = read_note_file(path, parse_tuning("bass"), pitches_only=True)
    np.testing.assert_allclose(*(sorted(np.round(get_rows(t), 3).tolist()) for t in (actual, track)))
    assert sorted(actual.notes.get_harmonic_intervals()) == sorted(track.notes.harmonic_interval)


@pytest.mark.parametrize("name", ["a.mid", "a_mic_basic_pitch.mid"])
@pytest.mark.parametrize("pitches_by_track", [[[60]], [[60, 64, 67]], [[50], [60], [70]], [[p] for p in range(50, 62)]])
def test_ordinary_midi_gives_pitches_without_drums(name, pitches_by_track):
    midi = pretty_midi.PrettyMIDI()
    for pitches in pitches_by_track:
        midi.instruments.append(instrument := pretty_midi.Instrument(4))
        instrument.notes = [pretty_midi.Note(80, pitch, 0.5, 1) for pitch in pitches]
    for has_drums in (False, True):
        if has_drums:
            midi.instruments.append(drums := pretty_midi.Instrument(0, is_drum=True))
            drums.notes = [pretty_midi.Note(80, 36, 0, 1)]
        midi.write(name)
        track = read_note_file(Path(name), validate=False)
        assert not track.notes.has_strings
        assert get_rows(track) == [[0.5, 1, pitch] for pitches in pitches_by_track for pitch in pitches]


@pytest.mark.parametrize(
    ("text", "strings"),
    [
        ("bass", (28, 33, 38, 43)),
        ("DADG", (26, 33, 38, 43)),
        ("5-string bass", (23, 28, 33, 38, 43)),
        ("EADGC", (28, 33, 38, 43, 48)),
        ("Six String Bass", (23, 28, 33, 38, 43, 48)),
        ("7-string", (35, 40, 45, 50, 55, 59, 64)),
        ("AEADGBE", (33, 40, 45, 50, 55, 59, 64)),
        ("F#BEADGBE", (30, 35, 40, 45, 50, 55, 59, 64)),
        ("G4 C4 E4 A4", (67, 60, 64, 69)),
    ],
)
def test_parse_tuning(text, strings):
    assert parse_tuning(text).strings == strings


@pytest.mark.parametrize("text", ["EAD", "C#F#BEADGBE", "EADGbe", "EADH", ""])
def test_invalid_tuning_is_rejected(text):
    with pytest.raises(gb.GuitarbenchError, match="is not a tuning"):
        parse_tuning(text)


@pytest.mark.parametrize("format", ["csv", "jams", "midi", "midi-single", "gp5", "musicxml"])
@pytest.mark.parametrize("name", ["bass", "five-string-bass", "seven-string", "eight-string"])
def test_any_string_count_round_trips(format, name):
    tuning = parse_tuning(name)
    index = np.arange(len(tuning))
    track = gb.Track("a", 8, gb.Notes(index, index + 1, index, index + 2), gb.Beats.steady(60, 2), tuning)
    if (format, len(tuning)) == ("gp5", 8):
        with pytest.raises(gb.GuitarbenchError, match="more than GP5's 7 strings"):
            get_format(format).write_track(Path(), track)
        return
    path = get_format(format).write_track(Path(), track)
    is_score = get_format(format).read_score
    actual = read_track(path) if is_score else read_note_file(path, tuning if format == "csv" else None)
    assert (actual.tuning, actual.notes.string.tolist()) == (tuning, index.tolist())
    assert get_rows(actual) == get_rows(track)
