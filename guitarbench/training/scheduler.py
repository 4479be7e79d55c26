"""Running several jobs on one device from one thread: each in turn enqueues a step on its own CUDA stream."""

import gc
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from time import sleep

import torch

from guitarbench.models.device import is_out_of_memory
from guitarbench.progress import logger

# A job yields after it has enqueued work, or yields True while another process blocks it.
Steps = Generator[bool | None, None, None]
BLOCKED_SLEEP_SECONDS = 0.05


class Slot:
    """The random generators and CUDA stream of one active job, which replace torch's defaults during its turn."""

    def __init__(self, device: torch.device) -> None:
        self.cpu_state = torch.get_rng_state()
        self.cuda = None
        if device.type == "cuda":
            self.cuda = torch.cuda.Stream(device), torch.Generator(device)
            self.cuda[0].wait_stream(torch.cuda.current_stream(device))

    def advance_job(self, steps: Steps) -> bool | None:
        torch.set_rng_state(self.cpu_state)
        if self.cuda:
            _activate_stream(*self.cuda)
        is_blocked = next(steps)
        self.cpu_state = torch.get_rng_state()
        return is_blocked


def _activate_stream(stream: torch.cuda.Stream, generator: torch.Generator) -> None:
    torch.cuda.set_stream(stream)
    # This swaps a pointer to the state, so a graph stays bound to the generator that was active at its capture.
    torch.cuda.default_generators[stream.device_index].graphsafe_set_state(generator)


@contextmanager
def _restore_defaults(device: torch.device) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stream = torch.cuda.current_stream(device)
            generator = torch.cuda.default_generators[stream.device_index].graphsafe_get_state()
            stack.callback(_activate_stream, stream, generator)
        yield


def interleave_jobs(
    jobs: Sequence[Callable[[bool], Steps]], device: torch.device, max_active: int
) -> dict[int, Exception]:
    """Run at most `max_active` of `jobs` at once, and return the exception of each failed job by index.

    A job must seed the generators itself, and be able to restart. Its argument says whether it may use CUDA graphs.
    If it runs out of memory, it is restarted with fewer jobs beside it, and finally alone without graphs.
    """
    pending, errors = deque((index, True) for index in range(len(jobs))), {}
    active: dict[Slot, tuple[int, bool, Steps]] = {}
    with _restore_defaults(device), ExitStack() as stack:
        stack.callback(lambda: [steps.close() for _, _, steps in active.values()])
        slots = [Slot(device) for _ in range(min(max_active, len(jobs)))]
        while pending or active:
            is_idle = True
            for slot in list(slots):
                if slot not in active:
                    if not pending:
                        continue
                    index, use_graphs = pending.popleft()
                    active[slot] = index, use_graphs, jobs[index](use_graphs)
                index, use_graphs, steps = active[slot]
                try:
                    is_idle &= bool(slot.advance_job(steps))
                    continue
                except StopIteration:
                    pass
                except Exception as error:
                    _release_frames(error)
                    if is_out_of_memory(error) and len(slots) > 1:
                        slots.remove(slot)
                        pending.appendleft((index, use_graphs))
                        logger.info(f"{device} ran out of memory, so the folds now run {len(slots)} at a time.")
                    elif is_out_of_memory(error) and use_graphs and device.type == "cuda":
                        pending.appendleft((index, False))
                        logger.warning(f"{device} has too little memory for CUDA graphs, so a fold runs eagerly.")
                    else:
                        errors[index] = error
                is_idle = False
                del active[slot]
                gc.collect()  # Optimizers are part of reference cycles.
            if is_idle:
                sleep(BLOCKED_SLEEP_SECONDS)
    return errors


def _release_frames(error: BaseException | None) -> None:
    """A traceback keeps the local variables of its frames, and so the job's tensors."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
