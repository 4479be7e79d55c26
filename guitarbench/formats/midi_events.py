"""The events of a Standard MIDI File, undecoded.

mido is not used for reading: it raises on meta events and chunks that the labels do not depend on.
"""

import struct
from collections.abc import Iterator

NOTE_OFF, NOTE_ON, CONTROL_CHANGE, PROGRAM_CHANGE, PITCH_BEND = 0x80, 0x90, 0xB0, 0xC0, 0xE0
# A meta event's status is reported as 0xFF00 plus its type.
TEXT, TRACK_NAME, END_OF_TRACK, SET_TEMPO, TIME_SIGNATURE = 0xFF01, 0xFF03, 0xFF2F, 0xFF51, 0xFF58
SYSTEM_DATA_LENGTHS = {0xF1: 1, 0xF2: 2, 0xF3: 1}


def split_tracks(content: bytes) -> tuple[int, list[bytes]]:
    """Return the ticks per quarter note (negative for SMPTE time) and the data of each track chunk."""
    position = content.find(b"MThd", 0, 256)  # A RIFF or MacBinary header may precede it.
    if position < 0 or len(content) < position + 14:
        raise ValueError("it has no MThd header")
    track_count, ticks_per_quarter = struct.unpack_from(">Hh", content, position + 10)
    tracks: list[bytes] = []
    while len(tracks) < track_count:
        start = position + 8
        stop = start + int.from_bytes(content[position + 4 : start])
        if stop > len(content):
            raise ValueError(f"it ends early, in track {len(tracks) + 1} of {track_count}")
        if content.startswith(b"MTrk", position):
            tracks.append(content[start:stop])
        position = stop
    return ticks_per_quarter, tracks


def iterate_events(track: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yield (absolute tick, status, data) for each event of a track chunk."""
    position = tick = running_status = status = 0
    try:
        while position < len(track) and status != END_OF_TRACK:
            delta, position = _read_variable_length(track, position)
            tick, status = tick + delta, track[position]
            if status >= NOTE_OFF:
                position += 1
            elif not (status := running_status):
                raise ValueError(f"the event at tick {tick} has no status byte")
            if status < 0xF0:
                running_status, length = status, 1 if PROGRAM_CHANGE <= status < PITCH_BEND else 2
            elif status == 0xFF:
                status = 0xFF00 | track[position]
                length, position = _read_variable_length(track, position + 1)
            elif status in (0xF0, 0xF7):
                length, position = _read_variable_length(track, position)
            else:
                length = SYSTEM_DATA_LENGTHS.get(status, 0)
            position += length
            if position > len(track):
                raise IndexError
            yield tick, status, track[position - length : position]
    except IndexError:
        raise ValueError(f"a track ends inside the event at tick {tick}") from None


def _read_variable_length(track: bytes, position: int) -> tuple[int, int]:
    """Return the quantity at `position`, and the position after it."""
    value = 0
    for index in range(position, position + 5):
        value = value << 7 | track[index] & 0x7F
        if track[index] < 0x80:
            return value, index + 1
    raise ValueError(f"the number at byte {position} of a track is too long")
