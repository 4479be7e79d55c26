"""An experiment: a run for each seed and sweep point, in one directory that a repeated command resumes."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from filelock import FileLock

from guitarbench.datasets.dataset import Dataset
from guitarbench.errors import GuitarbenchError
from guitarbench.files import PathLike, handle_write_errors, is_empty_directory, write_bytes
from guitarbench.formats.run_files import RANKING_FILENAME, RUN_FILENAME, USER_MODEL_FILENAME
from guitarbench.formats.text_table import format_csv
from guitarbench.runs.recipe_files import Variant
from guitarbench.runs.run import StoredRun


def allocate_runs(
    plans: Sequence[StoredRun], variants: Sequence[Variant], datasets: Sequence[Dataset], out: PathLike | None
) -> tuple[Path, list[StoredRun]]:
    """Write the runs into `out`, or else under `./runs`: where the same runs are unfinished, or in a new directory."""
    names = [_format_run_name(variant, variants) for variant in variants]
    default = Path("runs") / plans[0].recipe.name
    candidates = itertools.chain([default], (Path(f"{default}-{number}") for number in itertools.count(2)))
    for directory in candidates if out is None else [Path(out).expanduser()]:
        runs = [replace(plan, directory=directory / name) for plan, name in zip(plans, names, strict=True)]
        if out is not None and (runs[0].directory / RUN_FILENAME).exists():
            StoredRun.read(runs[0].directory)  # Raises if the file is corrupt or has a newer format.
        if not _is_available(directory, runs, is_default=out is None):
            continue
        with handle_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
        # A concurrent call may have claimed the directory since the first check.
        with FileLock(directory / ".claim.lock"):
            if _is_available(directory, runs, is_default=out is None):
                for run in runs:
                    for source, dataset in zip(run.sources, datasets, strict=True):
                        source.search_paths[:] = dataset.get_search_paths(run.directory)
                    run.write()
                return directory, runs
    raise GuitarbenchError(
        f"{directory} is already in use, by other files or another recipe, data or folds. Pass a new `out`."
    )


def _is_available(directory: Path, runs: Sequence[StoredRun], *, is_default: bool) -> bool:
    """A default directory is reused only to resume exactly `runs`; an explicit one may also gain seeds."""
    if is_empty_directory(directory):
        return True
    other_runs = {path.parent for path in directory.glob(f"*/{RUN_FILENAME}")} - {run.directory for run in runs}
    is_finished = all(run.is_finished(fold) for run in runs for fold in run.folds)
    return _has_same_runs(runs) and not (is_default and (other_runs or is_finished))


def _format_run_name(variant: Variant, variants: Sequence[Variant]) -> str:
    parts = [f"point-{variant.point:03}"] if variant.swept else []
    if len({other.recipe.seed for other in variants}) > 1:
        parts.append(f"seed-{variant.recipe.seed}")
    return "-".join(parts)


def _has_same_runs(runs: Sequence[StoredRun]) -> bool:
    """Return whether writing `runs` has begun, and all that was written matches them."""
    written, first = [run for run in runs if (run.directory / RUN_FILENAME).exists()], runs[0]
    try:
        if written:
            return all(StoredRun.read(run.directory).get_training_key() == run.get_training_key() for run in written)
        model_path = first.directory / USER_MODEL_FILENAME
        return list(first.directory.glob("[!.]*")) == [model_path] and model_path.read_bytes() == (first.code or None)
    except (GuitarbenchError, OSError):
        return False


def rank_sweep(runs: Sequence[StoredRun], variants: Sequence[Variant], directory: Path) -> list[dict[str, Any]]:
    """Rank the points by their mean validation score, best first, and write the table. Test tracks are not used."""
    rows = []
    for point, swept in {variant.point: variant.swept for variant in variants}.items():
        pairs = zip(variants, runs, strict=True)
        scores = [run.get_validation_score() for variant, run in pairs if variant.point == point]
        seed_std = stdev(scores) if len(scores) > 1 else None
        rows.append({"point": point, **swept, "validation_score": mean(scores), "seed_std": seed_std})
    rows.sort(key=lambda row: -row["validation_score"])
    table = format_csv([list(rows[0]), *(list(row.values()) for row in rows)])
    write_bytes(directory / RANKING_FILENAME, table.encode())
    return rows
