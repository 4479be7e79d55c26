"""Fine alignment: each stroke (the notes that are written to start together), then each note, moves to its onset."""

import numpy as np

from guitarbench.features.salience import FRAME_RATE, Salience, gather_neighbourhood
from guitarbench.music.columns import Array

STROKE_RADIUS_FRAMES, NOTE_RADIUS_FRAMES = 22, 8
# An inter-onset interval may deviate from the written one by the tolerance plus this fraction of its length.
RHYTHM_TOLERANCE_FRAMES, RHYTHM_TOLERANCE_FRACTION = 4.0, 0.15
# Costs, on a scale where a clear onset gains 1.
RHYTHM_COST, STROKE_SHIFT_COST, NOTE_SHIFT_COST = 0.45, 0.3, 0.7
MAX_METRICAL_GAP_SECONDS = 2.0
ONSET_LEAD_SECONDS = 0.008  # A centred window detects an onset this much early.


def detect_onsets(salience: Salience, score_onsets: Array, pitch: Array, coarse_onsets: Array) -> tuple[Array, Array]:
    """Return each note's onset, and its stroke's, in seconds, near `coarse_onsets`. `score_onsets` must be sorted."""
    stroke_times, first_notes, stroke = np.unique(score_onsets, return_index=True, return_inverse=True)
    centres = np.round(coarse_onsets[first_notes] * FRAME_RATE).astype(int)
    shifts = np.arange(-STROKE_RADIUS_FRAMES, STROKE_RADIUS_FRAMES + 1)
    curves = gather_neighbourhood(salience.onset_strength, pitch, centres[stroke], shifts)
    curves /= np.maximum(curves.max(1, keepdims=True), 0.5 * np.median(curves.max(1)) + 1e-6)
    # A strum's notes are a frame or two apart.
    curves = np.maximum(curves, 0.9 * np.maximum(np.roll(curves, 1, 1), np.roll(curves, -1, 1)))
    gains = np.add.reduceat(curves, first_notes) / np.bincount(stroke)[:, None]
    gains -= STROKE_SHIFT_COST * np.abs(shifts) / STROKE_RADIUS_FRAMES
    frames = centres + shifts[_search_shifts(gains, centres, _compute_expected_gaps(stroke_times, centres))]

    shifts = np.arange(-NOTE_RADIUS_FRAMES, NOTE_RADIUS_FRAMES + 1)
    gaps = np.diff(frames, prepend=-np.inf, append=np.inf)
    is_in_stroke = (shifts >= -0.6 * gaps[:-1][stroke, None]) & (shifts <= 0.6 * gaps[1:][stroke, None])
    weights = is_in_stroke * (1 - NOTE_SHIFT_COST * np.abs(shifts) / NOTE_RADIUS_FRAMES)
    curves = gather_neighbourhood(salience.onset_strength, pitch, frames[stroke], shifts) * weights
    note_frames = frames[stroke] + shifts[(curves - 1e-6 * np.abs(shifts)).argmax(1)]
    return note_frames / FRAME_RATE + ONSET_LEAD_SECONDS, frames[stroke] / FRAME_RATE + ONSET_LEAD_SECONDS


def _compute_expected_gaps(stroke_times: Array, centres: Array) -> Array:
    """Return the written intervals between strokes, in frames, at the tempo of the two seconds on each side."""
    indices, last = np.arange(len(stroke_times)), len(stroke_times) - 1
    before = np.minimum(stroke_times.searchsorted(stroke_times - 2), np.maximum(indices - 1, 0))
    after = np.minimum(np.maximum(stroke_times.searchsorted(stroke_times + 2), indices + 1), last)
    # A long note or rest may be played at any length, so it neither sets the tempo nor is predicted from it.
    written_gaps, coarse_gaps = np.diff(stroke_times), np.diff(centres)
    is_short = written_gaps < MAX_METRICAL_GAP_SECONDS
    seconds, frames = (np.append(0, np.cumsum(gaps * is_short)) for gaps in (written_gaps, coarse_gaps))
    frame_rate = (frames[after] - frames[before]) / np.maximum(seconds[after] - seconds[before], 1e-3)
    return np.where(is_short, written_gaps * frame_rate[1:], coarse_gaps)


def _search_shifts(gains: Array, centres: Array, expected_gaps: Array) -> list[int]:
    """Viterbi search over strokes for strong onsets that are in order and close to the written rhythm."""
    steps = np.subtract.outer(*[np.arange(gains.shape[1])] * 2)
    totals, backpointers = gains[0], []
    for gain, coarse_gap, expected_gap in zip(gains[1:], np.diff(centres), expected_gaps, strict=True):
        gaps, min_gap = coarse_gap + steps, min(1, int(expected_gap))
        deviation = (gaps - expected_gap) / (RHYTHM_TOLERANCE_FRAMES + RHYTHM_TOLERANCE_FRACTION * expected_gap)
        candidates = totals - RHYTHM_COST * np.log1p(deviation**2) - 100 * np.maximum(0, min_gap - gaps)
        backpointers.append(candidates.argmax(1))
        totals = candidates.max(1) + gain
    path = [int(totals.argmax())]
    for pointers in reversed(backpointers):
        path.append(int(pointers[path[-1]]))
    return path[::-1]
