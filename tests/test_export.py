"""Round trips through each format of notes."""

import json
from dataclasses import replace
from pathlib import Path

import guitarpro as gp
import jams
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import guitarbench as gb
from guitarbench.formats.guitarpro.writer import write_gp5
from guitarbench.formats.jams import parse_jams
from guitarbench.formats.registry import Format, get_format, list_format_names, read_note_file
from guitarbench.music.notation import notate_track
from tests.factories import make_notes, sort_by_string
from tests.test_guitarpro import read_take


@pytest.fixture(scope="module")
def corpus(shared, tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpus") / "data"
    with pytest.raises(gb.GuitarbenchError, match="11 takes failed"):
        gb.build_dataset(from_gp=shared / "guitarpro" / "files", out=directory, sustain="written")
    return gb.open_dataset(directory)


def sample_tracks(dataset, step):
    return [dataset.track(name).corrected() for name in dataset.ids[::step]]


def write_all(tracks, format):
    for track in tracks:
        get_format(format).write_track(Path(format), track)
    return format


def test_jams_is_valid_and_complete(real_guitarset, corpus):
    for track in [*sample_tracks(real_guitarset, 120), *sample_tracks(corpus, 25)]:
        path = Path(write_all([track], "jams"), f"{track.id}.jams")
        assert (
            jams.load(str(path), validate=True).search(namespace="note_midi")[5].annotation_metadata.data_source == "5"
        )
        restored = parse_jams(path.read_bytes(), track_id=track.id, location="", tuning=track.tuning)
        np.testing.assert_allclose(sort_by_string(restored.notes), sort_by_string(track.notes), atol=1e-9)
        np.testing.assert_array_equal(restored.beats.time, track.beats.time)
        assert (restored.tempo, len(restored.contours or ()), len(restored.chords)) == (
            track.tempo,
            len(track.contours or ()),
            len(track.chords),
        )


def test_midi_round_trip(real_guitarset, corpus):
    tracks = [*sample_tracks(real_guitarset, 30), *sample_tracks(corpus, 3)]
    restored = gb.build_dataset(from_midi=write_all(tracks, "midi"))
    for track in tracks:
        np.testing.assert_allclose(
            sort_by_string(restored.track(track.id).notes), sort_by_string(track.notes), atol=1e-3, err_msg=track.id
        )
        assert restored.track(track.id).tuning == track.tuning


def test_gp5_round_trip(real_guitarset, corpus):
    tracks = [*sample_tracks(real_guitarset, 30), *sample_tracks(corpus, 3)]
    restored = gb.build_dataset(from_gp=write_all(tracks, "gp5"))
    for track in tracks:
        actual, expected = sort_by_string(restored.track(track.id).notes), sort_by_string(track.notes)
        np.testing.assert_array_equal(actual[2:], expected[2:], track.id)
        assert restored.track(track.id).tuning == track.tuning
        thirty_second = (np.diff(track.beats.time) * track.beats.unit[:-1] / 32).max()
        # A note that immediately follows another on its string is delayed.
        is_delayed = (np.diff(actual[0], prepend=-1) < 1.4 * thirty_second) & (np.diff(actual[2], prepend=-1) == 0)
        assert np.abs(actual[0] - expected[0])[~is_delayed].max() <= 0.67 * thirty_second + 0.005, track.id


def test_gp5_is_exact_on_its_grid():
    notes = make_notes((0, 1 / 3, 0, 3), (1 / 3, 2 / 3, 1, 0), (2 / 3, 4.125, 2, 30), (1.25, 1.375, 0, 1))
    write_gp5(Path("a.gp5"), gb.Track("曲", 6, notes, gb.Beats.steady(60, 2, per_bar=3), gb.Tuning(capo=4)))
    restored = read_take("a.gp5").track
    np.testing.assert_allclose(sort_by_string(restored.notes), sort_by_string(notes))
    assert (restored.tempo, restored.tuning.capo, restored.beats.per_bar[0]) == (60, 4, 3)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.floats(0, 6), st.floats(0, 3), st.integers(0, 2), st.integers(0, 24)), min_size=1, max_size=30
    ),
    st.floats(40, 250),
    st.sampled_from([(4, 4), (7, 8), (3, 16), (2, 2)]),
    st.floats(0, 3),
)
def test_gp5_keeps_every_note(rows, tempo, meter, lead_in):
    notes = make_notes(*((onset, onset + length, string, fret) for onset, length, string, fret in rows)).sort_rows()
    beats = gb.Beats.steady(tempo, 2, per_bar=meter[0], unit=meter[1])
    write_gp5(Path("a.gp5"), gb.Track("a", 9, notes, replace(beats, time=beats.time + lead_in)))
    written = read_take("a.gp5")
    np.testing.assert_array_equal(sort_by_string(written.track.notes)[2:], sort_by_string(notes)[2:])
    assert not written.notices


def test_failed_export_leaves_nothing(small_dataset, monkeypatch):
    def write_and_fail(self, directory, track, **options):
        (directory / track.id).touch()
        raise gb.GuitarbenchError("full")

    monkeypatch.setattr(Format, "write_track", write_and_fail)
    with pytest.raises(gb.GuitarbenchError, match="full"):
        gb.export(small_dataset, "out", format="csv")
    assert not Path("out").exists()


def create_technique_track():
    """Every technique alone, some on notes tied across a barline, and harmonics of three types."""
    flags = gb.Technique
    rows = [
        (0.5 * index, 0.5 * index + 0.5, 2, 5 + index % 2, flag, 24 * (flag == flags.HARMONIC))
        for index, flag in enumerate([0, *(flag for flag in flags if flag != flags.GRACE)])
    ]
    rows += [
        (5.5, 6.5, 3, 7, flags.BEND | flags.VIBRATO | flags.SLIDE, 0),
        (6.5, 8.5, 3, 9, flags.PALM_MUTE, 0),
        (8.5, 9, 3, 7, flags.HAMMER_ON, 0),
        (8.9375, 9, 3, 2, flags.GRACE, 0),
        (9, 9.5, 3, 4, flags.HAMMER_ON, 0),
        (9.5, 10, 0, 7, flags.HARMONIC, 12),
        (9.5, 10, 1, 5, flags.HARMONIC, 19),
        (9.5, 10, 4, 2, flags.HARMONIC, 19),
    ]
    rows[5] = (*rows[5][:3], 5, flags.HARMONIC, 19)
    *columns, technique, intervals = np.array(rows).T
    notes = gb.Notes(*columns, technique=technique, harmonic_interval=intervals).sort_rows()
    return gb.Track("riff", 10, notes, gb.Beats.steady(120, 5), gb.Tuning(capo=2), tempo=120)


@pytest.mark.parametrize("format", ["csv", "jams", "gp5", "musicxml"])
def test_techniques_survive_round_trip(format):
    track = create_technique_track()
    path = get_format(format).write_track(Path(), track)
    is_score = get_format(format).read_score
    notes = (read_take(path, sustain="written").track if is_score else read_note_file(path, track.tuning)).notes
    np.testing.assert_allclose(sort_by_string(notes), sort_by_string(track.notes))
    assert notes.technique.tolist() == track.notes.technique.tolist()
    assert notes.get_sounding_pitches(track.tuning).tolist() == track.notes.get_sounding_pitches(track.tuning).tolist()


def test_pyguitarpro_reads_gp5_effects():
    song = gp.parse(get_format("gp5").write_track(Path(), create_technique_track()))
    (guitar,) = song.tracks
    assert (song.title, song.tempo, guitar.offset, guitar.strings[5].value) == ("riff", 120, 2, 40)
    notes = [note for measure in guitar.measures for beat in measure.voices[0].beats for note in beat.notes]
    assert [point.value for point in notes[1].effect.bend.points] == [0, 4, 4]
    assert notes[2].effect.slides == [gp.SlideType.shiftSlideTo]
    assert (notes[2].effect.hammer, notes[4].effect.palmMute, notes[6].type) == (True, True, gp.NoteType.dead)
    assert (notes[7].effect.letRing, notes[8].effect.staccato, notes[9].effect.vibrato) == (True, True, True)
    assert (notes[-4].effect.grace.fret, notes[-4].effect.grace.transition) == (2, gp.GraceEffectTransition.hammer)
    assert (str(notes[-3].effect.harmonic.pitch), notes[-1].effect.harmonic.type) == ("G#", 1)


@pytest.mark.parametrize("format", list_format_names())
def test_format_lists_the_paths_that_it_writes(format):
    get_format(format).write_track(Path("out"), create_technique_track())
    paths = [path.relative_to("out").as_posix() for path in Path("out").rglob("*.*")]
    assert sorted(paths) == sorted(get_format(format).list_paths("riff", 6))


def test_csv_accepts_technique_names_as_people_type_them():
    cells = ["Palm Mute, BEND", "pull-off", "", "harmonic"]
    rows = "".join(f"{index};{index + 1};0;7;;{cell}\n" for index, cell in enumerate(cells))
    Path("a.csv").write_text(f"onset;offset;string;fret;sounding_pitch;Technique\n{rows}")
    notes = read_note_file(Path("a.csv")).notes
    assert (notes.technique.tolist(), notes.get_sounding_pitches(gb.Tuning())[3]) == ([9, 4, 0, 16], 59)


@pytest.mark.parametrize(
    ("cells", "cause"), [("47,tapping", "'tapping' is not a technique"), ("40,harmonic", "the sounding_pitch 40")]
)
def test_csv_rejects_invalid_technique_cells(cells, cause):
    Path("a.csv").write_text(f"onset,offset,string,fret,sounding_pitch,technique\n0,1,0,7,{cells}\n")
    with pytest.raises(gb.GuitarbenchError, match=rf"a\.csv, line 2: {cause}"):
        read_note_file(Path("a.csv"))


def test_jams_techniques_are_ignored_after_a_note_is_removed():
    path = get_format("jams").write_track(Path(), create_technique_track())
    document = json.loads(path.read_text())
    del document["annotations"][5]["data"][0]
    path.write_text(json.dumps(document))
    assert read_note_file(path).notes.technique is None


def get_note_starts(score):
    return [note.start for bar in score.bars for beat in bar.beats for note in beat.notes if note.start == beat.start]


def test_simplified_score_has_chords_and_keeps_fast_runs():
    strum = [(0.52 + 0.015 * string, 0.95, string, 0) for string in range(6)]
    run = [(1 + index / 16, 1 + (index + 1) / 16, 5, index) for index in range(8)]
    track = gb.Track("a", 2, make_notes(*strum, *run), gb.Beats.steady(120, 1))
    assert get_note_starts(notate_track(track, simplify=True)) == [48] * 6 + list(range(96, 144, 6))
