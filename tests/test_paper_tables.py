"""One table of many systems: bold, deviations, corrected marks, and `score --json` files as input."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import guitarbench as gb
from guitarbench.scoring.significance import adjust_p_values, compute_pairwise_p_values, rank_results
from tests.factories import write_noisy_predictions
from tests.test_leaderboard import DECLARED, write_seeds
from tests.test_significance import METRIC, TRACK_COUNT, build_result


def test_holm_correction_matches_a_worked_example():
    actual = adjust_p_values({"a": 0.01, "b": 0.04, "c": 0.03, "d": 0.005, "e": 0.6})
    assert actual == pytest.approx({"d": 0.025, "a": 0.04, "c": 0.09, "b": 0.09, "e": 0.6})
    assert adjust_p_values({"a": 0.6, "b": 0.7}) == {"a": 1, "b": 1}


def test_marks_and_ranks_are_corrected_for_the_number_of_tests():
    noise = np.resize([0.05, -0.05], (1, TRACK_COUNT))
    baseline, better = build_result([0.7], "baseline"), build_result(0.7205 + noise, "better")
    copies = [build_result([0.7], f"copy{index}") for index in range(5)]
    assert 0.01 < compute_pairwise_p_values([baseline, better], [METRIC])[0, 1, METRIC] < 0.05
    assert "0.72" in re.search(r"(\S+)†", gb.format_contrasts(gb.compare(baseline, better), metrics=METRIC))[1]
    contrasts = gb.compare(baseline, better, *copies)
    text = gb.format_contrasts(contrasts, metrics=METRIC)
    assert not re.search(r"\d†", text)
    assert "6 tests" in text
    differences = json.loads(gb.format_contrasts(contrasts, "json", metrics=METRIC))["comparisons"][0]["differences"]
    assert differences[METRIC]["holm_p_value"] == pytest.approx(6 * differences[METRIC]["p_value"])
    assert differences["frame_tab_p"]["holm_p_value"] is None
    assert rank_results([baseline, better], METRIC) == [2, 1]
    assert rank_results([baseline, better, *copies], METRIC) == [1] * 7


def test_too_few_samples_for_any_significance_are_reported():
    contrasts = gb.compare(build_result([0.2]), build_result([0.9], "b"), samples=100)
    assert "none can be significant" in gb.format_contrasts(contrasts, metrics="all")
    assert "none can be significant" not in gb.format_contrasts(contrasts, metrics=METRIC)


def test_table_has_the_best_in_bold_and_deviations_over_seeds():
    results = [build_result([0.5], "a"), build_result([0.79, 0.80, 0.81], "b"), build_result([0.501], "c")]
    contrasts = gb.compare(*results, samples=1000)
    assert "| b | **0.800† ± 0.010** |" in gb.format_contrasts(contrasts, "markdown", metrics=METRIC)
    latex = gb.format_contrasts(contrasts, "latex", metrics=METRIC)
    assert re.findall(r"(?m)^\\(\w+)rule", latex) == ["top", "mid", "bottom"]
    assert re.findall(r"\\textbf\{(.*)\}", latex) == [r"0.800$^\dagger$ $\pm$ 0.010"]


def test_json_files_give_the_table_of_their_directories_without_the_dataset(official_dataset, cli):
    systems = {
        "a": write_seeds("a", official_dataset),
        "b": [write_noisy_predictions("b", official_dataset, error_rate=0.5)],
    }
    for name, directories in systems.items():
        Path(f"{name}.json").write_text(cli("score", *directories, "--json", "--protocol", "all").stdout)
    for command in (["compare"], ["leaderboard", "--with"]):
        expected = cli(*command, *systems["a"], *systems["b"], "--format", "latex").stdout
        assert cli(*command, "a.json", "b.json", "--format", "latex", "--data", "missing").stdout == expected
        assert expected.count(r"\begin{tabular}") == 1
        assert "2 seeds for a" in expected
    [contrast] = gb.compare("a.json", "b", protocol="tabcnn", samples=100)
    assert contrast.baseline.mean == gb.score_systems(systems["a"], protocol="tabcnn")[0].mean
    assert [contrast.other.system for contrast in gb.compare("a.json", "./a.json", samples=100)] == ["a (./a.json)"]


def test_invalid_json_file_is_refused_with_its_name(official_dataset):
    content = json.loads(gb.format_results(gb.score(write_noisy_predictions("a", official_dataset)), "json"))
    for invalid, expected in [
        (content | {"counts": None}, "no counts"),
        (content | {"mean": {METRIC: 0.99}}, "contradicts its counts"),
        (content | {"signature": "x"}, "not a signature"),
        ({"results": []}, "no result"),
        ({"model": "a"}, "not from `score`"),
        ([], ""),
    ]:
        Path("a.json").write_text(json.dumps(invalid))
        with pytest.raises(gb.GuitarbenchError, match=rf"a\.json.*{expected}"):
            gb.compare("a.json", "a")


def test_unsubmitted_results_are_tested_against_entries_only_if_comparable(official_dataset):
    gb.submit(write_noisy_predictions("entry", official_dataset, error_rate=0.1), name="entry", **DECLARED)
    write_noisy_predictions("worse", official_dataset, error_rate=0.5)
    write_noisy_predictions(
        "leaked", official_dataset, error_rate=0, also_seen=official_dataset.ids[:1], allow_leak=True
    )
    text = gb.leaderboard(["worse", "leaked"]).text("markdown", metrics=METRIC)
    cells = dict(re.findall(r"(?m)^\| (\w+).*? \| (.*) \|$", text))
    assert (cells["entry"][:2], cells["worse"][-1], cells["leaked"]) == ("**", "†", "1.000")
    assert "leaked (unsubmitted): Not comparable: it is leaked" in text


def test_unsubmitted_results_are_scored_under_the_papers_protocols(small_dataset):
    text = gb.leaderboard(write_noisy_predictions("a", small_dataset)).text()
    block = re.search(r"protocol: tabcnn.*\na \(unsubmitted\) +(\S+).*\n\[As reported.*\nTabCNN +0\.748", text)
    assert block[1] == f"{gb.score('a', protocol='tabcnn').mean[METRIC]:.3f}"
