"""Tab-Estimator (Kim, Hayashi and Toda, EUSIPCO 2022)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.models.base import LEVELS, Batch, Model
from guitarbench.models.conformer import WIDTH, Encoder
from guitarbench.models.layers import (
    FastDropout,
    Packing,
    apply_batch_norm,
    build_head,
    classes_to_f0_roll,
    classes_to_one_hot,
    compute_interpolation_weights,
    init_xavier,
)
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace

GUIDE_WIDTH = 0.4
QUANTISATIONS = ("beats", "nearest", "interpolation")


class ConvolutionStack(nn.Module):
    def __init__(self, bins: int) -> None:
        super().__init__()
        sizes = ((1, 32), (32, 32), (32, 64))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(*size, 3, padding=1), nn.BatchNorm2d(size[1])) for size in sizes
        )
        # ReLU commutes with max pooling, and is cheaper after it.
        self.pool, self.dropout = nn.MaxPool2d((1, 2)), FastDropout(0.25)
        self.dense = nn.Sequential(nn.Linear(64 * (bins // 4), 512), FastDropout(0.5))
        self.blocks.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, rows: Tensor, is_filled: Tensor, is_counted: Tensor | None) -> Tensor:
        """The masks are those of `Packing`."""
        image = rows[None, :, :, None].permute(0, 3, 1, 2)
        for index, block in enumerate(self.blocks):
            convolution, norm = block.children()
            image = apply_batch_norm(norm, convolution(image), is_counted)
            image = self.pool(image) if index else image
            if is_counted is None:
                # Hidden from autograd, to avoid a copy: ReLU passes no gradient where its output is zero.
                image.data[:, :, (~is_filled).nonzero()[:, 0]] = 0
            else:
                image = image * is_filled[:, None]
            image = self.dropout(image.relu_()) if index else image.relu_()
        return self.dense(image.permute(0, 2, 3, 1).flatten(2)[0])


class TabEstimator(Model):
    """A segment's output and loss do not depend on how it is padded."""

    takes_segments = packs_segments = True
    compiled_modules = ("stack",)

    def __init__(
        self,
        bins: int,
        *,
        mode: str = "tab",
        encoder: str = "conformer",
        convolutions: bool = True,
        guided_attention: bool = True,
        quantisation: str = "beats",
        heads: int = 1,
        layers: int = 1,
        label_space: LabelSpace = DEFAULT_LABEL_SPACE,
    ) -> None:
        super().__init__(label_space)
        if heads < 1 or WIDTH % heads or layers < 1:
            raise GuitarbenchError(f"'heads' must divide {WIDTH} and 'layers' be positive; got {heads} and {layers}.")
        self.f0 = get_option({"tab": False, "f0": True}, mode, "mode")
        self.quantisation = get_option({name: name for name in QUANTISATIONS}, quantisation, "quantisation")
        self.guided_attention = guided_attention
        conformer = get_option({"conformer": True, "transformer": False}, encoder, "encoder")
        self.stack = ConvolutionStack(bins) if convolutions else None
        self.frame_encoder = Encoder(512 if convolutions else bins, heads=heads, layers=layers, conformer=conformer)
        self.note_encoder = Encoder(WIDTH, heads=heads, layers=layers, conformer=True)
        n_pitches, shape = label_space.pitch_count, (label_space.string_count, label_space.class_count)
        self.frame_head, self.note_head = (
            nn.Linear(WIDTH, n_pitches) if self.f0 else build_head(WIDTH, *shape) for _ in LEVELS
        )
        init_xavier(self)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """F0 weights stored in format version 1 have a hidden layer in each head."""
        if self.f0 and "frame_head.1.weight" in state_dict:
            heads = (build_head(WIDTH, self.label_space.pitch_count).train(self.training) for _ in LEVELS)
            self.frame_head, self.note_head = (head.to(self.note_encoder.norm.weight.device) for head in heads)
        return super().load_state_dict(state_dict, strict, assign)

    def forward(self, batch: Batch) -> Batch:
        mask, slots = batch["note_mask"], batch.get("frame_slots")
        frames = Packing(batch["frame_mask"], slots)
        notes = Packing(mask, None if slots is None else torch.arange(mask.numel() + len(mask), device=mask.device))
        rows = frames.pack_rows(batch["features"])
        rows, maps = self.frame_encoder(
            self.stack(rows, frames.is_filled, frames.is_counted) if self.stack else rows, frames
        )
        # As in the released code, the grid's loss does not reach the frame encoder.
        sixteenths = self._compute_grid_weights(batch["note_lines"], frames.mask) @ frames.unpack_rows(rows.detach())
        return {
            "frame_logits": frames.unpack_rows(self.frame_head(rows)),
            "note_logits": notes.unpack_rows(self.note_head(self.note_encoder(notes.pack_rows(sixteenths), notes)[0])),
            "attention": maps[0] if len(maps) == 1 else torch.cat(maps, 1),
        }

    def _compute_grid_weights(self, lines: Tensor, mask: Tensor) -> Tensor:
        """Return each frame's weight in each sixteenth, (n_items, n_sixteenths, n_frames). Frame t spans [t, t + 1)."""
        start, stop = lines[:, :-1], lines[:, 1:]
        if self.quantisation != "beats":
            positions = start.floor() if self.quantisation == "nearest" else (start + stop - 1) / 2
            return compute_interpolation_weights(positions, mask)
        frame = torch.arange(mask.shape[1], device=mask.device)
        overlap = (torch.minimum(stop[..., None], frame + 1) - torch.maximum(start[..., None], frame)).clamp(min=0)
        return functional.normalize(overlap * mask[:, None], p=1, dim=2)

    def loss(self, output: Batch, batch: Batch) -> Tensor:
        losses = [self._compute_level_loss(output[f"{level}_logits"].float(), batch, level) for level in LEVELS]
        if self.guided_attention:
            losses.append(_compute_guided_attention_loss(output["attention"], batch["frame_mask"]))
        return torch.stack(losses).sum()

    def _compute_level_loss(self, logits: Tensor, batch: Batch, level: str) -> Tensor:
        classes, space = batch[f"{level}_class"], self.label_space
        if self.f0:
            targets = classes_to_f0_roll(classes, space)
            losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
            mask = batch[f"{level}_mask"]
        else:
            # On NaN, torch's binary_cross_entropy triggers a device assertion, which would hide our error message.
            targets, log_probs = classes_to_one_hot(classes, space), logits.log_softmax(-1)
            losses = -(targets * log_probs + (1 - targets) * (-log_probs.expm1()).clamp(min=1e-12).log())
            mask = (classes >= 0) & batch[f"{level}_mask"][..., None]
        return (losses.mean(-1) * mask).sum() / mask.sum().clamp(min=1)

    def decode(self, output: Batch) -> Batch:
        return {f"{level}_f0": output[f"{level}_logits"] > 0 for level in LEVELS} if self.f0 else super().decode(output)


def _compute_guided_attention_loss(attention: Tensor, mask: Tensor) -> Tensor:
    """Penalize attention far from the diagonal: the mean over all pairs of frames, summed over heads."""
    frame, lengths = torch.arange(mask.shape[1], device=mask.device), mask.sum(1)
    distance = (frame[:, None] - frame).square() / (-2 * (GUIDE_WIDTH * lengths[:, None, None]) ** 2)
    penalty = distance.expm1_().mul_(mask[..., None]).neg_()
    return (attention * penalty[:, None]).sum() / lengths.square().sum()
