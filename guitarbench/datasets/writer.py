"""Writing a prepared dataset.

New files get new names, and one rename of the manifest publishes them all, so a reader sees either the old dataset or
the new one. A journal lists the files stored since the last commit, so that a killed run can be resumed.
"""

import shutil
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from guitarbench.datasets.dataset import MAX_UNCHUNKED_SECONDS, write_features
from guitarbench.datasets.manifest import (
    CUSTOM_PREFIX,
    MANIFEST_FILENAME,
    Manifest,
    StoredAudio,
    StoredLabels,
    make_stored_name,
)
from guitarbench.errors import GuitarbenchError
from guitarbench.features.registry import compute_features
from guitarbench.files import (
    TEMPORARY_PATTERN,
    CannotWriteError,
    handle_write_errors,
    is_empty_directory,
    lock_directory,
    open_atomic,
    write_bytes,
)
from guitarbench.formats.stored_array import write_array
from guitarbench.formats.stored_track import compute_label_digest, encode_json, encode_track, make_corrupt_file_error
from guitarbench.formats.wav import Recording, SampleHash
from guitarbench.music.columns import Array
from guitarbench.music.track import Track
from guitarbench.parallel import map_in_threads
from guitarbench.progress import logger

JOURNAL_FILENAME = ".journal"
REMOVED_DIRECTORY = "removed"  # For a user's recordings and corrections that were removed from the dataset.
STORED_FEATURES = "cqt"
DURATION_TOLERANCE_SECONDS = 0.1  # Between a track's audio and its labels.


class FileStore:
    """Stores a dataset's files, from any thread or process. `DatasetWriter.add` makes them part of the dataset."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.stored_count = 0
        self._journal_lock = threading.Lock()

    def store_labels(self, track: Track, source: str, **metadata: Any) -> StoredLabels:
        content = encode_track(track)
        entry = StoredLabels(
            name=make_stored_name(track.id, source),
            source=source,
            size=len(content),
            duration=float(track.duration),
            digest=compute_label_digest(track),
            **metadata,
        )
        write_bytes(self.directory / entry.path, content)
        self._append_to_journal(entry)
        return entry

    def copy_labels(self, entry: StoredLabels, source_directory: Path) -> None:
        path = source_directory / entry.path
        try:
            content = path.read_bytes()
        except OSError as error:
            raise make_corrupt_file_error(path, error) from error
        write_bytes(self.directory / entry.path, content)
        self._append_to_journal(entry)

    def store_audio(
        self,
        track_id: str,
        recording: Recording | Iterable[Recording],
        source: str,
        *,
        modified: bool = False,
        features: bool = True,
    ) -> StoredAudio:
        """Store `recording`, which is one array or a sequence of blocks, and with `features` its CQT."""
        blocks = iter([recording] if isinstance(recording, Recording) else recording)
        if (first := next(blocks, None)) is None or not len(first.samples):
            raise GuitarbenchError(f"The recording of {track_id} has no samples. Replace the file.")
        name, rate, channels = make_stored_name(track_id, source), first.sample_rate, first.samples.shape[1]
        entry = StoredAudio(
            name=name, source=source, size=0, duration=0, modified=modified, sample_rate=rate, channels=channels
        )
        sample_hash = SampleHash()
        shape = write_array(
            self.directory / entry.path, (sample_hash.add(block).samples for block in chain([first], blocks))
        )
        entry = replace(entry, duration=shape[0] / rate, sample_hash=str(sample_hash))
        if features and first is recording and entry.duration < MAX_UNCHUNKED_SECONDS:
            write_array(
                self.directory / entry.get_features_path(STORED_FEATURES), [compute_features(first, STORED_FEATURES)]
            )
        elif features:
            write_features(self.directory, entry, STORED_FEATURES)
        return self._finish_audio(entry)

    def store_features(
        self, track_id: str, feature_name: str, features: Array, source: str, duration: float
    ) -> StoredAudio:
        name = make_stored_name(track_id, source)
        entry = StoredAudio(name=name, source=source, size=0, duration=duration, sample_rate=0, channels=1)
        entry = replace(entry, ready_features=feature_name)
        write_array(self.directory / entry.path, [features])
        return self._finish_audio(entry)

    def _finish_audio(self, entry: StoredAudio) -> StoredAudio:
        entry = replace(entry, size=(self.directory / entry.path).stat().st_size)
        self._append_to_journal(entry)
        return entry

    def _append_to_journal(self, entry: StoredLabels | StoredAudio) -> None:
        journal = self.directory / JOURNAL_FILENAME
        with self._journal_lock, handle_write_errors(journal), journal.open("ab") as file:
            file.write(b"\n" + encode_json(entry))
            self.stored_count += 1


class DatasetWriter(FileStore):
    """The only writer of a dataset's manifest. `open_writer` creates it."""

    def __init__(self, directory: Path, manifest: Manifest) -> None:
        super().__init__(directory)
        self.manifest = manifest
        self.initial_recordings = manifest.list_recordings()
        entries = [*manifest.labels.values(), *self.initial_recordings]
        self._entries: dict[tuple[type, str], Any] = {(type(entry), entry.name): entry for entry in entries}
        self._read_journal()

    def _read_journal(self) -> None:
        for line in (self.directory / JOURNAL_FILENAME).read_bytes().splitlines():
            # A line has the required keys of one entry type, or of neither if a kill truncated it.
            for entry_type in (StoredLabels, StoredAudio):
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    entry = msgspec.json.decode(line, type=entry_type)
                    self._entries[entry_type, entry.name] = entry

    def find_entry[Entry](self, entry_type: type[Entry], track_id: str, source: str) -> Entry | None:
        """Return the entry that was stored from `source`, if its file is intact."""
        entry = self._entries.get((entry_type, make_stored_name(track_id, source)))
        return entry if entry and self.is_file_intact(entry) else None

    def is_file_intact(self, entry: StoredLabels | StoredAudio) -> bool:
        path = self.directory / entry.path
        return path.is_file() and path.stat().st_size == entry.size

    def add(self, track_id: str, labels: StoredLabels | None, audio: StoredAudio | None, *, location: str) -> None:
        """Add stored files to the manifest. An argument that is None leaves that part unchanged."""
        labels = labels or self.manifest.labels.get(track_id)
        audio = audio or self.manifest.audio.get(track_id)
        if labels and audio and abs(labels.duration - audio.duration) > DURATION_TOLERANCE_SECONDS:
            raise GuitarbenchError(
                f"{location}: the audio of {track_id} lasts {audio.duration:.2f} s, but its labels last "
                f"{labels.duration:.2f} s. One is truncated or belongs to another track. Replace it."
            )
        if labels:
            self.manifest.labels[track_id] = labels
        if audio:
            self.manifest.audio[track_id] = audio

    def commit(self, *, available_sources: Collection[str] = ()) -> None:
        """Publish what was added, then delete the files that this class stored and the manifest no longer names.

        A user's recording is first saved in `removed/`, unless `available_sources` has the hash of its original.
        """
        recordings = self.manifest.list_recordings()
        if not recordings:
            self.manifest.audio_source = None
        if self.manifest.corpus.startswith(CUSTOM_PREFIX) and not self.manifest.synthetic:
            safe_sources = {*available_sources, *(entry.source for entry in recordings)}
            for entry in self.initial_recordings:
                if entry.source not in safe_sources and not entry.ready_features and self.is_file_intact(entry):
                    self._save_removed_recording(entry)
        self.manifest.write(self.directory)
        self._read_journal()  # Worker processes have appended to it.
        live_names = {entry.name for entry in [*self.manifest.labels.values(), *recordings]}
        stale_names = {name for _, name in self._entries} - live_names
        for subdirectory in ("", "labels/", "audio/", "ready/", "features/*/"):
            for path in self.directory.glob(f"{subdirectory}*"):
                is_stale = subdirectory and path.stem in stale_names and path.suffix in (".npy", ".safetensors")
                if is_stale or (fnmatchcase(path.name, TEMPORARY_PATTERN) and path.is_file()):
                    path.unlink(missing_ok=True)
        (self.directory / JOURNAL_FILENAME).unlink()

    def _save_removed_recording(self, entry: StoredAudio) -> None:
        from scipy.io import wavfile  # It keeps the sample type, and switches to RF64 above 4 GB.

        path = self.directory / REMOVED_DIRECTORY / f"{entry.name}.wav"
        if not path.exists():
            with open_atomic(path) as file:
                wavfile.write(file, entry.sample_rate, np.load(self.directory / entry.path, mmap_mode="r"))
        logger.warning(f"Saved {path}: the dataset may have had the only copy of {entry.file_name or entry.name}.")


@contextmanager
def open_writer(directory: Path, manifest: Manifest) -> Iterator[DatasetWriter]:
    """Open the dataset in `directory` for writing, or create one from `manifest`. Call `commit` to finish."""
    journal = directory / JOURNAL_FILENAME
    if journal.exists() and (journal.is_dir() or journal.read_bytes()[:2] not in (b"", b"\n", b"\n{")):
        raise GuitarbenchError(f"{journal} belongs to another program. Rename it, or change `out`.")
    if not (is_empty_directory(directory) or (directory / MANIFEST_FILENAME).exists() or journal.exists()):
        raise GuitarbenchError(f"{directory} contains other files and is not a dataset. Set `out` to a new directory.")
    is_new = not directory.exists()
    with lock_directory(directory):
        if (directory / MANIFEST_FILENAME).exists():
            manifest = _merge_manifests(Manifest.read(directory), manifest, directory)
        with handle_write_errors(directory):
            journal.touch()
        try:
            yield DatasetWriter(directory, manifest)
        finally:
            if is_new and not any(path.is_file() and path.stat().st_size for path in directory.rglob("*")):
                shutil.rmtree(directory, ignore_errors=True)  # Nothing was stored, so no run could resume from it.


def store_items[Item](
    store_item: Callable[[Item], None], items: Sequence[Item], label: str, *, max_threads: int | None = None
) -> list[str]:
    """Call `store_item` on each item in parallel, and return the error messages of those that failed."""

    def try_item(item: Item) -> str | None:
        try:
            store_item(item)
        except CannotWriteError:
            raise
        except GuitarbenchError as error:
            return str(error)
        return None

    return list(filter(None, map_in_threads(try_item, items, label, max_threads=max_threads)))


def _merge_manifests(old: Manifest, new: Manifest, directory: Path) -> Manifest:
    if (old.corpus, old.frame_labels) != (new.corpus, new.frame_labels):
        raise GuitarbenchError(f"{directory} contains the dataset '{old.corpus}'. Change `out`.")
    if old.audio_source and new.audio_source and old.audio_source != new.audio_source:
        raise GuitarbenchError(
            f"{directory} contains '{old.audio_source}' audio, not '{new.audio_source}'. Change `out`."
        )
    merged = replace(new, audio_source=new.audio_source or old.audio_source, catalog=new.catalog | old.catalog)
    merged = replace(merged, labels=old.labels, audio=old.audio, takes=old.takes)
    return replace(merged, rejected=old.rejected, rejected_audio=old.rejected_audio)
