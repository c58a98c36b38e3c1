"""From a method and its settings to a trial's complete configuration, refusing what cannot run."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from shiftsweep.core.datasets import Splits
from shiftsweep.core.datasets.on_device import building_for
from shiftsweep.core.defaults import Defaults, off_values
from shiftsweep.errors import InputError, SettingError, one_line
from shiftsweep.names import find_name
from shiftsweep.results.store.attachments import Samples
from shiftsweep.results.store.config import ComponentConfig, TrialConfig, content_id
from shiftsweep.results.store.records import DataFacts
from shiftsweep.results.store.versions import version_of
from shiftsweep.search_spaces.values import coerce
from shiftsweep.sweeps.plan.components import Component, find_component, is_own_data
from shiftsweep.sweeps.plan.resolving.routing import Router, Setting, Settings
from shiftsweep.sweeps.plan.resolving.shapes import DataShape, build_data, describe_data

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
        defaults: Defaults,
        method_types: Mapping[str, Mapping[str, Any]],
        *,
        method_off: Mapping[str, Mapping[str, Any]],
        unused: Collection[str] = (),
        steps: Collection[str] = (),
        users_methods: Collection[type[Any]] = (),
    ) -> None:
        """`method_types` has the sections of the methods' settings. Every other section names a component."""
        self.data_dir = data_dir
        self.defaults = defaults
        self.components: dict[str, Component] = {}
        values, types = dict(sections), {}
        for section, given in sections.items():
            if section not in method_types:
                name, values[section] = take_key(section, given, "name", default="mlp" if section == "model" else None)
                self.components[section] = find_component(section, name)
                types[section] = self.components[section].setting_types()
        # A user's module may have changed it. Workers must then do the same for every trial.
        self.dtype = str(torch.get_default_dtype()).removeprefix("torch.")
        users = [*users_methods, *(item.settings_class for item in self.components.values() if item.code)]
        off = {section: off_values(fields(item.settings_class)) for section, item in self.components.items()}
        self.router = Router({**types, **method_types}, {**off, **method_off}, steps, unused, users)
        self._shapes: dict[str, DataShape] = {}
        self.base: Settings = {}
        for section, given in values.items():
            self.base |= self.router.check(section, given, section)

    @abstractmethod
    def applies(self, setting: Setting, method: str, options: Options) -> bool:
        """`options` are what the method's entry, the grid and the search give."""

    @property
    def component_names(self) -> set[str]:
        """Of all that the spec uses, as it spells them."""
        return {component.name for component in self.components.values()}

    def is_given_groups(self, config: TrialConfig) -> bool:
        """Whether it gets groups that the data keeps from the methods that do not ask."""
        return False

    def shadowing(self, method: str) -> set[str]:
        """The method's own settings that have the name of a general one."""
        return set()

    def rank(self, setting: Setting, method: str) -> int:
        """Which setting a short name means in the method's own entry: the one with the highest rank."""
        return int(self.applies(setting, method, {}))

    def why_not(self, setting: Setting, method: str) -> str:
        return f"does not apply to {method}"

    def warnings(self, config: TrialConfig, has_folds: bool) -> list[str]:
        return []

    @abstractmethod
    def resolve(self, method: str, overrides: Settings) -> TrialConfig: ...

    @abstractmethod
    def facts(self, config: TrialConfig) -> DataFacts: ...

    @abstractmethod
    def default_rule(self, facts: DataFacts) -> str: ...

    @abstractmethod
    def cost(self, config: TrialConfig) -> float:
        """A trial's work in arbitrary units, for ordering trials and estimating the time left."""

    @contextmanager
    def component(self, section: str, settings: Settings) -> Iterator[ComponentConfig]:
        """That section, resolved. An error within is blamed on its keys."""
        found = self.components[section]
        with section_values(section, settings) as values:
            given = self.defaults.of_class(f"{section}.{found.name}", found.settings_class) | values
            if found.name == "images" and given["size"] is None:  # It depends on the backbone.
                given["size"] = found.create(given).default_size(self.defaults)
            yield found.resolve(given)

    def create(self, section: str, config: ComponentConfig) -> Any:
        return self.components[section].create(config.settings)

    def versions(self, sections: Iterable[str], others: Iterable[str]) -> dict[str, int]:
        """Of the built-in components among those sections, and of `others`."""
        parts = {section: self.components[section] for section in sections}
        names = [f"{section}.{part.name}" for section, part in parts.items() if ":" not in part.name]
        return {name: version_of(name) for name in (*names, *others)}

    def expand_tests(self, listed: list[Any]) -> list[Any]:
        """The grid's `test_env`, with `each` or `5 folds` written out for the user's files."""
        if not is_own_data(self.components["data"].name):
            return listed
        with self.component("data", self.base) as data:
            return list(self.create("data", data).load(self.data_dir).expand_tests(listed))

    def file_digests(self, config: TrialConfig) -> dict[str, str] | None:
        """Of each file by its name, if the data is a user's own files."""
        if config.data is None or not is_own_data(config.data.name):
            return None
        digests: dict[str, str] = self.create("data", config.data).file_digests(self.data_dir)
        return digests

    def samples(self, config: TrialConfig) -> Samples | None:
        """Some of the data's images, if it can show them."""
        return self.shape(config.data).samples if config.data else None

    def shape(self, data: ComponentConfig) -> DataShape:
        if (key := content_id(data.settings)) not in self._shapes:
            # So that planning does not wait for the features of a table's texts.
            with building_for("meta" if data.name == "table" else "cpu"):
                self._shapes[key] = describe_data(self.build_data(data))
        return self._shapes[key]

    def build_data(self, data: ComponentConfig, seed: int = 0) -> Splits:
        return build_data(self.components["data"], data, seed, self.data_dir)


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
    given = {setting.name: item for setting, item in settings.items() if setting.spec_section == section}
    try:
        yield {name: item.value for name, item in given.items()}
    except SettingError as error:
        origin = given[error.key].origin if error.key in given else f"{section}.{error.key}"
        raise SettingError(origin, error.cause) from error
    except InputError:
        raise
    except Exception as error:  # From a user's own component.
        raise SettingError(section, f"cannot be built: {one_line(error)}") from error
