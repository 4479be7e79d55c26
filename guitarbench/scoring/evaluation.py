"""Counting a set of tracks, in total and by group."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from guitarbench.errors import GuitarbenchError, format_count, format_list, get_option
from guitarbench.music.notes import Notes
from guitarbench.music.track import Track
from guitarbench.predictions.prediction import Prediction
from guitarbench.progress import logger
from guitarbench.scoring.counts import TrackCounts
from guitarbench.scoring.engine import GROUPINGS_WITHIN_TRACKS, iter_comparisons
from guitarbench.scoring.metrics import Scores, TrackStatistics
from guitarbench.scoring.protocols import TECHNIQUES, Protocol

MAX_GROUP_COUNT = 24
Breakdowns = Mapping[str, Mapping[str, Scores]]


def evaluate_tracks(
    tracks: Sequence[Track],
    predictions: Sequence[Prediction],
    protocol: Protocol,
    by: Sequence[str] = (),
    techniques: Sequence[str] = (),
) -> tuple[TrackStatistics, Breakdowns]:
    """Count every track, and break the counts down by each of `by`. `techniques` are those that the labels have."""
    predictions = _match_empty_notes(predictions)
    techniques = [name for name in TECHNIQUES if name in techniques] if has_techniques(predictions) else []
    attributes = dict.fromkeys(name for track in tracks for name in track.attributes)
    if "all" in by:
        # An attribute with one value, or with nearly one for each track, groups nothing.
        sizes = {name: len({track.attributes.get(name) for track in tracks}) for name in attributes}
        by = [*(name for name in sizes if 1 < sizes[name] <= MAX_GROUP_COUNT), *GROUPINGS_WITHIN_TRACKS, "track"]
    for grouping in by:
        get_option(attributes | dict.fromkeys((*GROUPINGS_WITHIN_TRACKS, "track")), grouping, "breakdown")
    track_counts: dict[int, TrackCounts] = {}
    group_counts: dict[str, dict[str, list[TrackCounts]]] = {
        name: defaultdict(list) for name in by if name in GROUPINGS_WITHIN_TRACKS
    }
    for indices, comparison in iter_comparisons(tracks, predictions, protocol):
        track_counts |= zip(indices, comparison.count_levels(techniques), strict=True)
        for grouping, groups in group_counts.items():
            for group, counts in comparison.count_groups(grouping).items():
                groups[group].append(counts)

    statistics = TrackStatistics([track_counts[index] for index in range(len(tracks))], protocol)
    _check_omitted_levels(statistics, tracks)
    return statistics, {
        name: _pool_groups(group_counts[name], protocol)
        if name in group_counts
        else _group_tracks(statistics, tracks, name)
        for name in by
    }


def has_techniques(predictions: Sequence[Prediction]) -> bool:
    return any(item.notes is not None and item.notes.technique is not None for item in predictions)


def _match_empty_notes(predictions: Sequence[Prediction]) -> Sequence[Prediction]:
    """An empty file does not show whether a system estimates strings, so it follows the other tracks."""
    has_strings = {item.notes.has_strings for item in predictions if item.notes}
    if not has_strings or all(item.notes is None or item.notes for item in predictions):
        return predictions
    empty = np.zeros(0)
    notes = Notes(empty, empty, empty, empty) if any(has_strings) else Notes.from_pitches(empty, empty, empty)
    return [item if item.notes is None or len(item.notes) else replace(item, notes=notes) for item in predictions]


def _check_omitted_levels(statistics: TrackStatistics, tracks: Sequence[Track]) -> None:
    protocol = statistics.protocol
    levels = [level for level in protocol.levels if level not in ("technique", "playability")]
    for level in levels if len(tracks) > 1 else ():
        units = {track.id: counts.get(level) for track, counts in zip(tracks, statistics.track_counts, strict=True)}
        missing_ids = {
            f"{level} level is": [name for name in units if not units[name]],
            f"{level} level's tab metrics are": [
                name for name, unit in units.items() if unit and "tab_matches" not in unit[0]
            ],
        }
        for subject, ids in missing_ids.items():
            if 0 < len(ids) < len(tracks):
                logger.warning(
                    f"The {subject} omitted, because of {format_count(len(ids), 'track')} without that output: "
                    f"{format_list(ids, max_items=5)}."
                )
    if not statistics.names:
        raise GuitarbenchError(
            f"None of the levels of '{protocol.name}' ({format_list(protocol.levels)}) can be scored for every "
            "track. Provide notes or a frame_tab array for each track."
        )


def _group_tracks(statistics: TrackStatistics, tracks: Sequence[Track], attribute: str) -> dict[str, Scores]:
    groups = defaultdict(list)
    for row, track in enumerate(tracks):
        groups[track.id if attribute == "track" else track.attributes.get(attribute, "unknown")].append(row)
    return {group: statistics.compute_scores(rows) for group, rows in sorted(groups.items())}


def _pool_groups(groups: Mapping[str, list[TrackCounts]], protocol: Protocol) -> dict[str, Scores]:
    """Pool the counts under every protocol: a segment that does not use a string would otherwise score 0 for it."""
    scores = {}
    for group in sorted(groups, key=int):
        statistics = TrackStatistics(groups[group], replace(protocol, unit="fold"))
        if statistics.names and statistics.statistics.any():
            scores[group] = statistics.compute_scores()
    return scores
