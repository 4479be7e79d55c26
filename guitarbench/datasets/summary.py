"""Statistics of a dataset."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from guitarbench.datasets.dataset import DEFAULT_DATASET, DatasetLike, open_dataset
from guitarbench.datasets.manifest import StoredLabels
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import MAX_WRITTEN_FRET


@dataclass(frozen=True, eq=False)
class Summary:
    """The result of `info`, which documents the attributes."""

    corpus: str
    release: str | None
    synthetic: bool
    audio_source: str | None
    tracks: int
    official_tracks: int
    tracks_with_audio: int
    hours: float
    hours_with_audio: float
    players: dict[str, tuple[int, int]]
    frets: Array
    labels: dict[str, StoredLabels]
    rejected: dict[str, str]


def info(data: DatasetLike = DEFAULT_DATASET) -> Summary:
    """Count a dataset's tracks, hours, players and frets.

    Parameters
    ----------
    data : str, path-like or Dataset, default "guitarset"
        The dataset's name or directory.

    Returns
    -------
    summary : Summary
        `corpus`, `release`, `synthetic` and `audio_source` identify the dataset. `tracks`, `tracks_with_audio`, `hours`
        and `hours_with_audio` give its size, and `official_tracks` that of the whole corpus. `players` maps each
        player to (tracks, tracks with audio). `frets`, shape (n_strings, max_fret + 1), counts notes after errata.
        `labels` has each track's `timing` and `confidence`, and `rejected` the reason for each rejected take.

    Raises
    ------
    GuitarbenchError
        If the dataset is missing or corrupt.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.info("guitarset").players["00"]
    (2, 2)
    """
    dataset = open_dataset(data)
    manifest, groups = dataset.manifest, (dataset.ids, dataset.ids_with_audio)
    tracks = [dataset.track(track_id, details=False).corrected() for track_id in dataset.ids]
    frets = np.zeros((max((len(track.tuning) for track in tracks), default=0), MAX_WRITTEN_FRET + 1), int)
    for track in tracks:
        np.add.at(frets, (track.notes.string, track.notes.fret), 1)
    hours = [sum(manifest.labels[name].duration for name in ids) / 3600 for ids in groups]
    track_counts, audio_counts = (Counter(manifest.catalog[name].get("player") for name in ids) for ids in groups)
    return Summary(
        corpus=manifest.corpus,
        release=manifest.release,
        synthetic=manifest.synthetic,
        audio_source=manifest.audio_source,
        tracks=len(dataset),
        official_tracks=len(manifest.catalog),
        tracks_with_audio=len(dataset.ids_with_audio),
        hours=hours[0],
        hours_with_audio=hours[1],
        players={player: (track_counts[player], audio_counts[player]) for player in sorted(filter(None, track_counts))},
        frets=frets[:, : np.flatnonzero(frets.any(0)).max(initial=0) + 1],
        labels=manifest.labels,
        rejected={name: rejection.reason for name, rejection in manifest.rejected.items()},
    )
