"""The short forms that a spec may use, each expanded into the one form that the models hold."""

from collections.abc import Mapping
from typing import Any

from pydantic import BeforeValidator

from shiftsweep.errors import SettingError
from shiftsweep.names import find_name, fold
from shiftsweep.search_spaces.values import (
    as_list,
    coerce,
    join_key,
    optional_mapping,
    require_mapping,
    show,
    written_as,
)

SECTIONS = ("data", "model", "penalty", "train", "problem", "ridge")
MAX_SEEDS = 10_000


def expand_component(key: str, value: Any) -> dict[str, Any]:
    """`data: colored_mnist` is short for `data: {name: colored_mnist}`."""
    return {"name": value} if isinstance(value, str) else require_mapping(key, value)


def expand_methods(key: str, value: Any) -> dict[str, dict[str, Any]]:
    """Settings by label, from a name, a mapping, or a list of either."""
    methods: dict[str, dict[str, Any]] = {}
    for entry in as_list(value):
        if not isinstance(entry, str | Mapping):
            raise SettingError(key, f"must list method names, not {show(entry)}")
        for label, settings in ({entry: None} if isinstance(entry, str) else entry).items():
            if not (isinstance(label, str) and 0 < len(label) <= 100 and label.isprintable()):
                raise SettingError(key, f"{show(label)} is not a name of 1 to 100 characters on one line")
            if find_name(label, methods):
                raise SettingError(join_key(key, label), "duplicate method")
            methods[label] = optional_mapping(join_key(key, label), settings)
    if not methods:
        raise SettingError(key, "is empty; for example `methods: [erm, irm, sparse_irm]`")
    return methods


def expand_metrics(key: str, value: Any) -> list[str]:
    return [] if value is None else list(coerce(key, as_list(value), list[str]))


def expand_grid(value: Any) -> dict[str, list[Any]]:
    if not value:
        raise ValueError("is empty; give values such as `{width: [64, 160]}`, or leave it out")
    given = flatten_sections("", value)
    for name, values in given.items():
        if values is None or not as_list(values):
            raise SettingError(name, "is empty; give at least one value")
    return {name: as_list(values) for name, values in given.items()}


def flatten_sections(key: str, value: Any) -> dict[str, Any]:
    """`{model: {width: ...}}`, which `--set grid.model.width=...` makes, as `{model.width: ...}`."""
    flat: dict[str, Any] = {}
    for name, item in require_mapping(key, value).items():
        nested = fold(name) in (*SECTIONS, "method") and isinstance(item, Mapping)
        flat |= {f"{name}.{inner}": entry for inner, entry in item.items()} if nested else {name: item}
    return flat


def seeds_from(first: int) -> BeforeValidator:
    """Marks a list of seeds, for which a spec may write how many to count from `first`."""

    def expand(value: Any) -> list[int]:
        given = coerce("", value, int | list[int])
        count = given if isinstance(given, int) else len(given)
        if not 1 <= count <= MAX_SEEDS:
            raise ValueError(f"must give from 1 to {MAX_SEEDS:,} seeds, not {count:,}")
        seeds = list(range(first, first + given)) if isinstance(given, int) else given
        if not all(0 <= seed < 2**32 for seed in seeds):
            raise ValueError("each seed must be from 0 to 2**32 - 1")
        if len(set(seeds)) < len(seeds):
            raise ValueError("lists a seed twice")
        return seeds

    return written_as(int | list[int], expand)
