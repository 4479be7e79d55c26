"""Random melodies and accompaniments with known bars, since two players' habits do not generalize to a third.

Each part draws its own style: density, syncopation, phrase length and how closely it follows the chords.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from guitarbench.music.beats import Beats
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import STANDARD_TUNING
from guitarbench.music.notes import Notes
from guitarbench.music.track import Track

MAJOR_SCALE = np.array([0, 2, 4, 5, 7, 9, 11])
# (onset in sixteenths, duration in sixteenths, pitches)
Stroke = tuple[float, float, list[int]]


def compose_part(rng: Generator, *, is_melody: bool) -> Track:
    per_bar, tempo = 3 if rng.random() < 0.12 else 4, float(np.clip(115 * np.exp(rng.normal(0, 0.28)), 62, 205))
    bar_count = int(np.clip(rng.uniform(15, 36) * tempo / 60 / per_bar, 6, 16))
    has_swing = rng.random() < 0.08 + tempo / 700
    has_sixteenths = not has_swing and rng.random() < 1 / (1 + (tempo / 112) ** 8)
    # The metrical level of each sixteenth: 0 downbeat, 1 middle of the bar, 2 beat, 3 eighth, 4 sixteenth.
    levels = np.tile([2, 4, 3, 4], per_bar)
    levels[[0, 8]] = 0, 1 if per_bar == 4 else 2
    chords = _sample_chords(rng, bar_count + 2, len(levels))
    compose = _compose_melody if is_melody else _compose_accompaniment
    strokes = compose(rng, levels, chords, bar_count, has_sixteenths)

    offbeat = rng.uniform(0.58, 0.69) if has_swing else 0.5
    if has_swing and rng.random() < 1.4 - tempo / 130:
        strokes, offbeat = _add_triplets(rng, strokes), 2 / 3
    eighth_times = (np.arange(-2, (bar_count + 4) * per_bar)[:, None] + [0, offbeat]).ravel() * 60 / tempo
    deviation, sweep, lag, rows = rng.uniform(0.006, 0.024), rng.uniform(0, 0.01), 0.0, []
    for step, length, pitches in strokes:
        onset, offset = np.interp([step, step + length], 2 * np.arange(len(eighth_times)) - 8, eighth_times)
        lag = 0.8 * lag + rng.normal(0, 0.5 * deviation)
        onset += 0.015 + lag + rng.normal(0, 0.7 * deviation)
        for index, pitch in enumerate(pitches):
            string = index if len(pitches) > 1 else min(max(pitch - 42, 0) // 6, 5)
            end = max(offset + rng.normal(0, 0.02), onset + 0.1)
            rows.append((onset + index * sweep, end, string, 12 + pitch - STANDARD_TUNING.strings[string]))
    beats = Beats.steady(tempo, bar_count, per_bar=per_bar)
    notes = Notes(*np.transpose(rows)).sort_rows()
    return Track("synthetic", bar_count * per_bar * 60 / tempo, notes, beats)


def _add_triplets(rng: Generator, strokes: Iterator[Stroke]) -> Iterator[Stroke]:
    """Insert the middle note of a triplet into some pairs of swung eighths."""
    probability = rng.uniform(0.1, 1)
    for (step, length, pitches), following in pairwise(strokes):
        if step % 4 == 0 and following[0] == step + 2 and rng.random() < probability:
            yield step, length / 2, pitches
            yield step + 1, length / 2, [pitches[-1] + 2] if len(pitches) == 1 else following[2]
        else:
            yield step, length, pitches


def _sample_chords(rng: Generator, bar_count: int, bar_length: int) -> Array:
    """Return the scale degree of the chord at each sixteenth."""
    hold_probability, split_probability = rng.choice([0, 0, 0.5, 0.9]), rng.choice([0, 0, 0.15, 0.4])
    degree, chords = rng.choice([0, 0, 5, 1]), []
    for half_bar in range(2 * bar_count):
        probability = (1 - hold_probability / 3, split_probability, 1 - hold_probability, split_probability)
        if half_bar and rng.random() < probability[half_bar % 4] and (bar_length == 16 or half_bar % 2 == 0):
            degree = (degree + rng.choice([3, 3, 3, 4, 4, 1, 1, 5, 6, 2])) % 7
        chords += [degree] * (bar_length // 2)
    return np.array(chords)


def _sample_rhythm(rng: Generator, levels: Array, probabilities: Array, syncopation: float, unit: int) -> Array:
    """Return rows of an onset's step, and the step that it anticipates or else the same step."""
    is_onset, rows = rng.random(len(levels)) < probabilities[levels], []
    for step in np.flatnonzero(is_onset):
        # A lone sixteenth is rare: it leads to the next note.
        if levels[step] == 4 and not is_onset[(step + 1) % len(levels)] and rng.random() < 0.7:
            continue
        shift = 2 if unit == 2 or (levels[step] < 2 and rng.random() < 0.5) else 1
        shift *= rng.random() < syncopation * (0.7, 1.2, 0.8, 0.6 * (unit == 1), 0)[levels[step]]
        rows = [row for row in rows if row[0] < step - shift] + [(step - shift, step)]
    return np.array(rows or [(0, 0)])


def _get_pitch(degree: int) -> int:
    return int(12 * (degree // 7) + MAJOR_SCALE[degree % 7])


def _compose_melody(
    rng: Generator, levels: Array, chords: Array, bar_count: int, has_sixteenths: bool
) -> Iterator[Stroke]:
    bar_length, density, syncopation = len(levels), rng.uniform(0.35, 0.95), rng.uniform(0, 0.6)
    chord_weight, repeat_probability, legato = rng.uniform(0.3, 2.5), rng.uniform(0, 0.6), rng.uniform(0.6, 1.1)
    rest_probability, grace_probability, key = rng.uniform(0.4, 1), rng.uniform(0, 0.15), rng.integers(24, 36)
    degrees = np.arange(3, 20)
    interval_weights = np.append([rng.uniform(0.05, 0.8), 1], rng.uniform(0.3, 0.7) ** np.arange(1, len(degrees)))
    scale_weights = np.where(np.isin(degrees % 7, (3, 6)), rng.uniform(0.1, 1), 1)
    start_weights = np.array([4, 2.5, 2.5, 1.2, 1, 1.5, 1.5, 1]) * rng.gamma(2, size=8)
    end_weights = np.array([6, 1, 1.2, 0.6, 2.5, 0.4, 0.8, 0.4]) * rng.gamma(3, size=8)

    def sample_step(weights: Array) -> int:
        weights = weights if bar_length == 16 else weights[[0, 1, 2, 3, 6, 7]]
        return 2 * int(rng.choice(len(weights), p=weights / weights.sum()))

    events: list[tuple[int, int, bool]] = []  # (step, anticipated step, whether it ends a phrase)
    bar, phrase = 0, None
    while bar < bar_count:
        if phrase is None or rng.random() > repeat_probability:
            phrase_bars = int(rng.choice([1, 2, 2, 2, 4]))
            start, end = sample_step(start_weights), sample_step(end_weights) + (phrase_bars - 1) * bar_length
            if start >= bar_length - 6 and rng.random() < 0.8:
                start -= bar_length  # A pickup.
            if end < start + 4:
                end += bar_length
            local = np.clip(density + rng.normal(0, 0.15), 0.15, 1)
            sixteenths = local**2 * rng.uniform(0.2, 1) * has_sixteenths
            probabilities = np.array([local**0.25, local**0.5, local**0.7, local**1.3, sixteenths])
            rhythm_bars = 1 if rng.random() < repeat_probability else 6
            rhythm = _sample_rhythm(rng, np.tile(levels, rhythm_bars), probabilities, syncopation, 2 - has_sixteenths)
            rhythm = np.vstack([rhythm + bar_length * offset for offset in range(-1, 5, rhythm_bars)])
            last = end - (rng.random() < syncopation and end % 4 == 0) * rng.choice([2, 2 - has_sixteenths])
            if rng.random() > rest_probability:
                end = last = start + phrase_bars * bar_length - 2
            inner = [(step, target, False) for step, target in rhythm if start < step < last]
            phrase = [(start, start, False), *inner, (last, end, True)]
        for step, target, is_last in phrase:
            if step + bar * bar_length > (events[-1][0] if events else -1 - 6 * (rng.random() < 0.5)):
                events.append((step + bar * bar_length, target + bar * bar_length, is_last))
        bar += phrase_bars

    degree, double_stop_probability = 10, rng.choice([0, 0, 0.05, 0.3])
    gaps = np.diff([event[0] for event in events], append=events[-1][0] + 8)
    for (step, target, is_last), gap in zip(events, gaps, strict=True):
        if step >= bar_count * bar_length:
            break
        stress = (1, 0.7, 0.5, 0.25, 0.15)[levels[target % bar_length]] + 0.5 * (gap > 3)
        is_chord_tone = np.isin((degrees - chords[max(target, 0)]) % 7, (0, 2, 4))
        weights = (
            interval_weights[abs(degrees - degree)] * scale_weights * np.exp(chord_weight * stress * is_chord_tone)
        )
        degree = int(rng.choice(degrees, p=weights / weights.sum()))
        pitches = [
            key + _get_pitch(degree - offset) for offset in (2, 0)[int(rng.random() > double_stop_probability) :]
        ]
        if rng.random() < grace_probability * (1 + stress):
            yield step - 0.4, 0.5, [pitches[-1] - rng.integers(1, 3)]
            step += 0.3
        elif gap <= 2 and rng.random() < grace_probability:
            pitches[-1] -= 1  # A chromatic passing note.
        yield step, min(gap * legato, rng.uniform(1, 10)) if is_last or gap > 4 else gap * legato, pitches


def _compose_accompaniment(
    rng: Generator, levels: Array, chords: Array, bar_count: int, has_sixteenths: bool
) -> Iterator[Stroke]:
    bar_length, density, syncopation = len(levels), rng.uniform(0.2, 1), rng.choice([0, 0.2, 0.5])
    probabilities = np.array([0.96, density**0.4, density**0.5, density, density * rng.random() * has_sixteenths])
    if rng.random() < 0.2:  # Even quarters or eighths, in which only the harmony shows the bars.
        probabilities, syncopation = np.array([1, 1, 1, rng.integers(2), 0]), 0
    texture = rng.choice(["strum", "strum", "bass and chord", "arpeggio", "power chord"])
    pattern_bars, variation, key = rng.choice([1, 1, 2]), rng.uniform(0, 0.6), rng.integers(12)
    legato, partial_probability = rng.choice([rng.uniform(0.3, 1), 1]), rng.choice([0, 0.3, 0.7])
    has_seventh, has_alternating_bass = rng.random(2) < 0.4

    def sample_pattern() -> Array:
        return _sample_rhythm(rng, np.tile(levels, pattern_bars), probabilities, syncopation, 2 - has_sixteenths)

    pattern, events = sample_pattern(), {}
    for bar in range(0, bar_count, pattern_bars):
        events |= dict(((sample_pattern() if rng.random() < variation else pattern) + bar * bar_length).tolist())
    steps, order = sorted(step for step in events if step < bar_count * bar_length), rng.integers(1, 5, bar_length)
    for step, gap in zip(steps, np.diff(steps, append=steps[-1] + 4), strict=True):
        degree, level = chords[events[step]], levels[events[step] % bar_length]
        intervals = (0, 4, 6 if has_seventh else 7, 9, 11)
        root = 28 + (key + _get_pitch(degree)) % 12
        pitches = [root + _get_pitch(degree + interval) - _get_pitch(degree) for interval in intervals]
        bass, length = pitches[int(level == 1 and has_alternating_bass)], min(gap, 12) * legato
        if texture == "arpeggio":
            pitches, length = [bass if level < 1 + has_alternating_bass else pitches[order[step % bar_length]]], 2 * gap
        elif texture == "bass and chord":
            pitches = [bass, *pitches[2:] * int(rng.random() < partial_probability)] if level < 2 else pitches[2:]
        elif texture == "power chord":
            pitches = pitches[: rng.integers(1, 4)] if level and partial_probability else pitches[:3]
        elif rng.random() < partial_probability * (0.2, 0.4, 0.7, 1.2, 1.4)[level]:
            pitches = pitches[rng.integers(4) :][: rng.integers(1, 5)]
        if gap <= 2 and chords[step + gap] != degree and rng.random() < partial_probability / 2:
            pitches = [38, 43, 47][: rng.integers(1, 4)]  # Open strings, while the hand moves.
        yield step, length, pitches
