from typing import Any

import click

import guitarbench
from guitarbench.cli.common import filter_unset_options, suggest_command


@click.command("demo")
@click.option("--out", metavar="DIR", help="A new directory.  [default: ./guitarbench-demo]")
@click.option("--steps", type=int, help="Training steps for each fold.")
def command(**options: Any) -> None:
    """Prepare, train and score on synthetic guitars, with no download."""
    run = guitarbench.demo(**filter_unset_options(options))
    click.echo(guitarbench.format_results(run.results["standard"]))
    suggest_command("prepare", "guitarset")
