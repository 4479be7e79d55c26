"""A fold's batches: planned on the host, and gathered on the device without reading anything back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from guitarbench.models.base import LEVELS, Batch, Model
from guitarbench.training.store import TrackStore

EVALUATION_RUN_LENGTH = 200
# Static shapes are multiples of these, so that a run needs few CUDA graphs.
FRAME_MULTIPLE, NOTE_MULTIPLE, SLOT_MULTIPLE = 32, 16, 1024


class BatchPlan(NamedTuple):
    """`indices` selects the items, on the device. Its length and `sizes` determine every shape of the batch."""

    indices: Tensor
    sizes: tuple[int, ...]


class Sampler(ABC):
    """Draws batches from the tracks `track_indices` of `store`, and never reads a row of any other track."""

    def __init__(self, store: TrackStore, track_indices: Sequence[int]) -> None:
        self.store, self.tracks = store, [store.tracks[index] for index in track_indices]

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of items in an epoch."""

    @abstractmethod
    def plan_epoch(self, batch_size: int, seed: int) -> list[BatchPlan]:
        """Plan shuffled batches. They depend only on `seed`, so a run can resume."""

    @abstractmethod
    def plan_evaluation(self, frames_per_batch: int) -> list[BatchPlan]:
        """Plan batches that contain every frame once, in order."""

    @abstractmethod
    def load_batch(self, plan: BatchPlan) -> Batch: ...

    def count_classes(self, class_count: int) -> Tensor:
        table = self.store.labels["frame_class"]
        classes = torch.cat([table[track.rows.start : track.rows.stop] for track in self.tracks])
        return torch.bincount(classes[classes >= 0].long(), minlength=class_count)

    def _upload_indices(self, indices: Tensor) -> Tensor:
        if self.store.device.type == "cuda":
            return indices.pin_memory().to(self.store.device, non_blocking=True)
        return indices.to(self.store.device)


class RunSampler(Sampler):
    """Items are runs of consecutive frames from the tracks in sequence, with `context` padding rows between tracks."""

    def __init__(self, store: TrackStore, track_indices: Sequence[int], context: int, run_length: int) -> None:
        super().__init__(store, track_indices)
        self.context, self.run_length = context, run_length
        rows, starts, position = [], [], 0
        for track in self.tracks:
            rows += [np.zeros(context, np.int64), np.arange(track.rows.start, track.rows.stop)]
            starts.append(position + np.arange(track.n_feature_rows))
            position += context + len(track.rows)
        rows.append(np.zeros(context + max(run_length, EVALUATION_RUN_LENGTH), np.int64))
        # The store's row at each position, and the position at which each frame's context window starts.
        self._rows = torch.from_numpy(np.concatenate(rows)).to(store.device)
        self._starts = torch.from_numpy(np.concatenate(starts))

    def __len__(self) -> int:
        return max(1, len(self._starts) // self.run_length)

    def plan_epoch(self, batch_size: int, seed: int) -> list[BatchPlan]:
        generator = torch.Generator().manual_seed(seed)
        order = torch.randperm(len(self), generator=generator)
        # Runs start at different frames in each epoch.
        shift = int(torch.randint(min(self.run_length, len(self._starts)), (), generator=generator))
        return self._plan_batches(self._starts[order * self.run_length + shift], batch_size, self.run_length)

    def plan_evaluation(self, frames_per_batch: int) -> list[BatchPlan]:
        starts = torch.arange(0, int(self._starts[-1]) + 1, EVALUATION_RUN_LENGTH)
        return self._plan_batches(starts, max(1, frames_per_batch // EVALUATION_RUN_LENGTH), EVALUATION_RUN_LENGTH)

    def _plan_batches(self, starts: Tensor, batch_size: int, run_length: int) -> list[BatchPlan]:
        return [BatchPlan(indices, (run_length,)) for indices in self._upload_indices(starts).split(batch_size)]

    def load_batch(self, plan: BatchPlan) -> Batch:
        (run_length,) = plan.sizes
        rows = self._rows.unfold(0, run_length + 2 * self.context, 1)[plan.indices]
        label_rows = rows[:, self.context : self.context + run_length]
        labels = {name: table[label_rows] for name, table in self.store.labels.items()}
        return {"features": self.store.features[rows]} | labels


class SegmentSampler(Sampler):
    """Items are padded segments. With `static_shapes`, the padded lengths come from a few buckets."""

    def __init__(self, store: TrackStore, track_indices: Sequence[int], *, static_shapes: bool, packs: bool) -> None:
        super().__init__(store, track_indices)
        self.static_shapes, self.packs = static_shapes, packs
        self._segments = np.array([segment for track in self.tracks for segment in track.segments], np.int64)
        self._max_frames = int(store.host_spans[self._segments, 0, 1].max(initial=1))

    def __len__(self) -> int:
        return len(self._segments)

    def plan_epoch(self, batch_size: int, seed: int) -> list[BatchPlan]:
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(seed))
        return self._plan_batches(self._segments[order.numpy()], batch_size)

    def plan_evaluation(self, frames_per_batch: int) -> list[BatchPlan]:
        return self._plan_batches(self._segments, max(1, frames_per_batch // self._max_frames))

    def _plan_batches(self, segments: np.ndarray, batch_size: int) -> list[BatchPlan]:
        indices, lengths = self._upload_indices(torch.from_numpy(segments)), self.store.host_spans[segments, :, 1]
        batches = (slice(start, start + batch_size) for start in range(0, len(segments), batch_size))
        return [BatchPlan(indices[batch], self._choose_sizes(lengths[batch])) for batch in batches]

    def _choose_sizes(self, lengths: np.ndarray) -> tuple[int, int, int]:
        """Return the padded frames and sixteenths of an item, and the batch's packed rows (0 if they are dynamic)."""
        (n_frames, n_notes), n_slots = lengths.max(0).tolist(), 0
        if not self.static_shapes:
            return n_frames, n_notes, n_slots
        if self.packs:
            # Padding costs such a model little, so the packed rows get the fine buckets and the frames coarse ones.
            n_slots = _round_up(int(lengths[:, 0].sum()) + len(lengths), SLOT_MULTIPLE)
            n_frames = self._max_frames if 2 * n_frames > self._max_frames else 1 << n_frames.bit_length()
        return _round_up(n_frames, FRAME_MULTIPLE), _round_up(n_notes, NOTE_MULTIPLE), n_slots

    def load_batch(self, plan: BatchPlan) -> Batch:
        store, batch = self.store, {}
        n_frames, n_notes, n_slots = plan.sizes
        for level, size, span in zip(LEVELS, (n_frames, n_notes), store.spans[plan.indices].unbind(1), strict=True):
            offsets = torch.arange(size, device=store.device)
            batch[f"{level}_mask"] = offsets < span[:, 1:]
            rows = (span[:, :1] + offsets) * batch[f"{level}_mask"]
            batch |= {name: table[rows] for name, table in store.labels.items() if name.startswith(level)}
            if level == "frame":
                batch["features"] = store.features[rows]
        if n_slots:
            batch["frame_slots"] = torch.arange(n_slots, device=store.device)
        columns = torch.arange(n_notes + 1, device=store.device).clamp(max=store.lines.shape[1] - 1)
        return batch | {"note_lines": store.lines[plan.indices[:, None], columns]}


def create_sampler(
    store: TrackStore,
    model: Model,
    track_indices: Sequence[int] | None = None,
    *,
    run_length: int = 1,
    static_shapes: bool = False,
) -> Sampler:
    """Create the sampler that `model` needs, for `track_indices` or else all tracks of `store`."""
    indices = range(len(store.tracks)) if track_indices is None else track_indices
    if model.takes_segments:
        return SegmentSampler(store, indices, static_shapes=static_shapes, packs=model.packs_segments)
    return RunSampler(store, indices, model.context, run_length)


def _round_up(value: int, multiple: int) -> int:
    return value + -value % multiple
