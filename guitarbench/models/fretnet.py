"""FretNet (Cwitkowitz, Hirvonen and Klapuri, ICASSP 2023)."""

import torch
from torch import Tensor, nn
from torch.distributions import ContinuousBernoulli
from torch.nn import functional

from guitarbench.models.base import Batch, Model, classes_to_tab
from guitarbench.models.layers import FastDropout, classes_to_one_hot, classes_to_pitches
from guitarbench.music.fretboard import SILENT
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace

WINDOW_FRAMES = 9
INHIBITION_WEIGHT = 10
DISCRETE_WEIGHT = 0.1


def _build_block(in_channels: int, out_channels: int, padding: tuple[int, int] = (0, 1)) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, 3, padding=padding)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class FretNet(Model):
    """The published network on every 9-frame window. Its first block pads each window, so windows share nothing."""

    context = WINDOW_FRAMES // 2
    extra_labels = ("frame_onset", "frame_deviation")
    # A micro-batch has frames of every run, so its batch norm statistics are close to the full batch's.
    divisible_by = "frames"
    compiled_modules = ("convolutions",)

    def __init__(self, *shape: int, label_space: LabelSpace = DEFAULT_LABEL_SPACE) -> None:
        super().__init__(label_space)
        n_strings, n_frets = label_space.string_count, label_space.silence_class
        self.channels, bins = (1, *shape)[-2:]
        self.convolutions = nn.Sequential(
            _build_block(self.channels, 16, (1, 1)),
            _build_block(16, 16, (1, 1)),
            _build_block(16, 32),
            _build_block(32, 32),
            nn.MaxPool2d((1, 2)),
            FastDropout(0.5),
            _build_block(32, 48),
            _build_block(48, 48),
            nn.MaxPool2d((1, 2)),
            FastDropout(0.25),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        width = 48 * (bins // 4)
        self.heads = nn.ModuleDict(
            {
                name: nn.Sequential(
                    nn.Linear(width, width // 2),
                    nn.ReLU(inplace=True),
                    nn.Dropout(0.1),
                    nn.Linear(width // 2, n_strings * n_classes),
                    nn.Unflatten(-1, (n_strings, n_classes)),
                )
                for name, n_classes in (("frame_logits", n_frets + 1), ("deviation", n_frets), ("onset", n_frets))
            }
        )

    def forward(self, batch: Batch) -> Batch:
        features = batch["features"].flatten(2).unflatten(2, (self.channels, -1)).transpose(2, 3).contiguous()
        windows = features.unfold(1, WINDOW_FRAMES, 1).permute(0, 1, 4, 2, 3).flatten(0, 1).contiguous()
        hidden = self.convolutions(windows.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)
        return {name: head(hidden.unflatten(0, (len(features), -1))) for name, head in self.heads.items()}

    def loss(self, output: Batch, batch: Batch) -> Tensor:
        tab, deviation, onset = (output[name].float() for name in self.heads)
        targets = classes_to_one_hot(batch["frame_class"], self.label_space)
        fretted, active = targets[..., :-1], tab.sigmoid()
        inhibition = (active.sum(-1).square() - active.square().sum(-1)) / 2
        discrete = INHIBITION_WEIGHT * inhibition + sum(
            functional.binary_cross_entropy_with_logits(logits, target, reduction="none").sum(-1)
            for logits, target in ((tab, targets), (onset, fretted * batch["frame_onset"][..., None]))
        )
        # Deviations of -1 to 1 semitone map to 0 to 1. An inactive fret has deviation 0.
        deviation_targets = (1 + fretted * batch["frame_deviation"][..., None]) / 2
        continuous = -ContinuousBernoulli(logits=deviation, validate_args=False).log_prob(deviation_targets).sum(-1)
        return ((DISCRETE_WEIGHT * discrete + continuous) * (batch["frame_class"] >= 0)).sum(-1).mean()

    def decode(self, output: Batch) -> Batch:
        classes, space = output["frame_logits"].argmax(-1), self.label_space
        logits = output["deviation"].float().gather(-1, classes.clamp(max=space.max_fret)[..., None])[..., 0]
        mean = ContinuousBernoulli(logits=logits, validate_args=False).mean
        pitch = classes_to_pitches(classes, space) + 2 * mean - 1
        onset_logit, fret = output["onset"].max(-1)
        return {
            "frame_tab": classes_to_tab(classes, space),
            "frame_pitch": torch.where(classes == space.silence_class, torch.nan, pitch),
            "frame_onset_tab": torch.where(onset_logit > 0, fret, SILENT).to(torch.int8),
        }
