"""Conversion between quarter notes and seconds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from guitarbench.music.columns import Array


@dataclass(frozen=True, eq=False)
class TempoMap:
    """A piecewise constant tempo. `changes` has the start of each piece in quarter notes, beginning with 0."""

    changes: Array
    seconds_per_quarter: Array

    def quarters_to_seconds(self, quarters: Array) -> Array:
        index = self.changes.searchsorted(quarters, "right") - 1
        return self._change_times[index] + (quarters - self.changes[index]) * self.seconds_per_quarter[index]

    def seconds_to_quarters(self, seconds: Array) -> Array:
        starts = self._change_times
        index = np.maximum(starts.searchsorted(seconds, "right") - 1, 0)
        return self.changes[index] + (seconds - starts[index]) / self.seconds_per_quarter[index]

    @cached_property
    def _change_times(self) -> Array:
        return np.concatenate([[0], np.cumsum(np.diff(self.changes) * self.seconds_per_quarter[:-1])])
