"""Where one study stands: its proposals' outcomes, its finalists, its winner and its front."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

from shiftsweep.results.analysis.search.halving import Ladder
from shiftsweep.results.analysis.search.objective import Outcome, judge, pareto_front, spread_out, winner
from shiftsweep.results.analysis.selection import needs_folds
from shiftsweep.results.store.records import Cell, Proposal, Study, TrialNames, TrialRecord, trial_key

Judge = Callable[[Study, Proposal, Mapping[str, TrialRecord]], Outcome | None]


@dataclass(frozen=True)
class Finalist:
    """`rerun` has its trials on the finalists' seeds, and `result` is their outcome once they have ended."""

    searched: Outcome
    rerun: Proposal
    result: Outcome | None


@dataclass(frozen=True)
class StudyResults:
    """`history` has the proposals in order, judged if finished."""

    study: Study
    history: list[Outcome | Proposal]
    finalists: list[Finalist]

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return [item for item in self.history if isinstance(item, Outcome)]

    @property
    def proposals(self) -> list[Proposal]:
        return [item.proposal if isinstance(item, Outcome) else item for item in self.history]

    @property
    def searching(self) -> bool:
        return len(self.outcomes) < self.study.trials or any(item.result is None for item in self.finalists)

    @cached_property
    def winner(self) -> Outcome | None:
        """So far, and with its objective value in the search."""
        if not self.finalists or self.searching:
            return winner(self.outcomes)
        best = winner(item.result for item in self.finalists if item.result)
        return next((item.searched for item in self.finalists if item.result is best), None)

    @cached_property
    def front(self) -> list[Outcome]:
        """The points to train again, once the search has ended. The winner is one, even if a finalist's rerun chose
        it from behind the front.
        """
        if not self.study.front_points or self.searching or self.winner is None:
            return []
        return spread_out(pareto_front(self.outcomes), self.winner, self.study.front_points)

    @property
    def is_provisional(self) -> bool:
        judged = [*self.outcomes, *(item.result for item in self.finalists if item.result)]
        return any(outcome.has_failed or outcome.proposal.is_provisional for outcome in judged)

    def trial_ids(self) -> list[str]:
        proposals = [*self.proposals, *(item.rerun for item in self.finalists)]
        return [name for proposal in proposals for name in proposal.all_trial_ids]


def gather_study(
    cell: Cell, study: Study, stored: Mapping[int, Proposal], records: Mapping[str, TrialRecord], judge: Judge = judge
) -> StudyResults:
    asked = [stored[number] for number in range(study.trials) if number in stored]
    if study.rungs is None:
        return with_finalists(cell, study, [judge(study, item, records) or item for item in asked], records)
    return with_finalists(cell, study, list(_halved(study, asked, records)), records)


def with_finalists(
    cell: Cell, study: Study, history: list[Outcome | Proposal], records: Mapping[str, TrialRecord]
) -> StudyResults:
    outcomes, finalists = [item for item in history if isinstance(item, Outcome)], []
    on_fresh_seeds = replace(study, seeds=study.finalist_seeds)
    folds = cell.facts.train_envs if needs_folds(study.rule) else [None]
    best = _best_few(study, outcomes) if len(outcomes) == study.trials else []
    stored = TrialNames(record for record in records.values() if best and record.plan.seed in study.finalist_seeds)
    for outcome in best:
        keys = [trial_key(outcome.config_key, seed, env) for seed in study.finalist_seeds for env in folds]
        rerun = Proposal(outcome.proposal.number, outcome.proposal.params, [stored.trial_id(key) for key in keys])
        finalists.append(Finalist(outcome, rerun, judge(on_fresh_seeds, rerun, records)))
    return StudyResults(study, history, finalists)


def contenders(study: Study, outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Best first, and each configuration once. Halving lets too few finish, so there it is all, by their rung."""
    scored = [o for o in outcomes if o.status == "done" or (study.rungs is not None and o.objective_value is not None)]
    distinct: dict[str | None, Outcome] = {}
    for outcome in sorted(scored, key=lambda outcome: (-outcome.rung, -(outcome.objective_value or 0))):
        distinct.setdefault(outcome.config_key, outcome)
    return list(distinct.values())


def _best_few(study: Study, outcomes: list[Outcome]) -> list[Outcome]:
    best = contenders(study, outcomes)[: study.finalists] if study.finalists else []
    return best if len(best) > 1 else []


def _halved(
    study: Study, proposals: list[Proposal], records: Mapping[str, TrialRecord]
) -> Iterator[Outcome | Proposal]:
    ladder, is_waiting = Ladder(study, records), False
    for _, members in groupby(proposals, key=lambda proposal: proposal.cohort):
        cohort = list(members)
        climb = ladder.climb(cohort)
        if is_waiting := is_waiting or bool(climb.needed):
            yield from cohort
        else:
            ladder.close(climb)
            yield from climb.outcomes
