"""Optuna studies, rebuilt in memory from stored proposals. Nothing is kept in Optuna's own storage."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState, create_trial

from shiftsweep.results.analysis.search.objective import Outcome
from shiftsweep.results.store.curves import Score
from shiftsweep.results.store.records import Proposal, Study

MIN_FOR_IMPORTANCE = 4
# A proposal with any other status has failed.
_STATES = {"done": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "running": TrialState.RUNNING}


def distributions(space: Mapping[str, Mapping[str, Any]]) -> dict[str, BaseDistribution]:
    return {name: _distribution(dimension) for name, dimension in space.items()}


def _distribution(dimension: Mapping[str, Any]) -> BaseDistribution:
    if dimension["kind"] == "choice":
        return CategoricalDistribution(dimension["values"])
    (low, high), is_log = dimension["values"], dimension["kind"] == "log"
    if dimension["whole"]:
        return IntDistribution(int(low), int(high), log=is_log, step=int(dimension.get("step", 1)))
    return FloatDistribution(low, high, log=is_log, step=dimension.get("step"))


def build_study(
    study: Study,
    score: Score,
    history: Iterable[Outcome | Proposal],
    sampler: optuna.samplers.BaseSampler | None = None,
    name: str | None = None,
    storage: optuna.storages.BaseStorage | None = None,
) -> optuna.Study:
    """A study whose values are scores under the rule. A bare proposal is one that is still running."""
    directions = [StudyDirection.MAXIMIZE if score.sign > 0 else StudyDirection.MINIMIZE]
    if study.minimize_weights:
        directions.append(StudyDirection.MINIMIZE)
    with quiet_optuna():
        result = optuna.create_study(study_name=name, directions=directions, sampler=sampler, storage=storage)
    result.set_user_attr("rule", study.rule)
    space = distributions(study.space)
    result.add_trials(as_trial(study, score.sign, space, item) for item in history)
    return result


def always_searched(study: Study) -> list[str]:
    """The settings that every proposal has."""
    return [name for name, item in study.space.items() if "when" not in item]


def with_all_settings(study: Study, outcomes: Iterable[Outcome]) -> list[Outcome]:
    """The defaults may lie outside a range."""
    return [outcome for outcome in outcomes if outcome.proposal.params.keys() >= set(always_searched(study))]


def why_no_importances(study: Study, done: Sequence[Outcome]) -> str | None:
    usable = with_all_settings(study, done)
    if len(always_searched(study)) < 2:
        return "it takes two settings that every proposal has, and one with `when` does not count"
    if len(usable) < MIN_FOR_IMPORTANCE:
        return f"it takes {MIN_FOR_IMPORTANCE} scored proposals within the ranges, and this search has {len(usable)}"
    return "all proposals have the same score" if len({outcome.objective_value for outcome in usable}) == 1 else None


def has_importances(study: Study, done: Sequence[Outcome]) -> bool:
    return why_no_importances(study, done) is None


def importances(study: Study, score: Score, done: Sequence[Outcome]) -> dict[str, float]:
    """How much each setting matters for reaching the best 30% of `done` (PED-ANOVA), highest first."""
    with quiet_optuna(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return optuna.importance.get_param_importances(
            build_study(study, score, with_all_settings(study, done)),
            params=always_searched(study),
            evaluator=optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3),
            target=lambda trial: -score.sign * trial.values[0],
        )


@contextmanager
def quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


def as_trial(study: Study, sign: float, space: dict[str, BaseDistribution], item: Outcome | Proposal) -> FrozenTrial:
    proposal, status = (item.proposal, item.status) if isinstance(item, Outcome) else (item, "running")
    values, intermediate = None, {}
    if isinstance(item, Outcome) and item.objective_value is not None:
        if status == "done":
            values = (
                [sign * item.objective_value, item.size] if study.minimize_weights else [sign * item.objective_value]
            )
        if not study.minimize_weights and item.step is not None:
            # TPE ranks pruned trials by how far they came, which under halving is their rung.
            intermediate = {item.step if study.rungs is None else item.rung: sign * item.objective_value}
    return create_trial(
        state=_STATES.get(status, TrialState.FAIL),
        values=values,
        params=proposal.params,
        distributions={name: space[name] for name in proposal.params},
        intermediate_values=intermediate,
        user_attrs={"status": status, "trial_ids": proposal.trial_ids},
    )
