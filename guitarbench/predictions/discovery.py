"""Finding which file in a directory of predictions belongs to which track."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from guitarbench.formats.registry import get_format, list_note_suffixes
from guitarbench.music.columns import Array
from guitarbench.music.track_names import TrackNames
from guitarbench.predictions.peers import TABCNN_IDS, TABCNN_OUTPUT, split_tabcnn_fold
from guitarbench.predictions.record import RECORD_FILENAME

ARRAY_SUFFIXES = (".npz", ".npy")
AUDIO_TAGS = {"_mic": "mic", "_mix": "mix", "_hex_cln": "hex-debleeded", "_hex": "hex"}
SEGMENT_PATTERN = re.compile(r"(.+)_(0\d+)")


@dataclass
class TrackFiles:
    """The files of one track. The reader reports more than one source of notes, or of arrays, as a conflict."""

    notes: list[Path] = field(default_factory=list)
    arrays: list[Path] = field(default_factory=list)
    segments: dict[int, Path] = field(default_factory=dict)
    tabcnn: tuple[Path, Array, Array] | None = None


@dataclass
class PredictionFiles:
    tracks: dict[str, TrackFiles] = field(default_factory=lambda: defaultdict(TrackFiles))
    unknown: list[str] = field(default_factory=list)
    audio_sources: set[str] = field(default_factory=set)


def find_predictions(path: Path, ids: Collection[str]) -> PredictionFiles:
    """Find the prediction files in a directory and its immediate subdirectories, or take `path` as the only file."""
    names, index = TrackNames(ids), PredictionFiles()

    def get_track_files(name: str, display_name: str) -> TrackFiles:
        if (track_id := names.find_id(name)) is None:
            index.unknown.append(display_name)
            return TrackFiles()
        tags = re.sub("[.-]", "_", name[len(track_id) :].lower())
        index.audio_sources.update([source for tag, source in AUDIO_TAGS.items() if tag in tags][:1])
        return index.tracks[track_id]

    for file in _iter_candidates(path, names):
        stem, suffix = os.path.splitext(file.name)
        if (
            stem.endswith("_basic_pitch")
            and suffix != ".csv"
            and (suffix == ".npz" or file.with_suffix(".csv").exists())
        ):
            # Its .npz has raw activations, and its MIDI file has the notes of its CSV file with rounded times.
            continue
        if suffix.lower() not in ARRAY_SUFFIXES:
            get_track_files(file.name if file.is_dir() else stem, file.name).notes.append(file)
        elif file.name == TABCNN_OUTPUT and file.parent.name.isdecimal():
            for name, predicted, labels in split_tabcnn_fold(file):
                get_track_files(name, name).tabcnn = (file, predicted, labels)
        elif names.find_id(stem) is None and (segment := SEGMENT_PATTERN.fullmatch(stem)):
            files = get_track_files(segment[1], file.name)
            if files.segments.setdefault(int(segment[2]), file) != file:
                files.arrays.append(file)
        else:
            get_track_files(stem, file.name).arrays.append(file)
    return index


# These test for the common suffixes first, so that scoring them imports no other format.
def _is_supported(name: str) -> bool:
    return name.lower().endswith((".csv", *ARRAY_SUFFIXES)) or name.lower().endswith(list_note_suffixes())


def is_midi_name(name: str) -> bool:
    return not name.endswith(".csv") and name.lower().endswith(get_format("midi").suffixes)


def _iter_candidates(path: Path, names: TrackNames, *, descend: bool = True) -> Iterator[Path]:
    """Yield the files with a supported suffix, and the directories that contain one track's MIDI files."""
    if path.is_file():
        yield from [path] if _is_supported(path.name) else []
        return
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        if entry.name.startswith((".", "~$", "__MACOSX")) or entry.name in (TABCNN_IDS, RECORD_FILENAME):
            continue
        if not entry.is_dir():
            if _is_supported(entry.name):
                yield path / entry.name
        elif names.find_id(entry.name) and any(map(is_midi_name, os.listdir(entry))):
            yield path / entry.name
        elif descend:
            yield from _iter_candidates(path / entry.name, names, descend=False)
