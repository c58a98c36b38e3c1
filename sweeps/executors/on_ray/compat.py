"""Every private name of Ray that the package uses or replaces. tests/sweeps/test_ray_compat.py guards each.

Ray is imported inside the functions: some variables must be set before it is, and workers do without Tune.
"""

import gc
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn, cast

if TYPE_CHECKING:
    from requests import Response

_UPLOAD_LOGGERS = ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging")
_RAYS_VARIABLES = ("RAY_", "TUNE_")
_IDLE = "import threading; threading.Event().wait()"
_AGENT_PORTS = ("METRICS_AGENT_PORT_NAME", "METRICS_EXPORT_PORT_NAME", "DASHBOARD_AGENT_LISTEN_PORT_NAME")


@contextmanager
def temporary_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables` for the block. Ray's own are put back too, and any other that the block sets is kept."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in [name for name in {*os.environ, *before} if name in variables or name.startswith(_RAYS_VARIABLES)]:
            if name in before:
                os.environ[name] = before[name]
            else:
                os.environ.pop(name, None)


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _do_nothing(*arguments: object, **options: object) -> None:
    pass


def loopback_only() -> AbstractContextManager[None]:
    """Ray reads the variable for this at import, which may have happened already."""
    from ray._private import ray_constants

    return _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False)


def without_dashboard() -> AbstractContextManager[None]:
    """The dashboard starts even when it is turned off, and asks cloud metadata addresses where it is."""
    from ray._private.node import Node

    return _replaced(Node, "start_api_server", _do_nothing)


@contextmanager
def without_monitors() -> Iterator[None]:
    """A private Ray needs no autoscaler, no copy of its workers' logs, no agent for metrics and no workers in advance.

    Each of those processes takes about a second to start, and `ray.init` waits for most.
    """
    from ray import _raylet
    from ray._private import services, utils
    from ray._private.node import Node

    raylet: Any = _raylet
    start_process: Callable[..., Any] = services.start_ray_process

    def start_lean_process(command: list[str], *arguments: Any, **options: Any) -> Any:
        flags = dict(word.partition("=")[::2] for word in command)
        if "--dashboard_agent_command" in flags:
            # The raylet insists on some agent, and ends if that does. The janitor knows it by the folder.
            idle = [sys.executable, "-I", "-S", "-c", _IDLE, f"--session-dir={flags['--session_dir']}"]
            lean = {"--dashboard_agent_command": subprocess.list2cmdline(idle), "--num_prestart_python_workers": "0"}
            command = [word for word in command if word.partition("=")[0] not in lean]
            command += map("=".join, lean.items())
            for name in _AGENT_PORTS:  # The raylet waits for them. This is how the agent says that it has none.
                raylet.persist_port(flags["--session_dir"], flags["--node_id"], getattr(raylet, name), -1)
        return start_process(command, *arguments, **options)

    with (
        _replaced(Node, "start_monitor", _do_nothing),
        _replaced(Node, "start_log_monitor", _do_nothing),
        _replaced(services, "start_ray_process", start_lean_process),
        _replaced(utils, "get_dashboard_dependency_error", ImportError),  # It would import them all to find out.
    ):
        yield


def while_ray_starts(work: Callable[[], object]) -> AbstractContextManager[None]:
    """Do `work` once Ray's processes are launched. `ray.init` would only wait for them."""
    from ray._private.node import Node

    launch: Callable[[Any], None] = Node.start_ray_processes

    def launch_and_work(node: Any) -> None:
        launch(node)
        work()

    return _replaced(Node, "start_ray_processes", launch_and_work)


def without_worker_messages() -> AbstractContextManager[None]:
    """Ray prints a page for each dead worker whatever its log level. A sweep says it in one line."""
    from ray._private import worker

    return _replaced(worker, "print_to_stdstream", _do_nothing)


@contextmanager
def using_token(token: str) -> Iterator[None]:
    """Ray caches the first token that a process reads, so setting the variable is not enough."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    loader = AuthenticationTokenLoader.instance()
    with temporary_environment({"RAY_AUTH_TOKEN": token}):
        loader.reset_cache()
        try:
            yield
        finally:
            loader.reset_cache()


def reread_environment() -> None:
    """In a fork of a process that imported Ray before it had a worker's variables."""
    import ray
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    ray._config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def temp_folder_option(folder: str) -> dict[str, str]:
    """The argument of `ray.init` that puts Ray's logs and sockets in `folder`."""
    return {"_temp_dir": folder}


def autoscaler_node_types() -> list[tuple[dict[str, float], int]]:
    """The resources and the largest count of each node type, as autoscaler v2 publishes them. Negative is no limit."""
    from ray._private import state

    published = state.state.get_cluster_config()
    return [(dict(group.resources), group.max_count) for group in published.node_group_configs] if published else []


def with_tunes_workers_in(runtime_env: dict[str, Any]) -> AbstractContextManager[None]:
    """Tune has no option for it. Its own would hold the AWS keys, and Ray logs and serves a runtime environment."""
    import ray
    from ray.tune.execution.class_cache import _ActorClassCache

    as_actor = cache(lambda trainable: ray.remote(runtime_env=runtime_env)(trainable))
    return _replaced(_ActorClassCache, "get", staticmethod(as_actor))


def surviving_memory_kills() -> AbstractContextManager[None]:
    """Tune gives up at the error for a worker that Ray's memory monitor has killed, but copes with any other death."""
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.exceptions import OutOfMemoryError, RayActorError

    original = RayActorManager._actor_task_failed

    def as_a_death(manager: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if isinstance(exception, OutOfMemoryError):
            exception = RayActorError(error_msg=f"OutOfMemoryError: {exception}")
        original(manager, tracked_actor_task, exception)

    return _replaced(RayActorManager, "_actor_task_failed", as_a_death)


@contextmanager
def importing_quickly() -> Iterator[None]:
    """A third of a worker's imports would go into garbage collections that walk objects which all stay.

    A driver may be the user's own program, and is left alone.
    """
    from ray._private import worker

    if worker.global_worker.mode != worker.WORKER_MODE or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def without_dismissal_messages() -> AbstractContextManager[None]:
    """Whatever its verbosity, Tune prints a line for a worker that is stopped before its first result."""
    from ray.tune.progress_reporter import TrialProgressCallback

    return _replaced(TrialProgressCallback, "on_trial_complete", _do_nothing)


def without_ipython() -> AbstractContextManager[None]:
    """A Trainable imports IPython where that is installed, only to close a shell that no worker has."""
    from ray.tune.trainable import trainable

    return _replaced(trainable, "disable_ipython", _do_nothing)


def quiet_widgets() -> None:
    """In a notebook, Ray asks for ipywidgets as it is imported. A sweep shows none of its widgets."""
    logging.getLogger("ray.widgets.util").setLevel(logging.WARNING)


def quiet_uploads() -> None:
    """The Jobs client logs each package that it builds and sends."""
    for name in _UPLOAD_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)


class JobClientHooks:
    """Listed before `JobSubmissionClient` among the bases, it lets a subclass override how that talks HTTP."""

    def request(self, method: str, endpoint: str, **options: Any) -> "Response":
        """Every request goes through here. `options` are those of `requests.request`."""
        response: Response = cast(Any, super())._do_request(method, endpoint, **options)
        return response

    def raise_refusal(self, response: "Response") -> NoReturn:
        """Called with each answer that is an error."""
        raise NotImplementedError

    def _do_request(self, method: str, endpoint: str, **options: Any) -> "Response":
        return self.request(method, endpoint, **options)

    def _raise_error(self, r: "Response") -> NoReturn:
        self.raise_refusal(r)
