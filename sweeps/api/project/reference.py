"""docs/reference/spec.md, from the same keys as the JSON Schema."""

import json
from dataclasses import MISSING
from typing import Any

from shiftsweep.search_spaces.values import describe_type
from shiftsweep.sweeps.api.project.keys import Keys, spec_keys

_OPENING = """\
# Spec

This page lists every key of a spec. `shiftsweep schema --markdown` writes it from the code, so do not edit it. Where no
default is shown, the key is off, or its default comes from a [schedule](components.md#schedules) or a
[component](components.md). The data's [profile](components.md#profiles) may change any default."""
_BLOCKS = {
    "spec": ("Top level", "A spec is a YAML mapping with these keys."),
    "search": ("search", "See also the [samplers](components.md#samplers)."),
    "range": ("A range of search.space", "A range has one of the keys above `step`."),
    "train": (
        "train",
        "Below 1, a number of steps is a share of `steps`. [Methods](components.md#methods) says which method takes "
        "which setting.",
    ),
    "data": ("data", "`name` names the [data set](components.md#data-sets)."),
    "model": ("model", "`name` names the [model](components.md#models)."),
    "problem": ("problem", "`name` names the [problem](components.md#problems) of a Ridge Rider sweep."),
    "ridge": ("ridge", "A [problem](components.md#problems) may have defaults of its own."),
    "resources": ("resources", "What each worker gets."),
    "checkpoints": ("checkpoints", "What is saved, so that a sweep can be resumed."),
    "limits": ("limits", "When to give up."),
    "track": ("track", "`name` names the [tracker](components.md#trackers)."),
}


def reference_page() -> str:
    keys = spec_keys()
    sections = [f"## {title}\n\n{text}\n\n{_table(block, keys[block])}" for block, (title, text) in _BLOCKS.items()]
    return "\n\n".join([_OPENING, *sections]) + "\n"


def _table(block: str, keys: Keys) -> str:
    columns = {"Key": [f"`{name}`" for name in keys]}
    if block not in ("spec", "range"):
        columns["Type"] = [describe_type(key.hint) for key in keys.values()]
    columns["Default"] = [_default(key.default) for key in keys.values()]
    columns["Of"] = [", ".join(key.owners) for key in keys.values()]
    columns["Meaning"] = [key.description for key in keys.values()]
    shown = [[header, "---", *cells] for header, cells in columns.items() if any(cells)]
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*shown, strict=True))


def _default(value: Any) -> str:
    return "" if value is MISSING else f"`{as_written(value)}`"


def as_written(value: Any) -> str:
    """As in a spec."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_written, value))}]"
    return value if isinstance(value, str) else f"{value:g}" if isinstance(value, float) else json.dumps(value)
