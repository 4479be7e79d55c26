"""Estimation of chords and the key from notes. Labels have the syntax of JAMS and mir_eval."""

from dataclasses import replace

import numpy as np

from guitarbench.music.columns import Array
from guitarbench.music.notes import Technique
from guitarbench.music.symbols import parse_key, spell_pitch
from guitarbench.music.track import Span, Track

NO_CHORD = "N"
# The intervals of each quality, and its cost per beat, which makes a rare or extended chord need more evidence.
QUALITIES = {
    "maj": ((0, 4, 7), 0.0),
    "min": ((0, 3, 7), 0.0),
    "7": ((0, 4, 7, 10), 0.03),
    "maj7": ((0, 4, 7, 11), 0.03),
    "min7": ((0, 3, 7, 10), 0.03),
    "hdim7": ((0, 3, 6, 10), 0.05),
    "dim7": ((0, 3, 6, 9), 0.1),
    "sus4": ((0, 5, 7), 0.12),
    "5": ((0, 7), 0.15),
}
TEMPLATES = np.array(
    [np.isin((np.arange(12) - root) % 12, intervals) for intervals, _ in QUALITIES.values() for root in range(12)],
    float,
)
QUALITY_COSTS = np.repeat([cost for _, cost in QUALITIES.values()], 12)
BASS_WEIGHT = 0.2
# The cost of a change of chord, where a beat that fits perfectly gains 1.
CHANGE_COST, DOWNBEAT_CHANGE_COST = 1.0, 0.3
# A beat has no chord if, in the bar on each side, fewer than `MIN_POLYPHONY` notes sound at once on average.
NO_CHORD_GAIN, MIN_POLYPHONY = 0.5, 1.3
# The weight of each semitone above the tonic: its triad, then the rest of its scale.
KEY_PROFILES = {
    "major": (5, 0, 2.5, 0.5, 3.5, 3, 0, 4.5, 0, 2.5, 0.7, 2),
    "minor": (5, 0, 2.5, 4, 0, 3, 0, 4.5, 2.2, 0.5, 2.5, 1),
}


def add_harmony(track: Track) -> Track:
    """Return `track`, which must have beats, with one estimated key and estimated chords."""
    assert track.beats is not None
    notes = track.notes[~track.notes.has(Technique.DEAD)]
    edges, pitch = track.beats.get_edges(), notes.get_sounding_pitches(track.tuning)
    if not len(notes):
        return track
    # Shape (n_beats, n_pitches): the seconds for which each pitch sounds in each beat.
    durations = np.zeros((len(edges) - 1, 12 * (pitch.max() // 12 + 1)))
    for value in np.unique(pitch):
        durations[:, value] = _sum_durations(notes.onset[pitch == value], notes.offset[pitch == value], edges)
    chroma = durations.reshape(len(durations), -1, 12).sum(axis=1)

    key_label = estimate_key(chroma)
    window = np.ones(2 * int(track.beats.per_bar[0]) + 1)
    excess = chroma.sum(axis=1) - MIN_POLYPHONY * _sum_durations(*_merge_intervals(notes.onset, notes.offset), edges)
    is_polyphonic = np.convolve(excess, window)[len(window) // 2 :][: len(excess)] > 1e-6
    bass = (durations > 0.25 * durations.max(axis=1, keepdims=True)).argmax(axis=1)
    # A rest between chords favours none of them, so the chord continues through it.
    has_root_in_bass = (bass[:, None] % 12 == np.arange(len(TEMPLATES)) % 12) & chroma.any(axis=1, keepdims=True)
    gains = (compute_chord_gains(chroma) + BASS_WEIGHT * has_root_in_bass) * is_polyphonic[:, None]
    gains = np.column_stack([gains, NO_CHORD_GAIN * ~is_polyphonic])
    path = search_chords(gains, np.where(track.beats.position == 1, DOWNBEAT_CHANGE_COST, CHANGE_COST))

    key = parse_key(key_label)
    labels = [*(f"{spell_pitch(root, key)}:{quality}" for quality in QUALITIES for root in range(12)), NO_CHORD]
    starts = np.flatnonzero(np.diff(path, prepend=-1))
    times = [*edges[starts].tolist(), max(track.duration, float(edges[starts[-1]]))]
    chords = tuple(Span(times[row], times[row + 1], labels[index]) for row, index in enumerate(path[starts]))
    return replace(track, keys=(Span(0.0, track.duration, key_label),), chords={"estimated": chords})


def estimate_key(chroma: Array) -> str:
    """Return the key whose profile correlates best with `chroma`, of shape (n_beats, 12)."""
    distribution = np.sqrt(chroma).sum(axis=0)
    profiles = np.array([np.roll(profile, tonic) for profile in KEY_PROFILES.values() for tonic in range(12)])
    profiles -= profiles.mean(axis=1, keepdims=True)
    mode, tonic = divmod(int((profiles @ distribution / np.linalg.norm(profiles, axis=1)).argmax()), 12)
    name = list(KEY_PROFILES)[mode]
    return f"{spell_pitch(tonic, parse_key(f'{spell_pitch(tonic, None)}:{name}'))}:{name}"


def compute_chord_gains(chroma: Array) -> Array:
    """Return the cosine between each row of `chroma` and each chord, less its cost: shape (n_rows, n_chords)."""
    profile = np.sqrt(chroma / np.maximum(chroma.sum(axis=1, keepdims=True), 1e-9))
    return (profile @ TEMPLATES.T / np.sqrt(TEMPLATES.sum(axis=1)) - QUALITY_COSTS) * chroma.any(axis=1, keepdims=True)


def search_chords(gains: Array, change_costs: Array) -> Array:
    """Viterbi search for the column of `gains` in each row. `change_costs[i]` is the cost of a change at row `i`."""
    totals = [gains[0]]
    for gain, cost in zip(gains[1:], change_costs[1:], strict=True):
        totals.append(np.maximum(totals[-1], totals[-1].max() - cost) + gain)
    path = [int(totals[-1].argmax())]
    for total, cost in zip(totals[-2::-1], change_costs[:0:-1], strict=True):
        path.append(path[-1] if total[path[-1]] >= total.max() - cost else int(total.argmax()))
    return np.array(path[::-1])


def _sum_durations(onset: Array, offset: Array, edges: Array) -> Array:
    """Return the total seconds of the intervals between each pair of consecutive `edges`."""
    elapsed = []
    for times in (np.sort(onset), np.sort(offset)):
        counts = times.searchsorted(edges)
        elapsed.append(counts * edges - np.concatenate([[0], times.cumsum()])[counts])
    return np.round(np.diff(elapsed[0] - elapsed[1]), 6).clip(0)


def _merge_intervals(onset: Array, offset: Array) -> tuple[Array, Array]:
    """Return disjoint intervals that cover the same times as the given ones, which are sorted by `onset`."""
    ends = np.maximum.accumulate(offset)
    return np.maximum(onset, np.concatenate([onset[:1], ends[:-1]])), ends
