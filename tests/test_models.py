"""The four published networks."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

import guitarbench as gb
from guitarbench.inference.torch_backend import TorchBackend
from guitarbench.labels.decoding import frames_to_notes
from guitarbench.labels.model_inputs import Example
from guitarbench.models import device
from guitarbench.models.conformer import Attention
from guitarbench.models.fretnet import FretNet
from guitarbench.models.layers import FastDropout, Packing, build_head
from guitarbench.models.noodlegp import NoodleGP
from guitarbench.models.resnet import ResNet
from guitarbench.models.tab_estimator import TabEstimator
from guitarbench.models.tabcnn import TabCNN
from guitarbench.runs.recipe_files import load_variants
from guitarbench.training.samplers import create_sampler
from guitarbench.training.store import TrackStore
from guitarbench.training.trainer import Trainer, backpropagate_batch
from tests.factories import TRACK_IDS, make_track

CPU = device.select_device("cpu", "float32")
TINY_NOODLE = {
    "pretrained": False,
    "width": 32,
    "heads": 2,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "feed_forward": 32,
}


def run_published_tabcnn(model, features):
    """The network as the paper describes it, on inputs zero-add_padding 9-frame window, with `model`'s weights."""
    x = functional.pad(features, (0, 0, 4, 4)).unfold(0, 9, 1).transpose(1, 2)[:, None]
    for convolution in model.convolutions[:5:2]:
        x = functional.relu(functional.conv2d(x, convolution.weight, convolution.bias))
    x = functional.max_pool2d(x, 2).permute(0, 2, 3, 1).flatten(1)
    return model.dense[4](functional.relu(model.dense[1](x))).view(-1, 6, 21)


def test_shared_convolutions_match_published_network(monkeypatch):
    torch.manual_seed(0)
    model, features = TabCNN(192).double().eval(), torch.randn(50, 192).double()
    for parameter in model.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    assert sum(parameter.numel() for parameter in model.parameters()) == 833_982
    expected = run_published_tabcnn(model, features)
    torch.testing.assert_close(
        model({"features": functional.pad(features, (0, 0, 4, 4))[None]})["frame_logits"][0], expected
    )

    monkeypatch.setattr(device, "MAX_CPU_FRAMES", 7)
    chunked = TorchBackend(model, CPU).predict_track(make_track("a"), features.numpy())["frame_tab"]
    np.testing.assert_array_equal(gb.to_classes(chunked), expected.argmax(-1))


def test_micro_batches_have_same_gradient_as_full_batch(monkeypatch):
    batch = {"features": torch.rand(5, 18, 32), "frame_class": torch.randint(21, (5, 10, 6))}
    batch["frame_class"][0, 3:] = -100
    model, gradients = TabCNN(32).eval(), []
    for frames in (1000, 40):
        monkeypatch.setattr(device, "MAX_CPU_FRAMES", frames)
        model.zero_grad()
        backpropagate_batch(model, batch, CPU)
        gradients.append([parameter.grad.clone() for parameter in model.parameters()])
    torch.testing.assert_close(*gradients)


def test_dropout_preserves_rate_and_mean():
    torch.manual_seed(0)
    dropped = FastDropout(0.25)(torch.ones(999, 201))
    assert ((dropped == 0).float().mean(), dropped.mean()) == pytest.approx((0.25, 1), abs=0.005)


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (lambda: TabEstimator(192), 1_806_236),
        (lambda: FretNet(6, 144), 4_850_286),
        # The published ResNets, less their classifier.
        (lambda: ResNet("resnet18", 3), 11_689_512 - 513_000),
        (lambda: ResNet("resnet34", 3), 21_797_672 - 513_000),
    ],
)
def test_parameter_counts(build, count):
    assert sum(parameter.numel() for parameter in build().parameters()) == count


def load_segments(small_dataset, model, ids=TRACK_IDS[:3]):
    examples = [Example(small_dataset.track(name), small_dataset.features(name)[:, 40:72]) for name in ids]
    sampler = create_sampler(TrackStore(examples, model, "standard", CPU.torch_device), model)
    return sampler.load_batch(sampler.plan_evaluation(10_000)[0])


def add_padding(batch, rows):
    """With more padding, which holds nonsense."""
    fills = {"features": 7.0, "frame_class": 3, "note_class": 3, "note_lines": 1e3}
    return {
        name: functional.pad(values, (0, 0) * (values.dim() - 2) + (0, rows), value=fills.get(name, 0))
        for name, values in batch.items()
    }


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mode": "f0"},
        {"encoder": "transformer"},
        {"convolutions": False},
        {"quantisation": "interpolation"},
        {"heads": 2, "layers": 2},
    ],
)
def test_tab_estimator_output_and_loss_ignore_padding(small_dataset, options):
    torch.manual_seed(0)
    model = TabEstimator(32, **options)
    batch = load_segments(small_dataset, model)
    for training in (True, False):
        for layer in model.train(training).modules():
            layer.training &= not isinstance(layer, torch.nn.Dropout)
        outputs = [(model(inputs), inputs) for inputs in (batch, add_padding(batch, 9))]
        torch.testing.assert_close(*(model.loss(*pair) for pair in outputs))
        for level in ("frame", "note"):
            torch.testing.assert_close(
                *(output[f"{level}_logits"][inputs[f"{level}_mask"]] for output, inputs in outputs), atol=1e-4, rtol=0
            )
    for index, name in enumerate(TRACK_IDS[:3]):
        alone = model(load_segments(small_dataset, model, [name]))
        for key in ("frame_logits", "note_logits"):
            torch.testing.assert_close(
                alone[key][0], outputs[0][0][key][index, : alone[key].shape[1]], atol=1e-4, rtol=0
            )


def test_tab_estimator_gradient_matches_finite_difference_and_stops_at_grid(small_dataset):
    torch.manual_seed(0)
    model = TabEstimator(32).double().eval()
    batch = {
        name: values.double() if values.is_floating_point() else values
        for name, values in load_segments(small_dataset, model).items()
    }
    model(batch)["note_logits"].sum().backward()
    bias = model.stack.blocks[0][1].bias
    assert bias.grad is None
    bias.data += 0.1
    model(batch)["frame_logits"].sum().backward()
    totals = []
    for step in (1e-7, -2e-7):
        bias.data[0] += step
        totals.append(model(batch)["frame_logits"].sum().item())
    assert bias.grad[0].item() == pytest.approx((totals[0] - totals[1]) / 2e-7, rel=1e-4)


def test_relative_attention_matches_transformer_xl():
    torch.manual_seed(0)
    attention, packing, rows = (
        Attention(2, relative=True),
        Packing(torch.ones(1, 7, dtype=torch.bool)),
        torch.randn(8, 64),
    )
    query, key, _ = attention.inputs(rows[:7]).view(7, 3, 2, 32).permute(1, 2, 0, 3)
    angles = (torch.arange(7)[:, None] - torch.arange(7))[..., None] * 10_000 ** (-torch.arange(0, 64, 2) / 64)
    distances = attention.position(torch.cat([angles.sin(), angles.cos()], 2)).view(7, 7, 2, 32)
    scores = (query + attention.content_bias) @ key.mT + torch.einsum(
        "hid,ijhd->hij", query + attention.position_bias, distances
    )
    torch.testing.assert_close(attention(rows, packing)[1][0], (scores / 32**0.5).softmax(2))


def test_sixteenth_is_overlap_weighted_mean_of_frames():
    weights = TabEstimator(8)._compute_grid_weights(torch.tensor([[0, 2.5, 5]]), torch.tensor([[True] * 4 + [False]]))
    torch.testing.assert_close(weights[0], torch.tensor([[0.4, 0.4, 0.2, 0, 0], [0, 0, 1 / 3, 2 / 3, 0]]))


def test_nearest_quantisation_matches_torch_interpolate():
    frames, lines = torch.randn(1, 23, 3), torch.linspace(0, 23, 9)[None]
    weights = TabEstimator(8, quantisation="nearest")._compute_grid_weights(lines, torch.ones(1, 23, dtype=torch.bool))
    torch.testing.assert_close(weights @ frames, functional.interpolate(frames.mT, 8).mT)


def test_f0_heads_are_linear_and_version_1_weights_still_load(small_dataset):
    model, stored = TabEstimator(32, mode="f0").eval(), TabEstimator(32, mode="f0").eval()
    assert [parameter.shape for parameter in model.note_head.parameters()] == [(44, 64), (44,)]
    stored.frame_head, stored.note_head = (build_head(64, 44).eval() for _ in range(2))
    model.load_state_dict(stored.state_dict())
    batch = load_segments(small_dataset, model)
    torch.testing.assert_close(model(batch), stored(batch), atol=0, rtol=0)


def test_noodlegp_output_does_not_depend_on_labels(small_dataset):
    torch.manual_seed(0)
    model = NoodleGP(32, **TINY_NOODLE).eval()
    batch = load_segments(small_dataset, model)
    random_labels = {
        name: torch.randint_like(values, 21) if "class" in name else values for name, values in batch.items()
    }
    torch.testing.assert_close(model(batch), model(random_labels), atol=0, rtol=0)
    torch.testing.assert_close(model(batch), device.run_forward(model, batch, CPU), atol=0, rtol=0)
    other = small_dataset.track(TRACK_IDS[0])
    predictions = [
        TorchBackend(model, CPU).predict_track(track, small_dataset.features(TRACK_IDS[0]))
        for track in (other, gb.Track("", other.duration, other.notes[:0], other.beats))
    ]
    np.testing.assert_equal(*predictions)


def test_noodlegp_trains_its_transformer_and_only_layer4(small_dataset):
    model = NoodleGP(32, **TINY_NOODLE)
    Trainer(model, load_variants("noodlegp", {})[0].recipe, CPU, 1)
    backpropagate_batch(model, load_segments(small_dataset, model), CPU)
    learning = {name for name, parameter in model.named_parameters() if parameter.grad is not None}
    assert learning == {name for name, _ in model.named_parameters() if "backbone" not in name or "layer4" in name}
    assert (model.backbone.bn1.num_batches_tracked, model.backbone.layer4[0].bn1.num_batches_tracked) == (0, 1)


@pytest.mark.parametrize(
    ("weighting", "expected"), [("none", (1, 1)), ("inverse", (1000, 1 / 21)), ("clamped", (600, 0.1))]
)
def test_class_weights(weighting, expected):
    model = NoodleGP(32, **TINY_NOODLE, class_weights=weighting)
    model.start(torch.tensor([1] * 20 + [20_980]))
    assert model.class_weights[[0, 20]].tolist() == pytest.approx(expected, rel=0.01)


def test_imagenet_weights_load_from_file():
    source = ResNet("resnet18", 3)
    save_file(source.state_dict() | {"fc.bias": torch.zeros(1)}, "resnet.safetensors")
    model = NoodleGP(32, **TINY_NOODLE | {"pretrained": "resnet.safetensors"})
    model.load_pretrained()
    torch.testing.assert_close(model.backbone.layer2.state_dict(), source.layer2.state_dict())
    with pytest.raises(gb.GuitarbenchError, match="not timm's resnet34"):
        ResNet("resnet34", 2).load_imagenet("resnet.safetensors")


def test_fretnet_windows_are_independent_and_deviations_are_learned():
    torch.manual_seed(0)
    model, features = FretNet(6, 16).eval(), torch.rand(2, 12, 6, 16)
    output_all = model({"features": features})
    torch.testing.assert_close(output_all["onset"][1, 2], model({"features": features[1:, 2:11]})["onset"][0, 0])

    classes = torch.tensor([[[3, 20, 20, 20, 20, 20]]])
    batch = {"frame_class": classes, "frame_onset": classes == 3, "frame_deviation": 0.4 * (classes == 3)}
    output = {name: torch.zeros_like(values[:1, :1]).requires_grad_() for name, values in output_all.items()}
    optimizer = torch.optim.Adam(output.values(), 0.2)
    for _ in range(150):
        optimizer.zero_grad()
        model.loss(output, batch).backward()
        optimizer.step()
    decoded = model.decode(output)
    assert decoded["frame_tab"].tolist() == decoded["frame_onset_tab"].tolist() == [[[3, -1, -1, -1, -1, -1]]]
    assert decoded["frame_pitch"][0, 0, 0].item() == pytest.approx(43.4, abs=0.01)


@pytest.mark.parametrize("network", [TabCNN, FretNet, TabEstimator, NoodleGP])
def test_network_outputs_follow_label_space(network):
    space = gb.LabelSpace(gb.Tuning((28, 33, 38, 43)), max_fret=24)
    model = network(32, **TINY_NOODLE if network is NoodleGP else {}, label_space=space)
    classes, mask = torch.randint(26, (2, 40, 4)), torch.ones(2, 40, dtype=torch.bool)
    batch = {"features": torch.rand(2, 40 + 2 * model.context, 32), "frame_class": classes, "frame_mask": mask}
    batch |= {"frame_onset": classes > 9, "frame_deviation": 0.0 * classes, "note_class": classes[:, :8]}
    output = model(batch := batch | {"note_mask": mask[:, :8], "note_lines": 5 * torch.arange(9.0).expand(2, 9)})
    assert output["frame_logits"].shape == (2, 40, 4, 26)
    assert model.loss(output, batch).isfinite()
    output["frame_logits"] = functional.one_hot(classes, 26).float()
    assert torch.equal(model.decode(output)["frame_tab"], classes.where(classes < 25, -1))


def test_onsets_start_notes():
    tab, onsets = np.array([[5, -1, 3, 3, 3, 3, 7, -1], [-1, 3, 3, -1, 3, -1, -1, -1]])[..., None]
    notes = frames_to_notes(tab, onsets)
    np.testing.assert_allclose(np.c_[notes.onset, notes.offset] * 22050 / 512, [[1, 4], [4, 6]])
    assert frames_to_notes(tab).fret.tolist() == [5, 3, 7]
