"""`calibrate`, from a recording of the open strings to a stored profile."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

import guitarbench as gb
from guitarbench.cli import main
from guitarbench.decoding.profile import read_profile, write_profile

INHARMONICITY = np.array([1.3e-4, 9e-5, 5e-5, 3e-5, 7e-5, 2e-5])
# Of the logarithm. The high E has few partials, barely stretched, but its constant is 1.7 from the B string's.
TOLERANCES = [0.2] * 5 + [0.5]


def write_strings(strings=range(6), *, fret=0, sample_rate=22050, **options):
    onset = 0.3 + 1.1 * np.arange(len(strings))
    notes = gb.Notes(onset, onset + 1, strings, [fret] * len(strings))
    soundfile.write("open.wav", gb.synthesize(notes, onset[-1] + 1.2, stiffness=INHARMONICITY, **options), sample_rate)
    return "open.wav"


def test_command_stores_the_inharmonicity_of_each_string():
    result = CliRunner().invoke(main, ["calibrate", write_strings([5, 4, 3, 2, 1, 0]), "--out", "mine.json"])
    assert result.exit_code == 0, result.output
    assert "--guitar mine.json" in result.output
    assert (np.abs(np.log(read_profile("mine.json").inharmonicity / INHARMONICITY)) < TOLERANCES).all()


def test_profile_tells_a_pickup_from_a_microphone():
    assert gb.calibrate(write_strings(guitar="steel")).pickups == ()
    assert gb.calibrate(write_strings(guitar="electric")).pickups


def test_flat_guitar_in_another_tuning_is_measured():
    tuning = gb.Tuning((38, 45, 50, 55, 59, 64))
    profile = gb.calibrate(write_strings(tuning=tuning, sample_rate=21_620), tuning="drop-d")
    assert profile.pitches == tuning.strings
    assert (np.abs(np.log(profile.inharmonicity / INHARMONICITY)) < TOLERANCES).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strings": [0, 1, 2, 4, 5]}, r"no clear note of the open string 3 \(MIDI 55\)"),
        ({"fret": 2}, "only 0 are open"),
    ],
)
def test_recording_without_every_open_string_is_refused(options, message):
    with pytest.raises(gb.GuitarbenchError, match=message):
        gb.calibrate(write_strings(**options), out="mine.json")
    assert not Path("mine.json").exists()


def test_other_files_are_never_replaced():
    Path("mine.json").write_text('{"song": 1}')
    with pytest.raises(gb.GuitarbenchError, match="overwrite"):
        gb.calibrate(write_strings(), out="mine.json")
    with pytest.raises(gb.GuitarbenchError, match="is not a guitarbench guitar"):
        gb.calibrate("open.wav", out="mine.json", overwrite=True)
    assert Path("mine.json").read_text() == '{"song": 1}'


def test_profile_decides_between_the_d_and_g_strings():
    pitches, inharmonicity = (40, 45, 50, 55, 59, 64), [1.5e-4, 9e-5, 8e-5, 9e-5, 4e-5, 1.4e-5]
    notes = gb.Notes([0.3, 1.3], [1.2, 2.2], [2, 2], [9, 7])
    soundfile.write("take.wav", gb.synthesize(notes, 2.5, stiffness=np.array(inharmonicity)), 22050)
    write_profile(Path("mine.json"), gb.GuitarProfile(pitches, tuple(inharmonicity)))
    args = ["transcribe", "take.wav", "--guitar", "mine.json", "--format", "csv", "--out", "a"]
    assert (result := CliRunner().invoke(main, args)).exit_code == 0, result.output
    assert np.loadtxt("a/take.csv", delimiter=",", skiprows=1, usecols=(2, 3)).tolist() == [[2, 9], [2, 7]]
    inharmonicity[2:4] = 5e-5, 1.43e-4  # The two strings exchange their constants.
    (transcription,) = gb.transcribe("take.wav", guitar=gb.GuitarProfile(pitches, tuple(inharmonicity)))
    assert transcription.track.notes.string.tolist() == [3, 3]
