"""Writing MusicXML 4.0: one part with a tablature staff and, if the score is simplified, a notation staff above it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from html import escape

from guitarbench.formats.musicxml.structure import NOTE_TYPES
from guitarbench.music.harmonics import OCTAVE, get_natural_interval
from guitarbench.music.notation import NotatedBar, NotatedBeat, NotatedNote, NotatedScore, get_note_value
from guitarbench.music.notes import Technique
from guitarbench.music.quantization import TICKS_PER_QUARTER
from guitarbench.music.symbols import Chord, spell_pitch

HEADER = """<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE score-partwise PUBLIC "-//Recordare//DTD MusicXML 4.0 Partwise//EN" "http://www.musicxml.org/dtds/partwise.dtd">
<score-partwise version="4.0">
<work><work-title>{title}</work-title></work>
<identification><encoding><software>guitarbench</software></encoding></identification>
<part-list><score-part id="P1"><part-name>Guitar</part-name>
<score-instrument id="I1"><instrument-name>Guitar</instrument-name></score-instrument>
<midi-instrument id="I1"><midi-channel>1</midi-channel><midi-program>{program}</midi-program></midi-instrument>
</score-part></part-list>
<part id="P1">"""
NON_XML_CHARACTERS = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")
TRIPLET = "<time-modification><actual-notes>3</actual-notes><normal-notes>2</normal-notes></time-modification>"
SWING = "<sound><swing><first>2</first><second>1</second><swing-type>eighth</swing-type></swing></sound>"
NOTATIONS = {
    Technique.STACCATO: "<articulations><staccato/></articulations>",
    Technique.VIBRATO: '<ornaments><wavy-line type="start"/><wavy-line type="stop"/></ornaments>',
    Technique.LET_RING: "<technical><other-technical>let ring</other-technical></technical>",
}
# Many programs draw none of these from a note's elements, so they are also written as text.
LINE_TEXTS = {Technique.PALM_MUTE: "P.M.", Technique.LET_RING: "let ring"}
NOTE_TEXTS = {Technique.HARMONIC: "harm.", Technique.VIBRATO: "vib."}
BEND_TEXTS = {0.5: "1/4", 1: "1/2", 1.5: "3/4", 2: "full", 3: "1 1/2"}
CHORD_KINDS = {"maj": "major", "min": "minor", "dim": "diminished", "aug": "augmented", "7": "dominant", "5": "power"}
CHORD_KINDS |= {"maj7": "major-seventh", "min7": "minor-seventh", "dim7": "diminished-seventh", "9": "dominant-ninth"}
CHORD_KINDS |= {"hdim7": "half-diminished", "maj6": "major-sixth", "min6": "minor-sixth", "minmaj7": "major-minor"}
CHORD_KINDS |= {"sus2": "suspended-second", "sus4": "suspended-fourth", "maj9": "major-ninth", "min9": "minor-ninth"}


def encode_musicxml(score: NotatedScore) -> bytes:
    # Tablature alone shows no rests or time signature, which a player needs. A program needs each note once.
    staves = [_Staff(score, 1, False), _Staff(score, 2, True)] if score.is_simplified else [_Staff(score, 1, True)]
    title = escape(NON_XML_CHARACTERS.sub("?", score.track.id))
    lines = [HEADER.format(title=title, program=score.track.tuning.midi_program + 1)]
    for index, bar in enumerate(score.bars):
        lines.append(f'<measure number="{index + 1}">')
        time = "<time><beats>{}</beats><beat-type>{}</beat-type></time>".format(*bar.meter)
        if index == 0:
            lines.append(_format_attributes(score, time, len(staves)))
        elif bar.meter != score.bars[index - 1].meter:
            lines.append(f"<attributes>{time}</attributes>")
        for staff in staves:
            if staff.number > 1:
                lines.append(f"<backup><duration>{sum(beat.duration for beat in bar.beats)}</duration></backup>")
            lines += staff.format_bar(bar)
        lines.append("</measure>")
    lines[-1:-1] = ['<barline location="right"><bar-style>light-heavy</bar-style></barline>']
    return "\n".join([*lines, "</part>", "</score-partwise>", ""]).encode()


def _format_name(name: str, prefix: str) -> str:
    alter = f"<{prefix}alter>{1 if name[1] == '#' else -1}</{prefix}alter>" if name[1:] else ""
    return f"<{prefix}step>{name[0]}</{prefix}step>{alter}"


def _format_pitch(score: NotatedScore, pitch: int, prefix: str = "") -> str:
    octave = f"<{prefix}octave>{min(9, pitch // 12 - 1)}</{prefix}octave>"
    return _format_name(spell_pitch(pitch, score.key), prefix) + octave


def _format_attributes(score: NotatedScore, time: str, staff_count: int) -> str:
    tuning, (fifths, is_minor) = score.track.tuning, score.key or (0, False)
    key = f"<key><fifths>{fifths}</fifths><mode>{'minor' if is_minor else 'major'}</mode></key>" if score.key else ""
    sign = "<sign>F</sign><line>4</line>" if tuning.is_bass else "<sign>G</sign><line>2</line>"
    clef = f'<clef number="1">{sign}<clef-octave-change>-1</clef-octave-change></clef>'
    clefs = f"<part-symbol>bracket</part-symbol>{clef}" if staff_count > 1 else ""
    clefs += f'<clef number="{staff_count}"><sign>TAB</sign><line>5</line></clef>'
    strings = "".join(
        f'<staff-tuning line="{line}">{_format_pitch(score, pitch, "tuning-")}</staff-tuning>'
        for line, pitch in enumerate(tuning.strings, 1)
    )
    return (
        f"<attributes><divisions>{TICKS_PER_QUARTER}</divisions>{key}{time}<staves>{staff_count}</staves>{clefs}"
        f'<staff-details number="{staff_count}"><staff-lines>{len(tuning)}</staff-lines>{strings}'
        f"<capo>{tuning.capo}</capo></staff-details></attributes>"
    )


def _format_chord(chord: Chord) -> str:
    kind = f'<kind text="{chord.suffix}">{CHORD_KINDS.get(chord.quality, "other")}</kind>'
    bass = f"<bass>{_format_name(chord.bass, 'bass-')}</bass>" if chord.bass else ""
    return f"<harmony><root>{_format_name(chord.root, 'root-')}</root>{kind}{bass}</harmony>"


class _Staff:
    """Formats the bars of one staff in order. The first staff has the tempos and chords, and tablature the text."""

    def __init__(self, score: NotatedScore, number: int, is_tablature: bool) -> None:
        self.score, self.number, self.is_tablature = score, number, is_tablature
        self.previous_notes: dict[int, NotatedNote] = {}  # The last completed note of each string.
        self.line_flags = 0  # The techniques whose dashed line is open.
        self.last_start = score.bars[-1].beats[-1].start

    def format_direction(self, *contents: str, placement: str = "above", sound: str = "") -> str:
        types = "".join(f"<direction-type>{content}</direction-type>" for content in contents)
        return f'<direction placement="{placement}">{types}<staff>{self.number}</staff>{sound}</direction>'

    def format_bar(self, bar: NotatedBar) -> Iterator[str]:
        for beat in bar.beats:
            if self.number == 1 and beat.tempo:
                mark = f"<metronome><beat-unit>quarter</beat-unit><per-minute>{beat.tempo}</per-minute></metronome>"
                yield self.format_direction(mark, sound=f'<sound tempo="{beat.tempo}"/>')
            if self.number == 1 and self.score.has_swing and not beat.start:
                yield self.format_direction("<words>Swing</words>", sound=SWING)
            if self.number == 1 and beat.chord:
                yield _format_chord(beat.chord)
            if self.is_tablature:
                yield from self.format_texts(beat)
            yield from self.format_beat(beat, (beat.start - bar.beats[0].start) % TICKS_PER_QUARTER)
            if beat.start == self.last_start:
                yield from self.format_lines(0)

    def format_texts(self, beat: NotatedBeat) -> Iterator[str]:
        texts = [f"Capo {capo}"] if (capo := self.score.track.tuning.capo) and not beat.start else []
        flags = 0
        for note in beat.notes:
            flags |= note.technique
            if note.technique and note.start == beat.start:
                texts += [text for flag, text in NOTE_TEXTS.items() if note.technique & flag]
                texts += [f"bend {BEND_TEXTS.get(note.bend, f'{note.bend / 2:g}')}"] if note.bend else []
        yield from (self.format_direction(f"<words>{text}</words>") for text in dict.fromkeys(texts))
        yield from self.format_lines(flags)

    def format_lines(self, flags: int) -> Iterator[str]:
        for number, (flag, text) in enumerate(LINE_TEXTS.items() if flags != self.line_flags else (), 1):
            if flags & flag and not self.line_flags & flag:
                dashes = f'<dashes type="start" number="{number}"/>'
                yield self.format_direction(f"<words>{text}</words>", dashes, placement="below")
            elif self.line_flags & flag and not flags & flag:
                yield self.format_direction(f'<dashes type="stop" number="{number}"/>', placement="below")
        self.line_flags = flags

    def format_beat(self, beat: NotatedBeat, offset: int) -> Iterator[str]:
        """`offset` is the beat's position in its quarter note, which is the length of every triplet group."""
        value, tuplet = get_note_value(beat.duration), ""
        rhythm = f"<type>{NOTE_TYPES[value.denominator]}</type>{'<dot/>' if value.is_dotted else ''}"
        if value.is_triplet:
            rhythm += TRIPLET
            if offset == 0 or offset + beat.duration == TICKS_PER_QUARTER:
                tuplet = f'<tuplet type="{"stop" if offset else "start"}"/>'
        if not beat.notes:
            notations = f"<notations>{tuplet}</notations>" if tuplet else ""
            body = f"<voice>{self.number}</voice>{rhythm}<staff>{self.number}</staff>{notations}"
            yield f"<note><rest/><duration>{beat.duration}</duration>{body}</note>"
        graces = [note.grace for note in beat.notes if note.grace and note.start == beat.start]
        for index, grace in enumerate(graces):
            head = f'<grace slash="yes"/>{"<chord/>" if index else ""}'
            yield self.format_note(grace, replace(beat, duration=0), head, "<type>eighth</type>", "")
        for index, note in enumerate(sorted(beat.notes, key=lambda note: note.string)):
            yield self.format_note(note, beat, "<chord/>" if index else "", rhythm, "" if index else tuplet)

    def format_note(self, note: NotatedNote, beat: NotatedBeat, head: str, rhythm: str, notations: str) -> str:
        tuning, technique = self.score.track.tuning, Technique(note.technique)
        is_first, is_last = note.start == beat.start, note.stop == beat.start + beat.duration
        tie_types = ([] if is_first else ["stop"]) + ([] if is_last else ["start"])
        notations += "".join(f'<tied type="{tie_type}"/>' for tie_type in tie_types)
        notations += self.format_links(note, is_first, is_last)
        technical = _format_technical(note) if is_first and technique else ""
        if is_first and technique:
            notations += "".join(markup for flag, markup in NOTATIONS.items() if flag in technique)
        if self.is_tablature:
            technical += f"<string>{len(tuning) - note.string}</string><fret>{note.fret}</fret>"
        notations += f"<technical>{technical}</technical>" if technical else ""
        elements = [
            f"{head}<pitch>{_format_pitch(self.score, tuning.strings[note.string] + tuning.capo + note.fret)}</pitch>",
            f"<duration>{beat.duration}</duration>" if beat.duration else "",
            *(f'<tie type="{tie_type}"/>' for tie_type in tie_types),
            f"<voice>{self.number}</voice>{rhythm}",
            "<notehead>x</notehead>" if Technique.DEAD in technique else "",
            f"<staff>{self.number}</staff>",
            f"<notations>{notations}</notations>" if notations else "",
            "<play><mute>palm</mute></play>" if Technique.PALM_MUTE in technique else "",
        ]
        return f"<note>{''.join(elements)}</note>"

    def format_links(self, note: NotatedNote, is_first: bool, is_last: bool) -> str:
        """Format the ends of hammer-ons, pull-offs and slides. `number` separates those that overlap."""
        previous, markup = self.previous_notes.get(note.string), ""
        number = f'number="{note.string % 3 + 3 * self.number - 2}"'
        if is_first and note.technique & Technique.HAMMER_ON.value:
            tag = "pull-off" if previous and previous.fret > note.fret else "hammer-on"
            markup += f'<technical><{tag} type="stop" {number}/></technical>'
            markup += f'<slur type="stop" {number}/>' if previous else ""
        if is_first and previous and previous.technique & Technique.SLIDE.value and previous.slide_target is note:
            markup += f'<slide type="stop" {number}/>'
        if not is_last:
            return markup
        self.previous_notes[note.string] = note
        if note.starts_hammer_on and note.next_note:
            tag = "pull-off" if note.fret > note.next_note.fret else "hammer-on"
            markup += f'<technical><{tag} type="start" {number}>{tag[0].upper()}</{tag}></technical>'
            markup += f'<slur type="start" {number}/>'
        if note.technique & Technique.SLIDE.value:
            slide = f'<slide type="start" line-type="solid" {number}/>'
            markup += slide if note.slide_target else "<articulations><falloff/></articulations>"
        return markup


def _format_technical(note: NotatedNote) -> str:
    markup = f"<bend><bend-alter>{note.bend:g}</bend-alter></bend>" if note.bend else ""
    if not note.technique & Technique.HARMONIC:
        return markup
    if note.harmonic_interval == get_natural_interval(note.fret):
        return f"{markup}<harmonic><natural/><touching-pitch/></harmonic>"
    markup += "<harmonic><artificial/><base-pitch/></harmonic>"
    if note.harmonic_interval != OCTAVE:
        markup += f"<other-technical>harmonic +{note.harmonic_interval}</other-technical>"
    return markup
