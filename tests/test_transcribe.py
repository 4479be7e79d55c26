"""From recordings to tablature, with the bundled weights."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import guitarpro
import jams
import numpy as np
import pytest

import guitarbench as gb
from guitarbench.formats import recording
from guitarbench.formats.ascii_tab import format_tab
from guitarbench.formats.notes_csv import read_notes_csv
from guitarbench.music.beat_tracking import track_beats
from guitarbench.music.notation import notate_track
from tests.factories import count_notes, encode_wav, make_notes, make_score_track, write_compressed


def write_recording(name, track, **options):
    Path(name).write_bytes(encode_wav(gb.synthesize(track.notes, track.duration + 0.3, tuning=track.tuning, **options)))
    return name


def compute_pitch_f1(reference, estimate):
    pitches = [item.tuning.get_pitch(item.notes.string, item.notes.fret) for item in (reference, estimate)]
    counts = count_notes(reference.notes, pitches[0], estimate.notes, pitches[1])["onset"]
    return 2 * counts["pitch_matches"] / (len(reference.notes) + len(estimate.notes))


def test_every_format_is_written_and_read_back(cli):
    track = make_score_track(2)
    write_compressed(Path("ä #1.m4a"), gb.synthesize(track.notes, track.duration)[:, None], 22050)
    assert "\ne|-" in cli("transcribe", "ä #1.m4a").stdout
    assert not Path("transcriptions").exists()
    transcription = {
        format: gb.transcribe(".", format=format, out="out")[0] for format in ("csv", "jams", "midi", "gp5", "txt")
    }
    assert compute_pitch_f1(track, transcription["csv"].track) > 0.9
    assert transcription["gp5"].track.tempo == pytest.approx(track.tempo, rel=0.01)
    assert transcription["txt"].path.read_text("utf-8") == transcription["csv"].text
    assert jams.load(str(transcription["jams"].path))
    assert len(read_notes_csv(transcription["csv"].path, gb.Tuning())) == len(transcription["csv"].track.notes)
    for option, format in (("from_gp", "gp5"), ("from_midi", "midi")):
        (built,) = gb.build_dataset(**{option: transcription[format].path}, out=format)
        assert sorted(built.notes.fret) == sorted(transcription["csv"].track.notes.fret)
    assert "--overwrite" in cli("transcribe", "ä #1.m4a", "--out", "out", ok=False).stderr
    cli("transcribe", "ä #1.m4a", "--out", "out", "--format", "midi", "--overwrite")


@pytest.mark.parametrize(
    "tuning", [gb.Tuning((38, 45, 50, 55, 59, 64)), gb.Tuning((39, 44, 49, 54, 58, 63)), gb.Tuning(capo=3)]
)
def test_frets_count_from_tuning_and_capo(tuning):
    track = gb.Track(
        "a",
        6,
        make_notes(*((index / 2, index / 2 + 0.4, index % 6, index // 6 * 2) for index in range(12))),
        tuning=tuning,
    )
    (transcription,) = gb.transcribe(write_recording("a.wav", track), tuning=tuning)
    assert compute_pitch_f1(track, transcription.track) > 0.9
    assert (
        transcription.track.notes.string[0],
        transcription.track.notes.fret[0],
        transcription.track.notes.fret.min(),
    ) == (0, 0, 0)


@pytest.mark.parametrize("level", [0, 3e-5, 0.01])
@pytest.mark.parametrize("samples", [1, 60_000])
def test_silence_and_noise_give_no_notes(level, samples):
    Path("a.wav").write_bytes(encode_wav(level * np.random.default_rng(0).uniform(-1, 1, samples)))
    (transcription,) = gb.transcribe("a.wav", format="gp5")
    assert transcription.text == "a: no notes\n"


@pytest.mark.parametrize("distortion", ["click", "offset", "sharp", "flat"])
def test_notes_are_robust_to_click_dc_offset_and_detuning(distortion):
    track = make_score_track(1, bars=3)
    signal, speed = gb.synthesize(track.notes, track.duration), {"sharp": 1.022, "flat": 0.978}.get(distortion, 1)
    Path("plain.wav").write_bytes(encode_wav(signal))
    signal = 0.01 * signal + {"click": 0.9 * (np.arange(len(signal)) // 20 == 999), "offset": 0.3}.get(distortion, 0)
    Path("distorted.wav").write_bytes(encode_wav(signal, round(22050 * speed)))
    plain, distorted = (item.track.notes for item in gb.transcribe(["plain.wav", "distorted.wav"]))
    distorted = replace(distorted, onset=distorted.onset * speed, offset=distorted.offset * speed)
    assert count_notes(plain, plain.fret, distorted, distorted.fret)["onset"]["tab_matches"] > 0.85 * len(plain)


@pytest.mark.parametrize("downbeat", [0.03, 0.3, 1.25])
def test_constant_tempo_and_meter_are_written(downbeat):
    write_recording("a.wav", make_score_track(0, bars=4))
    (transcription,) = gb.transcribe("a.wav", format="gp5", tempo=92.4, meter="3/4", downbeat=downbeat)
    score = guitarpro.parse(transcription.path)
    bars = score.tracks[0].measures
    assert (score.tempo, {bar.timeSignature.numerator for bar in bars[1:]}) == (92, {3})
    assert not any(beat.effect.mixTableChange for bar in bars for beat in bar.voices[0].beats)


def test_long_recording_has_no_chunk_artifacts_or_drift():
    track, repeats = make_score_track(1, bars=2), 25
    period = 2048 * int(track.duration * 22050 / 2048 + 4)
    single_signal = gb.synthesize(replace(track.notes, onset=track.notes.onset + 0.1), period / 22050)
    Path("a.wav").write_bytes(encode_wav(np.tile(single_signal, repeats)))
    notes = gb.transcribe("a.wav", format="csv")[0].track.notes
    repetition = notes.onset // (period / 22050)
    onsets = [np.sort(notes.onset[repetition == index] - index * period / 22050) for index in range(1, repeats - 1)]
    assert len(onsets[0]) > 5
    np.testing.assert_allclose(onsets, [onsets[0]] * len(onsets), atol=0.003)


def test_unreadable_file_is_reported_and_others_are_written(cli):
    Path("bad.mp3").write_text("not audio")
    assert (
        "bad.mp3 cannot be read"
        in cli(
            "transcribe", "bad.mp3", write_recording("a.wav", make_score_track(0, bars=1)), "--format", "csv", ok=False
        ).stderr
    )
    assert Path("transcriptions/a.csv").exists()


def test_score_refuses_the_tracks_that_the_weights_were_trained_on(small_dataset, cli):
    audio = small_dataset.folder.parent / "source" / "audio_mono-mic"
    gb.transcribe(sorted(audio.glob("01_*")), format="csv", out="out")
    result = gb.score("out", data=small_dataset)
    assert (result.signature.leak, result.mean["onset_pitch_f1"] > 0.8) == ("none", True)
    gb.transcribe(sorted(audio.glob("00_*")), format="csv", out="out")
    assert "saw 2 scored tracks" in cli("score", "out", "--data", small_dataset.folder, ok=False).stderr


@pytest.mark.parametrize("recipe", ["tabcnn-fast", "tab-estimator", "fretnet"])
def test_any_run_can_transcribe(small_dataset, recipe):
    run = gb.train_baseline(
        recipe, data=small_dataset, folds="00", steps=1, overrides={"batch_size": 1, "run_length": 2}
    )
    track = make_score_track(0, bars=5)
    (transcription,) = gb.transcribe(write_recording("a.wav", track), model=run.folder, format="csv", out="out")
    assert transcription.track.notes.find_first_error(6) is None
    assert transcription.track.notes.offset.max(initial=0) <= transcription.track.duration
    with pytest.raises(gb.GuitarbenchError, match="record of another model"):
        gb.transcribe("a.wav", out="out")


def test_real_recordings(shared):
    """The electric guitar is new to the weights. The acoustic one only shows that they are intact."""
    for name, source in {"egset12": shared / "other-sets" / "egset12" / "excerpt", "guitarset": Path("source")}.items():
        if name == "guitarset":
            for archive, suffix in (("annotation", ".jams"), ("audio_mono-mic", "_mic.wav")):
                with zipfile.ZipFile(shared / "guitarset" / f"{archive}.zip") as file:
                    file.extract(f"05_Jazz3-137-Eb_comp{suffix}", source)
        (reference,) = gb.prepare(name, source)
        assert compute_pitch_f1(reference, gb.transcribe(source)[0].track) > 0.75


def test_given_beats_are_kept():
    write_recording("a.wav", make_score_track(0, bars=2))
    beats = gb.transcribe("a.wav", tempo=90, meter="3/4", downbeat=1.0)[0].track.beats
    assert beats.time[beats.position == 1][:2] == pytest.approx([1, 3])
    Path("beats.csv").write_text("Time;Position\n1,0;4\n1,5;1\n2,1;2\n")
    beats = gb.transcribe("a.wav", beats="beats.csv")[0].track.beats
    assert (beats.time[:6], list(beats.position[:6])) == (pytest.approx([0, 0.5, 1, 1.5, 2.1, 2.7]), [2, 3, 4, 1, 2, 3])


@pytest.mark.parametrize("seed", range(4))
def test_beats_follow_a_drifting_performance_and_strums_become_chords(seed):
    track = make_score_track(seed, bars=16, style=0)

    def warp_times(times):
        return 0.3 + times + 0.25 * np.sin(times / 6)

    notes = replace(
        track.notes,
        onset=warp_times(track.notes.onset) + 0.004 * track.notes.string,
        offset=warp_times(track.notes.offset),
    )
    beats = track_beats(replace(track, notes=notes.sort_rows(), duration=track.duration + 1))
    assert np.median(np.abs(beats.time[:, None] - warp_times(track.beats.time)).min(0)) < 0.03
    notated = notate_track(replace(track, notes=notes.sort_rows(), beats=beats), simplify=True)
    chords = [
        beat for bar in notated.bars for beat in bar.beats if any(note.start == beat.start for note in beat.notes)
    ]
    assert len(chords) == len(set(track.notes.onset))


def test_ascii_tab_layout():
    track = gb.Track(
        "riff", 2, make_notes((0, 1, 0, 3), (0.01, 1, 1, 10), (1, 2, 5, 0)), gb.Beats.steady(120, 1), tempo=120
    )
    lines = format_tab(track).splitlines()
    assert lines[0] == "riff: 4/4 at 120, tuning E A D G B E"
    assert [lines[3], *lines[7:]] == ["e|-----------0--------|", "A|-10-----------------|", "E|-3------------------|"]


def test_overwrite_replaces_only_earlier_transcriptions():
    write_recording("a.wav", make_score_track(0, bars=1))
    Path("a.txt").write_text("lyrics")
    gb.transcribe("a.wav", format="csv", out=".")
    with pytest.raises(gb.GuitarbenchError, match=r"a\.txt was not written by transcribe"):
        gb.transcribe("a.wav", format="txt", out=".", overwrite=True)
    with pytest.raises(gb.GuitarbenchError, match=r"already contains transcriptions: a\.csv"):
        gb.transcribe("a.wav", format="csv", out=".")
    assert Path("a.txt").read_text() == "lyrics"

    # A version 1 record lists no files and has fewer settings.
    record = json.loads(Path("record.json").read_text())
    del record["files"], record["settings"]["tuning_correction"], record["settings"]["weights_provenance"]
    Path("record.json").write_text(json.dumps(record | {"format_version": 1}))
    assert gb.transcribe("a.wav", format="csv", out=".", overwrite=True)[0].path.exists()


def test_compressed_recording_is_decoded_once(monkeypatch):
    track = make_score_track(0, bars=8)
    write_compressed(path := Path("a.flac"), np.outer(gb.synthesize(track.notes, track.duration), [1, -1]) / 2, 22050)
    expected = recording.read_recording(path).samples
    monkeypatch.setattr(recording, "MAX_CACHED_BYTES", 1000)
    with recording.open_recording(path) as read:
        path.unlink()
        for _ in range(2):
            np.testing.assert_array_equal(np.concatenate([block.samples for block in read()]), expected)
