"""Gathering all that is wrong with some files, so that one message names it."""

from collections.abc import Iterator
from contextlib import contextmanager

from shiftsweep.errors import InputError
from shiftsweep.wording import first_few

_MAX_NAMED = 30


class Problems:
    def __init__(self) -> None:
        self._found: dict[str, None] = {}
        self._errors: dict[str, InputError] = {}

    def add(self, *messages: str) -> None:
        """Each may be one that `check` has made of several."""
        for message in messages:
            heading, *parts = message.split("\n- ")
            self._found |= dict.fromkeys(parts or [heading])

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Go on after the block, if it fails on bad input."""
        try:
            yield
        except InputError as error:
            self.add(str(error))
            self._errors[str(error)] = error

    def check(self) -> None:
        """A single error keeps its kind."""
        found = list(self._found)
        if len(found) == 1:
            raise self._errors.get(found[0]) or InputError(found[0])
        if found:
            raise InputError("\n- ".join([f"{len(found):,} problems:", *first_few(found, _MAX_NAMED)]))
