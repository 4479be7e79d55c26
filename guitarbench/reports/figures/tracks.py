"""Figures of a dataset, and of one track."""

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from guitarbench.datasets.dataset import DatasetLike, open_dataset
from guitarbench.errors import GuitarbenchError
from guitarbench.labels.rules import LABEL_RULES
from guitarbench.labels.timeline import build_timeline
from guitarbench.music.frames import HOP_LENGTH, SAMPLE_RATE
from guitarbench.music.fretboard import SILENT, format_pitch_name
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE
from guitarbench.reports.analysis import Analysis
from guitarbench.reports.figures.style import create_figure, escape_label, get_colour

PITCH_COLOURS = ScalarMappable(Normalize(DEFAULT_LABEL_SPACE.min_pitch, DEFAULT_LABEL_SPACE.max_pitch, True), "viridis")
FRET_LABEL_STYLE = {"ha": "center", "va": "center", "fontsize": 7, "in_layout": False}
MAX_IMAGE_COLUMNS = 4000


def plot_tablature(analysis: Analysis, track: str | None = None, *, bars: tuple[int, int] = (1, 4)) -> Figure:
    """Plot the prediction above the reference. Colour shows pitch.

    Parameters
    ----------
    analysis : Analysis
        The output of `analyse`.
    track : str, optional
        A track id. The default is the track with the lowest F1.
    bars : (int, int), default (1, 4)
        The first and last bar, counted from 1. Without beats, a bar is two seconds.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure. Its `savefig` method writes PDF, SVG or PNG.

    Raises
    ------
    GuitarbenchError
        If `track` was not scored, or `bars` is out of range.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.plot_tablature(gb.analyse("predictions"), bars=(1, 2)).axes[1].get_ylabel()
    'reference'
    """
    rows = analysis.get_track_rows(track)
    barlines, open_pitches = rows.get_barlines(), rows.track.tuning.open_pitches
    if not 1 <= bars[0] <= min(bars[1], len(barlines) - 1):
        raise GuitarbenchError(f"{rows.track.id} has bars 1 to {len(barlines) - 1}; got `bars={bars}`.")
    visible_barlines = barlines[bars[0] - 1 : bars[1] + 1]
    string_names = list(map(format_pitch_name, rows.track.tuning.strings))
    first, stop = rows.edges[:-1].searchsorted([visible_barlines[0], visible_barlines[-1]])
    figure, panels = create_figure(10.5, 4, 2, sharex=True)
    sides = (
        (analysis.result.system, rows.predicted, rows.predicted_onsets, rows.has_strings),
        ("reference", rows.reference_tablature, rows.reference_onsets, True),
    )
    for axes, (name, pitches, onsets, has_strings) in zip(panels, sides, strict=True):
        for string, (line, line_onsets) in enumerate(zip(pitches[:, first:stop], onsets[:, first:stop], strict=True)):
            starts = np.flatnonzero((np.diff(line.astype(int), prepend=-1) != 0) | line_onsets)
            times, is_sounding = rows.edges[first + np.append(starts, len(line))], line[starts] != 0
            spans, notes = np.column_stack([times[:-1], np.diff(times)])[is_sounding], line[starts][is_sounding]
            axes.axhline(string, color="0.75", linewidth=0.6, zorder=0)
            axes.broken_barh(
                spans, (string - 0.38, 0.76), facecolors=PITCH_COLOURS.to_rgba(notes), edgecolors="white", linewidth=0.4
            )
            for (start, length), pitch in zip(spans, notes.tolist(), strict=True):
                if length > 0.006 * (visible_barlines[-1] - visible_barlines[0]):
                    label = str(pitch - open_pitches[string] if has_strings else pitch)
                    colour = "black" if pitch > 64 else "white"
                    axes.text(start + length / 2, string - 0.04, label, color=colour, **FRET_LABEL_STYLE)
        axes.set_yticks(range(len(open_pitches)), string_names if has_strings else [])
        axes.set_xticks(visible_barlines, [*range(bars[0], bars[0] + len(visible_barlines) - 1), ""])
        axes.grid(axis="x", color="0.3", linewidth=0.8)
        voice_count = max(len(open_pitches), len(pitches))
        axes.set(xlim=visible_barlines[[0, -1]], ylim=(-0.6, voice_count - 0.4), ylabel=escape_label(name))
    panels[0].set_title(escape_label(rows.track.id), fontsize=10)
    panels[1].set_xlabel("bar" if rows.track.beats else "two-second interval")
    figure.colorbar(PITCH_COLOURS, ax=panels, label="MIDI pitch", pad=0.01)
    return figure


def plot_cqt(data: DatasetLike, track: str) -> Figure:
    """Plot a track's CQT in decibels below its peak.

    Parameters
    ----------
    data : str, path or Dataset
        A prepared dataset, or its name or directory.
    track : str
        The id of a track with audio.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure. Its `savefig` method writes PDF, SVG or PNG.

    Raises
    ------
    GuitarbenchError
        If the dataset has no audio for `track`.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.plot_cqt("guitarset", "00_BN1-129-Eb_comp").axes[0].get_xlabel()
    'seconds'
    """
    features = open_dataset(data).features(track, "cqt")
    magnitude = np.maximum.reduceat(features, np.arange(0, len(features), 1 + len(features) // MAX_IMAGE_COLUMNS))
    decibels = 20 * np.log10(np.maximum(magnitude / (magnitude.max() or 1), 1e-3))
    figure, (axes,) = create_figure(10.5, 3)
    extent = (0, len(features) * HOP_LENGTH / SAMPLE_RATE, -0.5, features.shape[1] - 0.5)
    image = axes.imshow(decibels.T, "magma", origin="lower", aspect="auto", extent=extent)
    axes.set_yticks(range(0, features.shape[1], 24), [f"C{octave}" for octave in range(1, 9)])
    axes.set_xlabel("seconds")
    axes.set_title(escape_label(track), fontsize=10)
    figure.colorbar(image, label="dB", pad=0.01)
    return figure


def plot_classes(data: DatasetLike) -> Figure:
    """Plot the percentage of a dataset's frame cells for each fret and for silence.

    Parameters
    ----------
    data : str, path or Dataset
        A prepared dataset, or its name or directory.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure. Its `savefig` method writes PDF, SVG or PNG.

    Examples
    --------
    >>> import guitarbench as gb
    >>> round(sum(bar.get_height() for bar in gb.plot_classes("guitarset").axes[0].patches))
    100
    """
    dataset, counts = open_dataset(data), np.zeros(128, int)
    for name in dataset.ids:
        tab = build_timeline(dataset.track(name, details=False), LABEL_RULES["standard"]).get_frame_cells().to_tab()
        counts += np.bincount(tab.ravel() - SILENT, minlength=len(counts))
    frets = max(DEFAULT_LABEL_SPACE.silence_class, int(np.flatnonzero(counts).max(initial=0)))
    percentages = 100 * np.append(counts[1 : frets + 1], counts[0]) / max(1, counts.sum())
    figure, (axes,) = create_figure(5.2, 2.8)
    axes.bar([*range(frets), frets + 1], percentages, color=[get_colour(0)] * frets + [get_colour(1)], log=True)
    ticks = range(0, frets, 1 + frets // 12)
    axes.set_xticks([*ticks, frets + 1], [*ticks, "silent"], fontsize=8)
    axes.set(xlabel="fret", ylabel="% of cells")
    return figure
