import sys
from typing import Any

import click

import guitarbench
from guitarbench.cli import common


def prompt_for_declaration(key: str, question: str) -> Any:
    return click.confirm(question, default=None, err=True) if key == "given_tempo" else click.prompt(question, err=True)


@click.command("submit")
@click.argument("predictions", nargs=-1)
@click.option("--name", help="The model's name.")
@click.option("--paper", help="Its paper, or none.")
@click.option("--code", help="The address of its code, or none.")
@click.option("--extra-data", help="What else it was trained on, pre-trained weights too, or none.")
@click.option("--given-tempo/--no-given-tempo", default=None, help="Whether it was given the test tracks' tempo.")
@click.option("--note", help="What else a reader must know, such as a shortened training.")
@common.PROTOCOL_OPTION
@common.SEEDS_OPTION
@click.option("--out", metavar="DIR", help="[default: ./benchmarks/leaderboard]")
@click.option("--baselines", is_flag=True, help="Instead of PREDICTIONS: train the four baselines, and submit each.")
@common.add_prediction_options
def command(predictions: tuple[str, ...], baselines: bool, given_tempo: bool | None, **options: Any) -> None:
    """Check a full result, and write its leaderboard entry.

    The entry stores every seed and degraded condition in PREDICTIONS. A terminal prompts for missing declarations.
    """
    if baselines == bool(predictions) or (baselines and common.filter_unset_options(options).keys() - {"data", "out"}):
        raise click.UsageError("Specify either PREDICTIONS, or --baselines with at most --data and --out.")
    if baselines:
        paths = guitarbench.submit_baselines(**common.filter_unset_options(options))
    else:
        prompt = prompt_for_declaration if sys.stdin.isatty() else None
        paths = [
            guitarbench.submit(predictions, given_tempo=given_tempo, ask=prompt, **common.filter_unset_options(options))
        ]
    common.print_result("\n".join(map(str, paths)))
    common.suggest_command("verify", *common.options_to_flags({"entries": options["out"], "data": options["data"]}))
