import os
from typing import Any

import click

import guitarbench
from guitarbench.cli import common


@click.command("compare")
@click.argument("predictions", metavar="A B...", nargs=-1, required=True)
@common.PROTOCOL_OPTION
@click.option("--samples", type=int, help="Bootstrap samples, from 100 to 1000000.  [default: 10000]")
@click.option("--seed", type=int, help="The bootstrap's seed.  [default: 0]")
@common.ENTRIES_OPTION
@common.add_table_options
@common.add_prediction_options
def command(predictions: tuple[str, ...], format: str, as_json: bool, metrics: str | None, **options: Any) -> None:
    """Test whether systems differ from the first, in one table.

    Each is a directory of predictions, a file from `score --json`, or a verified entry's id.
    """
    contrasts = guitarbench.compare(*predictions, **common.filter_unset_options(options))
    format = "json" if as_json else format
    common.print_result(guitarbench.format_contrasts(contrasts, format, metrics=metrics), format)
    directories = [path for path in predictions if os.path.isdir(path)]
    flags = common.options_to_flags(options | dict.fromkeys(("samples", "seed", "entries")))
    common.suggest_command(*(["report", *directories, *flags] if directories else ["leaderboard"]))
