"""Each track's counts as JSON, from which a result can be rebuilt and tested without its dataset."""

from collections.abc import Sequence
from itertools import islice
from typing import Annotated

import msgspec

from guitarbench.errors import GuitarbenchError
from guitarbench.files import convert_content
from guitarbench.scoring.counts import TrackCounts, convert_version_1_counts
from guitarbench.scoring.metrics import TrackStatistics
from guitarbench.scoring.protocols import get_protocol
from guitarbench.scoring.result import Result
from guitarbench.scoring.signature import Signature

NON_EMPTY = msgspec.Meta(min_length=1)
Count = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Folds = Annotated[dict[str, Annotated[list[str], NON_EMPTY]], NON_EMPTY]


class LevelCounts(msgspec.Struct):
    """`units` has each track's number of units, such as segments. `counts` has a value for each unit, by name."""

    units: list[Annotated[int, msgspec.Meta(ge=0)]]
    counts: Annotated[dict[str, list[Count | None]], NON_EMPTY]


class StoredCounts(msgspec.Struct):
    """`runs` has the counts by level for each seed, and within a seed for each of `models`."""

    folds: Folds
    models: list[str]
    runs: Annotated[list[Annotated[dict[str, LevelCounts], NON_EMPTY]], NON_EMPTY]

    def __post_init__(self) -> None:
        track_count = sum(map(len, self.folds.values()))
        for level in (level for run in self.runs for level in run.values()):
            if len(level.units) != track_count or set(map(len, level.counts.values())) != {sum(level.units)}:
                raise ValueError(f"Expected counts for each unit of {track_count} tracks")
        if self.models and (len(self.runs) % len(self.models) or len(self.folds) > 1):
            raise ValueError(f"Expected one fold, and a run for each of {len(self.models)} models")


class _Version1Counts(msgspec.Struct):
    folds: Folds
    counts: list[dict[str, list[Annotated[list[float], msgspec.Meta(min_length=7, max_length=7)]]]]


def encode_counts(result: Result) -> StoredCounts:
    runs = [_encode_run(statistics.track_counts) for statistics in result.statistics]
    return StoredCounts({fold: list(ids) for fold, ids in result.fold_tracks.items()}, list(result.models), runs)


def _encode_run(tracks: Sequence[TrackCounts]) -> dict[str, LevelCounts]:
    levels = {}
    for level in dict.fromkeys(level for track in tracks for level in track):
        units = [unit for track in tracks for unit in track.get(level, ())]
        if names := dict.fromkeys(name for unit in units for name in unit):
            counts = {name: [unit.get(name) for unit in units] for name in names}
            levels[level] = LevelCounts([len(track.get(level, ())) for track in tracks], counts)
    return levels


def _decode_run(levels: dict[str, LevelCounts]) -> list[TrackCounts]:
    tracks: dict[int, dict[str, list[dict[str, float]]]] = {}
    for name, level in levels.items():
        rows = (zip(level.counts, row, strict=True) for row in zip(*level.counts.values(), strict=True))
        units = ({key: value for key, value in row if value is not None} for row in rows)
        for index, unit_count in enumerate(level.units):
            tracks.setdefault(index, {}).update({name: list(islice(units, unit_count))} if unit_count else {})
    return list(tracks.values())


def decode_result(content: object, system: str, protocol_name: str, signature: str, location: object) -> Result:
    """Validate decoded JSON from `encode_counts` or from a version 1 entry, and rebuild its result."""
    try:
        protocol, parsed_signature = get_protocol(protocol_name), Signature.parse(signature)
    except GuitarbenchError as error:
        raise GuitarbenchError(f"{location}: {error}") from error
    if isinstance(content, dict) and "counts" in content:
        old = convert_content(content, _Version1Counts, location)
        tracks = [{key: list(map(convert_version_1_counts, units)) for key, units in row.items()} for row in old.counts]
        content = {"folds": old.folds, "models": [], "runs": msgspec.to_builtins([_encode_run(tracks)])}
    stored = convert_content(content, StoredCounts, location)
    runs = [TrackStatistics(_decode_run(run), protocol) for run in stored.runs]
    if not runs[0].names or any(run.names != runs[0].names for run in runs):
        raise GuitarbenchError(f"{location} has no complete counts for the protocol '{protocol.name}'. Restore it.")
    return Result(system, parsed_signature, {}, stored.folds, runs, stored.models)


def has_counts_of(result: Result, stored_result: Result) -> bool:
    """Check that `result` has every stored count. It may have more, for metrics that were added since."""
    actual, expected = encode_counts(result), encode_counts(stored_result)
    layouts = [(list(counts.folds.items()), counts.models, len(counts.runs)) for counts in (actual, expected)]
    return layouts[0] == layouts[1] and all(
        name in run and run[name].units == level.units and run[name].counts.items() >= level.counts.items()
        for run, expected_run in zip(actual.runs, expected.runs, strict=True)
        for name, level in expected_run.items()
    )
