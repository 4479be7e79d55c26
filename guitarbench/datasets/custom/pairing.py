"""Finding a user's scores, recordings and corrections, and pairing them by name or by a sheet."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from guitarbench.datasets.custom.settings import SettingValues, merge_settings
from guitarbench.datasets.custom.takes import ScoreFiles, Settings, Take
from guitarbench.datasets.manifest import MANIFEST_FILENAME
from guitarbench.errors import GuitarbenchError, format_list, raise_errors
from guitarbench.formats.recording import AUDIO_SUFFIXES
from guitarbench.formats.registry import get_format, list_note_suffixes
from guitarbench.formats.sheet import SheetRow
from guitarbench.formats.string_midi import group_midi_files
from guitarbench.music.track_names import normalize_name
from guitarbench.progress import logger

CORRECTIONS_DIRECTORY = "corrections"
TAKE_NUMBER_PATTERN = re.compile(r"(?i)[\s_.-]+\(?take[\s_.-]*\d+\)?$")


def find_scores(source: Path, format_name: str) -> list[ScoreFiles]:
    """List the scores in `source`. Subdirectories are included for MIDI, or if `source` itself has no score."""
    suffixes, is_midi = get_format(format_name).suffixes, format_name == "midi"
    if source.is_file():
        return [ScoreFiles(source.stem, source, (source,), is_midi)]
    if is_midi:
        directories = [source, *_list_subdirectories(source)]
        songs = [song for directory in directories for song in group_midi_files(_list_files(directory, suffixes))]
    else:
        songs = [(path.stem.lstrip("."), path, (path,)) for path in _find_files(source, suffixes)]
    if not songs:
        raise GuitarbenchError(
            f"{source.resolve()} contains no {format_list(suffixes)} file. Pass a directory that does."
        )
    return [ScoreFiles(*song, is_midi) for song in songs]


def find_recordings(scores: Sequence[ScoreFiles], audio: Path | None, *, allow_empty: bool = False) -> list[Path]:
    """List the recordings in `audio`, or else those beside the scores."""
    if audio is None:
        directories = {directory for score in scores for directory in (score.path.parent, score.files[0].parent)}
        return [path for directory in sorted(directories) for path in _list_files(directory, AUDIO_SUFFIXES)]
    if not (matches := [audio] if audio.is_file() else _find_files(audio, AUDIO_SUFFIXES)) and not allow_empty:
        raise GuitarbenchError(f"{audio} contains no {format_list(AUDIO_SUFFIXES)} file. Change `audio`.")
    return matches


def find_corrections(source: Path) -> dict[str, Path]:
    """Map each normalized track id to its correction: a file, or a directory of MIDI files."""
    if not source.exists():
        return {}
    paths = (
        [source] if source.is_file() else [*_list_files(source, list_note_suffixes()), *_list_subdirectories(source)]
    )
    matches: dict[str, Path] = {}
    for path in paths:
        if (other := matches.setdefault(normalize_name(path.name if path.is_dir() else path.stem), path)) != path:
            raise GuitarbenchError(f"{other} and {path} correct the same track. Keep one of them.")
    return matches


def pair_takes(
    scores: Sequence[ScoreFiles], recordings: Sequence[Path], rows: Sequence[SheetRow], options: SettingValues
) -> tuple[list[Take], list[Path], list[str]]:
    """Make a take for each row of the sheet, each other recording that has a score, and each other score.

    Also return the unmatched recordings, and an error message for each recording that matches several scores.
    """
    settings = Settings(**options)
    scores_by_name, recordings_by_name = defaultdict(list), defaultdict(list)
    for score in scores:
        for name in {normalize_name(score.name), normalize_name(score.path.name)}:
            scores_by_name[name].append(score)
    for path in sorted(recordings, key=lambda path: (*AUDIO_SUFFIXES, "").index(_get_suffix(path, AUDIO_SUFFIXES))):
        for name in {normalize_name(path.stem), normalize_name(path.name)}:
            recordings_by_name[name].append(path)

    def find_matching_scores(path: Path) -> list[ScoreFiles]:
        names = path.stem, TAKE_NUMBER_PATTERN.sub("", path.stem), path.parent.name
        by_stem, by_song, by_directory = (scores_by_name.get(normalize_name(name), []) for name in names)
        matches = by_stem or by_song or [score for score in by_directory if score.path == path.parent]
        return [score for score in matches if score.path.parent == path.parent] or matches

    takes, errors = [], []
    for row in rows:
        try:
            recording = next(iter(_look_up_files(row, "recording", recordings_by_name)), None)
            matches = _look_up_files(row, "score", scores_by_name) or find_matching_scores(recording or Path())
            if len(matches) != 1:
                raise GuitarbenchError(f"{len(matches)} scores match. Write the score's full file name under 'score'.")
            recording = recording or next(iter(recordings_by_name.get(normalize_name(matches[0].name), [])), None)
            name = row.names.get("name") or (recording.stem if recording else matches[0].name)
            row_settings = Settings(**merge_settings(options, row.settings))
            takes.append(Take(name, matches[0], row_settings, recording, row.attributes, sheet_settings=row.settings))
        except GuitarbenchError as error:
            errors.append(f"{row.location}: {error}")
    raise_errors(errors, "rows of the sheet are invalid")

    recording_counts = Counter(path.parent for path in {*recordings})
    ambiguous_scores: set[ScoreFiles] = set()
    used_stems, unmatched_recordings = {take.recording.with_suffix("") for take in takes if take.recording}, []
    for path in dict.fromkeys(path for paths in recordings_by_name.values() for path in paths):
        if path.with_suffix("") not in used_stems:
            used_stems.add(path.with_suffix(""))
            matches = find_matching_scores(path)
            if len(matches) > 1:
                errors.append(f"{path} fits {format_list(score.path for score in matches)}. Keep one, or use a sheet.")
                ambiguous_scores.update(matches)
            elif matches:
                score = matches[0]
                is_only_recording = score.path == path.parent and recording_counts[path.parent] == 1
                has_score_id = is_only_recording or normalize_name(path.stem) == normalize_name(score.name)
                takes.append(Take(score.name if has_score_id else path.stem, score, settings, path))
            else:
                unmatched_recordings.append(path)
    paired_scores = ambiguous_scores | {take.score for take in takes}
    takes += _make_ids_unique([Take(score.name, score, settings) for score in scores if score not in paired_scores])
    _check_ids(takes)
    takes = [replace(take, option_settings=options) for take in takes]
    return sorted(takes, key=lambda take: take.id), unmatched_recordings, errors


def get_song_name(take: Take) -> str:
    return take.attributes.get("song") or TAKE_NUMBER_PATTERN.sub("", take.score.name)


def _look_up_files[File](row: SheetRow, column: str, files_by_name: Mapping[str, list[File]]) -> list[File]:
    """Return the files that `row` names in `column`; none if that cell is empty."""
    if (text := row.names.get(column)) is None:
        return []
    if not (matches := files_by_name.get(normalize_name(PurePosixPath(text.replace("\\", "/")).name))):
        raise GuitarbenchError(
            f"there is no {column} '{text}'. Fix the name{'' if column == 'score' else ', or pass `audio`'}."
        )
    return matches


def _make_ids_unique(takes: list[Take]) -> Iterator[Take]:
    """Append the suffix to a shared stem: `song.gp3` and `song.gp5` become `song_gp3` and `song_gp5`."""
    id_counts = Counter(normalize_name(take.id) for take in takes)
    for take in takes:
        if id_counts[normalize_name(take.id)] > 1:
            take = replace(take, id=f"{take.id}_{take.score.path.suffix[1:].lower() or 'strings'}")
            logger.info(f"{take.score.path} shares its stem with another score, so its track is {take.id}.")
        yield take


def _check_ids(takes: Sequence[Take]) -> None:
    """Check that the ids are valid and distinct file names, on case-insensitive systems too."""
    takes_by_name: dict[str, Take] = {}
    for take in takes:
        if re.search(r"^\.|[/\\\x00-\x1f]", take.id) or len(take.id.encode(errors="replace")) > 200:
            raise GuitarbenchError(f"{take.score.path}: {take.id!r} is not a valid file name. Rename it.")
        if (other := takes_by_name.setdefault(normalize_name(take.id), take)) is not take:
            raise GuitarbenchError(
                f"{other.recording or other.score.path} and {take.recording or take.score.path} would both be the "
                f"track '{take.id}'. Rename one, or set each one's 'name' in the sheet."
            )


def _get_suffix(path: Path, suffixes: Collection[str]) -> str:
    return path.suffix.lower() if path.suffix.lower() in suffixes else ""


def _list_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    paths = (path for path in directory.glob("*") if _get_suffix(path, suffixes))
    return sorted(path for path in paths if not (path.is_dir() or path.name.startswith(("._", "~$"))))


def _list_subdirectories(directory: Path) -> list[Path]:
    paths = (
        path for path in directory.glob("[!.]*") if path.name not in (CORRECTIONS_DIRECTORY, "__MACOSX", "META-INF")
    )
    return sorted(path for path in paths if path.is_dir() and not (path / MANIFEST_FILENAME).exists())


def _find_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    paths = _list_files(directory, suffixes)
    nested_paths = [path for child in _list_subdirectories(directory) for path in _list_files(child, suffixes)]
    if paths and nested_paths:
        skipped = dict.fromkeys(path.parent for path in nested_paths)
        logger.info(f"Skipped {format_list(skipped)}: only {directory} itself is read.")
    return paths or nested_paths
