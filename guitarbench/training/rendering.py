"""Rendered training audio, from a fold's own training tracks and from random phrases."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from guitarbench.datasets.dataset import Dataset
from guitarbench.features.inharmonicity import STRING_CONSTANTS, measure_strings
from guitarbench.features.partials import compute_linear_spectrum
from guitarbench.features.registry import FEATURES
from guitarbench.labels.model_inputs import Example
from guitarbench.music.columns import Array
from guitarbench.music.frames import SAMPLE_RATE
from guitarbench.music.fretboard import Tuning
from guitarbench.music.string_sets import constant_to_inharmonicity
from guitarbench.music.track import Track
from guitarbench.parallel import map_in_processes, map_in_threads
from guitarbench.runs.recipe import Recipe
from guitarbench.synthesis.excerpts import EXCERPT_SECONDS, ExcerptSource
from guitarbench.synthesis.samples import open_library

CPU_SECONDS_PER_EXCERPT = 0.15
MIN_EXCERPTS_FOR_PROCESSES = 64  # Each worker must import SciPy and load the samples.
MEASURED_TRACK_COUNT, MEASURED_SECONDS = 24, 30
MIN_FIT_CONTRAST = 100  # About five clear notes of a string, to measure its inharmonicity.


class RenderSettings(NamedTuple):
    """All that a worker process needs to render an excerpt."""

    directory: Path
    ids: tuple[str, ...]
    tuning: Tuning
    samples: Path | None
    excluded_guitars: tuple[str, ...]
    feature_name: str
    column_count: int | None
    inharmonicity: tuple[float, ...] = ()


class Renderer:
    """Reads only the labels and the recordings of `ids`. `recorded` sets the amount of audio."""

    def __init__(
        self,
        dataset: Dataset,
        ids: Sequence[str],
        recorded: Iterable[Example],
        recipe: Recipe,
        column_count: int | None = None,
    ) -> None:
        self.count = max(1, round(recipe.render * sum(track.duration for track, _ in recorded) / EXCERPT_SECONDS))
        samples, tuning = (
            Path(recipe.samples).expanduser().resolve() if recipe.samples else None,
            recipe.label_space.tuning,
        )
        if samples:
            open_library(samples, recipe.excluded_guitars)  # An invalid index fails here, and not in a worker.
        self.settings = RenderSettings(
            dataset.folder.resolve(),
            tuple(ids),
            tuning,
            samples,
            recipe.excluded_guitars,
            recipe.features,
            column_count,
            tuple(_measure_inharmonicity(dataset, ids, tuning)),
        )

    def examples(self, seed: int) -> Iterator[Example]:
        """Yield `count` excerpts, which depend only on `seed`."""
        render, seeds = partial(_render_excerpt, self.settings), [(seed, index) for index in range(self.count)]
        if self.count >= MIN_EXCERPTS_FOR_PROCESSES and find_spec("joblib"):
            yield from map_in_processes(render, seeds, "Rendering", self.count * CPU_SECONDS_PER_EXCERPT)
        else:
            for start in range(0, self.count, MIN_EXCERPTS_FOR_PROCESSES):
                yield from map_in_threads(render, seeds[start : start + MIN_EXCERPTS_FOR_PROCESSES], None)


def _render_excerpt(settings: RenderSettings, seed: tuple[int, int]) -> Example:
    dataset = _open_dataset(settings.directory, seed[0])
    recorded_ids = _get_recorded_ids(dataset, settings.ids)

    def draw_track(random: Generator) -> Track:
        return dataset.track(settings.ids[random.integers(len(settings.ids))]).corrected().in_tuning(settings.tuning)

    def draw_recording(random: Generator) -> tuple[Track, Array, int]:
        return _load_recording(dataset, recorded_ids[random.integers(len(recorded_ids))], settings.tuning)

    library = open_library(settings.samples, settings.excluded_guitars) if settings.samples else None
    source = ExcerptSource(
        settings.tuning, draw_track, draw_recording if recorded_ids else None, np.array(settings.inharmonicity), library
    )
    notes, signal = source.draw_excerpt(np.random.default_rng(seed))
    features = FEATURES[settings.feature_name].transform_signal(signal)[:, : settings.column_count]
    return Example(Track("", EXCERPT_SECONDS, notes, tuning=settings.tuning), np.ascontiguousarray(features))


@lru_cache(1)
def _open_dataset(directory: Path, seed: int) -> Dataset:
    """`seed` is only a cache key: a worker outlives a run, after which the dataset may change."""
    return Dataset(directory)


def _get_recorded_ids(dataset: Dataset, ids: Sequence[str]) -> list[str]:
    return [] if dataset.ready_features else [track_id for track_id in ids if track_id in dataset.manifest.audio]


def _load_recording(dataset: Dataset, track_id: str, tuning: Tuning) -> tuple[Track, Array, int]:
    """Keep the stored sample rate, since a training node may have no resampling library."""
    track, sample_rate = dataset.track(track_id, details=False), dataset.manifest.audio[track_id].sample_rate
    return track.corrected().in_tuning(tuning), dataset.waveform(track_id, sample_rate), sample_rate


def _measure_inharmonicity(dataset: Dataset, ids: Sequence[str], tuning: Tuning) -> Array:
    """Return B of each open string of the recorded guitar, or NaN for a string that is seldom played."""
    from scipy.signal import resample_poly

    sums, recorded_ids = np.zeros((len(tuning), len(STRING_CONSTANTS))), _get_recorded_ids(dataset, ids)
    for track_id in recorded_ids[:: 1 + len(recorded_ids) // (MEASURED_TRACK_COUNT + 1)]:
        track, waveform, sample_rate = _load_recording(dataset, track_id, tuning)
        signal = resample_poly(waveform[: MEASURED_SECONDS * sample_rate], SAMPLE_RATE, sample_rate)
        sums += measure_strings(compute_linear_spectrum(signal), track.notes, tuning)
    inharmonicity = constant_to_inharmonicity(STRING_CONSTANTS[sums.argmax(1)], tuning.open_pitches)
    return np.where(sums.max(1) - np.median(sums, 1) > MIN_FIT_CONTRAST, inharmonicity, np.nan)
