import click

import guitarbench
from guitarbench.cli.common import get_data_flag, print_result, suggest_command


@click.command("info")
@click.argument("data", default="guitarset")
def command(data: str) -> None:
    """Show a dataset's tracks, hours, players and frets."""
    from guitarbench.reports.datasets import format_summary

    summary = guitarbench.info(data)
    print_result(format_summary(summary))
    if summary.tracks_with_audio:
        suggest_command("train-baseline", "tabcnn", *get_data_flag(data))
    else:
        suggest_command("export", data, "--format", "npz", "--out", "labels")
