import click

import guitarbench
from guitarbench.cli.common import filter_unset_options, print_dataset_summary
from guitarbench.datasets.public.definition import PublicSet
from guitarbench.datasets.public.registry import PUBLIC_SETS
from guitarbench.features.definitions import FEATURE_NAMES


@click.group("prepare")
def command() -> None:
    """Prepare a public dataset, or a directory of JAMS files or features."""


def _add_command(name: str, description: str, source_help: str, *options: click.Option) -> None:
    parameters: list[click.Parameter] = [
        click.Option(["--source"], metavar="DIR", help=source_help),
        click.Option(["--out"], metavar="DATA", help="A directory, or a dataset name.  [default: the set's name]"),
        *options,
    ]

    def run_command(**values: object) -> None:
        print_dataset_summary(guitarbench.prepare(name, **filter_unset_options(values)))

    command.add_command(click.Command(name, callback=run_command, params=parameters, help=description))


def _add_dataset_command(definition: PublicSet) -> None:
    choices = click.Choice([*definition.audio, "none"], case_sensitive=False)
    audio_help = f"Which recordings, or labels alone.  [default: {definition.audio[0]}]"
    options = [click.Option(["--audio"], type=choices, help=audio_help)]
    source_help = f"A directory with {definition.layout}."
    if definition.downloads:
        options.append(click.Option(["--mirror"], metavar="URL", help="Download from here instead of from Zenodo."))
        source_help += "  [default: download]"
    _add_command(definition.corpus, f"{definition.description}\n\n{definition.caveat}", source_help, *options)


for _definition in PUBLIC_SETS.values():
    _add_dataset_command(_definition)
_add_command(
    "features",
    "Precomputed features and frame labels, with no audio.",
    "A directory of <track>.npz, as TabCNN or `export` writes.",
    click.Option(
        ["--features"], metavar="NAME", help=f"{', '.join(FEATURE_NAMES)}.  [default: inferred from the shape]"
    ),
)
