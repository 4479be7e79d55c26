from typing import Any

import click

import guitarbench
from guitarbench.cli.common import PROTOCOLS, filter_unset_options, get_data_flag, suggest_command
from guitarbench.formats.registry import list_format_names


@click.command("export")
@click.argument("data", default="guitarset")
@click.option("--format", type=click.Choice(["npz", *list_format_names()]), help="[default: npz]")
@click.option("--out", metavar="DIR", required=True, help="A new or empty directory.")
@click.option("--protocol", metavar="NAME", help=f"The protocol of the labels: {PROTOCOLS}.  [default: standard]")
@click.option("--features", metavar="NAME", help="For npz: cqt, log_cqt, mel, hcqt or none.  [default: cqt]")
@click.option("--segments", is_flag=True, help="For npz: a file for every four bars, with masks.")
@click.option("--one-hot", is_flag=True, help="For npz: tablature as (rows, strings, classes), silence last.")
def command(data: str, **options: Any) -> None:
    """Write a dataset's labels and features as files."""
    click.echo(guitarbench.export(data, **filter_unset_options(options)))
    if options["format"] in (None, "npz"):
        suggest_command("splits", *get_data_flag(data))
    else:
        suggest_command("info", data)
