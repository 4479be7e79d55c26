"""The dataset registry: every module in `sets/`. It imports nothing heavy."""

import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING, Any

from guitarbench.datasets.public import sets
from guitarbench.datasets.public.definition import PublicSet
from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.files import PathLike

if TYPE_CHECKING:
    from guitarbench.datasets.dataset import Dataset
    from guitarbench.datasets.manifest import Manifest

_MODULES = [import_module(f"{sets.__name__}.{module.name}") for module in pkgutil.iter_modules(sets.__path__)]
PUBLIC_SETS: dict[str, PublicSet] = {module.DATASET.corpus: module.DATASET for module in _MODULES}


def migrate_catalog(manifest: "Manifest") -> "Manifest":
    """Recompute the attributes of a revised dataset in memory, so that an older copy gives the current folds."""
    if (definition := PUBLIC_SETS.get(manifest.corpus)) and definition.label_version > 1:
        audio = manifest.audio_source or "none"
        manifest.catalog = {key: definition.get_attributes(key, audio) for key in manifest.catalog}
        manifest.default_split = definition.split
    return manifest


def has_complete_catalog(manifest: "Manifest") -> bool:
    """Return whether the catalog lists every track of an official release, however few of them are prepared."""
    definition = PUBLIC_SETS.get(manifest.corpus)
    return bool(manifest.release) and (definition is None or definition.has_all_ids)


def prepare(name: str, source: PathLike | None = None, out: PathLike | None = None, **options: Any) -> "Dataset":
    """Prepare a public dataset, a directory of JAMS files, or a directory of precomputed features.

    A second call processes only the files that changed.

    Parameters
    ----------
    name : {"guitarset", "egset12", "guitar-techs", "egdb", "idmt", "jams", "features"}
        The dataset, or the type of directory.
    source : path-like or mirdata dataset, optional
        A directory with any subset of the official files, zipped or unpacked. By default they are downloaded.
    out : str or path-like, optional
        The output directory, or a name in the data directory. The default is the dataset's name.
    **options
        `audio` selects an audio source, such as "mix", or "none" for labels only. `mirror` is a base URL that replaces
        Zenodo's. For "features", `features` names the feature type, which is otherwise inferred from the shape.

    Returns
    -------
    dataset : Dataset
        The prepared dataset.

    Raises
    ------
    GuitarbenchError
        If a download fails or a file is invalid. The valid files are stored first.

    Examples
    --------
    >>> import guitarbench as gb
    >>> dataset = gb.prepare("guitarset", source="downloads", out="labels-only", audio="none")
    >>> len(dataset), dataset.ids_with_audio
    (6, [])
    """
    from guitarbench.datasets.public.loader import prepare_dataset
    from guitarbench.datasets.ready_features import prepare_features

    definition = get_option({**PUBLIC_SETS, "features": None}, name, "dataset")
    if definition:
        return prepare_dataset(definition, getattr(source, "data_home", source), out, **options)
    if source is None:
        raise GuitarbenchError("Set `source` to the directory that contains the features.")
    return prepare_features(source, out, **options)
