"""Selecting the part of a score that a track is built from."""

import re
from collections.abc import Iterable

from guitarbench.errors import GuitarbenchError, format_count, format_list
from guitarbench.music.fretboard import MAX_STRINGS, MIN_STRINGS, STANDARD_TUNING
from guitarbench.music.score import Part, Score

GUITAR_PROGRAMS, BASS_PROGRAMS, DEFAULT_PROGRAM = range(24, 32), range(32, 40), 0
GUITAR_NAME_PATTERN, BASS_NAME_PATTERN = re.compile(r"(?i)guitar|gitar|chitarr|gtr"), re.compile(r"(?i)\bbass(?!oon)")
# What the automatic selection prefers, in order. Vocals and keyboards are often written on six strings, but so are
# guitars that were left at the default piano program.
GUITAR_BY_PROGRAM, GUITAR_BY_NAME, EXTENDED_GUITAR, POSSIBLE_GUITAR, BASS, OTHER_SIX_STRING, OTHER = range(7)


def select_part(score: Score, number: int | None) -> tuple[Part, list[str]]:
    """Select part `number`, or else the best-ranked part with the most notes. Also return notices for the user."""
    parts = dict(enumerate(score.parts, 1))

    def describe_parts(numbers: Iterable[int]) -> str:
        return format_list((f"{number} {_describe_part(parts[number])}" for number in numbers), max_items=40)

    ranks = {number: _rank_part(part) for number, part in parts.items() if _is_fretted(part)}
    if not ranks:
        strings = f"{MIN_STRINGS} to {MAX_STRINGS} strings"
        raise GuitarbenchError(f"it has no tablature for {strings}, only: {describe_parts(parts)}. Omit the file")
    if number is not None:
        if number not in ranks:
            raise GuitarbenchError(
                f"track {number} is no guitar or bass. Set `track` to one of: {describe_parts(ranks)}"
            )
        return parts[number], []
    selected = min(ranks, key=lambda number: (ranks[number], -parts[number].note_count))
    if ranks[selected] in (POSSIBLE_GUITAR, OTHER_SIX_STRING, OTHER):
        mismatch = f"track {describe_parts([selected])} is not a guitar by its MIDI program or its name"
        return parts[selected], [f"{mismatch}. Selected it from {describe_parts(ranks)}; see `track`."]
    # A band's bass is no alternative that is worth a notice.
    alternatives = [number for number in ranks if ranks[number] != BASS or ranks[selected] == BASS]
    if len(alternatives) == 1:
        return parts[selected], []
    reason = "it has the most notes"
    if any(ranks[number] != ranks[selected] for number in alternatives):
        reason += " of the basses" if ranks[selected] == BASS else " of those with a guitar's sound"
        reason += " and six strings" if ranks[selected] < EXTENDED_GUITAR and EXTENDED_GUITAR in ranks.values() else ""
    notice = f"its tracks are {describe_parts(alternatives)}. Took track {selected}, because {reason}"
    return parts[selected], [f"{notice}; `track` selects another."]


def _is_fretted(part: Part) -> bool:
    return part.note_count > 0 and not part.is_drums and MIN_STRINGS <= len(part.tuning) <= MAX_STRINGS


def _rank_part(part: Part) -> int:
    extra_string_count = len(part.tuning) - len(STANDARD_TUNING)
    has_guitar_program = part.program in GUITAR_PROGRAMS
    if (has_guitar_program or GUITAR_NAME_PATTERN.search(part.name)) and extra_string_count >= 0:
        return EXTENDED_GUITAR if extra_string_count else GUITAR_BY_PROGRAM if has_guitar_program else GUITAR_BY_NAME
    if part.program in BASS_PROGRAMS or BASS_NAME_PATTERN.search(part.name):
        return BASS
    if extra_string_count:
        return OTHER
    return POSSIBLE_GUITAR if part.program == DEFAULT_PROGRAM else OTHER_SIX_STRING


def _describe_part(part: Part) -> str:
    instrument = "drums" if part.is_drums else f"{format_count(len(part.tuning), 'string')}, program {part.program + 1}"
    return f"{part.name!r} ({instrument}, {format_count(part.note_count, 'note')})"
