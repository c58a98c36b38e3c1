"""Waiting for remote storage to come back, so that an outage costs a sweep time and nothing else."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from shiftsweep.results.store.remote.errors import StorageError

Result = TypeVar("Result")
Notify = Callable[[str], None]

PATIENCE_SECONDS: float = 600
FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 5.0


class _Outage:
    """What the threads of this process know together."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        # One for each open `riding_out_outages`.
        self.listeners: list[Notify | None] = []
        self.is_abandoned = False
        self.began: float | None = None
        self.last_failure = 0.0
        self.waiting_threads: set[int] = set()

    def note_failure(self, error: StorageError) -> None:
        """Raises once the outage has outlasted the patience."""
        with self.lock:
            now = time.monotonic()
            # After a long silence, nothing says that this is still the outage that was given up on.
            is_new = not self.waiting_threads and now - self.last_failure > PATIENCE_SECONDS
            if self.began is None or is_new:
                self.began, is_new = now, True
            self.last_failure = now
            self.waiting_threads.add(threading.get_ident())
            lasted = now - self.began
        if is_new:
            self._tell(f"the storage is unavailable, so waiting for up to {_duration(PATIENCE_SECONDS)} ({error})")
        if lasted >= PATIENCE_SECONDS:
            cause = f"still unavailable after {_duration(lasted)}: {error.strerror}"
            raise StorageError(error.action, cause, is_transient=True) from None

    def note_answer(self) -> None:
        """Reads may work while writes fail, so an outage lasts as long as any thread is waiting."""
        with self.lock:
            self.waiting_threads.discard(threading.get_ident())
            if self.began is None or self.waiting_threads:
                return
            lasted, self.began = time.monotonic() - self.began, None
        self._tell(f"the storage is back after {_duration(lasted)}")

    def _tell(self, line: str) -> None:
        if notify := next(filter(None, self.listeners[::-1]), None):
            notify(line)


_outage = _Outage()
_tries_once = ContextVar("tries_once", default=False)


@contextmanager
def riding_out_outages(notify: Notify | None = None) -> Iterator[None]:
    """While this is open, every thread retries what fails on remote storage for a passing reason.

    The innermost `notify` gets a line when an outage begins and when it ends, from any thread.
    """
    with _outage.lock:
        _outage.listeners.append(notify)
    try:
        yield
    finally:
        with _outage.lock:
            _outage.listeners.remove(notify)
            if not _outage.listeners:
                _outage.is_abandoned = False


def stop_waiting() -> None:
    """Give each operation one try until the outermost `riding_out_outages` ends. A signal handler may call this."""
    _outage.is_abandoned = bool(_outage.listeners)


@contextmanager
def trying_once() -> Iterator[None]:
    """Exempts this thread, for work that repeats itself anyway."""
    token = _tries_once.set(True)
    try:
        yield
    finally:
        _tries_once.reset(token)


def with_patience(operation: Callable[[], Result]) -> Result:
    """`operation` must be safe to repeat, even after a try that worked but whose answer was lost."""
    from tenacity import Retrying, retry_if_exception, wait_exponential

    def note_failure(tries: Any) -> None:
        _outage.note_failure(tries.outcome.exception())

    pause = wait_exponential(multiplier=FIRST_PAUSE_SECONDS, max=LONGEST_PAUSE_SECONDS)
    retrying = Retrying(
        retry=retry_if_exception(_is_waited_for),
        # So that workers do not return all at once. tenacity's own jitter would draw from a trial's random numbers.
        wait=lambda tries: pause(tries) * random.SystemRandom().uniform(0.5, 1),
        before_sleep=note_failure,
    )
    try:
        result = retrying(operation)
    except FileNotFoundError:
        _outage.note_answer()
        raise
    finally:
        _outage.waiting_threads.discard(threading.get_ident())
    _outage.note_answer()
    return result


def _is_waited_for(error: BaseException) -> bool:
    is_patient = bool(_outage.listeners) and not _outage.is_abandoned and not _tries_once.get()
    return is_patient and isinstance(error, StorageError) and error.is_transient


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"
