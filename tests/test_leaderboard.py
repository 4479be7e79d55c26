"""Entries, submitting, verifying and citing."""

import json
import lzma
import re
import shutil
from pathlib import Path

import pytest

import guitarbench as gb
from guitarbench.formats.entry import ENTRIES_DIRECTORY, find_entry
from tests.conftest import ROOT
from tests.factories import write_noisy_predictions, write_official_dataset

DECLARED = {"paper": "none", "code": "none", "extra_data": "none", "given_tempo": False}


def submit_predictions(name, data, **options):
    return gb.submit(write_noisy_predictions(name, data, **options), name=name, **DECLARED)


def write_seeds(name, data, **options):
    directories = [
        write_noisy_predictions(f"{name}/{seed}", data, model=name, seed=seed, **options) for seed in range(2)
    ]
    for seed, directory in enumerate(directories):
        record = json.loads((directory / "record.json").read_text())
        (directory / "record.json").write_text(json.dumps(record | {"seed": seed}))
    return directories


def write_pitches(name, data):
    """Write the reference's pitches, without strings."""
    writer = gb.PredictionWriter(name, model=name, data=data, audio_source="mic")
    for track in map(data.track, data.ids):
        rows = zip(track.notes.onset, track.notes.offset, track.notes.get_sounding_pitches(track.tuning), strict=True)
        lines = ["onset,offset,pitch", *(",".join(map(str, row)) for row in rows)]
        (writer.folder / f"{track.id}.csv").write_text("\n".join(lines))
    return writer.folder


def read_table_rows(text, heading):
    """Map the first cell of each row of a Markdown table to its other cells."""
    table = text.partition(f"#### {heading}\n\n")[2].partition("\n\n")[0]
    return {cells[0]: cells[1:] for line in table.splitlines()[2:] if (cells := line[2:-2].split(" | "))}


def test_published_figures_are_those_of_the_papers():
    tabcnn = find_entry("tabcnn-2019")
    assert (tabcnn.mean["frame_tab_f1"], tabcnn.mean["frame_tdr"], tabcnn.protocol) == (0.748, 0.899, "tabcnn")
    assert find_entry("tab-estimator-2022").given_tempo
    tart = find_entry("tart-2026-guitarset")
    assert (tart.mean, "differing protocols" in tart.caveat) == ({"onset_tab_f1": 0.56, "onset_pitch_f1": 0.874}, True)
    assert all(entry.source and entry.mean for entry in gb.leaderboard().entries if entry.kind == "reported")


def test_the_shipped_entries_verify(shared):
    entries = [entry for entry in gb.leaderboard().entries if entry.kind == "verified"]
    gb.prepare("idmt", shared / "idmt", audio="none")
    assert gb.verify() == [entry.id for entry in entries]
    assert len(entries) >= 6
    assert {len(entry.conditions) for entry in entries} == {5}
    assert "25 ms early" in gb.leaderboard().text()


def test_verify_rescores_entries_in_the_shipped_directory(official_dataset, monkeypatch):
    shipped_directory = Path(
        shutil.copytree(
            ROOT / ENTRIES_DIRECTORY, "shipped", ignore=shutil.ignore_patterns("*-" + "[0-9a-f]" * 8 + ".*")
        )
    )
    monkeypatch.setattr("guitarbench.formats.entry.get_resource_directory", lambda name: shipped_directory)
    path = gb.submit(write_noisy_predictions("a", official_dataset), name="a", out=shipped_directory, **DECLARED)
    assert gb.verify(data=official_dataset) == [path.stem]
    other_path = submit_predictions("b", official_dataset, error_rate=0.5)
    other_path.with_suffix(".tar.xz").replace(path.with_suffix(".tar.xz"))
    other_path.unlink()
    with pytest.raises(gb.GuitarbenchError, match=f"{path.name} does not verify: frame_tab_p is"):
        gb.verify(data=official_dataset)


def test_entries_are_ranked_verified_compared_and_cited(official_dataset, cli):
    version = gb.leaderboard().version
    assert "submit --baselines" in gb.leaderboard().text()
    paths = [
        submit_predictions(name, official_dataset, error_rate=wrong, seed=seed)
        for name, wrong, seed in (("a", 0.1, 1), ("b", 0.1, 2), ("c", 0.5, 3))
    ]
    board = gb.leaderboard()
    assert board.version != version
    verified, _, reported = board.text().partition("\nReported\n")
    assert dict(re.findall(r"(?m)^([abc]) +(\d) ", verified)[:3]) == {"a": "1", "b": "1", "c": "3"}
    assert "rank " not in reported
    assert sorted(gb.verify(data=official_dataset)) == [path.stem for path in paths]
    assert gb.submit("a", name="a", **DECLARED) == paths[0]

    direct, by_id = gb.compare("a", "c")[0], gb.compare(paths[0].stem, "c")[0]
    assert direct.differences == by_id.differences
    assert f"@misc{{{paths[0].stem}," in gb.cite(paths[0].stem)
    bibtex = gb.cite(board=True)
    assert board.version in bibtex
    cited_keys = set(re.findall(r"\\cite\{(.*?)\}", board.text("latex")))
    assert cited_keys >= {"wiggins2019tabcnn", "branger-noodlegp", *(path.stem for path in paths)}
    assert cited_keys <= set(re.findall(r"(?m)^@\w+\{(.*),", bibtex))
    assert all("choice of tracks only" in board.text(format) for format in ("table", "markdown", "latex", "html"))
    assert re.search(
        r"d \(unsubmitted\) +\*?\d", cli("leaderboard", "--with", write_noisy_predictions("d", official_dataset)).stdout
    )


def test_a_changed_figure_fails_verification(official_dataset, cli):
    path = submit_predictions("a", official_dataset)
    entry = json.loads(path.read_text())
    entry["mean"]["frame_tab_f1"] += 0.001
    path.write_text(json.dumps(entry))
    assert "frame_tab_f1 is" in cli("verify", "--data", official_dataset.folder, ok=False).stderr


def test_a_declaration_cannot_be_edited_away(official_dataset):
    path = gb.submit(
        write_noisy_predictions("a", official_dataset, also_seen=["egdb/1"]),
        name="a",
        **DECLARED | {"extra_data": "EGDB"},
    )
    version = gb.leaderboard().version
    path.write_text(path.read_text().replace("EGDB", ""))
    assert gb.leaderboard().version != version
    with pytest.raises(gb.GuitarbenchError, match="has seen egdb"):
        gb.verify(data=official_dataset)


def test_one_fold_of_everything_hides_no_leaked_player(official_dataset):
    folds = (
        gb.Fold(str(index), tuple(official_dataset.ids[1 - index :: 2]), (), tuple(official_dataset.ids[index::2]))
        for index in range(2)
    )
    with pytest.raises(gb.GuitarbenchError, match="leaked"):
        gb.submit(
            write_noisy_predictions("a", official_dataset, split=gb.Split("mine", tuple(folds))),
            split="all",
            ask=fail_on_prompt,
        )


def fail_on_prompt(key, question):
    raise AssertionError(f"asked for {key} before refusing")


@pytest.mark.parametrize("reason", ["partial", "synthetic", "leaked", "undeclared"])
def test_what_cannot_be_submitted_is_refused_before_any_question(official_dataset, tmp_path, reason):
    data = (
        write_official_dataset(tmp_path / "data", ids=list("abcdefg"), synthetic=True)
        if reason == "synthetic"
        else official_dataset
    )
    leak = {"also_seen": [official_dataset.ids[0]], "allow_leak": True} if reason == "leaked" else {}
    directory = write_noisy_predictions("a", data, **leak)
    if reason in ("partial", "undeclared"):
        (directory / ("record.json" if reason == "undeclared" else f"{official_dataset.ids[0]}.csv")).unlink()
    with pytest.raises(gb.GuitarbenchError, match=f"because it is (on )?{reason}"):
        gb.submit(directory, data=data, ask=fail_on_prompt)
    assert not Path(ENTRIES_DIRECTORY).exists()


def test_every_declaration_is_needed_and_must_fit_the_record(official_dataset, cli):
    directory = write_noisy_predictions("a", official_dataset, also_seen=["egdb/1"])
    assert "--paper, --code, --extra-data, --given-tempo" in cli("submit", directory, "--name", "a", ok=False).stderr
    with pytest.raises(gb.GuitarbenchError, match="has seen egdb"):
        gb.submit(directory, name="a", **DECLARED)


def test_a_name_stays_text(official_dataset):
    gb.submit(write_noisy_predictions("a", official_dataset), name="<script>_50% {x", **DECLARED)
    board = gb.leaderboard()
    assert "<script>" not in board.text("html") + re.sub("`.*`", "", board.text("markdown"))
    assert r"\_50\% \{x" in board.text("latex")
    assert (bibtex := gb.cite(board=True)).count("{") == bibtex.count("}")


def test_one_command_trains_and_submits_baselines(official_dataset, small_dataset):
    with pytest.raises(gb.GuitarbenchError, match="missing labels or audio for 354 tracks"):
        gb.submit_baselines(data=small_dataset)
    paths = gb.submit_baselines(
        ["tabcnn", "tab-estimator"], data=official_dataset, steps=1, overrides={"batch_size": 1}
    )
    entries = [json.loads(path.read_text()) for path in paths]
    assert [entry["given_tempo"] for entry in entries] == [False, True]
    shutil.rmtree("runs")
    assert len(gb.verify(data=official_dataset)) == 2


def test_a_result_cites_just_what_is_behind_it(small_dataset):
    directory = write_noisy_predictions("a", small_dataset)
    text = gb.cite(directory, protocol="fretnet")
    assert re.findall(r"(?m)^@\w+\{(.*),", text) == ["guitarbench", "xi2018guitarset", "cwitkowitz2023fretnet"]
    assert str(gb.score(directory, protocol="fretnet").signature) in text
    Path("a.json").write_text(gb.format_results(gb.score(directory, protocol="fretnet"), "json"))
    assert gb.cite("a.json") == text
    assert f"version: {gb.__version__}" in (ROOT / "CITATION.cff").read_text().replace('"', "")


def test_entry_stores_and_verifies_every_seed_and_condition(official_dataset, cli):
    settings = {"tuning_correction": True, "weights_provenance": False, "checkpoint": "/private/path"}
    original = write_seeds("original", official_dataset, settings=settings)
    degraded = write_seeds(
        "phone", official_dataset, settings=settings, error_rate=0.5, audio_source="mic+phone-v1-seed0"
    )
    for directory in degraded:
        record = directory / "record.json"
        record.write_text(record.read_text().replace('"phone"', '"original"'))
    for directories, reason in [(degraded, "only degraded audio"), (original + degraded[:1], "seeds or models")]:
        with pytest.raises(gb.GuitarbenchError, match=reason):
            gb.submit(directories, ask=fail_on_prompt)
    path = gb.submit(degraded + original, name="a", note="Trained briefly.", **DECLARED)
    entry, [clean_result, phone_result] = find_entry(path.stem), gb.score_systems(original + degraded)
    assert (entry.seeds, entry.mean, entry.seed_std) == (2, clean_result.mean, clean_result.seed_std)
    assert entry.conditions["phone-v1-seed0"].mean == phone_result.mean
    assert entry.settings == {"tuning_correction": True, "weights_provenance": False}
    assert b"/private/path" not in lzma.decompress(path.with_suffix(".tar.xz").read_bytes())
    assert gb.compare(path.stem, *original, *degraded, samples=100)[0].differences["frame_tab_f1"].difference == 0
    expected = [
        f"{item.mean['frame_tab_f1']:.3f} ± {item.seed_std['frame_tab_f1']:.3f}"
        for item in (clean_result, phone_result)
    ]
    text = gb.leaderboard().text("markdown").partition("### toy")[2]
    assert read_table_rows(text, "Robustness")["a"] == expected
    assert "Trained briefly." in text
    assert re.search(r"system +original +phone\n", cli("score", *original, *degraded).stdout)
    assert "as the mean of 2 seeds" in cli("cite", *original, *degraded).stdout

    shutil.rmtree("original"), shutil.rmtree("phone")
    assert gb.verify(data=official_dataset) == [path.stem]
    fields = json.loads(path.read_text())
    phone = fields["conditions"]["phone-v1-seed0"]
    for changes, expected in [
        ({"conditions": {"phone-v1-seed0": phone | {"mean": fields["mean"]}}}, "under phone"),
        ({"conditions": {"room-v1-seed0": phone}}, "its conditions are phone"),
        ({"seeds": 5}, "seeds is 2"),
        ({"seed_std": {"frame_tab_f1": 0}}, "seeds' deviation"),
        ({"settings": {}}, "settings is"),
    ]:
        path.write_text(json.dumps(fields | changes))
        with pytest.raises(gb.GuitarbenchError, match=expected):
            gb.verify(data=official_dataset)


def test_entry_stores_every_model(official_dataset):
    for index, fold in enumerate(["00", "01"]):
        options = {"split": "all", "also_seen": ["egdb/1"], "model_fold": fold}
        write_noisy_predictions(f"models/{fold}", official_dataset, model="a", seed=index, **options)
    path = gb.submit("models", name="a", **DECLARED | {"extra_data": "EGDB"})
    assert gb.verify(data=official_dataset) == [path.stem]
    assert "2 models for a" in gb.leaderboard().text()


def test_each_entry_is_ranked_in_the_tasks_that_it_attempts(official_dataset):
    gb.submit(write_pitches("pitches", official_dataset), name="pitches", **DECLARED)
    assert re.search(r"frame tab F1( +n/a){4}", gb.format_results(gb.score("pitches")))
    submit_predictions("tablature", official_dataset)
    submit_predictions("strings", official_dataset, audio_source="reference-notes")
    assert len(gb.verify(data=official_dataset)) == 3
    _, transcription, fingering = gb.leaderboard().text("markdown").split("### toy")
    assert list(read_table_rows(transcription, "Tablature")) == ["tablature"]
    ranks = {name: cells[0] for name, cells in read_table_rows(transcription, "Pitch").items()}
    assert ranks == {"pitches": "1", "tablature": "2"}
    assert list(read_table_rows(fingering, "Fingering")) == ["strings"]
    assert not read_table_rows(fingering, "Pitch")


def test_verify_skips_entries_without_their_dataset_and_fails_if_none_is_left(official_dataset, read_log):
    path = submit_predictions("a", official_dataset)
    with pytest.raises(gb.GuitarbenchError, match=r"need the labels of .*toy"):
        gb.verify()
    assert gb.verify(data=official_dataset) == [path.stem]
    assert "need the labels of idmt, and were not verified" in read_log()


def test_strings_for_unrecorded_pitches_are_undeclared(official_dataset):
    (write_pitches("pitches", official_dataset) / "record.json").unlink()
    gb.assign_strings("pitches", out="strings")
    with pytest.raises(gb.GuitarbenchError, match=r"no record\.json states"):
        gb.submit("strings", data=official_dataset, ask=fail_on_prompt)


def test_several_systems_are_not_one_entry(official_dataset):
    with pytest.raises(gb.GuitarbenchError, match="from 2 systems: a, b"):
        gb.submit([write_noisy_predictions(name, official_dataset) for name in "ab"], ask=fail_on_prompt)
