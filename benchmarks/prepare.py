"""`prepare` and `export` as whole commands, against the usual script and against guitarbench 0.1.0."""

import compileall
import io
import itertools
import json
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import deflate
import jams
import librosa
import numpy as np
import soundfile

import guitarbench
from benchmarks.harness import (
    TEST_DATA,
    Measurement,
    measure_command,
    measure_new_output,
    measure_seconds,
    run_command,
    use_two_cores,
    write_jams_tracks,
)

SCRIPT_STRIDE = 11  # The script takes minutes for all tracks. The stride is odd, because comping and solos alternate.
SCRIPT_NAME = f"the usual script on unpacked files, extrapolated from every {SCRIPT_STRIDE}th track"
OLD_COMMIT, OLD_NAME = "29d8e98", "guitarbench 0.1.0"


def run_reference_script(paths: Sequence[Path], out: Path) -> None:
    """Preprocess unpacked files as the papers' repositories do."""
    out.mkdir(exist_ok=True)
    for path in paths:
        jam = jams.load(str(path))
        times = np.arange(1 + int(jam.file_metadata.duration * 22050 / 512)) * 512 / 22050
        strings = [annotation.to_samples(times) for annotation in jam.annotations["note_midi"]]
        arrays = {"pitch": np.array([[round(cell[0]) if cell else -1 for cell in string] for string in strings])}
        signal = librosa.util.normalize(librosa.load(get_recording_path(path))[0])
        arrays["cqt"] = np.abs(librosa.cqt(signal, n_bins=192, bins_per_octave=24))
        np.savez_compressed(out / path.stem, **arrays)


def get_recording_path(annotation_path: Path) -> Path:
    return annotation_path.parents[1] / "audio_mono-mic" / f"{annotation_path.stem}_mic.wav"


def write_full_release(source: Path, zipped: Path, unpacked: Path) -> list[Path]:
    """Give every annotation a recording: a real one, looped or cut to its length. Return the unpacked annotations."""
    for directory in (zipped, unpacked / "audio_mono-mic"):
        directory.mkdir(parents=True)
    shutil.unpack_archive(shutil.copy(source / "annotation.zip", zipped), unpacked / "annotation")
    paths = sorted((unpacked / "annotation").glob("*.jams"))
    with zipfile.ZipFile(source / "audio_mono-mic.zip") as archive:
        recordings = [soundfile.read(io.BytesIO(archive.read(name)), dtype="int16") for name in archive.namelist()]
    with zipfile.ZipFile(zipped / "audio_mono-mic.zip", "w") as archive:
        for path, (samples, rate) in zip(paths, itertools.cycle(recordings)):
            duration, wav_path = json.loads(path.read_bytes())["file_metadata"]["duration"], get_recording_path(path)
            soundfile.write(wav_path, np.resize(samples, round(duration * rate)), rate)
            # zlib would take a minute. Readers use the zip's index, so only that declares the member as compressed.
            archive.writestr(wav_path.name, deflate.deflate_compress(content := wav_path.read_bytes()))
            member = archive.getinfo(wav_path.name)
            member.compress_type, member.file_size, member.CRC = (
                zipfile.ZIP_DEFLATED,
                len(content),
                deflate.crc32(content),
            )
    return paths


def measure_guitarset(directory: Path) -> Iterator[Measurement]:
    zipped, unpacked, out = directory / "zipped", directory / "unpacked", directory / "dataset"
    paths = write_full_release(TEST_DATA / "guitarset", zipped, unpacked)
    run_reference_script(paths[:1], directory / "baseline")
    baseline_seconds = measure_seconds(
        partial(run_reference_script, paths[::SCRIPT_STRIDE], directory / "baseline"), repeats=1
    )
    sizes = [get_recording_path(path).stat().st_size for path in paths]
    baseline_seconds *= sum(sizes) / sum(sizes[::SCRIPT_STRIDE])
    for name, source in (("zips", zipped), ("unpacked files", unpacked)):
        shutil.rmtree(out, ignore_errors=True)
        seconds, memory = measure_command(*(args := ("prepare", "guitarset", "--source", source, "--out", out)))
        description = f"`prepare guitarset` from {name}, {len(paths)} tracks with audio"
        yield Measurement(description, seconds, baseline_seconds, SCRIPT_NAME, f"{memory:.0f} MB at most")
    yield Measurement("`prepare guitarset` again, with nothing changed", measure_seconds(partial(run_command, *args)))
    shutil.rmtree(directory)


def measure_against_old_release(directory: Path) -> Iterator[Measurement]:
    """The old release comes from the repository's history, and prepares its own datasets."""
    (old := directory / "old").mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", "--format=zip", OLD_COMMIT], cwd=Path(__file__).parents[1])
    zipfile.ZipFile(io.BytesIO(archive)).extractall(old)
    compileall.compile_dir(old / "guitarbench", quiet=1)
    out, source, data, old_data = (directory / name for name in ("out", "source", "data", "old-data"))

    def run_old_command(*args: object) -> None:
        command = [sys.executable, "-m", "guitarbench", *map(str, args)]
        subprocess.run(command, check=True, capture_output=True, cwd=old)

    write_jams_tracks(source, 360)
    args = "prepare", "jams", "--source", source, "--out", out
    baseline = (
        measure_new_output(out, partial(run_old_command, *args), repeats=1),
        f"{OLD_NAME}, which computes the CQT",
    )
    seconds = measure_new_output(out, partial(run_command, *args))
    yield Measurement("`prepare jams`, 360 tracks with audio, without features", seconds, *baseline)
    seconds += measure_seconds(lambda: guitarbench.open_dataset(out).cache_features("cqt", corrected=False), repeats=1)
    yield Measurement("the same, and then the CQT", seconds, *baseline)

    args = "prepare", "guitarset", "--source", TEST_DATA / "guitarset", "--audio", "none", "--out"
    run_old_command(*args, old_data)
    yield Measurement("`prepare guitarset --audio none`", measure_seconds(partial(run_command, *args, data), repeats=1))
    for format_name in ("jams", "gp5"):
        args = "--format", format_name, "--out", out
        baseline_seconds = measure_new_output(out, partial(run_old_command, "export", old_data, *args), repeats=1)
        export = partial(run_command, "export", data, *args)
        with use_two_cores():
            note = f"{measure_new_output(out, export, repeats=1):.3g} s on two cores"
        description = f"`export --format {format_name}`, GuitarSet's annotations"
        yield Measurement(description, measure_new_output(out, export), baseline_seconds, OLD_NAME, note)


def run_benchmark(temp_directory: Path) -> Iterator[Measurement]:
    yield Measurement("`--help`", measure_seconds(lambda: run_command("--help"), repeats=5))
    yield from measure_guitarset(temp_directory / "guitarset")
    yield from measure_against_old_release(temp_directory / "releases")
