"""The interface between the training loop and a network."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from guitarbench.labels.decoding import frames_to_notes
from guitarbench.labels.rolls import IGNORE_INDEX
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import SILENT
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace
from guitarbench.music.track import Track
from guitarbench.predictions.prediction import ARRAY_NAMES

LEVELS = ("frame", "note")

Batch = dict[str, Tensor]


class Model(nn.Module):
    """Base class of a network that `train_baseline` can train. It needs torch.

    A subclass's constructor takes the shape of one feature frame, then the recipe's options as keywords. Its `forward`
    takes a dict with `features`, shape (n_items, n_frames + 2 * context, ...), and never the labels. It returns a dict
    with `frame_logits`, shape (n_items, n_frames, n_strings, n_classes) with silence last; optionally `note_logits`,
    for the sixteenth-note grid; and any other tensors that its `loss` needs.

    Parameters
    ----------
    label_space : LabelSpace, optional
        Replaces the class attribute. A subclass receives the run's value if its constructor has this parameter.

    Attributes
    ----------
    label_space : LabelSpace, default 6 strings in standard tuning and 21 classes
        The strings, tuning and frets of the outputs.
    context : int, default 0
        Extra frames of `features` on each side of an item, for unpadded convolutions.
    reach : int, default 0
        Receptive field, in frames on each side, of a network that pads its own input. Long tracks are predicted in
        chunks that overlap by this much.
    takes_segments : bool, default False
        Whether an item is a padded four-bar segment instead of a run of frames. The batch then also has `frame_mask`,
        `note_mask` and `note_lines`, the edges of the sixteenth notes in frames.
    extra_labels : tuple of str, default ()
        Labels that `loss` needs besides the classes: `frame_onset` (bool) or `frame_deviation` (semitones).
    divisible_by : {"items", "frames", None}, default None
        The axis along which a CPU may split a batch into micro-batches that fit its cache.
    capturable : bool, default True
        Whether a GPU may replay the step as a CUDA graph, which runs no Python code. Set it to False if `forward` or
        `loss` depends on Python state outside the module, such as a global counter.
    compiled_modules : tuple of str, default ()
        Submodules to pass through `torch.compile` in a long GPU run. Only the first axis of their inputs may vary.
    packs_segments : bool, default False
        Whether the network concatenates its segments. On a GPU the batch then has `frame_slots`, the indices of at
        least as many rows as its segments have frames, plus one for each segment.
    training_columns : int, optional
        Training loads only this many leading columns of each frame.
    feature_dtype : torch.dtype, default torch.float32
        The precision in which training stores the features. Batches are always float32.

    Methods
    -------
    load_pretrained()
        Called before training, unless a checkpoint or `init` supplies the weights.
    fit_priors(tracks)
        Called after training and before the weights are saved, with the training tracks in the model's tuning.
    start(class_counts)
        Called before training and on resumption, with the number of training frames of each class, shape (n_classes,).

    Examples
    --------
    >>> import guitarbench as gb
    >>> import torch
    >>> class LinearModel(gb.Model):
    ...     def __init__(self, bins):
    ...         super().__init__()
    ...         self.layer = torch.nn.Linear(bins, 6 * 21)
    ...
    ...     def forward(self, batch):
    ...         return {"frame_logits": self.layer(batch["features"]).unflatten(-1, (6, 21))}
    >>> model = LinearModel(192)
    >>> model.decode(model({"features": torch.zeros(2, 10, 192)}))["frame_tab"].shape
    torch.Size([2, 10, 6])
    """

    label_space: LabelSpace = DEFAULT_LABEL_SPACE
    context: ClassVar[int] = 0
    reach: ClassVar[int] = 0
    takes_segments: ClassVar[bool] = False
    extra_labels: ClassVar[tuple[str, ...]] = ()
    divisible_by: ClassVar[Literal["items", "frames"] | None] = None
    capturable: ClassVar[bool] = True
    compiled_modules: ClassVar[tuple[str, ...]] = ()
    packs_segments: ClassVar[bool] = False
    training_columns: ClassVar[int | None] = None
    feature_dtype: ClassVar[torch.dtype] = torch.float32

    def __init__(self, label_space: LabelSpace | None = None) -> None:
        super().__init__()
        self.label_space = label_space or self.label_space

    def load_pretrained(self) -> None:
        """Load pretrained weights. Called before training, unless a checkpoint or `init` supplies the weights."""

    def compute_labels(self, track: Track, n_frames: int) -> dict[str, Array]:
        """Compute further labels for `loss`. Called once for each training and validation track.

        Parameters
        ----------
        track : Track
            The track, in the tuning of `label_space`.
        n_frames : int
            Its number of frames.

        Returns
        -------
        labels : dict of str to np.ndarray, shape (n_frames, ...)
            Each name starts with `frame_`. Padding is 0, or -100 if the name ends with `_class`.

        Examples
        --------
        >>> import guitarbench as gb
        >>> track = next(iter(gb.open_dataset("guitarset")))
        >>> gb.Model().compute_labels(track, len(gb.frame_times(track.duration)))
        {}
        """
        return {}

    def fit_priors(self, tracks: Sequence[Track]) -> None:
        """Receive the labels of the training tracks. Called after training, before the weights are saved."""

    def start(self, class_counts: Tensor) -> None:
        """Receive the label statistics. Called before training, and again when it resumes."""

    def loss(self, output: Batch, batch: Batch) -> Tensor:
        """Compute the cross-entropy of each level that has logits, summed over strings and averaged over rows.

        Parameters
        ----------
        output : dict of str to Tensor
            The result of `forward`.
        batch : dict of str to Tensor
            The inputs and labels. `frame_class` and `note_class` have shape (n_items, n_rows, n_strings), and are
            -100 for padding and for notes that have no class.

        Returns
        -------
        loss : Tensor, shape ()

        Examples
        --------
        >>> import guitarbench as gb
        >>> import torch
        >>> output, batch = {"frame_logits": torch.zeros(1, 5, 6, 21)}, {"frame_class": torch.zeros(1, 5, 6)}
        >>> round(gb.Model().loss(output, batch).item(), 2)
        18.27
        """
        return torch.stack([compute_cross_entropy(output, batch, level) for level in get_levels(output)]).sum()

    def decode(self, output: Batch) -> Batch:
        """Convert logits to the arrays of a prediction.

        Parameters
        ----------
        output : dict of str to Tensor
            The result of `forward`.

        Returns
        -------
        arrays : dict of str to Tensor, shape (n_items, n_rows, ...)
            `frame_tab` and `note_tab` contain frets, with -1 for silence. If an override adds `frame_onset_tab`, the
            fret that starts in each cell, `join` also creates notes.

        Examples
        --------
        >>> import guitarbench as gb
        >>> import torch
        >>> gb.Model().decode({"frame_logits": torch.eye(21)[None, None, [0, 2, 2, 20, 20, 20]]})["frame_tab"].tolist()
        [[[0, 2, 2, -1, -1, -1]]]
        """
        return {
            f"{level}_tab": classes_to_tab(output[f"{level}_logits"].argmax(-1), self.label_space)
            for level in get_levels(output)
        }

    def join(self, pieces: Iterable[Mapping[str, Array]]) -> dict[str, Any]:
        """Concatenate the decoded chunks of one track.

        Parameters
        ----------
        pieces : iterable of dict of str to np.ndarray, shape (n_rows, ...)
            The result of `decode` for each consecutive chunk, without the item axis.

        Returns
        -------
        prediction : dict
            Keyword arguments for `PredictionWriter.write`: arrays, `notes`, or both.

        Examples
        --------
        >>> import guitarbench as gb
        >>> import numpy as np
        >>> chunk = {"frame_tab": np.zeros((5, 6), np.int8)}
        >>> gb.Model().join([chunk, chunk])["frame_tab"].shape
        (10, 6)
        """
        # Thousands of small arrays, allocated between large ones, would fragment the heap.
        buffers: dict[str, bytearray] = defaultdict(bytearray)
        for chunk in pieces:
            for name, values in chunk.items():
                buffers[name] += values.tobytes()
        arrays = {
            name: np.frombuffer(buffers[name], values.dtype).reshape(-1, *values.shape[1:])
            for name, values in chunk.items()
        }
        prediction: dict[str, Any] = {name: arrays[name] for name in ARRAY_NAMES if name in arrays}
        if "frame_onset_tab" in arrays:
            prediction["notes"] = frames_to_notes(arrays["frame_tab"], arrays["frame_onset_tab"])
        return prediction


def get_levels(output: Batch) -> list[str]:
    return [level for level in LEVELS if f"{level}_logits" in output]


def compute_cross_entropy(output: Batch, batch: Batch, level: str, weights: Tensor | None = None) -> Tensor:
    logits, classes = output[f"{level}_logits"].float().flatten(0, -2), batch[f"{level}_class"].long()
    total = functional.cross_entropy(logits, classes.flatten(), weights, ignore_index=IGNORE_INDEX, reduction="sum")
    if weights is not None:
        total_weight = (weights[classes.clamp(min=0)] * (classes != IGNORE_INDEX)).sum()
        return classes.shape[-1] * total / total_weight.clamp(min=1e-6)
    mask = batch.get(f"{level}_mask")
    return total / (classes[..., 0].numel() if mask is None else mask.sum())


def classes_to_tab(classes: Tensor, space: LabelSpace) -> Tensor:
    return torch.where(classes == space.silence_class, SILENT, classes).to(torch.int8)
