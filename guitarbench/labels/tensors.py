"""A track's labels as named arrays: for the full track, for four-bar segments, or at given times."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from guitarbench.errors import GuitarbenchError, format_count, get_option
from guitarbench.labels.cells import Cells
from guitarbench.labels.rolls import f0_roll
from guitarbench.labels.rules import FRAMES_PER_SECOND, LABEL_RULES
from guitarbench.labels.timeline import Timeline, build_timeline
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import SILENT, Tuning
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace
from guitarbench.music.track import Track


def track_tensors(
    track: Track,
    *,
    protocol: str = "standard",
    features: Array | None = None,
    label_space: LabelSpace = DEFAULT_LABEL_SPACE,
) -> dict[str, Array]:
    """Compute the label arrays of a track.

    Parameters
    ----------
    track : Track
        The reference annotation.
    protocol : str, default "standard"
        The protocol whose label rule is applied.
    features : np.ndarray, shape (n_frames, ...), optional
        Features to return with the labels, cut or padded to their length.
    label_space : LabelSpace, default MIDI 40 to 83
        Sets the pitch range of the F0 rolls. Frets are always counted in the track's tuning.

    Returns
    -------
    tensors : dict of str to np.ndarray
        `frame_tab` (int8 frets, -1 for silence) and `frame_onset` (bool) have shape (n_frames, n_strings), `frame_f0`
        has shape (n_frames, n_pitches), and `times` has each frame's centre in seconds. If the track has beats,
        `note_tab`, `note_onset`, `note_f0` and `note_times` are the same with a row for each sixteenth.
        Dead notes are omitted, and the F0 rolls have the sounding pitch of harmonics.

    Raises
    ------
    GuitarbenchError
        If `protocol` is unknown.

    Examples
    --------
    >>> import guitarbench as gb
    >>> track = gb.open_dataset("guitarset").track("00_BN1-129-Eb_comp")
    >>> gb.track_tensors(track)["note_tab"].shape
    (64, 6)
    """
    return _compute_tensors(_build_protocol_timeline(track, protocol), features, label_space)


def segment_tensors(
    track: Track,
    *,
    protocol: str = "standard",
    features: Array | None = None,
    label_space: LabelSpace = DEFAULT_LABEL_SPACE,
) -> list[dict[str, Array]]:
    """Compute the label arrays of each four-bar segment of a track.

    Parameters
    ----------
    track, protocol, features, label_space
        As for `track_tensors`.

    Returns
    -------
    segments : list of dict of str to np.ndarray
        The arrays of `track_tensors`, with the last segment padded to four bars. `frame_mask`, shape (n_frames,), and
        `note_mask`, shape (n_sixteenths,), are False on the padding.

    Raises
    ------
    GuitarbenchError
        If the track has no beats, or `protocol` is unknown.

    Examples
    --------
    >>> import guitarbench as gb
    >>> track = gb.open_dataset("guitarset").track("00_BN1-129-Eb_comp")
    >>> [segment["note_tab"].shape for segment in gb.segment_tensors(track)]
    [(64, 6)]
    """
    timeline = _build_protocol_timeline(track, protocol)
    if not timeline.grid_row_count:
        raise GuitarbenchError(f"{track.id} has no beats, so it cannot be cut into bars. Use full tracks.")
    tensors = _compute_tensors(timeline, features, label_space)
    tensors |= {"frame_mask": np.ones(len(timeline.times), bool), "note_mask": np.ones(timeline.grid_row_count, bool)}

    frame_edges = timeline.frame_edges.copy()
    if padding_rows := timeline.row_edges[-1] - timeline.grid_row_count:
        padded_end = timeline.lines[-1] + padding_rows * (timeline.lines[-1] - timeline.lines[-2])
        frame_edges[-1] = max(frame_edges[-1], int(np.ceil(padded_end * FRAMES_PER_SECOND)))

    def slice_segment(name: str, index: int) -> Array:
        start, stop = (timeline.row_edges if name.startswith("note_") else frame_edges)[index : index + 2]
        return _pad_rows(name, tensors[name][start:stop], stop - start)

    return [{name: slice_segment(name, index) for name in tensors} for index in range(len(frame_edges) - 1)]


def segment_bounds(track: Track, *, protocol: str = "standard") -> dict[str, Array]:
    """Locate the four-bar segments in the arrays of `track_tensors`.

    Parameters
    ----------
    track, protocol
        As for `track_tensors`.

    Returns
    -------
    bounds : dict of str to np.ndarray, shape (n_segments, 2)
        The start and stop of each segment, in frames (`segment_frames`) and in sixteenths (`segment_rows`). Empty if
        the track has no beats.

    Examples
    --------
    >>> import guitarbench as gb
    >>> track = gb.open_dataset("guitarset").track("00_BN1-129-Eb_comp")
    >>> gb.segment_bounds(track)["segment_rows"].tolist()
    [[0, 64]]
    """
    timeline = _build_protocol_timeline(track, protocol)
    row_edges = np.minimum(timeline.row_edges, timeline.grid_row_count)
    edges_by_name = (
        {"segment_frames": timeline.frame_edges, "segment_rows": row_edges} if timeline.grid_row_count else {}
    )
    return {name: np.column_stack([edges[:-1], edges[1:]]) for name, edges in edges_by_name.items()}


def labels_at(track: Track, times: ArrayLike, *, label_space: LabelSpace = DEFAULT_LABEL_SPACE) -> dict[str, Array]:
    """Sample a track's labels at arbitrary times, by the `standard` label rule.

    Parameters
    ----------
    track : Track
        The reference annotation.
    times : array_like, shape (n_times,)
        Times in seconds, in any order.
    label_space : LabelSpace, default MIDI 40 to 83
        Sets the pitch range of `frame_f0`.

    Returns
    -------
    labels : dict of str to np.ndarray
        `frame_tab`, `frame_f0` and `frame_onset`, as in `track_tensors`, with a row for each time.

    Raises
    ------
    GuitarbenchError
        If `times` is not one-dimensional and finite.

    Examples
    --------
    >>> import guitarbench as gb
    >>> track = gb.Track("riff", 2.0, gb.Notes([0.5], [1.0], string=[0], fret=[3]))
    >>> gb.labels_at(track, [0.25, 0.75])["frame_tab"][:, 0].tolist()
    [-1, 3]
    """
    seconds = np.asarray(times, float)
    if seconds.ndim != 1 or not np.isfinite(seconds).all():
        raise GuitarbenchError("times must be a one-dimensional array of seconds, such as frame_times returns.")
    timeline = _build_protocol_timeline(track, "standard")
    timeline.times, indices = np.unique(seconds, return_inverse=True)
    labels = _cells_to_tensors("frame", timeline.get_frame_cells(), track.tuning, label_space)
    return {name: values[indices] for name, values in labels.items()}


def describe_out_of_range_notes(
    tracks: Iterable[Track], tuning: Tuning | None, max_fret: int = DEFAULT_LABEL_SPACE.max_fret
) -> str | None:
    """State how many notes are outside frets 0 to `max_fret`, counted in `tuning` or else in each track's tuning."""
    frets = np.concatenate([track.in_tuning(tuning or track.tuning).notes.fret for track in tracks])
    if not (count := int((frets > max_fret).sum())):
        return None
    return f"A model with frets 0 to {max_fret} cannot name {count:,} of {format_count(len(frets), 'note')}"


def _pad_rows(name: str, values: Array, row_count: int) -> Array:
    """Cut or pad the array `name` to `row_count` rows. Tablature is padded with silence, and the rest with 0."""
    padded = np.full((row_count, *values.shape[1:]), SILENT if name.endswith("_tab") else 0, values.dtype)
    padded[: len(values)] = values[:row_count]
    return padded


def _build_protocol_timeline(track: Track, protocol: str) -> Timeline:
    return build_timeline(track, get_option(LABEL_RULES, protocol, "protocol"))


def _compute_tensors(timeline: Timeline, features: Array | None, label_space: LabelSpace) -> dict[str, Array]:
    tuning = timeline.track.tuning
    tensors = {"times": timeline.times, **_cells_to_tensors("frame", timeline.get_frame_cells(), tuning, label_space)}
    if timeline.grid_row_count:
        tensors["note_times"] = timeline.lines[:-1]
        tensors |= _cells_to_tensors("note", timeline.get_grid_cells(), tuning, label_space)
    if features is not None:
        tensors["features"] = _pad_rows("features", features, len(timeline.times))
    return tensors


def _cells_to_tensors(prefix: str, cells: Cells, tuning: Tuning, label_space: LabelSpace) -> Mapping[str, Array]:
    tab, sounding = np.ascontiguousarray(cells.to_tab().T), cells.to_sounding()
    return {
        f"{prefix}_tab": tab,
        f"{prefix}_f0": f0_roll(tab if sounding is cells else sounding.to_tab().T, tuning, label_space),
        f"{prefix}_onset": np.ascontiguousarray(cells.get_onset_mask().T),
    }
