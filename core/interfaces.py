"""Checking that a user's class or function has the shape that we will call, before anything runs."""

import difflib
import inspect
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from shiftsweep.errors import InputError


def describe_code(found: Any) -> str:
    """A class or a function by its name and its file."""
    found = found if hasattr(found, "__qualname__") else type(found)
    file = getattr(inspect.getmodule(found), "__file__", None)
    return f"{found.__qualname__} in {file}" if file else str(found.__qualname__)


def check_function(function: Any, parameters: Sequence[str]) -> None:
    if not callable(function) or not _takes(function, len(parameters)):
        raise InputError(f"{describe_code(function)} must take ({', '.join(parameters)})")


def check_method(owner: type[Any], name: str, parameters: Sequence[str]) -> None:
    expected = f"`{name}({', '.join(['self', *parameters])})`"
    method = getattr(owner, name, None) if name in dir(owner) else None
    if not callable(method) or getattr(method, "__isabstractmethod__", False):
        raise InputError(f"{describe_code(owner)} has no function {expected}{suggest_renaming(owner, name)}")
    needs_self = inspect.isfunction(inspect.getattr_static(owner, name))
    if not _takes(method, len(parameters) + 1 if needs_self else len(parameters)):
        raise InputError(f"{describe_code(owner)} has `{name}{inspect.signature(method)}`, but needs {expected}")


def suggest_renaming(owner: type[Any], name: str, likeness: float = 0.5) -> str:
    functions = {key.lower(): key for key, value in vars(owner).items() if inspect.isfunction(value) and key[0] != "_"}
    near = difflib.get_close_matches(name, functions, n=1, cutoff=likeness)
    return f"; is `{functions[near[0]]}` misnamed?" if near else ""


def _takes(function: Any, count: int) -> bool:
    try:
        with suppress(ValueError):  # Some compiled functions have no signature.
            inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    return True
