from pathlib import Path

from guitarbench.formats.jams import parse_jams
from guitarbench.formats.jams_writer import write_jams
from guitarbench.formats.registry import Format, ReadOptions
from guitarbench.music.numbering import NUMBERINGS
from guitarbench.music.track import Track


def _read_track(path: Path, options: ReadOptions) -> Track:
    content, numbering = path.read_bytes(), NUMBERINGS[options.strings or "0-5"]
    tuning = None if options.pitches_only else options.tuning
    return parse_jams(content, track_id=path.stem, location=str(path), tuning=tuning, numbering=numbering)


FORMAT = Format((".jams",), write=write_jams, read=_read_track)
