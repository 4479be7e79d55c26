"""TabCNN (Wiggins and Kim, ISMIR 2019)."""

import torch
from torch import nn

from guitarbench.models.base import Batch, Model
from guitarbench.models.layers import FastDropout, init_xavier
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace


class TabCNN(Model):
    """The published network on every 9-frame window of its input.

    Its convolutions are unpadded, so they run once over all frames and overlapping windows share them.
    """

    context = 4
    divisible_by = "items"

    def __init__(self, bins: int, *, label_space: LabelSpace = DEFAULT_LABEL_SPACE) -> None:
        super().__init__(label_space)
        self.convolutions = nn.Sequential(
            nn.Conv2d(1, 32, 3),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 64, 3),
            nn.ReLU(inplace=True),
            nn.Conv2d(64, 64, 3),
            # A stride of one frame pools every window. ReLU commutes with max pooling, and is cheaper after it.
            nn.MaxPool2d(2, stride=(1, 2)),
            nn.ReLU(inplace=True),
        )
        self.dense = nn.Sequential(
            FastDropout(0.25),
            nn.Linear(64 * ((bins - 6) // 2), 128),
            nn.ReLU(inplace=True),
            FastDropout(0.5),
            nn.Linear(128, label_space.string_count * label_space.class_count),
        )
        init_xavier(self)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, batch: Batch) -> Batch:
        # The convolutions reduce a window to three columns and the 2x2 pool drops the third, so frame 9 is unused.
        image = batch["features"][:, :-1, :, None].permute(0, 3, 1, 2)
        windows = self.convolutions(image).permute(0, 2, 3, 1).flatten(2)
        return {"frame_logits": self.dense(windows).unflatten(-1, (self.label_space.string_count, -1))}
