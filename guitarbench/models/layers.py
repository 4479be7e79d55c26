"""Layers and tensor functions that several networks use."""

from typing import Any

import torch
from torch import Tensor, nn

from guitarbench.music.label_space import LabelSpace


class FastDropout(nn.Dropout):
    """Dropout that draws one random byte per value on a CPU, if `p` is a multiple of 1/256."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu) or (self.p * 256) % 1 or torch.compiler.is_compiling():
            return super().forward(input)
        random_bits = torch.empty(-(-input.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        scale = random_bits.view(torch.uint8)[: input.numel()].ge_(int(self.p * 256)).to(input.dtype)
        scale.mul_(1 / (1 - self.p))
        if input.dim() == 4 and input.is_contiguous(memory_format=torch.channels_last):
            return input * scale.as_strided(input.shape, input.stride())
        return input * scale.view(input.shape)


def build_head(width: int, *output_shape: int, dropout: tuple[float, float] = (0.25, 0.5)) -> nn.Sequential:
    """Build a two-layer classifier from (..., width) to logits (..., *output_shape)."""
    output_layers = nn.Linear(128, torch.Size(output_shape).numel()), nn.Unflatten(-1, output_shape)
    return nn.Sequential(
        FastDropout(dropout[0]), nn.Linear(width, 128), nn.ReLU(inplace=True), FastDropout(dropout[1]), *output_layers
    )


def init_xavier(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def compute_sinusoids(length: int, width: int, device: torch.device) -> Tensor:
    """Return positional encodings (length, width): all sines, then all cosines."""
    frequencies = 10_000 ** (-torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(length, device=device)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], 1)


def compute_interpolation_weights(positions: Tensor, mask: Tensor) -> Tensor:
    """Return weights (n_items, n_positions, n_rows) that interpolate linearly between the rows in `mask`."""
    positions = torch.minimum(positions.clamp(min=0), mask.sum(1, keepdim=True) - 1)
    return (1 - (positions[..., None] - torch.arange(mask.shape[1], device=mask.device)).abs()).clamp(min=0)


def classes_to_one_hot(classes: Tensor, space: LabelSpace) -> Tensor:
    """Return float (..., n_classes). `IGNORE_INDEX` becomes all zeros."""
    return (classes[..., None] == torch.arange(space.class_count, device=classes.device)).float()


def classes_to_pitches(classes: Tensor, space: LabelSpace) -> Tensor:
    """Return the MIDI pitch of each class in (..., n_strings), as if every class were a fret."""
    # `torch.tensor` would copy from the host, which a CUDA graph cannot capture.
    pitches = [torch.full((), pitch, device=classes.device) for pitch in space.tuning.open_pitches.tolist()]
    return classes + torch.stack(pitches)


def classes_to_f0_roll(classes: Tensor, space: LabelSpace) -> Tensor:
    """Convert (..., n_strings) to float (..., n_pitches)."""
    pitches = torch.where((classes >= 0) & (classes < space.silence_class), classes_to_pitches(classes, space), -1)
    columns = space.min_pitch + torch.arange(space.pitch_count, device=classes.device)
    return (pitches[..., None] == columns).any(-2).float()


class Packing:
    """Converts between a padded batch and its concatenated rows, with one zero row (a gap) after each item.

    A convolution of width 3 then never mixes items, and padding costs no time and does not reach batch norm.

    With `slots`, an `arange` of at least that many rows, no shape depends on the values of `mask`. The surplus rows
    are zeros too, and `is_counted` excludes them from batch norm. Without `slots`, `is_counted` is None.
    """

    def __init__(self, mask: Tensor, slots: Tensor | None = None) -> None:
        self.mask, lengths = mask, mask.sum(1)
        stops = (lengths + 1).cumsum(0)
        self.is_counted = None if slots is None else slots < stops[-1]
        slots = torch.arange(int(stops[-1]), device=mask.device) if slots is None else slots
        starts, items = stops - lengths - 1, (slots[:, None] >= stops).sum(1).clamp(max=len(mask) - 1)
        offsets = slots - starts[items]
        self.is_filled = offsets < lengths[items]
        # Unused indices wrap around. If they were clamped, their gradients would contend for one row.
        self._sources = (items * mask.shape[1] + offsets) % slots.new_full((), mask.numel())
        self._targets = (starts[:, None] + torch.arange(mask.shape[1], device=mask.device)).flatten() % (slots[-1] + 1)

    def pack_rows(self, padded: Tensor) -> Tensor:
        return self.clear_gaps(padded.flatten(0, 1).index_select(0, self._sources))

    def unpack_rows(self, packed: Tensor) -> Tensor:
        return _mask_rows(packed.index_select(0, self._targets), self.mask.flatten()).unflatten(0, self.mask.shape)

    def clear_gaps(self, packed: Tensor) -> Tensor:
        return _mask_rows(packed, self.is_filled)


def _mask_rows(rows: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask.view(-1, *[1] * (rows.dim() - 1)), rows, 0)


def apply_batch_norm(norm: Any, inputs: Tensor, is_counted: Tensor | None) -> Tensor:
    """Apply the layer `norm` with the statistics of the rows in `is_counted`.

    `inputs` is (n_rows, n_channels) or (1, n_channels, n_rows, n_bins).
    """
    if is_counted is None or not norm.training:
        return norm(inputs)
    values, is_image = inputs.float(), inputs.dim() == 4
    axes, shape = ((0, 2, 3), (-1, 1, 1)) if is_image else ((0,), (-1,))
    counted, count = values * is_counted[:, None], is_counted.sum() * (inputs.shape[3] if is_image else 1)
    mean = counted.sum(axes) / count
    variance = (counted.square().sum(axes) / count - mean.square()).clamp(min=0)
    with torch.no_grad():
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
        norm.num_batches_tracked.add_(1)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return (values * scale.view(shape) + (norm.bias - mean * scale).view(shape)).to(inputs.dtype)
