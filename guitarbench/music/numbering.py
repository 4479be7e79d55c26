"""Conventions for numbering strings."""

from typing import NamedTuple

from guitarbench.music.columns import Array


class Numbering(NamedTuple):
    first: int
    highest_first: bool

    def to_strings(self, numbers: Array, string_count: int) -> Array:
        """Convert `numbers` to string indices, where 0 is the lowest."""
        return string_count - 1 - (numbers - self.first) if self.highest_first else numbers - self.first


# Each is named for the numbers of the low E and the high E.
NUMBERINGS = {
    "0-5": Numbering(0, False),
    "5-0": Numbering(0, True),
    "1-6": Numbering(1, False),
    "6-1": Numbering(1, True),
}
