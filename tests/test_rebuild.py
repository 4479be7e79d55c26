"""Rebuilding a dataset keeps each track's settings, and the only copy of a recording."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

import guitarbench as gb
from guitarbench.datasets.custom import update
from guitarbench.datasets.custom.corrections import read_correction
from guitarbench.datasets.custom.settings import InputHasher
from guitarbench.files import write_bytes
from guitarbench.formats.notes_csv import write_notes_csv
from guitarbench.formats.registry import get_format
from guitarbench.music.notes import Technique
from tests.factories import make_notes, make_score_track, read_directory_files, simulate_performance
from tests.test_build import write_song


def build_songs(**options):
    return gb.build_dataset(**{"from_gp": "songs", "out": "songs"} | options)


def get_settings(dataset):
    return {track_id: stored.settings for track_id, stored in dataset.manifest.takes.items()}


def downgrade_to_version_1(dataset):
    """Rewrite the manifest as format version 1, where `source` is the input hash and no settings are stored."""
    path = dataset.folder / "dataset.json"
    content = json.loads(path.read_text()) | {"format_version": 1}
    for track_id, stored in content.pop("takes").items():
        content["labels"][track_id]["source"] = stored["input_hash"]
    del content["rejected_audio"], content["sheet_path"]
    path.write_text(json.dumps(content))


def test_track_keeps_each_setting_until_it_is_changed_or_reset(cli):
    write_song("a", 1)
    first = build_songs(capo=2, bars="1-4", swing=False, tuning="drop-d").manifest.labels["a"]
    write_song("b", 2)
    assert "Kept bars=1-4 capo=2 tuning=38,45" in cli("build-dataset", "--from-gp", "songs").stderr
    dataset = gb.open_dataset("songs")
    assert dataset.manifest.labels["a"] == first
    assert dataset.track("b").tuning == gb.Tuning()

    dataset = build_songs(from_gp="songs/a.gp5", capo=3, reset="tuning")
    assert get_settings(dataset) == {"a": {"bars": [1, 4], "capo": 3, "swing": False}, "b": {}}
    assert (dataset.track("a").tuning, dataset.track("a").duration) == (gb.Tuning(capo=3), first.duration)
    cli("build-dataset", "--from-gp", "songs", "--reset", "all", "--swing")
    assert gb.open_dataset("songs").track("a").duration == pytest.approx(1.5 * first.duration)
    assert get_settings(gb.open_dataset("songs"))["a"] == {"swing": True}


def test_offset_and_align_supersede_each_other_and_failed_settings_are_not_stored():
    write_song("a", 1)
    build_songs(align="shift")
    assert get_settings(build_songs(offset=1.0)) == {"a": {"offset": 1.0}}
    assert get_settings(build_songs(align="auto")) == {"a": {"align": "auto"}}
    with pytest.raises(gb.GuitarbenchError, match="never played"):
        build_songs(bars="7-9")
    assert get_settings(build_songs()) == {"a": {"align": "auto"}}


def test_sheet_values_persist_after_its_deletion():
    write_song("a", 1)
    Path("takes.csv").write_text("score,capo,genre\na,2,folk\n")
    build_songs(sheet="takes.csv")
    Path("takes.csv").write_text("score,capo,genre\na,4,folk\n")
    assert build_songs().track("a").tuning.capo == 4
    Path("takes.csv").unlink()
    track = build_songs().track("a")
    assert (track.tuning.capo, track.attributes["genre"]) == (4, "folk")


def test_renderings_are_kept_and_follow_new_settings():
    write_song("a", 1)
    build_songs(render=True, renderings=2, bars="1-1")
    assert [track.tuning.capo for track in build_songs(capo=1, prune=True)] == [1, 1]
    assert build_songs(renderings=1, prune=True).ids == ["a"]


def test_sample_directory_is_remembered_until_it_is_reset(shared):
    for seed in range(4):
        write_song(f"song{seed}", seed)
    expected = build_songs(render=True, bars="1-1").sample_hashes
    sampled = build_songs(samples=shared / "samples").sample_hashes
    assert sampled != expected
    assert build_songs().sample_hashes == sampled
    Path("empty").mkdir()
    with pytest.raises(gb.GuitarbenchError, match=r"index\.csv"):
        build_songs(samples="empty")
    assert build_songs(reset="samples").sample_hashes == expected


def test_input_hash_equals_that_of_format_version_1():
    write_bytes(Path("a.gp5"), b"score")
    values = {"capo": 2, "bars": (1, 4), "tuning": gb.Tuning((38, 45, 50, 55, 59, 64)), "offset": 1.5}
    assert InputHasher([Path("a.gp5")], [], "abc", False).hash_settings(values) == "46b98a96350f44c0"


def test_version_1_settings_are_recovered_from_the_hash():
    write_song("a", 1)
    downgrade_to_version_1(build_songs(capo=2, bars="2-4"))
    assert get_settings(build_songs(sustain="ring")) == {"a": {"bars": [2, 4], "capo": 2, "sustain": "ring"}}


def test_version_1_track_with_unknown_settings_is_never_relabelled():
    write_song("a", 1)
    downgrade_to_version_1(build_songs(capo=2, offset=1.25))
    expected = gb.open_dataset("songs").manifest.labels
    assert build_songs(prune=True).manifest.labels == expected
    write_song("a", 2)
    with pytest.raises(gb.GuitarbenchError, match="reset='all'"):
        build_songs()
    assert gb.open_dataset("songs").manifest.labels == expected
    assert get_settings(build_songs(reset="all", capo=2)) == {"a": {"capo": 2}}


def test_acceptance_survives_a_new_build_version_but_not_new_settings(monkeypatch):
    write_song("a", 2, played_seed=8)
    build_songs(accept="a")
    monkeypatch.setattr(update, "BUILD_VERSION", update.BUILD_VERSION + 1)
    assert build_songs().manifest.labels["a"].accepted_rejection
    with pytest.raises(gb.GuitarbenchError, match="accept='a'"):
        build_songs(capo=1)


def test_rejected_take_keeps_its_stored_audio():
    write_song("a", 2, played_seed=2)
    expected = build_songs().waveform("a")
    Path("songs/a.wav").unlink()
    with pytest.raises(gb.GuitarbenchError, match="wrong tuning or capo"):
        build_songs(capo=3)
    assert gb.open_dataset("songs").ids == []
    np.testing.assert_array_equal(build_songs(reset="capo").waveform("a"), expected)


def test_prune_removes_only_tracks_with_deleted_files():
    for seed, name in enumerate("abc"):
        write_song(name, seed)
    write_song("d", 4, directory="other")
    build_songs(from_gp="other")
    build_songs()
    Path("songs/c.gp5").unlink()
    assert build_songs(from_gp="songs/a.gp5", prune=True).ids == ["a", "b", "d"]
    assert build_songs(prune=True).ids == ["a", "b", "d"]
    Path("songs").rename("moved")
    assert build_songs(from_gp="moved/a.gp5", prune=True).ids == ["a", "b", "d"]


def test_prune_with_one_score_keeps_version_1_tracks():
    write_song("a", 1)
    write_song("b", 2)
    downgrade_to_version_1(build_songs())
    assert build_songs(from_gp="songs/a.gp5", prune=True).ids == ["a", "b"]


@pytest.mark.parametrize(("change", "saved_count"), [("score deleted", 0), ("both deleted", 1), ("recorded over", 1)])
def test_only_copy_of_a_recording_is_saved_when_it_leaves_the_dataset(change, saved_count):
    write_song("a", 2, played_seed=2)
    write_song("b", 3)
    expected, sample_rate = soundfile.read("songs/a.wav", dtype="int16")
    build_songs()
    if change == "recorded over":
        soundfile.write("songs/a.wav", expected // 2, sample_rate)
    else:
        for path in Path("songs").glob("a.gp5" if change == "score deleted" else "a.*"):
            path.unlink()
    dataset = build_songs(prune=True)
    assert len(list(dataset.folder.glob("audio/*"))) == len(dataset.ids_with_audio) == (change == "recorded over")
    saved = [soundfile.read(path, dtype="int16") for path in dataset.folder.glob("removed/a.*.wav")]
    assert [(np.array_equal(samples, expected), rate) for samples, rate in saved] == [(True, 22050)] * saved_count


@pytest.mark.parametrize("audio_directory", ["songs", "audio"])
def test_track_whose_recording_has_moved_can_be_corrected(audio_directory):
    reference = write_song("a", 2, played_seed=2)
    Path(audio_directory).mkdir(exist_ok=True)
    recording = Path("songs/a.wav").rename(f"{audio_directory}/a take 1.wav")
    build_songs(audio=None if audio_directory == "songs" else audio_directory)
    recording.rename("elsewhere.wav")
    write_notes_csv(Path("songs/corrections/a take 1.csv"), reference[1:])
    dataset = build_songs()
    assert dataset.ids == dataset.ids_with_audio == ["a take 1"]
    assert len(dataset.track("a take 1").notes) == len(reference) - 1


def test_recording_moved_out_of_a_midi_directory_keeps_its_track():
    get_format("midi").write_track(Path("songs"), score := replace(make_score_track(2, bars=6), id="tune"))
    for name in ("one", "two"):
        soundfile.write(f"songs/tune/{name}.wav", simulate_performance(score)[1], 22050)
    gb.build_dataset(from_midi="songs")
    Path("songs/tune/one.wav").unlink()
    dataset = gb.build_dataset(from_midi="songs", sustain="ring")
    assert get_settings(dataset) == {"one": {"sustain": "ring"}, "two": {"sustain": "ring"}}


def test_superseded_correction_is_moved_with_the_files_in_it():
    notes = write_song("a", 1)
    dataset = build_songs()
    get_format("midi").write_track(dataset.folder / "corrections", replace(dataset.track("a"), notes=notes[1:]))
    write_bytes(dataset.folder / "corrections/a/remarks.txt", b"bar 3")
    expected = read_directory_files(dataset.folder / "corrections")
    write_notes_csv(Path("songs/corrections/a.csv"), notes[2:])
    assert len(build_songs().track("a").notes) == len(notes) - 2
    assert [read_directory_files(path) for path in dataset.folder.glob("removed/*")] == [expected]


def test_correction_keeps_harmonic_intervals_unless_the_fret_changes():
    notes = make_notes((0, 1, 0, 3), (1, 2, 0, 5), (2, 3, 0, 1))
    written = replace(notes, technique=[Technique.HARMONIC, Technique.HARMONIC, 0], harmonic_interval=[19, 19, 0])
    write_notes_csv(Path("a.csv"), replace(notes, fret=[3, 12, 1]))
    assert read_correction(Path("a.csv"), gb.Track("a", 3, written)).get_harmonic_intervals().tolist() == [19, 0, 0]


def test_clean_up_deletes_only_files_that_the_writer_stored():
    write_song("a", 1)
    dataset = build_songs()
    stored_path = dataset.folder / dataset.manifest.labels["a"].path
    user_names = [".draft.tmp", "embedding.0123456789ab.npy", f"labels/backup-{stored_path.name}"]
    user_paths = [Path(shutil.copy(stored_path, dataset.folder / name)) for name in user_names]
    build_songs(capo=1)
    assert [path.exists() for path in (stored_path, *user_paths)] == [False, True, True, True]


@pytest.mark.parametrize("name", [".journal", ".lock"])
def test_hidden_file_of_another_program_is_refused_and_kept(name):
    write_song("a", 1)
    write_bytes(Path("out", name), b"dear diary")
    with pytest.raises(gb.GuitarbenchError, match="belongs to another program"):
        build_songs(out="./out")
    assert Path("out", name).read_bytes() == b"dear diary"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"renderings": 10**30, "render": True}, "from 1 to 1000"),
        ({"samples": ".", "from_gp": "a.gp5"}, "only for rendering"),
        ({"track": 0}, "`track` must be from 1"),
        ({"offset": float("nan")}, "`offset` must be within"),
        ({"reset": "kapo"}, "no setting 'kapo'"),
    ],
)
def test_invalid_option_is_refused(options, message):
    Path("a.gp5").touch()
    with pytest.raises(gb.GuitarbenchError, match=message):
        build_songs(**options)


def test_correction_with_a_technique_column_keeps_its_own_techniques():
    written = replace(make_notes((0, 1, 0, 3), (1, 2, 0, 5)), technique=[Technique.BEND, 0])
    Path("a.csv").write_text("onset,offset,string,fret,technique\n0,1,0,3,\n1,2,0,5,slide\n")
    assert read_correction(Path("a.csv"), gb.Track("a", 3, written)).technique.tolist() == [0, Technique.SLIDE]
