"""From recordings to tablature."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from guitarbench.decoding.profile import GuitarProfile, read_profile
from guitarbench.errors import GuitarbenchError, format_count, format_list, raise_errors
from guitarbench.features.audio_statistics import compute_audio_statistics
from guitarbench.features.blocks import BlockReader
from guitarbench.features.fingerprint import compute_fingerprint
from guitarbench.features.waveform import correct_polarity
from guitarbench.files import CannotWriteError, PathLike, claim_directory, lock_directory, stage_directory
from guitarbench.formats.ascii_tab import format_tab
from guitarbench.formats.beats_csv import read_beats_csv
from guitarbench.formats.recording import AUDIO_SUFFIXES, open_recording, read_recording_blocks
from guitarbench.formats.registry import get_format
from guitarbench.formats.wav import Recording, SampleHash
from guitarbench.inference.backend import check_string_count
from guitarbench.inference.legacy_weights import check_legacy_weights
from guitarbench.inference.transcriber import Transcriber
from guitarbench.music.beat_tracking import add_beats
from guitarbench.music.beats import Beats
from guitarbench.music.fretboard import Tuning, resolve_tuning
from guitarbench.music.harmony import add_harmony
from guitarbench.music.notes import Notes
from guitarbench.music.track import Track
from guitarbench.predictions.identity import RecordingId, find_recordings
from guitarbench.predictions.record import ANY_CORPUS, FoldRecord, Record, qualify_track_id, read_record, write_record
from guitarbench.progress import logger, track_progress
from guitarbench.runs.run import BUNDLED_RUN, StoredRun

VERSION_1_FORMATS = ("txt", "csv", "jams", "midi", "gp5")


@dataclass(frozen=True)
class _BeatOptions:
    beats: Beats | None = None
    tempo: float | None = None
    meter: tuple[int, int] = (4, 4)
    downbeat: float | None = None


@dataclass(frozen=True)
class Transcription:
    """The transcription of one recording.

    Attributes
    ----------
    track : Track
        The notes and tuning, and the estimated beats, chords and key unless the format needs none (`csv`).
    path : Path or None
        The file or directory that was written, if any.
    text : str
        ASCII tablature.

    Examples
    --------
    >>> import guitarbench as gb
    >>> (transcription,) = gb.transcribe("takes/riff.wav")
    >>> transcription.path is None, transcription.text.startswith("riff: 4/4")
    (True, True)
    """

    track: Track
    path: Path | None
    _beat_options: _BeatOptions = field(default=_BeatOptions(), repr=False)

    @property
    def text(self) -> str:
        return format_tab(self.track if self.track.keys else add_harmony(_add_beats(self.track, self._beat_options)))


def transcribe(
    audio: PathLike | Sequence[PathLike],
    *,
    model: PathLike = BUNDLED_RUN,
    fold: str | None = None,
    format: str = "txt",
    out: PathLike | None = None,
    overwrite: bool = False,
    tuning: Tuning | str | None = None,
    capo: int | None = None,
    guitar: GuitarProfile | PathLike | None = None,
    tempo: float | None = None,
    meter: str = "4/4",
    downbeat: float | None = None,
    beats: PathLike | None = None,
    device: str = "auto",
    trust_code: bool = False,
) -> list[Transcription]:
    """Transcribe recordings of one guitar to tablature.

    Parameters
    ----------
    audio : str, Path or a list of them
        Audio files, or directories that are searched at any depth.
    model : str or Path, optional
        A run that `train_baseline` wrote. By default, the bundled model.
    fold : str, optional
        Which fold's model to use. By default, the first.
    format : str, default "txt"
        The output format; docs/transcribe.md lists them.
    out : str or Path, optional
        The directory for the files and their record, by default `./transcriptions`. `txt` is written only if this is
        set.
    overwrite : bool, default False
        Replace earlier transcriptions in `out`. Other files are never replaced.
    tuning : Tuning or str, optional
        Such as `"drop-d"` or `"DADGAD"`. By default the model's, which is standard tuning for the bundled one.
    capo : int, optional
        The fret of the capo, from which frets then count.
    guitar : GuitarProfile, str or Path, optional
        A profile from `calibrate`. By default, one is estimated from each recording.
    tempo : float, optional
        A constant tempo in beats per minute. By default, beats are estimated and may drift.
    meter : str, default "4/4"
        The time signature.
    downbeat : float, optional
        The time in seconds at which any bar starts. By default, it is estimated.
    beats : str or Path, optional
        A CSV file with every beat of the one recording, instead of `tempo` and `downbeat`.
    device : str, default "auto"
        A torch device such as `cpu`, `cuda:1` or `mps`.
    trust_code : bool, default False
        Allow the `model.py` of the run `model` to be executed, now and later.

    Returns
    -------
    transcriptions : list of Transcription
        One for each recording.

    Raises
    ------
    GuitarbenchError
        If an option is invalid or a recording cannot be read. The other recordings are written first.

    Examples
    --------
    >>> import guitarbench as gb
    >>> (transcription,) = gb.transcribe("takes/riff.wav", format="gp5", out="tabs")
    >>> transcription.path.as_posix()
    'tabs/riff.gp5'
    """
    output_format = get_format(format)
    paths = _find_recordings([audio] if isinstance(audio, str | os.PathLike) else audio)
    beat_options = _parse_beat_options(tempo, meter, downbeat, beats, len(paths))
    run = StoredRun.read(model, trust_code=trust_code).select_one_fold(fold)
    tuning, fold = resolve_tuning(tuning or run.label_space.tuning, capo), next(iter(run.folds))
    check_string_count(run, tuning, "`tuning`")
    profile = guitar if guitar is None or isinstance(guitar, GuitarProfile) else read_profile(guitar)
    transcriber = Transcriber(run, device, guitar=profile and profile.apply_tuning(tuning))
    if profile and not transcriber.backend.has_decoder_option("guitar"):
        raise GuitarbenchError(
            f"{run.directory} cannot use a guitar profile. Omit `guitar`, or choose another `model`."
        )
    check_legacy_weights(run, fold, device)
    settings = run.get_settings(corrected=True, given_beats=transcriber.backend.takes_segments)
    settings["weights"] = run.check_file(fold)
    if profile:
        settings["guitar"] = "calibrated"
    folds = {fold: FoldRecord((), tuple(run.folds[fold].seen))}
    record = Record(run.recipe.name, folds, tuning=tuning, seed=run.recipe.seed, settings=settings)
    transcriptions, error_messages, directory = [], [], None
    with ExitStack() as stack:
        if out is not None:
            stack.enter_context(lock_directory(directory := Path(out).expanduser()))
            output_paths = [path for name in paths for path in output_format.list_paths(name, len(tuning))]
            _check_directory(directory, record, output_paths, overwrite)
        elif format != "txt":
            directory = stack.enter_context(claim_directory(None, Path("transcriptions")))
        seen_recordings = run.get_provenance(fold).recordings
        advance = stack.enter_context(track_progress("Transcribing", len(paths)))
        for name, path in paths.items():
            try:
                track, output_path = Track(name, 0, Notes(*np.zeros((4, 0))), tuning=tuning), None
                with open_recording(path) as read:
                    read_mix = correct_polarity(read)
                    _log_format(path, next(read()))
                    track = _transcribe_recording(transcriber, read_mix, path, track, beat_options, device)
                    recording_id = directory and RecordingId(_hash_samples(read), compute_fingerprint(read_mix))
                track = add_harmony(_add_beats(track, beat_options)) if output_format.needs_beats else track
                if directory and recording_id:
                    is_seen = bool(find_recordings({name: recording_id}, seen_recordings))
                    output_path = _write_track(directory, track, path, format, record, is_seen)
                transcriptions.append(Transcription(track, output_path, beat_options))
            except CannotWriteError:
                raise
            except GuitarbenchError as error:
                error_messages.append(str(error))
            advance(1)
    if directory and transcriptions:
        logger.info(f"Wrote {format_count(len(transcriptions), 'transcription')} to {directory}.")
    raise_errors(error_messages, "recordings could not be transcribed")
    return transcriptions


def _find_recordings(locations: Sequence[PathLike]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for location in (Path(item).expanduser() for item in locations):
        nested = [path for path in sorted(location.rglob("*")) if path.suffix.lower() in AUDIO_SUFFIXES]
        nested = [path for path in nested if not any(part[0] == "." for part in path.relative_to(location).parts)]
        if not (matches := list(filter(Path.is_file, [location, *nested]))):
            cause = f"contains no recording ({format_list(AUDIO_SUFFIXES)})" if location.is_dir() else "does not exist"
            raise GuitarbenchError(f"{location} {cause}. Specify audio files, or a directory of them.")
        for path in matches:
            if not (other := paths.setdefault(path.stem, path)).samefile(path):
                raise GuitarbenchError(f"{other} and {path} would both be the track '{path.stem}'. Rename one.")
    return paths


def _parse_beat_options(
    tempo: float | None, meter: str, downbeat: float | None, beats: PathLike | None, recording_count: int
) -> _BeatOptions:
    if not (match := re.fullmatch(r"\s*([1-9]|1\d)\s*/\s*(2|4|8|16)\s*", meter)):
        raise GuitarbenchError(f"`meter` must be such as 3/4 or 6/8; got '{meter}'.")
    if not (tempo is None or 20 <= tempo <= 600):
        raise GuitarbenchError(f"`tempo` must be from 20 to 600 beats per minute; got {tempo}.")
    if not 0 <= (downbeat or 0) < 1e6:
        raise GuitarbenchError(f"`downbeat` must be a time in seconds from the start; got {downbeat}.")
    if beats is not None and (recording_count > 1 or tempo or downbeat is not None):
        raise GuitarbenchError("`beats` requires one recording, and neither `tempo` nor `downbeat`.")
    signature = int(match[1]), int(match[2])
    grid = None if beats is None else read_beats_csv(Path(beats).expanduser(), signature)
    return _BeatOptions(grid, tempo, signature, downbeat)


def _list_written_files(directory: Path, record: Record | None) -> set[str]:
    """Version 1 records list only tracks, so each existing file of those tracks counts."""
    if record is None or record.files:
        return set(record.files if record else ())
    track_ids = (name.partition("/")[2] for fold in record.folds.values() for name in fold.test)
    paths = (path for name in track_ids for key in VERSION_1_FORMATS for path in get_format(key).list_paths(name, 6))
    return {path for path in paths if (directory / path).exists()}


def _check_directory(directory: Path, record: Record, paths: Sequence[str], overwrite: bool) -> None:
    # A version 1 record has fewer settings.
    if (existing := read_record(directory)) and not (
        "weights" in existing.settings
        and existing.settings.items() <= record.settings.items()
        and (existing.tuning, list(existing.folds)) == (record.tuning, list(record.folds))
    ):
        raise GuitarbenchError(f"{directory} has a record of another model or tuning. Pass another `out`.")
    existing_paths = {path for path in paths if (directory / path).exists()}
    if foreign_path := min(existing_paths - _list_written_files(directory, existing), default=None):
        raise GuitarbenchError(f"{directory / foreign_path} was not written by transcribe. Move it, or change `out`.")
    if existing_paths and not overwrite:
        raise GuitarbenchError(
            f"{directory} already contains transcriptions: {format_list(sorted(existing_paths), max_items=5)}. "
            "Pass `overwrite=True` to replace them, or change `out`."
        )


def _hash_samples(read: BlockReader) -> str:
    sample_hash = SampleHash()
    for block in read():
        sample_hash.add(block)
    return str(sample_hash)


def _log_format(path: Path, block: Recording) -> None:
    if (channel_count := block.samples.shape[1]) > 2:
        logger.info(f"{path} has {channel_count} channels, which are averaged.")
    if block.sample_rate < 16_000:
        logger.info(f"{path} is sampled at only {block.sample_rate:,} Hz, which makes the strings less reliable.")


def _transcribe_recording(
    transcriber: Transcriber, read: BlockReader, path: Path, track: Track, options: _BeatOptions, device: str
) -> Track:
    """Return `track` with its notes and duration."""
    statistics = compute_audio_statistics(read)
    track = replace(track, duration=statistics.seconds)
    if transcriber.backend.takes_segments:
        # Such a model needs bars as input, so they are tracked from the bundled model's notes.
        notes = track.notes
        if not options.beats:
            bundled = Transcriber(StoredRun.read(BUNDLED_RUN), device)
            notes = bundled.predict_notes(read, statistics, replace(track, tuning=Tuning()))
        track = replace(_add_beats(replace(track, notes=notes), options), notes=track.notes)
    track = replace(track, notes=transcriber.predict_notes(read, statistics, track))
    if abs(statistics.detuning) > 0.3 and len(track.notes):
        logger.info(
            f"{path} is {100 * statistics.detuning:+.0f} cents off pitch, which was corrected. If every fret is off by "
            "one, pass `tuning` or `capo`."
        )
    return track


def _add_beats(track: Track, options: _BeatOptions) -> Track:
    track = replace(track, beats=track.beats or (options.beats and options.beats.extrapolate_to(track.duration)))
    return add_beats(track, tempo=options.tempo, meter=options.meter, downbeat=options.downbeat)


def _write_track(directory: Path, track: Track, audio_path: Path, format: str, record: Record, is_seen: bool) -> Path:
    (fold,), output_format = record.folds, get_format(format)
    with stage_directory(directory) as staging:
        path = output_format.write_track(staging, track, simplify=True, audio=read_recording_blocks(audio_path))
        relative_path = path.relative_to(staging)
        # The record is written first, so that no transcription ever exists without it.
        existing = read_record(directory)
        previous, name = (existing or record).folds[fold], qualify_track_id(ANY_CORPUS, track.id)
        test, seen = {*previous.test, name}, {*previous.seen, name} if is_seen else previous.seen
        files = _list_written_files(directory, existing).union(output_format.list_paths(track.id, len(track.tuning)))
        folds = {fold: FoldRecord(tuple(sorted(test)), tuple(sorted(seen)))}
        write_record(directory, replace(record, folds=folds, files=tuple(sorted(files))))
    return directory / relative_path
