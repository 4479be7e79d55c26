"""Writing Guitar Pro 5.10. Tests read the output with PyGuitarPro, whose own writer is several times slower."""

from functools import cache, lru_cache
from pathlib import Path
from struct import pack

from guitarbench.errors import GuitarbenchError
from guitarbench.files import write_bytes
from guitarbench.formats.guitarpro.binary import MAX_STRINGS
from guitarbench.music.harmonics import OCTAVE, get_natural_interval
from guitarbench.music.notation import (
    NotatedBeat,
    NotatedNote,
    NotatedScore,
    get_beat_duration,
    get_note_value,
    notate_track,
)
from guitarbench.music.notes import Technique
from guitarbench.music.quantization import TICKS_PER_QUARTER
from guitarbench.music.track import Track

BEND, SLIDE, HAMMER_ON, PALM_MUTE, HARMONIC, DEAD, GRACE, LET_RING, STACCATO, VIBRATO = map(int, Technique)
EMPTY_TEXT = pack("<iB", 1, 0)
# One empty beat, as Guitar Pro gives an unused second voice, and the bar's line-break byte.
EMPTY_VOICE = pack("<iB", 1, 0x40) + bytes(6)
# Notes without effects, by whether they are tied and by fret.
PLAIN_NOTES = [[bytes([0x20, note_type, fret, 0]) for fret in range(256)] for note_type in (1, 2)]


def write_gp5(path: Path, track: Track) -> None:
    write_bytes(path, encode_gp5(notate_track(track)))


def encode_gp5(score: NotatedScore) -> bytes:
    """Encode one guitar track with the score's tuning, capo, bars and tempos."""
    track, strings = score.track, score.track.tuning.strings
    if len(strings) > MAX_STRINGS:
        raise GuitarbenchError(f"{track.id} has more than GP5's {MAX_STRINGS} strings. Pass another `format`.")
    chunks = [
        pack("31p", b"FICHIER GUITAR PRO v5.10") + _encode_text(track.id) + 8 * EMPTY_TEXT,
        bytes(8) + 5 * pack("<2i", 1, 0) + pack("<i15x", 100),  # Notices, lyrics, master volume and equalizer.
        pack("<7ih", 210, 297, 10, 10, 15, 10, 100, 0x101),  # An A4 page with the title and the page number.
        _encode_text("%title%") + 8 * EMPTY_TEXT + _encode_text("Page %N%/%P%"),
        EMPTY_TEXT + pack("<ixb4x", score.bars[0].beats[0].tempo, score.key.fifths if score.key else 0),
        64 * pack("<i2B6x", track.tuning.midi_program, 13, 8),  # Each MIDI channel's program, volume and balance.
        19 * pack("<h", -1) + pack("<4x2i", len(score.bars), 1),  # No direction signs; the bar and track counts.
    ]
    for index, bar in enumerate(score.bars):
        is_new_meter = index == 0 or bar.meter != score.bars[index - 1].meter
        key = pack("b?", *score.key) if score.key and index == 0 else b""
        beams = (3, 3, 3, 3) if get_beat_duration(bar.meter) > TICKS_PER_QUARTER else (2, 2, 2, 2)
        header = [0x43 if key else 0x03, *bar.meter, *key, *beams] if is_new_meter else [0]
        chunks.append(bytes([*header, 0, score.has_swing, 0]))  # No ending; the triplet feel of eighths.
    chunks += [
        pack("<B41p8i", 0x08, b"Guitar", len(strings), *reversed(strings), *[0] * (MAX_STRINGS - len(strings))),
        # The port, two channels, frets, capo and colour; then tablature with notation, and the clef.
        pack("<5iB3x", 1, 1, 2, track.notes.fret.max(initial=24), track.tuning.capo, 255),
        pack("<h3x3i12x", 0x03, *[12 if track.tuning.is_bass else 0] * 2, 100),
        pack("<4i4x", -1, -1, -1, -1) + 2 * EMPTY_TEXT + bytes(1),  # No sampled instrument or effect.
    ]
    for bar in score.bars:
        chunks += [pack("<i", len(bar.beats)), *(_encode_beat(beat, strings) for beat in bar.beats), EMPTY_VOICE]
    return b"".join(chunks)


@lru_cache(1024)
def _encode_text(text: str) -> bytes:
    content = text.encode("cp1252", "replace")[:200]  # The format has no Unicode.
    return pack("<iB", len(content) + 1, len(content)) + content


@cache
def _encode_rhythm(duration: int, has_notes: bool, has_text: bool, changes_tempo: bool) -> bytes:
    value = get_note_value(duration)
    flags = 0x40 | value.is_dotted | has_text << 2 | changes_tempo << 4 | value.is_triplet << 5
    content = pack("2Bb", flags, 1 if has_notes else 2, value.denominator.bit_length() - 3)
    return content + pack("<i", 3) if value.is_triplet else content


def _encode_beat(beat: NotatedBeat, strings: tuple[int, ...]) -> bytes:
    changes_tempo = bool(beat.tempo and beat.start)
    content = _encode_rhythm(beat.duration, bool(beat.notes), bool(beat.chord), changes_tempo)
    if beat.chord:  # As text, since programs draw an empty diagram for a chord without frets.
        content += _encode_text(beat.chord.name)
    if changes_tempo:  # A mix table change in which every other value is -1.
        content += 23 * b"\xff" + EMPTY_TEXT + pack("<i3xb", beat.tempo, -1) + 2 * EMPTY_TEXT
    string_flags, entries = 0, [b""] * len(strings)
    for note in beat.notes:
        string_flags |= 1 << note.string
        if note.technique or note.grace or (note.next_note and note.next_note.technique):
            entries[~note.string] = _encode_note(note, beat, strings[note.string])
        else:
            entries[~note.string] = PLAIN_NOTES[note.start < beat.start][note.fret]
    return b"%b%c%b\0\0" % (content, string_flags << (MAX_STRINGS - len(strings)), b"".join(entries))


def _encode_note(note: NotatedNote, beat: NotatedBeat, open_pitch: int) -> bytes:
    is_tied = note.start < beat.start
    note_type = 2 if is_tied else 3 if note.technique & DEAD else 1
    is_last = note.stop == beat.start + beat.duration
    # Effects that lead to the next note belong to the last of tied notes, and a bend or grace note to the first.
    starts_hammer_on, grace = is_last and note.starts_hammer_on, None if is_tied else note.grace
    technique = note.technique & ~(DEAD | HAMMER_ON | (BEND if is_tied else 0) | (0 if is_last else SLIDE))
    first_flags = {0x01: technique & BEND, 0x02: starts_hammer_on, 0x08: technique & LET_RING, 0x10: grace}
    second_flags = {0x01: STACCATO, 0x02: PALM_MUTE, 0x08: SLIDE, 0x10: HARMONIC, 0x40: VIBRATO}
    content = pack("3BxB", 0x28, note_type, note.fret, sum(filter(first_flags.get, first_flags)))
    content += bytes([sum(bit for bit, flag in second_flags.items() if technique & flag)])
    if technique & BEND:  # Points are (position out of 60, hundredths of a whole tone).
        height = round(50 * note.bend)
        content += pack("<B2i" + 3 * "2ix", 1, height, 3, 0, 0, 15, height, 60, height)
    if grace:
        transition = 1 if grace.technique & SLIDE else 2 if grace.technique & BEND else 0
        transition = 3 if note.technique & HAMMER_ON else transition
        content += bytes([grace.fret, 6, transition, 2, bool(grace.technique & DEAD)])
    if technique & SLIDE:
        content += b"\x01" if note.slide_target else b"\x04"
    return content + _encode_harmonic(note, open_pitch) if technique & HARMONIC else content


def _encode_harmonic(note: NotatedNote, open_pitch: int) -> bytes:
    interval = note.harmonic_interval
    if interval < OCTAVE or interval == get_natural_interval(note.fret):
        return b"\x01"
    pitch_class = (open_pitch + note.fret + interval) % OCTAVE
    is_sharp = pitch_class in (1, 3, 6, 8, 10)
    return bytes([2, pitch_class - is_sharp, is_sharp, min(interval // OCTAVE, 3)])
