"""Static shapes, graphs, compilation and groups of folds. They use CUDA if it is available, and else an emulator."""

import copy
import logging
import random
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file
from torch import nn

import guitarbench as gb
from guitarbench.features.registry import FEATURES
from guitarbench.labels.model_inputs import Example
from guitarbench.models.device import Device, select_device
from guitarbench.models.registry import build_model
from guitarbench.music.composer import STYLES, compose_track
from guitarbench.runs.recipe_files import load_variants
from guitarbench.training import compilation, data, executors, graphs, job, loop, samplers, scheduler, store, trainer
from guitarbench.training.optimizers import Muon, Optimizers
from guitarbench.training.validation import Validator
from tests.graph_emulator import EmulatedGraph

HAS_CUDA = torch.cuda.is_available()
CPU = select_device("cpu", "float32")
# A GPU sums in an order that varies from run to run.
TOLERANCE = {"rtol": 5e-3, "atol": 5e-4} if HAS_CUDA else {"rtol": 0, "atol": 0}
SMALL_NOODLEGP = {
    "pretrained": False,
    "width": 16,
    "heads": 2,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "feed_forward": 16,
}
RECIPES = {
    "tabcnn": {"batch_size": 6, "halve_every": "2 steps"},
    "tab-estimator": {"batch_size": 2},
    "tab-estimator-f0": {"batch_size": 2, "options.encoder": "transformer", "options.quantisation": "nearest"},
    "fretnet": {"batch_size": 2, "run_length": 3},
    "noodlegp": {"batch_size": 2} | {f"options.{key}": value for key, value in SMALL_NOODLEGP.items()},
    "harmonic": {
        "batch_size": 2,
        "run_length": 4,
        "options.width": 32,
        "options.fingering_steps": 1,
        "augment.noise_db": 30,
    },
}
USER_MODEL = """
import torch
from torch import nn
import guitarbench as gb

class Net(gb.Model):
    context = 1

    def __init__(self, bins):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(bins, 8, 3), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Conv1d(8, 126, 1))

    def fit_priors(self, tracks):
        self.layers[1].num_batches_tracked.fill_(sum(int(track.id[:2]) for track in tracks))

    def forward(self, batch):
        return {"frame_logits": self.layers(batch["features"].mT).mT.unflatten(2, (6, 21))}
"""


@pytest.fixture
def device(monkeypatch):
    """A device with static shapes and graphs, which `train_folds` selects too."""
    if HAS_CUDA:
        return select_device("cuda", "float32")
    emulated = replace(CPU, static_shapes=True, use_graphs=True)
    monkeypatch.setattr(graphs, "capture_graph", EmulatedGraph)
    monkeypatch.setattr(import_module("torch.optim.adadelta"), "_get_capturable_supported_devices", lambda **_: ["cpu"])
    monkeypatch.setattr(job, "select_device", lambda *args: emulated)
    return emulated


@pytest.fixture(autouse=True)
def use_small_shapes(monkeypatch):
    monkeypatch.setattr(samplers, "SLOT_MULTIPLE", 128)
    monkeypatch.setattr(samplers, "EVALUATION_RUN_LENGTH", 16)


@cache
def create_track(seed):
    """Two segments of 30 to 45 frames."""
    track = compose_track(f"0{seed}_BN1-129-Eb_comp", STYLES[0], bars=8, seed=seed)
    scale = (1.4 + 0.2 * seed) / track.duration
    notes = replace(track.notes, onset=track.notes.onset * scale, offset=track.notes.offset * scale)
    beats = replace(track.beats, time=track.beats.time * scale)
    return replace(track, notes=notes, beats=beats, duration=track.duration * scale, contours=None)


def create_example(seed, shape):
    frame_count = len(gb.frame_times(create_track(seed).duration))
    return Example(create_track(seed), np.random.default_rng(seed).random((frame_count, *shape), np.float32))


def create_trainer(name, device, model=None, **overrides):
    """Return a trainer of the recipe `name` on three small tracks, and its sampler."""
    recipe = load_variants(name, {"steps": 6} | RECIPES[name] | overrides)[0].recipe
    shape = FEATURES[recipe.features].shape
    shape = shape if name == "harmonic" else (*shape[:-1], 16)
    torch.manual_seed(0)
    model = (
        model(*shape) if model else build_model(recipe.model, shape, recipe.options, label_space=recipe.label_space)
    ).to(device.torch_device)
    tracks = store.TrackStore(
        [create_example(seed, shape) for seed in range(3)], model, "standard", device.torch_device
    )
    sampler = samplers.create_sampler(tracks, model, run_length=recipe.run_length, static_shapes=device.static_shapes)
    return trainer.Trainer(model, recipe, device, 3), sampler


def run_steps(instance, sampler, *, validates=False):
    """Run six steps on a side stream. Return their losses, the validation scores and the weights."""
    results, validator = [], Validator(instance.model, sampler, instance.device)

    def iter_steps(use_graphs):
        torch.manual_seed(1)
        for seed in (0, 1):
            for plan in sampler.plan_epoch(instance.recipe.batch_size, seed)[:3]:
                instance.run_step(sampler, plan)
                results.append(instance.pop_mean_loss())
            if validates:
                validator.enqueue_batches(instance.graphs)
                results.append(validator.pop_scores())
            yield

    for error in scheduler.interleave_jobs([iter_steps], instance.device.torch_device, 1).values():
        raise error
    return results, instance.model.state_dict()


def assert_same_training(actual, expected):
    # On a GPU, Adam amplifies the rounding errors of gradients near zero, so only the losses are compared.
    torch.testing.assert_close(*((actual[0], expected[0]) if HAS_CUDA else (actual, expected)), **TOLERANCE)


@pytest.mark.parametrize("name", RECIPES)
def test_graphs_reproduce_eager_losses_scores_and_weights(device, name):
    instance, sampler = create_trainer(name, device)
    actual = run_steps(instance, sampler, validates=True)
    captured_functions = {key[0] for key, graph in instance.graphs._graphs.items() if graph}
    assert captured_functions == {"update_weights", "_accumulate_batch"}
    eager_device = replace(device, use_graphs=False)
    assert_same_training(actual, run_steps(*create_trainer(name, eager_device), validates=True))


def test_static_padding_changes_no_loss_gradient_or_batch_statistic():
    results = []
    for static_shapes in (False, True):
        instance, sampler = create_trainer("tab-estimator", replace(CPU, static_shapes=static_shapes))
        for layer in instance.model.modules():
            layer.training = not isinstance(layer, nn.Dropout)
        batch = sampler.load_batch(sampler.plan_epoch(3, 0)[0])
        loss = trainer.backpropagate_batch(instance.model, batch, CPU)
        results.append(
            (loss, [parameter.grad for parameter in instance.model.parameters()], instance.model.state_dict())
        )
    assert len(batch["frame_slots"]) > batch["frame_mask"].sum() + 10
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", ["adadelta", "adam", "adamw", "muon", "radam"])
def test_capturable_optimizer_matches_torch_across_a_checkpoint(device, name):
    recipe = load_variants("tabcnn", {"optimizer": name, "learning_rate": 0.01, "weight_decay": 0.1})[0].recipe
    model, weights = nn.Linear(32, 32).to(device.torch_device), []
    for variant in (replace(device, static_shapes=False), device):
        torch.manual_seed(0)
        optimizers = Optimizers(clone := copy.deepcopy(model), recipe, variant)
        for step in range(10):
            if step == 7 and variant.static_shapes:
                state, optimizers = optimizers.get_state(), Optimizers(clone, recipe, variant)
                optimizers.load_state(state)
            for parameter in clone.parameters():
                parameter.grad = torch.randn_like(parameter)
            optimizers.set_learning_rate(0.01 / (1 + step))
            optimizers.apply_gradients()
        weights.append(clone.state_dict())
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-6)


def test_muon_matches_torch_within_its_bfloat16_rounding():
    shapes, changes = [(32, 96), (64, 32), (32, 96)], []
    for optimizer_class in (Muon, torch.optim.Muon):
        torch.manual_seed(0)
        parameters = [nn.Parameter(torch.full(shape, 0.1)) for shape in shapes]
        optimizer = optimizer_class(parameters, lr=0.01, weight_decay=0.5, adjust_lr_fn="match_rms_adamw")
        for _ in range(3):
            for parameter in parameters:
                parameter.grad = torch.randn_like(parameter)
            optimizer.step()
        changes.append(torch.cat([parameter.detach().flatten() - 0.1 for parameter in parameters]))
    assert (changes[0] - changes[1]).norm() < 0.03 * changes[1].norm()


def test_next_excerpts_are_rendered_while_a_gpu_trains(monkeypatch):
    """A meta device stands in for the GPU."""
    rendered_seeds, recipe = [], load_variants("harmonic", {"steps": 4, "render_every": 2, "batch_size": 1})[0].recipe

    def render_examples(seed):
        rendered_seeds.append(seed)
        yield seed

    monkeypatch.setattr(data, "Renderer", lambda *_: MagicMock(examples=render_examples))
    monkeypatch.setattr(data.FoldData, "create_store", lambda self, examples: list(examples))
    monkeypatch.setattr(data.FoldData, "_create_sampler", lambda self, store, indices: store)
    run = MagicMock(recipe=recipe, folds={"a": MagicMock(train=[], validation=[])})
    fold_data = data.FoldData(run, "a", [None], MagicMock(), Device(torch.device("meta"), bfloat16=False), None)
    first = fold_data.get_training_sampler(0)
    fold_data._prefetched[1].result()
    assert len(rendered_seeds) == 2
    later = [fold_data.get_training_sampler(epoch) for epoch in (1, 2, 3)]
    assert [first, *later] == [rendered_seeds[:1]] * 2 + [rendered_seeds[1:]] * 2
    assert not fold_data._prefetched


def read_value(model):
    return model.scale.item()


def copy_from_host(model):
    return torch.tensor([2.0], device=model.scale.device)


def count_calls(model):
    model.call_count += 1
    return model.call_count


def draw_on_host(model):
    return random.random()


def invalidate_capture(model):
    torch.cuda.current_stream().query()
    return 1


def draw_from_own_generator(model):
    return model.generator.random()


def count_calls_in_array(model):
    model.call_counts[0] += 1
    return float(model.call_counts[0])


def replace_weight_data(model):
    model.scale.data = model.scale.data.clamp(max=0.9)
    return 1


HOST_EFFECTS = [count_calls, count_calls_in_array, draw_on_host, draw_from_own_generator, replace_weight_data]


@pytest.mark.parametrize("get_factor", [read_value, copy_from_host, invalidate_capture, *HOST_EFFECTS])
def test_uncapturable_model_runs_eagerly_with_one_notice(device, caplog, get_factor):
    if get_factor is invalidate_capture and not HAS_CUDA:
        pytest.skip("needs CUDA")

    class Net(gb.Model):
        def __init__(self, bins):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(bins, 126), nn.Dropout(0.5), nn.Unflatten(-1, (6, 21)))
            self.scale, self.call_count = nn.Parameter(torch.ones(())), 0
            self.generator, self.call_counts = np.random.default_rng(0), np.zeros(1)
            random.seed(0)

        def forward(self, batch):
            return {"frame_logits": self.layers(batch["features"]) * self.scale * get_factor(self)}

    actual = run_steps(*create_trainer("tabcnn", device, Net))
    assert caplog.text.count("Net cannot be captured as a CUDA graph, so it runs eagerly") == 1
    assert_same_training(actual, run_steps(*create_trainer("tabcnn", replace(device, use_graphs=False), Net)))


def test_invalidated_capture_resets_allocator_and_generator(monkeypatch):
    cuda, end_allocation = MagicMock(), MagicMock()
    cuda.CUDAGraph().capture_end.side_effect = [RuntimeError("previous error during capture"), None]
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", end_allocation, raising=False)
    with pytest.raises(RuntimeError, match="previous error"):
        graphs.capture_graph(lambda: None, (0, 7))
    end_allocation.assert_called_once_with(cuda.current_device(), (0, 7))
    cuda.set_sync_debug_mode.assert_called_with(cuda.get_sync_debug_mode())
    assert cuda.CUDAGraph().capture_end.call_count == 2


@pytest.mark.parametrize(("value", "expected"), [("0", True), ("1", False)])
def test_environment_variable_disables_graphs_and_static_shapes(monkeypatch, value, expected):
    monkeypatch.setenv("GUITARBENCH_EAGER", value)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    assert (select_device().static_shapes, select_device().use_graphs) == (expected, expected)


def use_backend(monkeypatch, backend):
    torch._dynamo.reset()
    compilation._compile_forward.cache_clear()
    compile_function = torch.compile
    monkeypatch.setattr(torch, "compile", lambda *args, **options: compile_function(*args, backend=backend, **options))


@pytest.mark.parametrize("name", ["tab-estimator", "fretnet"])
def test_one_compilation_serves_all_folds_and_batch_sizes(monkeypatch, name):
    compiled_graphs = []
    use_backend(monkeypatch, lambda graph, inputs: compiled_graphs.append(graph) or graph)
    for batch_size in (2, 5):
        instance, sampler = create_trainer(name, replace(CPU, static_shapes=True), steps=compilation.MIN_COMPILED_STEPS)
        instance.run_step(sampler, sampler.plan_epoch(batch_size, 0)[0])
        assert instance.is_compiled
    assert len(compiled_graphs) == 1


def test_failed_compilation_falls_back_before_any_state_changes(device, monkeypatch, caplog):
    def compile_graph(graph, inputs):
        def run_then_fail(*args):
            graph(*args)
            raise RuntimeError("no C compiler")

        return run_then_fail

    use_backend(monkeypatch, compile_graph)
    actual = run_steps(*create_trainer("fretnet", device, steps=compilation.MIN_COMPILED_STEPS))
    assert caplog.text.count("could not be compiled, so it runs uncompiled (RuntimeError: no C compiler)") == 1
    assert_same_training(actual, run_steps(*create_trainer("fretnet", device, steps=6)))


@pytest.mark.parametrize("name", ["tabcnn", "tab-estimator"])
@pytest.mark.parametrize("max_bytes", [1, 1 << 30], ids=["disk", "resident"])
def test_shared_store_gives_a_fold_the_batches_of_its_own_store(monkeypatch, name, max_bytes):
    model, examples = build_model(name, (16,), {}), [create_example(seed, (16,)) for seed in range(4)]
    own_store = store.TrackStore(examples[::2], model, "standard", CPU.torch_device)
    monkeypatch.setattr(store, "MAX_BUFFERED_HOST_BYTES", 1000)
    monkeypatch.setattr(store, "MAX_HOST_BYTES", max_bytes)
    shared_store = store.TrackStore(examples, model, "standard", CPU.torch_device)
    assert shared_store.features.is_resident == (max_bytes > 1)
    results = []
    for tracks, indices in ((own_store, [0, 1]), (shared_store, [0, 2])):
        sampler = samplers.create_sampler(tracks, model, indices, run_length=50, static_shapes=True)
        plans = sampler.plan_epoch(2, 0) + sampler.plan_evaluation(100)
        results.append(([sampler.load_batch(plan) for plan in plans], sampler.count_classes(21)))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_model_selects_labels_columns_and_storage_precision():
    class Net(gb.Model):
        training_columns, feature_dtype = 5, torch.float16

        def compute_labels(self, track, n_frames):
            return {"frame_number": 1 + np.arange(n_frames)[:, None]}

    example = create_example(0, (16,))
    sampler = samplers.create_sampler(store.TrackStore([example], Net(), "standard", CPU.torch_device), Net())
    batch, frame_count = sampler.load_batch(*sampler.plan_evaluation(1000)), len(example.features)
    expected = example.features[:, :5].astype(np.float16).astype(np.float32)
    np.testing.assert_array_equal(batch["features"].flatten(0, 1)[:frame_count], expected, strict=True)
    assert batch["frame_number"].flatten()[: frame_count + 1].tolist() == [*range(1, frame_count + 1), 0]


@pytest.fixture
def train_group(device, tmp_path, monkeypatch):
    """Return a function that trains three folds, `max_active` at once, and returns their weights."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GUITARBENCH_HOME", str(tmp_path / "home"))
    Path("source").mkdir()
    for track, features in (create_example(seed, (128,)) for seed in range(3)):
        np.savez(Path("source", track.id), features=features, frame_tab=gb.track_tensors(track)["frame_tab"])
    dataset = gb.prepare("features", "source", tmp_path / "data")
    Path("net.py").write_text(USER_MODEL)
    Path("net.toml").write_text(
        'model = "net.py:Net"\nsteps = 12\nbatch_size = 4\nrun_length = 4\nprecision = "float32"\naugment.gain_db = 3'
    )

    def train_folds(out, max_active):
        monkeypatch.setattr(executors.Executor, "_plan_workers", lambda *args: (["auto"], max_active))
        run = gb.train_baseline("net.toml", data=dataset, out=out)
        return [load_file(path) for path in sorted(run.folder.glob("*/weights.safetensors"))]

    return train_folds


def test_grouped_folds_equal_separate_folds_and_share_one_store(train_group, monkeypatch):
    expected, stores, turns = train_group("separate", 1), [], []
    run_step = trainer.Trainer.run_step
    monkeypatch.setattr(data, "TrackStore", lambda *args: stores.append(store.TrackStore(*args)) or stores[-1])
    monkeypatch.setattr(trainer.Trainer, "run_step", lambda *args: turns.append(args[0].global_step) or run_step(*args))
    torch.testing.assert_close(train_group("grouped", 3), expected, **TOLERANCE)
    assert (len(expected), len(stores), turns[:6]) == (3, 1, [0, 0, 0, 1, 1, 1])
    player_sums_seen_by_priors = [weights["layers.1.num_batches_tracked"] for weights in expected]
    assert player_sums_seen_by_priors == [1 + 2, 0 + 2, 0 + 1]


def raise_once(monkeypatch, error, call_index):
    """Raise `error` in place of one call of `run_step`. Return the list of each call's step."""
    run_step, steps = trainer.Trainer.run_step, []

    def run_or_raise(self, *args):
        steps.append(self.global_step)
        if len(steps) == call_index + 1:
            raise error
        run_step(self, *args)

    monkeypatch.setattr(trainer.Trainer, "run_step", run_or_raise)
    return steps


def test_interrupted_group_resumes_every_fold(train_group, monkeypatch):
    expected, steps = train_group("whole", 3), raise_once(monkeypatch, KeyboardInterrupt, 19)
    for name, value in (("STEPS_PER_REPORT", 5), ("MIN_CHECKPOINT_INTERVAL_SECONDS", 0)):
        monkeypatch.setattr(loop, name, value)
    with pytest.raises(KeyboardInterrupt):
        train_group("resumed", 3)
    torch.testing.assert_close(train_group("resumed", 3), expected, **TOLERANCE)
    assert steps[20:23] == [5, 5, 5]


@pytest.mark.parametrize("error", [gb.GuitarbenchError("The loss became nan."), ZeroDivisionError("user code")])
def test_failed_fold_does_not_stop_the_others(train_group, monkeypatch, error):
    raise_once(monkeypatch, error, 7)
    with pytest.raises(type(error), match=r"run, fold 01: The loss became nan|user code"):
        train_group("run", 3)
    assert sorted(path.parent.name for path in Path("run").glob("*/finished.json")) == ["fold-00", "fold-02"]


def test_out_of_memory_runs_fewer_folds_at_once_with_the_same_result(train_group, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "guitarbench")
    expected, steps = train_group("whole", 3), raise_once(monkeypatch, torch.OutOfMemoryError("CUDA out of memory"), 5)
    torch.testing.assert_close(train_group("limited", 3), expected, **TOLERANCE)
    assert "the folds now run 2 at a time" in caplog.text
    assert steps[-12:] == list(range(12))


def test_out_of_memory_in_prediction_restarts_the_fold(train_group, monkeypatch):
    run_forward, errors = job.TorchBackend.run_forward, [torch.OutOfMemoryError("CUDA out of memory")]

    def run_or_raise(*args):
        if errors:
            raise errors.pop()
        return run_forward(*args)

    monkeypatch.setattr(job.TorchBackend, "run_forward", run_or_raise)
    train_group("run", 3)
    assert (errors, len(list(Path("run").glob("*/finished.json")))) == ([], 3)


def test_fold_locked_by_another_process_does_not_block_the_group(train_group, monkeypatch):
    train_group("run", 3)
    for path in Path("run").glob("*/finished.json"):
        path.unlink()
    lock, finished_counts = FileLock("run/fold-00/.lock"), []
    lock.acquire()

    def release_lock(seconds):
        finished_counts.append(len(list(Path("run").glob("*/finished.json"))))
        lock.release()

    monkeypatch.setattr(scheduler, "sleep", release_lock)
    train_group("run", 3)
    assert finished_counts == [2]
