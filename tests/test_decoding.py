"""From the bundled network's outputs to notes: strings, profiles, techniques and rejection of other sounds."""

import json
from pathlib import Path

import numpy as np
import pytest

import guitarbench as gb
from guitarbench import GuitarbenchError, Technique
from guitarbench.decoding.notes import decode_chunks
from guitarbench.decoding.profile import read_profile, write_profile
from guitarbench.decoding.strings import score_strings
from guitarbench.features.inharmonicity import CANDIDATES, STRING_CONSTANTS, measure_strings
from guitarbench.features.partials import compute_linear_spectrum
from guitarbench.fingering.fitting import fit_fingering
from guitarbench.labels.pitch_rolls import TECHNIQUES, compute_pitch_rolls
from guitarbench.music.fretboard import STANDARD_TUNING
from guitarbench.music.string_sets import STRING_SETS, constant_to_inharmonicity

OPEN_PITCHES = STANDARD_TUNING.open_pitches
PROFILE = gb.GuitarProfile((40, 45, 50, 55, 59, 64), (1.3e-4, 9e-5, 5e-5, 3e-5, 7e-5, 2e-5))


@pytest.fixture(scope="module")
def fingering():
    return fit_fingering([gb.Track("a", 3, gb.Notes([0, 1], [1, 2], [2, 3], [5, 5]))], steps=1)


def make_outputs(notes, frame_count=200, presence=20):
    """Return the outputs of a network that predicts its own training targets, and hears no inharmonicity."""
    rolls = compute_pitch_rolls(gb.Track("a", 5, notes), frame_count)
    return {
        "activation": (rolls["frame_string"] > 0).astype(np.float32),
        "onset": rolls["frame_attack"] / 100,
        "dead": rolls["frame_dead"] / 100,
        "strings": np.where(rolls["frame_string"][..., None] == np.arange(1, 7), 0, -30.0),
        "techniques": rolls["frame_technique"][..., None] >> np.arange(len(TECHNIQUES)) & 1,
        "presence": np.full((frame_count, 1), presence),
        "short_spectrum": np.zeros((frame_count, 264), np.float32),
        "linear_spectrum": np.ones((frame_count, 1400), np.float32),
    }


def test_targets_decode_to_their_notes_and_techniques(fingering):
    flags = [Technique.BEND, Technique.HARMONIC, Technique.DEAD, Technique.PALM_MUTE | Technique.SLIDE, 0]
    onset = np.array([0.31, 1.004, 2.0, 2.517, 3.2])
    notes = gb.Notes(onset, onset + 0.4, [3, 1, 2, 2, 5], [7, 7, 0, 3, 22], technique=flags)
    outputs = make_outputs(notes)
    decoded = decode_chunks([outputs], fingering)["notes"]
    assert decoded.onset == pytest.approx(onset, abs=0.001)
    for name in ("string", "fret", "technique"):
        assert getattr(decoded, name).tolist() == getattr(notes, name).tolist()
    assert decoded.get_sounding_pitches(STANDARD_TUNING)[1] == 64
    chunks = [{name: values[start : start + 7] for name, values in outputs.items()} for start in range(0, 200, 7)]
    assert decode_chunks(chunks, fingering)["notes"].onset.tolist() == decoded.onset.tolist()


def test_notes_are_dropped_where_no_guitar_is_present(fingering):
    outputs = make_outputs(gb.Notes([1], [2], [3], [7], technique=[0]), presence=-3)
    assert len(decode_chunks([outputs], fingering)["notes"]) == 0


def test_unlabelled_techniques_are_unknown_and_not_absent():
    rolls = compute_pitch_rolls(gb.Track("a", 2, gb.Notes([1], [2], [3], [7])), 80)
    assert (rolls["frame_technique"] == -1).all()
    assert (rolls["frame_dead"] == -1).all()


def test_inharmonicity_is_measured_from_audio():
    index = np.arange(12)
    notes = gb.Notes(index / 2, index / 2 + 0.45, index % 6, 2 + index // 6)
    waveform = gb.synthesize(notes, 6, stiffness=np.array(PROFILE.inharmonicity), seed=3)
    sums = measure_strings(compute_linear_spectrum(waveform), notes, STANDARD_TUNING)
    assert STRING_CONSTANTS[sums.argmax(1)] == pytest.approx(PROFILE.get_constants(), abs=0.2)


def make_fits(constants):
    string, fret = np.divmod(np.arange(48), 8)
    pitch = OPEN_PITCHES[string] + fret
    distances = np.log(CANDIDATES / constant_to_inharmonicity(constants[string], pitch)[:, None])
    return (
        30 * np.exp(-0.5 * (distances / 0.1) ** 2),
        pitch,
        np.where(pitch[:, None] >= OPEN_PITCHES, 0, -np.inf),
        string,
    )


@pytest.mark.parametrize("name", STRING_SETS)
@pytest.mark.parametrize("offset", [-0.35, 0.35])
def test_profile_is_inferred_from_the_notes(name, offset):
    fits, pitch, logits, string = make_fits(STRING_SETS[name].get_constants() + offset)
    actual = (logits + score_strings(fits, pitch, logits)).argmax(1)
    # A nylon set's constants come in near-equal pairs.
    assert (actual == string).mean() >= (0.75 if name == "nylon" else 1)


def test_calibrated_profile_identifies_an_unusual_string_set():
    constants = np.array([-12.0, -9, -13, -10, -14, -11])
    fits, pitch, logits, string = make_fits(constants)
    assert (logits + score_strings(fits, pitch, logits, constants)).argmax(1).tolist() == string.tolist()


def test_lowered_string_is_more_inharmonic():
    lowered = PROFILE.apply_tuning(gb.Tuning((34, 45, 50, 55, 59, 64)))
    assert lowered.inharmonicity == pytest.approx((2.6e-4, *PROFILE.inharmonicity[1:]))
    with pytest.raises(GuitarbenchError, match="6 strings"):
        PROFILE.apply_tuning(gb.Tuning((28, 33, 38, 43)))


@pytest.mark.parametrize("values", [[1e-4] * 5, [1e-4] * 5 + [-1], "steel"])
def test_invalid_profile_is_refused(values):
    write_profile(path := Path("guitar.json"), PROFILE)
    assert read_profile(path) == PROFILE
    path.write_text(json.dumps(json.loads(path.read_text()) | {"inharmonicity": values}))
    with pytest.raises(GuitarbenchError, match=r"guitar\.json.*inharmonicity"):
        read_profile(path)
