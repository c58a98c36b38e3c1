"""How far the test score of a search's winner might move if the search were run again."""

import math
from collections.abc import Callable, Mapping
from statistics import variance

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.analysis.claims.paired import Variance
from shiftsweep.results.analysis.search.objective import Outcome
from shiftsweep.results.analysis.search.standing import contenders
from shiftsweep.results.analysis.selection import Pick, needs_folds, pick_by_folds, pick_step
from shiftsweep.results.store.curves import Curves
from shiftsweep.results.store.records import TrialRecord

_FEWEST, _SHARE = 4, 0.25


def search_variance(
    results: CellResults, test_score: Callable[[Curves, Pick], float], records: Mapping[str, TrialRecord]
) -> Variance:
    """Another search would end at something like one of this one's best proposals, so it is their spread, or NaN.

    Their test scores only widen an interval, and choose nothing. Repeats show the variance directly, and need none.
    """
    if len(results.searches) != 1 or (search := results.searches[0]).study.points == 1:
        return Variance()
    ranked = contenders(search.study, search.outcomes)
    # One that halving stopped early is only taken to make up the fewest: it may differ just by being half trained.
    ended = sum(outcome.has_passed(search.study.rungs or ()) for outcome in ranked)
    best = ranked[: max(_FEWEST, min(ended, round(_SHARE * search.study.trials)))]
    scores = [test_score(*_selected(results, outcome, records)) for outcome in best]
    return Variance(variance(scores), len(scores) - 1) if len(scores) > 1 else Variance(math.nan, 1)


def _selected(results: CellResults, outcome: Outcome, records: Mapping[str, TrialRecord]) -> tuple[Curves, Pick]:
    rule = results.searches[0].study.rule
    folds = outcome.proposal.trial_ids[: len(results.cell.facts.train_envs)]
    trials = [records[name] for name in (folds if needs_folds(rule) else [outcome.trial_id])]
    pick = pick_by_folds(rule, trials) if needs_folds(rule) else pick_step(rule, trials[0])
    assert pick is not None
    return trials[0].curves, pick
