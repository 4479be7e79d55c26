"""Tablature as plain text."""

from guitarbench.music.fretboard import NOTE_NAMES
from guitarbench.music.harmonics import get_natural_interval
from guitarbench.music.notation import NotatedBar, NotatedNote, NotatedScore, notate_track
from guitarbench.music.notes import Technique
from guitarbench.music.quantization import TICKS_PER_QUARTER
from guitarbench.music.track import Track

MAX_LINE_WIDTH = 100
TICKS_PER_DASH = TICKS_PER_QUARTER // 4
LEGEND = {
    Technique.BEND: "7b9 bend",
    Technique.SLIDE: "/ \\ slide",
    Technique.HAMMER_ON: "h hammer-on, p pull-off",
    Technique.VIBRATO: "~ vibrato",
    Technique.HARMONIC: "<12> natural and [5] artificial harmonic",
    Technique.DEAD: "x dead note",
    Technique.PALM_MUTE: "PM palm mute",
    Technique.GRACE: "(2)4 grace note",
}


def format_tab(track: Track) -> str:
    return format_score(notate_track(track, simplify=True))


def format_score(score: NotatedScore) -> str:
    """Format a column for each stroke and a dash for each empty sixteenth. Each staff is headed by its bar and time."""
    track = score.track
    bar_indices = [index for index, bar in enumerate(score.bars) if any(beat.notes for beat in bar.beats)]
    if not bar_indices:
        return f"{track.id}: no notes\n"
    names = [NOTE_NAMES[pitch % 12] for pitch in track.tuning.strings]
    width = max(map(len, names))
    labels = [name.ljust(width) + "|" for name in [names[-1].lower(), *names[-2::-1]]]
    staves: list[tuple[int, list[str]]] = []
    for index in range(bar_indices[0], bar_indices[-1] + 1):
        rows = _format_bar(score.bars[index], len(names))
        if not staves or len(staves[-1][1][0]) + len(rows[0]) > MAX_LINE_WIDTH:
            staves.append((index, [" " * (width + 1), *labels, " " * (width + 1)]))
        staves[-1][1][:] = map(str.__add__, staves[-1][1], rows)
    lines = [f"{track.id}: {format_summary(score)}"]
    for index, rows in staves:
        minutes, seconds = divmod(round(score.tick_to_seconds(score.bars[index].beats[0].start), 1), 60)
        lines += ["", f"bar {index + 1}, {minutes:.0f}:{seconds:04.1f}", *filter(None, map(str.rstrip, rows))]
    if legend := list_legend(track):
        lines += ["", *legend]
    return "\n".join(lines) + "\n"


def format_summary(score: NotatedScore) -> str:
    """Format the meter, tempo, tuning, capo and key."""
    track = score.track
    meter = f"{track.beats.per_bar[0]}/{track.beats.unit[0]}" if track.beats else "4/4"
    names = " ".join(NOTE_NAMES[pitch % 12] for pitch in track.tuning.strings)
    items = [f"{meter} at {track.tempo or score.bars[0].beats[0].tempo:.0f}", f"tuning {names}"]
    items[0] += " with swing" if score.has_swing else ""
    items += [f"capo {track.tuning.capo}"] if track.tuning.capo else []
    return ", ".join([*items, f"key {score.key.name}"] if score.key else items)


def list_legend(track: Track) -> list[str]:
    return [text for technique, text in LEGEND.items() if track.notes.has(technique).any()]


def _format_bar(bar: NotatedBar, string_count: int) -> list[str]:
    """Return rows of equal length: the chord names, each string from the highest, and the palm mutes."""
    rows, chord_row, mute_row = ["-"] * string_count, "", ""
    for beat in bar.beats:
        notes = [note for note in beat.notes if note.start == beat.start]
        if beat.chord:
            rows = [row.ljust(len(chord_row), "-") for row in rows]
            chord_row = f"{chord_row.ljust(len(rows[0]))}{beat.chord.name} "
        if any(note.technique & Technique.PALM_MUTE for note in notes):
            is_continued = mute_row != "" and not mute_row.endswith(" ")
            mute_row = mute_row.ljust(len(rows[0]) + 1, ".") if is_continued else f"{mute_row.ljust(len(rows[0]))}PM"
        elif notes and mute_row:
            mute_row = mute_row.ljust(len(rows[0]) + 1)
        cells = {note.string: format_note(note) for note in notes}
        dash_count = round((beat.start + beat.duration) / TICKS_PER_DASH) - round(beat.start / TICKS_PER_DASH)
        width = max(map(len, cells.values())) + max(1, dash_count) if cells else dash_count
        rows = [row + cells.get(string, "").ljust(width, "-") for string, row in enumerate(rows)]
    width = max(len(rows[0]), len(chord_row) - 1)
    return [chord_row.ljust(width + 1), *(row.ljust(width, "-") + "|" for row in rows[::-1]), mute_row.ljust(width + 1)]


def format_note(note: NotatedNote) -> str:
    """Format a fret with the symbols of `LEGEND`."""
    technique, text = Technique(note.technique), str(note.fret)
    if Technique.DEAD in technique:
        text = "x"
    elif Technique.HARMONIC in technique:
        text = f"<{text}>" if note.harmonic_interval == get_natural_interval(note.fret) else f"[{text}]"
    if note.bend:  # A quarter-tone bend reaches no fret.
        text += f"b{note.fret + round(note.bend)}" if note.bend >= 0.75 else "b"
    if Technique.VIBRATO in technique:
        text += "~"
    if Technique.SLIDE in technique:
        text += "/" if note.slide_target and note.slide_target.fret > note.fret else "\\"
    if note.starts_hammer_on and note.next_note:
        text += "p" if note.next_note.fret < note.fret else "h"
    return f"({format_note(note.grace)}){text}" if note.grace else text
