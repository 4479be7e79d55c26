import librosa
import numpy as np
import pytest

from guitarbench import frame_times, synthesize
from guitarbench.features import registry
from guitarbench.formats.wav import Recording
from guitarbench.music.composer import HAND_SPAN, STYLES, compose_track
from tests.factories import make_notes, make_track


def compute_librosa_cqt(signal):
    return np.abs(librosa.cqt(signal, n_bins=192, bins_per_octave=24)).T


@pytest.mark.parametrize("samples", [40_001, 512 * 100, 512 * 2100 - 1])
def test_cqt_equals_librosa(samples):
    signal = np.random.default_rng(samples).standard_normal(samples, np.float32)
    expected = compute_librosa_cqt(signal)
    np.testing.assert_allclose(registry.FEATURES["cqt"].transform_signal(signal), expected, atol=1e-5 * expected.max())


def test_stored_cqt_equals_librosa_on_real_recording(real_guitarset):
    name = real_guitarset.ids_with_audio[0]
    expected = compute_librosa_cqt(
        librosa.resample(librosa.util.normalize(real_guitarset.waveform(name, 44100)), orig_sr=2, target_sr=1)
    )
    np.testing.assert_allclose(real_guitarset.features(name), expected, atol=1e-5 * expected.max())


def test_log_and_harmonic_cqts_equal_librosa():
    track = make_track("any")
    signal = synthesize(track.notes, track.duration)

    def scale_to_db(magnitude):
        return librosa.amplitude_to_db(magnitude, ref=np.max) / 80 + 1

    np.testing.assert_allclose(
        registry.FEATURES["log_cqt"].transform_signal(signal), scale_to_db(compute_librosa_cqt(signal)), atol=1e-3
    )
    for layer, harmonic in zip(
        registry.FEATURES["hcqt"].transform_signal(signal).swapaxes(0, 1), (0.5, 1, 2, 3, 4, 5), strict=True
    ):
        expected = librosa.cqt(signal, fmin=harmonic * librosa.note_to_hz("E2"), n_bins=144, bins_per_octave=36)
        np.testing.assert_allclose(layer, scale_to_db(np.abs(expected)).T, atol=1e-3)


def test_mel_equals_tabcnn_preprocessing(shared, real_guitarset):
    name = "05_Rock1-130-A_comp"
    expected = np.load(shared / "guitarset" / "tabcnn_mel" / f"{name}.npz")["repr"].astype(float)
    np.testing.assert_allclose(real_guitarset.features(name, "mel"), expected, atol=1e-3 * expected.max())


@pytest.mark.parametrize("name", registry.FEATURES)
def test_silence_gives_zeros(name):
    rows = registry.compute_features(Recording(np.zeros((4410, 1), np.int16), 44100), name)
    assert rows.shape == (len(frame_times(0.1)), *registry.FEATURES[name].shape)
    np.testing.assert_allclose(rows, 0, atol=1e-6)


def find_peak_hz(signal, near):
    spectrum, hz = np.abs(np.fft.rfft(signal * np.hanning(len(signal)), 1 << 18)), np.fft.rfftfreq(1 << 18, 1 / 22050)
    return hz[np.argmax(spectrum * (np.abs(hz - near) < 100))]


def test_same_pitch_is_more_inharmonic_on_lower_string():
    def measure_partial_ratio(string, fret, seed):
        signal = synthesize(make_notes((0.1, 0.39, string, fret)), 0.5, seed=seed)
        first = find_peak_hz(signal, 329.6)
        assert first == pytest.approx(329.6, rel=0.015)
        return find_peak_hz(signal, 8.05 * first) / first

    assert all(measure_partial_ratio(2, 14, seed) > measure_partial_ratio(5, 0, seed) + 0.02 for seed in range(5))


def test_synthesis_is_timed_and_seeded():
    notes = make_notes((1.0, 1.5, 1, 3))
    signal = synthesize(notes, 3, seed=1)
    assert np.argmax(np.abs(signal) > 0.1) / 22050 == pytest.approx(1.0, abs=0.005)
    assert np.abs(signal[2 * 22050 :]).max() < 0.02
    np.testing.assert_array_equal(signal, synthesize(notes, 3, seed=1))
    assert not np.allclose(signal, synthesize(notes, 3, seed=2), atol=0.01)


@pytest.mark.parametrize("style", STYLES, ids=lambda style: style.name)
def test_composed_parts_are_playable(style):
    for seed in range(10):
        track = compose_track("part", style, bars=8, seed=seed)
        notes = track.notes
        assert notes.find_first_error(6) is None
        assert notes.offset.max() <= track.duration
        for onset in notes.onset:
            active_notes = notes[(notes.onset <= onset) & (onset < notes.offset)]
            assert len(set(active_notes.string)) == len(active_notes)
            assert not active_notes.fret.any() or np.ptp(active_notes.fret[active_notes.fret > 0]) < HAND_SPAN
