"""What each part may import, and what an installed package contains."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
from click.shell_completion import ShellComplete

import guitarbench
from guitarbench.cli import main
from tests.conftest import ROOT


def run_without_modules(modules, *args):
    """Run a command where these modules are not installed."""
    script = f"import sys; sys.modules.update(dict.fromkeys({modules})); from guitarbench.cli import main; main()"
    return subprocess.run([sys.executable, "-c", script, *map(str, args)], capture_output=True, text=True)


def test_help_loads_nothing_heavy():
    assert run_without_modules(["numpy", "torch", "rich"], "score", "--help").returncode == 0


def test_all_but_training_works_without_torch(small_dataset):
    source = small_dataset.folder.parent / "source"
    for args in (["prepare", "guitarset", "--source", source], ["export", "--out", "out"], ["score", "out"]):
        assert run_without_modules(["torch", "librosa"], *args).returncode == 0
    for command in ("train-baseline", "demo"):
        message = run_without_modules(["torch"], command).stderr
        assert "pip install '.[train]'" in message
        assert "Traceback" not in message
    assert not Path("guitarbench-demo").exists()


@pytest.mark.parametrize("recipe", ["tabcnn", "tab-estimator", "harmonic"])
def test_training_runs_on_a_bare_node(small_dataset, recipe):
    missing_modules = [
        "librosa",
        "soxr",
        "soundfile",
        "pooch",
        "deflate",
        "threadpoolctl",
        "mido",
        "mir_eval",
        "pandas",
        "av",
        "guitarpro",
        "joblib",
        "PIL",
        "huggingface_hub",
        "submitit",
    ]
    small_dataset.cache_features("linear_partials")
    options = ["--data", small_dataset.folder, "--steps", 1, "--folds", "00"]
    options += ["--set", "render=1", "--set", "options.fingering_steps=10"] if recipe == "harmonic" else []
    result = run_without_modules(missing_modules, "train-baseline", recipe, *options)
    assert "Signature" in result.stdout, result.stderr
    assert not re.search(r"nanobind|leaked \d|\wWarning|Exception ignored", result.stderr)


def test_a_wheel_has_its_data_and_works_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path, "zip")
    soundfile.write("silence.wav", [0.0] * 22050, 22050)
    script = (
        "import guitarbench as gb; from guitarbench.runs import recipe_files; "
        "recipe_files.load_variants('tabcnn', {}); gb.transcribe('silence.wav'); "
        "print(gb.__file__, gb.leaderboard().text('html'), gb.cite('tabcnn-2019'))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.startswith(str(tmp_path))
    assert "0.748" in printed


def test_the_shell_completes_commands_recipes_and_datasets(small_dataset, cli):
    guitarbench.prepare("guitarset", small_dataset.folder.parent / "source")
    assert "_GUITARBENCH_COMPLETE=bash_complete" in cli("completion", "bash").stdout
    shell = ShellComplete(main, {}, "guitarbench", "")
    for line, expected in {
        "tran": "transcribe",
        "train-baseline tabcnn-f": "tabcnn-fast",
        "score x --data gu": "guitarset",
    }.items():
        *args, incomplete = line.split()
        assert [item.value for item in shell.get_completions(args, incomplete)] == [expected]


def test_type_checker_sees_the_types_of_public_names():
    lines = [f"reveal_type(gb.{name})" for name in guitarbench.__all__]
    Path("program.py").write_text("\n".join(["import guitarbench as gb", *lines, "gb.frame_times('1 s')"]))
    # Analysing the dependencies would take minutes, and does not change whether a name is `Any`.
    Path("mypy.ini").write_text(
        f"[mypy]\nmypy_path = {ROOT}\nfollow_imports = silent\nno_site_packages = true\nignore_missing_imports = true"
    )
    output = subprocess.run([sys.executable, "-m", "mypy", "program.py"], capture_output=True, text=True).stdout
    types = dict(zip(guitarbench.__all__, re.findall(r'Revealed type is "(.*)"', output), strict=True))
    assert types.pop("__version__").endswith("str")
    assert [name for name, revealed in types.items() if not revealed.startswith(("def (", "def [", "Overload("))] == []
    assert types["score"].endswith("-> guitarbench.scoring.result.Result")
    assert 'incompatible type "str"; expected "float"' in output
