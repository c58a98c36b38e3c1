"""Running Slurm's commands, and reading their answers. None needs the accounting database."""

import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from shiftsweep.errors import InputError, scrub

Result = TypeVar("Result")

_ANSWER_SECONDS = 120
# Slurm's default MessageTimeout, after which its commands give up by themselves.
BRIEF_SECONDS = 10.0
# As long as the warning of the time limit.
_PATIENCE_SECONDS, _PAUSE_SECONDS = 120, 1
# Slurm's words for a controller that is busy or restarting.
_NO_ANSWER = re.compile(
    r"Socket timed out|Unable to contact slurm controller|Zero Bytes were transmitted|in standby mode"
    r"|Transport endpoint is not connected|Connection (refused|reset)|Rate limit exceeded|temporarily unavailable"
)
# These would narrow what a command sees or does, or send the job's errors and tasks where they are not looked for.
_PREFERENCES = re.compile(r"(SQUEUE|SCANCEL|SINFO)_.*|SBATCH_(ERROR|WAIT|ARRAY_INX)")
# What describes the job that we may be inside of. sbatch would pass it on to the new one.
_OF_THIS_JOB = re.compile(r"SLURM_(?!CONF|CLUSTERS$|JWT$).*")
_SQUEUE = ("squeue", "--noheader", "--all", "--states=all")
_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


class NoAnswerError(InputError):
    """The controller may answer later. It may also have done what it was asked."""


class QueueEntry(NamedTuple):
    state: str
    reason: str

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


class Timing(NamedTuple):
    """The times are in seconds since 1970, and None where Slurm has none."""

    state: str
    ends_at: int | None
    preempted_at: int | None
    restarts: int = 0
    reason: str = "None"


def require(program: str) -> None:
    if not shutil.which(program):
        raise InputError(f"{program} is not on PATH; run this on a login node of the Slurm cluster")


def call(*command: str, text: str = "", seconds: float = _ANSWER_SECONDS) -> str:
    """Returns the command's output. `text` is its input."""
    require(command[0])
    is_nested = command[0] == "sbatch" and "SLURM_JOB_ID" in os.environ
    environment = {
        name: value
        for name, value in os.environ.items()
        if not _PREFERENCES.fullmatch(name) and not (is_nested and _OF_THIS_JOB.fullmatch(name))
    }
    if command[0] == "squeue":
        environment["SLURM_TIME_FORMAT"] = "%s"
    try:
        done = subprocess.run(
            command, input=os.fsencode(text), capture_output=True, env=environment, timeout=seconds, check=False
        )
    except OSError as error:
        raise InputError(f"{command[0]} cannot be run ({error.strerror})") from None
    except subprocess.TimeoutExpired:
        raise NoAnswerError(f"{command[0]} gave no answer in {seconds:g} s; is Slurm's controller up?") from None
    if done.returncode:
        prefix = re.compile(rf"^({command[0]}: )?(error: )?")
        lines = (prefix.sub("", line).strip() for line in done.stderr.decode(errors="replace").splitlines())
        cause = scrub("; ".join(filter(None, lines))) or f"status {done.returncode}"
        raise (NoAnswerError if _NO_ANSWER.search(cause) else InputError)(f"{command[0]}: {cause}")
    return done.stdout.decode(errors="replace")


def until_answered(ask: Callable[[float], Result]) -> Result:
    """`ask` must be safe to repeat. It gets the seconds to wait, which start short so that one hang leaves time."""
    from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

    retrying = Retrying(
        retry=retry_if_exception_type(NoAnswerError),
        stop=stop_after_delay(_PATIENCE_SECONDS),
        wait=wait_fixed(_PAUSE_SECONDS),
        reraise=True,
    )
    waits = itertools.count(BRIEF_SECONDS, BRIEF_SECONDS)
    return retrying(lambda: ask(next(waits)))


def read_queue(seconds: float = _ANSWER_SECONDS) -> dict[tuple[str, str], QueueEntry]:
    """This user's jobs that Slurm still knows, by number and name. Slurm can give a number out twice."""
    listing = call(*_SQUEUE, f"--user={os.getuid()}", "--format=%i|%T|%j|%r", seconds=seconds)
    rows = (line.split("|", 3) for line in listing.splitlines() if line.count("|") >= 3)
    return {(number, name): QueueEntry(state, reason) for number, state, name, reason in rows}


def read_timing(number: str, seconds: float) -> Timing:
    columns = "--Format=State:30,EndTime:30,PreemptTime:30,RestartCnt:30,Reason:30"
    words = call(*_SQUEUE, f"--jobs={number}", columns, seconds=seconds).split()
    if len(words) < 5:
        raise InputError(f"squeue does not list job {number}")
    ends_at, preempted_at, restarts = (int(word) if word.isdecimal() else None for word in words[1:4])
    return Timing(words[0], ends_at, preempted_at, restarts or 0, words[4])
