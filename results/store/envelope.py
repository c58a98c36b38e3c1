"""What every stored record begins with: `{"checksum": "1a2b3c4d", "format_version": 2, ...`.

The checksum is the CRC-32 of all the bytes after it. It covers the version, so a flipped bit there is damage and not a
newer format. Every later format must begin in the same way, or this release could not tell the two apart.
"""

import json
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

from shiftsweep.errors import InputError
from shiftsweep.results.migrations.folders import FORMAT_VERSION, Json, Kind, migrate, version_without_checksum

Parsed = TypeVar("Parsed")

_HEAD = b'{"checksum": "%08x",'
_HEAD_SIZE = len(_HEAD % 0)


class DamagedError(ValueError):
    """The bytes are not those that were written."""


def seal(record: Json, indent: int | None = None) -> bytes:
    body = json.dumps({"format_version": FORMAT_VERSION} | record, indent=indent).encode().removeprefix(b"{")
    return _HEAD % zlib.crc32(body) + body


def unseal(content: bytes, kind: Kind, parse: Callable[[Json], Parsed], place: object) -> Parsed:
    """`parse` is given the record in today's format. One that is intact and cannot be read is an `InputError`."""
    record, version, is_vouched_for = _open(content, place)
    try:
        return parse(migrate(kind, record, version))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        if is_vouched_for:
            raise InputError(f"{place}: holds what this shiftsweep does not know ({error}); upgrade it") from error
        raise DamagedError(error) from error


def version_of(content: bytes, place: object) -> int:
    return _open(content, place)[1]


def is_current(content: bytes) -> bool:
    """Whether it claims today's format. It may yet be damaged."""
    return content[_HEAD_SIZE:].lstrip().startswith(b'"format_version": %d,' % FORMAT_VERSION)


def _open(content: bytes, place: object) -> tuple[Any, int, bool]:
    """The record, its format, and whether a checksum vouches for it."""
    if content[:_HEAD_SIZE] != _HEAD % zlib.crc32(content[_HEAD_SIZE:]):
        try:
            record = json.loads(content)
            return record, version_without_checksum(record), False
        except (ValueError, RecursionError) as error:
            raise DamagedError(error) from error
    record = json.loads(content)
    del record["checksum"]
    if (version := record.pop("format_version")) > FORMAT_VERSION:
        raise InputError(
            f"{place}: written in format {version}, but this shiftsweep reads up to format {FORMAT_VERSION}; upgrade it"
        )
    return record, version, True
