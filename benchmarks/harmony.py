"""Accuracy of bar lines, chords and keys on GuitarSet: `python -m benchmarks.harmony [audio]`.

With no argument it scores the true notes of the held-out players, and with `audio` the bundled model's transcriptions
of their recordings.
"""

import sys
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

import guitarbench
from benchmarks.harness import TEST_DATA
from guitarbench.music.beat_tracking import add_beats, track_beats
from guitarbench.music.columns import Array
from guitarbench.music.frames import SAMPLE_RATE
from guitarbench.music.harmony import add_harmony
from guitarbench.music.track import Track
from guitarbench.progress import logger

TEST_PLAYERS = ("03", "04", "05")
CONDITIONS = ("unmodified", "lead-in", "cropped", "drifting")
TOLERANCE_SECONDS = 0.07


def vary_track(track: Track, condition: str, rng: np.random.Generator) -> Track:
    """Add a silent lead-in, since every excerpt starts on a downbeat. Also crop the start, or vary the tempo by 4%."""
    if condition == "unmodified":
        return track
    crop = rng.uniform(1, 5) if condition == "cropped" else -1
    lead_in, phase, drift = rng.uniform(0.3, 3), rng.uniform(0, 2 * np.pi), 0.04 if condition == "drifting" else 0

    def retime(times: Array) -> Array:
        return lead_in + times - max(crop, 0) + 5 * drift * (np.sin(times / 5 + phase) - np.sin(phase))

    notes, beats = track.notes[track.notes.onset > crop], track.beats[track.beats.time > crop]
    notes = replace(notes, onset=retime(notes.onset), offset=retime(notes.offset))
    return replace(track, notes=notes, beats=replace(beats, time=retime(beats.time)), duration=retime(track.duration))


def score_beats(reference: Track, estimate: Track) -> list[float]:
    """Return the F-measures of the beats and of the downbeats. Estimates in the silent lead-in are ignored."""
    import mir_eval

    beats = track_beats(estimate)
    beats = beats[beats.time > reference.beats.time[0] - TOLERANCE_SECONDS]
    pairs = [(b.time, b.time[b.position == 1]) for b in (reference.beats, beats)]
    return [mir_eval.beat.f_measure(*times, TOLERANCE_SECONDS) for times in zip(*pairs, strict=True)]


def score_harmony(reference: Track, estimate: Track) -> list[float]:
    """Return the weighted key score, and the root and major/minor accuracy against each layer of chords."""
    import mir_eval

    estimate = add_harmony(add_beats(replace(estimate, beats=None)))
    scores = [mir_eval.key.weighted_score(*(t.keys[0].label.replace(":", " ") for t in (reference, estimate)))]
    times = np.arange(0.05, reference.duration, 0.1)
    for layer in ("instructed", "performed"):
        labels = [
            [spans[max(index - 1, 0)].label for index in np.searchsorted([s.onset for s in spans], times, "right")]
            for spans in (reference.chords[layer], estimate.chords["estimated"])
        ]
        pairs, counts = np.unique(np.transpose(labels), axis=0, return_counts=True)
        for compare in (mir_eval.chord.root, mir_eval.chord.majmin):
            comparisons = compare(*pairs.T.tolist())
            scores.append(mir_eval.chord.weighted_accuracy(comparisons, counts) if comparisons.max() >= 0 else np.nan)
    return scores


def print_scores(references: Sequence[Track], estimates: Sequence[Track]) -> None:
    rows = []
    for seed, pair in enumerate(zip(references, estimates, strict=True)):
        varied = [[vary_track(t, condition, np.random.default_rng(seed)) for t in pair] for condition in CONDITIONS]
        rows.append([score for tracks in varied for score in score_beats(*tracks)] + score_harmony(*pair))
    names = [f"{metric} F, {condition}" for condition in CONDITIONS for metric in ("beat", "downbeat")]
    names += ["key", *(f"{metric}, {layer}" for layer in ("instructed", "performed") for metric in ("root", "majmin"))]
    is_solo = np.array([track.attributes["mode"] == "solo" for track in references])
    print(f"| | all {len(rows)} | {sum(~is_solo)} comp | {sum(is_solo)} solo |\n|:--|--:|--:|--:|")
    for name, column in zip(names, np.transpose(rows), strict=True):
        print(f"| {name} |", *(f"{np.nanmean(part):.2f} |" for part in (column, column[~is_solo], column[is_solo])))


def run_command(mode: str, directory: Path) -> None:
    audio = "mic" if mode == "audio" else "none"
    data = guitarbench.prepare("guitarset", TEST_DATA / "guitarset", directory / "data", audio=audio)
    ids = data.ids_with_audio if mode == "audio" else data.ids
    tracks = [data.track(name).corrected() for name in ids if name.startswith(TEST_PLAYERS)]
    if mode == "audio":
        for track in tracks:
            soundfile.write(directory / f"{track.id}.wav", data.waveform(track.id), SAMPLE_RATE)
        results = guitarbench.transcribe(
            [directory / f"{t.id}.wav" for t in tracks], format="csv", out=directory / "csv"
        )
        print_scores(tracks, [replace(t, notes=r.track.notes) for t, r in zip(tracks, results, strict=True)])
    else:
        print_scores(tracks, tracks)


if __name__ == "__main__":
    logger.setLevel("ERROR")
    with tempfile.TemporaryDirectory() as temp_directory, warnings.catch_warnings(action="ignore"):
        run_command("".join(sys.argv[1:]), Path(temp_directory))
