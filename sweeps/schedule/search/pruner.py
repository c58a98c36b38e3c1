"""What a study's driver asks of a way to prune."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from shiftsweep.results.analysis.search.objective import Outcome
from shiftsweep.results.store.config import TrialConfig
from shiftsweep.results.store.records import Proposal, Study, TrialNames, TrialPlan, TrialRecord
from shiftsweep.results.store.store import Store
from shiftsweep.search_spaces.search import Search
from shiftsweep.sweeps.plan.planning import PlannedCell, Sweep
from shiftsweep.sweeps.schedule.picks import store_picks


@dataclass
class Pruner(ABC):
    """`stored` and `records` are the driver's, and grow as the study goes on."""

    sweep: Sweep
    search: Search
    planned: PlannedCell
    study: Study
    stored: Mapping[int, Proposal]
    records: Mapping[str, TrialRecord]
    store: Store
    names: TrialNames

    @abstractmethod
    def horizon(self, number: int) -> int:
        """How many outcomes proposal `number` is based on."""

    @abstractmethod
    def with_trials(self, proposal: Proposal, config: TrialConfig | None, known: list[Outcome]) -> Proposal:
        """A new proposal with all that decides its fate. It has no `config` if its settings cannot run."""

    @abstractmethod
    def review(self, unjudged: Sequence[Proposal]) -> tuple[list[Outcome], list[TrialPlan]]:
        """The outcomes that are now known, and the trials that may start and were not handed out before."""

    @abstractmethod
    def trials_to_come(self, unproposed: int) -> int:
        """At most, counting those of the open proposals that have not been handed out."""

    def plans(self, config: TrialConfig, seeds: Sequence[int]) -> list[TrialPlan]:
        label = self.planned.cell.label
        return [TrialPlan(config, seed, label, env) for seed in seeds for env in self.planned.search_folds()]

    def named(self, plans: Sequence[TrialPlan], promised: Sequence[str] = ()) -> list[TrialPlan]:
        """Under the ids that a stored proposal has `promised`, or else those that the folder has for the same work."""
        return [self.names.name(plan, name) for plan, name in zip_longest(plans, promised)]

    def store_picks(self, proposal: Proposal) -> None:
        store_picks(self.sweep, self.store, self.records, proposal.all_trial_ids)
