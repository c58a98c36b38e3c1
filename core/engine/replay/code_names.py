"""What a function's code reads beside its arguments and its closure: globals, and the members of modules."""

import builtins
import dis
import sys
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple


class _Names(NamedTuple):
    globals: list[str]
    imports: list[str]
    attributes: list[str]


def named_values(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Each with its dotted name. Of a module, it gives the members that have the name of an attribute in the code."""
    names, scope = _names_in(function.__code__), function.__globals__
    found = [(f"{scope.get('__name__')}.{name}", scope.get(name, vars(builtins).get(name))) for name in names.globals]
    for name in names.imports:
        if scope.get("__package__") or not name.startswith("."):
            whole = resolve_name(name, scope.get("__package__"))
            found += [(part, sys.modules.get(part)) for part in (whole, whole.partition(".")[0])]
    modules: set[ModuleType] = set()
    while found:
        name, value = found.pop()
        if not isinstance(value, ModuleType):
            yield name, value
        elif value not in modules:
            modules.add(value)
            found += [(f"{value.__name__}.{key}", vars(value)[key]) for key in names.attributes if key in vars(value)]


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> _Names:
    names, instructions = _Names([], [], []), list(dis.get_instructions(code))
    instructions = [item for item in instructions if item.opname != "EXTENDED_ARG"]
    for index, item in enumerate(instructions):
        if item.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME"):
            names.globals.append(item.argval)
        elif item.opname == "IMPORT_NAME":
            level = instructions[index - 2].argval
            names.imports.append("." * level + item.argval)
        elif item.opcode in dis.hasname or isinstance(item.argval, str):  # Text may be for `getattr`.
            names.attributes.append(item.argval)
    for inner in (item for item in code.co_consts if isinstance(item, CodeType)):
        for ours, theirs in zip(names, _names_in(inner), strict=True):
            ours.extend(theirs)
    return _Names(*(sorted(set(part)) for part in names))
