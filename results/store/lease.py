"""One driver for a folder that has no locks: on remote storage, or on a shared disk without `flock`.

Each driver writes only a marker of its own, named NUMBER-ID, and the highest number holds the lease. So a driver that
wakes after another has taken over cannot disturb it, however late its last write arrives.
"""

import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shiftsweep.errors import SweepError
from shiftsweep.results.store.files import write_atomically
from shiftsweep.results.store.places import PathOrUri
from shiftsweep.results.store.remote.outages import trying_once

BEAT_SECONDS = 3.0
_BEATS_UNTIL_DEAD = 5
# A marker outlives its driver, so that the numbers only ever rise.
_RELEASED = b"released"


class TakenError(Exception):
    """Another driver is alive."""


@contextmanager
def lease(folder: PathOrUri, lost: threading.Event) -> Iterator[None]:
    """`folder` holds the markers. `lost` is set if another driver takes over."""
    marker = _acquire(folder)
    stop = threading.Event()

    def beat() -> None:
        with trying_once():
            while not stop.wait(BEAT_SECONDS):
                with suppress(OSError, SweepError):  # After an outage, the lease is still ours unless it was taken.
                    if any(_number(other) > _number(marker) for other in _markers(folder)):
                        lost.set()
                        return
                    _renew(marker)

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        stop.set()
        heart.join()
        with trying_once(), suppress(OSError, SweepError):
            if lost.is_set():
                marker.unlink(missing_ok=True)
            else:
                write_atomically(marker, _RELEASED)


def _wait_out(marker: PathOrUri) -> None:
    """A marker that stays unchanged for a while is a dead driver's. No two clocks are compared."""
    first, was_missing = None, False
    for _ in range(4 * _BEATS_UNTIL_DEAD + 1):
        seen = _read(marker)
        # Where renaming takes two steps, a live marker is missing for a moment.
        if seen == _RELEASED or (seen is None and was_missing):
            return
        first, was_missing = first or seen, seen is None
        if seen and seen != first:
            raise TakenError
        time.sleep(BEAT_SECONDS / 4)


def _acquire(folder: PathOrUri) -> PathOrUri:
    while True:
        earlier = _markers(folder)
        highest = max(map(_number, earlier), default=0)
        for other in earlier:
            if _number(other) == highest:
                _wait_out(other)
        marker = folder / f"{highest + 1}-{uuid.uuid4().hex}"
        _renew(marker)
        others = [other for other in _markers(folder) if other != marker]
        if set(others) <= set(earlier):
            with suppress(OSError):
                for other in others:
                    other.unlink(missing_ok=True)
            return marker
        # Drivers that start together step back, and the first to return goes on.
        marker.unlink(missing_ok=True)
        time.sleep(random.SystemRandom().uniform(0, BEAT_SECONDS / 2))


def _markers(folder: PathOrUri) -> list[PathOrUri]:
    return [path for path in folder.glob("*-*") if path.name.partition("-")[0].isdecimal()]


def _number(marker: PathOrUri) -> int:
    return int(marker.name.partition("-")[0])


def _renew(marker: PathOrUri) -> None:
    # As long as `_RELEASED`, since a reader on S3 learns the size first and the content after.
    write_atomically(marker, uuid.uuid4().hex[: len(_RELEASED)])


def _read(marker: PathOrUri) -> bytes | None:
    try:
        return marker.read_bytes()
    except FileNotFoundError:
        return None
