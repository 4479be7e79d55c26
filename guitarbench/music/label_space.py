"""The strings, tuning and fret range that a model predicts."""

from dataclasses import dataclass

from guitarbench.errors import GuitarbenchError
from guitarbench.music.fretboard import MAX_FRET, STANDARD_TUNING, Tuning


@dataclass(frozen=True)
class LabelSpace:
    """The outputs of a model: one class for each fret of each string, followed by one for silence.

    Parameters
    ----------
    tuning : Tuning, default standard tuning
        The tuning that the frets assume. It also sets the number of strings.
    max_fret : int, default 19
        The highest fret that has a class.

    Examples
    --------
    >>> import guitarbench as gb
    >>> space = gb.LabelSpace()
    >>> space.string_count, space.class_count, space.min_pitch, space.max_pitch
    (6, 21, 40, 83)
    """

    tuning: Tuning = STANDARD_TUNING
    max_fret: int = 19

    def __post_init__(self) -> None:
        if not 0 < self.max_fret <= MAX_FRET:
            raise GuitarbenchError(f"max_fret must be from 1 to {MAX_FRET}; got {self.max_fret}.")

    @property
    def string_count(self) -> int:
        return len(self.tuning)

    @property
    def silence_class(self) -> int:
        """The index of the last class, which is also the number of frets."""
        return self.max_fret + 1

    @property
    def class_count(self) -> int:
        return self.max_fret + 2

    @property
    def min_pitch(self) -> int:
        return min(self.tuning.strings) + self.tuning.capo

    @property
    def max_pitch(self) -> int:
        return max(self.tuning.strings) + self.tuning.capo + self.max_fret

    @property
    def pitch_count(self) -> int:
        return self.max_pitch - self.min_pitch + 1


# The label space of every published baseline.
DEFAULT_LABEL_SPACE = LabelSpace()
