"""Rebuilding the takes of a format version 1 dataset, which stored only a hash of their files and settings."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, product
from pathlib import Path
from typing import Any

from guitarbench.datasets.custom.corrections import list_correction_files
from guitarbench.datasets.custom.settings import (
    DEFAULT_SETTINGS,
    InputHasher,
    SettingValues,
    format_field,
    merge_settings,
    omit_settings,
)
from guitarbench.datasets.custom.takes import Take
from guitarbench.datasets.manifest import Manifest, StoredLabels, hash_files
from guitarbench.errors import GuitarbenchError
from guitarbench.formats.stored_track import read_track
from guitarbench.music.fretboard import MAX_CAPO, Tuning

# The bounds of the search for the settings of a format version 1 track.
MAX_RECOVERED_SETTINGS, MAX_RECOVERED_BAR, MAX_RECOVERED_TRACK = 3, 64, 8


def recover_settings(
    take: Take, manifest: Manifest, directory: Path, audio_hash: str | None, stored_correction: Path | None
) -> dict[str, Any] | None:
    """Find the settings that `take` was last built with. None means that it has labels, and they are unknown."""
    labels, render, tuning = manifest.labels.get(take.id), False, None
    if labels:
        audio = manifest.audio.get(take.id)
        render = manifest.synthetic and audio is not None
        audio_hash = audio.source if audio and not render else None
        with suppress(GuitarbenchError):
            tuning = read_track(directory / labels.path, track_id=take.id).tuning
    elif take.id not in manifest.rejected:
        return {}
    expected_hash = labels.source if labels else manifest.rejected[take.id].source
    hasher = InputHasher(take.score.files, _list_applied_files(labels, stored_correction), audio_hash, render)
    if hasher.hash_settings(requested := merge_settings(take.option_settings, take.sheet_settings)) == expected_hash:
        return requested
    if not labels or _is_score_unchanged(take, labels):
        for base in [take.sheet_settings, {}] if take.sheet_settings else [{}]:
            if (recovered := _search_settings(hasher, expected_hash, base, tuning)) is not None:
                return recovered
    return None if labels else {}


def has_unchanged_files(
    take: Take, manifest: Manifest, audio_hash: str | None, correction: Path | None, stored_correction: Path | None
) -> bool:
    labels, audio = manifest.labels[take.id], manifest.audio.get(take.id)
    return (
        _is_score_unchanged(take, labels)
        and (audio is not None if manifest.synthetic else audio_hash == (audio and audio.source))
        and hash_files(list_correction_files(correction)) == hash_files(_list_applied_files(labels, stored_correction))
    )


def _is_score_unchanged(take: Take, labels: StoredLabels) -> bool:
    return hash_files(take.score.files) in (labels.music_hashes or "").split()


def _list_applied_files(labels: StoredLabels | None, stored_correction: Path | None) -> list[Path]:
    return list_correction_files(stored_correction) if labels and labels.timing == "corrected" else []


def _search_settings(
    hasher: InputHasher, expected_hash: str, base: SettingValues, tuning: Tuning | None
) -> dict[str, Any] | None:
    """Find the settings that were added to `base` to give `expected_hash`. `tuning` is the stored track's."""
    candidates = omit_settings(_list_candidate_values(tuning), base)
    for keys in _list_key_subsets(list(candidates)):
        field_choices = [
            {format_field(key, value): value for value in (candidates[key] if key in keys else [base_value])}
            for key, base_value in (DEFAULT_SETTINGS | {**base}).items()
        ]
        for fields in product(*field_choices):
            if hasher.hash_fields(fields) == expected_hash:
                matches = zip(DEFAULT_SETTINGS, field_choices, fields, strict=True)
                return {**base} | {key: choices[field] for key, choices, field in matches if key in keys}
    return None


def _list_candidate_values(tuning: Tuning | None) -> dict[str, Sequence[Any]]:
    bar_numbers = range(1, MAX_RECOVERED_BAR + 1)
    return {
        "capo": [tuning.capo] if tuning else range(MAX_CAPO // 2 + 1),
        "tuning": [Tuning(tuning.strings), tuning] if tuning else [],
        "track": range(1, MAX_RECOVERED_TRACK + 1),
        "strings": ["0-5", "5-0", "1-6", "6-1"],
        "sustain": ["written", "ring"],
        "swing": [False],
        "align": ["auto", "shift", "none"],
        "bars": [(first, last) for first in bar_numbers for last in (None, *bar_numbers[first - 1 :])],
    }


def _list_key_subsets(keys: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for size in range(MAX_RECOVERED_SETTINGS + 1):
        yield from combinations(keys, size)
