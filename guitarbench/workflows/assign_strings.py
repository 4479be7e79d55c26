"""From files of pitches to files of tablature."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from guitarbench.errors import GuitarbenchError, format_count, format_list, raise_errors
from guitarbench.files import PathLike, claim_directory, stage_directory
from guitarbench.fingering.assignment import assign_notes
from guitarbench.fingering.network import Weights
from guitarbench.formats.registry import get_format, list_note_suffixes, read_note_file
from guitarbench.formats.run_files import PREDICTIONS_DIRECTORY, RUN_FILENAME
from guitarbench.formats.string_names import get_string_names
from guitarbench.music.beat_tracking import add_beats
from guitarbench.music.fretboard import MAX_STRINGS, MIN_STRINGS, STANDARD_TUNING, Tuning, resolve_tuning
from guitarbench.music.notes import Notes
from guitarbench.music.playability import NECK_FRET_COUNT, find_playable_notes
from guitarbench.music.track import Track
from guitarbench.music.track_names import TrackNames
from guitarbench.parallel import map_in_processes
from guitarbench.predictions.chaining import chain_record, find_source_record
from guitarbench.predictions.record import RECORD_FILENAME, write_record
from guitarbench.progress import logger
from guitarbench.runs.fingering import BUNDLED_FINGERING_RUN, load_fingering_weights
from guitarbench.runs.recipe import FINGERING_MODEL
from guitarbench.runs.run import StoredRun

MAX_LISTED_NOTES = 5
MAX_BEAT_TRACKING_SECONDS = 6 * 3600
# Estimates of CPU time, which decide whether worker processes are worth starting.
SECONDS_PER_TRACK, SECONDS_PER_NOTE = 4e-3, 1e-4


@dataclass(frozen=True)
class Fingering:
    """The result of `assign_strings` for one input.

    Attributes
    ----------
    track : Track
        The notes with strings and frets, in order of onset, and their tuning.
    dropped : Notes
        The pitches that were left out: out of the instrument's range, or in a chord with no string free for them.
    path : Path or None
        What was written, if anything.

    Examples
    --------
    >>> import guitarbench as gb
    >>> (result,) = gb.assign_strings(gb.Notes.from_pitches([0, 1], [1, 2], [40, 30]))
    >>> result.track.notes.string.tolist(), result.dropped.pitch.tolist()
    ([0], [30])
    """

    track: Track
    dropped: Notes
    path: Path | None = None


def assign_strings(
    notes: PathLike | Sequence[PathLike] | Notes,
    *,
    tuning: Tuning | str | None = None,
    capo: int | None = None,
    format: str = "csv",
    out: PathLike | None = None,
    model: PathLike = BUNDLED_FINGERING_RUN,
    fold: str | None = None,
) -> list[Fingering]:
    """Choose a string and a fret for each pitch, so that the tablature is playable.

    Every note that the instrument can play keeps its onset, offset, pitch and techniques. The others are dropped, with
    a warning. The output has a record of what the weights, and the system that made the input, have seen.

    Parameters
    ----------
    notes : str, Path, a list of them, or Notes
        CSV files with a pitch column, MIDI or JAMS files, Basic Pitch's output, or directories of them; or a table
        such as `Notes.from_pitches` returns. Strings that the input already has are chosen again.
    tuning : str or Tuning, optional
        4 to 8 strings, such as `"DADGAD"`. By default, the tuning in the input's record, or else standard tuning.
    capo : int, optional
        The fret of the capo, from which the frets count.
    format : str, default "csv"
        Any format of `export` except `npz`. Beats are estimated if the format needs them and the input has none.
    out : str or Path, optional
        A new or empty directory, which gets one file for each input, with the same stem. By default `./tablature`,
        and for a `Notes` table nothing is written.
    model : str or Path, optional
        A run of `train_baseline("fingering")`. By default, the bundled weights.
    fold : str, optional
        The fold of `model` to use. By default, the fold that tests the track, or else the first.

    Returns
    -------
    results : list of Fingering
        One for each input file.

    Raises
    ------
    GuitarbenchError
        If an input cannot be read, or `out` is in use. Nothing is written then.

    Examples
    --------
    >>> import guitarbench as gb
    >>> chord = gb.Notes.from_pitches([0] * 6, [1] * 6, [40, 47, 52, 56, 59, 64])
    >>> gb.assign_strings(chord)[0].track.notes.fret.tolist()
    [0, 2, 2, 1, 0, 0]
    """
    file_format, selector = get_format(format), _FoldSelector(StoredRun.read(model).select_fold(fold))
    is_table = isinstance(notes, Notes)
    paths = {} if isinstance(notes, Notes) else _find_inputs([notes] if isinstance(notes, str | os.PathLike) else notes)
    source = find_source_record(paths.values())
    recorded_tuning = source.record.tuning if source else None
    tuning = resolve_tuning(tuning or recorded_tuning or STANDARD_TUNING, capo)
    if isinstance(notes, Notes):
        if message := notes.find_first_error(len(tuning)):
            raise GuitarbenchError(f"`notes`: {message}. Correct or remove that note.")
        tracks = {"notes": Track("notes", 0, notes, tuning=tuning)}
    else:
        tracks = _read_inputs(paths, recorded_tuning)

    jobs = [
        (selector.load_weights(selector.select_fold(name))[0], replace(track, id=name))
        for name, track in tracks.items()
    ]
    seconds = sum(SECONDS_PER_TRACK + SECONDS_PER_NOTE * len(track.notes) for track in tracks.values())
    outputs = list(map_in_processes(partial(_assign_track, tuning), jobs, "Assigning strings", seconds))
    results = [result for result, _ in outputs]
    problems = {str(paths.get(result.track.id, result.track.id)): tables for result, tables in outputs}
    _log_problems(problems, tuning)
    if is_table and out is None:
        return results

    with claim_directory(out, Path("tablature")) as directory, stage_directory(directory) as staging:
        for index, result in enumerate(results):
            track = _add_beats(result.track) if file_format.needs_beats else result.track
            path = file_format.write_track(staging, track, simplify=True)
            results[index] = replace(result, track=track, path=directory / path.name)
        record = chain_record(source, tracks, selector.select_fold, selector.get_seen_tracks, directory)
        weight_hashes = {
            name: selector.load_weights(name)[1] for name in sorted(set(map(selector.select_fold, tracks)))
        }
        settings = {**record.settings, "fingering_weights": weight_hashes}
        model_name = "+".join(filter(None, [record.model, selector.run.recipe.name]))
        write_record(staging, replace(record, model=model_name, tuning=tuning, settings=settings))
    logger.info(f"Wrote {format_count(len(results), 'track')} to {directory}.")
    return results


class _FoldSelector:
    """The folds of a fingering run, by the tracks that they test."""

    def __init__(self, run: StoredRun) -> None:
        if run.recipe.model != FINGERING_MODEL:
            raise GuitarbenchError(
                f"{run.directory} is a run of {run.recipe.model}. `model` must be a run of fingering."
            )
        self.run, self.load_weights = run, cache(partial(load_fingering_weights, run))
        self._test_folds = {name: fold for fold, plan in run.folds.items() for name in plan.test}
        self._track_names = TrackNames(self._test_folds)

    def select_fold(self, name: str) -> str:
        return self._test_folds.get(self._track_names.find_id_in_path(name) or "", next(iter(self.run.folds)))

    def get_seen_tracks(self, fold: str) -> list[str]:
        return self.run.folds[fold].seen


def _find_inputs(locations: Sequence[PathLike]) -> dict[str, Path]:
    """Map stems to files. Basic Pitch writes each transcription as CSV and as MIDI, and the CSV has exact times."""
    inputs: dict[str, Path] = {}
    for location in (Path(item).expanduser() for item in locations):
        directory = location / PREDICTIONS_DIRECTORY if (location / RUN_FILENAME).is_file() else location
        if not (paths := [location] if location.is_file() else _list_note_files(directory)):
            if subdirectories := sorted(path.parent for path in directory.glob(f"*/{RECORD_FILENAME}")):
                raise GuitarbenchError(
                    f"{location} has several sets of predictions. Pass each separately: {format_list(subdirectories)}."
                )
            problem = (
                f"has no file of notes ({format_list(list_note_suffixes())})" if location.is_dir() else "does not exist"
            )
            raise GuitarbenchError(f"{location} {problem}. Pass CSV or MIDI files, or a directory of them.")
        for path in paths:
            other = inputs.setdefault(name := path.name if path.is_dir() else path.stem, path)
            if path.stem.endswith("_basic_pitch") and other.parent == path.parent:
                inputs[path.stem] = path if path.suffix.lower() == ".csv" else other
            elif not other.samefile(path):
                raise GuitarbenchError(f"{other} and {path} would both be the track '{name}'. Rename one.")
    if not inputs:
        raise GuitarbenchError("`notes` is empty. Pass CSV or MIDI files, or a directory of them.")
    return inputs


def _list_note_files(directory: Path) -> list[Path]:
    """List the files of notes, and the subdirectories with a MIDI file for each string, as `export` writes them."""
    string_counts = range(MIN_STRINGS, MAX_STRINGS + 1)
    layouts = [{f"{name}.mid" for name in get_string_names(count)} for count in string_counts]
    return [
        path
        for path in sorted(directory.glob("[!.]*"))
        if (path.is_file() and path.suffix.lower() in list_note_suffixes())
        or (path.is_dir() and {file.name for file in path.glob("*.mid")} in layouts)
    ]


def _read_inputs(paths: Mapping[str, Path], tuning: Tuning | None) -> dict[str, Track]:
    tracks, error_messages = {}, []
    for name, path in paths.items():
        try:
            tracks[name] = read_note_file(path, tuning, pitches_only=True)
        except GuitarbenchError as error:
            error_messages.append(str(error))
    raise_errors(error_messages, "files could not be read")
    return tracks


def _assign_track(tuning: Tuning, job: tuple[Weights, Track]) -> tuple[Fingering, tuple[Notes, Notes, Notes]]:
    """Also return the notes that are out of range, those with no free string, and those that one hand cannot hold."""
    weights, track = job
    notes, is_out_of_range, has_no_string = assign_notes(weights, track.notes, track.tuning, tuning)
    pitches = Notes.from_pitches(track.notes.onset, track.notes.offset, track.notes.get_sounding_pitches(track.tuning))
    duration = max(track.duration, float(notes.offset.max(initial=0)))
    assigned = Track(track.id, duration, notes, track.beats, tuning, tempo=track.tempo)
    problems = pitches[is_out_of_range], pitches[has_no_string], notes[~find_playable_notes(notes, tuning)]
    return Fingering(assigned, pitches[is_out_of_range | has_no_string]), problems


def _log_problems(problems: Mapping[str, tuple[Notes, Notes, Notes]], tuning: Tuning) -> None:
    """Log one line for each type of problem that `_assign_track` returns, however many inputs have it."""
    pitch_range = f"MIDI {tuning.open_pitches.min()} to {max(tuning.strings) + NECK_FRET_COUNT}"
    descriptions = (
        (logger.warning, "dropped", f"that no string reaches (the range is {pitch_range})"),
        (logger.warning, "dropped", "for which the chord leaves no string free"),
        (logger.info, "kept", "that one hand cannot hold as written"),
    )
    for index, (log, action, reason) in enumerate(descriptions):
        if not (affected := {location: tables[index] for location, tables in problems.items() if len(tables[index])}):
            continue
        location, notes = max(affected.items(), key=lambda item: len(item[1]))
        rows = zip(notes.get_sounding_pitches(tuning).tolist(), notes.onset.tolist(), strict=True)
        examples = format_list((f"pitch {pitch} at {onset:g} s" for pitch, onset in rows), max_items=MAX_LISTED_NOTES)
        summary = f"{action} {format_count(sum(map(len, affected.values())), 'note')} {reason}"
        if len(affected) == 1:
            log(f"{location}: {summary}: {examples}.")
        else:
            log(f"{len(affected):,} of {len(problems):,} files: {summary}. {location} has the most: {examples}.")


def _add_beats(track: Track) -> Track:
    if track.beats is not None:
        return track
    if track.duration > MAX_BEAT_TRACKING_SECONDS or track.notes.onset.min(initial=0) < 0:
        raise GuitarbenchError(
            f"{track.id}: estimating beats needs times from 0 to {MAX_BEAT_TRACKING_SECONDS:,} seconds. Convert the "
            "times to seconds, or pass `format='csv'`."
        )
    return add_beats(track)
