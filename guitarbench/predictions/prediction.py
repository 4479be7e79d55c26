"""One track's prediction, and the checks that it fits the track."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.labels.rules import LABEL_RULES
from guitarbench.labels.timeline import Timeline, build_timeline
from guitarbench.music.columns import Array
from guitarbench.music.frames import HOP_LENGTH, SAMPLE_RATE, count_frames
from guitarbench.music.fretboard import MAX_FRET, Tuning
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace
from guitarbench.music.notes import Contours, Notes, Technique, find_nearest
from guitarbench.music.numbering import NUMBERINGS
from guitarbench.music.track import Track
from guitarbench.predictions.arrays import Silence, to_array, to_frets, to_pitches, to_roll

ARRAY_NAMES = ("frame_tab", "note_tab", "frame_f0", "note_f0", "frame_pitch", "times")
FRAME_ARRAYS = ("frame_tab", "frame_f0", "frame_pitch")
GRID_ARRAYS = ("note_tab", "note_f0")
MAX_HOP_OR_SAMPLE_RATE = 1_000_000
MAX_OVERHANG_SECONDS = 5.0  # A time further beyond a track's ends must be an error.
EDGE_TOLERANCE_SECONDS = 0.5  # What windowing may remove from, or add to, a track's ends.


@dataclass(frozen=True)
class Conventions:
    """How to read predictions. None means guitarbench's convention."""

    strings: str | None = None
    silence: Silence = None
    hop: int | None = None
    sample_rate: int | None = None
    max_fret: int = DEFAULT_LABEL_SPACE.max_fret
    # Set for a training run's predictions, since an undertrained model may fit another convention by chance.
    is_from_run: bool = False
    ignores_strings: bool = False  # Set by `strings="none"`: files of notes are read as pitches.

    def __post_init__(self) -> None:
        if self.strings == "none":
            object.__setattr__(self, "strings", None)
            object.__setattr__(self, "ignores_strings", True)
        if match := re.fullmatch(r"(0-[3-7])|([3-7]-0)|(1-[4-8])|([4-8]-1)", self.strings or ""):
            # A numbering has its six-string name for any number of strings.
            object.__setattr__(self, "strings", ("0-5", "5-0", "1-6", "6-1")[(match.lastindex or 1) - 1])
        get_option(dict.fromkeys([*NUMBERINGS, "none"]), self.strings or "0-5", "string numbering")
        get_option({"first": 0, "last": 0}, self.silence or "last", "silence position")
        for name, value in {"hop": self.hop, "sample_rate": self.sample_rate}.items():
            if value is not None and not 0 < value <= MAX_HOP_OR_SAMPLE_RATE:
                raise GuitarbenchError(
                    f"`{name}` must be positive and at most {MAX_HOP_OR_SAMPLE_RATE:,}; got {value}."
                )


@dataclass(frozen=True, eq=False)
class Prediction:
    """Validated arrays and notes, whose frets count in `tuning`. Without `times`, rows are the track's frames."""

    tuning: Tuning
    notes: Notes | None = None
    contours: Contours | None = None
    frame_tab: Array | None = None
    note_tab: Array | None = None
    frame_f0: Array | None = None
    note_f0: Array | None = None
    frame_pitch: Array | None = None
    times: Array | None = None

    def has_frets(self) -> bool:
        return self.frame_tab is not None or self.note_tab is not None or bool(self.notes and self.notes.has_strings)

    def resample_array(self, name: str, timeline: Timeline, fill_value: float) -> Array | None:
        """Return the array `name`, if present, with one row for each frame or grid row of `timeline`."""
        if (array := getattr(self, name)) is None:
            return None
        if name in FRAME_ARRAYS and self.times is not None:
            return array[find_nearest(self.times, timeline.times)]
        row_count = len(timeline.times) if name in FRAME_ARRAYS else timeline.grid_row_count
        if len(array) >= row_count:
            return array[:row_count]
        return np.pad(array, ((0, row_count - len(array)), (0, 0)), constant_values=fill_value)


def add_arrays(
    prediction: Prediction, raw_arrays: Mapping[str, Any], track: Track, conventions: Conventions
) -> Prediction:
    """Add arrays named as in `ARRAY_NAMES`, or raise an error that says why they do not fit the track."""
    label_space, arrays = LabelSpace(prediction.tuning, conventions.max_fret), {}
    for name, values in raw_arrays.items():
        get_option(dict.fromkeys(ARRAY_NAMES), name, "array called")
        array = to_array(values, name)
        if name.endswith("_tab"):
            array = to_frets(_normalize_layout(array, label_space), name, label_space, conventions.silence)
            if array.ndim != 2:
                raise GuitarbenchError(f"{name} has shape {np.shape(values)}. Pass one track, with no batch axis.")
        elif name.endswith("_f0"):
            array = to_roll(array, name, label_space)
        elif name == "frame_pitch":
            array = to_pitches(array, name, label_space.string_count)
        is_reversed = name.endswith(("_tab", "_pitch")) and NUMBERINGS[conventions.strings or "0-5"].highest_first
        arrays[name] = array[:, ::-1] if is_reversed else array

    lengths = {name: len(arrays[name]) for name in FRAME_ARRAYS if name in arrays}
    if len(set(lengths.values())) > 1:
        raise GuitarbenchError(f"Its frame arrays differ in length: {lengths}. Each needs a row for every frame.")
    times = arrays.pop("times", None)
    for name, rows in list(lengths.items())[:1]:
        prediction = replace(prediction, times=_resolve_times(name, rows, times, track, conventions))
    for name in GRID_ARRAYS:
        if name in arrays and track.beats is not None:
            _check_grid(name, len(arrays[name]), track)
    return replace(prediction, **arrays)  # type: ignore[arg-type]


def _normalize_layout(array: Array, label_space: LabelSpace) -> Array:
    """Convert the unambiguous other layouts: (strings, rows) and (rows, strings * classes)."""
    if array.ndim == 2 and array.shape[1] != label_space.string_count:
        if array.shape[0] == label_space.string_count:
            return array.T
        if array.shape[1] == label_space.string_count * label_space.class_count:
            return array.reshape(-1, label_space.string_count, label_space.class_count)
    return array


def _resolve_times(name: str, rows: int, times: Array | None, track: Track, conventions: Conventions) -> Array | None:
    frames = count_frames(track.duration)
    if times is not None:
        if times.shape != (rows,) or not (np.isfinite(times).all() and (np.diff(times.astype(float)) > 0).all()):
            raise GuitarbenchError(f"times must increase, with one value in seconds for each of {name}'s {rows} rows.")
        times, overhang = times.astype(float), MAX_OVERHANG_SECONDS
        hint = "Pass times in seconds, not milliseconds or frames"
    elif conventions.hop or conventions.sample_rate:
        times = np.arange(rows) * (conventions.hop or HOP_LENGTH) / (conventions.sample_rate or SAMPLE_RATE)
        overhang, hint = EDGE_TOLERANCE_SECONDS, "Check `hop` and `sample_rate`, and cut off any padding"
    elif rows == frames or rows in _get_tab_estimator_lengths(track):
        return None
    else:
        raise GuitarbenchError(
            f"{name} has {rows:,} rows, but the track has {frames:,} frames (hop {HOP_LENGTH} at {SAMPLE_RATE} Hz). "
            "For another frame rate or uncentred windows, add each row's centre as times, or pass `hop` and "
            "`sample_rate`."
        )
    if not rows:
        raise GuitarbenchError(f"{name} has no rows. Pass one for every frame, with -1 for silence.")
    gaps = np.diff(times)
    step = np.median(gaps) if len(gaps) else 0
    if gaps.max(initial=0) > EDGE_TOLERANCE_SECONDS + step:
        raise GuitarbenchError(
            f"times jumps by {gaps.max():.2f} s after {times[gaps.argmax()]:.2f} s. Pass silent rows there too."
        )
    lead, tail = times[0], track.duration - times[-1]
    if max(lead, tail) > EDGE_TOLERANCE_SECONDS + step or min(lead, tail) < -overhang:
        raise GuitarbenchError(
            f"{name} runs from {times[0]:.2f} to {times[-1]:.2f} s, but the track lasts {track.duration:.2f} s. {hint}."
        )
    return times


def _get_tab_estimator_lengths(track: Track) -> tuple[int, int]:
    """Tab-Estimator's labels can end a frame early, and its segments a frame or two before that."""
    timeline = build_timeline(track, LABEL_RULES["tab-estimator"])
    return len(timeline.times), int(timeline.frame_edges[-1])


def _check_grid(name: str, rows: int, track: Track) -> None:
    grid = build_timeline(track, LABEL_RULES["standard"])
    if rows != grid.grid_row_count and rows != grid.row_edges[-1]:
        padded = f", or {grid.row_edges[-1]} padded to four bars" if grid.row_edges[-1] != grid.grid_row_count else ""
        raise GuitarbenchError(
            f"{name} has {rows:,} rows, but the track has {grid.grid_row_count:,} sixteenths{padded}. Pass "
            f"a row for each."
        )


def add_notes(prediction: Prediction, notes: Notes, track: Track) -> Prediction:
    """Add notes whose strings count from 0, the lowest. `check_strings` checks that those strings exist."""
    if not isinstance(notes, Notes):
        raise GuitarbenchError("notes must be guitarbench.Notes, such as Notes(onset, offset, string, fret).")
    if message := notes.find_first_error(None, max_fret=track.notes.fret.max(initial=MAX_FRET)):
        raise GuitarbenchError(f"{message}. Fix or remove it, or pass `strings` if the strings are in another order.")
    max_time = track.duration + MAX_OVERHANG_SECONDS
    if len(notes) and (notes.offset.max() > max_time or notes.onset.min() < -MAX_OVERHANG_SECONDS):
        in_milliseconds = notes.offset.max() / 1000 < max_time < notes.offset.max() / 20
        raise GuitarbenchError(
            f"its notes run from {notes.onset.min():g} to {notes.offset.max():g}, but the track lasts "
            f"{track.duration:.2f} s. "
            + ("Times look like milliseconds or frames: pass seconds." if in_milliseconds else "Check the sample rate.")
        )
    if notes.harmonic_interval is not None and (is_harmonic := notes.harmonic_interval != 0).any():
        # Files store the sounding pitch only of the notes that are flagged.
        flags = is_harmonic * np.uint16(Technique.HARMONIC)
        notes = replace(notes, technique=flags if notes.technique is None else notes.technique | flags)
    return replace(prediction, notes=notes.sort_rows())


def check_strings(prediction: Prediction) -> None:
    notes, string_count = prediction.notes, len(prediction.tuning)
    if notes and notes.has_strings and not 0 <= notes.string.min() <= notes.string.max() < string_count:
        raise GuitarbenchError(
            f"{notes.find_first_error(string_count)}. If strings are numbered from 1, "
            f"pass `strings='1-{string_count}'` if 1 is the lowest, or else `strings='{string_count}-1'`."
        )
