"""Filling the pages' templates, in which a user's text is always escaped."""

import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from shiftsweep.names import describe_duration
from shiftsweep.results.analysis.cells import format_setting
from shiftsweep.wording import amount

# A user's own names stand in quotation marks, and keep their backticks.
_CODE = re.compile(r"(?<!\w)&#39;.*?&#39;|`([^`\n]+)`")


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
    environment.filters |= {"setting": format_setting, "duration": describe_duration, "amount": amount, "prose": prose}
    return environment


def prose(text: object) -> Markup:
    """A sentence that was worded for the terminal, with its backticks turned into code."""
    return Markup(_CODE.sub(lambda found: f"<code>{found[1]}</code>" if found[1] else found[0], str(escape(text))))


def render(template: str, **values: Any) -> str:
    return make_environment().get_template(template).render(**values)
