from typing import Any

import click

import guitarbench
from guitarbench.cli.common import filter_unset_options, print_result, suggest_command


@click.command("export-model")
@click.argument("run")
@click.option("--out", metavar="FILE.onnx", required=True, help="The file to write.")
@click.option("--fold", metavar="K", help="Which of its models.  [default: the first]")
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
@click.option("--trust-code", is_flag=True, help="Allow the run's model.py to be executed, now and later.")
def command(run: str, **options: Any) -> None:
    """Write the network of a trained run, or of the bundled `harmonic`, as ONNX."""
    print_result(str(guitarbench.export_model(run, **filter_unset_options(options))))
    suggest_command("transcribe", "YOUR_RECORDING", "--model", run)
