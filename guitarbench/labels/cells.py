"""Notes as runs of cells in a tablature array."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from guitarbench.music.columns import Array
from guitarbench.music.fretboard import SILENT
from guitarbench.music.notes import Notes

CELLS_PER_CHUNK = 1_000_000


def has_harmonics(notes: Notes) -> bool:
    """Return whether a note sounds another pitch than its fret's."""
    is_plain = notes.technique is None and notes.harmonic_interval is None
    return not is_plain and bool(notes.get_harmonic_intervals().any())


@dataclass(frozen=True)
class Cells:
    """Each note fills rows `start:stop` of its string, overwriting earlier notes. `shape` is (strings, rows).

    `start` and `stop` may be whole floats, and may lie outside the rows.
    """

    notes: Notes
    start: Array
    stop: Array
    shape: tuple[int, int]
    max_fret: int | None = None

    @classmethod
    def concatenate(cls, parts: Sequence["Cells"], row_counts: Array) -> "Cells":
        """Concatenate the first `row_counts` rows of each of `parts`."""
        note_counts = [len(part.start) for part in parts]
        limits, first_rows = row_counts.repeat(note_counts), (row_counts.cumsum() - row_counts).repeat(note_counts)
        start = np.concatenate([part.start for part in parts]).clip(0, limits) + first_rows
        stop = np.concatenate([part.stop for part in parts]).clip(0, limits) + first_rows
        notes = Notes.concatenate([part.notes for part in parts])
        return cls(notes, start, stop, (parts[0].shape[0], int(row_counts.sum())), parts[0].max_fret)

    @cached_property
    def _spans(self) -> Array:
        """`start` and `stop` as integers within the rows."""
        return np.minimum(np.maximum([self.start, self.stop], 0), self.shape[1]).astype(int, copy=False)

    def to_tab(self) -> Array:
        return self._rasterize(self._get_frets())

    def to_sounding(self) -> "Cells":
        """Move each harmonic to the fret with its sounding pitch. Returns `self` if there is none."""
        if not has_harmonics(self.notes):
            return self
        intervals = self.notes.get_harmonic_intervals()
        frets = np.where(self._get_frets() == SILENT, SILENT, self.notes.fret + intervals)
        return replace(self, notes=Notes(self.notes.onset, self.notes.offset, self.notes.string, frets), max_fret=None)

    def get_onset_mask(self) -> Array:
        """Return a mask that is True in the first cell of each note."""
        return (self._rasterize(self._spans[0]) == np.arange(self.shape[1])) & (self.to_tab() != SILENT)

    def to_layers(self) -> Array:
        """Return (layers, strings, rows): the tablature, followed by layers for the frets that were overwritten."""
        cell, fret = self._list_cells(self._get_frets(), slice(None))
        layers = [np.full(self.shape[0] * self.shape[1], SILENT, np.int8)]
        layers[0][cell] = fret
        while (is_overwritten := (layers[-1][cell] != fret) & (fret != SILENT)).any():
            cell, fret = cell[is_overwritten], fret[is_overwritten]
            layers.append(np.full_like(layers[0], SILENT))
            layers[-1][cell] = fret
        return np.reshape(layers, (len(layers), *self.shape))

    def _get_frets(self) -> Array:
        frets = self.notes.fret.astype(np.int8)
        if self.max_fret is not None:
            frets[frets > self.max_fret] = SILENT
        return frets

    def _rasterize(self, values: Array) -> Array:
        raster = np.full(self.shape, SILENT, values.dtype)
        step = max(1, CELLS_PER_CHUNK // (self._spans[1] - self._spans[0]).max(initial=1))
        for chunk_start in range(0, len(values), step):
            cell, value = self._list_cells(values, slice(chunk_start, chunk_start + step))
            raster.ravel()[cell] = value
        return raster

    def _list_cells(self, values: Array, notes: slice) -> tuple[Array, Array]:
        """Return the flat index and value of each cell of `notes`. In an assignment, the last duplicate wins."""
        start, stop = self._spans[:, notes]
        lengths = np.maximum(stop - start, 0)
        first_cell = self.notes.string[notes].astype(int) * self.shape[1] + start
        cell = (first_cell - lengths.cumsum() + lengths).repeat(lengths)
        return cell + np.arange(len(cell)), values[notes].repeat(lengths)
