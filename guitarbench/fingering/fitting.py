"""Fitting the network to labelled tracks, with NumPy alone.

Each passage keeps the network's latest probabilities as its next input, and restarts at random with a new
augmentation. So one set of weights learns every pass of inference, on inputs that contain its own errors.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.fingering.features import Passage
from guitarbench.fingering.model import find_candidates, sort_notes, split_passages
from guitarbench.fingering.network import Weights, compute_gradients, initialize_weights
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import Tuning
from guitarbench.music.notes import Technique
from guitarbench.music.playability import NECK_FRET_COUNT
from guitarbench.music.track import Track

# The position of the hand is shared by a whole passage, so a buffer must mix many passages, not just many notes.
MAX_BUFFER_PASSAGES, BUFFERS_PER_POOL = 100, 3
RESTART_PROBABILITY = 0.2
SHIFT_PROBABILITY, QUANTIZE_PROBABILITY, JITTER_PROBABILITY = 0.15, 0.2, 0.2
WARMUP_STEPS = 20


class _Example(NamedTuple):
    onset: Array
    offset: Array
    string: Array
    fret: Array
    tuning: Tuning


def fit_fingering(
    tracks: Iterable[Track],
    *,
    steps: int = 1000,
    batch_size: int = 256,
    learning_rate: float = 4e-3,
    weight_decay: float = 1.0,
    seed: int = 0,
    report_loss: Callable[[int, float], object] | None = None,
) -> Weights:
    """Fit the network to the strings of `tracks`, in any tunings, by `steps` steps of AdamW on `batch_size` notes.

    `report_loss` is called periodically with the step and the recent mean cross-entropy.
    """
    rng = np.random.default_rng(seed)
    examples = [example for track in tracks for example in _build_examples(track)]
    if not examples:
        raise GuitarbenchError("`tracks` contains no note with a string and a fret. Pass tracks with tablature labels.")
    optimizer = _Optimizer(initialize_weights(rng), steps, learning_rate, weight_decay)
    stream = _iter_passages(examples, rng)
    pool: dict[int, tuple[Passage, Array]] = {}
    buffer_size = min(MAX_BUFFER_PASSAGES, 2 * len(examples))
    while optimizer.step < steps:
        slots = rng.choice(BUFFERS_PER_POOL * buffer_size, buffer_size, replace=False).tolist()
        pool |= {slot: next(stream) for slot in slots if slot not in pool or rng.random() < RESTART_PROBABILITY}
        loss = _train_on_buffer(optimizer, [pool[slot] for slot in slots], batch_size, rng)
        if report_loss:
            report_loss(optimizer.step, loss)
    return optimizer.weights


class _Optimizer:
    """AdamW with a linear warm-up and a linear decay to zero at `total_steps`."""

    def __init__(self, weights: Weights, total_steps: int, learning_rate: float, weight_decay: float) -> None:
        self.weights, self.step, self.total_steps = weights, 0, total_steps
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.moments = {name: np.zeros((2, *weight.shape), np.float32) for name, weight in weights.items()}

    def apply_gradients(self, gradients: Weights) -> None:
        rate = self.learning_rate * min((self.step + 1) / WARMUP_STEPS, 1) * (1 - self.step / self.total_steps)
        self.step += 1
        for name, gradient in gradients.items():
            mean, variance = self.moments[name]
            mean += 0.1 * (gradient - mean)
            variance += 0.01 * (gradient**2 + 1e-16 - variance)
            update = mean / np.sqrt(variance / (1 - 0.99**self.step))
            self.weights[name] -= rate * (update + self.weight_decay * self.weights[name])


def _train_on_buffer(
    optimizer: _Optimizer, buffer: list[tuple[Passage, Array]], batch_size: int, rng: np.random.Generator
) -> float:
    """Train on each note of `buffer` once, advance its passages by one pass, and return the mean loss."""
    passages = [passage for passage, _ in buffer]
    strings = np.concatenate([strings for _, strings in buffer])
    features = np.concatenate([passage.compute_features(passage.is_candidate) for passage in passages])
    string_count = max(passage.frets.shape[1] for passage in passages)
    is_candidate = np.concatenate(
        [np.pad(passage.is_candidate, ((0, 0), (0, string_count - passage.frets.shape[1]))) for passage in passages]
    )
    feature_rows = is_candidate.cumsum().reshape(is_candidate.shape) - 1
    probabilities = np.zeros(is_candidate.shape, np.float32)
    batches = np.array_split(rng.permutation(len(strings)), max(len(strings) // batch_size, 1))
    batches = batches[: optimizer.total_steps - optimizer.step]
    for batch in batches:
        batch_features = features[feature_rows[batch][is_candidate[batch]]]
        gradients, probabilities[batch] = compute_gradients(
            optimizer.weights, batch_features, is_candidate[batch], strings[batch]
        )
        optimizer.apply_gradients(gradients)
    ends = np.cumsum([len(passage.frets) for passage in passages])
    for passage, rows in zip(passages, np.split(probabilities, ends[:-1]), strict=True):
        passage.update_probabilities(rows[:, : passage.frets.shape[1]])
    trained_rows = np.concatenate(batches)
    return float(-np.log(probabilities[trained_rows, strings[trained_rows]]).mean())


def _build_examples(track: Track) -> list[_Example]:
    notes, tuning = track.corrected().notes, track.tuning
    is_usable = (notes.string >= 0) & (notes.fret >= 0) & (notes.fret + tuning.capo <= NECK_FRET_COUNT)
    is_usable &= ~notes.has(Technique.DEAD | Technique.HARMONIC)
    return [
        _Example(notes.onset[rows], notes.offset[rows], notes.string[rows], notes.fret[rows], tuning)
        for rows in split_passages(sort_notes(notes.onset, notes.offset, notes.string, is_usable))
    ]


def _iter_passages(examples: list[_Example], rng: np.random.Generator) -> Iterator[tuple[Passage, Array]]:
    """Yield augmented passages and their reference strings without end, in shuffled epochs."""
    while True:
        for index in rng.permutation(len(examples)):
            onset, offset, string, fret, tuning = _augment_example(examples[index], rng)
            yield Passage(onset, offset, *find_candidates(tuning.get_pitch(string, fret), tuning)), string


def _augment_example(example: _Example, rng: np.random.Generator) -> _Example:
    """Move the hand along the neck, change the tempo, and vary the timing as scores and transcribers do."""
    onset, offset, string, fret, tuning = example
    if rng.random() < SHIFT_PROBABILITY:
        # Moving up would turn open strings into fretted notes that the hand cannot reach.
        max_shift = 0 if (fret == 0).mean() > 0.05 else min(3, NECK_FRET_COUNT - tuning.capo - fret.max())
        fret = fret + rng.integers(-min(fret.min(), 4), max_shift + 1)
    if (draw := rng.random()) < QUANTIZE_PROBABILITY:
        onset, offset = quantize_chords(onset)
    elif draw < QUANTIZE_PROBABILITY + JITTER_PROBABILITY:
        duration = (offset - onset) * rng.lognormal(0, 0.3, len(onset))
        onset = onset + rng.normal(0, 0.01, len(onset))
        offset = onset + duration
    time_scale = rng.lognormal(0, 0.15)
    return _Example(onset * time_scale, offset * time_scale, string, fret, tuning)


def quantize_chords(onset: Array) -> tuple[Array, Array]:
    """Return times as in a one-voice score: a chord's notes start together and end at the next chord's onset."""
    is_chord_start = np.diff(onset, prepend=-np.inf) > 0.04
    chord, starts = is_chord_start.cumsum() - 1, onset[is_chord_start]
    return starts[chord], np.append(starts[1:], starts[-1] + 0.5)[chord]
