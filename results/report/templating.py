"""Filling the pages' templates, in which a user's text is always escaped."""

from pathlib import Path
from typing import Any

import jinja2

from shiftsweep.names import describe_duration
from shiftsweep.results.analysis.cells import format_setting


def make_environment(*folders: Path) -> jinja2.Environment:
    """For the templates in `folders`, and the report's own."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*folders, Path(__file__).parent / "templates"]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals["zip"] = zip
    environment.filters |= {"setting": format_setting, "duration": describe_duration}
    return environment


def render(template: str, **values: Any) -> str:
    return make_environment().get_template(template).render(**values)
