"""Whether compiling for a GPU pays. It follows from the spec alone, so a resumed sweep decides as before."""

from collections import Counter

from shiftsweep.results.store.config import TrainingConfig, content_id
from shiftsweep.sweeps.plan.planning import Sweep

# On an H100, compiling one kind of step took 14 s, and saved 0.2 to 0.3 ms of each step on a full card.
MIN_COMPILED_STEPS = 50_000


def is_too_short_to_compile(sweep: Sweep) -> bool:
    """One answer for the whole sweep, since trials that share a warm-up must round alike."""
    steps: Counter[str] = Counter()
    for cell in (planned.cell for planned in sweep.cells):
        if isinstance(config := cell.config, TrainingConfig) and config.train.get("compile"):
            trials = len(cell.seeds) + sum(study.trials * len(study.seeds) for study in cell.studies)
            shape = config.full_method_name, [part.identity for part in config.sections.values()], config.batch_size
            steps[content_id(shape)] += trials * config.steps
    return steps.total() < MIN_COMPILED_STEPS * len(steps)
