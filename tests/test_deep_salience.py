import numpy as np
import pytest
import torch
from torch import nn

import guitarbench as gb
from guitarbench.features.registry import FEATURES
from guitarbench.models.deep_salience import DeepSalience


def test_layers_are_as_published():
    model = DeepSalience(6, 360)
    assert all(isinstance(block[0], nn.BatchNorm2d) for block in model.blocks)
    layers = [(block[1].out_channels, *block[1].kernel_size) for block in model.blocks]
    assert layers == [(128, 5, 5), (64, 5, 5), (64, 3, 3), (64, 3, 3), (8, 70, 3), (1, 1, 1)]
    assert model({"features": torch.rand(1, 2, 6, 360)})["frame_logits"].shape == (1, 2, 360)


def test_targets_are_blurred_contours_and_peaks_become_pitches():
    model, classes = DeepSalience(6, 360), torch.tensor([[[0, 20, 20, 20, 20, 5]]])
    targets = model.compute_targets({"frame_class": classes, "frame_deviation": torch.tensor([0, 0, 0, 0, 0, 0.6])})
    # E2 is 16 semitones above C1, and A4 is 45.
    assert (targets[0, 0] == 1).nonzero()[:, 0].tolist() == [16 * 5, 45 * 5 + 3]
    assert targets[0, 0, 78:83].tolist() == pytest.approx(np.exp(-0.5 * np.arange(-2, 3) ** 2))
    for peak_height, expected_pitches in ((0.31, [40, 70]), (0.29, [])):
        roll = model.decode({"frame_logits": (peak_height * targets).logit(1e-6)})["frame_f0"]
        assert (40 + roll[0, 0].nonzero()[:, 0]).tolist() == expected_pitches


def test_network_learns_pitches_from_its_features():
    torch.manual_seed(0)
    frets = np.array([0, 5, 9])
    notes = gb.Notes(np.arange(3.0), np.arange(3.0) + 1, [2, 2, 2], frets)
    features = FEATURES["salience_hcqt"].transform_signal(gb.synthesize(notes, 3))[[15, 58, 101], None]
    classes = torch.full((3, 1, 6), 20).index_copy(2, torch.tensor([2]), torch.tensor(frets)[:, None, None])
    batch = {"features": torch.from_numpy(features), "frame_class": classes, "frame_deviation": torch.zeros(3, 1, 6)}
    model = DeepSalience(6, 360)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        model.loss(output := model(batch), batch).backward()
        optimizer.step()
    assert (40 + model.decode(output)["frame_f0"].nonzero()[:, 2]).tolist() == [50, 55, 59]
