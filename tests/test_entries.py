"""Validation of leaderboard entries and their archives."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import msgspec
import pytest

import guitarbench as gb
from guitarbench.formats.entry import Entry
from guitarbench.scoring import archive
from guitarbench.scoring.stored_counts import decode_result, encode_counts
from tests.conftest import ROOT
from tests.factories import write_noisy_predictions

WRONG_TYPES = [(name, value) for name in Entry.__struct_fields__ for value in (None, 7, [7], {"key": "text"})]
WRONG_VALUES = [
    ("id", "another-id"),
    ("kind", "guessed"),
    ("cite", ["a,b"]),
    ("mean", {"frame_tab_f1": 74.8}),
    ("mean", {"frame_tab_f1": float("nan")}),
    ("std", {"frame_tab_f1": True}),
    ("protocol", "no-such-protocol"),
    ("signature", "incomplete"),
    ("unknown_field", 1),
]


@pytest.fixture
def entry_path():
    return next(Path(shutil.copytree(ROOT / "tests/stored/v1/entries", "entries")).glob("*.json"))


def write_archive(path, name, content):
    with tarfile.open(path, "w:xz") as file:
        header = tarfile.TarInfo(name)
        header.size = len(content)
        file.addfile(header, io.BytesIO(content))


def test_invalid_field_is_refused_with_file_and_field_name(entry_path):
    fields = json.loads(entry_path.read_text())
    assert "Toy" in gb.leaderboard(entries="entries").text()
    for name, value in WRONG_TYPES + WRONG_VALUES:
        if (name, value) not in [("given_tempo", None), ("seeds", 7)]:
            entry_path.write_text(json.dumps(fields | {name: value}))
            with pytest.raises(gb.GuitarbenchError, match=rf"{entry_path.name}.*\b{name}\b"):
                gb.leaderboard(entries="entries")


def test_invalid_counts_are_refused_with_file_name(entry_path):
    path = entry_path.with_suffix(".tar.xz")
    stored = json.loads(archive.read_counts(path))
    invalid_units = [
        None,
        [],
        [[]],
        [["1"] * 7],
        [[None] * 7],
        [[1] * 8],
        [[-1] * 7],
        [[float("inf")] * 7],
        [[10**400]],
    ]
    changes = [{"counts": [{"frame": units}] * 2} for units in invalid_units]
    changes += [{"counts": value} for value in (None, [], [{}, {}], stored["counts"][:1])]
    changes += [{"folds": value} for value in (None, {}, {"00": []}, {"00": [1, 2]}, {"00": "ab"})]
    for content in [b"", b"[]", b"\xff", b"[" * 10**6, *(json.dumps(stored | change).encode() for change in changes)]:
        write_archive(path, archive.COUNTS_FILENAME, content)
        with pytest.raises(gb.GuitarbenchError, match=f"{path.name}, counts.json"):
            gb.leaderboard(entries="entries")


@pytest.mark.parametrize("name", ["", "..", "nested/a.csv", "000/../a.csv", "/a.csv", "000"])
def test_archive_member_without_plain_file_name_is_refused(name):
    write_archive(path := Path("entry.tar.xz"), name, b"")
    with pytest.raises(gb.GuitarbenchError, match="not a plain file"), archive.extract_predictions(path):
        pass


def test_named_counts_round_trip_and_are_validated(official_dataset):
    result = gb.score(write_noisy_predictions("a", official_dataset), protocol="tab-estimator")
    content = msgspec.to_builtins(encode_counts(result))

    def decode_changed_counts(**changes):
        return decode_result(content | changes, "a", "tab-estimator", str(result.signature), "a.json")

    assert (decode_changed_counts().mean, decode_changed_counts().folds) == (result.mean, result.folds)
    level = content["runs"][0]["frame"]
    invalid_levels = [{"units": level["units"][1:]}, {"counts": {}}, {"counts": {"tab_matches": [1]}}]
    invalid_levels += [{"counts": {name: [value] * sum(level["units"])}} for name, value in [("x", 1), ("y", -1)]]
    invalid_runs = [[], [{}], *([{"frame": level | change}] for change in invalid_levels)]
    for changes in [{"models": ["00", "01"]}, *({"runs": runs} for runs in invalid_runs)]:
        with pytest.raises(gb.GuitarbenchError, match=r"a\.json"):
            decode_changed_counts(**changes)
