"""Checking a spec's keys and values against the names and types that exist."""

import math
from collections.abc import Iterable, Mapping
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import PydanticSchemaGenerationError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from shiftsweep.errors import SettingError
from shiftsweep.names import find_name, require_name

_TYPE_WORDS: dict[Any, str] = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    type(None): "null",
    dict: "a mapping",
}


def join_key(*parts: str) -> str:
    return ".".join(part for part in parts if part)


def show(value: Any) -> str:
    text = {None: "nothing", True: "true", False: "false"}[value] if _is_word(value) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def require_mapping(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise SettingError(key, f"must be a mapping of `key: value`, not {show(value)}")
    return {str(name): item for name, item in value.items()}


def known_keys(key: str, value: Any, known: Iterable[str]) -> dict[str, Any]:
    """The mapping `value` with each key in its known spelling."""
    names = list(known)
    result: dict[str, Any] = {}
    for given, item in require_mapping(key, value).items():
        name = require_name(join_key(key, given), "key", given, names)
        if name in result:
            raise SettingError(join_key(key, given), f"duplicate key; {name!r} is already given")
        result[name] = item
    return result


def coerce(key: str, value: Any, hint: Any, plain: bool = True) -> Any:
    """`value` as the type `hint`, in JSON's terms if `plain`. `1e3` is a fine integer, but `true` is not."""
    members = type_members(hint)
    for member in members:
        if get_origin(member) is Literal and isinstance(value, str):
            value = find_name(value, map(str, get_args(member))) or value
    if hasattr(value, "tolist"):  # NumPy values, from Python callers.
        value = value.tolist()
    wrong = SettingError(key, f"must be {describe_type(hint)}, not {show(value)}")
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, bool) and not _admits_bool(hint):
            raise wrong
    try:
        result = _adapter(hint).validate_python(value)
        as_json = _plain(_adapter(hint).dump_python(result), wrong)
    except ValidationError:
        raise wrong from None
    except PydanticSchemaGenerationError:
        raise SettingError(key, f"has the type {describe_type(hint)}, which a spec cannot express") from None
    return as_json if plain else result


def type_members(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _plain(value: Any, wrong: SettingError) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        raise wrong
    if isinstance(value, Mapping):
        return {str(name): _plain(item, wrong) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, wrong) for item in value]
    return value if value is None or isinstance(value, int | float | str) else to_jsonable_python(value)


def _is_word(value: Any) -> bool:
    return value is None or isinstance(value, bool)


def _admits_bool(hint: Any) -> bool:
    return hint in (bool, Any, list, tuple) or any(_admits_bool(argument) for argument in get_args(hint))


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint)


def describe_type(hint: Any) -> str:
    members = type_members(hint)
    if len(members) > 1:
        return " or ".join(
            dict.fromkeys(describe_type(item) for item in members if item is not int or float not in members)
        )
    if get_origin(hint) is Literal:
        return " or ".join(map(str, get_args(hint)))
    if get_origin(hint) in (list, tuple):
        return f"a list with {describe_type(get_args(hint)[0])} in each place"
    return _TYPE_WORDS.get(get_origin(hint) or hint, getattr(hint, "__name__", str(hint)))
