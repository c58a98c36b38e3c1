"""The steps at which a method changes. The trainer, shared warm-ups, the rules and the pruners all go by them."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Literal

from shiftsweep.errors import InputError


@dataclass(frozen=True)
class Change:
    """Training goes differently once `step` steps are done."""

    step: int
    """A whole number. A stage must start before the trial ends."""
    name: str
    """Text by which `on_change` can tell the changes apart."""
    _: KW_ONLY
    settings: Sequence[str] = ()
    """The method's settings that have no effect until then. Trials that differ only in them share their first steps."""
    after_erm: bool = False
    """The earlier steps are exactly those of `erm`, with nothing in the state, so they are shared with it."""
    optimizer: Literal["adam", "sgd"] | None = None
    """A new optimiser for the model, `adam` or `sgd`. With `weight_averaging`, it starts from the average."""
    reset_optimizer: bool = False
    """Clear the state of the model's optimiser."""
    lr: float | None = None
    """The model's learning rate from here on."""
    lr_decay: Literal["constant", "cosine"] | None = None
    """How the rate decays from here to the end of the stage: `constant` or `cosine`."""
    batch_size: int | None = None
    """The rows from each environment in a step, from here on. A restart goes back to the spec's."""
    lr_factor: float | None = None
    """The rate as a multiple of the spec's, in place of `lr`."""
    head_only: bool | None = None
    """True trains only the last linear layer from here on, and False ends that."""
    needs_time: bool = True
    """False if the change only prepares the training or marks a step, so that selection need not wait for it."""

    def __post_init__(self) -> None:
        if not isinstance(self.step, int) or self.step < 0:
            raise InputError(f"the change {self.name!r} must come after a whole number of steps, not {self.step!r}")
        if isinstance(self.settings, str):
            object.__setattr__(self, "settings", (self.settings,))
        if self.lr is not None and not 0 <= self.lr < math.inf:
            raise InputError(f"the learning rate of the change {self.name!r} must be at least 0, not {self.lr!r}")
        if self.lr_factor is not None and (self.lr is not None or not 0 <= self.lr_factor < math.inf):
            raise InputError(f"the lr_factor of the change {self.name!r} must be at least 0, and not stand beside lr")
        if self.optimizer not in (None, "adam", "sgd"):
            raise InputError(f"the optimizer of the change {self.name!r} must be adam or sgd, not {self.optimizer!r}")
        if self.lr_decay not in (None, "constant", "cosine"):
            cause = f"must be constant or cosine, not {self.lr_decay!r}"
            raise InputError(f"the lr_decay of the change {self.name!r} {cause}")
        if self.batch_size is not None and (not isinstance(self.batch_size, int) or self.batch_size < 2):
            cause = f"must be a whole number of at least 2, not {self.batch_size!r}"
            raise InputError(f"the batch size of the change {self.name!r} {cause}")


@dataclass(frozen=True)
class Stage(Change):
    """A change that ends one stage and starts the next. The learning rate decays over each stage by itself.

    With `restart`, the model goes back to its initial weights with a fresh optimiser, and steps count from 0
    again. Nothing before a restart is evaluated.
    """

    _: KW_ONLY
    restart: bool = False


def _head_changes(changes: Sequence[Change], head_steps: int, steps: int) -> list[Change]:
    """After a restart the head trains again."""
    restarts = sorted({0, *(change.step for change in changes if isinstance(change, Stage) and change.restart)})
    added: list[Change] = []
    for start, end in pairwise([*restarts, steps]):
        if head_steps:
            added.append(Change(start, "the head trains alone", head_only=True, needs_time=False))
        if head_steps and start + head_steps < end:
            added.append(Stage(start + head_steps, "fine-tuning starts", head_only=False))
    return added


class Timeline:
    """`changes` are the `method_changes` and those that the setting `head_steps` adds, in order."""

    def __init__(self, method_changes: Sequence[Change], steps: int, head_steps: int) -> None:
        self.method_changes, self.steps = method_changes, steps
        added = _head_changes(method_changes, head_steps, steps)
        self.changes = sorted([*method_changes, *added], key=lambda change: change.step)
        self._stages = [change for change in self.changes if isinstance(change, Stage)]
        self.restarts = [stage.step for stage in self._stages if stage.restart]
        for stage in self._stages:
            if stage.step >= steps:
                raise InputError(f"the stage {stage.name!r} would start at step {stage.step}, but training has {steps}")

    @property
    def last_change(self) -> int:
        return self.changes[-1].step if self.changes else 0

    def settled_step(self, share: float) -> int:
        """Where that share of the steps after the last change has passed. It is 0 if no change needs time."""
        changed = [change.step for change in self.changes if change.needs_time]
        return min(self.steps, changed[-1] + math.ceil(share * (self.steps - changed[-1]))) if changed else 0

    @property
    def fork_steps(self) -> list[int]:
        """The last steps before some setting begins to act."""
        steps = {change.step for change in self.changes if change.settings or change.after_erm}
        return sorted(step for step in steps if 0 < step < self.steps)

    def at(self, step: int) -> list[Change]:
        return [change for change in self.changes if change.step == step]

    def before(self, step: int) -> list[Change]:
        """Those that have acted on a trial that has done `step` steps."""
        return [change for change in self.changes if change.step < step]

    def batch_size_after(self, steps_done: int, first: int | None) -> int | None:
        """That of the last step taken. A restart goes back to `first`, the spec's."""
        size = first
        for change in self.before(steps_done):
            size = change.batch_size or (first if isinstance(change, Stage) and change.restart else size)
        return size

    def is_head_only_after(self, steps_done: int) -> bool:
        """Whether the last step taken trained the head alone."""
        said = [change.head_only for change in self.before(steps_done) if change.head_only is not None]
        return bool(said and said[-1])

    def steps_since_restart(self, step: int) -> int:
        return step - max((start for start in self.restarts if start <= step), default=0)

    def stage_at(self, step: int) -> range:
        starts = [stage.step for stage in self._stages]
        first = max((start for start in starts if start <= step), default=0)
        return range(first, min((start for start in starts if start > step), default=self.steps))
