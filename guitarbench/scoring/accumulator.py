"""Scoring inside a training loop, from arrays or tensors in memory."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.labels.rolls import tab_to_pitches
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import SILENT, STANDARD_TUNING, Tuning
from guitarbench.music.label_space import LabelSpace
from guitarbench.music.notes import Notes, Technique
from guitarbench.music.track import Track
from guitarbench.predictions.arrays import Silence, to_array, to_frets
from guitarbench.predictions.prediction import Prediction
from guitarbench.scoring.counts import NamedCounts, find_items
from guitarbench.scoring.evaluation import evaluate_tracks
from guitarbench.scoring.metrics import Scores, TrackStatistics, to_scores
from guitarbench.scoring.protocols import get_protocol


class Accumulator:
    """Accumulates counts over batches, and scores all of them as one fold.

    Parameters
    ----------
    protocol : str, default "standard"
        Sets the counting and averaging, but not the labels. If it averages over tracks or segments, each item of a
        batch is one.
    level : {"frame", "grid"}, default "frame"
        What the rows are. It sets the prefix of the metric names.
    tuning : Tuning, default that of a reference `Track`, and else standard tuning
        The tuning that the frets assume. It also sets the number of strings.
    label_space : LabelSpace, optional
        The model's tuning and fret range, if it does not have frets 0 to 19. Replaces `tuning`.
    silence : {"first", "last"}, optional
        The position of the silence class. Required if integer arrays contain class indices.

    Raises
    ------
    GuitarbenchError
        If `protocol` is unknown, or has no such `level`.

    Examples
    --------
    >>> import guitarbench as gb
    >>> accumulator = gb.Accumulator()
    >>> for track in gb.open_dataset("guitarset"):
    ...     frets = gb.track_tensors(track)["frame_tab"]
    ...     accumulator.update(gb.one_hot(frets), frets)
    >>> accumulator.compute()["frame_tab_f1"]
    1.0
    """

    def __init__(
        self,
        *,
        protocol: str = "standard",
        level: Literal["frame", "grid"] = "frame",
        tuning: Tuning | None = None,
        label_space: LabelSpace | None = None,
        silence: Silence = None,
    ) -> None:
        get_option({"frame": 0, "grid": 0}, level, "row level")
        get_option({"first": 0, "last": 0}, silence or "last", "silence position")
        self.protocol = get_protocol(protocol)
        if level not in self.protocol.levels:
            raise GuitarbenchError(f"The protocol '{protocol}' has no {level} level. Use 'standard'.")
        self.level, self.label_space, self.silence = (
            level,
            label_space or LabelSpace(tuning or STANDARD_TUNING),
            silence,
        )
        self._declared_tuning = label_space.tuning if label_space else tuning
        self.reset()

    def reset(self) -> None:
        """Discard all accumulated counts."""
        self._units: list[NamedCounts] = []
        self._tracks: list[Track] = []
        self._predictions: list[Prediction] = []
        self._checks = {side: _SilenceCheck(side) for side in ("prediction", "reference")}
        self._matches_one_fret_lower = 0

    def update(self, prediction: Any, reference: Any, *, mask: Any = None) -> None:
        """Add a track or a batch.

        Parameters
        ----------
        prediction, reference : array_like, torch.Tensor or Notes
            Frets of shape (..., n_rows, n_strings) with -1 for silence; or one-hot classes, probabilities or logits
            of shape (..., n_rows, n_strings, n_classes). Or the `Notes` of one track, with or without strings, for the
            note-level metrics. The reference of notes may be a `Track`, which adds the frame and grid levels.
        mask : array_like of bool, shape (..., n_rows), optional
            False on padded rows.

        Raises
        ------
        GuitarbenchError
            If the shapes disagree, or a value is not a fret.
        """
        if isinstance(prediction, Notes) or isinstance(reference, Notes | Track):
            self._add_notes(prediction, reference)
            return
        arrays = {"prediction": to_array(prediction, "prediction"), "reference": to_array(reference, "reference")}
        frets = {side: to_frets(array, side, self.label_space, self.silence) for side, array in arrays.items()}
        shape = frets["reference"].shape
        row_mask = None if mask is None else to_array(mask, "mask").astype(bool)
        if frets["prediction"].shape != shape or (row_mask is not None and row_mask.shape != shape[:-1]):
            raise GuitarbenchError(
                f"The prediction {arrays['prediction'].shape}, reference {arrays['reference'].shape} and mask "
                f"{getattr(row_mask, 'shape', None)} must have the same rows. Pad or cut them to one length."
            )
        if not frets["reference"].size:
            return
        unit_count = 1 if self.protocol.unit == "fold" else int(np.prod(shape[:-2]))
        for index in range(unit_count):
            rows = slice(None) if row_mask is None else row_mask.reshape(unit_count, -1)[index]
            pair = {side: frets[side].reshape(unit_count, -1, shape[-1])[index][rows] for side in frets}
            if len(pair["reference"]):
                self._add_unit(pair)

    def compute(self) -> Scores:
        """Compute the scores of everything added since `reset`.

        Returns
        -------
        scores : dict of str to float or None
            Fractions by metric name, such as `frame_tab_f1`; None if undefined.

        Raises
        ------
        GuitarbenchError
            If nothing was added, or the silence class was evidently read as a fret.
        """
        scores = to_scores([], np.zeros(0))
        if self._tracks:
            scores |= self._score_notes()
        if self._units:
            scores |= self._score_rows()
        if not scores:
            raise GuitarbenchError("There is nothing to score. Call update() with at least one row first.")
        return scores

    def _add_notes(self, estimate: Any, reference: Any) -> None:
        if not (isinstance(estimate, Notes) and isinstance(reference, Notes | Track)):
            raise GuitarbenchError("Notes can only be scored against Notes or a Track. Pass both sides as notes.")
        tuning = self.label_space.tuning
        track = (
            reference if isinstance(reference, Track) else Track(str(len(self._tracks)), 0, reference, tuning=tuning)
        )
        tuning = self._declared_tuning or track.tuning
        for side, notes in (("prediction", estimate), ("reference", track.notes)):
            if message := notes.find_first_error(len(track.tuning)):
                raise GuitarbenchError(f"In the {side}, {message}. Fix or remove it.")
        if len(tuning) != len(track.tuning):
            raise GuitarbenchError(f"`tuning` has {len(tuning)} strings, but {track.id} has {len(track.tuning)}.")
        self._tracks.append(track)
        self._predictions.append(Prediction(tuning, estimate.sort_rows()))

    def _score_notes(self) -> Scores:
        protocol, flags = self.protocol, 0
        if not all(track.duration and track.notes.has_strings for track in self._tracks):
            protocol = replace(
                protocol, levels=tuple(name for name in protocol.levels if name not in ("frame", "grid"))
            )
        for track in self._tracks:
            flags |= 0 if track.notes.technique is None else int(np.bitwise_or.reduce(track.notes.technique))
        statistics, _ = evaluate_tracks(self._tracks, self._predictions, protocol, (), Technique(flags).get_names())
        return statistics.compute_scores()

    def _score_rows(self) -> Scores:
        for check in self._checks.values():
            check.raise_if_misread(self.label_space.silence_class)
        threshold = sum(0.1 * unit["tab_reference"] + 2 * unit["tab_matches"] for unit in self._units)
        if self._matches_one_fret_lower > threshold:
            raise GuitarbenchError("The prediction is never silent, and one fret too high. Pass `silence='first'`.")
        return TrackStatistics([{self.level: self._units}], self.protocol).compute_scores()

    def _add_unit(self, pair: dict[str, Array]) -> None:
        estimate, reference = (tab_to_pitches(frets.T, self.label_space.tuning) for frets in pair.values())
        self._checks["reference"].add_rows(pair["reference"], reference)
        if self._checks["prediction"].add_rows(pair["prediction"], estimate):
            self._matches_one_fret_lower += int(np.count_nonzero((estimate == reference + 1) & (reference != 0)))
        self._units.append(
            find_items(reference[None], estimate, self.protocol, (reference[None], estimate)).count_rows()
        )


class _SilenceCheck:
    """Detects silence that is read as a fret: it matches in most cells, and gives a high but meaningless score."""

    def __init__(self, side: str) -> None:
        self.side, self.cell_count, self.fret_counts, self.has_open_rows = side, 0, np.zeros(128, int), False

    def add_rows(self, frets: Array, pitches: Array) -> bool:
        """Return whether all strings sound whenever any does, as they appear to when silence is misread."""
        cell_count = len(pitches) * int(np.count_nonzero(pitches.any(0)))
        self.cell_count += cell_count
        if np.count_nonzero(pitches) <= 0.98 * cell_count:
            return False
        self.fret_counts += np.bincount(frets[frets != SILENT], minlength=len(self.fret_counts))
        # Strummed chords have no silent string either, but they have more than one fretted string.
        self.has_open_rows |= bool(((frets == 0).sum(1) >= frets.shape[1] - 1).any() and frets.max() > 0)
        return True

    def raise_if_misread(self, silence_class: int) -> None:
        fret = int(self.fret_counts.argmax())
        # An untrained model may predict class 0 everywhere.
        is_class = fret >= silence_class or (fret == 0 and self.has_open_rows and self.side == "reference")
        if is_class and self.fret_counts[fret] > 0.3 * self.cell_count:
            raise GuitarbenchError(
                f"The {self.side} is never silent and mostly fret {fret}, so that must be its class for silence. "
                f"Pass `silence='{'last' if fret else 'first'}'`."
            )


def score_arrays(
    prediction: Any,
    reference: Any,
    *,
    mask: Any = None,
    protocol: str = "standard",
    level: Literal["frame", "grid"] = "frame",
    tuning: Tuning | None = None,
    label_space: LabelSpace | None = None,
    silence: Silence = None,
) -> Scores:
    """Score one track or batch in memory.

    Parameters
    ----------
    prediction, reference, mask
        As for `Accumulator.update`.
    protocol, level, tuning, label_space, silence
        As for `Accumulator`.

    Returns
    -------
    scores : dict of str to float or None
        Fractions by metric name; None if undefined.

    Raises
    ------
    GuitarbenchError
        If the shapes disagree, or the silence class was evidently read as a fret.

    Examples
    --------
    >>> import guitarbench as gb
    >>> scores = gb.score_arrays([[5, -1, -1, -1, -1, -1]], [[-1, 0, -1, -1, -1, -1]])
    >>> scores["frame_pitch_f1"], scores["frame_tab_f1"]
    (1.0, 0.0)
    >>> scores = gb.score_arrays(gb.Notes.from_pitches([0.02], [0.5], [45]), gb.Notes([0.0], [0.5], [1], [0]))
    >>> scores["onset_pitch_f1"], scores["onset_tab_f1"]
    (1.0, None)
    """
    accumulator = Accumulator(protocol=protocol, level=level, tuning=tuning, label_space=label_space, silence=silence)
    accumulator.update(prediction, reference, mask=mask)
    return accumulator.compute()
