"""A directory of predictions, matched to its dataset and split, and checked for gaps and leaks."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from guitarbench.datasets.dataset import DEFAULT_DATASET, DatasetLike, find_dataset, open_dataset
from guitarbench.datasets.manifest import parse_audio_source
from guitarbench.datasets.splits import Fold, Split, SplitLike, build_custom_split, build_named_split, make_split
from guitarbench.errors import GuitarbenchError, format_count, format_list, raise_errors
from guitarbench.files import PathLike
from guitarbench.formats.run_files import PREDICTIONS_DIRECTORY, RUN_FILENAME
from guitarbench.labels.tensors import describe_out_of_range_notes
from guitarbench.music.fretboard import Tuning
from guitarbench.predictions.discovery import PredictionFiles, find_predictions
from guitarbench.predictions.leaks import RecordedFolds
from guitarbench.predictions.prediction import Conventions, Prediction
from guitarbench.predictions.reader import read_predictions
from guitarbench.predictions.record import RECORD_FILENAME, add_condition, read_record
from guitarbench.progress import logger
from guitarbench.scoring.engine import has_dead_notes_or_harmonics
from guitarbench.scoring.evaluation import evaluate_tracks, has_techniques
from guitarbench.scoring.protocols import Protocol
from guitarbench.scoring.result import Result
from guitarbench.scoring.signature import make_signature


class Submission:
    """Reads the directory once; `score` then returns its result under any protocol."""

    def __init__(
        self,
        path: PathLike,
        *,
        data: DatasetLike | None,
        split: SplitLike | None,
        partial: bool,
        audio_source: str | None,
        reading: Conventions,
        tuning: Tuning | None = None,
        is_single_fold: bool = False,
    ) -> None:
        self.path = Path(path).expanduser()
        is_run = (self.path / PREDICTIONS_DIRECTORY / RECORD_FILENAME).is_file()
        if is_run and not (self.path / RECORD_FILENAME).is_file():
            self.path /= PREDICTIONS_DIRECTORY
        directory = _find_record_directory(self.path)
        self.record = read_record(directory)
        if data is None and self.record and self.record.data:
            data = find_dataset(self.record.data, directory)
        self.dataset = open_dataset(DEFAULT_DATASET if data is None else data)
        manifest = self.dataset.manifest

        recorded = RecordedFolds(self.record, manifest, directory)
        recorded_split = self._get_recorded_split(recorded)
        full_split = make_split(split or recorded_split, self.dataset)
        if is_single_fold and len(full_split.folds) > 1:
            full_split = make_split("all", self.dataset)
        # A model that was not trained on this corpus contradicts no split with one fold.
        is_test_only = not any(fold.train for fold in full_split.folds) and self.record and self.record.split == "all"
        is_foreign = bool(self.record and (self.record.model_fold or is_test_only)) and len(full_split.folds) == 1
        # Scoring as one fold contradicts no record. Any other split than the recorded one is marked.
        contradicts = (
            recorded_split is not None and full_split.name not in (recorded_split.name, "all") and not is_foreign
        )
        files = find_predictions(self.path, manifest.labels)
        self.split = self._select_covered_tracks(full_split, files, set() if contradicts else recorded.tested, partial)
        if recorded_split and contradicts:
            self.split = replace(self.split, name=f"{full_split.name}(trained-on-{recorded_split.name})")
        self.ids = [track_id for fold in self.split.folds for track_id in fold.test]
        held_out = ["player", "song", "sheet"] if full_split.name == "unseen" else ["player", "song"]
        self.leak = recorded.check_leaks(self.ids, held_out=held_out)
        self.audio_source = self._resolve_audio_source(audio_source, files)

        self.tracks = [self.dataset.track(track_id, details=False) for track_id in self.ids]
        self.tuning = tuning = tuning or (self.record.tuning if self.record else None)
        if self.record:
            reading = replace(reading, max_fret=self.record.max_fret, is_from_run="trained_on" in self.record.settings)
        self.predictions = read_predictions(self.path, files.tracks, self.tracks, tuning, reading)
        has_frets = any(map(Prediction.has_frets, self.predictions))
        if has_frets and (notice := describe_out_of_range_notes(self.tracks, tuning, reading.max_fret)):
            logger.info(f"{notice} of the reference. Under the standard protocol they count as missed.")
        for row, prediction in enumerate(self.predictions):
            if prediction.frame_pitch is not None or prediction.contours is not None:
                self.tracks[row] = self.dataset.track(self.ids[row])

    def score(self, protocol: Protocol, *, system: str, by: Sequence[str] = ()) -> Result:
        techniques = self.dataset.techniques if has_techniques(self.predictions) else ()
        statistics, breakdowns = evaluate_tracks(self.tracks, self.predictions, protocol, by, techniques)
        # The versions agree on other labels, so their signature stays the same.
        if not any(has_dead_notes_or_harmonics(track.notes) for track in self.tracks):
            protocol = replace(protocol, version=1)
        signature = make_signature(
            protocol, self.dataset.manifest, self.ids, audio=self.audio_source, split=self.split.name, leak=self.leak
        )
        if any(item.notes and has_dead_notes_or_harmonics(item.notes) for item in self.predictions):
            signature = replace(signature, estimate="techniques")
        return Result(system, signature, breakdowns, {fold.name: fold.test for fold in self.split.folds}, [statistics])

    def _get_recorded_split(self, recorded: RecordedFolds) -> Split | None:
        """Return the split that the record names, if its folds are consistent with it; else a split of those folds."""
        name = self.record and self.record.split
        if not (name and recorded.tested):
            return None
        named = build_named_split(name, self.dataset.manifest.catalog)
        if named and all(any(test <= set(fold.test) for fold in named.folds) for test in recorded.test.values()):
            return named
        return build_custom_split(Fold(fold, (), (), tuple(sorted(test))) for fold, test in recorded.test.items())

    def _select_covered_tracks(self, split: Split, files: PredictionFiles, claimed: set[str], partial: bool) -> Split:
        """Restrict `split` to the tracks with a prediction. Without `partial`, a missing or unknown track raises."""
        tested = {track_id for fold in split.folds for track_id in fold.test}
        required = tested & claimed if claimed else tested
        missing, unknown = sorted(required - files.tracks.keys()), list(dict.fromkeys(files.unknown))
        if not (files.tracks or unknown):
            raise GuitarbenchError(f"{self.path} contains no predictions. Add <track>.csv, .npz, .jams or .mid files.")
        gaps = {
            f"{self.path} has no prediction for {format_count(len(missing), 'track')}: {format_list(missing)}": missing,
            f"{self.path} has {format_count(len(unknown), 'prediction')} for no track of {self.dataset.address}: "
            f"{format_list(unknown)}": unknown,
        }
        gaps = {text: names for text, names in gaps.items() if names}
        covered = split.within(files.tracks)
        if not covered.folds:
            gaps[f"{self.path} has no test track of the split '{split.name}'"] = []
            raise_errors((f"{text}. Check the file names, `data` and `split`." for text in gaps), "problems")
        if not partial:
            hint = "Add or rename the files, check `data`, or pass `partial=True` to score the rest."
            raise_errors((f"{text}. {hint}" for text in gaps), "problems")
        for text in gaps:
            logger.warning(f"{text}. Skipped.")

        if untested := files.tracks.keys() - tested:
            logger.info(
                f"{self.path}: skipped {format_count(len(untested), 'track')} that '{split.name}' does not test."
            )
        if not missing and (unclaimed := tested - files.tracks.keys()):
            logger.info(f"{self.path}: its record omits {len(unclaimed)} of the {len(tested)} test tracks.")
        return covered

    def _resolve_audio_source(self, declared: str | None, files: PredictionFiles) -> str:
        recorded = self.record.audio_source if self.record else None
        if declared and recorded and declared not in (recorded, parse_audio_source(recorded)[0]):
            raise GuitarbenchError(
                f"{self.path / RECORD_FILENAME} says the audio was '{recorded}'. Omit `audio_source`."
            )
        prepared = self.dataset.assumed_audio_source
        named = "+".join(sorted(files.audio_sources))
        if named and (expected := declared or recorded) and named.startswith("hex") != expected.startswith("hex"):
            raise GuitarbenchError(f"{self.path}: the files are named for '{named}' audio, not '{expected}'. Fix one.")
        if recorded:
            return recorded
        source = declared or named
        return add_condition(source, prepared) if source else f"{prepared}(assumed)" if prepared else "unstated"


def _find_record_directory(path: Path) -> Path:
    """Return the directory that has the record of these predictions, which may be the parent directory."""
    if not path.exists():
        runs = sorted(Path("runs").glob(f"*/predictions/{RECORD_FILENAME}"))
        hint = f", such as {runs[-1].parent}" if runs else ""
        raise GuitarbenchError(f"{path} does not exist. Pass the directory that contains the predictions{hint}.")
    directory = path if path.is_dir() else path.parent
    for candidate in (directory, directory.resolve().parent):
        if (candidate / RECORD_FILENAME).is_file():
            return candidate
    if nested := sorted(path.glob(f"*/{RECORD_FILENAME}")):
        raise GuitarbenchError(
            f"{path} has subdirectories with records. Pass each: {format_list(file.parent for file in nested)}."
        )
    if (path / RUN_FILENAME).is_file():
        raise GuitarbenchError(f"{path} trained on every track, so it has no predictions. Use `guitarbench predict`.")
    return directory


def find_model_directories(path: PathLike) -> dict[str, Path]:
    """Return each model's directory by fold, if `predict` ran every fold's model on every track."""
    directory = Path(path).expanduser()
    nested = [] if (directory / RECORD_FILENAME).exists() else sorted(directory.glob(f"*/{RECORD_FILENAME}"))
    records = {candidate.parent: read_record(candidate.parent) for candidate in nested}
    models = {record.model_fold: candidate for candidate, record in records.items() if record and record.model_fold}
    systems = {
        (record.model, record.seed, json.dumps(record.settings, sort_keys=True), record.audio_source)
        for record in records.values()
        if record
    }
    return models if len(models) == len(records) and len(systems) == 1 else {}


def find_dataset_directories(path: Path) -> list[Path]:
    """Return each dataset's subdirectory, if `predict` ran one model on several datasets; else `path` alone."""
    if any((path / name).exists() for name in (RECORD_FILENAME, RUN_FILENAME)) or find_model_directories(path):
        return [path]
    paths = sorted([*path.glob(f"*/{RECORD_FILENAME}"), *path.glob(f"*/*/{RECORD_FILENAME}")])
    models = {record.model for file in paths if (record := read_record(file.parent))}
    directories = list(dict.fromkeys(path / file.relative_to(path).parts[0] for file in paths))
    return directories if len(models) == 1 and len(directories) > 1 else [path]
