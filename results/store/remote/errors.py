"""One error for whatever the clients of remote storage raise, which says whether waiting may help."""

import errno
import re
import socket
from typing import Any

from shiftsweep.errors import SweepError, scrub

# 255 is what libhdfs sets for a Java exception that it has no number for, as when the name node is away.
_PASSING_NUMBERS = {errno.EAGAIN, errno.EBUSY, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH, 255}
# Arrow gives most errors no number, so its clients' own words are all there is to go by.
_PASSING_WORDS = re.compile(
    r"""
      AWS\ Error\ (NETWORK_CONNECTION|REQUEST_TIMEOUT|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE|SERVICE_UNAVAILABLE)
    | HTTP\ status\ (5\d\d|408|429)
    | google::cloud::Status\((UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|INTERNAL|ABORTED|UNKNOWN)
    | Azure\ Error:\ \[(\w*\]\ (5\d\d|408|429)\ |LeaseAlreadyPresent)
    | Fail\ to\ get\ a\ new\ connection | Error\ while\ (sending|reading|polling) | Connection\ (was\ )?closed
    | Socket\ is\ closed | Server\ connection\ dropped | Error\ reading\ SSH\ protocol\ banner
    """,
    re.VERBOSE,
)
# The packages behind fsspec each have their own classes, such as aiohttp's ClientConnectorError.
_PASSING_CLASSES = re.compile(r"Connect|Timeout|Disconnected")
# Each storage has its own names for the parts of a signature.
_URL_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")
_MAX_LENGTH = 400


class StorageError(OSError, SweepError):
    """An `OSError` to code that also handles disks. Where nothing catches it, it ends the sweep in one line."""

    def __init__(self, action: str, cause: str, is_transient: bool = False) -> None:
        super().__init__(errno.EIO, cause)
        self.action = action
        self.is_transient = is_transient

    def __str__(self) -> str:
        return f"cannot {self.action}: {self.strerror}"

    def __reduce__(self) -> tuple[Any, ...]:
        return StorageError, (self.action, self.strerror, self.is_transient)


def as_storage_error(error: Exception, action: str) -> StorageError:
    text = " ".join(str(getattr(error, "strerror", None) or error).split()) or type(error).__name__
    # What is cut only repeats the path or the cause.
    cause = re.sub(r"^.*(AWS Error |Azure Error: |google::cloud::Status\()| error_info=.*", "", text)
    return StorageError(action, _URL_QUERY.sub("", scrub(cause))[:_MAX_LENGTH], _is_transient(error))


def _is_transient(error: BaseException) -> bool:
    status = getattr(error, "status", None) or getattr(error, "code", None)
    return bool(
        isinstance(error, ConnectionError | EOFError | TimeoutError | socket.gaierror)
        or getattr(error, "errno", None) in _PASSING_NUMBERS
        or (isinstance(status, int) and (status in (408, 429) or 500 <= status < 600))
        or _PASSING_WORDS.search(str(error))
        or _PASSING_CLASSES.search(type(error).__name__)
        or (error.__cause__ and _is_transient(error.__cause__))
    )
