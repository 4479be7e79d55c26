"""Parallel maps over threads or processes, and allocator settings for large arrays."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from typing import Any

from guitarbench.progress import track_progress

# The work on one core above which workers pay for their start. New interpreters must import everything again.
MIN_SECONDS_FOR_PROCESSES, MIN_SECONDS_FOR_FORK = 1.5, 0.5
MIN_SECONDS_PER_WORKER = 0.25
SECONDS_PER_CHUNK = 0.02  # Short items are sent to a forked worker together.

_is_fork_allowed = ContextVar("is_fork_allowed", default=False)


def get_core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def reuse_large_buffers() -> None:
    """Have the C allocator keep freed blocks of up to 32 MB, so that the next array costs no page faults.

    glibc raises its threshold to the largest block that was freed (mallopt(3)). Elsewhere this does nothing.
    """
    import numpy as np

    np.empty(31 << 20, np.uint8)  # Unlike `bytes`, this never touches the pages.


def keep_freed_memory() -> None:
    """Keep freed blocks of any size, such as activations. This changes the process, so only entry points call it."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, -1)


@contextmanager
def allow_fork() -> Iterator[None]:
    """Let `map_in_processes` fork. A user's process may have native threads, so only the command line enters this."""
    token = _is_fork_allowed.set(True)
    try:
        yield
    finally:
        _is_fork_allowed.reset(token)


def map_in_processes[Item, Output](
    function: Callable[[Item], Output], items: Sequence[Item], label: str, seconds: float
) -> Iterator[Output]:
    """Yield `function(item)` in order, for functions that hold the GIL. `seconds` estimates the time on one core."""
    reuse_large_buffers()
    with _start_workers(function, items, seconds) as outputs, track_progress(label, len(items)) as advance:
        for output in outputs:
            yield output
            advance(1)


@contextmanager
def _start_workers[Item, Output](
    function: Callable[[Item], Output], items: Sequence[Item], seconds: float
) -> Iterator[Iterable[Output]]:
    worker_count = min(get_core_count(), len(items), 2 + int(seconds / MIN_SECONDS_PER_WORKER))
    has_threads = threading.active_count() > 1 or not sys.modules.keys().isdisjoint(["torch", "onnxruntime"])
    can_fork = _is_fork_allowed.get() and sys.platform == "linux" and not has_threads
    if worker_count < 2 or seconds <= (MIN_SECONDS_FOR_FORK if can_fork else MIN_SECONDS_FOR_PROCESSES):
        yield map(function, items)
    elif can_fork:
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        pool = ProcessPoolExecutor(worker_count, get_context("fork"), _initialize_forked_worker, _get_liveness_pipe())
        try:
            yield pool.map(function, items, chunksize=max(1, int(len(items) * SECONDS_PER_CHUNK / seconds)))
        finally:
            pool.shutdown(cancel_futures=True)
    else:
        # Unlike the standard library's pools, joblib's needs neither fork nor a `__main__` guard in a user's script.
        from joblib import Parallel, delayed

        args = _get_liveness_pipe()[:1]
        run = Parallel(worker_count, return_as="generator", max_nbytes=None, initializer=_watch_parent, initargs=args)
        yield run(delayed(_call_in_worker)(function, item, os.getcwd()) for item in items)


def _initialize_forked_worker(read_end: Any, write_end: Any) -> None:
    write_end.close()
    _watch_parent(read_end)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # On Ctrl-C, only the parent prints a message.
    _limit_blas_threads()


@cache
def _get_liveness_pipe() -> tuple[Any, Any]:
    """Return a pipe whose write end stays in this process, so that workers read EOF when it dies by any signal."""
    from multiprocessing import Pipe

    return Pipe(duplex=False)


def _watch_parent(read_end: Any) -> None:
    def exit_on_eof() -> None:
        with suppress(EOFError, OSError):
            read_end.recv_bytes()
        os._exit(1)

    threading.Thread(target=exit_on_eof, daemon=True).start()


def _call_in_worker[Item, Output](function: Callable[[Item], Output], item: Item, working_directory: str) -> Output:
    os.chdir(working_directory)  # Workers outlive a call, and paths may be relative.
    reuse_large_buffers()
    return function(item)


def map_in_threads[Item, Output](
    function: Callable[[Item], Output], items: Sequence[Item], label: str | None, *, max_threads: int | None = None
) -> list[Output]:
    """Return `function(item)` for each item, in order.

    Inflating, hashing, resampling and matrix products all release the GIL, so threads suffice. Unlike processes they
    start at once, share one copy of the libraries, and need no `__main__` guard in a user's script.
    """
    if not items:
        return []
    from concurrent.futures import ThreadPoolExecutor

    reuse_large_buffers()
    outputs = []
    thread_count = max(1, min(get_core_count(), max_threads or len(items)))
    with _limit_blas_threads(), track_progress(label, len(items)) as advance, ThreadPoolExecutor(thread_count) as pool:
        try:
            for output in pool.map(function, items):
                outputs.append(output)
                advance(1)
        finally:
            pool.shutdown(cancel_futures=True)
    return outputs


def _limit_blas_threads() -> AbstractContextManager[object]:
    if not find_spec("threadpoolctl"):  # Training must run on a node that has only torch's own dependencies.
        return nullcontext()
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")
