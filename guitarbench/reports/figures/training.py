"""Figures of a run: its curves, its sweep, and Tab-Estimator's attention."""

from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from guitarbench.datasets.dataset import DatasetLike
from guitarbench.errors import GuitarbenchError
from guitarbench.files import PathLike
from guitarbench.formats.run_files import LOSSES_FILENAME, RANKING_FILENAME, read_losses, read_ranking
from guitarbench.formats.text_table import parse_number
from guitarbench.labels.rules import FRAMES_PER_SECOND
from guitarbench.reports.figures.style import create_figure, escape_label, get_colour

CURVES = {"loss": "training loss", "validation_loss": "validation loss", "validation_frame_f1": "validation frame F1"}


def plot_training(run: PathLike) -> Figure:
    """Plot each fold's losses and validation score against the training step.

    Parameters
    ----------
    run : str or path
        A run directory.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure. Its `savefig` method writes PDF, SVG or PNG.

    Raises
    ------
    GuitarbenchError
        If the run has logged no loss.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.plot_training("runs/tabcnn").axes[0].get_ylabel()
    'training loss'
    """
    folds = {path.parent.name: read_losses(path) for path in sorted(Path(run).glob(f"*/{LOSSES_FILENAME}"))}
    names = [name for name in CURVES if any(name in row for rows in folds.values() for row in rows)]
    if not names:
        raise GuitarbenchError(f"{run} has no losses.csv in a fold's directory. Pass a run that has started.")
    figure, panels = create_figure(1.7 + 2.9 * len(names), 2.8, 1, len(names))
    for axes, name in zip(panels, names, strict=True):
        for index, (fold, rows) in enumerate(folds.items()):
            points = np.array([(row["step"], row[name]) for row in rows if name in row], float).reshape(-1, 2)
            style = {
                "marker": "." if len(points) < 30 else "",
                "label": escape_label(fold) if axes is panels[0] else None,
            }
            axes.plot(*points.T, color=get_colour(index), linewidth=1, **style)
        axes.set(xlabel="step", ylabel=CURVES[name])
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


def plot_sweep(sweep: PathLike) -> Figure:
    """Plot a sweep in parallel coordinates: a line for each point, coloured by its validation score.

    Parameters
    ----------
    sweep : str or path
        The directory of a finished sweep, which contains `sweep.csv`. The best point is drawn in bold.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure. Its `savefig` method writes PDF, SVG or PNG.

    Raises
    ------
    GuitarbenchError
        If `sweep` contains no `sweep.csv`.

    Examples
    --------
    >>> import guitarbench as gb
    >>> from pathlib import Path
    >>> _ = Path("sweep.csv").write_text("point,learning_rate,validation_score\\n1,0.001,0.9\\n2,0.1,0.4")
    >>> [label.get_text() for label in gb.plot_sweep(".").axes[0].get_xticklabels()]
    ['learning_rate', 'score']
    """
    if not (Path(sweep) / RANKING_FILENAME).is_file():
        raise GuitarbenchError(f"{sweep} has no sweep.csv. Pass the directory of a finished sweep.")
    rows = read_ranking(Path(sweep))[::-1]
    names = [name for name in rows[0] if name not in ("point", "validation_score", "seed_std")]
    scores = np.array([row["validation_score"] for row in rows], float)
    ranks, heights = (scores - scores.min()) / (np.ptp(scores) or 1), []
    figure, (axes,) = create_figure(10.5, 3.6)
    for x, name in enumerate(names):
        values = sorted({row[name] for row in rows}, key=lambda value: (np.nan_to_num(parse_number(value)), value))
        levels = dict(zip(values, np.linspace(0, 1, len(values)) if len(values) > 1 else [0.5], strict=True))
        # Offset the lines by score, so that points with equal values stay visible.
        heights.append([levels[row[name]] for row in rows] + 0.06 * (ranks - 0.5))
        for value, y in levels.items():
            background = {"color": "white", "alpha": 0.8, "pad": 1}
            axes.text(x - 0.04, y, escape_label(value), ha="right", va="center", fontsize=8, bbox=background)
    polylines = np.array([*heights, ranks]).T
    lines = LineCollection(
        [np.column_stack([range(len(line)), line]) for line in polylines], array=scores, linewidth=0.8
    )
    axes.add_collection(lines)
    axes.plot(polylines[-1], color=get_colour(3), linewidth=2.5)
    axes.set_xticks(range(len(names) + 1), [*(escape_label(name.removeprefix("options.")) for name in names), "score"])
    axes.set(xlim=(-0.45, len(names) + 0.05), ylim=(-0.08, 1.08), yticks=[])
    axes.grid(axis="x", color="0.3")
    axes.spines[:].set_visible(False)
    figure.colorbar(lines, label="validation frame F1 + grid F1", pad=0.01)
    return figure


def plot_attention(run: PathLike, track: str, *, segment: int = 1, data: DatasetLike | None = None) -> Figure:
    """Plot each attention head of a Tab-Estimator run on one four-bar segment. This requires torch.

    Parameters
    ----------
    run : str or path
        A run directory.
    track : str
        A track id.
    segment : int, default 1
        The segment, counted from 1.
    data : str, path or Dataset, optional
        The dataset. The default is the run's.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure. Its `savefig` method writes PDF, SVG or PNG.

    Raises
    ------
    GuitarbenchError
        If the model has no attention, or `track` or `segment` does not exist.

    Examples
    --------
    >>> import guitarbench as gb
    >>> run = gb.train_baseline("tab-estimator", folds="00", steps=1, overrides={"batch_size": 1}, device="cpu")
    >>> gb.plot_attention(run.folder, "00_BN1-129-Eb_comp").axes[0].get_title()
    'head 1'
    """
    from guitarbench.inference.attention import compute_attention_maps

    maps = compute_attention_maps(run, track, segment, data)
    columns = min(4, len(maps))
    figure, panels = create_figure(1.2 + 3 * columns, 3.3 * -(-len(maps) // columns), -(-len(maps) // columns), columns)
    seconds, top = maps.shape[1] / FRAMES_PER_SECOND, np.quantile(maps, 0.999)
    for head, (axes, weights) in enumerate(zip(panels, maps, strict=False), 1):
        image = axes.imshow(weights, "viridis", vmin=0, vmax=top, extent=(0, seconds, seconds, 0))
        axes.set(xlabel="attended to, seconds", ylabel="attending, seconds")
        axes.set_title(f"head {head}", fontsize=9)
    for axes in panels[len(maps) :]:
        axes.set_axis_off()
    figure.suptitle(f"{escape_label(track)}, segment {segment}", fontsize=10)
    figure.colorbar(image, ax=panels, label="weight", shrink=0.8)
    return figure
