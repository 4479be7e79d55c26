"""A user's own split: CSV with `fold,part,track`, or JSON with the three parts of each fold."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from guitarbench.errors import GuitarbenchError, format_list
from guitarbench.files import convert_content, read_json
from guitarbench.formats.text_table import read_table, unescape_cell
from guitarbench.music.track_names import TrackNames

PARTS = ("train", "validation", "test")
PART_NAMES = {part: part for part in PARTS} | {"training": "train", "val": "validation", "valid": "validation"}


def read_split_file(path: Path, track_ids: Collection[str]) -> dict[str, dict[str, tuple[str, ...]]]:
    """Return the `PARTS` of each fold. A fold without training tracks trains on the file's other tracks."""
    folds: dict[str, dict[str, str]] = {}
    track_names = TrackNames(track_ids)
    for location, fold, part, name in _iter_json_rows(path) if path.suffix.lower() == ".json" else _iter_csv_rows(path):
        if part.lower() not in PART_NAMES:
            raise GuitarbenchError(f"{path}, {location}: '{part}' is not a part. Use {format_list(PARTS)}.")
        if (track := track_names.find_id(name)) is None:
            raise GuitarbenchError(f"{path}, {location}: the dataset has no track '{name}'. Fix or remove it.")
        part = PART_NAMES[part.lower()]
        if (earlier := folds.setdefault(fold, {}).setdefault(track, part)) != part:
            raise GuitarbenchError(f"{path}, {location}: {track} is in both {earlier} and {part} of a fold. Keep one.")

    test_counts = Counter(track for parts in folds.values() for track, part in parts.items() if part == "test")
    if not test_counts:
        raise GuitarbenchError(f"{path} names no test track. Add rows of fold,part,track.")
    if repeated_ids := [track for track, count in test_counts.items() if count > 1]:
        raise GuitarbenchError(f"{path}: more than one fold tests {format_list(repeated_ids)}. Test each track once.")
    named_ids = {track for parts in folds.values() for track in parts}
    split = {}
    for fold, parts in sorted(folds.items()):
        if "train" not in parts.values():
            parts = dict.fromkeys(named_ids, "train") | parts
        split[fold] = {part: tuple(sorted(track for track in parts if parts[track] == part)) for part in PARTS}
    return split


def _iter_csv_rows(path: Path) -> Iterator[tuple[str, str, str, str]]:
    table = read_table(path, ("track",), ("fold", "part"))
    if table.lines and len(table.columns) == 1:
        raise GuitarbenchError(f"{path} needs a 'fold' column, a 'part' column or both, beside 'track'. Add one.")
    columns = {name: table.get_texts(name) for name in ("fold", "part", "track")}
    for name in table.columns:
        if "" in columns[name]:
            line = table.lines[columns[name].index("")]
            raise GuitarbenchError(f"{path}, line {line}: the {name} is empty. Fill it in.")
    for line, fold, part, track in zip(table.lines, *columns.values(), strict=True):
        yield f"line {line}", unescape_cell(fold) or "test", part or "test", unescape_cell(track)


def _iter_json_rows(path: Path) -> Iterator[tuple[str, str, str, str]]:
    for fold, content in read_json(path).items():
        parts = convert_content(content, dict[str, list[str | int]], f"{path}, fold '{fold}'")
        yield from ((f"fold '{fold}'", fold, part, str(track)) for part, tracks in parts.items() for track in tracks)
