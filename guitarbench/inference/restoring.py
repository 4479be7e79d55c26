"""Mapping a prediction for corrected audio back to the track's own times, pitches and tuning."""

from dataclasses import replace
from typing import Any

import numpy as np

from guitarbench.features.correction import Correction
from guitarbench.music.columns import Array
from guitarbench.music.frames import count_frames
from guitarbench.music.fretboard import SILENT, Tuning
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace
from guitarbench.music.notes import MAX_MIDI_PITCH, Notes, Technique
from guitarbench.music.track import Track
from guitarbench.predictions.prediction import FRAME_ARRAYS

MISSING_STRING_PITCH = 1000  # The open pitch of a string that the model has and the track does not.


def restore_prediction(
    prediction: dict[str, Any], correction: Correction, track: Track, space: LabelSpace = DEFAULT_LABEL_SPACE
) -> dict[str, Any]:
    """Convert the output of `predict_track`. Frets count in `track.tuning`, and rows are the frames of `track`."""
    restored, speed, shift = dict(prediction), correction.speed, correction.shift
    if "times" in restored:
        restored["times"] = restored["times"] * speed
    elif speed != 1:
        row_indexes = np.round(np.arange(count_frames(track.duration)) / speed).astype(int)
        restored |= {
            name: restored[name].take(row_indexes, 0, mode="clip") for name in FRAME_ARRAYS if name in restored
        }
    if "frame_pitch" in restored:
        restored["frame_pitch"] = restored["frame_pitch"] - (shift - correction.detuning)
    if track.tuning != space.tuning:
        for name in restored.keys() & {"frame_f0", "note_f0"}:
            # A roll with every MIDI pitch does not depend on a tuning.
            padding = space.min_pitch if restored[name].shape[1] == space.pitch_count else 0
            roll = np.pad(restored[name], ((0, 0), (padding, MAX_MIDI_PITCH + shift)))
            restored[name] = roll[:, shift : shift + MAX_MIDI_PITCH + 1]
        strings, open_pitches = _align_strings(track.tuning, space, shift)
        for name in restored.keys() & {"frame_tab", "note_tab"}:
            contours = restored.get("frame_pitch") if name == "frame_tab" else None
            pitch = np.where(restored[name] == SILENT, SILENT, space.tuning.open_pitches + restored[name] - shift)
            restored[name] = _pitches_to_tab(pitch, open_pitches, contours)[:, strings]
        if "frame_pitch" in restored:
            restored["frame_pitch"] = restored["frame_pitch"][:, strings]
    if "notes" in restored and (speed != 1 or track.tuning != space.tuning):
        restored["notes"] = restore_notes(restored["notes"], correction, track, space)
    return restored


def restore_notes(notes: Notes, correction: Correction, track: Track, space: LabelSpace) -> Notes:
    """Keep each note's technique and sounding pitch. An unplayable note moves to a free string, or else is dropped."""
    speed, shift = correction.speed, correction.shift
    notes = replace(notes, onset=notes.onset * speed, offset=np.minimum(notes.offset * speed, track.duration))
    notes = notes[notes.offset > notes.onset]
    if notes.measured_pitch is not None:
        notes = replace(notes, measured_pitch=notes.measured_pitch - (shift - correction.detuning))
    if notes.pitch is not None:
        return replace(notes, pitch=notes.pitch - shift)
    if notes.has(Technique.HARMONIC).any():
        # A default interval depends on the fret, so it is resolved before the fret changes.
        notes = replace(notes, harmonic_interval=notes.get_harmonic_intervals())
    strings, open_pitches = _align_strings(track.tuning, space, shift)
    pitch, string = space.tuning.get_pitch(notes.string, notes.fret) - shift, notes.string.copy()
    # A dead note has no pitch to keep, so it stays on its string.
    is_dead = notes.has(Technique.DEAD) & (open_pitches[string] != MISSING_STRING_PITCH)
    pitch = np.where(is_dead, np.maximum(pitch, open_pitches[string]), pitch)
    is_kept = pitch >= open_pitches[string]
    for row in np.flatnonzero(~is_kept):
        nearby, time = slice(max(0, row - 32), row + 32), notes.onset[row] + 0.05
        busy_strings = string[nearby][is_kept[nearby] & (notes.onset[nearby] < time) & (notes.offset[nearby] > time)]
        if (target := _find_free_string(pitch[row], string[row], busy_strings, open_pitches)) is not None:
            string[row], is_kept[row] = target, True
    notes = replace(notes, string=string - strings.start, fret=pitch - open_pitches[string])[is_kept].sort_rows()
    return replace(notes, offset=np.minimum(notes.offset, notes.get_next_onsets_on_string()))


def _align_strings(tuning: Tuning, space: LabelSpace, shift: int) -> tuple[slice, Array]:
    """Return the model's strings that `tuning` has, and the open pitch in `tuning` of each of the model's strings."""
    start = space.tuning.find_string_offset(tuning.transpose_strings(shift))
    strings, open_pitches = slice(start, start + len(tuning)), np.full(space.string_count, MISSING_STRING_PITCH)
    open_pitches[strings] = tuning.open_pitches
    return strings, open_pitches


def _find_free_string(pitch: int, string: int, busy_strings: Array, open_pitches: Array) -> int | None:
    """Find the string nearest to `string` that can play `pitch` and is not in `busy_strings`."""
    free_strings = np.setdiff1d(np.flatnonzero(open_pitches <= pitch), busy_strings)
    return int(free_strings[np.abs(free_strings - string).argmin()]) if len(free_strings) else None


def _pitches_to_tab(pitch: Array, open_pitches: Array, contours: Array | None) -> Array:
    """As `restore_notes`, for each row of `pitch`. The cells of `contours` move with their notes, in place."""
    tab = np.where(pitch < open_pitches, SILENT, pitch - open_pitches).astype(np.int8)
    for row, string in np.argwhere((pitch != SILENT) & (tab == SILENT)):
        target = _find_free_string(pitch[row, string], string, np.flatnonzero(tab[row] != SILENT), open_pitches)
        if target is not None:
            tab[row, target] = pitch[row, string] - open_pitches[target]
        if contours is not None:
            if target is not None:
                contours[row, target] = contours[row, string]
            contours[row, string] = np.nan
    return tab
