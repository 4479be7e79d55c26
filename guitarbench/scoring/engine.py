"""Comparing predictions with their labels, at every level of a protocol."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from guitarbench.labels.cells import Cells, has_harmonics
from guitarbench.labels.rolls import tab_to_pitches
from guitarbench.labels.timeline import Timeline, build_timeline, drop_dead_notes
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import SILENT, Tuning
from guitarbench.music.note_batch import NoteBatch
from guitarbench.music.notes import Notes
from guitarbench.music.playability import find_playable_notes
from guitarbench.music.track import Track
from guitarbench.predictions.prediction import ARRAY_NAMES, Prediction
from guitarbench.scoring.contours import count_contours
from guitarbench.scoring.counts import (
    TAB_COUNT_NAMES,
    Items,
    NamedCounts,
    TrackCounts,
    find_items,
    name_counts,
    roll_to_pitches,
)
from guitarbench.scoring.note_matching import count_note_batches, count_techniques
from guitarbench.scoring.protocols import CONTOUR_TOLERANCES, Protocol

GROUPINGS_WITHIN_TRACKS = ("string", "fret", "polyphony")
NOTES_PER_BATCH = 4000  # Enough to amortize each array operation, while its operands still fit in the CPU cache.


@dataclass(frozen=True)
class _Rows:
    """The frame or grid level: its items, the pitches of both sides, and the edges of each track's counted units."""

    items: Items
    reference: Array
    predicted: Array
    edges: list[list[int]]


def iter_comparisons(
    tracks: Sequence[Track], predictions: Sequence[Prediction], protocol: Protocol
) -> Iterator[tuple[list[int], "Comparison"]]:
    """Compare every track, in batches. Yield the indices of each batch's tracks, and its comparison."""
    timelines = {index: build_timeline(track, protocol.rule) for index, track in enumerate(tracks)}
    batches: dict[object, list[int]] = defaultdict(list)
    note_count = 0
    for index, (track, prediction) in enumerate(zip(tracks, predictions, strict=True)):
        note_count += max(len(track.notes), int(track.duration))  # A sparse track still has many frames.
        batches[note_count // NOTES_PER_BATCH, _get_layout(timelines[index], prediction)].append(index)
    for indices in batches.values():
        batch_timelines = [timelines.pop(index) for index in indices]  # They cache their frame times.
        yield indices, Comparison(batch_timelines, [predictions[index] for index in indices], protocol)


def _get_layout(timeline: Timeline, prediction: Prediction) -> object:
    """Return what must be equal within a batch: the tunings, and which tables, columns and arrays exist."""
    track = timeline.track
    columns = [None if notes is None else tuple(notes.to_dict()) for notes in (track.notes, prediction.notes)]
    has_arrays = [getattr(prediction, name) is not None for name in ARRAY_NAMES]
    return (
        type(timeline),
        track.tuning,
        prediction.tuning,
        track.from_frames,
        track.beats is None,
        *columns,
        *has_arrays,
    )


class Comparison:
    """Tracks of one layout and their predictions, under one protocol. Their rows and their notes are concatenated."""

    def __init__(self, timelines: Sequence[Timeline], predictions: Sequence[Prediction], protocol: Protocol) -> None:
        self.timelines, self.predictions, self.protocol = timelines, predictions, protocol
        self.tracks = [timeline.track for timeline in timelines]
        self.tuning, self.estimate_tuning = self.tracks[0].tuning, predictions[0].tuning
        self.estimates = [prediction.notes for prediction in predictions if prediction.notes is not None]
        for timeline in timelines if protocol.version == 1 else ():
            notes = replace(timeline.track.notes, technique=None, harmonic_interval=None)
            timeline.track = replace(timeline.track, notes=notes)
        levels = [level for level in ("frame", "grid") if level in protocol.levels]
        self.rows = {level: rows for level in levels if (rows := self._compare_rows(level))}

    @cached_property
    def _reference(self) -> NoteBatch:
        return NoteBatch.from_tracks([drop_dead_notes(timeline.track.notes) for timeline in self.timelines])

    @cached_property
    def _estimate(self) -> NoteBatch:
        return NoteBatch.from_tracks(self.estimates)

    def count_levels(self, techniques: Sequence[str] = ()) -> list[TrackCounts]:
        """Return each track's counts of each unit, at each level that can be scored. Only `techniques` are counted."""
        units = self._count_notes()
        if self.estimates and techniques and "technique" in self.protocol.levels:
            reference = NoteBatch.from_tracks([track.notes for track in self.tracks])
            units["technique"] = count_techniques(reference, self._estimate, techniques)
        if self.estimates and self._estimate.has_strings and "playability" in self.protocol.levels:
            playable_counts = self._estimate.count_by_track(find_playable_notes(self._estimate, self.estimate_tuning))
            units["playability"] = [
                {"playable_notes": count, "notes": len(notes)}
                for count, notes in zip(playable_counts, self.estimates, strict=True)
            ]
        track_counts: list[TrackCounts] = []
        for index in range(len(self.tracks)):
            counts: dict[str, list[NamedCounts]] = {
                level: [rows.items.count_rows(slice(start, stop)) for start, stop in pairwise(rows.edges[index])]
                for level, rows in self.rows.items()
            }
            counts |= {level: [level_units[index]] for level, level_units in units.items()}
            counts |= {level: [unit] for level, unit in self._count_contours(index).items()}
            track_counts.append({level: counts[level] for level in self.protocol.levels if level in counts})
        return track_counts

    def count_groups(self, grouping: str) -> dict[str, TrackCounts]:
        """Return the batch's counts of each string, fret, or number of strings that sound in the reference."""
        strings = range(len(self.tuning))
        if grouping == "string":
            return {str(string): self._count_string(string) for string in strings}
        if grouping == "fret":
            return self._count_frets()
        polyphony = {level: np.count_nonzero(rows.reference[0], axis=0) for level, rows in self.rows.items()}
        return {
            str(size): {level: [rows.items.count_rows(polyphony[level] == size)] for level, rows in self.rows.items()}
            for size in range(1, len(strings) + 1)
        }

    def _count_frets(self) -> dict[str, TrackCounts]:
        """Frets count in the track's tuning. An estimated pitch below its open string has no fret."""
        groups: dict[str, dict[str, list[NamedCounts]]] = defaultdict(
            lambda: {level: [name_counts("tab", 0, 0, 0)] for level in self.rows}
        )
        open_pitches = self.tuning.open_pitches[:, None]
        for level, rows in self.rows.items():
            if "tab_matches" not in (masks := rows.items.masks):
                return {}
            layers = rows.reference[: len(masks["tab_matches"])]
            sides = zip(TAB_COUNT_NAMES, (layers, layers, rows.predicted), strict=True)
            frets = [(pitches - open_pitches)[masks[name]] for name, pitches in sides]
            counts = np.array([np.bincount(values[values >= 0], minlength=256) for values in frets]).T
            for fret in np.flatnonzero(counts.any(1)):
                groups[str(fret)][level] = [name_counts("tab", *counts[fret].tolist())]
        return dict(groups)

    def _count_string(self, string: int) -> TrackCounts:
        counts = {level: [rows.items.count_string(string)] for level, rows in self.rows.items()}
        return counts | {
            level: [{name: unit[name] for name in TAB_COUNT_NAMES} for unit in units]
            for level, units in self._count_notes(string).items()
            if "tab_matches" in units[0]
        }

    def _compare_rows(self, level: str) -> _Rows | None:
        if level == "grid" and (not self.timelines[0].grid_row_count or self.tracks[0].from_frames):
            return None
        edges = [self._get_unit_edges(timeline, level) for timeline in self.timelines]
        row_counts = np.array([track_edges[-1] for track_edges in edges])
        estimate, fretted_estimate = self._get_estimate_rows(level, row_counts)
        if estimate is None:
            return None

        def cells_to_pitches(cells: Cells) -> Array:
            layers = cells.to_tab()[None] if self.protocol.hidden_notes == "none" else cells.to_layers()
            return tab_to_pitches(layers, self.tuning)

        cells = self._get_cells(level, row_counts, [None] * len(self.tracks))
        fretted_reference, sounding_cells = cells_to_pitches(cells), cells.to_sounding()
        reference = fretted_reference if sounding_cells is cells else cells_to_pitches(sounding_cells)
        fretted = None if fretted_estimate is None else (fretted_reference, fretted_estimate)
        first_rows = (row_counts.cumsum() - row_counts).tolist()
        edges = [[first + edge for edge in track_edges] for first, track_edges in zip(first_rows, edges, strict=True)]
        return _Rows(
            find_items(reference, estimate, self.protocol, fretted), *(fretted or (reference, estimate)), edges
        )

    def _get_unit_edges(self, timeline: Timeline, level: str) -> list[int]:
        """Rows after the last segment are never scored, not even in a breakdown."""
        row_count = len(timeline.times) if level == "frame" else timeline.grid_row_count
        if self.protocol.unit != "segment":
            return [0, row_count]
        return np.minimum(timeline.frame_edges if level == "frame" else timeline.row_edges, row_count).tolist()

    def _get_cells(self, level: str, row_counts: Array, tables: Sequence[Notes | None]) -> Cells:
        get_cells = Timeline.get_frame_cells if level == "frame" else Timeline.get_grid_cells
        return Cells.concatenate(list(map(get_cells, self.timelines, tables)), row_counts)

    def _concatenate_arrays(self, name: str, row_counts: Array, fill_value: int) -> Array | None:
        parts = [
            array[:row_count]
            for prediction, timeline, row_count in zip(self.predictions, self.timelines, row_counts, strict=True)
            if (array := prediction.resample_array(name, timeline, fill_value)) is not None
        ]
        return np.concatenate(parts) if parts else None

    def _get_estimate_rows(self, level: str, row_counts: Array) -> tuple[Array | None, Array | None]:
        """Return the sounding pitches and the pitches of the frets, (voices, rows), where the prediction has them."""
        prefix, tuning = "frame" if level == "frame" else "note", self.estimate_tuning
        pitched_notes = [drop_dead_notes(notes) for notes in self.estimates]
        has_strings = bool(self.estimates) and self.estimates[0].has_strings
        if (tab := self._concatenate_arrays(f"{prefix}_tab", row_counts, SILENT)) is not None:
            sounding_tab = tab = tab.T
            if has_strings and has_dead_notes_or_harmonics(self._estimate):
                # An array cannot mark these, so its cells take the technique of the note that has the same fret.
                is_note = self._get_cells(level, row_counts, self.estimates).to_tab() == tab
                cells = self._get_cells(level, row_counts, pitched_notes)
                tab, sounding_tab = (np.where(is_note, item.to_tab(), tab) for item in (cells, cells.to_sounding()))
        elif has_strings:
            cells = self._get_cells(level, row_counts, pitched_notes)
            tab, sounding_cells = cells.to_tab(), cells.to_sounding()
            sounding_tab = tab if sounding_cells is cells else sounding_cells.to_tab()
        elif self.estimates:
            # Rasterize each distinct pitch as a string.
            pitches = np.unique(self._estimate.get_sounding_pitches(tuning))
            tables = [
                Notes(
                    notes.onset,
                    notes.offset,
                    pitches.searchsorted(notes.get_sounding_pitches(tuning)),
                    np.zeros_like(notes.fret),
                )
                for notes in pitched_notes
            ]
            cells = self._get_cells(level, row_counts, tables)
            roll = replace(cells, shape=(len(pitches), cells.shape[1])).to_tab() != SILENT
            return roll_to_pitches(roll.T, pitches), None
        else:
            array = self._concatenate_arrays(f"{prefix}_f0", row_counts, False)
            return None if array is None else roll_to_pitches(array, np.arange(array.shape[1])), None
        fretted = tab_to_pitches(tab, tuning)
        return fretted if sounding_tab is tab else tab_to_pitches(sounding_tab, tuning), fretted

    def _count_notes(self, string: int | None = None) -> dict[str, list[NamedCounts]]:
        if not self.estimates or self.tracks[0].from_frames or "onset" not in self.protocol.levels:
            return {}
        reference, estimate = self._reference, drop_dead_notes(self._estimate)
        if string is not None:
            reference, estimate = reference[reference.string == string], estimate[estimate.string == string]
        reference_pitch = _get_note_pitches(reference, self.tuning, self.protocol.uses_measured_pitch)
        estimate_pitch = _get_note_pitches(estimate, self.estimate_tuning, False)
        counts = count_note_batches(reference, reference_pitch, estimate, estimate_pitch)
        if "tab_matches" not in counts["onset"][0]:
            return counts
        for unit in counts["onset"] if self.protocol.has_onset_tdr else ():
            unit |= {"tdr_numerator": unit["tab_matches"], "tdr_denominator": unit["pitch_matches"]}
        if has_harmonics(reference) or has_harmonics(estimate):
            intervals = reference.get_harmonic_intervals(), estimate.get_harmonic_intervals()
            fretted = count_note_batches(
                reference, reference_pitch - intervals[0], estimate, estimate_pitch - intervals[1]
            )
            for level, units in counts.items():
                for unit, fretted_unit in zip(units, fretted[level], strict=True):
                    unit["tab_matches"] = fretted_unit["tab_matches"]
        return counts

    def _count_contours(self, index: int) -> dict[str, NamedCounts]:
        reference, prediction, timeline = self.tracks[index].contours, self.predictions[index], self.timelines[index]
        if reference is None or CONTOUR_TOLERANCES.keys().isdisjoint(self.protocol.levels):
            return {}
        times, string_count = timeline.times, len(self.tuning)
        estimate = prediction.resample_array("frame_pitch", timeline, np.nan)
        if estimate is None and prediction.contours is not None:
            estimate = prediction.contours.sample_pitch(times, string_count)
        if estimate is None or not reference.get_time_step():
            return {}
        return count_contours(reference.sample_pitch(times, string_count), estimate)


def has_dead_notes_or_harmonics(notes: Notes) -> bool:
    return has_harmonics(notes) or drop_dead_notes(notes) is not notes


def _get_note_pitches(notes: Notes, tuning: Tuning, uses_measured_pitch: bool) -> Array:
    """Return the sounding pitches. They are fractional for notes without strings, and if `uses_measured_pitch`."""
    is_fretted = notes.has_strings and not has_harmonics(notes)
    pitches = tuning.get_pitch(notes.string, notes.fret) if is_fretted else notes.get_sounding_pitches(tuning)
    if notes.measured_pitch is None or (notes.has_strings and not uses_measured_pitch):
        return pitches
    return np.where(notes.has_strings & (notes.get_harmonic_intervals() != 0), pitches, notes.measured_pitch)
