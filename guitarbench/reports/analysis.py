"""A system's scores with its errors, its tracks and the run that produced it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from guitarbench.datasets.dataset import Dataset
from guitarbench.errors import get_option
from guitarbench.formats.run_files import RUN_FILENAME
from guitarbench.labels.rolls import tab_to_pitches
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import format_pitch_name
from guitarbench.music.track import Track
from guitarbench.predictions.prediction import Prediction
from guitarbench.scoring.engine import iter_comparisons
from guitarbench.scoring.error_counts import ErrorCounts, count_errors
from guitarbench.scoring.protocols import PROTOCOLS
from guitarbench.scoring.result import Result
from guitarbench.scoring.submission import Submission


@dataclass(frozen=True, eq=False)
class TrackRows:
    """MIDI pitches of shape (voices, rows), 0 for silence, with onset masks. `edges` has the row bounds in seconds."""

    track: Track
    edges: Array
    # The sounding pitches if the prediction has no strings, and else those of the frets, as in `reference_tablature`.
    reference: Array
    reference_tablature: Array
    predicted: Array
    reference_onsets: Array
    predicted_onsets: Array
    has_strings: bool

    @classmethod
    def from_prediction(cls, track: Track, prediction: Prediction) -> "TrackRows":
        [(_, comparison)] = iter_comparisons([track], [prediction], PROTOCOLS["standard"])
        timeline, (level, rows) = comparison.timelines[0], next(iter(comparison.rows.items()))
        is_frame_level = level == "frame"
        cells = timeline.get_frame_cells if is_frame_level else timeline.get_grid_cells
        edges = np.append(timeline.times, track.duration) if is_frame_level else timeline.lines
        notes = prediction.notes if (prediction.frame_tab if is_frame_level else prediction.note_tab) is None else None
        predicted, onsets = rows.predicted, np.zeros(rows.predicted.shape, bool)
        if not (has_strings := "tab_matches" in rows.items.masks):
            starts = (
                []
                if notes is None
                else zip(notes.get_sounding_pitches(prediction.tuning), edges.searchsorted(notes.onset), strict=True)
            )
            predicted, onsets = _arrange_voices(predicted, starts, track.tuning.open_pitches)
        elif notes is not None:
            onsets = cells(notes).get_onset_mask()
        reference_cells = cells()
        tablature, reference_onsets = (
            tab_to_pitches(reference_cells.to_tab(), track.tuning),
            reference_cells.get_onset_mask(),
        )
        return cls(
            comparison.tracks[0], edges, rows.reference[0], tablature, predicted, reference_onsets, onsets, has_strings
        )

    def count_errors(self) -> ErrorCounts:
        open_pitches = self.track.tuning.open_pitches
        return count_errors(self.reference, self.predicted, open_pitches, has_strings=self.has_strings)

    def get_barlines(self) -> Array:
        """Get the bar lines in seconds, with both ends of the track. Without beats, they are two seconds apart."""
        beats, duration = self.track.beats, self.track.duration
        inner = np.arange(0, duration, 2.0) if beats is None else beats.time[beats.get_downbeat_indices()]
        return np.concatenate([[0], inner[1:][inner[1:] < duration], [duration]])


def _arrange_voices(pitches: Array, starts: Iterable[tuple[int, int]], open_pitches: Array) -> tuple[Array, Array]:
    """Keep each run of a pitch in one voice, near its lowest fret. Also return a mask of `starts`, as (pitch, row)."""
    runs = []
    for pitch in np.unique(pitches[pitches > 0]).tolist():
        bounds = np.flatnonzero(np.diff((pitches == pitch).any(0), prepend=False, append=False))
        runs += [(start, stop, pitch) for start, stop in bounds.reshape(-1, 2).tolist()]
    voices = np.zeros((max(len(open_pitches), len(pitches)), pitches.shape[1]), pitches.dtype)
    for start, stop, pitch in sorted(runs):
        free = np.flatnonzero(voices[:, start] == 0)
        voices[free[np.abs(free - np.count_nonzero(open_pitches[1:] <= pitch)).argmin()], start:stop] = pitch
    onsets = np.zeros(voices.shape, bool)
    for pitch, row in starts:
        onsets[:, row : row + 1] |= voices[:, row : row + 1] == pitch
    return voices, onsets


@dataclass(frozen=True, eq=False)
class Analysis:
    """The input of the `plot_` functions. With several seeds or models, all but `result` describe the first.

    Attributes
    ----------
    result : Result
        The scores, with every breakdown.
    mistakes : ErrorCounts
        `kinds` counts cells by error type. `pairs` lists the confusions, most frequent first.
    worst_first : list of str
        The track ids, sorted by increasing F1.
    """

    result: Result
    submission: Submission

    @property
    def dataset(self) -> Dataset:
        return self.submission.dataset

    @cached_property
    def rows(self) -> dict[str, TrackRows]:
        pairs = zip(self.submission.tracks, self.submission.predictions, strict=True)
        return {track.id: TrackRows.from_prediction(track, prediction) for track, prediction in pairs}

    @property
    def has_strings(self) -> bool:
        return all(rows.has_strings for rows in self.rows.values())

    @property
    def string_names(self) -> list[str]:
        """The open pitches that label strings, from the first tuning with the most strings."""
        tuning = max((rows.track.tuning for rows in self.rows.values()), key=len)
        return list(map(format_pitch_name, tuning.strings))

    @cached_property
    def mistakes(self) -> ErrorCounts:
        return ErrorCounts.from_parts([rows.count_errors() for rows in self.rows.values()])

    @property
    def headline_metric(self) -> str:
        """The metric that orders tracks."""
        return next(name for name in self.result.metrics if name.endswith("_f1"))

    @cached_property
    def track_scores(self) -> dict[str, float | None]:
        return {name: scores.get(self.headline_metric) for name, scores in self.result.by["track"].items()}

    @cached_property
    def worst_first(self) -> list[str]:
        return sorted(self.track_scores, key=lambda name: (self.track_scores[name] or 0, name))

    def get_track_rows(self, track: str | None) -> TrackRows:
        return get_option(self.rows, track or self.worst_first[0], "scored track")

    @property
    def run(self) -> Path | None:
        """The run directory that contains these predictions, if any."""
        directories = self.submission.path.resolve().parents[:2]
        return next((directory for directory in directories if (directory / RUN_FILENAME).is_file()), None)
