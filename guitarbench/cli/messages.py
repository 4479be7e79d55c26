"""Library messages name Python parameters in backticks. The command line shows the matching flags."""

import ast
import re
import shlex
from collections.abc import Iterator

import click

PARAMETER_PATTERN = re.compile(r"`([a-z_]+)(?:=([^`]+))?`")


def translate_parameters(message: str, group: click.Group, command_name: str | None) -> str:
    """Replace `out` with --out, `partial=True` with --partial, and `strings='1-6'` with --strings 1-6.

    A message may refer to another command's option, so the running command only takes precedence.
    """
    if not PARAMETER_PATTERN.search(message):
        return message
    group.list_commands(click.Context(group))  # This imports them.
    parameters = {parameter.name: parameter for parameter in _iter_parameters(group)}
    parameters |= {parameter.name: parameter for parameter in _iter_parameters(group.commands.get(command_name or ""))}

    def format_flag(match: re.Match[str]) -> str:
        name, literal = match.groups()
        try:
            value = ast.literal_eval(literal) if literal else True
        except (ValueError, SyntaxError):
            value = literal
        parameter = parameters.get(name)
        if value is False:
            if parameter and parameter.secondary_opts:
                return parameter.secondary_opts[-1]
            parameter = parameters.get(f"no_{name}")
        if not isinstance(parameter, click.Option):
            return parameter.make_metavar(click.Context(group)).strip("[].") if parameter else match[0]
        return parameter.opts[-1] + ("" if isinstance(value, bool) else f" {shlex.quote(str(value))}")

    return PARAMETER_PATTERN.sub(format_flag, message)


def _iter_parameters(command: click.Command | None) -> Iterator[click.Parameter]:
    yield from command.params if command else ()
    for subcommand in getattr(command, "commands", {}).values():
        yield from (parameter for parameter in _iter_parameters(subcommand) if isinstance(parameter, click.Option))
