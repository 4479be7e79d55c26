"""Loading the tracks of a group of folds: once for all folds that use the same features and labels."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain

from guitarbench.datasets.dataset import Dataset, find_dataset
from guitarbench.errors import GuitarbenchError
from guitarbench.labels.model_inputs import Example
from guitarbench.models.base import Model
from guitarbench.models.device import Device
from guitarbench.music.track import Track
from guitarbench.progress import logger
from guitarbench.runs.planning import compute_dataset_digest
from guitarbench.runs.run import FoldPlan, StoredRun
from guitarbench.training.loop import derive_seed
from guitarbench.training.rendering import Renderer
from guitarbench.training.samplers import Sampler, create_sampler
from guitarbench.training.store import TrackStore

TrackKey = tuple[int, str]  # The index of one of the run's sources, and a track id.


def open_sources(run: StoredRun) -> list[Dataset]:
    datasets = [find_dataset(source.search_paths, run.directory) for source in run.sources]
    if [compute_dataset_digest(dataset) for dataset in datasets] != [source.digest for source in run.sources]:
        raise GuitarbenchError(
            f"The data of {run.directory} has changed since it began. Train again with another `out`."
        )
    return datasets


def load_example(run: StoredRun, dataset: Dataset, track: Track) -> Example:
    """A model trains on the input that it is scored on; otherwise a uniformly detuned dataset would mislead it."""
    if not run.trains_corrected:
        return Example(track, dataset.features(track.id, run.recipe.features))
    correction, features = dataset.load_corrected(track, run.recipe.features, run.label_space)
    return Example(correction.resample_track(track), features)


def _list_keys(plan: FoldPlan) -> tuple[list[TrackKey], list[TrackKey]]:
    """List the training and the validation tracks."""
    train_keys = [(index, track_id) for index, ids in enumerate(plan.train) for track_id in ids]
    return train_keys, [(0, track_id) for track_id in plan.validation]


class StoreCache:
    """Keeps the most recent store, which has the tracks of all `folds` that share its sources."""

    def __init__(self, folds: Sequence[tuple[StoredRun, str]]) -> None:
        self._folds = folds
        self._settings: object = None
        self._store: TrackStore | None = None
        self._indices: dict[TrackKey, int] = {}

    def get_store(self, data: "FoldData") -> tuple[TrackStore, dict[TrackKey, int]]:
        """Return the store, and the index of each track in it."""
        run, recipe = data.run, data.run.recipe
        # A model's options may change its labels, through `compute_labels`.
        options = None if type(data.model).compute_labels is Model.compute_labels else recipe.options
        settings = run.sources, run.trains_corrected, run.code, recipe.model, recipe.features, recipe.protocol, options
        settings += data.model.label_space, data.model.takes_segments, data.model.extra_labels  # type: ignore[assignment]
        if self._store is None or settings != self._settings:
            self._store, keys = None, set[TrackKey]()
            for other, fold in self._folds:
                train_keys, validation_keys = (
                    _list_keys(other.folds[fold]) if other.sources == run.sources else ([], [])
                )
                keys.update(validation_keys, () if other.recipe.render else train_keys)
            self._indices = {key: index for index, key in enumerate(sorted(keys))}
            self._store, self._settings = data.create_store(data.load_examples(self._indices)), settings
        return self._store, self._indices


class FoldData:
    """One fold's samplers. With `recipe.render`, its training tracks have a store of their own."""

    def __init__(
        self,
        run: StoredRun,
        fold: str,
        datasets: Sequence[Dataset],
        model: Model,
        device: Device,
        stores: StoreCache,
    ) -> None:
        self.run, self.model, self._datasets, self._device = run, model, datasets, device
        self._plan, self._seed = run.folds[fold], derive_seed(run.recipe.seed, fold)
        self._train_keys, validation_keys = _list_keys(self._plan)
        self._renderer, self._render_index, self._sampler = None, -1, None
        self._prefetched: dict[int, Future[list[Example]]] = {}
        if run.recipe.render:
            recorded = self.load_examples(self._train_keys)
            self._renderer = Renderer(datasets[0], self._plan.rendered, recorded, run.recipe, model.training_columns)
        else:
            self._sampler = self._create_shared_sampler(stores, self._train_keys)
        self.validation_sampler = self._create_shared_sampler(stores, validation_keys) if validation_keys else None

    def get_training_sampler(self, epoch: int) -> Sampler:
        if self._renderer and (index := epoch // self.run.recipe.render_every) != self._render_index:
            self._sampler, future = None, self._prefetched.pop(index, None)
            self._prefetched.clear()  # A resumed run skips the rendering that follows the first.
            rendered = future.result() if future else self._render_examples(index)
            store = self.create_store(chain(self.load_examples(self._train_keys), rendered))
            self._sampler, self._render_index = self._create_sampler(store, None), index
            self._prefetch_examples(index + 1, len(self._sampler))
        assert self._sampler is not None
        return self._sampler

    def _render_examples(self, index: int) -> Iterator[Example]:
        assert self._renderer is not None
        return self._renderer.examples(derive_seed(self._seed, "render", index))

    def _prefetch_examples(self, index: int, item_count: int) -> None:
        """While a GPU trains, the idle CPU cores render the audio that it needs next."""
        recipe = self.run.recipe
        epoch_count = recipe.steps / -(-item_count // recipe.batch_size) if recipe.steps else recipe.epochs
        if not self._device.is_cpu and index * recipe.render_every < epoch_count:
            executor = ThreadPoolExecutor(1)
            self._prefetched[index] = executor.submit(list, self._render_examples(index))
            executor.shutdown(wait=False)

    def load_training_tracks(self) -> list[Track]:
        """Load the labels of the recorded and the rendered tracks, with their errata, in the model's tuning."""
        keys = dict.fromkeys([*self._train_keys, *((0, track_id) for track_id in self._plan.rendered)])
        tracks = (self._datasets[index].track(track_id, details=False) for index, track_id in keys)
        return [track.corrected().in_tuning(self.model.label_space.tuning) for track in tracks]

    def load_examples(self, keys: Iterable[TrackKey]) -> Iterator[Example]:
        details = "frame_deviation" in self.model.extra_labels
        for index, track_id in keys:
            dataset = self._datasets[index]
            yield load_example(self.run, dataset, dataset.track(track_id, details=details))

    def create_store(self, examples: Iterable[Example]) -> TrackStore:
        store = TrackStore(
            examples, self.model, self.run.recipe.protocol, self._device.torch_device, self.run.directory
        )
        if self._device.use_graphs and not store.features.is_resident:
            logger.warning("The features do not fit on the GPU, so each batch is read from disk and runs eagerly.")
        return store

    def _create_shared_sampler(self, stores: StoreCache, keys: Sequence[TrackKey]) -> Sampler:
        store, indices = stores.get_store(self)
        return self._create_sampler(store, [indices[key] for key in keys])

    def _create_sampler(self, store: TrackStore, indices: Sequence[int] | None) -> Sampler:
        run_length, static_shapes = self.run.recipe.run_length, self._device.static_shapes
        return create_sampler(store, self.model, indices, run_length=run_length, static_shapes=static_shapes)
