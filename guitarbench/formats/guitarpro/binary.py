"""Reading Guitar Pro 3, 4 and 5. Fields that do not affect the labels are skipped, so any value in them is accepted.

Tests compare it with PyGuitarPro, which builds an object for every field and is several times slower.
"""

import io
import re
import struct
from dataclasses import dataclass, field

from guitarbench.formats.guitarpro.containers import create_corruption_error
from guitarbench.music.fretboard import MAX_WRITTEN_FRET, Tuning
from guitarbench.music.harmonics import OCTAVE, get_artificial_interval, get_natural_interval
from guitarbench.music.notes import Technique
from guitarbench.music.score import GRACE_LENGTH, QUARTER, Bar, Part, Score, Swing, WrittenBar, WrittenNote

BEND, SLIDE, HAMMER_ON, PALM_MUTE, HARMONIC, DEAD, GRACE, LET_RING, STACCATO, VIBRATO = map(int, Technique)
SWINGS = {1: Swing(QUARTER, 2 / 3), 2: Swing(QUARTER // 2, 2 / 3)}
TUPLET_DENOMINATORS = {3: 2, 5: 4, 6: 4, 7: 4, 9: 8, 10: 8, 11: 8, 12: 8, 13: 8}
GP4_HARMONIC_INTERVALS = {15: 19, 17: 24}
JUMP_ENDS = ("", "AlCoda", "AlDoubleCoda", "AlFine")
JUMPS = [f"Da{target}{end}" for target in ("Capo", "Segno", "SegnoSegno") for end in JUMP_ENDS]
DIRECTIONS = ("Coda", "DoubleCoda", "Segno", "SegnoSegno", "Fine", *JUMPS, "DaCoda", "DaDoubleCoda")
MAX_STRINGS, DRUM_CHANNEL, GUITAR_PROGRAM = 7, 9, 25
EMPTY_BEAT, NORMAL_BEAT, REST_BEAT = range(3)
NORMAL_NOTE, TIED_NOTE, DEAD_NOTE = range(1, 4)


@dataclass
class _Track:
    name: str
    tuning: Tuning
    program: int
    is_drums: bool
    bars: list[WrittenBar] = field(default_factory=list)
    note_count: int = 0
    error_message: str = ""  # Raised only if this track is selected.
    # By (voice, string). The file marks the note that a hammer-on leaves, and `Technique` the note that it reaches.
    hammer_origins: dict[tuple[int, int], int] = field(default_factory=dict)

    def get_bars(self) -> list[WrittenBar]:
        if self.error_message:
            raise create_corruption_error(self.error_message)
        return self.bars


def parse_binary(content: bytes) -> Score:
    match = re.match(rb"(?s).(FICHIER|CLIPBOARD) [A-Z ]+[vL]?([345])\.(\d)", content)
    if not match:
        raise create_corruption_error(f"its version, {content[1:25]!r}, is not Guitar Pro 3, 4 or 5")
    parser = _Parser(file := io.BytesIO(content), 10 * int(match[2]) + int(match[3]))
    try:
        return parser.read_score(is_clipboard=match[1] == b"CLIPBOARD")
    except (IndexError, struct.error) as error:
        raise create_corruption_error(f"it ends inside a record, at byte {file.tell():,}") from error
    except ValueError as error:
        raise create_corruption_error(f"{error}, at byte {file.tell():,}") from error


class _Parser:
    """`version` is 30, 40, 50, or 51 and above. Integers are little-endian."""

    def __init__(self, file: io.BytesIO, version: int) -> None:
        self.read, self.version, self.is_gp5 = file.read, version, version >= 50
        self.has_gradual_tempo = False

    def read_values(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f"<{layout}", self.read(struct.calcsize(f"<{layout}")))

    def read_int(self) -> int:
        return int(struct.unpack("<i", self.read(4))[0])

    def skip_texts(self, count: int = 1) -> None:
        for _ in range(count):
            self.read(self.read_int())

    def skip_bend(self) -> bool:
        """Return whether the bend has any points."""
        (point_count,) = self.read_values("5xi")
        return bool(self.read(9 * max(0, point_count)))

    def read_score(self, *, is_clipboard: bool) -> Score:
        self.read(31 + (0 if not is_clipboard else 28 if self.is_gp5 else 16))
        self.skip_texts(9 if self.is_gp5 else 8)  # The title and credits.
        self.skip_texts(self.read_int())  # Notices.
        swing = SWINGS[1] if not self.is_gp5 and self.read(1)[0] else None
        for skipped_bytes in (8, 4, 4, 4, 4) if self.version >= 40 else ():  # Five lines of lyrics.
            self.read(skipped_bytes)
            self.skip_texts()
        if self.is_gp5:
            self.read(49 if self.version > 50 else 30)  # The master effect and page setup.
            self.skip_texts(11)
        tempo = self.read_int()
        self.read(4 + (self.version >= 40) + (self.version > 50))  # The key, octave and tempo visibility.
        programs = dict(enumerate(self.read_values(64 * "i8x")))
        direction_bars = self.read_values(f"{len(DIRECTIONS)}h4x") if self.is_gp5 else ()
        bar_count, track_count = self.read_values("2i")
        bars = self.read_bar_headers(bar_count, swing)
        for name, number in zip(DIRECTIONS, direction_bars, strict=False):
            if 0 < number <= len(bars):
                bars[number - 1].add_direction(name)
        bars[0].tempos += [(0, tempo)] if tempo > 0 else []
        tracks = [self.read_track_header(index, programs) for index in range(track_count)]
        self.read(2 if self.version == 50 else self.is_gp5)
        for bar in bars:
            for number, track in enumerate(tracks, 1):
                notes: list[WrittenNote] = []
                filled = max(self.read_voice(bar, track, number, voice, notes) for voice in range(1 + self.is_gp5))
                track.bars.append(WrittenBar(notes, filled))
                self.read(self.is_gp5)  # The line break.
        parts = [Part(t.name, t.tuning, t.program, t.is_drums, t.note_count, t.get_bars) for t in tracks]
        return Score(bars, parts, self.has_gradual_tempo)

    def read_bar_headers(self, count: int, swing: Swing | None) -> list[Bar]:
        bars: list[Bar] = []
        per_bar, unit, earlier_endings = 4, 4, 0
        for index in range(count):
            flags = self.read(2)[1] if self.is_gp5 and index else self.read(1)[0]
            per_bar = self.read(1)[0] if flags & 0x01 else per_bar
            unit = self.read(1)[0] if flags & 0x02 else unit
            bars.append(bar := Bar(per_bar, unit, opens_repeat=bool(flags & 0x04), swing=swing))
            if flags & 0x08:
                bar.passes = max(0, self.read_values("b")[0] + (not self.is_gp5))
            if flags & 0x10 and not self.is_gp5:  # The last pass that plays this bar.
                bar.endings = ((1 << self.read(1)[0]) - 1 ^ earlier_endings) & 0xFF
            earlier_endings = 0 if bar.opens_repeat else earlier_endings | bar.endings
            if flags & 0x20:  # A marker and its colour.
                self.skip_texts()
                self.read(4)
            self.read(2 if flags & 0x40 else 0)  # The key.
            if self.is_gp5:  # A mask of passes, four bytes of beaming after a new meter, and the triplet feel.
                values = self.read(6 if flags & 0x03 else 2)
                bar.endings, bar.swing = values[0 if flags & 0x10 else -2], SWINGS.get(values[-1])
        if not bars:
            raise ValueError("it has no bars")
        return bars

    def read_track_header(self, index: int, programs: dict[int, int]) -> _Track:
        flags = self.read(2)[1] if self.version == 50 or (self.is_gp5 and not index) else self.read(1)[0]
        # The files name no code page. Latin-1 decodes any byte, and names are only displayed.
        name = struct.unpack("41p", self.read(41))[0].decode("latin-1").strip()
        string_count, *pitches, channel, capo = self.read_values(f"i{MAX_STRINGS}i4xi8xi4x")
        if self.is_gp5:  # Display settings and the sampled instrument.
            self.read(49 if self.version > 50 else 44)
            self.skip_texts(2 if self.version > 50 else 0)
        tuning = Tuning(tuple(reversed(pitches[: max(0, string_count)])), capo)
        program = max(0, programs.get(channel - 1, GUITAR_PROGRAM))
        return _Track(name, tuning, program, bool(flags & 0x01) or channel - 1 == DRUM_CHANNEL)

    def read_voice(self, bar: Bar, track: _Track, number: int, voice: int, notes: list[WrittenNote]) -> int:
        """Append the voice's notes to `notes`, and return its length in ticks."""
        read, start, string_count = self.read, 0, len(track.tuning)
        for _ in range(self.read_int()):
            flags = read(1)[0]
            status = read(1)[0] if flags & 0x40 else NORMAL_BEAT
            exponent = (read(1)[0] + 2) & 0xFF  # 0 for a whole note.
            length = (6 if flags & 0x01 else 4) * QUARTER >> exponent
            if flags & 0x20 and (tuplet := self.read_int()) in TUPLET_DENOMINATORS:
                length = length * TUPLET_DENOMINATORS[tuplet] // tuplet
            if (status > REST_BEAT or exponent > 10) and not track.error_message:
                track.error_message = f"track {number}, bar {len(track.bars) + 1}: invalid beat status or duration"
            beat_flags = self.read_beat_extras(flags, bar, start) if flags & 0x1E else 0
            string_flags = read(1)[0] >> (MAX_STRINGS - string_count)
            beat_notes = [] if status == EMPTY_BEAT else notes
            for string in range(string_count - 1, -1, -1):
                if string_flags >> string & 1:
                    self.read_note(track, start, length, voice, string, beat_flags, beat_notes)
            if self.is_gp5 and read(2)[1] & 0x08:
                read(1)  # A break in the secondary beam.
            start += 0 if status == EMPTY_BEAT else length
        return start

    def read_beat_extras(self, flags: int, bar: Bar, start: int) -> int:
        """Read a beat's chord, text, effects and mix change. Return the flags of Guitar Pro 3's effects, or 0."""
        if flags & 0x02 and self.read(1)[0]:
            self.read(124 if self.version < 40 else 106)
        elif flags & 0x02:  # The old chord format.
            self.skip_texts()
            self.read(24 if self.read_int() else 0)
        self.skip_texts(1 if flags & 0x04 else 0)
        effects = self.read(1)[0] if flags & 0x08 else 0
        more_effects = self.read(1)[0] if flags & 0x08 and self.version >= 40 else 0
        self.read(0 if not effects & 0x20 else 5 if self.version < 40 else 1)  # Slapping, or a tremolo bar.
        if more_effects & 0x04:
            self.skip_bend()
        self.read((2 if effects & 0x40 else 0) + (1 if more_effects & 0x02 else 0))  # Stroke directions.
        if flags & 0x10:
            levels = self.read_values("17x6b" if self.is_gp5 else "x6b")
            self.skip_texts(self.is_gp5)
            tempo = self.read_int()
            self.read(sum(level >= 0 for level in levels))  # The duration of each transition.
            transition = self.read_values("bx" if self.version > 50 else "b")[0] if tempo >= 0 else 0
            self.read((self.version >= 40) + self.is_gp5)
            self.skip_texts(2 if self.version > 50 else 0)
            if tempo > 0:
                bar.tempos.append((start, tempo))
                self.has_gradual_tempo |= transition > 0
        return effects if self.version < 40 else 0

    def read_note(
        self, track: _Track, start: int, length: int, voice: int, string: int, beat_flags: int, notes: list[WrittenNote]
    ) -> None:
        read = self.read
        flags = read(1)[0]
        note_type = read(1)[0] if flags & 0x20 else NORMAL_NOTE
        if flags & 0x11:  # An independent duration, and the dynamic.
            read((2 if flags & 0x01 and not self.is_gp5 else 0) + (1 if flags & 0x10 else 0))
        fret = read(1)[0] if flags & 0x20 else 0
        if fret > MAX_WRITTEN_FRET:
            fret = 0 if self.is_gp5 or fret > 127 else MAX_WRITTEN_FRET
        read((2 if flags & 0x80 else 0) + (0 if not self.is_gp5 else 9 if flags & 0x01 else 1))  # Fingers, duration.
        technique, interval, effects = DEAD if note_type == DEAD_NOTE else 0, 0, 0
        if beat_flags & 0x0D:
            technique |= (VIBRATO if beat_flags & 0x01 else 0) | (HARMONIC if beat_flags & 0x0C else 0)
            interval = OCTAVE if beat_flags & 0x08 else get_natural_interval(fret) if beat_flags & 0x04 else 0
        if flags & 0x08:
            effects, more_effects = read(1)[0], read(1)[0] if self.version >= 40 else 0
            technique |= BEND if effects & 0x01 and self.skip_bend() else 0
            technique |= self.read_grace(start, string, notes) if effects & 0x10 else 0
            read(1 if more_effects & 0x04 else 0)  # Tremolo picking.
            if (self.version < 40 and effects & 0x04) or (more_effects & 0x08 and (read(1)[0] or not self.is_gp5)):
                technique |= SLIDE
            if more_effects & 0x10:
                technique, interval = technique | HARMONIC, self.read_harmonic(track.tuning.strings[string], fret)
            read(2 if more_effects & 0x20 else 0)  # A trill.
            technique |= (LET_RING if effects & 0x08 else 0) | (STACCATO if more_effects & 0x01 else 0)
            technique |= (PALM_MUTE if more_effects & 0x02 else 0) | (VIBRATO if more_effects & 0x40 else 0)
        if flags & 0x20:  # An entry without a fret is not a note.
            is_tied = note_type == TIED_NOTE
            technique |= HAMMER_ON if track.hammer_origins.get((voice, string)) and not is_tied else 0
            track.hammer_origins[voice, string] = effects & 0x02
            track.note_count += 1
            notes.append(WrittenNote(start, length, voice, string, fret, technique, is_tied, interval))

    def read_grace(self, start: int, string: int, notes: list[WrittenNote]) -> int:
        """Append a grace note to `notes`, and return the technique that it gives its main note."""
        values = self.read(5 if self.is_gp5 else 4)
        transition, is_dead = (values[2], values[4] & 1) if self.is_gp5 else (values[3], values[0] == 0xFF)
        technique = GRACE | (DEAD if is_dead else 0) | {1: SLIDE, 2: BEND}.get(transition, 0)
        fret = values[0] if values[0] <= MAX_WRITTEN_FRET else 0
        # It has a separate voice, so that it is never the origin of a tie.
        notes.append(WrittenNote(start - GRACE_LENGTH, GRACE_LENGTH, -1, string, fret, technique, False))
        return HAMMER_ON if transition == 3 else 0

    def read_harmonic(self, open_pitch: int, fret: int) -> int:
        """Return the interval. Pinch and semi-harmonics have no stored node, and are an octave."""
        harmonic_type = self.read(1)[0]
        if harmonic_type == 1:
            return get_natural_interval(fret)
        if self.is_gp5 and harmonic_type == 2:
            letter, accidental, octaves = self.read_values("BbB")
            return (letter + accidental - open_pitch - fret) % OCTAVE + OCTAVE * min(max(octaves, 1), 3)
        if self.is_gp5 and harmonic_type == 3:
            return get_artificial_interval(self.read(1)[0] - fret)
        return GP4_HARMONIC_INTERVALS.get(harmonic_type, OCTAVE)
