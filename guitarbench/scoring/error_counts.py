"""Classifying each incorrect cell by type of error.

Within a row, an estimated note is paired with a reference note of the same pitch first, on the same string before the
nearest other; then with the nearest in pitch, and of those the nearest in string. Unpaired notes are missed or extra.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from guitarbench.music.columns import Array

ERROR_TYPES = ("correct", "wrong string", "octave", "wrong pitch", "too short", "missed", "too long", "extra")
UNPAIRED = np.iinfo(np.int16).max


@dataclass(frozen=True, eq=False)
class ErrorCounts:
    """`kinds` counts cells. A row of `pairs` is a confusion: string, fret, estimated string and fret, cell count."""

    kinds: dict[str, int]
    pairs: Array

    @classmethod
    def from_parts(cls, parts: list[Self]) -> Self:
        pairs = np.concatenate([part.pairs for part in parts])
        confusions, group = np.unique(pairs[:, :4], axis=0, return_inverse=True)
        cells = np.bincount(group.ravel(), pairs[:, 4], len(confusions)).astype(int)
        kinds = {kind: sum(part.kinds[kind] for part in parts) for kind in ERROR_TYPES}
        return cls(kinds, np.column_stack([confusions, cells])[np.argsort(-cells, kind="stable")])


def count_errors(reference: Array, estimate: Array, open_pitches: Array, *, has_strings: bool) -> ErrorCounts:
    """Classify pitches, shape (voices, rows), with 0 for silence. Voices are strings if `has_strings`."""
    stacked = np.concatenate([reference, estimate])
    # Rows mostly repeat, so each run of equal rows is paired once.
    starts = np.flatnonzero(np.concatenate([[True], (stacked[:, 1:] != stacked[:, :-1]).any(0)]))
    lengths = np.diff(starts, append=stacked.shape[1])
    reference_runs, estimate_runs = (side[:, starts].T.astype(np.int16) for side in (reference, estimate))
    row, string, voice = _pair_voices(reference_runs, estimate_runs, has_strings)
    interval, is_wrong_string = (
        np.abs(reference_runs[row, string] - estimate_runs[row, voice]),
        (string != voice) & has_strings,
    )
    kind = np.select([(interval == 0) & ~is_wrong_string, interval == 0, interval % 12 == 0], [0, 1, 2], 3)
    counts = np.bincount(kind, lengths[row], 4).tolist()
    for pitches, voices in ((reference_runs, string), (estimate_runs, voice)):
        is_paired, is_correct = np.zeros((2, *pitches.shape), bool)
        is_paired[row, voices], is_correct[row, voices] = True, interval == 0
        is_unpaired = (pitches != 0) & ~is_paired
        is_partly_correct = _spread_mask_over_runs(pitches, is_correct, by_voice=has_strings or voices is string)
        counts += [
            lengths @ (is_unpaired & is_partly_correct).sum(1),
            lengths @ (is_unpaired & ~is_partly_correct).sum(1),
        ]
    wrong = (kind > 0) & has_strings
    row, string, voice = row[wrong], string[wrong], voice[wrong]
    frets = reference_runs[row, string] - open_pitches[string], estimate_runs[row, voice] - open_pitches[voice]
    pairs = np.column_stack([string, frets[0], voice, frets[1], lengths[row]])
    return ErrorCounts(dict(zip(ERROR_TYPES, map(int, counts), strict=True)), pairs)


def _pair_voices(reference_runs: Array, estimate_runs: Array, has_strings: bool) -> tuple[Array, Array, Array]:
    """Pair voices greedily by cost, and return the row and the two voices of each pair."""
    voices = estimate_runs.shape[1]
    string_distance = np.abs(np.arange(reference_runs.shape[1])[:, None] - np.arange(voices)) * has_strings
    cost = (np.abs(reference_runs[:, :, None] - estimate_runs[:, None]) * 16 + string_distance).astype(np.int16)
    cost[(reference_runs == 0)[:, :, None] | (estimate_runs == 0)[:, None]] = UNPAIRED
    rows, pairs = np.arange(len(cost)), []
    while len(rows):
        flat = cost.reshape(len(rows), -1)
        best = flat.argmin(1)
        has_pair = flat[np.arange(len(rows)), best] < UNPAIRED
        rows, cost, (string, voice) = rows[has_pair], cost[has_pair], np.divmod(best[has_pair], voices)
        cost[np.arange(len(rows)), string] = cost[np.arange(len(rows)), :, voice] = UNPAIRED
        pairs.append((rows, string, voice))
    row, string, voice = map(np.concatenate, zip(*pairs, strict=True))
    return row, string, voice


def _spread_mask_over_runs(pitches: Array, marked: Array, *, by_voice: bool) -> Array:
    """Return a mask of the cells whose run of one pitch contains a marked cell."""
    if not by_voice:
        rows, roll, marks = np.arange(len(pitches))[:, None], *np.zeros((2, len(pitches), 256), bool)
        roll[rows, pitches], marks[rows, pitches] = True, marked
        return _spread_mask_over_runs(roll, marks, by_voice=True)[rows, pitches]
    run = np.cumsum(np.diff(pitches.T.astype(np.int16), prepend=-1) != 0).reshape(pitches.T.shape).T
    return np.bincount(run.ravel(), marked.ravel())[run] > 0
