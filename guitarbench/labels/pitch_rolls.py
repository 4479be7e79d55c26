"""The training targets of the bundled model, which has a column for each sounding pitch."""

import numpy as np

from guitarbench.labels.rules import FRAMES_PER_SECOND
from guitarbench.music.columns import Array
from guitarbench.music.notes import Technique
from guitarbench.music.track import Track

MIN_PITCH, PITCH_COUNT, MAX_FRET = 40, 49, 24
# The techniques of pitched notes, in the order of the network's outputs.
TECHNIQUES = (
    Technique.BEND,
    Technique.SLIDE,
    Technique.HAMMER_ON,
    Technique.PALM_MUTE,
    Technique.HARMONIC,
    Technique.VIBRATO,
)
ONSET_STEPS = 100
UNKNOWN = -1


def compute_pitch_rolls(track: Track, frame_count: int) -> dict[str, Array]:
    """Return int8 arrays with shape (frames, PITCH_COUNT), in which 0 means no note.

    `frame_string` is the string plus 1. `frame_attack` rises to ONSET_STEPS around an onset, with its centroid at the
    exact time; so does `frame_dead`, (frames, 1), for dead notes. `frame_technique` has a bit for each of TECHNIQUES.
    The last two are UNKNOWN if the track labels no techniques.
    """
    notes = track.notes.sort_rows()
    string, attack, technique = np.zeros((3, frame_count, PITCH_COUNT), np.int8)
    dead = np.zeros((frame_count, 1), np.int8)
    onset, is_dead = notes.onset * FRAMES_PER_SECOND, notes.has(Technique.DEAD)
    column = notes.get_sounding_pitches(track.tuning) - MIN_PITCH
    is_pitched = ~is_dead & (column >= 0) & (column < PITCH_COUNT)
    bits = np.sum([notes.has(flag) << index for index, flag in enumerate(TECHNIQUES)], 0)
    start = np.ceil(onset).astype(int)
    stop = np.maximum(start + 1, np.ceil(notes.offset * FRAMES_PER_SECOND).astype(int))
    for row in np.flatnonzero(is_pitched).tolist():
        cells = slice(max(0, start[row]), max(0, stop[row])), column[row]
        string[cells], technique[cells] = notes.string[row] + 1, bits[row]
    for offset in (-1, 0, 1):
        frame = np.round(onset).astype(int) + offset
        strength = (ONSET_STEPS * (1.5 - np.abs(frame - onset)).clip(0, 1)).astype(np.int8)
        for roll, is_selected, columns in ((attack, is_pitched, column), (dead, is_dead, 0 * column)):
            rows = is_selected & (frame >= 0) & (frame < frame_count)
            np.maximum.at(roll, (frame[rows], columns[rows]), strength[rows])
    if notes.technique is None:
        technique[:] = dead[:] = UNKNOWN
    return {"frame_string": string, "frame_attack": attack, "frame_technique": technique, "frame_dead": dead}
