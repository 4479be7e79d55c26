"""Significance tests between systems."""

from dataclasses import replace
from typing import Any

from guitarbench.errors import GuitarbenchError
from guitarbench.files import PathLike
from guitarbench.formats.entry import find_entry_files
from guitarbench.scoring.bootstrap import SAMPLES, validate_options
from guitarbench.scoring.result import Result
from guitarbench.scoring.significance import Contrast, compare_results
from guitarbench.workflows.systems import load_systems


def compare(
    baseline: PathLike | Result,
    *others: PathLike | Result,
    samples: int = SAMPLES,
    seed: int = 0,
    entries: PathLike | None = None,
    **options: Any,
) -> list[Contrast]:
    """Test each of `others` against `baseline`, with a paired bootstrap over tracks and a t test over seeds.

    Parameters
    ----------
    baseline : str, path or Result
        A directory of predictions, a file from `score --json`, the id of a verified entry, or a result. A system
        with degraded conditions is compared on its original audio.
    *others : str, path or Result
        The other systems. Adjacent directories that are seeds of one system are merged, unless that leaves only one.
    samples : int, default 10000
        The number of bootstrap samples, from 100 to 1,000,000.
    seed : int, default 0
        The seed of the bootstrap.
    entries : str or path, optional
        A directory of further entries. The default is `./benchmarks/leaderboard`, if it exists.
    **options
        The options of `score_systems`, such as `data`, `split` and `protocol`.

    Returns
    -------
    contrasts : list of Contrast
        One for each system after the first, with `differences` by metric, and `caveats`.

    Raises
    ------
    GuitarbenchError
        If the systems differ in protocol, labels, split or tracks.

    Examples
    --------
    >>> import guitarbench as gb
    >>> [contrast] = gb.compare("predictions", "other-predictions", split="all", samples=1000)
    >>> contrast.differences["frame_tab_f1"].difference < 0
    True
    """
    validate_options(samples, seed)
    sources, entry_paths = [baseline, *others], find_entry_files(entries)
    results = [system.result for system in load_systems(sources, entry_paths, options)]
    if len(results) < 2 <= len(sources):
        systems = (load_systems([source], entry_paths, options)[0] for source in sources)
        results = [replace(system.result, system=str(source)) for system, source in zip(systems, sources, strict=True)]
    if len(results) < 2:
        raise GuitarbenchError("A comparison requires at least two systems. Pass another.")
    return [compare_results(results[0], other, samples=samples, seed=seed) for other in results[1:]]
