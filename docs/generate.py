"""Write the pages that are generated from the code, here or into a given directory. A test keeps them current."""

import inspect
import re
import sys
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import griffe

import guitarbench
from guitarbench.cli import main

API_INTRODUCTION = """# Python API

`import guitarbench as gb` provides these names, and `help(gb.name)` shows the same text. Everything else is internal.
Invalid input raises `GuitarbenchError`. The library reports through the logger `guitarbench`, and does not configure
logging: call `logging.basicConfig(level=logging.INFO)` to see its notices and progress. The examples are run as tests,
on small synthetic datasets.

Each command calls these functions, with the same defaults.
"""
# A name belongs to the first section with a prefix of its module. Commands' functions are always in the first.
API_SECTIONS = {
    "Commands": ("commands",),
    "Data": ("datasets", "music", "synthesis"),
    "Arrays and models": ("labels", "training", "models"),
    "Figures": ("reports.figures", "reports.analysis", "workflows.report"),
    "Scoring": ("scoring", "predictions", "reports", "workflows.score"),
    "Other results, and errors": ("",),
}


def iter_help_pages(command: click.Command, name: str, parent: click.Context | None = None) -> Iterator[str]:
    context = click.Context(command, parent, name, terminal_width=110, **command.context_settings)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```"
    for subcommand_name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from iter_help_pages(command.commands[subcommand_name], subcommand_name, context)


def parse_docstring(member: object) -> dict[str, Any]:
    """Map each kind of section to its content, except for text: `text` is a list of all free paragraphs."""
    sections = griffe.Docstring(inspect.getdoc(member) or "").parse("numpy", warnings=False)
    texts = [section.value for section in sections if section.kind == "text"]
    texts += [section.value.contents for section in sections if section.kind == "admonition"]
    return {section.kind.value: section.value for section in sections} | {"text": texts}


def iter_public_members() -> Iterator[tuple[str, Any]]:
    """Yield the public names, each class followed by the methods that have a NumPy-style docstring."""
    for name in sorted(set(guitarbench.__all__) - {"__version__"}, key=str.lower):
        yield name, (member := getattr(guitarbench, name))
        yield from iter_methods(name, member)


def iter_methods(class_name: str, member: Any) -> Iterator[tuple[str, Any]]:
    for name in vars(member) if inspect.isclass(member) else ():
        if not name.startswith("_") and callable(method := getattr(member, name)) and "\n---" in (method.__doc__ or ""):
            yield f"{class_name}.{name}", method


def iter_returned_classes(annotation: Any) -> Iterator[type]:
    """Yield the package's classes in a return annotation that document their attributes."""
    if getattr(annotation, "__module__", "").startswith("guitarbench.") and "attributes" in parse_docstring(annotation):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from iter_returned_classes(argument)


def format_signature(name: str, member: Any) -> str:
    class Default(str):
        __repr__ = str.__str__

    parameters = []
    for parameter in inspect.signature(member).parameters.values():
        is_literal = isinstance(parameter.default, str | int | float | tuple | None)
        default = parameter.default if is_literal or parameter.default is parameter.empty else Default("...")
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return name + inspect.Signature(parameters).format(max_width=110 - len(name))


def format_member(name: str, member: Any) -> str:
    sections = parse_docstring(member)
    blocks = [f"{'####' if '.' in name else '###'} {name}"]
    if "parameters" in sections or not inspect.isclass(member):
        blocks.append(f"```text\n{format_signature(name, member)}\n```")
    blocks += sections["text"]
    for kind in ("parameters", "other parameters", "attributes", "functions", "returns", "yields", "raises"):
        lines = []
        for item in sections.get(kind, ()):
            label = f"`{item.name}`" if getattr(item, "name", "") else ""
            if item.annotation:
                label += f" ({item.annotation})" if label else f"`{item.annotation}`"
            lines.append(f"- {label}: {' '.join(item.description.split())}".rstrip(": "))
        if lines:
            blocks += [f"**{'Methods' if kind == 'functions' else kind.capitalize()}**", "\n".join(lines)]
    blocks += [f"```pycon\n{text}\n```" if kind == "examples" else text for kind, text in sections.get("examples", ())]
    return "\n\n".join(blocks)


def build_api_page() -> str:
    members, command_functions = dict(iter_public_members()), set()
    lines = ["| command | functions |", "|---|---|"]
    for command_name in main.list_commands(click.Context(main)):
        source = inspect.getsource(inspect.getmodule(inspect.unwrap(main.commands[command_name].callback)))
        if names := [name for name in dict.fromkeys(re.findall(r"guitarbench\.(\w+)\(", source)) if name in members]:
            lines.append(f"| `{command_name}` | {', '.join(f'[`{name}`](#{name})' for name in names)} |")
            command_functions.update(name for name in names if not name.startswith("format_"))
    for member in list(members.values()):
        for returned_class in iter_returned_classes(getattr(member, "__annotations__", {}).get("return")):
            members[returned_class.__name__] = returned_class
            members.update(iter_methods(returned_class.__name__, returned_class))
    sections: dict[str, list[str]] = {heading: [] for heading in API_SECTIONS}
    for name, member in sorted(members.items(), key=lambda item: item[0].lower()):
        module = "commands" if name in command_functions else member.__module__.removeprefix("guitarbench.")
        heading = next(heading for heading, prefixes in API_SECTIONS.items() if module.startswith(prefixes))
        sections[heading].append(format_member(name, member))
    blocks = [block for heading, texts in sections.items() for block in (f"## {heading}", *texts)]
    return "\n\n".join([API_INTRODUCTION + "\n" + "\n".join(lines), *blocks])


def build_pages() -> dict[str, str]:
    return {
        "api.md": build_api_page(),
        "cli.md": "\n\n".join(["# Command line", *iter_help_pages(main, "guitarbench")]),
        "leaderboard.md": guitarbench.leaderboard().text("markdown"),
    }


if __name__ == "__main__":
    for page, text in build_pages().items():
        Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parent, page).write_text(text + "\n", "utf-8")
