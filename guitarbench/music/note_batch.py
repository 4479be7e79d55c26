"""The notes of several tracks in one table, so that one array operation covers all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from guitarbench.music.columns import Array
from guitarbench.music.notes import Notes


@dataclass(frozen=True, eq=False)
class NoteBatch(Notes):
    """`track` is the index of each note's track, in ascending order. Times count from the start of that track."""

    track: Array = field(kw_only=True)
    track_count: int = field(kw_only=True)

    dtypes: ClassVar = Notes.dtypes | {"track": np.int64}

    @classmethod
    def from_tracks(cls, tables: Sequence[Notes]) -> Self:
        track = np.arange(len(tables)).repeat([len(notes.onset) for notes in tables])
        return cls.concatenate(tables, track=track, track_count=len(tables))

    def count_by_track(self, rows: Array | slice = slice(None)) -> list[int]:
        return np.bincount(self.track[rows], minlength=self.track_count).tolist()

    def get_sort_order(self) -> Array:
        order = super().get_sort_order()
        return order[self.track[order].argsort(kind="stable")]
