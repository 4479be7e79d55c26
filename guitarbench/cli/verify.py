from typing import Any

import click

import guitarbench
from guitarbench.cli import common


@click.command("verify")
@common.ENTRIES_OPTION
@click.option(
    "--data", metavar="DATA", multiple=True, help=f"{common.DATA} Repeatable.  [default: each entry's dataset]"
)
def command(**options: Any) -> None:
    """Score every stored leaderboard entry again, and fail if a figure has changed."""
    for entry_id in guitarbench.verify(**common.filter_unset_options(options)):
        click.echo(entry_id)
    common.suggest_command("leaderboard", *common.options_to_flags({"entries": options["entries"]}))
