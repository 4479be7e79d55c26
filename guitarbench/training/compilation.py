"""Compiling the memory-bound submodules of a model, once for all folds and batch sizes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from guitarbench.models.base import Model

# Compilation takes tens of seconds, which a shorter run does not recover.
MIN_COMPILED_STEPS = 1000
MAX_COMPILED_VARIANTS = 64  # A sweep over a model's options compiles one for each.


@contextmanager
def use_compiled_modules(model: Model) -> Iterator[None]:
    """Route the `forward` of each of `model.compiled_modules` through `torch.compile`. Weights keep their names."""
    modules = [module for name, module in model.named_modules() if name in model.compiled_modules]
    for module in modules:
        module.forward = partial(_call_compiled, module)
    try:
        with torch._dynamo.config.patch(recompile_limit=MAX_COMPILED_VARIANTS):
            yield
    finally:
        for module in modules:
            del module.forward


def _call_compiled(module: nn.Module, *args: Any) -> Any:
    for tensor in args:
        if isinstance(tensor, Tensor):
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
    return _compile_forward()(module, *args)


@cache
def _compile_forward() -> Callable[..., Any]:
    """The module is an argument, so its weights are inputs of the compiled code, which all folds then share."""
    return torch.compile(lambda module, *args: type(module).forward(module, *args), fullgraph=True)
