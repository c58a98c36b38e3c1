"""What the driver and a worker tell each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shiftsweep.results.store.places import PathOrUri
from shiftsweep.results.store.records import TrialPlan
from shiftsweep.sweeps.plan.workplace import Workplace
from shiftsweep.sweeps.worker.watchdog import WatchdogOrder

# These would bring torch into the workers of benchmarks/scheduling.py, of which 64 must fit in memory.
if TYPE_CHECKING:
    from torch import Tensor

    from shiftsweep.core.ridge.rides import Job
    from shiftsweep.core.ridge.settings import RidgeSettings
    from shiftsweep.sweeps.schedule.shared_checkpoints import SharedCheckpoint


@dataclass(frozen=True)
class Assignment:
    """A trial, and how to run it."""

    plan: TrialPlan
    run_folder: PathOrUri
    workplace: Workplace
    checkpoint_seconds: float
    retain_checkpoint: bool
    threads: int = 1
    shared_checkpoints: "Sequence[SharedCheckpoint]" = ()
    rule: str | None = None
    replays_on_gpu: bool = True
    compiles_on_gpu: bool = True
    watchdog: WatchdogOrder = field(default_factory=WatchdogOrder)


@dataclass(frozen=True)
class PackOrder:
    """Take on these trials, and report after `seconds`. With `until_room`, report as soon as another would fit."""

    assignments: Sequence[Assignment] = ()
    seconds: float = 0.0
    until_room: bool = False


@dataclass(frozen=True)
class TrialReport:
    """`record` is the JSON of its result, once it has ended. Other trials can fork from it at `shared_step`."""

    progress: float
    shared_step: int
    warnings: list[str]
    # NFS may hide a new file from the driver for a while, and S3 would take a request.
    record: str | None


@dataclass(frozen=True)
class PackReport:
    """`trials` is by trial id. `utilisation` is the GPU's, in percent."""

    trials: dict[str, TrialReport]
    wants_more: bool
    device: str = "cpu"
    utilisation: int | None = None
    storage_error: str | None = None


@dataclass(frozen=True)
class RideOrder:
    """The rides that one task is to take. It is handed the problem too."""

    method: str
    settings: "RidgeSettings"
    seed: int
    jobs: "list[tuple[Job, dict[str, Tensor]]]"
    dtype: str
