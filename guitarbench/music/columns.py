"""Tables kept as columns of arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from guitarbench.errors import GuitarbenchError

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Columns:
    """Equally long arrays, one for each field. A field that the source does not know is None."""

    dtypes: ClassVar[dict[str, type]]

    def __post_init__(self) -> None:
        lengths = set()
        for name, values in self.to_dict().items():
            array = np.asarray(values)
            dtype = np.dtype(self.dtypes[name])
            if array.dtype != dtype:
                with np.errstate(invalid="ignore"):
                    cast = array.astype(dtype)
                if dtype.kind in "iu" and not np.array_equal(cast, array):
                    raise GuitarbenchError(f"The {name} {array[cast != array][0]} is not a small whole number.")
                array = cast
            object.__setattr__(self, name, array)
            lengths.add(array.shape if array.ndim == 1 else None)
        if len(lengths) > 1 or None in lengths:
            raise GuitarbenchError(f"The columns of {type(self).__name__} must be flat and equally long.")

    def to_dict(self) -> dict[str, Array]:
        return {name: values for name in self.dtypes if (values := getattr(self, name)) is not None}

    def __len__(self) -> int:
        return len(getattr(self, next(iter(self.dtypes))))

    def __getitem__(self, rows: Array | slice) -> Self:
        columns = {name: values[rows] for name, values in self.to_dict().items()}
        if next(iter(columns.values())).ndim != 1:
            raise GuitarbenchError(f"Index {type(self).__name__} with a mask, an index array or a slice; got {rows!r}.")
        return self._from_valid_columns(vars(self) | columns)

    @classmethod
    def concatenate(cls, tables: Sequence["Columns"], **extra_fields: Any) -> Self:
        """Concatenate the rows of `tables`. An optional column is kept if all of them have it."""
        columns = tables[0].to_dict()
        if len(tables) > 1:
            parts = {name: [getattr(table, name) for table in tables] for name in columns}
            columns = {name: np.concatenate(parts[name]) for name in parts if all(x is not None for x in parts[name])}
        return cls._from_valid_columns(columns | extra_fields)

    @classmethod
    def _from_valid_columns(cls, columns: dict[str, Any]) -> Self:
        table = object.__new__(cls)
        vars(table).update(columns)
        return table
