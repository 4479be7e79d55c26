"""Rendering of the HTML templates, which escape every value."""

from pathlib import Path
from typing import Any

from guitarbench.reports.latex_text import Bold
from guitarbench.version import __version__

GENERATOR = '<meta name="generator" content="guitarbench'


def render_page(template: str, **values: Any) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.tests["bold"] = lambda cell: isinstance(cell, Bold)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(template).render(version=__version__, **values)


def is_generated_page(path: Path) -> bool:
    with path.open("rb") as file:
        return GENERATOR.encode() in file.read(1000)
