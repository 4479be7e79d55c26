"""Evidence for the string of a note, from the levels of its partials at the attack.

A muted note is too short to show its inharmonicity, and noise hides it too. But a pick or a pickup at the fraction `p`
of the open string removes the frequencies that are multiples of `open_hz / p`, at every fret. The pickups, the tone
control and the picking hand are shared by neighbouring notes, so they are inferred together, on a grid.
"""

import math
from functools import cache
from itertools import combinations, product

import numpy as np

from guitarbench.features.partials import BINS_PER_SEMITONE, MIN_BIN_PITCH, RANGE_DB
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import STANDARD_TUNING, midi_to_hz
from guitarbench.music.string_sets import PICKUP_POSITIONS

PARTIAL_COUNT, MAX_PARTIAL_HZ = 28, 5000
# In nepers: below the strongest partial, where the click of the pick begins; and above the neighbouring valley.
LEVEL_RANGE, MIN_PROMINENCE = 4.5, 0.6
ATTACK_FRAMES, FIRST_TREBLE_BIN = 2, 150  # About 1.2 kHz.
PLUCK_POSITIONS = np.geomspace(0.09, 0.26, 9)
# A muting hand rests on the bridge. The deviations, between players and between notes, are of the logarithm.
PLUCK_MEAN, PLUCK_DEVIATION, PLUCK_JITTER = 0.135, 0.17, 0.08
TONES = [(cutoff_hz, tilt) for cutoff_hz in (1200, 2000, 3400, 6000) for tilt in (-0.6, 0, 0.6)]
# A palm weakens the reflection from the bridge, and so fills the notches: most of all above one of DAMPED_PARTIALS.
PICKUP_LEAKAGE, PLUCK_LEAKAGE, DAMPED_PARTIALS = 0.1, 0.22, (8.0, 20.0)
APERTURE = 0.017  # The fraction of the open string that a pickup averages.
LEVEL_DEVIATION, DEGREES_OF_FREEDOM = 0.15, 4
OUTLIER_FRACTION = 0.0025
MAX_CERTAIN_ODDS, MAX_CERTAIN_NOTES = 0.005, 8
NOTES_PER_GROUP, MAX_INDEPENDENT_NOTES = 100, 6
CALIBRATED_LOG_ODDS, CALIBRATED_DEVIATION = 15.0, 0.04  # The player may have switched pickups since.

Pickups = tuple[float, ...]  # The positions of the pickups that are on. A microphone has none.


def _list_pickups() -> dict[Pickups, float]:
    """Return each hypothesis with its log prior."""
    priors: dict[Pickups, float] = {(): 0.0}
    for (mean, deviation), score in product(PICKUP_POSITIONS, np.linspace(-1.8, 1.8, 7).tolist()):
        priors[(round(mean + score * deviation, 4),)] = -1.4 - score**2 / 2
    for pair in combinations(PICKUP_POSITIONS, 2):
        priors |= {tuple(round(mean * scale, 4) for mean, _ in pair): -2.5 for scale in (0.95, 1, 1.05)}
    return priors


PICKUP_LOG_PRIORS = _list_pickups()


def measure_attack(spectrum: Array, pitch: int) -> Array:
    """Return the levels in nepers of the partials that stand out from the noise, padded with NaN.

    `spectrum` is the short spectrum from the onset, (frames, bins).
    """
    # The treble decays first, so its peak is the frame that is closest to the attack.
    frame = spectrum[:ATTACK_FRAMES, FIRST_TREBLE_BIN:].sum(1).argmax()
    level = spectrum[frame][_get_bins(pitch)] * (RANGE_DB / 20 * math.log(10))
    peaks, valleys = level[:, 0].max(1), level[:, 1].min(1)
    # One partial may lie in a notch, so the noise begins where most are hidden.
    count = max(2, 1 + np.clip(peaks - valleys - MIN_PROMINENCE, -0.5, 0.5).cumsum().argmax())
    levels = np.full(PARTIAL_COUNT, np.nan)
    levels[:count] = peaks[:count]
    return levels


def score_attacks(levels: Array, pitch: Array, string_logits: Array, pickups: Pickups | None = None) -> Array:
    """Return the log likelihood of each note's `levels` on each string. `string_logits` is all other evidence.

    A note whose string is already certain gets 0, but a few such notes help to identify the pickups.
    """
    scores = np.zeros(string_logits.shape)
    weights = np.exp(string_logits - string_logits.max(1, keepdims=True), dtype=np.float32)
    is_uncertain = weights.sum(1) > 1 + MAX_CERTAIN_ODDS
    pluck_logits = -0.5 * (np.log(PLUCK_POSITIONS / PLUCK_MEAN) / PLUCK_DEVIATION) ** 2
    log_prior = _get_pickup_logits(pickups)[:, None] + pluck_logits
    for group in np.array_split(np.arange(len(pitch)), 1 + len(pitch) // NOTES_PER_GROUP):
        uncertain_rows, certain_rows = group[is_uncertain[group]], group[~is_uncertain[group]]
        if not len(uncertain_rows):
            continue
        rows = np.append(uncertain_rows, certain_rows[:: 1 + len(certain_rows) // MAX_CERTAIN_NOTES])
        # (notes, strings, tones, pickups, plucks)
        likelihoods = np.stack([_compute_likelihoods(levels[row], pitch[row]) for row in rows])
        evidence = np.log(np.einsum("ns...,ns->n...", likelihoods, weights[rows])).sum(0)
        logits = log_prior + evidence * min(1, MAX_INDEPENDENT_NOTES / len(rows))
        posterior = np.exp(np.maximum(logits - logits.max(), -30), dtype=np.float32)
        scores[uncertain_rows] = np.log(
            np.tensordot(likelihoods[: len(uncertain_rows)], posterior / posterior.sum(), 3)
        )
    return scores


def estimate_pickups(levels: Array, string: Array) -> Pickups:
    """Return the most probable pickups, given unmuted open strings in any tuning, each plucked anywhere."""
    evidence = sum(
        np.log(_compute_likelihoods(row, STANDARD_TUNING.strings[index], (np.inf,))[index].mean(2))
        for row, index in zip(levels, string.tolist(), strict=True)
    )
    logits = np.max(evidence, 0) + list(PICKUP_LOG_PRIORS.values())
    return list(PICKUP_LOG_PRIORS)[logits.argmax()]


def _get_pickup_logits(calibrated: Pickups | None) -> Array:
    logits = np.array(list(PICKUP_LOG_PRIORS.values()))
    for index, pickups in enumerate(PICKUP_LOG_PRIORS):
        if calibrated is not None and len(pickups) == len(calibrated):
            scores = np.log(np.divide(pickups, sorted(calibrated))) / CALIBRATED_DEVIATION
            logits[index] = np.logaddexp(logits[index], CALIBRATED_LOG_ODDS - scores @ scores / 2)
    return logits


def _compute_likelihoods(levels: Array, pitch: int, damped_partials: tuple[float, ...] = DAMPED_PARTIALS) -> Array:
    """Return likelihood ratios, (strings, tones, pickups, plucks), under a Student's t-distribution."""
    whitening, combs, tones = _get_templates(int(pitch), damped_partials)
    levels = levels[: len(whitening)]
    count = 1 + int(np.flatnonzero(levels > np.nanmax(levels) - LEVEL_RANGE)[-1])
    # `whitening` is triangular, so its first rows are the marginal distribution of the first partials.
    combs, residuals = combs[:, :, :count], (whitening[:count, :count] @ levels[:count] - tones[:, :count]).astype("f4")
    errors = np.square(residuals).sum(1)[:, None] - 2 * residuals @ combs + np.square(combs).sum(2, keepdims=True)
    errors = DEGREES_OF_FREEDOM + errors.clip(0)
    logits = np.log(errors / errors.min()) * (-(DEGREES_OF_FREEDOM + count - 1) / 2)
    likelihoods = np.exp(np.maximum(logits, -30)).sum(0).reshape(-1, len(PLUCK_POSITIONS)) @ _get_jitter_kernel()
    likelihoods = likelihoods / likelihoods.mean() + OUTLIER_FRACTION
    return np.asarray(likelihoods.reshape(len(STANDARD_TUNING), len(TONES), len(PICKUP_LOG_PRIORS), -1))


@cache
def _get_jitter_kernel() -> Array:
    kernel = np.exp(-0.5 * (np.log(PLUCK_POSITIONS[:, None] / PLUCK_POSITIONS) / PLUCK_JITTER) ** 2)
    return np.asarray(kernel / kernel.sum(0), np.float32)


@cache
def _get_bins(pitch: int) -> Array:
    """Return the bins around each partial and around the valley above it, (partials, 2, 3)."""
    numbers = np.arange(1, 1 + min(PARTIAL_COUNT, int(MAX_PARTIAL_HZ / midi_to_hz(np.array(pitch)))))
    bins = BINS_PER_SEMITONE * (pitch + 12 * np.log2(numbers[:, None] + [0, 0.5]) - MIN_BIN_PITCH)
    return np.asarray(bins.round().astype(int)[..., None] + np.arange(3))


@cache
def _get_templates(pitch: int, damped_partials: tuple[float, ...]) -> tuple[Array, Array, Array]:
    """Return a whitening matrix, and the whitened combs and tones.

    The combs have shape (dampings, strings, partials, pickups x plucks).
    """
    numbers = 1 + np.arange(len(_get_bins(pitch)))
    hz = numbers * midi_to_hz(np.array(pitch))
    angle = np.pi * hz / midi_to_hz(STANDARD_TUNING.open_pitches)[:, None]
    damping = 1 + (angle / (np.pi * np.array(damped_partials)[:, None, None])) ** 2

    def compute_comb(positions: Pickups, leakage: float) -> Array:
        if not positions:
            return np.zeros(damping.shape)
        floor = leakage * damping
        wave = np.mean([np.sin(angle * position) for position in positions], 0)
        return np.asarray(np.log(np.hypot(wave, floor * np.minimum(1, angle * positions[-1])) / np.hypot(1, floor)))

    pickup_combs = np.stack([compute_comb(pickups, PICKUP_LEAKAGE) for pickups in PICKUP_LOG_PRIORS], -1)
    pluck_combs = np.stack([compute_comb((position,), PLUCK_LEAKAGE) for position in PLUCK_POSITIONS], -1)
    combs = pickup_combs[..., None] + (pluck_combs - np.log1p((angle * APERTURE) ** 2)[..., None])[..., None, :]
    tones = np.array([(tilt - 1) * np.log(numbers) - np.log1p((hz / cutoff_hz) ** 4) / 2 for cutoff_hz, tilt in TONES])
    # A note has any gain, a slightly different slope and treble, and smooth and independent deviations.
    octaves, treble = np.log2(hz / 1000), 2 * np.log(np.hypot(1, hz / 1500))
    smooth = np.outer(octaves, octaves) + np.outer(treble, treble) + np.exp(-0.5 * (octaves[:, None] - octaves) ** 2)
    covariance = 100 + LEVEL_DEVIATION**2 * (smooth + np.diag(np.hypot(0.6, hz / 2000)))
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    return whitening, (whitening @ combs.reshape(*damping.shape, -1)).astype(np.float32), tones @ whitening.T
