"""`build-dataset`: reading scores, aligning recordings and rendering."""

import random
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import guitarpro
import numpy as np
import soundfile

import guitarbench
from benchmarks.harness import (
    REAL_TIME,
    TEST_DATA,
    Measurement,
    measure_command,
    measure_new_output,
    measure_seconds,
    run_command,
    use_two_cores,
)
from guitarbench.datasets.custom.score_tracks import read_score_track
from guitarbench.datasets.custom.takes import ScoreFiles, Settings, Take
from guitarbench.formats.midi_writer import write_string_midi
from guitarbench.formats.notes_csv import read_notes_csv
from guitarbench.formats.registry import get_format
from guitarbench.music.composer import STYLES, compose_track

PARSE_SCRIPT = "import guitarpro, pathlib, sys; all(map(guitarpro.parse, pathlib.Path(sys.argv[1]).iterdir()))"


def measure_build(out: Path, *args: object, repeats: int = 1) -> float:
    return measure_new_output(out, lambda: run_command("build-dataset", *args, "--out", out), repeats=repeats)


def measure_guitar_pro_files(description: str, directory: Path, out: Path, *, repeats: int) -> Iterator[Measurement]:
    """Compare a function with a function, and a process with a process. The baselines neither play nor store."""
    guitarbench.build_dataset(from_gp=next(directory.iterdir()), out=out.with_name(f"{directory.name}-warm-up"))
    yield Measurement(
        f"`build_dataset` function, {description}",
        measure_new_output(out, lambda: guitarbench.build_dataset(from_gp=directory, out=out), repeats=repeats),
        measure_seconds(lambda: all(map(guitarpro.parse, directory.iterdir())), repeats=repeats),
        "a `guitarpro.parse` loop in a running process",
    )
    with use_two_cores():
        seconds = measure_build(out, "--from-gp", directory, repeats=repeats)
        script = [sys.executable, "-c", PARSE_SCRIPT, directory]
        baseline_seconds = measure_seconds(lambda: subprocess.run(script, check=True), repeats=repeats)
    yield Measurement(
        "`build-dataset` command, the same, two cores", seconds, baseline_seconds, "that loop as a script"
    )


def measure_score_files(temp_directory: Path) -> Iterator[Measurement]:
    directory, out = temp_directory / "scores", temp_directory / "data"
    directory.mkdir()
    for path in (TEST_DATA / "guitarpro" / "files").glob("*.gp[345]"):
        with suppress(guitarpro.GPException, UnicodeDecodeError, guitarbench.GuitarbenchError):
            guitarpro.parse(path)
            read_score_track(Take(path.stem, ScoreFiles(path.stem, path, (path,), False), Settings()))
            shutil.copy(path, directory)
    paths = sorted(directory.iterdir())
    yield from measure_guitar_pro_files(f"{len(paths)} real GP3 to GP5 files", directory, out, repeats=5)

    for format_name in ("musicxml", "midi-single", "html"):
        seconds, _ = measure_command("export", out, "--format", format_name, "--out", temp_directory / format_name)
        yield Measurement(f"`export --format {format_name}`, the same", seconds)
    yield Measurement(
        "`build-dataset --from-musicxml`, the same", measure_build(out, "--from-musicxml", temp_directory / "musicxml")
    )
    for path in set(paths) - set(paths[::4]):
        path.unlink()
    seconds = measure_build(out, "--from-gp", directory, "--render")
    yield Measurement(
        "`build-dataset --render`, every fourth of them", seconds, guitarbench.info(out).hours * 3600, REAL_TIME
    )


def measure_song_files(temp_directory: Path) -> Iterator[Measurement]:
    """The real files have 3 kB each, so start-up dominates them. These have the length of songs, with one track."""
    directory = temp_directory / "songs"
    for seed in range(40):
        track = compose_track(f"song{seed}", STYLES[seed % len(STYLES)], bars=120, seed=seed)
        get_format("gp5").write_track(directory, track)
    yield from measure_guitar_pro_files(
        "40 composed GP5 files of 120 bars", directory, temp_directory / "data", repeats=1
    )


def measure_alignment(description: str, cases: Path, out: Path, *options: str) -> Measurement:
    args = "--from-midi", cases / "midi", "--audio", cases / "audio", *options
    shutil.rmtree(out, ignore_errors=True)
    (seconds, memory), on_time_masks = measure_command("build-dataset", *args, "--out", out), []
    for track in guitarbench.open_dataset(out):
        sides = track.notes, read_notes_csv(cases / "truth" / f"{track.id}.csv")
        estimate, reference = (notes.onset[np.lexsort((notes.onset, notes.string))] for notes in sides)
        on_time_masks.append(np.abs(estimate - reference) <= 0.05)
    note = f"{np.concatenate(on_time_masks).mean():.1%} of onsets within 50 ms; {memory:.0f} MB"
    if any(labels.accepted_rejection for labels in guitarbench.info(out).labels.values()):
        note += "; it needed `--accept`"
    return Measurement(
        f"`build-dataset --audio`, {description}", seconds, guitarbench.info(out).hours * 3600, REAL_TIME, note
    )


def concatenate_cases(cases: Path, out: Path) -> Path:
    """Concatenate the cases, with repeats, into one take of over 20 minutes."""
    written = list(guitarbench.build_dataset(from_midi=cases / "midi", out=out / "written"))
    audio, tables, start_times = [], ([], []), np.zeros(2)
    for track in written + written[:10]:
        samples, rate = soundfile.read(cases / "audio" / f"{track.id}.wav", dtype="int16")
        reference = read_notes_csv(cases / "truth" / f"{track.id}.csv")
        for table, notes, start_time in zip(
            tables, (track.notes, reference), start_times + np.array([reference.onset.min(), 0]), strict=True
        ):
            table.append(
                np.column_stack([notes.onset + start_time, notes.offset + start_time, notes.string, notes.fret])
            )
        start_times += (
            track.notes.offset.max() + len(samples) / rate - np.ptp([*reference.onset, *reference.offset]),
            len(samples) / rate,
        )
        audio.append(samples)
    score, reference = (guitarbench.Notes(*np.concatenate(table).T).sort_rows() for table in tables)
    write_string_midi(out / "midi" / "long", replace(written[0], notes=score, beats=None))
    for name in ("audio", "truth"):
        (out / name).mkdir()
    soundfile.write(out / "audio" / "long.wav", np.concatenate(audio), rate)
    np.savetxt(
        out / "truth" / "long.csv",
        np.column_stack(list(reference.to_dict().values())),
        header="onset offset string fret",
        comments="",
    )
    return out


def run_benchmark(temp_directory: Path) -> Iterator[Measurement]:
    yield from measure_score_files(temp_directory)
    yield from measure_song_files(temp_directory)
    cases, seed = temp_directory / "cases", random.randrange(1000, 10_000)
    subprocess.run(
        [sys.executable, TEST_DATA / "tools" / "make_alignment_cases.py", cases, f"--seed={seed}"], check=True
    )
    yield measure_alignment(f"29 takes, seed {seed}", cases, temp_directory / "data")
    # The tempo jumps between the cases, which with some seeds is diagnosed as a skipped bar.
    yield measure_alignment(
        "one take of over 20 minutes",
        concatenate_cases(cases, temp_directory / "long"),
        temp_directory / "data",
        "--accept=long",
    )
