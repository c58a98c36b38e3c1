"""Training on Ray Tune. Tune places, steps and stops the workers, and the pool says which trials each one holds.

Each run gets a fresh Tuner. Tune's own experiment state is scratch: restoring it reruns finished trials.
"""

import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from shiftsweep.results.report.reporting import import_writers
from shiftsweep.sweeps.executors.on_ray import compat
from shiftsweep.sweeps.executors.on_ray.placement import MAX_SLOTS, Placement
from shiftsweep.sweeps.executors.on_ray.sweep_trainable import SweepTrainable
from shiftsweep.sweeps.executors.worker_pool import Worker, WorkerPool, trials_per_worker
from shiftsweep.sweeps.schedule.dispatch import Dispatcher

# For the last checkpoints. Tune then waits ten seconds more before it kills a worker.
STOP_SECONDS = 20.0
# Tune has launched the first worker after this many turns of its loop, each of a tenth of a second at most.
_TURNS_TO_LAUNCH = 5
_WORKER_VARIABLES = {"PL_DISABLE_FORK": "1", "RAY_CHDIR_TO_TRIAL_DIR": "0"}
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    **_WORKER_VARIABLES,
    # The pool keeps to the cluster's size. Tune's own limit, one, would hide the demand from the autoscaler.
    "TUNE_MAX_PENDING_TRIALS_PG": str(MAX_SLOTS),
}


class _TunedWorkers:
    """The pools' workers, each of which Tune knows as a trial with a `tune_id`.

    With GPUs, the trials that need none have a second pool. It gets the CPUs that the first leaves.
    """

    def __init__(self, dispatcher: Dispatcher, placement: Placement) -> None:
        self._dispatcher = dispatcher
        self._placement = placement
        self._first = WorkerPool(dispatcher, trials_per_worker(dispatcher.sweep.spec.resources, placement.gpus > 0))
        self._placements = {self._first: placement}
        if placement.gpus and (second := self._first.split_off_cpu_work()):
            self._placements[second] = placement.without_gpus()
        self._pools: dict[str, WorkerPool] = {}
        self._workers: dict[str, Worker] = {}
        self._actors: dict[Worker, Any] = {}
        self._orders_sent: dict[Worker, Any] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # Tune pickles its searcher, scheduler and stopper for a restore that never comes.
        return object, ()

    def add(self, tune_id: str) -> dict[str, Any] | str | None:
        """The config of a new worker, if one is needed."""
        for pool, placement in self._placements.items():
            reserved = self._placement.slots if pool.on_cpu and self._first.workers else 0
            if worker := pool.add_worker(placement.slots - reserved):
                self._workers[tune_id], self._pools[tune_id] = worker, pool
                return {
                    "resources": {"cpu": placement.cpus, "gpu": placement.gpus},
                    "trials_per_worker": pool.trials_per_worker,
                    "is_beside_gpus": pool.on_cpu,
                }
        return None if self._workers else Searcher.FINISHED

    def answer(self, tune_id: str, result: dict[str, Any]) -> bool:
        """Returns whether the worker has a new order. Ray delivers that before Tune's call for the next iteration."""
        worker, pool = self._workers[tune_id], self._pools[tune_id]
        if worker.has_started:
            ray.get(self._orders_sent[worker])  # An order that did not arrive would leave its trial waiting for ever.
        else:
            self._actors[worker] = result["actor"]
        self._placements[pool].check_device(result["report"].device)
        pool.receive(worker, result["report"])
        if self._dispatcher.stopping:
            return False
        self._orders_sent[worker] = self._actors[worker].take_order.remote(pool.next_order(worker))
        return True

    def lose(self, tune_id: str, message: str) -> None:
        self._pools.pop(tune_id).lose(self._forget(tune_id), message)

    def dismiss_spare(self) -> set[str]:
        spare = [worker for pool in self._placements for worker in pool.spare_workers()]
        tune_ids = {tune_id for tune_id, worker in self._workers.items() if worker in spare}
        for tune_id in tune_ids:
            self._pools.pop(tune_id).remove(self._forget(tune_id))
        return tune_ids

    def stop_if_over(self) -> bool:
        self._dispatcher.keep_watch(self._placement.gpus_held(len(self._first.workers)))
        if not all(pool.is_over for pool in self._placements):
            return False
        saving = [actor.checkpoint_trials.remote() for worker, actor in self._actors.items() if worker.plans]
        self._actors.clear()
        ray.wait(saving, num_returns=len(saving), timeout=STOP_SECONDS)
        return True

    def _forget(self, tune_id: str) -> Worker:
        worker = self._workers.pop(tune_id)
        self._actors.pop(worker, None)
        self._orders_sent.pop(worker, None)
        return worker


class _Searcher(Searcher):
    def __init__(self, workers: _TunedWorkers) -> None:
        super().__init__()
        self._workers = workers

    def suggest(self, trial_id: str) -> Any:
        return self._workers.add(trial_id)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Scheduler(FIFOScheduler):
    def __init__(self, workers: _TunedWorkers) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._workers = workers

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.CONTINUE if self._workers.answer(trial.trial_id, result) else self.NOOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        # The file has a line of Tune's, and then the error's text.
        self._workers.lose(trial.trial_id, Path(trial.error_file).read_text(errors="replace").partition("\n")[2])

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        for tune_id in self._workers.dismiss_spare():
            tune_controller.stop_trial(next(t for t in tune_controller.get_trials() if t.trial_id == tune_id))
        return super().choose_trial_to_run(tune_controller)


class _Stopper(tune.Stopper):
    def __init__(self, workers: _TunedWorkers) -> None:
        self._workers = workers
        self._turns = 0

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        self._turns += 1
        if self._turns == _TURNS_TO_LAUNCH:  # The first worker now needs a second or more to start.
            import_writers()
        return self._workers.stop_if_over()


def run_tuner(
    dispatcher: Dispatcher, placement: Placement, scratch_root: Path | None, runtime_env: dict[str, Any]
) -> None:
    """Tune gets a folder of the driver's alone, which is enough as it holds no checkpoint."""
    workers = _TunedWorkers(dispatcher, placement)
    with (
        _quiet_tune(),
        compat.without_dismissal_messages(),
        compat.surviving_memory_kills(),
        compat.with_tunes_workers_in(runtime_env | {"env_vars": _WORKER_VARIABLES}),
        tempfile.TemporaryDirectory(prefix="tune-", dir=scratch_root, ignore_cleanup_errors=True) as scratch,
    ):
        tune.Tuner(
            tune.with_resources(SweepTrainable, itemgetter("resources")),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(workers),
                scheduler=_Scheduler(workers),
                num_samples=-1,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=str(Path(scratch).absolute()),
                verbose=0,
                progress_reporter=tune.CLIReporter(),  # The one for notebooks would clear the cell's output.
                stop=_Stopper(workers),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


@contextmanager
def _quiet_tune() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train", "ray.air")]
    quiet = logging.Filter("nothing")
    handlers = [handler for logger in loggers for handler in logger.handlers]
    for handler in handlers:
        handler.addFilter(quiet)
    try:
        with compat.temporary_environment(_TUNE_SETTINGS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="ray")
            yield
    finally:
        for handler in handlers:
            handler.removeFilter(quiet)
