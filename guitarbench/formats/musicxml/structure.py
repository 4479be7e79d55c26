"""The repeats, endings, jumps and tempos of a MusicXML score."""

import re
from xml.etree.ElementTree import Element

from guitarbench.errors import GuitarbenchError
from guitarbench.music.score import Bar, Jump

# By `denominator`: the names of note values, as in the `type` element.
NOTE_TYPES = {1: "whole", 2: "half", 4: "quarter", 8: "eighth", 16: "16th", 32: "32nd", 64: "64th"}
QUARTERS_PER_TYPE = {name: 4 / denominator for denominator, name in NOTE_TYPES.items()}
# For each attribute of `sound`: its mark, and the text that stands for it in a file with no playback data.
MARKS = {"segno": ("Segno", None), "coda": ("Coda", "coda"), "tocoda": ("DaCoda", "to coda"), "fine": ("Fine", "fine")}
JUMP_TEXT = re.compile(r"(?:d\. ?([cs])\b\.?|da (c)apo|dal (s)egno)(?: .*)?")


def add_bar_marks(element: Element, bars: list[Bar], index: int, position: int, endings: int) -> int:
    """Add the marks of a `barline`, `direction` or `sound` to bar `index`.

    `endings` is the mask of the ending bracket that is open before the element. Return the mask after it.
    """
    bar = bars[index]
    for repeat in element.iterfind("repeat"):
        if repeat.get("direction") == "backward":
            bar.passes = max(1, int(repeat.get("times", 2)))
        elif index + (is_at_end := element.get("location") == "right") < len(bars):
            bars[index + is_at_end].opens_repeat = True
    for ending in element.iterfind("ending"):
        bar.endings |= endings
        ranges = re.findall(r"(\d{1,2})(?:\D?-(\d{1,2}))?", ending.get("number", ""))
        numbers = {number for first, last in ranges for number in range(int(first), int(last or first) + 1) if number}
        endings = sum(1 << (number - 1) for number in numbers) if ending.get("type") == "start" else 0

    playback = {name: value for sound in element.iter("sound") for name, value in sound.items()}
    text = " ".join(item.text or "" for item in element.iter("words")).strip().lower().replace("da coda", "to coda")
    bar.marks |= {mark for name, (mark, mark_text) in MARKS.items() if name in playback or text == mark_text}
    if element.find(".//segno") is not None:
        bar.marks |= {"Segno", f"Segno {playback.get('segno')}"}
    if element.find(".//coda") is not None and "tocoda" not in playback and "to" not in text.split():
        bar.marks.add("Coda")
    origin = "".join(match.groups("")) if (match := JUMP_TEXT.fullmatch(text)) else ""
    is_to_segno = "dalsegno" in playback or origin == "s"
    if (is_to_segno or playback.get("dacapo") == "yes" or origin == "c") and not bar.jumps:
        until = "Coda" if "coda" in text else "Fine" if "fine" in text else None
        bar.jumps.append(Jump(f"Segno {playback.get('dalsegno')}" if is_to_segno else None, until))
    if 1 <= (tempo := float(playback.get("tempo") or _parse_metronome(element))) <= 10_000:
        bar.tempos.append((position, tempo))
    return endings


def _parse_metronome(element: Element) -> float:
    """Return quarter notes per minute; 0 if there is no metronome mark."""
    number = re.search(r"\d+(\.\d+)?", element.findtext(".//metronome/per-minute", ""))
    quarters = QUARTERS_PER_TYPE.get(element.findtext(".//metronome/beat-unit", "").strip(), 0)
    is_dotted = element.find(".//metronome/beat-unit-dot") is not None
    return float(number[0]) * quarters * (1.5 if is_dotted else 1) if number else 0


def resolve_jumps(bars: list[Bar]) -> None:
    """Complete each jump from the score's marks: playback data does not say whether it is al Coda or al Fine."""
    marks = {mark for bar in bars for mark in bar.marks}
    coda_bars = [bar for bar in bars if "Coda" in bar.marks]
    if "DaCoda" not in marks and len(coda_bars) > 1:  # The first of two coda signs means "to coda".
        coda_bars[0].marks ^= {"Coda", "DaCoda"}
        marks.add("DaCoda")
    default_until = "Coda" if "DaCoda" in marks else "Fine" if "Fine" in marks else None
    for number, bar in enumerate(bars, 1):
        if "Segno" not in marks and any(jump.target for jump in bar.jumps):
            raise GuitarbenchError(f"bar {number} has a D.S., but no bar has a segno. Add one, and export it again")
        bar.jumps = [
            Jump(target if target is None or target in marks else "Segno", until or default_until)
            for target, until in bar.jumps
        ]
