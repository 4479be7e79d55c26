import errno
import json
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock

from guitarbench import GuitarbenchError, open_dataset, prepare
from guitarbench.datasets import writer
from guitarbench.datasets.public.sets import guitarset
from tests.factories import TRACK_IDS, encode_wav, make_jams_document, make_track, read_directory_files, write_release

JAMS_NAME, WAV_NAME = f"{TRACK_IDS[0]}.jams", f"{TRACK_IDS[0]}_mic.wav"


def test_zips_and_directories_give_equal_datasets(release, small_dataset, tmp_path):
    dataset = prepare("guitarset", write_release(tmp_path / "zips", release, zipped=True), tmp_path / "data")
    assert dataset.ids == dataset.ids_with_audio == TRACK_IDS
    assert read_directory_files(dataset.folder).items() <= read_directory_files(small_dataset.folder).items()


def test_dataset_is_relocatable_and_independent_of_its_source(release, tmp_path):
    source = write_release(tmp_path / "source", release)
    prepare("guitarset", source, tmp_path / "data")
    shutil.rmtree(source)
    dataset = open_dataset((tmp_path / "data").rename(tmp_path / "moved #1 гитара"))
    assert not any(str(tmp_path).encode() in content for content in read_directory_files(dataset.folder).values())
    for name, shape in {"cqt": (192,), "log_cqt": (192,), "mel": (128,), "hcqt": (6, 144)}.items():
        features = dataset.features(TRACK_IDS[0], name)
        assert isinstance(features, np.memmap)
        assert features.shape[1:] == shape
        assert len(list((dataset.folder / "features" / name).iterdir())) == (len(TRACK_IDS) if name == "cqt" else 1)


@pytest.mark.parametrize("order", [("annotation", "audio_mono-mic"), ("audio_mono-mic", "annotation")])
def test_archives_can_be_prepared_in_any_order(release, tmp_path, order, read_log):
    first = prepare("guitarset", write_release(tmp_path / "a", {order[0]: release[order[0]]}))
    assert first.ids_with_audio == []
    assert ("no training" if order[0] == "annotation" else "No annotations") in read_log()
    assert (
        prepare("guitarset", write_release(tmp_path / "b", {order[1]: release[order[1]]})).ids_with_audio == TRACK_IDS
    )


def test_second_run_processes_only_changed_files(release, tmp_path, read_log):
    source = write_release(tmp_path / "source", release)
    directory = prepare("guitarset", source).folder
    before = {path: path.stat().st_mtime_ns for path in directory.glob("*/**/*.*")}
    prepare("guitarset", source)
    assert "Nothing had changed" in read_log()

    (source / "annotation" / JAMS_NAME).write_bytes(release["annotation"][JAMS_NAME] + b" ")
    next(directory.glob(f"audio/{TRACK_IDS[1]}*")).unlink()
    dataset = prepare("guitarset", source)
    assert "2 new files" in read_log()
    after = {path: path.stat().st_mtime_ns for path in directory.glob("*/**/*.*")}
    assert len(after) == len(before)
    assert sum(before.get(path) != stamp for path, stamp in after.items()) == 3
    assert len(dataset.waveform(TRACK_IDS[1]))


def add_negative_fret(content):
    document = json.loads(content)
    document["annotations"][1]["data"].append({"time": 1.5, "duration": 0.1, "value": 39.0})
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    ("archive", "member", "corrupt", "message"),
    [
        ("annotation", JAMS_NAME, lambda content: content[:500], "cannot be read as JAMS"),
        ("annotation", JAMS_NAME, lambda content: b"[]", "cannot be read as JAMS"),
        ("annotation", JAMS_NAME, add_negative_fret, "from 1.5 to 1.6 s, string 0, fret -1, has a negative fret"),
        ("audio_mono-mic", WAV_NAME, lambda content: content[:-1000], "is truncated"),
        ("audio_mono-mic", WAV_NAME, lambda content: b"not audio", "cannot be read as WAV"),
        ("audio_mono-mic", WAV_NAME, lambda content: encode_wav(np.zeros(22050)), "lasts 1.00 s, but its labels"),
    ],
)
def test_invalid_file_is_reported_and_dataset_is_unchanged(
    release, tmp_path, cli, data_directory, archive, member, corrupt, message
):
    cli("prepare", "guitarset", "--source", write_release(tmp_path / "good", release))
    before = read_directory_files(data_directory)
    release[archive][member] = corrupt(release[archive][member])
    result = cli("prepare", "guitarset", "--source", write_release(tmp_path / "bad", release, zipped=True), ok=False)
    error = result.stderr[result.stderr.index("Error:") :]
    assert member in error
    assert message in error
    assert read_directory_files(data_directory) == before


def test_invalid_file_does_not_block_other_tracks(release, tmp_path):
    release["annotation"][JAMS_NAME] = b"{"
    with pytest.raises(GuitarbenchError, match=JAMS_NAME):
        prepare("guitarset", write_release(tmp_path / "source", release))
    assert open_dataset().ids == TRACK_IDS[1:]


def test_truncated_or_corrupt_zip_is_reported(release, tmp_path):
    archive = write_release(tmp_path / "source", release, zipped=True) / "annotation.zip"
    content = archive.read_bytes()
    archive.write_bytes(content[: len(content) // 2])
    with pytest.raises(GuitarbenchError, match=r"annotation\.zip is truncated"):
        prepare("guitarset", archive.parent)
    archive.write_bytes(content[:200] + b"\xff" * 8 + content[208:])
    with pytest.raises(GuitarbenchError, match=f"{JAMS_NAME} in .*annotation.zip cannot be read"):
        prepare("guitarset", archive.parent)


def test_full_disk_raises_one_error_and_next_run_resumes(release, tmp_path, monkeypatch, read_log):
    dataset = prepare("guitarset", write_release(tmp_path / "a", {"annotation": release["annotation"]}))
    source, rename, remaining_renames = write_release(tmp_path / "b", release), Path.replace, [4]

    def rename_until_full(path, target):
        remaining_renames[0] -= 1
        if remaining_renames[0] < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename_until_full)
        patch.setattr("guitarbench.parallel.get_core_count", lambda: 1)
        with pytest.raises(GuitarbenchError, match=r"No space left on device\. Free some space"):
            prepare("guitarset", source)
    assert len(list(open_dataset())) == len(TRACK_IDS)
    assert not list(dataset.folder.rglob("*.tmp"))
    assert prepare("guitarset", source).ids_with_audio == TRACK_IDS
    assert "Prepared 4 new files" in read_log()


def test_killed_run_is_resumed(shared, real_guitarset, tmp_path):
    out = tmp_path / "data"
    line = [sys.executable, "-m", "guitarbench", "prepare", "guitarset", "--source", shared / "guitarset", "--out", out]
    with subprocess.Popen(line) as process:
        while len(list(out.glob("labels/*"))) < 40 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    with pytest.raises(GuitarbenchError, match="no prepared dataset"):
        open_dataset(out)
    assert prepare("guitarset", shared / "guitarset", out).manifest == real_guitarset.manifest
    assert not list(out.rglob("*.tmp"))


def test_unrelated_files_are_never_overwritten(release, tmp_path):
    source = write_release(tmp_path / "source", release)
    with pytest.raises(GuitarbenchError, match="contains other files"):
        prepare("guitarset", source, source)
    directory = prepare("guitarset", source).folder
    with pytest.raises(GuitarbenchError, match="contains 'mic' audio"):
        prepare("guitarset", source, directory, audio="mix")
    with FileLock(directory / ".lock"), pytest.raises(GuitarbenchError, match="Another command"):
        prepare("guitarset", source)


def test_six_channels_are_kept_and_their_mix_is_stated(release, tmp_path, read_log):
    track = make_track(TRACK_IDS[0])
    channels = np.random.default_rng(0).uniform(-0.5, 0.5, (round(track.duration * 44100), 6))
    release["audio_hex-pickup_original"] = {f"{TRACK_IDS[0]}_hex.wav": encode_wav(channels, 44100)}
    dataset = prepare("guitarset", write_release(tmp_path / "source", release), audio="hex")
    assert "mean of the channels" in read_log()
    assert (dataset.folder.name, dataset.feature_source) == ("guitarset-hex", "hex-mixdown")
    np.testing.assert_allclose(dataset.waveform(TRACK_IDS[0], 44100, mono=False), channels, atol=1e-4)
    np.testing.assert_allclose(dataset.waveform(TRACK_IDS[0], 44100), channels.mean(1), atol=1e-4)
    assert len(dataset.waveform(TRACK_IDS[0], 16000)) == np.ceil(len(channels) * 16000 / 44100)


def test_mirdata_copy_is_found_or_passed_as_source(release, tmp_path, server):
    copy = write_release(Path.home() / "mir_datasets" / "guitarset", release)
    assert prepare("guitarset", mirror=server.url).ids_with_audio == TRACK_IDS
    assert prepare("guitarset", SimpleNamespace(data_home=str(copy)), tmp_path / "other").ids == TRACK_IDS


def test_only_modified_member_is_reported(shared, tmp_path, read_log):
    with zipfile.ZipFile(shared / "guitarset" / "annotation.zip") as archive:
        members = {name: archive.read(name) for name in archive.namelist()[:2]}
    changed, official_dataset = members
    members[changed] += b"\n"
    prepare("guitarset", write_release(tmp_path / "source", {"annotation": members}))
    [warning] = [line for line in read_log().splitlines() if "checksum" in line]
    assert changed in warning
    assert official_dataset not in warning


def test_corrupt_labels_and_newer_format_are_rejected(small_dataset, tmp_path):
    directory = shutil.copytree(small_dataset.folder, tmp_path / "data")
    path = next(directory.glob(f"labels/{TRACK_IDS[0]}*"))
    onset = small_dataset.track(TRACK_IDS[0]).notes.onset.tobytes()
    path.write_bytes(path.read_bytes().replace(onset, bytes(len(onset))))
    with pytest.raises(GuitarbenchError, match="corrupt"):
        open_dataset(directory).track(TRACK_IDS[0])
    manifest = directory / writer.MANIFEST_FILENAME
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(GuitarbenchError, match=r"format 99.*Upgrade"):
        open_dataset(directory)


def test_stored_track_equals_jams_annotation(shared, real_guitarset, tmp_path):
    import jams

    name = "05_Jazz3-137-Eb_comp"
    with zipfile.ZipFile(shared / "guitarset" / "annotation.zip") as archive:
        jam = jams.load(archive.extract(f"{name}.jams", tmp_path), validate=False)
    track = real_guitarset.track(name)
    for string in range(6):
        notes, points = track.notes[track.notes.string == string], track.contours[track.contours.string == string]
        intervals, pitches = jam.annotations["note_midi"][string].to_interval_values()
        np.testing.assert_array_equal(np.column_stack([notes.onset, notes.offset]), intervals.reshape(-1, 2))
        np.testing.assert_array_equal(notes.measured_pitch, pitches)
        times, values = jam.annotations["pitch_contour"][string].to_event_values()
        np.testing.assert_array_equal(points.time, times)
        np.testing.assert_allclose(points.frequency, [value["frequency"] for value in values], rtol=1e-6)
    np.testing.assert_array_equal(track.beats.time, jam.annotations["beat_position"][0].to_event_values()[0])
    for layer, annotation in zip(("instructed", "performed"), jam.annotations["chord"], strict=True):
        assert [chord.label for chord in track.chords[layer]] == [row.value for row in annotation.data]
    assert (track.tempo, track.keys[0].label) == (137, jam.annotations["key_mode"][0].data[0].value)
    assert track.attributes.items() >= {"player": "05", "style": "Jazz", "mode": "comp"}.items()


def test_addresses_and_notes_agree_with_mirdata(shared, real_guitarset, tmp_path):
    mirdata_guitarset = pytest.importorskip("mirdata.datasets.guitarset")

    actual = {(f"{guitarset.DATASET.url}/{file.name}?download=1", file.md5) for file in guitarset.DOWNLOADS}
    assert actual == {(remote.url, remote.checksum) for remote in mirdata_guitarset.REMOTES.values()}
    with zipfile.ZipFile(shared / "guitarset" / "annotation.zip") as archive:
        expected = mirdata_guitarset.load_notes(archive.extract(JAMS_NAME, tmp_path), 3)
    notes = real_guitarset.track(TRACK_IDS[0]).notes
    np.testing.assert_allclose(notes.measured_pitch[notes.string == 3], expected.pitches)


def test_corrected_annotation_is_not_shifted_again(real_guitarset):
    track = real_guitarset.track("04_BN3-154-E_comp")
    assert track.errata.shift == -0.409
    corrected_labels = json.dumps(make_jams_document(track.corrected())).encode()
    assert guitarset.read_labels(track.id, corrected_labels, "corrected.jams").errata.shift == 0


def test_unrelated_files_in_the_source_are_not_opened(release, tmp_path):
    source = write_release(tmp_path / "Downloads", release, zipped=True)
    for name in ("other.zip", "audio_hex-pickup_original.zip"):
        (source / name).write_bytes(b"truncated")
    assert prepare("guitarset", source).ids_with_audio == TRACK_IDS


def test_manifest_value_of_the_wrong_type_is_reported_with_its_key(small_dataset, tmp_path):
    path = shutil.copytree(small_dataset.folder, tmp_path / "data") / "dataset.json"
    path.write_text(path.read_text().replace('"channels": 1', '"channels": "one"'))
    with pytest.raises(GuitarbenchError, match=r"dataset\.json: Expected `int`.*channels"):
        open_dataset(path.parent)
