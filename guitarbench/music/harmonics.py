"""The pitch of a harmonic, as an interval in semitones above the pitch of its written fret."""

from functools import lru_cache
from math import gcd, log2

OCTAVE = 12
MAX_PARTIAL = 8
MAX_INTERVAL = 4 * OCTAVE
MAX_NODE_DISTANCE_FRETS = 0.7  # Tablature writes the node at 14.7 frets as 14 or 15.
# (position in frets, partial number) of each node of a vibrating string.
NODES = [
    (OCTAVE * log2(partial / (partial - index)), partial)
    for partial in range(2, MAX_PARTIAL + 1)
    for index in range(1, partial)
    if gcd(index, partial) == 1
]


@lru_cache(maxsize=1024)
def _find_partial_interval(node_fret: float, max_partial: int) -> int | None:
    """Semitones from the fundamental to the partial with a node at `node_fret`; None if there is no such partial."""
    distance, partial = min((abs(position - node_fret), partial) for position, partial in NODES)
    return round(OCTAVE * log2(partial)) if distance <= MAX_NODE_DISTANCE_FRETS and partial <= max_partial else None


def get_natural_interval(fret: int, node_fret: float | None = None, *, max_partial: int = MAX_PARTIAL) -> int:
    """The interval of an open string touched at `node_fret` (default: `fret`); an octave if that is not a node."""
    interval = _find_partial_interval(node_fret or fret, max_partial)
    return OCTAVE if interval is None else interval - fret


def get_artificial_interval(node_offset: float) -> int:
    """The interval of a fretted string touched `node_offset` frets higher; an octave if that is not a node."""
    return _find_partial_interval(node_offset, MAX_PARTIAL) or OCTAVE


def get_default_interval(fret: int) -> int:
    """The interval of a harmonic of unknown type. Partials above the sixth are rarely played as natural harmonics."""
    return get_natural_interval(fret, max_partial=6)
