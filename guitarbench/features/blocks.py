"""Reading a recording of any length in blocks."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from guitarbench.formats.wav import Recording
from guitarbench.music.columns import Array

BlockReader = Callable[[], Iterable[Recording]]  # Reads a recording from its start.


def iter_overlapping_windows(blocks: Iterable[Array], step: int, margin: int) -> Iterator[tuple[Array, slice]]:
    """Yield `step` rows at a time with up to `margin` more on each side, and the slice that excludes the margins.

    The last window runs to the end, and its slice has no stop.
    """
    buffer, start = None, 0
    for block in blocks:
        buffer = block if buffer is None else np.concatenate([buffer, block])
        while len(buffer) > (stop := start + step) + margin:
            yield buffer[: stop + margin], slice(start, stop)
            start = min(margin, stop)
            buffer = buffer[stop - start :]
    if buffer is not None:
        yield buffer, slice(start, None)
