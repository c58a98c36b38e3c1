"""The `search` block of a spec, and the seeds of its stages."""

from collections.abc import Mapping
from itertools import pairwise
from os import PathLike, fspath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_serializer, field_validator, model_validator

from shiftsweep.errors import SettingError
from shiftsweep.search_spaces.distributions import Distribution, check_one_range_each, list_ranges
from shiftsweep.search_spaces.shorthand import flatten_sections, seeds_from
from shiftsweep.search_spaces.values import Block, as_list, show, written_as

# Search seeds count up from here, clear of the reported seeds 0, 1, 2...
FIRST_SEARCH_SEED, FIRST_FINALIST_SEED = 10_000, 20_000
# Each repeat of a search adds this to the seeds that it chooses with.
REPEAT_SEED_STRIDE = 100_000
# Of a Pareto front, so many points are trained again on the reported seeds.
FRONT_POINTS = 6
_MAX_RUNGS = 10

_Ranges = Annotated[list[Distribution], AfterValidator(check_one_range_each)]
_Start = str | dict[str, Any]


def _space(value: Any) -> dict[str, list[Any]]:
    return {name: list_ranges(item) for name, item in flatten_sections("", value or {}).items()}


def _starts(value: Any) -> list[_Start]:
    entries = [] if value is None else as_list(value)
    for entry in entries:
        if not (entry and isinstance(entry, str | PathLike | Mapping)):
            cause = f"must be settings such as {{lr: 1e-3}}, a run folder, or a list of those, not {show(entry)}"
            raise ValueError(cause)
    return [dict(entry) if isinstance(entry, Mapping) else fspath(entry) for entry in entries]


class Search(Block):
    space: Annotated[dict[str, _Ranges], written_as(dict[str, Distribution | list[Distribution]], _space)] = {}
    """A range for each searched setting, or a list of ranges for different methods."""
    method_ranges: bool | Literal["all"] = Field(default_factory=lambda given: not given.get("space"))
    """Whether each method's own ranges are searched, for the settings that the spec leaves open. `all` includes a
    penalty's weight under a rule that would turn it off. The default is true if there is no `space`."""
    try_defaults: bool = Field(default_factory=lambda given: bool(given.get("method_ranges")))
    """Whether the first proposal has the settings that would run with no search. The default is true with
    `method_ranges`."""
    trials: int = Field(default=20, ge=1)
    """The number of proposals in each study."""
    sampler: str = "tpe"
    """`tpe`, `random`, `qmc`, `cmaes`, `gp`, or your own as `module:object`."""
    sampler_seed: int = Field(default=0, ge=0)
    """The sampler's seed."""
    startup_trials: int = Field(default=6, ge=1)
    """The number of proposals before the sampler learns and the median prunes. Under halving, the size of the first
    cohort."""
    parallel: int = Field(default=3, ge=1)
    """How many proposals of a study may be in progress at once after those. Raise it on a large machine."""
    minimize_weights: bool = False
    """Search for a high score and for few kept weights, or columns if `keep_columns` is searched, or a low latency if
    `latency_rows` is set. Up to six points of the Pareto front are trained again on the reported seeds."""
    prune: bool | Literal["median", "halving"] = "halving"
    """How poor proposals are stopped early. `true` means `median`, which is also the default beside `prune_after`,
    `minimize_weights`, `leave_one_out` or a `problem`."""
    prune_after: float = Field(default=0.4, gt=0, lt=1)
    """Under `median`, the share of the steps that a rule may select which pass before a trial is judged."""
    rungs: list[float] = [0.25, 0.5]
    """Under `halving`, the shares of the steps that a rule may select at which proposals are ranked."""
    seeds: Annotated[list[int], seeds_from(FIRST_SEARCH_SEED)] = Field(
        default_factory=lambda given: 3 if given.get("prune") == "halving" else 1, validate_default=True
    )
    """The seeds of the proposals, as a list or as a count from 10,000. The default is 1, or 3 under halving."""
    start_from: Annotated[list[_Start], written_as(_Start | list[_Start] | None, _starts)] = []
    """What to try first. A mapping of settings, a run folder whose winners are taken, or a list of those."""
    finalists: int = 0
    """How many of the best proposals are rerun on further seeds, which then choose the winner. 0 means none."""
    finalist_seeds: Annotated[list[int], seeds_from(FIRST_FINALIST_SEED)] = Field(3, validate_default=True)
    """The seeds of the finalists, as a list or as a count from 20,000."""
    repeats: int = Field(default=1, ge=1, le=100)
    """How many times the whole search is run, each with its own proposals and seeds."""

    @property
    def halves(self) -> bool:
        return self.prune == "halving"

    @property
    def front_points(self) -> int:
        return FRONT_POINTS if self.minimize_weights else 0

    @property
    def most_trials(self) -> int:
        """Of one cell, without the reported ones."""
        of_proposal = len(self.seeds) + (len(self.rungs) if self.halves else 0)
        return self.repeats * (self.trials * of_proposal + self.finalists * len(self.finalist_seeds))

    def seeds_of(self, repeat: int) -> tuple[list[int], list[int]]:
        """Those of the proposals, and those of the finalists."""
        shift, of_finalists = repeat * REPEAT_SEED_STRIDE, self.finalist_seeds if self.finalists else []
        return [seed + shift for seed in self.seeds], [seed + shift for seed in of_finalists]

    def check_seeds_apart(self, reported: list[int]) -> None:
        if len(reported) % self.repeats:
            cause = f"must be a multiple of the {self.repeats} repeats, which share them out; there are {len(reported)}"
            raise SettingError("seeds", cause)
        owners = dict.fromkeys(reported, "`seeds`; the winner must be rerun on fresh seeds")
        for repeat in range(self.repeats):
            for key, seeds in zip(("search.seeds", "search.finalist_seeds"), self.seeds_of(repeat), strict=True):
                for seed in seeds:
                    if seed in owners:
                        raise SettingError(key, f"seed {seed} is also in {owners[seed]}")
                    if seed >= 2**32:
                        raise SettingError(key, f"is too large for {self.repeats} repeats")
                    owners[seed] = f"`{key}`; each stage and each repeat needs seeds of its own"

    def as_document(self) -> dict[str, Any]:
        """Every key but those that are switched off, which a spec may not give."""
        document = self.model_dump()
        if not self.halves:
            del document["rungs"]
        if not self.finalists:
            del document["finalist_seeds"]
        return document

    @field_serializer("space")
    def _write_space(self, space: dict[str, list[Distribution]]) -> dict[str, Any]:
        written = {key: [item.model_dump(exclude_defaults=True) for item in items] for key, items in space.items()}
        return {key: items if len(items) > 1 else items[0] for key, items in written.items()}

    @field_validator("prune")
    @classmethod
    def _name_the_pruner(cls, prune: bool | str) -> bool | str:
        return "median" if prune is True else prune

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if not (self.space or self.method_ranges):
            raise SettingError("space", "is empty; for example `space: {keep: {log: [0.01, 0.5]}}`")
        if "rungs" in self.model_fields_set and not self.halves:
            raise SettingError("rungs", "needs `prune: halving`")
        if len(self.rungs) > _MAX_RUNGS or any(low >= high for low, high in pairwise([0, *self.rungs, 1])):
            raise SettingError("rungs", f"must be up to {_MAX_RUNGS} rising shares between 0 and 1, as [0.25, 0.5]")
        if self.halves and self.minimize_weights:
            raise SettingError("prune", "halving ranks by one score, so it cannot stand beside `minimize_weights`")
        if "finalist_seeds" in self.model_fields_set and not self.finalists:
            raise SettingError("finalist_seeds", "needs `finalists`, such as 3")
        if self.finalists != 0 and self.finalists < 2:
            raise SettingError("finalists", "must be at least 2, or 0 for none")
        return self
