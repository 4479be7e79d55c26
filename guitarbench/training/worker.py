"""The entry point of a group of jobs that runs in a child process or on a cluster node."""

import json
import logging
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Any

from filelock import FileLock

from guitarbench.errors import GuitarbenchError
from guitarbench.parallel import keep_freed_memory
from guitarbench.progress import logger
from guitarbench.training.job import Job, train_folds

ERROR_PREFIX = "guitarbench worker errors: "


@dataclass(frozen=True)
class Worker:
    """A submitit callable. If `parent_lock` is set, the process exits when its parent releases that file lock."""

    jobs: list[Job]
    device: str
    tensorboard: bool = False
    parent_lock: str | None = None

    def __call__(self) -> list[str]:
        """Train all jobs at once, and return the error messages."""
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
        keep_freed_memory()
        if self.parent_lock:
            Thread(target=_exit_with_parent, args=[self.parent_lock], daemon=True).start()
        try:
            return train_folds(self.jobs, self.device, max_active=len(self.jobs), tensorboard=self.tensorboard)
        except (GuitarbenchError, OSError) as error:
            return [str(error)]

    def checkpoint(self) -> Any:
        """Without this method, submitit does not requeue a job that is stopped in the last 20% of its time limit."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)

    def build_command(self) -> list[str]:
        return [sys.executable, "-m", "guitarbench.training.worker", json.dumps(vars(self), default=str)]


def _exit_with_parent(parent_lock: str) -> None:
    # The operating system releases the lock even after SIGKILL, and submitit's workers are not direct children.
    with FileLock(parent_lock).acquire(poll_interval=0.2):
        os._exit(1)


if __name__ == "__main__":
    fields = json.loads(sys.argv[1])
    try:
        messages = Worker(**fields | {"jobs": [Job(Path(run), *rest) for run, *rest in fields["jobs"]]})()
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(ERROR_PREFIX + json.dumps(messages) if messages else 0)
