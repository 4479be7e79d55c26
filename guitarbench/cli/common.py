"""Options and output functions that commands share."""

import shlex
import sys
from collections.abc import Callable
from typing import Any

import click

from guitarbench.errors import format_count

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
SPLITS = (
    "players, players-4-1-1, cross-player, random, random-SEED, unseen, official, songs, all, an attribute, or a file"
)
PROTOCOLS = "standard, tabcnn, tab-estimator or fretnet"
ENTRIES = "More leaderboard entries.  [default: ./benchmarks/leaderboard, if it exists]"
DEVICE = "cpu, mps, cuda or cuda:N.  [default: the fastest available]"
LEAK = "Score every model on all tracks, its training tracks too, as NoodleGP's thesis did. Marked as leaked."
DATA = "A prepared dataset's directory, or its name in the data directory."
UTF8_FORMATS = ("csv", "html", "markdown")
PROTOCOL_OPTION = click.option("--protocol", metavar="NAME", help=f"{PROTOCOLS}.  [default: standard]")
SEEDS_OPTION = click.option(
    "--seeds", is_flag=True, help="The directories are seeds of one system, though no record says so."
)
ENTRIES_OPTION = click.option("--entries", metavar="DIR", help=ENTRIES)


def filter_unset_options(options: dict[str, Any]) -> dict[str, Any]:
    """Keep the options that the user set, so that the Python function supplies every default."""
    return {name: value for name, value in options.items() if value is not None and value is not False and value != ()}


def print_result(text: str, format: str = "table") -> None:
    """Print `text` on stdout. Redirected `UTF8_FORMATS` are files that programs read, so no name may be escaped."""
    is_file = format in UTF8_FORMATS and not sys.stdout.isatty() and hasattr(sys.stdout, "buffer")
    # Without `file`, click writes UTF-8 to an ASCII stream.
    click.echo(text.encode(errors="backslashreplace") if is_file else text, file=sys.stdout)


def suggest_command(*args: object) -> None:
    click.echo(f"\nNext: {shlex.join(['guitarbench', *map(str, args)])}", file=sys.stderr)


def options_to_flags(options: dict[str, Any]) -> list[str]:
    """Convert parsed options back to command-line arguments."""
    args = []
    for name, value in filter_unset_options(options).items():
        for item in value if isinstance(value, tuple) else [value]:
            args += [f"--{name.replace('_', '-')}", *([] if item is True else [str(item)])]
    return args


def get_data_flag(address: str) -> list[str]:
    return [] if address == "guitarset" else ["--data", address]


def print_dataset_summary(dataset: Any) -> None:
    print_result(f"{dataset.folder}: {format_count(len(dataset), 'track')}, {len(dataset.ids_with_audio)} with audio")
    if dataset.ids_with_audio and dataset.manifest.default_split in ("official", "licks", "group"):
        suggest_command("predict", "harmonic", "--data", dataset.address)
    elif len({dataset.manifest.catalog[name].get("song", name) for name in dataset.ids_with_audio}) > 1:
        suggest_command("train-baseline", "tabcnn", *get_data_flag(dataset.address))
    else:
        suggest_command("info", dataset.address)


def add_table_options(command: Callable[..., None]) -> Callable[..., None]:
    options: list[Decorator] = [
        click.option("--format", type=click.Choice(["table", "json", "csv", "markdown", "latex"]), default="table"),
        click.option("--json", "as_json", is_flag=True, help="The same as --format json."),
        click.option(
            "--metrics", metavar="A,B", help="The metrics in a table, such as frame_tab_f1,frame_tdr, or all."
        ),
    ]
    return _apply_options(options, command)


def add_prediction_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that control how predictions are read."""
    options: list[Decorator] = [
        click.option("--data", metavar="DATA", help=f"{DATA}  [default: the record's, or guitarset]"),
        click.option("--split", metavar="NAME", help=f"{SPLITS}.  [default: the record's, or the dataset's]"),
        click.option("--partial", is_flag=True, help="Skip missing and unknown tracks instead of failing."),
        click.option("--hop", type=int, help="Samples between the rows of frame arrays.  [default: 512]"),
        click.option("--sample-rate", type=int, help="The sample rate for --hop.  [default: 22050]"),
        click.option(
            "--strings",
            metavar="LOW-HIGH",
            help="The numbers of the lowest and highest string, such as 6-1; or none, to score only pitches.",
        ),
        click.option("--silence", type=click.Choice(["first", "last"]), help="The index of the silence class."),
        click.option(
            "--tuning",
            metavar="NOTES",
            help="The tuning that the frets assume, such as standard.  [default: each track's]",
        ),
        click.option("--audio-source", metavar="NAME", help="The model's input, if no record states it: mic, hex..."),
    ]
    return _apply_options(options, command)


def _apply_options(options: list[Decorator], command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(options):
        command = option(command)
    return command
