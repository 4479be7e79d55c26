"""`report`, `export` and the other commands that take all of GuitarSet's labels."""

from collections.abc import Iterator
from pathlib import Path

import guitarbench
from benchmarks.harness import (
    TEST_DATA,
    Measurement,
    measure_seconds,
    measure_warm_seconds,
    run_command,
    write_noisy_predictions,
)


def run_benchmark(temp_directory: Path) -> Iterator[Measurement]:
    data = guitarbench.prepare("guitarset", TEST_DATA / "guitarset", temp_directory / "data")
    first, second = (
        write_noisy_predictions(temp_directory / name, data, error_rate)
        for name, error_rate in (("a", 0.1), ("b", 0.3))
    )
    page = temp_directory / "report.html"
    for description, args in {
        "one system": [first, "--no-audio"],
        "two": [first, second, "--no-audio"],
        "one, 29 recordings": [first],
    }.items():
        seconds = measure_seconds(lambda args=args: run_command("report", *args, "--out", page))
        yield Measurement(
            f"`report` command, 346 tracks, {description}", seconds, note=f"{page.stat().st_size / 1e6:.1f} MB"
        )
    yield Measurement(
        "`report` function, one system", measure_warm_seconds(lambda: guitarbench.report(first, page, audio=False))
    )
    for args in (["compare", first, second], ["leaderboard"], ["cite", first], ["info", data.folder]):
        yield Measurement(f"`{args[0]}` command", measure_seconds(lambda args=args: run_command(*args)))
    for format_name in ("npz", "csv", "jams", "midi", "gp5"):
        seconds = measure_seconds(
            lambda format_name=format_name: run_command(
                "export", data.folder, "--format", format_name, "--out", temp_directory / format_name
            ),
            repeats=1,
        )
        yield Measurement(f"`export` command, 346 tracks to {format_name}", seconds)
