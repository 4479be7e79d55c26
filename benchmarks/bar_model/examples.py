"""Augmented tracks, and their candidate grids with targets."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from guitarbench.music.bar_features import compute_grid_features, compute_step_features
from guitarbench.music.bar_model import FIRST_STROKE_PRIOR, get_step_classes
from guitarbench.music.beat_grids import STEPS_PER_BEAT, BeatGrid, list_beat_grids
from guitarbench.music.beat_tracking import find_strokes
from guitarbench.music.beats import Beats
from guitarbench.music.columns import Array
from guitarbench.music.notes import Notes, find_nearest
from guitarbench.music.track import Track

TOLERANCE_SECONDS = 0.07
GRIDS_PER_EXAMPLE, MIN_NOTES, MIN_REWARD = 3, 16, 0.6
IGNORE_INDEX = -1


class Candidate(NamedTuple):
    """`classes` is the target of each step, and `reward` the downbeat F-measure of the best bar line position."""

    step_features: Array
    grid_features: Array
    prior: Array
    classes: Array
    reward: float


def augment_track(track: Track, rng: Generator) -> Track:
    """Crop, transpose, and vary the tempo. Half of the tracks also get the errors of a transcription."""
    notes, noise = track.notes, rng.uniform(0.2, 1) * (rng.random() < 0.5)
    # The end is always cropped, since GuitarSet's excerpts end exactly on a bar line.
    start, stop = rng.choice([-1, rng.uniform(1, 0.3 * track.duration)]), track.duration - rng.uniform(1, 4)
    notes = notes[(notes.onset > start) & (notes.onset < stop) & (rng.random(len(notes)) > 0.2 * noise)]
    rows = np.append(np.arange(len(notes)), np.flatnonzero(rng.random(len(notes)) < 0.08 * noise))
    notes, is_inserted = notes[rows], np.arange(len(rows)) >= len(notes)

    tempo = 60 / np.diff(track.beats.time).mean()
    scale = np.clip(np.exp(rng.uniform(-0.2, 0.2)), tempo / 208, tempo / 58)
    drift, phase, width = rng.uniform(0.01, 0.05) * (rng.random() < 0.35), rng.uniform(0, 2 * np.pi), rng.uniform(3, 8)

    def retime(times: Array) -> Array:
        return 2 + scale * (times + width * drift * np.sin(times / width + phase))

    onset = retime(notes.onset) + rng.normal(0, 0.01 * noise, len(rows)) + is_inserted * rng.uniform(0, 0.4, len(rows))
    duration = scale * (notes.offset - notes.onset) * rng.lognormal(rng.normal(0, 0.2), 0.4 * noise, len(rows))
    fret = notes.fret + rng.integers(-2, 5) + is_inserted * rng.choice([0, 0, 1, 12], len(rows))
    notes = Notes(onset, onset + duration, notes.string, fret).sort_rows()
    return replace(track, notes=notes, beats=replace(track.beats, time=retime(track.beats.time)))


def build_example(track: Track, rng: Generator) -> list[Candidate] | None:
    """Return the best grid and a sample of plausible others, or None if no grid fits the reference beats."""
    if len(track.notes) < MIN_NOTES:
        return None
    strokes, per_bar = find_strokes(track), int(track.beats.per_bar[0])
    grids, classes = list_beat_grids(strokes.times), get_step_classes(per_bar)
    rewards = np.array([_compute_reward(grid, track.beats, strokes.times) for grid in grids])
    if rewards.max() < MIN_REWARD:
        return None
    targets, grid_features = [_label_steps(grid, track.beats) for grid in grids], compute_grid_features(strokes, grids)
    priorities = rng.gumbel(size=len(grids)) + grid_features[:, -1] + [target.max() >= 0 for target in targets]
    priorities[rewards.argmax()] = np.inf
    return [
        Candidate(
            compute_step_features(strokes, grids[index], per_bar).astype(np.float16),
            grid_features[index],
            FIRST_STROKE_PRIOR[classes[:, round(grids[index].get_step_index(strokes.times[0])) % len(classes)]],
            targets[index],
            rewards[index],
        )
        for index in np.argsort(-priorities)[:GRIDS_PER_EXAMPLE]
    ]


def _compute_reward(grid: BeatGrid, beats: Beats, onsets: Array) -> float:
    downbeats, bar_steps = beats.time[beats.position == 1], int(beats.per_bar[0]) * STEPS_PER_BEAT
    is_inside, is_expected = (
        (times > onsets[0] - TOLERANCE_SECONDS) & (times < onsets[-1]) for times in (grid.steps, downbeats)
    )
    is_match = is_inside & (abs(downbeats[find_nearest(downbeats, grid.steps)] - grid.steps) < TOLERANCE_SECONDS)
    match_counts, counts = (np.bincount(np.arange(len(mask)) % bar_steps, mask) for mask in (is_match, is_inside))
    return float((2 * match_counts / (counts + is_expected.sum()).clip(1)).max())


def _label_steps(grid: BeatGrid, beats: Beats) -> Array:
    """Return each step's class. A grid at half or twice the tempo of a duple meter has valid bar lines too."""
    per_bar, edges, indices = int(beats.per_bar[0]), beats.get_edges(), np.arange(len(grid.steps))
    ratio = np.diff(beats.time).mean() / grid.period
    for multiple in (1, 0.5, 2) if per_bar == 4 else (1,):
        if abs(ratio / multiple - 1) < 0.03:
            # Onsets follow the reference beats by about 20 ms.
            counts = np.interp(grid.steps - 0.02, edges, np.arange(len(edges)), np.nan, np.nan)
            offsets = counts * multiple * STEPS_PER_BEAT - indices
            offset = round(np.nanmedian(offsets))
            if (is_aligned := abs(offsets - offset) < 0.9).mean() > 0.6:
                classes = get_step_classes(per_bar)[0]
                return np.where(is_aligned, classes[(indices + offset) % len(classes)], IGNORE_INDEX)
    return np.full(len(indices), IGNORE_INDEX)
