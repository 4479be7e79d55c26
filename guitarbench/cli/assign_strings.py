from typing import Any

import click

import guitarbench
from guitarbench.cli.common import filter_unset_options, options_to_flags, print_result, suggest_command
from guitarbench.formats.registry import list_format_names


@click.command("assign-strings")
@click.argument("notes", nargs=-1, required=True, type=click.Path())
@click.option("--tuning", metavar="NOTES", help="4 to 8 strings, such as DADGAD.  [default: the record's, or standard]")
@click.option("--capo", type=int, metavar="FRET", help="Frets then count from it.")
@click.option("--format", type=click.Choice(list_format_names()), help="[default: csv]")
@click.option("--out", metavar="DIR", help="A new or empty directory.  [default: ./tablature]")
@click.option("--model", metavar="RUN", help="A run of train-baseline fingering.  [default: the bundled weights]")
@click.option("--fold", metavar="K", help="Which of its models.  [default: the one that tests the track, or the first]")
def command(notes: tuple[str, ...], **options: Any) -> None:
    """Turn pitches into playable tablature.

    NOTES are CSV files with a pitch column, MIDI files, Basic Pitch's output, or directories of them.
    """
    results = guitarbench.assign_strings(notes, **filter_unset_options(options))
    print_result("\n".join(str(result.path) for result in results))
    next_format = "gp5" if options["format"] == "txt" else "txt"
    suggest_command("assign-strings", *notes, *options_to_flags(options | {"format": next_format, "out": None}))
