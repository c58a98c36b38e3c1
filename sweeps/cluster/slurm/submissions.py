"""The jobs that this user has submitted, a small file for each. Slurm forgets a job minutes after it ends."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from shiftsweep.results.store.files import write_atomically
from shiftsweep.sweeps.cluster.slurm.script import Order, job_name, log_path
from shiftsweep.sweeps.trust import state_folder


@dataclass(frozen=True)
class Submission:
    """`ended_as` is Slurm's last word on the job, if anyone asked before it forgot."""

    number: str
    name: str
    folder: str
    log: str
    submitted_at: float
    ended_as: str | None = None

    @classmethod
    def of(cls, order: Order, number: str) -> "Submission":
        return cls(number, order.name, order.run_folder, log_path(order.log_folder, order.name, number), time.time())

    @property
    def queue_key(self) -> tuple[str, str]:
        return self.number, job_name(self.name)

    @property
    def id(self) -> str:
        return f"{self.name}-{self.number}"

    @property
    def path(self) -> Path:
        return submissions_folder() / f"{self.id}.json"

    def is_called(self, job: str) -> bool:
        return job in (self.name, self.id, self.number)

    def save(self) -> None:
        write_atomically(self.path, json.dumps(asdict(self)))

    def read_log(self) -> str:
        try:
            return Path(self.log).read_bytes().decode(errors="replace")
        except OSError:
            return ""


def submissions_folder() -> Path:
    return state_folder() / "slurm"


def read_submissions() -> list[Submission]:
    """Oldest first."""
    found = []
    for path in submissions_folder().glob("*.json"):
        with suppress(OSError, ValueError, TypeError):
            found.append(Submission(**json.loads(path.read_bytes())))
    return sorted(found, key=lambda submission: submission.submitted_at)
