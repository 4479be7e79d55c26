from typing import Any

import click

import guitarbench
from guitarbench.cli.common import filter_unset_options, options_to_flags, suggest_command


@click.command("calibrate")
@click.argument("audio", type=click.Path())
@click.option("--out", metavar="PROFILE.json", default="guitar.json", show_default=True, help="The profile to write.")
@click.option("--tuning", metavar="NOTES", help="Such as DADGAD or drop-d.  [default: standard]")
@click.option("--overwrite", is_flag=True, help="Replace an earlier profile.")
def command(audio: str, **options: Any) -> None:
    """Measure a guitar from a recording of its open strings, one at a time."""
    guitarbench.calibrate(audio, **filter_unset_options(options))
    click.echo(options["out"])
    suggest_command(
        "transcribe", "take.wav", *options_to_flags({"guitar": options["out"], "tuning": options["tuning"]})
    )
