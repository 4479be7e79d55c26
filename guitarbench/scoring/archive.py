"""A verified entry's predictions, as one small file that can be scored again."""

import io
import json
import lzma
import re
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.formats.entry import read_entry
from guitarbench.formats.notes_csv import write_notes_csv
from guitarbench.formats.npy import write_npz
from guitarbench.music.frames import frame_times
from guitarbench.predictions.prediction import ARRAY_NAMES
from guitarbench.predictions.record import Record, write_record
from guitarbench.scoring.result import Result
from guitarbench.scoring.stored_counts import decode_result, encode_counts
from guitarbench.scoring.submission import Submission

COUNTS_FILENAME = "counts.json"
MAX_UNPACKED_BYTES = 2_000_000_000
MEMBER_NAME = re.compile(r"(\d{3}/){0,3}[^/\\\0]+\.(json|csv|npz)")
# A record's other settings may contain paths.
STORED_SETTINGS = ("given_beats", "tuning_correction", "weights_provenance", "trained_on", "weights")


def pack_predictions(conditions: Sequence[Sequence[Sequence[Submission]]], result: Result) -> bytes:
    """Build a tar.xz of the counts of `result`, and of the predictions in directories `<condition>/<seed>/<model>`."""
    with tempfile.TemporaryDirectory() as temp_directory:
        root = Path(temp_directory)
        for condition_index, seeds in enumerate(conditions):
            for seed_index, models in enumerate(seeds):
                for model_index, submission in enumerate(models):
                    directory = root / f"{condition_index:03}" / f"{seed_index:03}"
                    _write_submission(directory / f"{model_index:03}" if result.models else directory, submission)
        # A track's files are similar across conditions and seeds, and compress best when they are adjacent.
        paths = sorted(filter(Path.is_file, root.rglob("*")), key=lambda path: (path.suffix, path.name, path))
        members = {COUNTS_FILENAME: msgspec.json.encode(encode_counts(result))}
        members |= {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:xz") as archive:
        for name, member in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(member)
            archive.addfile(header, io.BytesIO(member))
    return content.getvalue()


def _write_submission(directory: Path, submission: Submission) -> None:
    """Write the predictions as they were read, so that scoring them again needs no options."""
    record = cast(Record, submission.record)
    settings = {name: value for name, value in record.settings.items() if name in STORED_SETTINGS}
    changes: dict[str, Any] = {
        "data": (),
        "files": (),
        "settings": settings,
        "split": submission.split.name,
        "tuning": submission.tuning,
    }
    write_record(directory, replace(record, **changes))
    for track, prediction in zip(submission.tracks, submission.predictions, strict=True):
        arrays = {name: array for name in ARRAY_NAMES if (array := getattr(prediction, name)) is not None}
        pitch = arrays.pop("frame_pitch", None)
        # Continuous pitch compresses badly, and is scored only against a reference that has it.
        if track.contours is not None:
            if pitch is None and prediction.contours is not None:
                pitch = prediction.contours.sample_pitch(frame_times(track.duration), len(track.tuning))
            if pitch is not None:
                is_float32 = np.array_equal(pitch.astype("f4"), pitch, equal_nan=True)
                arrays["frame_pitch"] = pitch.astype("f4") if is_float32 else pitch
        if arrays:
            # Column-major arrays compress far better.
            write_npz(directory / f"{track.id}.npz", {name: np.asfortranarray(array) for name, array in arrays.items()})
        if prediction.notes is not None:
            write_notes_csv(directory / f"{track.id}.csv", prediction.notes, prediction.tuning)


def _iter_members(path: Path) -> Iterator[tuple[str, bytes]]:
    try:
        with tarfile.open(path, "r|xz") as archive:
            for member in archive:
                is_plain_file = member.isfile() and MEMBER_NAME.fullmatch(member.name)
                if not is_plain_file or member.offset_data + member.size > MAX_UNPACKED_BYTES:
                    raise tarfile.TarError(f"{member.name!r} is not a plain file within {MAX_UNPACKED_BYTES:,} bytes")
                yield member.name, archive.extractfile(member).read()  # type: ignore[union-attr]
    except (OSError, EOFError, tarfile.TarError, lzma.LZMAError) as error:
        raise GuitarbenchError(
            f"{path} is corrupt or missing ({error}). Restore it, or submit the entry again."
        ) from error


def read_counts(path: Path) -> bytes:
    return next((content for name, content in _iter_members(path) if name == COUNTS_FILENAME), b"")


def read_entry_result(entry_path: Path) -> Result:
    """Rebuild a verified entry's result from its stored counts."""
    if (entry := read_entry(entry_path)).kind != "verified":
        raise GuitarbenchError(f"{entry.id} has only a paper's figures. `guitarbench leaderboard --with` shows them.")
    path = entry_path.with_suffix(".tar.xz")
    try:
        # Version 1 contains NaN, which msgspec's JSON parser rejects.
        content = json.loads(read_counts(path))
    except (ValueError, RecursionError) as error:
        raise GuitarbenchError(f"{path}, {COUNTS_FILENAME}: missing or corrupt ({error}). Restore the file.") from error
    return decode_result(
        content, entry.system, entry.protocol, entry.signature, f"{entry_path} or {path}, {COUNTS_FILENAME}"
    )


@contextmanager
def extract_predictions(path: Path) -> Iterator[list[list[Path]]]:
    """Extract the predictions temporarily, and yield their directories by condition and seed."""
    with tempfile.TemporaryDirectory() as temp_directory:
        root = Path(temp_directory)
        for name, content in _iter_members(path):
            if name != COUNTS_FILENAME:
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(content)
        # Version 1 has one condition and one seed, and no subdirectories.
        yield [sorted(condition.glob("*/")) for condition in sorted(root.glob("*/"))] or [[root]]
