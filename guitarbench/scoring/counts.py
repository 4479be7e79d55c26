"""Named counts, and the comparison of frame or grid rows that produces them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isnan

import numpy as np

from guitarbench.music.columns import Array
from guitarbench.scoring.protocols import Protocol

# The counts of one unit at one level. Entries store the names. A count that is unavailable is absent.
NamedCounts = dict[str, float]
# The counts of one track: at each level, those of each of the protocol's units.
TrackCounts = Mapping[str, Sequence[NamedCounts]]
TAB_COUNT_NAMES = ("tab_matches", "tab_reference", "tab_estimate")
VERSION_1_COUNT_NAMES = (*TAB_COUNT_NAMES, "pitch_matches", "pitch_reference", "pitch_estimate", "tdr_denominator")


def name_counts(task: str, match_count: float, reference_count: float, estimate_count: float) -> NamedCounts:
    """Name the three counts from which `compute_metrics` derives the precision, recall and F1 of `task`."""
    return {f"{task}_matches": match_count, f"{task}_reference": reference_count, f"{task}_estimate": estimate_count}


def convert_version_1_counts(values: Sequence[float]) -> NamedCounts:
    """Name the positional counts of format version 1, in which NaN means unavailable."""
    counts = {name: value for name, value in zip(VERSION_1_COUNT_NAMES, values, strict=True) if not isnan(value)}
    return counts | {"tdr_numerator": values[0]} if "tdr_denominator" in counts else counts


def roll_to_pitches(roll: Array, column_pitches: Array) -> Array:
    """Convert a roll, shape (rows, columns), to pitches, shape (voices, rows), with 0 for silence."""
    row, column = np.nonzero(roll)
    voice = np.arange(len(row)) - row.searchsorted(row)
    pitches = np.zeros((voice.max(initial=0) + 1, len(roll)), np.uint8)
    pitches[voice, row] = column_pitches[column]
    return pitches


@dataclass(frozen=True)
class Items:
    """For each count name, a mask of shape (..., rows) that is True once for each counted item."""

    masks: dict[str, Array]

    def count_rows(self, rows: slice | Array = slice(None)) -> NamedCounts:
        return {name: int(np.count_nonzero(mask[..., rows])) for name, mask in self.masks.items()}

    def count_string(self, string: int) -> NamedCounts:
        names = [name for name in TAB_COUNT_NAMES if name in self.masks]
        return {name: int(np.count_nonzero(self.masks[name][..., string, :])) for name in names}


def find_items(reference: Array, estimate: Array, protocol: Protocol, fretted: tuple[Array, Array] | None) -> Items:
    """Compare sounding pitches: `reference` is (layers, strings, rows), and `estimate` is (voices, rows).

    `fretted` has the pitches of the frets on both sides, which differ for harmonics; None if strings are unknown.
    """
    voices = reference.reshape(len(reference) * reference.shape[1], -1)
    is_active = voices != 0
    unison_ranks = _count_earlier_unisons(voices)
    estimate_counts = np.zeros_like(voices)
    for voice in estimate:
        estimate_counts += (voices == voice).view(np.uint8)
    is_distinct = is_active & (unison_ranks == 0)
    masks = {
        "pitch_matches": is_distinct & (estimate_counts != 0),
        "pitch_reference": is_distinct,
        "pitch_estimate": (estimate != 0) & (_count_earlier_unisons(estimate) == 0),
    }
    if fretted is not None:
        layer_count = None if protocol.hidden_notes == "tab and pitch" else 1
        tab_reference, layers = fretted[0][:layer_count], reference[:layer_count]
        masks["tab_reference"], masks["tab_estimate"] = tab_reference != 0, fretted[1] != 0
        masks["tab_matches"] = (tab_reference == fretted[1]) & masks["tab_reference"]
        is_matched = (is_active if protocol.tdr == "unisons" else is_distinct) & (unison_ranks < estimate_counts)
        masks["tdr_numerator"] = (layers == estimate) & (layers != 0)
        masks["tdr_denominator"] = is_matched[: len(layers) * layers.shape[1]]
    return Items(masks)


def _count_earlier_unisons(voices: Array) -> Array:
    """Count, for each cell, the earlier voices that have the same pitch in its row."""
    unisons = np.zeros_like(voices)
    for distance in range(1, len(voices)):
        unisons[distance:] += (voices[distance:] == voices[:-distance]).view(np.uint8)
    return unisons
