"""The features and labels of many tracks, stored once for all the folds that use them."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from guitarbench.files import handle_write_errors
from guitarbench.labels.model_inputs import (
    Example,
    Segment,
    as_blocks,
    build_model_timeline,
    list_segments,
    stack_lines,
)
from guitarbench.labels.rolls import IGNORE_INDEX, to_classes
from guitarbench.labels.timeline import Timeline
from guitarbench.models.base import Model
from guitarbench.music.columns import Array

MAX_HOST_BYTES = 1 << 30
MAX_BUFFERED_HOST_BYTES = 64 << 20  # A larger table passes through a file, because concatenation doubles the memory.
MAX_GPU_FRACTION = 0.3


class FeatureTable:
    """Feature rows: on the device if they fit, else in an unnamed file in `temp_directory`. Row 0 is all zeros."""

    def __init__(
        self, blocks: Iterable[Array], dtype: torch.dtype, device: torch.device, temp_directory: Path | None
    ) -> None:
        is_cuda = device.type == "cuda"
        max_bytes = MAX_GPU_FRACTION * torch.cuda.mem_get_info(device)[1] if is_cuda else MAX_HOST_BYTES
        directory = temp_directory or Path(tempfile.gettempdir())
        self._file: IO[bytes] | None = None
        buffered: list[Tensor] = []
        row_count = 0
        for block in blocks:
            if not row_count:
                self._rows = torch.zeros(1, *block.shape[1:], dtype=dtype, device=device)
                buffered, row_count, self._row_bytes = [self._rows], 1, self._rows.nbytes
            buffered.append(torch.from_numpy(np.array(block, np.float32)).to(device).to(dtype))
            row_count += len(block)
            if row_count * self._row_bytes > (max_bytes if is_cuda else MAX_BUFFERED_HOST_BYTES):
                self._write_rows(buffered, directory)
                buffered.clear()
        if self._file is None:
            self._rows = torch.cat(buffered)
        elif row_count * self._row_bytes <= max_bytes:
            self._rows = self._read_rows(np.arange(row_count)).to(device)
            self._file = self._file.close()

    @property
    def is_resident(self) -> bool:
        return self._file is None

    def __getitem__(self, indices: Tensor) -> Tensor:
        """Return float32 rows, (*indices.shape, ...)."""
        if self.is_resident:
            return self._rows[indices].float()
        return self._read_rows(indices.flatten().cpu().numpy()).to(indices.device).float().unflatten(0, indices.shape)

    def _write_rows(self, blocks: Iterable[Tensor], directory: Path) -> None:
        with handle_write_errors(directory):
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.writelines(_view_bytes(block.cpu()) for block in blocks)
            self._file.flush()

    def _read_rows(self, indices: Array) -> Tensor:
        """Read each range of consecutive `indices` with one call."""
        rows = torch.zeros(len(indices), *self._rows.shape[1:], dtype=self._rows.dtype)
        buffer, boundaries = _view_bytes(rows), 1 + np.flatnonzero(np.diff(indices) != 1)
        for start, stop in pairwise([0, *boundaries.tolist(), len(indices)]):
            if indices[stop - 1]:
                self._file.seek(int(indices[start]) * self._row_bytes)  # type: ignore[union-attr]
                self._file.readinto(buffer[start * self._row_bytes : stop * self._row_bytes])  # type: ignore[union-attr]
        return rows


def _view_bytes(tensor: Tensor) -> memoryview:
    return tensor.reshape(-1).view(torch.uint8).numpy().data


class StoredTrack(NamedTuple):
    """A track's table rows, of which the first `n_feature_rows` have features, and the indices of its segments."""

    rows: range
    n_feature_rows: int
    segments: range


class TrackStore:
    """Tracks concatenated along time. Row 0 of each table is padding: zeros, or `IGNORE_INDEX` for classes.

    `protocol` selects the label rule. For a model that takes segments, `spans` is
    (n_segments, 2, 2): the first row and the length at the frame and the note level.
    """

    def __init__(
        self,
        examples: Iterable[Example],
        model: Model,
        protocol: str,
        device: torch.device,
        temp_directory: Path | None = None,
    ) -> None:
        self.device = device
        self.tracks: list[StoredTrack] = []
        labels: dict[str, list[Array]] = {}
        spans: list[tuple[int, int]] = []
        segments: list[Segment] = []

        def iter_blocks() -> Iterator[Array]:
            first_row = first_note_row = 1
            for track, features in examples:
                timeline = build_model_timeline(track, protocol, model.label_space)
                n_rows, n_feature_rows, first_segment = len(timeline.times), 0, len(segments)
                for block in as_blocks(features):
                    yield (rows := block[: n_rows - n_feature_rows, : model.training_columns])
                    n_feature_rows += len(rows)
                if n_rows > n_feature_rows:
                    yield np.zeros((n_rows - n_feature_rows, *rows.shape[1:]), np.float32)
                for name, values in _compute_labels(timeline, model).items():
                    labels.setdefault(name, []).append(values)
                for segment in list_segments(timeline) if model.takes_segments else ():
                    segments.append(segment)
                    spans.append((first_row + segment.frames.start, len(segment.frames)))
                    spans.append((first_note_row + segment.notes.start, len(segment.notes)))
                row_range = range(first_row, first_row + n_rows)
                self.tracks.append(StoredTrack(row_range, n_feature_rows, range(first_segment, len(segments))))
                first_row, first_note_row = row_range.stop, first_note_row + timeline.grid_row_count

        self.features = FeatureTable(iter_blocks(), model.feature_dtype, device, temp_directory)
        # These copies from the host wait for the stream, so jobs on other streams then find the features complete.
        self.labels = {}
        for name, arrays in labels.items():
            padding = np.full(
                (1, *arrays[0].shape[1:]), IGNORE_INDEX if name.endswith("_class") else 0, arrays[0].dtype
            )
            self.labels[name] = torch.from_numpy(np.concatenate([padding, *arrays])).to(device)
        self.host_spans = np.array(spans, np.int64).reshape(-1, 2, 2)
        self.spans = torch.from_numpy(self.host_spans).to(device)
        self.lines = torch.from_numpy(stack_lines(segments)).to(device)


def _compute_labels(timeline: Timeline, model: Model) -> dict[str, Array]:
    cells, track = timeline.get_frame_cells(), timeline.track
    tab = cells.to_tab().T
    labels = {"frame_class": to_classes(tab, model.label_space)}
    if model.takes_segments:
        labels["note_class"] = to_classes(timeline.get_grid_cells().to_tab().T, model.label_space)
    if "frame_onset" in model.extra_labels:
        labels["frame_onset"] = cells.get_onset_mask().T
    if "frame_deviation" in model.extra_labels:
        pitch = track.contours.sample_pitch(timeline.times, tab.shape[1]) if track.contours else np.nan
        deviation = np.nan_to_num(pitch - track.tuning.open_pitches - tab)
        labels["frame_deviation"] = deviation.clip(-1, 1).astype(np.float32)
    return labels | model.compute_labels(track, len(tab))
