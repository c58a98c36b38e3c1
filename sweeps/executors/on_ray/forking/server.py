"""The fork server. It imports what a worker needs, forks for each launcher, and ends when its standard input closes."""

import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from shiftsweep.sweeps.executors.on_ray import compat
from shiftsweep.sweeps.executors.on_ray.forking.launcher import is_same_user

_PRELOADED = ("shiftsweep.sweeps.executors.on_ray.sweep_trainable", "shiftsweep.sweeps.executors.ride_worker")


def serve(listener: socket.socket, modules: list[str]) -> socket.socket:
    """It returns only in a fork, with the connection to that fork's launcher."""
    import fcntl

    # SIGIO then ends this process as soon as its driver has gone, even in the middle of an import.
    fcntl.fcntl(sys.stdin, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(sys.stdin, fcntl.F_SETFL, os.O_ASYNC)
    gc.disable()
    for name in (*_PRELOADED, *modules):
        import_module(name)
    gc.freeze()  # A collection would write to every object, and so copy the memory that the forks share.
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        connection, _ = listener.accept()
        if is_same_user(connection) and os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return connection
        connection.close()
    os._exit(0)


def take_over(connection: socket.socket) -> None:
    """Run the launcher's script, with its streams, environment, folder and limits."""
    os.setpgid(0, 0)  # Ray ends a worker's whole process group.
    for number, stream in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    sys.argv[:], variables, launcher, threads = json.loads(connection.makefile("rb").readline())
    os.environ.clear()
    os.environ.update(variables)
    _inherit(launcher)
    paths = [str(Path(sys.argv[0]).parent), *variables.get("PYTHONPATH", "").split(os.pathsep)]
    sys.path[:0] = [path for path in paths if path and path not in sys.path]
    _renew_libraries(threads)
    connection.sendall(b"\n")
    runpy.run_path(sys.argv[0], run_name="__main__")


def _inherit(launcher: int) -> None:
    """Ray raises the limit on open files as it starts, and has Linux kill workers first when memory runs out."""
    import resource

    os.chdir(f"/proc/{launcher}/cwd")
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.prlimit(launcher, resource.RLIMIT_NOFILE))
    with suppress(OSError):  # Some containers forbid it, to Ray as well.
        Path("/proc/self/oom_score_adj").write_text(Path(f"/proc/{launcher}/oom_score_adj").read_text())


def _renew_libraries(threads: int) -> None:
    """What they would have drawn or read if this process had imported them."""
    import numpy as np
    import torch

    compat.reread_environment()
    np.random.seed()
    torch.default_generator.seed()
    if threads > 1 and "OMP_NUM_THREADS" not in os.environ:
        import_module("threadpoolctl").threadpool_limits(threads)


# The driver may have found another copy of the package, as in its working folder.
if __name__ == "__main__" and Path(sys.argv[2]).samefile(Path(__file__).parent):
    take_over(serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[3:]))
