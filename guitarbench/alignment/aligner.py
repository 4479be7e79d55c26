"""Aligning a score to a recording, and diagnosing the mismatch when the two do not correspond."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from guitarbench.alignment.dtw import BEAM_ROWS, Jump, WarpingPath, estimate_time_stretch, find_warping_path
from guitarbench.alignment.evaluation import Agreement, Interval, evaluate_alignment
from guitarbench.alignment.onsets import detect_onsets
from guitarbench.alignment.retiming import retime_track, shift_track
from guitarbench.alignment.templates import ROWS_PER_SECOND, compute_audio_rows, is_audible
from guitarbench.errors import format_count, format_list
from guitarbench.features.blocks import BlockReader
from guitarbench.features.salience import compute_salience
from guitarbench.music.columns import Array
from guitarbench.music.track import Track

MIN_CONFIDENCE, WARNING_CONFIDENCE = 0.5, 0.55
MAX_WARM_UP_SECONDS = 8.0  # A count-in or tuning, before or after the piece.
# The mean gain depends slightly on the time stretch, so a path with jumps must exceed one without by this margin.
JUMP_MARGIN = 0.06
# A real skip leaves at least this fraction of its notes undetected, beyond the rate of the surrounding seconds.
MIN_MISSING_FRACTION, CONTEXT_SECONDS = 0.2, 10
TRANSPOSITIONS = (-12, *range(-7, 0), *range(1, 10), 12)
# Labels that are not retimed need this fraction of their onsets within the tolerance of the detected onsets.
ONSET_TOLERANCE_SECONDS, MIN_ON_TIME_FRACTION = 0.1, 0.75


@dataclass(frozen=True, eq=False)
class Alignment:
    """`is_detected` marks the notes detected in the recording. `error_message` says why the labels are unusable."""

    track: Track
    is_detected: Array
    confidence: float
    error_message: str | None
    warnings: list[str]


def align_track(
    track: Track,
    read: BlockReader,
    duration: float,
    *,
    method: str = "auto",
    offset: float = 0,
    bar_numbers: Sequence[int] = (),
) -> Alignment:
    """Convert `track` to recording time: note by note (`auto`), by the best constant `shift`, or by `offset` (`none`).

    The method `corrected` is `none` for a user's own labels. Messages number the bars by `bar_numbers`.
    `read` yields the recording, which lasts `duration` seconds.
    """
    aligner = _Aligner(track, read, duration, bar_numbers)
    aligned, agreement, path = aligner.align_notes()
    warnings = []
    if (interval := agreement.unlabelled_interval) and _is_warm_up(interval, aligned):
        warnings.append(
            f"{_format_interval(interval)} there are unlabelled notes or beeps. Cut them if they are guitar"
        )
        agreement = replace(agreement, unlabelled_interval=None)
    if agreement.confidence < WARNING_CONFIDENCE:
        warnings.append("its confidence is low, as when another arrangement is played. Check its preview files")
    error, confidence, is_detected = aligner.find_mismatch(agreement, path), agreement.confidence, agreement.is_detected
    if method != "auto":
        delays = aligned.notes.onset - track.notes.onset
        median_delay = float(np.median(delays))
        offset = round(median_delay, 3) if method == "shift" else offset
        aligned = shift_track(track, offset, duration)
        is_on_time = np.abs(delays - offset) <= ONSET_TOLERANCE_SECONDS
        is_detected, confidence = is_detected & is_on_time, confidence * is_on_time.mean()
        if not error and is_on_time.mean() < MIN_ON_TIME_FRACTION:
            hint = "Correct the times" if method == "corrected" else "Pass `align='auto'` and no `offset`"
            error = (
                f"only {is_on_time.mean():.0%} of its notes start within {ONSET_TOLERANCE_SECONDS} s of their detected "
                f"onsets (the median difference is {median_delay - offset:+.2f} s). {hint}"
            )
    order = aligned.notes.get_sort_order()
    aligned = replace(aligned, notes=aligned.notes[order])
    return Alignment(aligned, is_detected[order], round(confidence, 3), error, warnings)


class _Aligner:
    def __init__(self, track: Track, read: BlockReader, duration: float, bar_numbers: Sequence[int]) -> None:
        self.track, self.duration, self.bar_numbers = track, duration, bar_numbers
        self.salience = compute_salience(read, duration)
        self.rows = compute_audio_rows(self.salience)
        self.pitch = track.tuning.get_pitch(track.notes.string, track.notes.fret)
        # Speech before the piece, or a skipped repeat, biases the estimate; the written tempo may then be correct.
        estimate = estimate_time_stretch(self.rows, track.notes)
        self.time_stretches = [estimate, 1.0] if abs(estimate - 1) > 0.1 else [estimate]

    def find_path(self, semitones: Array | int = 0, *, allow_jumps: bool, max_rows: int | None = None) -> WarpingPath:
        notes, pitch, paths = self.track.notes, self.pitch + semitones, []
        row_count = (notes.offset.max() - notes.onset.min()) * ROWS_PER_SECOND
        for stretch in self.time_stretches:
            pooling = int(row_count * stretch // max_rows) + 1 if max_rows else 1
            paths.append(find_warping_path(self.rows, notes, pitch, stretch, allow_jumps=allow_jumps, pooling=pooling))
        return max(paths, key=lambda path: path.mean_gain - (JUMP_MARGIN if path.jumps else 0))

    def align_notes(self, semitones: Array | int = 0) -> tuple[Track, Agreement, WarpingPath]:
        """Return the retimed track, its agreement with the recording, and the best path, which may have jumps."""
        best_path = self.find_path(semitones, allow_jumps=True)
        path = self.find_path(semitones, allow_jumps=False) if best_path.jumps else best_path
        aligned, agreement = self._refine_alignment(self.track, self.pitch + semitones, path)
        jumps = [jump for jump in best_path.jumps if not self._is_played_through(jump, best_path, path, agreement)]
        return aligned, agreement, replace(best_path, jumps=jumps)

    def _is_played_through(self, jump: Jump, path: WarpingPath, continuous: WarpingPath, agreement: Agreement) -> bool:
        """Return whether the notes that `jump` skips are detected anyway, so that it only avoids a change of tempo.

        The `continuous` path may absorb a real skip anywhere in a repeated passage, so every note is counted in the
        span where the two paths differ.
        """
        score_times = np.interp(path.audio_times, continuous.audio_times, continuous.score_times)
        is_shared, is_before = np.abs(score_times - path.score_times) < 0.1, path.audio_times < jump.audio_time
        start = score_times[is_shared & is_before].max(initial=-np.inf)
        stop = score_times[is_shared & ~is_before].min(initial=np.inf)
        onset = self.track.notes.onset
        distance = np.maximum(min(start, jump.origin) - onset, onset - max(stop, jump.target))
        is_inside, is_near = distance <= 0, (distance > 0) & (distance < CONTEXT_SECONDS)
        if jump.target < jump.origin or not is_near.any():
            return False
        missing_count = (agreement.is_detected[is_near].mean() - agreement.is_detected[is_inside]).sum()
        return bool(missing_count < MIN_MISSING_FRACTION * ((onset > jump.origin) & (onset < jump.target)).sum())

    def _refine_alignment(self, track: Track, pitch: Array, path: WarpingPath) -> tuple[Track, Agreement]:
        onsets = detect_onsets(self.salience, track.notes.onset, pitch, path.score_to_audio(track.notes.onset))
        aligned = retime_track(track, *onsets, self.duration)
        return aligned, evaluate_alignment(self.salience, self.rows, aligned.notes, pitch)

    def find_mismatch(self, agreement: Agreement, path: WarpingPath) -> str | None:
        """Return the most specific description of how the recording differs from the score, with a hint."""
        if not is_audible(self.rows).any():
            return "the recording is silent. Record it again"
        is_confident, retuning = agreement.confidence >= MIN_CONFIDENCE, self._find_retuning(agreement)
        undetected, unlabelled = agreement.undetected_interval, agreement.unlabelled_interval
        has_mismatch = not is_confident or any((path.jumps, undetected, unlabelled, agreement.silent_strings, retuning))
        if (has_mismatch or agreement.is_octave_ambiguous) and (semitones := self._find_transposition(agreement)):
            return (
                f"wrong tuning or capo: the recording sounds {_format_semitones(semitones)} than the score. "
                "Specify the `capo` or `tuning` that was played"
            )
        if not has_mismatch:
            return None
        note_shifts = np.array([retuning.get(string, 0) for string in self.track.notes.string.tolist()])
        if retuning and self.align_notes(note_shifts)[1].confidence >= MIN_CONFIDENCE:
            strings = ", ".join(f"string {string} sounds {_format_semitones(retuning[string])}" for string in retuning)
            return f"wrong tuning: {strings} than the score (0 is the lowest). Specify the `tuning` that was played"
        # A long repeat ends outside the beam, so it needs a coarser search that spans the whole score.
        for candidate in (self.find_path(allow_jumps=True, max_rows=BEAM_ROWS - 4), path):
            if 0 < len(candidate.jumps) <= 3 + self.duration / 30 and self._has_matching_segments(candidate):
                jumps = "; ".join(map(self._describe_jump, candidate.jumps[:3]))
                return f"{jumps}. Correct the score's repeats, or specify its `bars`"
        if is_confident and unlabelled:
            return (
                f"{_format_interval(unlabelled)} the recording has notes that are not in the score, such as an added "
                "repeat. Cut the recording, or correct the score"
            )
        if is_confident and agreement.silent_strings:
            strings = format_list(agreement.silent_strings)
            return f"the notes on string {strings} are not detected (0 is the lowest). Check that this part is played"
        if is_confident and (undetected or path.jumps):
            interval = _format_interval(undetected or (path.jumps[0].audio_time, path.jumps[-1].audio_time))
            return f"{interval} the recording does not play the score. Correct the score, or specify its `bars`"
        return (
            f"wrong song or wrong guitar track: the recording does not match the score (confidence "
            f"{agreement.confidence:.3f}, under {MIN_CONFIDENCE}). Check which score and track it plays"
        )

    def _find_transposition(self, agreement: Agreement) -> int:
        paths = {s: self.find_path(s, allow_jumps=False, max_rows=BEAM_ROWS // 4) for s in (0, *TRANSPOSITIONS)}
        best = max(paths, key=lambda semitones: paths[semitones].mean_gain)
        min_confidence = max(MIN_CONFIDENCE, agreement.confidence + 0.1)
        return best if best and self.align_notes(best)[1].confidence >= min_confidence else 0

    def _find_retuning(self, agreement: Agreement) -> dict[int, int]:
        """Return the shift in semitones of each string whose detection rate clearly rises when realigned with it."""
        gains = []
        for string, semitones, activation_gain in agreement.retuning_candidates:
            mask = self.track.notes.string == string
            gain = self.align_notes(semitones * mask)[1].is_detected[mask].mean() - agreement.is_detected[mask].mean()
            if (gain >= 0.35 and gain * mask.sum() > 2.5) or (gain > 0 and activation_gain > 0.12 and mask.sum() >= 12):
                gains.append((string, gain, semitones))
        return {string: semitones for string, _, semitones in sorted(gains)}

    def _has_matching_segments(self, path: WarpingPath) -> bool:
        """Return whether the segments between jumps match and fill the recording. A wrong song has jumps too."""
        edges = [0, *path.audio_times.searchsorted([jump.audio_time for jump in path.jumps]), len(path.audio_times)]
        notes, confidences, durations = self.track.notes, [], []
        for start, stop in pairwise(edges):
            times = path.score_times[start:stop]
            if (mask := (notes.onset >= times.min(initial=np.inf)) & (notes.onset < times.max(initial=0))).any():
                segment = replace(path, audio_times=path.audio_times[start:stop], score_times=times)
                excerpt = replace(self.track, notes=notes[mask])
                aligned, agreement = self._refine_alignment(excerpt, self.pitch[mask], segment)
                confidences.append(agreement.confidence)
                durations.append(aligned.notes.offset.max() - aligned.notes.onset.min())
        audible_seconds = max(sum(durations), is_audible(self.rows).sum() / ROWS_PER_SECOND)
        return bool(np.dot(confidences, durations) >= MIN_CONFIDENCE * audible_seconds)

    def _describe_jump(self, jump: Jump) -> str:
        start, end = sorted((jump.origin, jump.target))
        passage, time = f"{_format_time(start)} to {_format_time(end)} of the score", _format_time(jump.audio_time)
        if (beats := self.track.beats) is not None:
            barlines = beats.time[beats.get_downbeat_indices()]
            margin = min(0.4 * np.diff(barlines).min(initial=np.inf), (end - start) / 2)
            first, last = np.maximum(barlines.searchsorted([start + margin, end - margin], "right") - 1, 0)
            numbers = self.bar_numbers if len(self.bar_numbers) == len(barlines) else range(1, len(barlines) + 2)
            passage = f"from bar {numbers[first]} to bar {numbers[last]} ({passage})"
        if jump.target >= self.track.notes.offset.max():
            return f"skipped repeat or ending: at {time} the recording stops, and omits the part {passage}"
        if jump.target > jump.origin:
            return f"skipped repeat or passage: at {time} the recording skips {passage}"
        return f"added repeat: at {time} the recording goes back and plays again {passage}"


def _is_warm_up(interval: Interval, track: Track) -> bool:
    start, end = interval
    return end - start <= MAX_WARM_UP_SECONDS and (end <= track.notes.onset.min() or start >= track.notes.onset.max())


def _format_semitones(semitones: int) -> str:
    return f"{format_count(abs(semitones), 'semitone')} {'higher' if semitones > 0 else 'lower'}"


def _format_time(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def _format_interval(interval: Interval) -> str:
    return f"from {_format_time(interval[0])} to {_format_time(interval[1])}"
