"""Each command at ten times GuitarSet's size, and on one recording of three hours. It is run only when named."""

import shutil
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import soundfile

import guitarbench
from benchmarks.harness import (
    Measurement,
    iter_synthetic_guitarset,
    measure_command,
    write_jams_tracks,
    write_noisy_predictions,
)
from guitarbench.formats.jams_writer import write_jams
from guitarbench.formats.midi_writer import write_single_midi
from guitarbench.music.beats import Beats
from guitarbench.music.notes import Notes
from guitarbench.music.track import Track

SYNTHESIZED_TRACK_COUNT = 20


def write_many_tracks(source: Path) -> None:
    for track in write_jams_tracks(source, 3600, audio_stride=11):
        write_single_midi(source.with_suffix(".midi") / f"{track.id}.mid", track)


def write_long_track(source: Path) -> None:
    """Write composed tracks, synthesized, concatenated and looped."""
    source.mkdir()
    tracks = islice(iter_synthetic_guitarset(), SYNTHESIZED_TRACK_COUNT)
    parts = [(track.notes, guitarbench.synthesize(track.notes, track.duration).repeat(2)) for track in tracks]
    rows, start = [], 0.0
    with soundfile.SoundFile(source / "long.wav", "w", 44_100, 1) as file:
        for notes, waveform in cycle(parts):
            if start >= 3 * 3600:
                break
            rows.append([notes.onset + start, notes.offset + start, notes.string, notes.fret])
            file.write(waveform)
            start = file.frames / 44_100
    track = Track("long", start, Notes(*np.hstack(rows)), Beats.steady(120, int(start / 2)), tempo=120)
    write_jams(source / "long.jams", track)
    write_single_midi(source.with_suffix(".midi") / "long.mid", track)


def measure_commands(directory: Path, *, is_long: bool) -> Iterator[tuple[str, tuple[float, float]]]:
    source, data = directory / "source", directory / "data"
    yield "prepare jams", measure_command("prepare", "jams", "--source", source, "--out", data)
    predictions = [write_noisy_predictions(directory / name, guitarbench.open_dataset(data), 0.2) for name in "ab"]
    commands = {
        "info": [data],
        "export": [data, "--format", "csv", "--out", directory / "csv"],
        "build-dataset": ["--from-midi", source.with_suffix(".midi"), "--out", directory / "built"],
        "score": predictions[:1],
    }
    if is_long:
        commands["build-dataset"] += ["--audio", source / "long.wav"]
        commands["report"] = [predictions[0], "--no-audio", "--out", directory / "report.html"]
    else:
        commands["compare"] = predictions
    for name, args in commands.items():
        yield f"{name} --audio" if "--audio" in args else name, measure_command(name, *args)


def run_benchmark(temp_directory: Path) -> Iterator[Measurement]:
    for write_source, description in (
        (write_many_tracks, "3,600 composed tracks, 328 with audio"),
        (write_long_track, "one synthesized track of three hours"),
    ):
        (directory := temp_directory / "trial").mkdir()
        write_source(directory / "source")
        for name, (seconds, memory) in measure_commands(directory, is_long=write_source is write_long_track):
            yield Measurement(f"`{name}`, {description}", seconds, note=f"{memory:.0f} MB at most")
        shutil.rmtree(directory)
