"""The executor on Ray: trials train on Ray Tune, and tasks are Ray tasks."""

import errno
import os
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from shiftsweep.core.models.backbone_weights import weights_path
from shiftsweep.errors import SweepError
from shiftsweep.results.report.reporting import import_writers
from shiftsweep.sweeps.executors.executor import Value
from shiftsweep.sweeps.executors.on_ray import compat
from shiftsweep.sweeps.executors.on_ray.forking.starting import forked_workers
from shiftsweep.sweeps.executors.on_ray.placement import Placement, startable_nodes
from shiftsweep.sweeps.executors.on_ray.preflight import preflight
from shiftsweep.sweeps.executors.on_ray.ray_session import ray_session
from shiftsweep.sweeps.executors.on_ray.ray_worker import fetch, run_ray_task
from shiftsweep.sweeps.executors.on_ray.task_actors import TaskActors
from shiftsweep.sweeps.executors.on_ray.traces import collect_traces
from shiftsweep.sweeps.executors.task_worker import TaskOrder, TaskResult
from shiftsweep.sweeps.executors.worker_pool import cpu_labels
from shiftsweep.sweeps.gpus import has_only_unusable_gpus, usable_gpus
from shiftsweep.sweeps.plan.live.constants import constants_for_workers
from shiftsweep.sweeps.plan.live.holding import held
from shiftsweep.sweeps.plan.live.pickling import dumps
from shiftsweep.sweeps.plan.workplace import import_paths_added_by_user
from shiftsweep.sweeps.schedule.diagnosis import WorkerFailure
from shiftsweep.sweeps.schedule.dispatch import Dispatcher
from shiftsweep.sweeps.worker.shared_cache import backbone_digests, share

_POLL_SECONDS = 0.2


@contextmanager
def ray_executor(dispatcher: Dispatcher, address: str | None) -> Iterator["RayExecutor"]:
    """Starts Ray or joins it, and checks the nodes of a cluster."""
    dispatcher.collect_traces = collect_traces
    import_next = import_writers if dispatcher.sweep.spec.problem else partial(import_module, "ray.tune")
    try:
        with (
            compat.without_worker_messages(),
            compat.while_ray_starts(import_next),
            ray_session(address, dispatcher.sweep.spec.resources.gpus) as scratch,
        ):
            executor = RayExecutor(dispatcher, address, scratch)
            executor.share_users_code()
            if executor.has_other_machines:
                executor.prepare_nodes()
            with closing(executor):
                yield executor
    except Exception as error:
        # Tune hands on some errors as the text of their traceback.
        if isinstance(error, SweepError) or os.strerror(errno.ENOSPC) not in str(error):
            raise
        raise SweepError(f"Ray cannot write to {tempfile.gettempdir()}: the disk is full") from error


class RayExecutor:
    """`scratch` is the folder of a Ray that the sweep has started for itself."""

    def __init__(self, dispatcher: Dispatcher, address: str | None, scratch: Path | None) -> None:
        self._dispatcher = dispatcher
        self._scratch = scratch
        nodes = [] if scratch else startable_nodes()
        self.has_other_machines = address not in (None, "local") or len(self.describe_nodes()) > 1
        resources = dispatcher.sweep.spec.resources
        # The user's own Ray on this machine has counted its GPUs without trying them.
        has_gpus_here = not (self.has_other_machines or nodes) and ray.cluster_resources().get("GPU")
        if has_gpus_here and resources.gpus != 0 and has_only_unusable_gpus():
            usable_gpus(resources.gpus)  # It says why, in a warning or an error.
            resources = resources.model_copy(update={"gpus": resources.gpus or 0})
        self._placement = Placement(resources, nodes, dispatcher.progress.warn_once)
        self.device = "cuda" if self._placement.gpus else "cpu"
        # CUDA cannot be used in a fork of a process in which some import has touched it.
        can_fork = not (self.has_other_machines or self._placement.gpus)
        self._runtime_env = forked_workers(self._placement.cpus) if can_fork else {}
        # Without max_calls=0, Ray starts a new worker for every task that uses a GPU.
        options: dict[str, Any] = {"num_cpus": self._placement.cpus, "num_gpus": self._placement.gpus}
        self._task = ray.remote(**options, runtime_env=self._runtime_env, max_retries=0, max_calls=0)(run_ray_task)
        self._actors = TaskActors(dispatcher, self._placement) if self._placement.has_choice_of_gpus else None
        self._watch_names: dict[Any, str] = {}

    @property
    def slots(self) -> int:
        return self._placement.slots

    @property
    def capacity(self) -> int:
        return self._placement.capacity

    def describe_nodes(self) -> list[tuple[float, float]]:
        living = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return [(resources.get("CPU", 0), resources.get("GPU", 0)) for resources in living]

    def gpus_held(self, workers: int) -> float:
        return self._placement.gpus_held(self._actors.count if self._actors else workers)

    def share_users_code(self) -> None:
        sweep = self._dispatcher.sweep
        paths = [*import_paths_added_by_user(), *sweep.workplace.import_paths]
        givers = [*filter(None, (constants_for_workers(), held.for_workers(self.share)))]
        workplace = replace(sweep.workplace, import_paths=paths, from_driver=givers)
        self._dispatcher.sweep = replace(sweep, workplace=workplace)

    def prepare_nodes(self) -> None:
        sweep, store = self._dispatcher.sweep, self._dispatcher.store
        configs = (config for planned in sweep.cells for config in planned.corners)
        if digests := {digest for config in configs for digest in backbone_digests(config)}:
            share(store.run_folder, map(weights_path, digests))
        placement = self._placement.without_gpus() if self._placement.gpus and cpu_labels(sweep) else self._placement
        for warning in preflight(sweep, store, placement):
            self._dispatcher.progress.warn(warning)

    def train(self) -> None:
        from shiftsweep.sweeps.executors.on_ray.tuning import run_tuner

        self.close()
        run_tuner(self._dispatcher, self._placement, self._scratch, self._runtime_env)

    def close(self) -> None:
        if self._actors:
            self._actors.close()

    def share(self, value: Value) -> Callable[[], Value]:
        return partial(fetch, ray.put(dumps(value)))

    def submit(self, order: TaskOrder) -> Any:
        handle = self._actors.submit(order) if self._actors else self._task.remote(order)
        self._watch_names[handle] = order.watchdog.name
        return handle

    def wait(self, handles: Collection[Any]) -> dict[Any, TaskResult | WorkerFailure]:
        if self._actors:
            return {handle: self._result(handle, call) for handle, call in self._actors.wait(_POLL_SECONDS).items()}
        return {handle: self._result(handle, handle) for handle in ray.wait(list(handles), timeout=_POLL_SECONDS)[0]}

    def cancel(self, handle: Any) -> None:
        self._watch_names.pop(handle, None)
        if self._actors:
            self._actors.cancel(handle)
        else:
            ray.cancel(handle, force=True)

    def _result(self, handle: Any, call: Any) -> TaskResult | WorkerFailure:
        watch_name = self._watch_names.pop(handle)
        try:
            result: TaskResult = ray.get(call)
        except RayError as error:
            return self._dispatcher.diagnose(f"{type(error).__name__}: {error}", [watch_name])[0]
        self._placement.check_device(result.device)
        return result
