"""The device and precision that a network runs in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch

from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.models.base import Batch, Model

# The activations of this many frames fit in a CPU's cache.
CPU_FRAMES_PER_THREAD = 256
MAX_CPU_FRAMES = 1024
GPU_FRAMES = 8192
INPUT_KEYS = ("features", "frame_mask", "note_mask", "note_lines", "frame_slots")
# Only torch's CUDA allocator has an exception class for this.
OUT_OF_MEMORY_PATTERNS = ("out of memory", "can't allocate memory", "_ALLOC_FAILED", "ALLOCATION_FAILED")


@dataclass(frozen=True)
class Device:
    """With `static_shapes`, training batches are padded to a few sizes, and a step reads nothing back to the host."""

    torch_device: torch.device
    bfloat16: bool
    static_shapes: bool = False
    use_graphs: bool = False

    @property
    def is_cpu(self) -> bool:
        return self.torch_device.type == "cpu"

    @property
    def frames_per_batch(self) -> int:
        """The size of an evaluation batch, and on a CPU of a micro-batch."""
        return min(MAX_CPU_FRAMES, CPU_FRAMES_PER_THREAD * torch.get_num_threads()) if self.is_cpu else GPU_FRAMES

    @contextmanager
    def explain_memory_errors(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise GuitarbenchError(
                f"{self.torch_device} ran out of memory. Pass `overrides='batch_size=N'` with a smaller batch, or "
                "choose another `device`."
            ) from error

    def __str__(self) -> str:
        details = [torch.cuda.get_device_name(self.torch_device)] if self.torch_device.type == "cuda" else []
        details += [f"{torch.get_num_threads()} threads"] if self.is_cpu else []
        return f"{self.torch_device} ({', '.join([*details, 'bfloat16' if self.bfloat16 else 'float32'])})"

    place = property(lambda self: self.torch_device)


def select_device(name: str = "auto", precision: str = "auto") -> Device:
    """Return the named device; `auto` is CUDA, Apple silicon or the CPU. `auto` precision is bfloat16 if native."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    available_types = [device_type for device_type, count in counts.items() if count]
    device_type, _, index = (available_types[0] if name == "auto" else name).partition(":")
    if not (index or "0").isdecimal() or int(index or 0) >= counts.get(device_type, 0):
        raise GuitarbenchError(f"There is no device '{name}'. `device` must be auto, {', '.join(available_types)}.")
    device = torch.device(device_type, int(index)) if index else torch.device(device_type)
    precisions = {"auto": _has_bfloat16(device), "bfloat16": True, "float32": False}
    is_static = device.type == "cuda" and os.environ.get("GUITARBENCH_EAGER", "0") in ("", "0")
    return Device(device, get_option(precisions, precision, "precision"), static_shapes=is_static, use_graphs=is_static)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # Other processors emulate it, which is slower than float32.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def run_forward(model: Model, batch: Batch, device: Device) -> Batch:
    """Call `model` in the device's precision, without the labels: only its loss receives them."""
    with torch.autocast(device.torch_device.type, torch.bfloat16) if device.bfloat16 else nullcontext():
        return model({name: batch[name] for name in INPUT_KEYS if name in batch})


def is_out_of_memory(error: BaseException | None) -> bool:
    if isinstance(error, GuitarbenchError):  # `explain_memory_errors` raises it from torch's error.
        error = error.__cause__
    return isinstance(error, RuntimeError) and any(pattern in str(error) for pattern in OUT_OF_MEMORY_PATTERNS)
