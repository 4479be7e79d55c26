"""Typed, versioned JSON."""

import json
from pathlib import Path

import msgspec
import pytest

from guitarbench import GuitarbenchError
from guitarbench.files import read_versioned_struct, write_versioned_json


class Example(msgspec.Struct):
    row_count: int = msgspec.field(name="rows")


def test_struct_round_trips_under_its_stored_keys():
    write_versioned_json(path := Path("a.json"), "example", 2, Example(3))
    assert json.loads(path.read_text()) == {"format": "guitarbench-example", "format_version": 2, "rows": 3}
    assert read_versioned_struct(path, "example", 2, Example) == Example(3)


@pytest.mark.parametrize(
    ("kind", "version", "rows", "expected_message"),
    [("example", 2, "3", r"`int`.*\$\.rows"), ("example", 3, 3, "format 3"), ("other", 2, 3, "not a guitarbench")],
)
def test_invalid_content_error_names_file_and_cause(kind, version, rows, expected_message):
    write_versioned_json(path := Path("a.json"), kind, version, {"rows": rows})
    with pytest.raises(GuitarbenchError, match=rf"a\.json.*{expected_message}"):
        read_versioned_struct(path, "example", 2, Example)
