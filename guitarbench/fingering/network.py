"""The network that scores a candidate: a perceptron with two hidden layers, and its gradient, in NumPy."""

import numpy as np

from guitarbench.fingering.features import FEATURE_COUNT, compute_decay
from guitarbench.music.columns import Array

Weights = dict[str, Array]
# The keys are stored in runs.
WEIGHT_SHAPES: dict[str, tuple[int, ...]] = {
    "input.weight": (FEATURE_COUNT, 64),
    "input.bias": (64,),
    "hidden.weight": (64, 32),
    "hidden.bias": (32,),
    "output.weight": (32,),
}


def initialize_weights(rng: np.random.Generator) -> Weights:
    return {
        name: rng.normal(0, 0 if name.endswith("bias") else shape[0] ** -0.5, shape).astype(np.float32)
        for name, shape in WEIGHT_SHAPES.items()
    }


def compute_activations(weights: Weights, features: Array) -> tuple[Array, Array, Array]:
    """Return the two hidden layers and the logit of each row of `features`."""
    first = np.maximum(features @ weights["input.weight"] + weights["input.bias"], 0)
    second = np.maximum(first @ weights["hidden.weight"] + weights["hidden.bias"], 0)
    return first, second, second @ weights["output.weight"]


def compute_softmax(logits: Array) -> Array:
    """Normalize each row of `logits`, in which -inf marks a string that is not a candidate."""
    scores = compute_decay(logits.max(axis=1, keepdims=True) - logits) * np.isfinite(logits)
    return scores / scores.sum(axis=1, keepdims=True)


def compute_gradients(weights: Weights, features: Array, is_candidate: Array, strings: Array) -> tuple[Weights, Array]:
    """Return the gradient of the mean cross-entropy of the reference `strings`, and the predicted probabilities."""
    logits = np.full(is_candidate.shape, -np.inf, np.float32)
    first, second, logits[is_candidate] = compute_activations(weights, features)
    probabilities = compute_softmax(logits)
    is_reference = strings[:, None] == np.arange(is_candidate.shape[1])
    logit_gradient = (probabilities - is_reference)[is_candidate] / len(strings)
    second_gradient = logit_gradient[:, None] * weights["output.weight"] * (second > 0)
    first_gradient = second_gradient @ weights["hidden.weight"].T * (first > 0)
    gradients = {
        "input.weight": features.T @ first_gradient,
        "input.bias": first_gradient.sum(axis=0),
        "hidden.weight": first.T @ second_gradient,
        "hidden.bias": second_gradient.sum(axis=0),
        "output.weight": logit_gradient @ second,
    }
    return gradients, probabilities
