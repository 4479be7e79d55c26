"""Deep Salience (Bittner, McFee, Salamon, Li and Bello, ISMIR 2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from guitarbench.errors import GuitarbenchError
from guitarbench.features.definitions.salience_hcqt import FEATURE
from guitarbench.models.base import Batch, Model
from guitarbench.models.layers import init_xavier
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace

# (channels, kernel bins, kernel frames). Frequency is the height: a CPU trains a kernel 70 wide 100 times slower.
LAYERS = ((128, 5, 5), (64, 5, 5), (64, 3, 3), (64, 3, 3), (8, 70, 3), (1, 1, 1))
MIN_BIN_PITCH = 24  # C1.
BLUR_STD_BINS = 1
PEAK_THRESHOLD = 0.3


class DeepSalience(Model):
    """Predicts the salience of each 20-cent bin, and no strings. Its peaks are rounded to the label space's pitches."""

    reach = sum(frames // 2 for _, _, frames in LAYERS)
    extra_labels = ("frame_deviation",)
    divisible_by = "items"
    open_bins: Tensor
    bin_to_pitch: Tensor

    def __init__(self, *shape: int, label_space: LabelSpace = DEFAULT_LABEL_SPACE) -> None:
        super().__init__(label_space)
        if shape != FEATURE.shape:
            raise GuitarbenchError(f"deep-salience needs the features 'salience_hcqt'; got frames of shape {shape}.")
        (in_channels, bin_count), blocks = shape, []
        for channels, bins, frames in LAYERS:
            convolution = nn.Conv2d(in_channels, channels, (bins, frames), padding=(bins // 2, frames // 2))
            blocks.append(nn.Sequential(nn.BatchNorm2d(in_channels), convolution))
            in_channels = channels
        self.blocks = nn.ModuleList(blocks).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        init_xavier(self)
        open_bins = (torch.tensor(label_space.tuning.open_pitches.tolist()) - MIN_BIN_PITCH) * FEATURE.bins_per_semitone
        bin_pitches = (torch.arange(bin_count) / FEATURE.bins_per_semitone).round() + MIN_BIN_PITCH
        pitches = label_space.min_pitch + torch.arange(label_space.pitch_count)
        self.register_buffer("open_bins", open_bins, persistent=False)
        self.register_buffer("bin_to_pitch", (bin_pitches[:, None] == pitches).float(), persistent=False)

    def forward(self, batch: Batch) -> Batch:
        image = batch["features"].permute(0, 2, 3, 1).contiguous(memory_format=torch.channels_last)
        for block in self.blocks[:-1]:
            # A kernel of even height adds one bin.
            image = block(image)[:, :, -len(self.bin_to_pitch) :].relu()
        return {"frame_logits": self.blocks[-1](image)[:, 0].mT}

    def compute_targets(self, batch: Batch) -> Tensor:
        """Return (n_items, n_frames, n_bins): a Gaussian of height 1 at the bin of each string's pitch contour."""
        classes = batch["frame_class"]
        centres = self.open_bins + ((classes + batch["frame_deviation"]) * FEATURE.bins_per_semitone).round()
        distances = (torch.arange(len(self.bin_to_pitch), device=classes.device) - centres[..., None]) / BLUR_STD_BINS
        is_fretted = (classes >= 0) & (classes < self.label_space.silence_class)
        return ((-0.5 * distances.square()).exp() * is_fretted[..., None]).amax(2)

    def loss(self, output: Batch, batch: Batch) -> Tensor:
        logits, targets = output["frame_logits"].float(), self.compute_targets(batch)
        losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(-1)
        is_labelled = (batch["frame_class"] >= 0).all(-1)
        return (losses * is_labelled).sum() / is_labelled.sum().clamp(min=1)

    def decode(self, output: Batch) -> Batch:
        logits = output["frame_logits"].float()
        padded = functional.pad(logits, (1, 1), value=torch.inf)
        is_peak = (logits > padded[..., :-2]) & (logits >= padded[..., 2:]) & (logits.sigmoid() >= PEAK_THRESHOLD)
        return {"frame_f0": is_peak.float() @ self.bin_to_pitch > 0}
