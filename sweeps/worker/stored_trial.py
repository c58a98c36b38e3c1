"""A trial that keeps its checkpoints and its result in the store, and picks up where it was cut off."""

import math
import time
import traceback
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch

from shiftsweep.core import DivergedError, Trial
from shiftsweep.core.serialization import DamagedCheckpointError
from shiftsweep.errors import InputError, SweepError, find_device_fault, is_out_of_memory, one_line
from shiftsweep.results.analysis.search.objective import should_prune
from shiftsweep.results.analysis.selection import Rule
from shiftsweep.results.store.curves import NO_CURVES, Curves
from shiftsweep.results.store.files import write_atomically
from shiftsweep.results.store.records import FAILURES, Status, TrialRecord
from shiftsweep.results.store.remote.outages import riding_out_outages
from shiftsweep.results.store.store import Checkpoint, Store, record_as_json
from shiftsweep.sweeps.plan.measures import find_rule
from shiftsweep.sweeps.plan.methods import find_method
from shiftsweep.sweeps.plan.user_code import check_unchanged
from shiftsweep.sweeps.schedule.diagnosis import describe_timeout
from shiftsweep.sweeps.schedule.listeners.listener import Throttle
from shiftsweep.sweeps.worker.assignment import Assignment, TrialReport
from shiftsweep.sweeps.worker.building import build_trial
from shiftsweep.sweeps.worker.selected_step import SelectedCheckpoint
from shiftsweep.sweeps.worker.shared_cache import backbone_digests, fetch_shared
from shiftsweep.sweeps.worker.watchdog import Watchdog, describe_exit

# The older one is the fallback if the newer turns out to be damaged.
_CHECKPOINTS_WHILE_RUNNING = 2


class StoredTrial:
    def __init__(
        self,
        assignment: Assignment,
        device: str,
        data_cache: Path | None = None,
        replay: bool | None = None,
        log_folder: Path | None = None,
    ) -> None:
        """`replay` is that of `Trial`. `log_folder` is for its `Watchdog`."""
        self._watchdog = Watchdog(log_folder, assignment.watchdog)
        self._replay = replay
        self._selected: SelectedCheckpoint | None = None
        self._assignment = assignment
        self._plan = assignment.plan
        self._device = device
        self._data_cache = data_cache
        self._store = Store(assignment.run_folder)
        self._shared_checkpoints = {
            item.step: self._store.shared_checkpoint_path(item.name) for item in assignment.shared_checkpoints
        }
        self._live_rows = Throttle()
        self._trial: Trial | None = None
        self._rule: Rule | None = None
        self._unread: list[str] = []
        self._seconds = 0.0
        self._setup_seconds: float | None = None
        self._resumed_from = 0
        self._forked_at = 0
        self._saved_at_step = 0
        self._saved_at_time = time.monotonic()
        self.warnings: list[str] = []
        self.record: TrialRecord | None = None
        # The deepest step whose shared checkpoint other trials can now fork from.
        self.shared_step = 0

    @property
    def ended(self) -> bool:
        return self.record is not None

    @property
    def progress(self) -> float:
        steps_to_take = max(1, (self._plan.pauses_at or self._plan.training.steps) - self._forked_at)
        return (self._trial.steps_done - self._forked_at) / steps_to_take if self._trial else 0.0

    @property
    def steps_done(self) -> int:
        return self._trial.steps_done if self._trial else 0

    @riding_out_outages()
    def work(self, seconds: float, most_steps: int | None = None, has_neighbours: bool = False) -> None:
        """Train for about `seconds`, or to the end. A store that cannot be written raises.

        With `most_steps`, it also returns where it would wait for the steps that it has queued on a GPU.
        With `has_neighbours`, it raises a fault that another trial on the device may have caused.
        A fault that leaves the GPU useless is always raised, so that the worker is retired.
        """
        if self._trial is None and not self.ended:
            self._look_at_store()
        if self.ended:
            return
        try:
            trial = self._trial or self._start()
            trial.can_wait_for_memory = has_neighbours
            status = self._train(trial, seconds, most_steps)
        except SweepError:
            raise
        except DivergedError as error:
            self._end("diverged", error=str(error))
        except SystemExit as error:
            self._end("failed", error=describe_exit(error), trace=traceback.format_exc())
        except Exception as error:
            fault = find_device_fault(error)
            if not (has_neighbours and (fault or is_out_of_memory(error))):
                self._end("failed", error=one_line(fault or error), trace=traceback.format_exc())
            if fault:
                raise fault from fault.__cause__
            if not self.ended:
                raise
        else:
            if status == "timed_out":
                self.checkpoint()
                self._end(status, error=describe_timeout(self._assignment.watchdog.trial_seconds or 0))
            elif status:
                self._end(status)
            else:
                self._live_rows.run(lambda: self._store.write_running(self._as_record("running")))

    def add_seconds(self, seconds: float) -> None:
        """For which its queued steps ran on after `work` had returned."""
        self._seconds += seconds

    def report(self) -> TrialReport:
        """For the driver. Each warning is given once."""
        warnings, self.warnings = self.warnings, []
        record = record_as_json(self.record) if self.record else None
        return TrialReport(self.progress, self.shared_step, warnings, record)

    def checkpoint(self) -> None:
        if self._trial and not self.ended and self._trial.steps_done > self._saved_at_step:
            self._save(self._trial, keep=_CHECKPOINTS_WHILE_RUNNING)

    @property
    def _counted_seconds(self) -> float:
        """Against its time limit. In a new worker, the first step is mostly imports."""
        return self._seconds - (self._setup_seconds or 0)

    def _look_at_store(self) -> None:
        try:
            if not self._store.exists():  # On a node that joined after the preflight.
                raise SweepError(f"a worker does not see {self._store.run_folder}; use a folder that all nodes share")
            # The worker before this one may have died just after it wrote the result.
            self.record = self._store.read_record(self._plan.trial_id)
        except InputError as error:
            raise SweepError(str(error)) from error

    def _start(self) -> Trial:
        workplace = self._assignment.workplace
        data_dir = workplace.enter()
        if has_backbone := bool(backbone_digests(self._plan.config)):
            fetch_shared(self._store.run_folder)
        torch.set_num_threads(self._assignment.threads)
        is_as_on_gpu = self._device == "cuda" or self._replay is not None
        compiles = None
        if is_as_on_gpu and self._plan.training.train.get("compile") and not self._assignment.compiles_on_gpu:
            compiles = False
            self.warnings.append("`compile` is skipped: the sweep has too few steps to win back the time it takes")
        with self._watchdog.over(0, is_setting_up=True):
            trial = build_trial(
                self._plan,
                data_dir,
                self._device,
                self._data_cache,
                replay=False if is_as_on_gpu and not self._assignment.replays_on_gpu else self._replay,
                compiles=compiles,
            )
        config = self._plan.training
        self._unread = [f"method.{name}" for name in find_method("method", config.method.name).unread_fields]
        if config.mask and config.mask["keep_columns"]:
            self._unread.append("train.keep")
        is_fine_tuned = has_backbone and config.model is not None and "backbone" in config.model.settings
        is_on_table = config.data.name == "table"
        if (
            (is_as_on_gpu or is_fine_tuned or is_on_table)
            and self._assignment.retain_checkpoint
            and self._assignment.rule
        ):
            path = self._store.selected_path(self._plan.trial_id)
            self._selected = SelectedCheckpoint(find_rule(self._assignment.rule)[1], config.select_from, path)
        if (pruning := self._plan.pruning) and not self._plan.pauses_at:
            _, self._rule, code = find_rule(pruning["rule"])
            if code:
                check_unchanged(code.name, pruning["rule_code"])
        earlier = self._store.checkpoints(self._plan.trial_id)
        shared = [Checkpoint(step, path, 0.0) for step, path in self._shared_checkpoints.items() if path.exists()]
        if self._plan.continues:
            shared += [saved._replace(seconds=0.0) for saved in self._store.checkpoints(self._plan.continues[0])]
        damaged = []
        for saved in sorted(earlier + shared, key=lambda saved: -saved.step):
            try:
                trial.restore(saved.path.read_bytes())
            except (DamagedCheckpointError, FileNotFoundError):
                damaged.append(saved.path)
                saved.path.unlink(missing_ok=True)
            except InputError as error:
                raise InputError(f"{saved.path}: {error}") from error
            else:
                self._seconds = earlier[0].seconds if earlier and saved in shared else saved.seconds
                self._resumed_from, self._forked_at = (saved.step, 0) if saved in earlier else (0, saved.step)
                break
        self._saved_at_step = trial.steps_done
        self.warnings += [
            f"{path} is cut short or damaged; the trial goes on from step {trial.steps_done}" for path in damaged
        ]
        self._saved_at_time = time.monotonic()
        self._trial = trial
        return trial

    def _train(self, trial: Trial, seconds: float, most_steps: int | None) -> Status | None:
        """The store is written outside the watch, since waiting for it is not the trial's fault."""
        deadline, first_step = time.monotonic() + seconds, trial.steps_done
        while True:
            with (
                self._watchdog.over(self._counted_seconds, is_setting_up=self._setup_seconds is None),
                trial.in_a_row(),
            ):
                reason = self._compute(trial, deadline, first_step, most_steps)
            if reason == "share":
                if not (path := self._shared_checkpoints.pop(trial.steps_done)).exists():
                    write_atomically(path, trial.save())
                self.shared_step = trial.steps_done
            elif reason != "pause":
                return reason
            if self._is_checkpoint_due(trial):
                self.checkpoint()

    def _compute(
        self, trial: Trial, deadline: float, first_step: int, most_steps: int | None
    ) -> Status | Literal["share", "pause"] | None:
        limit = self._assignment.watchdog.trial_seconds or math.inf
        while True:
            started, queued = time.monotonic(), trial.steps_done - first_step
            would_wait = trial.evaluation_due or trial.steps_done in self._shared_checkpoints
            if most_steps and queued and (would_wait or queued == most_steps):
                return None
            if trial.evaluation_due:
                trial.evaluate()
                if self._selected:
                    self._selected.consider(trial)
            elif trial.steps_done in self._shared_checkpoints:
                return "share"
            elif trial.finished:
                return "done"
            elif self._is_hopeless(trial):
                return "pruned"
            elif self._counted_seconds >= limit:
                return "timed_out"
            elif started >= deadline:
                return None
            else:
                trial.step()
                while trial.replay and trial.replay.notes:
                    self.warnings.append(f"{self._plan.label}: {trial.replay.notes.pop(0)}")
            now = time.monotonic()
            self._seconds += now - started
            if self._setup_seconds is None and trial.steps_done > first_step:
                self._setup_seconds = now - started
                return "pause"
            if self._is_checkpoint_due(trial):
                return "pause"

    def _is_checkpoint_due(self, trial: Trial) -> bool:
        is_old = time.monotonic() - self._saved_at_time >= self._assignment.checkpoint_seconds
        return is_old and trial.steps_done > self._saved_at_step

    def _is_hopeless(self, trial: Trial) -> bool:
        pruning = self._plan.pruning
        if trial.steps_done == self._plan.pauses_at:
            return True
        if pruning is None or self._rule is None or trial.steps_done not in trial.history:
            return False
        return should_prune(self._rule, pruning, Curves.from_history(trial.history), self._plan.config.select_from)

    def _as_record(self, status: Status) -> TrialRecord:
        trial, log = self._trial, NO_CURVES
        # After a fault of its GPU, the newest rows cannot be read. A sound trial must not be stored without them.
        with suppress(RuntimeError) if status == "failed" else nullcontext():
            log = Curves.from_history(trial.log if trial else {})
        return TrialRecord(
            self._plan,
            status,
            Curves.from_history(trial.history if trial else {}),
            self._seconds,
            resumed_from=self._resumed_from,
            device=torch.cuda.get_device_name() if self._device == "cuda" else self._device,
            forked_at=self._forked_at,
            log=log,
            timeline=[(change.step, change.name) for change in trial.timeline.changes] if trial else [],
            last_output=self._watchdog.output() or None,
            seeks_invariance=bool(trial and trial.seeks_invariance),
            unused_settings=self._unread + [f"train.{name}" for name in (trial.unused_settings if trial else ())],
        )

    def _end(self, status: Status, error: str | None = None, trace: str | None = None) -> None:
        trial = self._trial
        trace = self._watchdog.with_output(trace) if status in FAILURES else trace
        record = replace(self._as_record(status), error=error, traceback=trace)
        self._watchdog.close()
        self._store.write_record(record)
        if self._live_rows.has_run:
            self._store.forget_running(self._plan.trial_id)
        self.record = record
        self._trial = None
        if trial and status in ("done", "pruned") and (self._assignment.retain_checkpoint or self._plan.pauses_at):
            self._save(trial, keep=1)
        elif status not in FAILURES:  # A failed trial is tried again from its checkpoint.
            self._store.trim_checkpoints(self._plan.trial_id, keep=0)
        self._selected = None

    def _save(self, trial: Trial, keep: int) -> None:
        if self._selected:
            self._selected.write()
        self._store.write_checkpoint(self._plan.trial_id, trial.steps_done, self._seconds, trial.save())
        self._store.trim_checkpoints(self._plan.trial_id, keep)
        self._saved_at_step, self._saved_at_time = trial.steps_done, time.monotonic()
