"""The report: one HTML file that works offline."""

import base64
import io
import warnings
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import compress
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from guitarbench.datasets.dataset import Dataset
from guitarbench.errors import GuitarbenchError, format_count
from guitarbench.formats.recording import encode_mp3
from guitarbench.formats.run_files import LOSSES_FILENAME, RANKING_FILENAME, WEIGHTS_FILENAME
from guitarbench.formats.wav import Recording
from guitarbench.music.columns import Array
from guitarbench.parallel import map_in_threads
from guitarbench.progress import logger
from guitarbench.reports.analysis import Analysis
from guitarbench.reports.figures import errors, tracks, training
from guitarbench.reports.pages import render_page
from guitarbench.reports.scores import build_breakdown_tables, build_intervals_table, format_metric_name
from guitarbench.reports.table import Table

MAX_CONFUSION_ROWS = 15
AUDIO_SAMPLE_RATE = 16_000
MAX_TRACK_SECONDS, MAX_TOTAL_SECONDS = 20 * 60, 4 * 3600  # Browsers cannot load much more.
ONSET_BIT = 128
PAIRING_TEXT = (
    "Errors are counted in cells: one string in one frame, by the standard labels. Within a frame, a predicted note "
    "is paired with a reference note of the same pitch first, and then with the nearest in pitch. The rest is "
    "missed or extra; or too short or too long, if the same note is right in another of its frames."
)


@dataclass
class Section:
    """`figures` is keyed by file stem. `collapsed_tables` are hidden until the reader expands them."""

    heading: str
    text: str = ""
    figures: dict[str, Figure] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)
    collapsed_tables: list[Table] = field(default_factory=list)


def build_sections(analyses: Sequence[Analysis], track: str | None, segment: int) -> list[Section]:
    results = [analysis.result for analysis in analyses]
    groupings = [name for name in results[0].by if name != "track" and all(result.by.get(name) for result in results)]
    error_counts = [analysis.mistakes.kinds for analysis in analyses]
    error_rows = [[kind, *(f"{counts[kind]:,}" for counts in error_counts)] for kind in error_counts[0]]
    error_table = Table(["cells", *(result.system for result in results)], error_rows)
    breakdowns = {f"by-{name}": errors.plot_breakdown(*analyses, by=name) for name in groupings}
    sections = [
        Section("Scores", tables=[build_intervals_table(results)]),
        Section("Breakdowns", figures=breakdowns, collapsed_tables=build_breakdown_tables(results, groupings)),
        Section("Errors by kind", PAIRING_TEXT, {"errors": errors.plot_errors(*analyses)}, [error_table]),
    ]
    shared_ids = _list_shared_tracks(analyses)
    dataset, track_id = analyses[0].dataset, track or shared_ids[0]
    for number, analysis in enumerate(analyses, 1):
        for section in _build_system_sections(analysis, track_id, segment):
            if len(analyses) > 1:
                section.heading += f": {analysis.result.system}"
                section.figures = {f"{name}-{number}": figure for name, figure in section.figures.items()}
            sections.append(section)
    figures = {"classes": tracks.plot_classes(dataset)}
    ids_with_audio = [name for name in (track_id, *shared_ids) if name in dataset.manifest.audio]
    if ids_with_audio and dataset.ready_features in (None, "cqt"):
        figures["cqt"] = tracks.plot_cqt(dataset, ids_with_audio[0])
    return [*sections, Section("The data", "The class distribution, and a track's CQT.", figures)]


def _list_shared_tracks(analyses: Sequence[Analysis]) -> list[str]:
    """List the tracks that every system predicts, the first system's worst first."""
    if not (ids := [name for name in analyses[0].worst_first if all(name in other.rows for other in analyses)]):
        raise GuitarbenchError("These systems have no track in common. Write one report for each.")
    return ids


def _build_system_sections(analysis: Analysis, track: str, segment: int) -> Iterator[Section]:
    seed_note = "These describe the first seed or model. " if analysis.result.interval_covers[1:] else ""
    if analysis.has_strings:
        names = analysis.string_names
        rows = [
            [f"{names[string]}, fret {fret}", f"{names[other]}, fret {predicted_fret}", f"{cells:,}"]
            for string, fret, other, predicted_fret, cells in analysis.mistakes.pairs[:MAX_CONFUSION_ROWS].tolist()
        ]
        figures = {"confusions": errors.plot_confusions(analysis), "distances": errors.plot_distances(analysis)}
        yield Section("Confusions", seed_note, figures, [Table(["reference", "predicted", "cells"], rows, labels=2)])
    figures = {"tablature": tracks.plot_tablature(analysis, track, bars=(4 * segment - 3, 4 * segment))}
    record, run = analysis.submission.record, analysis.run
    if run and record and record.settings.get("model") == "tab-estimator" and any(run.glob(f"*/{WEIGHTS_FILENAME}")):
        if find_spec("torch"):
            figures["attention"] = training.plot_attention(run, track, segment=segment, data=analysis.dataset)
        else:
            logger.info("The attention maps are omitted, because they require torch.")
    yield Section("Four bars", f"{seed_note}The options track and segment select other bars.", figures)
    if run and any(run.glob(f"*/{LOSSES_FILENAME}")):
        sweep = {"sweep": training.plot_sweep(run.parent)} if (run.parent / RANKING_FILENAME).is_file() else {}
        yield Section("Training", figures={"training": training.plot_training(run)} | sweep)


def render_figure(figure: Figure, format: str) -> bytes:
    """Render `figure` reproducibly, without dates or random ids."""
    undated: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
    with rc_context({"svg.hashsalt": "", "svg.fonttype": "none", "pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A browser has fonts with these glyphs.
        figure.savefig(content := io.BytesIO(), format=format, metadata=undated.get(format), dpi=130)
    return content.getvalue()


def render_report(analyses: Sequence[Analysis], sections: Sequence[Section], *, audio: bool) -> str:
    ids = _list_shared_tracks(analyses)
    viewer = {
        "systems": [analysis.result.system for analysis in analyses],
        "colours": [to_hex(rgba) for rgba in tracks.PITCH_COLOURS.to_rgba(np.arange(ONSET_BIT))],  # type: ignore[arg-type]
        "tracks": [_encode_track(analyses, name) for name in ids],
    }
    return render_page(
        "report.html",
        title=", ".join(viewer["systems"]),  # type: ignore[arg-type]
        sections=sections,
        encode_figure=lambda figure: _encode_base64(render_figure(figure, "svg")),
        columns=[f"{analysis.result.system}, {format_metric_name(analysis.headline_metric)}" for analysis in analyses],
        track_scores={name: [analysis.track_scores.get(name) for analysis in analyses] for name in ids},
        viewer=viewer,
        recordings=_encode_recordings(analyses[0].dataset, ids) if audio else [None] * len(ids),
    )


def _encode_track(analyses: Sequence[Analysis], name: str) -> dict[str, Any]:
    system_rows = [analysis.rows[name] for analysis in analyses]
    first = system_rows[0]
    estimates = [
        _encode_layer(rows.edges, rows.predicted, rows.predicted_onsets, rows.has_strings) for rows in system_rows
    ]
    return {
        "id": name,
        "bars": first.get_barlines().round(3).tolist(),
        "open": first.track.tuning.open_pitches.tolist(),
        "layers": [*estimates, _encode_layer(first.edges, first.reference_tablature, first.reference_onsets, True)],
    }


def _encode_layer(edges: Array, pitches: Array, onsets: Array, has_strings: bool) -> dict[str, Any]:
    """Encode cells for the viewer, deflated so that noisy output stays small. Uniform rows store only their step."""
    steps = np.diff(edges[:-1])
    is_uniform = len(steps) and np.ptp(steps) < 1e-9 and not edges[0]
    times = {"step": steps[0]} if is_uniform else {"edges": edges.round(3).tolist()}
    cells = np.minimum(pitches, ONSET_BIT - 1) | onsets * np.uint8(ONSET_BIT)
    compressed = _encode_base64(zlib.compress(cells.tobytes()))
    return times | {"voices": len(cells), "strings": has_strings, "cells": compressed}


def _encode_recordings(dataset: Dataset, ids: Sequence[str]) -> list[str | None]:
    recorded = {} if dataset.ready_features else dataset.manifest.audio
    lengths = {name: recorded[name].duration for name in ids if name in recorded}
    short = [name for name, seconds in lengths.items() if seconds <= MAX_TRACK_SECONDS]
    included_ids = set(compress(short, np.cumsum([lengths[name] for name in short]) <= MAX_TOTAL_SECONDS))
    if len(included_ids) < len(lengths):
        logger.info(
            f"Omitted the audio of {format_count(len(lengths) - len(included_ids), 'track')}. A report includes "
            f"the worst {MAX_TOTAL_SECONDS // 3600} hours, of tracks up to {MAX_TRACK_SECONDS // 60} minutes."
        )

    def encode_recording(name: str) -> str | None:
        if name not in included_ids:
            return None
        signal = dataset.waveform(name, AUDIO_SAMPLE_RATE)
        blocks = [Recording(signal[:, None] * (0.8 / (np.abs(signal).max() or 1)), AUDIO_SAMPLE_RATE)]
        return _encode_base64(encode_mp3(blocks, sample_rate=AUDIO_SAMPLE_RATE, bit_rate=32_000, compression_level=9))

    return map_in_threads(encode_recording, ids, "Encoding audio")


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
