"""What weights have seen, as safetensors metadata. The file's checksum covers it."""

import json
from collections.abc import Mapping
from pathlib import Path

from guitarbench.errors import GuitarbenchError, format_list
from guitarbench.predictions.identity import Provenance, RecordingId

METADATA_KEY = "provenance"


def encode_provenance(provenance: Provenance) -> dict[str, str]:
    content = {"tracks": sorted(provenance.tracks), "recordings": sorted(provenance.recordings)}
    return {METADATA_KEY: json.dumps(content, separators=(",", ":"))}


def check_provenance(path: Path, metadata: Mapping[str, str], expected: Provenance, *, is_required: bool) -> None:
    """Raise an error if the `metadata` of the file `path` shows that it has seen anything beyond `expected`."""
    hint = "Restore the fold's own file, or delete it and repeat the training command."
    if METADATA_KEY not in metadata:
        if is_required:
            raise GuitarbenchError(f"{path} does not list its training tracks, so this run did not write it. {hint}")
        return
    content = json.loads(metadata[METADATA_KEY])
    actual = Provenance(frozenset(content["tracks"]), frozenset(map(RecordingId._make, content["recordings"])))
    if not actual.is_subset(expected):
        extra_tracks = format_list(sorted(actual.tracks - expected.tracks), max_items=5) or "other recordings"
        raise GuitarbenchError(
            f"{path} belongs to another fold or run: it was trained on {extra_tracks}, which run.json does not list "
            f"for this fold. {hint}"
        )
