"""The corrections that precede a model: channel polarity, mains hum, detuning and lowered tunings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import sub

from guitarbench.features.audio_statistics import AudioStatistics
from guitarbench.features.blocks import BlockReader
from guitarbench.features.streaming import iter_feature_blocks
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import Tuning
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace
from guitarbench.music.track import Errata, Track

SILENCE_LEVEL = 1e-4  # Of full scale: 80 dB down. A quieter recording would be scaled up into noise.
DETUNING_TOLERANCE = 0.12  # Semitones.


@dataclass(frozen=True)
class Correction:
    """Resampling raises the pitch by `shift` semitones and cancels `detuning`. The default changes nothing."""

    shift: int = 0
    detuning: float = 0.0
    hum_hz: float = 0.0

    @property
    def speed(self) -> float:
        return float(2 ** ((self.shift - self.detuning) / 12))

    def resample_track(self, track: Track) -> Track:
        """Return the labels of the resampled recording."""
        if (speed := self.speed) == 1:
            return track
        notes, beats, contours, errata = track.notes, track.beats, track.contours, track.errata
        return replace(
            track,
            duration=track.duration / speed,
            notes=replace(notes, onset=notes.onset / speed, offset=notes.offset / speed),
            beats=beats and replace(beats, time=beats.time / speed),
            tuning=track.tuning.transpose_strings(self.shift),
            tempo=track.tempo and track.tempo * speed,
            contours=contours and replace(contours, time=contours.time / speed, frequency=contours.frequency * speed),
            errata=Errata(errata.shift / speed, tuple((string, onset / speed) for string, onset in errata.spurious)),
        )


NO_CORRECTION = Correction()


def get_pitch_shift(tuning: Tuning, space: LabelSpace) -> int:
    """Return the semitones that raise every open string of `tuning` to at least its pitch in `space`."""
    model_pitches = space.tuning.open_pitches[space.tuning.find_string_offset(tuning) :]
    return max(0, *map(sub, model_pitches.tolist(), tuning.open_pitches.tolist()))


def plan_correction(statistics: AudioStatistics, tuning: Tuning, space: LabelSpace = DEFAULT_LABEL_SPACE) -> Correction:
    is_detuned = abs(statistics.detuning) > DETUNING_TOLERANCE and statistics.level >= SILENCE_LEVEL
    return Correction(get_pitch_shift(tuning, space), statistics.detuning if is_detuned else 0.0, statistics.hum)


def compute_corrected_features(
    read: BlockReader, name: str, statistics: AudioStatistics, correction: Correction
) -> Iterator[Array]:
    """Yield blocks of the features `name`, with a row for each frame of `correction.resample_track`."""
    return iter_feature_blocks(read, name, statistics.level, speed=correction.speed, hum=correction.hum_hz)
