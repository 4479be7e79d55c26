"""Inference: the network refines each note's string probabilities in several passes, then the search chooses."""

import numpy as np

from guitarbench.fingering.features import Passage
from guitarbench.fingering.network import Weights, compute_activations, compute_softmax
from guitarbench.fingering.search import search_strings
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import STANDARD_TUNING, Tuning
from guitarbench.music.playability import NECK_FRET_COUNT

PASS_COUNT = 6
# The cost of a passage is quadratic in its notes, so a long input is cut into passages that overlap.
MAX_PASSAGE_NOTES, CONTEXT_NOTES = 200, 24
# A candidate below this probability is not scored again.
MIN_PROBABILITY = 0.02
NO_STRING = -1


def choose_strings(
    weights: Weights,
    onset: Array,
    offset: Array,
    pitch: Array,
    tuning: Tuning = STANDARD_TUNING,
    *,
    log_likelihoods: Array | None = None,
    prior_weight: float = 1.0,
    max_fret: int = NECK_FRET_COUNT,
) -> Array:
    """Return the string of each note, or `NO_STRING` where no string has its integer MIDI `pitch` up to `max_fret`.

    The notes may be in any order. `log_likelihoods`, of shape (n_notes, n_strings), is other evidence such as the
    audio's, in nats. It is added to `prior_weight` times the network's scores in every pass, so a note with strong
    evidence also moves its neighbours. -inf forbids a string, unless it forbids all that have the pitch.
    Where no playable fingering is found, the one with the fewest conflicts is returned.
    """
    frets, is_candidate = find_candidates(pitch, tuning, max_fret)
    evidence = np.zeros(frets.shape) if log_likelihoods is None else log_likelihoods
    is_allowed = is_candidate & np.isfinite(evidence)
    is_candidate = np.where(is_allowed.any(axis=1, keepdims=True), is_allowed, is_candidate)
    evidence = np.where(is_allowed, evidence, 0)

    strings = np.full(len(pitch), NO_STRING)
    order = sort_notes(onset, offset, pitch, is_candidate.any(axis=1))
    if not len(order):
        return strings
    costs = np.full(frets.shape, np.inf)
    for core in split_passages(np.arange(len(order))):
        start = max(core[0] - CONTEXT_NOTES, 0)
        rows = order[start : core[-1] + 1 + CONTEXT_NOTES]
        passage = Passage(onset[rows], offset[rows], frets[rows], is_candidate[rows])
        _refine_probabilities(weights, passage, evidence[rows], prior_weight)
        costs[order[core]] = -np.log(passage.probabilities[core - start] + 1e-9)
    costs[~is_candidate] = np.inf
    strings[order] = search_strings(onset[order], offset[order], frets[order], costs[order])
    return strings


def find_candidates(pitch: Array, tuning: Tuning, max_fret: int = NECK_FRET_COUNT) -> tuple[Array, Array]:
    """Return the fret of each pitch on each string, and whether it exists, both of shape (n_notes, n_strings)."""
    frets = pitch.astype(int)[:, None] - tuning.open_pitches
    return frets, (frets >= 0) & (frets <= min(max_fret, NECK_FRET_COUNT - tuning.capo))


def sort_notes(onset: Array, offset: Array, pitch: Array, is_included: Array) -> Array:
    """Return the indices of the included notes by onset, then pitch, so that the order of the input has no effect."""
    order = np.lexsort((offset, pitch, onset))
    return order[is_included[order]]


def split_passages(indices: Array) -> list[Array]:
    return np.array_split(indices, -(-len(indices) // MAX_PASSAGE_NOTES)) if len(indices) else []


def _refine_probabilities(weights: Weights, passage: Passage, evidence: Array, prior_weight: float) -> None:
    is_selected = passage.is_candidate
    for _ in range(PASS_COUNT):
        is_uncertain = is_selected.sum(axis=1) > 1
        is_selected = is_selected & is_uncertain[:, None]
        if not is_uncertain.any():
            break
        logits = np.full(is_selected.shape, -np.inf)
        *_, scores = compute_activations(weights, passage.compute_features(is_selected))
        logits[is_selected] = prior_weight * scores + evidence[is_selected]
        probabilities = passage.probabilities.copy()
        probabilities[is_selected] = compute_softmax(logits[is_uncertain])[is_selected[is_uncertain]]
        passage.update_probabilities(probabilities)
        is_selected = probabilities > MIN_PROBABILITY
