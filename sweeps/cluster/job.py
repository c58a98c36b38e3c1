"""What is known of a submitted sweep, and the name by which the commands know it."""

import re
from dataclasses import dataclass, field
from typing import Any

from shiftsweep.errors import scrub
from shiftsweep.names import describe_duration
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.places import PathOrUri
from shiftsweep.search_spaces.source import SpecSource
from shiftsweep.sweeps.plan.locating import run_folder_of

_STATES = {"PENDING": "starting", "RUNNING": "running", "SUCCEEDED": "done", "FAILED": "failed", "STOPPED": "stopped"}
_ORDER = ("done", "running", "waiting", "pruned", "diverged", "failed", "timed_out")
_ALWAYS_SHOWN = ("done", "running", "failed")


@dataclass(frozen=True)
class Job:
    """A submitted sweep."""

    id: str
    """What the cluster calls this job."""
    name: str
    """The sweep's name."""
    state: str
    """queued, starting, running, done, failed or stopped. It is done only if no trial failed."""
    folder: str | None = None
    """The run folder."""
    trials: dict[str, int] = field(default_factory=dict)
    """The number of trials by status."""
    best: str | None = None
    """Its finding so far."""
    error: str | None = None
    """Why it failed."""
    seconds_left: float | None = None
    """An estimate, while it runs."""
    reason: str | None = None
    """Why it is queued or has stopped. Only a Slurm job is ever queued."""
    log: str | None = None
    """On Slurm, the path of its log."""

    @property
    def is_active(self) -> bool:
        """Whether it is queued, starting or running."""
        return self.state in ("queued", "starting", "running")

    def __str__(self) -> str:
        left = f", about {describe_duration(self.seconds_left)} left" if self.seconds_left else ""
        counts = [
            f"{count:,} {key.replace('_', ' ')}" for key, count in self.trials.items() if count or key in _ALWAYS_SHOWN
        ]
        rows = {
            "Reason": self.reason,
            "Trials": ", ".join(counts),
            "Finding so far" if self.is_active else "Finding": self.best,
        }
        rows |= {"Folder": self.folder, "Log": self.log, "Error": self.error}
        return "\n".join(
            [f"{self.id}: {self.state}{left}", *(f"  {key}: {text}" for key, text in rows.items() if text)]
        )


def describe_job(details: Any, facts: dict[str, Any]) -> Job:
    """From Ray's record of the job and the bulletins in its log."""
    state = _STATES[details.status.value]
    if state == "failed" and facts.get("limit_reached"):  # To Ray, any exit status but 0 is a failure.
        state = "stopped"
    # Ray's message ends with the end of the log.
    return job_from_facts(details.submission_id, details.metadata["shiftsweep"], state, facts, details.message or "")


def job_from_facts(job_id: str, name: str, state: str, facts: dict[str, Any], log: str) -> Job:
    """A job that crashed has posted no error, and left its cause at the end of the `log`."""
    error = facts.get("error") or "; ".join(facts.get("causes", ())) or None
    if state == "failed" and not error:
        last_line = next(reversed(log.strip().splitlines()), "unknown")
        error = f"{scrub(last_line)}; see `shiftsweep logs {job_id}`"
    trials = {}
    if "trials" in facts:
        running = facts["running"] if state == "running" else 0
        counts = facts["trials"] | {"running": running, "waiting": facts["waiting"] + facts["running"] - running}
        trials = {key: counts.get(key, 0) for key in _ORDER}
    return Job(
        id=job_id,
        name=name,
        state=state,
        folder=facts.get("folder"),
        trials=trials,
        best=facts.get("best"),
        error=error,
        seconds_left=facts.get("seconds_left") if state == "running" else None,
        reason=facts.get("reason"),
    )


def sweep_name(source: SpecSource, folder: PathOrUri | None) -> str:
    """Unless `folder` is given it also names the folder, so different sweeps must not share one."""
    spec_folder = run_folder_of(source)
    given = folder.name if folder else spec_folder.resolve().name if spec_folder else source.name
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", given).strip("-.")[:80] or "sweep"
    return name if given.isascii() or folder else f"{name}-{content_id(given)[:6]}"
