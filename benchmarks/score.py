"""Scoring, against amt-tools and mir_eval."""

import subprocess
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import mir_eval
import numpy as np

import guitarbench
from benchmarks.harness import (
    TEST_DATA,
    Measurement,
    import_amt_tools,
    measure_seconds,
    measure_warm_seconds,
    run_command,
)
from guitarbench.labels.tensors import track_tensors
from guitarbench.music.beats import Beats
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import STANDARD_TUNING, midi_to_hz
from guitarbench.music.notes import Notes
from guitarbench.music.track import Track
from guitarbench.predictions.prediction import Conventions, Prediction
from guitarbench.scoring.evaluation import evaluate_tracks
from guitarbench.scoring.protocols import PROTOCOLS
from guitarbench.scoring.submission import Submission

PREDICTIONS = TEST_DATA / "protocols" / "predictions"


def get_pitches_and_intervals(notes: Notes) -> tuple[Array, Array]:
    return STANDARD_TUNING.get_pitch(notes.string, notes.fret).astype(float), np.column_stack(
        [notes.onset, notes.offset]
    )


def measure_amt_tools(tracks: list[Track], predictions: list[Prediction]) -> tuple[float, float]:
    """Time its evaluators for the frame metrics of `fretnet`, and for the note metrics. Their inputs are made first."""
    tools, evaluators = import_amt_tools().tools, import_amt_tools().evaluate
    profile = tools.GuitarProfile(num_frets=19)

    def build_inputs(tab: Array, notes: Notes) -> dict[str, object]:
        tab = tab.T.astype(int)
        return {
            "tab": tab,
            "pitch": tools.stacked_multi_pitch_to_multi_pitch(tools.tablature_to_stacked_multi_pitch(tab, profile)),
            "notes": tools.notes_to_batched_notes(*get_pitches_and_intervals(notes)),
            "strings": {
                string: get_pitches_and_intervals(notes[notes.string == string]) for string in range(tab.shape[0])
            },
        }

    pairs = [
        (
            build_inputs(estimate.frame_tab, estimate.notes),
            build_inputs(track_tensors(track, protocol="fretnet")["frame_tab"], track.notes),
        )
        for track, estimate in zip(tracks, predictions, strict=True)
    ]
    frames = [("tab", evaluators.TablatureEvaluator(profile)), ("pitch", evaluators.MultipitchEvaluator())]
    notes = [("notes", evaluators.NoteEvaluator(ratio)) for ratio in (None, 0.2)]
    notes += [("strings", evaluators.StackedNoteEvaluator(ratio)) for ratio in (None, 0.2)]

    def measure_evaluators(named_evaluators: list) -> float:
        return measure_seconds(
            lambda: [
                evaluator.evaluate(estimate[key], reference[key])
                for estimate, reference in pairs
                for key, evaluator in named_evaluators
            ]
        )

    return measure_evaluators(frames), measure_evaluators(notes)


def measure_mir_eval(tracks: list[Track], predictions: list[Prediction]) -> float:
    sides = [
        (get_pitches_and_intervals(track.notes), get_pitches_and_intervals(estimate.notes))
        for track, estimate in zip(tracks, predictions, strict=True)
    ]
    arguments = [(a[1], midi_to_hz(a[0]), b[1], midi_to_hz(b[0])) for a, b in sides]
    return measure_warm_seconds(lambda: [mir_eval.transcription.evaluate(*item) for item in arguments])


def concatenate_tracks(tracks: list[Track], hours: int) -> Track:
    """Concatenate and repeat `tracks` to a duration of `hours`."""
    parts, start = [], 0.0
    while start < hours * 3600 - 60:
        notes = tracks[len(parts) % len(tracks)].notes
        parts.append(np.column_stack([notes.onset + start, notes.offset + start, notes.string, notes.fret]))
        start += tracks[(len(parts) - 1) % len(tracks)].duration
    return Track("long", hours * 3600, Notes(*np.concatenate(parts).T), Beats.steady(120, hours * 1800))


def run_benchmark(temp_directory: Path) -> Iterator[Measurement]:
    warnings.simplefilter("ignore")  # mir_eval warns of every string that has no notes.
    data = guitarbench.prepare("guitarset", TEST_DATA / "guitarset", temp_directory / "data", audio="none")
    submission = Submission(PREDICTIONS, data=data, split=None, partial=False, audio_source=None, reading=Conventions())
    tracks, predictions = submission.tracks, submission.predictions

    frames, notes = measure_amt_tools(tracks, predictions)
    seconds = measure_warm_seconds(lambda: evaluate_tracks(tracks, predictions, PROTOCOLS["fretnet"]))
    yield Measurement(
        "engine, `fretnet`'s frame and note metrics",
        seconds,
        frames + notes,
        "amt-tools",
        "guitarbench makes the labels too",
    )
    labels = [track_tensors(track, protocol="fretnet")["frame_tab"] for track in tracks]

    def accumulate_frames() -> None:
        accumulator = guitarbench.Accumulator(protocol="fretnet")
        for estimate, reference in zip(predictions, labels, strict=True):
            accumulator.update(estimate.frame_tab, reference)
        accumulator.compute()

    yield Measurement("`Accumulator`, frame metrics", measure_warm_seconds(accumulate_frames), frames, "amt-tools")

    pitch_pairs = [
        [Notes.from_pitches(notes.onset, notes.offset, notes.get_sounding_pitches(STANDARD_TUNING)) for notes in pair]
        for pair in ((estimate.notes, track.notes) for track, estimate in zip(tracks, predictions, strict=True))
    ]

    def accumulate_pitches() -> None:
        accumulator = guitarbench.Accumulator()
        for pair in pitch_pairs:
            accumulator.update(*pair)
        accumulator.compute()

    baseline = measure_mir_eval(tracks, predictions), "`mir_eval.transcription.evaluate`"
    yield Measurement("`Accumulator`, pitches of notes", measure_warm_seconds(accumulate_pitches), *baseline)
    seconds = measure_warm_seconds(lambda: [guitarbench.score_arrays(*pair) for pair in pitch_pairs])
    yield Measurement("`score_arrays` for each track, pitches of notes", seconds, *baseline)

    seconds = measure_warm_seconds(
        lambda: run_command("score", PREDICTIONS / "notes", "--data", data.folder), repeats=5
    )
    script = [sys.executable, Path(__file__).with_name("mir_eval_script.py"), PREDICTIONS / "notes", data.folder]
    for name, flags, repeats in (("note pitch F1 only", [], 3), ("frame and note F1, pitch and tab", ["--all"], 1)):
        run_script = partial(subprocess.run, [*script, *flags], check=True, capture_output=True)
        baseline_seconds = measure_seconds(run_script, repeats=repeats)
        yield Measurement("`score` command, notes", seconds, baseline_seconds, f"a mir_eval script: {name}")
    seconds = measure_warm_seconds(lambda: run_command("score", PREDICTIONS, "--data", data.folder))
    yield Measurement("`score` command, notes and arrays", seconds)

    result = guitarbench.score(PREDICTIONS, data=data)
    yield Measurement(f"10,000 bootstrap samples, {len(result.metrics)} metrics", measure_warm_seconds(result.resample))
    for hours in (1, 10):
        track = concatenate_tracks(tracks, hours)
        estimate = Prediction(track.tuning, replace(track.notes, onset=track.notes.onset + 0.01).sort_rows())
        seconds = measure_warm_seconds(
            lambda track=track, estimate=estimate: evaluate_tracks([track], [estimate], PROTOCOLS["standard"])
        )
        yield Measurement(f"engine, one track of {hours} h", seconds, note=f"{len(track.notes):,} notes")
