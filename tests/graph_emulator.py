"""A CUDA graph's semantics on a CPU: a capture records operators and changes nothing, and a replay runs no Python."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten


def list_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def needs_host(operator, args):
    """Whether a GPU would have to synchronize with the host or copy from it."""
    if operator in (aten.index.Tensor, aten.index_put_.default):
        return any(index.dtype == torch.bool for index in list_tensors(args[1]))
    if operator is aten.lift_fresh.default:
        return args[0].tolist() != 1  # torch's optimizers create this increment only on a CPU.
    return torch.Tag.data_dependent_output in operator.tags or torch.Tag.dynamic_output_shape in operator.tags


class EmulatedGraph(TorchDispatchMode):
    def __init__(self, function, pool):
        super().__init__()
        self.calls, self.saved_storages, random_state = [], {}, torch.get_rng_state()
        try:
            with self:
                function()
        finally:
            torch.set_rng_state(random_state)
            for storage, content in self.saved_storages.values():
                if content is not None:
                    storage.copy_(content)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if needs_host(operator, args):
            raise RuntimeError(f"called a synchronizing operation, {operator}")
        for storage in (tensor.untyped_storage() for tensor in list_tensors((args, kwargs))):
            if storage.data_ptr() not in self.saved_storages:
                self.saved_storages[storage.data_ptr()] = storage, storage.clone()
        inputs = tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}))
        result = operator(*args, **kwargs or {})
        outputs = [tensor.detach() for tensor in list_tensors(result)]
        for storage in (tensor.untyped_storage() for tensor in outputs):
            self.saved_storages.setdefault(storage.data_ptr(), (storage, None))
        if operator.namespace == "aten" and not operator.is_view and torch.Tag.inplace_view not in operator.tags:
            self.calls.append((operator, inputs, outputs))
        return result

    def pool(self):
        return None

    @torch.no_grad()
    def replay(self):
        for operator, (args, kwargs), outputs in self.calls:
            for output, value in zip(outputs, list_tensors(operator(*args, **kwargs)), strict=True):
                if output.data_ptr() != value.data_ptr():
                    output.copy_(value)
