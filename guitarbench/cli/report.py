from typing import Any

import click

import guitarbench
from guitarbench.cli import common


@click.command("report")
@click.argument("predictions", nargs=-1, required=True)
@click.option("--out", metavar="FILE.html", help="[default: report.html]")
@common.PROTOCOL_OPTION
@common.SEEDS_OPTION
@click.option("--no-audio", is_flag=True, help="Omit the recordings.")
@click.option("--track", metavar="ID", help="For the tablature, attention and CQT figures.  [default: the worst]")
@click.option("--segment", type=int, metavar="N", help="The track's four-bar segment, from 1.  [default: 1]")
@click.option("--figures", metavar="DIR", help="Also save every figure in this new directory.")
@click.option("--figure-format", type=click.Choice(["pdf", "svg", "png"]), help="[default: pdf]")
@common.add_prediction_options
def command(predictions: tuple[str, ...], no_audio: bool, **options: Any) -> None:
    """Write one HTML page with the scores and an error analysis of each system."""
    common.print_result(
        str(guitarbench.report(predictions, audio=not no_audio, **common.filter_unset_options(options)))
    )
    excluded_options = dict.fromkeys(("out", "track", "segment", "figures", "figure_format"))
    common.suggest_command(
        "cite",
        *(predictions if options["seeds"] else predictions[:1]),
        *common.options_to_flags(options | excluded_options),
    )
