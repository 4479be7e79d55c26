"""Output on a console whose encoding is not UTF-8."""

import codecs
import io
import sys

ERROR_HANDLER = "guitarbench.escape"


def _escape_character(error: UnicodeError) -> tuple[str | bytes, int]:
    replacement, end_index = codecs.backslashreplace_errors(error)
    return str(replacement).replace(r"\xb1", "+/-").replace(r"\u2020", "+"), end_index


def configure_streams() -> None:
    """Make stdout and stderr escape the characters that their encoding cannot represent."""
    codecs.register_error(ERROR_HANDLER, _escape_character)
    for stream in (sys.stdout, sys.stderr):
        # UTF-8 with surrogateescape prints any file name unchanged.
        if isinstance(stream, io.TextIOWrapper) and (stream.encoding, stream.errors) != ("utf-8", "surrogateescape"):
            stream.reconfigure(errors=ERROR_HANDLER)
