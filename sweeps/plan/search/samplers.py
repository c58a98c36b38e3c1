"""The samplers that a spec can name, and the user's own as `module:object`."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial

from optuna import samplers

from shiftsweep.core.interfaces import describe_code
from shiftsweep.errors import SettingError, one_line
from shiftsweep.extras import describe_missing, has_extra
from shiftsweep.names import require_name
from shiftsweep.sweeps.plan.user_code import import_object

_KEY = "search.sampler"


@dataclass(frozen=True)
class Sampler:
    """`make(seed=...)` gives an Optuna sampler.

    One that `has_state` is asked for every proposal in order, again after a restart. Any other is made anew for each.
    One that `ranks_pruned` is told which proposals were pruned. Any other takes the score that they reached as final.
    """

    name: str
    make: Callable[..., samplers.BaseSampler]
    description: str = ""
    _: KW_ONLY
    learns: bool = True
    has_state: bool = True
    ranks_pruned: bool = False
    takes_two_objectives: bool = True
    code: str | None = None


_TPE = partial(samplers.TPESampler, n_startup_trials=0, constant_liar=True)
SAMPLERS = {
    sampler.name: sampler
    for sampler in (
        Sampler(
            "tpe",
            _TPE,
            "The tree-structured Parzen estimator. Of over 500 results it sees the best 25 and 225 others.",
            has_state=False,
            ranks_pruned=True,
        ),
        Sampler("random", samplers.RandomSampler, "Independent draws.", learns=False, has_state=False),
        Sampler(
            "gp",
            partial(samplers.GPSampler, n_startup_trials=1),
            "A Gaussian process, for a few numeric settings and costly trials. Conditional ones are drawn at random.",
            has_state=False,
        ),
        Sampler(
            "cmaes",
            samplers.CmaEsSampler,
            "CMA-ES, for many proposals and one objective. Choices are drawn at random. It needs the extra `cmaes`.",
            takes_two_objectives=False,
        ),
        Sampler(
            "qmc",
            partial(samplers.QMCSampler, scramble=True),
            "A scrambled Sobol sequence, which covers the space more evenly than `random`.",
            learns=False,
        ),
    )
}


def find_sampler(name: str, has_two_objectives: bool) -> Sampler:
    sampler = _users(name) if ":" in name else SAMPLERS[require_name(_KEY, "sampler", name, SAMPLERS)]
    if sampler.name == "cmaes" and not has_extra("cmaes"):
        raise SettingError(_KEY, describe_missing("cmaes", "this sampler"))
    if has_two_objectives and not sampler.takes_two_objectives:
        raise SettingError(_KEY, f"{sampler.name} takes one objective, so it cannot stand beside `minimize_weights`")
    return sampler


def _users(name: str) -> Sampler:
    make, code = import_object(_KEY, name)
    wanted = f"{describe_code(make)} must take `seed` and give an Optuna sampler"
    try:
        with warnings.catch_warnings(action="ignore"):
            made = make(seed=0)
    except Exception as error:
        raise SettingError(_KEY, f"{wanted} ({one_line(error)})") from error
    if not isinstance(made, samplers.BaseSampler):
        raise SettingError(_KEY, f"{wanted}, and gave a {type(made).__name__}")
    return Sampler(name, make, code=code.digest)
