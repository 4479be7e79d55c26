"""Timers and input generators that the benchmarks share."""

import io
import os
import shutil
import subprocess
import sys
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from guitarbench import Dataset, PredictionWriter, Track
from guitarbench.datasets.public.sets.guitarset import get_attributes, load_checksums
from guitarbench.formats.jams_writer import write_jams
from guitarbench.music.composer import STYLES, compose_track

TEST_DATA = Path(os.environ.get("GUITARBENCH_TEST_DATA", Path(__file__).parents[2] / "shared")).resolve()
REAL_TIME = "real time"
TRACK_SECONDS = 30


class Measurement(NamedTuple):
    """Times of the same work. `baseline_seconds` is None where there is no baseline."""

    description: str
    seconds: float
    baseline_seconds: float | None = None
    baseline_name: str = ""
    note: str = ""


def measure_seconds(function: Callable[[], object], *, repeats: int = 3) -> float:
    """Return the median wall-clock time of `function`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return sorted(times)[len(times) // 2]


def measure_warm_seconds(function: Callable[[], object], *, repeats: int = 3) -> float:
    """Like `measure_seconds`, after one call that pays for imports, compilation and caches."""
    function()
    return measure_seconds(function, repeats=repeats)


def run_command(*args: object) -> None:
    """Run guitarbench as a user does, in a new process."""
    subprocess.run([sys.executable, "-m", "guitarbench", *map(str, args)], check=True, capture_output=True)


def measure_new_output(output_directory: Path, function: Callable[[], object], *, repeats: int = 3) -> float:
    """Like `measure_seconds`, for a function that writes `output_directory`. Deleting that is not timed."""
    times = []
    for _ in range(repeats):
        shutil.rmtree(output_directory, ignore_errors=True)
        times.append(measure_seconds(function, repeats=1))
    return sorted(times)[len(times) // 2]


@contextmanager
def use_two_cores() -> Iterator[None]:
    """Add a second core for the commands that the block starts. Without affinity support they have all cores."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(os.getppid()))[-2:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def measure_command(*args: object) -> tuple[float, float]:
    """Return a command's seconds and peak MB. A small process starts it, since a child inherits its parent's peak."""
    script = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); "
        "done = subprocess.run(sys.argv[1:], capture_output=True, text=True); "
        "done.returncode and sys.exit(done.stderr); "
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", script, sys.executable, "-m", "guitarbench", *map(str, args)]
    seconds, memory = map(float, subprocess.check_output(command).split())
    return seconds, memory / (1e6 if sys.platform == "darwin" else 1e3)


def write_looped_recording(path: Path, duration: int) -> Path:
    """Write the real recordings, concatenated and looped, for `duration` seconds."""
    import soundfile  # The training benchmark runs on nodes without it.

    with zipfile.ZipFile(TEST_DATA / "guitarset" / "audio_mono-mic.zip") as archive:
        parts = [soundfile.read(io.BytesIO(archive.read(name)), dtype="int16")[0] for name in archive.namelist()]
    soundfile.write(path, np.resize(np.concatenate(parts), 44_100 * duration), 44_100)
    return path


def write_noisy_predictions(out: Path, data: Dataset, error_rate: float) -> Path:
    """Write the reference notes, with a fraction `error_rate` of them one fret too high."""
    writer, rng = PredictionWriter(out, model=out.name, data=data), np.random.default_rng(0)
    for fold in writer.split.folds:
        for name in fold.test:
            notes = data.track(name, details=False).notes
            writer.write(name, fold.name, notes=replace(notes, fret=notes.fret + (rng.random(len(notes)) < error_rate)))
    return out


def iter_synthetic_guitarset() -> Iterator[Track]:
    """Yield composed tracks with GuitarSet's ids, tempos and lengths."""
    for seed, name in enumerate(load_checksums()):
        track = compose_track(
            name, STYLES[seed % len(STYLES)], bars=12 if get_attributes(name)["progression"] == "1" else 16, seed=seed
        )
        time_stretch = track.tempo / float(name.split("-")[1])
        notes = replace(track.notes, onset=track.notes.onset * time_stretch, offset=track.notes.offset * time_stretch)
        beats = replace(track.beats, time=track.beats.time * time_stretch)
        yield replace(
            track, notes=notes, beats=beats, duration=track.duration * time_stretch, tempo=track.tempo / time_stretch
        )


def write_jams_tracks(source: Path, track_count: int, *, audio_stride: int = 1) -> list[Track]:
    """Write composed labels as JAMS. Every `audio_stride`-th track gets a link to one real recording."""
    recording = write_looped_recording(source.with_suffix(".wav"), TRACK_SECONDS)
    tracks = []
    for index, track in enumerate(islice(cycle(iter_synthetic_guitarset()), track_count)):
        name, notes = f"0{index % 6}_Rock1-120-K{index}_solo", track.notes[track.notes.offset < TRACK_SECONDS]
        tracks.append(replace(track, id=name, duration=TRACK_SECONDS, notes=notes))
        write_jams(source / f"{name}.jams", tracks[-1])
        if index % audio_stride == 0:
            os.link(recording, source / f"{name}.wav")
    return tracks


def import_amt_tools() -> ModuleType:
    with warnings.catch_warnings(action="ignore"):  # It warns that there is no keyboard and no sound card.
        import amt_tools
    return amt_tools
