import os
from typing import Any

import click

import guitarbench
from guitarbench.cli import common


@click.command("leaderboard")
@click.option(
    "--with",
    "unsubmitted",
    metavar="PREDICTIONS...",
    multiple=True,
    help="Directories or `score --json` files, to show in one table with the entries of their setting.",
)
@click.argument("more_unsubmitted", metavar="", nargs=-1)
@click.option("--format", type=click.Choice(["table", "markdown", "latex", "html"]), default="table")
@click.option("--metrics", metavar="A,B", help="The columns of that table, such as frame_tab_f1,frame_tdr.")
@common.ENTRIES_OPTION
@common.PROTOCOL_OPTION
@common.add_prediction_options
def command(
    unsubmitted: tuple[str, ...], more_unsubmitted: tuple[str, ...], format: str, metrics: str | None, **options: Any
) -> None:
    """Show the verified and the reported results."""
    if (more_unsubmitted or metrics) and not unsubmitted:
        raise click.UsageError("Predictions and --metrics require --with.")
    board = guitarbench.leaderboard(unsubmitted + more_unsubmitted, **common.filter_unset_options(options))
    common.print_result(board.text(format, metrics=metrics), format)
    directories = [path for path in unsubmitted if os.path.isdir(path)]
    common.suggest_command(*(["submit", directories[0]] if directories else ["cite", "--leaderboard"]))
