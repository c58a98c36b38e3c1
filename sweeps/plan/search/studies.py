"""The studies of one cell, one for each repeat, and what their ids depend on."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from shiftsweep.results.store.config import TrainingConfig, TrialConfig, content_id
from shiftsweep.results.store.records import Proposal, Study
from shiftsweep.search_spaces.search import Search
from shiftsweep.sweeps.plan.search.samplers import Sampler
from shiftsweep.sweeps.plan.search.space import Space, as_records
from shiftsweep.wording import counted


def plan_studies(
    search: Search,
    sampler: Sampler,
    space: Space,
    corners: list[TrialConfig],
    starts: list[Proposal],
    rule: str,
    rule_code: str | None,
) -> Iterator[Study]:
    ranges, rungs = as_records(space), search.rungs if search.halves else None
    settings = study_settings(search) | {"sampler_code": sampler.code}
    for repeat in range(search.repeats):
        seeds, finalist_seeds = search.seeds_of(repeat)
        study = Study(
            "",
            ranges,
            search.trials,
            seeds,
            rule,
            sampler.name,
            search.minimize_weights,
            rungs=rungs,
            starts=starts,
            finalists=search.finalists,
            finalist_seeds=finalist_seeds,
            repeat=repeat,
            settings=settings,
            front_points=0 if repeat else search.front_points,
            measures_latency=all(isinstance(c, TrainingConfig) and c.train.get("latency_rows") for c in corners),
        )
        key = content_id([search_key(study), [corner.key for corner in corners], rule_code])
        yield replace(study, study_id=key, key=key)


def study_settings(search: Search) -> dict[str, Any]:
    prune_after = search.prune_after if search.prune and not search.halves else None
    return {"sampler_seed": search.sampler_seed, "startup_trials": search.startup_trials, "prune_after": prune_after}


def search_key(study: Study) -> str:
    """`trials`, `parallel` and the finalists are left out: changing them continues a study."""
    names = ("space", "rule", "seeds", "sampler", "minimize_weights", "rungs", "given_starts", "repeat", "settings")
    return content_id([getattr(study, name) for name in names])


def describe_study(study: Study, search: Search) -> Iterator[str]:
    """Where it does not simply make the proposals that the spec asks for."""
    if study.points:
        points = counted(study.points, "point")
        yield f"its space has only {points}, so the search ends once it has tried them, and not at {search.trials:,}"
    defaults = sum(start.is_default for start in study.starts)
    if (given := len(study.given_starts) - defaults) > (room := search.trials - defaults):
        yield f"only {room:,} of the {given:,} settings in search.start_from are tried"
