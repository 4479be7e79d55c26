"""Updating a user's dataset to match its takes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from guitarbench.datasets.custom import settings
from guitarbench.datasets.custom.corrections import has_same_notes, list_correction_files, read_correction
from guitarbench.datasets.custom.job import CHECKS_DIRECTORY, BuildJob, BuildResult, format_error, run_job
from guitarbench.datasets.custom.migration import has_unchanged_files, recover_settings
from guitarbench.datasets.custom.pairing import CORRECTIONS_DIRECTORY, find_corrections, get_song_name
from guitarbench.datasets.custom.pruning import find_prunable_ids
from guitarbench.datasets.custom.settings import DEFAULT_SETTINGS, InputHasher, merge_settings, omit_settings
from guitarbench.datasets.custom.takes import SampleSource, Settings, Take
from guitarbench.datasets.manifest import (
    Rejection,
    StoredAudio,
    StoredLabels,
    StoredTake,
    hash_files,
    make_relative_path,
)
from guitarbench.datasets.writer import REMOVED_DIRECTORY, DatasetWriter
from guitarbench.errors import GuitarbenchError, format_count, format_list
from guitarbench.files import create_unique_directory, handle_write_errors, write_bytes
from guitarbench.formats.stored_track import read_track
from guitarbench.music.track_names import normalize_name
from guitarbench.parallel import map_in_processes
from guitarbench.progress import logger

RECORDED, RENDERED = "recording", "synthesized"
# Increment this when the same files would get different labels, so that a rebuild recomputes them.
BUILD_VERSION = 2
# Estimates of CPU time, which decide whether worker processes are worth starting.
SECONDS_PER_TAKE, SECONDS_PER_SCORE_BYTE, SECONDS_PER_AUDIO_BYTE, SECONDS_PER_RENDERING = 2e-3, 5e-7, 1e-7, 0.3


class DatasetUpdate:
    def __init__(
        self,
        writer: DatasetWriter,
        *,
        render: bool,
        prune: bool,
        has_sheet: bool,
        reset_keys: Collection[str],
        library: SampleSource | None,
    ) -> None:
        self.writer, self.manifest, self.directory = writer, writer.manifest, writer.directory
        self.render, self.prune, self.has_sheet, self.library = render, prune, has_sheet, library
        self.reset_keys = set(DEFAULT_SETTINGS if "all" in reset_keys else reset_keys)
        self._available_sources: set[str] = set()

    def apply_takes(
        self,
        takes: Sequence[Take],
        correction_paths: Mapping[str, Path],
        accepted_ids: Collection[str],
        *,
        is_directory: bool,
        all_paired: bool,
    ) -> list[str]:
        """Build the takes that changed, commit, and return an error message for each take that failed."""
        ids = {normalize_name(take.id) for take in takes}
        if is_directory and (unused_paths := [path for name, path in correction_paths.items() if name not in ids]):
            logger.warning(f"Ignored corrections whose names match no track: {format_list(unused_paths)}.")
        stored_corrections = find_corrections(self.directory / CORRECTIONS_DIRECTORY)
        results, jobs, planned_jobs = {}, [], {}
        for take in takes:
            name, job = normalize_name(take.id), None
            try:
                job = self._plan_job(
                    take, correction_paths.get(name), stored_corrections.get(name), take.id in accepted_ids
                )
                results[take.id] = BuildResult()
            except (OSError, GuitarbenchError) as error:
                results[take.id] = BuildResult(error=format_error(error))
            if job:
                planned_jobs[take.id] = job
                if cached_result := self._find_cached_result(job):
                    results[take.id] = cached_result
                else:
                    jobs.append(job)
        self._log_kept_settings(planned_jobs.values())
        for job, result in zip(jobs, map_in_processes(run_job, jobs, "Building", _estimate_seconds(jobs)), strict=True):
            results[job.take.id] = result
            self._log_result(job, result)
            if result.rejection_reason:
                file_name = job.take.recording.name if job.take.recording else ""
                self.manifest.rejected[job.take.id] = Rejection(job.source, result.rejection_reason, file_name)
            if result.labels and job.correction and result.labels.timing == "corrected":
                self._store_correction(job.correction, stored_corrections.get(normalize_name(job.take.id)))

        errors = []
        for take in takes:
            job, result = planned_jobs.get(take.id), results[take.id]
            if error_message := self._apply_result(job, result) if job else result.error:
                errors.append(error_message)
        unbuilt_ids = sorted({*self.manifest.labels, *self.manifest.rejected} - results.keys())
        is_complete = is_directory and all_paired
        prunable_ids = find_prunable_ids(unbuilt_ids, takes, self.manifest, self.directory, is_complete=is_complete)
        self._prune_tracks(unbuilt_ids, prunable_ids, is_directory)
        self._join_songs({stored.attributes.get("song", "") for stored in self.manifest.takes.values()})
        if self.manifest.labels or self.manifest.rejected or (self.prune and prunable_ids) or (jobs and not errors):
            self.writer.commit(available_sources=self._available_sources)
        self._log_summary(sum(bool(results[job.take.id].labels) for job in jobs), len(errors))
        return errors

    def _plan_job(
        self, take: Take, correction: Path | None, stored_correction: Path | None, accept: bool
    ) -> BuildJob | None:
        """Plan the take's build with its stored settings. None means that its track must stay as it is."""
        stored, audio_hash = self.manifest.get_recording(take.id), None
        if take.recording and take.recording.exists():
            audio_hash = hash_files([take.recording])
            self._available_sources.add(audio_hash)
        elif not self.render and (stored or take.recording):
            # The dataset has its own copy of a recording, so the original may be deleted.
            if not (stored and self.writer.is_file_intact(stored)):
                raise GuitarbenchError(f"{take.recording or take.id} is missing. Pass `audio` again, or `prune=True`.")
            audio_hash = stored.source
        correction = correction or stored_correction
        correction = None if correction and self._is_unedited(take.id, correction) else correction
        if correction and stored and not self.render and stored.source != audio_hash:
            logger.warning(f"{take.id} has a new recording, and {correction} was made for the old one. Check it.")
        requested = merge_settings(take.option_settings, take.sheet_settings)
        labels, previous = self.manifest.labels.get(take.id), self.manifest.takes.get(take.id)
        earlier: dict[str, Any] | None = settings.decode_settings(previous.settings) if previous else {}
        if not previous and self.reset_keys != DEFAULT_SETTINGS.keys():
            earlier = recover_settings(take, self.manifest, self.directory, audio_hash, stored_correction)
        if earlier is None:
            message = (
                f"{take.id} is unchanged, because an earlier release built it without storing its settings. "
                f"Build {take.score.path} once with `reset='all'` and the options that apply to it."
            )
            is_unchanged = has_unchanged_files(take, self.manifest, audio_hash, correction, stored_correction)
            if take.option_settings or self.reset_keys or not is_unchanged:
                raise GuitarbenchError(message)
            logger.warning(message)
            return None
        values = merge_settings(omit_settings(earlier, self.reset_keys), requested)
        hasher = InputHasher(take.score.files, list_correction_files(correction), audio_hash, self.render)
        input_hash = hasher.hash_settings(values)
        # Acceptance lasts until the inputs change, whatever BUILD_VERSION is.
        if labels and labels.accepted_rejection and input_hash == (previous.input_hash if previous else labels.source):
            accept = True
        attributes = take.attributes
        if not self.has_sheet:
            attributes = previous.attributes if previous else self.manifest.catalog.get(take.id, {})
        inputs = StoredTake(
            score=make_relative_path(take.score.files[0], self.directory),
            recording=self._get_recording_path(take, previous),
            settings=settings.encode_settings(values),
            attributes=dict(attributes),
            input_hash=input_hash,
        )
        take = replace(take, settings=Settings(**values), attributes=attributes)
        source = hash_files((), input_hash, BUILD_VERSION)
        if self.render:
            audio_hash = hash_files((), source, self.library.content_hash) if self.library else source
        audio = self.writer.find_entry(StoredAudio, take.id, audio_hash) if audio_hash else None
        return BuildJob(
            take, self.directory, source, audio_hash, audio, correction, self.render, accept, inputs, self.library
        )

    def _get_recording_path(self, take: Take, previous: StoredTake | None) -> str | None:
        if previous and previous.recording and not (take.recording and take.recording.exists()):
            return previous.recording
        return make_relative_path(take.recording, self.directory) if take.recording else None

    def _log_kept_settings(self, jobs: Iterable[BuildJob]) -> None:
        ids_by_settings: dict[str, list[str]] = {}
        for job in jobs:
            specified_keys = {*job.take.option_settings, *job.take.sheet_settings}
            kept_values = omit_settings(settings.decode_settings(job.inputs.settings), specified_keys)
            if text := settings.format_settings(kept_values):
                ids_by_settings.setdefault(text, []).append(job.take.id)
        for text, ids in ids_by_settings.items():
            logger.info(f"Kept {text} for {format_list(ids, max_items=5)}. `reset` restores a setting's default.")

    def _is_unedited(self, track_id: str, correction: Path) -> bool:
        """Detect an unchanged export, which must never freeze the labels or count as a manual correction."""
        correction_hash, stored = hash_files(list_correction_files(correction)), self.manifest.labels.get(track_id)
        if correction_hash not in self.manifest.unedited_hashes and stored and stored.timing != "corrected":
            with suppress(GuitarbenchError):  # The job reports the error.
                track = read_track(self.directory / stored.path, track_id=track_id)
                if has_same_notes(read_correction(correction, track), track.notes):
                    self.manifest.unedited_hashes.append(correction_hash)
        return correction_hash in self.manifest.unedited_hashes

    def _find_cached_result(self, job: BuildJob) -> BuildResult | None:
        """Return the result of an earlier build from the same files and settings, if any."""
        labels = self.writer.find_entry(StoredLabels, job.take.id, job.source)
        if labels and (job.audio or not job.audio_source):
            return BuildResult(labels, job.audio)
        if (rejection := self.manifest.rejected.get(job.take.id)) and rejection.source == job.source and not job.accept:
            return BuildResult(rejection_reason=rejection.reason)
        return None

    def _log_result(self, job: BuildJob, result: BuildResult) -> None:
        for message in result.notices:
            logger.info(message)
        if (labels := result.labels) and labels.accepted_rejection:
            logger.warning(f"{job.take.id} was accepted despite a failed check: {labels.accepted_rejection}.")
        if labels and labels.confidence is not None:
            logger.info(f"{job.take.id}: {labels.timing}, confidence {labels.confidence:.2f}")

    def _store_correction(self, correction: Path, earlier: Path | None) -> None:
        """Copy `correction` into the dataset, so that later builds apply it without the original file."""
        copy = self.directory / CORRECTIONS_DIRECTORY / correction.name
        if earlier and earlier.resolve() == correction.resolve():
            return
        if earlier:
            earlier_hash = hash_files(list_correction_files(earlier))
            if earlier == copy and earlier_hash == hash_files(list_correction_files(correction)):
                return
            # The user may have written or edited it, so it is moved, never deleted.
            backup_directory = create_unique_directory(
                self.directory / REMOVED_DIRECTORY / f"corrections-{earlier_hash}"
            )
            with handle_write_errors(copy):
                earlier.rename(backup_directory / earlier.name)
            logger.info(f"{correction} supersedes {earlier}, which was moved to {backup_directory}.")
        for path in list_correction_files(correction):
            write_bytes(copy / path.name if correction.is_dir() else copy, path.read_bytes())

    def _apply_result(self, job: BuildJob, result: BuildResult) -> str | None:
        """Add or reject the take, and return its error message. Invalid input files leave the track unchanged."""
        take = job.take
        if result.rejection_reason or result.labels:
            self.manifest.takes[take.id] = job.inputs
        if result.rejection_reason:
            if stored_audio := self.manifest.audio.get(take.id):
                self.manifest.rejected_audio[take.id] = stored_audio
            self.manifest.remove_track(take.id)
            return (
                f"{take.recording or take.id} against {take.score.path}: {result.rejection_reason}. Inspect "
                f"{self.directory / CHECKS_DIRECTORY / take.id}.png and .wav; `accept={take.id!r}` includes it anyway."
            )
        if result.labels:
            audio = result.audio
            if audio and take.recording:
                audio = structs.replace(audio, file_name=take.recording.name)
            self.writer.add(take.id, result.labels, audio, location=str(take.score.path))
            self.manifest.catalog[take.id] = {**take.attributes, "song": get_song_name(take)}
            self.manifest.rejected.pop(take.id, None)
            self.manifest.rejected_audio.pop(take.id, None)
        return result.error

    def _prune_tracks(self, unbuilt_ids: list[str], prunable_ids: list[str], is_directory: bool) -> None:
        if not self.prune:
            if prunable_ids and is_directory:
                logger.info(
                    f"Kept, though their files are missing: {format_list(prunable_ids)}. `prune=True` removes them."
                )
            return
        for track_id in prunable_ids:
            self.manifest.remove_track(track_id)
            self.manifest.rejected.pop(track_id, None)
            self.manifest.rejected_audio.pop(track_id, None)
            if (stored := self.manifest.takes.pop(track_id, None)) and stored.recording:
                with suppress(OSError):
                    self._available_sources.add(hash_files([self.directory / stored.recording]))
        if prunable_ids:
            logger.info(f"Removed {format_count(len(prunable_ids), 'track')}: {format_list(prunable_ids)}.")
        if remaining_ids := sorted({*unbuilt_ids} - {*prunable_ids}):
            logger.info(f"Not pruned, because their files may still exist: {format_list(remaining_ids)}.")

    def _join_songs(self, declared_songs: Collection[str]) -> None:
        """Assign one song name to the tracks that share a song name, a score, a part's notes or a recording."""
        catalog = self.manifest.catalog
        parents: dict[str, str] = {}  # A disjoint-set forest of the keys that tracks share.

        def find_root(key: str) -> str:
            while parents.setdefault(key, key) != key:
                parents[key] = parents[parents[key]]
                key = parents[key]
            return key

        for track_id, labels in self.manifest.labels.items():
            audio, root = self.manifest.audio.get(track_id), find_root(normalize_name(catalog[track_id]["song"]))
            for key in [*(labels.music_hashes or "").split(), *([audio.source] if audio else [])]:
                parents[find_root(key)] = root
        songs = {catalog[track_id]["song"] for track_id in self.manifest.labels}
        names: dict[str, str] = {}
        for song in sorted(songs, key=lambda song: (song not in declared_songs, len(song), song)):
            names.setdefault(find_root(normalize_name(song)), song)
        for track_id in self.manifest.labels:
            catalog[track_id]["song"] = names[find_root(normalize_name(catalog[track_id]["song"]))]

    def _log_summary(self, built_count: int, failed_count: int) -> None:
        labels, audio = self.manifest.labels, self.manifest.audio
        if labels:
            summary = f"Built {format_count(built_count, 'track')}" + (
                f", and {failed_count} failed" if failed_count else ""
            )
            summary = summary if built_count or failed_count else "Nothing had changed"
            logger.info(f"{summary}; {self.directory} has {len(labels)}.")
        if audio and (ids_without_audio := sorted(labels.keys() - audio.keys())):
            logger.warning(f"No recording, so labels only, timed as written: {format_list(ids_without_audio)}.")
        if built_count and audio and not self.render:
            logger.info(f"Check the labels with the previews in {self.directory / CHECKS_DIRECTORY}.")


def _get_audio_size(job: BuildJob) -> int:
    """Prefer the stored copy, because the original file may have been deleted."""
    return job.audio.size if job.audio else job.take.recording.stat().st_size if job.take.recording else 0


def _estimate_seconds(jobs: Sequence[BuildJob]) -> float:
    return sum(
        SECONDS_PER_TAKE
        + SECONDS_PER_SCORE_BYTE * sum(path.stat().st_size for path in job.take.score.files)
        + SECONDS_PER_AUDIO_BYTE * _get_audio_size(job)
        + SECONDS_PER_RENDERING * job.render
        for job in jobs
    )
