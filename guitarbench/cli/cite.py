from typing import Any

import click

import guitarbench
from guitarbench.cli import common


@click.command("cite")
@click.argument("subject", metavar="[ENTRY_OR_PREDICTIONS]...", nargs=-1)
@click.option("--leaderboard", "board", is_flag=True, help="The leaderboard at its version, and all that it cites.")
@common.ENTRIES_OPTION
@common.PROTOCOL_OPTION
@common.SEEDS_OPTION
@common.add_prediction_options
def command(**options: Any) -> None:
    """Print BibTeX for guitarbench, an entry, or the references of a result."""
    common.print_result(guitarbench.cite(**common.filter_unset_options(options)))
    common.suggest_command("leaderboard", "--format", "latex")
