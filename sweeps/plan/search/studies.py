"""The studies of one cell, one for each repeat, and what their ids depend on."""

from collections.abc import Iterator
from typing import Any

from shiftsweep.results.store.records import Config, Study, content_id
from shiftsweep.search_spaces.schema import Search
from shiftsweep.sweeps.plan.search.points import Params
from shiftsweep.sweeps.plan.search.samplers import Sampler
from shiftsweep.sweeps.plan.search.space import Space, as_records


def plan_studies(
    search: Search,
    sampler: Sampler,
    space: Space,
    corners: list[Config],
    starts: list[Params],
    rule: str,
    rule_code: str | None,
) -> Iterator[Study]:
    ranges, rungs = as_records(space), search.rungs if search.halves else None
    pruning = {"rungs": rungs} if search.halves else bool(search.prune) and search.prune_after
    for repeat in range(search.repeats):
        seeds, finalist_seeds = search.seeds_of(repeat)
        # `trials`, `parallel` and the finalists are left out: changing them continues a study.
        identity: list[Any] = [corners, ranges, rule, seeds, sampler.name, search.sampler_seed]
        identity += [search.startup_trials, search.minimize_weights, pruning]
        identity += filter(None, [rule_code, sampler.code, starts, repeat])
        yield Study(
            content_id(identity),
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
        )


def describe_study(study: Study, search: Search) -> Iterator[str]:
    """Where it does not simply make the proposals that the spec asks for."""
    if study.points:
        points = f"{study.points:,} point{'s' * (study.points > 1)}"
        yield f"its space has only {points}, so the search ends once it has tried them, and not at {search.trials:,}"
    if len(study.starts) > search.trials:
        yield f"only {search.trials:,} of the {len(study.starts):,} settings in search.start_from are tried"
