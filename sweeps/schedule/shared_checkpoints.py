"""Finding the first steps that trials have in common, so that one trial takes them for all."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from pydantic_core import to_jsonable_python

from shiftsweep.core.recipe import Recipe
from shiftsweep.results.store.config import ComponentConfig, TrainingConfig, TrialConfig, content_id
from shiftsweep.results.store.records import TrialPlan
from shiftsweep.results.store.versions import FIXES

# Each costs a checkpoint for each seed, and a search over `warmup_steps` would add one for each proposal.
_MAX_FORK_STEPS = 8
# A recipe, and the digest of its method's code if that is a user's.
_Member = tuple[Recipe, str | None]


@dataclass(frozen=True)
class SharedCheckpoint:
    """The checkpoint after `step` steps of every trial that begins in the same way."""

    step: int
    name: str


@dataclass
class _Family:
    """Recipes that are the same before their first step. `sharing` counts them by step and beginning."""

    recipes: dict[str, _Member] = field(default_factory=dict)
    steps: list[int] = field(default_factory=list)
    sharing: Counter[str] = field(default_factory=Counter)

    def add(self, config_key: str, member: _Member) -> None:
        self.recipes[config_key] = member
        self.sharing.update(_beginning(member, step) for step in self.steps)
        for step in member[0].timeline.fork_steps:
            if step not in self.steps and len(self.steps) < _MAX_FORK_STEPS:
                self.steps = sorted([*self.steps, step])
                self.sharing.update(_beginning(other, step) for other in self.recipes.values())


class SharedCheckpoints:
    def __init__(self, configs: Iterable[TrialConfig], recipe_of: Callable[[TrialConfig], Recipe]) -> None:
        self._recipe_of = recipe_of
        self._families: dict[str, _Family] = defaultdict(_Family)
        self._family_of: dict[str, str] = {}
        self._found: dict[str, tuple[int, list[tuple[int, str]]]] = {}
        for config in configs:
            self._note(config)

    def of(self, plan: TrialPlan) -> list[SharedCheckpoint]:
        """The checkpoints that `plan` shares with another configuration, shortest first."""
        family_id = self._note(plan.config)
        family = self._families[family_id]
        if self._found.get(plan.config.key, (0,))[0] != len(family.recipes):
            beginnings = [(step, _beginning(family.recipes[plan.config.key], step)) for step in family.steps]
            self._found[plan.config.key] = len(family.recipes), [b for b in beginnings if family.sharing[b[1]] > 1]
        # A fork must not jump over a step at which it could have been pruned.
        limit = (plan.pauses_at or plan.pruning["thresholds"][0][0]) if plan.pruning else plan.training.steps
        return [
            SharedCheckpoint(step, content_id([family_id, beginning, plan.seed, plan.held_out]))
            for step, beginning in self._found[plan.config.key][1]
            if step <= limit
        ]

    def _note(self, config: TrialConfig) -> str:
        if config.key not in self._family_of:
            assert isinstance(config, TrainingConfig)
            member = self._recipe_of(config), config.method.code
            rest = replace(config, method=ComponentConfig(""), train={}, mask=None, versions={})
            # Methods of any versions may begin alike, so every fix leaves the stored checkpoints behind.
            family_id = content_id([rest.key, _beginning(member, 0), {name: len(FIXES[name]) for name in FIXES}])
            self._family_of[config.key] = family_id
            self._families[family_id].add(config.key, member)
        return self._family_of[config.key]


def _beginning(member: _Member, step: int) -> str:
    recipe, code = member
    classes = [f"{kind.__module__}:{kind.__qualname__}" for kind in recipe.classes_until(step)]
    is_built_in = all(name.startswith("shiftsweep.") for name in classes)
    return content_id([step, classes, None if is_built_in else code, to_jsonable_python(recipe.settings_until(step))])
