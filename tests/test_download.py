import hashlib

import numpy as np
import pytest

from guitarbench import GuitarbenchError, __version__, prepare
from guitarbench.datasets.public.download import download_file
from tests.factories import TRACK_IDS, serve_dataset, write_release

CONTENT = np.random.default_rng(0).bytes(500_000)


@pytest.fixture
def fetch(server, tmp_path):
    server.files["/a.zip"], md5 = CONTENT, hashlib.md5(CONTENT).hexdigest()
    return lambda: download_file(f"{server.url}/a.zip", tmp_path / "a.zip", md5=md5, size=len(CONTENT)).read_bytes()


@pytest.mark.parametrize("resumes", [True, False])
def test_interrupted_download_is_resumed(server, fetch, resumes):
    server.break_at, server.resumes = 300_000, resumes
    with pytest.raises(GuitarbenchError, match="was interrupted"):
        fetch()
    server.break_at = None
    assert fetch() == CONTENT
    assert (server.starts[1] > 0) == resumes
    assert fetch() == CONTENT
    assert len(server.starts) == 2


@pytest.mark.parametrize("name", ["a.zip", ".a.zip.part"])
def test_corrupt_partial_download_is_replaced(fetch, tmp_path, name):
    (tmp_path / name).write_bytes(b"rubbish")
    assert fetch() == CONTENT


def test_wrong_or_missing_file_is_an_error(server, fetch, tmp_path):
    server.files["/a.zip"] = CONTENT[::-1]
    with pytest.raises(GuitarbenchError, match="checksum"):
        fetch()
    assert not (tmp_path / "a.zip").exists()
    server.files.clear()
    with pytest.raises(GuitarbenchError, match="answered 404"):
        fetch()


@pytest.fixture
def delays(monkeypatch):
    recorded_delays = []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", recorded_delays.append)
    return recorded_delays


def test_download_retries_and_honours_retry_after(server, fetch, delays):
    server.failures = [(429, {"Retry-After": "7"}), (503, {"Retry-After": "86400"}), (500, {}), (502, {})]
    assert fetch() == CONTENT
    assert delays == [7, 300, 4, 8]
    assert server.requests == [("/a.zip", f"guitarbench/{__version__}")] * 5


@pytest.mark.parametrize(("status", "expected_request_count"), [(429, 6), (504, 6), (403, 1)])
def test_download_retries_are_bounded(server, fetch, delays, status, expected_request_count):
    server.failures = [(status, {})] * 20
    with pytest.raises(GuitarbenchError, match=f"answered {status}"):
        fetch()
    assert len(server.requests) == expected_request_count


def test_prepare_downloads_the_archives(server, release, tmp_path, monkeypatch):
    directory = write_release(tmp_path / "served", release, zipped=True)
    serve_dataset(server, monkeypatch, "guitarset", {path.name: path.read_bytes() for path in directory.glob("*.zip")})
    assert prepare("guitarset", mirror=server.url).ids_with_audio == TRACK_IDS
