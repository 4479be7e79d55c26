"""Augmentation of a batch's features on its device, with independent random values for each item."""

from collections.abc import Mapping
from itertools import accumulate
from math import prod

import torch
from torch import Tensor
from torch.nn import functional

from guitarbench.features.feature import DYNAMIC_RANGE_DB, Section
from guitarbench.features.registry import FEATURES
from guitarbench.models.base import Batch
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace

EQ_BAND_COUNT = 8


def augment_batch(
    batch: Batch, feature_type: str, amounts: Mapping[str, float], space: LabelSpace = DEFAULT_LABEL_SPACE
) -> Batch:
    """`semitones`, `gain_db` and `eq_db` are maximum absolute changes. Noise is at least `noise_db` below the peak."""
    if not any(amounts.values()):
        return batch
    feature, features, shift, outputs = FEATURES[feature_type], batch["features"], None, []
    sections = feature.sections or [Section(prod(features.shape[2:-1]), features.shape[-1], feature.bins_per_semitone)]
    if max_shift := int(amounts.get("semitones", 0)):
        batch, shift = _transpose_labels(batch, max_shift, space.silence_class)
    edges = list(accumulate(section.row_count * section.bin_count for section in sections))
    for section, values in zip(sections, features.flatten(2).tensor_split(edges, 2), strict=False):
        if not values.numel():  # `Model.training_columns` has excluded it.
            break
        values = values.unflatten(2, (section.row_count, section.bin_count))
        values = values if shift is None else _shift_bins(values, shift * section.bins_per_semitone)
        if section.is_spectrum and any(amounts.get(name) for name in ("gain_db", "eq_db", "noise_db")):
            if feature.scale == "db":
                magnitude = _augment_spectrum(10 ** (values * (DYNAMIC_RANGE_DB / 20)), amounts)
                values = magnitude.clamp(min=1).log10() * (20 / DYNAMIC_RANGE_DB)
            elif feature.scale == "power":
                values = _augment_spectrum(values.sqrt(), amounts).square()
            else:
                values = _augment_spectrum(values, amounts)
        outputs.append(values.flatten(2))
    return batch | {"features": torch.cat(outputs, 2).view(features.shape)}


def _augment_spectrum(magnitude: Tensor, amounts: Mapping[str, float]) -> Tensor:
    def draw_uniform(*shape: int) -> Tensor:
        return magnitude.new_empty(shape).uniform_(-1, 1)

    item_shape, n_bins = (len(magnitude), *[1] * (magnitude.dim() - 1)), magnitude.shape[-1]
    bands = draw_uniform(len(magnitude), 1, EQ_BAND_COUNT) * amounts.get("eq_db", 0)
    decibels = functional.interpolate(bands, n_bins, mode="linear", align_corners=True).view(*item_shape[:-1], n_bins)
    magnitude = magnitude * 10 ** ((decibels + draw_uniform(*item_shape) * amounts.get("gain_db", 0)) / 20)
    if noise_db := amounts.get("noise_db"):
        peak = magnitude.flatten(1).amax(1).view(item_shape)
        level = peak * 10 ** (-(noise_db + 10 + 10 * draw_uniform(*item_shape)) / 20)
        magnitude = torch.hypot(magnitude, level * torch.randn_like(magnitude))
    return magnitude


def _transpose_labels(batch: Batch, max_shift: int, n_frets: int) -> tuple[Batch, Tensor]:
    """Shift each item's frets, unless one would leave the fretboard. Also return the shifts in semitones."""
    masks = {name: (batch[name] >= 0) & (batch[name] < n_frets) for name in batch if name.endswith("_class")}
    frets, is_fretted = (torch.cat([tensors[name].flatten(1) for name in masks], 1) for tensors in (batch, masks))
    min_fret, max_fret = torch.where(is_fretted, frets, max_shift).amin(1), (frets * is_fretted).amax(1)
    shift = torch.randint(-max_shift, max_shift + 1, min_fret.shape, device=min_fret.device)
    # Clamping at fret 0 instead would turn many barre chords into open strings.
    shift *= (shift > -min_fret) & (shift < n_frets - max_fret)
    return batch | {name: batch[name] + shift[:, None, None].to(torch.int8) * masks[name] for name in masks}, shift


def _shift_bins(features: Tensor, shifts: Tensor) -> Tensor:
    n_bins = features.shape[-1]
    source = torch.arange(n_bins, device=shifts.device) - shifts.view(-1, *[1] * (features.dim() - 1))
    return features.gather(-1, source.clamp(0, n_bins - 1).expand_as(features)) * ((source >= 0) & (source < n_bins))
