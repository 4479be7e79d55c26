"""Distinguishing a prediction in another convention from a poor one, by how much better that convention scores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from guitarbench.errors import format_count
from guitarbench.labels.agreement import compute_f1
from guitarbench.labels.rolls import tab_to_pitches
from guitarbench.labels.rules import FRAMES_PER_SECOND, LABEL_RULES
from guitarbench.labels.timeline import build_timeline
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import SILENT, STANDARD_TUNING, Tuning
from guitarbench.music.numbering import NUMBERINGS
from guitarbench.music.track import Track
from guitarbench.predictions.arrays import classes_to_frets
from guitarbench.predictions.prediction import Conventions, Prediction

# Another convention must exceed both. No model gains this much by chance when its strings or classes are permuted.
MIN_F1_RATIO, MIN_F1_MARGIN = 1.5, 0.1
MIN_F1_FOR_RUNS = 0.5
FRAME_SHIFTS = sorted(range(-8, 9), key=abs)
MIN_SHIFT_GAIN = 0.02
# Alternatives are scored on this many tracks first, and on all only if one of them is better there.
SAMPLE_TRACK_COUNT = 12
SILENCE_HINTS = {
    "": "",
    "first": "silence is the first class: pass `silence='first'`",
    "last": "silence is the last class: pass `silence='last'`",
    "zero": "0 stands for silence: write -1 for silence, since 0 is an open string",
}

Pairs = Sequence[tuple[Track, Prediction]]
Transform = Callable[[Array], Array]


@dataclass(frozen=True)
class _Sample:
    """Reference pitches and an estimate, both (strings, rows): frets in `tuning`, or without one a pitch roll.

    An estimate from notes has one extra string, for numberings that start at 1.
    """

    reference: Array
    estimate: Array
    tuning: Tuning | None

    def count_items(self, transform: Transform) -> list[int]:
        """Return the match, reference and estimate counts after applying `transform` to the estimate."""
        estimate = transform(self.estimate)
        if self.tuning is None:
            is_match = np.take_along_axis(estimate, np.minimum(self.reference, 127), 0)
        else:
            estimate = tab_to_pitches(estimate[: len(self.reference)], self.tuning)
            is_match = estimate == self.reference
        return [int(np.count_nonzero(mask)) for mask in (is_match & (self.reference != 0), self.reference, estimate)]


def detect_convention_errors(pairs: Pairs, conventions: Conventions) -> Iterator[str]:
    """Yield an error message for each type of output that would score far better under another convention."""
    for source in ("frame_tab", "note_tab", "notes"):
        if not (source_pairs := _select_pairs(pairs, source)):
            continue
        string_count = len(source_pairs[0][0].tuning)
        hints, transforms = zip(*_iter_conventions(source, string_count, conventions.max_fret), strict=True)
        scores = _score_transforms(source_pairs, source, transforms)
        best = int(scores.argmax())
        if _is_far_better(scores[best], scores[0]) and (scores[best] >= MIN_F1_FOR_RUNS or not conventions.is_from_run):
            is_declared = conventions.strings or conventions.silence
            yield (
                f"{source} would have a tab F1 of {scores[0]:.3f} as read, but {scores[best]:.3f} if {hints[best]}."
                + (" That is in addition to the `strings` or `silence` passed: try without it." if is_declared else "")
            )
        retuned = [pair for pair in source_pairs if len(pair[1].tuning) == len(STANDARD_TUNING)]
        retuned = [pair for pair in retuned if pair[1].tuning != STANDARD_TUNING]
        standard = [(track, replace(prediction, tuning=STANDARD_TUNING)) for track, prediction in retuned]
        f1, standard_f1 = (_score_transforms(subset, source, transforms[:1])[0] for subset in (retuned, standard))
        if _is_far_better(standard_f1, f1):
            yield (
                f"{source} would have a tab F1 of {f1:.3f} on the tracks with a capo or another tuning, but "
                f"{standard_f1:.3f} if its frets assume standard tuning and no capo: pass `tuning='standard'`."
            )


def detect_frame_shift(pairs: Pairs) -> str | None:
    """Return a warning if the frames would score clearly better when shifted."""
    source = next((name for name in ("frame_tab", "notes") if getattr(pairs[0][1], name) is not None), "frame_f0")
    pairs = _select_pairs(pairs, source)
    scores = _score_transforms(pairs, source, [partial(np.roll, shift=shift, axis=1) for shift in FRAME_SHIFTS])
    shift, gain = FRAME_SHIFTS[scores.argmax()], scores.max() - scores[0]
    if gain < MIN_SHIFT_GAIN:
        return None
    remedy = "correct the notes' times" if source == "notes" else "save each row's centre as the array times"
    return (
        f"Frame F1 would be about {gain:.3f} higher with the predictions shifted {format_count(abs(shift), 'frame')} "
        f"({abs(shift) / FRAMES_PER_SECOND:.3f} s) {'later' if shift > 0 else 'earlier'}. They were scored unshifted. "
        f"If the model's windows are not centred, {remedy}."
    )


def _select_pairs(pairs: Pairs, source: str) -> Pairs:
    """Select the predictions that have the output `source`. Notes must have strings."""
    outputs = [(pair, getattr(pair[1], source)) for pair in pairs]
    return [pair for pair, output in outputs if output is not None and (source != "notes" or output.has_strings)]


def _is_far_better(f1: float, baseline_f1: float) -> bool:
    return f1 >= max(MIN_F1_RATIO * baseline_f1, baseline_f1 + MIN_F1_MARGIN)


def _iter_conventions(source: str, string_count: int, max_fret: int) -> Iterator[tuple[str, Transform]]:
    """Yield a hint and a transform for every convention, starting with the identity."""

    def convert_frets(frets: Array, numbering: str, silence: str) -> Array:
        first, highest_first = NUMBERINGS[numbering]
        frets = frets[first : first + len(frets) - (source == "notes")]
        if silence in ("first", "last"):
            frets = classes_to_frets(frets, "first" if silence == "first" else "last", max_fret, axis=0)
        elif silence == "zero":
            frets = frets - (frets == 0)
        return frets[::-1] if highest_first else frets

    for name, silence in product(NUMBERINGS, [""]) if source == "notes" else product(["0-5", "5-0"], SILENCE_HINTS):
        first, highest_first = NUMBERINGS[name]
        order, (low, high) = (
            "upside down, " if highest_first else "",
            sorted([first, first + string_count - 1], reverse=highest_first),
        )
        hint = f"its strings are {order}numbered {low} (lowest) to {high} (highest): pass `strings='{low}-{high}'`"
        hints = ["" if name == "0-5" else hint, SILENCE_HINTS[silence]]
        yield "; and ".join(filter(None, hints)), partial(convert_frets, numbering=name, silence=silence)


def _score_transforms(pairs: Pairs, source: str, transforms: Sequence[Transform]) -> Array:
    """Compute the pooled F1 under each transform."""

    def score_subset(subset: Pairs) -> Array:
        totals = np.zeros((len(transforms), 3))
        for track, prediction in subset:
            totals += list(map(_build_sample(track, prediction, source).count_items, transforms))
        return compute_f1(*totals.T)

    stride = max(1, len(pairs) // SAMPLE_TRACK_COUNT) | 1  # Odd, because comping and solos alternate.
    scores = score_subset(pairs[::stride])
    return score_subset(pairs) if stride > 1 and scores.max() > scores[0] + MIN_SHIFT_GAIN / 2 else scores


def _build_sample(track: Track, prediction: Prediction, source: str) -> _Sample:
    timeline = build_timeline(track, LABEL_RULES["standard"])
    cells = timeline.get_grid_cells() if source == "note_tab" else timeline.get_frame_cells()
    if source == "notes" and (notes := prediction.notes) is not None:
        shape = len(track.tuning) + 1, len(timeline.times)
        notes = notes[(notes.string >= 0) & (notes.string < shape[0])]
        estimate = replace(timeline.get_frame_cells(notes), shape=shape).to_tab()
    else:
        array = prediction.resample_array(source, timeline, False if source == "frame_f0" else SILENT)
        assert array is not None
        estimate = np.ascontiguousarray(array.T)
    tuning = None if source == "frame_f0" else prediction.tuning
    return _Sample(tab_to_pitches(cells.to_tab(), track.tuning), estimate, tuning)
