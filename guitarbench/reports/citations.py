"""BibTeX, and a sentence for a methods section."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from guitarbench.datasets.public.registry import PUBLIC_SETS
from guitarbench.formats.entry import Entry
from guitarbench.predictions.record import Record
from guitarbench.reports.latex_text import format_breakable, remove_control_characters
from guitarbench.scoring.result import Result
from guitarbench.version import __version__

SOFTWARE = "guitarbench"
AUTHOR = "{The guitarbench contributors}"
RELEASE_YEAR = "2027"
MAX_WORD_WIDTH = 90  # Points. Wider words may break across lines.
DATASETS = {corpus: (definition.title, definition.citation) for corpus, definition in PUBLIC_SETS.items()}
# By model. Each protocol is named after the model whose code it follows.
PAPERS = {
    "tabcnn": "wiggins2019tabcnn",
    "tab-estimator": "kim2022tabestimator",
    "fretnet": "cwitkowitz2023fretnet",
    "noodlegp": "branger-noodlegp",
    "deep-salience": "bittner2017deepsalience",
    "basic-pitch": "bittner2022basicpitch",
}


@cache
def _load_references() -> dict[str, str]:
    references = Path(__file__).with_name("references.bib").read_text("utf-8").strip().split("\n\n")
    references += [definition.bibtex for definition in PUBLIC_SETS.values() if definition.bibtex]
    title = "guitarbench: a dataset toolkit and benchmark for guitar tablature transcription"
    references.append(_format_misc_entry(SOFTWARE, title, f"Version {__version__}"))
    return {reference[reference.index("{") + 1 : reference.index(",")]: reference for reference in references}


def filter_citable(keys: Iterable[str]) -> list[str]:
    """Select the distinct `keys` that have a BibTeX entry."""
    return [key for key in dict.fromkeys(keys) if key in _load_references()]


def format_bibtex(keys: Iterable[str]) -> str:
    """Format the entries for `keys`, from references.bib and the public datasets' definitions."""
    return "\n\n".join(_load_references()[key] for key in filter_citable(keys))


def _format_misc_entry(key: str, title: str, note: str) -> str:
    fields = {"author": AUTHOR, "title": f"{{{_escape_field(title)}}}", "howpublished": "Software"}
    fields |= {"year": RELEASE_YEAR, "note": _escape_field(note)}
    return ",\n".join([f"@misc{{{key}", *(f"  {name} = {{{value}}}" for name, value in fields.items())]) + "\n}"


def _escape_field(text: str) -> str:
    """Escape `text`, replacing braces, which BibTeX counts even when they are escaped."""
    escaped = format_breakable(text, MAX_WORD_WIDTH)
    return escaped.replace(r"\{", r"\textbraceleft{}").replace(r"\}", r"\textbraceright{}")


def cite_leaderboard(version: str, entries: Sequence[Entry]) -> str:
    """Format BibTeX for the leaderboard and for everything that its LaTeX tables cite."""
    key, title = f"guitarbench-leaderboard-{version}", "The guitarbench leaderboard"
    references = [_format_misc_entry(key, title, f"Version {version}")]
    references += [reference for entry in entries for reference in cite_entry(entry).split("\n\n")]
    return "\n\n".join(dict.fromkeys(references))


def cite_entry(entry: Entry) -> str:
    papers = format_bibtex(entry.cite)
    if entry.kind == "reported" and papers:
        return papers
    note = ". ".join(filter(None, [f"Entry {entry.id}", entry.source, entry.code, entry.signature]))
    reference = _format_misc_entry(entry.id, f"{entry.system}, on the guitarbench leaderboard", note)
    return f"{reference}\n\n{papers}".strip()


def get_citation_keys(record: Record | None) -> list[str]:
    """Get the BibTeX keys of the papers that describe the record's model."""
    settings = record.settings if record else {}
    replication = ["chieppa2025"] if str(settings.get("published")).startswith("chieppa") else []
    return [PAPERS[model], *replication] if (model := str(settings.get("model"))) in PAPERS else []


def cite_result(result: Result, corpus: str, record: Record | None) -> str:
    """Format BibTeX for a result's dataset, protocol and models, with a methods sentence in a comment."""
    dataset, dataset_key = DATASETS.get(corpus, (corpus, None))
    protocol, models = result.protocol.name, get_citation_keys(record)

    def format_citation(name: str, *keys: str | None) -> str:
        citation = f"~\\cite{{{','.join(filter(None, keys))}}}" if any(keys) else ""
        return format_breakable(name, MAX_WORD_WIDTH) + citation

    seeds = f", as the mean of {result.seeds} seeds" if result.seeds > 1 else ""
    sentence = (
        r"\begin{sloppypar}"
        f"We scored {format_citation(result.system, *models)} on {format_citation(dataset, dataset_key)} "
        f"with {format_citation(SOFTWARE, SOFTWARE)}, "
        f"under its {format_citation(f'{protocol} protocol', PAPERS.get(protocol))}{seeds} "
        f"(signature: \\texttt{{{format_breakable(str(result.signature), MAX_WORD_WIDTH)}}}).\\end{{sloppypar}}"
    ).replace("@", r"\symbol{64}")
    references = format_bibtex(filter(None, [SOFTWARE, dataset_key, PAPERS.get(protocol), *models]))
    signature = remove_control_characters(str(result.signature)).replace("@", " at ")
    return f"{references}\n\n% For a methods section:\n% {sentence}\n% As plain text: {signature}"
