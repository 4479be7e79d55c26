from typing import Any

import click

import guitarbench
from guitarbench.cli.common import DATA, DEVICE, LEAK, filter_unset_options, print_result, suggest_command


@click.command("predict", options_metavar="[OPTIONS]")
@click.argument("run")
@click.argument("extra_data", nargs=-1, metavar="--data DATA...")
@click.option("--data", metavar="DATA...", multiple=True, help=f"{DATA} Several may follow.  [default: the run's own]")
@click.option("--fold", metavar="K", help="Only this fold's model.")
@click.option("--split", metavar="NAME", help="Such as licks.  [default: the run's, an official test set, or all]")
@click.option("--out", metavar="DIR", help="A new directory, or one to resume.  [default: under ./predictions]")
@click.option("--device", metavar="D", help=DEVICE)
@click.option("--leak", is_flag=True, help=LEAK)
@click.option("--trust-code", is_flag=True, help="Allow the run's model.py to be executed, now and later.")
def command(run: str, data: tuple[str, ...], extra_data: tuple[str, ...], **options: Any) -> None:
    """Run a trained run, or the bundled `harmonic`, over datasets, and score it. The same command resumes."""
    from guitarbench.reports.runs import format_scores

    predicted = guitarbench.predict(run, data + extra_data, **filter_unset_options(options))
    parts = [format_scores(item.results) for item in predicted]
    if len(predicted) > 1 or predicted[0].home not in (None, predicted[0].results["standard"]):
        parts.append(guitarbench.format_cross_dataset(predicted))
    print_result("\n\n".join(parts))
    if len(predicted) > 1:
        suggest_command("score", predicted[0].folder.parent)
    else:
        suggest_command("score", predicted[0].folder, "--by", "track")
