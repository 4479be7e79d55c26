"""The examples of docs/extending.md, added to a copy of the package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.conftest import ROOT

SCRIPT = """
import shutil
import guitarbench as gb

source = gb.open_dataset(DATA)
gb.export(source, "source", format="jams")
etudes = gb.prepare("etudes", "source", audio="none")
print(gb.score(gb.export(etudes, "estimates", format="lab"), data=etudes).mean["onset_tab_f1"])
overrides = {"model": "linear.py:LinearModel", "features": "semitone_cqt"}
gb.train_baseline("demo", data=shutil.copytree(DATA, "./copy"), overrides=overrides, steps=1, folds="00")
print(gb.open_dataset("./copy").features(source.ids[0], "semitone_cqt").shape[1])
"""


def test_each_example_works_as_one_new_file(official_dataset, tmp_path):
    for name in ("guitarbench", "recipes", "benchmarks"):
        shutil.copytree(ROOT / name, name)
    page = (ROOT / "docs" / "extending.md").read_text("utf-8")
    examples = re.findall(r"(?s)```python\n# (\S+\.py)\n(.*?)```", page)
    assert len(examples) == 4
    for path, code in examples:
        Path(path).write_text(code)
    script = f"DATA = {str(official_dataset.folder)!r}\n{SCRIPT}"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split() == ["1.0", "72"]
