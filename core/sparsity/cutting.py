"""Running a model as a smaller dense one, whose tensors are parts of its own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from shiftsweep.core.sparsity.units import Group

# For a tensor's name, the indices that stay along each dimension that loses any.
Places = Mapping[str, Mapping[int, Tensor]]


class Cut:
    """The smaller tensors are gathered from the full ones at each step.

    So gradients, the optimiser and checkpoints are those of the full model, and cutting changes a result only by
    rounding and by what dropout draws.
    """

    def __init__(self, model: nn.Module, places: Places) -> None:
        self._model, self._places = model, places
        self._buffers = [name for name, _ in model.named_buffers() if name in places]
        self._sizes = _sizes(model, {name: len(kept[0]) for name, kept in places.items() if 0 in kept})

    def tensors(self, masked: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """From the masked weights, all that the smaller network has in place of the model's own, by name."""
        small = dict(masked)
        for name, kept in self._places.items():
            owner, _, key = name.rpartition(".")
            small[name] = masked[name] if name in masked else getattr(self._model.get_submodule(owner), key)
            for dim, indices in kept.items():
                small[name] = small[name].index_select(dim, indices)
        return small

    @torch.no_grad()
    def store_statistics(self, small: Mapping[str, Tensor]) -> None:
        """Copy back what BatchNorm has learned in a forward pass of the smaller network."""
        for name in self._buffers:
            [(dim, indices)] = self._places[name].items()
            self._model.get_buffer(name).index_copy_(dim, indices, small[name])

    @contextmanager
    def sized(self) -> Iterator[None]:
        """Within it the model can be called with `tensors`."""
        before = [(module, key, getattr(module, key)) for module, key, _ in self._sizes]
        try:
            _assign(self._sizes)
            yield
        finally:
            _assign(before)


def cut_unread(model: nn.Module, groups: Iterable[Group], masks: Mapping[str, Tensor], trains: bool = False) -> Cut:
    """Without the units that no layer reads under the binary `masks`."""
    places: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for group in groups:
        is_kept = group.sum_over_readers(masks) > 0
        # Unread units change no result, so they can fill a group up.
        is_kept[(~is_kept).byte().argsort(stable=True)[: group.least_trained if trains else 1]] = True
        if not is_kept.all():
            for axis in group.axes:
                places[axis.name][axis.dim] = axis.spread(is_kept).nonzero()[:, 0]
    return Cut(model, dict(places))


def resize(model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Give a model of full size the parameters and buffers of a cut one, for good."""
    _assign(_sizes(model, {name: len(tensor) for name, tensor in tensors.items() if tensor.ndim}))
    for name, old in all_tensors(model).items():
        # They may come from a file, where an empty tensor could claim any size.
        shape = tensors[name].shape
        if len(shape) != old.ndim or not all(0 < a < b or a == b for a, b in zip(shape, old.shape, strict=True)):
            raise RuntimeError(f"{name} has the shape {tuple(shape)}, which no cut of {tuple(old.shape)} gives")
        owner, _, key = name.rpartition(".")
        new = nn.Parameter(tensors[name], old.requires_grad) if isinstance(old, nn.Parameter) else tensors[name]
        setattr(model.get_submodule(owner), key, new)
    model.load_state_dict({name: tensors[name] for name in model.state_dict()})  # It may have state beyond those.


def all_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers, under each of their names."""
    return dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])


def _sizes(model: nn.Module, lengths: Mapping[str, int]) -> list[tuple[nn.Module, str, int]]:
    """The sizes that layers do not read from their weights, once those have these `lengths`."""
    found: list[tuple[nn.Module, str, int]] = []
    for name, weight in model.named_parameters():
        if nn.parameter.is_lazy(weight) or weight.ndim < 2:
            continue
        if (length := lengths.get(name, len(weight))) == len(weight):
            continue
        path = name.split(".")
        layer, parent = (model.get_submodule(".".join(path[:-up])) for up in (1, 2))
        if isinstance(layer, nn.modules.conv._ConvNd) and layer.groups > 1:
            found.append((layer, "groups", length))
        elif path[-2:-1] == ["qkv"]:  # The attention of timm.
            sizes = {key: size for key in ("num_heads", "attn_dim") if (size := getattr(parent, key, None))}
            found += [(parent, key, size * length // len(weight)) for key, size in sizes.items()]
    return found


def _assign(values: Iterable[tuple[nn.Module, str, Any]]) -> None:
    for module, key, value in values:
        setattr(module, key, value)
