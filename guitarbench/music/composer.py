"""Playable guitar parts, generated in six styles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from guitarbench.music.beats import Beats
from guitarbench.music.fretboard import STANDARD_TUNING
from guitarbench.music.notes import Notes
from guitarbench.music.track import Track

MAJOR_SCALE = (0, 2, 4, 5, 7, 9, 11)
PROGRESSIONS = ((0, 3, 4, 0), (0, 4, 5, 3), (1, 4, 0, 5), (5, 3, 0, 4), (0, 5, 1, 4), (0, 0, 3, 4))
HAND_SPAN = 4  # Frets.
ROWS_PER_BAR = 16
OPEN = STANDARD_TUNING.strings

Grip = list[tuple[int, int]]  # (string, fret), from the lowest string.
# (first sixteenth, length in sixteenths, positions in picking order)
Stroke = tuple[int, int, Grip]


@dataclass(frozen=True)
class Bar:
    """What the hand can reach in one bar: the chord's grip, and the scale's notes in order of pitch."""

    grip: Grip
    scale: Grip
    random: Generator

    def sample_rhythm(self, *lengths: int) -> Iterator[tuple[int, int]]:
        row = 0
        while row < ROWS_PER_BAR:
            length = min(int(self.random.choice(lengths)), ROWS_PER_BAR - row)
            if self.random.random() > 0.1:
                yield row, length
            row += length


def _compose_strumming(bar: Bar) -> Iterator[Stroke]:
    for row, length in bar.sample_rhythm(2, 2, 4, 4, 6):
        yield row, length, bar.grip if row % 4 == 0 else bar.grip[:-5:-1]


def _compose_arpeggio(bar: Bar) -> Iterator[Stroke]:
    for row, _ in bar.sample_rhythm(2):
        yield row, min(8, ROWS_PER_BAR - row), [bar.grip[bar.random.integers(len(bar.grip)) if row % 8 else 0]]


def _compose_melody(bar: Bar) -> Iterator[Stroke]:
    index = int(bar.random.integers(len(bar.scale)))
    for row, length in bar.sample_rhythm(1, 2, 2, 3, 4):
        index = int(np.clip(index + bar.random.choice((-2, -1, -1, 1, 1, 2)), 0, len(bar.scale) - 1))
        yield row, length, [bar.scale[index]]


def _compose_riff(bar: Bar) -> Iterator[Stroke]:
    for row, length in bar.sample_rhythm(2, 2, 3):
        yield row, length, bar.grip[:3] if bar.random.random() < 0.5 else [bar.scale[bar.random.integers(5)]]


def _compose_chops(bar: Bar) -> Iterator[Stroke]:
    for row, length in bar.sample_rhythm(2, 3, 4):
        yield row, length - 1, bar.grip[-int(bar.random.integers(2, 5)) :]


def _compose_bass_and_chord(bar: Bar) -> Iterator[Stroke]:
    for row in range(0, ROWS_PER_BAR, 8):
        yield row, 7, [bar.grip[row // 8]]
        yield row + int(bar.random.choice((2, 4))), 3, bar.grip[2:5]


@dataclass(frozen=True)
class Style:
    """`figure` fills most bars. `positions` are the frets from which the first finger's is drawn."""

    name: str
    figure: Callable[[Bar], Iterator[Stroke]]
    positions: tuple[int, ...]
    tempos: tuple[int, int]


STYLES = (
    Style("strumming", _compose_strumming, (1, 1, 2, 5), (80, 130)),
    Style("fingerpicking", _compose_arpeggio, (1, 1, 2, 5, 7), (70, 120)),
    Style("lead", _compose_melody, (1, 2, 5, 5, 7, 9), (80, 130)),
    Style("riffs", _compose_riff, (1, 2, 5, 7), (100, 150)),
    Style("funk", _compose_chops, (2, 5, 5, 7, 9), (90, 120)),
    Style("bossa", _compose_bass_and_chord, (1, 2, 5, 7), (100, 150)),
)


def compose_track(track_id: str, style: Style, *, bars: int, seed: int) -> Track:
    """Compose a part in 4/4 and standard tuning: one note a string at a time, all within the reach of one hand."""
    random = np.random.default_rng(seed)
    tempo, key = int(random.integers(*style.tempos)), int(random.integers(12))
    progression = PROGRESSIONS[random.integers(len(PROGRESSIONS))]
    sixteenth, duration = 15 / tempo, round(bars * 240 / tempo, 3)
    rows = []
    for number in range(bars):
        if number % 2 == 0:
            position = int(random.choice(style.positions))
        figure = style.figure if random.random() < 0.7 else STYLES[random.integers(len(STYLES))].figure
        bar = _create_bar(key, progression[number % len(progression)], position, random)
        bar_end = (number + 1) * ROWS_PER_BAR * sixteenth
        for row, length, grip in figure(bar):
            start = (number * ROWS_PER_BAR + row) * sixteenth
            delay, sweep = random.uniform(0, 0.015), random.uniform(0.002, 0.007)
            end = min(start + length * sixteenth * random.uniform(0.85, 1), bar_end, duration)
            rows += [(start + delay + order * sweep, end, *note) for order, note in enumerate(grip)]
    notes = _truncate_overlaps(Notes(*np.array(rows).T).sort_rows())
    return Track(track_id, duration, notes, Beats.steady(tempo, bars), attributes={"style": style.name}, tempo=tempo)


def _create_bar(key: int, degree: int, position: int, random: Generator) -> Bar:
    frets = range(0 if position == 1 else position, position + HAND_SPAN)
    scale = [(key + step) % 12 for step in MAJOR_SCALE]
    chord = {scale[(degree + third) % len(scale)] for third in (0, 2, 4)}
    positions = [(string, fret) for string in range(len(OPEN)) for fret in frets]
    in_chord = {string: fret for string, fret in reversed(positions) if (OPEN[string] + fret) % 12 in chord}
    grip = sorted(in_chord.items())
    # Start the grip at the root where one of the bass strings has it.
    root = next((index for index, note in enumerate(grip[:2]) if (OPEN[note[0]] + note[1]) % 12 == scale[degree]), 0)
    by_pitch = {
        OPEN[string] + fret: (string, fret) for string, fret in positions if (OPEN[string] + fret) % 12 in scale
    }
    return Bar(grip[root:], [by_pitch[pitch] for pitch in sorted(by_pitch)], random)


def _truncate_overlaps(notes: Notes) -> Notes:
    notes = replace(notes, offset=np.minimum(notes.offset, notes.get_next_onsets_on_string()))
    return notes[notes.offset > notes.onset]
