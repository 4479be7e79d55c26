"""From notes and their techniques to plucks: the force, damping and pitch curve of each excitation of a string."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from guitarbench.music.columns import Array
from guitarbench.music.fretboard import Tuning
from guitarbench.music.notes import Contours, Notes, Technique
from guitarbench.synthesis.filters import draw_log_uniform
from guitarbench.synthesis.guitar import Guitar

MAX_RING_SECONDS = 12.0
CURVE_STEP = 0.005  # Seconds between the points of a pitch curve.
MAX_LEGATO_GAP = 0.03  # Seconds.
LEGATO_SLIDE_FRACTION = 0.7  # The destination of the other slides is plucked again.
FORCE_BY_TECHNIQUE = {Technique.HAMMER_ON: 0.6, Technique.PALM_MUTE: 0.8, Technique.HARMONIC: 0.55, Technique.DEAD: 0.7}


@dataclass
class Pluck:
    """`fret` and `pitch` describe the vibrating length, of which a harmonic keeps every `partial`-th partial."""

    onset: float
    duration: float
    string: int
    fret: int
    pitch: int
    force: float
    technique: Technique = Technique(0)  # noqa: RUF009
    max_duration: float = MAX_RING_SECONDS  # Until the string is plucked again.
    partial: int = 1
    bend: float = 0  # The written semitones of a bend; 0 for a random amount.
    curve: Array | None = None  # Semitones from `pitch` at each CURVE_STEP.


def plan_plucks(
    notes: Notes, tuning: Tuning, contours: Contours | None, guitar: Guitar, random: Generator
) -> list[Pluck]:
    notes, roughness = notes.sort_rows(), guitar.roughness
    # The notes of a chord share most of their loudness.
    chord_index = np.cumsum(np.diff(notes.onset, prepend=-1) > 0.06)
    forces = random.lognormal(0, 0.15 + 0.3 * roughness * random.uniform(0.4, 1.2), (2, len(notes) + 1))
    columns = (
        notes.onset,
        np.minimum(notes.offset - notes.onset, MAX_RING_SECONDS),
        notes.string,
        notes.fret + tuning.capo,
        tuning.get_pitch(notes.string, notes.fret),
        forces[0, chord_index] * forces[1, 1:] * guitar.gain[notes.string],
        np.zeros(len(notes), int) if notes.technique is None else notes.technique,
        notes.get_next_onsets_on_string() - notes.onset,
        notes.get_harmonic_intervals(),
        np.zeros(len(notes)) if notes.bend is None else notes.bend,
    )
    times = np.arange(0, notes.offset.max(initial=0), CURVE_STEP)
    measured_pitch = contours.sample_pitch(times, len(tuning)) if contours else None
    plucks: list[Pluck] = []
    successors: dict[int, Pluck] = {}
    # In reverse, so that a slide knows its destination.
    for *values, flags, max_duration, interval, bend in reversed(
        list(zip(*(c.tolist() for c in columns), strict=True))
    ):
        pluck = Pluck(*values)
        pluck.technique, pluck.max_duration, pluck.bend = Technique(flags), max_duration, bend
        for technique, factor in FORCE_BY_TECHNIQUE.items():
            pluck.force *= factor if technique in pluck.technique else 1
        if interval:
            _set_harmonic(pluck, interval, tuning.capo)
        if measured_pitch is None:
            pluck.curve = _draw_curve(pluck, random)
        else:
            curve = measured_pitch[round(pluck.onset / CURVE_STEP) :][: int(pluck.duration / CURVE_STEP), pluck.string]
            curve = np.where(np.abs(curve - pluck.pitch) < 1.5, curve - pluck.pitch, 0)
            # Small deviations are measurement noise, and would blur the partials.
            pluck.curve = curve if (np.abs(curve[4:-4]) > 0.25).sum() > 8 else None
        if Technique.SLIDE in pluck.technique:
            _add_slide(pluck, successors.get(pluck.string), random)
        successors[pluck.string] = pluck
        plucks.append(pluck)
    plucks = [pluck for pluck in reversed(plucks) if pluck.force]
    return plucks + (_draw_accidents(plucks, tuning, random) if roughness else [])


def _set_harmonic(pluck: Pluck, interval: int, capo: int) -> None:
    """Make `pluck` a natural harmonic if a partial of the open string has its pitch, and else an artificial one."""
    for fret in (capo, pluck.fret):
        semitones = pluck.fret - fret + interval
        partial = max(1, round(2 ** (semitones / 12)))
        if abs(12 * np.log2(partial) - semitones) < 0.4:
            pluck.pitch, pluck.fret, pluck.partial = pluck.pitch - pluck.fret + fret, fret, partial
            return
    pluck.pitch += interval


def _get_curve_times(duration: float) -> Array:
    return np.arange(1 + int(duration / CURVE_STEP)) * CURVE_STEP


def _get_ramp(times: Array, start: float, duration: float) -> Array:
    return 0.5 - 0.5 * np.cos(np.pi * ((times - start) / duration).clip(0, 1))


def _draw_curve(pluck: Pluck, random: Generator) -> Array | None:
    if not pluck.technique & (Technique.BEND | Technique.VIBRATO):
        return None
    times, duration = _get_curve_times(pluck.duration), max(pluck.duration, 0.05)
    curve = np.zeros(len(times))
    if Technique.BEND in pluck.technique:
        start = random.uniform(0, min(0.3 * duration, 0.4))
        rise = min(draw_log_uniform(random, 0.08, 0.7), random.uniform(0.3, 0.8) * duration)
        curve += _get_ramp(times, start, rise)
        if random.random() < 0.4:
            curve -= _get_ramp(times, random.uniform(start + rise, max(start + rise, duration - rise / 2)), rise)
        curve *= pluck.bend or random.choice((0.6, 1, 1, 1, 2, 2, 2, 2.6)) * random.uniform(0.8, 1.1)
    if Technique.VIBRATO in pluck.technique:
        start = random.uniform(0, min(0.25 * duration, 0.4))
        rate, depth = random.uniform(3.5, 7.5), draw_log_uniform(random, 0.15, 1.0)
        drift = np.interp(times, np.linspace(0, duration, 4), random.lognormal(0, 0.12, 4))
        phase = 2 * np.pi * rate * CURVE_STEP * np.cumsum(drift * (times > start))
        curve += depth * drift**2 * (0.5 - 0.5 * np.cos(phase))
    return curve


def _add_slide(pluck: Pluck, successor: Pluck | None, random: Generator) -> None:
    """Glide fret by fret to `successor` if it follows at once, and else away from the note as it ends."""
    if successor and (pluck.max_duration > pluck.duration + MAX_LEGATO_GAP or successor.pitch == pluck.pitch):
        successor = None
    if successor:
        distance = successor.pitch - pluck.pitch
    else:
        distance = int(random.integers(2, 8)) if pluck.fret < 3 or random.random() < 0.4 else -min(7, pluck.fret - 1)
    times = _get_curve_times(pluck.duration)
    glide = min(abs(distance) * draw_log_uniform(random, 0.01, 0.06), 0.7 * pluck.duration) + CURVE_STEP
    progress = ((times - pluck.duration + glide) / glide).clip(0, 1) * distance
    # The pitch changes mostly at the frets, and reaches the last one when the note ends.
    curve = np.trunc(progress) + 0.25 * random.random() * np.fmod(progress, 1)
    if pluck.curve is not None:
        curve += np.interp(np.arange(len(times)), np.arange(len(pluck.curve)), pluck.curve)
    if successor and successor.partial == 1 and random.random() < LEGATO_SLIDE_FRACTION:
        tail = np.zeros(1) if successor.curve is None else successor.curve
        curve = np.append(curve, distance + tail)
        pluck.duration = min(MAX_RING_SECONDS, pluck.max_duration + successor.duration)
        pluck.max_duration += successor.max_duration
        successor.force = 0
    pluck.curve = curve


def _draw_accidents(plucks: list[Pluck], tuning: Tuning, random: Generator) -> list[Pluck]:
    """Return what no one writes down: open strings that ring faintly, and the thud of a fretted or released string."""
    accidents, (ring_fraction, thud_fraction) = [], random.random(2) ** 2 * (0.3, 0.5)
    for pluck in plucks:
        end = pluck.onset + pluck.duration
        if random.random() < ring_fraction:
            string = pluck.string if random.random() < 0.3 else int(random.integers(len(tuning)))
            onset = end if string == pluck.string or random.random() < 0.3 else pluck.onset
            force, pitch = pluck.force * 10 ** random.uniform(-2.5, -1.4), int(tuning.open_pitches[string])
            accidents.append(Pluck(onset, random.uniform(0.1, 1), string, 0, pitch, force, Technique.HAMMER_ON))
        if random.random() < thud_fraction:
            force = pluck.force * 10 ** random.uniform(-2, -1)
            onset = (
                end + random.uniform(-0.02, 0.1) if random.random() < 0.6 else pluck.onset - random.uniform(0.03, 0.15)
            )
            accidents.append(Pluck(onset, 0.06, pluck.string, pluck.fret, pluck.pitch, force, Technique.DEAD))
    return accidents
