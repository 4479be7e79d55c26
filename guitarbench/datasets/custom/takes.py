"""A take is the input of one track: a score, its settings, and optionally a recording."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from guitarbench.datasets.custom.settings import SettingValues
from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.music.fretboard import MAX_CAPO, Tuning
from guitarbench.music.numbering import NUMBERINGS
from guitarbench.music.playback import SUSTAINS

ALIGN_METHODS = ("auto", "shift", "none")
MAX_TRACK_NUMBER, MAX_OFFSET_SECONDS = 999, 100_000


@dataclass(frozen=True)
class Settings:
    """The settings of `build_dataset` that determine a take's labels. None means the score's own value."""

    track: int | None = None
    bars: tuple[int, int | None] | None = None
    capo: int | None = None
    tuning: Tuning | None = None
    strings: str | None = None
    sustain: str = "marked"
    swing: bool = True
    align: str | None = None
    offset: float | None = None

    def __post_init__(self) -> None:
        get_option(dict.fromkeys(SUSTAINS), self.sustain, "sustain")
        get_option(dict.fromkeys(ALIGN_METHODS), self.method, "alignment method")
        get_option(NUMBERINGS, self.strings or "0-5", "string numbering")
        if not 0 <= (self.capo or 0) <= MAX_CAPO:
            raise GuitarbenchError(f"`capo` must be from 0 to {MAX_CAPO}; got {self.capo}.")
        if self.track is not None and not 1 <= self.track <= MAX_TRACK_NUMBER:
            raise GuitarbenchError(f"`track` must be from 1 to {MAX_TRACK_NUMBER}; got {self.track}.")
        if not abs(self.offset or 0) <= MAX_OFFSET_SECONDS:
            raise GuitarbenchError(f"`offset` must be within {MAX_OFFSET_SECONDS} seconds of 0; got {self.offset}.")
        if self.offset is not None and self.method != "none":
            raise GuitarbenchError(
                f"`offset` replaces alignment, so it conflicts with `align={self.align!r}`. Pass only one."
            )

    @property
    def method(self) -> str:
        return self.align or ("auto" if self.offset is None else "none")

    def override_tuning(self, tuning: Tuning) -> Tuning:
        return Tuning((self.tuning or tuning).strings, tuning.capo if self.capo is None else self.capo)


@dataclass(frozen=True)
class ScoreFiles:
    """A notation file, or the MIDI files of one song. `path` is the file or directory that messages name."""

    name: str
    path: Path
    files: tuple[Path, ...]
    is_midi: bool


@dataclass(frozen=True)
class Take:
    """`option_settings` and `sheet_settings` are the values that this run specifies, in increasing precedence."""

    id: str
    score: ScoreFiles
    settings: Settings
    recording: Path | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)
    option_settings: SettingValues = field(default_factory=dict)
    sheet_settings: SettingValues = field(default_factory=dict)


class SampleSource(NamedTuple):
    """A directory of recorded notes for the synthesizer."""

    directory: Path
    content_hash: str
