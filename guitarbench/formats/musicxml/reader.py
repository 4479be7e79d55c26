"""Reading MusicXML tablature as a `Score`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from fractions import Fraction
from functools import reduce
from operator import or_
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from guitarbench.errors import GuitarbenchError
from guitarbench.formats.musicxml.container import create_invalid_error, read_root
from guitarbench.formats.musicxml.structure import add_bar_marks, resolve_jumps
from guitarbench.formats.musicxml.techniques import get_harmonic_interval, get_note_techniques, get_text_techniques
from guitarbench.music.bar_order import MAX_PLAYED_BARS
from guitarbench.music.fretboard import MAX_STRINGS, REFERENCE_PITCHES, SEMITONES, STANDARD_TUNING, Tuning
from guitarbench.music.notes import Technique
from guitarbench.music.score import GRACE_LENGTH, QUARTER, Bar, Part, Score, WrittenBar, WrittenNote

MAX_QUARTERS_PER_BAR = 1024
LENGTH_TOLERANCE = QUARTER // 20  # Exporters round the durations of tuplets.
UNPITCHED = Technique.DEAD | Technique.HARMONIC
CAPO_TEXT = re.compile(r"(?i)\s*capo\W+(?:on )?(?:fret )?(\d\d?)(?:st|nd|rd|th)?(?: fret)?\s*")


class _Event(NamedTuple):
    """A `note` or `direction` element, at `start` ticks from its barline. `pitch` includes any transposition."""

    element: Element
    bar_index: int
    start: int
    length: int = 0
    pitch: int | None = None


def read_score(path: Path) -> Score:
    """Errors state the location and the fix. The caller adds the file's name."""
    root = read_root(path)
    elements = root.findall("part")
    bars = [Bar(4, 4) for _ in range(max((len(part.findall("measure")) for part in elements), default=0))]
    if len(bars) * len(elements) > 50 * MAX_PLAYED_BARS:
        raise GuitarbenchError(f"it has over the limit of {50 * MAX_PLAYED_BARS:,} bars in all parts. Split it")
    lengths = [[0] * len(bars) for _ in elements]
    # The first part is read last, so that its meters and tempos take precedence.
    events = {
        index: list(_iterate_events(elements[index], bars, lengths[index])) for index in range(len(elements))[::-1]
    }
    for bar, part_lengths in zip(bars, zip(*lengths, strict=True), strict=True):
        if all(abs(length - bar.length) > LENGTH_TOLERANCE for length in part_lengths):
            bar.pickup = max(part_lengths) or None
    resolve_jumps(bars)
    headers = {header.get("id"): header for header in root.iterfind("part-list/score-part")}
    parts = [
        _create_part(element, headers.get(element.get("id"), element), events[index], bars, lengths[index])
        for index, element in enumerate(elements)
    ]
    if not any(part.note_count for part in parts):
        raise GuitarbenchError("none of its notes has a string and a fret. Add a tablature staff, and export it again")
    return Score(bars, parts)


def _iterate_events(part: Element, bars: list[Bar], lengths: list[int]) -> Iterator[_Event]:
    """Yield the part's notes and directions. Add its meters and marks to `bars`, and fill in `lengths`."""
    ticks_per_division, transpositions, meter, endings = Fraction(QUARTER), {"": 0}, None, 0
    for index, measure in enumerate(part.iterfind("measure")):
        position = start = 0
        graces: list[list[_Event]] = []
        try:
            for element in measure:
                duration = element.findtext("duration", "0")
                length = round(
                    ticks_per_division * (int(duration) if duration.isdecimal() else _parse_decimal(duration))
                )
                is_note, is_grace = element.tag == "note", element.find("grace") is not None
                if element.tag in ("note", "backup", "forward") and not is_grace:
                    yield from _position_graces(graces, position)
                if is_note:
                    pitch = _parse_pitch(element.find("pitch"), "")
                    if pitch is not None:
                        pitch += transpositions.get(element.findtext("staff", "1"), transpositions[""])
                    is_chord = element.find("chord") is not None
                    if is_grace:
                        graces += [] if is_chord and graces else [[]]
                        graces[-1].append(_Event(element, index, 0, GRACE_LENGTH, pitch))
                        continue
                    start, position = (start, position) if is_chord else (position, position + length)
                    yield _Event(element, index, start, length, pitch)
                elif element.tag in ("backup", "forward"):
                    position = max(0, position - length) if element.tag == "backup" else position + length
                elif element.tag == "attributes":
                    if divisions := element.findtext("divisions"):
                        ticks_per_division = QUARTER / _parse_decimal(divisions)
                    meter = _parse_meter(element.find("time")) or meter
                    for item in element.iterfind("transpose"):
                        transpositions[item.get("number", "")] = round(float(item.findtext("chromatic") or 0))
                elif element.tag in ("direction", "sound", "barline"):
                    endings = add_bar_marks(element, bars, index, position, endings)
                    yield _Event(element, index, position)
                if not 0 <= length <= MAX_QUARTERS_PER_BAR * QUARTER >= position:
                    raise ValueError(f"the duration {duration[:20]} is out of range")
                lengths[index] = max(lengths[index], position)
            yield from _position_graces(graces, position)
            bars[index].endings |= endings
            if meter:
                bars[index].per_bar, bars[index].unit = meter
        except (ValueError, ArithmeticError, LookupError) as error:
            raise create_invalid_error(f"part {part.get('id')}, bar {index + 1}: {error}") from error


def _parse_decimal(text: str) -> Fraction:
    return Fraction(float(text)).limit_denominator(10**6)


def _position_graces(graces: list[list[_Event]], position: int) -> Iterator[_Event]:
    """Remove and yield the grace chords, which end at `position` and take no time from the bar."""
    for count, chord in enumerate(graces, -len(graces)):
        yield from (event._replace(start=position + count * GRACE_LENGTH) for event in chord)
    graces.clear()


def _parse_pitch(element: Element | None, prefix: str) -> int | None:
    if element is None:
        return None
    step, octave = element.findtext(f"{prefix}step", "").strip().upper(), element.findtext(f"{prefix}octave", "")
    if step not in SEMITONES:
        raise ValueError(f"'{step[:20]}' is not a note name")
    return SEMITONES[step] + round(float(element.findtext(f"{prefix}alter") or 0)) + 12 * (int(octave) + 1)


def _parse_meter(time: Element | None) -> tuple[int, int] | None:
    """Parse a time signature, which may be a sum such as 3+2/8 or 2/4+3/8."""
    if time is None or not (units := [int(item.text or "") for item in time.iterfind("beat-type")]):
        return None
    counts = [sum(map(int, (item.text or "").split("+"))) for item in time.iterfind("beats")]
    bar = Bar(sum(count * max(units) // unit for count, unit in zip(counts, units, strict=True)), max(units))
    return bar.per_bar, bar.unit


def _get_staff(element: Element) -> str:
    return element.findtext("staff", "1").strip()


def _create_part(part: Element, header: Element, events: list[_Event], bars: list[Bar], lengths: list[int]) -> Part:
    """Read one staff, since a notation staff repeats the notes of its tablature staff."""
    notes = [event for event in events if event.element.tag == "note" and event.element.find("cue") is None]
    fretted = [note for note in notes if all(note.element.find(f".//{tag}") is not None for tag in ("string", "fret"))]
    counts = Counter(_get_staff(note.element) for note in fretted)
    clefs = {clef.get("number", "1"): clef.findtext("sign") for clef in part.iterfind("measure/attributes/clef")}
    staff = max(counts, key=lambda staff: (clefs.get(staff) == "TAB", counts[staff]), default="1")
    fretted = [note for note in fretted if _get_staff(note.element) == staff]
    try:
        positions = [_parse_position(note) for note in fretted]
        tuning = _find_tuning(part, staff, fretted, positions) if fretted else Tuning(())
        techniques = _collect_techniques(events)
        bar_notes = _convert_notes(fretted, positions, techniques, tuning, bars)
        program = int(header.findtext(".//midi-program") or STANDARD_TUNING.midi_program + 1) - 1
    except (ValueError, ArithmeticError) as error:
        raise create_invalid_error(f"part {part.get('id')}: {error}") from error
    missing_count = sum(note.pitch is not None and _get_staff(note.element) == staff for note in notes) - len(fretted)

    def get_bars() -> list[WrittenBar]:
        if missing_count > 0:
            raise GuitarbenchError(
                f"in part {part.get('id')}, {missing_count} of {len(fretted) + missing_count} notes have no string or "
                "no fret. Add a tablature staff, and export it again"
            )
        filled = (n if n > bar.length + LENGTH_TOLERANCE else bar.length for n, bar in zip(lengths, bars, strict=True))
        return list(map(WrittenBar, bar_notes, filled))

    is_drums = (header.findtext(".//midi-channel") or "").strip() == "10"
    return Part((header.findtext("part-name") or "").strip(), tuning, program, is_drums, len(fretted), get_bars)


def _parse_position(note: _Event) -> tuple[int, int]:
    """Return the string number, which is 1 for the highest string, and the fret."""
    string, fret = (note.element.findtext(f".//{tag}", "").strip() for tag in ("string", "fret"))
    if not (re.fullmatch(r"-?\d{1,2}", fret) and string.isdecimal() and 0 < int(string) <= 2 * MAX_STRINGS):
        raise ValueError(f"bar {note.bar_index + 1} has a note on string '{string[:20]}', fret '{fret[:20]}'")
    return int(string), int(fret)


def _find_tuning(part: Element, staff: str, notes: list[_Event], positions: list[tuple[int, int]]) -> Tuning:
    """Return the declared tuning and capo, corrected where most of a string's pitches contradict them."""
    details = [item for item in part.iterfind("measure/attributes/staff-details") if item.get("number", staff) == staff]
    tunings = [item.findall("staff-tuning") for item in [*details, *part.iterfind("measure/attributes/staff-details")]]
    lines = sorted(next(filter(None, tunings), []), key=lambda item: int(item.get("line", 0)))
    strings = [_parse_pitch(item, "tuning-") or 0 for item in lines]
    if not strings:
        line_count = max((int(item.findtext("staff-lines") or 0) for item in details), default=0)
        string_count = max(line_count or len(STANDARD_TUNING), *(number for number, _ in positions))
        strings = list(REFERENCE_PITCHES.get(string_count, [0] * string_count))
    texts = (CAPO_TEXT.fullmatch(item.text or "") for item in part.iterfind("measure/direction/direction-type/words"))
    capos = [*(item.findtext("capo") for item in details), *(match[1] for match in texts if match)]
    capo = int(next(filter(None, capos), 0))

    # The octave is ignored, since exporters disagree on whether guitar parts are transposed.
    errors: dict[int, Counter[int]] = defaultdict(Counter)
    for note, (number, fret) in zip(notes, positions, strict=True):
        if note.pitch is not None and number <= len(strings) and not get_note_techniques(note.element) & UNPITCHED:
            errors[-number][(note.pitch - strings[-number] - fret) % 12] += 1
    shifts = {string: counts.most_common(1)[0][0] for string, counts in errors.items()}
    if len(set(shifts.values())) == 1 and (shift := max(shifts.values())) <= 7:
        # Written pitches may include the capo or not.
        return Tuning(tuple(strings), capo if shift in (0, capo % 12) else shift)
    for string, shift in shifts.items():
        strings[string] += (shift - capo + 7) % 12 - 7
    return Tuning(tuple(strings), capo)


def _collect_techniques(events: list[_Event]) -> dict[tuple[int, int, int | None], int]:
    """Return techniques by (bar index, start, pitch), from all staves, since some are marked on only one."""
    techniques: dict[tuple[int, int, int | None], int] = defaultdict(int)
    lines: dict[tuple[str, str], int] = {}  # The techniques of each dashed line or bracket that is open.
    text_flags, text_position = 0, (0, 0)
    # Text is less exact, since it applies to whole chords, so it is ignored for techniques that notes carry.
    note_flags = {event.element: get_note_techniques(event.element) for event in events if event.element.tag == "note"}
    text_mask = ~reduce(or_, note_flags.values(), 0)
    for event in sorted(events, key=lambda event: (event.bar_index, event.start, event.element.tag == "note")):
        element, position = event.element, (event.bar_index, event.start)
        text_flags, text_position = text_flags if position == text_position else 0, position
        if element.tag == "note":
            flags = note_flags[element] | text_flags
            for line_flags in lines.values():
                flags |= line_flags
            techniques[event.bar_index, event.start, event.pitch] |= flags
            continue
        flags = get_text_techniques(" ".join(item.text or "" for item in element.iter("words"))) & text_mask
        text_flags |= flags
        for line in element.iterfind("direction-type/*[@type]"):
            key = line.tag, line.get("number", "1")
            if line.tag in ("dashes", "bracket") and line.get("type") == "start":
                lines[key] = text_flags
            elif line.get("type") == "stop":
                lines.pop(key, None)
    return techniques


def _convert_notes(
    notes: list[_Event],
    positions: list[tuple[int, int]],
    techniques: dict[tuple[int, int, int | None], int],
    tuning: Tuning,
    bars: list[Bar],
) -> list[list[WrittenNote]]:
    bar_notes: list[list[WrittenNote]] = [[] for _ in bars]
    voices: dict[str, int] = {}
    # A tie can end in another voice, or on another string. Values are (voice, pitch), by (string, fret).
    open_ties: dict[tuple[int, int], tuple[int, int | None]] = {}
    for note, (number, fret) in sorted(zip(notes, positions, strict=True), key=lambda pair: pair[0][1:3]):
        element, string = note.element, len(tuning) - number
        voice = voices.setdefault(element.findtext("voice", "1").strip(), len(voices))
        tie_types = {item.get("type") for item in [*element.iter("tie"), *element.iter("tied")]}
        is_tied = False
        if not tie_types.isdisjoint(("stop", "continue")):
            same_pitch = (key for key, (_, pitch) in open_ties.items() if pitch == note.pitch)
            origin = (string, fret) if (string, fret) in open_ties else next(same_pitch, None)
            # A tie into a later ending has the origin that the first ending has used.
            is_tied = bool(origin or bars[note.bar_index].endings)
            if origin:
                (string, fret), (voice, _) = origin, open_ties.pop(origin)
        if not tie_types.isdisjoint(("start", "continue")):
            open_ties[string, fret] = voice, note.pitch
        technique = techniques[note.bar_index, note.start, note.pitch] | (Technique.DEAD if fret < 0 else 0)
        interval = 0
        if technique & Technique.HARMONIC and 0 <= string < len(tuning) and note.pitch is not None:
            interval = get_harmonic_interval(element, fret, note.pitch - int(tuning.open_pitches[string]) - fret)
        written_note = WrittenNote(note.start, note.length, voice, string, max(0, fret), technique, is_tied, interval)
        bar_notes[note.bar_index].append(written_note)
    return bar_notes
