"""The HTML player, in a real browser."""

import base64
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from selenium.webdriver.support.ui import WebDriverWait

import guitarbench as gb
from guitarbench.formats.registry import get_format
from guitarbench.formats.wav import Recording
from guitarbench.music.track import Span
from tests.test_export import create_technique_track
from tests.test_reports import browser  # noqa: F401


def decode_audio(path):
    return soundfile.read(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]*)', path.read_text("utf-8"))[1])))


def test_cursor_follows_audio_and_clicks_seek(browser):  # noqa: F811
    name = "<img src=x onerror=alert(1)> & {{ 7 }} 曲"
    track = replace(create_technique_track(), id=name, chords={"a": (Span(2, 4, "A:min"),)})
    blocks = [Recording(np.zeros((8000, 1), np.int16), 8000)] * 10
    browser.get(get_format("html").write_track(Path(), track, audio=blocks).resolve().as_uri())

    def wait_until(script):
        return WebDriverWait(browser, 20).until(lambda _: browser.execute_script(f"return {script}"))

    assert (browser.title, browser.find_element("tag name", "h1").text) == (name, name)
    assert not browser.find_elements("tag name", "img")
    assert wait_until("audio.duration") == pytest.approx(10, abs=0.1)
    assert browser.find_element("class name", "chord").text == "Am"
    frets = browser.find_elements("class name", "fret")
    assert (len(frets), frets[6].text) == (len(track.notes) - 1, "x")  # A grace note is part of its main note's text.
    frets[6].click()
    assert wait_until("audio.currentTime") == pytest.approx(3)
    assert browser.find_element("id", "cursor").rect["x"] == pytest.approx(frets[6].rect["x"], abs=4)
    browser.find_element("tag name", "body").send_keys(" ")
    wait_until("bars.findIndex((bar) => bar.svg.contains(cursor)) >= 2")


@pytest.mark.parametrize(("sample_rate", "channel_count"), [(44100, 2), (96000, 6)])
def test_embedded_audio_keeps_its_timing(sample_rate, channel_count):
    samples = np.zeros((2 * sample_rate, channel_count), np.float32)
    samples[3 * sample_rate // 2 :][: sample_rate // 1000] = 0.5
    blocks = (Recording(block, sample_rate) for block in np.array_split(samples, 7))
    actual, actual_rate = decode_audio(get_format("html").write_track(Path(), create_technique_track(), audio=blocks))
    assert np.abs(actual.reshape(len(actual), -1)[:, 0]).argmax() / actual_rate == pytest.approx(1.5, abs=0.005)


@pytest.mark.parametrize(("duration", "block_count"), [(10, 0), (3601, 1)])
def test_page_without_audio_asks_for_the_recording(duration, block_count):
    track, blocks = replace(create_technique_track(), duration=duration), [Recording(np.zeros((99, 1)), 8000)]
    text = get_format("html").write_track(Path(), track, audio=blocks[:block_count]).read_text("utf-8")
    assert ('type="file"' in text, "base64" in text) == (True, False)


def test_export_and_transcribe_embed_the_recording(small_dataset):
    track_id = small_dataset.ids_with_audio[0]
    samples, sample_rate = decode_audio(gb.export(small_dataset, "out", format="html") / f"{track_id}.html")
    assert len(samples) / sample_rate == pytest.approx(small_dataset.track(track_id).duration, abs=0.1)
    soundfile.write("a.wav", samples[:sample_rate], sample_rate)
    (transcription,) = gb.transcribe("a.wav", format="html")
    assert len(decode_audio(transcription.path)[0]) == pytest.approx(sample_rate, rel=0.05)
