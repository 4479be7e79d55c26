from torch import nn

import guitarbench


class Net(guitarbench.Model):
    def __init__(self, bins):
        super().__init__()
        self.layer = nn.Linear(8, 6 * 21)

    def forward(self, batch):
        return {"frame_logits": self.layer(batch["features"][..., 50:66:2]).unflatten(-1, (6, 21))}
