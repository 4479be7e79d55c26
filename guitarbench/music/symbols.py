"""Chord and key labels, in the syntax of JAMS and mir_eval, as the symbols that notation prints."""

import re
from functools import lru_cache
from typing import NamedTuple

from guitarbench.music.fretboard import NOTE_NAMES, SEMITONES

SHARP_NAMES = ("C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B")
FLAT_NAMES = ("C", "Db", "D", "Eb", "E", "F", "Gb", "G", "Ab", "A", "Bb", "B")
MAJOR_SCALE = tuple(SEMITONES.values())
QUALITY_SUFFIXES = {"maj": "", "hdim7": "m7b5", "maj6": "6", "minmaj7": "m(maj7)", "1": ""}


class Key(NamedTuple):
    """`fifths` is the number of sharps, or minus the number of flats."""

    fifths: int
    is_minor: bool

    @property
    def name(self) -> str:
        tonic = spell_pitch(7 * self.fifths + (9 if self.is_minor else 0), self)
        return f"{tonic} {'minor' if self.is_minor else 'major'}"


class Chord(NamedTuple):
    """`quality` is a shorthand such as `min7`. `bass` is empty in root position."""

    root: str
    quality: str
    bass: str

    @property
    def suffix(self) -> str:
        return QUALITY_SUFFIXES.get(self.quality, self.quality.replace("min", "m"))

    @property
    def name(self) -> str:
        return self.root + self.suffix + (f"/{self.bass}" if self.bass else "")


def spell_pitch(pitch: int, key: Key | None) -> str:
    """Return the note name, without an octave, using the key's accidentals."""
    names = NOTE_NAMES if not (key and key.fifths) else SHARP_NAMES if key.fifths > 0 else FLAT_NAMES
    return names[pitch % 12]


def _count_alteration(accidentals: str) -> int:
    return accidentals.count("#") - accidentals.count("b")


def parse_key(label: str) -> Key | None:
    """Parse a label such as `Eb:major` or `F# minor`; None for any other mode."""
    if not (match := re.fullmatch(r"([A-G])([#b]*)(?:[: ](maj|min)(?:or)?)?", label)):
        return None
    major_tonic = SEMITONES[match[1]] + _count_alteration(match[2]) + (3 if match[3] == "min" else 0)
    return Key((7 * major_tonic + 5) % 12 - 5, match[3] == "min")


@lru_cache(1024)
def parse_chord(label: str, key: Key | None) -> Chord | None:
    """Parse a label such as `A:min7/b3`, ignoring added and omitted degrees; None for no chord."""
    if not (match := re.fullmatch(r"([A-G])([#b]*)(?::(\w*)(?:\(.*\))?)?(?:/([#b]*)(\d+))?", label, re.ASCII)):
        return None
    root = SEMITONES[match[1]] + _count_alteration(match[2])
    interval = MAJOR_SCALE[(int(match[5]) - 1) % 7] + _count_alteration(match[4]) if match[5] else 0
    return Chord(spell_pitch(root, key), match[3] or "maj", spell_pitch(root + interval, key) if interval % 12 else "")
