"""One offline page with the tablature, the recording and a cursor that follows it."""

import base64
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from guitarbench.files import read_text
from guitarbench.formats.ascii_tab import format_note, format_summary, list_legend
from guitarbench.formats.recording import encode_mp3
from guitarbench.formats.registry import Format
from guitarbench.formats.wav import Recording
from guitarbench.music.notation import NotatedScore, get_note_value
from guitarbench.music.notes import Technique
from guitarbench.progress import logger

if TYPE_CHECKING:
    from jinja2 import Template

MAX_AUDIO_SECONDS = 3600
# Lengths in pixels.
STAFF_TOP, STRING_GAP, CHARACTER_WIDTH, STEM_LENGTH = 38, 14, 8, 16


class _BarDrawing(NamedTuple):
    """`xs` and `times` have the position and the seconds of each beat, and of the bar's end."""

    xs: list[int]
    times: list[float]
    staff_path: str
    rhythm_path: str
    texts: list[tuple[int, int, str, str]]  # x, y, CSS class and text.


@cache
def _load_template() -> "Template":
    from jinja2 import Template

    return Template(read_text(Path(__file__).parents[1] / "player.html"), autoescape=True, trim_blocks=True)


def encode_page(score: NotatedScore, audio: Iterable[Recording]) -> bytes:
    track = score.track
    if is_too_long := track.duration > MAX_AUDIO_SECONDS:
        logger.warning(f"{track.id} lasts over {MAX_AUDIO_SECONDS // 60} minutes, so its page asks for the recording.")
    mp3 = b"" if is_too_long else encode_mp3(audio, sample_rate=32_000, bit_rate=64_000, compression_level=7)
    page = _load_template().render(
        title=track.id,
        summary=format_summary(score),
        audio=base64.b64encode(mp3).decode(),
        bars=[_draw_bar(score, index) for index in range(len(score.bars))],
        height=STAFF_TOP + STRING_GAP * len(track.tuning) + 2 * STEM_LENGTH,
        legend=list_legend(track),
    )
    return page.encode(errors="backslashreplace")


def _draw_bar(score: NotatedScore, index: int) -> _BarDrawing:
    bar, bottom = score.bars[index], STAFF_TOP + STRING_GAP * (len(score.track.tuning) - 1)
    is_new_meter = index > 0 and bar.meter != score.bars[index - 1].meter
    texts = [(2, STAFF_TOP - 26, "mark", f"{index + 1}" + (" ({}/{})".format(*bar.meter) if is_new_meter else ""))]
    xs, rhythm_path, stem_end = [12], "", bottom + 10 + STEM_LENGTH
    for beat in bar.beats:
        x, value = xs[-1], get_note_value(beat.duration)
        notes = [note for note in beat.notes if note.start == beat.start]
        labels = [(x, bottom - STRING_GAP * note.string, "fret", format_note(note)) for note in notes]
        labels += [(x, STAFF_TOP - 12, "chord", beat.chord.name)] if beat.chord else []
        texts += labels
        if any(note.technique & Technique.PALM_MUTE for note in notes):
            texts.append((x - 3, stem_end + 12, "mark", "PM"))
        if notes:  # A stem, which is short for a half note and absent for a whole note, with its flags and dot.
            length = {1: 0, 2: STEM_LENGTH // 2}.get(value.denominator, STEM_LENGTH)
            flags = (f"M{x + 4} {stem_end - 4 * flag}l6-4" for flag in range(value.denominator.bit_length() - 3))
            rhythm_path += f"M{x + 4} {stem_end}v-{length}{''.join(flags)}"
            rhythm_path += f"M{x + 8} {bottom + 13}h1v1h-1z" if value.is_dotted else ""
            texts += [(x + 7, bottom + 16, "mark", "3")] if value.is_triplet else []
        text_width = CHARACTER_WIDTH * max((len(label[-1]) for label in labels), default=0)
        xs.append(x + max(text_width + 8, round(5.5 * beat.duration**0.5)))
    ticks = [*(beat.start for beat in bar.beats), bar.beats[-1].start + bar.beats[-1].duration]
    staff_path = "".join(f"M0 {y}H{xs[-1]}" for y in range(STAFF_TOP, bottom + 1, STRING_GAP))
    staff_path += f"M0 {STAFF_TOP}V{bottom}M{xs[-1]} {STAFF_TOP}V{bottom}"
    return _BarDrawing(xs, [round(score.tick_to_seconds(tick), 3) for tick in ticks], staff_path, rhythm_path, texts)


FORMAT = Format((".html",), encode_with_audio=encode_page, always_simplifies=True)
