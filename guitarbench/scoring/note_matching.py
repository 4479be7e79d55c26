"""Note-level counts: the size of a maximum bipartite matching, as in mir_eval's `match_notes`."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from guitarbench.music.columns import Array
from guitarbench.music.fretboard import midi_to_hz
from guitarbench.music.note_batch import NoteBatch
from guitarbench.music.notes import Technique
from guitarbench.scoring.counts import NamedCounts, name_counts

ONSET_TOLERANCE_SECONDS = 0.05
OFFSET_RATIO = 0.2
PITCH_TOLERANCE_CENTS = 50
CANDIDATES_PER_CHUNK = 1_000_000


def count_note_batches(
    reference: NoteBatch, reference_pitch: Array, estimate: NoteBatch, estimate_pitch: Array
) -> dict[str, list[NamedCounts]]:
    """Count each track at the `onset` and `offset` levels; tab too if both sides have strings.

    Each track of `estimate` is sorted by onset.
    """
    left, right = _find_candidate_pairs(reference, reference_pitch, estimate, estimate_pitch)
    tolerance = np.maximum(ONSET_TOLERANCE_SECONDS, OFFSET_RATIO * (reference.offset - reference.onset))
    same_offset = _compute_distance(reference.offset[left], estimate.offset[right]) <= tolerance[left]
    masks = {"pitch": np.ones_like(same_offset)}
    if reference.has_strings and estimate.has_strings:
        masks["tab"] = reference.string[left] == estimate.string[right]
    counts: dict[str, list[NamedCounts]] = {
        level: [{} for _ in range(reference.track_count)] for level in ("onset", "offset")
    }
    for task, mask in masks.items():
        for level, is_allowed in (("onset", mask), ("offset", mask & same_offset)):
            _add_counts(counts[level], task, reference, estimate, _find_matches(left[is_allowed], right[is_allowed]))
    return counts


def count_techniques(reference: NoteBatch, estimate: NoteBatch, techniques: Sequence[str]) -> list[NamedCounts]:
    """Match the notes that have each technique by onset alone. Each track of `estimate` is sorted by onset."""
    units: list[NamedCounts] = [{} for _ in range(reference.track_count)]
    for name in techniques:
        left, right = (notes[notes.has(Technique[name.upper()])] for notes in (reference, estimate))
        pairs = _find_candidate_pairs(left, np.zeros(len(left), int), right, np.zeros(len(right), int))
        _add_counts(units, name, left, right, _find_matches(*pairs))
    return units


def _add_counts(units: list[NamedCounts], task: str, reference: NoteBatch, estimate: NoteBatch, matches: Array) -> None:
    columns = reference.count_by_track(matches), reference.count_by_track(), estimate.count_by_track()
    for unit, *counts in zip(units, *columns, strict=True):
        unit |= name_counts(task, *counts)


def _find_matches(left: Array, right: Array) -> Array:
    """Return the `left` of each pair of a maximum matching. Only pairs that share a note with another are searched."""
    is_ambiguous = (np.bincount(left)[left] > 1) | (np.bincount(right)[right] > 1)
    if not is_ambiguous.any():
        return left
    matches = _find_maximum_matching(left[is_ambiguous].tolist(), right[is_ambiguous].tolist())
    return np.concatenate([left[~is_ambiguous], matches])


def _compute_distance(times: Array, other_times: Array) -> Array:
    return np.rint(np.abs(times - other_times) * 10000) / 10000


def _find_candidate_pairs(notes: NoteBatch, pitch: Array, other: NoteBatch, other_pitch: Array) -> tuple[Array, Array]:
    """Return the indices of all pairs that agree in onset and pitch. Only neighbours in time are compared."""
    cents_per_unit = 100
    if pitch.dtype.kind == "f" or other_pitch.dtype.kind == "f":
        # Use mir_eval's arithmetic, whose rounding decides a distance of exactly 50 cents.
        pitch, other_pitch, cents_per_unit = np.log2(midi_to_hz(pitch)), np.log2(midi_to_hz(other_pitch)), 1200
    onset, other_onset = notes.onset, other.onset
    # Complex numbers compare lexicographically: by track, and then by onset.
    keys, other_keys = notes.track + 1j * onset, other.track + 1j * other_onset
    window = 1j * (ONSET_TOLERANCE_SECONDS + 1e-4)
    first = other_keys.searchsorted(keys - window)
    neighbour_counts = other_keys.searchsorted(keys + window) - first
    lefts, rights = [np.zeros(0, int)], [np.zeros(0, int)]
    step = max(1, CANDIDATES_PER_CHUNK // max(1, int(neighbour_counts.max(initial=0))))
    for start in range(0, len(onset), step):
        sizes = neighbour_counts[start : start + step]
        left = np.repeat(np.arange(start, start + len(sizes)), sizes)
        right = np.arange(len(left)) + np.repeat(first[start : start + step] - sizes.cumsum() + sizes, sizes)
        is_close = _compute_distance(onset[left], other_onset[right]) <= ONSET_TOLERANCE_SECONDS
        is_close &= cents_per_unit * np.abs(pitch[left] - other_pitch[right]) <= PITCH_TOLERANCE_CENTS
        lefts.append(left[is_close])
        rights.append(right[is_close])
    return np.concatenate(lefts), np.concatenate(rights)


def _find_maximum_matching(lefts: list[int], rights: list[int]) -> list[int]:
    """Search augmenting paths breadth first. Importing scipy's implementation would double the command's time."""
    neighbours = defaultdict(list)
    for left, right in zip(lefts, rights, strict=True):
        neighbours[left].append(right)
    left_by_right: dict[int, int] = {}
    right_by_left: dict[int, int] = {}
    # A vertex that a failed search visited cannot lie on a later augmenting path.
    exhausted: set[int] = set()
    for start in neighbours:
        parents: dict[int, int] = {}
        queue, unmatched = [start], None
        for left in queue:
            unvisited = [right for right in neighbours[left] if right not in parents and right not in exhausted]
            parents |= dict.fromkeys(unvisited, left)
            if (unmatched := next((right for right in unvisited if right not in left_by_right), None)) is not None:
                break
            queue += [left_by_right[right] for right in unvisited]
        else:
            exhausted.update(parents)
        while unmatched is not None:
            left = left_by_right[unmatched] = parents[unmatched]
            right_by_left[left], unmatched = unmatched, right_by_left.get(left)
    return list(right_by_left)
