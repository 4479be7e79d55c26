"""The native output of TabCNN, Tab-Estimator and amt-tools, under guitarbench's array names."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from guitarbench.errors import GuitarbenchError, format_list
from guitarbench.files import read_text
from guitarbench.formats.npy import UNNAMED_ARRAY, read_arrays
from guitarbench.labels.rules import LABEL_RULES
from guitarbench.labels.timeline import build_timeline
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import SILENT
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE
from guitarbench.music.track import Track
from guitarbench.predictions.arrays import MIN_PITCH_BY_ROLL_WIDTH, to_array, to_frets
from guitarbench.predictions.prediction import ARRAY_NAMES

TABCNN_OUTPUT = "predictions.npz"
TABCNN_IDS = "id.csv"
ARRAY_ALIASES = {name: name for name in ARRAY_NAMES} | {
    "tablature": "frame_tab",
    "frame_tab_pred": "frame_tab",
    "note_tab_pred": "note_tab",
    "frame_F0_pred": "frame_f0",
    "note_F0_pred": "note_f0",
    UNNAMED_ARRAY: "frame_tab",
}
# TabCNN's labels and the `tabcnn` rule agree in every cell; the margin allows for another release of the annotations.
MIN_LABEL_AGREEMENT = 0.9


def read_named_arrays(path: Path) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, array in read_arrays(path, ARRAY_ALIASES).items():
        is_roll = name == UNNAMED_ARRAY and array.ndim == 2 and array.shape[1] in MIN_PITCH_BY_ROLL_WIDTH
        arrays.setdefault("frame_f0" if is_roll else ARRAY_ALIASES[name], array)
    if arrays.keys() == {"times"}:
        raise GuitarbenchError(f"{path} has times but no prediction. Name the tablature 'frame_tab'.")
    return arrays


def join_segments(files: Mapping[int, Path]) -> dict[str, Array]:
    """Concatenate Tab-Estimator's per-segment files of one track."""
    first = files[min(files)]
    if missing := sorted(set(range(max(files))) - files.keys()):
        raise GuitarbenchError(f"{first}: segment {format_list(missing)} of this track is missing. Add its file.")
    segments = [read_named_arrays(files[number]) for number in sorted(files)]
    try:
        return {name: np.concatenate([segment[name] for segment in segments]) for name in segments[0]}
    except (KeyError, ValueError) as error:
        raise GuitarbenchError(f"{first}: this track's segments contain different arrays. Write them again.") from error


def split_tabcnn_fold(path: Path) -> Iterator[tuple[str, Array, Array]]:
    """Yield each track's name, predicted frets and TabCNN's labels, from `<fold>/predictions.npz` and `id.csv`."""
    ids_path = next(filter(Path.is_file, (parent / TABCNN_IDS for parent in path.resolve().parents[:3])), None)
    if ids_path is None:
        raise GuitarbenchError(
            f"{path} is TabCNN's output, whose rows are named in {TABCNN_IDS}. "
            f"Copy that file from TabCNN's data directory to {path.parent.parent}."
        )
    arrays = read_arrays(path, ("y_pred", "y_gt"))
    if len(arrays) < 2 or arrays["y_pred"].shape != arrays["y_gt"].shape:
        raise GuitarbenchError(f"{path} must contain y_pred and y_gt, of one shape. Write it again.")
    names = [f"{path}: y_pred", f"{path}: y_gt"]
    predicted, labels = (
        to_frets(to_array(array, name), name, DEFAULT_LABEL_SPACE, "first")
        for name, array in zip(names, arrays.values(), strict=True)
    )

    player = f"{int(path.parent.name):02d}_"
    rows = [line.strip('", ').rpartition("_") for line in read_text(ids_path).splitlines()]
    rows = [row for row in rows if row[0].startswith(player) and row[2].isdecimal()]
    if len(rows) != len(predicted):
        raise GuitarbenchError(
            f"{path} has {len(predicted):,} rows, but {ids_path} names {len(rows):,} frames of player {player[:2]}. "
            "Use the id.csv that the model was tested with."
        )
    numbers = {name: number for number, name in enumerate(dict.fromkeys(row[0] for row in rows))}
    order = np.lexsort(([int(row[2]) for row in rows], [numbers[row[0]] for row in rows]))
    start = 0
    for name, length in Counter(row[0] for row in rows).items():
        yield name, predicted[order[start : start + length]], labels[order[start : start + length]]
        start += length


def check_tabcnn_labels(labels: Array, track: Track) -> None:
    """Check that `id.csv` assigned the rows to the right track, using the labels that TabCNN stores."""
    expected = build_timeline(track, LABEL_RULES["tabcnn"]).get_frame_cells().to_tab().T
    is_active = expected != SILENT
    min_match_count = MIN_LABEL_AGREEMENT * is_active.sum()
    if expected.shape != labels.shape or (expected == labels)[is_active].sum() < min_match_count:
        raise GuitarbenchError(
            f"y_gt is not the labels of {track.id}, so {TABCNN_IDS} has another order. "
            "Use the id.csv that the model was tested with."
        )
