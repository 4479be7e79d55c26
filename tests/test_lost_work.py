"""No command deletes a file that it did not write, or leaves partial output."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

import guitarbench as gb
from guitarbench.files import publish_directory, stage_directory, write_bytes
from tests.factories import make_score_track, read_directory_files, simulate_performance

# Two workers each export one track and then block, so that the signal always arrives in mid-export.
BLOCKING_EXPORT = """
import contextlib, importlib, os, sys, time
from guitarbench import parallel
module = importlib.import_module("guitarbench.workflows.export")

def write_and_block(dataset, directory, *args):
    (directory / f"{os.getpid()}.csv").touch()
    os.write(1, b"%d\\n" % os.getpid())  # One write, so that the two lines cannot interleave.
    time.sleep(100)

parallel.get_core_count, parallel.MIN_SECONDS_FOR_PROCESSES, module._write_notes = lambda: 2, -1, write_and_block
parallel.MIN_SECONDS_FOR_FORK = 0
with parallel.allow_fork() if sys.argv[2] == "fork" else contextlib.nullcontext():
    module.export(sys.argv[1], "out", format="csv")
"""


def test_transcribe_overwrite_keeps_other_files_in_track_directory(cli):
    write_bytes(Path("songs/blues/lyrics.txt"), b"woke up this morning")
    soundfile.write("songs/blues/blues.wav", simulate_performance(make_score_track(1, bars=1))[1], 22050)
    user_files = read_directory_files(Path("songs/blues"))
    for _ in range(2):
        cli("transcribe", "songs", "--format", "midi", "--out", "songs", "--overwrite", "--tempo", 100)
        assert user_files.items() <= read_directory_files(Path("songs/blues")).items()
        assert len(list(Path("songs/blues").glob("*.mid"))) == 6


@pytest.mark.parametrize(("existing", "staged"), [("b/keep.wav", "b"), ("b", "b/low_E.mid")])
def test_staging_never_swaps_a_file_and_a_directory(existing, staged):
    write_bytes(Path("out", existing), b"user")
    with pytest.raises(gb.GuitarbenchError, match="b exists and is not a"), stage_directory(Path("out")) as staging:
        [write_bytes(staging / name, b"new") for name in ("a", staged)]
    assert read_directory_files(Path("out")) == {existing: b"user"}


@pytest.mark.parametrize(
    ("signal_number", "start_method"), [(signal.SIGKILL, "spawn"), (signal.SIGTERM, "spawn"), (signal.SIGKILL, "fork")]
)
def test_killed_export_leaves_no_output_and_no_workers(signal_number, start_method, small_dataset):
    command = [sys.executable, "-c", BLOCKING_EXPORT, small_dataset.folder, start_method]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        worker_pids = [int(process.stdout.readline()) for _ in range(2)]
        process.send_signal(signal_number)
        try:
            process.communicate(timeout=30)  # Workers inherit stdout, so EOF means that all have exited.
        except subprocess.TimeoutExpired:
            for pid in worker_pids:
                os.kill(pid, signal.SIGKILL)
            raise
    assert not Path("out").exists()
    assert sorted(path.stem for path in gb.export(small_dataset, "out", format="csv").iterdir()) == small_dataset.ids
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("exists", [False, True])
def test_export_is_published_by_one_rename(exists, small_dataset, monkeypatch):
    if exists:
        Path("out").mkdir()
    visible_counts, replace = set(), Path.replace
    monkeypatch.setattr(
        Path, "replace", lambda *args: visible_counts.add(len(read_directory_files(Path("out")))) or replace(*args)
    )
    assert len(read_directory_files(gb.export(small_dataset, "out", format="csv"))) == len(small_dataset)
    assert visible_counts == {0}


def test_export_killed_while_filling_in_place_is_rolled_back():
    write_bytes(Path("out/.notes.tmp"), b"user")
    script = """
import os, pathlib
from guitarbench.files import publish_directory, write_bytes
replace = pathlib.Path.replace
with publish_directory(pathlib.Path("out")) as staging:
    write_bytes(staging / "a" / "low_E.mid", b""), write_bytes(staging / "b.csv", b"")
    pathlib.Path.replace = lambda path, target: os._exit(9) if path.name == "b.csv" else replace(path, target)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    with publish_directory(Path("out")) as staging:
        write_bytes(staging / "c.csv", b"")
    assert sorted(os.listdir("out")) == [".notes.tmp", "c.csv"]


def test_export_into_working_directory_keeps_it(small_dataset, monkeypatch):
    Path("out").mkdir()
    monkeypatch.chdir("out")
    gb.export(small_dataset, ".", format="csv")
    assert sorted(os.listdir()) == [f"{track_id}.csv" for track_id in small_dataset.ids]


@pytest.mark.parametrize("steps", [0, 10**30])
def test_demo_refuses_invalid_steps_before_writing(steps):
    with pytest.raises(gb.GuitarbenchError, match="`steps` must be from 1"):
        gb.demo("out", steps=steps)
    assert not Path("out").exists()
