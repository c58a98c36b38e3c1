"""What a job asks Slurm for, as options of sbatch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from shiftsweep.errors import InputError

# How long before the time limit the job is told to checkpoint, unless that is over a quarter of the limit.
_WARNING_SECONDS = 120
_NO_LIMIT = ("unlimited", "infinite")
_TIME = re.compile(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})")
_OPTION = re.compile(r"(--[a-z][a-z0-9-]*)(?:(?:=| +)(.*))?|(-[A-Za-z]) *(.*)")
# Options that would break the job or hide it from `status`, by the reason to give.
_REFUSED = {
    "the log and the name are how `shiftsweep status` finds the job": "--output -o --error -e --open-mode "
    "--job-name -J --chdir -D --clusters --cluster -M",
    "a sweep is one job with one task on each node; use --nodes and --cpus": "--array -a --ntasks -n "
    "--ntasks-per-node --wrap",
    "`shiftsweep submit` has --wait and --dry-run of its own": "--wait -W --test-only",
}


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """What a job asks Slurm for.

    `gpus` and `cpus` are for each node. `time` is in sbatch's format, and `sbatch` is a list of further options.
    """

    partition: str | None = None
    nodes: int | None = None
    gpus: int | None = None
    cpus: int | None = None
    time: str | int | None = None
    sbatch: Sequence[str] = ()


def sbatch_options(slurm: Slurm, cpus_per_worker: int) -> list[str]:
    """Each is one word. The user's own come last, so that they win."""
    for flag, count, least in (("nodes", slurm.nodes, 1), ("gpus", slurm.gpus, 0), ("cpus", slurm.cpus, 1)):
        if count is not None and (type(count) is not int or count < least):
            raise InputError(f"--{flag} {count}: must be a whole number, at least {least}")
    if slurm.cpus and slurm.cpus < cpus_per_worker:
        raise InputError(f"--cpus {slurm.cpus}: too few, as each trial asks for {cpus_per_worker} in resources.cpus")
    further = [_as_one_word(option) for option in ([slurm.sbatch] if isinstance(slurm.sbatch, str) else slurm.sbatch)]
    # Slurm's default of one CPU would leave all GPUs but one without a worker.
    needed = None if any(o.startswith("--cpus-per-gpu") for o in further) else cpus_per_worker * (slurm.gpus or 1)
    limit = None if slurm.time is None else _seconds(str(slurm.time))
    values = {
        "partition": slurm.partition,
        "nodes": slurm.nodes or 1,
        "ntasks-per-node": 1,
        "cpus-per-task": slurm.cpus or needed,
        "gres": f"gpu:{slurm.gpus}" if slurm.gpus else None,
        "time": slurm.time,
        "signal": f"B:USR1@{min(_WARNING_SECONDS, max(limit, 60) // 4) if limit else _WARNING_SECONDS}",
    }
    options = [f"--{name}={value}" for name, value in values.items() if value is not None]
    return [*map(_one_line, options), "--requeue", *further]


def _one_line(option: str) -> str:
    """An #SBATCH line has no way to hold a line break."""
    if not option.isprintable():
        raise InputError(f"{option!r}: an option of sbatch must be one line of printable text")
    return option


def _as_one_word(option: str) -> str:
    if not (match := _OPTION.fullmatch(_one_line(option))):
        raise InputError(f"--sbatch {option}: write one option of sbatch, such as --sbatch=--mem=16G")
    name = match[1] or match[3]
    for reason, names in _REFUSED.items():
        # sbatch also takes the start of a long name.
        if any(other == name or (match[1] and other.startswith(name)) for other in names.split()):
            raise InputError(f"--sbatch {name}: cannot be used, as {reason}")
    if match[3]:
        return name + match[4]
    return name if match[2] is None else f"{name}={match[2]}"


def _seconds(time: str) -> int:
    """Zero for no limit."""
    if time.lower() in _NO_LIMIT:
        return 0
    if not (match := _TIME.fullmatch(time)):
        raise InputError(f"--time {time!r}: write MINUTES, HOURS:MINUTES:SECONDS or DAYS-HOURS, such as 8:00:00")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
