"""Every LaTeX table and BibTeX entry, compiled in a plain article."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec import structs

import guitarbench as gb
from guitarbench.formats.entry import find_entry, write_entry
from guitarbench.reports import citations
from guitarbench.reports.latex_text import ESCAPES, escape_latex
from guitarbench.reports.table import Table
from guitarbench.scoring.result import merge_seeds
from tests.factories import write_noisy_predictions

NAMES = ["[x]_50% {$a#b&c~^\\|<>@}", "Jörg's Łódź β-VAE 吉他 🎸 Гитара", "W" * 70, "runs/" + "experiment_name/" * 6]
REFERENCES = "\n\n".join(citations._load_references().values())

requires_latex = pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("bibtex")), reason="needs pdflatex")


def compile_article(body, bibliography="", preamble=""):
    """Compile `body`, and return the errors, overflows and warnings of pdflatex and BibTeX."""
    ending = r"\nocite{*}\bibliographystyle{plain}\bibliography{works}" * bool(bibliography)
    Path("paper.tex").write_text(
        f"\\documentclass{{article}}{preamble}\\begin{{document}}\n{body}\n{ending}\\end{{document}}", "ascii"
    )
    Path("works.bib").write_text(bibliography, "utf-8")
    pdflatex = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper"]
    for command in [pdflatex, ["bibtex", "paper"], pdflatex, pdflatex] if bibliography else [pdflatex]:
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
        assert process.returncode == 0, process.stdout[-2000:]
    logs = "".join(path.read_text("latin-1") for path in map(Path, ("paper.log", "paper.blg")) if path.exists())
    return re.findall(r"(?m)^(?:Overfull|LaTeX Warning|Warning--|Missing character).*", logs)


@requires_latex
def test_compile_article_reports_overflows_and_bibtex_warnings():
    problems = compile_article(r"\mbox{" + "W" * 70 + "}", "@article{a, title={Title}, author={A}, year={2000}}")
    assert [problem[:8] for problem in problems] == ["Overfull", "Warning-"]


@requires_latex
def test_score_and_compare_tables_fit_the_page(official_dataset):
    directory = write_noisy_predictions("a", official_dataset)
    by_protocol = gb.score_systems([directory], protocol="all", by="style")
    single_fold, result = gb.score(directory, split="all"), gb.score(directory, by="all")
    systems = [replace(merge_seeds([result] * 2), system=name) for name in NAMES]
    contrasts = gb.compare(*systems, samples=100)
    predicted = [
        SimpleNamespace(dataset=official_dataset, results={"standard": system}, home=result) for system in systems
    ]
    tables = [gb.format_cross_dataset(predicted, "latex")]
    for metrics in (None, "all"):
        tables += [
            gb.format_results(results, "latex", metrics=metrics) for results in (single_fold, by_protocol, systems)
        ]
        tables.append(gb.format_contrasts(contrasts, "latex", metrics=metrics))
    tables.append(Table(["x" * 200, "value"], [[name, "0.5"] for name in [*NAMES, "".join(ESCAPES)] * 30]).to_latex())
    tables.append("\\begin{table}\\caption{Scores}\n" + gb.format_results(single_fold, "latex") + "\n\\end{table}")
    assert compile_article("\n\n".join(tables)) == []


@requires_latex
def test_leaderboard_and_citations_compile(official_dataset):
    directory = write_noisy_predictions("a", official_dataset, model=NAMES[0] + NAMES[1])
    for name in NAMES:
        declarations = dict.fromkeys(("name", "paper", "code", "extra_data"), name)
        entry_directory = gb.submit(directory, given_tempo=False, **declarations).parent
    reported = find_entry("tabcnn-2019")
    for index in range(120):
        # One group is longer than a page, and there are more groups than LaTeX has float registers.
        changes = {"id": f"entry-{index}", "split": f"split {max(index, 60)}", "cite": ["unknown-key"]}
        write_entry(entry_directory, structs.replace(reported, **changes))
    sentence = re.search(r"(?m)^% (.*We scored.*)", gb.cite(directory))[1]
    works = re.split(r"\n\n", "\n\n".join([gb.cite(board=True), gb.cite(directory), REFERENCES]))
    body = f"{sentence}\n\n{gb.leaderboard().text('latex')}"
    assert compile_article(body, "\n\n".join(dict.fromkeys(works))) == []


@requires_latex
def test_one_booktabs_table_of_many_systems_fits_a_float(official_dataset):
    seeds = [gb.score(write_noisy_predictions(f"seed{seed}", official_dataset, seed=seed)) for seed in range(2)]
    worse = gb.score(write_noisy_predictions("worse", official_dataset, error_rate=0.6))
    systems = [seeds[0], *(replace(merge_seeds(seeds), system=name) for name in NAMES[:2]), worse, worse, worse]
    table = gb.format_contrasts(gb.compare(*systems, samples=2000), "latex")
    assert (table.count(r"\begin{tabular}"), r"\textbf" in table, r"\rlap{$^\dagger$}" in table) == (
        1,
        True,
        True,
    )
    body = f"\\begin{{table}}\\caption{{Scores}}\n{table}\n\\end{{table}}\n" + gb.leaderboard(["seed0", "worse"]).text(
        "latex"
    )
    assert compile_article(body, preamble=r"\usepackage{booktabs}") == []


def test_split_table_keeps_every_cell_and_prints_its_notes():
    rows = [[f"row{row}", *(f"{row}.{column:03}" for column in range(30))] for row in range(100)]
    latex = Table(["name", *(f"column{column}" for column in range(30))], rows, ["a note"]).to_latex()
    assert sorted(re.findall(r"\d+\.\d{3}", latex)) == sorted(cell for row in rows for cell in row[1:])
    assert latex.count("name &") == latex.count(r"\begin{tabular}") > 4
    assert "\na note" in latex


def test_spreads_are_stacked_before_a_table_is_split():
    latex = Table(["system", *"abcdefg"], [["TabCNN", *["0.748 ± 0.047"] * 7]]).to_latex()
    assert latex.count(r"\begin{tabular}") == 1
    assert latex.count(r"0.748\\{}$\pm$ 0.047") == 7


def test_non_ascii_text_becomes_ascii_commands():
    assert escape_latex("e\u0301ß β 吉 --x") == r"{\'{e}}{\ss} $\beta$ (U+5409) -{}-x"


def test_every_reference_has_authors_title_venue_and_year():
    for work in REFERENCES.split("\n\n"):
        fields = set(re.findall(r"(?m)^  (\w+) = ", work))
        assert fields >= {"author", "title", "year"}, work
        assert fields & {"booktitle", "journal", "school", "howpublished"}, work
        assert "and others" not in work
    keys = {*citations.PAPERS.values(), *(key for _, key in citations.DATASETS.values() if key)}
    keys |= {key for entry in gb.leaderboard().entries for key in entry.cite}
    assert set(citations.filter_citable(keys)) == keys
