"""The shape of a spec.

What a data set, model or method accepts is known only to its own dataclass in `core`, so those
settings stay plain mappings here and are checked when a sweep is planned.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from shiftsweep.errors import SettingError
from shiftsweep.names import find_name, fold
from shiftsweep.search_spaces.search import Search
from shiftsweep.search_spaces.shorthand import (
    expand_component,
    expand_grid,
    expand_methods,
    expand_metrics,
    seeds_from,
)
from shiftsweep.search_spaces.values import Block, as_list, known_keys, optional_mapping, written_as

_MAX_LIMIT = 10**9
_TRAINING_METHODS = ("erm", "irm", "sparse_irm")
_RIDING_METHODS = ("ridge_rider", "gradient_descent")
_TRAINING_KEYS = ("penalty", "train", "metric", "metrics", "nested", "ensemble")

_Settings = dict[str, Any]
_Named = str | _Settings
_Component = Annotated[_Settings, written_as(_Named, lambda value: expand_component("", value or {}))]
_Section = Annotated[_Settings, written_as(_Settings, lambda value: optional_mapping("", value))]
_Methods = Annotated[dict[str, _Settings], written_as(_Named | list[_Named], lambda value: expand_methods("", value))]
_Metrics = Annotated[list[str], written_as(str | list[str], lambda value: expand_metrics("", value))]


class Resources(Block):
    """What one worker gets."""

    cpus: int = Field(default=1, ge=1)
    """The CPUs of one worker, a process that trains trials."""
    gpus: float | None = Field(default=None, ge=0, le=1)
    """The fraction of a GPU for one worker. The default is 1 if there is a GPU, or if the cluster can start a node with
    one."""
    max_concurrent: int | None = Field(default=None, ge=1)
    """The most trials that may run at once."""
    trials_per_worker: int | None = Field(default=None, ge=1, le=16)
    """The trials that one worker runs at once, up to 16. By default 1, or as many as fill its GPU unless `gpus` is
    given."""
    cuda_graphs: bool = True
    """Whether a GPU replays training steps as CUDA graphs."""


class Checkpoints(Block):
    every_seconds: float = Field(default=20.0, ge=0)
    """How often a running trial saves."""
    retain: Literal["reported", "all", "none"] = "reported"
    """Which finished trials keep their last checkpoint."""
    share_warmups: bool = True
    """Whether trials that begin alike take their first steps only once."""


class Limits(Block):
    trial_seconds: float | None = Field(default=None, gt=0, le=_MAX_LIMIT)
    """A trial that trains for longer ends as `timed_out`."""
    hours: float | None = Field(default=None, gt=0, le=_MAX_LIMIT)
    """The sweep stops after this many hours, over all its runs."""
    gpu_hours: float | None = Field(default=None, gt=0, le=_MAX_LIMIT)
    """The sweep stops after this many GPU hours, over all its runs."""
    failures: int = Field(default=5, gt=0, le=_MAX_LIMIT)
    """After this many identical failures of a method in a row, its other trials are not started."""


def _default_methods(given: dict[str, Any]) -> Any:
    return _RIDING_METHODS if given.get("problem") else _TRAINING_METHODS


def _default_seeds(given: dict[str, Any]) -> Any:
    search = given.get("search")
    return search.repeats if search and search.repeats > 1 else 3


class Spec(Block):
    """A sweep either trains, with `data`, `model` and `train`, or rides, with `problem` and `ridge`.

    The problem `supervised` rides on the spec's `data` and `model`.
    """

    data: _Component = {}
    """The data set, by a built-in name or as `module:Class`, with its settings."""
    model: _Component = {}
    """The network, by a built-in name, a torchvision name or as `module:object`, with its settings. The default is
    `mlp`, or that of the data's profile."""
    penalty: _Component = {}
    """Your own penalty as `module:object`, for the methods `custom` and `sparse_custom`."""
    train: _Section = {}
    """Training settings for all methods. Each method takes those that apply to it."""
    problem: _Component = {}
    """The problem of a Ridge Rider sweep, which then has no `train`. Only `supervised` takes `data` and `model`."""
    ridge: _Section = {}
    """The settings of a Ridge Rider sweep."""
    methods: _Methods = Field(default_factory=_default_methods, validate_default=True)
    """A list of methods, or a mapping from a label to that method's own settings. There, `method` names a built-in
    method or `module:Class`. The default is `[erm, irm, sparse_irm]`, and on your own files what `compare` runs."""
    grid: Annotated[dict[str, list[Any]], written_as(_Settings, expand_grid)] = {}
    """A list of values for any setting. Every method runs at every combination of them."""
    search: Search | None = None
    """A hyperparameter search for each method at each grid point."""
    seeds: Annotated[list[int], seeds_from(0)] = Field(default_factory=_default_seeds, validate_default=True)
    """The seeds that are reported, as a list or as a count from 0. A seed gives all methods the same data and initial
    weights. The default is 3, or one for each of a search's `repeats`."""
    groups: Literal["inferred"] | None = None
    """With `inferred`, the groups are found from how the training environments differ, in place of the data's own.
    That is the default on your own files with two or more training environments and no groups, unless you fine-tune."""
    rule: str | None = None
    """The selection rule that picks a trial's step and that a search maximises, by name or as `module:function`. The
    default is `worst_group` on your own files with given groups, and on other data with inferred ones. Otherwise it is
    `worst_env` if there is a shifted validation split, `by_method` with inferred groups, and else `train_domain`."""
    metric: str | None = None
    """The score that the rule goes by, and that methods are compared by, by name or as `module:function`. By default
    the rule goes by the log loss on your own files, by the accuracy on other data, and by the RMSE in a regression."""
    metrics: _Metrics = []
    """Further metrics to measure, by name or as `module:function`."""
    nested: bool = False
    """Whether scores at held-out sites choose the method to export. Further trials then hold out two sites, so that the
    choice is judged at a site that had no part in it. The default is true on your own files."""
    ensemble: int | None = Field(default=None, ge=2, le=20)
    """On your own files, also score a weighted average of up to this many of the best models."""
    resources: Annotated[Resources, written_as(Resources, lambda value: value or {})] = Resources()
    """The CPUs and GPUs of each worker."""
    checkpoints: Annotated[Checkpoints, written_as(Checkpoints, lambda value: value or {})] = Checkpoints()
    """How often trials save their state, and what is kept."""
    limits: Annotated[Limits, written_as(Limits, lambda value: value or {})] = Limits()
    """When to give up on a trial, a method or the sweep."""
    track: Annotated[list[_Component], written_as(_Named | list[_Named], lambda value: as_list(value or []))] = []
    """Trackers that are given each trial, by name or as `module:Class`, with their settings."""

    def as_document(self) -> dict[str, Any]:
        """The mapping that parses back into this spec, whatever the defaults are by then."""
        document = self.model_dump(exclude=set(_TRAINING_KEYS) if self.problem else None)
        document["search"] = self.search.as_document() if self.search else None
        return {key: value for key, value in document.items() if value != {}}

    @model_validator(mode="before")
    @classmethod
    def _choose_pruner(cls, value: Any) -> dict[str, Any]:
        """The median is the default where halving cannot rank proposals, or where the spec has its setting."""
        document = known_keys("", value, cls.model_fields)
        if isinstance(document.get("search"), Mapping):
            search = known_keys("search", document["search"], Search.model_fields)
            has_folds = fold(str(document.get("rule"))) == fold("leave_one_out")
            if has_folds or document.get("problem") or search.get("minimize_weights") or "prune_after" in search:
                document["search"] = {"prune": "median"} | search
        return document

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if "problem" in self.model_fields_set:
            self._check_riding_keys()
        elif "ridge" in self.model_fields_set:
            raise SettingError("ridge", "belongs to a spec with a `problem`, such as `problem: supervised`")
        if self._needs_data and not self.data:
            raise SettingError("data", "is missing; for example `data: {name: colored_digits}`")
        if self.search:
            self.search.check_seeds_apart(self.seeds)
        return self

    @property
    def _needs_data(self) -> bool:
        name = self.problem.get(find_name("name", self.problem) or "name")
        return not self.problem or fold(str(name)) == "supervised"

    def _check_riding_keys(self) -> None:
        if not self.problem:
            raise SettingError("problem.name", "is missing")
        if self.search and self.search.method_ranges:
            raise SettingError("search", "needs a `space`, as the methods of a `problem` have no ranges of their own")
        for key in _TRAINING_KEYS:
            if key in self.model_fields_set:
                raise SettingError(key, "belongs to a spec without a `problem`")
        for key in ("data", "model", *(["groups"] if self.groups else [])):
            if key in self.model_fields_set and not self._needs_data:
                raise SettingError(key, "belongs to a spec without a `problem`, or with `problem: supervised`")
