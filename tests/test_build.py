"""`build-dataset`, and the other commands on its result."""

import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from PIL import Image

import guitarbench as gb
from guitarbench import parallel
from guitarbench.datasets.custom import previews
from guitarbench.formats.guitarpro.writer import write_gp5
from guitarbench.formats.notes_csv import write_notes_csv
from guitarbench.formats.registry import get_format
from guitarbench.labels.model_inputs import build_model_timeline
from tests.factories import (
    make_score_track,
    read_directory_files,
    simulate_performance,
    sort_by_string,
    write_compressed,
    write_release,
)


def write_song(name, seed, *, played_seed=None, directory="songs", tuning=None):
    """Write a score and a recording of the song `played_seed`, and return the recording's notes."""
    score = replace(make_score_track(seed, bars=6), tuning=tuning or gb.Tuning())
    write_gp5(Path(directory, f"{name}.gp5"), score)
    if played_seed is None:
        return score.notes
    reference, audio = simulate_performance(make_score_track(played_seed, bars=6), tuning=tuning)
    soundfile.write(Path(directory, f"{name}.wav"), audio, 22050)
    return reference


def test_prepare_build_train_and_score_work_with_defaults(cli, release, tmp_path, monkeypatch):
    write_release(Path.home() / "mir_datasets" / "guitarset", release)
    for seed in (1, 2):
        write_song(f"song{seed}", seed, played_seed=seed)
    monkeypatch.chdir("songs")
    cli("prepare", "guitarset")
    assert cli("build-dataset", "--from-gp").stderr.endswith("Next: guitarbench train-baseline tabcnn --data songs\n")
    cli("train-baseline", "--steps", 1)
    monkeypatch.chdir("runs/tabcnn")
    assert "data:guitarset" in cli("score", "predictions/").stdout
    custom_output = cli("train-baseline", "--data", "songs", "--steps", 1).stdout
    assert "tabcnn-v1+extension|data:own-songs+auto-aligned|" in custom_output
    assert "|audio:recording|split:songs|tracks:2/2|leak:none|" in custom_output


@pytest.mark.parametrize(
    ("suffix", "rate", "channels"), [(".flac", 96000, 1), (".mp3", 44100, 2), (".ogg", 16000, 1), (".m4a", 48000, 2)]
)
def test_compressed_audio_keeps_label_timing(suffix, rate, channels):
    write_song("a", 2)
    reference, audio = simulate_performance(make_score_track(2, bars=6))
    write_compressed(Path(f"take{suffix}"), np.tile(soxr.resample(audio, 22050, rate)[:, None], channels), rate)
    dataset = gb.build_dataset(from_gp="songs/a.gp5", audio=f"take{suffix}")
    assert abs(np.median(sort_by_string(dataset.track("a").notes)[0] - sort_by_string(reference)[0])) < 0.015
    assert dataset.feature_source == ("recording-mixdown" if channels > 1 else "recording")
    assert Image.open(dataset.folder / "checks" / "a.png").width > 1000
    assert soundfile.info(dataset.folder / "checks" / "a.wav").duration == pytest.approx(len(audio) / 22050, abs=0.1)


def test_preview_is_truncated_and_synthesized_in_segments(monkeypatch):
    monkeypatch.setattr(previews, "MAX_PREVIEW_SECONDS", 10)
    monkeypatch.setattr(previews, "SEGMENT_SECONDS", 3)
    first_onset = write_song("a", 2, played_seed=2).onset.min()
    stereo, _ = soundfile.read(gb.build_dataset(from_gp="songs").folder / "checks" / "a.wav")
    labels = 0.75 * stereo[:, 1] - 0.3 * stereo[:, 0]  # This cancels the recording.
    is_audible = labels.reshape(10, 22050).std(1) > 0.1 * labels.std()
    assert is_audible.tolist() == [second + 1 > first_onset for second in range(10)]


def test_invalid_takes_are_reported_and_excluded_until_accepted(cli):
    write_song("good", 1, played_seed=1)
    write_song("wrong", 2, played_seed=8)
    write_song("mute", 3)
    Path("songs/mute.mp3").write_text("#EXTM3U\ngood.wav")
    Path("songs/broken.gpx").write_bytes(b"BCFZ")
    for _ in range(2):
        stderr = cli("build-dataset", "--from-gp", "songs", ok=False).stderr
        assert all(text in stderr for text in ("broken.gpx: it is", "mute.mp3 cannot be read", "--accept wrong"))
        assert gb.open_dataset("songs").ids == ["good"]
    assert "wrong: wrong song" in cli("info", "songs").stdout
    for name in ("mute.mp3", "mute.gp5", "broken.gpx"):
        Path("songs", name).unlink()
    cli("build-dataset", "--from-gp", "songs", "--accept", "wrong")
    assert gb.build_dataset(from_gp="songs").ids == ["good", "wrong"]
    assert "+auto-aligned+accepted-faults" in str(
        gb.score(gb.export("songs", "out", format="csv"), data="songs").signature
    )


def test_second_run_processes_only_changed_files(cli, data_directory):
    for seed in (1, 2):
        write_song(f"song{seed}", seed, played_seed=seed)
    Path("audio").mkdir()
    for path in Path("songs").glob("*.wav"):
        shutil.move(path, "audio")
    gb.build_dataset(from_gp="songs", audio="audio")
    before = read_directory_files(data_directory)
    assert "Nothing had changed" in cli("build-dataset", "--from-gp", "songs").stderr
    assert read_directory_files(data_directory) == before
    write_song("song3", 3)
    assert "Built 1 track;" in cli("build-dataset", "--from-gp", "songs").stderr
    Path("songs/song1.gp5").unlink()
    assert gb.build_dataset(from_gp="songs", sustain="ring").ids_with_audio == ["song1", "song2"]
    assert gb.build_dataset(from_gp="songs", prune=True).ids == ["song2", "song3"]
    write_song("other", 4, directory="elsewhere/songs")
    assert "built from another directory" in cli("build-dataset", "--from-gp", "elsewhere/songs", ok=False).stderr


def test_audio_directory_is_remembered_after_deletion():
    write_song("a", 2, played_seed=2)
    write_song("b", 3, played_seed=8)
    Path("audio").mkdir()
    for old, new in (("a", "a take 1"), ("b", "b")):
        shutil.move(f"songs/{old}.wav", f"audio/{new}.wav")
    with pytest.raises(gb.GuitarbenchError, match="accept='b'"):
        gb.build_dataset(from_gp="songs", audio="audio")
    assert gb.build_dataset(from_gp="songs", accept="b").ids_with_audio == ["a take 1", "b"]
    shutil.rmtree("audio")
    dataset = gb.build_dataset(from_gp="songs", prune=True)
    assert dataset.ids == dataset.ids_with_audio == ["a take 1", "b"]


def test_ambiguous_recording_does_not_block_other_takes():
    for name in "ab":
        write_song(name, 2, played_seed=2)
    shutil.copy("songs/a.gp5", "songs/a.gp4")
    with pytest.raises(gb.GuitarbenchError, match=r"a\.wav fits"):
        gb.build_dataset(from_gp="songs")
    assert gb.open_dataset("songs").ids == ["b"]


def test_processes_build_the_same_dataset(monkeypatch):
    for seed in range(3):
        write_song(f"song{seed}", seed)
    alone = gb.build_dataset(from_gp="songs", render=True, out="alone")
    monkeypatch.setattr(parallel, "MIN_SECONDS_FOR_PROCESSES", 0)
    monkeypatch.setattr(parallel, "get_core_count", lambda: 2)
    assert gb.build_dataset(from_gp="songs", render=True, out="spread").manifest == alone.manifest


@pytest.mark.parametrize("format", ["csv", "jams", "midi"])
def test_corrections_replace_labels_and_persist(format):
    reference = write_song("a", 2, played_seed=2)
    first = gb.build_dataset(from_gp="songs").track("a")
    gb.export("songs", "untouched", format=format)
    assert gb.build_dataset(from_gp="songs", corrections="untouched").manifest.labels["a"].timing == "aligned"
    assert (
        gb.build_dataset(from_gp="songs", corrections="untouched", sustain="ring").manifest.labels["a"].timing
        == "aligned"
    )

    get_format(format).write_track(Path("mine"), replace(first, notes=reference[1:]))
    gb.build_dataset(from_gp="songs", corrections="mine")
    shutil.rmtree("mine")
    rebuilt = gb.build_dataset(from_gp="songs", sustain="written")
    np.testing.assert_allclose(sort_by_string(rebuilt.track("a").notes), sort_by_string(reference[1:]), atol=1e-3)
    assert "auto-aligned" not in str(gb.score("untouched", data=rebuilt).signature)
    write_song("a", 8, played_seed=8)
    with pytest.raises(gb.GuitarbenchError, match=r"does not fit the recording|its notes run"):
        gb.build_dataset(from_gp="songs")


SHEET = """Takes of spring;;;;;;
Recording;Score;Bars;Capo;Offset;Genre;Player
whole.wav;tune.gp5;;;;folk;A

Part;tune;3 to 6;2;;folk;B
late.wav;other.gp5;;;1,5;rock;B
"""


def test_sheet_sets_bars_capo_offset_and_attributes(cli):
    write_song("tune", 2)
    write_song("other", 3)
    tune, other = make_score_track(2, bars=6), make_score_track(3, bars=6)
    part = replace(tune, notes=tune.notes[tune.notes.onset > 480 / tune.tempo - 1e-6])
    takes = {
        "whole": simulate_performance(tune)[1],
        "part": simulate_performance(part, lead_seconds=-3, tuning=gb.Tuning(capo=2))[1],
        "late": np.concatenate([np.zeros(33075), gb.synthesize(other.notes, other.duration)]),
    }
    for name, audio in takes.items():
        soundfile.write(f"songs/{name}.wav", audio, 22050)
    Path("songs/sheet.csv").write_text(SHEET, "utf-8-sig")
    dataset = gb.build_dataset(from_gp="songs")
    assert (len(dataset.track("part").notes), dataset.track("part").tuning.capo) == (len(part.notes), 2)
    np.testing.assert_allclose(dataset.track("late").notes.onset, other.notes.onset + 1.5)
    assert {fold.test for fold in gb.make_split(data=dataset).folds} == {("late",), ("part", "whole")}
    assert [fold.test for fold in gb.make_split("player", dataset).folds] == [("whole",), ("late", "part")]
    assert list(gb.score(gb.export(dataset, "out"), data=dataset, by="genre").by["genre"]) == ["folk", "rock"]

    Path("songs/sheet.csv").write_text(SHEET.replace("3 to 6", "06-Mar"))
    assert "sheet.csv, line 5, bars: '06-Mar'" in cli("build-dataset", "--from-gp", "songs", ok=False).stderr


def test_no_split_divides_a_song():
    for seed in range(12):
        write_song(f"song{seed}", seed)
    shutil.copy("songs/song1.gp5", "songs/a copy.gp5")
    dataset = gb.build_dataset(from_gp="songs", render=True, renderings=2)
    assert dataset.manifest.synthetic
    assert not np.array_equal(dataset.waveform("song1"), dataset.waveform("song1_r2"))
    together = {"song1", "song1_r2", "a copy", "a copy_r2"}
    for fold in (*gb.make_split(data=dataset).folds, *gb.make_split("random", dataset).folds):
        assert sorted(len(together.intersection(part)) for part in (fold.train, fold.validation, fold.test)) == [
            0,
            0,
            4,
        ]


def test_perfect_model_in_standard_tuning_scores_1_under_a_capo(read_log):
    notes = write_song("capo", 2, tuning=gb.Tuning(capo=3))
    write_song("drop", 3, tuning=gb.Tuning((28, 45, 50, 55, 59, 64)))
    dataset = gb.build_dataset(from_gp="songs", render=True)
    targets = gb.track_tensors(build_model_timeline(dataset.track("capo"), "standard").track)["frame_tab"]
    assert set(targets[(targets >= 0) & (targets < 20)]) == set(notes.fret + 3)

    writer = gb.PredictionWriter("out", model="m", data=dataset, split="all", also_seen=[], tuning=gb.Tuning())
    writer.write("capo", "all", notes=dataset.track("capo").in_tuning().notes)
    writer.write("drop", "all", notes=notes[:0])
    assert set(gb.score("out", by="track").by["track"]["capo"].values()) == {1}
    assert f"cannot name {(dataset.track('drop').notes.string == 0).sum()} of" in read_log()


def test_last_segment_is_padded_and_masked():
    write_song("a", 2)
    last = gb.segment_tensors(gb.build_dataset(from_gp="songs").track("a"))[-1]
    assert last["note_mask"].tolist() == [True] * 32 + [False] * 32


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "one of --from-gp, --from-midi and --from-musicxml"),
        (["--from-gp"], "contains no .gp"),
        (["--from-gp", "nowhere"], "does not exist"),
        (["--from-gp", "a/songs", "--render", "--audio", "."], "conflicts with --audio"),
        (["--from-gp", "a/songs", "--accept", "b"], "no take b"),
        (["--from-gp", "a/songs", "--offset", "1", "--align", "auto"], "conflicts with --align auto"),
        (["--from-gp", "a/songs", "--tuning", "BEADGBE"], "has 6 strings, but --tuning has 7"),
        (["--from-gp", "a/songs", "--bars", "7-9"], "never played"),
        (["--from-gp", "a/songs", "--out", "./a"], "contains other files"),
    ],
)
def test_invalid_arguments_write_no_dataset(cli, data_directory, args, cause):
    write_song("a", 1, directory="a/songs")
    assert cause in cli("build-dataset", *args, ok=False).stderr
    assert not list(data_directory.glob("*"))


@pytest.mark.parametrize(
    ("scale", "shift", "cause"), [(1000, 0, "its notes run from"), (1, 0.3, "does not fit the recording")]
)
def test_invalid_correction_leaves_track_unchanged(scale, shift, cause):
    notes = write_song("a", 2, played_seed=2)
    before = gb.build_dataset(from_gp="songs").manifest
    write_notes_csv(
        Path("songs/corrections/a.csv"),
        replace(notes, onset=scale * notes.onset + shift, offset=scale * notes.offset + shift),
    )
    with pytest.raises(gb.GuitarbenchError, match=rf"a\.csv:? {cause}"):
        gb.build_dataset(from_gp="songs")
    assert gb.open_dataset("songs").manifest.labels == before.labels


@pytest.mark.parametrize("suffix", [".musicxml", ".mxl"])
def test_musicxml_and_guitar_pro_give_equal_labels(cli, suffix):
    write_song("a", 2, tuning=gb.Tuning((38, 45, 50, 55, 59, 64), capo=2))
    expected = gb.build_dataset(from_gp="songs").track("a")
    path = gb.export("songs", "scores", format="musicxml") / "a.musicxml"
    if suffix == ".mxl":
        with zipfile.ZipFile(path.with_suffix(suffix), "w") as archive:
            container = '<container><rootfiles><rootfile full-path="a.xml"/></rootfiles></container>'
            archive.writestr("META-INF/container.xml", container)
            archive.write(path, "a.xml")
        path.unlink()
    cli("build-dataset", "--from-musicxml", "scores")
    actual = gb.open_dataset("scores").track("a")
    assert actual.tuning == expected.tuning
    np.testing.assert_allclose(sort_by_string(actual.notes), sort_by_string(expected.notes), atol=1e-3)
