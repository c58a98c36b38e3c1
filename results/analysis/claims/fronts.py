"""What the points of each Pareto front score at test, on seeds that had no part in choosing them."""

from dataclasses import dataclass

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.analysis.claims.entries import Headline
from shiftsweep.results.analysis.search.objective import Outcome
from shiftsweep.results.analysis.summary import CellSummary, Estimate, summarize_training


@dataclass(frozen=True)
class FrontPoint:
    """`searched` is its proposal in the search of `owner`, and `fresh` sums up its trials on the reported seeds."""

    owner: CellResults
    searched: Outcome
    fresh: CellSummary

    @property
    def is_winner(self) -> bool:
        return self.searched is self.owner.winner

    @property
    def size_metric(self) -> str:
        return self.owner.searches[0].study.minimizes

    @property
    def search_score(self) -> float:
        return self.owner.cell.searches_by.sign * (self.searched.objective_value or 0.0)

    @property
    def trial_id(self) -> str | None:
        """Of its first seed with a result."""
        return next((self.fresh.results.trials[seed].plan.trial_id for seed in self.fresh.selected_steps), None)

    def estimate(self, metric: str) -> Estimate:
        return self.fresh.estimates.get(metric, Estimate())


@dataclass(frozen=True)
class Fronts:
    """`rule` picks the step of each fresh trial."""

    rule: str
    headline: Headline
    points: list[FrontPoint]

    def of(self, results: CellResults) -> list[FrontPoint]:
        return [point for point in self.points if point.owner is results]

    @property
    def protocol(self) -> str:
        study = self.points[0].owner.searches[0].study
        return (
            f"The test scores are of up to {study.front_points} points of each front, trained again on the reported "
            "seeds: the winner, the two ends, and others spread between them. The search chose them by "
            f"{study.rule} on its own seeds, and {self.rule} picks each new trial's step. The error is the standard "
            "error over the reported seeds. "
            "If you choose a point by its test score, that score becomes optimistic."
        )


def gather_fronts(cells: list[CellResults], rule: str, headline: Headline) -> Fronts:
    points = [FrontPoint(r, outcome, summarize_training(own, rule)) for r in cells for outcome, own in r.front]
    return Fronts(rule, headline, points)
