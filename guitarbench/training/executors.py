"""Distributing jobs: in this process, in a process for each GPU or CPU share, or on a cluster."""

import json
import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import chain, pairwise
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any

import torch
from filelock import FileLock

from guitarbench.errors import GuitarbenchError, format_count, get_option, raise_errors
from guitarbench.models.device import select_device
from guitarbench.parallel import get_core_count
from guitarbench.progress import logger, track_progress
from guitarbench.training.job import Job, train_folds
from guitarbench.training.worker import ERROR_PREFIX, Worker

MAX_JOBS = 10_000
JOBS_PER_GPU = 6
MAX_TIMEOUTS = 20  # Requeues of a Slurm job that reaches its time limit. Preemptions are not counted.
CLUSTER_DEFAULTS = {
    "slurm": {"gpus_per_node": 1, "cpus_per_task": 4, "mem_gb": 16, "timeout_min": 240},
    "local": {"timeout_min": 7 * 24 * 60},
}


@dataclass(frozen=True)
class Executor:
    """`jobs` is how many folds run at once, or on Slurm how many groups. `cluster` is `slurm` or submitit's `local`."""

    device: str = "auto"
    jobs: int | None = None
    cluster: str | None = None
    cluster_options: Mapping[str, Any] = field(default_factory=dict)
    tensorboard: bool = False

    def __post_init__(self) -> None:
        if self.jobs is not None and not 1 <= self.jobs <= MAX_JOBS:
            raise GuitarbenchError(f"`jobs` must be from 1 to {MAX_JOBS}; got {self.jobs}.")
        if self.cluster:
            get_option(CLUSTER_DEFAULTS, self.cluster, "cluster")
        elif self.cluster_options:
            raise GuitarbenchError("`cluster_options` requires `cluster='slurm'`.")
        if self.cluster != "slurm":
            select_device(self.device)
        for is_requested, package in ((self.cluster, "submitit"), (self.tensorboard, "tensorboard")):
            if is_requested and not find_spec(package):
                raise GuitarbenchError(f"That option needs {package}. Run `pip install {package}`.")

    def describe(self, precision: str) -> str:
        return f"the {self.cluster} cluster" if self.cluster else str(select_device(self.device, precision))

    def run(self, jobs: Sequence[tuple[Path, str, str]], directory: Path) -> None:
        """Train each (run directory, fold, code hash), and raise one error for all failures."""
        if not (pending := [Job(*job) for job in jobs]):
            return
        if self.cluster == "slurm":
            messages = self._run_on_slurm(pending, directory)
        else:
            devices, group_size = self._plan_workers(len(pending))
            if len(devices) > 1 or self.cluster:
                messages = self._run_local_workers(split_jobs(pending, group_size, len(devices)), devices, directory)
            else:
                messages = train_folds(pending, self.device, max_active=group_size, tensorboard=self.tensorboard)
        raise_errors(messages, "errors occurred in training")

    def _plan_workers(self, job_count: int) -> tuple[list[str], int]:
        """Return the device of each process, and the number of jobs that one process runs at once."""
        device = select_device(self.device).torch_device
        if device.type != "cuda":
            return [str(device)] * min(self.jobs or 1, job_count), 1
        gpus = range(torch.cuda.device_count()) if device.index is None else [device.index]
        devices = [f"cuda:{gpu}" for gpu in gpus][: min(self.jobs or job_count, job_count)]
        return devices, self.jobs // len(devices) if self.jobs else JOBS_PER_GPU

    def _run_local_workers(self, groups: Sequence[list[Job]], devices: Sequence[str], directory: Path) -> list[str]:
        logger.info(f"Running {format_count(len(devices), 'worker')}, on {', '.join(dict.fromkeys(devices))}.")
        free_devices: SimpleQueue[str] = SimpleQueue()
        for device in devices:
            free_devices.put(device)
        thread_count = max(1, get_core_count() // len(devices))
        cluster = self._create_cluster(directory, _get_local_setup(thread_count)) if self.cluster else None

        def run_group(group: list[Job]) -> list[str]:
            worker = Worker(group, free_devices.get(), self.tensorboard, lock.lock_file)
            try:
                return _wait_for_job(cluster.submit(worker), worker) if cluster else _run_process(worker, thread_count)
            finally:
                free_devices.put(worker.device)

        with (
            TemporaryDirectory() as temp_directory,
            ThreadPoolExecutor(len(devices)) as pool,
            FileLock(Path(temp_directory) / "parent.lock") as lock,
        ):
            return list(chain.from_iterable(pool.map(run_group, groups)))

    def _run_on_slurm(self, jobs: Sequence[Job], directory: Path) -> list[str]:
        cluster = self._create_cluster(directory, {"slurm_array_parallelism": self.jobs} if self.jobs else {})
        has_gpu = self.device != "cpu" and self.cluster_options.get("gpus_per_node") != 0
        jobs = [job._replace(run_directory=job.run_directory.resolve()) for job in jobs]
        groups = split_jobs(jobs, JOBS_PER_GPU if has_gpu else 1, self.jobs or 1)
        workers = [Worker(group, self.device, self.tensorboard) for group in groups]
        with _explain_submission_errors(), cluster.batch():
            handles = [cluster.submit(worker) for worker in workers]
        submitted = format_count(len(workers), "Slurm job")
        logger.info(f"Submitted {submitted}, with logs in {directory / 'logs'}. Stopping this command cancels none.")
        messages = []
        with track_progress("Training", len(workers)) as advance:
            for handle, worker in zip(handles, workers, strict=True):
                messages += _wait_for_job(handle, worker)
                advance(1)
        return messages

    def _create_cluster(self, directory: Path, parameters: Mapping[str, Any]) -> Any:
        import submitit

        with _explain_submission_errors():
            log_directory = str(directory / "logs").replace("%", "%%")
            cluster = submitit.AutoExecutor(log_directory, cluster=self.cluster, slurm_max_num_timeout=MAX_TIMEOUTS)
            cluster.update_parameters(**CLUSTER_DEFAULTS[self.cluster or ""] | {**parameters, **self.cluster_options})
        return cluster


def split_jobs(jobs: Sequence[Job], max_size: int, worker_count: int) -> list[list[Job]]:
    """Split `jobs` into consecutive groups of nearly equal size, as many for each worker."""
    group_count = min(len(jobs), worker_count * -(-len(jobs) // (max_size * worker_count)))
    edges = [index * len(jobs) // group_count for index in range(group_count + 1)]
    return [list(jobs[start:stop]) for start, stop in pairwise(edges)]


def _get_local_setup(thread_count: int) -> dict[str, Any]:
    """submitit's local executor overwrites CUDA_VISIBLE_DEVICES. Its shell setup restores this process's value."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    restore = "unset CUDA_VISIBLE_DEVICES" if visible is None else f"export CUDA_VISIBLE_DEVICES={shlex.quote(visible)}"
    return {"local_setup": [restore, f"export OMP_NUM_THREADS={thread_count}"]}


@contextmanager
def _explain_submission_errors() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, NameError, ValueError, AssertionError) as error:
        raise GuitarbenchError(f"Job submission failed: {error} Check `cluster` and `cluster_options`.") from error


def _run_process(worker: Worker, thread_count: int) -> list[str]:
    """Forward the worker's log lines, and return its error messages."""
    messages, environment = [], os.environ | {"OMP_NUM_THREADS": str(thread_count)}
    with subprocess.Popen(
        worker.build_command(), stderr=subprocess.PIPE, text=True, errors="replace", env=environment
    ) as process:
        for line in process.stderr or ():
            if line.startswith(ERROR_PREFIX):
                messages = json.loads(line.removeprefix(ERROR_PREFIX))
            else:
                logger.info(line.rstrip())
    if messages or not process.returncode:
        return messages
    return _describe_crash(worker, f"the worker exited with status {process.returncode}")


def _wait_for_job(handle: Any, worker: Worker) -> list[str]:
    return _describe_crash(worker, f"see {handle.paths.stderr}") if handle.exception() else handle.result()


def _describe_crash(worker: Worker, cause: str) -> list[str]:
    return [f"{run}, fold {fold}: {cause}. Repeat the command to resume it." for run, fold, _ in worker.jobs]
