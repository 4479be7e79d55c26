"""Random training excerpts: rendered labels and phrases, re-recorded training audio, and sounds with no guitar."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from guitarbench.features.waveform import fit_length
from guitarbench.music.columns import Array
from guitarbench.music.frames import SAMPLE_RATE
from guitarbench.music.fretboard import STANDARD_TUNING, Tuning
from guitarbench.music.notes import Contours, Notes
from guitarbench.music.track import Track
from guitarbench.synthesis.filters import convolve, draw_equalizer, gains_to_response, normalize_peak
from guitarbench.synthesis.interference import draw_distractor, draw_noise, simulate_channel
from guitarbench.synthesis.phrases import MAX_FRET, add_techniques, draw_phrase
from guitarbench.synthesis.room import simulate_amplifier
from guitarbench.synthesis.samples import SampleLibrary
from guitarbench.synthesis.synthesizer import synthesize

EXCERPT_SECONDS = 12
EXCERPT_LENGTH = EXCERPT_SECONDS * SAMPLE_RATE
SOURCE_PROBABILITIES = {"recording": 0.2, "labels": 0.3, "phrase": 0.43, "distractor": 0.07}
RECORDED_GUITAR_FRACTION = 0.35  # Of rendered labels: these have the strings of the training recordings.
CHANNEL_FRACTION = 0.55
OVERLAY_FRACTION = 0.2  # Of recordings: these are mixed with a second one, which makes new chords of real notes.
RESAMPLING_UP = 200  # Speed changes are multiples of its reciprocal.
MAX_ATTENUATION_DB = 15  # A part of a recording may be far below its peak.


@dataclass(frozen=True)
class ExcerptSource:
    """`draw_track` returns a random track in `tuning`, and `draw_recording` one with its waveform and sample rate."""

    tuning: Tuning
    draw_track: Callable[[Generator], Track]
    draw_recording: Callable[[Generator], tuple[Track, Array, int]] | None
    inharmonicity: Array | None
    library: SampleLibrary | None

    def draw_excerpt(self, random: Generator) -> tuple[Notes, Array]:
        """Return the notes and the waveform of EXCERPT_SECONDS."""
        source = random.choice(list(SOURCE_PROBABILITIES), p=list(SOURCE_PROBABILITIES.values()))
        if source == "distractor":
            notes = replace(Notes(*np.zeros((4, 0))), technique=np.zeros(0))
            signal = draw_distractor(random, EXCERPT_LENGTH)
            signal += draw_noise(random, EXCERPT_LENGTH) * 10 ** random.uniform(-4, -1)
        elif source == "recording" and self.draw_recording:
            notes, signal = self._alter_recording(*self.draw_recording(random), random)
            if random.random() < OVERLAY_FRACTION:
                other_notes, other_signal = self._alter_recording(*self.draw_recording(random), random)
                notes = Notes.concatenate([notes, other_notes]).sort_rows()
                signal = normalize_peak(signal) + normalize_peak(other_signal) * random.uniform(0.4, 1)
            signal = convolve(signal, gains_to_response(draw_equalizer(random, 3)))
        else:
            notes, signal = self._render_notes(random, source == "phrase" and self.tuning == STANDARD_TUNING)
        if random.random() < CHANNEL_FRACTION:
            signal = simulate_channel(signal, random, self.library)
        return notes, (normalize_peak(signal) * 10 ** (-MAX_ATTENUATION_DB * random.random() ** 2 / 20)).astype("f4")

    def _render_notes(self, random: Generator, is_phrase: bool) -> tuple[Notes, Array]:
        contours, inharmonicity = None, None
        if is_phrase:
            notes = draw_phrase(random, EXCERPT_SECONDS)
        else:
            track, speed = self.draw_track(random), random.lognormal(-0.05, 0.15)
            start = random.uniform(-0.5, max(0, track.duration - EXCERPT_SECONDS * speed))
            notes, contours = _crop_labels(track, start, speed)
            notes = notes[(notes.onset >= 0) & (notes.fret <= MAX_FRET)]
            if random.random() < RECORDED_GUITAR_FRACTION:
                inharmonicity = self.inharmonicity
            else:
                notes, contours = replace(notes, fret=notes.fret + _draw_transposition(notes, 3, random)), None
        if contours is None and notes.technique is None:
            notes = add_techniques(notes, random)
        return notes, synthesize(
            notes,
            EXCERPT_SECONDS,
            tuning=self.tuning,
            seed=int(random.integers(1 << 62)),
            roughness=random.uniform(0.4, 1.1),
            contours=contours,
            stiffness=inharmonicity,
            guitar="any" if inharmonicity is None else "steel",
            samples=self.library,
        )

    def _alter_recording(
        self, track: Track, waveform: Array, sample_rate: int, random: Generator
    ) -> tuple[Notes, Array]:
        from scipy.signal import resample_poly

        start = int(random.integers(max(1, len(waveform) - EXCERPT_SECONDS * sample_rate)))
        shift = _draw_transposition(_crop_labels(track, start / sample_rate, 1.2)[0], 3, random)
        down = round(RESAMPLING_UP * sample_rate / SAMPLE_RATE * 2 ** ((shift + random.normal(0, 0.06)) / 12))
        notes = _crop_labels(track, start / sample_rate, down / RESAMPLING_UP * SAMPLE_RATE / sample_rate)[0]
        signal = resample_poly(waveform[start : start + EXCERPT_LENGTH * down // RESAMPLING_UP], RESAMPLING_UP, down)
        signal = fit_length(signal, EXCERPT_LENGTH)
        if random.random() < 0.15:
            signal = simulate_amplifier(signal, random, self.library)
        return replace(notes, fret=notes.fret + shift), signal


def _crop_labels(track: Track, start: float, speed: float) -> tuple[Notes, Contours | None]:
    notes, contours = track.notes, track.contours
    notes = replace(notes, onset=(notes.onset - start) / speed, offset=(notes.offset - start) / speed)
    if contours:
        contours = replace(contours, time=(contours.time - start) / speed)
        contours = contours[(contours.time > -1) & (contours.time < EXCERPT_SECONDS + 1)]
    return notes[(notes.offset > 0) & (notes.onset < EXCERPT_SECONDS)], contours


def _draw_transposition(notes: Notes, max_frets: int, random: Generator) -> int:
    """Return a number of frets that keeps every note on the neck."""
    shift = int(random.integers(-max_frets, max_frets + 1))
    return shift if ((notes.fret + shift >= 0) & (notes.fret + shift <= MAX_FRET)).all() else 0
