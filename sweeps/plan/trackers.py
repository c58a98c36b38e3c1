"""The trackers that a spec's `track` names. They are no part of any trial's id."""

from typing import Any

from shiftsweep.errors import SettingError
from shiftsweep.results.store.config import content_id
from shiftsweep.search_spaces.values import known_keys
from shiftsweep.sweeps.plan.components import find_component
from shiftsweep.sweeps.plan.resolving.resolver import take_key


def create_trackers(entries: list[dict[str, Any]]) -> list[tuple[dict[str, Any], Any]]:
    """Each one's name and settings, and the tracker itself. One that is listed twice counts once."""
    found = {}
    for entry in entries:
        name, given = take_key("track", entry, "name", default=None)
        component = find_component("track", name)
        settings = known_keys("track", given, component.setting_types())
        try:
            resolved = component.resolve(settings).as_section()
        except SettingError as error:
            raise SettingError(f"track.{error.key}", error.cause) from error
        found[content_id(resolved)] = resolved, component.create(settings)
    return list(found.values())
