"""The prepare pipeline that every dataset in the registry goes through."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from guitarbench.datasets.dataset import Dataset, resolve_dataset_directory
from guitarbench.datasets.manifest import (
    CUSTOM_PREFIX,
    MANIFEST_FILENAME,
    Manifest,
    StoredAudio,
    StoredLabels,
    hash_files,
)
from guitarbench.datasets.public.definition import EXCLUDED, Item, PublicSet
from guitarbench.datasets.public.sources import SourceFile, list_files
from guitarbench.datasets.writer import DatasetWriter, open_writer, store_items
from guitarbench.errors import GuitarbenchError, format_count, format_list, get_option, raise_errors
from guitarbench.files import PathLike, get_data_directory
from guitarbench.formats.recording import MAX_RECORDING_SECONDS
from guitarbench.formats.wav import parse_wav
from guitarbench.music.beats import Beats
from guitarbench.music.fretboard import MAX_FRET
from guitarbench.music.track import Track
from guitarbench.progress import logger

ANNOTATION = "annotation"
MAX_ONSET_OVERRUN_SECONDS = 1.0  # A later onset shows that the labels belong to another recording.
MAX_CONTOUR_STEP_SECONDS = 0.05  # Sparser contours only repeat the notes.
# A thread needs about 12 times the size of a recording that it decodes whole, and all threads together under 700 MB.
MAX_CONCURRENT_SOURCE_BYTES = 700_000_000 // 12


def prepare_dataset(
    definition: PublicSet,
    source: PathLike | None,
    out: PathLike | None,
    *,
    audio: str | None = None,
    mirror: str | None = None,
) -> Dataset:
    audio_names = {name.lower(): name for name in (*definition.audio, "none")}
    audio = get_option(audio_names, (audio or definition.audio[0]).lower(), "audio source")
    if source is None and not definition.downloads:
        raise GuitarbenchError(f"{definition.title} cannot be downloaded. Pass `source` with {definition.layout}.")
    source = None if source is None else Path(source).expanduser()
    manifest = Manifest(definition.corpus, {}, definition.release, None if audio == "none" else audio)
    if source and definition.is_user_data:
        manifest.corpus = CUSTOM_PREFIX + Path(os.path.abspath(source)).name.removesuffix(".zip")
        manifest.origin = hash_files((), str(source.resolve()))
    name = manifest.corpus.removeprefix(CUSTOM_PREFIX)
    name += "" if audio in (definition.audio[0], "none") else f"-{audio.lower()}"
    directory = resolve_dataset_directory(out or name)
    if out is None and (directory / MANIFEST_FILENAME).exists() and Manifest.read(directory).origin != manifest.origin:
        raise GuitarbenchError(
            f"{directory} is from another directory. Set `out` to a new name, or to that one to add to it."
        )

    with ExitStack() as stack:
        items = _find_items(definition, _select_paths(definition, source, [ANNOTATION, audio]), audio, stack)
        if source and not items:
            hint = f"Pass `source` with {definition.layout}" + (", or omit it" if definition.downloads else "")
            raise GuitarbenchError(f"{source} contains no {definition.title} files for `audio={audio!r}`. {hint}.")
        writer = stack.enter_context(open_writer(directory, manifest))
        if source is None:
            items = _find_items(definition, list(_download_files(definition, writer, audio, mirror)), audio, stack)
        _update_catalog(definition, writer.manifest, items, audio)
        max_size = max((item.audio.size for item in items if item.audio), default=0)
        max_threads = 1 + MAX_CONCURRENT_SOURCE_BYTES // (1 + max_size) if definition.get_checksums else None
        store_item = partial(_store_item, writer, definition)
        errors = store_items(store_item, items, f"Preparing {definition.title}", max_threads=max_threads)
        if writer.manifest.labels or writer.manifest.audio:
            writer.commit()
            _log_summary(definition, writer, items, audio)
    raise_errors(errors, "tracks could not be prepared")
    return Dataset(directory)


def _select_paths(definition: PublicSet, source: Path | None, contents: Sequence[str]) -> list[Path]:
    """Select what to search in `source`. With `source_patterns`, unrelated files there are never opened."""
    if source is None or not (definition.source_patterns and source.is_dir()):
        return [source] if source else []
    patterns = [pattern for name in contents for pattern in definition.source_patterns.get(name, ())]
    return [path for pattern in patterns for path in sorted(source.glob(pattern))]


def _find_items(definition: PublicSet, paths: Sequence[Path], audio: str, stack: ExitStack) -> list[Item]:
    files = {key: file for path in paths for key, file in list_files(path, stack).items()}
    return list(definition.find_items(files, audio))


def _download_files(definition: PublicSet, writer: DatasetWriter, audio: str, mirror: str | None) -> Iterator[Path]:
    """Yield the files that `audio` requires, except those that are already prepared."""
    from guitarbench.datasets.public.download import download_file, download_zip_members

    logger.info(f"{definition.title} is under {definition.licence}.")
    track_count = len(list(definition.get_track_ids())) if definition.get_track_ids and definition.has_all_ids else None
    for name, size, md5, contents in definition.downloads:
        entries = (writer.manifest.labels if contents == ANNOTATION else writer.manifest.audio).values()
        is_prepared = track_count == sum(writer.is_file_intact(entry) and not entry.modified for entry in entries)
        if is_prepared or contents not in ("all", ANNOTATION, audio):
            continue
        url = f"{(mirror or definition.url).rstrip('/')}/{name}?download=1"
        path = get_data_directory() / "downloads" / definition.corpus / name
        if mirdata_paths := _find_mirdata_copy(definition, contents):
            yield from mirdata_paths
        elif contents == "all" and audio == "none" and not path.exists():
            yield download_zip_members(url, path.parent / "labels" / name, size=size, suffix=definition.label_suffix)
        else:
            yield download_file(url, path, md5=md5, size=size)


def _find_mirdata_copy(definition: PublicSet, contents: str) -> list[Path]:
    if not (definition.mirdata_name and (directory := Path.home() / "mir_datasets" / definition.mirdata_name).is_dir()):
        return []
    paths = _select_paths(definition, directory, [contents])
    try:
        with ExitStack() as stack:
            if _find_items(definition, paths, contents, stack):
                logger.info(f"Using mirdata's copy of the {contents} files in {directory}.")
                return paths
    except GuitarbenchError as error:
        logger.info(f"Not using mirdata's copy: {error.__cause__} in {directory}.")
    return []


def _update_catalog(definition: PublicSet, manifest: Manifest, items: Sequence[Item], audio: str) -> None:
    """Recompute every track's attributes, and remove the tracks that the dataset now excludes."""
    known_ids = definition.get_track_ids() if definition.get_track_ids else ()
    for track_id in [*known_ids, *(item.id for item in items), *manifest.catalog]:
        manifest.catalog[track_id] = definition.get_attributes(track_id, manifest.audio_source or audio)
        if manifest.catalog[track_id] == EXCLUDED:
            manifest.remove_track(track_id)
    players = {attributes.get("player") for attributes in manifest.catalog.values()}
    has_players = definition.is_user_data and len(players) > 1 and None not in players
    manifest.default_split = "players" if has_players else definition.split


def _store_item(writer: DatasetWriter, definition: PublicSet, item: Item) -> None:
    checksums = definition.get_checksums(item.id) if definition.get_checksums else {}

    def is_modified(content: bytes | bytearray, key: str) -> bool:
        return key in checksums and hashlib.md5(content, usedforsecurity=False).hexdigest() != checksums[key]

    audio, labels = writer.manifest.audio.get(item.id), None
    if item.audio and not (
        audio := writer.find_entry(StoredAudio, item.id, source := item.audio.compute_fingerprint())
    ):
        if (
            writer.manifest.audio_source in checksums
        ):  # The MD5 needs the whole file in memory, so it is decoded from there.
            content = item.audio.read_bytes()
            modified = is_modified(content, str(writer.manifest.audio_source))
            audio = writer.store_audio(item.id, parse_wav(content, location=str(item.audio)), source, modified=modified)
        else:
            audio = writer.store_audio(item.id, item.audio.iter_blocks(), source, features=not definition.is_user_data)
    if item.labels:
        source = item.labels.compute_fingerprint()
        # GuitarSet's annotations unpack to 500 MB, so a known CRC saves a quarter of their processing time.
        is_official = source == checksums.get("annotation_fingerprint")
        source += f"-v{definition.label_version}" if definition.label_version > 1 else ""
        source_with_audio = f"{source}-{audio.duration if audio else ''}"  # For labels that state no duration.
        labels = writer.find_entry(StoredLabels, item.id, source)
        if not (labels := labels or writer.find_entry(StoredLabels, item.id, source_with_audio)):
            content = item.labels.read_bytes()
            track = definition.read_labels(item.id, content, str(item.labels))
            labels = writer.store_labels(
                _complete_track(definition, track, item.labels, audio.duration if audio else None),
                source if track.duration else source_with_audio,
                modified=not is_official and is_modified(content, ANNOTATION),
            )
    writer.add(item.id, labels, audio, location=str(item.audio or item.labels))


def _complete_track(definition: PublicSet, track: Track, file: SourceFile, audio_duration: float | None) -> Track:
    """Validate `track`, take a missing duration from the audio, and derive missing beats from the tempo."""
    duration = track.duration or audio_duration or float(track.notes.offset.max(initial=0))
    error = track.notes.find_first_error(len(track.tuning), max_fret=MAX_FRET)
    if not 0 < duration <= MAX_RECORDING_SECONDS:
        error = f"it lasts {duration:g} s, not between 0 and {MAX_RECORDING_SECONDS}"
    elif (last_onset := track.notes.onset.max(initial=0)) > duration + MAX_ONSET_OVERRUN_SECONDS:
        error = f"a note starts at {last_onset:.1f} s, but the track ends at {duration:.1f} s"
    elif track.tempo is not None and not 10 <= track.tempo <= 1000:
        error = f"its tempo is {track.tempo:g}"
    if error:
        hint = f"Use the file from release {definition.release}" if definition.release else "Correct or replace it"
        raise GuitarbenchError(f"{file}: {error}. {hint}.")
    if track.tempo and not track.beats:
        beat_count = max(2, int(np.ceil(duration * track.tempo / 60 - 1e-6)))
        track = replace(track, beats=Beats.steady(track.tempo, -(-beat_count // 4))[:beat_count])
    is_sparse = track.contours is not None and (track.contours.get_time_step() or np.inf) > MAX_CONTOUR_STEP_SECONDS
    return replace(track, duration=duration, contours=None if is_sparse else track.contours)


def _log_summary(definition: PublicSet, writer: DatasetWriter, items: Sequence[Item], audio: str) -> None:
    """Log what was done, what is missing, and what that rules out."""
    manifest, total = writer.manifest, len(writer.manifest.catalog)
    new_files = format_count(writer.stored_count, "new file")
    logger.info(f"Prepared {new_files}." if writer.stored_count else "Nothing had changed.")
    for part, entries in (("labels", manifest.labels), ("audio", manifest.audio)):
        names = {item.id: file.name for item in items if (file := getattr(item, part))}
        if modified := sorted(names.get(key, f"{key} ({part})") for key, entry in entries.items() if entry.modified):
            logger.warning(
                f"Not release {definition.release}'s checksum, so scores will be marked 'modified': "
                f"{format_list(modified, max_items=total)}."
            )
    if definition.licence:
        logger.info(f"Licence: {definition.licence}. {definition.caveat}".strip())
    if not manifest.labels:
        logger.info(f"No annotations, so nothing can be trained or scored. {definition.title} has {definition.layout}.")
        return
    if missing := sorted(manifest.catalog.keys() - manifest.labels.keys()):
        logger.info(
            f"Missing {len(missing)} of {total} annotations ({format_list(missing, max_items=14)}). Scores will say "
            f"{len(manifest.labels)}/{total}, and are not comparable with scores on the whole of {definition.title}."
        )
    ids_with_audio = manifest.labels.keys() & manifest.audio.keys()
    if not ids_with_audio:
        archives = [download.name for download in definition.downloads if download.contents == audio]
        detail = "" if audio == "none" else f" ({format_list(archives, max_items=2) or audio})"
        logger.info(f"No audio{detail}, so there are no features and no training. Scoring and exporting labels work.")
    elif ids_without_audio := sorted(manifest.labels.keys() - ids_with_audio):
        players = {attributes.get("player", "") for attributes in manifest.catalog.values()}
        players -= {manifest.catalog[track_id].get("player", "") for track_id in ids_with_audio} | {""}
        detail = (
            f" Players with no audio, and so no fold in training: {format_list(sorted(players))}." if players else ""
        )
        logger.info(
            f"No audio for {format_count(len(ids_without_audio), 'annotated track')} "
            f"({format_list(ids_without_audio, max_items=3)}): they can be scored, but not trained on.{detail}"
        )
    if unlabelled := sorted(manifest.audio.keys() - ids_with_audio):
        logger.info(f"Recordings stored, but unused until they have labels: {format_list(unlabelled, max_items=5)}.")
    if any(entry.channels > 1 for entry in manifest.audio.values()):
        logger.info("Features are computed from the mean of the channels; `waveform(id, mono=False)` gives each one.")
