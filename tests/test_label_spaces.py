"""Runs for other numbers of strings, and notes that keep their technique through tuning correction."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import guitarbench as gb
from guitarbench.datasets.manifest import Manifest
from guitarbench.datasets.writer import open_writer
from guitarbench.features.correction import NO_CORRECTION, Correction
from guitarbench.formats.wav import parse_wav
from guitarbench.inference.restoring import restore_notes, restore_prediction
from guitarbench.runs.run import StoredRun
from tests.factories import encode_wav, make_notes

SEVEN_STRINGS, BASS, STANDARD = gb.Tuning((35, 40, 45, 50, 55, 59, 64)), gb.Tuning((28, 33, 38, 43)), gb.Tuning()
MODEL_CODE = """
import guitarbench, torch

class Net(guitarbench.Model):
    def __init__(self, bins, label_space=None):
        super().__init__(label_space)
        self.shape = label_space.string_count, label_space.class_count
        self.layer = torch.nn.Linear(bins, self.shape[0] * self.shape[1])

    def forward(self, batch):
        return {"frame_logits": self.layer(batch["features"] - 0.4).unflatten(-1, self.shape)}
"""


def create_dataset(tunings):
    """Store a track for each tuning, by another player, that plays each open string."""
    catalog = {f"take{index}": {"player": f"0{index}"} for index in range(len(tunings))}
    with open_writer(Path("data"), Manifest("data", catalog, audio_source="mic")) as writer:
        for track_id, tuning in zip(catalog, tunings, strict=True):
            strings = np.random.default_rng(int(track_id[-1])).permutation(len(tuning))
            notes = make_notes(*((0.6 * index, 0.6 * index + 0.6, string, 0) for index, string in enumerate(strings)))
            track = gb.Track(track_id, 0.6 * len(tuning), notes, tuning=tuning)
            content = encode_wav(gb.synthesize(notes, track.duration, tuning=tuning) / 2)
            Path(f"{track_id}.wav").write_bytes(content)
            audio = writer.store_audio(track_id, parse_wav(content, location=track_id), "source")
            writer.add(track_id, writer.store_labels(track, "source"), audio, location=track_id)
        writer.commit()
    return gb.open_dataset(Path("data"))


@pytest.mark.parametrize(
    ("tunings", "protocol"),
    [([BASS] * 3, "standard"), ([SEVEN_STRINGS] * 3, "standard"), ([STANDARD, SEVEN_STRINGS, STANDARD], "tabcnn")],
    ids=["bass", "seven-strings", "mixed"],
)
def test_label_space_follows_dataset(tunings, protocol):
    dataset = create_dataset(tunings)
    Path("net.py").write_text(MODEL_CODE)
    Path("net.toml").write_text('model = "net.py:Net"\nfeatures = "log_cqt"\nlearning_rate = 0.03\nbatch_size = 64')
    run = gb.train_baseline("net.toml", data=dataset, folds="00", steps=80, overrides={"protocol": protocol})
    assert StoredRun.read(run.folder).label_space == gb.LabelSpace(max(tunings, key=len))
    assert run.results["standard"].mean["frame_tab_f1"] > 0.7
    assert gb.predict(run.folder)[0].results["standard"].mean == run.results["standard"].mean
    (transcription,) = gb.transcribe("take0.wav", model=run.folder, tuning=tunings[0])
    assert set(transcription.track.notes.string) == set(range(len(tunings[0])))


def test_model_with_too_few_strings_is_refused():
    dataset = create_dataset([SEVEN_STRINGS])
    with pytest.raises(gb.GuitarbenchError, match=r"take0 of data has 7 strings, but .* predicts 6"):
        gb.predict("harmonic", dataset)
    with pytest.raises(gb.GuitarbenchError, match="has 7 strings"):
        gb.transcribe("take0.wav", tuning=SEVEN_STRINGS)
    assert not Path("predictions").exists()


def test_six_string_track_uses_upper_strings_of_seven_string_model():
    track, space = gb.Track("a", 0.01, make_notes((0, 0.01, 0, 3))), gb.LabelSpace(SEVEN_STRINGS)
    assert track.in_tuning(SEVEN_STRINGS).notes.string.tolist() == [1]
    # G2 on the missing low string, B1, which no other string can play, and F#4.
    tab = np.array([[8, -1, -1, -1, -1, -1, 2], [0, -1, -1, -1, -1, -1, -1]], np.int8)
    notes = make_notes((0, 0.01, 0, 8), (0, 0.01, 0, 0), (0, 0.01, 6, 2))
    restored = restore_prediction({"frame_tab": tab, "notes": notes}, NO_CORRECTION, track, space)
    assert restored["frame_tab"].tolist() == [[3, -1, -1, -1, -1, 2], [-1] * 6]
    assert (restored["notes"].string.tolist(), restored["notes"].fret.tolist()) == ([0, 5], [3, 2])


@pytest.mark.parametrize("tuning", [gb.Tuning((38, 45, 50, 55, 59, 64)), gb.Tuning(capo=2)], ids=["drop-d", "capo"])
def test_correction_keeps_techniques_and_sounding_pitches(tuning):
    techniques = [gb.Technique.HARMONIC, gb.Technique.BEND | gb.Technique.PALM_MUTE, gb.Technique.DEAD]
    notes = replace(make_notes((0, 1, 1, 7), (1, 2, 2, 5), (2, 3, 3, 0)), technique=techniques)
    track, shift = gb.Track("a", 10, notes, tuning=tuning), 0 if tuning.capo else 2
    restored = restore_notes(notes, Correction(shift), track, gb.LabelSpace())
    assert (restored.technique.tolist(), restored.string.tolist()) == (techniques, [1, 2, 3])
    assert restored.get_sounding_pitches(tuning)[:2].tolist() == [64 - shift, 55 - shift]
