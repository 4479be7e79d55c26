"""The XML of Guitar Pro 6, 7 and 8: flat tables joined by id, whose beats and notes are shared between bars."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.formats.guitarpro.containers import create_corruption_error, create_locked_error
from guitarbench.music.fretboard import Tuning
from guitarbench.music.harmonics import OCTAVE, get_artificial_interval, get_natural_interval
from guitarbench.music.notes import Technique
from guitarbench.music.score import GRACE_LENGTH, QUARTER, Bar, Part, Score, Swing, WrittenBar, WrittenNote

MAX_NESTING_DEPTH = 100
MAX_REFERENCES = 3_000_000  # Beats and notes, counted each time that they are used.
NOTE_VALUES = {"Long": 0.25, "DoubleWhole": 0.5, "Whole": 1, "Half": 2, "Quarter": 4, "Eighth": 8}
NOTE_VALUES |= {"16th": 16, "32nd": 32, "64th": 64, "128th": 128, "256th": 256}
QUARTERS_PER_TEMPO_UNIT = {"1": 0.5, "2": 1, "3": 1.5, "4": 2, "5": 3}
SWINGS = {
    f"{feel}{value}": Swing(pair, fraction)
    for feel, fraction in (("Triplet", 2 / 3), ("Dotted", 3 / 4), ("Scottish", 1 / 4))
    for value, pair in (("8th", QUARTER), ("16th", QUARTER // 2))
}
BARS_BACK = {"Simple": 1, "FirstOfDouble": 2, "SecondOfDouble": 2}
TECHNIQUES = {
    "Bended": Technique.BEND,
    "Slide": Technique.SLIDE,
    "HopoDestination": Technique.HAMMER_ON,
    "PalmMuted": Technique.PALM_MUTE,
    "Muted": Technique.DEAD,
}
STACCATO_ACCENT = 1
CHILD_TABLES = {"Bars": "Voices", "Voices": "Beats", "Beats": "Notes"}
CONTROL_BYTES = bytes(range(1, 32)).translate(None, b"\t\n\r")
# Outside CDATA, an ampersand that starts neither a predefined entity nor a reference to a printable character.
BARE_AMPERSAND = re.compile(rb"(?s)(<!\[CDATA\[.*?(?:]]>|\Z))|&(?!(?:amp|lt|gt|quot|apos|#3[2-9]|#[1-9]\d{2,3});)")


def parse_gpif(content: bytes) -> Score:
    head = content[:1024]
    if b"<GPIF" not in head and head.translate(None, CONTROL_BYTES) != head:  # Ciphertext, not text.
        raise create_locked_error()
    if b"\0<" in head[:64]:
        raise create_corruption_error("it is encoded as UTF-16 or UTF-32, which Guitar Pro never writes")
    # Titles, names and lyrics can contain characters that XML forbids.
    content = content.removeprefix(codecs.BOM_UTF8).translate(None, CONTROL_BYTES + b"\0")
    if b"&" in content:
        content = BARE_AMPERSAND.sub(lambda match: match[1] or b"&amp;", content)
    _check_nesting(content)
    with _convert_errors():
        # Every field that affects the labels is ASCII. Latin-1 passes the bytes of the others through undecoded.
        root = fromstring(content.decode("latin-1"))
        masters = root.findall("MasterBars/MasterBar")
        if not masters:
            raise ValueError("it has no bars")
        bars, tables = [_parse_bar(master) for master in masters], _Tables(root)
        staves_of_bars = [_get_ids(master, "Bars") for master in masters]
        tracks = {track.get("id"): track for track in root.iterfind("Tracks/Track")}
        parts, first_staff = [], 0
        for track in (tracks[name] for name in _get_ids(root, "MasterTrack/Tracks") or tracks):
            bar_ids = [row[first_staff] if first_staff < len(row) else "a bar" for row in staves_of_bars]
            parts.append(_parse_part(track, tables, bar_ids))
            first_staff += _count_staves(track)
        if root.find("MasterTrack/Anacrusis") is not None:
            bars[0].pickup = max(map(tables.measure_bar, staves_of_bars[0]), default=0) or None
        return Score(bars, parts, _add_tempos(root, bars))


def _decode_name(raw_name: str) -> str:
    """Decode a track's name as UTF-8. An invalid name is displayed with escapes, since it does not affect labels."""
    try:
        return raw_name.encode("latin-1").decode().strip()
    except UnicodeError:
        return ascii(raw_name.strip())[1:-1]


def _count_staves(track: Element) -> int:
    """Guitar Pro 6 has no `Staves`: the instrument's `ref` marks a grand staff."""
    is_grand_staff = any(item.get("ref", "").endswith(("-gs", "GrandStaff")) for item in track.iterfind("Instrument"))
    return len(track.findall("Staves/Staff")) or 1 + is_grand_staff


def _parse_optional_number(text: str | None) -> float:
    """Parse a field that must not make a file unreadable; 0 if it is missing or invalid."""
    with suppress(ValueError):
        if abs(number := float(text or 0)) < 1e6:
            return number
    return 0


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except (ParseError, ValueError, ArithmeticError) as error:
        raise create_corruption_error(error) from error
    except LookupError as error:
        raise create_corruption_error(f"it refers to something that it does not contain: {error}") from error


def _check_nesting(content: bytes) -> None:
    """Check the bytes, so that the file is rejected before a parser has built anything."""
    markup = re.sub(rb"(?s)<!\[CDATA\[.*?(?:]]>|\Z)|<!--.*?(?:-->|\Z)", b"", content)
    if b"<!" in markup:
        raise create_corruption_error("it declares a document type, which Guitar Pro never does")
    text = np.frombuffer(markup + b" ", np.uint8)
    opens = np.flatnonzero(text == ord("<"))
    change = np.where(text[opens + 1] == ord("/"), -1, 1).astype(np.int32)
    slashes = np.flatnonzero(text == ord("/"))
    change[opens.searchsorted(slashes[text[slashes + 1] == ord(">")])[: len(opens)] - 1] = 0
    if change.cumsum().max(initial=0) > MAX_NESTING_DEPTH:
        raise GuitarbenchError(
            f"its XML nests over the limit of {MAX_NESTING_DEPTH} deep. Check that it is the right file"
        )


def _get_ids(element: Element, path: str) -> list[str]:
    return (element.findtext(path) or "").split()


def _parse_bar(master: Element) -> Bar:
    per_bar, unit = map(int, (master.findtext("Time") or "4/4").split("/"))
    bar = Bar(per_bar, unit, swing=SWINGS.get((master.findtext("TripletFeel") or "").strip()))
    if (repeat := master.find("Repeat")) is not None:
        bar.opens_repeat = repeat.get("start", "").lower() == "true"
        bar.passes = max(1, int(repeat.get("count", 2))) if repeat.get("end", "").lower() == "true" else 0
    bar.endings = sum(
        {1 << (number - 1) for number in map(int, _get_ids(master, "AlternateEndings")) if 0 < number <= 64}
    )
    for direction in master.iterfind("Directions/*"):
        bar.add_direction((direction.text or "").strip())
    return bar


def _add_tempos(root: Element, bars: list[Bar]) -> bool:
    """Add each change to its bar, and return whether any is gradual."""
    is_gradual = False
    for change in root.iterfind("MasterTrack/Automations/Automation[Type='Tempo']"):
        value, unit, *_ = *_get_ids(change, "Value"), "2"
        index, tempo = int(change.findtext("Bar") or 0), float(value) * QUARTERS_PER_TEMPO_UNIT.get(unit, 1)
        if 1 <= tempo <= 10_000 and 0 <= index < len(bars):
            fraction = min(1, max(0, float(change.findtext("Position") or 0)))
            bars[index].tempos.append((round(fraction * bars[index].length), tempo))
            is_gradual |= (change.findtext("Linear") or "").strip() == "true"
    return is_gradual


_Note = tuple[int, int, int, bool, int]  # String, fret, technique, tied, harmonic interval.


class _Beat(NamedTuple):
    length: int
    is_grace: bool
    notes: list[_Note]


class _Tables:
    def __init__(self, root: Element) -> None:
        self.bars, self.voices, self.beats, self.notes, self.rhythms = (
            {row.get("id"): row for row in root.iterfind(f"{name}s/{name}")}
            for name in ("Bar", "Voice", "Beat", "Note", "Rhythm")
        )
        self.read_beat, self.read_note = cache(self._read_beat), cache(self._read_note)
        self.references = 0
        self.count_notes = cache(self._count_notes)

    def _count_notes(self, table_name: str, row_id: str) -> int:
        """Count the fretted notes in a bar, voice or beat, without validating them: the track may never be read."""
        if (row := getattr(self, table_name.lower()).get(row_id)) is None:
            return 0
        if table_name == "Notes":
            return {"String", "Fret"} <= {item.get("name") for item in row.iter("Property")}
        child_table = CHILD_TABLES[table_name]
        return sum(self.count_notes(child_table, child_id) for child_id in _get_ids(row, child_table))

    def measure_bar(self, bar_id: str) -> int:
        """Return the ticks in the bar's longest voice, without reading its notes; 0 if its rhythm is invalid."""
        with suppress(ValueError, ArithmeticError, LookupError):
            voices = self.iterate_voices(bar_id, self._read_rhythm)
            return max((sum(beat.length for beat in beats if not beat.is_grace) for beats in voices), default=0)
        return 0

    def read_bar(self, name: str) -> WrittenBar:
        notes, filled = [], 0
        for voice, beats in enumerate(self.iterate_voices(name, self.read_beat)):
            position, graces = 0, []
            for beat in beats:
                if beat.is_grace:
                    graces.append(beat)
                    continue
                notes += _position_graces(graces, position, voice)
                notes += [WrittenNote(position, beat.length, voice, *note) for note in beat.notes]
                position, graces = position + beat.length, []
            notes += _position_graces(graces, position, voice)
            filled = max(filled, position)
        return WrittenBar(notes, filled)

    def iterate_voices(self, bar: str, read_beat: Callable[[str], _Beat]) -> Iterator[list[_Beat]]:
        for name in _get_ids(self.bars[bar], "Voices") if bar != "-1" else ():
            beats = [read_beat(beat) for beat in _get_ids(self.voices[name], "Beats")] if name != "-1" else []
            self.references += 1 + sum(1 + len(beat.notes) for beat in beats)
            if self.references > MAX_REFERENCES:
                raise GuitarbenchError(f"it has over the limit of {MAX_REFERENCES:,} beats and notes. Split it")
            yield beats

    def _read_beat(self, name: str) -> _Beat:
        notes = [note for note in map(self.read_note, _get_ids(self.beats[name], "Notes")) if note]
        return self._read_rhythm(name)._replace(notes=notes)

    def _read_rhythm(self, name: str) -> _Beat:
        beat = self.beats[name]
        reference = beat.find("Rhythm")
        rhythm = self.rhythms[None if reference is None else reference.get("ref")]
        quarters = 4 / NOTE_VALUES[(rhythm.findtext("NoteValue") or "").strip()]
        for dots in rhythm.iterfind("AugmentationDot"):
            quarters *= 2 - 0.5 ** min(4, max(0, int(dots.get("count", 1))))
        for tuplet in rhythm.iterfind("PrimaryTuplet"):
            quarters *= int(tuplet.get("den", 1)) / int(tuplet.get("num", 1))
        if not 0 < quarters <= 256:
            raise ValueError(f"beat {name} lasts {quarters:g} quarter notes")
        return _Beat(round(quarters * QUARTER), beat.find("GraceNotes") is not None, [])

    def _read_note(self, name: str) -> _Note | None:
        note = self.notes[name]
        properties = {item.get("name", ""): item for item in note.iterfind("Properties/Property")}
        if "String" not in properties or "Fret" not in properties:
            return None
        string, fret = (int(properties[key].findtext(key) or "") for key in ("String", "Fret"))
        if max(abs(string), abs(fret)) > 999:
            raise ValueError(f"note {name} is on string {string}, fret {fret}")
        technique = sum(TECHNIQUES.get(key, 0) for key in properties)
        technique |= Technique.LET_RING * (note.find("LetRing") is not None) | Technique.DEAD * (fret < 0)
        technique |= Technique.STACCATO * (int(_parse_optional_number(note.findtext("Accent"))) & STACCATO_ACCENT)
        technique |= Technique.VIBRATO * (note.find("Vibrato") is not None)
        tied = any(tie.get("destination", "").lower() == "true" for tie in note.iterfind("Tie"))
        interval = _get_harmonic_interval(properties, max(0, fret))
        technique |= Technique.HARMONIC * (interval is not None)
        return string, max(0, fret), int(technique), tied, interval or 0


def _get_harmonic_interval(properties: dict[str, Element], fret: int) -> int | None:
    """`HFret` is the touched node, counted from the nut for a natural harmonic and from `fret` for the other types."""
    if "HarmonicType" not in properties:
        return None
    harmonic_type = (properties["HarmonicType"].findtext("HType") or "Natural").strip().lower()
    node = _parse_optional_number(properties["HarmonicFret"].findtext("HFret")) if "HarmonicFret" in properties else 0
    if harmonic_type == "natural":
        return get_natural_interval(fret, node)
    return None if harmonic_type == "noharmonic" else get_artificial_interval(node or OCTAVE)


def _position_graces(graces: list[_Beat], position: int, voice: int) -> list[WrittenNote]:
    """Grace notes come one after another just before `position`, and take no time from the bar."""
    notes = [
        WrittenNote(position - before * GRACE_LENGTH, GRACE_LENGTH, voice, *note)
        for before, beat in zip(range(len(graces), 0, -1), graces, strict=True)
        for note in beat.notes
    ]
    return [note._replace(technique=note.technique | Technique.GRACE) for note in notes]


def _parse_part(track: Element, tables: _Tables, bars: list[str]) -> Part:
    def get_property(name: str, key: str) -> str:
        return track.findtext(f".//Property[@name='{name}']/{key}") or ""

    def read_bars() -> list[WrittenBar]:
        with _convert_errors():
            return [tables.read_bar(name) for name in bars]

    for index, name in enumerate(bars):
        distance = (
            BARS_BACK.get((tables.bars[name].findtext("SimileMark") or "").strip()) if name in tables.bars else None
        )
        if distance and index >= distance:
            bars[index] = bars[index - distance]
    # A grand staff is a keyboard's, though the file gives it a guitar's tuning.
    strings = get_property("Tuning", "Pitches").split() if _count_staves(track) < 2 else []
    try:
        tuning = Tuning(tuple(map(int, strings)), int(get_property("CapoFret", "Fret") or 0))
    except ValueError:
        tuning = Tuning((0,) * len(strings))  # Rejected only if this track is selected.
    program = track.findtext("Sounds/Sound/MIDI/Program") or track.findtext("GeneralMidi/Program")
    drum_kit = track.find("InstrumentSet[Type='drumKit']"), track.find("GeneralMidi[@table='Percussion']")
    has_covered_strings = "1" in (get_property("PartialCapoStringFlags", "Bitset") or "1")
    return Part(
        name=_decode_name(track.findtext("Name") or ""),
        tuning=tuning,
        program=int(_parse_optional_number(program)),
        is_drums=drum_kit != (None, None),
        note_count=sum(tables.count_notes("Bars", name) for name in bars),
        read_bars=read_bars,
        has_partial_capo=has_covered_strings and _parse_optional_number(get_property("PartialCapoFret", "Fret")) > 0,
    )
