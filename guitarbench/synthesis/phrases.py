"""Random training music in standard tuning: lines, chords, isolated notes, and techniques for any notes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from guitarbench.music.columns import Array
from guitarbench.music.fretboard import STANDARD_TUNING
from guitarbench.music.notes import Notes, Technique
from guitarbench.synthesis.filters import draw_log_uniform

OPEN_PITCHES = STANDARD_TUNING.strings
STRING_COUNT = len(OPEN_PITCHES)
MAX_FRET = 24
SCALES = ((0, 2, 4, 5, 7, 9, 11), (0, 3, 5, 7, 10), (0, 3, 5, 6, 7, 10), tuple(range(12)))
CHORDS = ((0, 4, 7), (0, 4, 7), (0, 3, 7), (0, 3, 7), (0, 4, 7, 10), (0, 3, 7, 10), (0, 4, 7, 11), (0, 2, 7), (0, 7))
# Intervals that are added on the next higher strings: single notes, double stops, octaves and power chords.
DOUBLINGS = ((), (), (), (), (), (), (3,), (4,), (5,), (7,), (7, 12), (None, 12), (None, 9))
HARMONIC_FRETS = (12, 12, 12, 7, 7, 7, 5, 5, 4, 9)

Row = tuple[float, float, int, int]  # Onset, offset, string and fret.


def draw_phrase(random: Generator, duration: float) -> Notes:
    draw_rows = (_draw_line, _draw_chords, _draw_isolated_notes)[random.choice(3, p=(0.5, 0.35, 0.15))]
    rows = []
    for row in draw_rows(random, random.uniform(0, 1)):
        if row[0] > duration:
            break
        if row[2] < STRING_COUNT and 0 <= row[3] <= MAX_FRET:
            rows.append(row)
    return _truncate_overlaps(Notes(*np.reshape(rows, (-1, 4)).T).sort_rows())


def _draw_position(random: Generator) -> int:
    return 0 if random.random() < 0.25 else int(min(random.gamma(2.5, 2.6), 20))


def _draw_line(random: Generator, time: float) -> Iterator[Row]:
    """Yield scale runs, leaps and repeated notes around one hand position at a time."""
    scale = (np.array(SCALES[random.integers(len(SCALES))]) + random.integers(12)) % 12
    step_seconds, position = draw_log_uniform(random, 0.09, 0.5), _draw_position(random)
    repeat_fraction, leap_fraction = random.random(2) ** 2 * 0.6
    legato = random.choice((1, 1, random.uniform(0.4, 1), 3))
    while True:
        frets = [*range(position, position + 4 + (random.random() < 0.5)), *[0] * (position and random.random() < 0.1)]
        cells = [(string, fret) for string in range(STRING_COUNT) for fret in sorted(frets)]
        cells = [(string, fret) for string, fret in cells if (OPEN_PITCHES[string] + fret) % 12 in scale]
        index, direction = int(random.integers(len(cells))), random.choice((-1, 1))
        doubling = DOUBLINGS[random.integers(len(DOUBLINGS))]
        for _ in range(random.integers(4, 20)):
            if random.random() > repeat_fraction:
                direction *= -1 if random.random() < 0.25 or not 0 <= index + direction < len(cells) else 1
                distance = random.integers(2, 7) if random.random() < leap_fraction else 1
                index = int(np.clip(index + direction * distance, 0, len(cells) - 1))
            (string, fret), seconds = cells[index], step_seconds * random.choice((1, 1, 1, 1, 2, 2, 3, 4))
            seconds *= random.lognormal(0, 0.06)
            end = time + seconds * min(legato, legato * random.uniform(0.85, 1.15))
            yield time, end, string, fret
            for other, interval in enumerate(doubling, string + 1):
                if interval is not None and other < STRING_COUNT:
                    other_fret = OPEN_PITCHES[string] + fret + interval - OPEN_PITCHES[other]
                    yield time + random.uniform(0, 0.008) * (other - string), end, other, other_fret
            time += seconds
        time += random.exponential(0.8) * (random.random() < 0.4)
        position = (
            _draw_position(random) if random.random() < 0.2 else int(np.clip(position + random.integers(-2, 3), 0, 20))
        )


def _draw_chords(random: Generator, time: float) -> Iterator[Row]:
    """Yield strummed, plucked and arpeggiated chords."""
    step_seconds, position = draw_log_uniform(random, 0.14, 1.2), _draw_position(random) * (random.random() < 0.75)
    sweep_seconds, legato = draw_log_uniform(random, 0.002, 0.025), random.choice((1, 1, random.uniform(0.4, 1)))
    arpeggio_fraction, partial_fraction = random.choice((0, 0, 0.5, 1)), random.choice((0, 0.5, 1))
    while True:
        tones = (np.array(CHORDS[random.integers(len(CHORDS))]) + random.integers(12)) % 12
        frets = [*[0] * (random.random() < 0.1), *range(position, position + 4)]
        grip = [
            (string, matches[0 if random.random() < 0.8 else -1])
            for string in range(random.integers(3), STRING_COUNT - random.choice((0, 0, 1)))
            if (matches := [fret for fret in frets if (OPEN_PITCHES[string] + fret) % 12 in tones])
        ]
        is_arpeggio = random.random() < arpeggio_fraction
        lengths = min(step_seconds, 0.5 if is_arpeggio else 9) * random.choice((1, 1, 1, 2), random.integers(1, 9))
        chord_end = time + lengths.sum()
        for stroke_index, seconds in enumerate(lengths.tolist() if grip else ()):
            count = random.choice((1, 1, 1, 2)) if is_arpeggio else len(grip)
            if not is_arpeggio and random.random() < partial_fraction:
                count = random.integers(2, 5)
            cells = [grip[index] for index in sorted(random.permutation(len(grip))[:count])]
            sweep = sweep_seconds * random.lognormal(0, 0.3)
            for order, (string, fret) in enumerate(cells[:: -1 if stroke_index % 2 and random.random() < 0.6 else 1]):
                end = chord_end if is_arpeggio or legato == 1 else time + seconds * legato
                yield time + order * sweep, end - random.uniform(0, 0.03), string, fret
            time += seconds
        time += random.exponential(0.5) * (random.random() < 0.2) + random.uniform(0, 0.05)
        position = (
            _draw_position(random)
            if random.random() < 0.15
            else int(np.clip(position + random.integers(-2, 3) * (position > 0), 0, 15))
        )


def _draw_isolated_notes(random: Generator, time: float) -> Iterator[Row]:
    """Yield notes anywhere on the neck, or fret by fret up one string, where the hand position tells nothing."""
    step_seconds, is_chromatic = draw_log_uniform(random, 0.4, 3), random.random() < 0.35
    string, fret = int(random.integers(STRING_COUNT)), int(random.integers(18))
    while True:
        yield time, time + step_seconds * random.uniform(0.5, 1), string, fret
        time += step_seconds * random.uniform(1, 1.2)
        if is_chromatic:
            fret = (fret + 1) % (MAX_FRET + 1)
        else:
            string, fret = int(random.integers(STRING_COUNT)), max(0, int(random.integers(-3, 23)))


def _truncate_overlaps(notes: Notes) -> Notes:
    notes = replace(notes, offset=np.minimum(notes.offset, notes.get_next_onsets_on_string()))
    return notes[notes.offset > notes.onset + 0.03]


def add_techniques(notes: Notes, random: Generator) -> Notes:
    """Return `notes` with random techniques where they are playable. A slide may gain its destination note."""
    notes = notes.sort_rows()
    onset, offset, string, fret = (getattr(notes, name).copy() for name in ("onset", "offset", "string", "fret"))
    duration, count = offset - onset, len(notes)
    stroke = np.cumsum(np.diff(onset, prepend=-1) > 0.05) - 1
    stroke_size = np.bincount(stroke)[stroke] if count else stroke
    overlap_count = ((onset[:, None] < offset - 0.06) & (offset[:, None] > onset + 0.06)).sum(1)
    technique = np.zeros(count, np.uint16)

    def draw_flags(flag: Technique, is_playable: Array, max_fraction: float) -> Array:
        fraction = max_fraction * random.random() * (random.random() < 0.55)
        is_selected = is_playable & (technique == 0) & (random.random(count) < fraction)[stroke]
        technique[is_selected] = flag
        return is_selected

    is_fretted, is_alone = (fret > 0) & (stroke_size < 3), overlap_count < 3
    draw_flags(Technique.BEND, is_fretted & is_alone & (duration > 0.18), 0.35)
    draw_flags(Technique.VIBRATO, is_fretted & is_alone & (duration > 0.3), 0.6)
    is_slide = draw_flags(Technique.SLIDE, is_fretted & is_alone & (duration > 0.2), 0.25)
    is_harmonic = draw_flags(Technique.HARMONIC, (stroke_size == 1) & (duration > 0.25), 0.35)
    fret[is_harmonic] = random.choice(HARMONIC_FRETS, count)[is_harmonic]
    fret[is_harmonic & (string > 4) & np.isin(fret, (4, 9))] = 12  # Higher pitches are outside the label space.
    is_dead = draw_flags(Technique.DEAD, duration < 0.6, 0.2)
    offset[is_dead] = np.minimum(offset, onset + 0.1)[is_dead]
    step = np.abs(np.diff(fret, prepend=0))
    follows = (np.diff(string, prepend=-1) == 0) & (onset - np.roll(offset, 1) < 0.02) & (np.roll(technique, 1) == 0)
    draw_flags(Technique.HAMMER_ON, follows & (step > 0) & (step < 5) & (stroke_size == 1), 0.8)
    if random.random() < 0.3:
        is_muted = random.random(count) < random.choice((0.5, 1, 1))
        is_muted = is_muted[stroke // random.integers(1, 12)] & ~is_dead
        technique[is_muted] |= np.uint16(Technique.PALM_MUTE)
        offset[is_muted] = np.minimum(offset, onset + 0.6)[is_muted]

    # The strings of one stroke slide together.
    distance = random.choice((-5, -3, -2, -2, -1, 1, 1, 2, 2, 2, 2, 3, 4, 5, 7), count)[stroke]
    has_destination = is_slide & (random.random(count) < 0.8)[stroke] & (fret + distance > 0) & (fret + distance <= 22)
    arrival = onset + np.maximum(0.09, np.minimum(offset - onset, 1) * random.uniform(0.15, 0.7, count)[stroke])
    rows = np.column_stack([onset, np.where(has_destination, arrival, offset), string, fret, technique])
    destinations = np.column_stack([arrival, offset, string, fret + distance, technique & int(Technique.PALM_MUTE)])
    rows = np.vstack([rows, destinations[has_destination]])
    return replace(Notes(*rows.T[:4]), technique=rows[:, 4]).sort_rows()
