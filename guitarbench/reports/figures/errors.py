"""Figures of scores and errors."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE
from guitarbench.reports.analysis import Analysis
from guitarbench.reports.figures.style import create_figure, escape_label, get_colour
from guitarbench.reports.scores import format_metric_name
from guitarbench.scoring.error_counts import ERROR_TYPES


def plot_breakdown(*analyses: Analysis, by: str, metric: str | None = None) -> Figure:
    """Plot one metric by group, with a bar for each system.

    Parameters
    ----------
    *analyses : Analysis
        The output of `analyse`, for each system.
    by : str
        `player`, `style`, `string`, `fret`, `polyphony`, or another attribute of the tracks.
    metric : str, optional
        The default is the first F1 that every system has.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure. Its `savefig` method writes PDF, SVG or PNG.

    Raises
    ------
    GuitarbenchError
        If there is no breakdown named `by`.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.plot_breakdown(gb.analyse("predictions"), by="string").axes[0].get_ylabel()
    'frame tab F1'
    """
    shared = (name for name in analyses[0].result.metrics if all(name in other.result.metrics for other in analyses))
    metric = metric or next((name for name in shared if name.endswith("_f1")), analyses[0].headline_metric)
    tables = [get_option(analysis.result.by, by, "breakdown") for analysis in analyses]
    groups = list(dict.fromkeys(group for table in tables for group in table))
    groups = sorted(groups, key=int) if by in ("string", "fret", "polyphony") else groups
    figure, (axes,) = create_figure(5.2, 2.8)
    width = 0.8 / len(analyses)
    for index, (analysis, table) in enumerate(zip(analyses, tables, strict=True)):
        values = np.array([table.get(group, {}).get(metric) for group in groups], float)
        positions = np.arange(len(groups)) - 0.4 + (index + 0.5) * width
        axes.bar(positions, values, width, color=get_colour(index), label=escape_label(analysis.result.system))
    names = [analyses[0].string_names[int(group)] if by == "string" else escape_label(group) for group in groups]
    label_style = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 45 else {}
    axes.set_xticks(range(len(groups)), names, fontsize=8, **label_style)
    axes.set(xlabel=escape_label(by), ylabel=format_metric_name(metric), ylim=(0, 1))
    if len(analyses) > 1:
        figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8)
    return figure


def plot_errors(*analyses: Analysis) -> Figure:
    """Plot the wrong cells by error type, as a percentage of the reference's sounding cells.

    Parameters
    ----------
    *analyses : Analysis
        The output of `analyse`, for each system.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure. Its `savefig` method writes PDF, SVG or PNG.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.plot_errors(gb.analyse("predictions")).axes[0].get_yticklabels()[0].get_text()
    'wrong string'
    """
    figure, (axes,) = create_figure(5.2, 2.2 + 0.6 * len(analyses))
    height = 0.8 / len(analyses)
    for index, analysis in enumerate(analyses):
        counts = np.array(list(analysis.mistakes.kinds.values()))
        percentages = 100 * counts[1:] / max(1, counts[: ERROR_TYPES.index("too long")].sum())
        positions = np.arange(len(percentages)) - 0.4 + (index + 0.5) * height
        label = escape_label(analysis.result.system)
        bars = axes.barh(positions, percentages, height, color=get_colour(index), label=label)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.set_yticks(range(len(ERROR_TYPES) - 1), ERROR_TYPES[1:])
    axes.set(xlabel="% of the reference's cells", xmargin=0.1, xlim=(0, None))
    axes.invert_yaxis()
    if len(analyses) > 1:
        figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8)
    return figure


def plot_confusions(analysis: Analysis) -> Figure:
    """Plot the confusion matrix of strings and frets, without its diagonal.

    Parameters
    ----------
    analysis : Analysis
        The output of `analyse`.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure. Its `savefig` method writes PDF, SVG or PNG.

    Raises
    ------
    GuitarbenchError
        If the predictions have no strings.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.plot_confusions(gb.analyse("predictions")).axes[0].images[0].get_size()
    (120, 120)
    """
    pairs, fret_count = _get_confusions(analysis), DEFAULT_LABEL_SPACE.silence_class
    size = len(analysis.string_names) * fret_count
    pairs = pairs[((pairs[:, [1, 3]] >= 0) & (pairs[:, [1, 3]] < fret_count)).all(1)]
    cells = np.zeros((size, size))
    cells[pairs[:, 0] * fret_count + pairs[:, 1], pairs[:, 2] * fret_count + pairs[:, 3]] = pairs[:, 4]
    figure, (axes,) = create_figure(5.2, 4.4)
    scale = LogNorm(1, max(10, cells.max()))
    image = axes.imshow(cells, "viridis_r", scale, origin="lower", extent=(0, size, 0, size), interpolation="none")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(np.arange(0, size + 1, fret_count), [])
        axis.set_ticks(np.arange(fret_count / 2, size, fret_count), analysis.string_names, minor=True)
    axes.tick_params(which="both", length=0)
    axes.grid(linewidth=0.5)
    axes.set(xlabel=f"predicted string, frets 0 to {fret_count - 1}", ylabel="reference string")
    figure.colorbar(image, label="cells", shrink=0.8)
    return figure


def plot_distances(analysis: Analysis) -> Figure:
    """Plot histograms of the string and fret distances between wrong notes and their reference notes.

    Parameters
    ----------
    analysis : Analysis
        The output of `analyse`.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure. Its `savefig` method writes PDF, SVG or PNG.

    Raises
    ------
    GuitarbenchError
        If the predictions have no strings.

    Examples
    --------
    >>> import guitarbench as gb
    >>> [axes.get_xlabel() for axes in gb.plot_distances(gb.analyse("predictions")).axes]
    ['strings apart', 'frets apart']
    """
    pairs = _get_confusions(analysis)
    figure, panels = create_figure(5.2, 2.4, 1, 2, width_ratios=(1, 2))
    for axes, (column, name) in zip(panels, enumerate(("strings", "frets")), strict=True):
        counts = np.bincount(np.abs(pairs[:, column] - pairs[:, column + 2]), pairs[:, 4], len(analysis.string_names))
        axes.bar(range(len(counts)), counts, color=get_colour(0))
        axes.set(xlabel=f"{name} apart", ylabel="" if column else "cells")
        axes.xaxis.get_major_locator().set_params(integer=True)
    return figure


def _get_confusions(analysis: Analysis) -> np.ndarray:
    if not analysis.has_strings:
        raise GuitarbenchError(f"{analysis.result.system} predicts no strings or frets, so it has no confusions.")
    return analysis.mistakes.pairs
