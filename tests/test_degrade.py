import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import signal

import guitarbench as gb
from guitarbench.datasets.manifest import parse_audio_source
from guitarbench.synthesis.degradation import SIMULATORS, degrade_waveform, measure_active_level
from tests.factories import TRACK_IDS, make_track, read_directory_files, write_noisy_predictions, write_release
from tests.test_build import write_song

SAMPLE_RATE = 22050
CONDITIONS = pytest.mark.parametrize("condition", SIMULATORS)


@pytest.fixture(scope="module")
def waveform():
    """One second of silence, and four of guitar."""
    track = make_track("a")
    return np.pad(gb.synthesize(track.notes, track.duration)[: 4 * SAMPLE_RATE], (SAMPLE_RATE, 0))


def apply_condition(waveform, condition, seed=0, track_id="a"):
    return degrade_waveform(waveform, condition, seed=seed, track_id=track_id)


def measure_delay_ms(original, degraded):
    """Locate the peak of the whitened cross-correlation below 4 kHz."""
    spectrum = np.fft.rfft(degraded, 1 << 18) * np.fft.rfft(original, 1 << 18).conj()
    spectrum[np.fft.rfftfreq(1 << 18, 1 / SAMPLE_RATE) > 4000] = 0
    correlation = np.fft.fftshift(np.fft.irfft(spectrum / (np.abs(spectrum) + 1e-9)))
    return 1000 * (np.abs(correlation).argmax() - (1 << 17)) / SAMPLE_RATE


def measure_band_db(waveform, min_hz, max_hz):
    frequencies, power = signal.welch(waveform, SAMPLE_RATE, nperseg=2048)
    return 10 * np.log10(power[(frequencies >= min_hz) & (frequencies < max_hz)].sum() / power.sum())


@CONDITIONS
def test_audio_is_not_delayed_at_its_start_or_end(waveform, condition):
    assert measure_delay_ms(waveform, np.roll(waveform, 110)) == pytest.approx(5, abs=0.1)
    for seed in range(12 if condition == "room" else 3):
        degraded = apply_condition(waveform, condition, seed)
        assert (degraded.shape, degraded.dtype) == (waveform.shape, np.float32)
        for part in (slice(3 * SAMPLE_RATE), slice(3 * SAMPLE_RATE, None)):
            assert abs(measure_delay_ms(waveform[part], degraded[part])) < 1


@CONDITIONS
def test_output_depends_on_seed_and_track_only(waveform, condition):
    expected = apply_condition(waveform, condition)
    np.testing.assert_array_equal(apply_condition(waveform, condition), expected)
    np.testing.assert_allclose(apply_condition(waveform / 8, condition), expected, atol=1e-5)
    assert not np.array_equal(apply_condition(waveform, condition, seed=1), expected)
    assert not np.array_equal(apply_condition(waveform, condition, track_id="b"), expected)


@CONDITIONS
def test_silent_and_very_short_audio_stay_finite(condition):
    assert not apply_condition(np.zeros(1000, np.float32), condition).any()
    for length in (1, 50):
        degraded = apply_condition(np.full(length, 0.5, np.float32), condition)
        assert (len(degraded), np.isfinite(degraded).all()) == (length, True)


def test_phone_removes_bass_and_treble():
    degraded = apply_condition(np.random.default_rng(0).standard_normal(SAMPLE_RATE, np.float32), "phone")
    middle_db = measure_band_db(degraded, 1000, 1060)
    assert max(measure_band_db(degraded, 40, 100), measure_band_db(degraded, 10_000, 10_060)) < middle_db - 15


def test_room_has_the_documented_decay_time_and_direct_ratio():
    energy = np.square(apply_condition(signal.unit_impulse(2 * SAMPLE_RATE, dtype=np.float32), "room"), dtype=float)
    assert -6 <= 10 * np.log10(energy[0] / energy[1:].sum()) <= 0
    decay_db = 10 * np.log10(np.cumsum(energy[::-1])[::-1] / energy.sum() + 1e-12)
    assert 0.4 < 3 * np.count_nonzero((decay_db < -10) & (decay_db > -30)) / SAMPLE_RATE < 1.3


def test_noise_has_the_documented_signal_to_noise_ratio(waveform):
    degraded = apply_condition(waveform, "noise")
    clean = waveform * (degraded @ waveform) / (waveform @ waveform)
    assert 4.9 < 20 * np.log10(measure_active_level(clean) / measure_active_level(degraded - clean)) < 15.1


def test_codec_adds_audible_error(waveform):
    assert 0.5 < np.corrcoef(waveform, apply_condition(waveform, "codec"))[0, 1] < 0.99


def test_amplifier_adds_harmonics_without_aliasing():
    degraded = apply_condition(np.sin(2 * np.pi * 1300 * np.arange(SAMPLE_RATE) / SAMPLE_RATE, dtype="f4"), "amplifier")
    assert measure_band_db(degraded, 3850, 3950) > -25
    assert measure_band_db(degraded, 2500 - 20, 2500 + 60) < -40  # Where the 15th harmonic would alias.


def test_copy_differs_only_in_its_audio_and_is_scored_against_the_original(small_dataset, cli):
    result = cli("degrade", small_dataset.folder, "--condition", "phone", "room", "--out", "copies", "--seed", 3)
    assert result.stderr.endswith("copies/data-phone-seed3 copies/data-room-seed3\n")
    copy = gb.open_dataset("copies/data-room-seed3")
    assert (copy.manifest.labels, gb.make_split(data=copy)) == (
        small_dataset.manifest.labels,
        gb.make_split(data=small_dataset),
    )
    np.testing.assert_array_equal(
        copy.track(TRACK_IDS[0]).contours.time, small_dataset.track(TRACK_IDS[0]).contours.time
    )
    np.testing.assert_allclose(
        copy.waveform(TRACK_IDS[0]),
        apply_condition(small_dataset.waveform(TRACK_IDS[0]), "room", 3, TRACK_IDS[0]),
        atol=1e-4,
    )
    assert copy.features(TRACK_IDS[0]).shape == small_dataset.features(TRACK_IDS[0]).shape
    assert parse_audio_source(copy.feature_source) == ("mic", "room")

    signature = gb.score(write_noisy_predictions("degraded", copy, audio_source=copy.feature_source)).signature
    assert gb.score("degraded", data=small_dataset).signature == signature
    clean_signature = gb.score(write_noisy_predictions("clean", small_dataset)).signature
    assert str(signature) == str(clean_signature).replace("audio:mic", "audio:mic+room-v1-seed3")


def test_degraded_training_recording_counts_as_seen_under_another_name(small_dataset, release):
    files = {
        "x.jams": release["annotation"][f"{TRACK_IDS[2]}.jams"],
        "x.wav": release["audio_mono-mic"][f"{TRACK_IDS[2]}_mic.wav"],
    }
    (copy,) = gb.degrade(gb.prepare("jams", write_release(Path("renamed"), {"files": files})), "amplifier")
    shutil.rmtree(copy.folder / "features", ignore_errors=True)
    assert copy.fingerprints["x"] == small_dataset.fingerprints[TRACK_IDS[2]]
    gb.train_baseline(data=small_dataset, folds="00", steps=1, out="run")
    with pytest.raises(gb.GuitarbenchError, match="saw 1 scored track: x"):
        gb.predict("run", copy)


def test_second_run_follows_the_original(data_directory, read_log):
    for seed, name in ((2, "a"), (3, "b")):
        write_song(name, seed, played_seed=seed)
    gb.degrade(gb.build_dataset(from_gp="songs"), "noise")
    expected = read_directory_files(data_directory / "songs-noise")
    read_log()
    gb.degrade("songs", "noise")
    assert (read_log(), read_directory_files(data_directory / "songs-noise")) == ("Nothing had changed.", expected)
    Path("songs/b.gp5").unlink()
    original = gb.build_dataset(from_gp="songs", prune=True, sustain="ring")
    (copy,) = gb.degrade("songs", "noise")
    assert (copy.manifest.labels, copy.ids_with_audio) == (original.manifest.labels, ["a"])
    assert sorted(path.parent.name for path in copy.folder.glob("*/*")) == ["audio", "labels"]


def test_invalid_request_changes_nothing(release, data_directory, cli):
    source = write_release(Path("source"), release)
    gb.prepare("guitarset", source)
    gb.prepare("guitarset", source, "guitarset-room", audio="none")
    expected = read_directory_files(data_directory)
    for args, message in [
        (["guitarset", "--condition", "fone"], "no condition 'fone'"),
        (["guitarset", "--seed", -1], "--seed must be an integer from 0"),
        (["guitarset-room"], "has no audio to degrade"),
        (["guitarset"], "guitarset-room is not a copy of"),
    ]:
        assert message in cli("degrade", *args, ok=False).stderr
    assert (read_directory_files(data_directory), len(list(data_directory.iterdir()))) == (expected, 2)
