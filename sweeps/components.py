"""Finding a data set, a model or a problem by its name, or the user's own by `module:object`."""

import dataclasses
import hashlib
import importlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast, get_type_hints

from shiftsweep.core.datasets import DATASETS
from shiftsweep.core.models import MODELS
from shiftsweep.core.ridge import Problem
from shiftsweep.core.ridge.problems import PROBLEMS
from shiftsweep.errors import SettingError, one_line
from shiftsweep.names import require_name
from shiftsweep.search_spaces.source import PYTHON_OBJECT
from shiftsweep.search_spaces.values import coerce

_BUILT_IN: dict[str, Mapping[str, type[Any]]] = {"data": DATASETS, "model": MODELS, "problem": PROBLEMS}


@dataclasses.dataclass(frozen=True)
class Component:
    """`code_digest` is set for a user's own, so that editing its module makes new trials."""

    name: str
    settings_class: type[Any]
    code_digest: str | None = None

    def setting_types(self) -> dict[str, Any]:
        hints = get_type_hints(self.settings_class)
        return {item.name: hints[item.name] for item in dataclasses.fields(self.settings_class) if item.init}

    def create(self, settings: Mapping[str, Any]) -> Any:
        types = self.setting_types()
        for item in dataclasses.fields(self.settings_class):
            is_required = item.default is dataclasses.MISSING and item.default_factory is dataclasses.MISSING
            if item.init and is_required and item.name not in settings:
                raise SettingError(item.name, f"is missing; {self.name} has no default for it")
        return self.settings_class(
            **{key: coerce(key, settings[key], types[key], plain=False) for key in types if key in settings}
        )

    def resolve(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The name and every setting, defaults included."""
        created = self.create(settings)
        types = self.setting_types().items()
        return {"name": self.name} | {key: coerce(key, getattr(created, key), hint) for key, hint in types}


def find_component(section: str, name: str, objects: Mapping[str, Any] | None = None) -> Component:
    key = f"{section}.name"
    if name.startswith(PYTHON_OBJECT):
        if name not in (objects or {}):
            raise SettingError(key, "this problem was passed from Python; continue the run from there")
        # The code is left out of its identity: it is often in the script that is edited to add a seed.
        return Component(name, _settings_class(section, name, (objects or {})[name]))
    if ":" not in name:
        known = require_name(key, "data set" if section == "data" else section, name, _BUILT_IN[section])
        return Component(known, _BUILT_IN[section][known])
    module_name, _, attribute = name.partition(":")
    if module_name == "__main__":
        raise SettingError(key, "workers cannot import __main__; move the class into a module of its own")
    try:
        module = importlib.import_module(module_name)
        found = getattr(module, attribute)
    except Exception as error:
        raise SettingError(key, f"cannot import {name}: {one_line(error)}") from error
    settings_class = _settings_class(section, name, found)
    home = sys.modules[found.__module__] if isinstance(found, type) else module
    source = getattr(home, "__file__", None)
    code = Path(source).read_bytes().replace(b"\r\n", b"\n") if source else b""
    return Component(name, settings_class, hashlib.sha256(code).hexdigest()[:16])


def _settings_class(section: str, name: str, found: Any) -> type[Any]:
    is_class = isinstance(found, type)
    is_problem = section == "problem" and issubclass(found if is_class else type(found), Problem)
    if is_class and dataclasses.is_dataclass(found) and (is_problem or hasattr(found, "build")):
        return cast(type[Any], found)
    if is_problem or (section == "problem" and not is_class and hasattr(found, "build")):

        def build(_: object, seed: int, data_dir: Path) -> Any:
            return found() if is_class else found if is_problem else found.build(seed, data_dir)

        return dataclasses.make_dataclass("Ready", [], namespace={"build": build})
    other = "a Problem, or " if section == "problem" else ""
    raise SettingError(f"{section}.name", f"{name} must be {other}a dataclass of settings with a `build` method")
