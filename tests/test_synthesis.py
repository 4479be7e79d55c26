"""The synthesizer's techniques and guitars, sample directories, and training excerpts."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

import guitarbench as gb
from guitarbench import GuitarbenchError, Technique
from guitarbench.features.inharmonicity import measure_note
from guitarbench.features.partials import BIN_WIDTH_HZ, compute_linear_spectrum
from guitarbench.music.fretboard import STANDARD_TUNING, hz_to_midi
from guitarbench.synthesis import guitar
from guitarbench.synthesis.excerpts import EXCERPT_LENGTH, ExcerptSource
from guitarbench.synthesis.filters import convolve, interpolate, transform_spectra
from guitarbench.synthesis.phrases import add_techniques, draw_phrase
from guitarbench.synthesis.samples import SampleLibrary

INHARMONICITY = np.array([1.3e-4, 9e-5, 5e-5, 3e-5, 7e-5, 2e-5])
HEADER = "file,guitar,kind,string,midi_pitch,technique\n"


def render_note(technique=0, *, string=3, fret=7, bend=None, **options):
    notes = gb.Notes([0.02], [1.0], [string], [fret], technique=[technique], bend=bend)
    return gb.synthesize(notes, 1.1, **options)


def track_pitch(waveform, pitch):
    """Return the strongest peak within 3.5 semitones of the second partial, in semitones from it, for each frame."""
    level = np.log(compute_linear_spectrum(waveform)[3:40] + 1e-9)
    is_near = np.abs(hz_to_midi((np.arange(level.shape[1]) + 1e-9) * BIN_WIDTH_HZ) - pitch - 12) < 3.5
    peak = np.where(is_near, level, -99).argmax(1)
    left, top, right = np.take_along_axis(level, peak[:, None] + [-1, 0, 1], 1).T
    return hz_to_midi((peak + (right - left) / (2 * (2 * top - left - right))) * BIN_WIDTH_HZ) - pitch - 12


@pytest.fixture
def sample_directory():
    """Six notes of the D string, with four times the inharmonicity of INHARMONICITY."""
    Path("samples").mkdir()
    for fret in range(6):
        soundfile.write(f"samples/{fret}.wav", render_note(string=2, fret=fret, stiffness=4 * INHARMONICITY), 22050)
    Path("samples/index.csv").write_text(HEADER + "".join(f"{n}.wav,mine,steel,2,{50 + n},normal\n" for n in range(6)))
    return Path("samples")


def test_filters_match_their_definitions():
    signal, response = np.random.default_rng(0).standard_normal((2, 3000), np.float32)
    np.testing.assert_allclose(convolve(signal, response[:50]), np.convolve(signal, response[:50])[:3000], atol=1e-4)
    np.testing.assert_allclose(transform_spectra(signal, lambda spectra: spectra), signal, atol=1e-5)
    positions = np.array([1.5, 4.25, 7])
    assert interpolate(np.arange(10.0) ** 3, positions) == pytest.approx(positions**3)


@pytest.mark.parametrize("seed", range(3))
def test_bend_reaches_its_written_pitch_and_vibrato_oscillates(seed):
    plain = track_pitch(render_note(seed=seed), 62)
    assert np.ptp(plain) < 0.08
    assert track_pitch(render_note(Technique.BEND, bend=[2], seed=seed), 62).max() == pytest.approx(2, abs=0.25)
    vibrato = track_pitch(render_note(Technique.VIBRATO, seed=seed), 62)[12:]
    assert np.ptp(vibrato) > 0.08
    assert (np.diff(np.sign(vibrato - vibrato.mean())) != 0).sum() >= 4


def test_slide_ends_on_its_destination():
    notes = gb.Notes([0.02, 0.5], [0.5, 1], [3, 3], [7, 9], technique=[Technique.SLIDE, 0])
    for seed in range(4):
        assert track_pitch(gb.synthesize(notes, 1.1, seed=seed), 62)[[2, -2]] == pytest.approx([0, 2], abs=0.15)


def test_palm_mutes_and_dead_notes_decay_sooner():
    def measure_decay(technique):
        waveform = render_note(technique, string=0, fret=3, guitar="electric")
        return waveform[5000:7000].std() / waveform[500:1500].std()

    assert measure_decay(0) > 3 * measure_decay(Technique.PALM_MUTE)
    assert measure_decay(Technique.PALM_MUTE) > measure_decay(Technique.DEAD)


def test_natural_harmonic_sounds_a_partial_of_the_open_string():
    power = compute_linear_spectrum(render_note(Technique.HARMONIC, string=1))[10:20].mean(0)
    third, others = (
        power[round(330 / BIN_WIDTH_HZ)],
        power[np.round(np.array([110, 165, 220]) / BIN_WIDTH_HZ).astype(int)],
    )
    assert third > 100 * others.max()


@pytest.mark.parametrize("fret", [1, 8])
def test_sampled_note_gets_the_requested_pitch_and_inharmonicity(sample_directory, monkeypatch, fret):
    monkeypatch.setattr(guitar, "SAMPLED_FRACTION", 1)
    monkeypatch.setattr("guitarbench.synthesis.strings._model_string", None)
    notes = gb.Notes([0.02], [0.5], [2], [fret])
    waveform = gb.synthesize(notes, 0.6, stiffness=2 * INHARMONICITY, samples=sample_directory)
    inharmonicity, pitch = measure_note(compute_linear_spectrum(waveform)[2:], 50 + fret)
    assert pitch == pytest.approx(50 + fret, abs=0.12)
    assert inharmonicity == pytest.approx(1e-4 * 2 ** (fret / 6), rel=0.2)


def test_note_outlasts_its_sample(sample_directory, monkeypatch):
    monkeypatch.setattr(guitar, "SAMPLED_FRACTION", 1)
    notes = gb.Notes([0], [2.2], [2], [2])
    waveforms = np.array([gb.synthesize(notes, 2, samples=sample_directory, seed=seed) for seed in range(5)])
    assert measure_note(compute_linear_spectrum(waveforms[0])[65:], 52)[1] == pytest.approx(52, abs=0.12)
    # The decay rate is random.
    assert np.median(waveforms[:, -4000:].std(1) / waveforms[:, :4000].std(1)) > 0.02


def test_excluded_guitar_is_not_used(sample_directory):
    assert SampleLibrary(sample_directory).kinds == {"mine": "steel"}
    assert SampleLibrary(sample_directory, ["mine"]).kinds == {}
    with pytest.raises(GuitarbenchError, match="no guitar named yours"):
        SampleLibrary(sample_directory, ["yours"])


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (None, "index.csv does not exist"),
        ("file,guitar\n", "kind"),
        (HEADER + "7.wav,mine,steel,2,50,normal\n", "line 2: '7.wav' does not exist"),
        (HEADER + "0.wav,mine,banjo,2,50,normal\n", "line 2: a note needs"),
        (HEADER, "lists no usable"),
    ],
)
def test_invalid_sample_index_is_refused(sample_directory, index, message):
    path = sample_directory / "index.csv"
    path.write_text(index) if index else path.unlink()
    with pytest.raises(GuitarbenchError, match=message):
        render_note(samples=sample_directory)


@pytest.mark.parametrize("pitches", [(28, 33, 38, 43), (35, 40, 45, 50, 55, 59, 64)])
def test_every_guitar_renders_every_technique_in_other_tunings(pitches):
    flags = [*Technique, Technique.SLIDE | Technique.BEND | Technique.HARMONIC]
    onset = 0.1 * np.arange(len(flags))
    notes = gb.Notes(
        onset, onset + onset % 0.3, np.arange(len(flags)) % 2 * 3, 2 * np.arange(len(flags)), technique=flags
    )
    for seed, kind in enumerate(["electric", "steel", "nylon", "any"]):
        waveform = gb.synthesize(notes, 1.5, tuning=gb.Tuning(pitches, 2), guitar=kind, roughness=1, seed=seed)
        assert waveform.dtype == np.float32
        assert 0.7 < np.abs(waveform).max() < 1


def test_phrases_are_valid_and_have_every_technique():
    techniques = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        notes = add_techniques(draw_phrase(random, 12), random)
        assert notes.find_first_error(6, max_fret=24) is None
        assert (notes.offset <= notes.get_next_onsets_on_string() + 1e-9).all()
        techniques |= int(np.bitwise_or.reduce(notes.technique))
    assert set(Technique(techniques).get_names()) == {
        *("bend", "slide", "hammer_on", "palm_mute", "harmonic", "dead", "vibrato")
    }


def test_excerpts_depend_only_on_the_seed_and_include_negatives(monkeypatch):
    track = gb.Track("a", 2, gb.Notes([0.5], [1.0], [3], [7]))
    source = ExcerptSource(STANDARD_TUNING, lambda random: track, None, None, None)
    first, second = (source.draw_excerpt(np.random.default_rng(1))[1] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    monkeypatch.setattr("guitarbench.synthesis.excerpts.SOURCE_PROBABILITIES", {"distractor": 1})
    for seed in range(5):
        notes, waveform = source.draw_excerpt(np.random.default_rng(seed))
        assert (len(notes), len(waveform)) == (0, EXCERPT_LENGTH)
        assert 0.1 < np.abs(waveform).max() <= 1


def test_overlaid_recordings_keep_the_notes_of_both(monkeypatch):
    monkeypatch.setattr("guitarbench.synthesis.excerpts.SOURCE_PROBABILITIES", {"recording": 1})
    monkeypatch.setattr("guitarbench.synthesis.excerpts.OVERLAY_FRACTION", 1)
    tracks = [gb.Track("a", 12, gb.Notes([onset], [onset + 1], [string], [7])) for onset, string in ((8, 1), (3, 4))]
    recordings = iter([(track, gb.synthesize(track.notes, 12), 22050) for track in tracks])
    source = ExcerptSource(STANDARD_TUNING, None, lambda random: next(recordings), None, None)
    notes, waveform = source.draw_excerpt(np.random.default_rng(0))
    assert notes.string.tolist() == [4, 1]
    for start in (notes.onset * 22050).astype(int):
        assert waveform[start : start + 4000].std() > 2 * waveform[start - 5000 : start - 1000].std()


def test_resampled_recording_keeps_its_labels_aligned(monkeypatch):
    monkeypatch.setattr("guitarbench.synthesis.excerpts.OVERLAY_FRACTION", 0)
    monkeypatch.setattr("guitarbench.synthesis.excerpts.SOURCE_PROBABILITIES", {"recording": 1})
    monkeypatch.setattr("guitarbench.synthesis.excerpts.CHANNEL_FRACTION", 0)
    track = gb.Track("a", 14, gb.Notes([7.0], [8.0], [3], [7]))
    recording = track, gb.synthesize(track.notes, 14).repeat(2), 44100
    for seed in range(3):
        source = ExcerptSource(STANDARD_TUNING, None, lambda random: recording, None, None)
        notes, waveform = source.draw_excerpt(np.random.default_rng(seed))
        start = (np.abs(waveform) > 0.2 * np.abs(waveform).max()).argmax()
        assert start / 22050 == pytest.approx(notes.onset[0], abs=0.01)
        assert np.median(track_pitch(waveform[start:], 55 + notes.fret[0])) == pytest.approx(0, abs=0.3)
