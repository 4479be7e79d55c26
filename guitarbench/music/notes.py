"""Notes and pitch contours."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntFlag, auto
from functools import lru_cache
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from guitarbench.music.columns import Array, Columns
from guitarbench.music.fretboard import MAX_WRITTEN_FRET, Tuning, hz_to_midi
from guitarbench.music.harmonics import get_default_interval

UNKNOWN_POSITION = -1  # The `string` and `fret` of notes that have only a pitch.
MAX_MIDI_PITCH = 127


class Technique(IntFlag):
    """Bit flags for how a note is played, as stored in `Notes.technique`.

    Attributes
    ----------
    BEND, SLIDE, PALM_MUTE, HARMONIC, DEAD, GRACE, LET_RING, STACCATO, VIBRATO : Technique
        The techniques of those names.
    HAMMER_ON : Technique
        The note is reached by a hammer-on or a pull-off, and is not picked.

    Examples
    --------
    >>> import guitarbench as gb
    >>> (gb.Technique.BEND | gb.Technique.PALM_MUTE).get_names()
    ['bend', 'palm_mute']
    """

    # The values are stored in datasets: append new members.
    BEND = auto()
    SLIDE = auto()
    HAMMER_ON = auto()
    PALM_MUTE = auto()
    HARMONIC = auto()
    DEAD = auto()
    GRACE = auto()
    LET_RING = auto()
    STACCATO = auto()
    VIBRATO = auto()

    def get_names(self) -> list[str]:
        """Return the lower-case name of each flag that is set."""
        return [str(flag.name).lower() for flag in self]


@lru_cache(1024)
def parse_techniques(text: str) -> int:
    """Parse technique names, in any case and with any separator, into flags. Raise `ValueError` for an unknown one."""
    text = re.sub(r"\b(hammer|pull|palm|let)[\s_-]*(on|off|mute|ring)\b", r"\1_\2", text.lower())
    names, flags = re.findall(r"\w+", text.replace("pull_off", "hammer_on")), 0
    for name in filter(lambda name: name not in ("none", "nan", "na", "normal"), names):
        if name.upper() not in Technique.__members__:
            raise ValueError(f"'{name}' is not a technique. Use any of: {' '.join((~Technique(0)).get_names())}")
        flags |= Technique[name.upper()].value
    return flags


@dataclass(frozen=True, eq=False)
class Notes(Columns):
    """A table of notes, with one array for each column. Index it with a mask, an index array or a slice.

    Parameters
    ----------
    onset, offset : array_like, shape (n_notes,)
        Start and end times in seconds.
    string : array_like, shape (n_notes,)
        String indices, where 0 is the lowest string.
    fret : array_like, shape (n_notes,)
        Fret numbers, counted from the capo.
    measured_pitch : array_like, shape (n_notes,), optional
        Fractional MIDI pitch, if the source has it.
    technique : array_like, shape (n_notes,), optional
        `Technique` flags; None if the source does not label techniques.
    harmonic_interval : array_like, shape (n_notes,), optional
        The sounding pitch minus (open string + capo + fret), in semitones: 0 except for harmonics.
    pitch : array_like, shape (n_notes,), optional
        The sounding MIDI pitch of notes whose strings are unknown. `from_pitches` sets it.
    velocity : array_like, shape (n_notes,), optional
        Loudness as a MIDI velocity, from 1 to 127.
    bend : array_like, shape (n_notes,), optional
        The peak of each bend in semitones above the fret's pitch, or 0. If None, a `BEND` is a whole tone.

    Attributes
    ----------
    has_strings : bool
        Whether `string` and `fret` are known.

    Methods
    -------
    has(technique)
        Return a boolean mask of the notes that have any of the `Technique` flags in `technique`.

    Raises
    ------
    GuitarbenchError
        If the columns differ in length, or an integer column has a fractional value.

    Examples
    --------
    >>> import guitarbench as gb
    >>> notes = gb.Notes(onset=[0.0, 0.5], offset=[0.5, 1.0], string=[0, 5], fret=[3, 0])
    >>> notes[notes.onset > 0.25].get_sounding_pitches(gb.Tuning()).tolist()
    [64]
    """

    onset: Array
    offset: Array
    string: Array
    fret: Array
    measured_pitch: Array | None = None
    technique: Array | None = None
    harmonic_interval: Array | None = None
    pitch: Array | None = None
    velocity: Array | None = None
    bend: Array | None = None

    dtypes: ClassVar = {
        "onset": np.float64,
        "offset": np.float64,
        "string": np.int16,
        "fret": np.int16,
        "measured_pitch": np.float64,
        "technique": np.uint16,
        "harmonic_interval": np.int16,
        "pitch": np.int16,
        "velocity": np.uint8,
        "bend": np.float32,
    }

    @classmethod
    def from_pitches(cls, onset: Array, offset: Array, pitch: ArrayLike, technique: Array | None = None) -> Self:
        """Create notes whose strings are unknown. Their `string` and `fret` are -1.

        Parameters
        ----------
        onset, offset : array_like, shape (n_notes,)
            Start and end times in seconds.
        pitch : array_like, shape (n_notes,)
            Sounding MIDI pitches. Fractional ones are rounded, and kept in `measured_pitch`.
        technique : array_like, shape (n_notes,), optional
            `Technique` flags.

        Returns
        -------
        notes : Notes
            Notes for which `has_strings` is False.

        Examples
        --------
        >>> import guitarbench as gb
        >>> gb.Notes.from_pitches([0.0], [0.5], [64]).has_strings
        False
        """
        exact_pitch = np.asarray(pitch, float)
        rounded_pitch, unknown = np.round(exact_pitch), np.full(exact_pitch.shape, UNKNOWN_POSITION)
        measured_pitch = None if (rounded_pitch == exact_pitch).all() else exact_pitch
        return cls(onset, offset, unknown, unknown, measured_pitch, technique, pitch=rounded_pitch)

    @property
    def has_strings(self) -> bool:
        """Whether `string` and `fret` are known. This applies to the whole table."""
        return self.pitch is None

    def has(self, technique: Technique) -> Array:
        """Return a boolean mask, shape (n_notes,), of the notes that have any of the flags in `technique`."""
        return np.zeros(len(self), bool) if self.technique is None else self.technique & int(technique) != 0

    def get_harmonic_intervals(self) -> Array:
        """Return `harmonic_interval`, or else derive it from the fret of each note flagged `HARMONIC`."""
        if self.harmonic_interval is not None:
            return self.harmonic_interval
        intervals, is_harmonic = np.zeros(len(self), np.int16), self.has(Technique.HARMONIC) & self.has_strings
        intervals[is_harmonic] = [get_default_interval(fret) for fret in self.fret[is_harmonic].tolist()]
        return intervals

    def get_bends(self) -> Array:
        """Return the peak of each note's bend in semitones: 0 without `BEND`, and a whole tone if it is unknown."""
        peaks = 2.0 if self.bend is None else np.where(self.bend > 0, self.bend, 2.0)
        return np.where(self.has(Technique.BEND), peaks, 0.0)

    def get_sounding_pitches(self, tuning: Tuning) -> Array:
        """Compute the MIDI pitch that each note sounds, including harmonics and excluding bends.

        Parameters
        ----------
        tuning : Tuning
            The tuning that the frets assume. Ignored if the strings are unknown.

        Returns
        -------
        pitches : np.ndarray of int16, shape (n_notes,)
            Without `harmonic_interval`, a harmonic is natural if its fret is a node, and else an octave higher.

        Examples
        --------
        >>> import guitarbench as gb
        >>> notes = gb.Notes([0.0], [1.0], [0], [7], technique=[gb.Technique.HARMONIC])
        >>> notes.get_sounding_pitches(gb.Tuning()).tolist()
        [59]
        """
        if self.pitch is not None:
            return self.pitch
        return tuning.get_pitch(self.string, self.fret) + self.get_harmonic_intervals()

    def get_next_onsets_on_string(self, mask: Array | bool = True) -> Array:
        """Return the onset of the next note in `mask` on each note's string; infinity if there is none."""
        keys = self.string + 1j * self.onset  # Complex numbers compare lexicographically.
        sorted_keys = np.sort(np.append(keys[np.broadcast_to(mask, keys.shape)], np.inf))
        next_keys = sorted_keys[sorted_keys.searchsorted(keys, "right")]
        return np.where(next_keys.real == self.string, next_keys.imag, np.inf)

    def get_sort_order(self) -> Array:
        """Return row indices by onset and then the other columns, so that a file's row order never matters."""
        return np.lexsort((self.fret, self.offset, self.string if self.pitch is None else self.pitch, self.onset))

    def sort_rows(self) -> Self:
        return self if (self.onset[1:] > self.onset[:-1]).all() else self[self.get_sort_order()]

    def find_first_error(
        self, string_count: int | None, *, max_fret: int = MAX_WRITTEN_FRET, lines: Sequence[int] | None = None
    ) -> str | None:
        """Describe the first invalid note, if any. `lines` has the line number of each note in its file."""
        masks = {
            "has a time that is not a number": ~np.isfinite(self.onset + self.offset),
            "ends before it starts (an offset is a time, not a duration)": self.offset < self.onset,
        }
        if self.pitch is not None:
            is_out_of_range = (self.pitch < 0) | (self.pitch > MAX_MIDI_PITCH)
            masks[f"is outside MIDI 0 to {MAX_MIDI_PITCH} (a pitch is not a frequency)"] = is_out_of_range
        else:
            masks["has a negative fret (its pitch is below the open string)"] = self.fret < 0
            masks[f"is above fret {max_fret} (a fret is not a pitch)"] = self.fret > max_fret
            if string_count is not None:
                is_out_of_range = (self.string < 0) | (self.string >= string_count)
                masks[f"is on no string (they count from 0, the lowest, to {string_count - 1})"] = is_out_of_range
        for message, mask in masks.items():
            if mask.any():
                row = int(mask.argmax())
                location = f"line {lines[row]}: " if lines else ""
                position = f"string {self.string[row]}, fret {self.fret[row]}"
                position = position if self.pitch is None else f"pitch {self.pitch[row]}"
                return f"{location}the note from {self.onset[row]:g} to {self.offset[row]:g} s, {position}, {message}"
        return None


@dataclass(frozen=True, eq=False)
class Contours(Columns):
    """Pitch measurements, sorted by string and then time, with silence omitted.

    `frequency` is in Hz, and zero or negative where unvoiced. `index` groups a string's points into contours.
    """

    time: Array
    string: Array
    frequency: Array
    index: Array

    dtypes: ClassVar = {"time": np.float64, "string": np.int8, "frequency": np.float32, "index": np.int32}

    def get_time_step(self) -> float | None:
        """Return the median time between a contour's points; None if no contour has two."""
        gaps = np.diff(self.time)[(np.diff(self.string) == 0) & (np.diff(self.index) == 0)]
        return float(np.median(gaps)) if len(gaps) else None

    def sample_pitch(self, times: Array, string_count: int) -> Array:
        """Return fractional MIDI pitch, shape (times, strings): the nearest point within half a step, else NaN."""
        pitch = np.full((len(times), string_count), np.nan)
        max_distance = 0.505 * (self.get_time_step() or 0)
        for string in np.unique(self.string):
            points = self[self.string == string]
            nearest = find_nearest(points.time, times)
            is_voiced = (np.abs(points.time[nearest] - times) <= max_distance) & (points.frequency[nearest] > 0)
            pitch[is_voiced, string] = hz_to_midi(points.frequency[nearest[is_voiced]].astype(float))
        return pitch


def find_nearest(sorted_values: Array, queries: Array) -> Array:
    """Return the index of the entry of `sorted_values` that is nearest to each query; the lower one on a tie."""
    return np.searchsorted((sorted_values[1:] + sorted_values[:-1]) / 2, queries)
