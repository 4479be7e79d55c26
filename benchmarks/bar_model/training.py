"""Fit the bundled bar model and overwrite its weights: `python -m benchmarks.bar_model.training`."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

import guitarbench
from benchmarks.bar_model.examples import GRIDS_PER_EXAMPLE, IGNORE_INDEX, Candidate, augment_track, build_example
from benchmarks.bar_model.synthetic import compose_part
from benchmarks.harness import TEST_DATA
from guitarbench.music.bar_model import (
    CLASS_COUNT,
    DILATIONS,
    EVIDENCE_WEIGHT,
    POOLING_LAYER,
    WEIGHTS_PATH,
    get_step_classes,
)
from guitarbench.music.beat_grids import STEPS_PER_BEAT
from guitarbench.music.columns import Array
from guitarbench.music.track import Track

TRAINING_PLAYERS = ("00", "02")
REAL_REPEAT_COUNT, SYNTHETIC_COUNT = 14, 5000
CHANNEL_COUNT, FEATURE_DROPOUT = 32, 0.1
STEP_COUNT, BATCH_SIZE, REAL_PER_BATCH, LEARNING_RATE = 6000, 8, 3, 0.008
TRIPLE_METER_INTERVAL = 8  # Every batch has one meter, and one in this many is in 3/4.

Example = list[Candidate]


class BarNetwork(nn.Module):
    """The trainable equivalent of `guitarbench.music.bar_model.run_network`, for grids concatenated along time."""

    def __init__(self, step_feature_count: int, grid_feature_count: int) -> None:
        super().__init__()
        self.input, self.grid = nn.Linear(step_feature_count, CHANNEL_COUNT), nn.Linear(grid_feature_count, 1)
        self.convolutions = nn.ModuleList(nn.Linear(3 * CHANNEL_COUNT, CHANNEL_COUNT) for _ in DILATIONS)
        self.bar, self.style = nn.Linear(CHANNEL_COUNT, CHANNEL_COUNT), nn.Linear(CHANNEL_COUNT, CHANNEL_COUNT)
        self.position, self.plausibility = nn.Linear(CHANNEL_COUNT, CLASS_COUNT), nn.Linear(CHANNEL_COUNT, 1)

    def forward(self, grids: Sequence[Array], per_bar: int) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities of the classes at all steps, and the scores of each grid's bar lines."""
        classes = get_step_classes(per_bar)
        bar_counts = [-(-(len(grid) + max(DILATIONS)) // len(classes)) for grid in grids]
        is_step = torch.cat(
            [torch.arange(count * len(classes)) < len(grid) for count, grid in zip(bar_counts, grids, strict=True)]
        )
        features, mask = np.zeros((len(is_step), grids[0].shape[1]), np.float32), is_step[:, None].float()
        kept = (torch.rand(len(grids), features.shape[1]) >= FEATURE_DROPOUT).numpy() / np.float32(1 - FEATURE_DROPOUT)
        features[is_step.numpy()] = np.concatenate(
            [grid * row if self.training else grid for grid, row in zip(grids, kept, strict=True)]
        )
        membership = torch.eye(len(grids)).repeat_interleave(torch.tensor(bar_counts), 1)
        counts = (membership @ mask.view(-1, len(classes))).clamp(min=1)[..., None]

        def average_bars(rows: Tensor) -> Tensor:
            return (membership @ rows.reshape(sum(bar_counts), -1)).view(len(grids), len(classes), -1) / counts

        hidden = self.input(torch.from_numpy(features)).relu() * mask
        for index, (layer, dilation) in enumerate(zip(self.convolutions, DILATIONS, strict=True)):
            if index == POOLING_LAYER:
                bar = average_bars(hidden)
                bar = (self.bar(bar) + self.style(bar.mean(1, keepdim=True))).relu()
                hidden = hidden + (membership.T @ bar.flatten(1)).view_as(hidden) * mask
            taps = torch.cat([hidden.roll(dilation, 0), hidden, hidden.roll(-dilation, 0)], 1)
            hidden = hidden + layer(taps).relu() * mask
        log_probabilities = self.position(hidden).log_softmax(1)
        probabilities = average_bars(log_probabilities.exp() * mask)[:, np.arange(len(classes)), classes]
        evidence = (probabilities.mean(2) + 1e-6).log()
        return log_probabilities[is_step], EVIDENCE_WEIGHT * evidence + self.plausibility(average_bars(hidden).mean(1))


def compute_loss(network: BarNetwork, batch: Sequence[Example]) -> Tensor:
    """Return the cross-entropy of the steps' classes, plus that of choosing a grid whose reward is near the best."""
    step_features, grid_features, priors, classes, rewards = zip(*(grid for row in batch for grid in row), strict=True)
    log_probabilities, scores = network(step_features, len(priors[0]) // STEPS_PER_BEAT)
    step_loss = nn.functional.nll_loss(
        log_probabilities, torch.tensor(np.concatenate(classes)), ignore_index=IGNORE_INDEX
    )
    scores = scores + network.grid(torch.tensor(np.array(grid_features))) + torch.tensor(np.array(priors)).float()
    regrets = torch.tensor(rewards).view(-1, GRIDS_PER_EXAMPLE)
    regrets = regrets.amax(1, keepdim=True) - regrets
    grid_loss = -(scores.logsumexp(1).view_as(regrets).log_softmax(1) - 15 * regrets).logsumexp(1).mean()
    return step_loss + 0.5 * grid_loss


def build_examples(tracks: Iterable[Track], rng: Generator) -> list[Example]:
    return [example for track in tracks if (example := build_example(augment_track(track, rng), rng))]


def train_network(real: Sequence[Example], synthetic: Sequence[Example], step_count: int) -> dict[str, Array]:
    torch.manual_seed(0)
    rng, first = np.random.default_rng(0), real[0][0]
    network = BarNetwork(first.step_features.shape[1], len(first.grid_features))
    triple, duple = ([row for row in synthetic if len(row[0].prior) == count * STEPS_PER_BEAT] for count in (3, 4))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, step_count, pct_start=0.1)
    for step in range(step_count):
        sources = [real] * REAL_PER_BATCH + [duple] * (BATCH_SIZE - REAL_PER_BATCH)
        if step % TRIPLE_METER_INTERVAL == 0:
            sources = [triple] * BATCH_SIZE
        optimizer.zero_grad()
        compute_loss(network, [source[rng.integers(len(source))] for source in sources]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        scheduler.step()
    return {name: tensor.numpy().astype(np.float16) for name, tensor in network.state_dict().items()}


def build_synthetic_examples() -> list[Example]:
    rng = np.random.default_rng(1)
    return build_examples((compose_part(rng, is_melody=index % 5 > 1) for index in range(SYNTHETIC_COUNT)), rng)


def fit_weights(directory: Path) -> None:
    data = guitarbench.prepare("guitarset", TEST_DATA / "guitarset", directory / "data", audio="none")
    tracks = [data.track(name).corrected() for name in data.ids if name.startswith(TRAINING_PLAYERS)]
    real = build_examples(tracks * REAL_REPEAT_COUNT, np.random.default_rng(0))
    np.savez(WEIGHTS_PATH, **train_network(real, build_synthetic_examples(), STEP_COUNT))


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    with tempfile.TemporaryDirectory() as temp_directory:
        fit_weights(Path(temp_directory))
