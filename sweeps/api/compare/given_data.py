"""The data and the options that `compare` and `shift` are given."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shiftsweep.errors import InputError, SettingError


def as_paths(data: Any) -> tuple[Any, bool]:
    """A list of paths and True, or else the objects as they came and False."""
    paths = [data] if isinstance(data, str | os.PathLike) else list(data) if isinstance(data, Iterator) else data
    return paths, isinstance(paths, list | tuple) and all(isinstance(path, str | os.PathLike) for path in paths)


def is_listing(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


def as_settings(options: dict[str, Any]) -> dict[str, Any]:
    return {key: list(value) if is_listing(value) else value for key, value in options.items() if value is not None}


@contextmanager
def flag_context() -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise InputError(f"--{error.key.replace('_', '-')} {error.cause}") from error
