"""The harmonic model: its features, its tracker, and the audio that is rendered for it."""

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file

import guitarbench as gb
from guitarbench.features import partials
from guitarbench.features.registry import FEATURES, compute_features
from guitarbench.features.streaming import iter_feature_blocks
from guitarbench.features.waveform import measure_peak_and_duration
from guitarbench.formats.wav import Recording
from guitarbench.inference.torch_backend import TorchBackend
from guitarbench.labels.note_tracking import track_notes
from guitarbench.models.device import select_device
from guitarbench.models.harmonic import Harmonic
from guitarbench.models.harmonic2 import Harmonic2
from guitarbench.runs.recipe_files import load_variants
from guitarbench.runs.run import StoredRun
from guitarbench.synthesis.interference import draw_hum, draw_noise, draw_voice
from guitarbench.training import loop, store
from guitarbench.training.augment import augment_batch
from tests.factories import TRACK_IDS, make_track, sort_by_string, write_release

SMALL_RECIPE = {
    "options.width": 32,
    "batch_size": 2,
    "run_length": 32,
    "render": 1,
    "render_every": 1,
    "options.fingering_steps": 1,
}


def test_a_pitch_shift_moves_spectra_and_fits_together():
    features = torch.zeros(20, 1, partials.SIZE)
    features[..., [100, partials.BIN_COUNT + 100, partials.SPECTRA_SIZE + 54]] = 1
    shifted = augment_batch(
        {"features": features, "frame_class": torch.full((20, 1, 6), 9)}, "partials", {"semitones": 3}
    )
    shift = shifted["frame_class"][:, 0, :1] - 9
    assert shift.any()
    expected = features.nonzero()[:, 2].view(20, 3) + shift * torch.tensor([3, 3, 1])
    assert torch.equal(shifted["features"].nonzero()[:, 2].view(20, 3), expected)


@pytest.mark.parametrize("name", FEATURES)
def test_streamed_features_equal_batch_features(name, monkeypatch):
    monkeypatch.setattr("guitarbench.features.streaming.MIN_CHUNK_FRAMES", 128)
    monkeypatch.setattr("guitarbench.features.streaming.CHUNK_TO_MARGIN_RATIO", 0)
    track = make_track("a")
    samples = gb.synthesize(track.notes, max(track.duration, 3 + FEATURES[name].margin_frames / 40)).repeat(2)[
        :-1, None
    ]

    def read():
        return (Recording(block, 44100) for block in np.array_split(samples, 7))

    expected, blocks = (
        compute_features(Recording(samples, 44100), name),
        list(iter_feature_blocks(read, name, measure_peak_and_duration(read())[0])),
    )
    assert len(blocks) > 1
    np.testing.assert_allclose(np.concatenate(blocks), expected, atol=2e-3 * expected.max())


@pytest.mark.parametrize(("model_class", "feature"), [(Harmonic, "partials"), (Harmonic2, "linear_partials")])
def test_windowed_inference_equals_one_pass(monkeypatch, model_class, feature):
    torch.manual_seed(0)
    (size,) = FEATURES[feature].shape
    model, features = model_class(size, width=8).eval(), torch.rand(701, size)
    monkeypatch.setattr(model, "join", lambda pieces: {"all": np.concatenate([piece["strings"] for piece in pieces])})
    monkeypatch.setattr("guitarbench.inference.backend.MIN_CHUNK_TO_REACH_RATIO", 1)
    backend = TorchBackend(model, select_device("cpu", "float32"))
    actual = backend.predict_track(make_track("a"), features.numpy())["all"]
    expected = model.decode(model({"features": features[None]}))["strings"][0].detach()
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def make_outputs(*notes, length=60):
    """(first frame, frames, pitch, {string: probability}) as the network would give them."""
    activation, onset, strings = np.zeros((length, 44)), np.zeros((length, 44)), np.full((length, 44, 6), -30.0)
    for first, count, pitch, probabilities in notes:
        activation[first : first + count, pitch - 40], onset[first, pitch - 40] = 1, 1
        strings[first : first + count, pitch - 40, list(probabilities)] = np.log(list(probabilities.values()))
    return activation, onset, strings


def test_tracker_assigns_distinct_strings_and_splits_at_onsets():
    notes = track_notes(
        [make_outputs((5, 30, 60, {4: 0.1, 3: 0.9}), (5, 30, 62, {4: 0.4, 3: 0.6}), (20, 15, 62, {4: 0.9}))]
    )
    assert [*zip(notes.string, notes.fret, strict=True)] == [(3, 5), (4, 3), (4, 3)]
    assert notes.onset * 22050 / 512 == pytest.approx([4.5, 4.5, 19.5])


def test_tracker_is_independent_of_chunk_boundaries():
    stream = make_outputs(
        *((index, 90, 45 + index % 7, {0: 0.5, 1: 0.5}) for index in range(0, 11_900, 101)), length=12_000
    )
    expected = track_notes([stream])
    assert len(expected) == 118
    assert np.array_equal(
        sort_by_string(track_notes(zip(*(np.array_split(values, 37) for values in stream), strict=True))),
        sort_by_string(expected),
    )


def test_rendered_parts_come_from_the_training_players_alone(release, tmp_path):
    del release["audio_mono-mic"][f"{TRACK_IDS[3]}_mic.wav"], release["audio_mono-mic"][f"{TRACK_IDS[1]}_mic.wav"]
    data = gb.prepare("guitarset", write_release(tmp_path / "source", release))
    gb.train_baseline("harmonic", data=data, folds="00", steps=1, out="run", overrides=SMALL_RECIPE)
    plan = StoredRun.read("run").folds["00"]
    assert plan.rendered == TRACK_IDS[2:]
    assert plan.seen == [f"guitarset/{name}" for name in TRACK_IDS[2:]]


def test_a_resumed_run_that_streams_from_disk_equals_a_plain_one(small_dataset, monkeypatch):
    def train(out):
        gb.train_baseline(
            "harmonic", data=small_dataset, folds="00", steps=6, out=out, overrides=SMALL_RECIPE | {"batch_size": 24}
        )
        return load_file(f"{out}/fold-00/weights.safetensors")

    def stop(*arguments):
        save(*arguments)
        if arguments[1].global_step == 4:
            raise KeyboardInterrupt

    plain, save = train("plain"), loop.save_checkpoint
    for name in ("MAX_BUFFERED_HOST_BYTES", "MAX_HOST_BYTES"):
        monkeypatch.setattr(store, name, 1)
    for name, value in {
        "STEPS_PER_REPORT": 2,
        "MIN_CHECKPOINT_INTERVAL_SECONDS": 0,
        "MAX_CHECKPOINT_TIME_FRACTION": 1e9,
    }.items():
        monkeypatch.setattr(loop, name, value)
    monkeypatch.setattr(loop, "save_checkpoint", stop)
    with pytest.raises(KeyboardInterrupt):
        train("stopped")
    assert all(torch.equal(plain[name], values) for name, values in train("stopped").items())


def test_bundled_weights_match_recipe_and_exclude_player_01():
    run = StoredRun.read("harmonic")
    assert run.recipe == load_variants("harmonic-final", {"name": "harmonic", "samples": "samples"})[0].recipe
    assert run.get_path("01", "weights.safetensors").stat().st_size < 10_000_000
    assert {name[:12] for name in run.folds["01"].seen} == {f"guitarset/0{player}" for player in (0, 2, 3, 4, 5)}


def transcribe_waveform(waveform):
    soundfile.write("take.wav", 0.8 * waveform / np.abs(waveform).max(), 22050)
    return gb.transcribe("take.wav", format="csv")[0].track.notes


@pytest.mark.parametrize("name", ["BEND", "VIBRATO", "PALM_MUTE", "DEAD", "HARMONIC"])
def test_bundled_model_names_the_technique(name):
    flag, onset = gb.Technique[name], 0.3 + 0.8 * np.arange(8)
    notes = gb.Notes(onset, onset + 0.7, [2, 3, 3, 4] * 2, [7, 7, 5, 7, 5, 12, 7, 5], technique=[0, flag] * 4)
    actual = transcribe_waveform(gb.synthesize(notes, 7, guitar="electric", roughness=0.4, seed=2))
    is_named = (np.abs(onset[:, None] - actual.onset[actual.has(flag)]) < 0.05).any(1)
    assert is_named[1::2].sum() >= 2
    assert not is_named[::2].any()


def test_bundled_model_marks_the_origin_of_a_slide():
    onset = 0.3 + np.add.outer(np.arange(4), [0, 0.25]).ravel()
    notes = gb.Notes(onset, onset + [0.25, 0.5] * 4, [3] * 8, [5, 9] * 4, technique=[gb.Technique.SLIDE, 0] * 4)
    actual = transcribe_waveform(gb.synthesize(notes, 4.5, guitar="electric", roughness=0.4, seed=2))
    origins = actual[actual.has(gb.Technique.SLIDE)]
    assert len(origins) >= 2
    assert set(origins.get_sounding_pitches(gb.Tuning()).tolist()) == {60}


@pytest.mark.parametrize("draw_sound", [draw_voice, draw_hum, draw_noise])
def test_bundled_model_finds_no_notes_without_a_guitar(draw_sound):
    for seed in range(3):
        assert len(transcribe_waveform(draw_sound(np.random.default_rng(seed), 4 * 22050))) == 0
