"""The tensors that a trial trains and is judged on."""

import hashlib
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from shiftsweep.core.datasets.inputs.forms import TargetKey
from shiftsweep.core.datasets.inputs.listings import check_class_numbers
from shiftsweep.core.datasets.inputs.nested import NestedRows, as_rows, describe, layout, tensors_in
from shiftsweep.core.datasets.inputs.torch_rows import (
    NOT_REPEATABLE,
    RowSource,
    TorchRows,
    digest_rows,
    example_of,
    may_pad,
)
from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.tasks import Task
from shiftsweep.errors import InputError

SPLITS = ("train", "val", "shifted_val", "test")
_MAX_CUES = 1000


@dataclass(frozen=True)
class Environment:
    """Rows from one source."""

    inputs: Tensor | LazyRows
    """A tensor, or a dict, tuple or list of tensors with the same rows. A method finds those in its `parts`."""
    targets: Tensor
    """The class or the value of each row."""
    flipped: Tensor | None = None
    """The same inputs with only the spurious feature changed, for the flip rate."""
    attributes: Tensor | None = None
    """Each row's attribute, such as its background, numbered from 0. A class with an attribute is a group."""
    offered_attributes: Tensor | None = None
    """They become a training environment's `attributes` for the methods alone that ask for groups."""
    subjects: Tensor | None = None
    """Give it by keyword. Rows with the same number are not independent, as the visits of a patient."""
    shortcut_fails: Tensor | None = None
    """A column for each inferred shortcut, which is true where that points to a wrong class."""

    def __post_init__(self) -> None:
        if isinstance(self.inputs, Dataset | DataLoader):
            raise InputError(f"inputs is {describe(self.inputs)}; for that, call `Environment.from_dataset(data)`")
        for name in ["inputs"] if self.flipped is None else ["inputs", "flipped"]:
            if not isinstance(given := getattr(self, name), LazyRows):
                object.__setattr__(self, name, as_rows(given))
        if not isinstance(self.targets, Tensor) or not self.targets.ndim:
            raise InputError(f"targets is {describe(self.targets)}, but must be a tensor with a value for each row")

    @classmethod
    def from_dataset(cls, data: object, target: TargetKey = None) -> "Environment":
        """A map-style data set or its DataLoader, read lazily. `target` is the label's key, or its place in a tuple.

        >>> rows = [{"ids": torch.tensor([4, 9]), "label": 1}, {"ids": torch.tensor([5, 0]), "label": 0}]
        >>> Environment.from_dataset(rows).inputs[1:]["ids"].tolist()
        [[5, 0]]
        """
        name = f"the data set {type(getattr(data, 'dataset', data)).__name__}"
        try:
            source = RowSource(data, target)
            if source.targets.dtype.kind == "U":
                raise InputError(f"its targets are text, such as {str(source.targets.flat[0])!r}; number the classes")
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        if not source.is_repeatable:
            warnings.warn(f"{name}: {NOT_REPEATABLE}", stacklevel=2)
        return cls(source.rows(), torch.from_numpy(source.targets))

    def __len__(self) -> int:
        return len(self.targets)

    def to(self, device: torch.device) -> "Environment":
        flipped, attributes = (None if rows is None else rows.to(device) for rows in (self.flipped, self.attributes))
        inputs, targets = self.inputs.to(device), self.targets.to(device)
        notes = (self.offered_attributes, self.subjects, self.shortcut_fails)
        return Environment(inputs, targets, flipped, attributes, *notes)

    def take(self, rows: Tensor) -> "Environment":
        """Those with these numbers, without reading any from disk."""
        notes = (self.flipped, self.attributes, self.offered_attributes, self.subjects, self.shortcut_fails)
        taken = (None if part is None else part[rows.to(part.device)] for part in notes)
        return Environment(take_rows(self.inputs, rows), self.targets[rows], *taken)

    def groups(self, task: Task) -> Tensor:
        """Each row's group. With no attributes that is its class, and in a regression its attribute."""
        attributes = self.targets.new_zeros(len(self)) if self.attributes is None else self.attributes
        if task.kind == "regression":
            return attributes.long()
        return attributes.long() * max(2, task.outputs) + self.targets.long()


@dataclass(frozen=True)
class ShortcutTest:
    """For each training environment, `fail_shares` has the share of its rows in which each shortcut fails.

    Those shares are at the class rates of all training rows. A shortcut is found if `p_value` is below `level`.
    """

    p_value: float
    level: float
    fail_shares: Mapping[str, list[float]]

    @property
    def shortcuts(self) -> int:
        return len(next(iter(self.fail_shares.values())))


@dataclass(frozen=True)
class TokenColumns:
    """The `names` of the columns that hold the token ids of a pretrained text encoder."""

    backbone: str
    digest: str
    names: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Splits:
    """A data set: environments by name in each split."""

    task: Task
    """What is predicted."""
    train: Mapping[str, Environment]
    """The training environments."""
    val: Mapping[str, Environment]
    """Fresh rows of each training environment, under the same names."""
    test: Mapping[str, Environment]
    """Their mean score gives `test_accuracy`, and the worst of them `worst_env_accuracy`."""
    shifted_val: Mapping[str, Environment] = field(default_factory=dict)
    """Validation rows from other environments, which the rule `worst_env` sees too."""
    ceiling: float | None = None
    """The best accuracy that is possible without the spurious feature."""
    remove_spurious: Callable[[Tensor], Tensor] | None = None
    """A function from inputs to what the Oracle sees."""
    source_digest: str | None = None
    """It identifies the data behind all seeds."""
    columns: Mapping[str, int] | None = None
    """The input's columns by name, with the number of neighbouring inputs that each has become."""
    detailed: bool = False
    """Measure balanced accuracy and AUROC, or MAE, too."""
    invariant_columns: tuple[int, ...] = ()
    """The numbers of the columns that a column mask should keep, where that is known."""
    probe: Environment | None = None
    """Rows whose spurious feature was drawn at random, and is their target, as whole numbers from 0."""
    show: Callable[[Tensor], Tensor] | None = None
    """A function from inputs to pictures for the report: RGB from 0 to 1, of shape (rows, 3, height, width)."""
    notes_mistakes: bool = False
    """Record each test's confusion matrix and most confident mistakes."""
    shortcut_test: ShortcutTest | None = None
    """It is there once groups have been inferred."""
    token_columns: TokenColumns | None = None
    site_folds: Mapping[str, list[str]] = field(default_factory=dict)
    """The sites of each fold, if they are held out in folds. The training sites are then scored together."""

    def __post_init__(self) -> None:
        if not self.train:
            raise InputError("the data needs at least one training environment")
        if missing := [name for name in self.train if name not in self.val]:
            raise InputError(f"the training environment {missing[0]!r} has no validation rows")
        for split, name, environment in self.environments():
            if not isinstance(environment, Environment):
                wanted = "`Environment(inputs, targets)` or `Environment.from_dataset(data)`"
                raise InputError(f"{split} environment {name!r} is {describe(environment)}, but must be {wanted}")
        for split, name, environment in self.environments():
            if problem := self._problem(environment):
                raise InputError(f"{split} environment {name!r}: {problem}")
        check_class_numbers(
            (f"{split} environment {name!r}", env.inputs.source.data)
            for split, name, env in self.environments()
            if isinstance(env.inputs, TorchRows)
        )
        if self.probe is not None and (problem := self._probe_problem(self.probe)):
            raise InputError(f"`probe`: {problem}")
        if self.columns and sum(self.columns.values()) != math.prod(self.input_shape):
            raise InputError(f"the widths of `columns` do not add up to the rows' shape {self.input_shape}")

    @property
    def input_shape(self) -> tuple[int, ...]:
        """That of one row. Of nested inputs it is that of the first tensor."""
        return tuple(next(iter(self.train.values())).inputs.shape[1:])

    @property
    def other_inputs(self) -> str | None:
        """What the rows are, unless they are one tensor of real numbers in one shape, as much built-in code needs."""
        inputs = next(iter(self.train.values())).inputs
        if inputs.is_floating_point():
            return None
        is_ragged = isinstance(inputs, TorchRows) and inputs.source.is_ragged
        return describe(example_of(inputs), skip=1) + (", padded anew for each batch" if is_ragged else "")

    @property
    def may_pad(self) -> bool:
        """Whether the shape of a training batch can depend on its rows."""
        return any(may_pad(env.inputs) for env in self.train.values())

    @property
    def column_count(self) -> int:
        return len(self.columns) if self.columns else math.prod(self.input_shape)

    @property
    def offers_attributes(self) -> bool:
        return all(env.offered_attributes is not None for env in self.train.values())

    def environments(self) -> Iterator[tuple[str, str, Environment]]:
        for split in SPLITS:
            for name, environment in getattr(self, split).items():
                yield split, name, environment

    def to(self, device: torch.device) -> "Splits":
        return self.map(lambda environment: environment.to(device))

    def for_oracle(self) -> "Splits":
        remove = self.remove_spurious
        if remove is None:
            raise InputError("the oracle needs `remove_spurious`, which the data lacks")
        return self.map(
            lambda env: replace(
                env,
                inputs=remove(env.inputs[:]),
                flipped=None if env.flipped is None else remove(env.flipped),
                offered_attributes=None,
            )
        )

    def with_offered_attributes(self) -> "Splits":
        if not self.offers_attributes:
            return self
        train = {name: replace(env, attributes=env.offered_attributes) for name, env in self.train.items()}
        return replace(self, train=train)

    def without(self, held_out: str) -> "Splits":
        """Leave one environment out of training. Its validation rows stay, to score it."""
        return replace(self, train={name: env for name, env in self.train.items() if name != held_out})

    def digest(self) -> str:
        return self.source_digest or digest_tensors(
            *(
                tensor
                for _, _, env in self.environments()
                for tensor in (*_identifying(env.inputs), env.targets, env.attributes)
                if tensor is not None
            )
        )

    def map(self, change: Callable[[Environment], Environment]) -> "Splits":
        def each(split: Mapping[str, Environment]) -> dict[str, Environment]:
            return {name: change(environment) for name, environment in split.items()}

        return replace(
            self,
            train=each(self.train),
            val=each(self.val),
            shifted_val=each(self.shifted_val),
            test=each(self.test),
            probe=None if self.probe is None else change(self.probe),
        )

    def _probe_problem(self, rows: Environment) -> str | None:
        targets, flipped = rows.targets, rows.inputs if rows.flipped is None else rows.flipped
        if len(targets) < 2 or {tuple(rows.inputs.shape), tuple(flipped.shape)} != {(len(targets), *self.input_shape)}:
            return f"it needs two rows or more of shape {self.input_shape}, and a target for each"
        if not _are_classes(targets, _MAX_CUES):
            return f"its targets must be one whole number for each row, from 0 to {_MAX_CUES - 1}"
        return None

    def _problem(self, environment: Environment) -> str | None:
        inputs, targets = environment.inputs, environment.targets
        if len(targets) == 0 or len(inputs) != len(targets):
            return f"it has {len(inputs)} inputs and {len(targets)} targets"
        first = next(iter(self.train.values())).inputs
        own, others = layout(example_of(inputs)), layout(example_of(first))
        if own.keys() != others.keys() or (own != others and not (may_pad(inputs) or may_pad(first))):
            if [*own] == [*others] == [""]:
                return f"its rows have shape {own['']}, but others have {self.input_shape}"
            return f"its rows are {describe(example_of(inputs), 1)}, but others are {describe(example_of(first), 1)}"
        for kind, tensor in (*(("an input", part) for part in tensors_in(inputs)), ("a target", targets)):
            # A sum is the cheap way to see that all is finite.
            if tensor.is_floating_point() and not tensor.sum().isfinite() and not tensor.isfinite().all():
                return f"row {int((~tensor.isfinite()).nonzero()[0, 0])} has {kind} that is NaN or infinite"
        attributes = environment.attributes
        if attributes is not None and not (len(attributes) == len(targets) and _are_classes(attributes, _MAX_CUES)):
            return f"its attributes must be one whole number for each row, from 0 to {_MAX_CUES - 1}"
        if environment.subjects is not None and environment.subjects.shape != (len(targets),):
            return "its subjects must be one number for each row"
        if self.task.kind == "regression":
            return None if targets[0].numel() == self.task.outputs else "it needs a target for each output"
        classes = max(2, self.task.outputs)
        if not _are_classes(targets, classes):
            return f"its targets must be one class for each row, from 0 to {classes - 1}"
        return None


def take_rows(inputs: Tensor | LazyRows, rows: Tensor) -> Tensor | LazyRows:
    return replace(inputs, numbers=inputs.numbers[rows.cpu()]) if isinstance(inputs, LazyRows) else inputs[rows]


def _identifying(inputs: Tensor | LazyRows) -> list[Tensor]:
    if isinstance(inputs, TorchRows):
        return [torch.tensor([*inputs.source.digest.encode()]), inputs.numbers]
    return [torch.tensor([*digest_rows(inputs)])] if isinstance(inputs, NestedRows) else [inputs[:]]


def _are_classes(targets: Tensor, classes: int) -> bool:
    return targets.ndim == 1 and bool(torch.isin(targets.double().cpu(), torch.arange(classes).double()).all())


def digest_tensors(*tensors: Tensor) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(repr(tuple(tensor.shape)).encode())
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
