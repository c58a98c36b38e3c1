"""Which solutions of a ridge search to export, and their networks."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from shiftsweep.core import Splits
from shiftsweep.core.evaluation.evaluate import checked_outputs, outputs_for
from shiftsweep.core.ridge.archive import disagreement
from shiftsweep.core.ridge.model_problem import NetworkProblem
from shiftsweep.errors import InputError
from shiftsweep.results.report.run import Run
from shiftsweep.results.store.records import Ride, RidgeRecord, TrialPlan
from shiftsweep.sweeps.data.dataset import Prepared, Preprocessing
from shiftsweep.sweeps.data.target import Target
from shiftsweep.sweeps.worker.building import create

DEFAULT_WITHIN = 0.02
# Each candidate is run on all validation rows.
_MAX_CANDIDATES = 100


@dataclass(frozen=True)
class Wanted:
    """One `solution` by its fingerprint, an `ensemble` of that many, or else the best by validation."""

    solution: str | None = None
    ensemble: int | None = None
    within: float | None = None

    def __post_init__(self) -> None:
        if self.solution is not None and self.ensemble is not None:
            raise InputError("give either --solution or --ensemble")
        if self.ensemble is not None and not (type(self.ensemble) is int and self.ensemble >= 2):
            raise InputError(f"--ensemble: must be a whole number of at least 2, not {self.ensemble!r}")
        if self.within is not None and self.ensemble is None:
            raise InputError("--within needs --ensemble")
        if self.within is not None and not (isinstance(self.within, int | float) and self.within >= 0):
            raise InputError(f"--within: must be a share of at least 0, not {self.within!r}")


def prepare_mnist(plan: TrialPlan, data_dir: Path) -> tuple[NetworkProblem, Prepared]:
    problem = create(plan.config, "problem").build(plan.seed, data_dir)
    splits = problem.splits()
    preprocessing = Preprocessing("arrays", splits.input_shape, has_bytes=True)
    return problem, Prepared(splits, preprocessing, Target("y", tuple("0123456789")))


def choose_networks(
    run: Run, record: RidgeRecord, problem: NetworkProblem, splits: Splits, wanted: Wanted
) -> dict[str, nn.Module]:
    """By fingerprint."""

    def load(ride: Ride) -> nn.Module:
        return problem.network(torch.tensor(run.solution(ride["fingerprint"], trial_id=record.plan.trial_id)))

    if wanted.solution is not None:
        return {wanted.solution: load(next(ride for ride in record.rides if ride["fingerprint"] == wanted.solution))}
    best = next(ride for ride in record.rides if ride["chosen"])
    if wanted.ensemble is None:
        return {best["fingerprint"]: load(best)}
    lowest = best["validation"] - (DEFAULT_WITHIN if wanted.within is None else wanted.within) * abs(best["validation"])
    others = [ride for ride in record.rides if ride["is_new"] and ride is not best and ride["validation"] >= lowest]
    good = [best, *sorted(others, key=lambda ride: -ride["validation"])][:_MAX_CANDIDATES]
    if record.plan.config.groups:  # Such a search promises that no shifted row chooses anything.
        splits = replace(splits, shifted_val={})
    places = most_different([_answers(load(ride), splits) for ride in good], wanted.ensemble)
    return {good[place]["fingerprint"]: load(good[place]) for place in places}


def most_different(answers: list[Tensor], count: int) -> list[int]:
    """The first, then each time the one farthest from its nearest chosen one. It never takes one that adds nothing.

    >>> most_different([torch.tensor(row) for row in ([0, 0, 0], [0, 0, 1], [1, 1, 1], [0, 0, 0])], 4)
    [0, 2, 1]
    """
    chosen, nearest = [0], [_distance(answers[0], other) for other in answers]
    while len(chosen) < count and max(nearest) > 0:
        chosen.append(place := nearest.index(max(nearest)))
        nearest = [min(known, _distance(answers[place], other)) for known, other in zip(nearest, answers, strict=True)]
    return chosen


def _answers(network: nn.Module, splits: Splits) -> Tensor:
    def forward(rows: Tensor) -> Tensor:
        return checked_outputs(network(rows), len(rows), splits.task.outputs)

    environments = [*splits.val.values(), *splits.shifted_val.values()]
    return splits.task.predict(torch.cat([outputs_for(forward, env.inputs) for env in environments]))


def _distance(first: Tensor, second: Tensor) -> float:
    return float((first - second).norm()) if first.is_floating_point() else disagreement(first, second)
