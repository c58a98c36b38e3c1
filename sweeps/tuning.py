"""Running an agenda through Ray Tune.

Each run gets a fresh Tuner whose searcher reads the agenda. Tune's own experiment state is scratch:
restoring it reruns finished trials or corrupts the study.
"""

import logging
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from ray import tune
from ray.tune.search import Searcher

from shiftsweep.errors import SweepError
from shiftsweep.results.curves import Curves
from shiftsweep.results.records import TrialPlan, TrialRecord
from shiftsweep.results.store import Store
from shiftsweep.sweeps.agenda import Agenda
from shiftsweep.sweeps.interrupts import StopRequest
from shiftsweep.sweeps.placement import Placement
from shiftsweep.sweeps.planning import Sweep
from shiftsweep.sweeps.progress import Progress
from shiftsweep.sweeps.stored_trial import Assignment
from shiftsweep.sweeps.trainable import SweepTrainable

WORKER_RETRIES = 3

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class Dispatcher:
    """Hands the agenda's trials to Tune, and their results back to the agenda."""

    def __init__(self, sweep: Sweep, store: Store, agenda: Agenda, progress: Progress, stop: StopRequest) -> None:
        self._sweep = sweep
        self._store = store
        self._agenda = agenda
        self._progress = progress
        self._stop = stop
        self._running: dict[str, TrialPlan] = {}
        # For each running trial: the share done at its first report, and at its latest.
        self._shares: dict[str, tuple[float, float]] = {}
        self._cost_done = 0.0
        self.error: SweepError | None = None

    @property
    def stopping(self) -> bool:
        return self.error is not None or self._stop.signal_number is not None

    def suggest(self, tune_id: str) -> dict[str, Any] | str | None:
        with self._holding_errors():
            if not self.stopping and (plan := self._agenda.take()):
                self._store.write_trial_plan(plan)
                self._store.forget_record(plan.trial_id)  # That of an earlier failure.
                self._running[tune_id] = plan
                return {"assignment": self._assignment(plan)}
        return Searcher.FINISHED if self.stopping or not self._running else None

    def report(self, tune_id: str, result: dict[str, Any]) -> None:
        for warning in result.get("warnings", ()):
            self._progress.warn(warning)
        if result.get("storage_error"):
            self.error = self.error or SweepError(result["storage_error"])
        if tune_id in self._running and not result.get("done"):
            share = result["progress"]
            self._shares[tune_id] = (self._shares.get(tune_id, (share,))[0], share)
            self.show_progress()

    def complete(self, tune_id: str, result: dict[str, Any] | None) -> None:
        self.report(tune_id, result or {"done": True})
        plan = self._running.pop(tune_id)
        first_share, _ = self._shares.pop(tune_id, (0.0, 0.0))
        record = self._store.read_record(plan.trial_id)
        if record is None and self.stopping:
            return
        with self._holding_errors():
            if record is None:
                record = TrialRecord(plan, "failed", Curves.from_history({}), error=_explain_loss(result))
                self._store.write_record(record)
            if record.status == "done":
                self._cost_done += self._agenda.cost(plan.trial_id) * (1 - first_share)
            self._agenda.finish(record)
            self.show_progress()
            self._progress.trial_ended(record, self._sweep.plan.axes)

    def show_progress(self) -> None:
        count, cost_left = self._agenda.outstanding()
        cost_done = self._cost_done
        for tune_id, (first_share, share) in self._shares.items():
            cost = self._agenda.cost(self._running[tune_id].trial_id)
            cost_done += cost * (share - first_share)
            cost_left -= cost * share
        self._progress.update(count, cost_done, cost_left)

    def _assignment(self, plan: TrialPlan) -> Assignment:
        sweep, checkpoints = self._sweep, self._sweep.spec.checkpoints
        is_reported = plan.seed in sweep.spec.seeds and plan.held_out is None
        return Assignment(
            plan=plan,
            run_folder=self._store.run_folder.absolute(),
            data_dir=sweep.data_dir,
            import_paths=sweep.import_paths,
            checkpoint_seconds=checkpoints.every_seconds,
            retain_checkpoint=checkpoints.retain == "all" or (checkpoints.retain == "reported" and is_reported),
            threads=sweep.spec.resources.cpus,
        )

    @contextmanager
    def _holding_errors(self) -> Iterator[None]:
        """An error raised through Tune would skip the running trials' last checkpoints."""
        try:
            yield
        except SweepError as error:
            self.error = self.error or error


class _AgendaSearcher(Searcher):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher

    def suggest(self, trial_id: str) -> Any:
        return self.dispatcher.suggest(trial_id)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self.dispatcher.report(trial_id, result)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        self.dispatcher.complete(trial_id, None if error else result)

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()

    def __getstate__(self) -> dict[str, Any]:
        # Tune pickles its searcher for a restore that never comes.
        return {key: value for key, value in vars(self).items() if key != "dispatcher"}


class _Stopper(tune.Stopper):
    def __init__(self, searcher: _AgendaSearcher) -> None:
        self._searcher = searcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._searcher.dispatcher.stopping


def run_tuner(dispatcher: Dispatcher, placement: Placement, is_capped: bool, scratch_root: Path) -> None:
    """`scratch_root` must be visible to all nodes."""
    searcher = _AgendaSearcher(dispatcher)
    with (
        _quiet_tune(),
        tempfile.TemporaryDirectory(prefix="tune-", dir=scratch_root, ignore_cleanup_errors=True) as scratch,
    ):
        tune.Tuner(
            tune.with_resources(SweepTrainable, {"cpu": placement.cpus, "gpu": placement.gpus}),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                # Tune lets an idle actor go unless a trial is waiting for it, and a new one takes seconds.
                max_concurrent_trials=placement.slots + (0 if is_capped else 1),
                reuse_actors=True,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=str(Path(scratch).absolute()),
                verbose=0,
                stop=_Stopper(searcher),
                failure_config=tune.FailureConfig(max_failures=WORKER_RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


def _explain_loss(result: dict[str, Any] | None) -> str:
    if result is None:
        return f"its worker died {WORKER_RETRIES + 1} times, perhaps for lack of memory"
    return "its result never reached the run folder; every node must see that folder at the same path"


@contextmanager
def _quiet_tune() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train", "ray.air")]
    levels = [logger.level for logger in loggers]
    quiet = logging.Filter("nothing")
    handlers = [handler for logger in loggers for handler in logger.handlers]
    for handler in handlers:
        handler.addFilter(quiet)
    try:
        with mock.patch.dict(os.environ, _TUNE_SETTINGS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="ray")
            yield
    finally:
        for handler in handlers:
            handler.removeFilter(quiet)
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
