from typing import Any

import click

import guitarbench
from guitarbench.cli.common import DEVICE, filter_unset_options, options_to_flags, suggest_command
from guitarbench.formats.registry import list_format_names


@click.command("transcribe")
@click.argument("audio", nargs=-1, required=True, type=click.Path())
@click.option("--model", metavar="RUN", help="A run to take the weights from.  [default: the bundled harmonic]")
@click.option("--fold", metavar="K", help="Which of its models.  [default: the first]")
@click.option("--format", type=click.Choice(list_format_names()), help="[default: txt]")
@click.option("--out", metavar="DIR", help="[default: ./transcriptions; txt is only printed]")
@click.option("--overwrite", is_flag=True, help="Replace earlier transcriptions in DIR.")
@click.option("--tuning", metavar="NOTES", help="Such as DADGAD or drop-d.  [default: standard]")
@click.option("--capo", type=int, metavar="FRET", help="Frets then count from it.")
@click.option("--guitar", metavar="PROFILE.json", help="From `calibrate`.  [default: estimated from each recording]")
@click.option("--tempo", type=float, metavar="BPM", help="A steady tempo.  [default: estimated, and may drift]")
@click.option("--meter", metavar="3/4", help="[default: 4/4]")
@click.option("--downbeat", type=float, metavar="SECONDS", help="When any bar starts.  [default: estimated]")
@click.option("--beats", metavar="CSV", help="Each beat's time, and optionally its position in the bar.")
@click.option("--device", metavar="D", help=DEVICE)
@click.option("--trust-code", is_flag=True, help="Allow the run's model.py to be executed, now and later.")
def command(audio: tuple[str, ...], **options: Any) -> None:
    """Turn recordings of a guitar, or directories of them, into tablature."""
    transcriptions = guitarbench.transcribe(audio, **filter_unset_options(options))
    is_text = options["format"] in (None, "txt")
    click.echo("\n".join(item.text if is_text else str(item.path) for item in transcriptions).rstrip("\n"))
    suggest_command(
        "transcribe", *audio, *options_to_flags(options | {"format": "midi" if options["format"] == "gp5" else "gp5"})
    )
