"""Clears up after a private Ray however its driver ends. Runs as a script, on the standard library alone.

After a SIGKILL, Ray leaves its folder behind, and two agents that hold the driver's terminal or pipe
for a minute. The driver writes the ids of Ray's processes to standard input, which closes when it ends.
Those that start later, and whatever a trial starts, are known by their output going to Ray's folder.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path


def is_part_of_ray(process: Path, folder: str) -> bool:
    inside = f"{folder}/session_"
    words = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
    is_service = any(word.startswith("--") and f"={inside}" in word for word in words)
    return is_service or str((process / "fd" / "1").readlink()).startswith(os.path.realpath(inside))


def clear_up(folder: str) -> None:
    handles = []
    for line in sys.stdin:
        # A handle, unlike an id, cannot come to mean another process. Only Linux has them.
        with suppress(OSError, AttributeError):
            handles.append(os.pidfd_open(int(line)))
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, AttributeError):
            if is_part_of_ray(process, folder):
                handles.append(os.pidfd_open(int(process.name)))
    for handle in handles:
        with suppress(OSError):
            signal.pidfd_send_signal(handle, signal.SIGKILL)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    clear_up(sys.argv[1])
