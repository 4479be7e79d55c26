"""Label rules: how each protocol decides which frames a note covers, and which note gets a shared cell."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from guitarbench.music.columns import Array
from guitarbench.music.frames import HOP_LENGTH, SAMPLE_RATE
from guitarbench.music.notes import Notes

FRAMES_PER_SECOND = SAMPLE_RATE / HOP_LENGTH


@dataclass(frozen=True)
class LabelRule:
    """`get_span` returns each note's start and stop frame. `order_notes` puts the note that wins a cell last."""

    get_span: Callable[[Notes, Array], tuple[Array, Array]]
    order_notes: Callable[[Notes], Notes] = lambda notes: notes
    max_fret: int | None = None
    applies_errata: bool = False
    # Tab-Estimator takes GuitarSet's times and lengths from MIDI files, not from its beats.
    uses_midi_timing: bool = False


def _get_half_open_span(notes: Notes, times: Array) -> tuple[Array, Array]:
    return times.searchsorted(notes.onset), times.searchsorted(notes.offset)


def _get_closed_span(notes: Notes, times: Array) -> tuple[Array, Array]:
    return times.searchsorted(notes.onset), times.searchsorted(notes.offset, "right")


def _get_rounded_span(notes: Notes, times: Array) -> tuple[Array, Array]:
    return np.round(notes.onset * FRAMES_PER_SECOND), np.round(notes.offset * FRAMES_PER_SECOND)


def _get_floored_span(notes: Notes, times: Array) -> tuple[Array, Array]:
    return times.searchsorted(notes.onset, "right") - 1, times.searchsorted(notes.offset, "right")


def _sort_by_descending_fret(notes: Notes) -> Notes:
    return notes[np.argsort(-notes.fret, kind="stable")]


LABEL_RULES = {
    "standard": LabelRule(_get_half_open_span, applies_errata=True),
    "tabcnn": LabelRule(_get_closed_span, lambda notes: notes[::-1], max_fret=18),
    "tab-estimator": LabelRule(_get_rounded_span, max_fret=19, uses_midi_timing=True),
    "fretnet": LabelRule(_get_floored_span, _sort_by_descending_fret, max_fret=19),
}
