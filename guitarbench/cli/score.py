from typing import Any

import click

import guitarbench
from guitarbench.cli.common import (
    PROTOCOLS,
    add_prediction_options,
    add_table_options,
    filter_unset_options,
    options_to_flags,
    print_result,
    suggest_command,
)


@click.command("score")
@click.argument("predictions", nargs=-1, required=True)
@click.option("--protocol", metavar="NAME", help=f"{PROTOCOLS}, or all of them: all.  [default: standard]")
@click.option(
    "--by",
    multiple=True,
    metavar="NAME",
    help="player, style, mode (comp or solo), string, fret, polyphony, track or all.",
)
@click.option("--seeds", is_flag=True, help="The directories are seeds of one system, although no record says so.")
@add_table_options
@add_prediction_options
def command(predictions: tuple[str, ...], format: str, as_json: bool, metrics: str | None, **options: Any) -> None:
    """Score directories of predictions, with a signature to cite."""
    results = guitarbench.score_systems(predictions, **filter_unset_options(options))
    format = "json" if as_json else format
    print_result(guitarbench.format_results(results, format, metrics=metrics), format)
    if len({result.condition for result in results}) > 1:
        suggest_command("score", *predictions, *options_to_flags(options | {"format": "latex"}))
    elif len({result.system for result in results}) > 1 and options["protocol"] != "all":
        suggest_command("compare", *predictions, *options_to_flags(options | {"by": None}))
    elif options["by"]:
        suggest_command("score", *predictions, *options_to_flags(options | {"by": None, "format": "latex"}))
    else:
        protocol = None if options["protocol"] == "all" else options["protocol"]
        suggest_command("report", *predictions, *options_to_flags(options | {"seeds": None, "protocol": protocol}))
