"""Dicts, tuples and lists of tensors, with the part of a tensor's interface that picks and joins rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_map

from shiftsweep.errors import InputError


class NestedRows:
    """`parts` is what the model gets. All its tensors have the same rows, and `shape` is that of the first.

    It stands in for a tensor, so whatever only moves rows about needs no branch for it.

    >>> rows = as_rows({"ids": torch.tensor([[5, 6], [7, 0]]), "lengths": torch.tensor([2, 1])})
    >>> torch.cat([rows, rows[1:]])["lengths"].tolist()
    [2, 1, 1]
    """

    def __init__(self, parts: Any) -> None:
        self.parts, self._first = parts, tree_leaves(parts)[0]

    @property
    def shape(self) -> torch.Size:
        return torch.Size(self._first.shape)

    @property
    def device(self) -> torch.device:
        return torch.device(self._first.device)

    def __len__(self) -> int:
        return len(self._first)

    def __getitem__(self, rows: Tensor | slice | str) -> Any:
        return self.parts[rows] if isinstance(rows, str) else self._map(lambda part: part[rows])

    def split(self, size: int | Sequence[int]) -> list["NestedRows"]:
        pieces = tree_map(lambda part: _Pieces(part.split(size)), self.parts)
        count = len(tree_leaves(pieces)[0].pieces)
        return [NestedRows(tree_map(lambda part, at=at: part.pieces[at], pieces)) for at in range(count)]

    def to(self, device: torch.device | str) -> "NestedRows":
        return self._map(lambda part: part.to(device))

    def cpu(self) -> "NestedRows":
        return self.to("cpu")

    def clone(self) -> "NestedRows":
        return self._map(Tensor.clone)

    def copy_(self, other: "NestedRows") -> "NestedRows":
        return self._map(Tensor.copy_, other)

    def is_floating_point(self) -> bool:
        """Even if every part is, nothing can be computed with the whole."""
        return False

    @classmethod
    def __torch_function__(cls, function: Any, _: object, given: Sequence[Any] = (), options: Any = None) -> Any:
        if function is not torch.cat or len(given) != 1 or options:
            _refuse_arithmetic()
        first, *others = given[0]
        return first._map(lambda *parts: torch.cat(parts), *others)

    def _refuse(self, *_: object) -> NoReturn:
        _refuse_arithmetic()

    __add__ = __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = _refuse

    def _map(self, change: Callable[..., Tensor], *others: "NestedRows") -> "NestedRows":
        return NestedRows(tree_map(change, self.parts, *(other.parts for other in others)))


class _Pieces:
    """One leaf, where a tuple would be many."""

    def __init__(self, pieces: Sequence[Tensor]) -> None:
        self.pieces = pieces


def _refuse_arithmetic() -> NoReturn:
    raise InputError("these inputs are nested tensors, so compute with those in `inputs.parts`, and not with the whole")


def as_rows(given: Any) -> Tensor:
    """A tensor as it is, and else its stand-in. Arrays become tensors, and any mapping a dict."""
    if isinstance(given, Tensor | NestedRows):
        return cast(Tensor, given)
    parts = _as_tensors(given)
    named = [(keystr(path), part) for path, part in tree_flatten_with_path(parts)[0]]
    for name, part in named or [("", parts)]:
        if not isinstance(part, Tensor) or not part.ndim:
            wanted = "a tensor with a row for each target, or a dict, tuple or list of such"
            raise InputError(f"inputs{name} is {describe(part)}, but must be {wanted}")
        if len(part) != len(named[0][1]):
            raise InputError(f"the inputs are {describe(parts)}, but each tensor must have the same rows, first")
    return parts if isinstance(parts, Tensor) else cast(Tensor, NestedRows(parts))


def _as_tensors(given: Any) -> Any:
    def convert(part: Any) -> Any:
        if isinstance(part, Mapping):  # Such as a tokenizer's BatchEncoding.
            return _as_tensors(dict(part))
        return torch.from_numpy(part.copy()) if isinstance(part, np.ndarray) and part.dtype.kind in "buif" else part

    return tree_map(convert, given)


def parts_of(rows: Any) -> Any:
    """The inverse of `as_rows`."""
    return rows.parts if isinstance(rows, NestedRows) else rows


def tensors_in(rows: Any) -> list[Tensor]:
    return [part for part in tree_leaves(parts_of(rows)) if isinstance(part, Tensor)]


def with_reals_as(dtype: torch.dtype, rows: Tensor) -> Tensor:
    """All other tensors keep their type."""
    return as_rows(tree_map(lambda part: part.detach().to(dtype) if part.is_floating_point() else part, parts_of(rows)))


def layout(rows: Any) -> dict[str, tuple[int, ...]]:
    """The shape of one row of each tensor, by its path."""
    if type(rows) is Tensor:  # Every trial checks each of hundreds of environments, and flattening is slow.
        return {"": tuple(rows.shape[1:])}
    return {keystr(path): tuple(part.shape[1:]) for path, part in tree_flatten_with_path(parts_of(rows))[0]}


def are_ids(tensor: Tensor) -> bool:
    """Such as those of tokens. Bytes are pixels."""
    return tensor.dtype in (torch.int16, torch.int32, torch.int64)


def describe(value: Any, skip: int = 0) -> str:
    """For a message. `skip` leaves out leading dimensions, so that 1 describes one row of a batch.

    >>> describe({"ids": torch.ones(8, 12).long(), "note": "text"}, skip=1)
    '{ids: int64 of shape (12,), note: a str}'
    """

    def listed(items: Iterable[str]) -> str:
        shown = list(items)
        return ", ".join(shown if len(shown) <= 6 else [*shown[:4], f"and {len(shown) - 4} more"])

    value = parts_of(value)
    if isinstance(value, Tensor | np.ndarray):
        return f"{str(value.dtype).removeprefix('torch.')} of shape {tuple(value.shape[skip:])}"
    if isinstance(value, Mapping):
        return "{" + listed(f"{key}: {describe(item, skip)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple | list):
        return f"({listed(describe(item, skip) for item in value)})"
    if isinstance(value, type):
        return f"the class {value.__name__}"
    name = type(value).__name__
    return "None" if value is None else f"{'an' if name[0].lower() in 'aeio' else 'a'} {name}"
