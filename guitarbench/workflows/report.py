"""Analysing predictions, and writing a report."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.files import PathLike, claim_directory, write_bytes
from guitarbench.progress import logger
from guitarbench.reports.analysis import Analysis
from guitarbench.reports.pages import is_generated_page
from guitarbench.reports.report import build_sections, render_figure, render_report
from guitarbench.workflows.systems import score_directories, select_original_audio, to_sequence

LARGE_REPORT_BYTES = 20_000_000


def analyse(predictions: PathLike | Sequence[PathLike], **options: Any) -> Analysis:
    """Score one system with every breakdown and count its errors, for the `plot_` functions.

    Parameters
    ----------
    predictions : str, path or sequence of them
        A directory of predictions, or one for each seed.
    **options
        The options of `score_systems`, such as `data`, `split` and `protocol`.

    Returns
    -------
    analysis : Analysis
        `result` has the scores, `mistakes.kinds` the cell counts by error type, `mistakes.pairs` the confusions, and
        `worst_first` the track ids by increasing F1.

    Raises
    ------
    GuitarbenchError
        If the predictions cannot be scored, or `protocol` is 'all'.

    Examples
    --------
    >>> import guitarbench as gb
    >>> analysis = gb.analyse("predictions")
    >>> len(analysis.worst_first), analysis.mistakes.kinds["octave"]
    (6, 0)
    """
    return _analyse_systems(predictions, options)[0]


def _analyse_systems(predictions: PathLike | Sequence[PathLike], options: dict[str, Any]) -> list[Analysis]:
    systems = select_original_audio(score_directories(to_sequence(predictions), options | {"by": "all"}))
    analyses = [Analysis(result, submissions[0][0]) for result, submissions in systems]
    if len({analysis.dataset.manifest.corpus for analysis in analyses}) > 1:
        raise GuitarbenchError("These predictions are for different datasets. Write one report for each.")
    return analyses


def report(
    predictions: PathLike | Sequence[PathLike],
    out: PathLike = "report.html",
    *,
    audio: bool = True,
    track: str | None = None,
    segment: int = 1,
    figures: PathLike | None = None,
    figure_format: str = "pdf",
    **options: Any,
) -> Path:
    """Write one self-contained HTML page with the scores and an error analysis of each system.

    Parameters
    ----------
    predictions : str, path or sequence of them
        Directories of predictions for one dataset. Seeds of one system are merged. The tracks that all
        systems have are shown for each, in the order of the first system's scores.
    out : str or path, default 'report.html'
        The output file. Only an earlier report is overwritten.
    audio : bool, default True
        Whether to embed the recordings.
    track : str, optional
        The track of the tablature, attention and CQT figures. The default is the first system's worst.
    segment : int, default 1
        The four-bar segment of `track`, counted from 1.
    figures : str or path, optional
        A new directory that receives every figure as a file.
    figure_format : {'pdf', 'svg', 'png'}, default 'pdf'
        The format of those files.
    **options
        The options of `score_systems`, such as `data`, `split` and `protocol`.

    Returns
    -------
    path : Path
        The page.

    Raises
    ------
    GuitarbenchError
        If `out` is another kind of file, or the predictions cannot be scored.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.report("predictions", audio=False).name
    'report.html'
    """
    path = Path(out).expanduser()
    get_option(dict.fromkeys(("pdf", "svg", "png")), figure_format, "figure format")
    if path.exists() and not (path.is_file() and is_generated_page(path)):
        raise GuitarbenchError(f"{path} exists, and is not an earlier report. Set `out` to another file.")
    with nullcontext() if figures is None else claim_directory(figures, Path(figures)) as figure_directory:
        analyses = _analyse_systems(predictions, options)
        sections = build_sections(analyses, track, segment)
        write_bytes(path, page := render_report(analyses, sections, audio=audio).encode())
        for name, figure in (
            (pair for section in sections for pair in section.figures.items()) if figure_directory else ()
        ):
            write_bytes(figure_directory / f"{name}.{figure_format}", render_figure(figure, figure_format))  # type: ignore[operator]
    hint = " `audio=False` makes it far smaller." if audio and len(page) > LARGE_REPORT_BYTES else ""
    figure_note = f", and its figures in {figure_directory}" if figure_directory else ""
    logger.info(f"Wrote {path}, {len(page) / 1e6:.1f} MB{figure_note}.{hint}")
    return path
