"""A prepared dataset for a custom PyTorch training loop."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from guitarbench.datasets.dataset import DEFAULT_DATASET, DatasetLike, open_dataset
from guitarbench.labels.tensors import segment_bounds, segment_tensors, track_tensors
from guitarbench.music.fretboard import SILENT, Tuning


class TorchDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """A prepared dataset as a `torch.utils.data.Dataset`. Use `collate` to batch its items. It needs torch.

    An item is a dict of the tensors of `track_tensors` or, with `segments`, of one segment of `segment_tensors`. It
    also has `track`, the track id, and the boolean `frame_mask` and (if the track has beats) `note_mask`.

    Parameters
    ----------
    data : Dataset, str or Path, default "guitarset"
        A dataset, its name or its directory.
    ids : sequence of str, optional
        The tracks to use, such as a fold's `train`. The default is all tracks that have the requested features.
    features : str or None, default "cqt"
        The feature type. Missing features are computed and cached at once. With None, items have only labels.
    segments : bool, default False
        Whether an item is a four-bar segment instead of a whole track.
    protocol : str, default "standard"
        The protocol whose label rule converts notes to frames.
    tuning : Tuning, optional
        The tuning that the frets are converted to. The default is each track's own.

    Raises
    ------
    GuitarbenchError
        If `data`, `features` or a track of `ids` does not exist.

    Examples
    --------
    >>> import guitarbench as gb
    >>> item = gb.TorchDataset("guitarset", segments=True)[0]
    >>> item["features"].shape[1], item["note_tab"].shape
    (192, torch.Size([64, 6]))
    """

    def __init__(
        self,
        data: DatasetLike = DEFAULT_DATASET,
        ids: Sequence[str] | None = None,
        *,
        features: str | None = "cqt",
        segments: bool = False,
        protocol: str = "standard",
        tuning: Tuning | None = None,
    ) -> None:
        self.dataset = open_dataset(data)
        self.features, self.protocol, self.tuning = features, protocol, tuning
        if ids is None:
            ids = self.dataset.ids_with_audio if features else self.dataset.ids
        if features:
            self.dataset.cache_features(features, ids, corrected=False)
        self.items: list[tuple[str, int | None]] = []
        for track_id in ids:
            bounds = segment_bounds(self.dataset.track(track_id, details=False), protocol=protocol) if segments else {}
            segment_indices = range(len(bounds["segment_rows"])) if bounds else [None]
            self.items += [(track_id, index) for index in segment_indices]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> dict[str, Any]:
        track_id, segment = self.items[index]
        track = self.dataset.track(track_id, details=False)
        track = track.in_tuning(self.tuning or track.tuning)
        features = self.dataset.features(track_id, self.features) if self.features else None
        if segment is None:
            arrays = track_tensors(track, protocol=self.protocol, features=features)
            levels = [level for level in ("frame", "note") if f"{level}_tab" in arrays]
            arrays |= {f"{level}_mask": np.ones(len(arrays[f"{level}_tab"]), bool) for level in levels}
        else:
            arrays = segment_tensors(track, protocol=self.protocol, features=features)[segment]
        return {"track": track_id} | {key: torch.from_numpy(array) for key, array in arrays.items()}


def collate(items: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Pad the items of a `TorchDataset` to the longest one and stack them. Pass it as a `DataLoader`'s `collate_fn`.

    Parameters
    ----------
    items : sequence of dict
        Items of a `TorchDataset`.

    Returns
    -------
    batch : dict
        `track`, a list of ids, and each tensor that all items have, with shape (n_items, max_rows, ...). Tablature is
        padded with -1, masks with False and other tensors with 0.

    Examples
    --------
    >>> import guitarbench as gb
    >>> dataset = gb.TorchDataset("guitarset", features=None)
    >>> batch = gb.collate([dataset[0], dataset[1]])
    >>> batch["note_tab"].shape
    torch.Size([2, 64, 6])
    """
    keys = [key for key in items[0] if key != "track" and all(key in item for item in items)]
    return {"track": [item["track"] for item in items]} | {
        key: pad_sequence([item[key] for item in items], True, SILENT if key.endswith("_tab") else 0) for key in keys
    }
