"""Selecting the tracks that `prune` may remove."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from guitarbench.datasets.custom.takes import Take
from guitarbench.datasets.manifest import Manifest


def find_prunable_ids(
    unbuilt_ids: Iterable[str], takes: Sequence[Take], manifest: Manifest, directory: Path, *, is_complete: bool
) -> list[str]:
    """Select those of `unbuilt_ids` whose files no longer exist, or whose files now form other tracks among `takes`.

    Format version 1 stored no paths, so its tracks qualify only if `takes` covers a whole directory (`is_complete`).
    """
    current_scores = {take.score.files[0].resolve() for take in takes}
    current_recordings = {take.recording.resolve() for take in takes if take.recording}
    score_directories = {take.score.path.parent for take in takes}

    def is_prunable(track_id: str) -> bool:
        if (stored := manifest.takes.get(track_id)) is None:
            return is_complete
        score = (directory / stored.score).resolve()
        if not score.exists():
            # The scores or the dataset may have been moved since the path was stored.
            suffixes = [score.name, f"{score.parent.name}/{score.name}"]
            return not any((parent / suffix).exists() for parent in score_directories for suffix in suffixes)
        if score not in current_scores:
            return False
        recording = (directory / stored.recording).resolve() if stored.recording else None
        return recording is None or recording in current_recordings or not recording.exists()

    return list(filter(is_prunable, unbuilt_ids))
