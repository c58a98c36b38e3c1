"""Running successive halving: where the rungs lie, and the trials that take a proposal from one to the next."""

import math
from collections.abc import Sequence
from dataclasses import replace

from shiftsweep.core.recipe import Recipe
from shiftsweep.results.analysis.search.halving import REDUCTION, Ladder
from shiftsweep.results.analysis.search.objective import Outcome
from shiftsweep.results.store.config import TrialConfig
from shiftsweep.results.store.records import Proposal, TrialPlan
from shiftsweep.sweeps.schedule.search.driver import StudyDriver


def rung_steps(recipe: Recipe, shares: Sequence[float]) -> list[int]:
    """The first evaluations after those shares of the steps in which a trial may be judged."""
    train, judged = recipe.train, recipe.judged_steps
    wanted = [max(judged.start + max(1, round(share * len(judged))), train.eval_from) for share in shares]
    return [min(train.steps, math.ceil(step / train.eval_every) * train.eval_every) for step in wanted]


class HalvingDriver(StudyDriver):
    """The first cohort has `startup_trials` proposals, and each later one `parallel`. It waits for those before it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._ladder = Ladder(self.study, self.records)
        self._plans: dict[int, dict[str, TrialPlan]] = {}
        self._sent: set[str] = set()

    def horizon(self, number: int) -> int:
        """Which is the number of the first proposal in its cohort."""
        if number in self.stored and not self.stored[number].is_provisional:
            return self.stored[number].cohort
        if number < max(self.search.startup_trials, len(self.study.inherited)):
            return 0
        cohort: int = self.stored[number - 1].cohort
        return cohort if cohort and number - cohort < self.search.parallel else number

    def with_trials(self, proposal: Proposal, config: TrialConfig | None, known: list[Outcome]) -> Proposal:
        if config is None:
            return replace(proposal, cohort=len(known))
        rungs, whole = ([plan.trial_id for plan in plans] for plans in self._trials(config, proposal))
        return replace(proposal, trial_ids=whole, rung_ids=rungs, cohort=len(known))

    def review(self, unjudged: Sequence[Proposal]) -> tuple[list[Outcome], list[TrialPlan]]:
        cohort = [proposal for proposal in unjudged if proposal.cohort == unjudged[0].cohort]
        if not cohort:
            return [], []
        for proposal in cohort:
            self.store_selections(proposal)
        following = cohort[-1].number + 1
        if following < self.study.trials and self.horizon(following) == cohort[0].cohort:
            return [], self._unsent(cohort, [name for proposal in cohort for name in proposal.all_trial_ids[:1]])
        climb = self._ladder.climb(cohort)
        if climb.needed:
            return [], self._unsent(cohort, climb.needed)
        self._ladder.close(climb)
        if self._sent and self.sweep.spec.checkpoints.retain != "all":
            for name in (name for item in cohort for name in item.rung_ids if name not in item.trial_ids):
                if name in self.records and self.records[name].status == "pruned":
                    self.store.trim_checkpoints(name, keep=0)
        self._plans, self._sent = {}, set()
        return climb.outcomes, []

    def search_trials_to_come(self, unproposed: int) -> int:
        """If a third go on from each rung."""
        early = len(self.study.rungs or ())
        further_seeds = (len(self.study.seeds) - 1) / math.pow(REDUCTION, early + 1)
        return math.ceil(unproposed * (sum(math.pow(REDUCTION, -rung) for rung in range(early + 1)) + further_seeds))

    def _unsent(self, cohort: Sequence[Proposal], names: list[str]) -> list[TrialPlan]:
        ready = []
        for name in names:
            if name not in self._sent and name not in self.records:
                self._sent.add(name)
                ready.append(self._plan(next(item for item in cohort if name in item.all_trial_ids), name))
        return ready

    def _plan(self, proposal: Proposal, name: str) -> TrialPlan:
        if proposal.number not in self._plans:
            rungs, whole = self._trials(self.planned.config(proposal.params), proposal)
            # Of two rungs at the same step, the first says what the trial continues.
            self._plans[proposal.number] = {plan.trial_id: plan for plan in reversed(rungs + whole)}
        return self._plans[proposal.number][name]

    def _trials(self, config: TrialConfig, proposal: Proposal) -> tuple[list[TrialPlan], list[TrialPlan]]:
        """Those of the early rungs, and the whole trial on each seed."""
        recipe, whole = self.sweep.training.recipe(config), self.plans(config, self.study.seeds)
        steps = rung_steps(recipe, self.study.rungs or ())
        paused = [
            replace(whole[0], pruning={"until": step}) if step < recipe.train.steps else whole[0] for step in steps
        ]
        rungs, continues = [], None
        for plan in self.named(paused, proposal.rung_ids):
            rungs.append(replace(plan, continues=continues))
            if plan.pauses_at:
                continues = plan.trial_id, plan.pauses_at
        first, *others = self.named(whole, proposal.trial_ids)
        return rungs, [replace(first, continues=continues), *others]
