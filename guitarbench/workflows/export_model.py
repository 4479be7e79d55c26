"""Writing a run's network as an ONNX file."""

import json
from pathlib import Path

from guitarbench.errors import GuitarbenchError
from guitarbench.files import PathLike, write_bytes
from guitarbench.inference.backend import check_network
from guitarbench.runs.run import StoredRun


def export_model(
    run: PathLike, out: PathLike, *, fold: str | None = None, overwrite: bool = False, trust_code: bool = False
) -> Path:
    """Write the network of a trained run as an ONNX file. docs/transcribe.md describes its inputs and outputs.

    Parameters
    ----------
    run : str or Path
        A directory that `train_baseline` wrote, or `harmonic` for the bundled model.
    out : str or Path
        The file to write, whose name ends in `.onnx`.
    fold : str, optional
        Which fold's model to export. By default, the first.
    overwrite : bool, default False
        Replace `out` if it exists.
    trust_code : bool, default False
        Allow the run's `model.py` to be executed, now and later.

    Returns
    -------
    path : Path
        The file that was written.

    Raises
    ------
    GuitarbenchError
        If `out` exists, the run is unfinished or untrusted, or torch cannot trace the network.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.export_model("runs/tabcnn", "tabcnn.onnx").name
    'tabcnn.onnx'
    """
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise GuitarbenchError(f"`out` must be a file whose name ends in .onnx; got {path}.")
    if path.exists() and not overwrite:
        raise GuitarbenchError(f"{path} exists. Pass `overwrite=True` to replace it, or change `out`.")
    stored = StoredRun.read(run, trust_code=trust_code).select_one_fold(fold)
    check_network(stored)
    from guitarbench.models.onnx_export import serialize_network  # Imports torch.
    from guitarbench.models.registry import load_run_model

    (fold,), space = stored.folds, stored.label_space
    model = load_run_model(stored, fold).eval()
    description = {
        "model": stored.recipe.model,
        "fold": fold,
        "weights": stored.check_file(fold),
        "features": stored.recipe.features,
        "tuning": space.tuning.strings,
        "max_fret": space.max_fret,
        "context": model.context,
        "reach": model.reach,
    }
    write_bytes(path, serialize_network(model, tuple(stored.frame_shape), {"guitarbench": json.dumps(description)}))
    return path
