"""The playing techniques that MusicXML marks on notes and in text."""

import re
from xml.etree.ElementTree import Element

from guitarbench.music.harmonics import MAX_INTERVAL, OCTAVE, get_default_interval, get_natural_interval
from guitarbench.music.notes import Technique

# By tag, or by (tag, type).
ELEMENT_TECHNIQUES: dict[object, Technique] = {
    "bend": Technique.BEND,
    "harmonic": Technique.HARMONIC,
    "grace": Technique.GRACE,
    "staccato": Technique.STACCATO,
    "wavy-line": Technique.VIBRATO,
    ("tied", "let-ring"): Technique.LET_RING,
    **dict.fromkeys([("hammer-on", "stop"), ("pull-off", "stop")], Technique.HAMMER_ON),
    **dict.fromkeys([("slide", "start"), ("glissando", "start"), "scoop", "plop", "doit", "falloff"], Technique.SLIDE),
}
TEXT_TECHNIQUES = {
    Technique.PALM_MUTE: re.compile(r"(?i)\bp\. ?m\b|\bpm\b|palm"),
    Technique.LET_RING: re.compile(r"(?i)let.?ring"),
    Technique.VIBRATO: re.compile(r"(?i)(?<!non )(?<!senza )\bvib(rato)?\b"),
}
# MusicXML has no element for the interval of a harmonic that is written at the pitch of its fret.
INTERVAL_TEXT = re.compile(r"harmonic \+(\d\d?)")


def get_text_techniques(text: str) -> int:
    return sum(flag for flag, pattern in TEXT_TECHNIQUES.items() if pattern.search(text))


def get_note_techniques(note: Element) -> int:
    flags = 0
    for element in note.iter():
        tag = element.tag
        if flag := ELEMENT_TECHNIQUES.get(tag) or ELEMENT_TECHNIQUES.get((tag, element.get("type"))):
            flags |= flag.value
        elif tag in ("mute", "other-technical", "other-ornament"):
            flags |= get_text_techniques(element.text or "")
        elif tag == "notehead" and (element.text or "").strip() in ("x", "cross"):
            flags |= Technique.DEAD.value
    # A wavy line after a trill sign extends the trill.
    is_trill = flags & Technique.VIBRATO.value and note.find(".//trill-mark") is not None
    return flags & ~Technique.VIBRATO.value if is_trill else flags


def get_harmonic_interval(note: Element, fret: int, written_interval: int) -> int:
    """`written_interval` is the note's written pitch minus the pitch of its fret."""
    for item in note.iter("other-technical"):
        if match := INTERVAL_TEXT.fullmatch(item.text or ""):
            return min(int(match[1]), MAX_INTERVAL)
    if note.find(".//harmonic/sounding-pitch") is not None and 0 < written_interval <= MAX_INTERVAL:
        return written_interval
    if note.find(".//harmonic/artificial") is not None:
        return OCTAVE
    return get_natural_interval(fret) if note.find(".//harmonic/natural") is not None else get_default_interval(fret)
