"""From a stream of onset and activation probabilities to notes, in constant memory."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from guitarbench.labels.rules import FRAMES_PER_SECOND
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import STANDARD_TUNING
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE
from guitarbench.music.notes import Notes

ACTIVATION_THRESHOLD, ONSET_THRESHOLD = 0.4, 0.3
MAX_NOTE_FRAMES = 1024
WINDOW_FRAMES, MARGIN_FRAMES = 1024, 8
# The penalty for a string that is in use, as a log probability: for each overlapping frame, and at most.
CONFLICT_COST, MAX_CONFLICT_COST = 0.5, 5.0

Frames = Mapping[str, Array]  # `activation` and `onset`, (frames, columns), and any other arrays with a row per frame.


class Detection(NamedTuple):
    """`onset` and `offset` are in frames. `frames` has the rows of every array while the note lasts."""

    onset: float
    offset: float
    column: int
    frames: Frames

    def compute_mean(self, name: str, max_frames: int = MAX_NOTE_FRAMES) -> Array:
        """Average the note's column of the array `name`, weighted by its activation."""
        weights = self.frames["activation"][:max_frames, self.column] + 1e-3
        return np.asarray(weights @ self.frames[name][:max_frames, self.column] / weights.sum())


def detect_notes(
    chunks: Iterable[Frames],
    onset_threshold: float = ONSET_THRESHOLD,
    activation_threshold: float = ACTIVATION_THRESHOLD,
) -> Iterator[Detection]:
    """Yield the notes in order of onset frame. They do not depend on how the stream is cut into `chunks`."""
    buffer: list[Frames] = []
    buffer_start = decoded_until = 0
    thresholds = onset_threshold, activation_threshold
    for chunk in chunks:
        buffer.append(chunk)
        if (frame_count := sum(len(item["onset"]) for item in buffer)) > WINDOW_FRAMES + MAX_NOTE_FRAMES:
            window, stop = _join_chunks(buffer), buffer_start + frame_count - MAX_NOTE_FRAMES - MARGIN_FRAMES
            yield from _detect_in_window(window, buffer_start, decoded_until, stop, *thresholds)
            buffer = [{name: values[stop - MARGIN_FRAMES - buffer_start :] for name, values in window.items()}]
            buffer_start, decoded_until = stop - MARGIN_FRAMES, stop
    if buffer:
        yield from _detect_in_window(_join_chunks(buffer), buffer_start, decoded_until, np.inf, *thresholds)


def _join_chunks(chunks: list[Frames]) -> Frames:
    return chunks[0] if len(chunks) == 1 else {name: np.concatenate([c[name] for c in chunks]) for name in chunks[0]}


def _detect_in_window(
    window: Frames, window_start: int, start: int, stop: float, onset_threshold: float, activation_threshold: float
) -> Iterator[Detection]:
    """Yield the notes that begin from frame `start` to `stop`."""
    activation, onset = (np.pad(window[name], ((MARGIN_FRAMES,) * 2, (0, 0))) for name in ("activation", "onset"))
    is_start = onset > onset_threshold
    for distance in (1, 2):
        is_start &= (onset > np.roll(onset, distance, 0)) & (onset >= np.roll(onset, -distance, 0))
    is_active = activation > activation_threshold
    is_active |= np.roll(is_active, -1, 0)
    is_start &= is_active
    is_end = is_start | ~is_active
    for row, column in np.argwhere(is_start).tolist():
        if start <= (frame := window_start + row - MARGIN_FRAMES) < stop:
            ends = is_end[row + 1 : row + MAX_NOTE_FRAMES, column]
            length = 1 + (int(ends.argmax()) if ends.any() else len(ends))
            left, peak, right = onset[row - 1 : row + 2, column].tolist()
            centroid = min(0.49, max(-0.49, (right - left) / (left + peak + right + 1e-6)))
            frames = {name: values[row - MARGIN_FRAMES :][:length] for name, values in window.items()}
            yield Detection(frame + centroid, frame + length - 0.5, column, frames)


def track_notes(chunks: Iterable[tuple[Array, Array, Array]]) -> Notes:
    """Decode the activations, onsets and string log probabilities of the first `harmonic` network."""
    detections = detect_notes(dict(zip(("activation", "onset", "strings"), chunk, strict=True)) for chunk in chunks)
    onset, offset, pitch, string = np.fromiter(_assign_strings(detections), (float, 4)).T
    fret = pitch - STANDARD_TUNING.open_pitches[string.astype(int)]
    return Notes(np.maximum(onset, 0) / FRAMES_PER_SECOND, offset / FRAMES_PER_SECOND, string, fret).sort_rows()


def _assign_strings(notes: Iterable[Detection]) -> Iterator[tuple[float, float, int, int]]:
    """Give each note its most probable string, with a penalty for truncating a note that is active on it."""
    active: dict[int, tuple[float, float, int, int]] = {}
    for note in notes:
        # That network's onset label comes half a frame after the onset, on average.
        onset, offset, pitch = note.onset - 0.5, note.offset, DEFAULT_LABEL_SPACE.min_pitch + note.column
        likelihoods = note.compute_mean("strings").tolist()
        for string, (_, end, *_) in active.items():
            likelihoods[string] -= min(MAX_CONFLICT_COST, CONFLICT_COST * max(0, min(end, offset) - onset - 1))
        string = likelihoods.index(max(likelihoods))
        if (earlier := active.get(string)) and onset > earlier[0] + 1:
            yield earlier[0], min(earlier[1], onset), *earlier[2:]
        active[string] = onset, offset, pitch, string
    yield from active.values()
