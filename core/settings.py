"""The general settings of training. A named schedule supplies those that have no default here."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from shiftsweep.core.checks import check_choices, check_positive, check_range
from shiftsweep.errors import SettingError

MAX_STEPS = 100_000_000
MAX_EVALUATIONS = 10_000
# By setting, such as {"log": [0.1, 10]}, or {"around": 5} for a fifth of its default to five times that.
Ranges = Mapping[str, Mapping[str, Any] | None]
# The type of an estimator's parameter that is a whole number from 1 on, and below that a share.
CountOrShare: Any = Any | float | int


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """Settings of every method. `batch_size` is rows per environment; None is the full batch.

    `epochs` only records what `steps` was computed from. A recipe works out `select_from` from the method's timeline.
    """

    steps: int
    lr: float
    eval_every: int
    lr_decay: Literal["constant", "cosine"] = "constant"
    optimizer: Literal["adam", "sgd"] = "adam"
    momentum: float = 0.9
    l2: float = 1e-3
    batch_size: int | None = None
    precision: Literal["tf32", "bf16"] | None = None
    compile: bool = False
    eval_from: int = 0
    select_from: int | None = None
    probe: bool = False
    input_dropout: float = 0.0
    weight_averaging: float = 0.0
    weight_decay: float = 0.0
    backbone_lr: float | None = None
    lr_warmup: int = 0
    epochs: float | None = None
    freeze_batch_norm: bool = False
    head_steps: int = 0
    augment: Literal["flip", "domainbed"] | None = None
    balance: Literal["classes", "groups"] | None = None
    eval_train_rows: int | None = None
    latency_rows: int | None = None

    # One that is off by default stays off.
    search_ranges: ClassVar[Ranges] = {
        "lr": {"around": 5},
        "backbone_lr": {"around": 5},
        "l2": {"around": 30},
        "weight_decay": {"around": 30},
    }

    def __post_init__(self) -> None:
        check_range("steps", self.steps, 1, MAX_STEPS)
        check_positive("lr", self.lr)
        check_range("eval_every", self.eval_every, math.ceil(self.steps / MAX_EVALUATIONS))
        check_range("momentum", self.momentum, 0, 0.9999)
        check_range("l2", self.l2, 0)
        if self.batch_size is not None:
            check_range("batch_size", self.batch_size, 2)
        if self.latency_rows is not None:
            check_range("latency_rows", self.latency_rows, 1, 100_000)
        check_range("input_dropout", self.input_dropout, 0, 0.99)
        check_range("weight_averaging", self.weight_averaging, 0, 0.99999)
        check_range("weight_decay", self.weight_decay, 0)
        if self.weight_decay * max(self.lr, self.backbone_lr or 0) >= 1:
            raise SettingError("weight_decay", "times the learning rate must be below 1, or a step erases the weights")
        if self.backbone_lr is not None:
            check_positive("backbone_lr", self.backbone_lr)
        check_range("lr_warmup", self.lr_warmup, 0, self.steps)
        check_range("head_steps", self.head_steps, 0, self.steps)
        if self.eval_train_rows is not None:
            check_range("eval_train_rows", self.eval_train_rows, 2)
        check_choices(self, TrainSettings)

    def check_data(self, input_shape: tuple[int, ...], has_classes: bool, has_attributes: bool) -> None:
        if self.augment and len(input_shape) != 3:
            cause = f"needs images of shape (channels, height, width), and these rows have shape {input_shape}"
            raise SettingError("augment", cause)
        if self.augment == "domainbed" and input_shape[0] not in (1, 3):
            raise SettingError("augment", f"domainbed needs grey or RGB images, not {input_shape[0]} channels")
        if self.balance == "classes" and not has_classes:
            raise SettingError("balance", "a regression has no classes")
        if self.balance == "groups" and not has_attributes:
            raise SettingError("balance", "groups needs an attribute for each training row, which the data lacks")

    def decayed(self, lr: float, step: int, steps: int) -> float:
        return lr if self.lr_decay == "constant" else lr * (1 + math.cos(math.pi * step / steps)) / 2


def steps_for_epochs(epochs: float, rows: Sequence[int], batch_size: int | None) -> int:
    """An epoch draws as many rows as the training environments, which have `rows`, hold together.

    >>> steps_for_epochs(2, [100, 300], batch_size=20)
    20
    """
    check_positive("epochs", epochs)
    if batch_size is not None:
        check_range("batch_size", batch_size, 2)
    steps = epochs * sum(rows) / sum(min(count, batch_size or count) for count in rows)
    if steps > MAX_STEPS:
        raise SettingError("epochs", f"would take more than {MAX_STEPS:,} steps")
    return max(1, math.ceil(round(steps, 6)))
