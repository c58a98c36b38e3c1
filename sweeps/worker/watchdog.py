"""What a worker leaves on its node in case it cannot report: a trial's output, and its stack at a crash or a hang.

faulthandler does the timing and the dumping, since it works while native code holds the interpreter.
"""

import faulthandler
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NoReturn

from shiftsweep.errors import scrub
from shiftsweep.results.store.records import OUTPUT_TITLE
from shiftsweep.sweeps.schedule.diagnosis import LAST_WORDS, Traces

_OUTPUT_BYTES, _OUTPUT_LINES = 8000, 30
_DUMP_BYTES = 200_000
# For the step that crosses the limit, after which the trial ends by itself and the worker lives on.
_GRACE_SECONDS = 5
# For building the data and the model, and for a first step or ride, which imports much of torch.
_SETUP_SECONDS = 60
_exit = os._exit


@dataclass(frozen=True)
class WatchdogOrder:
    """`name` is that of the files. With no `trial_seconds`, the stack is dumped after `stall_seconds`."""

    name: str = ""
    trial_seconds: float | None = None
    stall_seconds: float = 1e9


class Watchdog:
    """Over one trial. With no `folder` it does nothing."""

    def __init__(self, folder: Path | None, order: WatchdogOrder) -> None:
        self._order = order
        self._paths = [folder / f"{order.name}{suffix}" for suffix in (".out", ".stack")] if folder else []
        self._files: list[BinaryIO] = []
        self._pid = os.getpid()

    @contextmanager
    def over(self, seconds_used: float, is_setting_up: bool) -> Iterator[None]:
        """The process ends if the block outlasts what is left of the trial's time."""
        if not self._paths:
            yield
            return
        output, dump = self._files or self._open()
        with ExitStack() as stack:
            for stream, number in ((sys.stdout, 1), (sys.stderr, 2)):
                stack.callback(os.close, original := os.dup(number))
                stack.callback(os.dup2, original, number)
                stack.callback(stream.flush)
                os.dup2(output.fileno(), number)
            stack.callback(faulthandler.enable if faulthandler.is_enabled() else faulthandler.disable)
            faulthandler.enable(dump)
            stack.callback(setattr, os, "_exit", _exit)
            os._exit = self._note_exit
            stack.callback(faulthandler.cancel_dump_traceback_later)
            limit = self._order.trial_seconds
            grace = _SETUP_SECONDS if is_setting_up else _GRACE_SECONDS
            seconds = max(0, limit - seconds_used) + grace if limit else self._order.stall_seconds
            faulthandler.dump_traceback_later(seconds, file=dump, exit=limit is not None)
            size = dump.seek(0, os.SEEK_END)
            yield
            if dump.seek(0, os.SEEK_END) > size:  # It was only slow, and that stack says nothing of a later hang.
                dump.truncate(size)

    def output(self) -> str:
        """The end of what the trial has printed."""
        return _read_output(self._paths[0]) if self._files else ""

    def with_output(self, trace: str | None) -> str | None:
        output = self.output()
        return f"{trace or ''}\n{OUTPUT_TITLE}{output}".lstrip() if output else trace

    def end_process(self, cause: str, status: int = 1) -> NoReturn:
        with suppress(OSError, IndexError):
            self._files[1].write(f"{LAST_WORDS}{cause}\n".encode())
        _exit(status)

    def close(self) -> None:
        """What the trial printed stays among Ray's logs."""
        for file, path in zip(self._files, self._paths, strict=False):
            file.close()
            with suppress(OSError):
                if path.suffix == ".stack" or not path.stat().st_size:
                    path.unlink()
        self._files = []

    def _open(self) -> list[BinaryIO]:
        try:
            self._paths[1].write_text(f"oom_kill {_count_memory_kills()}\n")
            self._files = [path.open("ab", buffering=0) for path in self._paths]
        except OSError:  # A full scratch disk costs the diagnosis, but not the time limit.
            self._files = [Path(os.devnull).open("ab", buffering=0) for _ in self._paths]  # noqa: SIM115
        return self._files

    def _note_exit(self, status: int) -> NoReturn:
        """Ray does not tell the driver a worker's exit status."""
        if os.getpid() != self._pid:  # A forked child ends in this way as a matter of course.
            _exit(status)
        faulthandler.dump_traceback(self._files[1])
        self.end_process(f"it called os._exit({status})", status)


def describe_exit(error: SystemExit) -> str:
    """Raises it again if it is not the trial's: Ray answers a SIGTERM in this way, wherever the worker is."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if str(frames[-1].f_globals.get("__name__")).startswith("ray."):
        raise error
    return f"it called sys.exit({'' if error.code is None else scrub(repr(error.code))[:400]})"


def read_traces(folder: Path, prefixes: Iterable[str], has_died: bool) -> dict[str, Traces]:
    """By name, of the watches whose names start so. The dump of one that `has_died` is removed, as it is then stale."""
    found = {}
    for path in (path for prefix in prefixes for path in folder.glob(f"{prefix}*.stack")):
        dump = _read_end(path, _DUMP_BYTES)
        before = re.match(r"oom_kill (\d+)", dump)
        was_killed = before is not None and _count_memory_kills() > int(before[1])
        found[path.stem] = Traces(_read_output(path.with_suffix(".out")), dump, was_killed)
        if has_died:
            path.unlink(missing_ok=True)
    return found


def _read_output(path: Path) -> str:
    # Only this node knows its own secrets, and none could be found once it is cut in two.
    output = scrub(_read_end(path, 2 * _OUTPUT_BYTES))[-_OUTPUT_BYTES:]
    return "\n".join(output.splitlines()[-_OUTPUT_LINES:])


def _read_end(path: Path, size: int) -> str:
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read().decode(errors="replace")
    return ""


def _count_memory_kills() -> int:
    """Linux counts the processes that it has killed for memory, at a container's or a Slurm job's limit too."""
    with suppress(OSError):
        if counter := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(counter[1])
    return 0
