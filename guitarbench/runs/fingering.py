"""Reading and writing the weights of a fingering run."""

from pathlib import Path

import safetensors.numpy

from guitarbench.errors import GuitarbenchError
from guitarbench.files import write_bytes
from guitarbench.fingering.network import WEIGHT_SHAPES, Weights
from guitarbench.formats.run_files import WEIGHTS_FILENAME
from guitarbench.runs.provenance import encode_provenance
from guitarbench.runs.run import StoredRun
from guitarbench.runs.weights import compute_checksum

BUNDLED_FINGERING_RUN = Path(__file__).parents[1] / "weights" / "fingering"


def save_fingering_weights(run: StoredRun, fold: str, weights: Weights) -> None:
    metadata = encode_provenance(run.get_provenance(fold))
    metadata["checksum"] = compute_checksum({name: array.data for name, array in weights.items()}, metadata)
    write_bytes(run.get_path(fold, WEIGHTS_FILENAME), safetensors.numpy.save(weights, metadata))


def load_fingering_weights(run: StoredRun, fold: str) -> tuple[Weights, str]:
    """Return the verified weights of `fold`, and their hash."""
    weights_hash, path = run.check_file(fold), run.get_path(fold, WEIGHTS_FILENAME)
    weights = safetensors.numpy.load(path.read_bytes())
    if {name: array.shape for name, array in weights.items()} != WEIGHT_SHAPES:
        raise GuitarbenchError(f"{path} does not contain a fingering model. Delete it, and train again.")
    return weights, weights_hash
