"""Reading any Guitar Pro file. Suffixes are often wrong, so the first bytes determine the version."""

from pathlib import Path

from guitarbench.errors import GuitarbenchError
from guitarbench.formats.guitarpro.binary import parse_binary
from guitarbench.formats.guitarpro.containers import extract_gp_xml, extract_gpx_xml
from guitarbench.formats.guitarpro.gpif import parse_gpif
from guitarbench.music.score import Score

GUITAR_PRO_SUFFIXES = (".gp5", ".gp4", ".gp3", ".gpx", ".gp")
MAX_SCORE_BYTES = 4_000_000  # A .gp file may be larger, since it can contain a backing track that is never read.


def read_score(path: Path) -> Score:
    """Errors here and in a part's `read_bars` state the location and the fix. The caller adds the file's name."""
    with path.open("rb") as file:
        head = file.read(32)
        file.seek(0)
        if head.startswith(b"PK"):
            return parse_gpif(extract_gp_xml(file))
        content = file.read(MAX_SCORE_BYTES + 1)
    if len(content) > MAX_SCORE_BYTES:
        raise GuitarbenchError(f"it is over the limit of {MAX_SCORE_BYTES:,} bytes. Check that it is the right file")
    if head.startswith((b"BCFZ", b"BCFS")):
        return parse_gpif(extract_gpx_xml(content))
    if head[1:].startswith((b"FICHIER GUITAR PRO", b"CLIPBOARD G")):
        return parse_binary(content)
    raise GuitarbenchError(f"it is not a file of Guitar Pro 3 to 8: it starts {head[:12]!r}. Save or download it again")
