"""`build_dataset`: validating its options, and listing the takes to build."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from guitarbench.datasets.custom import pairing
from guitarbench.datasets.custom.settings import DEFAULT_SETTINGS, SettingValues
from guitarbench.datasets.custom.takes import SampleSource, ScoreFiles, Settings, Take
from guitarbench.datasets.custom.update import RECORDED, RENDERED, DatasetUpdate
from guitarbench.datasets.dataset import Dataset, resolve_dataset_directory
from guitarbench.datasets.manifest import CUSTOM_PREFIX, MANIFEST_FILENAME, Manifest, hash_files, make_relative_path
from guitarbench.datasets.writer import open_writer
from guitarbench.errors import GuitarbenchError, format_count, format_list, get_option, raise_errors
from guitarbench.files import PathLike, get_data_directory
from guitarbench.formats.sheet import SheetRow, parse_bars, read_sheet
from guitarbench.music.fretboard import Tuning, parse_tuning
from guitarbench.progress import logger

SHEET_FILENAME = "sheet.csv"
MAX_RENDERINGS = 1000


def build_dataset(
    *,
    from_gp: PathLike | None = None,
    from_midi: PathLike | None = None,
    from_musicxml: PathLike | None = None,
    out: PathLike | None = None,
    audio: PathLike | None = None,
    render: bool = False,
    renderings: int | None = None,
    samples: PathLike | None = None,
    sheet: PathLike | None = None,
    track: int | None = None,
    bars: str | None = None,
    tuning: Tuning | str | None = None,
    capo: int | None = None,
    strings: str | None = None,
    sustain: str | None = None,
    swing: bool | None = None,
    align: str | None = None,
    offset: float | None = None,
    corrections: PathLike | None = None,
    accept: Iterable[str] | str = (),
    reset: Iterable[str] | str = (),
    prune: bool = False,
) -> Dataset:
    """Build or update a dataset from scores and, optionally, recordings of them.

    Recordings are paired with scores by file stem, and the labels are aligned to them. A second call rebuilds only what
    changed. Each track keeps its settings (`track` to `offset`) while they are None here and absent from the sheet.
    docs/own-dataset.md has the details.

    Parameters
    ----------
    from_gp : path-like, optional
        A Guitar Pro 3 to 8 file, or a directory of them.
    from_midi : path-like, optional
        A per-string MIDI file, a directory with one file for each string, or a directory of either.
    from_musicxml : path-like, optional
        A `.musicxml`, `.xml` or `.mxl` file with tablature, or a directory of them.
    out : str or path-like, optional
        The output directory, or a name in the data directory. The default is the name of the source.
    audio : path-like, optional
        A recording, or a directory of them. The default is the recordings beside the scores.
    render : bool, default False
        Whether to synthesize the audio instead.
    renderings : int, optional
        The number of renderings of each score, from 1 to 1000. The default is the previous number, or 1.
    samples : path-like, optional
        A directory of recorded notes and impulse responses to render from too (docs/synthesis.md). It is remembered.
    sheet : path-like, optional
        A CSV file with each recording's score, settings and attributes. The default is `sheet.csv` beside the scores.
    track : int, optional
        The part to read, counted from 1, with 4 to 8 strings. The default is the guitar with the most notes.
    bars : str, optional
        A range of written bars, such as "5-12".
    tuning : Tuning or str, optional
        Such as "DADGAD" or "drop-d". The default is the score's, or standard.
    capo : int, optional
        The capo's fret. The default is the score's.
    strings : {"0-5", "5-0", "1-6", "6-1"}, optional
        For MIDI, the numbers of the lowest and highest strings, if they are ambiguous.
    sustain : {"written", "marked", "ring"}, optional
        Note lengths: as written; with let-ring and staccato marks (the default); or until the string's next note.
    swing : bool, optional
        Whether to apply a marked triplet feel. The default is True.
    align : {"auto", "shift", "none"}, optional
        Align note by note (the default), by the best constant shift, or not at all.
    offset : float, optional
        A constant shift in seconds, instead of alignment.
    corrections : path-like, optional
        Corrected labels as CSV, JAMS or MIDI. The default is `corrections/` beside the scores.
    accept : str or iterable of str
        Track ids to include although they fail the alignment check.
    reset : str or iterable of str
        The names of settings to restore to their defaults, or "all".
    prune : bool, default False
        Whether to remove the tracks whose source files were deleted.

    Returns
    -------
    dataset : Dataset
        The updated dataset.

    Raises
    ------
    GuitarbenchError
        If an option is invalid, or if any take is unreadable or rejected. The other takes are stored first.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.build_dataset(from_gp="takes", out="myset").ids_with_audio
    ['riff']
    """
    sources = {"gp5": from_gp, "midi": from_midi, "musicxml": from_musicxml}
    if len(format_names := [name for name, path in sources.items() if path is not None]) != 1:
        raise GuitarbenchError("Set one of `from_gp`, `from_midi` and `from_musicxml` to a file or a directory.")
    if render and audio is not None:
        raise GuitarbenchError("`render` synthesizes the audio, so it conflicts with `audio`. Pass only one.")
    if renderings is not None and (not 1 <= renderings <= MAX_RENDERINGS or (renderings > 1 and not render)):
        raise GuitarbenchError(
            f"`renderings` requires `render`, and must be from 1 to {MAX_RENDERINGS}; got {renderings}."
        )
    if from_midi is not None and track is not None:
        raise GuitarbenchError("`track` selects a part of a notation file. Omit it with `from_midi`.")
    if isinstance(tuning, str):
        tuning = parse_tuning(tuning)
    capo = tuning.capo or None if tuning and capo is None else capo
    values = track, parse_bars(bars) if bars else None, capo, tuning, strings, sustain, swing, align, offset
    options: dict[str, Any] = {
        key: value for key, value in zip(DEFAULT_SETTINGS, values, strict=True) if value is not None
    }
    Settings(**options)  # Validates them before any file is read.
    reset_keys = {reset} if isinstance(reset, str) else set(reset)
    for key in reset_keys:
        get_option(DEFAULT_SETTINGS | {"samples": None, "all": None}, key, "setting")
    source = _require_path(sources[format_names[0]])
    scores = pairing.find_scores(source, format_names[0])
    base_directory = source if source.is_dir() else source.parent
    name = Path(os.path.abspath(source)).name if source.is_dir() else source.stem
    directory = get_data_directory() / name if out is None else resolve_dataset_directory(out)
    manifest = _load_manifest(directory, name, source, is_default=out is None)
    render = render or (manifest.synthetic and audio is None)

    if samples is not None and not render:
        raise GuitarbenchError("`samples` is used only for rendering. Pass `render=True`, or omit it.")
    if not (render and reset_keys.isdisjoint({"samples", "all"})):
        manifest.samples_path = None
    if samples is not None:
        manifest.samples_path = make_relative_path(_require_path(samples), directory)
    library = _find_sample_library(manifest, directory)

    rows, errors = _load_sheet(manifest, source, sheet), list[str]()
    if render:
        takes = _list_rendered_takes(scores, rows, options, renderings, manifest)
    else:
        audio_path = _resolve_audio_path(manifest, base_directory, audio)
        # If the audio directory is unavailable, its recordings are not known to be deleted.
        should_forget = prune and (audio_path or not manifest.audio_path)
        earlier_paths = [] if should_forget else _list_earlier_recordings(manifest, scores, audio_path)
        takes, errors = _list_recorded_takes(scores, rows, options, audio_path, earlier_paths, is_new=audio is not None)
    if render or any(take.recording for take in takes):
        manifest.audio_source, manifest.synthetic = RENDERED if render else RECORDED, render
    accepted_ids = {accept} if isinstance(accept, str) else set(accept)
    if unknown := accepted_ids.difference(take_ids := [take.id for take in takes]):
        raise GuitarbenchError(
            f"There is no take {format_list(unknown)} to accept. Choose from: {format_list(take_ids)}."
        )
    default_corrections = base_directory / pairing.CORRECTIONS_DIRECTORY
    correction_paths = pairing.find_corrections(
        default_corrections if corrections is None else _require_path(corrections)
    )

    with open_writer(directory, manifest) as writer:
        update = DatasetUpdate(
            writer, render=render, prune=prune, has_sheet=bool(rows), reset_keys=reset_keys, library=library
        )
        errors += update.apply_takes(
            takes, correction_paths, accepted_ids, is_directory=source.is_dir(), all_paired=not errors
        )
    raise_errors(errors, "takes failed")
    return Dataset(directory)


def _require_path(location: PathLike | None) -> Path:
    if not (path := Path(location or ".").expanduser()).exists():
        raise GuitarbenchError(f"{path} does not exist. Check the path.")
    return path


def _load_manifest(directory: Path, name: str, source: Path, *, is_default: bool) -> Manifest:
    """Load or create the manifest. An existing dataset keeps its corpus name, which records refer to."""
    origin = hash_files((), str(source.resolve()))
    old = Manifest.read(directory) if (directory / MANIFEST_FILENAME).exists() else None
    if old is None or not old.corpus.startswith(CUSTOM_PREFIX):
        return Manifest(CUSTOM_PREFIX + name, {}, default_split="songs", origin=origin)
    if source.is_file() and old.origin == hash_files((), str(source.parent.resolve())):
        origin = old.origin  # One score of the dataset's directory.
    if is_default and old.origin != origin:
        raise GuitarbenchError(f"{directory} was built from another directory. Change `out`, or pass `out={name!r}`.")
    if old.origin != origin:
        old.audio_path = old.sheet_path = None
    old.origin, old.catalog = origin, {}
    return old


def _find_sample_library(manifest: Manifest, directory: Path) -> SampleSource | None:
    """Validate the sample directory that the manifest names, and hash its index and the sizes of its files."""
    if manifest.samples_path is None:
        return None
    from guitarbench.synthesis.samples import open_library

    if not (path := (directory / manifest.samples_path).resolve()).is_dir():
        raise GuitarbenchError(f"The sample directory {path} is missing. Pass `samples` again, or `reset='samples'`.")
    open_library(path)
    sizes = sorted(file.stat().st_size for file in path.rglob("[!.]*") if file.is_file())
    return SampleSource(path, hash_files([path / "index.csv"], sizes))


def _load_sheet(manifest: Manifest, source: Path, sheet: PathLike | None) -> list[SheetRow]:
    """Read `sheet`, which the manifest then remembers; or else the remembered sheet, or the one in `source`."""
    if source.is_dir() and sheet is not None:
        manifest.sheet_path = make_relative_path(_require_path(sheet), source)
    elif manifest.sheet_path and (source / manifest.sheet_path).is_file():
        sheet = source / manifest.sheet_path
    if sheet is None:
        sheet = next((path for path in source.glob("*") if path.name.lower() == SHEET_FILENAME), None)
    return [] if sheet is None else read_sheet(_require_path(sheet))


def _list_rendered_takes(
    scores: Sequence[ScoreFiles],
    rows: Sequence[SheetRow],
    options: SettingValues,
    count: int | None,
    manifest: Manifest,
) -> list[Take]:
    """Make `count` takes of each score; if it is None, as many as the dataset has."""
    # The sheet's recordings still name the tracks, and select their scores.
    recording_paths = [Path(row.names["recording"]) for row in rows if "recording" in row.names]
    takes = [replace(take, recording=None) for take in pairing.pair_takes(scores, recording_paths, rows, options)[0]]
    extra_takes = []
    for take in takes:
        for number in range(2, (count or MAX_RENDERINGS) + 1):
            if (track_id := f"{take.id}_r{number}") not in manifest.labels and count is None:
                break
            extra_takes.append(replace(take, id=track_id))
    return takes + extra_takes


def _list_earlier_recordings(manifest: Manifest, scores: Sequence[ScoreFiles], audio_path: Path | None) -> list[Path]:
    """List the paths at which pairing would give the dataset's recordings their tracks again."""
    file_names = {track_id: rejection.file_name for track_id, rejection in manifest.rejected.items()}
    file_names |= {track_id: entry.file_name or "" for track_id, entry in manifest.audio.items()}
    # A recording in the directory of a song's MIDI files is paired by that directory.
    song_directories = {score.name: score.path for score in scores if score.path.is_dir()}
    paths = []
    for track_id, file_name in file_names.items():
        if file_name:
            directory, stored = None, manifest.takes.get(track_id)
            if stored and stored.recording and Path(file_name).stem == track_id:
                directory = song_directories.get(Path(stored.recording).parent.name)
            paths.append((directory or audio_path or scores[0].path.parent) / file_name)
    return paths


def _list_recorded_takes(
    scores: Sequence[ScoreFiles],
    rows: Sequence[SheetRow],
    options: SettingValues,
    audio_path: Path | None,
    earlier_paths: Iterable[Path],
    *,
    is_new: bool,
) -> tuple[list[Take], list[str]]:
    """Pair the recordings, including the dataset's `earlier_paths`, whose files may have been deleted.

    An `audio_path` that `is_new` must contain a match, whereas a remembered one may have been emptied.
    """
    if audio_path and audio_path.is_file() and len(scores) == 1 and not rows:
        return [Take(scores[0].name, scores[0], Settings(**options), audio_path, option_settings=options)], []
    matches = pairing.find_recordings(scores, audio_path, allow_empty=not is_new)
    stems = {path.stem for path in matches}
    missing_paths = [path for path in earlier_paths if path.stem not in stems]
    takes, unmatched_recordings, errors = pairing.pair_takes(scores, matches + missing_paths, rows, options)
    if is_new and not (errors or any(take.recording for take in takes)):
        names = format_list((take.id for take in takes), max_items=5)
        raise GuitarbenchError(
            f"No recording in {audio_path} has a score's name ({names}). Rename them, or pass `sheet`."
        )
    ignored = [path for path in unmatched_recordings if path not in missing_paths]
    if ignored and len(scores) > 1:  # The recordings beside a single score belong to other songs.
        count = format_count(len(ignored), "recording")
        logger.warning(f"Ignored {count} whose name matches no score: {format_list(ignored, max_items=5)}.")
    return takes, errors


def _resolve_audio_path(manifest: Manifest, base_directory: Path, audio: PathLike | None) -> Path | None:
    """Return `audio`, which the manifest then remembers, or else the remembered directory if it exists."""
    if audio is None:
        remembered = base_directory / (manifest.audio_path or "")
        return remembered if manifest.audio_path and remembered.exists() else None
    audio_path = _require_path(audio)
    manifest.audio_path = make_relative_path(audio_path, base_directory) if audio_path.is_dir() else None
    return audio_path
