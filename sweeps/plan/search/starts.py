"""`start_from`: the settings that a study tries first."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from shiftsweep.errors import SettingError
from shiftsweep.names import find_name, require_name
from shiftsweep.results.store.config import content_id
from shiftsweep.search_spaces.shorthand import flatten_sections
from shiftsweep.search_spaces.values import show
from shiftsweep.sweeps.plan.resolving.resolver import take_key
from shiftsweep.sweeps.plan.resolving.routing import Router, Setting, Settings
from shiftsweep.sweeps.plan.search.earlier_runs import FROM_RUN, KEY
from shiftsweep.sweeps.plan.search.points import Params, contains
from shiftsweep.sweeps.plan.search.space import Space, parents_first


@dataclass(frozen=True)
class _Start:
    """One that is `from_run` was not typed by the user, so what does not fit this spec is left out, and no error."""

    method: str
    from_run: str
    settings: Settings


class Starts:
    """`varied` are the settings of the grid and of the search."""

    def __init__(
        self, router: Router, entries: Collection[Any], labels: Collection[str], varied: Collection[Setting]
    ) -> None:
        self._starts = [_parse(router, entry, labels, varied) for entry in entries]
        self._warnings: list[str] = []
        self._tried: list[_Start] = []

    @property
    def warnings(self) -> list[str]:
        """Once every cell has asked for its starts."""
        return self._warnings + [
            f"entry {number} of {KEY} is never tried: no search has that method, grid point and settings"
            for number, start in enumerate(self._starts, 1)
            if not start.from_run and start not in self._tried
        ]

    def of(self, label: str, point: Settings, space: Space, fixed_value: Callable[[Setting], Any]) -> list[Params]:
        def agrees(start: _Start, settings: Collection[Setting]) -> bool:
            return all(given.value == fixed_value(key) for key, given in start.settings.items() if key in settings)

        # Settings that were chosen with this cell's test environment among the training ones would leak it.
        held_out = [key for start in self._starts for key in start.settings if key.name == "test_env"]
        own = [s for s in self._starts if (not s.method or find_name(s.method, [label])) and agrees(s, held_out)]
        runs_with_this_point = {start.from_run for start in own if agrees(start, point)} | {""}
        chosen = [start for start in own if agrees(start, point) or start.from_run not in runs_with_this_point]
        found = [_with_conditions(start, space, dict(self._within(label, start, space))) for start in chosen]
        self._tried += [start for start, params in zip(chosen, found, strict=True) if params]
        if not chosen and any(start.from_run for start in self._starts):
            self._warnings.append(f"{label}: {KEY} has no winner of this method with the same test environment")
        return list({content_id(params): params for params in found if params}.values())

    def _within(self, label: str, start: _Start, space: Space) -> Iterator[tuple[str, Any]]:
        for key, given in start.settings.items():
            if key in space and contains(space[key].as_record(), given.value):
                yield key.label, int(given.value) if space[key].whole else given.value
            elif key in space:
                cause = f"{show(given.value)} is not among the values that {label} searches"
                if not start.from_run:
                    raise SettingError(given.origin, cause)
                self._warnings.append(f"{start.from_run}: the best {key.label} of {cause}, so it is drawn anew")


def _with_conditions(start: _Start, space: Space, params: Params) -> Params:
    """A setting's `when` must hold for it to be tried, so what that names is not left to a draw."""
    allowed: dict[Setting, list[Any]] = {}
    for key in reversed(parents_first(space)):
        if allowed.get(key):
            params = {key.label: allowed[key][0]} | params
        if key in allowed and params.get(key.label) not in allowed[key] and not start.from_run:
            children = [child.label for child in space if key in space[child].when and child.label in params]
            raise SettingError(KEY, f"gives {' and '.join(children)}, whose `when` needs another {key.label}")
        for parent, wanted in space[key].when.items() if key.label in params else ():
            allowed[parent] = [value for value in allowed.get(parent, wanted) if value in wanted]
    return params


def _parse(router: Router, entry: dict[str, Any], labels: Collection[str], varied: Collection[Setting]) -> _Start:
    method, entry = take_key(KEY, flatten_sections(KEY, entry), "method", default="")
    from_run, entry = take_key(KEY, entry, FROM_RUN, default="")
    if from_run:
        return _Start(method, from_run, dict(_known(router, entry)))
    settings = router.check(KEY, entry)
    for key, given in settings.items():
        if key not in varied:
            raise SettingError(given.origin, "is neither in `search.space` nor in `grid`")
    return _Start(method and require_name(f"{KEY}.method", "method", method, labels), "", settings)


def _known(router: Router, entry: dict[str, Any]) -> Iterator[tuple[Setting, Any]]:
    for key, value in entry.items():
        try:
            yield from router.check(KEY, {key: value}).items()
        except SettingError:
            continue
