"""Taking a trainer's steps by replaying a record of one of them, which on a GPU is a CUDA graph.

A step at which the method changes, or creates state, is taken as it is written. At any other step that has no
record yet, the step is rehearsed, undone, recorded, undone and replayed, and the replay must match the rehearsal.
So which steps are replayed does not depend on where a trial was resumed.
"""

import random
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from shiftsweep.core.engine.replay.compiling import compile_trace
from shiftsweep.core.engine.replay.graphs import Replayer, Work, make_replayer
from shiftsweep.core.engine.replay.recorder import Recorder, address
from shiftsweep.core.engine.replay.streams import TrialStream
from shiftsweep.core.engine.replay.trace import Trace
from shiftsweep.core.seeding import derive_seed
from shiftsweep.core.step_inputs import NotStaticError, StepDependence
from shiftsweep.core.training.snapshot import Snapshot, live_tensors
from shiftsweep.core.training.training_log import Entries
from shiftsweep.core.training.training_loop import TrainingLoop
from shiftsweep.errors import is_out_of_memory, one_line

# Of a step's own change to the state. Compiled sums run in another order, and a penalty is a small difference of them.
_TOLERANCE, _COMPILED_TOLERANCE = 1e-3, 0.1
# Between two changes of the timeline. A method that needs more would spend longer recording than it saves.
_MAX_PREPARATIONS = 12


@dataclass(frozen=True)
class _Record:
    """`moved` pairs each tensor of the state that the step replaces with the one that takes its place.

    The trace's results are the new one of each pair, the loss, and the tensors of `logged`.
    """

    step: int
    trace: Trace
    dependence: StepDependence
    moved: list[tuple[Tensor, Tensor]]
    logged: Entries

    def carrying_state(self, run: Work) -> Work:
        """The state goes on living in the tensors that the recorded step left there."""
        moved = self.moved

        def work() -> list[Tensor]:
            for (old, _), value in zip(moved, [new.clone() for _, new in moved], strict=True):
                old.copy_(value)
            results = run()
            for (_, new), value in zip(moved, results, strict=False):
                new.copy_(value)
            return results[len(moved) :]

        return work


class ReplayedSteps:
    """`isolated` gives the context of the step with that number. `notes` say why steps run slower than they could."""

    def __init__(
        self, trainer: TrainingLoop, isolated: Callable[[int], AbstractContextManager[None]], compiles: bool
    ) -> None:
        self._trainer = trainer
        self._isolated = isolated
        self._compiles = compiles
        self._current: tuple[_Record, Replayer] | None = None
        self._addresses: list[object] = []
        self._preparations = 0
        self.has_given_up = False
        self.replayed_steps = 0
        self.notes: list[str] = []

    def take_step(self, can_wait_for_memory: bool = False) -> Tensor:
        """With `can_wait_for_memory`, a lack of it is raised, and is no reason to give up replaying."""
        step = self._trainer.steps_done
        if self._trainer.timeline.at(step):
            self.forget()
            self._preparations = 0
        elif self._current and all(guard(step - self._current[0].step) for guard in self._current[0].dependence.guards):
            self.replayed_steps += 1
            return self._replay(*self._current)
        elif not self.has_given_up:
            self.forget()
            return self._prepare(can_wait_for_memory)
        return self._take_as_written()

    def forget(self) -> None:
        if self._current:
            self._current[1].close()
        self._current = None

    def check_buffers(self) -> None:
        """Call it after other code has used the model. A record cannot follow a tensor that has been replaced."""
        if self._current and self._addresses != self._live_addresses():
            self.forget()

    def _live_addresses(self) -> list[object]:
        return [address(tensor) for tensor in live_tensors(self._trainer).values()]

    def _take_as_written(self) -> Tensor:
        with self._isolated(self._trainer.steps_done):
            return self._trainer.take_step()

    def _replay(self, record: _Record, replayer: Replayer) -> Tensor:
        trainer, step = self._trainer, self._trainer.steps_done
        for refill in record.dependence.refills.values():
            refill(step - record.step)
        if trainer.device.type == "cuda":  # A graph has its settings built in, and they cost more than its launch.
            loss, *logged = replayer(derive_seed(trainer.seed, "step", step))
        else:
            with self._isolated(step):
                loss, *logged = replayer(derive_seed(trainer.seed, "step", step))
        if trainer.log.is_due(step):
            trainer.log.keep(step, record.logged.with_tensors(logged))
        trainer.move_to(step + 1)
        return loss.clone()

    def _prepare(self, can_wait_for_memory: bool) -> Tensor:
        before = Snapshot(self._trainer)
        loss = self._take_as_written().clone()
        after = Snapshot(self._trainer)
        self._preparations += 1
        changed = before.changed_in_python(after)
        if self._preparations > _MAX_PREPARATIONS:
            self._give_up(f"{changed or 'what it does'} keeps changing in Python, and not only in tensors")
        if changed or self.has_given_up:
            return loss
        record = None
        try:
            record = self._record(before)
            return self._start_replaying(record, before, after, loss)
        except Exception as error:
            if can_wait_for_memory and is_out_of_memory(error):
                raise
            cause = str(error) if isinstance(error, NotStaticError) else one_line(error)
        self.forget()
        after.reload(self._trainer)
        if record and self._compiles:
            self._compiles = False
            self.notes.append(f"its steps are not compiled: {cause}")
        else:
            self._give_up(cause)
        return loss

    def _start_replaying(self, record: _Record, before: Snapshot, after: Snapshot, expected_loss: Tensor) -> Tensor:
        trainer = self._trainer
        with self._isolated(record.step):
            work = record.carrying_state(
                compile_trace(record.trace, trainer.device) if self._compiles else record.trace.run
            )
            self._current = record, make_replayer(work, record.trace.is_random, trainer.device, TrialStream.current())
        before.rewind(trainer)
        loss = self._replay(*self._current)
        tolerance = _COMPILED_TOLERANCE if self._compiles else _TOLERANCE
        part = before.mismatch(after, trainer, tolerance)
        if part or not torch.isclose(loss, expected_loss, rtol=tolerance, atol=1e-7, equal_nan=True).all():
            raise NotStaticError(f"a replayed step differs from the step itself in {part or 'the loss'}")
        self._addresses = self._live_addresses()
        self.replayed_steps += 1
        return loss

    def _record(self, before: Snapshot) -> _Record:
        before.rewind(self._trainer)
        trainer, step = self._trainer, self._trainer.steps_done
        recorder, dependence, old = Recorder(trainer.device), StepDependence(), live_tensors(trainer)
        with self._isolated(step):
            draws, trainer.step_inputs.dependence = _python_draws(), dependence
            try:
                with recorder.recording():
                    loss = trainer.take_step()
            finally:
                trainer.step_inputs.dependence = None
                logged, trainer.log.entries = trainer.log.entries or Entries(), None
            if _python_draws() != draws:
                raise NotStaticError("it draws random numbers from Python or NumPy, and not from torch")
        if changed := before.changed_in_python(Snapshot(trainer)):
            raise NotStaticError(f"{changed} changes in Python, and not only in tensors")
        pairs = ((old[path], new) for path, new in live_tensors(trainer).items())
        moved = [(first, second) for first, second in pairs if address(first) != address(second)]
        trace = recorder.trace([*(new for _, new in moved), loss, *logged.all_tensors()])
        return _Record(step, trace, dependence, moved, replace(logged, gradients=()))

    def _give_up(self, cause: str) -> None:
        self.has_given_up = True
        self.notes.append(f"its steps are not replayed, which is slower on a GPU: {cause}")


def _python_draws() -> object:
    _, key, *position = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), position
