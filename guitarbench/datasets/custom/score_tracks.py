"""Reading a take's score as a track, timed as written."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from guitarbench.datasets.custom.part_selection import select_part
from guitarbench.datasets.custom.takes import Settings, Take
from guitarbench.datasets.manifest import hash_files
from guitarbench.errors import GuitarbenchError, format_count, format_list
from guitarbench.formats.recording import MAX_RECORDING_SECONDS
from guitarbench.formats.registry import read_score
from guitarbench.formats.string_midi import choose_numbering, read_string_midi
from guitarbench.music.bar_order import get_playback_order, select_bar_range
from guitarbench.music.fretboard import MAX_CAPO, MAX_FRET, STANDARD_TUNING, Tuning
from guitarbench.music.playback import apply_sustain, bars_to_beats, play_score
from guitarbench.music.score import Part, Score, WrittenBar
from guitarbench.music.track import Track


@dataclass(frozen=True)
class ScoreTrack:
    """`music_hashes` identify the part's notes and the score's files. `bar_numbers` count from 1."""

    track: Track
    music_hashes: str
    bar_numbers: list[int]
    notices: list[str]


def read_score_track(take: Take) -> ScoreTrack:
    """Read the take's score. `sustain='ring'` is applied later, because it would blur the alignment."""
    path = take.score.path
    try:
        score_track = _read_midi_track(take) if take.score.is_midi else _read_notation_track(take)
        track = score_track.track
        if not len(track.notes):
            raise GuitarbenchError(f"it has no notes{' in those bars' if take.settings.bars else ''}. Check the file")
        if error_message := track.notes.find_first_error(len(track.tuning)):
            raise GuitarbenchError(f"{error_message}. Fix that note")
        if track.duration > MAX_RECORDING_SECONDS:
            raise GuitarbenchError(f"it lasts over the limit of {MAX_RECORDING_SECONDS // 3600} hours. Check its tempo")
    except GuitarbenchError as error:
        if str(error).startswith((str(path), *map(str, take.score.files))):
            raise
        raise GuitarbenchError(f"{path}: {str(error).rstrip('.')}.") from error
    music = f"{score_track.music_hashes} {hash_files(take.score.files)}"
    return replace(score_track, music_hashes=music, notices=[f"{path}: {message}" for message in score_track.notices])


def _read_notation_track(take: Take) -> ScoreTrack:
    score, settings = read_score(take.score.path), take.settings
    part, notices = select_part(score, settings.track)
    tuning = settings.override_tuning(_apply_negative_capo(part.tuning))
    if len(tuning) != len(part.tuning):
        raise GuitarbenchError(
            f"track {part.name!r} has {len(part.tuning)} strings, but `tuning` has {len(tuning)}. Change one"
        )
    if not (0 < min(tuning.strings) <= max(tuning.strings) < 100 and 0 <= tuning.capo <= MAX_CAPO):
        raise GuitarbenchError(
            f"no guitar is tuned {format_list(tuning.strings)}, capo {tuning.capo}. Set `tuning`, `capo`"
        )
    bars, order = part.read_bars(), get_playback_order(score.bars)
    if settings.bars:
        first, last = settings.bars
        order = select_bar_range(order, first - 1, (last or max(first, len(bars))) - 1)
    track = play_score(take.id, score.bars, bars, order, tuning, swing=settings.swing)
    notices += _iter_warnings(score, part, bars, order)
    if (max_fret := track.notes.fret.max(initial=0)) > MAX_FRET:
        notices.append(f"it has notes up to fret {max_fret}, which no guitar has. They were kept.")
    track = apply_sustain(track, "marked" if settings.sustain == "ring" else settings.sustain)
    music = _hash_positions([(note.string, note.fret) for bar in bars for note in sorted(bar.notes) if not note.tied])
    return ScoreTrack(track, music, [index + 1 for index in order], notices)


def _apply_negative_capo(tuning: Tuning) -> Tuning:
    """Authors use a negative capo to tune every string down."""
    return tuning if tuning.capo >= 0 else Tuning(tuple(pitch + tuning.capo for pitch in tuning.strings))


def _iter_warnings(score: Score, part: Part, bars: Sequence[WrittenBar], order: Sequence[int]) -> Iterator[str]:
    """Yield the reasons why the labels may differ from a performance of the score."""
    # A last bar may be short, and an empty one is a rest.
    indices = [index for index in sorted(set(order[:-1])) if bars[index].notes]
    if numbers := [index + 1 for index in indices if bars[index].filled != score.bars[index].length]:
        yield f"bar {format_list(numbers, max_items=5)} is too short or too full, so it lasts as its meter specifies."
    if score.has_gradual_tempo:
        yield "gradual tempo changes were treated as steps."
    if part.has_partial_capo:
        yield "its partial capo was ignored, so open strings under it have the wrong pitch."


def _read_midi_track(take: Take) -> ScoreTrack:
    file, settings = read_string_midi(take.score.path, take.score.files), take.settings
    tuning = settings.override_tuning(file.tuning or STANDARD_TUNING)
    notes = file.get_notes(choose_numbering([file], [tuning], settings.strings), tuning)
    music, tempo = _hash_positions(np.column_stack([notes.string, notes.fret]).tolist()), file.midi.tempo
    end = float(notes.offset.max(initial=0))
    bars = file.midi.get_bars(min(end, MAX_RECORDING_SECONDS))
    beats, notices = bars_to_beats(bars, tempo), []
    if 1 < len(take.score.files) < len(tuning):
        notices.append(f"it has files for only {len(take.score.files)} strings. The others are silent.")
    sixteenths = 12 * tempo.seconds_to_quarters(notes.onset)
    if len(notes) and len(tempo.changes) == 1 and np.mean(np.abs(sixteenths - np.round(sixteenths)) > 0.1) > 0.5:
        notices.append("its notes do not lie on its own beats, so grid scores mean little unless its tempo is right.")
    end = max(end, 0 if beats is None else float(beats.get_sixteenth_times()[-1]))
    track = Track(take.id, end, notes, beats, tuning, tempo=round(60 / tempo.seconds_per_quarter[0], 3))
    numbers = list(range(1, len(bars) + 1))
    if settings.bars:
        track, numbers = _crop_to_bars(track, settings), numbers[settings.bars[0] - 1 : settings.bars[1]]
    return ScoreTrack(track, music, numbers, notices)


def _crop_to_bars(track: Track, settings: Settings) -> Track:
    (first, last), beats, notes = settings.bars or (1, None), track.beats, track.notes
    barlines = [0.0, track.duration] if beats is None else [*beats.time[beats.get_downbeat_indices()], track.duration]
    if max(first, last or 0) >= len(barlines):
        raise GuitarbenchError(f"it has only {format_count(len(barlines) - 1, 'bar')}. Change `bars`")
    start, stop = barlines[first - 1], barlines[last or -1]
    notes = notes[(notes.onset > start - 1e-6) & (notes.onset < stop - 1e-6)]
    notes = replace(notes, onset=np.maximum(notes.onset - start, 0), offset=np.minimum(notes.offset, stop) - start)
    if beats is not None:
        beats = replace(beats, time=beats.time - start)[(beats.time >= start) & (beats.time < stop)]
    return replace(track, duration=float(stop - start), notes=notes, beats=beats if len(beats or ()) > 1 else None)


def _hash_positions(paths: Sequence[Sequence[int]]) -> str:
    return hashlib.sha256(np.array(paths, np.int16).tobytes()).hexdigest()[:12]
