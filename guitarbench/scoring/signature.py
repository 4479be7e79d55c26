"""The signature: one line that identifies how a score was computed."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from guitarbench.datasets.manifest import Manifest
from guitarbench.datasets.public.registry import PUBLIC_SETS
from guitarbench.datasets.splits import count_corpus_tracks
from guitarbench.errors import GuitarbenchError
from guitarbench.predictions.identity import PAPERS_CORPUS
from guitarbench.scoring.protocols import Protocol
from guitarbench.version import __version__


@dataclass(frozen=True)
class Signature:
    """Two scores can be compared when `protocol`, `labels`, `split` and `tracks` are the same."""

    protocol: str
    data: str
    labels: str
    audio: str
    split: str
    tracks: str
    leak: str
    guitarbench: str = __version__
    # "techniques" if the estimate has dead notes or harmonics, which earlier releases scored as ordinary notes.
    estimate: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls(**dict(field.split(":", 1) for field in text.split("|")))
        except (TypeError, ValueError) as error:
            raise GuitarbenchError(f"'{text}' is not a signature. Restore it as `score` printed it.") from error

    def __str__(self) -> str:
        fields = {name: value for name, value in vars(self).items() if value or name != "estimate"}
        return "|".join(f"{name}:{' '.join(value.replace('|', '/').split())}" for name, value in fields.items())


def make_signature(
    protocol: Protocol, manifest: Manifest, ids: Sequence[str], *, audio: str, split: str, leak: str
) -> Signature:
    labels = "".join(f"{track_id}\n{manifest.labels[track_id].digest}\n" for track_id in sorted(ids))
    if manifest.corpus in PUBLIC_SETS:  # Songs decide the folds, so regrouping them must change the signature.
        labels += "".join(manifest.catalog[track_id].get("song", "") for track_id in sorted(ids))
    label_files = [manifest.labels[track_id] for track_id in ids]
    audio_files = [manifest.audio[track_id] for track_id in ids if track_id in manifest.audio]
    marks = {
        "synthetic": manifest.synthetic,
        "frame-labels": manifest.frame_labels,
        "modified": any(file.modified for file in [*label_files, *audio_files]),
        "auto-aligned": any(file.timing == "aligned" for file in label_files),
        "accepted-faults": any(file.accepted_rejection for file in label_files),
    }
    is_extension = protocol.name != "standard" and (manifest.corpus != PAPERS_CORPUS or manifest.frame_labels)
    return Signature(
        protocol=f"{protocol.name}-v{protocol.version}" + ("+extension" if is_extension else ""),
        data="-".join(filter(None, [manifest.corpus, manifest.release]))
        + "".join(f"+{mark}" for mark in marks if marks[mark]),
        labels=hashlib.sha256(labels.encode()).hexdigest()[:8],
        audio=audio,
        split=split,
        tracks=f"{len(ids)}/{count_corpus_tracks(manifest, split.partition('(')[0])}",
        leak=leak,
    )
