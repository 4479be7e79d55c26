"""`transcribe`, on real recordings. For the baseline, run `pip install resampy; pip install --no-deps basic-pitch`."""

import contextlib
import io
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import guitarbench
from benchmarks.harness import (
    REAL_TIME,
    TEST_DATA,
    Measurement,
    measure_command,
    measure_warm_seconds,
    run_command,
    write_looped_recording,
)


def run_basic_pitch(audio_directory: Path, output_directory: Path) -> None:
    """Write each recording's notes as CSV, with the ONNX model on one thread, loaded once."""
    import onnxruntime
    from basic_pitch import FilenameSuffix, build_icassp_2022_model_path, inference

    model_path, options = build_icassp_2022_model_path(FilenameSuffix.onnx), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Its own session starts a thread for each core, whatever the affinity.
    model = inference.Model(model_path)
    model.model = onnxruntime.InferenceSession(model_path, options, ["CPUExecutionProvider"])
    with contextlib.redirect_stdout(io.StringIO()):
        for path in sorted(audio_directory.iterdir()):
            inference.save_note_events(inference.predict(path, model)[2], output_directory / f"{path.stem}.csv")


def run_benchmark(temp_directory: Path) -> Iterator[Measurement]:
    with zipfile.ZipFile(TEST_DATA / "guitarset" / "audio_mono-mic.zip") as archive:
        archive.extractall(audio := temp_directory / "audio")
    length = sum(item.track.duration for item in guitarbench.transcribe(audio))
    seconds = measure_warm_seconds(
        lambda: guitarbench.transcribe(audio, format="csv", out=temp_directory / "out", overwrite=True)
    )
    yield Measurement("`transcribe` function, 31 recordings", seconds, length, REAL_TIME)
    if find_spec("basic_pitch"):
        baseline_seconds = measure_warm_seconds(lambda: run_basic_pitch(audio, temp_directory), repeats=1)
        yield Measurement("`transcribe` function, 31 recordings", seconds, baseline_seconds, "Basic Pitch (ONNX)")
    clip = write_looped_recording(temp_directory / "clip.wav", 30)
    for format_name in ("csv", "gp5"):
        args = "transcribe", clip, "--format", format_name, "--out", temp_directory / "out", "--overwrite"
        yield Measurement(
            f"`transcribe` command, 30 s to {format_name}",
            measure_warm_seconds(lambda args=args: run_command(*args)),
            30,
            REAL_TIME,
        )
    for minutes in (5, 20):
        path = write_looped_recording(temp_directory / f"{minutes}-minutes.wav", 60 * minutes)
        seconds, memory = measure_command("transcribe", path, "--format", "csv", "--out", temp_directory / "out")
        description = f"`transcribe` command, {minutes} minutes to csv"
        yield Measurement(description, seconds, 60 * minutes, REAL_TIME, f"{memory:.0f} MB")
