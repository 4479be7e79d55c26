"""A dataset from precomputed features and frame labels."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from guitarbench.datasets.dataset import Dataset, resolve_dataset_directory
from guitarbench.datasets.manifest import CUSTOM_PREFIX, Manifest, StoredAudio, StoredLabels, hash_files
from guitarbench.datasets.public.sets import guitarset
from guitarbench.datasets.writer import DatasetWriter, open_writer, store_items
from guitarbench.errors import GuitarbenchError, get_option, raise_errors
from guitarbench.features.registry import FEATURES
from guitarbench.files import PathLike, get_data_directory
from guitarbench.formats.npy import read_arrays
from guitarbench.labels.decoding import frames_to_notes
from guitarbench.music.beats import Beats
from guitarbench.music.columns import Array
from guitarbench.music.frames import HOP_LENGTH, SAMPLE_RATE
from guitarbench.music.fretboard import MAX_FRET, SILENT
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE
from guitarbench.music.track import Track

# TabCNN's preprocessing writes the second of each pair.
FEATURE_NAMES, LABEL_NAMES = ("features", "repr"), ("frame_tab", "labels")


def prepare_features(source: PathLike, out: PathLike | None = None, *, features: str | None = None) -> Dataset:
    """Prepare a directory of `<track>.npz` files at hop 512 and 22,050 Hz, to be scored at the frame level only.

    Each file has `features` and `frame_tab`, as `export` writes them, or TabCNN's `repr` and `labels`. The feature
    type is `features`, or else inferred from the shape. `out` defaults to the name of `source`.
    """
    source = Path(source).expanduser()
    if not (files := sorted(source.glob("[!.]*.npz"))):
        raise GuitarbenchError(f"{source} contains no .npz file. Set `source` to a directory with one for each track.")
    shape = _read_file(files[0])[0].shape[1:]
    feature_name = features or next((name for name, feature in FEATURES.items() if feature.shape == shape), "cqt")
    get_option(FEATURES, feature_name, "feature")
    name, ids = Path(os.path.abspath(source)).name, [file.stem for file in files]
    # GuitarSet's tracks keep their corpus, so that they get its folds, and leak checks recognize them.
    if set(ids) <= guitarset.load_checksums().keys():
        catalog = {track_id: guitarset.get_attributes(track_id) for track_id in guitarset.load_checksums()}
        manifest = Manifest(guitarset.DATASET.corpus, catalog)
    else:
        manifest = Manifest(CUSTOM_PREFIX + name, {track_id: {} for track_id in ids}, default_split="songs")
    directory = get_data_directory() / name if out is None else resolve_dataset_directory(out)
    manifest.audio_source, manifest.frame_labels = f"{feature_name}-features", True
    with open_writer(directory, manifest) as writer:
        errors = store_items(lambda file: _store_file(writer, file, feature_name), files, "Storing features")
        if writer.manifest.labels:
            writer.commit()
    raise_errors(errors, "tracks could not be prepared")
    return Dataset(directory)


def _store_file(writer: DatasetWriter, file: Path, feature_name: str) -> None:
    track_id, source = file.stem, hash_files([file], feature_name)
    labels, stored = writer.find_entry(StoredLabels, track_id, source), writer.find_entry(StoredAudio, track_id, source)
    if not (labels and stored):
        features, tab = _read_file(file)
        expected_shape = (len(tab), *FEATURES[feature_name].shape)
        if features.shape != expected_shape or not len(tab) or not np.isfinite(features).all():
            raise GuitarbenchError(
                f"{file}: its features, {features.shape}, must be finite and have shape {expected_shape} "
                f"for {feature_name} and its labels. Write the file again, or specify their type with `features`."
            )
        track = _build_track(track_id, tab, is_guitarset=writer.manifest.corpus == guitarset.DATASET.corpus)
        labels = writer.store_labels(track, source)
        stored = writer.store_features(track_id, feature_name, features.astype(np.float32), source, track.duration)
    writer.add(track_id, labels, stored, location=str(file))


def _read_file(file: Path) -> tuple[Array, Array]:
    arrays = read_arrays(file, FEATURE_NAMES + LABEL_NAMES)
    features, tab = (
        next((arrays[name] for name in names if name in arrays), None) for names in (FEATURE_NAMES, LABEL_NAMES)
    )
    if features is None or tab is None or not {features.dtype.kind, tab.dtype.kind} <= set("biuf"):
        raise GuitarbenchError(f"{file} needs the arrays 'features' and 'frame_tab', or 'repr' and 'labels'. Add them.")
    string_count, class_count = DEFAULT_LABEL_SPACE.string_count, DEFAULT_LABEL_SPACE.class_count
    if tab.shape[1:] == (string_count, class_count):
        silence, classes = 0 if "labels" in arrays else class_count - 1, tab.argmax(-1)
        if np.mean(classes == class_count - 1 - silence) > 0.3 and not (classes == silence).any():
            raise GuitarbenchError(
                f"{file} has silence at the other end. It is first in 'labels', last in 'frame_tab'."
            )
        return features, np.where((classes == silence) | ~tab.any(-1), SILENT, classes - (silence == 0))
    if tab.shape[1:] != (string_count,) or not np.isin(tab, range(SILENT, MAX_FRET + 1)).all():
        raise GuitarbenchError(
            f"{file}: its labels must be frets, shape (frames, {string_count}), with -1 for silence, "
            f"or one-hot, shape (frames, {string_count}, {class_count}); got {tab.shape}."
        )
    return features, tab.astype(int)


def _build_track(track_id: str, tab: Array, *, is_guitarset: bool) -> Track:
    """Store each run of equal frames as a note, from which the same frames are recovered."""
    duration = (len(tab) - 0.5) * HOP_LENGTH / SAMPLE_RATE
    track = Track(track_id, duration, frames_to_notes(tab, early=0.5), from_frames=True)
    if not is_guitarset:
        return track
    tempo = float(track_id.split("-")[1])
    return replace(track, tempo=tempo, beats=Beats.steady(tempo, max(1, round(track.duration * tempo / 240))))
