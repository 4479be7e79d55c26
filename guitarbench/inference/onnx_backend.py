"""Running the bundled network with ONNX Runtime, which needs no torch."""

import json
import os
from functools import partial

import onnxruntime
from safetensors.numpy import load_file

from guitarbench.decoding.notes import decode_chunks, extract_fingering
from guitarbench.formats.run_files import NETWORK_FILENAME, WEIGHTS_FILENAME
from guitarbench.inference.backend import Arrays, Backend
from guitarbench.parallel import get_core_count
from guitarbench.runs.run import StoredRun


class OnnxBackend(Backend):
    takes_segments, frames_per_batch = False, 256

    def __init__(self, run: StoredRun, fold: str) -> None:
        options, thread_limit = onnxruntime.SessionOptions(), os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(thread_limit) if thread_limit.isdecimal() else get_core_count()
        # Idle threads would otherwise spin while the next block's features are computed.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        path = run.get_path(fold, NETWORK_FILENAME)
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        description = json.loads(self.session.get_modelmeta().custom_metadata_map["guitarbench"])
        self.weights_hash, self.context, self.reach = (description[key] for key in ("weights", "context", "reach"))
        self.label_space = run.label_space
        fingering = extract_fingering(load_file(run.get_path(fold, WEIGHTS_FILENAME)))
        self.join_chunks = partial(decode_chunks, fingering=fingering)

    def __str__(self) -> str:
        return "cpu (ONNX Runtime, float32)"

    def decode_batch(self, batch: Arrays) -> Arrays:
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, batch), strict=True))
