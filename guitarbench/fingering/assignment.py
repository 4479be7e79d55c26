"""From a table of pitches to a table of tablature notes."""

from dataclasses import replace

import numpy as np

from guitarbench.fingering.model import NO_STRING, choose_strings
from guitarbench.fingering.network import Weights
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import Tuning
from guitarbench.music.harmonics import OCTAVE, get_natural_interval
from guitarbench.music.notes import Notes, Technique
from guitarbench.music.playability import SIMULTANEITY_SECONDS

# The fret of a natural harmonic, by its semitones above the open string.
NATURAL_HARMONIC_FRETS = {fret + get_natural_interval(fret): fret for fret in (3, 4, 5, 7, 12)}


def assign_notes(weights: Weights, notes: Notes, source_tuning: Tuning, tuning: Tuning) -> tuple[Notes, Array, Array]:
    """Return the sorted notes with strings and frets in `tuning`, and masks of the input's notes that were dropped.

    The first mask marks the notes that are out of range, and the second those for which no string is free.
    Strings that `notes` already have, in `source_tuning`, only determine the pitches.
    """
    sounding_pitch, intervals = notes.get_sounding_pitches(source_tuning), notes.get_harmonic_intervals()
    # An interval under an octave exists at one fret only, but an octave harmonic can be played at every fret.
    has_lower_octave = sounding_pitch - OCTAVE >= tuning.open_pitches.min()
    intervals = np.where(notes.has(Technique.HARMONIC) & (intervals < OCTAVE) & has_lower_octave, OCTAVE, intervals)
    pitch = sounding_pitch - intervals
    strings = choose_strings(weights, notes.onset, notes.offset, pitch, tuning)

    has_collision = np.zeros(len(notes), bool)
    last_onsets = [-np.inf] * len(tuning)
    for index in np.lexsort((-notes.offset, pitch, notes.onset)).tolist():
        if (string := strings[index]) != NO_STRING:
            if notes.onset[index] - last_onsets[string] < SIMULTANEITY_SECONDS:
                has_collision[index] = True
            else:
                last_onsets[string] = notes.onset[index]

    frets = pitch - tuning.open_pitches[strings]
    for index in np.flatnonzero((frets == 0) & (intervals > 0)).tolist():
        frets[index] = NATURAL_HARMONIC_FRETS.get(intervals[index], 0)
        intervals[index] -= frets[index]
    # A default interval depends on the fret, so it is stated for every harmonic.
    stated_intervals = intervals if notes.has(Technique.HARMONIC).any() else None
    assigned = replace(notes, string=strings, fret=frets, pitch=None, harmonic_interval=stated_intervals)
    is_out_of_range = strings == NO_STRING
    return assigned[~is_out_of_range & ~has_collision].sort_rows(), is_out_of_range, has_collision
