"""The files of a run and of an experiment, and reading their tables."""

import csv
import io
from pathlib import Path

from guitarbench.errors import GuitarbenchError
from guitarbench.files import read_text

RUN_FILENAME, USER_MODEL_FILENAME, PREDICTIONS_DIRECTORY = "run.json", "model.py", "predictions"
WEIGHTS_FILENAME, CHECKPOINT_FILENAME = "weights.safetensors", "checkpoint.safetensors"
NETWORK_FILENAME = "network.onnx"  # Only the bundled run has one.
LOSSES_FILENAME, FINISHED_FILENAME, RANKING_FILENAME = "losses.csv", "finished.json", "sweep.csv"


def _read_rows(path: Path, numeric_columns: tuple[str, ...]) -> list[dict[str, str]]:
    """Read a run's table, and check that every row has a number in each of `numeric_columns`."""
    try:
        rows = list(csv.DictReader(io.StringIO(read_text(path), newline="")))
        if not [float(row[name]) for row in rows for name in numeric_columns]:
            raise ValueError("it has no rows")
        return rows
    except (ValueError, KeyError, TypeError, csv.Error) as error:
        raise _make_error(path, error) from error


def read_losses(path: Path) -> list[dict[str, float]]:
    try:
        return [{name: float(cell) for name, cell in row.items() if cell} for row in _read_rows(path, ("step", "loss"))]
    except (ValueError, TypeError) as error:
        raise _make_error(path, error) from error


def read_ranking(directory: Path) -> list[dict[str, str]]:
    """Read a sweep's points, best first."""
    return _read_rows(directory / RANKING_FILENAME, ("point", "validation_score"))


def find_run_directories(directory: Path) -> list[Path]:
    """Return an experiment's run for each seed, at the best point of a sweep; for any other directory, itself."""
    pattern = "seed-*"
    if (directory / RANKING_FILENAME).is_file():
        pattern = f"point-{float(read_ranking(directory)[0]['point']):03.0f}*"
    return sorted(path.parent for path in directory.glob(f"{pattern}/{RUN_FILENAME}")) or [directory]


def _make_error(path: Path, error: Exception) -> GuitarbenchError:
    return GuitarbenchError(f"{path} is corrupt ({error}). Delete it, and repeat the command that trained the run.")
