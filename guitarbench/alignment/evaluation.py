"""Measuring how well aligned notes agree with a recording, and locating the disagreements."""

from dataclasses import dataclass

import numpy as np

from guitarbench.alignment.onsets import ONSET_LEAD_SECONDS
from guitarbench.alignment.templates import (
    ACTIVATION_COLUMNS,
    ONSET_COLUMNS,
    ROWS_PER_SECOND,
    compute_row_norms,
    compute_score_rows,
    is_audible,
)
from guitarbench.features.salience import FRAME_RATE, Salience, gather_neighbourhood
from guitarbench.music.columns import Array
from guitarbench.music.notes import Notes, Technique

# These do not sound the pitch of their fret, or not for long.
OFF_PITCH_TECHNIQUES = Technique.DEAD | Technique.HARMONIC | Technique.BEND | Technique.GRACE
ONSET_FRAMES, SUSTAIN_FRAMES = np.arange(-1, 2), np.arange(3, 8)
WINDOW_STROKES, WINDOW_SECONDS, MIN_RELATIVE_DETECTION_RATE = 12, 5.0, 0.3
MIN_RETUNED_STRING_NOTES, MIN_SILENT_STRING_NOTES = 4, 12
RETUNING_SEMITONES = (-1, 1, -2, 2)  # A third or a fourth away, a chord has other notes.
MAX_UNLABELLED_SECONDS = 3.0

Interval = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Agreement:
    """`is_detected` marks the notes whose pitch has an onset and is then sustained. `confidence` is from 0 to 1.

    `retuning_candidates` may explain a string's undetected notes: (string, semitones, gain in pitch activation).
    """

    is_detected: Array
    confidence: float
    undetected_interval: Interval | None
    unlabelled_interval: Interval | None
    retuning_candidates: list[tuple[int, int, float]]
    silent_strings: list[int]
    is_octave_ambiguous: bool


def evaluate_alignment(salience: Salience, audio_rows: Array, notes: Notes, pitch: Array) -> Agreement:
    """The confidence is the mean of the detection rate and the correlation of the activations with the labels."""
    frames = np.round((notes.onset - ONSET_LEAD_SECONDS) * FRAME_RATE).astype(int)
    peak_strength, peak_activation = (
        gather_neighbourhood(values.max(1, keepdims=True), np.zeros_like(pitch), frames, offsets) + 1e-3
        for values, offsets in ((salience.onset_strength, ONSET_FRAMES), (salience.activation, SUSTAIN_FRAMES))
    )

    def measure_activation(semitones: int) -> Array:
        activation = gather_neighbourhood(salience.activation, pitch + semitones, frames, SUSTAIN_FRAMES)
        return activation.mean(1) / peak_activation.mean(1)

    onset_strength = gather_neighbourhood(salience.onset_strength, pitch, frames, ONSET_FRAMES).max(
        1
    ) / peak_strength.max(1)
    is_detected = (onset_strength > 0.5) & (measure_activation(0) > 0.3)
    is_pitched = ~notes.has(OFF_PITCH_TECHNIQUES) | notes.has(OFF_PITCH_TECHNIQUES).all()
    string, is_pitch_detected = notes.string[is_pitched], is_detected[is_pitched]

    rows = compute_score_rows(notes, pitch, start=1 / FRAME_RATE, row_rate=ROWS_PER_SECOND, row_count=len(audio_rows))
    span = slice(int(notes.onset.min() * ROWS_PER_SECOND), int(notes.offset.max() * ROWS_PER_SECOND) + 1)
    correlation = _compute_correlation(audio_rows[span, ACTIVATION_COLUMNS], rows[span, ACTIVATION_COLUMNS])
    activations = np.array([measure_activation(semitones)[is_pitched] for semitones in (0, *RETUNING_SEMITONES)])
    counts, detected_counts = np.bincount(string), np.bincount(string, is_pitch_detected)
    return Agreement(
        is_detected=is_detected | ~is_pitched,
        confidence=float(is_pitch_detected.mean() + max(0, correlation)) / 2,
        undetected_interval=_find_undetected_interval(notes.onset[is_pitched], is_pitch_detected),
        unlabelled_interval=_find_unlabelled_interval(audio_rows, rows),
        retuning_candidates=_find_retuning_candidates(string, is_pitch_detected, activations),
        silent_strings=np.flatnonzero((counts >= MIN_SILENT_STRING_NOTES) & (detected_counts < 0.04 * counts)).tolist(),
        is_octave_ambiguous=any(measure_activation(s)[is_pitched].mean() > activations[0].mean() for s in (-12, 12)),
    )


def _compute_correlation(audio: Array, score: Array) -> float:
    """Subtract each pitch's mean, or any two pieces in one key would agree, unless the score is one held chord."""
    if not len(audio):
        return 0
        # Moments need no centred copy of hours of rows.
    audio_mean, score_mean = audio.mean(0, float), score.mean(0, float)
    pairs = (audio, score), (audio, audio), (score, score)
    moments = np.array([np.einsum("rp,rp->p", *pair, dtype=float) for pair in pairs]) / len(audio)
    covariances = moments - [audio_mean * score_mean, audio_mean**2, score_mean**2]
    is_varied = np.sqrt(np.abs(covariances[2])).sum() > 0.5 * score_mean.sum()
    product, audio_power, score_power = (covariances if is_varied else moments).sum(1)
    return float(product / (np.sqrt(abs(audio_power * score_power)) + 1e-12))


def _find_undetected_interval(onset: Array, is_detected: Array) -> Interval | None:
    """Return the first interval whose detection rate is far below that of the whole track."""
    order = np.argsort(onset)
    first_notes = np.flatnonzero(np.diff(onset[order], prepend=-1) > 0.04)
    times = onset[order][first_notes]
    rates = np.add.reduceat(is_detected[order], first_notes, dtype=float) / np.diff(first_notes, append=len(onset))
    starts = np.arange(len(times))
    stops = np.maximum(starts + WINDOW_STROKES, times.searchsorted(times + WINDOW_SECONDS))
    starts, stops = starts[stops <= len(times)], stops[stops <= len(times)]
    totals = np.concatenate([[0], rates.cumsum()])
    is_low = totals[stops] - totals[starts] <= MIN_RELATIVE_DETECTION_RATE * rates.mean() * (stops - starts)
    if not is_low.any():
        return None
    first = int(is_low.argmax())
    last = first + int(np.append(is_low[first:], False).argmin()) - 1
    return float(times[starts[first]]), float(times[stops[last] - 1])


def _find_unlabelled_interval(audio_rows: Array, score_rows: Array) -> Interval | None:
    """Return the longest interval with repeated pitched onsets in which the labels are silent."""
    has_onset = compute_row_norms(audio_rows[:, ONSET_COLUMNS]) > 0.7
    # Noise and clicks spread over all pitches, whereas a note or a chord has a few strong ones.
    is_pitched = audio_rows[:, ACTIVATION_COLUMNS].max(1) > 0.5
    indices = np.flatnonzero(has_onset & is_pitched & is_audible(audio_rows) & ~is_audible(score_rows))
    times, labelled_counts = indices / ROWS_PER_SECOND, np.cumsum(is_audible(score_rows))[indices]
    runs = np.split(times, 1 + np.flatnonzero((np.diff(times) > 1.5) | (np.diff(labelled_counts) > 0)))
    intervals = [(float(run[0]), float(run[-1])) for run in runs if len(run) and np.ptp(run) > MAX_UNLABELLED_SECONDS]
    return max(intervals, key=np.ptp, default=None)


def _find_retuning_candidates(string: Array, is_detected: Array, activations: Array) -> list[tuple[int, int, float]]:
    """`activations` has shape (1 + n_retunings, n_notes), with the written pitch first."""
    candidates = []
    for index in np.flatnonzero(np.bincount(string) >= MIN_RETUNED_STRING_NOTES).tolist():
        written, *retuned = activations[:, string == index].mean(1)
        threshold = written * (0.4 if is_detected[string == index].mean() < 0.65 else 1)
        pairs = zip(RETUNING_SEMITONES, retuned, strict=True)
        candidates += [(index, semitones, value - written) for semitones, value in pairs if value > threshold]
    return candidates
