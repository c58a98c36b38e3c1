"""Running the same work again and again: as a CUDA graph on a GPU, and as it is anywhere else."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

from shiftsweep.core.engine.replay.streams import TrialStream

Work = Callable[[], list[Tensor]]


class Replayer:
    """Each call overwrites the results of the last. With `is_random` it draws as if the global generator had `seed`."""

    def __init__(self, work: Work, is_random: bool = False) -> None:
        self._work = work
        self._is_random = is_random

    def __call__(self, seed: int = 0) -> list[Tensor]:
        if not self._is_random:
            return self._work()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self._work()

    def close(self) -> None:
        """Call it before another is made in the same stream."""


class GraphReplayer(Replayer):
    """Making one runs `work` once. `trial_stream` must have no graph but those that are closed with this one."""

    def __init__(self, work: Work, is_random: bool, device: torch.device, trial_stream: TrialStream) -> None:
        super().__init__(work, is_random)
        self._trial_stream = trial_stream
        self._device = device
        self._generator = torch.Generator(device)
        self._graph = torch.cuda.CUDAGraph()
        outer, stream = torch.cuda.current_stream(device), trial_stream.stream
        assert stream is not None
        stream.wait_stream(outer)
        try:
            with torch.cuda.stream(stream), _as_global_generator(self._generator, stream.device_index):
                work()  # Libraries set themselves up at their first call, which a capture does not allow.
                release_cached_memory(device)
                with _without_collecting_garbage():
                    self._results = self._capture(work, stream.device_index)
        except Exception:
            with suppress(RuntimeError):
                self._graph.reset()
            raise
        finally:
            outer.wait_stream(stream)

    def __call__(self, seed: int = 0) -> list[Tensor]:
        if self._is_random:
            self._generator.manual_seed(seed)
        self._graph.replay()
        return self._results

    def close(self) -> None:
        torch.cuda.current_stream(self._device).synchronize()
        self._graph.reset()

    def _capture(self, work: Work, index: int) -> list[Tensor]:
        pool = torch.cuda.graph_pool_handle()
        # Not `torch.cuda.graph`, which waits for every other stream. Ray's threads may go on using CUDA.
        self._graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            results = work()
        except Exception:
            with suppress(RuntimeError):
                self._end_capture(index, pool)
            raise
        self._end_capture(index, pool)
        return results

    def _end_capture(self, index: int, pool: tuple[int, int]) -> None:
        try:
            self._graph.capture_end()
        except RuntimeError:
            # torch 2.11 leaves its allocator capturing. A later one has ended that, and raises at the first call.
            with suppress(RuntimeError, AttributeError):
                torch._C._cuda_endAllocateToPool(index, pool)
                torch._C._cuda_releasePool(index, pool)
            raise


def make_replayer(
    work: Work, is_random: bool, device: torch.device, trial_stream: TrialStream | None = None
) -> Replayer:
    if device.type != "cuda":
        return Replayer(work, is_random)
    return GraphReplayer(work, is_random, device, trial_stream or TrialStream(device))


def release_cached_memory(device: torch.device) -> None:
    """That of closed graphs is not reused, and a capture cannot free it. Freeing stalls every stream, so it waits."""
    free, total = torch.cuda.mem_get_info(device)
    if free < total / 2:
        torch.cuda.empty_cache()


@contextmanager
def _as_global_generator(generator: torch.Generator, index: int) -> Iterator[None]:
    """A graph keeps the state that it was captured with. Graphs that shared one would race for its seed."""
    default = torch.cuda.default_generators[index]
    shared = default.graphsafe_get_state()
    default.graphsafe_set_state(generator)
    try:
        yield
    finally:
        default.graphsafe_set_state(shared)


@contextmanager
def _without_collecting_garbage() -> Iterator[None]:
    """Destroying a finished trial's graph would invalidate the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
