"""`compare --tune`: the same number of proposals for every method, as many as fit into some minutes."""

import json
from contextlib import suppress
from typing import Any

from shiftsweep.core.checks import check_range
from shiftsweep.errors import InputError
from shiftsweep.results.store.files import write_atomically
from shiftsweep.results.store.places import Place
from shiftsweep.search_spaces.source import SpecSource

_FEWEST_PROPOSALS, _MOST_PROPOSALS = 2, 200
_OF_NETWORKS = {"lr": {"log": [5e-4, 3e-2]}, "weight_decay": {"log": [1e-3, 3]}}
_OF_TREES = {
    "tree_lr": {"log": [0.02, 0.3]},
    "tree_depth": {"integer": [2, 6]},
    "tree_leaf_rows": {"log": [5, 100]},
    "tree_column_share": {"uniform": [0.3, 1]},
}


def search_block(source: SpecSource, folder: Place, minutes: float) -> dict[str, Any]:
    """A penalty's weight is not searched: validation rows from the training sites would always turn it off."""
    check_range("tune", minutes, 0.1, 100_000)
    has_trees = any(entry.get("method", label) == "boosted_trees" for label, entry in source.parse().methods.items())
    is_fine_tuned = "backbone_lr" in source.parse().train
    space = _OF_NETWORKS | (_OF_TREES if has_trees else {})
    space |= {"backbone_lr": {"log": [1e-5, 3e-4]}} if is_fine_tuned else {}
    return {"trials": _count_proposals(source, folder, minutes), "prune": False, "space": space}


def note_proposals(folder: Place, minutes: float, trials: int) -> None:
    """Timings vary, and the same command must continue the same search."""
    write_atomically(folder / "store" / "tuning.json", json.dumps({"minutes": minutes, "trials": trials}))


def _count_proposals(source: SpecSource, folder: Place, minutes: float) -> int:
    from shiftsweep.core.datasets.paths import resolve_data_dir
    from shiftsweep.results.store.store import Store
    from shiftsweep.sweeps.dry_run.forecast import TimingError, forecast
    from shiftsweep.sweeps.plan.planning import plan_sweep

    with suppress(OSError, ValueError, KeyError, TypeError):
        if (noted := json.loads((folder / "store" / "tuning.json").read_bytes()))["minutes"] == minutes:
            return int(noted["trials"])
    sweep = plan_sweep(source, resolve_data_dir(None))
    searched = [item for item in sweep.cells if item.cell.config["method"] not in ("majority", "linear")]
    one_round = [item.reported_trials(item.cell.config)[0] for item in searched]
    if not one_round:
        raise InputError("--tune: none of the methods has a setting to search")
    try:
        estimate = forecast(sweep, Store(folder), one_round)
    except TimingError as error:
        raise InputError(f"--tune cannot time the methods, as {error}; run it without --tune first") from error
    rounds = 60 * minutes * estimate.workers / estimate.worker_seconds
    return min(_MOST_PROPOSALS, max(_FEWEST_PROPOSALS, int(rounds)))
