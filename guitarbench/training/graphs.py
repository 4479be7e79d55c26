"""Replaying a step as a CUDA graph, which launches all its kernels in one call."""

import pickle
import random
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from guitarbench.models.base import Batch
from guitarbench.models.device import is_out_of_memory
from guitarbench.progress import logger
from guitarbench.training.samplers import BatchPlan, Sampler

HOST_STATE_TYPES = np.ndarray, np.random.Generator, np.random.RandomState, random.Random, torch.Generator

_invalidated_graphs: list[torch.cuda.CUDAGraph] = []  # torch's allocators may still point to these.


class GraphCache:
    """One fold's CUDA graphs, one for each function and batch shape. They share a stream, and so a memory pool."""

    def __init__(self, model: nn.Module, *, enabled: bool) -> None:
        self.model, self.enabled, self.is_capturing = model, enabled, False
        self.clear_graphs()

    def clear_graphs(self) -> None:
        self._graphs: dict[Hashable, tuple[Any, Tensor] | None] = {}
        self._samplers: dict[str, Sampler] = {}  # These keep alive the tensors that the graphs read.
        self._pool: Any = None

    def run_batch(self, function: Callable[[Batch], None], sampler: Sampler, plan: BatchPlan) -> None:
        """Load the batch and call `function`: eagerly the first time its shape occurs, and from a graph afterwards.

        The eager call compiles kernels and allocates the optimizer's state, which a capture cannot do.
        """
        key = function.__name__, len(plan.indices), plan.sizes
        if self._samplers.get(function.__name__, sampler) is not sampler:
            self.clear_graphs()
        self._samplers[function.__name__] = sampler
        if self.enabled and key in self._graphs and self._graphs[key] is None and sampler.store.features.is_resident:
            static_plan = BatchPlan(plan.indices.clone(), plan.sizes)
            if graph := self._capture_function(lambda: function(sampler.load_batch(static_plan))):
                self._graphs[key], self._pool = (graph, static_plan.indices), graph.pool()
        if captured := self._graphs.setdefault(key, None):
            graph, static_indices = captured
            static_indices.copy_(plan.indices)
            graph.replay()
        elif self.enabled:
            self._run_and_check_state(lambda: function(sampler.load_batch(plan)))
        else:
            function(sampler.load_batch(plan))

    def _run_and_check_state(self, function: Callable[[], None]) -> None:
        """Call `function` eagerly, and disable graphs if it changes in place what a replay would not change."""
        values = [value for module in self.model.modules() for value in vars(module).values()]
        states = [(value, _serialize_state(value)) for value in values if isinstance(value, HOST_STATE_TYPES)]
        tensors = [*self.model.parameters(), *self.model.buffers()]
        aliases = [(tensor, tensor.data) for tensor in tensors if not nn.parameter.is_lazy(tensor)]
        function()
        if any(_serialize_state(value) != state for value, state in states):
            self._disable_graphs(RuntimeError("it changes a NumPy array or a generator that is a module attribute"))
        elif any(tensor.data_ptr() != alias.data_ptr() for tensor, alias in aliases):
            self._disable_graphs(RuntimeError("it assigns the `data` of a parameter or buffer"))

    def _disable_graphs(self, error: Exception) -> None:
        log_fallback(f"{type(self.model).__name__} cannot be captured as a CUDA graph, so it runs eagerly", error)
        self.enabled = False
        self.clear_graphs()

    def _capture_function(self, function: Callable[[], None]) -> Any:
        """Return the graph, or disable graphs and return None. A capture runs no kernel, so it changes no weights."""
        self.is_capturing = True
        try:
            with forbid_host_effects(self.model):
                return capture_graph(function, self._pool)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self.model.zero_grad()
            self._disable_graphs(error)
            return None
        finally:
            self.is_capturing = False


def capture_graph(function: Callable[[], None], pool: Any) -> Any:
    """Capture on the current stream. `torch.cuda.graph` would use one stream, and cuBLAS workspace, for all folds."""
    graph, pool = torch.cuda.CUDAGraph(), pool or torch.cuda.graph_pool_handle()
    sync_mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.empty_cache()  # The allocator cannot release its cache during a capture.
    with warnings.catch_warnings(action="ignore"):  # torch warns about the debug mode, and about empty graphs.
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            # A synchronizing call then raises before it reaches CUDA, where it would invalidate the capture.
            torch.cuda.set_sync_debug_mode("error")
            function()
        finally:
            torch.cuda.set_sync_debug_mode(sync_mode)
            _end_capture(graph, pool)
    return graph


def _end_capture(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    """If CUDA has invalidated the capture, torch leaves its allocator and generator in capture mode. Reset them."""
    try:
        graph.capture_end()
    except RuntimeError:
        _invalidated_graphs.append(graph)
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        empty_graph = torch.cuda.CUDAGraph()
        empty_graph.capture_begin(capture_error_mode="thread_local")
        empty_graph.capture_end()
        raise


@contextmanager
def forbid_host_effects(model: nn.Module) -> Iterator[None]:
    """Undo, and raise for, a change to a module's attributes or to a host generator: a replay would not repeat it."""
    containers: list[Any] = [vars(module) for module in model.modules()]
    containers += [value for state in containers for value in state.values() if isinstance(value, dict | list)]
    copies = [container.copy() for container in containers]
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
        if any(_list_ids(container) != _list_ids(copy) for container, copy in zip(containers, copies, strict=True)):
            raise RuntimeError("it changes a module attribute during a step")
        if (
            random.getstate() != python_state
            or pickle.dumps(np.random.get_state()) != pickle.dumps(numpy_state)
            or not torch.equal(torch.get_rng_state(), torch_state)
        ):
            raise RuntimeError("it draws random numbers on the host")
    except Exception:
        for container, copy in zip(containers, copies, strict=True):
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(copy)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
        raise


def _serialize_state(value: Any) -> bytes:
    return pickle.dumps(value.get_state().numpy() if isinstance(value, torch.Generator) else value)


def _list_ids(container: dict[Any, Any] | list[Any]) -> list[int]:
    return list(map(id, container.values() if isinstance(container, dict) else container))


def log_fallback(message: str, error: Exception) -> None:
    cause = str(error).strip().partition("\n")[0]
    logger.warning(f"{message} ({type(error).__name__}: {cause}).")
