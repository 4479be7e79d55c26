"""Features of a candidate (string, fret): where the other notes of the passage probably are, relative to it.

Distances are in strings and frets, never in pitch, so one network serves every tuning, capo and string count.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from guitarbench.music.columns import Array

KERNEL_COUNT, LINK_COUNT = 9, 4
# Three kernels also give a two-dimensional window of the fretboard, and three the strings of the same pitch.
SHAPE_KERNELS, SAME_PITCH_KERNELS = slice(3, 6), slice(4, 7)
FRET_RADIUS, STRING_RADIUS, SHAPE_FRET_RADIUS = 4, 2, 3
STRING_CODE_SIZE, FRET_CODE_SIZE = 6, 16
FEATURE_COUNT = (
    KERNEL_COUNT * (2 * FRET_RADIUS + 1 + 2 * STRING_RADIUS + 1 + 3)
    + 3 * (2 * STRING_RADIUS + 1) * (2 * SHAPE_FRET_RADIUS + 1)
    + 3 * 2
    + LINK_COUNT * (2 * STRING_RADIUS + 2)
    + STRING_CODE_SIZE
    + FRET_CODE_SIZE
    + 3
)


def compute_decay(exponent: Array) -> Array:
    """Return `exp(-exponent)` with a lower bound, since subnormal numbers make matrix products slow."""
    return np.exp(-np.minimum(exponent, 15))


def compute_kernels(onset: Array, offset: Array) -> Array:
    """Return the weight of each other note in each context of a note, shape (n_notes, KERNEL_COUNT, n_notes)."""
    onset, offset = (onset - onset[0]).astype(np.float32), (offset - onset[0]).astype(np.float32)
    interval = onset - onset[:, None]
    distance = np.abs(interval)
    simultaneous = compute_decay((interval / 0.05) ** 2)
    overlapping = np.clip((np.minimum(offset, offset[:, None]) - np.maximum(onset, onset[:, None])) / 0.06, 0, 1)
    # A note that starts as another ends is often on the same string.
    successor = compute_decay(np.abs(onset - offset[:, None]) / 0.04) * (interval > 0.03)
    recent = compute_decay(distance / 0.4) * (1 - simultaneous) * (interval < 0)
    near = compute_decay(distance / 1.5) * (1 - simultaneous)
    counted = [simultaneous, successor, successor.T, overlapping]
    averaged = [near, np.ones_like(near), compute_decay(distance / 5), recent, recent.T]
    kernels = np.stack(counted + averaged, axis=1)
    indices = np.arange(len(onset))
    kernels[indices, :, indices] = 0
    kernels[:, len(counted) :] /= kernels[:, len(counted) :].sum(axis=2, keepdims=True) + 0.05
    return kernels


def compute_links(onset: Array, offset: Array) -> Array:
    """Return exact relations between notes, as kernels of shape (n_notes, LINK_COUNT, n_notes).

    A string sounds one note at a time: a note that starts just as another ends has probably stopped it, and one that
    starts slightly earlier is on another string.
    """
    gap = onset - offset[:, None]
    is_later = onset - onset[:, None] > 0.03
    stops = is_later & (gap > -0.001) & (gap < 0.01)
    overlaps = is_later & (gap <= -0.001) & (gap > -0.1)
    return np.stack([stops, stops.T, overlaps, overlaps.T], axis=1)


class Passage:
    """A few hundred consecutive notes, and the current probability of each note's strings.

    `frets` and `is_candidate` have shape (n_notes, n_strings); every note has at least one candidate.
    """

    def __init__(self, onset: Array, offset: Array, frets: Array, is_candidate: Array) -> None:
        self.frets, self.is_candidate = frets, is_candidate
        self.kernels, self.links = compute_kernels(onset, offset), compute_links(onset, offset)
        self.is_same_pitch = frets[:, 0] == frets[:, :1]
        self.log_duration = np.log(np.minimum(offset - onset, 10) + 0.02) / 2
        initial = is_candidate * compute_decay(((frets - 5) / 6) ** 2)
        self.probabilities = (initial / initial.sum(axis=1, keepdims=True)).astype(np.float32)
        self.is_first_pass = True

    def update_probabilities(self, probabilities: Array) -> None:
        self.probabilities, self.is_first_pass = probabilities, False

    def compute_features(self, is_selected: Array) -> Array:
        """Return one row of `FEATURE_COUNT` features for each true element of `is_selected`, in row-major order."""
        note_count, string_count = self.frets.shape
        notes = np.flatnonzero(is_selected.any(axis=1))
        row, string = np.nonzero(is_selected[notes])
        fret = self.frets[is_selected]
        kernels = self.kernels if len(notes) == note_count else self.kernels[notes]

        # The frets beyond every window share the last column.
        fret_count = min(self.frets[self.is_candidate].max(), fret.max() + FRET_RADIUS + 1) + 1
        fretboard = np.zeros((note_count, string_count, fret_count), np.float32)
        candidates = np.nonzero(self.is_candidate)
        fretboard[*candidates, np.minimum(self.frets[candidates], fret_count - 1)] = self.probabilities[candidates]

        by_fret = _sum_context(kernels, fretboard.sum(axis=1))
        open_mass = by_fret[row, 0]
        by_fret[:, 0] = 0  # An open string says nothing about the position of the hand.
        cumulative = np.tri(fret_count, dtype=np.float32) @ by_fret
        same_pitch = _sum_context(kernels[:, SAME_PITCH_KERNELS] * self.is_same_pitch[notes, None], self.probabilities)
        same_pitch_total = same_pitch.sum(axis=1)[row]
        shapes = np.sqrt(_sum_context(kernels[:, SHAPE_KERNELS], fretboard))
        linked = _sum_context(self.links[notes].astype(np.float32), self.probabilities)
        columns = [
            _gather_windows(by_fret, row, [fret], [FRET_RADIUS]) * (fret > 0)[:, None],
            _gather_windows(_sum_context(kernels, self.probabilities), row, [string], [STRING_RADIUS]),
            _gather_windows(linked, row, [string], [STRING_RADIUS]),
            linked.sum(axis=1)[row],
            open_mass,
            cumulative[row, np.maximum(fret - FRET_RADIUS - 1, 0)],
            cumulative[row, -1] - cumulative[row, np.minimum(fret + FRET_RADIUS, fret_count - 1)],
            same_pitch[row, string] / (same_pitch_total + 0.02),
            same_pitch_total / (same_pitch_total + 0.02),
            _gather_windows(shapes, row, [string, fret], [STRING_RADIUS, SHAPE_FRET_RADIUS]),
            _encode_strings(string_count)[string],
            np.eye(FRET_CODE_SIZE, dtype=np.float32)[np.minimum(fret, FRET_CODE_SIZE - 1)],
            np.column_stack([fret / 10, self.log_duration[notes[row]], np.full(len(row), self.is_first_pass)]),
        ]
        return np.concatenate(columns, axis=1, dtype=np.float32)


def _sum_context(kernels: Array, values: Array) -> Array:
    """Sum `values` (n_notes, ...) under `kernels` (n_rows, n_kernels, n_notes), to shape (n_rows, ..., n_kernels)."""
    sums = kernels.reshape(-1, len(values)) @ values.reshape(len(values), -1)
    return np.moveaxis(sums.reshape(*kernels.shape[:2], *values.shape[1:]), 1, -1)


def _gather_windows(context: Array, row: Array, centres: list[Array], radii: list[int]) -> Array:
    """Return the flattened, zero-padded window of `context[row]` around `centres`, one array for each middle axis."""
    row_count, *sizes, kernel_count = context.shape
    padded_sizes = [size + 2 * radius for size, radius in zip(sizes, radii, strict=True)]
    padded = np.zeros((row_count, *padded_sizes, kernel_count), np.float32)
    padded[:, *(slice(radius, -radius) for radius in radii)] = context
    windows = sliding_window_view(padded, (1, *(2 * radius + 1 for radius in radii), kernel_count))
    return windows[row, *centres].reshape(len(row), -1)


@cache
def _encode_strings(string_count: int) -> Array:
    """Return one-hot codes for six strings, interpolated across the neck for any other `string_count`."""
    positions = np.linspace(0, STRING_CODE_SIZE - 1, string_count, dtype=np.float32)
    return np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(STRING_CODE_SIZE, dtype=np.float32)))
