"""Reading a directory of predictions, with every invalid file reported at once."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from guitarbench.errors import GuitarbenchError, format_count, format_list
from guitarbench.formats.registry import read_note_file
from guitarbench.music.fretboard import Tuning
from guitarbench.music.notes import Notes
from guitarbench.music.track import Track
from guitarbench.predictions.conventions import detect_convention_errors, detect_frame_shift
from guitarbench.predictions.discovery import TrackFiles, is_midi_name
from guitarbench.predictions.peers import check_tabcnn_labels, join_segments, read_named_arrays
from guitarbench.predictions.prediction import Conventions, Prediction, add_arrays, add_notes, check_strings
from guitarbench.progress import logger

MAX_ERRORS_IN_FULL = 20


class _FileError(NamedTuple):
    track_id: str
    path: Path
    message: str


def read_predictions(
    directory: Path,
    files: Mapping[str, TrackFiles],
    tracks: list[Track],
    tuning: Tuning | None,
    conventions: Conventions,
) -> list[Prediction]:
    """Read and validate each track's prediction. Frets count in `tuning`, or else in the track's tuning."""
    errors: list[_FileError] = []

    @contextmanager
    def collect_error(track: Track, path: Path) -> Iterator[None]:
        try:
            yield
        except GuitarbenchError as error:
            has_path = str(error).startswith(str(path.parent))
            errors.append(_FileError(track.id, path, str(error) if has_path else f"{path}: {error}"))
        except OSError as error:
            message = f"{path} cannot be read: {error.strerror}. Check the file and its permissions."
            errors.append(_FileError(track.id, path, message))

    predictions: dict[Track, Prediction] = {}
    midi_paths: dict[Track, Path] = {}
    for track in tracks:
        if tuning and len(tuning) != len(track.tuning):
            raise GuitarbenchError(
                f"The predictions in {directory} assume a tuning of {len(tuning)} strings, but {track.id} has "
                f"{len(track.tuning)}. Correct `tuning`, or the tuning in their record."
            )
        track_files, prediction = files[track.id], Prediction(tuning or track.tuning)
        arrays = [*track_files.arrays, *list(track_files.segments.values())[:1], *(track_files.tabcnn or ())[:1]]
        for paths in (arrays, track_files.notes):
            if len(paths) > 1:
                message = f"{format_list(paths)} are each a prediction for {track.id}. Keep one of them."
                errors.append(_FileError(track.id, paths[0], message))
        if len(arrays) == 1:
            with collect_error(track, arrays[0]):
                prediction = _add_array_files(prediction, track_files, track, conventions)
        if len(track_files.notes) == 1:
            with collect_error(track, path := track_files.notes[0]):
                if is_midi_name(path.name) or path.is_dir():
                    midi_paths[track] = path
                else:
                    prediction = _add_note_file(prediction, path, track, conventions)
        predictions[track] = prediction

    numbering_error = None
    if midi_paths:
        from guitarbench.predictions.midi_files import add_midi_files

        numbering_error = add_midi_files(predictions, midi_paths, conventions, collect_error)

    pairs = list(predictions.items())
    convention_errors = list(detect_convention_errors(pairs, conventions))
    # A wrong string numbering in the notes already explains every note that is on no string.
    if not any(message.startswith("notes") for message in convention_errors):
        for track, prediction in pairs:
            for path in files[track.id].notes:
                with collect_error(track, path):
                    check_strings(prediction)
    lines = [f"{directory}: {message}" for message in convention_errors] + _format_errors(errors, len(tracks))
    if numbering_error:
        lines.append(numbering_error)
    if lines:
        raise GuitarbenchError("\n".join(lines))
    if warning := detect_frame_shift(pairs):
        logger.warning(f"{directory}: {warning}")
    return list(predictions.values())


def _format_errors(errors: list[_FileError], track_count: int) -> list[str]:
    """Format a line for each error or, above `MAX_ERRORS_IN_FULL`, an example and a file count for each cause."""
    if len(errors) <= 1:
        return [error.message for error in errors]
    errors_by_cause: dict[object, list[_FileError]] = defaultdict(list)
    for error in errors:
        cause = re.sub(r"'.*?'|-?\d[\d.,e+-]*", "", error.message.replace(error.track_id, ""))
        errors_by_cause[cause if len(errors) > MAX_ERRORS_IN_FULL else error].append(error)
    invalid_count = len({error.track_id for error in errors})
    lines = [
        f"{invalid_count:,} of {format_count(track_count, 'track')} have invalid predictions, so nothing was scored:"
    ]
    groups = sorted(errors_by_cause.values(), key=len, reverse=True)
    for example, *others in groups[:MAX_ERRORS_IN_FULL]:
        lines.append(f"  {example.message}")
        if others:
            lines.append(f"    The same error is in {_format_files(others)}.")
    if remaining := [error for group in groups[MAX_ERRORS_IN_FULL:] for error in group]:
        lines.append(f"  Other errors are in {_format_files(remaining)}.")
    return lines


def _format_files(errors: list[_FileError]) -> str:
    return f"{format_count(len(errors), 'more file')}: {format_list(error.path.name for error in errors)}"


def _add_array_files(prediction: Prediction, files: TrackFiles, track: Track, conventions: Conventions) -> Prediction:
    if files.tabcnn:
        _, frets, labels = files.tabcnn
        check_tabcnn_labels(labels, track)
        return add_arrays(prediction, {"frame_tab": frets}, track, Conventions())
    arrays = join_segments(files.segments) if files.segments else read_named_arrays(files.arrays[0])
    return add_arrays(prediction, arrays, track, conventions)


def _add_note_file(prediction: Prediction, path: Path, track: Track, conventions: Conventions) -> Prediction:
    parsed = read_note_file(
        path, prediction.tuning, strings=conventions.strings, validate=False, pitches_only=conventions.ignores_strings
    )
    notes, contours = parsed.notes, parsed.contours
    if conventions.ignores_strings:
        pitches = notes.get_sounding_pitches(parsed.tuning)
        return add_notes(prediction, Notes.from_pitches(notes.onset, notes.offset, pitches, notes.technique), track)
    # One point for each note is not a contour.
    if contours is not None and contours.get_time_step() and np.isfinite(contours.frequency).all():
        prediction = replace(prediction, contours=contours)
    return add_notes(prediction, notes, track)
