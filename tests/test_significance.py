"""Intervals and p-values with several training seeds."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import guitarbench as gb
from guitarbench.reports.scores import build_intervals_table
from guitarbench.scoring.metrics import TrackStatistics
from guitarbench.scoring.protocols import get_protocol
from guitarbench.scoring.signature import Signature
from guitarbench.scoring.significance import rank_results
from tests.factories import write_noisy_predictions

METRIC = "frame_tab_f1"
TRACK_COUNT = 30
ITEM_COUNT = 100_000
FORMATS = ["table", "markdown", "latex", "csv", "json"]


def build_result(scores, system="a"):
    """Build a one-fold result from F1 by seed, or by seed and track."""
    scores = np.broadcast_to(np.reshape(scores, (len(scores), -1)), (len(scores), TRACK_COUNT))
    statistics = [
        TrackStatistics(
            [
                {"frame": [{"tab_matches": f1 * ITEM_COUNT, "tab_reference": ITEM_COUNT, "tab_estimate": ITEM_COUNT}]}
                for f1 in row
            ],
            get_protocol("standard"),
        )
        for row in scores
    ]
    signature = Signature("standard-v1", "toy", "0", "mic", "all", "30/30", "none")
    return gb.Result(system, signature, {}, {"all": list(map(str, range(TRACK_COUNT)))}, statistics)


def compute_difference(baseline_scores, other_scores):
    return gb.compare(build_result(baseline_scores), build_result(other_scores), samples=400)[0].differences[METRIC]


def test_seed_variance_makes_small_difference_insignificant():
    difference = compute_difference([0.784, 0.781, 0.781], [0.796, 0.788, 0.775])
    assert difference.p_value == pytest.approx(0.55, abs=0.01)
    assert difference.within_noise
    assert (difference.low, difference.high) == pytest.approx((-0.0212, 0.0299), abs=2e-4)


@pytest.mark.parametrize("other_scores", [[0.85], [0.851, 0.849], [0.855, 0.85, 0.846]])
def test_large_gain_is_significant(other_scores):
    difference = compute_difference([0.784, 0.781, 0.781], other_scores)
    assert not difference.within_noise
    assert 0 < difference.low < difference.difference < difference.high


def test_one_seed_against_several_uses_pooled_t_test():
    expected = stats.ttest_ind([0.79], [0.796, 0.788, 0.77]).pvalue
    assert compute_difference([0.79], [0.796, 0.788, 0.77]).p_value == pytest.approx(expected)


def simulate_scores(generator, seed_count, seed_std, track_std):
    """Draw scores by seed and track, with effects of the seed, of the track on this system, and of both."""
    track_effects = generator.normal(0, track_std, TRACK_COUNT)
    residuals = generator.normal(0, track_std / 2, (seed_count, TRACK_COUNT))
    return 0.7 + generator.normal(0, seed_std, (seed_count, 1)) + track_effects + residuals


@pytest.mark.parametrize("seed_counts", [(2, 2), (3, 3), (5, 5), (2, 5), (1, 3)])
def test_false_positive_rate_is_bounded_and_p_value_is_at_least_welchs(seed_counts):
    generator, false_positives = np.random.default_rng(0), []
    for _ in range(100):
        scores = [simulate_scores(generator, count, seed_std=0.01, track_std=0.01) for count in seed_counts]
        difference = compute_difference(*scores)
        false_positives.append(not difference.within_noise)
        assert difference.within_noise == (difference.low <= 0 <= difference.high)
        if min(seed_counts) > 1:
            welch = stats.ttest_ind(scores[1].mean(1), scores[0].mean(1), equal_var=False)
            low, high = welch.confidence_interval()
            assert difference.p_value >= welch.pvalue - 1e-9
            assert difference.low <= low + 1e-9 < high - 1e-9 <= difference.high
    assert np.mean(false_positives) <= 0.08


def test_track_variance_counts_when_seeds_agree():
    scores = 0.703 + np.resize([0.05, -0.05], TRACK_COUNT) + np.array([[0], [1e-5], [2e-5]])
    assert compute_difference([0.7, 0.70001, 0.70002], scores).p_value > 0.5


def test_score_interval_and_rank_include_seed_variance():
    scores = [0.796, 0.788, 0.775]
    result = build_result(scores)
    expected = tuple(stats.ttest_1samp(scores, 0).confidence_interval())
    assert result.interval[METRIC] == pytest.approx(expected)
    assert replace(result, models=["00", "01", "02"]).compute_intervals()[METRIC] == pytest.approx(expected)
    assert build_result([0.2, 0.9]).interval[METRIC] == (0, 1)
    assert rank_results([build_result([0.782]), result], METRIC) == [1, 1]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_states_what_intervals_cover(format):
    single, several = build_result([0.7]), build_result([0.7, 0.8], "b")
    for results, expected in [
        ((single, single), "choice of tracks only"),
        ((single, several), "a has one seed"),
        ((several, several), "variance between the 2 seeds of b"),
    ]:
        assert expected in gb.format_contrasts(gb.compare(*results, samples=100), format)
    single_text, several_text = (gb.format_results(result, format) for result in (single, several))
    if format == "json":
        assert [json.loads(text)["interval_covers"] for text in (single_text, several_text)] == [
            ["tracks"],
            ["tracks", "seeds"],
        ]
    else:
        assert (",tracks\n" if format == "csv" else "choice of tracks only") in single_text
        assert (",tracks seeds\n" if format == "csv" else "and the variance between seeds") in several_text
    assert "choice of tracks only" in build_intervals_table([single]).to_text()


def test_seed_directories_are_grouped_when_compared_with_a_result(official_dataset):
    directories = [
        write_noisy_predictions(f"seed{seed}", official_dataset, model="model", seed=seed) for seed in range(2)
    ]
    for seed, directory in enumerate(directories):
        record = json.loads((directory / "record.json").read_text())
        (directory / "record.json").write_text(json.dumps(record | {"seed": seed}))
    [contrast] = gb.compare(gb.score(directories[0]), *directories, samples=100)
    assert contrast.other.seeds == 2


@pytest.mark.parametrize(("option", "value"), [("--samples", 10**9), ("--samples", 99), ("--seed", -1)])
def test_out_of_range_option_is_refused_before_reading_predictions(cli, option, value):
    message = cli("compare", "missing-a", "missing-b", option, value, ok=False).stderr
    assert f"{option} must be" in message
    assert f"got {value}" in message
