"""From a method and its settings to a trial's complete configuration, refusing what cannot run."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from shiftsweep.core.recipe import Recipe
from shiftsweep.errors import InputError, SettingError, one_line
from shiftsweep.names import find_name
from shiftsweep.results.store.records import Card, Config, DataFacts, Samples
from shiftsweep.search_spaces.values import coerce
from shiftsweep.sweeps.plan.code_ids import CodeIds
from shiftsweep.sweeps.plan.components import FILE_DATASETS, Component, find_component
from shiftsweep.sweeps.plan.routing import Router, Setting, Settings

# They leave their short names to a user's component that had them first.
LATER_DATA_SETTINGS = [
    f"data.{name}"
    for name in (
        *("group", "backbone", "metadata", "skip_unreadable"),
        *("period", "merge_labels", "small_envs", "min_env_rows", "dates"),
    )
]
# The values that each setting may take.
Options = Mapping[Setting, Sequence[Any]]


class Resolver(ABC):
    """One for each kind of sweep. `base` holds the settings that the spec's own sections give."""

    methods: Collection[str]
    rules: Collection[str]

    def __init__(
        self,
        sections: Mapping[str, Mapping[str, Any]],
        data_dir: Path,
        code_ids: CodeIds,
        method_types: Mapping[str, Mapping[str, Any]],
        *,
        yielding: Collection[str] = (),
        steps: Collection[str] = (),
        objects: Mapping[str, Any] | None = None,
        users_methods: Collection[type[Any]] = (),
    ) -> None:
        """`method_types` has the sections of the methods' settings. Every other section names a component."""
        self.data_dir = data_dir
        self.code_ids = code_ids
        self.components: dict[str, Component] = {}
        values, types = dict(sections), {}
        for section, given in sections.items():
            if section not in method_types:
                name, values[section] = take_key(section, given, "name", default="mlp" if section == "model" else None)
                self.components[section] = find_component(section, name, objects)
                types[section] = self.components[section].setting_types()
        # A user's module may have changed it. Workers must then do the same for every trial.
        self.dtype = (
            None
            if torch.get_default_dtype() == torch.float32
            else str(torch.get_default_dtype()).removeprefix("torch.")
        )
        users = [*users_methods, *(item.settings_class for item in self.components.values() if item.code)]
        self.router = Router({**types, **method_types}, yielding, steps, users)
        self.base: Settings = {}
        for section, given in values.items():
            self.base |= self.router.check(section, given, section)

    @abstractmethod
    def applies(self, setting: Setting, method: str, options: Options) -> bool:
        """`options` are what the method's entry, the grid and the search give."""

    def rank(self, setting: Setting, method: str) -> int:
        """Which setting a short name means in the method's own entry: the one with the highest rank."""
        return int(self.applies(setting, method, {}))

    def why_not(self, setting: Setting, method: str) -> str:
        return f"does not apply to {method}"

    def recipe(self, config: Config) -> Recipe:
        """Only a trial that trains has one."""
        raise NotImplementedError

    def warnings(self, config: Config, has_folds: bool) -> list[str]:
        return []

    @abstractmethod
    def resolve(self, method: str, overrides: Settings) -> Config: ...

    @abstractmethod
    def facts(self, config: Config) -> DataFacts: ...

    @abstractmethod
    def cost(self, config: Config) -> float:
        """A trial's work in arbitrary units, for ordering trials and estimating the time left."""

    def environments(self) -> list[str]:
        """For `test_env: each`: those of the user's files, unless one of them is itself named so."""
        if self.components["data"].name not in FILE_DATASETS:
            return []
        with section_values("data", self.base) as values:
            names: list[str] = self.components["data"].create(values).load(self.data_dir).testable_environments
        return [] if find_name("each", names) else names

    def card(self, configs: list[Config]) -> Card | None:
        """The data card, if these trials share the rows of a user's own files."""
        return None

    def file_digests(self, config: Config) -> dict[str, str] | None:
        """Of each file by its name, if the data is a user's own files."""
        return None

    def samples(self, config: Config) -> Samples | None:
        """Some of the data's images, if it can show them."""
        return None


def take_key(origin: str, values: Mapping[str, Any], key: str, default: str | None) -> tuple[str, dict[str, Any]]:
    """Split the entry that names a thing from those that set it up."""
    spellings = [given for given in values if find_name(given, [key])]
    if len(spellings) > 1:
        raise SettingError(f"{origin}.{spellings[1]}", f"duplicate key; {key!r} is already given")
    name = values[spellings[0]] if spellings else default
    if name is None:
        raise SettingError(f"{origin}.{key}", "is missing")
    return coerce(f"{origin}.{key}", name, str), {k: v for k, v in values.items() if k not in spellings}


@contextmanager
def section_values(section: str, settings: Settings) -> Iterator[dict[str, Any]]:
    """Give a section's values, and blame any error on the key of the spec that the value came from."""
    given = {setting.name: item for setting, item in settings.items() if setting.section == section}
    try:
        yield {name: item.value for name, item in given.items()}
    except SettingError as error:
        origin = given[error.key].origin if error.key in given else f"{section}.{error.key}"
        raise SettingError(origin, error.cause) from error
    except InputError:
        raise
    except Exception as error:  # From a user's own component.
        raise SettingError(section, f"cannot be built: {one_line(error)}") from error
