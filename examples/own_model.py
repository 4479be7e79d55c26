"""A model of your own. Train it with `guitarbench train-baseline examples/own_model.toml`."""

from torch import nn

import guitarbench


class SmallNet(guitarbench.Model):
    """Two convolutions along time, over the whole spectrum."""

    # A batch has this many extra frames on each side, which the unpadded convolutions consume.
    context = 3

    # The first argument is the size of a frame, and the rest are the recipe's [options].
    def __init__(self, bins, hidden=256):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(bins, hidden, 5),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Dropout(0.2),
            nn.Conv1d(hidden, hidden, 3),
            nn.ReLU(),
            nn.Conv1d(hidden, 6 * 21, 1),
        )

    # (items, frames + 6, bins) becomes (items, frames, 6, 21): frets 0 to 19, then silence.
    def forward(self, batch):
        logits = self.layers(batch["features"].transpose(1, 2))
        return {"frame_logits": logits.transpose(1, 2).unflatten(2, (6, 21))}
