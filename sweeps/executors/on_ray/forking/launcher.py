"""Ray runs this in place of Python for one of our workers. It has the fork server start that worker, and waits for it.

It runs as a script, and imports nothing of ours. If no server answers, it becomes the worker itself.
"""

import json
import os
import socket
import struct
import sys
from contextlib import suppress


def is_same_user(connection: socket.socket) -> bool:
    """The socket is no file, so it leaves nothing behind, but it has no permissions either."""
    layout = struct.Struct("iII")
    _, user, _ = layout.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size))
    return bool(user == os.geteuid())


def run_as_fork(name: str, threads: int, arguments: list[str]) -> bool:
    """Returns whether there was a fork, once that has ended."""
    has_forked = False
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(f"\0{name}")
        if is_same_user(connection):
            socket.send_fds(connection, [b"\n"], [0, 1, 2])
            request = [arguments, dict(os.environ), os.getpid(), threads]
            connection.sendall(json.dumps(request).encode() + b"\n")
            has_forked = bool(connection.recv(1))
            connection.recv(1)
    return has_forked


if __name__ == "__main__":
    _, server_name, thread_count, *command = sys.argv
    # A flag of Python's own, such as -s, cannot reach a process that is already running.
    if command[0].startswith("-") or not run_as_fork(server_name, int(thread_count), command):
        os.execv(sys.executable, [sys.executable, *command])
