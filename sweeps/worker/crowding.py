"""How many trials one device should run at once, from what its running trials were measured to need."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psutil
import torch

from shiftsweep.core.engine.replay.streams import MAX_STREAMS

# A full device shows as steps that take longer as trials are added. Past this, a further one gains nothing.
_FULL_STEP_SECONDS = 0.01
# A step's temporary tensors are held twice, by its graph and by the allocator's cache, and an evaluation needs more.
_MEMORY_MARGIN = 2.5
_TURNS_TO_MEASURE = 3


class Load:
    """What one trial has been seen to need, beside its neighbours."""

    def __init__(self) -> None:
        self.peak_bytes = 0
        self._held_bytes = 0
        self._step_seconds: deque[float] = deque(maxlen=_TURNS_TO_MEASURE)

    @property
    def is_measured(self) -> bool:
        return len(self._step_seconds) == _TURNS_TO_MEASURE

    @property
    def step_seconds(self) -> float:
        """The least of the last turns, as some include an evaluation or a recording."""
        return min(self._step_seconds)

    def add_turn(self, steps: int, seconds: float) -> None:
        if steps:
            self._step_seconds.append(seconds / steps)

    @contextmanager
    def measuring_memory(self, device: torch.device) -> Iterator[None]:
        if self.is_measured:
            yield
            return
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        before, _ = _used_bytes(device)
        yield
        now, peak = _used_bytes(device)
        self.peak_bytes = max(self.peak_bytes, self._held_bytes + peak - before)
        self._held_bytes += now - before


def has_room(loads: Sequence[Load], free_bytes: float, wanted: int | None = None) -> bool:
    """For one more trial. `wanted` is a number that the user asked for, which only memory then limits."""
    measured = [load for load in loads if load.is_measured]
    unmeasured = len(loads) - len(measured)
    if not loads:
        return True
    # The number at most doubles before the newcomers are measured.
    if len(loads) >= (wanted or MAX_STREAMS) or unmeasured >= len(measured):
        return False
    if free_bytes < (1 + unmeasured) * _MEMORY_MARGIN * max(load.peak_bytes for load in loads):
        return False
    # A second trial always gains, since it keeps the device busy while the first is evaluated or saved.
    return bool(wanted) or len(loads) < 2 or min(load.step_seconds for load in measured) < _FULL_STEP_SECONDS


def trials_that_fill(step_seconds_alone: float, peak_bytes: float, device: torch.device) -> int:
    """About the number that `has_room` arrives at, for a forecast."""
    by_time = max(2, math.ceil(_FULL_STEP_SECONDS / step_seconds_alone))
    return max(1, min(MAX_STREAMS, by_time, int(free_bytes(device) / (_MEMORY_MARGIN * peak_bytes))))


def free_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else int(psutil.virtual_memory().available)


def _used_bytes(device: torch.device) -> tuple[int, int]:
    """Now, and at the peak."""
    if device.type == "cuda":
        return torch.cuda.memory_allocated(device), torch.cuda.max_memory_allocated(device)
    resident = psutil.Process().memory_info().rss
    return resident, resident
