"""Where a setting that nobody gave gets its value. A run folder freezes these, so that today's can improve."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, Field, fields
from typing import Any

Table = dict[str, dict[str, Any]]


class Defaults:
    """Today's, but for those in `frozen`. `used` gathers all that were asked for, by group and name."""

    def __init__(self, frozen: Table | None = None) -> None:
        self._frozen = frozen or {}
        self.used: Table = {}

    def of(self, group: str, todays: Mapping[str, Any]) -> dict[str, Any]:
        frozen = self._frozen.get(group, {})
        found = {name: frozen.get(name, value) for name, value in todays.items()}
        if found:
            self.used.setdefault(group, {}).update(found)
        return found

    def of_class(self, group: str, kind: type[Any]) -> dict[str, Any]:
        """Of the fields that a built-in class declares. A user's own defaults follow the user's code."""
        return self.of(group, field_defaults(item for item in fields(kind) if is_built_in(kind, item.name)))


def field_defaults(items: Iterable[Field[Any]]) -> dict[str, Any]:
    found = {
        item.name: item.default if item.default_factory is MISSING else item.default_factory()
        for item in items
        if item.init
    }
    return {name: value for name, value in found.items() if value is not MISSING}


def is_built_in(kind: type[Any], field_name: str) -> bool:
    declaring = next(base for base in kind.__mro__ if field_name in inspect.get_annotations(base))
    return declaring.__module__.startswith("shiftsweep.")


def off_values(items: Iterable[Field[Any]]) -> dict[str, Any]:
    """The settings whose default is 0 or False, with that value. Null turns them off too."""
    defaults = field_defaults(items).items()
    return {name: value for name, value in defaults if isinstance(value, int | float) and not value}
