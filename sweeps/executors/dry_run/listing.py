"""The trials that a sweep would run, for `--dry-run`."""

from collections.abc import Container, Iterator
from typing import Any

import pandas as pd

from shiftsweep.results.analysis.cells import gather_cells
from shiftsweep.results.analysis.search.objective import Outcome
from shiftsweep.results.analysis.search.standing import StudyResults
from shiftsweep.results.store.records import FAILURES, TrialNames, TrialPlan
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.plan.planning import PlannedCell, Sweep

# Trial id, seed, held-out environment, role.
Entry = tuple[str | None, int, str | None, str]


def list_trials(sweep: Sweep, store: Store) -> tuple[pd.DataFrame, list[TrialPlan]]:
    """The listing, and the trials still to run. The costliest corner stands in for a search's unknown ones.

    A trial of a search has no id until it is proposed, and its winner none until the search ends.
    """
    store.read_plan()  # Refuses a newer format.
    contents = store.read_under(sweep.plan)
    names = store.read_names(contents)
    rows: list[dict[str, Any]] = []
    missing: dict[str | int, TrialPlan] = {}
    for planned, results in zip(sweep.cells, gather_cells(contents), strict=True):
        entries = [entry for search in results.searches for entry in _search_trials(planned, search, contents.records)]
        for search in results.searches or (None,):
            entries += _reported_trials(planned, search, names)
        entries += _front_trials(planned, results.searches[0], names) if results.searches else []
        config = max(planned.corners, key=sweep.resolver.cost)
        for name, seed, held_out, role in entries:
            status = contents.records[name].status if name in contents.records else "to run"
            if status in ("to run", *FAILURES):
                missing[name or len(rows)] = TrialPlan(config, seed, planned.cell.label, held_out)
            state = {"seed": seed, "held_out": held_out, "role": role, "status": status}
            rows.append({"trial_id": name, "method": planned.cell.label} | planned.cell.point | state)
    frame = pd.DataFrame(rows)
    # Grid points that make no difference to a method share its trials.
    frame = frame[frame["trial_id"].isna() | ~frame["trial_id"].duplicated()]
    frame = frame.drop(columns=[] if frame["held_out"].notna().any() else ["held_out"])
    return frame.reset_index(drop=True), list(missing.values())


def _search_trials(planned: PlannedCell, search: StudyResults, stored: Container[str]) -> Iterator[Entry]:
    """Under halving, a proposal that is not yet judged is listed with its first seed alone."""
    study = search.study
    runs = [(seed, env) for seed in study.seeds for env in planned.search_folds()]
    certain = len(runs) if study.rungs is None else 1
    waiting = study.inherited[len(search.history) :]
    for item in [*search.history, *waiting]:
        proposal = item.proposal if isinstance(item, Outcome) else item
        yield from ((name, *runs[0], "rung") for name in proposal.rung_ids if name in stored)
        is_open = not isinstance(item, Outcome) and not proposal.is_inherited
        for index, (name, (seed, env)) in enumerate(zip(proposal.trial_ids, runs, strict=False)):
            if name in stored or (is_open and index < certain):
                yield name, seed, env, "search"
    for _ in range(study.trials - len(search.history) - len(waiting)):
        yield from ((None, seed, env, "search") for seed, env in runs[:certain])
    finals = [(seed, env) for seed in study.finalist_seeds for env in planned.search_folds()]
    for finalist in search.finalists:
        yield from ((name, *run, "finalist") for name, run in zip(finalist.rerun.trial_ids, finals, strict=True))
    if len(search.outcomes) < study.trials:
        yield from ((None, seed, env, "finalist") for seed, env in finals * study.finalists)


def _reported_trials(planned: PlannedCell, search: StudyResults | None, names: TrialNames) -> Iterator[Entry]:
    best = search and search.winner
    is_known = search is None or (best is not None and not search.searching)
    config = planned.config(best.proposal.params) if best else planned.cell.config
    repeat = search.study.repeat if search else None
    for plan in planned.reported_trials(config, repeat):
        trial_id = names.trial_id(plan.key) if is_known else None
        yield trial_id, plan.seed, plan.held_out, "fold" if plan.held_out else "reported"
    for site, plan in zip(planned.cell.inner_sites, planned.inner_trials(config, repeat), strict=False):
        yield names.trial_id(plan.key) if is_known else None, plan.seed, site, "inner"


def _front_trials(planned: PlannedCell, search: StudyResults, names: TrialNames) -> Iterator[Entry]:
    """Until the search has ended, as many as it may come to."""
    unknown = planned.reported_trials(planned.cell.config) * search.study.most_beside_winner if search.searching else []
    for plan in planned.front_trials(search.front) or unknown:
        trial_id = None if unknown else names.trial_id(plan.key)
        yield trial_id, plan.seed, plan.held_out, "fold" if plan.held_out else "front"
