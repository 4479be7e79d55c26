"""Tensors in safetensors files, with a checksum over the tensors and the metadata."""

import json
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from guitarbench.errors import GuitarbenchError
from guitarbench.files import write_bytes
from guitarbench.runs.weights import compute_checksum


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    write_bytes(path, serialize_tensors(tensors, metadata or {}))


def serialize_tensors(tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> bytes:
    """Equal arguments produce equal bytes."""
    # safetensors refuses tensors that share memory.
    copies = {name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}
    content = save(copies, metadata | {"checksum": _compute_checksum(copies, metadata)})
    # safetensors writes the metadata in a random order.
    header_end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:header_end])
    header["__metadata__"] = dict(sorted(header["__metadata__"].items()))
    sorted_header = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode().ljust(header_end - 8)
    return b"".join([content[:8], sorted_header, memoryview(content)[header_end:]])


def _compute_checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    buffers = {name: tensor.reshape(-1).view(torch.uint8).numpy().data for name, tensor in tensors.items()}
    return compute_checksum(buffers, metadata)


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            tensors, metadata = {name: file.get_tensor(name).clone() for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
        # Weights that other programs saved have no metadata, and so no checksum.
        if metadata and metadata.pop("checksum", None) != _compute_checksum(tensors, metadata):
            raise ValueError("its checksum is wrong")
        return tensors, metadata
    except (OSError, SafetensorError, ValueError) as error:
        raise GuitarbenchError(f"{path} is corrupt or missing ({error}). Delete it, and train again.") from error


def load_weights(model: nn.Module, path: Path) -> dict[str, str]:
    """Load the file into `model`, and return its metadata."""
    tensors, metadata = load_tensors(path)
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise GuitarbenchError(
            f"The weights in {path} do not fit this network. Use the model, options and features that made them."
        ) from error
    return metadata
