"""Whether compiling for a GPU pays. It follows from the spec alone, so a resumed sweep decides as before."""

from collections import Counter

from shiftsweep.results.store.records import content_id
from shiftsweep.sweeps.plan.planning import Sweep

# On an H100, compiling one kind of step took 14 s, and saved 0.2 to 0.3 ms of each step on a full card.
MIN_COMPILED_STEPS = 50_000


def is_too_short_to_compile(sweep: Sweep) -> bool:
    """One answer for the whole sweep, since trials that share a warm-up must round alike."""
    steps: Counter[str] = Counter()
    for cell in (planned.cell for planned in sweep.cells):
        if (train := cell.config.get("train", {})).get("compile"):
            trials = len(cell.seeds) + sum(study.trials * len(study.seeds) for study in cell.studies)
            shape = [cell.config.get(key) for key in ("method", "data", "model")], train.get("batch_size")
            steps[content_id(shape)] += trials * train["steps"]
    return steps.total() < MIN_COMPILED_STEPS * len(steps)
