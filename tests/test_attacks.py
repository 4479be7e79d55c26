"""The strings of short notes, and a guitar's pickups, from the partials' levels at the attack."""

import csv
from itertools import product

import numpy as np
import pytest
import soundfile

from guitarbench.decoding.attacks import estimate_pickups, measure_attack, score_attacks
from guitarbench.features.partials import BIN_COUNT, SPECTRA_SIZE, compute_partials
from guitarbench.music.frames import SAMPLE_RATE
from guitarbench.music.fretboard import STANDARD_TUNING, midi_to_hz

OPEN_PITCHES = STANDARD_TUNING.open_pitches


def measure_waveform(waveform, pitch):
    """The onset of `waveform` is within a frame of sample 512."""
    features = compute_partials(waveform[:4096].astype(np.float32))
    return measure_attack(features[1:, BIN_COUNT:SPECTRA_SIZE], pitch)


def pluck_string(string, pitch, pluck, pickup):
    """Simulate a pickup's signal as waves that travel along the string and lose their treble at the bridge."""
    hz = np.fft.rfftfreq(1 << 16, 1 / SAMPLE_RATE)[1:]
    reflection = 0.93 / np.sqrt(1 + (hz / 3000) ** 2)

    def reflect_wave(delay):
        return 1 - reflection * np.exp(-2j * np.pi * hz * delay)

    open_period, period = 1 / midi_to_hz(np.array([OPEN_PITCHES[string], pitch]))
    spectrum = reflect_wave(pluck * open_period) * reflect_wave(pickup * open_period) / reflect_wave(period)
    waveform = np.fft.irfft(np.append(0, spectrum / (1j * hz) / (1 + 1j * hz / 2500) ** 2))
    return measure_waveform(np.roll(waveform / np.abs(waveform).max(), 512), pitch)


def test_same_pitches_are_mostly_attributed_to_the_string_that_played_them():
    """Chance is a third. Some strings cannot be told apart, because another pluck and pickup have equal notches."""
    pitch, plucks, is_correct = np.array([50, 51, 52, 53, 52, 50]), np.linspace(0.125, 0.155, 6), []
    logits = np.where(pitch[:, None] >= OPEN_PITCHES, 0, -np.inf)
    for string, pickup in product(range(3), (0.065, 0.155, 0.24)):
        levels = np.array([pluck_string(string, *note, pickup) for note in zip(pitch, plucks, strict=True)])
        is_correct.append((logits + score_attacks(levels, pitch, logits, (pickup,))).argmax(1) == string)
    assert np.mean(is_correct) > 0.75


def test_notes_whose_string_is_certain_get_no_evidence():
    levels = np.array([pluck_string(0, 50, 0.14, 0.065)] * 2)
    scores = score_attacks(levels, np.array([50, 50]), np.array([[20, 0, 0, 0, 0, 0], [0] * 6]))
    assert not scores[0].any()
    assert np.ptp(scores[1]) > 1


@pytest.mark.parametrize(
    ("guitar", "expected"),
    [("fender-direct", [0.063]), ("stratocaster", [0.16, 0.25]), ("bruand-wood", []), ("yamaha-classical", [])],
)
def test_pickups_of_real_guitars_are_found(shared, guitar, expected):
    """A Stratocaster's pickups are 41, 100 and 160 mm from the bridge, on a scale of 648 mm."""
    with (shared / "samples" / "index.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["guitar"] == guitar and row["technique"] == "normal"]
    lowest_fret = min(int(row["fret"]) for row in rows if row["fret"])
    rows = {int(row["string"]): row for row in rows if row["fret"] == str(lowest_fret)}
    waveforms = {string: soundfile.read(shared / "samples" / row["file"])[0] for string, row in rows.items()}
    levels = [measure_waveform(waveforms[string], int(row["midi_pitch"])) for string, row in rows.items()]
    assert estimate_pickups(np.array(levels), np.array(list(rows))) == pytest.approx(expected, rel=0.1)
