"""Degraded copies of a dataset, for measuring robustness."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from guitarbench.datasets.dataset import DEFAULT_DATASET, Dataset, DatasetLike, open_dataset
from guitarbench.datasets.manifest import MANIFEST_FILENAME, Manifest, StoredAudio, format_audio_source, hash_files
from guitarbench.datasets.writer import DatasetWriter, open_writer
from guitarbench.errors import GuitarbenchError, format_count, get_option
from guitarbench.files import PathLike, get_data_directory
from guitarbench.formats.wav import Recording
from guitarbench.music.frames import SAMPLE_RATE
from guitarbench.parallel import map_in_threads
from guitarbench.progress import logger
from guitarbench.synthesis.degradation import DEGRADATION_VERSION, SIMULATORS, degrade_waveform

MAX_SEED = 2**32 - 1
MAX_CONCURRENT_SECONDS = 1800  # A thread needs about 1 MB for each second of its recording.


def degrade(
    data: DatasetLike = DEFAULT_DATASET,
    condition: Iterable[str] | str = (),
    out: PathLike | None = None,
    *,
    seed: int = 0,
) -> list[Dataset]:
    """Make copies of a dataset as recorded under other conditions, with the labels still aligned.

    A copy has the same corpus, ids, splits and labels, and mono audio at 22,050 Hz. Its audio source, and so the
    signature, names the condition, the version of the simulation and the seed. A model that was trained on a
    recording has also seen its copies, and vice versa. A second call processes only the tracks that changed.

    Parameters
    ----------
    data : str, path-like or Dataset, default "guitarset"
        The name or directory of a dataset with audio.
    condition : str or iterable of str
        Any of "phone", "room", "noise", "codec" and "amplifier". The default is all five.
    out : path-like, optional
        The directory in which to create the copies. The default is the data directory.
    seed : int, default 0
        With the track id, determines each track's room, filters and noise.

    Returns
    -------
    datasets : list of Dataset
        One for each condition, named `<dataset>-<condition>`, with `-seed<seed>` appended unless `seed` is 0.

    Raises
    ------
    GuitarbenchError
        If the dataset has no audio, an option is invalid, or a copy's directory contains other data.

    Examples
    --------
    >>> import guitarbench as gb
    >>> (copy,) = gb.degrade("guitarset", "phone")
    >>> copy.folder.name, copy.feature_source
    ('guitarset-phone', 'mic+phone-v1-seed0')
    """
    conditions = list(dict.fromkeys([condition] if isinstance(condition, str) else condition)) or list(SIMULATORS)
    for name in conditions:
        get_option(SIMULATORS, name, "condition")
    if not (isinstance(seed, int | np.integer) and 0 <= seed <= MAX_SEED):
        raise GuitarbenchError(f"`seed` must be an integer from 0 to {MAX_SEED}; got {seed}.")
    original = open_dataset(data)
    if original.ready_features or not original.ids_with_audio:
        raise GuitarbenchError(f"{original.folder} has no audio to degrade. Prepare or build it with audio.")
    with ExitStack() as stack:
        targets = {name: _plan_copy(original, name, int(seed), out) for name in conditions}
        writers = {name: stack.enter_context(open_writer(*target)) for name, target in targets.items()}
        fingerprints = original.fingerprints

        def degrade_track(track_id: str) -> None:
            stored, waveform = original.manifest.audio[track_id], None
            for name, writer in writers.items():
                if not (
                    entry := writer.find_entry(
                        StoredAudio, track_id, source := f"{stored.source}-{writer.manifest.audio_source}"
                    )
                ):
                    waveform = original.waveform(track_id) if waveform is None else waveform
                    samples = degrade_waveform(waveform, name, seed=int(seed), track_id=track_id)
                    recording = Recording(np.rint(samples * 32_767).astype(np.int16)[:, None], SAMPLE_RATE)
                    entry = writer.store_audio(track_id, recording, source, modified=stored.modified, features=False)
                # Leak checks must treat the copy as the original recording.
                entry = replace(entry, sample_hash=stored.sample_hash, original_fingerprint=fingerprints[track_id])
                writer.manifest.audio[track_id] = entry

        max_duration = max(entry.duration for entry in original.manifest.audio.values())
        max_threads = 1 + int(MAX_CONCURRENT_SECONDS // max_duration)
        map_in_threads(degrade_track, original.ids_with_audio, "Degrading", max_threads=max_threads)
        for writer in writers.values():
            _commit_copy(writer, original)
    new_count = sum(writer.stored_count for writer in writers.values())
    logger.info(f"Stored {format_count(new_count, 'new file')}." if new_count else "Nothing had changed.")
    return [Dataset(writer.directory) for writer in writers.values()]


def _plan_copy(original: Dataset, condition: str, seed: int, out: PathLike | None) -> tuple[Path, Manifest]:
    """Return the directory of a copy, and its manifest without any files."""
    source, path = original.manifest, original.folder.resolve()
    name = f"{path.name}-{condition}" + (f"-seed{seed}" if seed else "")
    directory = (get_data_directory() if out is None else Path(out).expanduser()) / name
    audio_source = format_audio_source(str(original.feature_source), condition, DEGRADATION_VERSION, seed)
    manifest = Manifest(source.corpus, {}, source.release, audio_source, source.synthetic, source.frame_labels)
    manifest.default_split = source.default_split
    manifest.origin = hash_files((), original.get_search_paths(directory)[0])
    if (directory / MANIFEST_FILENAME).exists() and Manifest.read(directory).origin != manifest.origin:
        raise GuitarbenchError(f"{directory} is not a copy of {original.folder}. Remove it, or change `out`.")
    return directory, manifest


def _commit_copy(writer: DatasetWriter, original: Dataset) -> None:
    """Copy the labels, drop the tracks that the original no longer has, and commit."""
    manifest = writer.manifest
    for entry in original.manifest.labels.values():
        if not writer.is_file_intact(entry):
            writer.copy_labels(entry, original.folder)
    manifest.catalog, manifest.labels = original.manifest.catalog, original.manifest.labels
    sources = [entry.source for entry in writer.initial_recordings]  # They can be computed again.
    manifest.audio = {track_id: manifest.audio[track_id] for track_id in original.ids_with_audio}
    writer.commit(available_sources=sources)
