"""The beat grid: bars and sixteenths, in any meter and at any changing tempo."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from guitarbench.music.columns import Array, Columns


@dataclass(frozen=True, eq=False)
class Beats(Columns):
    """A table of at least two beats.

    Parameters
    ----------
    time : array_like, shape (n_beats,)
        Increasing times in seconds.
    position : array_like, shape (n_beats,)
        The position of each beat in its bar, from 1.
    per_bar, unit : array_like, shape (n_beats,)
        The numerator and the denominator of the time signature at each beat.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.Beats.steady(120, bars=1, per_bar=3).time.tolist()
    [0.0, 0.5, 1.0]
    """

    time: Array
    position: Array
    per_bar: Array
    unit: Array

    dtypes: ClassVar = {"time": np.float64, "position": np.int16, "per_bar": np.int16, "unit": np.int16}

    @classmethod
    def steady(cls, tempo: float, bars: int, *, per_bar: int = 4, unit: int = 4) -> Self:
        """Create whole bars at a constant tempo, starting at time 0.

        Parameters
        ----------
        tempo : float
            Beats per minute.
        bars : int
            The number of bars.
        per_bar, unit : int, default 4
            The time signature.

        Returns
        -------
        beats : Beats
            `bars * per_bar` beats.

        Examples
        --------
        >>> import guitarbench as gb
        >>> gb.Beats.steady(60, bars=2, per_bar=2).position.tolist()
        [1, 2, 1, 2]
        """
        index = np.arange(bars * per_bar)
        return cls(index * 60 / tempo, index % per_bar + 1, np.full_like(index, per_bar), np.full_like(index, unit))

    def extrapolate_to(self, seconds: float) -> Self:
        """Extend the beats back to 0 and forward to `seconds`, at the first and the last tempo."""
        first, last = np.diff(self.time)[[0, -1]]
        before, after = np.arange(-int(self.time[0] / first), 0), np.arange(1, (seconds - self.time[-1]) / last)
        time = np.concatenate([self.time[0] + first * before, self.time, self.time[-1] + last * after])
        opening, closing = (
            (self.position[end] - 1 + steps) % self.per_bar[end] + 1 for end, steps in ((0, before), (-1, after))
        )
        per_bar, unit = (np.pad(column, (len(before), len(after)), "edge") for column in (self.per_bar, self.unit))
        return type(self)(time, np.concatenate([opening, self.position, closing]), per_bar, unit)

    def count_sixteenths(self) -> Array:
        """Return the number of sixteenths before each beat, and in all."""
        return np.concatenate([[0], np.cumsum(16 / self.unit)])

    def get_edges(self) -> Array:
        """Return each beat's start time, and the end of the last, which is as long as the previous one."""
        return np.append(self.time, 2 * self.time[-1] - self.time[-2])

    def get_sixteenth_times(self) -> Array:
        """Return the time at which each sixteenth starts, and the last one ends."""
        rows = self.count_sixteenths()
        return np.interp(np.arange(np.ceil(rows[-1]) + 1), rows, self.get_edges())

    def get_downbeat_indices(self) -> Array:
        """Return the index of each bar's first beat. A pickup counts as a bar."""
        return np.flatnonzero(np.concatenate([[True], self.position[1:] <= self.position[:-1]]))

    def get_bar_rows(self) -> Array:
        """Return the sixteenth at which each bar starts."""
        return self.count_sixteenths()[self.get_downbeat_indices()].astype(int)

    def count_last_bar_rows(self) -> int:
        """Count the sixteenths in a full bar of the last meter."""
        return int(np.ceil(self.per_bar[-1] * 16 / self.unit[-1]))
