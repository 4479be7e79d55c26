"""Scoring tracks in batches must give each track the counts that it has alone."""

from dataclasses import replace

import numpy as np
import pytest

import guitarbench as gb
from guitarbench.music.frames import count_frames
from guitarbench.predictions.prediction import Prediction
from guitarbench.scoring import engine
from guitarbench.scoring.evaluation import evaluate_tracks
from guitarbench.scoring.protocols import PROTOCOLS, TECHNIQUES, get_protocol

FLAGS = [0, 0, 0, gb.Technique.DEAD, gb.Technique.HARMONIC, gb.Technique.BEND]


def make_random_notes(rng, duration, has_techniques):
    """Dense notes on a coarse time grid, so that matches are ambiguous. Some lie outside the track."""
    count = rng.choice([0, 1, 60])
    onset = rng.integers(-4, 20 * duration + 8, count) / 20
    columns = (
        onset,
        onset + rng.integers(0, 30, count) / 20,
        rng.integers(0, 6, count),
        rng.choice([0, 2, 5, 7, 12, 21], count),
    )
    return gb.Notes(*columns, technique=rng.choice(FLAGS, count) if has_techniques else None).sort_rows()


def make_random_pair(rng, index, output):
    duration, tuning = rng.integers(2, 12), gb.Tuning(capo=rng.choice([0, 0, 0, 2]))
    has_techniques = rng.random() < 0.7
    reference, notes = (make_random_notes(rng, duration, has_techniques) for _ in range(2))
    reference = replace(reference, onset=reference.onset.clip(0), offset=reference.offset.clip(0))
    if rng.random() < 0.6:
        notes = replace(reference, onset=reference.onset + rng.choice([0, 0.05, 0.06], len(reference))).sort_rows()
    beats = gb.Beats.steady(120, max(1, duration // 2))
    track = gb.Track(str(index), duration, reference, beats, tuning, rng.choice(["guitarset", "other"]), tempo=120)
    frame_count = count_frames(duration)
    outputs = {
        "notes": {"notes": notes},
        "pitches": {
            "notes": gb.Notes.from_pitches(
                notes.onset, notes.offset, notes.get_sounding_pitches(tuning) + 0.3, notes.technique
            ).sort_rows()
        },
        "tab": {"notes": notes, "frame_tab": rng.choice([-1, 0, 5, 7, 12], (frame_count, 6)).astype(np.int8)},
        "roll": {"frame_f0": rng.random((frame_count, 128)) < 0.1},
    }
    return track, Prediction(tuning, **outputs[rng.choice(list(outputs)) if output == "mixed" else output])


@pytest.mark.parametrize("protocol", [*PROTOCOLS, "standard-v1"])
@pytest.mark.parametrize("output", ["notes", "pitches", "tab", "roll", "mixed"])
def test_batched_counts_equal_single_track_counts(monkeypatch, protocol, output):
    rng = np.random.default_rng(0)
    tracks, predictions = zip(*(make_random_pair(rng, index, output) for index in range(16)), strict=True)
    results, batch_counts = [], []
    for notes_per_batch in (10_000, 1):
        monkeypatch.setattr(engine, "NOTES_PER_BATCH", notes_per_batch)
        batch_counts.append(len(list(engine.iter_comparisons(tracks, predictions, get_protocol(protocol)))))
        statistics, breakdowns = evaluate_tracks(tracks, predictions, get_protocol(protocol), ["all"], TECHNIQUES)
        results.append((statistics.track_counts, breakdowns))
    assert batch_counts[0] < batch_counts[1] == len(tracks)
    assert results[0] == results[1]
