"""Output on a console whose encoding is not UTF-8."""

import csv
import io
import json
import sys

import pytest

import guitarbench as gb
from guitarbench.cli import main
from guitarbench.cli.streams import configure_streams
from guitarbench.progress import logger, track_progress
from tests.factories import write_noisy_predictions

NAME = "Jörg吉他"


class Console(io.TextIOWrapper):
    is_terminal = False

    def isatty(self):
        return self.is_terminal

    def get_bytes(self):
        self.flush()
        return self.buffer.getvalue()


@pytest.fixture(params=["ascii", "cp1252", "cp437"])
def encoding(request):
    return request.param


def replace_streams(monkeypatch, encoding):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, Console(io.BytesIO(), encoding))


def test_every_format_is_valid_in_the_console_encoding(official_dataset, monkeypatch, encoding):
    write_noisy_predictions(NAME, official_dataset)

    def run_score(format):
        replace_streams(monkeypatch, encoding)
        main(["score", NAME, "--format", format], standalone_mode=False)
        assert r"\u5409\u4ed6" in sys.stderr.get_bytes().decode(encoding)
        return sys.stdout.get_bytes()

    table = run_score("table").decode(encoding)
    assert r"rg\u5409\u4ed6" in table
    assert ("mean +/- std" if encoding == "ascii" else "mean ± std") in table
    assert json.loads(run_score("json").decode("ascii"))["system"] == NAME
    assert next(csv.DictReader(io.StringIO(run_score("csv").decode("utf-8"))))["system"] == NAME
    assert NAME in run_score("markdown").decode("utf-8")
    assert r"J{\"{o}}rg(U+5409)(U+4ED6)" in run_score("latex").decode("ascii")


def test_error_message_is_valid_in_the_console_encoding(monkeypatch, encoding):
    replace_streams(monkeypatch, encoding)
    with pytest.raises(SystemExit):
        main(["score", NAME])
    assert r"\u5409\u4ed6 does not exist" in sys.stderr.get_bytes().decode(encoding)


def test_progress_bar_and_messages_are_valid_in_the_console_encoding(monkeypatch, caplog, encoding):
    monkeypatch.setenv("TERM", "xterm")
    replace_streams(monkeypatch, encoding)
    sys.stderr.is_terminal = True
    configure_streams()
    caplog.set_level("INFO", logger.name)
    with track_progress(NAME, 2) as advance:
        print(f"Read {NAME}", file=sys.stderr)
        advance(2)
    output = sys.stderr.get_bytes().decode(encoding)
    assert "100%" in output
    assert output.count(r"\u5409") >= 2


def test_library_does_not_configure_streams(monkeypatch, encoding):
    replace_streams(monkeypatch, encoding)
    gb.leaderboard().text()
    assert (sys.stdout.encoding, sys.stdout.errors) == (encoding, "strict")
