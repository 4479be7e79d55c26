"""The boundary between the library and the command line: process settings, messages and command discovery."""

import ast
import re
import subprocess
import sys

import click
import pytest

from guitarbench.cli import main
from guitarbench.cli.messages import translate_parameters
from tests.conftest import ROOT

PACKAGE = ROOT / "guitarbench"
STATE_SCRIPT = """
import gc, logging, sys
def get_state():
    loggers = logging.getLogger(), logging.getLogger("guitarbench")
    return gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), [(x.level, x.handlers[:]) for x in loggers]
def record_symbol(event, args):
    if event == "ctypes.dlsym":
        symbols.add(args[1])
symbols, initial_state = set(), get_state()
sys.addaudithook(record_symbol)
import guitarbench as gb
from guitarbench.cli import main
{call}
print(get_state() != initial_state, "mallopt" in symbols)
"""


@pytest.mark.parametrize(
    ("message", "command_name", "expected"),
    [
        ("Set `out` or `partial=True`.", "report", "Set --out or --partial."),
        ("Pass `strings='1-6'`, `sample_rate=8000`.", "score", "Pass --strings 1-6, --sample-rate 8000."),
        ("`audio=False` is smaller.", "report", "--no-audio is smaller."),
        ("`given_tempo=False`, `given_tempo=True`", "submit", "--no-given-tempo, --given-tempo"),
        ("`overrides='batch_size=8'`", "train-baseline", "--set batch_size=8"),
        ("`name='My model'`", "submit", "--name 'My model'"),
        ("`predictions` is empty.", "score", "PREDICTIONS is empty."),
        ("Train with `steps=5`.", "score", "Train with --steps 5."),
        ("The key `onset` and `guitarbench demo`.", "score", "The key `onset` and `guitarbench demo`."),
    ],
)
def test_parameters_in_messages_become_flags(message, command_name, expected):
    assert translate_parameters(message, main, command_name) == expected


def test_every_command_module_is_registered():
    module_paths = [path for path in (PACKAGE / "cli").glob("[!_]*.py") if "\ndef command(" in path.read_text("utf-8")]
    expected = sorted(path.stem.replace("_", "-") for path in module_paths)
    assert sorted(main.list_commands(click.Context(main))) == expected


def run_state_script(call):
    """Return whether `call` changed logging or the garbage collector, and whether it called mallopt."""
    output = subprocess.check_output([sys.executable, "-c", STATE_SCRIPT.format(call=call)], text=True)
    return output.splitlines()[-1].split()


def test_command_line_configures_the_process():
    state = run_state_script("main(['train-baseline', '--help'], standalone_mode=False)")
    assert state == ["True", str(sys.platform == "linux")]


def test_library_does_not_configure_the_process(small_dataset):
    call = f"gb.score(gb.train_baseline(data={str(small_dataset.folder)!r}, folds='00', steps=1).predictions)"
    assert run_state_script(f"[getattr(gb, name) for name in gb.__all__]; {call}") == ["False", "False"]


def iter_library_nodes(node_type):
    """Yield the locations and syntax nodes outside the command line, skipping docstrings."""
    for path in sorted(set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("cli/*.py"))):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr) and type(node.value) is ast.Constant}
        fragments = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in nodes:
            if isinstance(node, node_type) and node not in docstrings and node not in fragments:
                yield f"{path.relative_to(PACKAGE).as_posix()}:{node.lineno}", node


def test_only_entry_points_call_process_settings():
    pattern = r"gc\.(disable|freeze|set_\w+)|logging\.basicConfig|logger\.(addHandler|setLevel)|keep_freed_memory"
    locations = [name for name, call in iter_library_nodes(ast.Call) if re.fullmatch(pattern, ast.unparse(call.func))]
    # The ONNX export silences torch's own logger for one call, and restores it.
    allowed_files = ("training/job.py", "training/worker.py", "models/onnx_export.py")
    assert [name for name in locations if not name.startswith(allowed_files)] == []


def test_no_library_message_contains_a_flag():
    def iter_flags(command):
        yield from (flag for option in command.params for flag in option.opts + option.secondary_opts)
        for subcommand in getattr(command, "commands", {}).values():
            yield from iter_flags(subcommand)

    flags = set(iter_flags(main))
    # A complete command in backticks is valid for both kinds of user.
    texts = [
        (name, re.sub(r"`guitarbench [^`]*", "", ast.unparse(node)))
        for name, node in iter_library_nodes(ast.Constant | ast.JoinedStr)
    ]
    assert [name for name, text in texts if " " in text and flags.intersection(re.findall(r"--[a-z-]+", text))] == []
