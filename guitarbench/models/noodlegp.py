"""NoodleGP (Branger, Leiden University thesis)."""

from typing import Self

import torch
from torch import Tensor, nn

from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.models import resnet
from guitarbench.models.base import LEVELS, Batch, Model, compute_cross_entropy
from guitarbench.models.layers import build_head, compute_interpolation_weights, compute_sinusoids
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace

WEIGHT_BOUNDS = {"none": (1.0, 1.0), "inverse": (0.0, torch.inf), "clamped": (0.1, 600.0)}


class NoodleGP(Model):
    """The decoder reads the encoder's output, never labels. `pretrained` may name a file of ImageNet weights."""

    takes_segments = True
    class_weights: Tensor

    def __init__(
        self,
        bins: int,
        *,
        backbone: str = "resnet18",
        pretrained: bool | str = True,
        width: int = 1024,
        heads: int = 8,
        encoder_layers: int = 2,
        decoder_layers: int = 6,
        feed_forward: int = 4096,
        dropout: float = 0.1,
        class_weights: str = "inverse",
        label_space: LabelSpace = DEFAULT_LABEL_SPACE,
    ) -> None:
        super().__init__(label_space)
        get_option(resnet.BLOCK_COUNTS, backbone, "backbone")
        if min(heads, width, encoder_layers, decoder_layers) < 1 or width % (2 * heads) or not 0 <= dropout < 1:
            raise GuitarbenchError(
                "Sizes must be positive, 'width' a multiple of 2 * 'heads', and 'dropout' in [0, 1); got "
                f"width={width}, heads={heads}, layers={encoder_layers, decoder_layers}, dropout={dropout}."
            )
        self.pretrained, self.bounds = pretrained, get_option(WEIGHT_BOUNDS, class_weights, "class weighting")
        self.backbone = resnet.ResNet(backbone, channels=2).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.backbone.requires_grad_(False).get_submodule("layer4").requires_grad_(True)
        self.project = nn.Linear(resnet.OUT_CHANNELS, width)
        layer = nn.TransformerEncoderLayer(width, heads, feed_forward, dropout, batch_first=True)
        encoder = nn.TransformerEncoder(layer, encoder_layers, nn.LayerNorm(width), enable_nested_tensor=False)
        sizes = width, heads, encoder_layers, decoder_layers, feed_forward
        self.transformer = nn.Transformer(*sizes, dropout, custom_encoder=encoder, batch_first=True)
        shape = label_space.string_count, label_space.class_count
        self.frame_head, self.note_head = (build_head(width, *shape, dropout=(dropout, dropout)) for _ in LEVELS)
        self.register_buffer("class_weights", torch.ones(label_space.class_count), persistent=False)

    def load_pretrained(self) -> None:
        if self.pretrained:
            self.backbone.load_imagenet(self.pretrained if isinstance(self.pretrained, str) else None)

    def start(self, class_counts: Tensor) -> None:
        inverse_frequency = class_counts.sum() / (len(class_counts) * class_counts.clamp(min=1))
        self.class_weights.copy_(inverse_frequency.clamp(*self.bounds))

    def train(self, mode: bool = True) -> Self:
        """Frozen layers keep ImageNet's batch statistics too."""
        super().train(mode)
        self.backbone.eval().get_submodule("layer4").train(mode)
        return self

    def forward(self, batch: Batch) -> Batch:
        magnitude, mask = batch["features"], batch["frame_mask"]
        channels = torch.stack([magnitude, 1 + magnitude.clamp(min=1e-4).log10() / 4], 3)
        steps = self.project(self.backbone(channels.permute(0, 3, 2, 1)).mean(2).transpose(1, 2))
        steps = steps + compute_sinusoids(steps.shape[1], steps.shape[2], steps.device)
        padding = ~mask[:, :: resnet.STRIDE]
        memory = self.transformer.encoder(steps, src_key_padding_mask=padding)
        steps = self.transformer.decoder(memory, memory, tgt_key_padding_mask=padding, memory_key_padding_mask=padding)
        # Step s is centred on frame 32 s.
        lines, frames = batch["note_lines"], torch.arange(mask.shape[1], device=mask.device).expand_as(mask)
        frame_rows, note_rows = (
            compute_interpolation_weights(positions / resnet.STRIDE, ~padding) @ steps
            for positions in (frames, (lines[:, :-1] + lines[:, 1:] - 1) / 2)
        )
        return {"frame_logits": self.frame_head(frame_rows), "note_logits": self.note_head(note_rows)}

    def loss(self, output: Batch, batch: Batch) -> Tensor:
        return torch.stack([compute_cross_entropy(output, batch, level, self.class_weights) for level in LEVELS]).sum()
