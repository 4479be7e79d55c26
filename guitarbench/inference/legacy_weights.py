"""Checking weights of format version 1, which do not list their training tracks, against the stored predictions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from guitarbench.datasets.dataset import Dataset
from guitarbench.errors import GuitarbenchError
from guitarbench.formats.notes_csv import read_notes_csv
from guitarbench.formats.npy import read_arrays
from guitarbench.formats.run_files import PREDICTIONS_DIRECTORY, RUN_FILENAME, WEIGHTS_FILENAME
from guitarbench.inference.backend import load_backend
from guitarbench.labels.rules import FRAMES_PER_SECOND
from guitarbench.music.fretboard import SILENT
from guitarbench.predictions.prediction import ARRAY_NAMES
from guitarbench.progress import logger
from guitarbench.runs.run import StoredRun

MIN_AGREEMENT = 0.98  # F1 between two predictions of the same weights. Another device or precision changes a few cells.


def check_legacy_weights(run: StoredRun, fold: str, device_name: str = "cpu") -> None:
    """Refuse weights that reproduce another fold's stored predictions, and warn if they reproduce none."""
    if not run.is_legacy:
        return
    dataset, weights_path = run.find_source(0), run.get_path(fold, WEIGHTS_FILENAME)
    if dataset and run.is_executable:
        backend, plans = load_backend(run, fold, device_name), StoredRun.read(run.directory).folds
        for name in sorted(plans, key=lambda name: name != fold):
            if track_id := _find_comparable_track(run, plans[name].test, dataset):
                features = dataset.features(track_id, run.recipe.features)
                actual = _list_events(backend.predict_track(dataset.track(track_id, details=False), features))
                stored = _list_events(_read_prediction(run, track_id))
                if not stored and name == fold and not actual:
                    break
                if stored and 2 * len(actual & stored) >= MIN_AGREEMENT * (len(actual) + len(stored)):
                    if name == fold:
                        return
                    raise GuitarbenchError(
                        f"{weights_path} reproduces the stored predictions of fold {name}, not of fold {fold}, so it "
                        "belongs to that fold. Restore the fold's own file, or train again."
                    )
    logger.warning(
        f"{weights_path} has format version 1, which does not list its training tracks, and could not be checked "
        f"against stored predictions. The list in {RUN_FILENAME} is assumed."
    )


def _find_comparable_track(run: StoredRun, test_ids: list[str], dataset: Dataset) -> str | None:
    """Find the first of `test_ids` with a stored prediction and unchanged audio."""
    stored_ids = {path.stem for path in (run.directory / PREDICTIONS_DIRECTORY).glob("*")} & {*dataset.ids_with_audio}
    hashes, expected_hashes = dataset.sample_hashes, run.sources[0].sample_hashes
    return next(
        (name for name in test_ids if name in stored_ids and hashes.get(name) == expected_hashes.get(name)), None
    )


def _read_prediction(run: StoredRun, track_id: str) -> Mapping[str, Any]:
    array_path, notes_path = (
        run.directory / PREDICTIONS_DIRECTORY / f"{track_id}{suffix}" for suffix in (".npz", ".csv")
    )
    return read_arrays(array_path, ARRAY_NAMES) if array_path.exists() else {"notes": read_notes_csv(notes_path)}


def _list_events(prediction: Mapping[str, Any]) -> set[tuple[int, ...]]:
    """Return the active cells of the frames, or else the notes' onsets."""
    if (tab := prediction.get("frame_tab")) is not None:
        columns = [*np.nonzero(tab != SILENT), tab[tab != SILENT]]
    elif (roll := prediction.get("frame_f0")) is not None:
        columns = [*np.nonzero(roll >= 0.5)]
    elif (notes := prediction.get("notes")) is not None:
        columns = [np.round(notes.onset * FRAMES_PER_SECOND).astype(int), notes.string, notes.fret]
    else:
        return set()
    return set(zip(*(column.tolist() for column in columns), strict=True))
