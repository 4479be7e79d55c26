"""The rows that a label rule gives a track: its frames, its sixteenths and its four-bar segments."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from guitarbench.labels.cells import Cells
from guitarbench.labels.rules import FRAMES_PER_SECOND, LABEL_RULES, LabelRule
from guitarbench.music.columns import Array
from guitarbench.music.frames import HOP_LENGTH, SAMPLE_RATE, frame_times
from guitarbench.music.notes import Notes, Technique
from guitarbench.music.track import Track

BARS_PER_SEGMENT = 4
TICKS_PER_BEAT = 220
MIDI_ROWS_PER_SEGMENT = 64


class Timeline:
    """Rows derived from the track's duration and beats. A track with no beats has no grid, and is one segment."""

    def __init__(self, track: Track, rule: LabelRule) -> None:
        self.track = track.corrected() if rule.applies_errata else track
        self.rule = rule

    @cached_property
    def times(self) -> Array:
        """The centre of each frame."""
        return frame_times(self.track.duration)

    @cached_property
    def lines(self) -> Array:
        """The start of each grid row, and the end of the last."""
        return np.zeros(1) if self.track.beats is None else self.track.beats.get_sixteenth_times()

    @property
    def grid_row_count(self) -> int:
        return len(self.lines) - 1

    @cached_property
    def row_edges(self) -> Array:
        """The first grid row of each segment, and the end of the last one once it is padded to four bars."""
        if self.track.beats is None:
            return np.zeros(2, int)
        bars = self.track.beats.get_bar_rows()
        bars_to_end = 1 + -len(bars) % BARS_PER_SEGMENT
        end = max(self.grid_row_count, bars[-1] + bars_to_end * self.track.beats.count_last_bar_rows())
        return np.append(bars[::BARS_PER_SEGMENT], end)

    @cached_property
    def frame_edges(self) -> Array:
        """The first frame of each segment, and the end of the last. Lead-in and tail belong to the outer segments."""
        inner_edges = self.times.searchsorted(self.lines[self.row_edges[1:-1]])
        return np.concatenate([[0], inner_edges, [len(self.times)]])

    def get_frame_cells(self, notes: Notes | None = None) -> Cells:
        """Place `notes`, by default the reference's, on the frames. The rule's `max_fret` limits only the reference."""
        max_fret = self.rule.max_fret if notes is None else None
        notes = self.rule.order_notes(
            self._quantize_times(drop_dead_notes(self.track.notes) if notes is None else notes)
        )
        shape = (len(self.track.tuning), len(self.times))
        return Cells(notes, *self.rule.get_span(notes, self.times), shape, max_fret)

    def get_grid_cells(self, notes: Notes | None = None) -> Cells:
        """Place notes on the grid, as `get_frame_cells` does. Both ends are rounded to the nearest line."""
        max_fret = self.rule.max_fret if notes is None else None
        notes = self._quantize_times(drop_dead_notes(self.track.notes) if notes is None else notes)
        shape = (len(self.track.tuning), self.grid_row_count)
        return Cells(
            notes, self._find_nearest_line(notes.onset), self._find_nearest_line(notes.offset), shape, max_fret
        )

    def _find_nearest_line(self, times: Array) -> Array:
        return np.round(np.interp(times, self.lines, np.arange(len(self.lines))))

    def _quantize_times(self, notes: Notes) -> Notes:
        return notes


class MidiTimeline(Timeline):
    """Tab-Estimator's rows for a GuitarSet track. The order of operations affects rounding, so it is the paper's."""

    def __init__(self, track: Track, rule: LabelRule, tempo: float) -> None:
        super().__init__(track, rule)
        self.tick = 60 / (tempo * TICKS_PER_BEAT)
        microseconds_per_beat = int(60000000 / (60 / (self.tick * TICKS_PER_BEAT)))
        self.stored_tick = 60 / ((60000000 / microseconds_per_beat) * TICKS_PER_BEAT)
        self.sixteenth = 60 / tempo / 16 * 4
        end = self.stored_tick * np.round(track.notes.offset.max(initial=0) / self.tick)
        segment_count = max(1, -(-round(end / self.sixteenth) // MIDI_ROWS_PER_SEGMENT))
        row_count = MIDI_ROWS_PER_SEGMENT * segment_count
        frame_count = int(row_count * self.sixteenth * FRAMES_PER_SECOND)

        self.times = np.arange(frame_count) * HOP_LENGTH / SAMPLE_RATE
        self.lines = np.arange(row_count + 1) * self.sixteenth
        self.row_edges = np.arange(segment_count + 1) * MIDI_ROWS_PER_SEGMENT
        self.frame_edges = np.minimum(np.arange(segment_count + 1) * round(frame_count / segment_count), frame_count)

    def _find_nearest_line(self, times: Array) -> Array:
        return np.round(times / self.sixteenth)

    def _quantize_times(self, notes: Notes) -> Notes:
        onset, offset = np.round(notes.onset / self.tick), np.round(notes.offset / self.tick)
        # A MIDI note-off ends every sounding note of its string and fret. Spacing those keys far apart on one
        # axis finds each note's first note-off in a single search.
        has_duration = offset > onset
        key = (notes.string[has_duration] * 128.0 + notes.fret[has_duration]) * 2**32
        note_offs = np.sort(key + offset[has_duration])
        offset[has_duration] = note_offs[note_offs.searchsorted(key + onset[has_duration], "right")] - key
        return replace(notes, onset=self.stored_tick * onset, offset=self.stored_tick * offset)


def drop_dead_notes[Table: Notes](notes: Table) -> Table:
    """Dead notes have no pitch, so they are in no label array and count in no pitch or tab metric."""
    return notes[~is_dead] if notes.technique is not None and (is_dead := notes.has(Technique.DEAD)).any() else notes


def build_timeline(track: Track, rule: LabelRule) -> Timeline:
    if track.from_frames:
        return Timeline(track, LABEL_RULES["standard"])
    if rule.uses_midi_timing and track.corpus == "guitarset" and track.tempo:
        return MidiTimeline(track, rule, track.tempo)
    return Timeline(track, rule)
