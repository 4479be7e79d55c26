"""A small network that scores beat grids, and each position of the bar line on them.

Dilated convolutions over a grid's steps, with one average over all its bars, predict each step's position in the bar
and how plausible the grid is. `python -m benchmarks.bar_model.training` fits the weights, on GuitarSet (Xi, Bittner,
Pauwels, Ye and Bello, ISMIR 2018; CC BY 4.0) and on generated parts.
"""

from functools import cache
from pathlib import Path

import numpy as np

from guitarbench.music.bar_features import Strokes, compute_grid_features, compute_step_features
from guitarbench.music.beat_grids import STEPS_PER_BEAT, BeatGrid
from guitarbench.music.columns import Array

WEIGHTS_PATH = Path(__file__).with_suffix(".npz")
DILATIONS, POOLING_LAYER = (1, 2, 4, 8), 3
CLASS_COUNT = 16  # The sixteenths of a bar of 4/4.
# Scales the log of the network's mean probability against the prior.
EVIDENCE_WEIGHT = 2.5
# The log-prior of the first stroke's class. In half of the recordings, it is assumed to be anywhere in the bar.
FIRST_STROKE_PRIOR = np.log(
    0.5 / CLASS_COUNT + 0.005 * np.array([55, 2, 10, 1, 8, 0.5, 3, 0.5, 3, 0.5, 3, 0.5, 4, 1, 7, 1])
)


@cache
def load_weights() -> dict[str, Array]:
    with np.load(WEIGHTS_PATH) as arrays:
        return {name: array.astype(np.float32) for name, array in arrays.items()}


@cache
def get_step_classes(per_bar: int) -> Array:
    """Return the class of each step of a bar, by column, if the bar line is at each step, by row."""
    beats, steps = np.arange(per_bar), np.arange(per_bar * STEPS_PER_BEAT)
    beat_classes = np.select([beats == 0, 2 * beats == per_bar, beats == per_bar - 1], [0, 2, 3], 1)
    classes = (beat_classes[:, None] * STEPS_PER_BEAT + np.arange(STEPS_PER_BEAT)).ravel()
    return classes[steps - steps[:, None]]


def score_bar_lines(strokes: Strokes, grids: list[BeatGrid], per_bar: int, *, follows_pause: bool) -> Array:
    """Return the log-odds of a bar line at each step of each grid's first bar: shape (n_grids, 4 * per_bar)."""
    classes = get_step_classes(per_bar)
    scores = np.array([run_network(compute_step_features(strokes, grid, per_bar), per_bar) for grid in grids])
    scores += _apply_layer("grid", compute_grid_features(strokes, grids))
    if follows_pause:
        first_steps = [round(grid.get_step_index(strokes.times[0])) % len(classes) for grid in grids]
        scores += FIRST_STROKE_PRIOR[classes.T[first_steps]]
    return scores


def run_network(features: Array, per_bar: int) -> Array:
    """Return the score of each bar line position, from one grid's `features` of shape (n_steps, n_features)."""
    classes = get_step_classes(per_bar)
    hidden = np.maximum(_apply_layer("input", features), 0)
    for index, dilation in enumerate(DILATIONS):
        if index == POOLING_LAYER:
            bar = _average_bars(hidden, len(classes))
            bar = np.maximum(_apply_layer("bar", bar) + _apply_layer("style", bar.mean(axis=0)), 0)
            hidden += bar[np.arange(len(hidden)) % len(classes)]
        taps = np.zeros((len(hidden), 3, hidden.shape[1]), np.float32)
        taps[dilation:, 0], taps[:, 1], taps[:-dilation, 2] = hidden[:-dilation], hidden, hidden[dilation:]
        hidden += np.maximum(_apply_layer(f"convolutions.{index}", taps.reshape(len(hidden), -1)), 0)
    logits = _apply_layer("position", hidden)
    probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities = _average_bars(probabilities / probabilities.sum(axis=1, keepdims=True), len(classes))
    evidence = np.log(probabilities[np.arange(len(classes)), classes].mean(axis=1) + 1e-6)
    return EVIDENCE_WEIGHT * evidence + _apply_layer("plausibility", _average_bars(hidden, len(classes)).mean(axis=0))


def _apply_layer(name: str, inputs: Array) -> Array:
    weights = load_weights()
    return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def _average_bars(rows: Array, bar_steps: int) -> Array:
    """Return the mean of the rows whose indices are equal modulo `bar_steps`, or 0 where there is none."""
    bars = np.zeros((-(-len(rows) // bar_steps), bar_steps, rows.shape[1]), np.float32)
    bars.reshape(-1, rows.shape[1])[: len(rows)] = rows
    counts = np.bincount(np.arange(len(rows)) % bar_steps, minlength=bar_steps)
    return bars.sum(axis=0) / counts.clip(1).astype(np.float32)[:, None]
