"""The harmonic model: one small network shared by all pitches, followed by a hand position model for the strings."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from guitarbench.errors import GuitarbenchError
from guitarbench.features import partials
from guitarbench.labels.note_tracking import track_notes
from guitarbench.models.base import Batch, Model, classes_to_tab
from guitarbench.music.columns import Array
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE

# The features 'partials' cover only the default label space.
SPACE = DEFAULT_LABEL_SPACE
N_STRINGS, N_FRETS, N_PITCHES = SPACE.string_count, SPACE.silence_class, SPACE.pitch_count
# The multiples of a pitch's frequency that are sampled from the long-window and the short-window spectrum.
LONG_RATIOS = (1 / 3, 1 / 2, 2 / 3, 1, 3 / 2, 2, 5 / 2, 3, 4, 5, 6, 7, 8, 9, 10, 12)
SHORT_RATIOS = (1 / 2, 1, 2, 3, 4, 5, 7, 11)
DILATIONS = (1, 2, 4, 8, 16)
HAND_WINDOWS = (4, 16, 64)  # Frames on each side.
HAND_SPAN_FRETS = 11
MASKED_LOGIT = -30.0


def _convolve_cells(
    cells: Tensor, layer: nn.Linear, size: tuple[int, int] = (1, 1), dilation: tuple[int, int] = (1, 1)
) -> Tensor:
    """Apply `layer` to each patch of (n_items, n_frames, n_positions, n_channels). Even at 1x1, conv2d is faster."""
    kernel = layer.weight.unflatten(1, (*size, -1)).permute(0, 3, 1, 2)
    padding = [length // 2 * step for length, step in zip(size, dilation, strict=True)]
    return functional.conv2d(cells.permute(0, 3, 1, 2), kernel, layer.bias, 1, padding, dilation).permute(0, 2, 3, 1)


def _normalize_strings(strings: Tensor) -> Tensor:
    """Apply log_softmax to the last axis, transposed: a CPU is several times slower along so short a last axis."""
    return strings.transpose(-1, -2).log_softmax(-2).transpose(-1, -2)


class Block(nn.Module):
    """A dilated convolution in time for each pitch and, if `shared`, a mixing of pitches by their interval."""

    def __init__(self, width: int, dilation: int, shared: int) -> None:
        super().__init__()
        # The convolutions' weights are kept as matrices, which is what Muon optimizes.
        self.in_time, self.out = nn.Linear(3 * width, width), nn.Linear(width, width)
        self.dilation, self.shared = (dilation, 1), shared
        if shared:
            self.tell, self.hear = nn.Linear(width, shared), nn.Linear(shared, width, bias=False)
            self.intervals = nn.Parameter(0.02 * torch.randn(2 * N_PITCHES - 1, shared, shared))

    def forward(self, cells: Tensor) -> Tensor:
        hidden = _convolve_cells(cells, self.in_time, (3, 1), self.dilation)
        if self.shared:
            matrix = self.intervals.unfold(0, N_PITCHES, 1).flip(0).permute(0, 1, 3, 2).flatten(2).flatten(0, 1)
            mixed = _convolve_cells(cells, self.tell).relu_().flatten(2) @ matrix
            hidden += _convolve_cells(mixed.unflatten(2, (N_PITCHES, -1)), self.hear)
        return _convolve_cells(hidden.relu_(), self.out).add_(cells)


def _build_smoothers(n_frames: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the Toeplitz matrices (n_windows, n_frames, n_frames) of triangular averages over `HAND_WINDOWS`."""
    distances = torch.arange(1 - n_frames, n_frames, device=device).abs()
    profiles = torch.stack([((1 - distances / size).clamp(min=0) / size).to(dtype) for size in HAND_WINDOWS])
    frames = torch.arange(n_frames, device=device)
    return profiles[:, frames[:, None] - frames + n_frames - 1]


class Hand(nn.Module):
    """Predicts which frets are within reach from the fret probabilities of the surrounding seconds."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.reach = nn.Linear(HAND_SPAN_FRETS * N_STRINGS * (1 + len(HAND_WINDOWS)), width)
        self.fret = nn.Parameter(torch.zeros(N_FRETS, width))
        self.out = nn.Linear(width, N_STRINGS)

    def forward(self, probabilities: Tensor) -> Tensor:
        """Map probabilities (n_items, n_frames, n_frets, n_strings) to logits of the same shape."""
        smoothers = _build_smoothers(probabilities.shape[1], probabilities.dtype, probabilities.device)
        smoothed = (smoothers @ probabilities.flatten(2)[:, None] + 0.01).sqrt_()
        fretboard = torch.cat([probabilities, *smoothed.unflatten(3, probabilities.shape[2:]).unbind(1)], -1)
        hidden = _convolve_cells(fretboard, self.reach, (1, HAND_SPAN_FRETS))
        return 3 * self.out((hidden + self.fret.to(hidden.dtype)).relu())


class Harmonic(Model):
    """Predicts an activation, an onset and a string for each pitch. See docs/harmonic.md."""

    reach = 1 + sum(DILATIONS) + max(HAND_WINDOWS)
    extra_labels = ("frame_onset",)
    divisible_by = "items"
    taps: Tensor
    pitch_index: Tensor
    cell_index: Tensor

    def __init__(self, size: int, *, width: int = 64) -> None:
        super().__init__()
        if size != partials.SIZE:
            raise GuitarbenchError("The harmonic model needs the features 'partials', which are computed from audio.")

        def find_bins(multiples: Iterable[float], offsets: Iterable[int], spectrum: int) -> list[Tensor]:
            semitones = torch.arange(N_PITCHES) + SPACE.min_pitch - partials.MIN_BIN_PITCH
            fundamentals = partials.BINS_PER_SEMITONE * semitones + 1
            steps = [round(36 * np.log2(multiple)) + offset for multiple in multiples for offset in offsets]
            return [
                (fundamentals + step).clamp(0, partials.BIN_COUNT - 1) + spectrum * partials.BIN_COUNT for step in steps
            ]

        # A row is the features, then the spectra's change since the frame before.
        taps = find_bins(LONG_RATIOS, (-1, 0, 1), 0) + find_bins((1, 2), (-3, -2, 2, 3), 0)
        taps += find_bins(SHORT_RATIOS, (-1, 0, 1), 1)
        taps += [size + bins for bins in find_bins(LONG_RATIOS, (0,), 0) + find_bins(SHORT_RATIOS, (0,), 1)]
        taps += list(torch.arange(partials.SPECTRA_SIZE, size).view(-1, N_PITCHES))
        pitch_index = torch.arange(N_FRETS)[:, None] + torch.tensor(SPACE.tuning.strings) - SPACE.min_pitch
        cell_index = torch.full((N_PITCHES, N_STRINGS), N_FRETS * N_STRINGS)
        cell_index[pitch_index, torch.arange(N_STRINGS)] = torch.arange(N_FRETS * N_STRINGS).view(N_FRETS, N_STRINGS)
        indices = {"taps": torch.stack(taps, 1), "pitch_index": pitch_index, "cell_index": cell_index}
        for name, values in indices.items():
            self.register_buffer(name, values, persistent=False)

        self.stem, self.narrow = nn.Linear(len(taps), 2 * width, bias=False), nn.Linear(2 * width, width)
        self.pitch = nn.Parameter(torch.zeros(N_PITCHES, 2 * width))
        self.blocks = nn.Sequential(*(Block(width, step, 12 * (step < 16)) for step in DILATIONS))
        self.head = nn.Linear(width, 2 + N_STRINGS)
        self.hand = Hand()
        nn.init.constant_(self.head.bias[:2], -3)

    def forward(self, batch: Batch) -> Batch:
        spectra, fits = batch["features"].tensor_split([partials.SPECTRA_SIZE], -1)
        change = spectra.diff(dim=1, prepend=spectra[:, :1])
        rows = torch.cat([5 * (spectra - 0.3), 8 * (fits - 0.15), 12 * change], -1)
        if torch.is_autocast_enabled(rows.device.type):
            rows = rows.bfloat16()
        # With the frames last, gathering a tap copies a whole row.
        stack = rows.flatten(0, 1).t().contiguous().index_select(0, self.taps.flatten()).unflatten(0, self.taps.shape)
        wide = torch.baddbmm(self.pitch[:, None], stack.mT, self.stem.weight.t().expand(N_PITCHES, -1, -1))
        cells = self.narrow(wide.relu_()).transpose(0, 1).contiguous().unflatten(0, rows.shape[:2])
        activation, onset, strings = self.head(self.blocks(cells)).float().split([1, 1, N_STRINGS], -1)
        acoustic = strings.masked_fill(self.cell_index == N_FRETS * N_STRINGS, MASKED_LOGIT)
        joint = (activation.sigmoid() * _normalize_strings(acoustic).exp()).detach()
        probabilities = self._pitches_to_frets(joint).to(rows.dtype)
        strings = acoustic + functional.pad(self.hand(probabilities).flatten(2), (0, 1))[:, :, self.cell_index]
        return {"frame_logits": activation[..., 0], "struck": onset[..., 0], "heard": acoustic, "strings": strings}

    def _pitches_to_frets(self, values: Tensor) -> Tensor:
        """Gather (..., n_pitches, n_strings) into (..., n_frets, n_strings)."""
        return values.gather(2, self.pitch_index.expand(*values.shape[:2], -1, -1))

    def loss(self, output: Batch, batch: Batch) -> Tensor:
        classes = batch["frame_class"].long()
        is_fretted, is_labelled = (classes >= 0) & (classes < N_FRETS), (classes >= 0).any(-1, keepdim=True)
        pitch = classes.clamp(0, N_FRETS - 1) + self.pitch_index[0]

        def cells_to_roll(cells: Tensor) -> Tensor:
            return torch.zeros_like(output["struck"]).scatter_add_(2, pitch, cells.float()).clamp(max=1)

        # An onset label is uncertain by one frame, so the adjacent frames get the target 0.5.
        onsets = cells_to_roll(is_fretted & batch["frame_onset"])
        onset_targets = torch.maximum(onsets, functional.max_pool2d(onsets, (3, 1), 1, (1, 0)) / 2)
        compute_loss = partial(functional.binary_cross_entropy_with_logits, reduction="none")
        total = (is_labelled * compute_loss(output["frame_logits"], cells_to_roll(is_fretted))).sum()
        total += 2 * (is_labelled * compute_loss(output["struck"], onset_targets)).sum()
        for name in ("heard", "strings"):
            log_probs = output[name].gather(2, pitch[..., None].expand(-1, -1, -1, N_STRINGS)).log_softmax(-1)
            total -= 0.25 * (log_probs.diagonal(dim1=2, dim2=3) * is_fretted).sum()
        return total / is_labelled.numel()

    def decode(self, output: Batch) -> Batch:
        activation, strings = output["frame_logits"].sigmoid(), _normalize_strings(output["strings"])
        is_best = strings == strings.amax(-1, keepdim=True)
        probability, fret = self._pitches_to_frets(activation[..., None] * is_best).max(2)
        tab = classes_to_tab(torch.where(probability > 0.5, fret, N_FRETS), SPACE)
        return {"frame_tab": tab, "sounding": activation, "struck": output["struck"].sigmoid(), "strings": strings}

    def join(self, pieces: Iterable[Mapping[str, Array]]) -> dict[str, Any]:
        return {"notes": track_notes((chunk["sounding"], chunk["struck"], chunk["strings"]) for chunk in pieces)}
