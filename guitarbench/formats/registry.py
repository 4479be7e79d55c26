"""The registry of note and score formats. Each is a module of `plugins/` that defines `FORMAT`.

`--help` imports this module, so it imports a format, and with it numpy, only when one is requested.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from guitarbench.errors import GuitarbenchError, format_list, get_option
from guitarbench.files import write_bytes

if TYPE_CHECKING:
    from guitarbench.formats.wav import Recording
    from guitarbench.music.fretboard import Tuning
    from guitarbench.music.notation import NotatedScore
    from guitarbench.music.score import Score
    from guitarbench.music.track import Track


class ReadOptions(NamedTuple):
    """The parameters of `read_note_file`."""

    tuning: Tuning | None
    strings: str | None
    validate: bool
    pitches_only: bool


@dataclass(frozen=True)
class Format:
    """A file format. It has `write`, for notes in seconds, or `encode_score` or `encode_with_audio`, for notation.

    Attributes
    ----------
    suffixes : tuple of str
        The suffixes of its files. The first is used for writing.
    read, read_score : callable, optional
        Read a file as a track in seconds, or as a score that is yet to be played.
    list_members : callable, optional
        For a format that writes a directory for each track: the file names, given the number of strings.
    needs_beats : bool
        Whether the writer uses more than the track's notes and tuning.
    always_simplifies : bool
        Whether the format is only for people to read.
    """

    suffixes: tuple[str, ...]
    write: Callable[[Path, Track], None] | None = None
    encode_score: Callable[[NotatedScore], bytes] | None = None
    encode_with_audio: Callable[[NotatedScore, Iterable[Recording]], bytes] | None = None
    read: Callable[[Path, ReadOptions], Track] | None = None
    read_score: Callable[[Path], Score] | None = None
    list_members: Callable[[int], list[str]] | None = None
    needs_beats: bool = True
    always_simplifies: bool = False

    def list_paths(self, track_id: str, string_count: int) -> list[str]:
        """Return the relative path of each file that `write_track` writes."""
        if self.list_members:
            return [f"{track_id}/{name}" for name in self.list_members(string_count)]
        return [track_id + self.suffixes[0]]

    def write_track(
        self, directory: Path, track: Track, *, simplify: bool = False, audio: Iterable[Recording] = ()
    ) -> Path:
        """Write `track` into `directory`, and return the path. `simplify` applies to notation: see `notate_track`.

        `audio` yields the blocks of the recording. Pass a generator, since most formats never read it.
        """
        from guitarbench.music.notation import notate_track

        if self.needs_beats and not track.notes.has_strings:
            raise GuitarbenchError(f"{track.id} has notes without strings. Run `guitarbench assign-strings` on them.")
        path = directory / (track.id if self.list_members else track.id + self.suffixes[0])
        notate = partial(notate_track, track, simplify=simplify or self.always_simplifies)
        if self.write:
            self.write(path, track)
        elif self.encode_score:
            write_bytes(path, self.encode_score(notate()))
        elif self.encode_with_audio:
            write_bytes(path, self.encode_with_audio(notate(), audio))
        return path


@cache
def list_format_names() -> list[str]:
    file_names = os.listdir(Path(__file__).with_name("plugins"))
    return sorted(name[:-3].replace("_", "-") for name in file_names if name.endswith(".py") and name[0].isalpha())


def get_format(name: str) -> Format:
    get_option(dict.fromkeys(list_format_names()), name, "format")
    file_format: Format = import_module(f"guitarbench.formats.plugins.{name.replace('-', '_')}").FORMAT
    return file_format


@cache
def _get_formats_by_suffix() -> dict[str, Format]:
    formats = [item for item in map(get_format, list_format_names()) if item.read or item.read_score]
    return {suffix: file_format for file_format in formats for suffix in file_format.suffixes}


def _find_format(suffix: str) -> Format | None:
    """Try the format that is named like `suffix` first, which avoids importing the others."""
    if suffix[1:] in list_format_names() and (file_format := get_format(suffix[1:])).read:
        return file_format
    return _get_formats_by_suffix().get(suffix)


def list_note_suffixes() -> tuple[str, ...]:
    """Return the suffixes that `read_note_file` accepts."""
    return tuple(suffix for suffix, file_format in _get_formats_by_suffix().items() if file_format.read)


def read_note_file(
    path: Path,
    tuning: Tuning | None = None,
    *,
    strings: str | None = None,
    validate: bool = True,
    pitches_only: bool = False,
) -> Track:
    """Read a file of notes in seconds, or a directory of per-string MIDI files.

    `tuning` defaults to the file's, and else to standard tuning. `strings` is a key of `NUMBERINGS`. Without
    `validate`, the caller checks the notes against the tuning, so that it can diagnose a wrong convention, and
    a file without strings gives notes without strings. With `pitches_only`, the caller needs only sounding pitches:
    a file without strings is accepted, and the pitches in a file take precedence over its strings and `tuning`.
    """
    file_format = _find_format(".mid" if path.is_dir() else path.suffix.lower())
    if not (file_format and file_format.read):
        raise GuitarbenchError(f"{path} is not a file of notes. Pass one of: {format_list(list_note_suffixes())}.")
    track = file_format.read(path, ReadOptions(tuning, strings, validate, pitches_only))
    if validate and (message := track.notes.find_first_error(len(track.tuning))):
        raise GuitarbenchError(f"{path}: {message}. Correct or remove that note.")
    return track


def read_score(path: Path) -> Score:
    """Read a score by its suffix, and else as Guitar Pro. The caller adds the file's name to error messages."""
    guitar_pro, suffix = get_format("gp5"), path.suffix.lower()
    file_format = guitar_pro if suffix in guitar_pro.suffixes else _get_formats_by_suffix().get(suffix, guitar_pro)
    reader = file_format.read_score or guitar_pro.read_score
    assert reader
    return reader(path)
