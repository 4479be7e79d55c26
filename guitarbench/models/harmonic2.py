"""The bundled network: shared by all pitches, and run mostly at a quarter of the frame rate. See docs/harmonic.md."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from guitarbench.decoding.notes import decode_chunks, extract_fingering
from guitarbench.decoding.profile import GuitarProfile
from guitarbench.errors import GuitarbenchError
from guitarbench.features import partials
from guitarbench.fingering.fitting import fit_fingering
from guitarbench.labels.pitch_rolls import (
    MAX_FRET,
    MIN_PITCH,
    ONSET_STEPS,
    PITCH_COUNT,
    TECHNIQUES,
    compute_pitch_rolls,
)
from guitarbench.models.base import Batch, Model
from guitarbench.music.columns import Array
from guitarbench.music.label_space import LabelSpace
from guitarbench.music.notes import Technique
from guitarbench.music.track import Track

# The multiples of a pitch's frequency that it reads from the long and from the short spectrum.
LONG_MULTIPLES = (1 / 3, 1 / 2, 2 / 3, 1, 3 / 2, 2, 5 / 2, 3, 4, 5, 6, 7, 8, 9, 10, 12)
SHORT_MULTIPLES = (1 / 2, 1, 2, 3, 4, 5, 7, 11)
STRIDE = 4  # Frames in a step of the trunk.
STRING_COUNT = 6
MESSAGE_WIDTH = 8
# Rare techniques get more weight where they occur.
EXTRA_WEIGHTS = {Technique.SLIDE: 7.0, Technique.HARMONIC: 4.0, Technique.BEND: 1.0, Technique.VIBRATO: 1.0}
DILATIONS = (1, 2, 4, 8)
PRESENCE_STEPS = 25  # The guitar is present in a step if it plays within this window around it.


class Convolution(nn.Linear):
    """A convolution in time over (items, channels, pitches, frames). Its weight is a matrix, as Muon requires.

    `size` is 1, 3 or `stride`.
    """

    def __init__(
        self, in_channels: int, out_channels: int, size: int = 1, *, dilation: int = 1, stride: int = 1
    ) -> None:
        super().__init__(in_channels * size, out_channels)
        self.size, self.dilation, self.stride = size, dilation, stride

    def forward(self, input: Tensor) -> Tensor:
        padding = self.size // 2 * self.dilation if self.stride == 1 else 0
        if not self.training:
            kernel = self.weight.unflatten(1, (1, self.size, -1)).permute(0, 3, 1, 2)
            return functional.conv2d(input, kernel, self.bias, (1, self.stride), (0, padding), (1, self.dilation))
        # ONNX Runtime is faster with a convolution, but torch's gradient is twice as fast with a matrix product.
        cells = input.permute(0, 2, 3, 1)
        if padding:
            padded = functional.pad(cells, (0, 0, padding, padding))
            cells = torch.cat([padded[:, :, : -2 * padding], cells, padded[:, :, 2 * padding :]], -1)
        rows = cells.reshape(len(input), -1, self.in_features)
        rows = super().forward(rows)
        return rows.unflatten(1, (PITCH_COUNT, -1)).permute(0, 3, 1, 2)


class Block(nn.Module):
    """A residual block. With `mixes_pitches`, pitches exchange messages whose weights depend only on the interval."""

    def __init__(self, width: int, dilation: int, *, mixes_pitches: bool) -> None:
        super().__init__()
        self.temporal, self.output = Convolution(width, width, 3, dilation=dilation), Convolution(width, width)
        self.mixes_pitches = mixes_pitches
        if mixes_pitches:
            self.send, self.receive = Convolution(width, 2 * MESSAGE_WIDTH), Convolution(2 * MESSAGE_WIDTH, width)
            self.intervals = nn.Parameter(0.02 * torch.randn(2 * PITCH_COUNT - 1, MESSAGE_WIDTH, MESSAGE_WIDTH))

    def forward(self, cells: Tensor) -> Tensor:
        hidden = self.temporal(cells)
        if self.mixes_pitches:
            relative, broadcast = self.send(cells).relu().chunk(2, 1)
            windows = self.intervals.permute(1, 2, 0).contiguous().unfold(2, PITCH_COUNT, 1)
            matrix = windows.flip(2).transpose(1, 2).flatten(2).flatten(0, 1)
            mixed = (matrix @ relative.flatten(1, 2)).unflatten(1, (MESSAGE_WIDTH, PITCH_COUNT))
            messages = torch.cat([mixed, broadcast.amax(2, keepdim=True).expand_as(mixed)], 1)
            hidden = hidden + self.receive(messages)
        return cells + self.output(hidden.relu())


class Harmonic2(Model):
    """Each pitch predicts its activation, its onset, its string and its techniques."""

    label_space = LabelSpace(max_fret=MAX_FRET)
    reach = 68
    training_columns = partials.SIZE
    feature_dtype = torch.float16
    divisible_by = "items"
    taps: Tensor
    technique_bits: Tensor
    technique_weights: Tensor

    def __init__(
        self, size: int, *, width: int = 64, stem_width: int = 48, frame_width: int = 16, fingering_steps: int = 1000
    ) -> None:
        super().__init__()
        if size != partials.SIZE + partials.LINEAR_BIN_COUNT:
            raise GuitarbenchError("The model harmonic2 requires features='linear_partials'.")

        def get_taps(multiples: Iterable[float], offsets: Iterable[int], spectrum: int) -> list[Tensor]:
            centres = partials.BINS_PER_SEMITONE * (torch.arange(PITCH_COUNT) + MIN_PITCH - partials.MIN_BIN_PITCH) + 1
            steps = [round(36 * np.log2(multiple)) + offset for multiple in multiples for offset in offsets]
            return [(centres + step).clamp(0, partials.BIN_COUNT - 1) + spectrum * partials.BIN_COUNT for step in steps]

        # Spectra 2 and 3 are the changes of 0 and 1 since the previous frame. Wide offsets follow bends.
        taps = get_taps(LONG_MULTIPLES, (-1, 0, 1), 0) + get_taps((1, 2), (-3, -2, 2, 3, 6), 0)
        taps += get_taps(SHORT_MULTIPLES, (-1, 0, 1), 1) + get_taps((2, 3, 4), (-2, 2), 1)
        taps += get_taps(LONG_MULTIPLES, (0,), 2) + get_taps(SHORT_MULTIPLES, (0,), 3)
        self.register_buffer("taps", torch.cat(taps), persistent=False)
        self.register_buffer("technique_bits", 1 << torch.arange(len(TECHNIQUES))[:, None, None], persistent=False)
        weights = torch.tensor([EXTRA_WEIGHTS.get(technique, 0.0) for technique in TECHNIQUES])
        self.register_buffer("technique_weights", weights[:, None, None], persistent=False)
        self.stem = Convolution(len(taps), stem_width)
        self.downsample = Convolution(stem_width, width, STRIDE, stride=STRIDE)
        self.fit_stem = Convolution(len(partials.INHARMONICITIES), width)
        self.pitch_embedding = nn.Parameter(torch.zeros(width, PITCH_COUNT, 1))
        self.trunk = nn.Sequential(*(Block(width, dilation, mixes_pitches=True) for dilation in DILATIONS))
        # Both heads are padded to a multiple of 8 channels, which is faster.
        self.note_head = Convolution(width, STRING_COUNT + len(TECHNIQUES) + 4)
        self.upsample, self.skip = Convolution(width, STRIDE * frame_width), Convolution(stem_width, frame_width)
        self.refinement = nn.Sequential(*(Block(frame_width, dilation, mixes_pitches=False) for dilation in (1, 2)))
        self.frame_head = Convolution(frame_width, 8)
        nn.init.constant_(self.frame_head.bias, -4)
        self.fingering = nn.Module()  # The arrays of the hand-position model, as buffers.
        self.fingering_steps = fingering_steps

    def fit_priors(self, tracks: Sequence[Track]) -> None:
        self.fingering = nn.Module()
        for name, values in fit_fingering(tracks, steps=self.fingering_steps).items():
            self.fingering.register_buffer(name.replace(".", "/"), torch.from_numpy(np.ascontiguousarray(values)))

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Final weights have the hand-position model, and checkpoints may not."""
        for name, values in state_dict.items():
            if name.startswith("fingering."):
                self.fingering.register_buffer(name.removeprefix("fingering."), torch.empty_like(values))
        return super().load_state_dict(state_dict, strict, assign)

    def forward(self, batch: Batch) -> Batch:
        features = batch["features"]
        frame_count = features.shape[1]
        dtype = torch.bfloat16 if torch.is_autocast_enabled(features.device.type) else torch.float32
        step_count = (frame_count + STRIDE - 1) // STRIDE
        spectra = functional.pad(features[..., : partials.SPECTRA_SIZE].mT, (0, step_count * STRIDE - frame_count))
        change = spectra - torch.cat([spectra[..., :1], spectra[..., :-1]], -1)
        # With the frames last, gathering a tap copies a whole row.
        stack = torch.cat([5 * (spectra - 0.3), 12 * change], 1).to(dtype).index_select(1, self.taps)
        frames = self.stem(stack.unflatten(1, (-1, PITCH_COUNT))).relu()
        fits = features[:, 1::STRIDE, partials.SPECTRA_SIZE : partials.SIZE]
        fits = (
            functional.pad(fits, (0, 0, 0, 1))[:, :step_count]
            .unflatten(2, (-1, len(partials.PITCHES)))
            .permute(0, 2, 3, 1)
        )
        fits = functional.pad(6 * (fits - 0.2), (0, 0, 0, PITCH_COUNT - len(partials.PITCHES)))
        fits = self.fit_stem(fits.to(dtype))
        steps = self.trunk(self.downsample(frames) + fits + self.pitch_embedding.to(dtype))
        upsampled = (
            self.upsample(steps).permute(0, 2, 3, 1).unflatten(3, (STRIDE, -1)).flatten(2, 3).permute(0, 3, 1, 2)
        )
        logits = self.frame_head(self.refinement(self.skip(frames) + upsampled))[:, :3, :, :frame_count].float()
        note_logits = self.note_head(steps).float()
        return {
            "frame_logits": logits[:, 0].mT,
            "onset_logits": logits[:, 1].mT,
            "dead_logits": logits[:, 2].amax(1)[..., None],
            "string_logits": note_logits[:, :STRING_COUNT],
            "technique_logits": note_logits[:, STRING_COUNT : STRING_COUNT + len(TECHNIQUES)],
            "presence_logits": note_logits[:, -1].logsumexp(1),
            "short_spectrum": features[..., partials.BIN_COUNT : partials.SPECTRA_SIZE],
            "linear_spectrum": features[..., partials.SIZE :],
        }

    def compute_labels(self, track: Track, n_frames: int) -> dict[str, Array]:
        return compute_pitch_rolls(track, n_frames)

    def loss(self, output: Batch, batch: Batch) -> Tensor:
        def sum_cross_entropy(name: str, target: Tensor, weight: Tensor | int) -> Tensor:
            return (weight * functional.binary_cross_entropy_with_logits(output[name], target, reduction="none")).sum()

        is_labelled = (batch["frame_class"] >= 0).any(-1, keepdim=True)
        total = sum_cross_entropy("frame_logits", (batch["frame_string"] > 0).float(), is_labelled)
        total += 2 * sum_cross_entropy("onset_logits", batch["frame_attack"] / ONSET_STEPS, is_labelled)
        dead = batch["frame_dead"]
        total += sum_cross_entropy("dead_logits", dead.clamp(min=0) / ONSET_STEPS, is_labelled & (dead >= 0))
        # Each step of the trunk is labelled by its second frame.
        padding = (0, 0, 0, -dead.shape[1] % STRIDE)
        string, technique = (
            functional.pad(batch[name], padding)[:, 1::STRIDE].mT.long() for name in ("frame_string", "frame_technique")
        )
        total += functional.cross_entropy(output["string_logits"], string - 1, ignore_index=-1, reduction="sum")
        has_technique = (technique[:, None] & self.technique_bits != 0).float()
        weight = ((string > 0) & (technique >= 0))[:, None] * (1 + has_technique * self.technique_weights)
        total += sum_cross_entropy("technique_logits", has_technique, weight)
        presence = functional.max_pool1d((string > 0).any(1).float(), PRESENCE_STEPS, 1, PRESENCE_STEPS // 2)
        total += sum_cross_entropy("presence_logits", presence, 3)
        return total / is_labelled.numel()

    def decode(self, output: Batch) -> Batch:
        def to_frames(steps: Tensor) -> Tensor:
            return steps.permute(0, 3, 2, 1).repeat_interleave(STRIDE, 1)[:, : output["frame_logits"].shape[1]]

        return {
            "activation": output["frame_logits"].sigmoid(),
            "onset": output["onset_logits"].sigmoid(),
            "dead": output["dead_logits"].sigmoid(),
            "strings": to_frames(output["string_logits"]),
            "techniques": to_frames(output["technique_logits"].sigmoid()),
            "presence": to_frames(output["presence_logits"][:, None, None])[..., 0],
            "short_spectrum": output["short_spectrum"],
            "linear_spectrum": output["linear_spectrum"],
        }

    def join(
        self, pieces: Iterable[Mapping[str, Array]], *, guitar: GuitarProfile | None = None, shift: int = 0
    ) -> dict[str, Any]:
        weights = {name: values.cpu().numpy() for name, values in self.fingering.named_buffers("fingering")}
        return decode_chunks(pieces, extract_fingering(weights), guitar=guitar, shift=shift)
