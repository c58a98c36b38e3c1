"""Taking a trainer's steps by replaying a record of one of them, which on a GPU is a CUDA graph.

A step at which the method changes, or creates state, is taken as it is written. At any other step that has no
record yet, the step is rehearsed, undone, recorded, undone and replayed, and the replay must match the rehearsal.
So which steps are replayed does not depend on where a trial was resumed.

Only a step that changes nothing in Python is recorded, so running it more than once does no harm. The record is dropped
when other code changes what the step can reach. Later comparisons are tried on the side, and leave the state as it was.
If one fails, the steps since the one before it are taken again as they are written.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from shiftsweep.core.datasets import Environment
from shiftsweep.core.engine.replay.compiling import compile_trace
from shiftsweep.core.engine.replay.graphs import Replayer, Work, make_replayer
from shiftsweep.core.engine.replay.python_state import PythonState, Reach, global_draws
from shiftsweep.core.engine.replay.recorder import Recorder, address
from shiftsweep.core.engine.replay.streams import TrialStream
from shiftsweep.core.engine.replay.trace import Trace
from shiftsweep.core.seeding import derive_seed
from shiftsweep.core.sparsity.mask_search import MaskSearch
from shiftsweep.core.step_inputs import NotStaticError, StepDependence, StepInputs
from shiftsweep.core.training.algorithm import Algorithm
from shiftsweep.core.training.snapshot import Path, Snapshot, lasting_tensors, live_tensors, move_into
from shiftsweep.core.training.timeline import Timeline
from shiftsweep.core.training.training_log import Entries, TrainingLog
from shiftsweep.core.training.training_loop import TrainingLoop
from shiftsweep.errors import is_out_of_memory, one_line

# Of a step's own change to the state. Compiled sums run in another order, and a penalty is a small difference of them.
_TOLERANCE, _COMPILED_TOLERANCE = 1e-3, 0.1
# Between two changes of the timeline. A method that needs more would spend longer recording than it saves.
_MAX_PREPARATIONS = 12
# A record that has served this long starts that count anew.
_STEPS_THAT_REPAY = 20
# What changes in these is in a `Snapshot`, or follows from the step's number.
_CLOSED = (TrainingLoop, TrainingLog, StepInputs, MaskSearch, Timeline, Environment)
_IDLE = {
    nn.Module: ("__init__",),
    Algorithm: (
        *("__init__", "__post_init__", "setup", "timeline", "on_change", "prepare_data", "build_model"),
        *("evaluated_weights", "evaluation_metrics", "constant_metrics"),
    ),
}


@dataclass(frozen=True)
class _Record:
    """`moved` pairs each tensor of the state that the step replaces with the one that takes its place.

    The trace's results are the new one of each pair, the loss, and the tensors of `logged`. `python` is what the
    step found in Python and left as it was, and `homes` are the tensors in which the state lives.
    """

    step: int
    trace: Trace
    dependence: StepDependence
    moved: list[tuple[Tensor, Tensor]]
    logged: Entries
    python: PythonState
    homes: dict[Path, Tensor]

    def holds_at(self, step: int) -> bool:
        return all(guard(step - self.step) for guard in self.dependence.guards)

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
        self,
        trainer: TrainingLoop,
        algorithm: Algorithm,
        isolated: Callable[[int], AbstractContextManager[None]],
        compiles: bool,
    ) -> None:
        self._trainer = trainer
        self._algorithm = algorithm
        self._isolated = isolated
        self._compiles = compiles
        self._current: tuple[_Record, Replayer] | None = None
        # The state before the replayed steps that no comparison has followed yet.
        self._checked: Snapshot | None = None
        self._preparations = 0
        self.has_given_up = False
        self.replayed_steps = 0
        self.notes: list[str] = []

    @property
    def replays_users_code(self) -> bool:
        return self._current is not None and self._current[0].python.has_users_code

    def take_step(self, can_wait_for_memory: bool = False) -> Tensor:
        """With `can_wait_for_memory`, a lack of it is raised, and is no reason to give up replaying."""
        step = self._trainer.steps_done
        has_change = bool(self._trainer.timeline.at(step))
        if self._current and not has_change and self._current[0].holds_at(step):
            self._checked = self._checked or Snapshot(self._trainer)
            self.replayed_steps += 1
            if step - self._current[0].step == _STEPS_THAT_REPAY:
                self._preparations = 0
            return self._replay(*self._current)
        self.settle()
        self.forget()
        if has_change:
            self._preparations = 0
        elif not self.has_given_up:
            return self._prepare(can_wait_for_memory)
        return self._take_as_written()

    def forget(self) -> None:
        if self._current:
            self._current[1].close()
        self._current = self._checked = None

    def notice_changes(self) -> None:
        """Call it after other code has run. A record cannot follow a Python value, or a tensor that was replaced."""
        if self._current and (self._is_displaced() or self._current[0].python.changed(self._python_state())):
            self.forget()

    def settle(self) -> None:
        """Call it before the results of replayed steps are used."""
        if self._checked:
            self.compare()

    def compare(self) -> bool:
        """Try the last step once more, replayed and as it is written. True if steps had to be taken again for that."""
        self.notice_changes()
        if not self._current:
            return False
        trainer, steps_done = self._trainer, self._trainer.steps_done
        rows, python = dict(trainer.log.rows()), self._python_state()
        trainer.move_to(steps_done - 1)
        now = Snapshot(trainer)
        checked, self._checked = self._checked, None
        try:
            self._try_both_ways(*self._current, now)
        except Exception as error:
            self._fall_back(error, was_compiled=self._compiles)
        else:
            trainer.log.load(rows)
            trainer.move_to(steps_done)
            return False
        python.restore()
        (checked or now).reload(trainer)
        trainer.log.load(rows)
        if not checked:
            trainer.move_to(steps_done)
        self.replayed_steps -= steps_done - trainer.steps_done
        while trainer.steps_done < steps_done:
            self._take_as_written()
        return checked is not None

    def _try_both_ways(self, record: _Record, replayer: Replayer, now: Snapshot) -> None:
        trainer = self._trainer
        replayed_loss = self._replay(record, replayer)
        replayed = Snapshot(trainer)
        now.rewind(trainer)
        loss = self._take_as_written()
        if changed := record.python.changed(self._python_state()):
            raise NotStaticError(f"{changed} changes in Python, and not only in tensors")
        self._require_same(now, replayed, replayed_loss, loss)
        move_into(trainer, record.homes)
        now.rewind(trainer)
        if self._is_displaced():
            self.forget()

    def _is_displaced(self) -> bool:
        homes, live = self._current[0].homes if self._current else {}, live_tensors(self._trainer)
        return any(path not in live or address(live[path]) != address(home) for path, home in homes.items())

    def _python_state(self) -> PythonState:
        trainer = self._trainer
        public = {name: value for name, value in vars(trainer).items() if not name.startswith("_") and name != "head"}
        # A graph has the value of a number on the CPU built in.
        live = {path: item for path, item in live_tensors(trainer).items() if item.device.type == trainer.device.type}
        tensors = {address(tensor): path for path, tensor in live.items()}
        return PythonState(Reach(public | {"the method": self._algorithm}, _CLOSED, _IDLE, tensors, trainer.model))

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
        before, python_before = Snapshot(self._trainer), self._python_state()
        loss = self._take_as_written().clone()
        after, python = Snapshot(self._trainer), self._python_state()
        self._preparations += 1
        changed = before.changed_in_python(after) or python_before.changed(python)
        if python.obstacle:
            self._give_up(python.obstacle)
        elif self._preparations > _MAX_PREPARATIONS:
            self._give_up(f"{changed or 'what it does'} keeps changing in Python, and not only in tensors")
        if changed or self.has_given_up:
            return loss
        record = None
        try:
            record = self._record(before, python)
            return self._start_replaying(record, before, after, loss)
        except Exception as error:
            if can_wait_for_memory and is_out_of_memory(error):
                raise
            self._fall_back(error, was_compiled=record is not None and self._compiles)
        python.restore()
        after.reload(self._trainer)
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
        self._require_same(before, after, expected_loss, loss)
        self.replayed_steps += 1
        return loss

    def _require_same(self, before: Snapshot, other: Snapshot, other_loss: Tensor, loss: Tensor) -> None:
        tolerance = _COMPILED_TOLERANCE if self._compiles else _TOLERANCE
        part = before.mismatch(other, self._trainer, tolerance)
        if part or not torch.isclose(loss, other_loss, rtol=tolerance, atol=1e-7, equal_nan=True).all():
            raise NotStaticError(f"a replayed step differs from the step itself in {part or 'the loss'}")

    def _record(self, before: Snapshot, python: PythonState) -> _Record:
        before.rewind(self._trainer)
        trainer, step = self._trainer, self._trainer.steps_done
        recorder, dependence, old = Recorder(trainer.device), StepDependence(), lasting_tensors(trainer)
        with self._isolated(step):
            draws, trainer.step_inputs.dependence = global_draws(), dependence
            try:
                with recorder.recording():
                    loss = trainer.take_step()
            finally:
                trainer.step_inputs.dependence = None
                logged, trainer.log.entries = trainer.log.entries or Entries(), None
            if global_draws() != draws:
                raise NotStaticError("it draws random numbers from Python or NumPy, and not from torch")
        if changed := before.changed_in_python(Snapshot(trainer)) or python.changed(self._python_state()):
            raise NotStaticError(f"{changed} changes in Python, and not only in tensors")
        homes = lasting_tensors(trainer)
        pairs = ((old[path], new) for path, new in homes.items())
        moved = [(first, second) for first, second in pairs if address(first) != address(second)]
        trace = recorder.trace([*(new for _, new in moved), loss, *logged.all_tensors()])
        return _Record(step, trace, dependence, moved, replace(logged, gradients=()), python, homes)

    def _fall_back(self, error: Exception, was_compiled: bool) -> None:
        self.forget()
        cause = str(error) if isinstance(error, NotStaticError) else one_line(error)
        if was_compiled:
            self._compiles = False
            self.notes.append(f"its steps are not compiled: {cause}")
        else:
            self._give_up(cause)

    def _give_up(self, cause: str) -> None:
        self.has_given_up = True
        self.notes.append(f"its steps are not replayed, which is slower on a GPU: {cause}")
