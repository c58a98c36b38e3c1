"""Checking a spec's keys and values against the names and types that exist."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from types import UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PydanticSchemaGenerationError,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo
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
_BOUND_WORDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def join_key(*parts: str) -> str:
    return ".".join(part for part in parts if part)


def show(value: Any) -> str:
    is_word = value is None or isinstance(value, bool)
    text = {None: "nothing", True: "true", False: "false"}[value] if is_word else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def require_mapping(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise SettingError(key, f"must be a mapping of `key: value`, not {show(value)}")
    return {str(name): item for name, item in value.items()}


def optional_mapping(key: str, value: Any) -> dict[str, Any]:
    """In YAML, a key with nothing under it is null."""
    return {} if value is None else require_mapping(key, value)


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


class Block(BaseModel):
    """A block of a spec. Its keys ignore case, `_` and `-`, and the docstring under a field is its line in the manual.

    A validator raises ValueError, or SettingError with a key that counts from where the validator stands.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def parse(cls, document: Any) -> Self:
        """Raises SettingError with the dotted key of the first fault."""
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            first = error.errors()[0]
            key, fault = join_key(*(part for part in first["loc"] if isinstance(part, str))), first["ctx"]["error"]
            if isinstance(fault, SettingError):
                raise SettingError(join_key(key, fault.key), fault.cause) from None
            raise SettingError(key, str(fault)) from None

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, value: Any) -> dict[str, Any]:
        return known_keys("", value, cls.model_fields)

    @field_validator("*", mode="wrap")
    @classmethod
    def _word_faults(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        field = cls.model_fields[info.field_name or ""]
        hint = written_type(field)
        value = _prepared("", value, hint)
        try:
            return validate(value)
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] == "value_error":  # Already in our words.
                raise
            if first.get("ctx", {}).keys() & _BOUND_WORDS.keys():
                raise ValueError(f"must be {_describe_bounds(field)}, not {show(value)}") from None
            raise _wrong_type("", value, hint) from None


def _describe_bounds(field: FieldInfo) -> str:
    bounds = {name: getattr(item, name) for item in field.metadata for name in _BOUND_WORDS if hasattr(item, name)}
    if bounds.keys() == {"ge", "le"}:
        return f"from {bounds['ge']} to {bounds['le']}"
    return " and ".join(f"{_BOUND_WORDS[name]} {bound:,.10g}" for name, bound in bounds.items())


def written_type(field: FieldInfo) -> Any:
    """What a spec may write for a field, which can be more than the parsed form holds."""
    readers = [item for item in field.metadata if isinstance(item, BeforeValidator)]
    return readers[-1].json_schema_input_type if readers else field.annotation


def written_as(hint: Any, expand: Callable[[Any], Any]) -> BeforeValidator:
    """Marks a field that a spec writes as `hint`, and that `expand` brings into its one parsed form."""
    return BeforeValidator(expand, json_schema_input_type=hint)


def as_list(value: Any) -> list[Any]:
    """A single value is short for a list of it."""
    if hasattr(value, "tolist"):  # NumPy values, from Python callers.
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


def coerce(key: str, value: Any, hint: Any, plain: bool = True) -> Any:
    """A component's setting as the type `hint`, in JSON's terms if `plain`."""
    value = _prepared(key, value, hint)
    try:
        result = _adapter(hint).validate_python(value)
        as_json = to_jsonable_python(_adapter(hint).dump_python(result))
        json.dumps(as_json, allow_nan=False)  # Refuses NaN and infinity at any depth.
    except ValueError:
        raise _wrong_type(key, value, hint) from None
    except PydanticSchemaGenerationError:
        raise SettingError(key, f"has the type {describe_type(hint)}, which a spec cannot express") from None
    return as_json if plain else result


def _prepared(key: str, value: Any, hint: Any) -> Any:
    """Where a spec differs from pydantic: a name ignores its case, and `true` is no number."""
    for member in type_members(hint):
        if get_origin(member) is Literal and isinstance(value, str):
            value = find_name(value, map(str, get_args(member))) or value
    if hasattr(value, "tolist"):  # NumPy values, from Python callers.
        value = value.tolist()
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, bool) for item in items) and not _admits_bool(hint):
        raise _wrong_type(key, value, hint)
    return value


def _wrong_type(key: str, value: Any, hint: Any) -> SettingError:
    return SettingError(key, f"must be {describe_type(hint)}, not {show(value)}")


def type_members(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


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
    if isinstance(hint, type) and issubclass(hint, Block):
        return _TYPE_WORDS[dict]
    return _TYPE_WORDS.get(get_origin(hint) or hint, getattr(hint, "__name__", str(hint)))
