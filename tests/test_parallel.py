"""Commands fork their workers. These tests run in a new process, since one that has imported torch never forks."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import guitarbench as gb
from tests.factories import read_directory_files

FORKING_COMMAND = """
import os
from guitarbench import parallel
from guitarbench.cli import main

os.register_at_fork(after_in_parent=lambda: print("forked", flush=True))
parallel.get_core_count, parallel.MIN_SECONDS_FOR_FORK = lambda: 2, 0
main()
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks.")


def run_forking_command(*args):
    process = subprocess.run(
        [sys.executable, "-W", "error", "-c", FORKING_COMMAND, *args], capture_output=True, text=True
    )
    assert process.stdout.count("forked") == 2
    return process


def test_forked_workers_write_the_same_files(small_dataset):
    assert run_forking_command("export", small_dataset.folder, "--format", "gp5", "--out", "songs").returncode == 0
    expected_directory = gb.export(small_dataset, "expected", format="gp5")
    assert read_directory_files(Path("songs")) == read_directory_files(expected_directory)

    assert run_forking_command("build-dataset", "--from-gp", "songs", "--out", "./parallel").returncode == 0
    assert gb.open_dataset("./parallel").manifest == gb.build_dataset(from_gp="songs", out="./serial").manifest


def test_error_in_forked_worker_gives_one_message_and_no_output(small_dataset):
    shutil.copytree(small_dataset.folder, "data")
    (path := next(Path("data/labels").iterdir())).write_bytes(b"corrupt")
    process = run_forking_command("export", "./data", "--format", "csv", "--out", "out")
    assert process.returncode == 1
    assert process.stderr.startswith(f"Error: {path} is corrupt")
    assert "Traceback" not in process.stderr
    assert not Path("out").exists()
