"""Scoring directories of predictions."""

import functools
import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from guitarbench.datasets.dataset import DatasetLike
from guitarbench.datasets.splits import SplitLike
from guitarbench.errors import GuitarbenchError
from guitarbench.files import PathLike
from guitarbench.formats.run_files import find_run_directories
from guitarbench.music.fretboard import Tuning, parse_tuning
from guitarbench.predictions.arrays import Silence
from guitarbench.predictions.prediction import Conventions
from guitarbench.scoring.protocols import PROTOCOLS, get_protocol
from guitarbench.scoring.result import Result, merge_models, merge_seeds
from guitarbench.scoring.submission import Submission, find_dataset_directories, find_model_directories


class _Run(NamedTuple):
    """One seed of a system under one condition: its results by protocol, and a submission for each model."""

    results: list[Result]
    submissions: list[Submission]
    label: str

    @property
    def condition(self) -> str | None:
        return self.results[0].condition

    @property
    def name(self) -> str:
        return record.model if (record := self.submissions[0].record) else self.submissions[0].path.resolve().name

    @property
    def seed(self) -> int | None:
        return record.seed if (record := self.submissions[0].record) else None

    @property
    def key(self) -> object:
        """What the seeds of one system have in common."""
        record, signature = self.submissions[0].record, replace(self.results[0].signature, estimate="")
        return record and (record.model, json.dumps(record.settings, sort_keys=True), signature)


def score(predictions: PathLike, **options: Any) -> Result:
    """Score one directory of predictions under one protocol.

    Parameters
    ----------
    predictions : path
        A directory of predictions, one prediction file, or a training run.
    **options
        As for `score_systems`.

    Returns
    -------
    result : Result
        The scores and their signature.

    Raises
    ------
    GuitarbenchError
        As `score_systems` does, and if there would be several results.

    Examples
    --------
    >>> import guitarbench as gb
    >>> result = gb.score("predictions", protocol="fretnet", by="string")
    >>> result.signature.protocol, list(result.by["string"])
    ('fretnet-v1', ['0', '1', '2', '3', '4', '5'])
    """
    return read_system(predictions, **options)[0]


def score_systems(predictions: Sequence[PathLike], **options: Any) -> list[Result]:
    """Score several directories of predictions. Those whose records differ only in the seed are one system.

    Parameters
    ----------
    predictions : sequence of path
        Directories of predictions, prediction files, or training runs. A directory in which `predict` wrote several
        datasets or conditions gives a result for each.
    **options
        `data` (Dataset, name or path) and `split` default to those of each record, and else to "guitarset" and its
        default split. `protocol` is "standard" by default, or "all" for each one. `partial=True` allows missing and
        unknown tracks. `by` names breakdowns, or is "all". `seeds=True` declares all directories to be seeds of one
        system. `audio_source` is the model's input audio, if no record states it.

        For other conventions: `strings` is the numbers of the lowest and highest string ("0-5", "5-0", "1-6" or
        "6-1"), or "none" to read only the pitches of files of notes. `silence` is the position of its class ("first"
        or "last"), `hop` (samples) and `sample_rate` (Hz) set the frame rate, and `tuning` (Tuning or text) is the
        tuning that the frets assume.

    Returns
    -------
    results : list of Result
        One for each system, condition and protocol.

    Raises
    ------
    GuitarbenchError
        If a file is invalid, a track is missing or unknown, or a record shows that a test track was trained on.

    Examples
    --------
    >>> import guitarbench as gb
    >>> [result.system for result in gb.score_systems(["predictions", "other-predictions"])]
    ['predictions', 'other-predictions']
    """
    return [result for results, _ in read_systems(predictions, **options) for result in results]


def read_systems(
    predictions: Sequence[PathLike],
    *,
    data: DatasetLike | None = None,
    protocol: str = "standard",
    split: SplitLike | None = None,
    partial: bool = False,
    by: Sequence[str] | str = (),
    seeds: bool = False,
    audio_source: str | None = None,
    strings: str | None = None,
    silence: Silence = None,
    hop: int | None = None,
    sample_rate: int | None = None,
    tuning: Tuning | str | None = None,
) -> list[tuple[list[Result], list[list[Submission]]]]:
    """Return, for each system and condition, its results by protocol and its submissions by seed and model."""
    if _is_path(predictions) or not predictions or not all(map(_is_path, predictions)):
        raise GuitarbenchError("Pass one directory of predictions to score(), or a list of them to score_systems().")
    if seeds and len({os.path.realpath(path) for path in predictions}) < len(predictions):
        raise GuitarbenchError("A directory is passed twice, which would hide the variance of the seeds. Pass it once.")
    protocols = list(PROTOCOLS.values()) if protocol == "all" else [get_protocol(protocol)]
    groupings = [name.strip().lower() for names in ([by] if isinstance(by, str) else by) for name in names.split(",")]
    read_submission = functools.partial(
        Submission,
        data=data,
        split=split,
        partial=partial,
        audio_source=audio_source,
        reading=Conventions(strings, silence, hop, sample_rate),
        tuning=parse_tuning(tuning) if isinstance(tuning, str) else tuning,
    )

    def score_directory(path: Path) -> _Run:
        # Models replace the folds, so a split with several folds does not apply to them.
        models = find_model_directories(path)
        submissions = [read_submission(item, is_single_fold=bool(models)) for item in models.values() or [path]]
        results = []
        for scoring_protocol in protocols:
            scored = [submission.score(scoring_protocol, system=str(path), by=groupings) for submission in submissions]
            results.append(merge_models(dict(zip(models, scored, strict=True))) if models else scored[0])
        return _Run(results, submissions, str(path))

    systems: list[list[_Run]] = []
    for path in (run for argument in predictions for run in find_run_directories(Path(argument).expanduser())):
        runs = sorted(map(score_directory, find_dataset_directories(path)), key=lambda run: run.condition or "")
        are_conditions = len({run.condition for run in runs}) == len(runs)
        for run in runs:
            _add_run(systems, run._replace(label=str(path)) if are_conditions else run, is_seed=seeds)

    # Systems with the same name are distinguished by their paths.
    name_counts = Counter((runs[0].name, runs[0].condition) for runs in systems)
    ambiguous_names = {name for (name, _), count in name_counts.items() if count > 1}
    merged = []
    for runs in systems:
        name = runs[0].label if runs[0].name in ambiguous_names else runs[0].name
        results = map(merge_seeds, zip(*(run.results for run in runs), strict=True))
        merged.append(([replace(result, system=name) for result in results], [run.submissions for run in runs]))
    return merged


def _add_run(systems: list[list[_Run]], run: _Run, *, is_seed: bool) -> None:
    """Add `run` to the system of which it is another seed, or else as a new system."""
    for runs in systems:
        if is_seed and run.key and runs[0].key and run.name != runs[0].name:
            raise GuitarbenchError(f"{run.label} is of '{run.name}', not '{runs[0].name}'. Omit `seeds`.")
        seeds = [other.seed for other in (*runs, run)]
        is_new_seed = run.key == runs[0].key and None not in seeds and len(set(seeds)) == len(seeds)
        if is_new_seed or (is_seed and run.condition == runs[0].condition):
            runs.append(run)
            return
    systems.append([run])


def read_system(predictions: PathLike, **options: Any) -> tuple[Result, Submission]:
    """As `read_systems`, for one system under one protocol."""
    if options.get("protocol") == "all":
        raise GuitarbenchError("This takes one protocol, not all of them. Name one, or call score_systems().")
    systems = read_systems([predictions], **options)
    if len(systems) > 1:
        raise GuitarbenchError(f"{predictions} contains several splits, datasets or conditions. Name one subdirectory.")
    return systems[0][0][0], systems[0][1][0][0]


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)
