"""Output directories, worker processes and clusters."""

import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock
from submitit.core.job_environment import SignalHandler
from submitit.helpers import DelayedSubmission
from submitit.slurm.slurm import SlurmExecutor, SlurmJob

import guitarbench as gb
from guitarbench.runs.experiment import allocate_runs
from guitarbench.runs.planning import plan_run
from guitarbench.runs.recipe_files import load_variants
from guitarbench.runs.run import StoredRun
from guitarbench.training import executors, worker
from guitarbench.training.job import Job
from tests.test_training import OWN, QUICK


def create_runs(dataset, overrides):
    variants = load_variants("demo", overrides)
    return allocate_runs(
        [plan_run(variant.recipe, [dataset], None, None) for variant in variants], variants, [dataset], None
    )


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_concurrent_calls_with_different_seeds_get_different_directories(small_dataset, monkeypatch):
    barrier, write = threading.Barrier(2), StoredRun.write

    def write_together(run):
        with suppress(threading.BrokenBarrierError):
            barrier.wait(0.5)
        write(run)

    monkeypatch.setattr(StoredRun, "write", write_together)
    with ThreadPoolExecutor(2) as pool:
        directories = list(pool.map(lambda seed: create_runs(small_dataset, {"seed": seed})[0], [1, 2]))
    assert [StoredRun.read(directory).recipe.seed for directory in directories] == [1, 2]


def test_overlapping_seed_lists_get_different_directories(small_dataset):
    names = [create_runs(small_dataset, {"seeds": seeds})[0].name for seeds in ([1, 2], [2, 3], [1, 2])]
    assert names == ["demo", "demo-2", "demo"]


def test_worker_processes_complete_a_fold_and_report_a_failed_one(small_dataset):
    directory, _ = create_runs(small_dataset, {"steps": 1})
    (directory / "fold-01").mkdir()
    (directory / "fold-01" / "checkpoint.safetensors").write_bytes(b"truncated")
    with pytest.raises(gb.GuitarbenchError, match=r"^runs/demo, fold 01: .*checkpoint.safetensors is corrupt"):
        executors.Executor("cpu", jobs=2).run([(directory, "00", ""), (directory, "01", "")], directory)
    assert StoredRun.read(directory).is_finished("00")


def test_local_cluster_keeps_gpus_visible_and_obeys_job_limit(small_dataset, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a,7")
    Path("net.py").write_text(
        OWN.with_suffix(".py").read_text()
        + f"""
    def start(self, class_counts):
        import os
        from pathlib import Path
        root = Path({str(tmp_path)!r})
        with open(root / "starts", "a") as file:
            print(os.environ["CUDA_VISIBLE_DEVICES"], len(list(root.glob("run/logs/*_submitted.pkl"))), file=file)
"""
    )
    options = {"overrides": QUICK | {"model": "net.py:SmallNet"}, "cluster": "local", "jobs": 1, "device": "cpu"}
    run = gb.train_baseline(OWN, data=small_dataset, folds="00,01", steps=2, out="run", **options)
    assert list(run.results["standard"].folds) == ["00", "01"]
    assert Path("starts").read_text().splitlines() == ["GPU-a,7 1", "GPU-a,7 2"]


@pytest.mark.parametrize("elapsed_minutes", [10, 200, 239])
def test_signalled_slurm_job_is_requeued_with_same_arguments(tmp_path, elapsed_minutes):
    job, countdowns, pickle_path = worker.Worker([Job(tmp_path, "00")], "auto"), [], tmp_path / "job.pkl"
    submission = DelayedSubmission(job)
    submission.set_timeout(240, executors.MAX_TIMEOUTS)
    environment = SimpleNamespace(global_rank=0, _requeue=countdowns.append)
    handler = SignalHandler(environment, SimpleNamespace(submitted_pickle=pickle_path), submission)
    handler._start_time -= 60 * elapsed_minutes
    with pytest.raises(SystemExit):
        handler.checkpoint_and_try_requeue(12)
    assert (len(countdowns), DelayedSubmission.load(pickle_path).function) == (1, job)


def test_worker_exits_when_parent_lock_is_released(small_dataset):
    directory, _ = create_runs(small_dataset, {"steps": 10**9})
    with FileLock("parent.lock"):
        process = subprocess.Popen(worker.Worker([Job(directory, "00")], "cpu", False, "parent.lock").build_command())
        wait_until(lambda: (directory / "fold-00").exists() or process.poll() is not None)
        assert process.poll() is None
    try:
        assert process.wait(60) == 1
    finally:
        process.kill()


def test_jobs_spread_over_gpus(monkeypatch):
    for name, fake in (("device_count", lambda: 2), ("get_device_capability", lambda _: (9, 0))):
        monkeypatch.setattr(torch.cuda, name, fake)
    assert executors.Executor()._plan_workers(18) == (["cuda:0", "cuda:1"], 6)
    assert executors.Executor(jobs=5)._plan_workers(18) == (["cuda:0", "cuda:1"], 2)
    assert executors.Executor(jobs=1)._plan_workers(18) == (["cuda:0"], 1)
    assert executors.Executor("cuda:1", jobs=2)._plan_workers(18) == (["cuda:1"], 2)


@pytest.mark.parametrize(
    ("job_count", "worker_count", "sizes"), [(6, 1, [6]), (6, 4, [1, 2, 1, 2]), (18, 2, [4, 5, 4, 5]), (2, 8, [1, 1])]
)
def test_jobs_are_split_into_balanced_groups(job_count, worker_count, sizes):
    groups = executors.split_jobs(range(job_count), 6, worker_count)
    assert ([len(group) for group in groups], list(chain(*groups))) == (sizes, list(range(job_count)))


def test_slurm_receives_a_group_of_folds_for_each_gpu(monkeypatch, tmp_path):
    def submit_workers(self, submissions):
        workers.extend(submission.function for submission in submissions)
        return [SlurmJob(tmp_path, "1") for _ in submissions]

    workers = []
    monkeypatch.setattr(executors, "_wait_for_job", lambda handle, submitted: ["failed"])
    monkeypatch.setattr(SlurmExecutor, "affinity", classmethod(lambda cls: 2))
    monkeypatch.setattr(SlurmExecutor, "_internal_process_submissions", submit_workers)
    with pytest.raises(gb.GuitarbenchError, match="2 errors"):
        executors.Executor(cluster="slurm").run([(Path("run"), str(fold), "") for fold in range(12)], tmp_path)
    assert [len(submitted.jobs) for submitted in workers] == [6, 6]
    assert workers[0].jobs[0].run_directory.is_absolute()
