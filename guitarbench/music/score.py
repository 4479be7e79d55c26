"""A written score: what every score reader produces, and `playback` turns into a track."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from guitarbench.music.fretboard import Tuning

# Ticks in a quarter note. Every note value divides it, in tuplets of up to 16, so positions are exact.
QUARTER = 2**9 * 3**2 * 5 * 7 * 11 * 13
GRACE_LENGTH = QUARTER // 8
MAX_NOTES = 500_000


class WrittenNote(NamedTuple):
    """Ticks from the barline. A `tied` note lengthens the last one on its string in its voice."""

    start: int
    length: int
    voice: int
    string: int
    fret: int
    technique: int
    tied: bool
    harmonic_interval: int = 0


class Swing(NamedTuple):
    """Of each pair of notes that together last `pair` ticks, the first takes this `share`."""

    pair: int
    share: float


class Jump(NamedTuple):
    """Go to the bar marked `target`, or to the start for None; then obey the mark `until`, if there is one."""

    target: str | None
    until: str | None


@dataclass
class Bar:
    """What all parts share. `endings` has a bit for each pass that plays it; `tempos` are (tick, quarters a minute)."""

    per_bar: int
    unit: int
    opens_repeat: bool = False
    passes: int = 0
    endings: int = 0
    marks: set[str] = field(default_factory=set)
    jumps: list[Jump] = field(default_factory=list)
    swing: Swing | None = None
    tempos: list[tuple[int, float]] = field(default_factory=list)
    pickup: int | None = None

    def __post_init__(self) -> None:
        if not (0 < self.per_bar <= 64 and self.unit in (1, 2, 4, 8, 16, 32, 64)):
            raise ValueError(f"{self.per_bar}/{self.unit} is not a time signature")

    @property
    def length(self) -> int:
        return self.pickup or self.per_bar * 4 * QUARTER // self.unit

    def add_direction(self, name: str) -> None:
        """A direction as Guitar Pro 6 and later spell it, such as `Segno`, `DaCoda` or `DaSegnoAlFine`."""
        origin, _, until = name.removeprefix("Da").partition("Al")
        if name.startswith("Da") and origin in ("Capo", "Segno", "SegnoSegno"):
            self.jumps.append(Jump(None if origin == "Capo" else origin, until or None))
        else:
            self.marks.add(name)


class WrittenBar(NamedTuple):
    """One part's notes in a bar, and the ticks that its longest voice fills."""

    notes: list[WrittenNote]
    filled: int


@dataclass(frozen=True)
class Part:
    """One instrument, which Guitar Pro calls a track. Its bars are read only if it is selected."""

    name: str
    tuning: Tuning
    program: int
    is_drums: bool
    note_count: int
    read_bars: Callable[[], list[WrittenBar]]
    has_partial_capo: bool = False


@dataclass(frozen=True)
class Score:
    bars: list[Bar]
    parts: list[Part]
    has_gradual_tempo: bool = False
