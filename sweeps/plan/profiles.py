"""Writing a spec's `profile` out as explicit settings, so that a run folder never depends on today's profile."""

from pathlib import Path
from typing import Any

import numpy as np

from shiftsweep.errors import SettingError
from shiftsweep.names import find_name, fold
from shiftsweep.search_spaces.profiles import Traits, with_profile
from shiftsweep.search_spaces.schema import Spec
from shiftsweep.search_spaces.shorthand import flatten_sections
from shiftsweep.search_spaces.source import SpecSource
from shiftsweep.search_spaces.values import known_keys
from shiftsweep.sweeps.plan.components import FILE_DATASETS, find_component
from shiftsweep.sweeps.plan.locating import data_setting, find_workplace
from shiftsweep.sweeps.plan.resolving.resolver import take_key

# Of the rows of the training environments. The others validate.
_TRAINING_SHARE = 0.8


def write_out_profile(source: SpecSource, data_dir: Path) -> None:
    # The search of `compare --tune` is not complete yet.
    plain = source.without("search")
    if (spec := plain.parse()).profile is None:
        return
    with source.error_context():
        sections = with_profile(spec, _searched(source), _traits(spec, find_workplace(plain, data_dir).data_dir))
    source.document = source.without("profile", *sections).document | sections


def _searched(source: SpecSource) -> list[str]:
    block: Any = source.document
    for key in ("search", "space"):
        block = block.get(find_name(key, block))
        if not isinstance(block, dict):
            return []
    return list(flatten_sections("search.space", block))


def _traits(spec: Spec, data_dir: Path) -> Traits:
    """Where the grid changes the data, those of its first point."""
    name, given = take_key("data", spec.data, "name", default=None)
    if not find_name(name, FILE_DATASETS):
        raise SettingError("profile", f"is for your own files (`table`, `arrays` or `images`), and not for {name}")
    component = find_component("data", name)
    known = component.setting_types()
    axes = {
        key: values for axis, values in spec.grid.items() if (key := find_name(fold(axis).removeprefix("data."), known))
    }
    held_out: list[Any] = axes.pop("test_env", [data_setting(given, "test_env")])
    settings = known_keys("data", given, known) | {key: values[0] for key, values in axes.items()}
    try:
        data_set = component.create(settings).load(data_dir)
    except SettingError as error:
        raise SettingError(f"data.{error.key}", error.cause) from error
    if (spec.profile == "table") != bool(data_set.columns):
        raise SettingError("profile", f"{spec.profile} does not suit this data, and `table` is for tables alone")
    if held_out == ["each"] and not find_name("each", data_set.testable_environments):
        held_out = data_set.testable_environments
    tests = [data_set.find_environment(site) for site in held_out if site is not None]
    rows, environments = len(data_set.labels.values), max(1, data_set.count_trained_on(tests))
    return Traits(
        rows=rows,
        training_rows=_TRAINING_SHARE * rows * min(1, environments / len(data_set.environments.levels)),
        environments=environments,
        columns=len(data_set.columns),
        input_dimensions=len(data_set.fit(np.arange(1)).shape) if spec.profile == "images" else 1,
        has_classes=bool(data_set.target.classes),
        has_groups=bool(data_set.attributes),
        has_penalty=bool(spec.penalty),
        names_model=bool(find_name("name", spec.model)),
        masks_columns=bool(data_set.columns or find_name("keep_columns", spec.train)),
    )
