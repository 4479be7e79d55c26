"""Loading the systems that a command names: directories of predictions, `score --json` files and entry ids."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from guitarbench.errors import GuitarbenchError, format_list
from guitarbench.files import PathLike, convert_content, read_json
from guitarbench.progress import logger
from guitarbench.scoring.archive import read_entry_result
from guitarbench.scoring.protocols import get_protocol
from guitarbench.scoring.result import Result
from guitarbench.scoring.stored_counts import decode_result
from guitarbench.scoring.submission import Submission
from guitarbench.workflows.score import read_systems

SCORE_TOLERANCE = 1e-9


class System(NamedTuple):
    """A result under one condition, and its predictions by seed and model, which are empty for a stored result."""

    result: Result
    submissions: Sequence[Sequence[Submission]] = ()


class _StoredScores(msgspec.Struct):
    system: str
    protocol: str
    signature: str
    mean: dict[str, float | None]
    counts: dict[str, Any] | None = None


def to_sequence(value: object) -> list[Any]:
    """Wrap a single path or dataset in a list."""
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]


def score_directories(directories: Sequence[PathLike], options: Mapping[str, Any]) -> list[System]:
    if options.get("protocol") == "all":
        raise GuitarbenchError("This requires one protocol; got `protocol='all'`.")
    return [System(results[0], submissions) for results, submissions in read_systems(directories, **options)]


def score_conditions(directories: Sequence[PathLike], options: Mapping[str, Any]) -> list[System]:
    """Score the seeds of one system under each of its conditions, the original audio first."""
    systems = score_directories(directories, options)
    names = dict.fromkeys(system.result.system for system in systems)
    if len(names) > 1:
        raise GuitarbenchError(
            f"These predictions are from {len(names)} systems: {format_list(names)}. Pass one system, or "
            "`seeds=True` if they are its seeds."
        )
    return sorted(systems, key=lambda system: system.result.condition is not None)


def select_original_audio(systems: Sequence[System]) -> list[System]:
    """Drop the degraded conditions of each system that was also scored on the original audio."""
    names = {system.result.system for system in systems if system.result.condition is None}
    selected = [system for system in systems if system.result.condition is None or system.result.system not in names]
    if len(selected) < len(systems):
        logger.info("Using the original audio. For a degraded condition, pass its subdirectory.")
    return selected


def find_changed_scores(stored: Mapping[str, float | None], actual: Mapping[str, float | None]) -> list[str]:
    """Describe each stored score that differs from the recomputed one."""
    changes = []
    for name, old in stored.items():
        new = actual.get(name)
        if (old is None) != (new is None) or not math.isclose(old or 0, new or 0, abs_tol=SCORE_TOLERANCE):
            changes.append(f"{name} is {new}, not {old}")
    return changes


def read_scores_file(path: Path, protocol: str | None) -> list[System]:
    """Read the output of `score --json`. If it has several protocols, keep `protocol`, by default the first."""
    content = read_json(path)
    items = convert_content(content.get("results", [content]), list[_StoredScores], f"{path} is not from `score`")
    protocol = get_protocol(protocol).name if protocol else items[0].protocol if items else "standard"
    systems = []
    for item in items:
        if item.counts is None:
            raise GuitarbenchError(
                f"{path} has no counts for each track. Write it again with `guitarbench score --json`."
            )
        if item.protocol == protocol:
            result = decode_result(item.counts, item.system, item.protocol, item.signature, path)
            if changes := find_changed_scores(item.mean, result.mean):
                raise GuitarbenchError(f"{path} contradicts its counts: {changes[0]}. Score the predictions again.")
            systems.append(System(result))
    if not systems:
        raise GuitarbenchError(f"{path} has no result under the protocol '{protocol}'. Score with that `protocol`.")
    return systems


def load_systems(
    sources: Iterable[PathLike | Result], entry_paths: Mapping[str, Path], options: Mapping[str, Any]
) -> list[System]:
    """Load `sources` in order, on their original audio. A stored result sets the default protocol of the others."""
    options, loaded = dict(options), []
    for source in sources:
        stored: list[System] = []
        if isinstance(source, Result):
            stored = [System(source)]
        elif str(source) in entry_paths and not os.path.exists(source):
            stored = [System(read_entry_result(entry_paths[str(source)]))]
        elif (path := Path(source).expanduser()).suffix.lower() == ".json" and not path.is_dir():
            stored = select_original_audio(read_scores_file(path, options.get("protocol")))
        if stored and not isinstance(source, Result):
            options.setdefault("protocol", stored[0].result.protocol.name)
        loaded.append((source, stored))
    named_systems: list[tuple[object, System]] = []
    # Adjacent directories are scored together, so that seeds are merged.
    for is_stored, group in itertools.groupby(loaded, lambda pair: bool(pair[1])):
        pairs: list[Any] = list(group)
        if is_stored:
            named_systems += [(source, system) for source, stored in pairs for system in stored]
        else:
            systems = select_original_audio(score_directories([source for source, _ in pairs], options))
            named_systems += [(system.submissions[0][0].path, system) for system in systems]
    names = [system.result.system for _, system in named_systems]
    return [
        system._replace(result=replace(system.result, system=f"{name} ({source})"))
        if names.count(name) > 1 and not isinstance(source, Result)
        else system
        for name, (source, system) in zip(names, named_systems, strict=True)
    ]
