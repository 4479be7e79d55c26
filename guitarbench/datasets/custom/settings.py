"""A take's settings as a dictionary: how they persist between builds, and how they are stored and hashed.

The keys are those of the options, the sheet and the manifest. A key that is absent has its default.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from guitarbench.music.fretboard import Tuning

SettingValues = Mapping[str, Any]
DEFAULT_SETTINGS: dict[str, Any] = {
    "track": None,
    "bars": None,
    "capo": None,
    "tuning": None,
    "strings": None,
    "sustain": "marked",
    "swing": True,
    "align": None,
    "offset": None,
}


def merge_settings(earlier: SettingValues, later: SettingValues) -> dict[str, Any]:
    """Apply `later` over `earlier`. `offset` and `align` are alternatives, so each supersedes the other."""
    superseded_key = "align" if "offset" in later else "offset" if later.get("align", "none") != "none" else None
    return {key: value for key, value in earlier.items() if key != superseded_key} | dict(later)


def omit_settings(values: SettingValues, keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}


def encode_settings(values: SettingValues) -> dict[str, Any]:
    encoded = {key: values[key] for key in DEFAULT_SETTINGS if key in values}
    if bars := values.get("bars"):
        encoded["bars"] = list(bars)
    if "offset" in values:
        encoded["offset"] = float(values["offset"])
    if tuning := values.get("tuning"):
        encoded["tuning"] = {"strings": [int(pitch) for pitch in tuning.strings], "capo": tuning.capo}
    return encoded


def decode_settings(encoded: SettingValues) -> dict[str, Any]:
    values = dict(encoded)
    if bars := encoded.get("bars"):
        values["bars"] = tuple(bars)
    if tuning := encoded.get("tuning"):
        values["tuning"] = Tuning(tuple(tuning["strings"]), tuning["capo"])
    return values


def format_settings(values: SettingValues) -> str:
    """Format `values` for a message, such as `bars=1-4 capo=2`."""
    shown = dict(values)
    if bars := values.get("bars"):
        shown["bars"] = f"{bars[0]}-{bars[1] or ''}"
    if tuning := values.get("tuning"):
        shown["tuning"] = ",".join(map(str, tuning.strings))
    return " ".join(f"{key}={shown[key]}" for key in DEFAULT_SETTINGS if key in shown)


class InputHasher:
    """Hashes a take's files together with any settings.

    The hashed text is a stored format: it equals what format version 1 hashed, and must not follow renames.
    """

    def __init__(
        self, score_files: Sequence[Path], correction_files: Sequence[Path], audio_hash: str | None, render: bool
    ) -> None:
        self._prefix = f"({[path.name for path in score_files]!r}, Settings("
        self._suffix = f"), {audio_hash!r}, {render!r}, 1)".encode()
        for path in [*score_files, *correction_files]:
            with path.open("rb") as file:
                self._suffix += hashlib.file_digest(file, "sha256").digest()

    def hash_settings(self, values: SettingValues) -> str:
        return self.hash_fields([format_field(key, value) for key, value in (DEFAULT_SETTINGS | {**values}).items()])

    def hash_fields(self, fields: Sequence[str]) -> str:
        return hashlib.sha256((self._prefix + ", ".join(fields)).encode() + self._suffix).hexdigest()[:16]


def format_field(key: str, value: Any) -> str:
    if isinstance(value, Tuning):
        return f"{key}=Tuning(strings={value.strings!r}, capo={value.capo!r})"
    return f"{key}={value!r}"
