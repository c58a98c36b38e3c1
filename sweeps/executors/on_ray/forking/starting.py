"""The driver's side: starting the fork server, and telling Ray which workers come from it."""

import os
import secrets
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_SERVER = "shiftsweep.sweeps.executors.on_ray.forking.server"
_HERE = Path(__file__).parent
_names: list[str] = []


@contextmanager
def fork_server(variables: Mapping[str, str], *modules: str) -> Iterator[None]:
    """One for the block, unless there is one already. It imports `modules` too.

    Only on Linux are the system's libraries safe to fork.
    """
    if _names or sys.platform != "linux":
        yield
        return
    name = f"shiftsweep-{secrets.token_hex(8)}"
    # It listens from now on, so a launcher that comes before the server is ready just waits.
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{name}")
        listener.listen(socket.SOMAXCONN)
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", _SERVER, str(listener.fileno()), str(_HERE), *modules],
            env={"OMP_NUM_THREADS": "1", **os.environ, **variables},  # As Ray sets it for a worker of one CPU.
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,  # Away from Ctrl-C. Niceness can count only within a session, so it stays in ours.
        )
    with server:
        try:
            _names.append(name)
            yield
        finally:
            _names.clear()
            server.kill()


def forked_workers(cpus: int) -> dict[str, str]:
    """The part of a runtime environment that has Ray's workers forked, if there is a server."""
    if not _names:
        return {}
    launcher = str(_HERE / "launcher.py")
    return {"py_executable": shlex.join([sys.executable, "-I", "-S", launcher, _names[0], str(cpus)])}
