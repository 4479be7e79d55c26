"""What a player sees in notation, and hears in a single MIDI file."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import guitarpro as gp
import mido
import numpy as np
import pretty_midi
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import guitarbench as gb
from guitarbench.formats.ascii_tab import format_tab
from guitarbench.formats.registry import get_format, list_format_names, read_note_file
from guitarbench.music.notation import notate_track
from guitarbench.music.notes import Contours
from guitarbench.music.symbols import parse_chord, parse_key
from guitarbench.music.track import Span
from tests.test_export import create_technique_track
from tests.test_musicxml import read_track


def create_track(*rows, meter=(4, 4), **columns):
    notes = gb.Notes(*np.array(rows, float).reshape(-1, 4).T, **columns)
    return gb.Track("a", 8, notes, gb.Beats.steady(60, 2, per_bar=meter[0], unit=meter[1]), tempo=60)


def get_rhythm(track):
    score = notate_track(track, simplify=True)
    return [(beat.duration, len(beat.notes)) for bar in score.bars for beat in bar.beats]


def test_ascii_tab_shows_techniques():
    lines = format_tab(create_technique_track()).splitlines()
    assert "D|-5----6b8----5/h----6----|-5----<5>----x----6----|-5----6~---" in lines[6]
    assert "7b9~/----|-----9p---" in lines[5]
    assert lines[9].index("PM") == lines[6].index("|-5----<5>") + 2
    assert [text for text in ("(2h)4", "[2]", "x dead note") if text not in "\n".join(lines)] == []


def test_chords_and_key_are_printed():
    import music21

    chords = Span(0, 2.05, "D#:maj"), Span(2.05, 3, "C:min7/b3"), Span(3, 4, "C:min7/b3"), Span(4, 8, "N")
    track = create_track(*((index, index + 1, 1, 6) for index in range(4)))
    track = replace(track, chords={"performed": chords}, keys=(Span(0, 8, "Eb:major"),))
    heading, _, _, chord_row, *rows = format_tab(track).splitlines()
    assert (heading.split(", ")[-1], chord_row.split()) == ("key Eb major", ["Eb", "Cm7/Eb"])
    assert [rows[4][chord_row.index(name)] for name in chord_row.split()] == ["6", "6"]
    measure = gp.parse(get_format("gp5").write_track(Path(), track)).tracks[0].measures[0]
    assert [beat.text for beat in measure.voices[0].beats] == ["Eb", None, "Cm7/Eb", None]
    assert measure.keySignature is gp.KeySignature.EMajorFlat
    score = music21.converter.parse(get_format("musicxml").write_track(Path(), track), forceSource=True).flatten()
    assert [(chord.offset, chord.figure) for chord in score[music21.harmony.ChordSymbol]] == [(0, "E-"), (2, "Cm7/E-")]
    assert score[music21.key.KeySignature][0].sharps == -3


@pytest.mark.parametrize(
    ("key", "chord", "expected"),
    [("F#:minor", "Db:7", "F# minor C#7"), ("C#:major", "F#:hdim7/5", "Db major Gbm7b5/Db"), ("A", "E", "A major E")],
)
def test_symbols_use_the_accidentals_of_the_key(key, chord, expected):
    assert f"{parse_key(key).name} {parse_chord(chord, parse_key(key)).name}" == expected


def test_notes_of_a_stroke_end_together():
    track = create_track((0, 0.4, 0, 3), (0, 0.9, 1, 2), (1, 1.5, 0, 3), (1, 1.3, 1, 2))
    assert get_rhythm(track) == [(48, 2), (24, 2), (24, 0), (96, 0)]


def test_overlapping_notes_are_marked_let_ring_instead_of_tied():
    track = create_track((0, 4, 0, 0), (1, 4, 1, 2), (2, 4, 2, 2))
    assert get_rhythm(track) == [(48, 1), (48, 1), (96, 1)]
    notes = read_track(get_format("musicxml").write_track(Path(), track, simplify=True)).notes
    assert notes.has(gb.Technique.LET_RING).tolist() == [True, True, False]


def test_nearby_ringing_notes_share_one_let_ring_line():
    track = create_track((0, 3, 0, 0), (1, 2, 1, 2), (2, 4, 2, 2), (3, 4, 3, 2), (5, 7, 0, 0), (6, 7, 1, 2))
    notes = read_track(get_format("musicxml").write_track(Path(), track, simplify=True)).notes
    assert notes.has(gb.Technique.LET_RING).tolist() == [True, True, True, False, True, False]


def create_played_track(phases):
    """Return a legato melody with a note at each of `phases` in every beat, timed with errors of up to 0.015 beats."""
    onsets = (np.arange(8)[:, None] + phases).ravel() + np.random.default_rng(0).uniform(0, 0.015, 8 * len(phases))
    return create_track(*((onset, offset, 2, 5) for onset, offset in pairwise([*onsets, 8])))


@pytest.mark.parametrize(
    ("phases", "durations", "has_swing"),
    [
        ([0, 0.65], [24, 24], True),
        ([0, 0.5], [24, 24], False),
        ([0, 0.75], [36, 12], False),
        ([0, 0.33, 0.66], [16] * 3, False),
    ],
)
def test_only_swung_eighths_are_written_straight_and_marked(phases, durations, has_swing):
    track = create_played_track(phases)
    assert [duration for duration, _ in get_rhythm(track)] == 8 * durations
    headers = gp.parse(get_format("gp5").write_track(Path(), track, simplify=True)).measureHeaders
    assert [header.tripletFeel is gp.TripletFeel.eighth for header in headers] == [has_swing] * 2
    assert ("<swing>" in get_format("musicxml").write_track(Path(), track, simplify=True).read_text()) == has_swing
    assert ("with swing" in format_tab(track)) == has_swing


def test_uneven_triplet_among_swung_eighths_is_written_as_a_triplet():
    onsets = np.sort([*create_played_track([0, 0.7]).notes.onset, 7.28])
    track = create_track(*((onset, offset, 2, 5) for onset, offset in pairwise([*onsets, 8])))
    assert get_rhythm(track) == [(24, 1)] * 14 + [(16, 1)] * 3


def test_late_eighth_is_not_written_as_a_sixteenth():
    track = create_played_track([0, 0.5])
    onset = track.notes.onset + 0.15 * (np.arange(16) == 5)
    assert get_rhythm(replace(track, notes=replace(track.notes, onset=onset))) == [(24, 1)] * 16


def test_short_bar_with_an_irregular_beat_has_no_tempo_mark():
    times = np.arange(13) + 0.4 * (np.arange(13) > 4)
    beats = gb.Beats(times, [1, 2, 3, 4, 1, 1, 2, 3, 4, 1, 2, 3, 4], [4] * 13, [4] * 13)
    score = notate_track(replace(create_track((0, 13, 0, 0)), duration=14, beats=beats), simplify=True)
    assert [beat.tempo for bar in score.bars for beat in bar.beats if beat.tempo] == [60]


def test_compound_meter_is_grouped_in_dotted_quarters():
    assert get_rhythm(create_track((0, 4, 0, 0), meter=(6, 8))) == [(72, 1), (24, 1), (48, 0)]


def test_bend_size_is_written():
    track = create_track((0, 1, 3, 7), technique=[gb.Technique.BEND], bend=[1.1])
    assert "7b8" in format_tab(track)
    assert "<bend-alter>1</bend-alter>" in get_format("musicxml").write_track(Path(), track).read_text()
    song = gp.parse(get_format("gp5").write_track(Path(), track))
    assert song.tracks[0].measures[0].voices[0].beats[0].notes[0].effect.bend.value == 50


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.floats(0, 6), st.floats(0, 3), st.integers(0, 2), st.integers(0, 24), st.integers(0, 1023)),
        min_size=1,
        max_size=25,
    ),
    st.sampled_from([(4, 4), (6, 8), (3, 16), (2, 2)]),
    st.floats(0, 3),
    st.booleans(),
)
def test_notation_keeps_every_note(rows, meter, lead_in, simplify):
    positions = [(onset, onset + length, string, fret) for onset, length, string, fret, _ in rows]
    track = create_track(*positions, meter=meter, technique=[row[-1] for row in rows])
    track = replace(track, beats=replace(track.beats, time=track.beats.time + lead_in))
    assert format_tab(track).startswith("a: ")
    for format in ("gp5", "musicxml"):
        notes = read_track(get_format(format).write_track(Path(), track, simplify=simplify)).notes
        assert sorted(zip(notes.string, notes.fret, strict=True)) == sorted(row[2:4] for row in rows)


@pytest.mark.parametrize("format", list_format_names())
def test_track_without_notes_or_beats_is_written(format):
    assert get_format(format).write_track(Path(), replace(create_track(), beats=None), simplify=True).exists()


def get_bends(instrument, bend_range):
    return np.array([(bend.time, bend.pitch * bend_range / 8192) for bend in instrument.pitch_bends])


@pytest.mark.parametrize(("peak", "bend_range"), [(1, 2), (3, 12)])
def test_single_midi_has_channels_velocities_and_bends(peak, bend_range):
    rows = (0, 1.5, 3, 7), (1, 2, 3, 5), (1, 2, 0, 0)
    track = create_track(*rows, technique=[gb.Technique.BEND, 0, 0], bend=[peak, 0, 0], velocity=[100, 60, 30])
    path = get_format("midi-single").write_track(Path(), track)
    messages = list(mido.MidiFile(path))
    notes = sorted((item.channel, item.note, item.velocity) for item in messages if item.type == "note_on")
    assert notes == [(2, 60, 60), (2, 62, 100), (5, 40, 30)]
    assert {item.value for item in messages if item.is_cc(6)} == {bend_range}
    bent, plain = pretty_midi.PrettyMIDI(str(path)).instruments
    assert (bent.notes[0].end, plain.pitch_bends) == (1, [])
    np.testing.assert_allclose(get_bends(bent, bend_range)[-2:], [(0.15, peak), (1, 0)], atol=0.002)
    actual = read_note_file(path).notes
    assert (actual.string.tolist(), actual.fret.tolist()) == ([3, 0, 3], [7, 0, 5])


def test_single_midi_follows_measured_contours():
    contours = Contours([0.25, 0.5], [0, 0], 110 * 2 ** (np.array([0.5, -0.25]) / 12), [0, 0])
    path = get_format("midi-single").write_track(Path(), replace(create_track((0, 1, 0, 5)), contours=contours))
    (instrument,) = pretty_midi.PrettyMIDI(str(path)).instruments
    np.testing.assert_allclose(get_bends(instrument, 2), [(0.25, 0.5), (0.5, -0.25)], atol=0.002)
