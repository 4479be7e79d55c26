from guitarbench.formats.ascii_tab import format_score
from guitarbench.formats.registry import Format

# A track id can contain the surrogates of an undecodable file name.
FORMAT = Format(
    (".txt",), encode_score=lambda score: format_score(score).encode(errors="backslashreplace"), always_simplifies=True
)
