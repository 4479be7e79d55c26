"""`degrade`, on GuitarSet's real recordings."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import guitarbench
from benchmarks.harness import REAL_TIME, TEST_DATA, Measurement, measure_command, measure_seconds, run_command
from guitarbench.music.frames import SAMPLE_RATE
from guitarbench.synthesis.degradation import SIMULATORS, degrade_waveform


def run_benchmark(temp_directory: Path) -> Iterator[Measurement]:
    data = guitarbench.prepare("guitarset", TEST_DATA / "guitarset", temp_directory / "data")
    duration, description = guitarbench.info(data).hours_with_audio * 3600, f"{len(data.ids_with_audio)} recordings"
    args = "degrade", data.folder, "--out", temp_directory / "command"
    seconds, memory = measure_command(*args)
    note = f"{memory:.0f} MB at most"
    yield Measurement(f"`degrade` command, five conditions, {description}", seconds, duration, REAL_TIME, note)
    yield Measurement("`degrade` command again", measure_seconds(lambda: run_command(*args)))
    waveforms = {track_id: data.waveform(track_id) for track_id in data.ids_with_audio[::3]}
    duration = sum(map(len, waveforms.values())) / SAMPLE_RATE
    for condition in SIMULATORS:
        degrade = partial(degrade_waveform, condition=condition, seed=0)
        seconds = measure_seconds(
            lambda degrade=degrade: [degrade(waveforms[key], track_id=key) for key in waveforms], repeats=1
        )
        yield Measurement(f"simulating {condition}, {len(waveforms)} recordings", seconds, duration, REAL_TIME)
