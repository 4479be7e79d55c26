"""The interface to a trained network, and the chunking that all of its implementations share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.util import find_spec
from inspect import signature
from typing import Any, Protocol

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.features.blocks import iter_overlapping_windows
from guitarbench.formats.run_files import NETWORK_FILENAME
from guitarbench.labels.model_inputs import Example, as_blocks, iter_segment_batches
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import Tuning
from guitarbench.music.label_space import LabelSpace
from guitarbench.music.track import Track
from guitarbench.progress import logger
from guitarbench.runs.run import StoredRun

MIN_CHUNK_TO_REACH_RATIO = 14  # Limits the share of frames that are computed twice.

Arrays = Mapping[str, Array]


class Backend(Protocol):
    """`context`, `reach` and `takes_segments` are those of `Model`, and `join_chunks` is its `join`."""

    label_space: LabelSpace
    context: int
    reach: int
    takes_segments: bool
    frames_per_batch: int
    join_chunks: Callable[..., dict[str, Any]]

    def decode_batch(self, batch: Arrays) -> Arrays:
        """Run the network's `forward` and `decode`."""

    def has_decoder_option(self, name: str) -> bool:
        return name in signature(self.join_chunks).parameters

    def predict_track(self, track: Track, features: Array | Iterable[Array], **options: Any) -> dict[str, Any]:
        """Return keyword arguments for `PredictionWriter.write`. Only the beats of `track` are used."""
        chunks = self._decode_segments(track, features) if self.takes_segments else self._decode_frames(features)
        prediction = self.join_chunks(chunks, **{key: options[key] for key in options if self.has_decoder_option(key)})
        return {name: values for name, values in prediction.items() if track.beats or not name.startswith("note_")}

    def _decode_frames(self, features: Array | Iterable[Array]) -> Iterator[Arrays]:
        """Both ends of the track are padded with `context` frames of zeros, as in training."""
        context = self.context
        step = max(self.frames_per_batch, MIN_CHUNK_TO_REACH_RATIO * self.reach, context)
        for rows, core in iter_overlapping_windows(as_blocks(features), step, context + self.reach):
            padding = context if core.start == 0 else 0, context if core.stop is None else 0
            if context or not rows.flags.writeable:  # torch warns about a read-only array.
                rows = np.pad(rows, [padding] + [(0, 0)] * (rows.ndim - 1))
            decoded = self.decode_batch({"features": rows[None]})
            start = core.start + padding[0] - context
            yield {name: values[0, start : core.stop and start + step] for name, values in decoded.items()}

    def _decode_segments(self, track: Track, features: Array | Iterable[Array]) -> Iterator[Arrays]:
        for batch in iter_segment_batches(Example(track, features), self.frames_per_batch):
            decoded = self.decode_batch(batch)
            yield {name: values[batch[f"{name.partition('_')[0]}_mask"]] for name, values in decoded.items()}


def load_backend(run: StoredRun, fold: str, device: str) -> Backend:
    """On a CPU, the bundled run uses ONNX Runtime if that is installed. Everything else uses torch."""
    check_network(run)
    if run.is_bundled and device in ("auto", "cpu"):
        if find_spec("onnxruntime"):
            from guitarbench.inference.onnx_backend import OnnxBackend

            if (backend := OnnxBackend(run, fold)).weights_hash == run.check_file(fold):
                return backend
            logger.warning(f"{run.get_path(fold, NETWORK_FILENAME)} is of other weights, so torch is used instead.")
        elif not find_spec("torch"):
            raise GuitarbenchError(
                "The bundled model needs onnxruntime or PyTorch, and neither is installed. Run `pip install "
                "onnxruntime` or, if that has no build for this Python version, `pip install torch`."
            )
    from guitarbench.inference.torch_backend import TorchBackend

    return TorchBackend.from_run(run, fold, device)


def check_network(run: StoredRun) -> None:
    if not run.recipe.needs_audio:
        raise GuitarbenchError(
            f"{run.directory} assigns strings to known pitches, and has no network for audio. Use it with "
            "`guitarbench assign-strings`."
        )


def check_string_count(run: StoredRun, tuning: Tuning, location: object) -> None:
    if len(tuning) > (string_count := run.label_space.string_count):
        raise GuitarbenchError(
            f"{location} has {len(tuning)} strings, but {run.directory} predicts {string_count}. Train a model on such "
            "tracks with `guitarbench train-baseline`."
        )


def needs_beats(run: StoredRun) -> bool:
    """Return whether the run's network takes segments, without loading its weights."""
    check_network(run)
    if run.is_bundled:
        return False
    from guitarbench.models.registry import get_model_class, get_trusted_model_name

    return get_model_class(get_trusted_model_name(run), run.code).takes_segments
