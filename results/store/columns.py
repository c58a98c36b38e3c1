"""The column of each setting in a run's tables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from shiftsweep.results.store.config import TrainingConfig, TrialConfig

# In the order of their claims to a short name. A component's own name is under no section.
_SECTIONS = ("", "train", "ridge", "model", "penalty", "data", "problem", "method")


class SettingColumns:
    """A name that several sections have, in any of the trials, gets a column `section.name` for each of them.

    The short name then stands for the same one of those in every row.
    """

    def __init__(self, configs: Iterable[TrialConfig]) -> None:
        claims: dict[str, set[str]] = defaultdict(set)
        for config in configs:
            for section, name, _ in _entries(config):
                claims[name].add(section)
        self._owners = {name: min(found, key=_SECTIONS.index) for name, found in claims.items() if len(found) > 1}

    def flatten(self, config: TrialConfig) -> dict[str, Any]:
        flat = {}
        for section, name, value in _entries(config):
            if self._owners.get(name, section) == section:
                flat[name] = value
            if section and name in self._owners:
                flat[f"{section}.{name}"] = value
        return flat

    def axis_values(self, config: TrialConfig, axes: Iterable[str]) -> dict[str, Any]:
        """The value of each of `axes`, short or dotted, that the configuration has."""
        # A spec may give a method's setting as one of `train`.
        values = {f"train.{name}": value for name, value in config.method.settings.items()} | self.flatten(config)
        values |= {f"{section}.{name}": value for section, name, value in _entries(config)}
        return {axis: values[axis] for axis in axes if axis in values}


def flat_settings(config: TrialConfig) -> dict[str, Any]:
    """The settings of one configuration by itself."""
    return SettingColumns([config]).flatten(config)


def _entries(config: TrialConfig) -> Iterator[tuple[str, str, Any]]:
    parts = config.sections
    yield from (("", section, part.name) for section, part in parts.items())
    if isinstance(config, TrainingConfig):
        mask = {**config.mask, "sparse": True} if config.mask else {}
        sections = {"train": config.train | mask, "method": config.method.settings}
    else:
        sections = {"ridge": config.method.settings}
    sections |= {name: parts[name].settings for name in _SECTIONS if name in parts}
    yield from ((section, name, value) for section, settings in sections.items() for name, value in settings.items())
