"""Reading a prepared dataset."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from guitarbench.datasets.manifest import MANIFEST_FILENAME, Manifest, StoredAudio, make_relative_path
from guitarbench.datasets.public.registry import PUBLIC_SETS, migrate_catalog
from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.features.audio_statistics import AudioStatistics, compute_audio_statistics
from guitarbench.features.blocks import BlockReader
from guitarbench.features.correction import NO_CORRECTION, Correction, compute_corrected_features, plan_correction
from guitarbench.features.fingerprint import compute_fingerprint
from guitarbench.features.registry import FEATURES, compute_features
from guitarbench.features.streaming import iter_feature_blocks
from guitarbench.features.waveform import correct_polarity, fit_length, measure_peak_and_duration, recording_to_waveform
from guitarbench.files import CannotWriteError, PathLike, get_data_directory
from guitarbench.formats.recording import SAMPLES_PER_BLOCK
from guitarbench.formats.stored_array import open_array, read_array_blocks, write_array
from guitarbench.formats.stored_track import compute_label_digest, make_corrupt_file_error, read_track
from guitarbench.formats.wav import Recording
from guitarbench.music.columns import Array
from guitarbench.music.frames import SAMPLE_RATE, count_frames
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace
from guitarbench.music.notes import Technique
from guitarbench.music.track import Track
from guitarbench.parallel import map_in_threads

DEFAULT_DATASET = "guitarset"
MAX_UNCHUNKED_SECONDS = 120  # The features of a longer recording are computed in blocks.
# Directories under `features/`. Increment a number when its algorithm changes, so that old caches are not read.
FINGERPRINT_CACHE, ANALYSIS_CACHE, CORRECTED_CACHE = "fingerprint-1", "analysis-1", "corrected-1"


class Dataset:
    """A prepared dataset: tracks by id, with their audio and features.

    Get one from `open_dataset`, `prepare` or `build_dataset`. Iterating yields each `Track`.

    Attributes
    ----------
    folder : pathlib.Path
        The dataset's directory.
    ids : list of str
        The sorted ids of the tracks that have labels.
    ids_with_audio : list of str
        Those of `ids` that also have audio or precomputed features.

    Examples
    --------
    >>> import guitarbench as gb
    >>> dataset = gb.open_dataset("guitarset")
    >>> dataset.ids[0]
    '00_BN1-129-Eb_comp'
    """

    def __init__(self, directory: Path) -> None:
        self.folder = directory
        self.manifest = migrate_catalog(Manifest.read(directory))
        self.ids = sorted(self.manifest.labels)
        self.ids_with_audio = [track_id for track_id in self.ids if track_id in self.manifest.audio]

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Track]:
        return map(self.track, self.ids)

    def __repr__(self) -> str:
        return f"<Dataset {self.folder}: {len(self)} tracks, {len(self.ids_with_audio)} with audio>"

    @property
    def address(self) -> str:
        """The value of `data` that opens this dataset: its name if it is in the data directory, else its path."""
        name = self.folder.name
        return name if resolve_dataset_directory(name).resolve() == self.folder.resolve() else str(self.folder)

    @property
    def feature_source(self) -> str | None:
        """The audio source of the features, with `-mixdown` appended if channels were mixed."""
        is_mixed = any(audio.channels > 1 for audio in self.manifest.audio.values())
        return f"{self.manifest.audio_source}-mixdown" if is_mixed else self.manifest.audio_source

    @property
    def sample_hashes(self) -> dict[str, str]:
        """A hash of each labelled recording's samples."""
        return {name: digest for name in self.ids_with_audio if (digest := self.manifest.audio[name].sample_hash)}

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """The acoustic fingerprint of each labelled recording, cached on first use. Empty for a missing audio file."""
        if self.ready_features:
            return {}
        ids = self.ids_with_audio
        missing_ids = [name for name in ids if not self._get_cache_path(name, FINGERPRINT_CACHE).exists()]
        computed = dict(
            zip(missing_ids, map_in_threads(self._load_fingerprint, missing_ids, "Fingerprinting"), strict=True)
        )
        return {name: computed[name] if name in computed else self._load_fingerprint(name) for name in ids}

    @property
    def assumed_audio_source(self) -> str | None:
        """The prepared audio source; without audio, the corpus's only source, if it has just one."""
        definition = PUBLIC_SETS.get(self.manifest.corpus)
        return self.manifest.audio_source or (
            definition.audio[0] if definition and len(definition.audio) == 1 else None
        )

    @cached_property
    def techniques(self) -> tuple[str, ...]:
        """The techniques that the corpus labels. For a user's dataset, those that occur in any of its tracks."""
        if definition := PUBLIC_SETS.get(self.manifest.corpus):
            return definition.techniques
        flags = 0
        for track_id in self.ids:
            if (column := self.track(track_id, details=False).notes.technique) is not None:
                flags |= int(np.bitwise_or.reduce(column))
        return tuple(Technique(flags).get_names())

    @property
    def ready_features(self) -> str | None:
        """The name of the precomputed features that the dataset has instead of audio, if any."""
        return next((audio.ready_features for audio in self.manifest.audio.values()), None)

    def check_features(self, name: str) -> None:
        get_option(FEATURES, name, "feature")
        if self.ready_features not in (None, name):
            raise GuitarbenchError(f"{self.folder} has no audio for {name}. Use its {self.ready_features} features.")

    def get_search_paths(self, directory: Path) -> list[str]:
        """List the paths for `find_dataset`, so that `directory` can be moved with or without the dataset."""
        location = self.folder.resolve()
        is_named = location.parent == get_data_directory().resolve()
        return [location.name] if is_named else [make_relative_path(location, directory), str(location)]

    def track(self, track_id: str, *, details: bool = True) -> Track:
        """Load a track's labels.

        Parameters
        ----------
        track_id : str
            One of `ids`.
        details : bool, default True
            Whether to include contours, keys and chords. Omitting them is faster.

        Returns
        -------
        track : Track
            The labels as the source has them. `Track.corrected` applies known errata.

        Raises
        ------
        GuitarbenchError
            If there is no such track, or its file is corrupt.

        Examples
        --------
        >>> import guitarbench as gb
        >>> gb.open_dataset("guitarset").track("00_BN1-129-Eb_comp").attributes["player"]
        '00'
        """
        return self.load_track(track_id, details=details)

    def load_track(self, track_id: str, *, details: bool, skip_contours: bool = False) -> Track:
        """As `track`. Contours are most of a file, so `skip_contours` saves time if only keys and chords are needed."""
        if (stored := self.manifest.labels.get(track_id)) is None:
            raise GuitarbenchError(f"{self.folder} has no track '{track_id}'. `Dataset.ids` lists its tracks.")
        path, attributes = self.folder / stored.path, self.manifest.catalog[track_id]
        track = read_track(
            path,
            track_id=track_id,
            corpus=self.manifest.corpus,
            attributes=attributes,
            details=details,
            skip_contours=skip_contours,
        )
        if compute_label_digest(track) != stored.digest:
            raise make_corrupt_file_error(path, "its labels do not match their digest")
        return track

    def waveform(self, track_id: str, sample_rate: int = SAMPLE_RATE, *, mono: bool = True) -> Array:
        """Load a track's audio at its recorded level.

        Parameters
        ----------
        track_id : str
            One of `ids_with_audio`.
        sample_rate : int, default 22050
            The rate to resample to, in Hz.
        mono : bool, default True
            Whether to average the channels.

        Returns
        -------
        waveform : np.ndarray of float32, shape (n_samples,) or (n_samples, n_channels)
            Samples, with full scale at 1.

        Raises
        ------
        GuitarbenchError
            If the track has no audio, or `sample_rate` is not positive.

        Examples
        --------
        >>> import guitarbench as gb
        >>> gb.open_dataset("guitarset").waveform("00_BN1-129-Eb_comp", 16000).ndim
        1
        """
        if sample_rate <= 0:
            raise GuitarbenchError(f"`sample_rate` must be positive; got {sample_rate}.")
        return recording_to_waveform(self._load_recording(track_id), sample_rate, mono=mono)

    def features(self, track_id: str, name: str = "cqt") -> Array:
        """Load a track's features. They are computed on first use, and cached if the directory is writable.

        Parameters
        ----------
        track_id : str
            One of `ids_with_audio`.
        name : {"cqt", "log_cqt", "mel", "hcqt", "partials"}, default "cqt"
            The feature type. docs/datasets.md defines each.

        Returns
        -------
        features : np.ndarray of float32, shape (n_frames, ...)
            Memory-mapped. Frame `i` is centred on `512 * i / 22050` seconds.

        Raises
        ------
        GuitarbenchError
            If the track has no audio, or there is no feature type `name`.

        Examples
        --------
        >>> import guitarbench as gb
        >>> gb.open_dataset("guitarset").features("00_BN1-129-Eb_comp", "cqt").shape[1]
        192
        """
        path = self._get_features_path(track_id, name)
        try:
            features = open_array(path)
        except GuitarbenchError:
            if self.ready_features:
                raise
            # A corrupt cache is recomputed, like a missing one.
            try:
                write_features(self.folder, self._get_audio(track_id), name)
                features = open_array(path)
            except CannotWriteError:
                features = compute_features(self._load_recording(track_id), name)
        stored = self.manifest.labels.get(track_id) or self._get_audio(track_id)
        return fit_length(features, count_frames(stored.duration))

    def load_corrected(
        self, track: Track, name: str, label_space: LabelSpace = DEFAULT_LABEL_SPACE
    ) -> tuple[Correction, Array]:
        """Return the correction of `track`, and the features `name` of the corrected audio. Both are cached."""
        if self.ready_features:
            return NO_CORRECTION, self.features(track.id, name)
        statistics = self._load_analysis(track.id, name)
        if (correction := plan_correction(statistics, track.tuning, label_space)) == NO_CORRECTION:
            return correction, self.features(track.id, name)

        def compute_blocks() -> Iterable[Array]:
            self._require_resampler(name)
            return compute_corrected_features(self._get_reader(track.id), name, statistics, correction)

        features = self._load_cached(track.id, f"{name}-{CORRECTED_CACHE}-shift-{correction.shift}", compute_blocks)
        return correction, fit_length(features, count_frames(track.duration / correction.speed))

    def cache_features(
        self,
        name: str,
        ids: Sequence[str] | None = None,
        *,
        corrected: bool = True,
        label_space: LabelSpace = DEFAULT_LABEL_SPACE,
    ) -> None:
        """Compute the missing features of `ids`, by default of all tracks with audio, on all cores.

        With `corrected`, also cache all else that training and prediction take from the audio: the fingerprint, the
        tuning and hum analysis, and the features of each recording that needs a correction.
        """
        requested_ids = self.ids_with_audio if ids is None else ids
        missing_ids = [track_id for track_id in requested_ids if not self._get_features_path(track_id, name).exists()]
        map_in_threads(lambda track_id: len(self.features(track_id, name)), missing_ids, f"Computing {name} features")

        def cache_correction(track_id: str) -> None:
            self._load_fingerprint(track_id)
            self.load_corrected(self.track(track_id, details=False), name, label_space)

        if corrected and not self.ready_features:
            labelled_ids = [track_id for track_id in requested_ids if track_id in self.manifest.labels]
            map_in_threads(cache_correction, labelled_ids, "Checking tuning")

    def _load_fingerprint(self, track_id: str) -> str:
        if (original_fingerprint := self._get_audio(track_id).original_fingerprint) is not None:
            return original_fingerprint
        paths = self._get_cache_path(track_id, FINGERPRINT_CACHE), self.folder / self._get_audio(track_id).path
        if not any(path.exists() for path in paths):
            return ""

        def compute_blocks() -> list[Array]:
            return [np.array([compute_fingerprint(self._get_reader(track_id))], bytes)]

        return str(self._load_cached(track_id, FINGERPRINT_CACHE, compute_blocks)[0].decode())

    def _load_analysis(self, track_id: str, feature_name: str) -> AudioStatistics:
        def compute_blocks() -> list[Array]:
            self._require_resampler(feature_name)
            return [np.array(compute_audio_statistics(self._get_reader(track_id)), float)]

        return AudioStatistics(*self._load_cached(track_id, ANALYSIS_CACHE, compute_blocks).tolist())

    def _require_resampler(self, name: str) -> None:
        if not find_spec("soxr"):
            raise GuitarbenchError(
                f"The tuning correction of {self.folder} is not cached, and computing it needs soxr. Install soxr, or "
                f"call guitarbench.open_dataset(...).cache_features({name!r}) on a machine that has it."
            )

    def _load_cached(self, track_id: str, cache_name: str, compute_blocks: Callable[[], Iterable[Array]]) -> Array:
        """Open a cached array. If it is missing or corrupt, `compute` its blocks, and store them if possible."""
        path = self._get_cache_path(track_id, cache_name)
        with suppress(GuitarbenchError):
            return open_array(path)
        try:
            write_array(path, compute_blocks())
        except CannotWriteError:
            return np.concatenate(list(compute_blocks()))
        return open_array(path)

    def _get_cache_path(self, track_id: str, cache_name: str) -> Path:
        return self.folder / self._get_audio(track_id).get_features_path(cache_name)

    def _get_reader(self, track_id: str) -> BlockReader:
        return get_block_reader(self.folder, self._get_audio(track_id))

    def _get_audio(self, track_id: str) -> StoredAudio:
        if track_id not in self.manifest.audio:
            raise GuitarbenchError(f"{self.folder} has no audio for '{track_id}'. See `Dataset.ids_with_audio`.")
        return self.manifest.audio[track_id]

    def _get_features_path(self, track_id: str, name: str) -> Path:
        self.check_features(name)
        return self.folder / self._get_audio(track_id).get_features_path(name)

    def _load_recording(self, track_id: str) -> Recording:
        return load_stored_recording(self.folder, self._get_audio(track_id))


DatasetLike = Dataset | PathLike


def load_stored_recording(directory: Path, stored: StoredAudio) -> Recording:
    if stored.ready_features:
        raise GuitarbenchError(f"{directory} has no audio, only {stored.ready_features} features. Use those.")
    return Recording(open_array(directory / stored.path), stored.sample_rate)


def get_block_reader(directory: Path, stored: StoredAudio) -> BlockReader:
    return lambda: (
        Recording(block, stored.sample_rate) for block in read_array_blocks(directory / stored.path, SAMPLES_PER_BLOCK)
    )


def write_features(directory: Path, stored: StoredAudio, name: str) -> None:
    if stored.duration < MAX_UNCHUNKED_SECONDS:
        blocks: Iterable[Array] = [compute_features(load_stored_recording(directory, stored), name)]
    else:
        read = correct_polarity(get_block_reader(directory, stored))
        blocks = iter_feature_blocks(read, name, measure_peak_and_duration(read())[0])
    write_array(directory / stored.get_features_path(name), blocks)


def resolve_dataset_directory(data: PathLike) -> Path:
    """Resolve `data`. A bare name is in the data directory, unless the working directory has such a dataset."""
    directory = Path(data).expanduser()
    is_name = isinstance(data, str) and data == directory.name
    return get_data_directory() / directory if is_name and not (directory / MANIFEST_FILENAME).exists() else directory


def find_dataset(paths: Sequence[str], directory: Path) -> Dataset:
    """Open the dataset of the run or record in `directory`, which stored its `paths`."""
    for path in paths:
        for location in (directory / path, get_data_directory() / path):
            if (location / MANIFEST_FILENAME).is_file():
                return Dataset(location.resolve())
    raise GuitarbenchError(
        f"{directory} needs the dataset '{paths[-1]}', which is missing. Prepare it, or pass `data`."
    )


def open_dataset(data: DatasetLike = DEFAULT_DATASET) -> Dataset:
    """Open a prepared dataset.

    Parameters
    ----------
    data : str, path-like or Dataset, default "guitarset"
        The dataset's directory, or its name in the data directory (`GUITARBENCH_HOME`, or else `~/.guitarbench`).

    Returns
    -------
    dataset : Dataset
        No track is loaded until it is requested.

    Raises
    ------
    GuitarbenchError
        If there is no dataset there, or its manifest is invalid or from a newer release.

    Examples
    --------
    >>> import guitarbench as gb
    >>> len(gb.open_dataset("guitarset"))
    6
    """
    if isinstance(data, Dataset):
        return data
    directory = resolve_dataset_directory(data)
    if not (directory / MANIFEST_FILENAME).is_file():
        dataset_names = sorted(path.parent.name for path in get_data_directory().glob(f"*/{MANIFEST_FILENAME}"))
        raise GuitarbenchError(
            f"There is no prepared dataset at {directory}. Run `guitarbench prepare guitarset`, or name "
            + (f"one of: {', '.join(dataset_names)}." if dataset_names else "a prepared dataset's directory.")
        )
    return Dataset(directory)
