"""JAMS files in GuitarSet's layout: one `note_midi` annotation for each string."""

import struct
from typing import Any

import msgspec
import numpy as np

from guitarbench.errors import GuitarbenchError, format_list
from guitarbench.files import decode_text
from guitarbench.music.beats import Beats
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import STANDARD_TUNING, Tuning, parse_tuning
from guitarbench.music.notes import Contours, Notes, parse_techniques
from guitarbench.music.numbering import NUMBERINGS, Numbering
from guitarbench.music.track import Span, Track
from guitarbench.progress import logger


# Typed decoding builds only the fields that are used, which is a hundred times faster than `jams.load`.
class _ContourPoint(msgspec.Struct, gc=False):
    frequency: float = 0.0
    voiced: bool = True
    index: int = 0


class Observation(msgspec.Struct, gc=False):
    time: float
    value: Any = None
    duration: float = 0.0
    confidence: Any = None


class _DenseData(msgspec.Struct):
    time: list[float]
    value: list[_ContourPoint | float | str | list[Any] | None]
    duration: msgspec.Raw = msgspec.Raw(b"[]")


class _AnnotationMetadata(msgspec.Struct):
    data_source: str | int | None = ""


class _Annotation(msgspec.Struct):
    namespace: str
    data: _DenseData | list[Observation]
    annotation_metadata: _AnnotationMetadata = msgspec.field(default_factory=_AnnotationMetadata)
    sandbox: Any = None

    def get_observations(self) -> list[Observation]:
        if isinstance(self.data, list):
            return self.data
        durations = msgspec.json.decode(self.data.duration, type=list[float])
        return [Observation(*row) for row in zip(self.data.time, self.data.value, durations, strict=True)]


class _FileMetadata(msgspec.Struct):
    duration: float | None = None


class _Jams(msgspec.Struct):
    annotations: list[_Annotation]
    file_metadata: _FileMetadata = msgspec.field(default_factory=_FileMetadata)
    sandbox: Any = None

    def find_annotations(self, namespace: str) -> list[_Annotation]:
        return [annotation for annotation in self.annotations if annotation.namespace == namespace]


def parse_jams(
    content: bytes | bytearray,
    *,
    track_id: str,
    location: str,
    tuning: Tuning | None = STANDARD_TUNING,
    numbering: Numbering = NUMBERINGS["0-5"],
) -> Track:
    """Parse a JAMS file. The notes are not validated: see `Notes.find_first_error`.

    If `tuning` is None, it is the one that `write_jams` stores in the file, or else standard tuning.
    """
    text = decode_text(content, location)
    try:
        jams = msgspec.json.decode(text, type=_Jams)
        tuning = tuning or _parse_sandbox_tuning(jams.sandbox)
        notes = _parse_notes(_assign_strings(jams.find_annotations("note_midi"), tuning, numbering), tuning, location)
        tempos = [
            float(row.value) for annotation in jams.find_annotations("tempo") for row in annotation.get_observations()
        ]
        return Track(
            id=track_id,
            duration=jams.file_metadata.duration or float(notes.offset.max(initial=0)),
            notes=notes,
            beats=_parse_beats(jams),
            tuning=tuning,
            tempo=tempos[0] if tempos else None,
            keys=sum(map(_parse_spans, jams.find_annotations("key_mode")), ()),
            chords=dict(
                zip(("instructed", "performed"), map(_parse_spans, jams.find_annotations("chord")), strict=False)
            ),
            contours=_parse_contours(_assign_strings(jams.find_annotations("pitch_contour"), tuning, numbering)),
        )
    except (
        msgspec.DecodeError,
        GuitarbenchError,
        ValueError,
        TypeError,
        AttributeError,
        RecursionError,
        struct.error,
    ) as error:
        raise GuitarbenchError(
            f"{location} cannot be read as JAMS: {str(error).rstrip('.')}. Correct it, or download it again."
        ) from error


def _parse_sandbox_tuning(sandbox: Any) -> Tuning:
    fields = sandbox if isinstance(sandbox, dict) else {}
    strings = fields.get("tuning") or "standard"
    return parse_tuning(
        strings if isinstance(strings, str) else " ".join(map(str, strings)), int(fields.get("capo") or 0)
    )


_StringAnnotations = list[tuple[int, _Annotation]]


def _assign_strings(annotations: list[_Annotation], tuning: Tuning, numbering: Numbering) -> _StringAnnotations:
    """Pair each annotation with its string: the `data_source`, or else its index if there is one for each string."""
    sources = [str(annotation.annotation_metadata.data_source).strip() for annotation in annotations]
    if all(source.isdecimal() for source in sources):
        numbers = np.array([int(source[:4]) for source in sources], int)
    elif len(annotations) == len(tuning):
        numbers = np.arange(len(tuning)) + numbering.first
    else:
        raise ValueError(f"its {annotations[0].namespace} annotations need their string as data_source")
    strings = numbering.to_strings(numbers, len(tuning)).tolist()
    if not all(0 <= string < len(tuning) for string in strings):
        raise ValueError(
            f"its strings are {format_list(sources)}, not 0, the lowest, to {len(tuning) - 1} (see `strings`)"
        )
    return list(zip(strings, annotations, strict=True))


def _parse_notes(annotations: _StringAnnotations, tuning: Tuning, location: str) -> Notes:
    if not annotations:
        raise ValueError("it has no note_midi annotation (one is needed for each string)")
    rows = []
    for string, annotation in annotations:
        rows += [(row.time, row.time + row.duration, string, float(row.value)) for row in annotation.get_observations()]
    onset, offset, strings, pitch = np.array(rows, float).reshape(-1, 4).T
    fret = np.round(pitch) - tuning.open_pitches[strings.astype(int)]
    technique, intervals = (
        _read_note_values(annotations, key, location) for key in ("techniques", "harmonic_intervals")
    )
    return Notes(onset, offset, strings, fret, pitch, technique, intervals).sort_rows()


def _read_note_values(annotations: _StringAnnotations, key: str, location: str) -> Array | None:
    """Read a sandbox list that has a value for each note. An editor that adds or removes notes does not update it."""
    lists = [item.sandbox.get(key) if isinstance(item.sandbox, dict) else None for _, item in annotations]
    if not any(isinstance(values, list) for values in lists):
        return None
    if [len(values or ()) for values in lists] != [len(item.get_observations()) for _, item in annotations]:
        logger.warning(f"{location}: the sandbox's '{key}' does not have a value for each note, and was ignored.")
        return None
    values = [value for values in lists for value in values or ()]
    return np.array([parse_techniques(str(value)) for value in values] if key == "techniques" else values, float)


def _parse_contours(annotations: _StringAnnotations) -> Contours | None:
    times: list[float] = []
    points: list[Any] = []
    strings, lengths = [], []
    for string, annotation in annotations:
        previous_count = len(times)
        if isinstance(annotation.data, _DenseData):
            times += annotation.data.time
            points += annotation.data.value
        else:
            times += [row.time for row in annotation.data]
            points += [msgspec.convert(row.value, _ContourPoint) for row in annotation.data]
        strings.append(string)
        lengths.append(len(times) - previous_count)
    if not times:
        return None
    frequency = [point.frequency if point.voiced else -abs(point.frequency) for point in points]
    contours = Contours(
        _pack_array(times, "d"),
        np.repeat(np.array(strings, np.int8), lengths),
        _pack_array(frequency, "d"),
        _pack_array([point.index for point in points], "i"),
    )
    is_sorted = (np.diff(contours.time)[np.diff(contours.string) == 0] > 0).all() and strings == sorted(strings)
    return contours if is_sorted else contours[np.lexsort((contours.time, contours.string))]


def _pack_array(values: list[Any], type_code: str) -> Array:
    """This is twice as fast as `np.fromiter`."""
    return np.frombuffer(struct.pack(f"{len(values)}{type_code}", *values), type_code)


class _BeatPosition(msgspec.Struct):
    position: int
    num_beats: int
    beat_units: int


def _parse_beats(jams: _Jams) -> Beats | None:
    rows = next((annotation.get_observations() for annotation in jams.find_annotations("beat_position")), [])
    if len(rows) < 2:
        return None
    positions = msgspec.convert([row.value for row in rows], list[_BeatPosition], strict=False)
    beats = Beats(
        np.array([row.time for row in rows]), *np.array([msgspec.structs.astuple(row) for row in positions]).T
    )
    if (np.diff(beats.time) <= 0).any() or (beats.unit <= 0).any():
        raise ValueError("its beat_position annotation must rise in time, with beat_units above 0")
    return beats


def _parse_spans(annotation: _Annotation) -> tuple[Span, ...]:
    return tuple(Span(row.time, row.time + row.duration, str(row.value)) for row in annotation.get_observations())
