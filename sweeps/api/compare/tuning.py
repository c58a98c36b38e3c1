"""`compare --tune`: the same number of proposals for every method, as many as fit into some minutes."""

import copy
import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from shiftsweep.core.checks import check_range
from shiftsweep.core.datasets.paths import resolve_data_dir
from shiftsweep.errors import InputError
from shiftsweep.names import find_name
from shiftsweep.results.store.files import write_atomically
from shiftsweep.results.store.places import PathOrUri
from shiftsweep.results.store.run_folder import claim
from shiftsweep.results.store.store import Store
from shiftsweep.search_spaces.schema import Spec
from shiftsweep.search_spaces.source import SpecSource
from shiftsweep.sweeps.executors.dry_run.forecast import TimingError, forecast
from shiftsweep.sweeps.plan.planning import plan_sweep

_FEWEST_PROPOSALS, _MOST_PROPOSALS = 2, 200
_NOTE = "tuning.json"
# Each setting's range, and its value in the first proposal.
Ranges = dict[str, tuple[dict[str, list[float]], float]]
_OF_NETWORKS: Ranges = {"lr": ({"log": [5e-4, 3e-2]}, 5e-3), "weight_decay": ({"log": [1e-3, 3]}, 0.1)}
_OF_BACKBONES: Ranges = {"backbone_lr": ({"log": [1e-5, 3e-4]}, 1e-4)}
_OF_TREES: Ranges = {
    "tree_lr": ({"log": [0.02, 0.3]}, 0.1),
    "tree_depth": ({"integer": [2, 6]}, 6),
    "tree_leaf_rows": ({"log": [5, 100]}, 20),
    "tree_column_share": ({"uniform": [0.3, 1]}, 1),
}
# A penalty's weight ranges this many times below and above its default.
_WEIGHT_FACTOR = 30
_FEWEST_KEPT = 0.02
_UNSEARCHED = ("majority", "linear", "stable_columns")


def search_block(source: SpecSource, folder: PathOrUri, minutes: float, ray: bool, columns: int) -> dict[str, Any]:
    """What `--set` has fixed is not searched, and what it says under `search` holds."""
    check_range("tune", minutes, 0.1, 100_000)
    document = dict(source.document)
    given = document.pop(find_name("search", document) or "search", None) or {}
    plain = replace(source, document=copy.deepcopy(document))
    spec = plain.parse()
    has_trees = any(entry.get("method", label) == "boosted_trees" for label, entry in spec.methods.items())
    ranges = _OF_NETWORKS | (_OF_TREES if has_trees else {}) | (_OF_BACKBONES if "backbone_lr" in spec.train else {})
    fixed = [key.rpartition(".")[2] for key in source.overridden]
    ranges = {name: entry for name, entry in ranges.items() if find_name(name, fixed) is None}
    space: dict[str, Any] = {name: span for name, (span, _) in ranges.items()}
    start, starts = {name: first for name, (_, first) in ranges.items()}, []
    for label, entry in spec.methods.items():
        own = _against_shortcuts(spec, entry, columns, [*fixed, *(given.get("space") or ())])
        for name, (span, _) in own.items():
            space.setdefault(name, []).append(span | {"method": label})
        if (start or own) and entry.get("method", label) not in _UNSEARCHED:
            starts.append({"method": label} | start | {name: first for name, (_, first) in own.items()})
    space |= given.get("space") or {}
    trials = given.get("trials") or _count_proposals(plain, folder, minutes, ray)
    return {"trials": trials, "prune": False, **({"start_from": starts} if starts else {}), **given, "space": space}


def _against_shortcuts(spec: Spec, entry: dict[str, Any], columns: int, fixed: list[str]) -> Ranges:
    """A method's budget and its penalty's weight, around the profile's values.

    They are searched only by the worst group. The mean over validation rows would always turn the penalty off.
    """
    found: Ranges = {}
    if spec.rule not in ("by_method", "worst_group") and (spec.rule or not spec.groups):
        return found
    if weight := entry.get("penalty_weight"):
        found["penalty_weight"] = {"log": [weight / _WEIGHT_FACTOR, weight * _WEIGHT_FACTOR]}, weight
    if (count := entry.get("keep_columns")) and columns > 1:
        found["keep_columns"] = {"log": [1, columns]}, count
    if share := entry.get("keep"):
        found["keep"] = {"log": [_FEWEST_KEPT, 0.9]}, share
    return {name: item for name, item in found.items() if find_name(name, fixed) is None}


def note_proposals(source: SpecSource, folder: PathOrUri, minutes: float) -> None:
    """Timings vary, and the same command must continue the same search."""
    if search := source.parse().search:
        with claim(folder) as store:
            write_atomically(store.root / _NOTE, json.dumps({"minutes": minutes, "trials": search.trials}))


def _count_proposals(source: SpecSource, folder: PathOrUri, minutes: float, ray: bool) -> int:
    store, fewest = Store(folder), _FEWEST_PROPOSALS
    with suppress(OSError, ValueError, KeyError, TypeError):
        if (noted := json.loads((store.root / _NOTE).read_bytes()))["minutes"] == minutes:
            return int(noted["trials"])
        if noted["minutes"] < minutes:
            fewest = int(noted["trials"])
    sweep = plan_sweep(source, resolve_data_dir(None))
    searched = [item for item in sweep.cells if item.cell.config.method.name not in _UNSEARCHED]
    one_round = [item.reported_trials(item.cell.config)[0] for item in searched]
    if not one_round:
        raise InputError("--tune: none of the methods has a setting to search")
    try:
        estimate = forecast(sweep, store, one_round, ray)
    except TimingError as error:
        raise InputError(f"--tune cannot time the methods, as {error}; run it without --tune first") from error
    rounds = 60 * minutes * estimate.workers / estimate.worker_seconds
    return max(fewest, min(_MOST_PROPOSALS, int(rounds)))
