"""The command line: parse, call the library, print. Only this package configures the process.

Each module here that defines `command` is a subcommand. It is imported on demand, and imports the library only when
it runs.
"""

import errno
import gc
import importlib
import logging
import os
import pkgutil
import sys
from typing import IO, Any

import click

from guitarbench.cli.completion import add_path_completion
from guitarbench.cli.messages import translate_parameters
from guitarbench.cli.streams import configure_streams
from guitarbench.errors import GuitarbenchError
from guitarbench.parallel import allow_fork, keep_freed_memory
from guitarbench.progress import logger
from guitarbench.version import __version__

# The order in --help. Commands that are not listed follow in alphabetical order.
COMMAND_ORDER = (
    *("demo", "prepare", "build-dataset", "info", "export", "splits", "train-baseline", "predict", "transcribe"),
    *("score", "compare", "report", "leaderboard", "submit", "verify", "cite"),
)
TRAINING_COMMANDS = ("demo", "train-baseline")


class _CommandError(click.ClickException):
    def show(self, file: IO[Any] | None = None) -> None:
        # Without `file`, click writes UTF-8 to an ASCII stream.
        super().show(file or sys.stderr)


class _StderrHandler(logging.Handler):
    def __init__(self, context: click.Context) -> None:
        super().__init__()
        self.context = context

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        message = translate_parameters(record.getMessage(), main, self.context.invoked_subcommand)
        # sys.stderr is read on each call, because a progress bar redirects it.
        print(prefix + message, file=sys.stderr)


class _CommandGroup(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        configure_streams()
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        for module in pkgutil.iter_modules(__path__):
            self._import_command(module.name)
        self.commands = dict(sorted(self.commands.items()))
        return list(dict.fromkeys([*COMMAND_ORDER, *self.commands]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if f"{(module_name := cmd_name.replace('-', '_'))}.py" in os.listdir(__path__[0]):
            self._import_command(module_name)
        if cmd_name not in self.commands:
            self.list_commands(ctx)  # click suggests similar names.
        return self.commands.get(cmd_name)

    def _import_command(self, module_name: str) -> None:
        command = getattr(importlib.import_module(f"{__name__}.{module_name}"), "command", None)
        if command and command.name not in self.commands:
            add_path_completion(command)
            self.add_command(command)

    def invoke(self, ctx: click.Context) -> Any:
        handler, previous_level = _StderrHandler(ctx), logger.level
        logger.addHandler(handler)
        logger.setLevel(previous_level or logging.INFO)
        try:
            return super().invoke(ctx)
        except GuitarbenchError as error:
            raise _CommandError(translate_parameters(str(error), self, ctx.invoked_subcommand)) from error
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            location = f"{error.filename}: " if error.filename else ""
            raise _CommandError(f"{location}{error.strerror or error}. Check the path, then run again.") from error
        finally:
            logger.removeHandler(handler)
            logger.setLevel(previous_level)


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="guitarbench")
@click.pass_context
def main(context: click.Context) -> None:
    """Datasets, baselines and citable scores for guitar tablature transcription.

    New here? Run `guitarbench demo`.
    """
    # Garbage collection over the objects of torch and matplotlib takes a third of a short command.
    gc.set_threshold(100_000)
    context.with_resource(allow_fork())
    if context.invoked_subcommand in TRAINING_COMMANDS:
        keep_freed_memory()
