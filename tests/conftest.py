import copy
import os
import threading
from http.server import HTTPServer
from pathlib import Path

import hypothesis
import pytest
from click.testing import CliRunner

import guitarbench
from guitarbench.cli import main
from tests.factories import DownloadHandler, make_release_files, write_official_dataset, write_release

hypothesis.settings.register_profile("quick", max_examples=100, derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")

ROOT = Path(__file__).parent.parent
TEST_DATA = Path(os.environ.get("GUITARBENCH_TEST_DATA", ROOT.parent / "shared")).resolve()


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    """No test touches the user's own folders."""
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    monkeypatch.setenv("GUITARBENCH_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def shared():
    if not (TEST_DATA / "guitarset").is_dir():
        pytest.skip("needs real data: set GUITARBENCH_TEST_DATA")
    return TEST_DATA


@pytest.fixture(scope="session")
def real_guitarset(shared, tmp_path_factory):
    return guitarbench.prepare("guitarset", shared / "guitarset", tmp_path_factory.mktemp("real") / "guitarset")


@pytest.fixture(scope="session")
def _release():
    return make_release_files()


@pytest.fixture
def release(_release):
    """A stand-in for GuitarSet's archives, free to be changed."""
    return copy.deepcopy(_release)


@pytest.fixture(scope="session")
def small_dataset(_release, tmp_path_factory):
    """Six synthetic tracks by three players, prepared as GuitarSet."""
    directory = tmp_path_factory.mktemp("tiny")
    return guitarbench.prepare("guitarset", write_release(directory / "source", _release), directory / "data")


@pytest.fixture(scope="session")
def official_dataset(tmp_path_factory):
    """A small dataset that counts as a whole official release: three players with six tracks each."""
    return write_official_dataset(tmp_path_factory.mktemp("official") / "toy")


@pytest.fixture
def server(monkeypatch):
    """Serve `files` on loopback, after the (status, headers) of `failures`. `break_at` truncates each response."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), DownloadHandler) as server:
        server.files, server.starts, server.break_at, server.resumes = {}, [], None, True
        server.requests, server.failures, server.sent_bytes = [], [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def cli():
    def run(*args, ok=True):
        result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
        assert (result.exit_code == 0) == ok, result.output
        return result

    return run


@pytest.fixture
def read_log(caplog):
    """A function that returns the messages logged since its last call."""
    caplog.set_level("INFO", "guitarbench")

    def pop_messages():
        text = "\n".join(caplog.messages)
        caplog.clear()
        return text

    return pop_messages
