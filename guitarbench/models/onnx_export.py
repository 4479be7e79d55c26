"""Exporting a network to ONNX."""

import logging
import warnings
from collections.abc import Mapping
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from guitarbench.errors import GuitarbenchError
from guitarbench.models.base import Batch, Model

# Example sizes for tracing. They are coprime and over 1, so that the exporter infers no relation between them.
EXAMPLE_FRAME_COUNT, EXAMPLE_NOTE_COUNT = 211, 13
OPSET_VERSION = 20


class DecodingNetwork(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> tuple[Tensor, ...]:
        if self.model.takes_segments:
            # With a slot for every frame and one gap, no shape depends on the values of the mask.
            batch = batch | {"frame_slots": torch.arange(batch["frame_mask"].shape[1] + 1)}
        return tuple(self.model.decode(self.model(batch)).values())


def serialize_network(model: Model, frame_shape: tuple[int, ...], metadata: Mapping[str, str]) -> bytes:
    """Return an ONNX model of `decode(forward(batch))` in float32, for one item of any length."""
    if not find_spec("onnxscript"):
        raise GuitarbenchError("Exporting needs onnxscript. Run `pip install '.[export]'` in guitarbench's directory.")
    batch = {"features": torch.zeros(1, EXAMPLE_FRAME_COUNT + 2 * model.context, *frame_shape)}
    if model.takes_segments:
        batch["frame_mask"] = torch.ones(1, EXAMPLE_FRAME_COUNT, dtype=torch.bool)
        batch["note_mask"] = torch.ones(1, EXAMPLE_NOTE_COUNT, dtype=torch.bool)
        batch["note_lines"] = torch.linspace(0, EXAMPLE_FRAME_COUNT, EXAMPLE_NOTE_COUNT + 1)[None]
    # The exporter reports on its own internals, and on optional packages that it does not need here.
    logger = logging.getLogger("torch.onnx")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                DecodingNetwork(model).eval(),
                kwargs={"batch": batch},
                input_names=list(batch),
                output_names=list(model.decode(model(batch))),
                dynamic_shapes={"batch": {name: {1: torch.export.Dim.DYNAMIC} for name in batch}},
                opset_version=OPSET_VERSION,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0].rstrip(".")
        raise GuitarbenchError(
            f"{type(model).__name__} cannot be exported: {cause}. Its `forward` and `decode` must be traceable by "
            "torch.export for any number of frames."
        ) from error
    finally:
        logger.setLevel(previous_level)
    assert program is not None
    graph = program.model.graph
    # The exporter's annotations include stack traces with local paths.
    nodes = list(graph.all_nodes())
    values = [*graph.inputs, *graph.initializers.values(), *(value for node in nodes for value in node.outputs)]
    for properties in (graph.metadata_props, *(x.metadata_props for x in nodes), *(x.metadata_props for x in values)):
        properties.clear()
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()
