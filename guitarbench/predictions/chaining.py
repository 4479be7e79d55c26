"""The record of a system that post-processes the predictions of another."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from guitarbench.datasets.dataset import find_dataset
from guitarbench.errors import GuitarbenchError
from guitarbench.predictions.record import (
    ANY_CORPUS,
    RECORD_FILENAME,
    FoldRecord,
    Record,
    qualify_track_id,
    read_record,
)


class SourceRecord(NamedTuple):
    directory: Path
    record: Record


def find_source_record(paths: Iterable[Path]) -> SourceRecord | None:
    """Return the one record of the files `paths`. As for `score`, it is in their directory or in its parent."""
    files_by_record: dict[Path | None, Path] = {}
    for parent, path in {path.absolute().parent.resolve(): path for path in paths}.items():
        candidates = (directory for directory in (parent, parent.parent) if (directory / RECORD_FILENAME).is_file())
        files_by_record[next(candidates, None)] = path
    if len(files_by_record) > 1:
        first, second, *_ = files_by_record.values()
        raise GuitarbenchError(f"{first} and {second} do not share one {RECORD_FILENAME}. Process them separately.")
    directory = next(iter(files_by_record), None)
    return SourceRecord(directory, record) if directory and (record := read_record(directory)) else None


def chain_record(
    source: SourceRecord | None,
    names: Collection[str],
    select_fold: Callable[[str], str],
    get_seen_tracks: Callable[[str], Iterable[str]],
    output_directory: Path,
) -> Record:
    """Return `source` for `output_directory`, with each fold having also seen what the second system has.

    `names` are the stems of the input files. `select_fold` maps a track's name to the second system's fold. A fold of
    `source` whose tracks go to several of those is split. Without `source`, the first system is marked as unrecorded.
    """
    if source is None:
        test = tuple(qualify_track_id(ANY_CORPUS, name) for name in sorted(names))
        record = Record("", {"": FoldRecord(test, ())}, settings={"unrecorded_input": True})
    else:
        record = replace(source.record, data=_relocate_data(source, output_directory), files=())

    folds = {}
    for source_name, source_fold in record.folds.items():
        tests: dict[str, list[str]] = defaultdict(list)
        for name in source_fold.test:
            tests[select_fold(name)].append(name)
        for fold, test_names in (tests or {select_fold(""): []}).items():
            seen = tuple(sorted({*source_fold.seen, *get_seen_tracks(fold)}))
            name = source_name if source_name and len(tests) <= 1 else f"{source_name}-{fold}".removeprefix("-")
            folds[name] = FoldRecord(tuple(test_names), seen)
    # A file that no fold of `source` claims stays unclaimed, but the model that processed it must be listed.
    listed_folds = {select_fold(name) for fold_record in record.folds.values() for name in fold_record.test or [""]}
    for fold in sorted(set(map(select_fold, names)) - listed_folds):
        folds[f"unclaimed-{fold}"] = FoldRecord((), tuple(get_seen_tracks(fold)))
    return replace(record, folds=folds)


def _relocate_data(source: SourceRecord, output_directory: Path) -> tuple[str, ...]:
    """The paths in `data` may be relative to the record's directory."""
    try:
        paths = source.record.data
        return tuple(find_dataset(paths, source.directory).get_search_paths(output_directory)) if paths else ()
    except GuitarbenchError:
        return source.record.data
