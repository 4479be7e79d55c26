"""Error counts, figures, and the report in a real browser."""

import os
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

import guitarbench as gb
from guitarbench.datasets.manifest import Manifest
from guitarbench.datasets.writer import open_writer
from guitarbench.labels.rolls import tab_to_pitches
from guitarbench.predictions.prediction import Prediction
from guitarbench.reports.analysis import TrackRows
from guitarbench.scoring.error_counts import count_errors
from tests.factories import OPEN_PITCHES, write_noisy_predictions, write_official_dataset
from tests.test_leaderboard import write_pitches, write_seeds
from tests.test_models import TINY_NOODLE

SPECIAL_NAMES = ["<script>alert(1)</script>".replace("/", ""), "=1+1", "50%_$x$&"]
TABS = arrays(np.int8, (6, 5), elements=st.sampled_from([-1, -1, 0, 2, 5, 12]))


def count_tab_errors(reference, predicted):
    sides = (tab_to_pitches(np.array(tab, np.int8), gb.Tuning()) for tab in (reference, predicted))
    return count_errors(*sides, OPEN_PITCHES, has_strings=True)


@given(TABS, TABS)
def test_pairing_is_the_same_pitch_first_and_then_the_nearest(reference, predicted):
    expected = Counter()
    for row in range(5):
        remaining_reference, remaining_estimate = (
            {s: OPEN_PITCHES[s] + tab[s, row] for s in range(6) if tab[s, row] >= 0} for tab in (reference, predicted)
        )
        while remaining_reference and remaining_estimate:
            gap, apart, a, b = min(
                (abs(remaining_reference[a] - remaining_estimate[b]), abs(a - b), a, b)
                for a in remaining_reference
                for b in remaining_estimate
            )
            expected["wrong pitch" if gap % 12 else "octave" if gap else "wrong string" if apart else "correct"] += 1
            del remaining_reference[a], remaining_estimate[b]
        expected.update(missed=len(remaining_reference), extra=len(remaining_estimate))
    actual = Counter(count_tab_errors(reference, predicted).kinds)
    actual.update(missed=actual.pop("too short"), extra=actual.pop("too long"))
    assert +actual == +expected


def test_a_note_that_is_partly_right_is_too_short_or_too_long():
    silent = [[-1] * 8] * 5
    actual = count_tab_errors([[3, 3, 3, -1, 5, -1, 7, -1], *silent], [[3, -1, -1, -1, 5, 5, -1, 9], *silent])
    assert +Counter(actual.kinds) == {"correct": 2, "too short": 2, "too long": 1, "missed": 1, "extra": 1}


def test_error_counts_add_up_to_the_scores(official_dataset):
    analysis = gb.analyse(write_noisy_predictions("predictions", official_dataset, split="all", also_seen=[]))
    kinds, scores = analysis.mistakes.kinds, analysis.result.mean
    reference_count = sum(kinds.values()) - kinds["extra"] - kinds["too long"]
    assert kinds["correct"] / reference_count == pytest.approx(scores["frame_tab_r"])
    assert kinds["correct"] / (kinds["correct"] + kinds["wrong string"]) == pytest.approx(scores["frame_tdr"])
    assert analysis.mistakes.pairs[0, 0] == analysis.mistakes.pairs[0, 2] + 1
    by_track = [analysis.result.by["track"][name]["frame_tab_f1"] for name in analysis.worst_first]
    assert by_track == sorted(by_track)
    bars = gb.plot_breakdown(analysis, by="style").axes[0].patches
    assert [bar.get_height() for bar in bars] == [row["frame_tab_f1"] for row in analysis.result.by["style"].values()]
    with pytest.raises(gb.GuitarbenchError, match="bars 1 to 4"):
        gb.plot_tablature(analysis, bars=(9, 12))


def test_a_run_gets_its_curves_and_attention_maps(official_dataset, cli, tmp_path):
    gb.train_baseline(
        "tab-estimator",
        data=official_dataset,
        folds="00",
        steps=1,
        out="run",
        overrides={"options.heads": 2, "batch_size": 1},
    )
    cli("report", "run", "--figures", "figures", "--figure-format", "svg", "--no-audio")
    names = {path.stem for path in (tmp_path / "figures").iterdir()}
    assert names >= {"attention", "training", "tablature", "confusions", "distances", "classes", "cqt", "by-fret"}
    assert "head 2" in (tmp_path / "figures" / "attention.svg").read_text()


def test_a_sweep_gets_parallel_coordinates(official_dataset):
    changes = {f"options.{key}": value for key, value in TINY_NOODLE.items()} | {"sweep.learning_rate": [0.1, 0.001]}
    gb.train_baseline(
        "noodlegp", data=official_dataset, folds="00", steps=1, out="sweep", overrides=changes | {"batch_size": 1}
    )
    figure = gb.plot_sweep("sweep")
    assert len(figure.axes[0].collections[0].get_segments()) == 2
    assert "Figure: sweep" in gb.report("sweep", audio=False).read_text()


def test_report_shows_the_same_tracks_for_seeds_and_pitch_only_systems(official_dataset):
    seeds, pitches = write_seeds("a", official_dataset), write_pitches("pitches", official_dataset)
    worst_first = gb.analyse(seeds).worst_first
    (pitches / f"{worst_first[0]}.csv").unlink()
    page = gb.report([*seeds, pitches], audio=False, partial=True, figures="figures", figure_format="svg").read_text()
    assert re.findall(r"<button>(.*?)</button>", page) == worst_first[1:]
    assert all(worst_first[1] in Path(f"figures/tablature-{number}.svg").read_text() for number in (1, 2))
    assert [path.name for path in Path("figures").glob("confusions*")] == ["confusions-1.svg"]
    assert "deviation over seeds" in page
    analysis = gb.analyse(pitches, partial=True)
    assert gb.plot_breakdown(gb.analyse(seeds), analysis, by="style").axes[0].get_ylabel() == "frame pitch F1"
    assert set(+Counter(analysis.mistakes.kinds)) == {"correct"}
    assert all(rows.predicted_onsets.sum() == len(rows.track.notes) for rows in analysis.rows.values())


def test_reference_shows_the_fret_of_a_harmonic_beside_pitch_predictions():
    notes = gb.Notes(
        np.zeros(1), np.ones(1), np.zeros(1, int), np.full(1, 7), technique=np.array([gb.Technique.HARMONIC])
    )
    estimate = Prediction(gb.Tuning(), gb.Notes.from_pitches(notes.onset, notes.offset, np.array([59])))
    rows = TrackRows.from_prediction(gb.Track("a", 1.0, notes), estimate)
    assert (rows.reference_tablature.max(), rows.reference.max(), rows.count_errors().kinds["wrong pitch"]) == (
        47,
        59,
        0,
    )


def test_report_labels_seven_strings(tmp_path):
    tuning = gb.Tuning((35, 40, 45, 50, 55, 59, 64))
    notes = gb.Notes(np.arange(7.0), np.arange(7.0) + 0.9, np.arange(7), np.full(7, 2))
    with open_writer(tmp_path / "data", Manifest("seven", {"a": {}, "b": {}})) as writer:
        for name in "ab":
            writer.add(name, writer.store_labels(gb.Track(name, 8.0, notes, tuning=tuning), "a"), None, location=name)
        writer.commit()
    writer = gb.PredictionWriter("a", model="a", data=tmp_path / "data", split="all", also_seen=[])
    for name in "ab":
        writer.write(
            name, "all", notes=replace(notes, string=np.minimum(notes.string, 5), fret=np.array([2] * 6 + [7]))
        )
    analysis = gb.analyse("a")
    assert analysis.mistakes.pairs[0, :4].tolist() == [6, 2, 5, 7]
    labels = gb.plot_tablature(analysis).axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["B1", "E2", "A2", "D3", "G3", "B3", "E4"]
    assert "<td class=label>E4, fret 2</td><td class=label>B3, fret 7</td>" in gb.report("a").read_text()


def test_a_report_replaces_only_a_report(official_dataset, tmp_path):
    (tmp_path / "report.html").write_text("user content")
    with pytest.raises(gb.GuitarbenchError, match="not an earlier report"):
        gb.report(write_noisy_predictions("predictions", official_dataset))
    assert (tmp_path / "report.html").read_text() == "user content"


@pytest.fixture
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    offline = "--disable-quic --disable-background-networking --disable-component-update --disable-sync"
    for flag in f"--headless --disable-gpu --no-first-run {offline}".split():
        options.add_argument(flag)
    if getattr(os, "getuid", lambda: 1)() == 0:
        options.add_argument("--no-sandbox")  # Chromium has none for root.
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_the_report_works_in_a_browser_and_names_stay_text(browser, tmp_path):
    data = write_official_dataset(tmp_path / "data", ids=[*SPECIAL_NAMES, *"abcdef"])
    directories = (
        write_noisy_predictions("a", data, model="</script><img src=x>"),
        write_noisy_predictions("b", data, error_rate=0.4),
    )
    browser.get(gb.report(directories).resolve().as_uri())

    def wait_until(script):
        return WebDriverWait(browser, 20).until(lambda _: browser.execute_script(f"return {script}"))

    buttons = browser.find_elements("css selector", "#list button")
    assert [button.get_attribute("textContent") for button in buttons] == gb.analyse(directories[0]).worst_first
    browser.execute_script(
        "arguments[0].click()", next(b for b in buttons if b.get_attribute("textContent") == SPECIAL_NAMES[0])
    )
    wait_until(f"document.getElementById('name').textContent == {SPECIAL_NAMES[0]!r}")
    assert len(browser.find_elements("css selector", "#bars rect")) > len(data.track(SPECIAL_NAMES[0]).notes)
    assert wait_until("document.querySelector('audio').duration") == pytest.approx(
        data.track(SPECIAL_NAMES[0]).duration, abs=0.3
    )
    assert wait_until("[...document.images].every((image) => image.naturalWidth && image.src.startsWith('data:'))")
    assert browser.find_element("tag name", "h1").text == "</script><img src=x>, b"
    assert browser.get_log("browser") == []

    result = gb.score(directories[0], by="track")
    assert ",'=1+1," in gb.format_results(result, "csv")
    latex = gb.format_results(result, "latex")
    assert r"\textless{}script\textgreater{}" in latex
    assert r"50\%\_\$x\$\&" in latex
