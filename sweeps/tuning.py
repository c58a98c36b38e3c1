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
from shiftsweep.results.records import TrialPlan
from shiftsweep.sweeps.dispatch import WORKER_RETRIES, Dispatcher
from shiftsweep.sweeps.placement import Placement
from shiftsweep.sweeps.stored_trial import Assignment
from shiftsweep.sweeps.trainable import SweepTrainable

_DIED = f"its worker died {WORKER_RETRIES + 1} times, perhaps for lack of memory"
_UNSEEN = "its result never reached the run folder; every node must see that folder at the same path"

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _AgendaSearcher(Searcher):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher
        self.running: dict[str, TrialPlan] = {}

    def suggest(self, trial_id: str) -> Any:
        if plan := self.dispatcher.start_next():
            self.running[trial_id] = plan
            return {"assignment": _assignment(self.dispatcher, plan)}
        return Searcher.FINISHED if self.dispatcher.stopping or not self.running else None

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        for warning in result.get("warnings", ()):
            self.dispatcher.progress.warn(warning)
        if result.get("storage_error"):
            self.dispatcher.abort(SweepError(result["storage_error"]))
        if "progress" in result and not result["done"]:
            self.dispatcher.advance(self.running[trial_id], result["progress"])

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        self.on_trial_result(trial_id, result or {})
        self.dispatcher.end(self.running.pop(trial_id), _DIED if error else _UNSEEN)

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()

    def __getstate__(self) -> dict[str, Any]:
        # Tune pickles its searcher for a restore that never comes.
        return {key: value for key, value in vars(self).items() if key not in ("dispatcher", "running")}


class _Stopper(tune.Stopper):
    def __init__(self, searcher: _AgendaSearcher) -> None:
        self._searcher = searcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._searcher.dispatcher.stopping


class _RetryNotice(tune.Callback):
    def __init__(self, searcher: _AgendaSearcher) -> None:
        self._searcher = searcher

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        plan = self._searcher.running[trial.trial_id]
        self._searcher.dispatcher.progress.warn(
            f"the worker of {plan.label}, seed {plan.seed} died; the trial goes on from its checkpoint"
        )


def run_tuner(dispatcher: Dispatcher, placement: Placement, scratch_root: Path) -> None:
    """`scratch_root` must be visible to all nodes."""
    searcher = _AgendaSearcher(dispatcher)
    is_capped = dispatcher.sweep.spec.resources.max_concurrent is not None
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
                callbacks=[_RetryNotice(searcher)],
                stop=_Stopper(searcher),
                failure_config=tune.FailureConfig(max_failures=WORKER_RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


def _assignment(dispatcher: Dispatcher, plan: TrialPlan) -> Assignment:
    sweep, checkpoints = dispatcher.sweep, dispatcher.sweep.spec.checkpoints
    is_reported = plan.seed in sweep.spec.seeds and plan.held_out is None
    return Assignment(
        plan=plan,
        run_folder=dispatcher.store.run_folder.absolute(),
        data_dir=sweep.data_dir,
        import_paths=sweep.import_paths,
        checkpoint_seconds=checkpoints.every_seconds,
        retain_checkpoint=checkpoints.retain == "all" or (checkpoints.retain == "reported" and is_reported),
        threads=sweep.spec.resources.cpus,
        warm_ups=dispatcher.agenda.warm_ups(plan),
    )


@contextmanager
def _quiet_tune() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train", "ray.air")]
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
