"""Starting Ray so that it listens on loopback only and contacts nothing, or joining a cluster."""

import errno
import itertools
import logging
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from shiftsweep.errors import InputError, SweepError, one_line
from shiftsweep.sweeps.executors.on_ray import compat
from shiftsweep.sweeps.executors.on_ray.forking.starting import fork_server
from shiftsweep.sweeps.gpus import usable_gpus

_CONNECT_SECONDS = 5
# Ray adds about 65 characters to its folder's path for a socket, which may have 103.
_MAX_TEMP_ROOT = 18

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DISABLE_IMPORT_WARNING": "1"}
_PRIVATE = _QUIET | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Some of Ray's deadlines for starting are fixed, so there are further attempts too.
_PATIENT = {
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_gcs_server_port_wait_time_s": "120",
    "RAY_raylet_start_wait_time_s": "120",
    "RAY_worker_register_timeout_seconds": "300",
}
_START_ATTEMPTS = 4
_log = logging.getLogger(__name__)


@contextmanager
def local_ray(num_cpus: int | None = None, num_gpus: int | None = None) -> Iterator[None]:
    """A private Ray on this machine for the length of the block. By default it has the GPUs that torch can use."""
    with _private_ray(num_cpus, usable_gpus() if num_gpus is None else num_gpus):
        yield


def head_start(ray: bool, address: str | None, *modules: str) -> AbstractContextManager[None]:
    """For a block that plans a sweep and runs it: the workers' imports happen beside the driver's, on another core.

    Ray itself starts only once there is something to train. A driver that has torch already is there in a moment.
    `modules` are those that the workers will import beyond the usual.
    """
    is_of_use = ray and address in (None, "local") and not {"torch", "ray"} & sys.modules.keys()
    return fork_server(_PRIVATE, *modules) if is_of_use else nullcontext()


@contextmanager
def _private_ray(num_cpus: int | None, num_gpus: int) -> Iterator[Path]:
    with ExitStack() as stack:
        patient = {name: os.environ.get(name, value) for name, value in _PATIENT.items()}
        stack.enter_context(compat.temporary_environment(patient | _PRIVATE))
        stack.enter_context(fork_server(_PRIVATE))
        import ray

        if ray.is_initialized():
            raise InputError("Ray is already running in this process; call ray.shutdown() first")
        stack.enter_context(compat.loopback_only())
        stack.enter_context(compat.without_dashboard())
        # A token for this Ray alone. Otherwise Ray writes one into the home folder and keeps it.
        stack.enter_context(compat.using_token(secrets.token_hex(32)))
        for attempt in itertools.count(1):
            try:
                with compat.without_monitors():
                    folder = stack.enter_context(_started(num_cpus, num_gpus))
                break
            except Exception as error:
                if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                    raise
                if attempt == _START_ATTEMPTS:
                    raise SweepError(f"Ray did not start in {attempt} attempts ({one_line(error)})") from error
                _log.warning("warning: Ray did not start, as happens on a busy machine; trying again")
        yield folder


@contextmanager
def _started(num_cpus: int | None, num_gpus: int) -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix="sweep-", dir=_temp_root())
    options = {"num_cpus": num_cpus or _pinned_cpus(), "num_gpus": num_gpus, **compat.temp_folder_option(folder)}
    with _start_janitor(folder) as janitor, _connected(address="local", include_dashboard=False, **options):
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                # The raylet's children, which are Ray's agents and workers.
                if (parent := child.parent()) and any(folder in word for word in parent.cmdline()):
                    print(child.pid, file=janitor.stdin, flush=True)
        yield Path(folder)


def _temp_root() -> str:
    """On Windows, which has no /tmp, Ray's sockets are not files."""
    root = tempfile.gettempdir()
    return root if len(root) <= _MAX_TEMP_ROOT or psutil.WINDOWS else "/tmp"


def _start_janitor(folder: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("janitor.py")), folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    )


@contextmanager
def ray_session(address: str | None, gpus: float | None = None) -> Iterator[Path | None]:
    """Use the Ray that this process has, else the one at `address`, else a private one.

    Yields the private one's scratch folder, or None. `gpus` is the spec's `resources.gpus`.
    """
    import ray

    if ray.is_initialized():
        if address is not None:
            raise InputError(f"cannot join {address}: this process is already connected to Ray")
        yield None
    elif address in (None, "local"):
        with _private_ray(None, usable_gpus(gpus)) as folder:
            yield folder
    else:
        assert address is not None
        _check_reachable(address)
        with ExitStack() as stack:
            stack.enter_context(compat.temporary_environment(_QUIET))
            try:
                stack.enter_context(_connected(address=address))
            except Exception as error:
                raise InputError(f"--address {address}: {str(error).strip().splitlines()[0]}") from error
            yield None


@contextmanager
def _connected(**options: Any) -> Iterator[None]:
    import ray

    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
        yield
    finally:
        ray.shutdown()


def _pinned_cpus() -> int | None:
    """Ray counts the machine's cores even where taskset or Slurm allows fewer."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return allowed if allowed != os.cpu_count() else None


def _check_reachable(address: str) -> None:
    """Ray itself retries for minutes."""
    if address == "auto":
        return
    if "@" in address:
        raise InputError("--address takes no credentials; the token comes from ~/.ray/auth_token or RAY_AUTH_TOKEN")
    try:
        parts = urlsplit(f"//{address}")
        if "://" in address or not parts.hostname or not parts.port:
            raise InputError(f"--address {address}: write HOST:PORT of the cluster's head, or `auto`")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"--address {address}: no Ray answers there ({error})") from error


def node_folder() -> Path:
    """Beside Ray's own files on this machine, so that it is cleared with them."""
    import ray

    context = ray.get_runtime_context()
    return Path(context.get_temp_dir()) / context.get_session_name() / "shiftsweep-data"


def log_folder() -> Path:
    return node_folder().with_name("logs")
