"""Converting a model's output arrays to frets and pitch rolls."""

from typing import Any, Literal

import numpy as np

from guitarbench.errors import GuitarbenchError, format_list
from guitarbench.labels.rolls import IGNORE_INDEX
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import MAX_FRET, SILENT
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace

Silence = Literal["first", "last"] | None
MIN_PITCH_BY_ROLL_WIDTH = {DEFAULT_LABEL_SPACE.pitch_count: DEFAULT_LABEL_SPACE.min_pitch, 88: 21, 128: 0}


def to_array(values: Any, name: str) -> Array:
    """Convert an array, a list or a tensor on any device to a numeric array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        # NumPy has no bfloat16.
        values = (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise GuitarbenchError(f"{name} has parts of different lengths. Pad them, or pass one at a time.") from error
    if array.dtype.kind not in "biuf":
        raise GuitarbenchError(f"{name} contains {array.dtype} values. Pass an array of numbers.")
    return array


def to_frets(array: Array, name: str, label_space: LabelSpace, silence: Silence = None) -> Array:
    """Convert frets, one-hot classes, probabilities or logits to int8 frets, (..., strings), with -1 for silence.

    Classes have silence last unless `silence` says otherwise. With `silence`, integers are class indices too.
    """
    string_count, class_count = label_space.string_count, label_space.class_count
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise GuitarbenchError(
            f"{name} has NaN at {_format_first_index(np.isnan(array))}. Silence is -1, or a separate class."
        )
    if array.ndim >= 3 and array.shape[-2] == string_count and class_count <= array.shape[-1] <= MAX_FRET + 2:
        frets = array.argmax(-1).astype(np.int8) - np.int8(silence == "first")
        frets[frets == array.shape[-1] - 1] = SILENT
        # A string with no class set is silent, although argmax would make it class 0.
        return np.where(array.any(-1), frets, np.int8(SILENT))
    if array.ndim < 2 or array.shape[-1] != string_count or array.dtype == bool:
        raise GuitarbenchError(
            f"{name} is {array.dtype} of shape {array.shape}. Pass frets as (rows, {string_count}), "
            f"or classes as (rows, {string_count}, {class_count})."
        )
    is_invalid = ((array < SILENT) & (array != IGNORE_INDEX)) | (array > MAX_FRET)
    if array.dtype.kind == "f":
        is_invalid |= array != np.round(array)
    if is_invalid.any():
        raise GuitarbenchError(
            f"{name} has {array[is_invalid][0]:g} at {_format_first_index(is_invalid)}. "
            f"A cell is a whole fret from 0 to {MAX_FRET}, or -1 for silence."
        )
    cells = array.astype(np.int8, copy=False)
    if (cells == IGNORE_INDEX).any():
        # A full row of it is padding. Elsewhere it is a note that has no class, and so never matches.
        padding = (cells == IGNORE_INDEX).all(-1, keepdims=True)
        frets = to_frets(np.where(cells == IGNORE_INDEX, np.int8(SILENT), cells), name, label_space, silence)
        return np.where((cells == IGNORE_INDEX) & ~padding, np.int8(MAX_FRET), frets)
    if not silence:
        return cells
    # A reference may be frets while the estimate is classes. Frets use -1 for more than padding.
    unpadded = cells[(cells != SILENT).any(-1)]
    silence_class = 0 if silence == "first" else cells.max(initial=label_space.silence_class)
    if np.count_nonzero(unpadded == silence_class) < np.count_nonzero(unpadded == SILENT):
        return cells
    return classes_to_frets(cells, silence, label_space.max_fret)


def classes_to_frets(classes: Array, silence: Literal["first", "last"], max_fret: int, *, axis: int = -1) -> Array:
    """Convert class indices, with strings along `axis`, to frets. Full rows of -1 are padding."""
    if silence == "last":
        return np.where(classes == classes.max(initial=max_fret + 1), np.int8(SILENT), classes)
    # A lone -1 is the last class, which was taken for silence when these classes were first read.
    misread = (classes == SILENT) & (classes != SILENT).any(axis, keepdims=True)
    return np.where(misread, np.int8(max_fret), np.maximum(classes - np.int8(1), np.int8(SILENT)))


def to_roll(array: Array, name: str, label_space: LabelSpace) -> Array:
    """Convert a pitch roll to a boolean one of shape (rows, 128). Probabilities are thresholded at 0.5."""
    min_pitches = MIN_PITCH_BY_ROLL_WIDTH | {label_space.pitch_count: label_space.min_pitch}
    if array.ndim != 2 or array.shape[1] not in min_pitches:
        shapes = format_list(f"(rows, {width}) from MIDI {pitch}" for width, pitch in min_pitches.items())
        raise GuitarbenchError(f"{name} has shape {array.shape}. Pass one of: {shapes}.")
    if (is_invalid := ~((array >= 0) & (array <= 1))).any():
        raise GuitarbenchError(
            f"{name} has {array[is_invalid][0]:g} at {_format_first_index(is_invalid)}. Pass 0 and 1, or probabilities."
        )
    min_pitch = min_pitches[array.shape[1]]
    roll = np.zeros((len(array), 128), bool)
    roll[:, min_pitch : min_pitch + array.shape[1]] = array >= 0.5
    return roll


def to_pitches(array: Array, name: str, string_count: int) -> Array:
    """Validate fractional MIDI pitches, shape (rows, strings), with NaN for silence."""
    if array.ndim != 2 or array.shape[1] != string_count:
        raise GuitarbenchError(f"{name} has shape {array.shape}. Pass (rows, {string_count}).")
    if (is_invalid := (array < 21) | (array > 127)).any():
        raise GuitarbenchError(
            f"{name} has {array[is_invalid][0]:g} at {_format_first_index(is_invalid)}. "
            "Pass MIDI pitches, not Hz, and NaN for silence."
        )
    return array.astype(float)


def _format_first_index(mask: Array) -> str:
    return f"[{', '.join(map(str, np.unravel_index(mask.argmax(), mask.shape)))}]"
