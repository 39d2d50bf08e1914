"""Fills a template into a page that needs no network and no other file."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from lrexp.files import replacing


@cache
def _templates() -> Environment:
    return Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def write_page(path: Path, template: str, **values: object) -> Path:
    """Renders a file of `templates/` with `values`, which are escaped, to `path`. Returns `path`."""
    with replacing(path) as file:
        file.write(render(template, **values))
    return path


def render(template: str, **values: object) -> str:
    """A file of `templates/`, filled with `values`, which are escaped."""
    return _templates().get_template(template).render(values)
