"""Reading and writing MusicXML, against music21 as an independent reader."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import guitarbench as gb
from guitarbench.formats.registry import get_format, read_score
from guitarbench.music.bar_order import get_playback_order
from guitarbench.music.playback import play_score
from tests.test_export import create_technique_track

OPEN_STRINGS = ("E2", "A2", "D3", "G3", "B3", "E4")
STEPS = ["C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B"]
DOCTYPE = '<!DOCTYPE score-partwise PUBLIC "-//Recordare//DTD MusicXML 3.1 Partwise//EN" "partwise.dtd">'


def format_note(string, fret, duration=12, *, head="", marks="", technical="", staff=1, voice=1, shift=0):
    """A note in standard tuning, where a quarter note lasts 12. Staff 1 of a two-staff part has no frets."""
    pitch = gb.Tuning().strings[string] + fret + shift
    step = STEPS[pitch % 12]
    pitch = f"<pitch><step>{step[0]}</step><alter>{len(step) - 1}</alter><octave>{pitch // 12 - 1}</octave></pitch>"
    ties = "".join(f'<tie type="{name}"/>' for name in ("stop", "start") if f'<tied type="{name}"' in marks)
    position = f"<string>{6 - string}</string><fret>{fret}</fret>"
    return (
        f"<note>{head}{pitch}{f'<duration>{duration}</duration>' if duration else ''}{ties}<voice>{voice}</voice>"
        f"<staff>{staff}</staff><notations>{marks}<technical>{technical}{position}</technical></notations></note>\n"
    )


def format_score(*bars, details="", attributes="<clef><sign>TAB</sign></clef>", open_strings=OPEN_STRINGS):
    tuning = "".join(
        f'<staff-tuning line="{line}"><tuning-step>{step}</tuning-step><tuning-octave>{octave}</tuning-octave>'
        "</staff-tuning>"
        for line, (step, octave) in enumerate(open_strings, 1)
    )
    first = (
        "<attributes><divisions>12</divisions><time><beats>2</beats><beat-type>4</beat-type></time>"
        f"{attributes}<staff-details>{tuning}{details}</staff-details></attributes>"
    )
    measures = "".join(
        f'<measure number="{number}">{first if number == 1 else ""}{bar}</measure>\n'
        for number, bar in enumerate(bars, 1)
    )
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n{DOCTYPE}\n<score-partwise version="3.1"><part-list>'
        f'<score-part id="P1"><part-name>Guitar</part-name></score-part></part-list>\n'
        f'<part id="P1">{measures}</part></score-partwise>'
    )


def format_direction(words="", sound="", extra=""):
    content = f"<direction-type><words>{words}</words></direction-type><direction-type>{extra}</direction-type>"
    return f"<direction>{content}<sound {sound}/></direction>"


def read_track(source):
    path = source if isinstance(source, Path) else Path("a.musicxml")
    if path is not source:
        path.write_text(source)
    score = read_score(path)
    part = score.parts[0]
    return play_score("a", score.bars, part.read_bars(), get_playback_order(score.bars), part.tuning)


def get_rows(track):
    """Sorted (onset, offset, pitch of the fret), without grace notes."""
    notes = track.notes[~track.notes.has(gb.Technique.GRACE)]
    columns = notes.onset, notes.offset, track.tuning.get_pitch(notes.string, notes.fret)
    return sorted(np.column_stack(columns).round(6).tolist())


def read_rows_with_music21(path):
    import music21

    part = music21.converter.parse(path, forceSource=True).parts[-1].expandRepeats()
    rows, open_ties = [], {}
    for item in sorted(part.flatten().secondsMap, key=lambda item: item["offsetSeconds"]):
        if isinstance(element := item["element"], music21.note.NotRest) and not element.duration.isGrace:
            for note in element.notes if element.isChord else [element]:
                if note.tie and note.tie.type != "start":
                    open_ties[note.pitch.midi][1] = item["endTimeSeconds"]
                else:
                    rows.append([item["offsetSeconds"], item["endTimeSeconds"], note.pitch.midi])
                    open_ties[note.pitch.midi] = rows[-1]
    return sorted(np.round(rows, 6).tolist())


START_TIE, STOP_TIE = '<tied type="start"/>', '<tied type="stop"/>'
REPEAT = '<barline location="right"><ending number="1" type="stop"/><repeat direction="backward"/></barline>'
PIECE = format_score(
    format_direction(sound='tempo="60"') + format_note(0, 3, 6),
    '<barline location="left"><repeat direction="forward"/></barline>'
    + format_note(4, 2, 0, head="<grace/>")
    + "".join(format_note(4, fret, 4) for fret in (3, 5, 6))
    + format_note(5, 0)
    + format_note(3, 2, head="<chord/>")
    + "<backup><duration>24</duration></backup><forward><duration>6</duration></forward>"
    + format_note(0, 1, 18, voice=2),
    '<barline location="left"><ending number="1" type="start"/></barline>' + format_note(1, 7, 24) + REPEAT,
    '<barline location="left"><ending number="2" type="start"/></barline>'
    + format_note(2, 9, 24, marks=START_TIE)
    + '<barline><ending number="2" type="discontinue"/></barline>',
    format_note(2, 9, marks=STOP_TIE) + format_direction(sound='tempo="120"') + format_note(2, 1),
)


def test_reader_agrees_with_music21():
    track = read_track(PIECE)
    assert get_rows(track) == read_rows_with_music21("a.musicxml")
    assert (len(track.notes), track.duration, track.beats.position[:2].tolist()) == (18, 10, [4, 1])
    assert track.notes.onset[track.notes.has(gb.Technique.GRACE)].tolist() == [0.375, 4.375]


@pytest.mark.parametrize("simplify", [False, True])
def test_music21_reads_the_written_notes(simplify):
    import music21

    track = create_technique_track()
    triplet = gb.Notes([0, 1 / 6, 1 / 3], [1 / 6, 1 / 3, 0.5], [5] * 3, [1, 2, 3], None, [0] * 3, [0] * 3)
    columns = {name: np.append(values, getattr(triplet, name)) for name, values in track.notes.to_dict().items()}
    track = replace(track, id="R&B <1>", notes=gb.Notes(**columns).sort_rows())
    path = get_format("musicxml").write_track(Path(), track, simplify=simplify)
    assert read_rows_with_music21(path) == get_rows(read_track(path))
    assert simplify or get_rows(read_track(path)) == get_rows(track)
    score = music21.converter.parse(path, forceSource=True)
    assert score.metadata.bestTitle == "R&B <1>"
    marks = {type(mark).__name__ for note in score.flatten().notes for mark in note.articulations}
    assert {"FretBend", "StringHarmonic", "Staccato", "StringIndication", "FretIndication"} <= marks
    assert {type(spanner).__name__ for spanner in score.flatten().spanners} >= {"Glissando", "Slur"}


def test_notation_staff_adds_techniques_but_no_notes():
    bar = format_note(1, 2, 24, marks="<articulations><staccato/></articulations>")
    bar += "<backup><duration>24</duration></backup>" + format_note(1, 2, 24, staff=2, voice=5)
    clefs = '<staves>2</staves><clef number="1"><sign>G</sign></clef><clef number="2"><sign>TAB</sign></clef>'
    notes = read_track(format_score(bar, attributes=clefs)).notes
    assert (notes.fret.tolist(), notes.technique.tolist()) == ([2], [gb.Technique.STACCATO])


def test_tie_into_another_voice_and_string():
    bars = format_note(4, 5, 24, marks=START_TIE), format_note(5, 0, 24, marks=STOP_TIE, voice=2)
    assert get_rows(read_track(format_score(*bars))) == [[0, 2, 64]]


@pytest.mark.parametrize(
    ("directions", "expected_order"),
    [
        ({1: ("Fine", ""), 3: ("D.C. al Fine", "")}, [0, 1, 2, 3, 0, 1]),
        ({1: ("", 'fine="yes"'), 3: ("", 'dacapo="yes"')}, [0, 1, 2, 3, 0, 1]),
        (
            {0: ("", 'segno="s"'), 1: ("", 'tocoda="c"'), 2: ("", 'dalsegno="s"'), 3: ("", 'coda="c"')},
            [0, 1, 2, 0, 1, 3],
        ),
        (
            {1: ("", "", "<segno/>"), 2: ("To Coda", ""), 3: ("D.S. al Coda", ""), 4: ("", "", "<coda/>")},
            [0, 1, 2, 3, 1, 2, 4],
        ),
    ],
)
def test_jumps(directions, expected_order):
    bars = [
        format_note(0, fret, 24) + format_direction(*directions.get(fret, ())) for fret in range(max(directions) + 1)
    ]
    assert read_track(format_score(*bars)).notes.fret.tolist() == expected_order


@pytest.mark.parametrize(
    ("options", "text", "shift", "expected"),
    [
        ({"details": "<capo>2</capo>"}, "", 2, gb.Tuning(capo=2)),
        ({"details": "<capo>2</capo>"}, "", 0, gb.Tuning(capo=2)),
        ({}, "Capo. fret 3", 0, gb.Tuning(capo=3)),
        ({}, "", 4, gb.Tuning(capo=4)),
        ({}, "", 12, gb.Tuning()),
        ({"open_strings": ()}, "", -1, gb.Tuning().transpose_strings(-1)),
    ],
)
def test_tuning_and_capo(options, text, shift, expected):
    bar = format_direction(text) + "".join(format_note(string, 2, 4, shift=shift) for string in range(6))
    assert read_track(format_score(bar, **options)).tuning == expected


def test_technique_text_applies_under_its_line():
    start, stop = (
        format_direction("P.M.", extra='<dashes type="start"/>'),
        format_direction(extra='<dashes type="stop"/>'),
    )
    bars = format_note(0, 0) + start + format_note(0, 1), format_note(0, 2) + stop + format_note(0, 3)
    last_bar = format_direction("let ring") + format_note(0, 4) + format_note(0, 5, technical="<harmonic/>")
    track = read_track(format_score(*bars, last_bar))
    names = [" ".join(gb.Technique(flags).get_names()) for flags in track.notes.technique.tolist()]
    assert names == ["", "palm_mute", "palm_mute", "", "let_ring", "harmonic"]
    assert track.notes.get_sounding_pitches(track.tuning)[-1] == 64


def write_mxl(content, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile("a.mxl", "w", method) as archive:
        container = '<container><rootfiles><rootfile full-path="s/a.xml"/></rootfiles></container>'
        archive.writestr("META-INF/container.xml", container)
        archive.writestr("s/a.xml", content)
    return Path("a.mxl")


def test_compressed_utf16_file():
    path = write_mxl(PIECE.replace("UTF-8", "UTF-16").encode("utf-16"))
    assert get_rows(read_track(path)) == get_rows(read_track(PIECE))


ENTITIES = '<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><score-partwise>&c;</score-partwise>'


@pytest.mark.parametrize(
    ("create_source", "cause"),
    [
        (lambda: ENTITIES, "DOCTYPE contains declarations"),
        (lambda: write_mxl(ENTITIES.encode("utf-16")), "DOCTYPE contains declarations"),
        (lambda: write_mxl(bytes(50_000_001)), "over the limit of 50,000,000"),
        (lambda: write_mxl(PIECE, zipfile.ZIP_BZIP2), "not compressed with deflate"),
        (lambda: write_mxl("<a>" * 3_000_001), "over the limit of 3,000,000 XML tags"),
        (lambda: "<score-timewise/>", "<score-timewise>, not <score-partwise>"),
        (lambda: PIECE[:900], r"not valid MusicXML .*line \d"),
        (lambda: PIECE.replace("<duration>18<", "<duration>x<"), "part P1, bar 2"),
        (lambda: PIECE.replace("<fret>7<", "<fret>7.5<"), "bar 3 has a note on string '5', fret '7.5'"),
        (lambda: PIECE.replace("<fret>7</fret>", ""), "1 of 12 notes have no string or no fret"),
        (lambda: PIECE.replace("fret>", "finger>"), "Add a tablature staff"),
        (lambda: format_score(format_note(0, 0) + format_direction("D.S.")), "bar 1 has a D.S., but no bar"),
    ],
)
def test_invalid_or_oversized_file_is_rejected(create_source, cause):
    with pytest.raises(gb.GuitarbenchError, match=cause):
        read_track(create_source())


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_fuzzed_values_are_read_or_rejected(data):
    tokens = re.split(r'(?<=[>"])([^<>"=\n]+)(?=[<"])', PIECE)
    values = st.sampled_from(["", "-1", "0", "x", "nan", "1e999", "9" * 30, "40000", "0.5"])
    for _ in range(data.draw(st.integers(1, 3))):
        tokens[2 * data.draw(st.integers(0, len(tokens) // 2 - 1)) + 1] = data.draw(values)
    try:
        track = read_track("".join(tokens))
    except gb.GuitarbenchError:
        return
    assert np.isfinite(track.duration)


def test_export_builds_the_same_dataset(cli):
    Path("a.musicxml").write_text(PIECE)
    cli("build-dataset", "--from-musicxml", "a.musicxml", "--out", "./first")
    cli("export", "./first", "--format", "musicxml", "--out", "scores")
    cli("build-dataset", "--from-musicxml", "scores", "--out", "./second")
    first, second = (gb.open_dataset(Path(name)).track("a") for name in ("first", "second"))
    assert get_rows(second) == get_rows(first) == get_rows(read_track(PIECE))
