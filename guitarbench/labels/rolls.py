"""Conversions from a tablature array to classes, one-hot arrays and pitch rolls."""

import numpy as np

from guitarbench.music.columns import Array
from guitarbench.music.fretboard import SILENT, Tuning
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace

IGNORE_INDEX = -100  # A note that has no class. It equals torch's default `ignore_index`, so losses skip it.


def to_classes(tab: Array, label_space: LabelSpace = DEFAULT_LABEL_SPACE) -> Array:
    """Convert frets to class indices, with silence as the last class.

    Parameters
    ----------
    tab : np.ndarray, shape (..., n_strings)
        Frets, with -1 for silence.
    label_space : LabelSpace, default frets 0 to 19
        Sets the highest fret that has a class.

    Returns
    -------
    classes : np.ndarray of int8, shape (..., n_strings)
        A fret above `label_space.max_fret` becomes -100, which torch's losses ignore.

    Examples
    --------
    >>> import guitarbench as gb, numpy as np
    >>> gb.to_classes(np.array([-1, 0, 19, 20])).tolist()
    [20, 0, 19, -100]
    """
    fret_classes = np.where(tab <= label_space.max_fret, tab, IGNORE_INDEX)
    return np.where(tab == SILENT, label_space.silence_class, fret_classes).astype(np.int8)


def one_hot(tab: Array, label_space: LabelSpace = DEFAULT_LABEL_SPACE) -> Array:
    """Convert frets to a one-hot array, with silence as the last class.

    Parameters
    ----------
    tab : np.ndarray, shape (..., n_strings)
        Frets, with -1 for silence.
    label_space : LabelSpace, default frets 0 to 19
        Sets the number of classes.

    Returns
    -------
    one_hot : np.ndarray of uint8, shape (..., n_strings, n_classes)
        A fret above `label_space.max_fret` sets no class.

    Examples
    --------
    >>> import guitarbench as gb, numpy as np
    >>> gb.one_hot(np.full((100, 6), -1)).shape
    (100, 6, 21)
    """
    return (to_classes(tab, label_space)[..., None] == np.arange(label_space.class_count)).astype(np.uint8)


def f0_roll(tab: Array, tuning: Tuning | None = None, label_space: LabelSpace = DEFAULT_LABEL_SPACE) -> Array:
    """Convert frets to a binary pitch roll.

    Parameters
    ----------
    tab : np.ndarray, shape (n_rows, n_strings)
        Frets, with -1 for silence.
    tuning : Tuning, default `label_space.tuning`
        The tuning that the frets assume.
    label_space : LabelSpace, default MIDI 40 to 83
        Sets the pitch range. Pitches outside it are omitted.

    Returns
    -------
    roll : np.ndarray of uint8, shape (n_rows, n_pitches)
        Column 0 is `label_space.min_pitch`.

    Examples
    --------
    >>> import guitarbench as gb, numpy as np
    >>> gb.f0_roll(np.array([[3, -1, -1, -1, -1, 0]]))[0].nonzero()[0].tolist()
    [3, 24]
    """
    row, string = np.nonzero(tab != SILENT)
    column = (tuning or label_space.tuning).get_pitch(string, tab[row, string]) - label_space.min_pitch
    is_in_range = (column >= 0) & (column < label_space.pitch_count)
    roll = np.zeros((len(tab), label_space.pitch_count), np.uint8)
    roll[row[is_in_range], column[is_in_range]] = 1
    return roll


def tab_to_pitches(tab: Array, tuning: Tuning) -> Array:
    """Convert frets, shape (..., strings, rows), to uint8 MIDI pitches with 0 for silence."""
    frets = np.ascontiguousarray(tab, np.int8)
    return (frets.view(np.uint8) + tuning.open_pitches.astype(np.uint8)[:, None]) * (frets != SILENT)
