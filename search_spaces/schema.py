"""The shape of a spec.

What a data set, model or method accepts is known only to its own dataclass in `core`, so those
settings stay plain mappings here and are checked when a sweep is planned.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import pairwise
from os import PathLike, fspath
from typing import Any, Literal, TypeVar, get_type_hints

from shiftsweep.errors import SettingError
from shiftsweep.names import find_name, fold
from shiftsweep.search_spaces.distributions import Distribution, parse_dimension
from shiftsweep.search_spaces.values import coerce, join_key, known_keys, require_mapping, show

SECTIONS = ("data", "model", "penalty", "train", "problem", "ridge")
MAX_SEEDS = 10_000
_MAX_LIMIT = 1e9
# Search seeds count up from here, clear of the reported seeds 0, 1, 2...
FIRST_SEARCH_SEED, FIRST_FINALIST_SEED = 10_000, 20_000
# Each repeat of a search adds this to the seeds that it chooses with.
REPEAT_SEED_STRIDE = 100_000
_MAX_REPEATS, _MAX_RUNGS, _MAX_MEMBERS = 100, 10, 20
_TRAINING_METHODS = ("erm", "irm", "sparse_irm")
_RIDING_METHODS = ("ridge_rider", "gradient_descent")

Block = TypeVar("Block")


def _require(condition: bool, key: str, cause: str) -> None:
    if not condition:
        raise SettingError(key, cause)


@dataclass(frozen=True)
class Resources:
    """What one trial gets. By default that is one GPU where there are any."""

    cpus: int = 1
    gpus: float | None = None
    max_concurrent: int | None = None
    trials_per_worker: int | None = None
    cuda_graphs: bool = True

    def __post_init__(self) -> None:
        _require(self.cpus >= 1, "resources.cpus", "must be at least 1")
        _require(self.gpus is None or 0 <= self.gpus <= 1, "resources.gpus", "must be from 0 to 1")
        limit = self.max_concurrent
        _require(limit is None or limit >= 1, "resources.max_concurrent", "must be at least 1")
        packed = self.trials_per_worker
        _require(packed is None or 1 <= packed <= 16, "resources.trials_per_worker", "must be from 1 to 16")


@dataclass(frozen=True)
class Checkpoints:
    """How often a running trial saves, and which finished trials keep their last checkpoint."""

    every_seconds: float = 20.0
    retain: Literal["reported", "all", "none"] = "reported"
    share_warmups: bool = True

    def __post_init__(self) -> None:
        _require(self.every_seconds >= 0, "checkpoints.every_seconds", "must be at least 0")


@dataclass(frozen=True)
class Limits:
    """When to give up on a trial, on the sweep, and on a method whose trials keep failing in one way."""

    trial_seconds: float | None = None
    hours: float | None = None
    gpu_hours: float | None = None
    failures: int = 5

    def __post_init__(self) -> None:
        for key, limit in asdict(self).items():
            _require(limit is None or 0 < limit <= _MAX_LIMIT, f"limits.{key}", "must be above 0, and at most 1e9")


@dataclass(frozen=True)
class Search:
    space: dict[str, list[Distribution]]
    seeds: list[int]
    finalist_seeds: list[int]
    trials: int = 20
    sampler: str = "tpe"
    sampler_seed: int = 0
    startup_trials: int = 6
    parallel: int = 3
    minimize_weights: bool = False
    prune: bool | Literal["median", "halving"] = True
    prune_after: float = 0.4
    rungs: list[float] = field(default_factory=lambda: [0.25, 0.5])
    start_from: list[str | dict[str, Any]] = field(default_factory=list)
    finalists: int = 0
    repeats: int = 1

    @property
    def halves(self) -> bool:
        return self.prune == "halving"

    @property
    def most_trials(self) -> int:
        """Of one cell, without the reported ones."""
        of_proposal = len(self.seeds) + len(self.rungs) * self.halves
        return self.repeats * (self.trials * of_proposal + self.finalists * len(self.finalist_seeds))

    def seeds_of(self, repeat: int) -> tuple[list[int], list[int]]:
        """Those of the proposals, and those of the finalists."""
        shift, of_finalists = repeat * REPEAT_SEED_STRIDE, self.finalist_seeds if self.finalists else []
        return [seed + shift for seed in self.seeds], [seed + shift for seed in of_finalists]

    def __post_init__(self) -> None:
        _require(self.finalists == 0 or self.finalists >= 2, "search.finalists", "must be at least 2, or 0 for none")
        _require(1 <= self.repeats <= _MAX_REPEATS, "search.repeats", f"must be from 1 to {_MAX_REPEATS}")
        is_rising = all(low < high for low, high in pairwise([0, *self.rungs, 1])) and len(self.rungs) <= _MAX_RUNGS
        _require(is_rising, "search.rungs", f"must be up to {_MAX_RUNGS} rising shares between 0 and 1, as [0.25, 0.5]")
        cause = "halving ranks by one score, so it cannot stand beside `minimize_weights`"
        _require(not (self.halves and self.minimize_weights), "search.prune", cause)
        for key in ("trials", "startup_trials", "parallel"):
            _require(getattr(self, key) >= 1, f"search.{key}", "must be at least 1")
        _require(self.sampler_seed >= 0, "search.sampler_seed", "must be at least 0")
        _require(0 < self.prune_after < 1, "search.prune_after", "must be a share between 0 and 1")


@dataclass(frozen=True)
class Spec:
    """A sweep either trains, with `data`, `model` and `train`, or rides, with `problem` and `ridge`.

    The problem `supervised` rides on the spec's `data` and `model`.
    """

    data: dict[str, Any]
    model: dict[str, Any]
    penalty: dict[str, Any]
    train: dict[str, Any]
    problem: dict[str, Any]
    ridge: dict[str, Any]
    methods: dict[str, dict[str, Any]]
    grid: dict[str, list[Any]]
    seeds: list[int]
    rule: str | None = None
    metrics: list[str] = field(default_factory=list)
    search: Search | None = None
    resources: Resources = field(default_factory=Resources)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    limits: Limits = field(default_factory=Limits)
    track: list[dict[str, Any]] = field(default_factory=list)
    ensemble: int | None = None

    def __post_init__(self) -> None:
        is_size = self.ensemble is None or 2 <= self.ensemble <= _MAX_MEMBERS
        _require(is_size, "ensemble", f"must be the most models to average, from 2 to {_MAX_MEMBERS}")

    def model_copy(self, *, update: dict[str, Any]) -> "Spec":
        return replace(self, **update)

    def as_document(self) -> dict[str, Any]:
        """The mapping that `parse_spec` turns back into this spec."""
        document = {key: value for key, value in asdict(self).items() if value}
        if self.search:
            document["search"]["space"] = {
                key: [item.as_spec() for item in items] if len(items) > 1 else items[0].as_spec()
                for key, items in self.search.space.items()
            }
            if not self.search.halves:
                del document["search"]["rungs"]
            if not self.search.finalists:
                del document["search"]["finalist_seeds"]
        return document


def parse_spec(document: Any) -> Spec:
    top = known_keys("", document, (item.name for item in fields(Spec)))
    rides = "problem" in top
    problem = expand_component("problem", top.get("problem", {}))
    has_data = not rides or fold(str(problem.get(find_name("name", problem) or "name"))) == "supervised"
    _require("data" in top or not has_data, "data", "is missing; for example `data: {name: colored_digits}`")
    for key in ("penalty", "train", "metrics", "ensemble") if rides else ():
        _require(key not in top, key, "belongs to a spec without a `problem`")
    for key in () if has_data else ("data", "model"):
        _require(key not in top, key, "belongs to a spec without a `problem`, or with `problem: supervised`")
    _require(rides or "ridge" not in top, "ridge", "belongs to a spec with a `problem`, such as `problem: supervised`")
    _require(bool(problem) or not rides, "problem.name", "is missing")
    search = _parse_search(top["search"]) if "search" in top else None
    seeds = parse_seeds("seeds", top.get("seeds", search.repeats if search and search.repeats > 1 else 3), first=0)
    if search:
        _check_seeds_apart(seeds, search)
    return Spec(
        data=expand_component("data", top.get("data", {})),
        model=expand_component("model", top.get("model") or {}),
        penalty=expand_component("penalty", top.get("penalty") or {}),
        train=require_mapping("train", {} if top.get("train") is None else top["train"]),
        problem=problem,
        ridge=require_mapping("ridge", {} if top.get("ridge") is None else top["ridge"]),
        methods=expand_methods(top.get("methods", _RIDING_METHODS if rides else _TRAINING_METHODS)),
        grid=_parse_grid(top["grid"]) if "grid" in top else {},
        seeds=seeds,
        rule=coerce("rule", top.get("rule"), str | None),
        metrics=parse_metrics(top.get("metrics")),
        search=search,
        resources=_parse_block(Resources, "resources", top.get("resources") or {}),
        checkpoints=_parse_block(Checkpoints, "checkpoints", top.get("checkpoints") or {}),
        limits=_parse_block(Limits, "limits", top.get("limits") or {}),
        track=_parse_trackers(top.get("track") or []),
        ensemble=coerce("ensemble", top.get("ensemble"), int | None),
    )


def expand_component(key: str, value: Any) -> dict[str, Any]:
    """`data: colored_mnist` is short for `data: {name: colored_mnist}`."""
    return {"name": value} if isinstance(value, str) else require_mapping(key, value)


def expand_methods(value: Any) -> dict[str, dict[str, Any]]:
    """Settings by label, from a name, a mapping, or a list of either."""
    methods: dict[str, dict[str, Any]] = {}
    for entry in value if isinstance(value, list | tuple) else [value]:
        _require(isinstance(entry, str | Mapping), "methods", f"must list method names, not {show(entry)}")
        for label, settings in ({entry: None} if isinstance(entry, str) else entry).items():
            key = f"methods.{label}"
            _require(find_name(str(label), methods) is None, key, "duplicate method")
            is_label = isinstance(label, str) and 0 < len(label) <= 100 and label.isprintable()
            _require(is_label, "methods", f"{show(label)} is not a name of 1 to 100 characters on one line")
            methods[label] = require_mapping(key, {} if settings is None else settings)
    _require(bool(methods), "methods", "is empty; for example `methods: [erm, irm, sparse_irm]`")
    return methods


def parse_metrics(value: Any) -> list[str]:
    return list(coerce("metrics", [value] if isinstance(value, str) else value, list[str] | None) or ())


def parse_seeds(key: str, value: Any, first: int) -> list[int]:
    parsed = coerce(key, value, int | list[int])
    count = parsed if isinstance(parsed, int) else len(parsed)
    _require(1 <= count <= MAX_SEEDS, key, f"must give from 1 to {MAX_SEEDS:,} seeds, not {count:,}")
    seeds = list(range(first, first + parsed)) if isinstance(parsed, int) else parsed
    _require(all(0 <= seed < 2**32 for seed in seeds), key, "each seed must be from 0 to 2**32 - 1")
    _require(len(set(seeds)) == len(seeds), key, "lists a seed twice")
    return seeds


def flatten_sections(key: str, value: Any) -> dict[str, Any]:
    """`{model: {width: ...}}`, which `--set grid.model.width=...` makes, as `{model.width: ...}`."""
    flat: dict[str, Any] = {}
    for name, item in require_mapping(key, value).items():
        nested = fold(name) in (*SECTIONS, "method") and isinstance(item, Mapping)
        flat |= {f"{name}.{inner}": entry for inner, entry in item.items()} if nested else {name: item}
    return flat


def _parse_trackers(value: Any) -> list[dict[str, Any]]:
    return [expand_component("track", item) for item in (value if isinstance(value, list | tuple) else [value])]


def _parse_grid(value: Any) -> dict[str, list[Any]]:
    _require(bool(value), "grid", "is empty; give values such as `{width: [64, 160]}`, or leave it out")
    grid = {}
    for name, values in flatten_sections("grid", value).items():
        listed = values.tolist() if hasattr(values, "tolist") else values
        grid[name] = list(listed) if isinstance(listed, list | tuple | range) else [listed]
        _require(values is not None and bool(grid[name]), f"grid.{name}", "is empty; give at least one value")
    return grid


def _parse_search(value: Any) -> Search:
    given = known_keys("search", value, (item.name for item in fields(Search)))
    space, starts = given.pop("space", None), given.pop("start_from", None)
    _require(bool(space), "search.space", "is empty; for example `space: {keep: {log: [0.01, 0.5]}}`")
    halves = coerce("search.prune", given.get("prune", True), get_type_hints(Search)["prune"]) == "halving"
    _require(halves or "rungs" not in given, "search.rungs", "needs `prune: halving`")
    has_finalists = bool(given.get("finalists"))
    _require(has_finalists or "finalist_seeds" not in given, "search.finalist_seeds", "needs `finalists`, such as 3")
    seeds, finalist_seeds = given.pop("seeds", 3 if halves else 1), given.pop("finalist_seeds", 3)
    return _parse_block(
        Search,
        "search",
        given,
        seeds=parse_seeds("search.seeds", seeds, FIRST_SEARCH_SEED),
        finalist_seeds=parse_seeds("search.finalist_seeds", finalist_seeds, FIRST_FINALIST_SEED),
        start_from=[] if starts is None else _parse_starts(starts),
        space={
            name: parse_dimension(f"search.space.{name}", item)
            for name, item in flatten_sections("search.space", space).items()
        },
    )


def _parse_starts(value: Any) -> list[str | dict[str, Any]]:
    entries = list(value) if isinstance(value, list | tuple) else [value]
    for entry in entries:
        cause = f"must be settings such as {{lr: 1e-3}}, a run folder, or a list of those, not {show(entry)}"
        _require(bool(entry) and isinstance(entry, str | PathLike | Mapping), "search.start_from", cause)
    return [fspath(entry) if isinstance(entry, str | PathLike) else dict(entry) for entry in entries]


def _check_seeds_apart(reported: list[int], search: Search) -> None:
    cause = f"must be a multiple of the {search.repeats} repeats, which share them out; there are {len(reported)}"
    _require(len(reported) % search.repeats == 0, "seeds", cause)
    owners = dict.fromkeys(reported, "`seeds`; the winner must be rerun on fresh seeds")
    for repeat in range(search.repeats):
        for key, seeds in zip(("search.seeds", "search.finalist_seeds"), search.seeds_of(repeat), strict=True):
            for seed in seeds:
                _require(seed not in owners, key, f"seed {seed} is also in {owners.get(seed)}")
                _require(seed < 2**32, key, f"is too large for {search.repeats} repeats")
                owners[seed] = f"`{key}`; each stage and each repeat needs seeds of its own"


def _parse_block(block: type[Block], key: str, value: Any, **parsed: Any) -> Block:
    hints = get_type_hints(block)
    given = known_keys(key, value, hints)
    return block(**{name: coerce(join_key(key, name), item, hints[name]) for name, item in given.items()}, **parsed)
