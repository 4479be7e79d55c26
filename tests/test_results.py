"""Breakdowns, seeds, comparisons, tables, and scoring in memory."""

import csv
import io
import json
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch

import guitarbench as gb
from tests.factories import TRACK_IDS


def write_system(data, out, keep, *, model="model", seed=None, **options):
    """Write predictions that keep the fraction `keep` of the reference notes."""
    writer = gb.PredictionWriter(out, model=model, data=data, seed=seed, **options)
    random = np.random.default_rng(zlib.crc32(out.encode()))
    for fold in writer.split.folds:
        for name in fold.test:
            notes = data.track(name, details=False).corrected().notes
            writer.write(name, fold.name, notes=notes[random.random(len(notes)) < keep])
    return out


def test_breakdown_equals_score_of_each_subset(small_dataset):
    result = gb.score(write_system(small_dataset, "a", 0.7), by="player,mode,style,string,polyphony,track")
    assert result.by["player"] == result.folds
    assert (list(result.by["mode"]), list(result.by["style"]), list(result.by["track"])) == (
        ["comp", "solo"],
        ["BN", "Rock"],
        TRACK_IDS,
    )

    reference = np.vstack([gb.track_tensors(track)["frame_tab"] for track in small_dataset])
    estimates = (
        replace(track, notes=gb.Notes(*np.loadtxt(f"a/{track.id}.csv", delimiter=",", skiprows=1).T))
        for track in small_dataset
    )
    estimate = np.vstack([gb.track_tensors(track)["frame_tab"] for track in estimates])
    assert result.by["string"]["3"]["frame_tab_r"] == pytest.approx(
        (estimate == reference)[reference[:, 3] >= 0, 3].mean()
    )
    assert "frame_pitch_r" not in result.by["string"]["3"]
    single = gb.score_arrays(estimate, reference, mask=(reference >= 0).sum(1) == 1)
    assert {name: result.by["polyphony"]["1"][name] for name in single} == pytest.approx(single)


def test_seeds_are_merged_with_seed_std(small_dataset):
    directories = [write_system(small_dataset, f"s{seed}", 0.7, seed=seed) for seed in range(3)]
    other = write_system(small_dataset, "other", 0.7, seed=3, settings={"steps": 5})
    merged, separate = gb.score_systems([*directories, other])
    seed_scores = [gb.score(directory).mean["frame_tab_f1"] for directory in directories]
    assert merged.mean["frame_tab_f1"] == pytest.approx(np.mean(seed_scores))
    assert merged.seed_std["frame_tab_f1"] == pytest.approx(np.std(seed_scores, ddof=1))
    assert separate.seed_std is None
    assert f"({np.std(seed_scores, ddof=1):.3f})" in gb.format_results([merged, separate], "latex")
    [pair] = gb.compare(*directories, other)
    assert pair.differences["frame_tab_f1"].baseline == merged.mean["frame_tab_f1"]
    assert gb.score_systems([*directories, other], seeds=True)[0].to_dict()["seeds"] == 4


def test_single_fold_has_interval_instead_of_std(real_guitarset):
    result = gb.score(write_system(real_guitarset, "a", 0.7), split="all", by="track")
    low, high = result.interval["onset_tab_r"]
    assert result.std["onset_tab_r"] is None
    assert low < result.mean["onset_tab_r"] < high
    # Notes were dropped independently, so the binomial interval is the expected answer.
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(0.7 * 0.3 / 56845), rel=0.2)


def test_compare_distinguishes_gain_from_noise(real_guitarset, cli):
    directories = [
        write_system(real_guitarset, name, keep, model=name) for name, keep in (("a", 0.7), ("b", 0.7), ("c", 0.72))
    ]
    results = [gb.score(directory) for directory in directories]
    noise, gain, same = (pair.differences["onset_tab_r"] for pair in gb.compare(*results, results[0]))
    assert (noise.within_noise, gain.within_noise, same.p_value) == (True, False, 1)
    assert noise.low < 0 < noise.high
    assert 0 < gain.low < 0.02 < gain.high
    assert gb.compare(results[0], results[2])[0].differences["onset_tab_r"] == gain
    assert gb.compare(results[0], results[2], seed=1)[0].differences["onset_tab_r"] != gain
    assert "within noise" in cli("compare", "a", "b", "--metrics", "onset_tab_r").stdout


def test_compare_rejects_incompatible_results_and_prints_other_differences(small_dataset, real_guitarset, cli):
    first = gb.score(write_system(small_dataset, "a", 0.7))
    incompatible = {
        "protocol": gb.score("a", protocol="fretnet"),
        "split": gb.score("a", split="all"),
        "tracks": gb.score(write_system(small_dataset, "b", 0.7, folds="00")),
        "labels": gb.score(write_system(real_guitarset, "c", 0.7, split=gb.make_split("players", small_dataset))),
    }
    for name, other in incompatible.items():
        with pytest.raises(gb.GuitarbenchError, match=f"differ in .*{name} "):
            gb.compare(first, other)
    printed = cli("compare", "a", write_system(small_dataset, "d", 0.9, audio_source="hex")).stdout
    assert "They differ in audio (mic(assumed) against hex)" in printed
    assert "intervals are too narrow" in printed


def test_every_format_contains_score_and_escapes_names(small_dataset, cli):
    name = "=a_b|<i>&[x]%"
    directories = write_system(small_dataset, "a", 0.7, model=name), write_system(small_dataset, "b", 0.9)
    result = gb.score("a")
    printed = {
        format: cli("score", *directories, "--format", format).stdout for format in ("table", "markdown", "latex")
    }
    for format, escaped in zip(
        printed, (name, r"=a_b\|&lt;i&gt;&amp;\[x\]%", r"=a\_b\textbar{}\textless{}i"), strict=True
    ):
        assert escaped in printed[format]
        assert f"{result.mean['frame_tab_f1']:.3f}" in printed[format]
        assert str(result.signature) in printed[format]
    row = next(csv.DictReader(io.StringIO(cli("score", *directories, "--format", "csv").stdout)))
    assert (row["system"], float(row["frame_tdr"])) == (f"'{name}", result.mean["frame_tdr"])
    single = json.loads(cli("score", "a", "--json").stdout)
    assert single["signature"] == str(result.signature)
    assert single["mean"] == {name: result.mean[name] for name in single["mean"]}
    assert single["std"].items() > result.std.items()
    assert cli("score", "a", "--protocol", "all").stdout.split()[1:5] == [
        "standard",
        "tabcnn",
        "tab-estimator",
        "fretnet",
    ]


@pytest.mark.parametrize("protocol", ["standard", "fretnet"])
def test_accumulator_sums_tensor_batches(small_dataset, protocol):
    items = list(gb.TorchDataset(small_dataset, features=None))
    accumulator = gb.Accumulator(protocol=protocol)
    for batch_items in (items[:4], items[4:]):
        batch = gb.collate(batch_items)
        estimate = torch.where(batch["frame_mask"][..., None], batch["frame_tab"], 7)
        estimate[:, 50:150] = -1
        logits = torch.from_numpy(gb.one_hot(estimate.numpy())).to(torch.bfloat16).requires_grad_()
        accumulator.update(logits, batch["frame_tab"], mask=batch["frame_mask"])
    sounding = [(item["frame_tab"] >= 0).numpy() for item in items]
    missed, total = np.array([(cells[50:150].sum(), cells.sum()) for cells in sounding]).T
    recall = 1 - (missed.sum() / total.sum() if protocol == "standard" else (missed / total).mean())
    scores = accumulator.compute()
    assert (scores["frame_tab_p"], scores["frame_tab_r"]) == pytest.approx((1, recall))


@pytest.mark.parametrize(
    ("encode", "silence"),
    [
        (gb.to_classes, "last"),
        (lambda tab: np.where(tab < 0, 22, tab), "last"),
        (lambda tab: tab + 1, "first"),
        (lambda tab: np.eye(21)[tab + 1], "first"),
    ],
)
def test_silence_is_never_scored_as_a_fret(small_dataset, encode, silence):
    reference = gb.track_tensors(small_dataset.track(TRACK_IDS[0]))["frame_tab"]
    estimate = np.roll(reference, 5, 0)
    with pytest.raises(gb.GuitarbenchError, match=f"silence='{silence}'"):
        gb.score_arrays(encode(estimate), encode(reference))
    expected = gb.score_arrays(estimate, reference)
    assert gb.score_arrays(encode(estimate), encode(reference), silence=silence) == expected
    assert gb.score_arrays(encode(estimate), reference, silence=silence) == expected
    with pytest.raises(gb.GuitarbenchError, match=f"silence='{silence}'"):
        gb.score_arrays(encode(estimate), reference)
    for padding_value in (0,) if encode(reference).ndim == 3 else (-1, -100):
        padded = [
            np.concatenate([side, np.full_like(side, padding_value)]) for side in (encode(estimate), encode(reference))
        ]
        assert gb.score_arrays(*padded, silence=silence) == expected
        with pytest.raises(gb.GuitarbenchError, match="class for silence"):
            gb.score_arrays(*padded)


def test_open_chords_are_not_misread_as_classes():
    chord = np.tile([0, 2, 2, 0, 0, 0], (200, 1))
    assert gb.score_arrays(chord, chord)["frame_tab_f1"] == 1


def test_arrays_of_different_lengths_are_refused():
    with pytest.raises(gb.GuitarbenchError, match="same rows"):
        gb.score_arrays(np.zeros((4, 6)), np.zeros((5, 6)))
