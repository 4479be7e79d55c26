"""The other public datasets, on files with each of their known irregularities."""

import io
import json
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import mido
import numpy as np
import pytest
import soundfile

import guitarbench as gb
from guitarbench.datasets.manifest import Manifest
from guitarbench.datasets.public.registry import PUBLIC_SETS
from guitarbench.datasets.public.sets import egdb, idmt
from guitarbench.datasets.splits import build_named_split, list_official_splits, list_training_ids
from guitarbench.runs.run import StoredRun
from tests.factories import (
    TRACK_IDS,
    encode_wav,
    make_jams_document,
    make_track,
    serve_dataset,
    sort_by_string,
    write_release,
)

WAV_CONTENT = encode_wav(np.sin(np.arange(44100) / 9) / 2)


def write_files(files, root="source"):
    for name, content in files.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(root)


def encode_zip(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in files.items():
            archive.writestr(name, member)
    return content.getvalue()


def encode_midi(*tracks):
    """Each track is (name, channel, pitch...), with a note every half second."""
    file = mido.MidiFile()
    for name, channel, *pitches in tracks:
        track = file.add_track(name)
        for pitch in pitches:
            track.append(mido.Message("note_on", channel=channel, note=pitch))
            track.append(mido.Message("note_off", channel=channel, note=pitch, time=480))
    file.save(file=(content := io.BytesIO()))
    return content.getvalue()


def get_positions(track):
    return sorted(zip(track.notes.string.tolist(), track.notes.fret.tolist(), strict=True))


def format_idmt_xml(*events, tuning=None):
    tags = ("onsetSec", "offsetSec", "pitch", "stringNumber", "fretNumber", "expressionStyle", "excitationStyle")
    rows = "".join(
        f"<event>{''.join(f'<{t}>{v}</{t}>' for t, v in zip(tags, row, strict=False))}</event>" for row in events
    )
    tuning_element = f"<instrumentTuning>{tuning}</instrumentTuning>" * bool(tuning)
    return (
        f"<instrumentRecording><globalParameter><audioFileName>wrong.wav</audioFileName>{tuning_element}</globalParameter>"
        f"<transcription>{rows}</transcription></instrumentRecording>"
    )


def test_real_egset12_files(shared):
    data = gb.prepare("egset12", shared / "other-sets" / "egset12")
    full_track, excerpt = data.track("07"), data.track("01")
    assert (len(full_track.notes), full_track.notes.onset[0], full_track.contours, len(full_track.beats)) == (
        64,
        0,
        None,
        76,
    )
    assert (data.manifest.labels["07"].modified, data.manifest.labels["01"].modified) == (False, True)
    assert (data.ids_with_audio, excerpt.duration, get_positions(excerpt)[0]) == (["01"], 2, (0, 1))
    result = gb.score(gb.export(data, "notes", format="csv"), data=data)
    assert (result.mean["grid_tab_f1"], result.signature.tracks, result.signature.split) == (1, "2/12", "official")
    with pytest.raises(gb.GuitarbenchError, match="nothing to train"):
        gb.train_baseline(data=data)


def test_checksums_are_the_published_ones(shared):
    published = "".join((shared / "other-sets" / name).read_text() for name in ("archives.csv", "egset12/md5.csv"))
    downloads = [
        ",".join(map(str, value[:3]))
        for name in ("egset12", "guitar-techs", "idmt")
        for value in PUBLIC_SETS[name].downloads
    ]
    assert (len(downloads), all(value in published for value in downloads)) == (34, True)


def test_dataset_is_downloaded_from_mirror(server, monkeypatch):
    content = encode_zip(
        {"P3_music/midi/midi_01.mid": encode_midi(("e", 0, 64)), "P3_music/audio/micamp/micamp_01.wav": WAV_CONTENT}
    )
    serve_dataset(server, monkeypatch, "guitar-techs", {"P3_music.zip": content})
    data = gb.prepare("guitar-techs", mirror=server.url, audio="micamp")
    assert (data.folder.name, data.ids_with_audio) == ("guitar-techs-micamp", ["P3_music_01"])
    with pytest.raises(gb.GuitarbenchError, match="cannot be downloaded"):
        gb.prepare("egdb")


def test_audio_none_skips_audio_downloads(server, monkeypatch):
    labels = json.dumps(make_jams_document(make_track("01"))).encode()
    serve_dataset(server, monkeypatch, "egset12", {"01.jams": labels, "01.wav": WAV_CONTENT})
    assert gb.prepare("egset12", mirror=server.url, audio="none").ids == ["01"]
    assert [path for path, _ in server.requests] == ["/01.jams"]


@pytest.mark.parametrize(
    ("name", "zip_name", "label_path", "labels"),
    [
        ("idmt", "IDMT-SMT-GUITAR_V2.zip", "dataset3/annotation/a.xml", format_idmt_xml((0, 1, 40, 1, 0))),
        ("guitar-techs", "P3_music.zip", "P3_music/midi/midi_01.mid", encode_midi(("e", 0, 64))),
    ],
    ids=["idmt", "guitar-techs"],
)
def test_audio_none_downloads_only_label_members(server, monkeypatch, name, zip_name, label_path, labels):
    noise = np.random.default_rng(0).bytes(1_000_000)
    serve_dataset(
        server, monkeypatch, name, {zip_name: encode_zip({"a.wav": noise, label_path: labels, "b.wav": noise})}
    )
    server.resumes = False
    server.break_at = 0
    with pytest.raises(gb.GuitarbenchError, match="ignores range requests"):
        gb.prepare(name, mirror=server.url, audio="none")
    server.resumes, server.break_at, server.sent_bytes = True, None, 0
    for _ in range(2):
        assert [len(track.notes) for track in gb.prepare(name, mirror=server.url, audio="none")] == [1]
        assert server.sent_bytes < 70_000


def test_guitar_techs_assigns_strings_by_track_name():
    take = {
        "midi/midi_A.mid": encode_midi(("e", 0, 65), ("E", 0, 65), ("B", 0)),
        "audio/directinput/directinput_A.wav": WAV_CONTENT,
    }
    files = {f"P3_music/{name}": content for name, content in take.items()}
    files["P1_scales.zip"] = encode_zip(
        {f"P1_scales/{name}": value for name, value in take.items()} | {"__MACOSX/P1_scales/midi/._midi_A.mid": "x"}
    )
    data = gb.prepare("guitar-techs", write_files(files | {"P2_scales.zip": encode_zip(take)}))
    assert data.ids_with_audio == ["P1_scales_A", "P2_scales_A", "P3_music_A"]
    assert [(get_positions(track), track.duration, track.beats) for track in data] == [([(0, 25), (5, 1)], 2, None)] * 3
    assert gb.make_split(data=data).folds == (gb.Fold("test", ("P1_scales_A", "P2_scales_A"), (), ("P3_music_A",)),)
    assert "grid_tab_f1" not in gb.score(gb.export(data, "notes", format="csv"), data=data).mean
    with pytest.raises(gb.GuitarbenchError, match=r"midi_B.mid has notes in a track called 'b'"):
        gb.prepare("guitar-techs", write_files({"P3_music/midi/midi_B.mid": encode_midi(("b", 0, 60))}))


def test_egdb_assigns_strings_by_channel_and_excludes_test_tones(cli, small_dataset):
    labels = encode_midi(("6", 0, 64, 86), ("1", 5, 39, 41))
    clips = {f"audio_label/{n}.midi": labels for n in (1, 33, 40, 216)} | {
        f"audio_{tone}/{n}.wav": WAV_CONTENT for n in (1, 40, 216) for tone in ("DI", "Plexi")
    }
    assert "MIDI 39 on string 0 at 0.00 s" in cli("prepare", "egdb", "--source", write_files(clips)).stderr
    data = gb.open_dataset("egdb")
    assert (data.ids, get_positions(data.track("1"))) == (["1", "216"], [(0, 1), (5, 0), (5, 22)])
    gb.prepare("egdb", "source", "plexi", audio="none")
    plexi = gb.prepare("egdb", "source", "plexi", audio="plexi")
    assert gb.make_split(data=plexi).folds == (gb.Fold("test", (), (), ("216",)),)
    gb.train_baseline(data=[small_dataset, data, plexi], folds="00", steps=1, out="run")
    assert StoredRun.read("run").folds["00"].train[1:] == [["1"], []]
    with pytest.raises(gb.GuitarbenchError, match="its strings cannot play"):
        gb.prepare("egdb", write_files({"audio_label/2.midi": encode_midi(("", 0, 40, 42, 43))}))
    with pytest.raises(gb.GuitarbenchError, match=r"a note starts at 4.5 s, but the track ends at 2.0 s"):
        gb.prepare(
            "egdb", write_files({"audio_label/2.midi": encode_midi(("", 0, *[64] * 10)), "audio_DI/2.wav": WAV_CONTENT})
        )


def test_idmt_reads_tunings_and_pairs_recordings_by_prefix():
    events = (1, 1.5, 59, 1, 7, "HA"), (0, 1.2, 46, 1, 5, "??"), (0.5, 0.6, 50, 3, 0, "DN")
    labels = {
        "dataset1/Fender Strat/annotation/G53.xml": format_idmt_xml((0, 1, 40, 1, 0)),
        "dataset1/Ibanez Neck/annotation/G53.xml": format_idmt_xml((0, 1, 38, 1, 0), tuning="38  45  50  55  59  64"),
        "dataset2/annotation/AR_Lick13_FNVSBHD.xml": format_idmt_xml(*events, tuning="40,45,50,55,59,64"),
        "dataset4/annotation/other.xml": "skipped",
    }
    audio = [
        "dataset1/Fender Strat/audio/G53.wav",
        "dataset1/Ibanez Neck/audio/G53.wav",
        "dataset2/audio/AR_Lick13_FN.wav",
    ]
    members = {
        f"IDMT-SMT-GUITAR_V2/{name}": value for name, value in (labels | dict.fromkeys(audio, WAV_CONTENT)).items()
    }
    data = gb.prepare("idmt", write_files({"IDMT-SMT-GUITAR_V2.zip": encode_zip(members)}))
    assert data.ids_with_audio == [
        "dataset1_Fender_Strat_G53",
        "dataset1_Ibanez_Neck_G53",
        "dataset2_AR_Lick13_FNVSBHD",
    ]
    _, dropped, lick = data
    assert dropped.tuning.strings[0] == 38
    assert (list(lick.notes.fret), list(lick.notes.has(gb.Technique.HARMONIC))) == ([5, 0, 7], [False, False, True])
    alone = gb.prepare("idmt", write_files({name: labels[name] for name in labels if "Lick" in name}, "part"), "part")
    assert {(fold.name, fold.test) for fold in gb.make_split("group", alone).folds} < {
        (fold.name, fold.test) for fold in gb.make_split("group", data).folds
    }
    for content, cause in {
        format_idmt_xml(*[(0, 1, 64, 1, 0)] * 3): "pitches of 3 notes",
        format_idmt_xml((0, 1, 40)): "event 1",
        "<a": "line 1",
    }.items():
        with pytest.raises(gb.GuitarbenchError, match=f"bad.xml cannot be read: .*{cause}"):
            gb.prepare("idmt", write_files({"dataset3/annotation/bad.xml": content}, "bad"))


def prepare_idmt_labels(paths, content=None):
    content = content or format_idmt_xml((0, 1, 40, 1, 0))
    files = {
        f"{directory}/annotation/{stem}.xml": content for directory, _, stem in (path.rpartition("/") for path in paths)
    }
    return gb.prepare("idmt", write_files(files), audio="none")


def test_idmt_keeps_the_same_music_in_one_song():
    songs = [
        [
            "dataset1/Fender Strat/G53-45200-1111-00014",
            "dataset1/Ibanez HU/G53-45200-1111-248",
            "dataset2/AR_A_fret_0-20",
            "dataset2/LP_A_muted5",
        ],
        ["dataset1/Fender Strat/G53-40100-1111-00001", "dataset2/FS_E_fret_0-20"],
        ["dataset1/Fender Strat/G53-65601-1111-00067", "dataset2/FS_E1_fret_0-20"],
        ["dataset1/Fender Chords/1-E1-Major 00", "dataset1/Ibanez HU Chords/1-E1-Major 00"],
        ["dataset1/Fender Chords/2-E1-Minor 00"],
        ["dataset2/AR_NH_V", "dataset2/LP_NH_V"],
        ["dataset2/AR_DN_III_VIII_XIV", "dataset2/FS_DN_III_VIII_XIV"],
        ["dataset2/AR_Lick1_FN", "dataset2/LP_Lick1_MVSDN", "dataset2/FS_Lick7_KN_Lage"],
        ["dataset2/AR_Lick2_FN", "dataset2/LP_Lick5_KN", "dataset2/FS_Lick8_MN"],
        ["dataset2/AR_Lick10_FN"],
        ["dataset3/pathetique_mono", "dataset3/pathetique_poly"],
    ]
    data = prepare_idmt_labels(path for song in songs for path in song)
    expected = {frozenset(path.replace("/", "_").replace(" ", "_") for path in song) for song in songs}
    assert {frozenset(fold.test) for fold in gb.make_split("song", data).folds} == expected
    for fold in gb.make_split("group", data).folds:
        assert all(song <= set(fold.test) or song.isdisjoint(fold.test) for song in expected)


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "ISO-8859-1"])
def test_idmt_keeps_techniques_in_any_declared_encoding(encoding):
    events = format_idmt_xml((0, 1, 45, 1, 5, "VI", "MU"), (1, 2, 64, 1, 5, "HA", "PK"), (2, 3, 45, 1, 5, "NO", "MU"))
    content = f'<?xml version="1.0" encoding="{encoding}"?><!-- Abeßer -->{events}'
    [track] = prepare_idmt_labels(["dataset3/a"], content.encode(encoding))
    names = [gb.Technique(int(flags)).get_names() for flags in track.notes.technique]
    assert names == [["palm_mute", "vibrato"], ["harmonic"], ["palm_mute"]]
    assert track.notes.get_sounding_pitches(track.tuning).tolist() == [45, 64, 45]
    with pytest.raises(gb.GuitarbenchError, match=r"a\.xml cannot be read: unknown encoding"):
        prepare_idmt_labels(["dataset3/a"], content.replace(encoding, "unknown"))


def test_real_idmt_technique_counts(shared):
    tracks = list(gb.prepare("idmt", shared / "idmt", audio="none"))
    expected = {"PALM_MUTE": 1365, "VIBRATO": 138, "BEND": 165, "SLIDE": 97, "HARMONIC": 93, "DEAD": 117}
    assert {name: sum(track.notes.has(gb.Technique[name]).sum() for track in tracks) for name in expected} == expected


def test_licks_have_one_signature_from_the_zip_the_resampled_copy_and_labels_alone(shared):
    """Only two licks have audio, since decoding all of it is slow. The others test the labels-only path again."""
    root, names = shared / "idmt", ["FS_Lick2_FN", "AR_Lick11_KN"]
    labels = {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*.xml")}
    flac_files = {f"dataset2/audio/{name}.flac": (root / f"dataset2/audio/{name}.flac").read_bytes() for name in names}
    members = labels | {"dataset1/Fender Strat/annotation/G53.xml": format_idmt_xml((0, 1, 40, 1, 0))}
    for name in flac_files:
        members[name.replace(".flac", ".wav")] = encode_wav(soundfile.read(root / name)[0].repeat(2)[:-1], 44100)
    archive = encode_zip({f"IDMT-SMT-GUITAR_V2/{name}": content for name, content in members.items()})
    copies = [
        gb.prepare("idmt", write_files({"IDMT-SMT-GUITAR_V2.zip": archive}, "zip"), "zipped"),
        gb.prepare("idmt", write_files(labels | flac_files, "flac"), "resampled"),
        gb.prepare("idmt", root, "labels", audio="none"),
    ]
    assert [len(copy.ids_with_audio) for copy in copies] == [2, 2, 0]
    assert copies[2].track("dataset2_FS_Lick2_FN").duration == pytest.approx(
        len(copies[1].waveform("dataset2_FS_Lick2_FN")) / 22050, abs=1e-3
    )
    directory = gb.export(copies[2], "notes", format="csv")
    for split, expected_tracks in (("licks", "132/132"), ("licks-dev", "66/66")):
        (signature,) = {gb.score(directory, data=copy, split=split).signature for copy in copies}
        assert (signature.data, signature.tracks) == ("idmt-7544110", expected_tracks)


def test_licks_are_never_trained_on():
    lick, development_lick, piece = "dataset2_FS_Lick1_FN", "dataset2_AR_Lick9_FN", "dataset3_piece"
    data = prepare_idmt_labels(name.replace("_", "/", 1) for name in (lick, development_lick, piece))
    assert data.manifest.labels[lick].modified
    assert gb.make_split(data=data).folds == (gb.Fold("test", (), (), (lick,)),)
    assert gb.make_split("licks-dev", data).folds == (gb.Fold("test", (), (), (development_lick,)),)
    assert list_training_ids(data.manifest) == [piece]
    for split in ("all", "group", "songs", "random", "subset", "official"):
        folds = build_named_split(split, data.manifest.catalog).folds
        assert not [name for fold in folds for name in fold.train + fold.validation if name[9:11] in ("FS", "LP")]


@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [
        ("guitarset", {"players": 360, "players-4-1-1": 360, "cross-player": 180, "unseen": 60, "random-42": 36}),
        ("egset12", {"official": 12}),
        ("guitar-techs", {"official": 12}),
        ("egdb", {"official": 25}),
        ("idmt", {"licks": 132, "licks-dev": 66}),
    ],
)
def test_test_tracks_of_each_official_split_are_known_without_any_file(name, expected_counts):
    definition = PUBLIC_SETS[name]
    catalog = {key: definition.get_attributes(key, definition.audio[0]) for key in definition.get_track_ids()}
    names = list_official_splits(Manifest(name, catalog, definition.release))
    counts = {split: sum(len(fold.test) for fold in build_named_split(split, catalog).folds) for split in names}
    assert counts == expected_counts


def patch_dataset(patch, name, **changes):
    patch.setitem(PUBLIC_SETS, name, replace(PUBLIC_SETS[name], **changes))


def score_labels(data, output_directory, **options):
    return gb.score(gb.export(data, output_directory, format="csv"), data=data, **options).signature


def test_idmt_from_an_earlier_release_gets_current_folds_and_is_updated(monkeypatch):
    paths, palm_muted = ["dataset2/AR_NH_V", "dataset2/LP_NH_V"], format_idmt_xml((0, 1, 40, 1, 0, "NO", "MU"))
    with monkeypatch.context() as patch:
        old_fields = {"label_version": 1, "release": None, "split": "group", "get_track_ids": None}
        patch_dataset(patch, "idmt", **old_fields, get_attributes=lambda key, _: {"song": key, "group": key[9:11]})
        patch.delitem(idmt.TECHNIQUE_CODES, "excitationStyle")
        old = prepare_idmt_labels(paths, palm_muted)
        old_signature = score_labels(old, "old")
        assert len(gb.make_split("group", old).folds) == 2
    migrated = gb.open_dataset("idmt")
    assert [fold.test for fold in gb.make_split("group", migrated).folds] == [tuple(old.ids)]
    migrated_signature = score_labels(migrated, "migrated", split="group")
    assert migrated.manifest.default_split == "licks"
    updated = prepare_idmt_labels(paths, palm_muted)
    assert all(track.notes.has(gb.Technique.PALM_MUTE).all() for track in updated)
    assert updated.manifest == gb.prepare("idmt", "source", "fresh", audio="none").manifest
    updated_signature = score_labels(updated, "updated", split="group")
    assert len({old_signature.labels, migrated_signature.labels, updated_signature.labels}) == 3


def test_egdb_from_an_earlier_release_never_uses_clip_33(monkeypatch):
    source = write_files({f"audio_label/{clip}.midi": encode_midi(("", 0, 64)) for clip in (1, 33, 216)})
    with monkeypatch.context() as patch:
        patch_dataset(patch, "egdb", label_version=1)
        patch.setattr(egdb, "MISMATCHED_CLIPS", (40, 69, 116))
        patch.setattr(egdb, "CLIPS", [*egdb.CLIPS, "33"])
        assert score_labels(gb.prepare("egdb", source), "old", split="all").tracks == "3/237"
    migrated = gb.open_dataset("egdb")
    assert [track.id for track in migrated] == ["1", "216", "33"]
    assert gb.make_split("all", migrated).folds[0].train == ("1", "216")
    assert score_labels(migrated, "migrated", split="all").tracks == "2/236"
    updated = gb.prepare("egdb", source)
    assert (updated.ids, len(updated.manifest.catalog)) == (["1", "216"], 236)


def test_jams_directory_keeps_tuning_and_leaks_are_detected(small_dataset, cli):
    track = make_track("a")
    document = make_jams_document(track) | {"sandbox": {"tuning": [38, 45, 50, 55, 59, 64]}}
    files = {
        "annotation/a #1.jams": json.dumps(document),
        "audio/a #1.wav": encode_wav(gb.synthesize(track.notes, track.duration)),
    }
    data = gb.prepare("jams", write_files(files, "mine"))
    assert (data.folder.name, data.ids_with_audio, data.track("a #1").tuning.strings[0]) == ("mine", ["a #1"], 38)
    assert not (data.folder / "features").exists()
    assert len(data.features("a #1")) == len(gb.frame_times(track.duration))
    np.testing.assert_allclose(sort_by_string(data.track("a #1").in_tuning().notes), sort_by_string(track.notes))

    copy = gb.prepare("jams", small_dataset.folder.parent / "source")
    assert (copy.ids_with_audio, copy.manifest.default_split) == (TRACK_IDS, "players")
    gb.train_baseline(data=small_dataset, folds="00,01", steps=1, out="run")
    assert "saw 4 scored tracks" in cli("predict", "run", "--data", copy.folder, ok=False).stderr


def test_renamed_recording_is_detected_as_leak(small_dataset, cli):
    source = small_dataset.folder.parent / "source"
    labels, audio_content = (
        (source / name).read_bytes()
        for name in (f"annotation/{TRACK_IDS[2]}.jams", f"audio_mono-mic/{TRACK_IDS[2]}_mic.wav")
    )
    copy = gb.prepare(
        "jams", write_files({"a/x.jams": labels, "a/x.wav": audio_content, "backing/x.wav": WAV_CONTENT}, "lab/set")
    )
    gb.train_baseline(data=small_dataset, folds="00", steps=1, out="run")
    assert "saw 1 scored track: x" in cli("predict", "run", "--data", copy.folder, ok=False).stderr
    gb.transcribe("lab/set/a/x.wav", model="run", format="csv", out="out")
    assert "saw 1 scored track: x" in cli("score", "out", "--data", copy.folder, ok=False).stderr
    with pytest.raises(gb.GuitarbenchError, match="is from another directory"):
        gb.prepare("jams", write_files({"x.jams": labels}, "other/set"))


def test_held_out_player_is_excluded_from_second_dataset(small_dataset, release, tmp_path):
    release["audio_mono-mic"] = {name: value for name, value in release["audio_mono-mic"].items() if name[:2] != "01"}
    data = gb.prepare("guitarset", write_release(tmp_path / "some", release))
    gb.train_baseline(
        data=[data, gb.prepare("jams", small_dataset.folder.parent / "source")], folds="01", steps=1, out="run"
    )
    assert not [name for name in StoredRun.read("run").folds["01"].seen if "/01_" in name]


def test_cross_dataset_table_shows_drop_from_primary_dataset(small_dataset, official_dataset, cli):
    data_directory, other = gb.predict("harmonic", [small_dataset, official_dataset])
    scores = [value.results["standard"].mean["frame_tab_f1"] for value in (data_directory, other)]
    rows = gb.format_cross_dataset([data_directory, other]).splitlines()
    assert [row.split()[-1] for row in rows[2:4]] == ["home", f"{scores[0] - scores[1]:.3f}"]


NEW_DATASET = """
from dataclasses import replace
from guitarbench.datasets.public.sets import egdb
DATASET = replace(egdb.DATASET, corpus="new", title="New", split="all", bibtex="@misc{new2027,\\n  year = {2027}\\n}")
"""
NEW_DATASET_SCRIPT = """
import sys
from guitarbench.datasets.public import sets
sets.__path__.append("sets")
from guitarbench.cli import main
main(["prepare", "new", "--help"], standalone_mode=False)
assert not {"numpy", "rich", "requests"} & sys.modules.keys()
main(["prepare", "new", "--source", "source"], standalone_mode=False)
from guitarbench.reports.citations import DATASETS, format_bibtex
print(format_bibtex([DATASETS["new"][1]]))
"""


def test_one_new_file_adds_a_dataset():
    write_files({"new.py": NEW_DATASET}, "sets")
    write_files({"audio_label/1.midi": encode_midi(("", 0, 64))})
    result = subprocess.run([sys.executable, "-c", NEW_DATASET_SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "marshall" in result.stdout.lower()
    assert "@misc{new2027" in result.stdout
    assert (gb.open_dataset("new").ids, gb.make_split(data="new").name) == (["1"], "all")
