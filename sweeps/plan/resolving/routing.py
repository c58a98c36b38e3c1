"""Which section a setting belongs to. `width` is short for `model.width` wherever that is unambiguous."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shiftsweep.core import Algorithm
from shiftsweep.core.interfaces import describe_code
from shiftsweep.core.training.schedules import SCHEDULES
from shiftsweep.errors import SettingError
from shiftsweep.names import describe_unknown, find_name, require_name
from shiftsweep.search_spaces.values import coerce, join_key


@dataclass(frozen=True)
class Setting:
    """`label` is the shortest name that identifies it. With `is_steps`, a value below 1 is a share of the steps.

    `off` is its default if that is 0 or False, which null then stands for.
    """

    section: str
    name: str
    label: str
    hint: Any = field(compare=False)
    is_steps: bool = field(default=False, compare=False)
    off: Any = field(default=None, compare=False)

    @property
    def spec_section(self) -> str:
        """Where a spec gives it for all methods."""
        return "train" if self.section == "method" else self.section

    def check(self, origin: str, value: Any) -> "Given":
        value = coerce(origin, self.off if value is None else value, self.hint)
        if (self.section, self.name) == ("train", "schedule"):
            value = require_name(origin, "schedule", value, SCHEDULES)
        # 3e3 weights and 1e2 steps are whole numbers, and should read as such.
        if self.section in ("train", "method") and isinstance(value, float) and value > 1 and value.is_integer():
            value = int(value) if value < 2**53 else value
        return Given(value, origin)


@dataclass(frozen=True)
class Given:
    """A value with the key of the spec that gave it."""

    value: Any
    origin: str


Settings = dict[Setting, Given]
# Of the settings that have a name, those with the highest rank are meant.
Rank = Callable[[Setting], int]


class Router:
    def __init__(
        self,
        types: Mapping[str, Mapping[str, Any]],
        off: Mapping[str, Mapping[str, Any]],
        steps: Container[str] = (),
        unused: Container[str] = (),
        users_classes: Sequence[type[Any]] = (),
    ) -> None:
        """`types` and `off` are by section and name. `steps` and `unused` hold dotted names.

        An `unused` setting is of a method that the spec lacks. It may be given, but makes no short name ambiguous.
        """
        self._users_classes = users_classes
        self._sections = list(types)
        self._settings = [
            Setting(
                section,
                name,
                _label(section, name, types, unused),
                hint,
                f"{section}.{name}" in steps,
                off.get(section, {}).get(name),
            )
            for section, hints in types.items()
            for name, hint in hints.items()
        ]

    def find(self, origin: str, key: str, section: str | None = None, rank: Rank | None = None) -> Setting:
        prefix, dot, rest = key.partition(".")
        if dot and section is None:
            section, key = require_name(origin, "section", prefix, self._sections), rest
        named = [setting for setting in self._settings if find_name(key, [setting.name])]
        found = [setting for setting in named if section in (None, setting.section)]
        if section == "train" and not found:  # There a method's setting is given for every method that has it.
            found = [setting for setting in named if setting.section == "method"]
        if rank and found:
            found = [setting for setting in found if rank(setting) == max(map(rank, found))]
        owners = [setting for setting in found if setting.label == setting.name] if len(found) > 1 else found
        if len(owners) == 1:
            return owners[0]
        if found:
            raise SettingError(origin, f"is ambiguous; write {' or '.join(item.label for item in found)}")
        if named:
            raise SettingError(origin, f"belongs under `{named[0].spec_section}`, not `{section}`")
        for kind in self._users_classes:
            if isinstance(value := vars(kind).get(key), int | float | str) and not hasattr(Algorithm, key):
                cause = f"{describe_code(kind)} gives it no type, so it is not a setting"
                raise SettingError(origin, f"{cause}; write `{key}: {type(value).__name__} = {value!r}`")
        known = [setting.name for setting in self._settings if section in (None, setting.section, setting.spec_section)]
        raise SettingError(origin, describe_unknown("key", key, known))

    def route(
        self, origin: str, values: Mapping[str, Any], section: str | None = None, rank: Rank | None = None
    ) -> Settings:
        """Each value under its setting, not yet checked."""
        routed: Settings = {}
        for key, value in values.items():
            place = join_key(origin, key)
            setting = self.find(place, key, section, rank)
            if setting in routed:
                raise SettingError(place, f"duplicate key; it is already given as {routed[setting].origin}")
            routed[setting] = Given(value, place)
        return routed

    def check(
        self, origin: str, values: Mapping[str, Any], section: str | None = None, rank: Rank | None = None
    ) -> Settings:
        routed = self.route(origin, values, section, rank)
        return {setting: setting.check(given.origin, given.value) for setting, given in routed.items()}


def _label(section: str, name: str, types: Mapping[str, Mapping[str, Any]], unused: Container[str]) -> str:
    having = [other for other in types if name in types[other]]
    owners = [other for other in having if f"{other}.{name}" not in unused] or having
    return name if owners == [section] else f"{section}.{name}"
