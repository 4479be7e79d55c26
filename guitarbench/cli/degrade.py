from typing import Any

import click

import guitarbench
from guitarbench.cli.common import filter_unset_options, print_result, suggest_command
from guitarbench.errors import format_count


@click.command("degrade")
@click.argument("data")
@click.argument("more_conditions", nargs=-1, metavar="")
@click.option(
    "--condition",
    multiple=True,
    metavar="NAME...",
    help="Any of phone, room, noise, codec and amplifier.  [default: all five]",
)
@click.option("--out", metavar="DIR", help="Where to create DATA-phone and so on.  [default: the data directory]")
@click.option("--seed", type=int, help="Determines each track's room, filters and noise.  [default: 0]")
def command(data: str, condition: tuple[str, ...], more_conditions: tuple[str, ...], **options: Any) -> None:
    """Copy a dataset as recorded under other conditions."""
    # A click option takes one value, so the rest of `--condition phone room` arrives as arguments.
    names = [name for text in (*condition, *more_conditions) for name in text.split(",")]
    original = guitarbench.open_dataset(data)
    copies = guitarbench.degrade(original, names, **filter_unset_options(options))
    for copy in copies:
        print_result(f"{copy.folder}: {format_count(len(copy.ids_with_audio), 'recording')}, {copy.feature_source}")
    suggest_command("predict", "harmonic", "--data", *(dataset.address for dataset in (original, *copies)))
