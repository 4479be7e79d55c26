"""Writing JAMS in GuitarSet's layout. Tests validate it with the jams library, which takes seconds to import."""

import json
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from guitarbench.files import write_bytes
from guitarbench.formats.jams import Observation
from guitarbench.music.notes import Contours, Technique
from guitarbench.music.track import Span, Track

JAMS_VERSION = "0.3.1"
Annotation = dict[str, Any]


def write_jams(path: Path, track: Track) -> None:
    """Sandboxes store what JAMS has no field for: the file's has the tuning, and each string's has its techniques."""
    annotations = []
    for string in range(len(track.tuning)):
        annotations += [_annotate_contour(track, string), _annotate_notes(track, string)]
    if (beats := track.beats) is not None:
        bar = np.searchsorted(beats.get_downbeat_indices(), np.arange(len(beats)), "right")
        rows = np.column_stack([beats.position, bar, beats.per_bar, beats.unit]).tolist()
        values = (dict(zip(("position", "measure", "num_beats", "beat_units"), row, strict=True)) for row in rows)
        annotations.append(_create_annotation("beat_position", map(Observation, beats.time.tolist(), values)))
    if track.tempo:
        annotations.append(_create_annotation("tempo", [Observation(0.0, track.tempo, track.duration, 1.0)]))
    annotations += [_annotate_spans("chord", spans) for spans in track.chords.values()]
    annotations += [_annotate_spans("key_mode", track.keys)] if track.keys else []
    # The standard library escapes non-ASCII text, which `jams.load` would decode in the locale's encoding.
    metadata = {"title": track.id, "duration": track.duration, "jams_version": JAMS_VERSION}
    sandbox = {"tuning": track.tuning.strings, "capo": track.tuning.capo, **track.attributes}
    document = {
        "annotations": [annotation | {"time": 0, "duration": track.duration} for annotation in annotations],
        "file_metadata": msgspec.Raw(json.dumps(metadata)),
        "sandbox": msgspec.Raw(json.dumps(sandbox)),
    }
    write_bytes(path, msgspec.json.encode(document, enc_hook=np.generic.item))


def _create_annotation(namespace: str, observations: Iterable[Observation], source: str = "") -> Annotation:
    metadata = {"data_source": source}
    return {"namespace": namespace, "annotation_metadata": metadata, "data": list(observations), "sandbox": {}}


def _annotate_spans(namespace: str, spans: Iterable[Span]) -> Annotation:
    return _create_annotation(namespace, (Observation(onset, label, offset - onset) for onset, offset, label in spans))


def _annotate_notes(track: Track, string: int) -> Annotation:
    notes = track.notes[track.notes.string == string]
    pitch = track.tuning.get_pitch(notes.string, notes.fret) if notes.measured_pitch is None else notes.measured_pitch
    columns = notes.onset, pitch.astype(float), notes.offset - notes.onset
    annotation = _create_annotation("note_midi", map(Observation, *(c.tolist() for c in columns)), str(string))
    if notes.technique is not None:
        annotation["sandbox"]["techniques"] = [Technique(flags).get_names() for flags in notes.technique.tolist()]
    if notes.harmonic_interval is not None:
        annotation["sandbox"]["harmonic_intervals"] = notes.harmonic_interval.tolist()
    return annotation


def _annotate_contour(track: Track, string: int) -> Annotation:
    """Contours are most of a file, so each run of points that differ only in frequency is encoded in one call."""
    contours = track.contours or Contours(*np.zeros((4, 0)))
    points = contours[slice(*contours.string.searchsorted(np.array([string, string + 1], np.int8)))]
    is_voiced, frequencies, runs = points.frequency > 0, np.abs(points.frequency).tolist(), []
    starts = np.flatnonzero(np.diff(2 * points.index + is_voiced, prepend=np.nan)).tolist()
    rows = zip(pairwise([*starts, len(points)]), is_voiced[starts].tolist(), points.index[starts].tolist(), strict=True)
    for (start, stop), is_run_voiced, index in rows:
        prefix = b'{"voiced":%b,"index":%d,"frequency":' % (b"true" if is_run_voiced else b"false", index)
        runs.append(
            b"%b%b}" % (prefix, msgspec.json.encode(frequencies[start:stop])[1:-1].replace(b",", b"}," + prefix))
        )
    zeros, nulls = (msgspec.Raw(b"[%b]" % (item * len(points))[:-1]) for item in (b"0.0,", b"null,"))
    values = msgspec.Raw(b"[%b]" % b",".join(runs))
    dense = {"time": points.time.tolist(), "duration": zeros, "value": values, "confidence": nulls}
    return _create_annotation("pitch_contour", [], str(string)) | {"data": dense}
