"""A track's labels in a prepared dataset: one safetensors file, from which a reader loads only what it needs."""

import hashlib
import zlib
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct, field
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from guitarbench.errors import GuitarbenchError
from guitarbench.music.beats import Beats
from guitarbench.music.columns import Array, Columns
from guitarbench.music.fretboard import Tuning
from guitarbench.music.notes import Contours, Notes
from guitarbench.music.track import Errata, Span, Track

# The tensor names of each table, in the order of its constructor's parameters. The digest depends on the order too.
NOTE_COLUMNS = ("onset", "offset", "string", "fret", "measured_pitch", "technique", "harmonic_interval")
NOTE_KEYS = [f"notes.{column}" for column in NOTE_COLUMNS]
BEAT_KEYS = ["beats.time", "beats.position", "beats.per_bar", "beats.unit"]
CONTOUR_KEYS = ["contours.time", "contours.string", "contours.frequency", "contours.index"]
METADATA_KEY = "facts"


class Metadata(Struct):
    duration: float = field(name="duration")
    open_pitches: tuple[int, ...] = field(name="tuning")
    capo: int = field(name="capo")
    tempo: float | None = field(name="tempo")
    errata_shift: float = field(name="shift")
    spurious_notes: tuple[tuple[int, float], ...] = field(name="spurious")
    keys: tuple[Span, ...] = field(name="keys")
    chords: dict[str, tuple[Span, ...]] = field(name="chords")
    from_frames: bool = field(name="from_frames")
    contour_checksums: list[int] = field(name="contours")


def compute_label_digest(track: Track) -> str:
    """Hash everything that determines a track's frame, grid and note labels, independently of how it is stored."""
    scalars = [track.duration, track.tempo or 0, track.tuning.capo, *track.tuning.strings, track.errata.shift]
    scalars += [value for note in track.errata.spurious for value in note]
    columns = (_get_tensors(track.notes, NOTE_KEYS) | _get_tensors(track.beats, BEAT_KEYS)).values()
    return hashlib.sha256(np.concatenate([scalars, [len(track.notes)], *columns], dtype="<f8").data).hexdigest()[:16]


def encode_json(content: object) -> bytes:
    return msgspec.json.encode(content, enc_hook=lambda numpy_scalar: numpy_scalar.item())


def encode_track(track: Track) -> bytes:
    tensors = _get_tensors(track.notes, NOTE_KEYS) | _get_tensors(track.beats, BEAT_KEYS)
    tuning, errata, checksums = track.tuning, track.errata, _compute_checksums(track.contours)
    scalars = track.duration, tuning.strings, tuning.capo, track.tempo, errata.shift, errata.spurious
    metadata = Metadata(*scalars, track.keys, dict(track.chords), track.from_frames, checksums)
    return save(tensors | _get_tensors(track.contours, CONTOUR_KEYS), {METADATA_KEY: encode_json(metadata).decode()})


def read_track(
    path: Path,
    *,
    track_id: str,
    corpus: str = "",
    attributes: dict[str, str] | None = None,
    details: bool = False,
    skip_contours: bool = False,
) -> Track:
    """Read a stored track. Contours, keys and chords are included only with `details`."""
    needs_contours = details and not skip_contours
    try:
        with safe_open(path, "numpy") as file:
            stored_keys = set(file.keys())

            def read_table[Table: Columns](table_type: type[Table], keys: list[str]) -> Table:
                return table_type(*(file.get_tensor(key) if key in stored_keys else None for key in keys))

            if NOTE_KEYS[0] not in stored_keys:
                raise ValueError("it contains no notes")
            metadata = msgspec.json.decode(file.metadata()[METADATA_KEY], type=Metadata)
            contours = read_table(Contours, CONTOUR_KEYS) if needs_contours and CONTOUR_KEYS[0] in stored_keys else None
            if needs_contours and _compute_checksums(contours) != metadata.contour_checksums:
                raise ValueError("its contours do not match their checksums")
            return Track(
                id=track_id,
                duration=metadata.duration,
                notes=read_table(Notes, NOTE_KEYS),
                beats=read_table(Beats, BEAT_KEYS) if BEAT_KEYS[0] in stored_keys else None,
                tuning=Tuning(metadata.open_pitches, metadata.capo),
                corpus=corpus,
                attributes=attributes or {},
                tempo=metadata.tempo,
                keys=metadata.keys if details else (),
                chords=metadata.chords if details else {},
                contours=contours,
                errata=Errata(metadata.errata_shift, metadata.spurious_notes),
                from_frames=metadata.from_frames,
            )
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, msgspec.DecodeError, GuitarbenchError) as error:
        raise make_corrupt_file_error(path, error) from error


def make_corrupt_file_error(path: Path, cause: object) -> GuitarbenchError:
    return GuitarbenchError(
        f"{path} is corrupt or missing ({cause}). Delete it and prepare or build the dataset again."
    )


def _get_tensors(table: Columns | None, keys: list[str]) -> dict[str, Array]:
    columns = [] if table is None else [getattr(table, name) for name in table.dtypes]
    return {key: np.ascontiguousarray(values) for key, values in zip(keys, columns, strict=False) if values is not None}


def _compute_checksums(contours: Contours | None) -> list[int]:
    return [zlib.crc32(values.data) for values in _get_tensors(contours, CONTOUR_KEYS).values()] if contours else []
