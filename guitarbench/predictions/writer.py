"""Writing a directory of predictions, with its record."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from guitarbench.datasets.dataset import DEFAULT_DATASET, DatasetLike, open_dataset
from guitarbench.datasets.splits import SplitLike, make_split
from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.files import PathLike, is_empty_directory
from guitarbench.formats.notes_csv import write_notes_csv
from guitarbench.formats.npy import write_npz
from guitarbench.music.fretboard import Tuning
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace
from guitarbench.music.notes import Notes
from guitarbench.predictions.arrays import Silence
from guitarbench.predictions.leaks import RecordedFolds
from guitarbench.predictions.prediction import (
    ARRAY_NAMES,
    Conventions,
    Prediction,
    add_arrays,
    add_notes,
    check_strings,
)
from guitarbench.predictions.record import (
    FoldRecord,
    Record,
    add_condition,
    qualify_track_id,
    read_record,
    write_record,
)
from guitarbench.progress import logger


class PredictionWriter:
    """Writes a directory of predictions, with the record that lets `score` run without options.

    The record is written first, for all of `folds`, so a track that is never written is an error when scoring. Jobs
    for different folds can each open the same directory with the same arguments.

    Parameters
    ----------
    out : path
        The output directory. It must be new, empty, or have an identical record.
    model : str
        The system's name in tables.
    data : Dataset, str or path, default "guitarset"
        The dataset whose tracks are predicted.
    split : Split, str or path, optional
        The split; by default, the dataset's. Each fold's model is recorded as having seen its training and
        validation tracks.
    folds : str or iterable of str, optional
        The folds that will be written; by default, all.
    also_seen : iterable of str, or mapping of fold name to iterable of str, optional
        `corpus/id` names of any other tracks that reached the model. Required for the split `all`.
    audio_source : str, optional
        The audio that the model received, such as "mic".
    tuning : Tuning, optional
        The tuning that the frets assume; by default, each track's.
    label_space : LabelSpace, optional
        The model's tuning and fret range, if its classes or pitch roll are not the default ones. Replaces `tuning`.
    seed : int, optional
        The training seed. Directories that differ only in it are scored as one system.
    settings : mapping, optional
        Hyperparameters to record, as JSON values.
    silence : {"first", "last"}, optional
        The position of the silence class. Required if integer arrays contain class indices.
    overwrite : bool, default False
        Whether `write` may replace a track's files.
    model_fold : str, optional
        The fold whose model predicts every track, if the split is not the one that it was trained on.
    allow_leak : bool, default False
        Accept test tracks that the model has seen. The signature then says `LEAKED`.

    Attributes
    ----------
    folder : Path
        The output directory.
    split : Split
        The folds to predict.

    Raises
    ------
    GuitarbenchError
        If a model has seen one of its test tracks, or `out` contains other files.

    Examples
    --------
    >>> import guitarbench as gb
    >>> dataset = gb.open_dataset("guitarset")
    >>> writer = gb.PredictionWriter("oracle", model="oracle", data=dataset)
    >>> for fold in writer.split.folds:
    ...     for track_id in fold.test:
    ...         writer.write(track_id, fold.name, notes=dataset.track(track_id).notes)
    >>> gb.score("oracle").mean["onset_tab_f1"]
    1.0
    """

    def __init__(
        self,
        out: PathLike,
        *,
        model: str,
        data: DatasetLike = DEFAULT_DATASET,
        split: SplitLike | None = None,
        folds: Iterable[str] | str | None = None,
        also_seen: Iterable[str] | Mapping[str, Iterable[str]] | None = None,
        audio_source: str | None = None,
        tuning: Tuning | None = None,
        label_space: LabelSpace | None = None,
        seed: int | None = None,
        settings: Mapping[str, Any] | None = None,
        silence: Silence = None,
        overwrite: bool = False,
        model_fold: str | None = None,
        allow_leak: bool = False,
    ) -> None:
        self.folder = Path(out).expanduser()
        self.dataset = open_dataset(data)
        self.split = make_split(split, self.dataset).only(folds)
        max_fret = (label_space or DEFAULT_LABEL_SPACE).max_fret
        self._conventions, self._overwrite = Conventions(silence=silence, max_fret=max_fret), overwrite
        self._tests = {fold.name: set(fold.test) for fold in self.split.folds}

        if self.split.name == "all" and also_seen is None:
            raise GuitarbenchError("The split 'all' tests every track. Pass what the model trained on as also_seen.")
        corpus = self.dataset.manifest.corpus
        records = {}
        for fold in self.split.folds:
            names = get_option(also_seen, fold.name, "also_seen entry") if isinstance(also_seen, Mapping) else also_seen
            names = [names] if isinstance(names, str) else () if names is None else names
            seen = {name if "/" in name else qualify_track_id(corpus, name) for name in names}
            if self.split.name != "all":
                seen.update(qualify_track_id(corpus, track_id) for track_id in fold.train + fold.validation)
            test = tuple(qualify_track_id(corpus, track_id) for track_id in fold.test)
            records[fold.name] = FoldRecord(test, tuple(sorted(seen)))
        if also_seen is None and not all(fold.seen for fold in records.values()):
            logger.warning(
                f"The split '{self.split.name}' has no training tracks. Pass what the model trained on as `also_seen`, "
                "such as 'guitarset/*'; otherwise `submit` rejects these predictions."
            )
        self.record = record = Record(
            model=model,
            folds=records,
            audio_source=audio_source and add_condition(audio_source, self.dataset.manifest.audio_source),
            tuning=label_space.tuning if label_space else tuning,
            max_fret=max_fret,
            data=tuple(self.dataset.get_search_paths(self.folder)),
            split=self.split.name,
            seed=None if seed is None else int(seed),
            settings=json.loads(json.dumps(dict(settings or {}), default=str), parse_constant=str),
            model_fold=model_fold,
            allow_leak=allow_leak,
        )
        recorded = RecordedFolds(record, self.dataset.manifest, self.folder)
        recorded.check_leaks(sorted(recorded.tested), held_out=())
        is_empty = is_empty_directory(self.folder)
        existing = read_record(self.folder)
        # Even with `overwrite`, another record would misdescribe the existing predictions.
        if not is_empty and (existing is None or replace(existing, data=record.data) != record):
            raise GuitarbenchError(
                f"{self.folder} contains other predictions or files. Use a new directory; jobs that share one must "
                "all open it with the same arguments, folds included."
            )
        write_record(self.folder, record)

    def write(self, track_id: str, fold: str, *, notes: Notes | None = None, **arrays: Any) -> None:
        """Validate and save one track's prediction.

        Parameters
        ----------
        track_id : str
            A test track of `fold`.
        fold : str
            The fold whose model made the prediction.
        notes : Notes, optional
            The estimated notes, with times in seconds. Techniques and sounding pitches are kept. For a system that
            estimates no strings, use `Notes.from_pitches`.
        **arrays : array_like or torch.Tensor
            `frame_tab` and `note_tab`, as frets (n_rows, n_strings) or classes (n_rows, n_strings, n_classes);
            `frame_f0` and `note_f0`, (n_rows, n_pitches); `frame_pitch`, (n_frames, n_strings), as fractional MIDI;
            and `times`, (n_frames,), the frame centres in seconds.

        Raises
        ------
        GuitarbenchError
            If the prediction does not fit the track, or its files exist and `overwrite` is False.
        """
        if track_id not in get_option(self._tests, fold, "fold"):
            raise GuitarbenchError(f"Fold {fold} does not test '{track_id}'. Predict each track with its fold's model.")
        arrays = {name: array for name, array in arrays.items() if array is not None}
        if notes is None and arrays.keys() <= {"times"}:
            raise GuitarbenchError(f"Nothing to write for {track_id}. Pass notes or frame_tab.")
        track = self.dataset.track(track_id, details=False)
        try:
            prediction = add_arrays(Prediction(self.record.tuning or track.tuning), arrays, track, self._conventions)
            if notes is not None:
                check_strings(prediction := add_notes(prediction, notes, track))
        except GuitarbenchError as error:
            raise GuitarbenchError(f"The prediction for {track_id}: {error}") from error

        valid_arrays = {name: array for name in ARRAY_NAMES if (array := getattr(prediction, name)) is not None}
        paths = {suffix: self.folder / f"{track_id}{suffix}" for suffix in (".npz", ".csv")}
        if not self._overwrite and (path := next(filter(Path.exists, paths.values()), None)):
            raise GuitarbenchError(
                f"{path} exists. Pass a track's arrays and notes in one call, or overwrite=True to replace them."
            )
        if valid_arrays:
            write_npz(paths[".npz"], valid_arrays)
        if (notes := prediction.notes) is not None:
            write_notes_csv(paths[".csv"], notes, None if notes.technique is None else prediction.tuning)
        if not valid_arrays or prediction.notes is None:
            paths[".csv" if valid_arrays else ".npz"].unlink(missing_ok=True)
