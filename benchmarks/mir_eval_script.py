"""What a researcher would write instead of `guitarbench score`: load the same files, and call mir_eval.

Usage: python mir_eval_script.py PREDICTIONS DATASET [--all]

It prints the mean over players of the note-level pitch F1. With --all it also computes the other F1 scores of `score`
that mir_eval can express: note-level tab, and frame-level pitch and tab. Tab scores treat each string as another octave
range. It validates nothing, applies no errata, and computes no grid level, TDR or playability.
"""

import json
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import mir_eval
import numpy as np
from safetensors.numpy import load_file

OPEN_PITCHES = np.array([40, 45, 50, 55, 59, 64])


def count_notes(reference, estimate, offset_ratio):
    matches = mir_eval.transcription.match_notes(*reference, *estimate, offset_ratio=offset_ratio)
    return len(matches), len(reference[1]) + len(estimate[1])


def count_frames(reference, estimate, times):
    frames = []
    for intervals, frequencies in (reference, estimate):
        is_active = (intervals[:, 0] <= times[:, None]) & (times[:, None] < intervals[:, 1])
        pitches = mir_eval.util.hz_to_midi(frequencies)
        frames.append([np.unique(pitches[mask]) for mask in is_active])
    return mir_eval.multipitch.compute_num_true_positives(*frames).sum(), sum(map(len, frames[0] + frames[1]))


def main(predictions, dataset, *flags):
    warnings.simplefilter("ignore")
    counts = defaultdict(lambda: defaultdict(lambda: np.zeros(2)))
    for track_id, stored in json.loads(Path(dataset, "dataset.json").read_text())["labels"].items():
        labels = load_file(Path(dataset, "labels", f"{stored['name']}.safetensors"))
        sides = [
            [labels[f"notes.{name}"] for name in ("onset", "offset", "string", "fret")],
            np.loadtxt(Path(predictions, f"{track_id}.csv"), delimiter=",", skiprows=1, ndmin=2).reshape(-1, 4).T,
        ]
        for task, string_interval in {"pitch": 0, "tab": 24}.items() if flags else [("pitch", 0)]:
            notes = []
            for onset, offset, string, fret in sides:
                pitch = OPEN_PITCHES[string.astype(int)] + fret + string_interval * string
                notes.append((np.column_stack([onset, offset]), mir_eval.util.midi_to_hz(pitch)))
            counts[f"onset_{task}_f1"][track_id[:2]] += count_notes(*notes, None)
            counts[f"offset_{task}_f1"][track_id[:2]] += count_notes(*notes, 0.2)
            if flags:
                times = np.arange(0, stored["duration"], 512 / 22050)
                counts[f"frame_{task}_f1"][track_id[:2]] += count_frames(*notes, times)
    print(json.dumps({name: np.mean([2 * a / b for a, b in folds.values()]) for name, folds in counts.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
