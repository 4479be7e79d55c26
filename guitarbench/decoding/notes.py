"""From a stream of the network's outputs to notes with strings and techniques."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from guitarbench.decoding.attacks import PARTIAL_COUNT, measure_attack, score_attacks
from guitarbench.decoding.profile import GuitarProfile
from guitarbench.decoding.strings import score_strings
from guitarbench.features.inharmonicity import CANDIDATES, fit_partials
from guitarbench.features.partials import BIN_WIDTH_HZ, RANGE_DB
from guitarbench.fingering.model import choose_strings
from guitarbench.labels.note_tracking import Frames, detect_notes
from guitarbench.labels.pitch_rolls import MAX_FRET, MIN_PITCH, PITCH_COUNT, TECHNIQUES
from guitarbench.labels.rules import FRAMES_PER_SECOND
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import STANDARD_TUNING, midi_to_hz
from guitarbench.music.notes import Notes, Technique, find_nearest

# docs/harmonic.md says on which recordings the thresholds and weights were chosen.
ONSET_THRESHOLD, ACTIVATION_THRESHOLD, DEAD_THRESHOLD = 0.55, 0.3, 0.88
TECHNIQUE_THRESHOLDS = np.array([0.65, 0.85, 0.7, 0.35, 0.55, 0.6])  # In the order of TECHNIQUES.
TECHNIQUE_FRAMES = 64
PRESENCE_THRESHOLD, PRESENCE_SECONDS = 3.5, 6.0
# Weights of the evidence for a string; and of the network's while the profile is inferred.
NETWORK_WEIGHT, INHARMONICITY_WEIGHT, ATTACK_WEIGHT, FINGERING_WEIGHT, PROFILE_WEIGHT = 0.5, 2.5, 1.3, 1.3, 0.7
HARMONIC_INTERVALS = {
    12: 12,
    7: 19,
    5: 24,
    4: 28,
}  # A natural harmonic's fret, and its semitones above the open string.
BENDS = np.arange(7) / 2  # Semitones.
DEAD_VELOCITY = 64
DEAD_PITCH = MIN_PITCH + PITCH_COUNT  # Dead notes are detected in one more column.
DEAD_SECONDS, CHORD_SECONDS, MAX_OVERLAP_SECONDS = 0.08, 0.05, 0.08
MIN_MUTE_PROBABILITY = 0.3


class NoteEvidence(NamedTuple):
    """A row for each detected note, in order of onset, with times in seconds."""

    onset: Array
    offset: Array
    pitch: Array
    confidence: Array
    presence_logit: Array
    amplitude: Array
    bend: Array
    string_logits: Array
    technique_probabilities: Array
    fits: Array  # To each inharmonicity of CANDIDATES.
    attack_levels: Array

    def select_rows(self, rows: Array) -> Self:
        return type(self)(*(values[rows] for values in self))


def decode_chunks(
    chunks: Iterable[Frames], fingering: dict[str, Array], *, guitar: GuitarProfile | None = None, shift: int = 0
) -> dict[str, Notes]:
    """Return `notes` in standard tuning. `shift` is the semitones by which the audio was sped up."""
    return {"notes": decode_evidence(collect_evidence(chunks), fingering, guitar and guitar.transpose_strings(shift))}


def extract_fingering(weights: Mapping[str, Array]) -> dict[str, Array]:
    """Return the hand-position model among a network's weights. A buffer's name has `/` in place of `.`."""
    prefix = "fingering."
    return {name[len(prefix) :].replace("/", "."): weights[name] for name in weights if name.startswith(prefix)}


def collect_evidence(chunks: Iterable[Frames]) -> NoteEvidence:
    frame_count = 0

    def append_dead_column(chunk: Frames) -> Frames:
        nonlocal frame_count
        frame_count += len(chunk["dead"])
        return {**chunk, **{name: np.hstack([chunk[name], chunk["dead"]]) for name in ("onset", "activation")}}

    edges = np.cumsum([7, len(STANDARD_TUNING), len(TECHNIQUES), len(CANDIDATES), PARTIAL_COUNT])
    table = bytearray()
    for note in detect_notes(map(append_dead_column, chunks), ONSET_THRESHOLD, ACTIVATION_THRESHOLD):
        row, pitch = np.zeros(edges[-1]), MIN_PITCH + note.column
        row[:5] = note.onset, note.offset, pitch, note.frames["onset"][0, note.column], note.frames["presence"][0, 0]
        if pitch != DEAD_PITCH:
            means = note.compute_mean("strings"), note.compute_mean("techniques", TECHNIQUE_FRAMES)
            power = note.frames["linear_spectrum"]
            spectra = fit_partials(power, pitch).max(1), measure_attack(note.frames["short_spectrum"], pitch)
            row[5:] = np.concatenate([_measure_expression(power, pitch), *means, *spectra])
        table += row.tobytes()
    scalars, *vectors = np.split(np.frombuffer(table).reshape(-1, edges[-1]), edges[:-1], 1)
    # The recording may end just after the centre of its last frame.
    onset, offset = scalars[:, :2].T.clip(0, frame_count - 1) / FRAMES_PER_SECOND
    evidence = NoteEvidence(onset, offset, scalars[:, 2].astype(int), *scalars.T[3:], *vectors)
    order = onset.argsort(kind="stable")
    return evidence.select_rows(order[(offset > onset)[order]])


def _measure_expression(power: Array, pitch: int) -> tuple[float, float]:
    """Return the note's amplitude, and the semitones by which its partials rise while it is audible."""
    magnitudes = np.sqrt(power[:TECHNIQUE_FRAMES, _get_bend_bins(pitch)]).sum(2)
    level = magnitudes.max(1)
    bends = np.sort(BENDS[magnitudes.argmax(1)][level >= 0.1 * level.max()])
    return magnitudes[:4, 0].max() * 10 ** (-RANGE_DB / 20), bends[int(0.85 * len(bends))]


@cache
def _get_bend_bins(pitch: int) -> Array:
    return np.round(midi_to_hz(pitch + BENDS)[:, None] * np.arange(1, 5) / BIN_WIDTH_HZ).astype(int)


def decode_evidence(evidence: NoteEvidence, fingering: dict[str, Array], guitar: GuitarProfile | None) -> Notes:
    # A voice may faintly resemble a guitar, so a note needs one nearby that is clearly a guitar's.
    anchors = evidence.onset[evidence.presence_logit > PRESENCE_THRESHOLD]
    first, last = anchors.searchsorted([evidence.onset - PRESENCE_SECONDS, evidence.onset + PRESENCE_SECONDS])
    evidence = evidence.select_rows(last > first)
    is_dead = evidence.pitch == DEAD_PITCH
    notes = _assign_strings(evidence.select_rows(~is_dead), fingering, guitar)
    return _add_dead_notes(notes, evidence.onset[is_dead & (evidence.confidence > DEAD_THRESHOLD)])


def _assign_strings(evidence: NoteEvidence, fingering: dict[str, Array], guitar: GuitarProfile | None) -> Notes:
    onset, offset, pitch = evidence[:3]
    technique = (evidence.technique_probabilities > TECHNIQUE_THRESHOLDS) @ np.array(TECHNIQUES)
    intervals = pitch[:, None] - STANDARD_TUNING.open_pitches
    node_frets = (intervals[..., None] == list(HARMONIC_INTERVALS.values())) @ np.array(list(HARMONIC_INTERVALS))
    is_harmonic = (technique & Technique.HARMONIC != 0) & node_frets.any(1)
    technique[~is_harmonic] &= ~int(Technique.HARMONIC)
    frets = np.where(is_harmonic[:, None], np.where(node_frets, node_frets, -1), intervals)
    logits = np.where((frets >= 0) & (frets <= MAX_FRET), evidence.string_logits, -np.inf)
    # A palm changes the string's inharmonicity.
    mute_probability = evidence.technique_probabilities[:, TECHNIQUES.index(Technique.PALM_MUTE)]
    fits, constants = evidence.fits * (1 - mute_probability[:, None]), guitar.get_constants() if guitar else None
    scores = NETWORK_WEIGHT * logits
    scores += INHARMONICITY_WEIGHT * score_strings(fits, pitch, PROFILE_WEIGHT * logits, constants)
    # The partials of notes that ring together coincide.
    rows = ~is_harmonic & ((mute_probability > MIN_MUTE_PROBABILITY) | _is_isolated(onset, offset))
    pickups = guitar.pickups if guitar else None
    scores[rows] += ATTACK_WEIGHT * score_attacks(evidence.attack_levels[rows], pitch[rows], scores[rows], pickups)
    string, rows = scores.argmax(1), ~is_harmonic
    string[rows] = choose_strings(
        fingering, onset[rows], offset[rows], pitch[rows], log_likelihoods=scores[rows], prior_weight=FINGERING_WEIGHT
    )
    fret = frets[np.arange(len(string)), string]
    # General MIDI's amplitude is the square of the velocity.
    velocity = np.round(127 * np.sqrt(evidence.amplitude)).clip(1, 127)
    bend = np.where(technique & Technique.BEND, np.maximum(evidence.bend, BENDS[1]), 0)
    notes = Notes(onset, offset, string, fret, technique=technique, velocity=velocity, bend=bend)
    # Of simultaneous notes on one string, the less certain one is an error.
    is_kept = np.ones(len(notes), bool)
    for row in np.flatnonzero(notes.get_next_onsets_on_string() - onset < 1 / FRAMES_PER_SECOND):
        successor = row + 1 + (string[row + 1 :] == string[row]).argmax()
        is_kept[row if evidence.confidence[row] < evidence.confidence[successor] else successor] = False
    notes = notes[is_kept]
    return replace(notes, offset=np.minimum(notes.offset, notes.get_next_onsets_on_string()))


def _is_isolated(onset: Array, offset: Array) -> Array:
    """Return whether no other note sounds at each note's attack."""
    has_ended = np.maximum.accumulate(np.append(-np.inf, offset))[:-1] < onset + MAX_OVERLAP_SECONDS
    gaps = np.diff(onset, prepend=-np.inf, append=np.inf)
    return np.asarray(has_ended & (np.minimum(gaps[:-1], gaps[1:]) > CHORD_SECONDS))


def _add_dead_notes(notes: Notes, onset: Array) -> Notes:
    """A dead note has no pitch, so it is written on the free string that is closest to the nearest note's."""
    rows = []
    for time in onset.tolist():
        nearest = int(find_nearest(notes.onset, np.array(time)))
        nearby = notes[max(0, nearest - 32) : nearest + 8]
        if (np.abs(nearby.onset - time) < CHORD_SECONDS).any():
            continue
        busy = set(nearby.string[(nearby.onset < time + DEAD_SECONDS) & (nearby.offset > time)].tolist())
        if free := [string for string in range(len(STANDARD_TUNING)) if string not in busy]:
            centre = notes.string[nearest] if len(notes) else 2
            rows.append((time, free[np.abs(np.array(free) - centre).argmin()]))
    onset, string = np.reshape(rows, (-1, 2)).T
    dead = {"onset": onset, "offset": onset + DEAD_SECONDS, "string": string}
    dead |= {"technique": np.full(len(rows), Technique.DEAD), "velocity": np.full(len(rows), DEAD_VELOCITY)}
    notes = Notes(**{name: np.append(values, dead.get(name, 0 * onset)) for name, values in notes.to_dict().items()})
    notes = notes.sort_rows()
    return replace(notes, offset=np.minimum(notes.offset, notes.get_next_onsets_on_string()))
