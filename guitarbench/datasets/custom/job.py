"""Building one take. A job may run in another process, so it stores its files and returns its log messages."""

import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from guitarbench.datasets.custom.corrections import has_same_notes, read_correction
from guitarbench.datasets.custom.score_tracks import ScoreTrack, read_score_track
from guitarbench.datasets.custom.takes import SampleSource, Take
from guitarbench.datasets.dataset import get_block_reader
from guitarbench.datasets.manifest import StoredAudio, StoredLabels, StoredTake
from guitarbench.datasets.writer import FileStore
from guitarbench.errors import GuitarbenchError
from guitarbench.files import CannotWriteError
from guitarbench.formats.recording import MAX_RECORDING_BYTES, MAX_RECORDING_SECONDS, read_recording_blocks
from guitarbench.formats.wav import Recording
from guitarbench.music.frames import SAMPLE_RATE
from guitarbench.music.playback import apply_sustain
from guitarbench.music.track import Track

CHECKS_DIRECTORY = "checks"
RENDER_ROUGHNESS = 0.5


@dataclass(frozen=True)
class BuildJob:
    """`source` and `audio_source` are fingerprints. `audio` is the recording if the dataset already has it."""

    take: Take
    directory: Path
    source: str
    audio_source: str | None
    audio: StoredAudio | None
    correction: Path | None
    render: bool
    accept: bool
    inputs: StoredTake
    library: SampleSource | None


@dataclass
class BuildResult:
    """The stored files; or why the take failed the alignment check; or an `error` in its input files."""

    labels: StoredLabels | None = None
    audio: StoredAudio | None = None
    rejection_reason: str | None = None
    error: str | None = None
    notices: list[str] = field(default_factory=list)


def run_job(job: BuildJob) -> BuildResult:
    try:
        return _build_take(job)
    except CannotWriteError:
        raise
    except (GuitarbenchError, OSError) as error:
        return BuildResult(error=format_error(error))


def format_error(error: GuitarbenchError | OSError) -> str:
    if isinstance(error, OSError):
        return f"{error.filename} cannot be read: {error.strerror}. Check the file and its permissions."
    return str(error)


def _build_take(job: BuildJob) -> BuildResult:
    take, store, score_track = job.take, FileStore(job.directory), read_score_track(job.take)
    result = BuildResult(audio=job.audio, notices=score_track.notices)
    timing, confidence, reason = "written", None, None
    if job.audio_source and not job.render:
        # Alignment reads the stored copy in blocks. If the take is rejected, the commit deletes it.
        result.audio = job.audio or _store_recording(store, take, job.audio_source)
        track, timing, confidence, reason = _align_take(job, score_track, result.audio, result.notices)
        if reason and not job.accept:
            if timing != "corrected":
                return replace(result, audio=None, rejection_reason=reason)
            raise GuitarbenchError(
                f"{job.correction} does not fit the recording: {reason}; or pass `accept={take.id!r}`."
            )
    else:
        track = _apply_ring(score_track.track, take, score_track.track.duration)
        if job.correction:
            track, timing = replace(track, notes=read_correction(job.correction, track)), "corrected"
        if job.audio_source and not job.audio:
            result.audio = store.store_audio(take.id, _render_track(track, job.library), job.audio_source)
    metadata = {"timing": timing, "confidence": confidence, "accepted_rejection": reason}
    result.labels = store.store_labels(track, job.source, music_hashes=score_track.music_hashes, **metadata)
    return result


def _store_recording(store: FileStore, take: Take, source: str) -> StoredAudio:
    assert take.recording
    if take.recording.stat().st_size > MAX_RECORDING_BYTES:
        raise GuitarbenchError(
            f"{take.recording} is over the limit of {MAX_RECORDING_BYTES:,} bytes. Cut it into parts."
        )
    return store.store_audio(take.id, read_recording_blocks(take.recording, longest=MAX_RECORDING_SECONDS), source)


def _render_track(track: Track, library: SampleSource | None) -> Recording:
    """Synthesize `track` on a guitar, an amplifier and a room that its id selects."""
    from guitarbench.synthesis.synthesizer import synthesize

    waveform = synthesize(
        track.notes,
        track.duration,
        tuning=track.tuning,
        seed=zlib.crc32(track.id.encode()),
        roughness=RENDER_ROUGHNESS,
        guitar="any",
        samples=library.directory if library else None,
    )
    return Recording((np.clip(waveform, -1, 1) * 32_767).astype(np.int16)[:, None], SAMPLE_RATE)


def _apply_ring(track: Track, take: Take, end_seconds: float) -> Track:
    if take.settings.sustain != "ring":
        return track
    return replace(apply_sustain(replace(track, duration=end_seconds), "ring"), duration=track.duration)


def _align_take(
    job: BuildJob, score_track: ScoreTrack, audio: StoredAudio, notices: list[str]
) -> tuple[Track, str, float, str | None]:
    """Return the track in the recording's time, its timing, its confidence, and any reason to reject it."""
    from guitarbench.alignment.aligner import align_track
    from guitarbench.datasets.custom.previews import write_previews

    read = get_block_reader(job.directory, audio)
    method, offset = job.take.settings.method, job.take.settings.offset or 0
    result = align_track(
        score_track.track, read, audio.duration, method=method, offset=offset, bar_numbers=score_track.bar_numbers
    )
    track = _apply_ring(result.track, job.take, result.track.notes.offset.max())
    timing = "written" if method == "none" else "aligned"
    if job.correction and not has_same_notes(notes := read_correction(job.correction, track), track.notes):
        if reason := result.error_message:
            notices.append(f"{track.id} has no beats, because its score does not fit the recording: {reason}.")
        track, timing = replace(track, notes=notes, beats=None if reason else track.beats), "corrected"
        result = align_track(track, read, audio.duration, method="corrected")
    notices += [f"{track.id}: {warning}." for warning in result.warnings if not result.error_message]
    caption = f"{track.id}: confidence {result.confidence:.2f}"
    write_previews(job.directory / CHECKS_DIRECTORY, result.track, read, result.is_detected, caption)
    return track, timing, float(result.confidence), result.error_message
