"""Getting a finished trial back as it was at one of its steps."""

from collections.abc import Iterable
from contextlib import suppress

from shiftsweep.core import Splits, Trial
from shiftsweep.core.serialization import DamagedCheckpointError, unpack
from shiftsweep.results.store.records import TrialPlan
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.worker.building import new_trial


def trial_at_step(stores: Iterable[Store], plan: TrialPlan, step: int, splits: Splits) -> Trial:
    """On the CPU, with the weights that were evaluated. What no checkpoint covers is trained again."""
    trial = new_trial(plan.training, splits, plan.seed, "cpu")
    for store in stores:
        earlier = [saved.path for saved in store.checkpoints(plan.trial_id) if saved.step <= step]
        for path in (*earlier, store.selected_path(plan.trial_id)):
            with suppress(DamagedCheckpointError, OSError):
                if trial.steps_done < unpack(saved := path.read_bytes())["steps_done"] <= step:
                    trial.restore(saved)
    while trial.steps_done < step:
        trial.step()
    trial.adopt_average()
    if "batch_norm" in plan.config.versions:
        trial.evaluate()  # It fits BatchNorm to the mask.
    return trial
