"""Converting a track's notes and beats from score time to recording time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from guitarbench.music.columns import Array
from guitarbench.music.track import Track

MIN_GAP_SECONDS = 0.001  # Between events that must stay in order.
MIN_NOTE_SECONDS = 0.02


def retime_track(track: Track, note_onsets: Array, stroke_onsets: Array, duration: float) -> Track:
    """Start the notes at `note_onsets`, and interpolate offsets and beats from `stroke_onsets`. Rows do not move."""
    notes = track.notes
    score_times, first_notes = np.unique(notes.onset, return_index=True)
    audio_times = _make_increasing(stroke_onsets[first_notes])
    time_stretch = np.ptp(audio_times) / np.ptp(score_times) if len(score_times) > 2 else 1.0

    def score_to_audio(times: Array) -> Array:
        overshoot = times - np.clip(times, score_times[0], score_times[-1])
        return np.interp(times, score_times, audio_times) + time_stretch * overshoot

    onset = np.clip(note_onsets, 0, max(0, duration - MIN_NOTE_SECONDS))
    for string in np.unique(notes.string):
        is_on_string = notes.string == string
        _, first_indices, inverse = np.unique(notes.onset[is_on_string], return_index=True, return_inverse=True)
        onset[is_on_string] = _make_increasing(onset[is_on_string][first_indices])[inverse]
    moved = replace(notes, onset=onset, offset=np.maximum(score_to_audio(notes.offset), onset + MIN_NOTE_SECONDS))
    # A note that ended before the next onset on its string still does.
    limit = np.where(
        notes.offset <= notes.get_next_onsets_on_string() + 1e-6, moved.get_next_onsets_on_string(), np.inf
    )
    moved = replace(moved, offset=np.minimum(moved.offset, limit))
    return _clip_track(replace(track, notes=moved), score_to_audio, duration)


def shift_track(track: Track, seconds: float, duration: float) -> Track:
    notes = track.notes
    notes = replace(notes, onset=np.maximum(notes.onset + seconds, 0), offset=np.maximum(notes.offset + seconds, 0))
    return _clip_track(replace(track, notes=notes), lambda times: times + seconds, duration)


def _make_increasing(times: Array) -> Array:
    steps = MIN_GAP_SECONDS * np.arange(len(times))
    return np.maximum.accumulate(times - steps) + steps


def _clip_track(track: Track, score_to_audio: Callable[[Array], Array], duration: float) -> Track:
    """End the notes at `duration`, convert the beats with `score_to_audio`, and keep those within the recording."""
    notes, beats, tempo = track.notes, track.beats, track.tempo
    notes = replace(notes, offset=np.where(notes.onset < duration, np.minimum(notes.offset, duration), notes.offset))
    if beats is not None:
        time = score_to_audio(beats.time)
        tempo = tempo and round(tempo * np.ptp(beats.time) / np.ptp(time), 3)
        is_kept = (np.append(time[1:], np.inf) > MIN_NOTE_SECONDS) & (time < duration)
        beats = replace(beats, time=np.maximum(time, 0))[is_kept] if is_kept.sum() > 1 else None
    return replace(track, duration=duration, notes=notes, beats=beats, tempo=tempo)
