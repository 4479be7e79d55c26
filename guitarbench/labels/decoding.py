"""Decoding frame-level tablature into notes."""

import numpy as np

from guitarbench.labels.rules import FRAMES_PER_SECOND
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import SILENT
from guitarbench.music.notes import Notes


def frames_to_notes(tab: Array, onsets: Array | None = None, *, early: float = 0) -> Notes:
    """Create a note for each run of one fret in `tab`, shape (frames, strings), shifted `early` frames earlier.

    `onsets`, of the same shape, has the fret that starts in each cell. If given, only its onsets start notes.
    """
    onset_frets = tab if onsets is None else onsets
    frets, onset_frets = (np.pad(cells.T, ((0, 0), (1, 1)), constant_values=SILENT) for cells in (tab, onset_frets))
    width, onset_frets = frets.shape[1], onset_frets.ravel()
    frets = np.where(onset_frets == SILENT, frets.ravel(), onset_frets)
    starts = 1 + np.flatnonzero((onset_frets[1:] != SILENT) & (onset_frets[1:] != onset_frets[:-1]))
    edges = np.union1d(starts, 1 + np.flatnonzero(frets[1:] != frets[:-1]))
    stops = edges[edges.searchsorted(starts, "right")]
    onset, offset = (np.maximum(cells % width - 1 - early, 0) / FRAMES_PER_SECOND for cells in (starts, stops))
    return Notes(onset, offset, starts // width, frets[starts]).sort_rows()
