"""Streams: queues of work on one device that run side by side. On a GPU each is a CUDA stream."""

import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import torch

# CUDA has eight hardware queues unless it is told otherwise.
MAX_STREAMS = 8

_current: ContextVar["TrialStream | None"] = ContextVar("stream", default=None)
# Torch hands out the same 32 streams in turn, so those in use must be tracked. Two graphs must never share one:
# they would share cuBLAS's workspace, which destroying either of them frees.
_taken: set[torch.cuda.Stream] = set()
_free: list[torch.cuda.Stream] = []
_TORCH_STREAMS = 32


class TrialStream:
    def __init__(self, device: torch.device) -> None:
        self.stream = _take_stream(device) if device.type == "cuda" else None
        self._events: list[torch.cuda.Event] = []
        self._host_seconds = 0.0
        if self.stream is not None:
            weakref.finalize(self, _free.append, self.stream)

    @staticmethod
    def current() -> "TrialStream | None":
        return _current.get()

    @property
    def is_busy(self) -> bool:
        return self.stream is not None and not self.stream.query()

    def wait(self) -> None:
        if self.stream is not None:
            self.stream.synchronize()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The block's work is queued in this stream."""
        token, started = _current.set(self), time.perf_counter()
        try:
            with torch.cuda.stream(self.stream) if self.stream is not None else nullcontext():
                self._events = self._mark()
                yield
                self._events += self._mark()
        finally:
            self._host_seconds = time.perf_counter() - started
            _current.reset(token)

    def turn_seconds(self) -> tuple[float, float]:
        """Of the last turn, once the stream is idle: until the block ended, and until its work was done."""
        if len(self._events) < 2:
            return self._host_seconds, self._host_seconds
        return self._host_seconds, max(self._host_seconds, self._events[0].elapsed_time(self._events[1]) / 1000)

    def _mark(self) -> list[torch.cuda.Event]:
        return [] if self.stream is None else [self.stream.record_event(torch.cuda.Event(enable_timing=True))]


def _take_stream(device: torch.device) -> torch.cuda.Stream:
    index = torch.cuda.current_device() if device.index is None else device.index
    for stream in _free:
        if stream.device_index == index:
            _free.remove(stream)
            return stream
    for _ in range(_TORCH_STREAMS):
        if (stream := torch.cuda.Stream(index)) not in _taken:
            _taken.add(stream)
            return stream
    raise RuntimeError(f"all {_TORCH_STREAMS} CUDA streams are in use")
