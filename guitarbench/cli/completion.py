import os
from pathlib import Path

import click
from click.shell_completion import CompletionItem, get_completion_class

from guitarbench.files import get_data_directory, get_resource_directory

PATH_METAVARS = ("DIR", "PATH", "RUN", "CSV", "FILE", "PREDICTIONS", "AUDIO", "NOTES...", "A B", "DATA", "RECIPE")


class _PathType(click.types.StringParamType):
    """A string that completes as a path, or as the name of a dataset or recipe if `metavar` allows one."""

    def __init__(self, metavar: str) -> None:
        self.metavar = metavar

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        names = [path.parent.name for path in get_data_directory().glob("*/dataset.json") if "DATA" in self.metavar]
        names += [path.stem for path in get_resource_directory("recipes").glob("*.toml") if "RECIPE" in self.metavar]
        matches = [CompletionItem(name) for name in sorted(names) if name.startswith(incomplete)]
        return matches or [CompletionItem(incomplete, type="file")]


def add_path_completion(group: click.Command) -> None:
    for parameter in group.params:
        metavar = parameter.metavar or (parameter.human_readable_name if isinstance(parameter, click.Argument) else "")
        if parameter.type is click.STRING and any(name in metavar for name in PATH_METAVARS):
            parameter.type = _PathType(metavar)
    for subcommand in getattr(group, "commands", {}).values():
        add_path_completion(subcommand)


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]), required=False)
@click.pass_context
def command(context: click.Context, shell: str | None) -> None:
    """Print the script that completes commands. Put eval "$(guitarbench completion)" in your shell's start-up file."""
    if (completer := get_completion_class(shell or Path(os.environ.get("SHELL", "")).name)) is None:
        raise click.UsageError("Specify the shell: bash, zsh or fish.")
    click.echo(completer(context.find_root().command, {}, "guitarbench", "_GUITARBENCH_COMPLETE").source())
