"""The one model that every reader produces and every writer, protocol and scorer consumes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from guitarbench.errors import GuitarbenchError
from guitarbench.music.beats import Beats
from guitarbench.music.fretboard import MAX_WRITTEN_FRET, STANDARD_TUNING, Tuning
from guitarbench.music.notes import Contours, Notes, Technique


class Span(NamedTuple):
    """A chord or key, with its interval in seconds."""

    onset: float
    offset: float
    label: str


@dataclass(frozen=True)
class Errata:
    """Known errors of a source: seconds to add to every note, and (string, onset) of notes that were never played."""

    shift: float = 0.0
    spurious: tuple[tuple[int, float], ...] = ()


NO_ERRATA = Errata()


@dataclass(frozen=True, eq=False)
class Track:
    """The labels of one performance.

    Parameters
    ----------
    id : str
        The name of the track, which is unique in its dataset.
    duration : float
        Length in seconds.
    notes : Notes
        The notes as the source has them. `corrected` applies the errata.
    beats : Beats, optional
        The beat grid, which grid scores need.
    tuning : Tuning, default standard tuning
        The tuning that the frets assume.
    corpus : str, optional
        The name of the source dataset.
    attributes : mapping of str to str, optional
        Values such as the player and the style, for splits and breakdowns.
    tempo : float, optional
        Beats per minute.
    keys : tuple of (onset, offset, label), optional
        Key labels, with times in seconds.
    chords : mapping of str to tuple of (onset, offset, label), optional
        Chord labels, by annotation layer.
    contours : Contours, optional
        Continuous pitch for each string.
    errata : Errata, optional
        Known errors in `notes`.
    from_frames : bool, default False
        Whether the source had only frame labels, whose runs are the notes.

    Methods
    -------
    corrected()
        Return the track with its errata applied.

    Examples
    --------
    >>> import guitarbench as gb
    >>> track = gb.Track("riff", 1.0, gb.Notes([0.0], [1.0], [0], [3]), tuning=gb.Tuning(capo=2))
    >>> track.in_tuning().notes.fret.tolist()
    [5]
    """

    id: str
    duration: float
    notes: Notes
    beats: Beats | None = None
    tuning: Tuning = STANDARD_TUNING
    corpus: str = ""
    attributes: Mapping[str, str] = field(default_factory=dict)
    tempo: float | None = None
    keys: tuple[Span, ...] = ()
    chords: Mapping[str, tuple[Span, ...]] = field(default_factory=dict)
    contours: Contours | None = None
    errata: Errata = NO_ERRATA
    from_frames: bool = False

    def in_tuning(self, tuning: Tuning = STANDARD_TUNING) -> Self:
        """Convert the frets to another tuning, preserving each note's string and pitch.

        Parameters
        ----------
        tuning : Tuning, default standard tuning
            The new tuning. If it has more strings, the track's move to those that are closest in pitch.

        Returns
        -------
        track : Track
            The converted track. A note below its open string gets fret 99.

        Examples
        --------
        >>> import guitarbench as gb
        >>> gb.Track("riff", 1.0, gb.Notes([0.0], [1.0], [0], [3])).in_tuning(gb.Tuning(capo=2)).notes.fret.tolist()
        [1]
        """
        if tuning == self.tuning or not self.notes.has_strings:
            return self
        if len(tuning) < len(self.tuning):
            raise GuitarbenchError(f"{self.id} has {len(self.tuning)} strings, but the tuning has only {len(tuning)}.")
        offset, contours = tuning.find_string_offset(self.tuning), self.contours
        string = self.notes.string + offset
        fret = self.tuning.get_pitch(self.notes.string, self.notes.fret) - tuning.open_pitches[string]
        fret = np.where(fret < 0, MAX_WRITTEN_FRET, np.minimum(fret, MAX_WRITTEN_FRET))
        # A default interval depends on the fret, so it is resolved before the fret changes.
        intervals = self.notes.get_harmonic_intervals() if self.notes.has(Technique.HARMONIC).any() else None
        return replace(
            self,
            notes=replace(self.notes, string=string, fret=fret, harmonic_interval=intervals),
            tuning=tuning,
            contours=contours and replace(contours, string=contours.string + offset),
            errata=Errata(self.errata.shift, tuple((index + offset, onset) for index, onset in self.errata.spurious)),
        )

    def corrected(self) -> Self:
        """Return the track with its errata applied. The beats and the duration are unchanged."""
        if self.errata == NO_ERRATA:
            return self
        notes, contours, shift = self.notes, self.contours, self.errata.shift
        for string, onset in self.errata.spurious:
            spurious = (notes.string == string) & (np.abs(notes.onset - onset) < 1e-6)
            if contours is not None and spurious.any():
                is_inside = (contours.time >= onset) & (contours.time <= notes.offset[spurious].max())
                contours = contours[~(is_inside & (contours.string == string))]
            notes = notes[~spurious]
        notes = replace(notes, onset=np.maximum(notes.onset + shift, 0), offset=np.maximum(notes.offset + shift, 0))
        if contours is not None:
            contours = replace(contours, time=contours.time + shift)[contours.time + shift >= 0]
        return replace(self, notes=notes, contours=contours, errata=NO_ERRATA)
