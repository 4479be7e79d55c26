"""Corrupt files, full disks, signals and concurrent commands give the correct result or one clear error."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import guitarbench as gb
from guitarbench.formats.stored_array import open_array, write_array
from tests.conftest import ROOT
from tests.factories import TRACK_IDS, read_directory_files, write_noisy_predictions

STORED_DIRECTORY = ROOT / "tests" / "stored" / "v1"
# The command signals itself, since a signal from outside can arrive after it has finished.
SIGNAL_AFTER_FIRST_RECORDING = """
import os, signal, sys, threading
from guitarbench.cli import main
from guitarbench.datasets.writer import FileStore

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
store_audio, first_call = FileStore.store_audio, threading.Lock()

def store_and_signal(*args, **kwargs):
    entry = store_audio(*args, **kwargs)
    if first_call.acquire(blocking=False):
        os.kill(os.getpid(), int(sys.argv[1]))
    return entry

FileStore.store_audio = store_and_signal
main(sys.argv[2:])
"""


def flip_bit(path, position=0.7):
    content = bytearray(path.read_bytes())
    content[int(position * len(content))] ^= 4
    path.unlink()
    path.write_bytes(content)


def start_command(*args):
    return subprocess.Popen([sys.executable, "-m", "guitarbench", *map(str, args)], stderr=subprocess.PIPE, text=True)


@given(sizes=st.lists(st.integers(0, 9), min_size=1, max_size=5), position=st.floats(0, 0.999))
def test_stored_array_is_independent_of_chunking_and_detects_bit_flips(tmp_path_factory, sizes, position):
    path, expected = (
        tmp_path_factory.mktemp("array") / "a.npy",
        np.arange(3 * sum(sizes), dtype=np.int16).reshape(-1, 3),
    )
    write_array(path, np.split(expected, np.cumsum(sizes)[:-1]))
    assert np.array_equal(np.load(path), expected)
    assert np.array_equal(open_array(shutil.copy(path, path.with_stem("b"))), expected)
    flip_bit(path, position)
    with pytest.raises(gb.GuitarbenchError, match="corrupt"):
        open_array(path)


def test_corrupt_dataset_file_is_detected_or_recomputed(small_dataset, tmp_path):
    data = gb.open_dataset(shutil.copytree(small_dataset.folder, tmp_path / "data"))
    labels, audio = data.manifest.labels[TRACK_IDS[0]], data.manifest.audio[TRACK_IDS[0]]
    flip_bit(data.folder / audio.get_features_path("cqt"))
    assert np.array_equal(data.features(TRACK_IDS[0]), small_dataset.features(TRACK_IDS[0]))
    flip_bit(data.folder / data.manifest.audio[TRACK_IDS[1]].path)
    with pytest.raises(gb.GuitarbenchError, match="corrupt"):
        data.waveform(TRACK_IDS[1])
    for position in (0.3, 0.6, 0.9):
        shutil.copy(small_dataset.folder / labels.path, data.folder / labels.path)
        flip_bit(data.folder / labels.path, position)
        with pytest.raises(gb.GuitarbenchError, match="corrupt"):
            data.track(TRACK_IDS[0])


def test_files_of_format_version_1_open(tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY, tmp_path / "stored")
    data, expected = gb.open_dataset(directory / "data"), json.loads((directory / "scores.json").read_text())
    assert all(len(data.waveform(name)) and len(data.features(name)) and data.track(name).beats for name in data.ids)
    assert gb.score(directory / "run").mean == pytest.approx(expected["run"])
    assert gb.predict(directory / "run", device="cpu", trust_code=True)[0].results["standard"].mean == pytest.approx(
        expected["run"], abs=0.02
    )
    assert gb.verify(entries=directory / "entries", data=data) == [expected["entry"]]

    flip_bit(next(directory.glob("run/*/weights.safetensors")))
    with pytest.raises(gb.GuitarbenchError, match="corrupt"):
        gb.predict(directory / "run")


@pytest.mark.parametrize(
    ("file", "args"),
    [
        ("data/dataset.json", ["info", "./data"]),
        ("run/run.json", ["predict", "run"]),
        ("run/predictions/record.json", ["score", "run"]),
        ("entries/*.json", ["leaderboard", "--entries", "entries"]),
    ],
)
def test_newer_format_is_rejected_with_file_name(file, args, cli, tmp_path):
    shutil.copytree(STORED_DIRECTORY, tmp_path, dirs_exist_ok=True)
    (path,) = tmp_path.glob(file)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    assert f"{path.name} has " in (message := cli(*args, ok=False).stderr)
    assert "format 99" in message


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize(
    "command", ["export", "report", "submit", "train-baseline", "predict", "transcribe", "prepare"]
)
def test_write_failure_gives_one_error_and_retry_succeeds(
    command, code, official_dataset, small_dataset, cli, monkeypatch
):
    source, predictions = small_dataset.folder.parent / "source", write_noisy_predictions("guesses", official_dataset)
    declared = ["--name=a", "--paper=none", "--code=none", "--extra-data=none", "--no-given-tempo"]
    args = {
        "export": [official_dataset.folder, "--format=midi"],
        "report": [predictions, "--no-audio"],
        "submit": [predictions, *declared],
        "train-baseline": ["--data", small_dataset.folder, "--folds=00", "--steps=1"],
        "predict": ["harmonic", "--data", small_dataset.folder],
        "transcribe": [source / "audio_mono-mic" / f"{TRACK_IDS[0]}_mic.wav", "--format=midi"],
        "prepare": ["jams", "--source", source],
    }[command]
    allowed, replace, out = iter([] if command == "report" else [True]), Path.replace, "./ギター #1 é"

    def replace_or_fail(self, target):
        if next(allowed, False):
            return replace(self, target)
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_fail)
        assert os.strerror(code) in cli(command, *args, "--out", out, ok=False).stderr
    if command != "report":
        cli(command, *args, "--out", out)
    assert not list(Path().rglob(".*.tmp"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_prepare_has_no_traceback_and_resumes(signal_number, small_dataset):
    source = small_dataset.folder.parent / "source"
    arguments = [int(signal_number), "prepare", "jams", "--source", source, "--out", "./stopped"]
    process = subprocess.run(
        [sys.executable, "-c", SIGNAL_AFTER_FIRST_RECORDING, *map(str, arguments)], capture_output=True, check=False
    )
    assert process.returncode == {signal.SIGINT: 1, signal.SIGTERM: -signal.SIGTERM}[signal_number]
    assert b"Traceback" not in process.stderr
    assert not Path("stopped/dataset.json").exists()
    stored_inodes = {path: path.stat().st_ino for path in Path("stopped/audio").glob("[!.]*")}

    resumed, expected = gb.prepare("jams", source, "./stopped"), gb.prepare("jams", source)
    assert read_directory_files(resumed.folder) == read_directory_files(expected.folder)
    assert any(path.stat().st_ino == inode for path, inode in stored_inodes.items()), "no recording was reused"
    assert not list(resumed.folder.rglob(".*.tmp"))


def test_concurrent_exports_into_one_directory_do_not_mix(official_dataset):
    processes = [
        start_command("export", official_dataset.folder, "--format", format_name, "--out", "out")
        for format_name in ("jams", "gp5")
    ]
    messages = [process.communicate()[1] for process in processes]
    assert sorted(process.returncode for process in processes) == [0, 1], messages
    assert len({path.suffix for path in Path("out").glob("[!.]*")}) == 1
