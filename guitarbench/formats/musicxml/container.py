"""Parsing the XML of a .musicxml file or a compressed .mxl file, within limits."""

import io
import zipfile
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring
from xml.parsers import expat

from guitarbench.errors import GuitarbenchError
from guitarbench.formats.guitarpro.containers import MAX_UNPACKED_BYTES, ZIP_ERRORS, read_zip_member

MAX_TAGS = 3_000_000


class _RootReachedError(Exception):
    """Stops the parser after the prolog."""


def create_invalid_error(cause: object) -> GuitarbenchError:
    return GuitarbenchError(f"it is not valid MusicXML ({cause}). Correct it there, or export it again")


def read_root(path: Path) -> Element:
    """Return the `score-partwise` element. The first bytes determine whether the file is compressed."""
    with path.open("rb") as file:
        content = file.read(MAX_UNPACKED_BYTES + 1)
    if len(content) > MAX_UNPACKED_BYTES:
        raise GuitarbenchError(f"it is over the limit of {MAX_UNPACKED_BYTES:,} bytes. Check that it is the right file")
    if content.startswith(b"PK"):
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                root_file = _parse_xml(read_zip_member(archive, "META-INF/container.xml")).find(".//{*}rootfile")
                content = read_zip_member(archive, "" if root_file is None else root_file.get("full-path", ""))
        except (KeyError, *ZIP_ERRORS) as error:
            raise create_invalid_error(str(error).strip('"')) from error
    root = _parse_xml(content)
    if root.tag != "score-partwise":
        raise create_invalid_error(f"its root element is <{root.tag[:40]}>, not <score-partwise>")
    return root


def _parse_xml(content: bytes) -> Element:
    """Parse XML that declares no entities. The DTD that a document names is never fetched."""
    if content.count(b"<") > MAX_TAGS:
        raise GuitarbenchError(f"it has over the limit of {MAX_TAGS:,} XML tags. Split it")

    def check_doctype(name: str, system_id: str | None, public_id: str | None, has_internal_subset: int) -> None:
        if has_internal_subset:
            raise create_invalid_error("its DOCTYPE contains declarations, such as entities, which are not allowed")

    def stop_parsing(name: str, attributes: object) -> None:
        raise _RootReachedError

    content, parser = content.lstrip(), expat.ParserCreate()
    parser.StartDoctypeDeclHandler, parser.StartElementHandler = check_doctype, stop_parsing
    try:
        with suppress(_RootReachedError):
            parser.Parse(content, True)
        return fromstring(content)
    except (expat.ExpatError, ParseError, ValueError, LookupError) as error:
        raise create_invalid_error(error) from error
