import click

import guitarbench
from guitarbench.cli.common import DATA, SPLITS, get_data_flag, options_to_flags, print_result, suggest_command


@click.command("splits")
@click.option("--data", metavar="DATA", default="guitarset", help=DATA, show_default=True)
@click.option("--split", metavar="NAME", help=f"{SPLITS}.  [default: players; songs for your own]")
@click.option("--format", type=click.Choice(["csv", "json", "table"]), default="csv", show_default=True)
def command(data: str, split: str | None, format: str) -> None:
    """List each fold's tracks, for training elsewhere."""
    from guitarbench.reports.datasets import format_split

    print_result(format_split(guitarbench.make_split(split, data), format), format)
    suggest_command("score", "predictions", *get_data_flag(data), *options_to_flags({"split": split}))
