"""Datasets from per-string MIDI."""

import json
import struct
from dataclasses import replace
from pathlib import Path

import mido
import numpy as np
import pytest

import guitarbench as gb
from guitarbench.formats.midi import parse_midi, read_midi
from guitarbench.formats.midi_writer import write_string_midi
from tests.factories import OPEN_PITCHES, format_notes_csv, make_notes, sort_by_string

NAMES = ["low_E", "A", "D", "G", "B", "high_e"]


def create_track(*notes, name=None, extra=()):
    """A track from (start, stop, pitch, channel), in quarter notes."""
    timed_messages = [(0, mido.MetaMessage("track_name", name=name))] if name else []
    for start, stop, pitch, channel in notes:
        timed_messages += [
            (time, mido.Message("note_on", note=pitch, channel=channel, velocity=v))
            for time, v in ((start, 80), (stop, 0))
        ]
    timed_messages = sorted([*timed_messages, *extra], key=lambda event: event[0])
    before = [0, *(time for time, _ in timed_messages)]
    return mido.MidiTrack(
        message.copy(time=round(480 * (time - last)))
        for (time, message), last in zip(timed_messages, before, strict=False)
    )


def save_midi(path, *tracks, ticks=480):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    mido.MidiFile(ticks_per_beat=ticks, tracks=list(tracks)).save(path)
    return path


def write_six_files(pattern, names=NAMES):
    for string, name in enumerate(names):
        save_midi(pattern.format(name), create_track((string, string + 1, OPEN_PITCHES[string] + 2, 0)))


@pytest.mark.parametrize("names", [NAMES, "123456", "654321", [f"string {n}" for n in range(6)]])
@pytest.mark.parametrize("source", ["songs", "songs/tune"])
def test_six_files(names, source):
    write_six_files("songs/tune/{}.mid", names)
    track = gb.build_dataset(from_midi=source).track("tune")
    assert (track.notes.string.tolist(), set(track.notes.fret.tolist())) == ([0, 1, 2, 3, 4, 5], {2})
    assert (track.duration, len(track.beats)) == (4, 8)


def test_songs_side_by_side_and_empty_strings():
    write_six_files("one_{}.mid")
    write_six_files("two_{}.mid", "654321")
    save_midi("two_5.mid", create_track())
    Path("two_4.mid").write_bytes(b"")
    assert {track.id: len(track.notes) for track in gb.build_dataset(from_midi=".")} == {"one": 6, "two": 4}


def test_only_an_ambiguous_order_needs_the_option(cli):
    save_midi("high.mid", create_track(*((index, index + 1, 64, index) for index in range(6))))
    assert "--strings 5-0" in cli("build-dataset", "--from-midi", ok=False).stderr
    notes = gb.build_dataset(from_midi="high.mid", strings="5-0").track("high").notes
    assert notes.fret.tolist() == [0, 5, 9, 14, 19, 24]


def test_a_pitch_below_its_string_is_named():
    write_six_files("tune/{}.mid")
    save_midi("tune/low_E.mid", create_track((2, 3, 39, 0)))
    with pytest.raises(gb.GuitarbenchError, match=r"MIDI note 39 at 1\.000 s would be fret -1 of string 0"):
        gb.build_dataset(from_midi="tune")
    assert gb.build_dataset(from_midi="tune", tuning="drop-d").track("tune").notes.fret.tolist()[:2] == [2, 1]


def test_overlapping_pitches_are_all_kept_on_their_strings():
    notes = [(0, 2, 64, 0), (1, 3, 64, 0), (0, 4, 64, 1), (4, 5, 40, 5)]
    notes = gb.build_dataset(from_midi=save_midi("a.mid", create_track(*notes))).track("a").notes
    rows = zip(notes.onset, notes.offset, notes.string, notes.fret, strict=True)
    assert sorted(rows) == [(0, 1, 5, 0), (0, 2, 4, 5), (0.5, 1.5, 5, 0), (2, 2.5, 0, 0)]


def test_tempo_and_meter_outside_the_first_track():
    changes = [
        (4, mido.MetaMessage("set_tempo", tempo=1_000_000)),
        (4, mido.MetaMessage("time_signature", numerator=3)),
    ]
    save_midi(
        "a.mid",
        create_track(),
        create_track((0, 1, 40, 0), name="low E"),
        create_track((6, 7, 64, 1), name="high e", extra=changes),
    )
    track = gb.build_dataset(from_midi="a.mid").track("a")
    np.testing.assert_allclose([*track.notes.onset, track.duration], [0, 4, 5])
    assert track.beats.position.tolist() == [1, 2, 3, 4, 1, 2, 3]
    second_bar = gb.build_dataset(from_midi="a.mid", bars="2").track("a")
    assert (second_bar.notes.onset.tolist(), second_bar.duration) == ([2], 3)


@pytest.mark.parametrize(
    ("ticks", "cause"), [(480, "ordinary MIDI export.*its own file, track or channel"), (-25 * 256 + 40, "SMPTE")]
)
def test_refusals(ticks, cause):
    save_midi("a.mid", create_track((0, 1, 48, 0), (0, 1, 52, 0), (0, 1, 55, 0)), ticks=ticks)
    with pytest.raises(gb.GuitarbenchError, match=cause):
        gb.build_dataset(from_midi="a.mid")


@pytest.mark.parametrize("names", [("Lead", "Harmony", "Bass"), ("Guitar 1", "Guitar 2", "Guitar 3")])
def test_instruments_are_not_strings(names):
    save_midi(
        "trio.mid", *(create_track((0, 1, 66 - 9 * index, 2 * index), name=name) for index, name in enumerate(names))
    )
    with pytest.raises(gb.GuitarbenchError, match="ordinary MIDI export"):
        gb.build_dataset(from_midi="trio.mid")


def encode_midi(track_data, *, extra_chunk=b""):
    header = b"MThd" + struct.pack(">IHHH", 6, 0, 1, 96)
    return header + extra_chunk + b"MTrk" + struct.pack(">I", len(track_data)) + track_data


@pytest.mark.parametrize(
    "event",
    [
        b"\xff\x59\x02\x08\x00",  # Eight sharps.
        b"\xff\x59\x02\x00\xff",  # Mode 255.
        b"\xff\x59\x00",  # An empty key signature.
        b"\xff\x54\x05\xff\xff\xff\xff\xff",  # An SMPTE offset out of range.
        b"\xff\x20\x00",  # An empty channel prefix.
        b"\xff\x60\x01\x00",  # An undefined meta event.
        b"\xff\x05\x02\x81\xff",  # Lyrics in a legacy code page.
        b"\xf0\x03\x41\xf0\x90",  # An unterminated system exclusive message.
        b"\xf4",  # An undefined system message.
    ],
)
def test_unused_events_only_advance_time(event):
    # The note-off relies on running status.
    content = encode_midi(b"\x00\x90\x30\x40" + b"\x60" + event + b"\x60\x30\x00", extra_chunk=b"XFIH\0\0\0\x01\0")
    (part,) = parse_midi(content, location="a.mid").parts
    assert (part.onset.tolist(), part.offset.tolist(), part.pitch.tolist()) == ([0], [1], [48])


def test_truncated_midi_is_refused():
    content = encode_midi(b"\x00\x90\x30\x40\x60\x30\x00")
    for length in range(1, len(content)):
        with pytest.raises(gb.GuitarbenchError, match=r"a\.mid cannot be read as MIDI"):
            parse_midi(content[:length], location="a.mid")


@pytest.mark.parametrize(
    ("complete_notes", "unclosed_onset", "expected"),
    [
        ([(2, 3, 50), (4, 5, 48), (6, 7, 48)], 0, [(0, 2), (2, 3), (4, 5), (6, 7)]),
        ([(0, 1, 48), (4, 5, 48), (6, 7, 48)], 2, [(0, 1), (2, 4), (4, 5), (6, 7)]),
        ([(0, 2, 48), (1, 3, 48), (6, 7, 48)], 4, [(0, 2), (1, 3), (4, 6), (6, 7)]),
        ([(2, 4, 48), (3, 5, 48)], 0, [(0, 2), (2, 4), (3, 5)]),
        ([(0, 4, 50)], 2, [(0, 4), (2, 4)]),
    ],
)
def test_missing_note_off_affects_only_its_note(complete_notes, unclosed_onset, expected):
    unclosed = (unclosed_onset, mido.Message("note_on", note=48))
    path = save_midi(Path("a.mid"), create_track(*((*note, 0) for note in complete_notes), extra=[unclosed]))
    (part,) = read_midi(path).parts
    assert list(zip(2 * part.onset, 2 * part.offset, strict=True)) == expected


@pytest.mark.parametrize("channels", [(0, 1, 2), (0, 2, 4), (1, 2, 3), (0, 1, 2, 3, 4)])
def test_unnamed_tracks_get_no_strings(channels):
    save_midi(
        "predictions/a.mid",
        create_track(),
        *(create_track((0, 1, OPEN_PITCHES[channel] + 3, channel)) for channel in channels),
    )
    write_six_files("labels/a/{}.mid")
    dataset = gb.build_dataset(from_midi="labels")
    with pytest.raises(gb.GuitarbenchError, match=r"a\.mid: no string information"):
        gb.build_dataset(from_midi="predictions")
    mean = gb.score("predictions", data=dataset, split="all").mean
    assert (mean["onset_tab_f1"], "onset_pitch_f1" in mean) == (None, True)


def write_ordinary_midi(layout):
    if layout == "six tracks":
        tracks = [create_track((0, 1, pitch, index)) for index, pitch in enumerate([76, 40, 60, 45, 80, 50])]
    elif layout == "numbered tracks":
        pitches = enumerate([76, 40, 60, 45, 80, 50])
        tracks = [create_track((0, 1, pitch, index), name=f"Track {index + 1}") for index, pitch in pitches]
    elif layout == "one letter":
        tracks = [create_track((0, 1, 50, 0), (1, 2, 76, 0), name="A")]
    else:
        tracks = [create_track(*((0, 1, pitch, channel) for pitch, channel in zip([45, 52, 64], layout, strict=True)))]
    save_midi("predictions/a.mid", *tracks)


@pytest.mark.parametrize("layout", ["six tracks", "numbered tracks", "one letter", (0, 2, 4), (4, 0, 2), (1, 2, 3)])
def test_monophonic_parts_of_ordinary_midi_are_scored_as_pitches(layout, read_log):
    write_six_files("labels/a/{}.mid")
    write_ordinary_midi(layout)
    mean = gb.score("predictions", data=gb.build_dataset(from_midi="labels"), split="all").mean
    assert (mean["onset_tab_f1"], "onset_pitch_f1" in mean) == (None, True)
    assert "only pitches are scored" in read_log()


@pytest.mark.parametrize("format", ["midi", "midi-single", "csv", "jams"])
def test_strings_none_scores_only_pitches(format, cli):
    write_six_files("labels/a/{}.mid")
    gb.export(gb.build_dataset(from_midi="labels", out="./data"), format=format, out="predictions")
    mean = json.loads(cli("score", "predictions", "--data=./data", "--strings=none", "--json").stdout)["mean"]
    assert (mean["onset_tab_f1"], mean["onset_pitch_f1"]) == (None, 1)


def test_command_line_accepts_the_numbering_of_seven_strings(cli):
    notes = make_notes(*((string, string + 1, string, 2) for string in range(7)))
    write_string_midi(Path("midi/a"), gb.Track("a", 8, notes, tuning=gb.Tuning((35, *OPEN_PITCHES.tolist()))))
    gb.build_dataset(from_midi="midi", out="./data")
    Path("predictions").mkdir()
    Path("predictions/a.csv").write_text(format_notes_csv(replace(notes, string=7 - notes.string)))
    assert "--strings 7-1" in cli("score", "predictions", "--data=./data", ok=False).stderr
    result = json.loads(cli("score", "predictions", "--data=./data", "--strings=7-1", "--json").stdout)
    assert result["mean"]["onset_tab_f1"] == 1


def test_merged_or_six_named_instruments_get_no_strings():
    save_midi("merged.mid", create_track((0, 1, 43, 0), (1, 2, 55, 1), (2, 3, 64, 2)))
    names = ["Bass", "Cello", "Viola", "Violin", "Oboe", "Flute"]
    save_midi(
        "sextet.mid", *(create_track((0, 1, OPEN_PITCHES[index], index), name=name) for index, name in enumerate(names))
    )
    for file_name in ("merged.mid", "sextet.mid"):
        with pytest.raises(gb.GuitarbenchError, match="no string information"):
            gb.build_dataset(from_midi=file_name)
    assert gb.build_dataset(from_midi="merged.mid", strings="0-5").track("merged").notes.fret.tolist() == [3, 10, 14]


@pytest.mark.parametrize("layout", ["songs/tune/{}.mid", "songs/tune_{}.mid", "tracks"])
@pytest.mark.parametrize(
    ("tuning", "names"),
    [
        ("38 45 50 55 59 64", "low_D A D G B high_e"),
        ("38 45 50 55 59 64", "low_E A D G B high_e"),
        ("38 45 50 55 59 64", "D2 A2 D3 G3 B3 E4"),
        ("38 45 50 55 57 62", "low_D low_A D G A high_D"),
        ("39 44 49 54 58 63", "low_Eb Ab Db Gb Bb high_Eb"),
        ("37 44 49 54 58 63", "low_C# G# C# F# A# D#"),
        ("38 43 48 53 57 62", "low_D G C F A high_d"),
    ],
)
def test_string_names_follow_the_tuning(tuning, names, layout):
    tracks = {
        name: create_track((string, string + 1, int(pitch) + string, 0), name=name)
        for string, (name, pitch) in enumerate(zip(names.split(), tuning.split(), strict=True))
    }
    if layout == "tracks":
        save_midi("songs/tune.mid", *tracks.values())
    for name, track in tracks.items() if layout != "tracks" else ():
        save_midi(layout.format(name), track)
    write_six_files("songs/other_{}.mid")
    notes = gb.build_dataset(from_midi="songs", tuning=tuning).track("tune").notes
    assert notes.string.tolist() == notes.fret.tolist() == [0, 1, 2, 3, 4, 5]


def test_names_of_another_tuning_ask_for_the_option():
    write_six_files("tune/{}.mid", ["low_D", *NAMES[1:]])
    with pytest.raises(gb.GuitarbenchError, match=r"low D do not identify the strings.*`tuning`"):
        gb.build_dataset(from_midi="tune")


@pytest.mark.parametrize("string_count", [4, 5, 6, 7, 8])
def test_export_of_any_string_count_reads_back(string_count):
    tuning = gb.Tuning((30, 35, 40, 45, 50, 55, 59, 64)[-string_count:], 1)
    # These pitches fit the strings in either direction.
    notes = make_notes(*((index, index + 1, index, 65 - pitch) for index, pitch in enumerate(tuning.open_pitches)))
    write_string_midi(Path("midi/s"), gb.Track("s", 8, notes, tuning=tuning))
    dataset = gb.build_dataset(from_midi="midi")
    assert dataset.track("s").tuning == tuning
    np.testing.assert_allclose(sort_by_string(dataset.track("s").notes), sort_by_string(notes), atol=1e-3)
    assert gb.score("midi", data=dataset, split="all").mean["onset_tab_f1"] == 1


@pytest.mark.parametrize(
    ("intervals", "expected_pitches"), [([12, 19, 0, 0, 24], [59, 64, 52, 59, 66]), (None, [59, 64, 52, 59, 54])]
)
def test_exported_harmonics_sound_right_and_keep_their_frets(intervals, expected_pitches):
    notes = make_notes(*((index, index + 1, 0, fret) for index, fret in enumerate([7, 5, 12, 19, 2])))
    technique = np.array([1, 1, 1, 0, 1]) * int(gb.Technique.HARMONIC)
    write_string_midi(Path("a"), gb.Track("a", 5, replace(notes, technique=technique, harmonic_interval=intervals)))
    assert [event.note for event in mido.MidiFile("a/low_E.mid") if event.type == "note_on"] == expected_pitches
    track = gb.build_dataset(from_midi="a").track("a")
    assert (track.notes.fret.tolist(), track.notes.technique.tolist()) == ([7, 5, 12, 19, 2], technique.tolist())
    assert track.notes.get_sounding_pitches(track.tuning).tolist() == expected_pitches


def test_default_sounding_pitch_survives_retuning():
    notes = replace(make_notes((0, 1, 0, 7)), technique=[int(gb.Technique.HARMONIC)])
    track = gb.Track("a", 1, notes, tuning=gb.Tuning(capo=2)).in_tuning()
    assert (track.notes.fret.tolist(), track.notes.get_sounding_pitches(track.tuning).tolist()) == ([9], [61])
