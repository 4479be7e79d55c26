"""A dataset's summary and splits, as text."""

import json

from guitarbench.datasets.splits import Split
from guitarbench.datasets.summary import Summary
from guitarbench.errors import get_option
from guitarbench.formats.split_file import PARTS
from guitarbench.formats.text_table import format_csv
from guitarbench.reports.table import Table

BAR_WIDTH = 30


def format_summary(summary: Summary) -> str:
    name = " ".join(filter(None, [summary.corpus, summary.release, "(synthetic)" if summary.synthetic else ""]))
    audio_summary = f"{summary.tracks_with_audio} tracks, {summary.hours_with_audio:.2f} hours, {summary.audio_source}"
    sections = [
        f"{name}\nLabels: {summary.tracks} of {summary.official_tracks} tracks, {summary.hours:.2f} hours, "
        f"{summary.frets.sum():,} notes\nAudio: {audio_summary if summary.tracks_with_audio else 'none'}"
    ]
    if summary.players:
        players = [[player, *map(str, counts)] for player, counts in summary.players.items()]
        sections.append(Table(["player", "tracks", "with audio"], players).to_text())
    aligned_tracks = sorted(
        (entry.confidence, name, entry) for name, entry in summary.labels.items() if entry.confidence is not None
    )
    if aligned_tracks:
        rows = [
            [name, f"{entry.timing}{', accepted' if entry.accepted_rejection else ''}", f"{value:.2f}"]
            for value, name, entry in aligned_tracks
        ]
        sections.append(Table(["track", "labels", "confidence"], rows, labels=2).to_text())
    sections += [f"Rejected, {name}: {reason}." for name, reason in summary.rejected.items()]
    if totals := summary.frets.sum(0).tolist() if summary.frets.any() else []:
        rows = [
            [str(fret), *map(str, counts), str(total), ("#" * round(BAR_WIDTH * total / max(totals))).ljust(BAR_WIDTH)]
            for fret, (counts, total) in enumerate(zip(summary.frets.T, totals, strict=True))
        ]
        header = ["fret", "string 0", *map(str, range(1, len(summary.frets))), "notes", ""]
        sections.append(Table(header, rows).to_text())
    return "\n\n".join(sections)


def format_split(split: Split, format: str = "csv") -> str:
    """Format each fold's tracks as `csv` or `json`, which `make_split` reads, or their counts as a `table`."""
    get_option(dict.fromkeys(("csv", "json", "table")), format, "format")
    folds = {fold.name: {part: getattr(fold, part) for part in PARTS} for fold in split.folds}
    if format == "json":
        return json.dumps(folds, indent=1)
    if format == "table":
        return Table(
            ["fold", *PARTS],
            [[name, *(str(len(ids)) for ids in parts.values())] for name, parts in folds.items()],
        ).to_text()
    rows = [(name, part, track) for name, parts in folds.items() for part, ids in parts.items() for track in ids]
    return format_csv([("fold", "part", "track"), *rows]).rstrip("\n")
