"""Mapping the names of MIDI files and tracks to strings."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from guitarbench.music.fretboard import MAX_STRINGS, SEMITONES, Tuning

STRING_NAMES = ("low_E", "A", "D", "G", "B", "high_e")
REGISTER = "(low|high|hi|middle|mid)?"
NOTE_NAME = re.compile(rf"(?i){REGISTER}([a-g])(#|♯|sharp|b|♭|flat)?(\d?){REGISTER}")


class _NoteName(NamedTuple):
    """`digit` is an octave or a string number. `register` is `low`, `hi`, `mid` or empty."""

    pitch_class: int
    digit: int | None
    register: str
    is_lower_case: bool


def get_string_names(string_count: int) -> Sequence[str]:
    """Return the names that an export uses, lowest string first. Numbers count from the highest, as guitarists do."""
    if string_count == len(STRING_NAMES):
        return STRING_NAMES
    return [f"string_{number}" for number in range(string_count, 0, -1)]


def parse_names(names: Sequence[str]) -> tuple[list[int], str] | None:
    """Return a number for each name and `letters` or `numbers`; None unless all names are of one type.

    For letters the numbers only distinguish the strings, since their indices depend on the tuning.
    """
    standard = match_standard_names(names)
    if standard is not None and len(set(standard)) >= len(set(names)):
        return standard, "letters"
    notes = [note for note in map(_parse_note_name, names) if note]
    are_notes = len(notes) == len(names)
    digits = [re.findall(r"\d+", name) for name in names]
    are_numbers = all(len(matches) == 1 and int(matches[0]) <= MAX_STRINGS for matches in digits)
    if are_numbers and not (are_notes and len({note.pitch_class for note in notes}) > 1):
        return [int(matches[0]) for matches in digits], "numbers"
    if are_notes:
        return [names.index(name) for name in names], "letters"
    return None if standard is None else (standard, "letters")


def match_standard_names(names: Sequence[str]) -> list[int] | None:
    """Return the string index of each name, if all name strings of standard tuning."""
    strings = [string for string in map(_letter_to_string, names) if string is not None]
    if strings in ([0, 1, 2, 3, 4, 0], [0, 4, 3, 2, 1, 0]):  # Of two plain Es, the high one is beside the B.
        strings[5 if strings[4] == 4 else 0] = 5
    return strings if len(strings) == len(names) else None


def match_tuning_names(names: Sequence[str], tuning: Tuning) -> list[int] | None:
    """Return the string index of each name, if each distinct name identifies a different open string of `tuning`."""
    notes = {name: note for name in names if (note := _parse_note_name(name))}
    if len(notes) < len(set(names)):
        return None
    candidates = {name: _find_candidate_strings(note, tuning) for name, note in notes.items()}
    strings: dict[str, int] = {}
    # Specific names claim their strings first, and `d` is above `D`.
    for name in sorted(notes, key=lambda name: (len(candidates[name]), not notes[name].is_lower_case)):
        free = [string for string in candidates[name] if string not in strings.values()]
        if len(free) == 1 or (free and notes[name].is_lower_case and name.upper() in notes):
            strings[name] = free[-1]
    if len(strings) == len(notes):
        return [strings[name] for name in names]
    # Tracks with the same name, as in D A D G A D, are distinguished by their order.
    ascending, pitch_classes = list(range(len(tuning))), [notes[name].pitch_class for name in names]
    orders = [
        order
        for order in (ascending, ascending[::-1])
        if len(notes) < len(names) and [tuning.strings[string] % 12 for string in order] == pitch_classes
    ]
    return orders[0] if len(orders) == 1 else None


def _find_candidate_strings(note: _NoteName, tuning: Tuning) -> list[int]:
    count = len(tuning)
    strings = [string for string, pitch in enumerate(tuning.strings) if pitch % 12 == note.pitch_class]
    if note.register == "low":
        return [string for string in strings[:1] if string < count // 2 - 1]
    if note.register == "hi":
        return [string for string in strings[-1:] if string >= count // 2]
    by_octave = [string for string in strings if tuning.strings[string] // 12 - 1 == note.digit]
    return by_octave or [string for string in strings if count - string == note.digit] or strings


def _strip_filler(name: str) -> str:
    return re.sub(r"(?i)string|guitar|[^\w#♯♭]|_|(?<![a-g])#", "", name)


def _parse_note_name(name: str) -> _NoteName | None:
    if not (match := NOTE_NAME.fullmatch(_strip_filler(name))):
        return None
    prefix, letter, accidental, digit, suffix = match.groups("")
    shift = 0 if not accidental else 1 if accidental.lower() in ("#", "♯", "sharp") else -1
    register = (prefix or suffix).lower().replace("high", "hi")[:3]
    return _NoteName(
        (SEMITONES[letter.upper()] + shift) % 12, int(digit) if digit else None, register, letter.islower()
    )


def _letter_to_string(name: str) -> int | None:
    rest = _strip_filler(name)
    if re.fullmatch(r"(?i)\d?(lowe|elow|e2|e6)\d?", rest):
        return 0
    if re.fullmatch(r"(?i)\d?(highe|ehigh|hie|e4|e1)\d?", rest):
        return 5
    letter = re.fullmatch(r"\d?([EADGBeadgb])\d?", rest)
    if letter is None:
        return None
    return 5 if letter[1] == "e" else "EADGB".index(letter[1].upper())
