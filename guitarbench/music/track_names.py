"""When two names refer to the same track."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection

TAG_PATTERN = re.compile(
    r"(?i)(_hex_cln|_basic_pitch|[_.-](mic|mix|hex|wav|pred|predicted|predictions?|est|notes|frames|tab|transcription))$"
)


def normalize_name(name: str) -> str:
    """Remove the differences that file systems and editors introduce: case, Unicode form and a leading dot."""
    return unicodedata.normalize("NFC", name).casefold().lstrip(".")


class TrackNames:
    """Finds the track id in a name that may differ from it by `normalize_name`, or by tags such as `_mic`."""

    def __init__(self, ids: Collection[str]) -> None:
        self.ids = ids
        self._ids_by_name = defaultdict(list)
        for track_id in ids:
            # IDMT's ids have a prefix that its file names do not, and lick 11's have a suffix that its audio does not.
            names = {track_id, re.sub(r"^dataset\d_", "", track_id)}
            for name in names | {re.sub(r"(?<=_Lick11_.N)VSBHD$", "", name) for name in names}:
                self._ids_by_name[normalize_name(name)].append(track_id)

    def find_id(self, name: str) -> str | None:
        while name not in self.ids:
            if len(matches := self._ids_by_name.get(normalize_name(name), [])) == 1:
                return matches[0]
            name, tag_count = TAG_PATTERN.subn("", name)
            if not tag_count:
                return None
        return name

    def find_id_in_path(self, path: str) -> str | None:
        """As `find_id`, but also ignore directories, a suffix and a segment number."""
        name = re.split(r"[/\\]", path.strip())[-1]
        stem = os.path.splitext(name)[0]
        segment = re.fullmatch(r"(.+)_\d+", stem)
        return self.find_id(name) or self.find_id(stem) or (segment and self.find_id(segment[1]))
