"""Export of a dataset as files for other tools."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from guitarbench.datasets.dataset import Dataset, DatasetLike, load_stored_recording, open_dataset
from guitarbench.errors import GuitarbenchError, format_count, get_option
from guitarbench.features.registry import FEATURES
from guitarbench.files import PathLike, publish_directory
from guitarbench.formats.npy import write_npz
from guitarbench.formats.registry import get_format, list_format_names
from guitarbench.formats.wav import Recording
from guitarbench.labels import rolls
from guitarbench.labels.tensors import segment_bounds, segment_tensors, track_tensors
from guitarbench.parallel import map_in_processes, map_in_threads
from guitarbench.progress import logger
from guitarbench.scoring.protocols import get_protocol

MAX_BATCHES = 32  # Each batch sends the dataset's manifest to a process.
# Estimates for the fastest formats, which decide whether starting processes is worthwhile.
SECONDS_PER_TRACK = {"csv": 0.001, "gp5": 0.003, "txt": 0.003}


def export(
    data: DatasetLike,
    out: PathLike,
    *,
    format: str = "npz",
    protocol: str = "standard",
    features: str = "cqt",
    segments: bool = False,
    one_hot: bool = False,
) -> Path:
    """Write each track of a dataset as a file.

    Parameters
    ----------
    data : str, path or Dataset
        The dataset, its directory, or its name.
    out : path
        The output directory, which must be new or empty.
    format : str, default "npz"
        `npz` has the arrays of `track_tensors` and `segment_bounds`. The formats of notes are `csv`, `jams`, `gp5`,
        `musicxml`, `txt`, `html`, `midi-single`, and `midi`, which is a directory with a file for each string.
    protocol : str, default "standard"
        The protocol whose labels are written.
    features : str, default "cqt"
        For `npz`: the features of tracks that have audio, or `none`.
    segments : bool, default False
        For `npz`: write `<track>_<number>.npz` for every four bars.
    one_hot : bool, default False
        For `npz`: write tablature with shape (rows, strings, classes), where the last class is silence.

    Returns
    -------
    directory : Path
        The output directory.

    Raises
    ------
    GuitarbenchError
        If an option is unknown, `out` is in use, or the format cannot represent a track. Nothing is written then.

    Examples
    --------
    >>> import guitarbench as gb
    >>> directory = gb.export("guitarset", "labels", format="csv")
    >>> (directory / "00_BN1-129-Eb_comp.csv").read_text().splitlines()[0]
    'onset,offset,string,fret,pitch,sounding_pitch'
    """
    dataset, rule = open_dataset(data), get_protocol(protocol).rule
    get_option(FEATURES | {"none": None}, features, "feature")
    get_option(dict.fromkeys(["npz", *list_format_names()]), format, "format")
    if not len(dataset):
        raise GuitarbenchError(f"{dataset.folder} has no labelled track to export. Prepare or build it with labels.")
    with publish_directory(directory := Path(out).expanduser()) as staging:
        if format == "npz":
            write_arrays = partial(_write_arrays, dataset, staging, protocol, features, segments, one_hot)
            map_in_threads(write_arrays, dataset.ids, "Exporting")
        else:
            batches = [dataset.ids[start::MAX_BATCHES] for start in range(min(MAX_BATCHES, len(dataset)))]
            write_notes = partial(_write_notes, dataset, staging, format, rule.applies_errata)
            seconds = len(dataset) * SECONDS_PER_TRACK.get(format, 0.007)
            list(map_in_processes(write_notes, batches, "Exporting", seconds))
    summary = f"Wrote {format_count(len(dataset), 'track')} to {directory}"
    if format == "npz" and features != "none":
        summary += f", {len(dataset.ids_with_audio)} of them with {features} features"
    logger.info(f"{summary}.")
    return directory


def _write_notes(dataset: Dataset, directory: Path, format: str, with_errata: bool, ids: Sequence[str]) -> None:
    file_format = get_format(format)
    for track_id in ids:
        # Notation formats, which have no `write`, cannot show contours.
        track = dataset.load_track(track_id, details=file_format.needs_beats, skip_contours=not file_format.write)
        file_format.write_track(
            directory, track.corrected() if with_errata else track, audio=_iterate_audio(dataset, track_id)
        )


def _iterate_audio(dataset: Dataset, track_id: str) -> Iterator[Recording]:
    if track_id in dataset.manifest.audio and not dataset.ready_features:
        yield load_stored_recording(dataset.folder, dataset.manifest.audio[track_id])


def _write_arrays(
    dataset: Dataset, directory: Path, protocol: str, features: str, segments: bool, one_hot: bool, track_id: str
) -> None:
    track = dataset.track(track_id, details=False)
    frames = dataset.features(track_id, features) if features != "none" and track_id in dataset.manifest.audio else None
    if segments:
        segment_arrays = enumerate(segment_tensors(track, protocol=protocol, features=frames))
        files = {f"{track_id}_0{number}": arrays for number, arrays in segment_arrays}
    else:
        track_arrays = track_tensors(track, protocol=protocol, features=frames)
        files = {track_id: track_arrays | segment_bounds(track, protocol=protocol)}
    for stem, arrays in files.items():
        if one_hot:
            arrays |= {name: rolls.one_hot(tab) for name, tab in arrays.items() if name.endswith("_tab")}
        write_npz(directory / f"{stem}.npz", arrays)
