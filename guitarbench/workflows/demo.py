"""The prepare, train and score workflow on synthetic data."""

from pathlib import Path

from guitarbench.datasets.synthetic import prepare_synthetic
from guitarbench.errors import GuitarbenchError
from guitarbench.files import PathLike, claim_directory
from guitarbench.progress import logger
from guitarbench.workflows.train import Run, train_baseline

TRACKS_PER_STYLE = 12
BARS = 4
MAX_STEPS = 10_000_000
# Two folds give a deviation, and each gets enough of the two-minute budget to learn.
FOLDS = ("00", "01")


def demo(out: PathLike | None = None, *, steps: int | None = None) -> Run:
    """Compose and synthesize guitar parts, train TabCNN on two folds of them, and score it. Nothing is downloaded.

    Parameters
    ----------
    out : path-like, optional
        A new or empty directory for the dataset (`data/`) and the run (`run/`). The default is `./guitarbench-demo`.
    steps : int, optional
        Training steps for each fold. The default is that of the recipe `demo`.

    Returns
    -------
    run : Run
        As from `train_baseline`. Its scores are on synthetic audio, and must not be cited.

    Raises
    ------
    GuitarbenchError
        If `out` is not empty, or `steps` is out of range.

    Examples
    --------
    >>> import guitarbench as gb
    >>> list(gb.demo("demo", steps=1).results["standard"].folds)
    ['00', '01']
    """
    if steps is not None and not 1 <= steps <= MAX_STEPS:
        raise GuitarbenchError(f"`steps` must be from 1 to {MAX_STEPS:,}; got {steps}.")
    import guitarbench.models  # noqa: F401 - Reports a missing torch before anything is rendered.

    with claim_directory(out, Path("guitarbench-demo")) as directory:
        logger.info(f"1. Preparing synthetic guitar parts in {directory / 'data'}")
        dataset = prepare_synthetic(directory / "data", tracks_per_style=TRACKS_PER_STYLE, bars=BARS)
        logger.info("2. Training, each fold on five playing styles")
        run = train_baseline("demo", data=dataset, out=directory / "run", folds=FOLDS, steps=steps)
    logger.info("3. Scoring each fold on its held-out style. The audio is synthetic: do not cite this.")
    return run
