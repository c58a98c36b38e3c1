"""What srun runs on each node: Ray, until standard input closes.

The head posts its address, and the other nodes read it from standard input. So no port is agreed on in advance.
"""

import io
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from shiftsweep.errors import one_line
from shiftsweep.sweeps.cluster.bulletins import bulletin, post
from shiftsweep.sweeps.executors.on_ray import compat

# Ray adds about 65 characters to its folder's path for a socket, which may have 103.
_MAX_TEMP_ROOT = 18
# With 0 the system picks a free port. Ray's other ports are picked that way by default.
_EVERY_NODE = ("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0")
_HEAD = ("--head", "--port=0", "--include-dashboard=false", "--no-monitor")
# Where `ray start` leaves the head's address.
ADDRESS_FILE = "ray_current_cluster"


def allocated(environment: Mapping[str, str]) -> tuple[int, int]:
    """This node's CPUs and GPUs. Ray would count all of the machine's."""
    cpus = min(int(environment["SLURM_CPUS_ON_NODE"]), len(os.sched_getaffinity(0)))
    listed = [gpu for gpu in environment.get("SLURM_STEP_GPUS", "").split(",") if gpu]
    return cpus, int(environment.get("SLURM_GPUS_ON_NODE", len(listed)))


def without_client_server(parameters: Any, is_head: bool) -> None:
    """A hook of `ray start`, which has no option for this. The server would take the port 10001."""
    parameters.ray_client_server_port = None


def _start_ray(ray_command: Callable[[], object], options: list[str]) -> None:
    """`ray start`, but in this process, since only here can the dashboard be kept from starting."""
    sys.argv = ["ray", "start", *options]
    os.environ["RAY_START_HOOK"] = "shiftsweep.sweeps.cluster.slurm.node.without_client_server"
    with compat.without_dashboard(), redirect_stdout(io.StringIO()):
        try:
            ray_command()
        except SystemExit as ending:
            if ending.code:
                raise RuntimeError(f"`ray start` exited with status {ending.code}") from None


def _pass_on_sigterm() -> None:
    """At a pre-emption with a grace time, Slurm signals this step and not the batch script."""
    signal.sigwait({signal.SIGTERM})
    with suppress(OSError):
        os.write(1, bulletin(terminated=True).encode())  # Past `sys.stdout`, which is redirected while Ray starts.


def _end_ray() -> None:
    processes = psutil.Process().children(recursive=True)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=2)


def main(head: str, head_ip: str) -> int:
    name = os.environ["SLURMD_NODENAME"]
    # Blocked before any thread or process starts, so that all inherit it.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=_pass_on_sigterm, daemon=True).start()
    cpus, gpus = allocated(os.environ)
    if not gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    root = tempfile.gettempdir()
    folder = tempfile.mkdtemp(prefix="sweep-", dir=root if len(root) <= _MAX_TEMP_ROOT else "/tmp")
    options = [*_EVERY_NODE, f"--num-cpus={cpus}", f"--num-gpus={gpus}", f"--temp-dir={folder}"]
    try:
        # Before the wait for the head, so that all nodes import Ray at the same time.
        (entry,) = metadata.distribution("ray").entry_points.select(group="console_scripts", name="ray")
        ray_command = entry.load()
        if name == head:
            options += [*_HEAD, f"--node-ip-address={head_ip}"] if head_ip else _HEAD
        elif address := sys.stdin.readline().strip():
            options.append(f"--address={address}")
        else:
            return 0
        _start_ray(ray_command, options)
        if name == head:
            post(address=(Path(folder) / ADDRESS_FILE).read_text().strip())
        post(joined=f"{name} ({cpus} CPU, {gpus} GPU)")
        sys.stdin.read()
    except Exception as error:
        post(error=f"Ray did not start on {name}: {one_line(error)}")
        return 1
    finally:
        _end_ray()
        shutil.rmtree(folder, ignore_errors=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
