"""The attention weights of a trained Tab-Estimator."""

from guitarbench.datasets.dataset import DatasetLike, find_dataset, open_dataset
from guitarbench.errors import GuitarbenchError
from guitarbench.files import PathLike
from guitarbench.inference.torch_backend import TorchBackend
from guitarbench.labels.model_inputs import Example, iter_segment_batches
from guitarbench.music.columns import Array
from guitarbench.runs.run import StoredRun


def compute_attention_maps(directory: PathLike, track_id: str, segment: int, data: DatasetLike | None) -> Array:
    """Return (n_layers * n_heads, n_frames, n_frames), from the fold that tests the track, or else the first."""
    run = StoredRun.read(directory)
    if run.recipe.model != "tab-estimator":
        raise GuitarbenchError(f"{run.directory} is a run of {run.recipe.model}. Attention maps need tab-estimator.")
    dataset = find_dataset(run.sources[0].search_paths, run.directory) if data is None else open_dataset(data)
    fold = max(run.folds, key=lambda name: track_id in run.folds[name].test)
    example = Example(dataset.track(track_id, details=False), dataset.features(track_id, run.recipe.features))
    batches = list(iter_segment_batches(example, 1))
    if not 1 <= segment <= len(batches):
        raise GuitarbenchError(f"{track_id} has segments 1 to {len(batches)}; got {segment}.")
    return TorchBackend.from_run(run, fold, "cpu").run_forward(batches[segment - 1])["attention"][0].float().numpy()
