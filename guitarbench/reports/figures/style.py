"""Colours, labels and layout that the figures share."""

import re
from typing import Any

from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can distinguish. Colour maps are perceptually uniform.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#000000", "#F0E442")


def create_figure(width: float, height: float, rows: int = 1, columns: int = 1, **shared: Any) -> tuple[Figure, Any]:
    """Create a figure, sized in inches, and a flat array of its axes, without a display or pyplot's state."""
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared).ravel()
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def get_colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def escape_label(text: object) -> str:
    """Escape a user's text, so that matplotlib neither parses it as mathematics nor omits it from a legend."""
    return re.sub("^_", "\N{ZERO WIDTH SPACE}_", str(text)).replace("$", r"\$")
