"""A track as a model receives it, in NumPy: its timeline in the model's tuning, and its four-bar segments."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import batched, pairwise
from typing import NamedTuple

import numpy as np

from guitarbench.labels.rules import FRAMES_PER_SECOND, LABEL_RULES
from guitarbench.labels.timeline import Timeline, build_timeline
from guitarbench.music.beats import Beats
from guitarbench.music.columns import Array
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace
from guitarbench.music.track import Track

NOMINAL_TEMPO = 120


class Example(NamedTuple):
    """`features` is one array, or its consecutive blocks."""

    track: Track
    features: Array | Iterable[Array]


class Segment(NamedTuple):
    """The track's `frames` and grid rows (`notes`), and the edges of those rows in frames from the segment's start."""

    frames: range
    notes: range
    lines: Array


def as_blocks(features: Array | Iterable[Array]) -> Iterable[Array]:
    return [features] if isinstance(features, np.ndarray) else features


def build_model_timeline(track: Track, protocol: str, space: LabelSpace = DEFAULT_LABEL_SPACE) -> Timeline:
    """Convert `track` to the tuning of `space`. Without beats, it gets bars at its tempo or at `NOMINAL_TEMPO`."""
    tempo = track.tempo or NOMINAL_TEMPO
    beats = track.beats or Beats.steady(tempo, 1 + int(track.duration * tempo / 240))
    return build_timeline(replace(track.in_tuning(space.tuning), beats=beats), LABEL_RULES[protocol])


def list_segments(timeline: Timeline) -> list[Segment]:
    """List the segments that have at least one frame and one grid row."""
    note_edges = np.minimum(timeline.row_edges, timeline.grid_row_count)
    return [
        Segment(range(start, stop), range(first, last), timeline.lines[first : last + 1] * FRAMES_PER_SECOND - start)
        for (start, stop), (first, last) in zip(pairwise(timeline.frame_edges), pairwise(note_edges), strict=True)
        if stop > start and last > first
    ]


def iter_segment_batches(example: Example, frames_per_batch: int) -> Iterator[dict[str, Array]]:
    """Yield the padded inputs of a model that takes segments, in order. Only the track's beats are used."""
    track, features = example
    features = features if isinstance(features, np.ndarray) else np.concatenate(list(features))
    segments = list_segments(build_model_timeline(track, "standard", LabelSpace(track.tuning)))
    for batch in batched(segments, max(1, frames_per_batch // max(len(segment.frames) for segment in segments))):
        frame_counts, note_counts = np.array([(len(segment.frames), len(segment.notes)) for segment in batch]).T
        padded = np.zeros((len(batch), frame_counts.max(), *features.shape[1:]), np.float32)
        for item, segment in zip(padded, batch, strict=True):
            rows = features[segment.frames.start : segment.frames.stop]
            item[: len(rows)] = rows
        yield {
            "features": padded,
            "frame_mask": np.arange(frame_counts.max()) < frame_counts[:, None],
            "note_mask": np.arange(note_counts.max()) < note_counts[:, None],
            "note_lines": stack_lines(batch),
        }


def stack_lines(segments: Iterable[Segment]) -> Array:
    """Return float32 (n_segments, max_notes + 1). A shorter segment repeats its last edge."""
    lines = [segment.lines for segment in segments]
    width = max(map(len, lines), default=0)
    return np.array([np.pad(line, (0, width - len(line)), "edge") for line in lines], np.float32)
