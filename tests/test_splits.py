import json
import shutil
from pathlib import Path

import pytest

import guitarbench as gb
from guitarbench.datasets.dataset import Dataset
from guitarbench.datasets.public.sets import guitarset
from guitarbench.datasets.splits import build_named_split
from guitarbench.formats.split_file import read_split_file
from tests.factories import TRACK_IDS

CATALOG = {name: guitarset.get_attributes(name) for name in guitarset.load_checksums()}
SPLIT_NAMES = ["players", "players-4-1-1", "random", "unseen"]


def get_attribute_values(ids, attribute):
    return {CATALOG[name][attribute] for name in ids}


@pytest.mark.parametrize(
    ("name", "folds", "sizes"),
    [
        ("players", 6, (270, 30, 60)),
        ("players-4-1-1", 6, (240, 60, 60)),
        ("random", 1, (288, 36, 36)),
        ("unseen", 6, (225, 25, 10)),
    ],
)
def test_fold_parts_are_disjoint_and_have_expected_sizes(name, folds, sizes):
    split = build_named_split(name, CATALOG)
    assert len(split.folds) == folds
    for fold in split.folds:
        assert (len(fold.train), len(fold.validation), len(fold.test)) == sizes
        assert len({*fold.train, *fold.validation, *fold.test}) == sum(sizes)
        if name != "random":
            assert get_attribute_values(fold.test, "player") == {fold.name}
            assert fold.name not in get_attribute_values(fold.train + fold.validation, "player")


def test_4_1_1_split_uses_previous_player_for_validation():
    folds = build_named_split("players-4-1-1", CATALOG).folds
    assert [get_attribute_values(fold.validation, "player") for fold in folds[:2]] == [{"05"}, {"00"}]


def test_unseen_holds_out_every_sheet_once():
    folds = build_named_split("unseen", CATALOG).folds
    for fold in folds:
        assert get_attribute_values(fold.test, "sheet").isdisjoint(
            get_attribute_values(fold.train + fold.validation, "sheet")
        )
        assert (len(get_attribute_values(fold.test, "style")), len(get_attribute_values(fold.test, "progression"))) == (
            5,
            3,
        )
    assert len(set().union(*(get_attribute_values(fold.test, "sheet") for fold in folds))) == 30


@pytest.mark.parametrize("name", SPLIT_NAMES)
def test_order_and_missing_files_move_no_track(real_guitarset, name):
    assert gb.make_split(name, real_guitarset) == build_named_split(name, dict(reversed(CATALOG.items()))).within(
        real_guitarset.ids
    )


def test_random_split_depends_on_seed():
    assert build_named_split("random", CATALOG) == build_named_split("random-42", CATALOG)
    assert build_named_split("random-43", CATALOG).folds[0].test != build_named_split("random", CATALOG).folds[0].test


@pytest.mark.parametrize("format", ["csv", "json"])
def test_splits_output_round_trips(small_dataset, cli, format):
    Path(f"folds.{format}").write_text(cli("splits", "--data", small_dataset.folder, "--format", format).stdout)
    custom_split = gb.make_split(f"folds.{format}", small_dataset)
    assert custom_split.folds == gb.make_split("players", small_dataset).folds
    assert custom_split.name.startswith("own-")


def test_split_file_without_parts_trains_on_other_folds(small_dataset):
    Path("folds.csv").write_text(
        "Track;Fold\n" + "".join(f"{name};{'ab'[index % 2]}\n" for index, name in enumerate(TRACK_IDS))
    )
    assert gb.make_split("folds.csv", small_dataset).folds[0] == gb.Fold(
        "a", tuple(TRACK_IDS[1::2]), (), tuple(TRACK_IDS[::2])
    )


def test_split_file_matches_names_in_any_case_and_unicode_form():
    Path("folds.csv").write_text("track,part\ne\u0301tude,test\nBLUES_mic,train\n", "utf-8")
    parts = read_split_file(Path("folds.csv"), ["\u00e9tude", "blues"])["test"]
    assert (parts["train"], parts["test"]) == (("blues",), ("\u00e9tude",))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (f"a,train,{TRACK_IDS[0]}\na,test,{TRACK_IDS[0]}", "line 3: .* both train and test"),
        (f"a,test,{TRACK_IDS[0]}\nb,test,{TRACK_IDS[0]}", "more than one fold"),
        ("a,test,nothing", "line 2: the dataset has no track 'nothing'"),
        (f"a,exam,{TRACK_IDS[0]}", "'exam' is not a part"),
    ],
)
def test_invalid_split_file_is_rejected(small_dataset, rows, message):
    Path("folds.csv").write_text("fold,part,track\n" + rows)
    with pytest.raises(gb.GuitarbenchError, match=message):
        gb.make_split("folds.csv", small_dataset)


def write_reference(data, out="out", **options):
    writer = gb.PredictionWriter(out, model="oracle", data=data, **options)
    for fold in writer.split.folds:
        for name in fold.test:
            writer.write(name, fold.name, notes=data.track(name, details=False).corrected().notes)
    return writer.folder


def test_moved_predictions_are_scored_from_their_record(small_dataset, tmp_path):
    write_reference(small_dataset, folds="01", audio_source="hex")
    (tmp_path / "deeper").mkdir()
    signature = gb.score(Path("out").rename("deeper/out")).signature
    assert (signature.leak, signature.tracks, signature.audio, signature.split) == ("none", "2/360", "hex", "players")


@pytest.mark.parametrize("seen", ["guitarset/{}", "GuitarSet/{}_mic", "guitarset-mix/{}_00.npz", "/data/{}_mic.wav "])
def test_leak_is_detected_for_each_name_variant(small_dataset, seen):
    leak = f"fold 01 saw 1 scored track: {TRACK_IDS[2]}\n"
    with pytest.raises(gb.GuitarbenchError, match=leak):
        write_reference(small_dataset, also_seen=seen.format(TRACK_IDS[2]))
    record = json.loads((path := write_reference(small_dataset) / "record.json").read_text())
    record["folds"]["01"]["seen"].append(seen.format(TRACK_IDS[2]))
    path.write_text(json.dumps(record))
    Path("out/part").mkdir()
    Path(f"out/{TRACK_IDS[2]}.csv").rename(f"out/part/{TRACK_IDS[2]}.csv")
    for directory in ("out", "out/part"):
        with pytest.raises(gb.GuitarbenchError, match=leak):
            gb.score(directory, partial=True)


def test_split_that_contradicts_the_record_is_marked(small_dataset):
    assert (
        gb.score(write_reference(small_dataset), split="players-4-1-1").signature.split
        == "players-4-1-1(trained-on-players)"
    )
    assert gb.score("out", split="all").signature.split == "all"


@pytest.mark.parametrize(
    ("corpus", "also_seen"),
    [
        ("idmt", "idmt/*"),
        ("own-set", "Own-Set/*"),
        ("own-set", "*/00_*"),
        ("own-set", "guitarset/*"),
        ("guitarset", "*"),
    ],
)
def test_wildcard_that_includes_test_tracks_is_a_leak(small_dataset, corpus, also_seen):
    manifest_path = Path(shutil.copytree(small_dataset.folder, "data"), "dataset.json")
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"corpus": corpus}))
    dataset = Dataset(manifest_path.parent)
    gb.PredictionWriter("clean", model="a", data=dataset, split="all", also_seen="egdb/*")
    with pytest.raises(gb.GuitarbenchError, match=f"saw .* scored tracks: .*{TRACK_IDS[0]}"):
        gb.PredictionWriter("leaked", model="a", data=dataset, split="all", also_seen=also_seen)


def test_overwrite_removes_stale_files(small_dataset):
    writer = gb.PredictionWriter(write_reference(small_dataset), model="oracle", data=small_dataset, overwrite=True)
    writer.write(
        TRACK_IDS[0], "00", frame_tab=gb.track_tensors(small_dataset.track(TRACK_IDS[0]))["frame_tab"], note_tab=None
    )
    assert [path.suffix for path in Path("out").glob(f"{TRACK_IDS[0]}*")] == [".npz"]


def test_track_outside_the_records_folds_is_checked_against_them_all(small_dataset):
    write_reference(small_dataset, folds="00")
    Path(f"out/{TRACK_IDS[2]}.csv").touch()
    with pytest.raises(gb.GuitarbenchError, match=f"fold 00 saw 1 scored track: {TRACK_IDS[2]}"):
        gb.score("out")


def test_signature_reports_partial_leaks(real_guitarset):
    assert gb.score(write_reference(real_guitarset, "a", split="random")).signature.leak == "same-player"
    assert gb.score(write_reference(real_guitarset, "b", split="unseen")).signature.leak == "none"
    assert gb.score(write_reference(real_guitarset, "c"), split="unseen").signature.leak == "same-sheet"
    Path("c/record.json").unlink()
    assert gb.score("c", data=real_guitarset).signature.leak == "no-record"


def test_custom_split_is_restored_from_record(small_dataset):
    split = gb.Split("players", (gb.Fold("x", tuple(TRACK_IDS[:3]), (), tuple(TRACK_IDS[3:])),))
    result = gb.score(write_reference(small_dataset, split=split))
    assert (list(result.folds), result.signature.split[:4], result.signature.leak) == (["x"], "own-", "same-player")


def test_writer_rejects_invalid_calls(small_dataset):
    directory, notes = write_reference(small_dataset), small_dataset.track(TRACK_IDS[0]).notes
    writer = gb.PredictionWriter(directory, model="oracle", data=small_dataset)
    invalid_calls = {
        "exists": lambda: writer.write(TRACK_IDS[0], "00", notes=notes),
        "does not test": lambda: writer.write(TRACK_IDS[0], "01", notes=notes),
        "rows, but": lambda: writer.write(TRACK_IDS[0], "00", frame_tab=[[-1] * 6]),
        "no array called 'tab'": lambda: writer.write(TRACK_IDS[0], "00", tab=[]),
        "contains other predictions": lambda: gb.PredictionWriter(directory, model="another", data=small_dataset),
        "also_seen": lambda: gb.PredictionWriter("new", model="oracle", data=small_dataset, split="all"),
    }
    for message, invalid_call in invalid_calls.items():
        with pytest.raises(gb.GuitarbenchError, match=message):
            invalid_call()
    (directory / f"{TRACK_IDS[5]}.csv").unlink()
    with pytest.raises(gb.GuitarbenchError, match=f"no prediction for 1 track: {TRACK_IDS[5]}"):
        gb.score(directory)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"folds": {"00": {"test": [], "train": []}}}, "unknown field `train`"),
        ({"folds": {"00": {"test": [], "seen": [TRACK_IDS[0]]}}}, "without its corpus"),
        ({"folds": {"00": {"test": [], "seen": ["guitarset/x"]}}}, "which guitarset does not contain"),
        ({"tuning": {"strings": ["E"]}}, "tuning.strings"),
        ({"format_version": 99}, "Upgrade guitarbench"),
    ],
)
def test_invalid_record_is_rejected(small_dataset, change, message):
    path = write_reference(small_dataset) / "record.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(gb.GuitarbenchError, match=message):
        gb.score("out")
