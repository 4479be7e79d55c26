"""Arbitrary text as ASCII LaTeX that pdflatex compiles without packages, and estimates of its printed width."""

import re
import unicodedata

ESCAPES = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": "{}`"}
    | {"±": r"$\pm$", "\u00d7": r"$\times$", "♯": r"$\sharp$", "♭": r"$\flat$", "…": r"\ldots{}"}
    | {"†": r"$^\dagger$"}
    | {"\u2013": "--{}", "—": "---{}", "\u2018": "{}`", "\u2019": "'", "“": "{}``", "”": "''"}
    | {
        letter: f"{{\\{command}}}"
        for letter, command in zip("ßæÆœŒøØłŁ\u0131", "ss ae AE oe OE o O l L i".split(), strict=True)  # noqa: SIM905
    }
    | {letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεζηθικμνξπρστυφχψω"}
    | {"λ": r"$\lambda$"}  # Unicode spells it LAMDA.
)
ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
# Upper bounds in points for Computer Modern at 8 points, which is \footnotesize in the default article.
GLYPH_WIDTHS = {
    character: width
    for characters, width in {
        " .,:;'!|[]il": 2.9,
        "()-fjrstI": 3.4,
        "†0123456789/*_$aceogzJ": 4.3,
        "bdhknpquvxyS": 4.8,
        "+=<>±wABCDEFGHKLNOPQRTUVXYZ": 6.7,
    }.items()
    for character in characters
}
MAX_GLYPH_WIDTH = 8.8
BOLD_WIDTH_RATIO = 1.17


class Bold(str):
    """A table cell that is printed in bold, or after an asterisk in plain text."""


def remove_control_characters(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _escape_character(character: str) -> str:
    if character.isascii() or character in ESCAPES:
        return ESCAPES.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"{{\\{ACCENTS[marks[0]]}{{{base}}}}}"
    # The default fonts have no such glyph, and pdflatex stops at the raw character.
    return f"(U+{ord(character):04X})"


def escape_latex(text: str) -> str:
    characters = unicodedata.normalize("NFC", remove_control_characters(text)).replace("--", "-\0-")
    return "".join(map(_escape_character, characters)).replace("\0", "{}")


def estimate_width(text: str) -> float:
    """Estimate an upper bound on the printed width of `text` in points."""
    printed = (code if (code := _escape_character(character)).startswith("(U+") else character for character in text)
    width = sum(GLYPH_WIDTHS.get(character, MAX_GLYPH_WIDTH) for character in "".join(printed))
    return width * BOLD_WIDTH_RATIO if isinstance(text, Bold) else width


def split_text(text: str, max_width: float) -> list[str]:
    """Split `text` after spaces, and split words wider than `max_width` after punctuation or else anywhere."""
    fragments = [unicodedata.normalize("NFC", remove_control_characters(text))]
    for pattern in (r"(?<= )", r"(?<=[|/_:+,.-])", r"(?<=.)"):
        fragments = [
            part
            for fragment in fragments
            for part in (re.split(pattern, fragment) if estimate_width(fragment.strip()) > max_width else [fragment])
            if part
        ]
    return fragments


def format_breakable(text: str, max_width: float) -> str:
    """Escape `text`, allowing line breaks inside each word that is wider than `max_width` points."""
    fragments = [escape_latex(fragment) for fragment in split_text(text, max_width)]
    breakable = (fragment if fragment.endswith(" ") else rf"{fragment}\allowbreak{{}}" for fragment in fragments[:-1])
    return "".join([*breakable, *fragments[-1:]])


def count_lines(text: str, line_width: float) -> int:
    """Count the lines that `format_breakable(text, line_width)` needs at most."""
    line_count, used_width = 1, 0.0
    for fragment in split_text(text, line_width):
        if used_width + estimate_width(fragment.rstrip()) > line_width:
            line_count, used_width = line_count + 1, 0.0
        used_width += estimate_width(fragment)
    return line_count
