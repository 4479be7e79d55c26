"""Strings, frets and the pitches that they sound. String 0 is the lowest, and a fret counts from the capo."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.music.columns import Array

SILENT = -1
MAX_CAPO = 24
MAX_FRET = 36  # Above any real neck: a larger number is a pitch or a mistake.
MAX_WRITTEN_FRET = 99  # What Guitar Pro lets its users type, and a dataset stores.


@dataclass(frozen=True)
class Tuning:
    """The open strings and the capo of an instrument. `len(tuning)` is the number of strings.

    Parameters
    ----------
    strings : tuple of int, default (40, 45, 50, 55, 59, 64)
        The MIDI pitch of each open string without the capo, from string 0, the lowest.
    capo : int, default 0
        The fret of the capo. Frets count from it.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.Tuning(capo=2).open_pitches.tolist()
    [42, 47, 52, 57, 61, 66]
    """

    strings: tuple[int, ...] = (40, 45, 50, 55, 59, 64)
    capo: int = 0

    def __len__(self) -> int:
        return len(self.strings)

    @cached_property
    def open_pitches(self) -> Array:
        """The MIDI pitch of each string at fret 0, including the capo."""
        return np.array(self.strings, np.int16) + self.capo

    @property
    def is_bass(self) -> bool:
        """Whether the highest string is at most a six-string bass's C3."""
        return max(self.strings) <= 48

    @property
    def midi_program(self) -> int:
        """The General MIDI program, from 0: a fingered bass or a steel-string guitar."""
        return 33 if self.is_bass else 25

    def get_pitch(self, string: Array, fret: Array) -> Array:
        return self.open_pitches[string] + fret

    def transpose_strings(self, semitones: int) -> "Tuning":
        return Tuning(tuple(pitch + semitones for pitch in self.strings), self.capo)

    def find_string_offset(self, other: "Tuning") -> int:
        """Return the string that best corresponds to string 0 of `other`, which has at most as many strings."""
        windows = np.lib.stride_tricks.sliding_window_view(self.strings, len(other))
        return int(np.abs(windows - other.strings).sum(axis=1).argmin())


STANDARD_TUNING = Tuning()
MIN_STRINGS, MAX_STRINGS = 4, 8
NAMED_TUNINGS = {
    "standard": "EADGBE",
    "drop-d": "DADGBE",
    "half-step-down": "Eb Ab Db Gb Bb Eb",
    "seven-string": "BEADGBE",
    "eight-string": "F# B E A D G B E",
    "bass": "EADG",
    "five-string-bass": "BEADG",
    "six-string-bass": "B0 E1 A1 D2 G2 C3",
}
# By string count: the tunings that determine the octave of a note name that has none.
REFERENCE_PITCHES = {4: (28, 33, 38, 43), 5: (23, 28, 33, 38, 43)} | {
    count: (30, 35, *STANDARD_TUNING.strings)[-count:] for count in (6, 7, 8)
}
SEMITONES = {"C": 0, "D": 2, "E": 4, "F": 5, "G": 7, "A": 9, "B": 11}
NOTE_NAMES = ("C", "C#", "D", "Eb", "E", "F", "F#", "G", "Ab", "A", "Bb", "B")


def format_pitch_name(pitch: int) -> str:
    """Format a MIDI pitch in scientific pitch notation, such as `E2` for 40."""
    return f"{NOTE_NAMES[pitch % 12]}{pitch // 12 - 1}"


def parse_tuning(text: str, capo: int = 0) -> Tuning:
    """Parse 4 to 8 strings, lowest first: a name, MIDI numbers, or notes such as `DADGAD` or `Eb1 Ab1 Db2 Gb2`.

    A note with no octave is the one nearest to that string of a standard bass (4 or 5 strings) or guitar.
    """
    name = re.sub(r"[\s_]+", "-", text.strip().lower())
    for digit, word in zip("5678", ("five", "six", "seven", "eight"), strict=True):
        name = re.sub(rf"^{digit}-?string", f"{word}-string", name)
    spelled = NAMED_TUNINGS.get(name, text).strip()
    tokens = re.findall(r"[^\s,;-]+", spelled)
    if len(tokens) == 1:
        tokens = re.findall(r".[#b]?\d?", spelled) if spelled != spelled.lower() else list(spelled)
        # In `EADGbe`, the b is a string and not a flat.
        tokens = [] if len(tokens) != len(STANDARD_TUNING) and re.search("[A-G]b[a-g]", spelled) else tokens
    strings = []
    for token, reference in zip(tokens, REFERENCE_PITCHES.get(len(tokens), ()), strict=False):
        if note := re.fullmatch(r"([A-Ga-g])([#b]?)(\d?)", token):
            semitone = SEMITONES[note[1].upper()] + (note[2] == "#") - (note[2] == "b")
            max_drop = 6 if len(tokens) == 5 else 7  # A five-string bass can be tuned a fourth higher: EADGC.
            nearest = reference + (semitone - reference + max_drop) % 12 - max_drop
            strings.append(semitone + 12 * (int(note[3]) + 1) if note[3] else nearest)
        elif token.isdecimal() and 12 <= int(token) < 100:
            strings.append(int(token))
    if not MIN_STRINGS <= len(strings) == len(tokens):
        raise GuitarbenchError(
            f"'{text}' is not a tuning. Pass {MIN_STRINGS} to {MAX_STRINGS} notes or MIDI numbers from the lowest "
            f"string, such as DADGAD, or one of: {', '.join(NAMED_TUNINGS)}."
        )
    return Tuning(tuple(strings), capo)


def resolve_tuning(tuning: Tuning | str, capo: int | None) -> Tuning:
    """Return `tuning`, parsed if it is text, with `capo` instead of its capo unless that is None."""
    tuning = parse_tuning(tuning) if isinstance(tuning, str) else tuning
    if not MIN_STRINGS <= len(tuning) <= MAX_STRINGS:
        raise GuitarbenchError(f"`tuning` must have {MIN_STRINGS} to {MAX_STRINGS} strings; got {len(tuning)}.")
    if not 0 <= (capo or 0) <= MAX_CAPO:
        raise GuitarbenchError(f"`capo` must be from 0 to {MAX_CAPO}; got {capo}.")
    return tuning if capo is None else Tuning(tuning.strings, capo)


def midi_to_hz(pitch: Array) -> Array:
    return 440 * 2 ** ((pitch - 69) / 12)


def hz_to_midi(frequency: Array) -> Array:
    return 69 + 12 * np.log2(frequency / 440)
