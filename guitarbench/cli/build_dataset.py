from typing import Any

import click

import guitarbench
from guitarbench.cli.common import filter_unset_options, print_dataset_summary

SOURCE: dict[str, Any] = {"metavar": "[PATH]", "is_flag": False, "flag_value": "."}


@click.command("build-dataset")
@click.option("--from-gp", help="A Guitar Pro 3 to 8 file, or a directory of them.  [default: .]", **SOURCE)
@click.option("--from-midi", help="Per-string MIDI: a file, or a directory of files or songs.", **SOURCE)
@click.option("--from-musicxml", help="A MusicXML file with tablature, or a directory of them.", **SOURCE)
@click.option("--out", metavar="DATA", help="A directory, or a name in the data directory.  [default: PATH's name]")
@click.option("--audio", metavar="PATH", help="Recordings, named as their scores are.  [default: beside them]")
@click.option("--render", is_flag=True, help="Synthesize the audio.")
@click.option("--renderings", type=int, metavar="N", help="Renderings of each score, on other guitars.  [default: 1]")
@click.option("--samples", metavar="DIR", help="Also render from the recorded notes and impulse responses in DIR.")
@click.option("--sheet", metavar="CSV", help="Each recording's score and attributes.  [default: sheet.csv in PATH]")
@click.option("--track", type=int, metavar="N", help="From 1, as in Guitar Pro.  [default: the guitar with most notes]")
@click.option("--bars", metavar="5-12", help="Only these written bars.")
@click.option("--tuning", metavar="NOTES", help="Such as DADGAD or drop-d.  [default: the score's, or standard]")
@click.option("--capo", type=int, metavar="FRET", help="[default: the score's]")
@click.option(
    "--strings", type=click.Choice(["0-5", "5-0", "1-6", "6-1"]), help="For MIDI: the numbers of the low and high E."
)
@click.option(
    "--sustain",
    type=click.Choice(["written", "marked", "ring"]),
    help="Written lengths; with let-ring and staccato; or until the string is used again.  [default: marked]",
)
@click.option("--swing/--no-swing", default=None, help="Play a marked triplet feel, or straight.  [default: swing]")
@click.option(
    "--align",
    type=click.Choice(["auto", "shift", "none"]),
    help="Note by note; by the best fixed shift; or not at all.  [default: auto]",
)
@click.option("--offset", type=float, metavar="SECONDS", help="Shift the score by this time instead of aligning it.")
@click.option("--corrections", metavar="PATH", help="Your CSV, JAMS or MIDI labels.  [default: PATH/corrections]")
@click.option("--accept", multiple=True, metavar="TRACK", help="Include a take that failed the alignment check.")
@click.option(
    "--reset",
    multiple=True,
    metavar="SETTING",
    help="Tracks keep their settings, --track to --offset. Restore the default of one, such as capo, or of all.",
)
@click.option("--prune", is_flag=True, help="Remove the tracks whose scores or recordings were deleted.")
def command(swing: bool | None, **options: Any) -> None:
    """Make a dataset from scores, and recordings of them."""
    print_dataset_summary(guitarbench.build_dataset(swing=swing, **filter_unset_options(options)))
