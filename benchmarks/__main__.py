"""Run the benchmarks and print a Markdown table.

They use one core, unless a row says otherwise. `training` alone gets every core if there is a GPU.
"""

import os
import shutil
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

SUITES = ("prepare", "build", "degrade", "features", "score", "report", "transcribe", "fingering", "tabcnn", "training")
SLOW_SUITES = ("overfit", "scale")


def limit_to_one_core() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))


def main() -> None:
    if unknown := set(sys.argv[1:]) - {*SUITES, *SLOW_SUITES}:
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from: {', '.join(SUITES + SLOW_SUITES)}.")
    # Libraries size their thread pools on import, so this comes first. Commands inherit it.
    if not shutil.which("nvidia-smi") or sys.argv[1:] != ["training"]:
        limit_to_one_core()
    from guitarbench.parallel import reuse_large_buffers
    from guitarbench.progress import logger

    logger.setLevel("ERROR")
    reuse_large_buffers()  # The library's first parallel map would do this anyway, so the baselines get it too.
    print("| benchmark | guitarbench | baseline | time | ratio | |\n|:--|--:|:--|--:|--:|:--|")
    for suite in sys.argv[1:] or SUITES:
        start_time = time.perf_counter()
        with tempfile.TemporaryDirectory() as temp_directory:
            measurements = import_module(f"benchmarks.{suite}").run_benchmark(Path(temp_directory))
            for description, seconds, baseline_seconds, baseline_name, note in measurements:
                times = f"{baseline_seconds:.3g} s | {baseline_seconds / seconds:.1f}x" if baseline_seconds else "|"
                print(f"| {description} | {seconds:.3g} s | {baseline_name} | {times} | {note} |", flush=True)
        print(f"The suite {suite} took {time.perf_counter() - start_time:.0f} s.", file=sys.stderr)


main()
