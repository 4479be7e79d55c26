"""Playability: whether one fretting hand can play tablature as it is written."""

from typing import Any

import numpy as np

from guitarbench.music.columns import Array
from guitarbench.music.fretboard import STANDARD_TUNING, Tuning
from guitarbench.music.note_batch import NoteBatch
from guitarbench.music.notes import Notes, Technique

NECK_FRET_COUNT = 24
FINGER_COUNT = 4
MAX_SPAN_FRETS = 5
MAX_SHIFT_FRETS_PER_SECOND = 30
SIMULTANEITY_SECONDS = 0.03
# A note may be released early by the tolerance of mir_eval's offset metrics: the larger of these two.
RELEASE_SECONDS, RELEASE_FRACTION = 0.05, 0.2


def compute_reach(earlier_onset: Any, earlier_offset: Any, onset: Any) -> tuple[Any, Any]:
    """Return whether an earlier note is still held at `onset`, and the maximum distance from its fret, in frets.

    The times are seconds, as floats or as arrays that broadcast.
    """
    interval, overlap = onset - earlier_onset, earlier_offset - onset
    is_sustained = (overlap > RELEASE_SECONDS) & (overlap > RELEASE_FRACTION * (earlier_offset - earlier_onset))
    is_held = (interval < SIMULTANEITY_SECONDS) | is_sustained
    return is_held, MAX_SPAN_FRETS + MAX_SHIFT_FRETS_PER_SECOND * interval * (1 - is_held)


def find_playable_notes(notes: Notes, tuning: Tuning = STANDARD_TUNING) -> Array:
    """Return a boolean mask of the playable notes. Its mean is the playability rate.

    Each note is compared with the latest earlier note on every string. Both notes of a pair are unplayable if they
    are held on one string, or if both are fretted and farther apart than `compute_reach` allows. Notes that are held
    together on more than `FINGER_COUNT` different frets are unplayable, and so is a note beyond `NECK_FRET_COUNT`.
    Open strings and dead notes need no finger. Every note must have a string. A `NoteBatch` is checked by track.
    """
    order = notes.get_sort_order()
    onset, offset, string = notes.onset[order], notes.offset[order], notes.string[order]
    fret = np.where(notes.has(Technique.DEAD), 0, notes.fret)[order]

    # Shape (n_strings, n_notes): the index of the latest earlier note on each string, or -1.
    is_same_string = string == np.arange(len(tuning))[:, None]
    previous = np.full(is_same_string.shape, -1)
    previous[:, 1:] = np.maximum.accumulate(is_same_string * np.arange(1, len(notes) + 1), axis=1)[:, :-1] - 1
    has_previous = previous >= (notes.track.searchsorted(notes.track) if isinstance(notes, NoteBatch) else 0)
    is_held, reach = compute_reach(onset[previous], offset[previous], onset)
    is_held &= has_previous
    previous_fret = fret[previous] * has_previous

    is_too_far = (previous_fret > 0) & (fret > 0) & (np.abs(previous_fret - fret) > reach)
    held_frets = np.vstack([previous_fret * is_held, fret])
    finger_count = sum((frets > 0) & (frets != held_frets[:row]).all(0) for row, frets in enumerate(held_frets))
    conflicts = (is_held & is_same_string) | is_too_far | ((held_frets[:-1] > 0) & (finger_count > FINGER_COUNT))

    is_playable = np.empty(len(notes), bool)
    is_playable[order] = ~conflicts.any(0) & (fret + tuning.capo <= NECK_FRET_COUNT)
    is_playable[order[previous[conflicts]]] = False
    return is_playable
