"""Reading and playing Guitar Pro files."""

import csv
import io
import json
import random
import re
import struct
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import guitarpro as gp
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import guitarbench as gb
from guitarbench.datasets.custom.score_tracks import read_score_track
from guitarbench.datasets.custom.takes import ScoreFiles, Settings, Take
from guitarbench.formats.guitarpro.writer import write_gp5
from guitarbench.formats.registry import read_score
from guitarbench.music.bar_order import get_playback_order, select_bar_range
from guitarbench.music.notes import Technique
from guitarbench.music.score import Bar


def read_take(path, **options):
    path = Path(path)
    return read_score_track(Take("x", ScoreFiles("x", path, (path,), path.suffix == ".mid"), Settings(**options)))


def get_note_rows(track):
    notes = track.notes
    columns = notes.string, notes.fret, track.tuning.get_pitch(notes.string, notes.fret), notes.onset, notes.offset
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


def test_corpus_matches_expected_notes(shared):
    corpus, checked = shared / "guitarpro", 0
    for row in csv.DictReader((corpus / "index.csv").read_text("utf-8").splitlines()):
        path, exact = corpus / "files" / row["file"], row["exact"]
        if exact in ("no", "refuse"):
            with (
                pytest.raises(gb.GuitarbenchError, match=path.name)
                if exact == "refuse"
                else suppress(gb.GuitarbenchError)
            ):
                read_take(path)
            continue
        metadata = json.loads((corpus / "expected" / f"{path.name}.json").read_text("utf-8"))
        for part in filter(lambda part: part.get("csv"), metadata["tracks"]):
            written = read_take(path, track=part["index"] + 1, sustain="written", swing=exact != "straight")
            notes = csv.DictReader((corpus / "expected" / part["csv"]).read_text("utf-8").splitlines())
            expected = sorted(
                (
                    *(int(note[key]) for key in ("string", "fret", "midi")),
                    float(note["onset"]),
                    float(note["offset"]),
                    note["flags"],
                )
                for note in notes
            )
            actual, checked = get_note_rows(written.track), checked + 1
            assert Counter(note[:3] for note in actual) == Counter(note[:3] for note in expected), part["csv"]
            assert path.suffix == ".mid" or written.bar_numbers == [index + 1 for index in metadata["played_order"]]
            for actual_row, (*_, onset, offset, flags) in (
                zip(actual, expected, strict=True) if exact != "notes" else ()
            ):
                if "grace" not in flags:
                    assert abs(actual_row[3] - onset) <= 0.002, part["csv"]
                    assert abs(actual_row[4] - offset) <= 0.002 or "tie_gap" in flags or "overlap" in flags, part["csv"]
    assert checked > 270


def test_binary_parser_agrees_with_pyguitarpro(shared):
    file_count = 0
    for path in sorted((shared / "guitarpro" / "files").glob("*.gp[345]")):
        try:
            song = gp.parse(path, encoding="latin-1")
        except Exception:
            continue
        for part, track in zip(read_score(path).parts, song.tracks, strict=True):
            beats = [beat for measure in track.measures for voice in measure.voices for beat in voice.beats]
            notes = [note for beat in beats for note in beat.notes if note.type is gp.NoteType.normal]
            excluded = Technique.GRACE | Technique.DEAD
            actual = [note for bar in part.read_bars() for note in bar.notes if not note.technique & excluded]
            assert [
                (len(part.tuning) - note.string, note.fret, bool(note.technique & Technique.BEND))
                for note in actual
                if not note.tied
            ] == [(note.string, note.value, bool(note.effect.isBend)) for note in notes], path.name
        file_count += 1
    assert file_count > 100


def create_gpif(bars, *, master=(), tracks=1, capo=0):
    """Bars of quarter notes. A note is (string, fret, extra XML, extra properties), and None is a rest."""
    tables = {name: [] for name in ("MasterBar", "Bar", "Voice", "Beat", "Note")}
    for number, beats in enumerate(bars):
        first = len(tables["Beat"])
        for beat in beats:
            index = len(tables["Beat"])
            tables["Beat"].append(
                f'<Beat id="{index}"><Rhythm ref="0"/>{f"<Notes>{index}</Notes>" if beat else ""}</Beat>'
            )
            if beat:
                string, fret, extra, properties = (*beat, "", "")[:4]
                position = "".join(
                    f'<Property name="{k}"><{k}>{v}</{k}></Property>' for k, v in (("String", string), ("Fret", fret))
                )
                tables["Note"].append(
                    f'<Note id="{index}">{extra}<Properties>{position}{properties}</Properties></Note>'
                )
        ids = " ".join(map(str, range(first, first + len(beats))))
        tables["Voice"].append(f'<Voice id="{number}"><Beats>{ids}</Beats></Voice>')
        tables["Bar"].append(f'<Bar id="{number}"><Voices>{number} -1</Voices></Bar>')
        marks = dict(master).get(number, "")
        tables["MasterBar"].append(
            f"<MasterBar><Time>4/4</Time>{marks}<Bars>{f'{number} ' * tracks}</Bars></MasterBar>"
        )
    guitar = (
        '<Properties><Property name="Tuning"><Pitches>40 45 50 55 59 64</Pitches></Property>'
        f'<Property name="CapoFret"><Fret>{capo}</Fret></Property></Properties>'
    )
    tables["Track"] = [
        f'<Track id="{index}"><Name>Part {index}</Name>{guitar}'
        f"<GeneralMidi><Program>{25 * index}</Program></GeneralMidi></Track>"
        for index in range(tracks)
    ]
    tables["Rhythm"] = ['<Rhythm id="0"><NoteValue>Quarter</NoteValue></Rhythm>']
    return (
        f"<GPIF>{''.join(f'<{name}s>{chr(10).join(rows)}</{name}s>' for name, rows in tables.items())}</GPIF>".encode()
    )


def encode_gp(xml):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("Content/score.gpif", xml)
    return file.getvalue()


def encode_gpx(xml):
    """Literal bytes, and a back-reference for each run of padding."""
    sectors = -(-len(xml) // 4096)
    entry = struct.pack(f"<I127s9xI4x{sectors}I", 2, b"score.gpif", len(xml), *range(2, 2 + sectors))
    disk, bits, index = b"BCFS" + bytes(4096) + entry.ljust(4096, b"\0") + xml.ljust(4096 * sectors, b"\0"), [], 0
    while index < len(disk):
        if index >= 64 and disk[index - 64 : index + 64] == bytes(128):
            bits.append("10111" + f"{64:07b}"[::-1] * 2)
            index += 64
        else:
            bits.append(f"010{disk[index]:08b}")
            index += 1
    text = "".join(bits)
    text += "0" * (-len(text) % 8)
    return b"BCFZ" + struct.pack("<I", len(disk)) + int(text, 2).to_bytes(len(text) // 8)


def save_file(content, name="song.gp"):
    Path(name).write_bytes(content)
    return Path(name)


RIFF = [[(0, 3), (1, 5), None, (2, 7)], [(2, 0, '<Tie destination="true"/>'), (0, 1), (0, 2), (5, 22)]]


@pytest.mark.parametrize("pack", [encode_gp, encode_gpx])
def test_tied_note_has_fret_of_its_origin_with_any_suffix(pack):
    track = read_take(save_file(pack(create_gpif(RIFF, capo=2)), "song.gp5")).track
    assert (2, 7, 59, 1.5, 2.5) in get_note_rows(track)
    assert (len(track.notes), track.tuning.capo, track.duration, track.notes.fret.max()) == (6, 2, 4, 22)


@pytest.mark.parametrize(
    ("sustain", "offsets"), [("written", [0.5, 1, 1.5, 2]), ("marked", [1, 1, 1.25, 2]), ("ring", [1.5, 2, 2, 2])]
)
def test_sustain(sustain, offsets):
    bar = [
        (0, 3, "<LetRing/>"),
        (1, 2, "<LetRing/>"),
        (2, 0, "<Accent>1</Accent>"),
        (0, 1, "", '<Property name="PalmMuted"/>'),
    ]
    notes = gb.build_dataset(from_gp=save_file(encode_gp(create_gpif([bar]))), sustain=sustain).track("song").notes
    assert notes.offset.tolist() == offsets
    assert notes.has(Technique.PALM_MUTE).tolist() == [False, False, False, True]


def test_several_guitars_are_listed_with_the_reason_for_the_choice(cli):
    save_file(encode_gp(create_gpif(RIFF, tracks=2)))
    message = cli("build-dataset", "--from-gp").stderr
    assert "1 'Part 0'" in message
    assert "Took track 2, because it has the most notes of those with a guitar's sound" in message
    assert "Set --track to one of: 1 'Part 0'" in cli("build-dataset", "--from-gp", "--track", 3, ok=False).stderr


def test_repeats_endings_and_jumps():
    bars = [Bar(4, 4) for _ in range(7)]
    bars[1].opens_repeat, bars[2].endings, bars[2].passes, bars[3].endings = True, 1, 2, 2
    for index, name in ((1, "Segno"), (3, "DaCoda"), (4, "DaSegnoAlCoda"), (6, "Coda")):
        bars[index].add_direction(name)
    assert get_playback_order(bars) == [0, 1, 2, 1, 3, 4, 1, 3, 6]
    assert select_bar_range(get_playback_order(bars), 1, 3) == [1, 2, 1, 3]


@pytest.mark.parametrize(
    ("create_content", "cause"),
    [
        (lambda: b"\x18FICHIER GUITAR PRO v5.10" + bytes(4_000_000), "over the limit of 4,000,000 bytes"),
        (lambda: encode_gp(bytes(50_000_001)), "unpacks to"),
        (lambda: b"BCFZ\xff\xff\xff\x7f" + bytes(100), "unpacks to"),
        (lambda: encode_gp(b"<a>" * 100_000), "nests over the limit"),
        (lambda: encode_gp(b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'), "document type"),
        (
            lambda: encode_gp(create_gpif(RIFF, master={1: '<Repeat end="true" count="99999999"/>'})),
            "over the limit of 20,000 bars",
        ),
        (
            lambda: encode_gp(create_gpif(RIFF, master={1: '<Repeat end="true" count="9000"/>'})),
            "over the limit of 4 hours",
        ),
        (lambda: encode_gp(create_gpif([[(7, 0)]])), "is on no string"),
        (lambda: b"<html>Not found</html>", "not a file of Guitar Pro"),
        (lambda: b"\x18FICHIER GUITAR PRO v5.10" + bytes(40), "corrupt"),
    ],
)
def test_oversized_or_corrupt_file_is_rejected(create_content, cause):
    with pytest.raises(gb.GuitarbenchError, match=rf"^song\.gp: .*{cause}"):
        read_take(save_file(create_content()))


FUZZ = settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
XML = create_gpif(
    RIFF, master={0: '<Repeat start="true"/>', 1: '<Repeat end="true" count="2"/><TripletFeel>Triplet8th</TripletFeel>'}
)
CONTAINERS = [encode_gp(XML), encode_gpx(XML)]


def is_read_or_rejected(content):
    try:
        track = read_take(save_file(content)).track
    except gb.GuitarbenchError as error:
        return str(error).startswith("song.gp: ")
    return track.notes.find_first_error(6) is None and np.isfinite(track.duration)


@FUZZ
@given(
    st.sampled_from(CONTAINERS), st.lists(st.tuples(st.floats(0, 0.999), st.binary(max_size=4)), min_size=1, max_size=4)
)
def test_fuzzed_containers(content, edits):
    for fraction, replacement in edits:
        index = int(fraction * len(content))
        content = content[:index] + replacement + content[index + (len(replacement) or len(content)) :]
    assert is_read_or_rejected(content)


@FUZZ
@given(st.data())
def test_fuzzed_values(data):
    tokens = re.split(rb'(?<=[>"])([^<>"=]+)(?=[<"])', XML)
    invalid_values = st.sampled_from(
        [b"", b"-1", b"0", b"0/0", b"64/1", b"x", b"nan", b"1e999", b"9" * 30, b"40000", b"0 0 0", b"Long"]
    )
    for _ in range(data.draw(st.integers(1, 3))):
        tokens[2 * data.draw(st.integers(0, len(tokens) // 2 - 1)) + 1] = data.draw(invalid_values)
    assert is_read_or_rejected(encode_gp(b"".join(tokens)))


def get_frets(content, **options):
    return read_take(save_file(content), **options).track.notes.fret.tolist()


def create_two_track_gpif():
    """Track 1 plays frets 1 and 2 in bar 0, and track 2 plays frets 3 and 4 in bar 1."""
    xml = create_gpif([[(0, 1), (0, 2)], [(1, 3), (1, 4)]], tracks=2)
    return re.sub(rb"(?s)<MasterBar>.*</MasterBar>", b"<MasterBar><Bars>0 1</Bars></MasterBar>", xml)


@pytest.mark.parametrize("instrument", [b"a-piano-gs", b"GrandStaff"])
def test_gp6_grand_staff_takes_two_bars(instrument):
    xml = create_two_track_gpif().replace(b"<Bars>0 1<", b"<Bars>0 0 1<")
    xml = xml.replace(b"Part 0</Name>", b'Piano</Name><Instrument ref="%b"/>' % instrument)
    assert get_frets(encode_gpx(xml), track=2) == [3, 4]


@pytest.mark.parametrize(
    ("valid", "invalid"),
    [
        (b"<String>0<", b"<String>0.5<"),
        (b"<Fret>1<", b"<Fret><"),
        (b"<Notes>0<", b"<Notes>77<"),
        (b"<Beats>0 1<", b"<Beats>77<"),
        (b'<Rhythm ref="0"', b'<Rhythm ref="77"'),
        (b"<Bars>0 1<", b"<Bars>77 1<"),
        (b"<Pitches>40", b"<Pitches>x"),
        (b"<Fret>0<", b"<Fret>1.5<"),
        (b"<Program>0<", b"<Program>nan<"),
        (b"Part 0", b"R&B \x01 &#1; \xe9 \xef\xbf\xbf"),
    ],
)
def test_gpif_ignores_invalid_values_in_another_track(valid, invalid):
    xml = create_two_track_gpif().replace(b"<GPIF>", b"<GPIF><MasterTrack><Anacrusis/></MasterTrack>")
    assert valid in xml
    track = read_take(save_file(encode_gp(xml.replace(valid, invalid, 1)))).track
    assert (track.notes.fret.tolist(), track.duration) == ([3, 4], 1)


def test_gpif_refuses_invalid_values_in_the_selected_track():
    with pytest.raises(gb.GuitarbenchError, match=r"corrupt.*0\.5"):
        get_frets(encode_gp(create_two_track_gpif().replace(b"<String>0<", b"<String>0.5<")), track=1)


@pytest.mark.parametrize("pack", [encode_gp, encode_gpx])
def test_locked_file_is_diagnosed(pack):
    with pytest.raises(gb.GuitarbenchError, match=r"^song\.gp: .*locked with a password.*unlocked copy"):
        get_frets(pack(b"<" + random.Random(0).randbytes(2000)))


def test_negative_capo_lowers_every_string():
    track = read_take(save_file(encode_gp(create_gpif(RIFF, capo=-2)))).track
    assert (track.tuning, get_note_rows(track)[0][:3]) == (gb.Tuning((38, 43, 48, 53, 57, 62)), (0, 1, 39))


def create_song(*frets_by_track):
    """A PyGuitarPro song with one bar of quarter notes on the highest string of each track."""
    song = gp.Song()
    song.tracks = [gp.Track(song, number) for number in range(1, len(frets_by_track) + 1)]
    for index, (track, frets) in enumerate(zip(song.tracks, frets_by_track, strict=True)):
        track.channel = gp.MidiChannel(2 * index, 2 * index + 1)
        voice = track.measures[0].voices[0]
        for fret in frets:
            voice.beats.append(beat := gp.Beat(voice, status=gp.BeatStatus.normal))
            beat.notes.append(gp.Note(beat, fret, string=1, type=gp.NoteType.normal))
    return song


def get_beats(song, track_index=0):
    return song.tracks[track_index].measures[0].voices[0].beats


def encode_song(song, version=(5, 1, 0)):
    gp.write(song, "encoded.gp5", version=version)
    return Path("encoded.gp5").read_bytes()


def create_undefined_member(value=99):
    return SimpleNamespace(name="undefined", value=value)


@pytest.mark.parametrize("version", [(3, 0, 0), (4, 0, 6), (5, 0, 0), (5, 1, 0)])
def test_binary_ignores_invalid_values_in_unused_fields(version):
    song, undefined = create_song([3, 5], [7]), create_undefined_member()
    song.key = song.measureHeaders[0].keySignature = create_undefined_member((12, 2))
    song.tracks[0].rse.autoAccentuation = song.tracks[0].measures[0].lineBreak = undefined
    song.tracks[1].channel.channel = 99
    beat = get_beats(song)[0]
    beat.effect.slapEffect = beat.effect.pickStroke = undefined
    beat.effect.stroke = gp.BeatStroke(gp.BeatStrokeDirection.up, 16)
    beat.notes[0].effect.bend = gp.BendEffect(undefined, 1, [gp.BendPoint()])
    other_beat = get_beats(song, 1)[0]
    other_beat.status = undefined
    other_beat.notes[0].effect.grace = gp.GraceEffect(transition=undefined)
    other_beat.notes[0].effect.harmonic = SimpleNamespace(type=99) if version >= (5, 0, 0) else None
    song.title = "title"
    content = encode_song(song, version).replace(b"\x06\0\0\0\x05title", struct.pack("<I", 301) + b"\xff" * 301)
    assert get_frets(content) == [3, 5]
    with pytest.raises(gb.GuitarbenchError, match="track 2, bar 1: invalid beat"):
        get_frets(content, track=2)


def test_entry_without_a_fret_keeps_only_its_grace_note():
    song = create_song([3, 41, 42, 0])
    get_beats(song)[2].notes[0].effect.grace = gp.GraceEffect(fret=2)
    get_beats(song)[3].notes[0].type = gp.NoteType.rest  # PyGuitarPro's default type, with a fret.
    content = encode_song(song, (3, 0, 0))
    # Flag 0x20 announces the type and the fret.
    for entry, replacement in ((b"\x20\x01\x29", b"\x00"), (b"\x28\x01\x2a", b"\x08")):
        assert content.count(entry) == 1
        content = content.replace(entry, replacement)
    notes = read_take(save_file(content)).track.notes
    assert (notes.fret.tolist(), notes.onset.tolist()) == ([3, 2, 0], [0, 0.9375, 1.5])


def test_synthesizer_is_not_taken_for_the_guitar():
    song = create_song([3], [7, 7])
    song.tracks[0].strings.append(gp.GuitarString(7, 35))
    song.tracks[1].name, song.tracks[1].channel.instrument = "Synth Lead", 81
    assert get_frets(encode_song(song)) == [3]
    assert get_frets(encode_song(song), track=2) == [7, 7]
    del song.tracks[0]
    song.tracks[0].number = 1
    assert re.search(r"'Synth Lead'.* is not a guitar", read_take(save_file(encode_song(song))).notices[0])


def get_sounding_pitches(path):
    track = read_take(path).track
    return track.notes.get_sounding_pitches(track.tuning).tolist()


@pytest.mark.parametrize(
    ("fret", "harmonic", "harmonic_type", "node", "expected_pitch"),
    [
        (12, gp.NaturalHarmonic(), "Natural", 12, 76),
        (7, gp.NaturalHarmonic(), "Natural", 7, 83),
        (5, gp.NaturalHarmonic(), "Natural", 5, 88),
        (3, gp.NaturalHarmonic(), "Natural", 3.2, 95),
        (2, gp.NaturalHarmonic(), "Natural", 2.4, 100),
        (5, gp.ArtificialHarmonic(gp.PitchClass("A"), gp.Octave.ottava), "Artificial", 12, 81),
        (5, gp.ArtificialHarmonic(gp.PitchClass("E"), gp.Octave.ottava), "Artificial", 7, 88),
        (5, gp.ArtificialHarmonic(gp.PitchClass("A"), gp.Octave.quindicesima), "Artificial", 5, 93),
        (7, gp.PinchHarmonic(), "Pinch", 12, 83),
        (3, gp.TappedHarmonic(10), "Tap", 7, 86),
    ],
)
def test_harmonics_have_their_sounding_pitch(fret, harmonic, harmonic_type, node, expected_pitch):
    song = create_song([fret, 1])
    get_beats(song)[0].notes[0].effect.harmonic = harmonic
    assert get_sounding_pitches(save_file(encode_song(song))) == [expected_pitch, 65]
    write_gp5(Path("export.gp5"), read_take("song.gp").track)
    assert get_sounding_pitches("export.gp5") == [expected_pitch, 65]
    properties = (
        f'<Property name="HarmonicType"><HType>{harmonic_type}</HType></Property>'
        f'<Property name="HarmonicFret"><HFret>{node}</HFret></Property>'
    )
    xml = create_gpif([[(5, fret, "", properties), (5, 1)]], capo=2)
    assert get_sounding_pitches(save_file(encode_gp(xml))) == [expected_pitch + 2, 67]
