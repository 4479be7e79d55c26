"""The documentation's examples, links and generated pages."""

import inspect
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest
import soundfile

import guitarbench
from docs.generate import iter_public_members, parse_docstring
from guitarbench.cli import main
from tests.conftest import ROOT
from tests.factories import write_compressed

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_code_blocks(page, language):
    return "\n".join(re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8")))


def read_commands(page):
    script = read_code_blocks(page, "sh").replace("\\\n", "")
    lines = (shlex.split(line, comments=True) for line in script.splitlines())
    return [args[1:] for args in lines if args[:1] == ["guitarbench"]]


@pytest.mark.parametrize("page", ["datasets.md", "own-model.md"])
def test_the_examples_run(small_dataset, page, capsys):
    guitarbench.prepare("guitarset", small_dataset.folder.parent / "source")
    exec(read_code_blocks(page, "python"), {})
    printed = capsys.readouterr().out
    assert "\\end{tabular}" in printed if page == "own-model.md" else "torch.Size" in printed


def test_the_guides_run_from_training_to_citing(official_dataset, small_dataset, cli, data_directory):
    """A small complete dataset replaces GuitarSet, and training takes one step."""
    data_directory.mkdir()
    for name in ("guitarset", "toy"):
        shutil.copytree(official_dataset.folder, data_directory / name)
    Path("takes").mkdir()
    for path in ("take.m4a", "takes/a.m4a"):
        write_compressed(Path(path), small_dataset.waveform(small_dataset.ids[0])[:44100, None], 22050)
    onsets = 0.5 + 2 * np.arange(6)
    open_strings = guitarbench.Notes(onsets, onsets + 1.8, np.arange(6), np.zeros(6, int))
    soundfile.write("open-strings.wav", guitarbench.synthesize(open_strings, 13), 22050)
    for page in ("index.md", "reports.md", "publishing.md", "transcribe.md"):
        for args in read_commands(page):
            if args[0] != "prepare":
                assert "Next: guitarbench" in cli(*args, *["--steps=1"] * (args[0] == "train-baseline")).stderr
        exec(read_code_blocks(page, "python"), {})
    assert Path("confusions.pdf").exists()
    assert "My model" in cli("leaderboard").stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    for args in read_commands(page):
        command = main
        while hasattr(command, "commands"):
            command = command.get_command(click.Context(command), args.pop(0))
        assert command.make_context("guitarbench", args).args == []
    for target in re.findall(r"\]\(([^):#]+)[^):]*\)", page.read_text("utf-8")):
        assert Path(page.parent, target).exists(), target


def test_the_generated_pages_are_current_and_the_site_builds(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs" / "generate.py", tmp_path], check=True)
    for page in ("api.md", "cli.md", "leaderboard.md"):
        actual, expected = ((directory / page).read_text("utf-8").split() for directory in (ROOT / "docs", tmp_path))
        assert actual == expected, "Run `make docs`."
    subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path / "site"], cwd=ROOT, check=True
    )


@pytest.mark.parametrize(("name", "member"), [pytest.param(*item, id=item[0]) for item in iter_public_members()])
def test_public_docstring_has_parameters_return_value_and_example(name, member):
    sections = parse_docstring(member)
    documented = [item.name.lstrip("*") for kind in ("parameters", "attributes") for item in sections.get(kind, ())]
    assert sections["text"]
    class_name, _, method_name = name.partition(".")
    class_examples = getattr(guitarbench, class_name).__doc__.partition(">>>")[2]
    assert "examples" in sections or (method_name and f".{method_name}(" in class_examples)
    assert "+SKIP" not in member.__doc__
    if inspect.isroutine(member):
        signature = inspect.signature(member)
        assert set(signature.parameters) - {"self"} - set(documented) == set()
        assert signature.return_annotation is None or sections.keys() & {"returns", "yields"}
    elif not issubclass(member, Exception):
        assert documented
