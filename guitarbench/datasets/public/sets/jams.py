"""Any directory in GuitarSet's layout: `<track>.jams`, and recordings such as `<track>_mic.wav` or `<track>.wav`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from guitarbench.datasets.public.definition import Files, Item, Labels, PublicSet, match_files
from guitarbench.datasets.public.sets import guitarset
from guitarbench.errors import GuitarbenchError, format_list


def get_attributes(track_id: str, audio: str) -> dict[str, str]:
    is_guitarset_id = re.fullmatch(r"\d\d_[A-Za-z]+\d-\d+-[^_]+_(comp|solo)", track_id)
    return guitarset.get_attributes(track_id) if is_guitarset_id else {}


def find_items(files: Files, audio: str) -> Iterator[Item]:
    """Of several recordings with a track's name, select the one whose path is nearest to the labels."""
    from guitarbench.formats.recording import AUDIO_SUFFIXES

    paths_by_name, path_of = defaultdict(list), {file: path for path, file in files.items()}
    for path, file in files.items():
        paths_by_name[file.name.lower()].append(path)
    tags = () if audio == "none" else (guitarset.AUDIO_TAGS[audio], "")
    for track_id, labels in match_files(files, r"([^/]+)\.jams").items():
        names = (track_id.lower() + tag + suffix for tag in tags for suffix in AUDIO_SUFFIXES)
        paths = next(filter(None, map(paths_by_name.get, names)), [])
        distances = {path: posixpath.relpath(path, path_of[labels]).count("/") for path in paths}
        nearest = [files[path] for path in paths if distances[path] == min(distances.values())]
        if len(nearest) > 1 and len({file.compute_fingerprint() for file in nearest}) > 1:
            raise GuitarbenchError(f"{format_list(nearest)} could each go with {labels}. Keep one in `source`.")
        yield Item(track_id, labels, nearest[0] if nearest else None)


def read_labels(track_id: str, content: bytes | bytearray, location: str) -> Labels:
    from guitarbench.formats.jams import parse_jams

    return parse_jams(content, track_id=track_id, location=location, tuning=None)


DATASET = PublicSet(
    corpus="jams",
    title="JAMS",
    description="Any directory in GuitarSet's layout.",
    layout="a .jams file for each track",
    audio=guitarset.DATASET.audio,
    split="songs",
    is_user_data=True,
    get_attributes=get_attributes,
    find_items=find_items,
    read_labels=read_labels,
)
