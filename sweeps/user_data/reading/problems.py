"""Gathering all that is wrong with some files, so that one message names it."""

from collections.abc import Iterator
from contextlib import contextmanager

from shiftsweep.errors import InputError

_MAX_NAMED = 30


class Problems:
    def __init__(self) -> None:
        self._found: dict[str, None] = {}

    def add(self, message: str) -> None:
        """It may be one that `check` has made of several."""
        heading, *parts = message.split("\n- ")
        self._found |= dict.fromkeys(parts or [heading])

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Go on after the block, if it fails on bad input."""
        try:
            yield
        except InputError as error:
            self.add(str(error))

    def check(self) -> None:
        found = list(self._found)
        if len(found) == 1:
            raise InputError(found[0])
        if found:
            more = [f"and {len(found) - _MAX_NAMED:,} more"] * (len(found) > _MAX_NAMED)
            raise InputError("\n- ".join([f"{len(found):,} problems:", *found[:_MAX_NAMED], *more]))
