"""Evidence for each note's string from its inharmonicity, with the guitar's profile inferred from all the notes."""

from functools import cache

import numpy as np

from guitarbench.features.inharmonicity import CANDIDATES, STRING_CONSTANTS
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import STANDARD_TUNING
from guitarbench.music.string_sets import COMMON_DEVIATION, STRING_SETS, WOUND_DEVIATION, inharmonicity_to_constant

SHARPNESS = 0.7  # The log likelihood of one unit of a fit.
NOTE_DEVIATION = 0.04  # Of one note's constant around that of its string.
OUTLIER_FRACTION = 0.02
CALIBRATED_DEVIATION = 0.04
PAIR_EXPONENT = 0.2
PAIR_GRID_SIZE, PAIR_NOTE_COUNT = 21, 200
HAND_POSITIONS = np.arange(1, 22)  # The fret of the first finger.
HAND_MOVE_PROBABILITY, OPEN_STRING_PROBABILITY = 0.15, 0.3
NOTES_PER_GROUP = 1000  # More notes do not improve a profile.
MAX_INDEPENDENT_NOTES = 20  # One string's notes share its deviation from the string set.


def score_strings(fits: Array, pitch: Array, string_logits: Array, constants: Array | None = None) -> Array:
    """Return the log likelihood of each note's `fits`, (notes, CANDIDATES), on each string.

    The strings' constants are the calibrated `constants`, or else inferred from the notes and the string sets.
    `string_logits`, (notes, strings), is all other evidence for the strings.
    """
    scores = np.zeros(string_logits.shape)
    for rows in np.array_split(np.arange(len(fits)), 1 + len(fits) // NOTES_PER_GROUP) if len(fits) else ():
        likelihoods = _compute_likelihoods(fits[rows], pitch[rows])
        weights = _compute_softmax(string_logits[rows])
        if constants is None:
            prior = _mix_string_sets(likelihoods, weights)
            evidence = _resolve_closest_pair(prior, likelihoods, weights, pitch[rows])
        else:
            evidence = likelihoods @ _compute_gaussians(constants, CALIBRATED_DEVIATION).T
        scores[rows] = np.log(evidence)
    return scores


def _resolve_closest_pair(prior: Array, likelihoods: Array, weights: Array, pitch: Array) -> Array:
    """Return each note's likelihood on each string, refining the two adjacent strings whose constants are closest.

    A wound D and a plain G string come in either order, and only the wrong order makes the hand jump. So their joint
    posterior is computed exactly, under a Markov chain of hand positions.
    """
    means = prior @ np.arange(len(STRING_CONSTANTS))
    lower = int(np.abs(np.diff(means)).argmin())
    pair = [lower, lower + 1]
    grid = int(means[pair].mean()) + np.arange(PAIR_GRID_SIZE) - PAIR_GRID_SIZE // 2
    frets = (pitch[:, None] - STANDARD_TUNING.open_pitches)[..., None]
    reach = np.where(
        frets, np.exp(-np.maximum(np.abs(frets - HAND_POSITIONS - 1.5) - 1.5, 0) * 1.5), OPEN_STRING_PROBABILITY
    )
    # Other evidence between the two rests partly on their usual order, so it is discounted.
    evidence, weights, softened = (
        likelihoods @ prior.T,
        weights.copy(),
        weights[:, pair] ** PAIR_EXPONENT * (frets[:, pair, 0] >= 0) + 1e-12,
    )
    weights[:, pair] = softened * (weights[:, pair].sum(1) / softened.sum(1))[:, None]
    emissions = (weights[..., None] * (reach + 0.002)).astype(np.float32)
    others = np.einsum("nsp,ns->np", np.delete(emissions, pair, 1), np.delete(evidence, pair, 1))
    moves = _compute_softmax(-np.abs(HAND_POSITIONS[:, None] - HAND_POSITIONS) / 2)
    transitions = HAND_MOVE_PROBABILITY * moves + (1 - HAND_MOVE_PROBABILITY) * np.eye(len(moves), dtype=np.float32)
    state = np.ones((PAIR_GRID_SIZE, PAIR_GRID_SIZE, len(HAND_POSITIONS)), np.float32)
    logits = np.log(prior[lower, grid, None] * prior[lower + 1, grid])
    for row in range(min(len(pitch), PAIR_NOTE_COUNT)):
        first, second = emissions[row, pair, None] * likelihoods[row, grid, None]
        state = (state.reshape(-1, len(moves)) @ transitions).reshape(state.shape) * (
            (others[row] + first)[:, None] + second
        )
        total = state.sum(2)
        state /= total[..., None]
        logits += np.log(total)
    posterior = _compute_softmax(logits.ravel()).reshape(logits.shape)
    evidence[:, pair] = likelihoods[:, grid] @ np.column_stack([posterior.sum(1), posterior.sum(0)])
    return evidence


def _compute_likelihoods(fits: Array, pitch: Array) -> Array:
    """Return each note's likelihood ratio at each of STRING_CONSTANTS."""
    ratios = _compute_softmax(SHARPNESS * fits) * len(CANDIDATES)
    likelihoods = np.empty((len(fits), len(STRING_CONSTANTS)), np.float32)
    for value in set(pitch.tolist()):
        grid = inharmonicity_to_constant(CANDIDATES, value)
        kernel = _compute_gaussians(STRING_CONSTANTS.clip(grid[0], grid[-1]), NOTE_DEVIATION, grid)
        likelihoods[pitch == value] = ratios[pitch == value] @ kernel.T
    return likelihoods + OUTLIER_FRACTION


def _mix_string_sets(likelihoods: Array, weights: Array) -> Array:
    """Return (strings, STRING_CONSTANTS): the hypotheses, weighted by how well they explain the notes."""
    distributions, log_priors = _get_hypotheses()
    evidence = distributions.reshape(len(distributions), -1) @ (weights.T[:, None] * likelihoods.T).reshape(
        -1, len(weights)
    )
    logits = log_priors + np.log(evidence).sum(1) * min(1, MAX_INDEPENDENT_NOTES / len(likelihoods))
    return np.tensordot(_compute_softmax(logits), distributions, 1)


@cache
def _get_hypotheses() -> tuple[Array, Array]:
    """Return each string set at each offset, (hypotheses, strings, STRING_CONSTANTS), and their log priors."""
    common, wound = (axis.reshape(-1, 1) for axis in np.meshgrid(np.linspace(-3, 3, 13), np.linspace(-3, 3, 7)))
    distributions = [
        _compute_gaussians(
            item.get_constants() + COMMON_DEVIATION * common + WOUND_DEVIATION * wound * item.get_wound_mask(),
            np.array(item.deviation)[:, None],
        )
        for item in STRING_SETS.values()
    ]
    return np.concatenate(distributions), np.tile(-0.5 * (common**2 + wound**2).ravel(), len(STRING_SETS))


def _compute_gaussians(means: Array, deviation: Array | float, grid: Array = STRING_CONSTANTS) -> Array:
    """Return a distribution over `grid` for each of `means`, along a new last axis."""
    return _compute_softmax(-0.5 * ((grid - means[..., None]) / deviation) ** 2)


def _compute_softmax(logits: Array) -> Array:
    """The lower bound keeps logarithms finite, and products out of the slow denormal range."""
    values = np.exp(np.maximum(logits - logits.max(-1, keepdims=True), -25).astype(np.float32))
    return np.asarray(values / values.sum(-1, keepdims=True))
