"""The frames on which features, labels and scores agree."""

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.music.columns import Array

SAMPLE_RATE = 22050
HOP_LENGTH = 512


def count_frames(duration: float, *, hop: int = HOP_LENGTH, sample_rate: int = SAMPLE_RATE) -> int:
    """Count the centred frames in `duration` seconds that were recorded at 44,100 Hz and then resampled."""
    if hop <= 0 or sample_rate <= 0:
        raise GuitarbenchError(f"`hop` and `sample_rate` must be positive; got {hop} and {sample_rate}.")
    samples = -(-round(duration * 44100) * sample_rate // 44100)
    return 1 + int(samples // hop)


def frame_times(duration: float, *, hop: int = HOP_LENGTH, sample_rate: int = SAMPLE_RATE) -> Array:
    """Compute the centre time of each analysis frame.

    Parameters
    ----------
    duration : float
        Audio duration in seconds.
    hop : int, default 512
        Samples between frames.
    sample_rate : int, default 22050
        The sample rate in Hz that `hop` refers to.

    Returns
    -------
    times : np.ndarray, shape (n_frames,)
        Seconds, starting at 0.

    Raises
    ------
    GuitarbenchError
        If `hop` or `sample_rate` is not positive.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.frame_times(0.5, hop=4000, sample_rate=16000).tolist()
    [0.0, 0.25, 0.5]
    """
    return np.arange(count_frames(duration, hop=hop, sample_rate=sample_rate)) * hop / sample_rate
