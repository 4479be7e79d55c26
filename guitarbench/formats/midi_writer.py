"""Writing MIDI: a file for each string, or one file with a channel for each string."""

from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from struct import pack

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.files import write_bytes
from guitarbench.formats import midi_events
from guitarbench.formats.string_names import get_string_names
from guitarbench.music.bars import get_meters_and_tempo
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import hz_to_midi
from guitarbench.music.notes import MAX_MIDI_PITCH, Notes, Technique
from guitarbench.music.tempo_map import TempoMap
from guitarbench.music.track import Track

TICKS_PER_QUARTER = 9600
DEFAULT_VELOCITY = 90
MELODIC_CHANNELS = range(9)
BEND_CENTRE = 8192
BEND_STEP_SECONDS, BEND_RISE_SECONDS = 0.01, 0.15
VIBRATO_HZ, VIBRATO_SEMITONES = 5.5, 0.4
MAX_CONTOUR_SEMITONES = 6  # A contour point further from its note belongs to another note.

Event = tuple[int, bytes]  # An absolute tick, and a message.


def write_string_midi(directory: Path, track: Track) -> None:
    """Write a file for each string, with the track's bars, tempo and tuning. Harmonics have their sounding pitch."""
    header, tempo = _encode_header(track)
    for string, name in enumerate(get_string_names(len(track.tuning))):
        events = _create_note_events(track, track.notes[track.notes.string == string], tempo, MELODIC_CHANNELS)
        _write_file(directory / f"{name}.mid", [header, _encode_track(events, name)])


def write_single_midi(path: Path, track: Track) -> None:
    """Write one file with a track and a channel for each string. Channel 1 is the highest, as on a MIDI guitar."""
    (header, tempo), names = _encode_header(track), get_string_names(len(track.tuning))
    notes = track.notes.sort_rows()
    offsets = np.minimum(notes.offset, notes.get_next_onsets_on_string())  # A bend affects its whole channel.
    notes = Notes(**notes.to_dict() | {"offset": offsets})
    curves = [_get_bend_curve(track, notes[notes.string == string]) for string in range(len(names))]
    # Some instruments ignore a request for another range than the default, 2 semitones.
    bend_range = 2 if all(np.abs(semitones).max(initial=0) <= 2 for _, semitones in curves) else 12
    chunks = [header]
    for channel, string in enumerate(reversed(range(len(names)))):
        controls = (101, 0), (100, 0), (6, bend_range), (38, 0), (101, 127), (100, 127)  # Registered parameter 0.
        events = [(0, bytes([midi_events.CONTROL_CHANGE | channel, *control])) for control in controls]
        times, semitones = curves[string]
        values = np.round(BEND_CENTRE * (1 + semitones / bend_range)).clip(0, 2 * BEND_CENTRE - 1).astype(int)
        is_changed = np.diff(values, prepend=BEND_CENTRE) != 0
        for tick, value in zip(_seconds_to_ticks(times[is_changed], tempo), values[is_changed].tolist(), strict=True):
            events.append((tick, bytes([midi_events.PITCH_BEND | channel, value & 0x7F, value >> 7])))
        events += _create_note_events(track, notes[notes.string == string], tempo, range(channel, channel + 1))
        chunks.append(_encode_track(events, names[string]))
    _write_file(path, chunks)


def _get_bend_curve(track: Track, notes: Notes) -> tuple[Array, Array]:
    """Return times and semitones for one string: its measured contour if there is one, else its bends and vibrato."""
    contours, curves = track.contours, [np.zeros((2, 0))]
    if contours is not None and len(notes):
        contours = contours[(contours.string == notes.string[0]) & (contours.frequency > 0)]
    columns = notes.onset, notes.offset, notes.get_sounding_pitches(track.tuning), notes.get_bends()
    for onset, offset, pitch, peak, has_vibrato in zip(*columns, notes.has(Technique.VIBRATO), strict=True):
        curves.append(np.array([[onset], [0]]))
        if contours:
            points = slice(*contours.time.searchsorted([onset, offset]))
            times, semitones = contours.time[points], hz_to_midi(contours.frequency[points].astype(float)) - pitch
            times, semitones = (values[np.abs(semitones) <= MAX_CONTOUR_SEMITONES] for values in (times, semitones))
        elif peak or has_vibrato:
            times = np.arange(onset, offset, BEND_STEP_SECONDS)
            semitones = peak * np.minimum((times - onset) / min(BEND_RISE_SECONDS, (offset - onset) / 2), 1)
            semitones += has_vibrato * VIBRATO_SEMITONES * np.sin(np.pi * VIBRATO_HZ * (times - onset)) ** 2
        else:
            continue
        curves.append(np.array([times, semitones]))
    times, semitones = np.hstack(curves)
    return times, semitones


def _seconds_to_ticks(seconds: Array, tempo: TempoMap) -> list[int]:
    return list(map(round, (TICKS_PER_QUARTER * tempo.seconds_to_quarters(np.maximum(seconds, 0))).tolist()))


def _encode_header(track: Track) -> tuple[bytes, TempoMap]:
    """Return the first MIDI track, and the tempos as it stores them, so that their rounding does not accumulate."""
    meters, tempo = get_meters_and_tempo(track)
    text = f"tuning {' '.join(map(str, track.tuning.strings))} capo {track.tuning.capo}"
    events, barline = [(0, _encode_meta(midi_events.TEXT, text.encode()))], 0
    for index, (per_bar, unit) in enumerate(meters):
        if index == 0 or meters[index - 1] != (per_bar, unit):
            signature = bytes([per_bar, unit.bit_length() - 1, 24, 8])
            events.append((barline, _encode_meta(midi_events.TIME_SIGNATURE, signature)))
        barline += 4 * TICKS_PER_QUARTER * per_bar // unit
    ticks = np.round(tempo.changes * TICKS_PER_QUARTER).astype(int)
    microseconds = np.clip(np.round(tempo.seconds_per_quarter * 1e6), 1000, 2**24 - 1).astype(int)
    for index in np.flatnonzero(np.diff(microseconds, prepend=0)).tolist():
        events.append((int(ticks[index]), _encode_meta(midi_events.SET_TEMPO, int(microseconds[index]).to_bytes(3))))
    return _encode_track(events), TempoMap(ticks / TICKS_PER_QUARTER, microseconds / 1e6)


def _create_note_events(track: Track, notes: Notes, tempo: TempoMap, channels: range) -> list[Event]:
    """A pitch that overlaps itself uses the next free channel of `channels`."""
    pitches, fretted_pitches = (
        notes.get_sounding_pitches(track.tuning),
        track.tuning.get_pitch(notes.string, notes.fret),
    )
    if pitches.max(initial=0) > MAX_MIDI_PITCH:
        raise GuitarbenchError(f"{track.id} has the pitch {pitches.max()}, which MIDI cannot store. Correct that fret.")
    is_harmonic = notes.has(Technique.HARMONIC) | (pitches != fretted_pitches)
    velocities = np.full(len(notes), DEFAULT_VELOCITY) if notes.velocity is None else notes.velocity.clip(1, 127)
    spans = (_seconds_to_ticks(times, tempo) for times in (notes.onset, notes.offset))
    events: list[Event] = []
    stops: dict[tuple[int, int], int] = {}
    for row, (start, stop, pitch) in enumerate(zip(*spans, pitches.tolist(), strict=True)):
        if is_harmonic[row]:
            text = f"harmonic {pitch} fretted {fretted_pitches[row]}"
            events.append((start, _encode_meta(midi_events.TEXT, text.encode())))
        if notes.technique is not None and (flags := Technique(int(notes.technique[row])) & ~Technique.HARMONIC):
            text = f"technique {pitch} {' '.join(flags.get_names())}"
            events.append((start, _encode_meta(midi_events.TEXT, text.encode())))
        channel = next((channel for channel in channels if stops.get((channel, pitch), 0) <= start), channels[0])
        stops[channel, pitch] = stop
        events.append((start, bytes([midi_events.NOTE_ON | channel, pitch, velocities[row]])))
        events.append((stop, bytes([midi_events.NOTE_OFF | channel, pitch, 64])))
    used_channels = sorted({channels[0], *(channel for channel, _ in stops)})
    return [(0, bytes([midi_events.PROGRAM_CHANGE | c, track.tuning.midi_program])) for c in used_channels] + events


def _encode_meta(status: int, data: bytes) -> bytes:
    return pack(">HB", status, len(data)) + data


def _iterate_bytes(events: list[Event]) -> Iterator[int]:
    previous_tick = 0
    for tick, message in sorted(events, key=itemgetter(0)):
        delta, previous_tick = tick - previous_tick, tick
        for shift in range((delta.bit_length() - 1) // 7 * 7, 0, -7):  # Seven bits in each byte, highest first.
            yield 0x80 | delta >> shift & 0x7F
        yield delta & 0x7F
        yield from message


def _encode_track(events: list[Event], name: str = "") -> bytes:
    events = [(0, _encode_meta(midi_events.TRACK_NAME, name.encode())), *events] if name else events
    content = bytes(_iterate_bytes(events)) + b"\0" + _encode_meta(midi_events.END_OF_TRACK, b"")
    return pack(">4sI", b"MTrk", len(content)) + content


def _write_file(path: Path, chunks: list[bytes]) -> None:
    write_bytes(path, pack(">4sI3H", b"MThd", 6, 1, len(chunks), TICKS_PER_QUARTER) + b"".join(chunks))
