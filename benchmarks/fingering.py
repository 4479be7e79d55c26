"""`assign-strings`, on GuitarSet's true notes."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import guitarbench
from benchmarks.harness import REAL_TIME, TEST_DATA, Measurement, measure_command, measure_warm_seconds


def run_benchmark(temp_directory: Path) -> Iterator[Measurement]:
    data = guitarbench.prepare("guitarset", TEST_DATA / "guitarset", temp_directory / "data", audio="none")
    directory = guitarbench.export(data, temp_directory / "notes", format="csv")
    tracks, outputs = list(data), (temp_directory / f"out-{number}" for number in itertools.count())
    duration = sum(track.duration for track in tracks)

    seconds = measure_warm_seconds(lambda: guitarbench.assign_strings(directory, out=next(outputs)))
    yield Measurement(f"`assign_strings` function, {len(tracks)} files", seconds, duration, REAL_TIME)

    starts = np.cumsum([0, *(track.duration for track in tracks[:-1])])
    rows = [
        np.column_stack([t.notes.onset + start, t.notes.offset + start, t.notes.get_sounding_pitches(t.tuning)])
        for t, start in zip(tracks, starts, strict=True)
    ]
    np.savetxt(
        long_file := temp_directory / "long.csv", np.vstack(rows), "%.12g", header="onset offset pitch", comments=""
    )
    for description, path, length in (
        ("one track", directory / f"{tracks[0].id}.csv", tracks[0].duration),
        (f"{len(tracks)} files", directory, duration),
        ("the same notes in one file", long_file, duration),
    ):
        seconds, memory = measure_command("assign-strings", path, "--out", next(outputs))
        yield Measurement(f"`assign-strings` command, {description}", seconds, length, REAL_TIME, f"{memory:.0f} MB")

    seconds, memory = measure_command(
        "train-baseline", "fingering", "--data", data.folder, "--folds", "01", "--out", next(outputs)
    )
    yield Measurement("`train-baseline fingering`, one fold", seconds, note=f"{memory:.0f} MB")
