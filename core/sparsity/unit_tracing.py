"""Finding the units of any model, by following its layers' outputs through a forward pass.

Units are followed only through operations that are known to treat each apart. Any other one, such as LayerNorm or a
concatenation, fixes their number. A trial cut then has to give the masked model's outputs, which finds what no trace
can show, such as a size that is written into the code.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from shiftsweep.core.seeding import global_stream
from shiftsweep.core.sparsity.cutting import cut_unread
from shiftsweep.core.sparsity.masking import maskable_weights
from shiftsweep.core.sparsity.substitution import call_with, find_aliases
from shiftsweep.core.sparsity.units import VECTOR_CHANNELS, Axis, Group, Units
from shiftsweep.errors import find_device_fault, is_out_of_memory

# A tensor's name, and one of its dimensions.
_Node = tuple[str, int]
_FIXED = ("", 0)
_LAYERS = ("linear", "conv1d", "conv2d", "conv3d")
_LAYER_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_ELEMENTWISE = {
    *("relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "tanh", "sigmoid", "softplus", "hardtanh"),
    *("hardswish", "hardsigmoid", "add", "radd", "iadd", "sub", "rsub", "mul", "rmul", "imul", "div", "truediv", "pow"),
    *("dropout", "dropout1d", "dropout2d", "alpha_dropout", "contiguous", "clone", "to", "float", "clamp"),
}
# These leave the units alone if they leave the shape as it is, up to the units' dimension.
_SPATIAL = ("pool1d", "pool2d", "pool3d", "pad", "interpolate", "getitem")
_RESHAPES = ("flatten", "view", "reshape", "squeeze", "unsqueeze")
# The layers that make an attention's heads, and the one that reads them, as timm and transformers name them.
_ATTENTIONS = (
    (("qkv",), "proj"),
    (("Wqkv",), "Wo"),
    (("self.query", "self.key", "self.value"), "output.dense"),
    (("query", "key", "value"), "dense"),
    (("q_lin", "k_lin", "v_lin"), "out_lin"),
)
# Too narrow for TF32, which a caller on a GPU must turn off.
_TOLERANCE = 1e-4
# A layer that starts at or near zero would hide whatever comes before it.
_FAINT = 1e-2


def find_units(model: nn.Module, rows: Tensor) -> Units:
    """`rows` are two or more that the model takes. It is left as it was."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with torch.no_grad(), global_stream(0, "units", device=rows.device):
            tracer = _Tracer(model)
            tracer.follow(rows, training=False)
            operations = {name: tracer.operations[name] / len(rows) for name in tracer.weights}
            tracer.follow(rows, training=True)
            groups = [group for group in (*tracer.groups(), *_heads(model)) if group.count > 1]
            return Units(tuple(_sound(groups, partial(tracer.can_cut, rows))), operations)
    finally:
        for module, mode in modes:
            module.training = mode


def _sound(groups: list[Group], can_cut: Callable[[list[Group]], bool]) -> list[Group]:
    if not groups or can_cut(groups):
        return groups
    half = len(groups) // 2
    return _sound(groups[:half], can_cut) + _sound(groups[half:], can_cut) if half else []


def _heads(model: nn.Module) -> Iterator[Group]:
    modules, weights = dict(model.named_modules()), maskable_weights(model)
    for path, (makers, reader) in ((path, names) for path in modules for names in _ATTENTIONS):
        *made, read = (f"{path}.{name}".lstrip(".") for name in (*makers, reader))
        if not all(f"{name}.weight" in weights for name in (*made, read)):
            continue
        owner, width = modules[made[0].rpartition(".")[0]], weights[f"{read}.weight"].shape[1]
        size, repeats = getattr(owner, "head_dim", getattr(owner, "attention_head_size", None)), 3 // len(made)
        tensors = [item for name in made for item in modules[name].named_parameters(name)]
        if isinstance(size, int) and width % size == 0 and all(len(item) == repeats * width for _, item in tensors):
            axes = [Axis(name, 0, len(tensor), repeats=repeats) for name, tensor in tensors]
            yield Group(width // size, (*axes, Axis(f"{read}.weight", 1, width, reads=True)))


class _Tracer(TorchFunctionMode):
    """It runs the model on stand-ins for its tensors, and joins the dimensions that must have the same size."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._model, self._aliases = model, find_aliases(model)
        self.weights = maskable_weights(model)
        self.operations: Counter[str] = Counter()
        self._own = {
            name: p.detach() if (p.abs() > _FAINT).any() else 0.1 * torch.randn_like(p)
            for name, p in model.named_parameters()
        }
        self._names: dict[int, str] = {}
        self._joined: dict[_Node, set[_Node]] = {}
        self._readers: set[_Node] = set()
        self._strided: set[_Node] = set()
        self._repeats: dict[_Node, int] = {}
        self._shapes: dict[str, torch.Size] = {}
        # By a tensor's id: whose units it has, along which dimension, and itself, so that the id stays taken.
        self._marks: dict[int, tuple[_Node, int, Tensor]] = {}
        self._is_paused = False

    def follow(self, rows: Tensor, training: bool) -> None:
        tensors = self._stand_ins()
        self._names = {id(tensor): name for name, tensor in tensors.items()}
        self._shapes = {name: tensor.shape for name, tensor in tensors.items()}
        with ExitStack() as hooks:
            for path, module in self._model.named_modules():
                if hasattr(module, "unit_axes"):
                    hooks.enter_context(module.register_forward_pre_hook(self._pause))
                    hooks.enter_context(module.register_forward_hook(partial(self._pass_declared, path)))
            self._fix([self._run(tensors, rows, training, self)])
        self._marks.clear()

    def groups(self) -> Iterator[Group]:
        """In the order of the model's tensors, which a checkpoint's scores rely on."""
        order = list(self._shapes)
        sets = {id(nodes): nodes for nodes in self._joined.values() if _FIXED not in nodes and nodes & self._readers}
        for nodes in sorted(sorted((order.index(name), dim) for name, dim in item) for item in sets.values()):
            named = [(order[place], dim) for place, dim in nodes]
            axes = [Axis(*n, self._shapes[n[0]][n[1]], n in self._readers, self._repeats.get(n, 1)) for n in named]
            count = math.gcd(*(axis.size // axis.repeats for axis in axes))
            yield Group(count, tuple(axes), VECTOR_CHANNELS if self._strided.intersection(named) else 1)

    def can_cut(self, rows: Tensor, groups: list[Group]) -> bool:
        """To every second unit, and to one alone, whose dimension a `squeeze` would take away."""
        return all(self._cuts_alike(rows, groups, kept) for kept in (slice(1, None, 2), slice(1)))

    def _cuts_alike(self, rows: Tensor, groups: list[Group], kept: slice) -> bool:
        masked, masks = self._stand_ins(), {}
        for group in groups:
            is_kept = torch.zeros(group.count, dtype=torch.bool, device=rows.device)
            is_kept[kept] = True
            for axis in (axis for axis in group.axes if axis.reads):
                masks[axis.name] = axis.across(is_kept, masked[axis.name].ndim).expand_as(masked[axis.name])
                masked[axis.name] = masked[axis.name] * masks[axis.name]
        cut = cut_unread(self._model, groups, masks)
        small = cut.tensors(masked)
        try:
            found = self._run(small, rows, False, cut.sized())
            expected = self._run(masked, rows, False)
            self._run(small, rows, True, cut.sized())
            return found.shape == expected.shape and bool((found - expected).norm() <= _TOLERANCE * expected.norm())
        except Exception as error:  # A size that does not fit can fail in any way.
            if is_out_of_memory(error) or find_device_fault(error):
                raise
            return False

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name, given = getattr(func, "__name__", "").strip("_"), list(_tensors([args, kwargs]))
        is_query = name != "setitem" and not list(_tensors(result))
        if given and not is_query and not self._is_paused:
            if isinstance(result, Tensor) and (mark := self._mark_of(name, given, args, kwargs, result)):
                self._marks[id(result)] = (*mark, result)
            else:
                self._fix(given)
        return result

    def _mark_of(
        self, name: str, given: list[Tensor], args: Sequence[Any], kwargs: Mapping[str, Any], result: Tensor
    ) -> tuple[_Node, int] | None:
        if name in _LAYERS:
            return self._through_layer(dict(zip(_LAYER_ARGUMENTS, args, strict=False)) | dict(kwargs), result)
        if name in _ELEMENTWISE:
            return self._through_elementwise(given, result)
        if id(given[0]) not in self._marks:
            return None
        (node, dim, source), others = self._marks[id(given[0])], given[1:]
        if name == "batch_norm" and dim == 1 and all(id(tensor) in self._names for tensor in others):
            self._join(node, *((self._names[id(tensor)], 0) for tensor in others))
            return node, dim
        moved = None if others else _moved(name, dim, source, [*args[1:], *kwargs.values()], result)
        return None if moved is None else (node, moved)

    def _through_layer(self, given: Mapping[str, Any], result: Tensor) -> tuple[_Node, int] | None:
        weight, bias, groups = given["weight"], given.get("bias"), given.get("groups", 1)
        if (name := self._names.get(id(weight))) not in self.weights:
            return None
        self.operations[name] += weight[0].numel() * result.numel()
        is_depthwise = groups > 1 and weight.shape[:2] == (groups, 1)
        if (groups > 1 and not is_depthwise) or (bias is not None and id(bias) not in self._names):
            return None
        dim, reader = result.ndim - weight.ndim + 1, (name, 0 if is_depthwise else 1)
        node, found, _ = self._marks.get(id(given["input"]), (_FIXED, dim, None))
        self._join(reader, node, *([] if found == dim else [_FIXED]))
        if found != dim or node == _FIXED:
            self._fix([given["input"]])
        self._join((name, 0), *([] if bias is None else [(self._names[id(bias)], 0)]))
        if not is_depthwise:
            self._readers.add(reader)
        if weight.ndim > 2 and weight[0, 0].numel() == 1 and result.shape[dim + 1 :] != given["input"].shape[dim + 1 :]:
            self._strided.add(reader)
        return (name, 0), dim

    def _through_elementwise(self, given: list[Tensor], result: Tensor) -> tuple[_Node, int] | None:
        if not (marks := [self._marks[id(tensor)] for tensor in given if id(tensor) in self._marks]):
            return None
        node, first_dim, first = marks[0]
        from_end = first_dim - first.ndim
        for tensor in given:
            dim = tensor.ndim + from_end
            if dim < 0 or tensor.shape[dim] == 1:
                self._fix([tensor])
            elif id(tensor) in self._marks and self._marks[id(tensor)][1] == dim:
                self._join(node, self._marks[id(tensor)][0])
            elif name := self._names.get(id(tensor)):
                self._join(node, (name, dim))
                self._join(_FIXED, *((name, other) for other in range(tensor.ndim) if other != dim))
            else:
                return None
        return node, result.ndim + from_end

    def _pause(self, *_: Any) -> None:
        self._is_paused = True

    def _pass_declared(self, path: str, module: Any, given: Sequence[Tensor], result: Tensor) -> None:
        """It treats each unit of its input's last dimension apart. `unit_axes` has its tensors' (dim, repeats)."""
        self._is_paused = False
        repeats = {(f"{path}.{key}", dim): count for key, (dim, count) in module.unit_axes.items()}
        self._repeats |= repeats
        node, dim, _ = self._marks.get(id(given[0]), (_FIXED, -1, None))
        self._join(node, *repeats, *([] if dim == given[0].ndim - 1 else [_FIXED]))
        self._marks[id(result)] = node, result.ndim - 1, result

    def _join(self, *nodes: _Node) -> None:
        sets = sorted((self._joined.setdefault(node, {node}) for node in nodes), key=len)
        for other in (other for other in sets if other is not sets[-1]):
            sets[-1].update(other)
            self._joined |= dict.fromkeys(other, sets[-1])

    def _fix(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if id(tensor) in self._marks:
                self._join(_FIXED, self._marks[id(tensor)][0])
            if name := self._names.get(id(tensor)):
                self._join(_FIXED, *((name, dim) for dim in range(tensor.ndim)))

    def _stand_ins(self) -> dict[str, Tensor]:
        return self._own | {name: buffer.clone() for name, buffer in self._model.named_buffers()}

    def _run(self, tensors: dict[str, Tensor], rows: Tensor, training: bool, context: Any = None) -> Tensor:
        self._model.train(training)
        with context or nullcontext():
            outputs: Tensor = call_with(self._model, self._aliases, tensors, rows)
        return outputs


def _moved(name: str, dim: int, source: Tensor, options: list[Any], result: Tensor) -> int | None:
    """Where an operation on `source` alone puts the units that it has along `dim`. None if it may mix them."""
    listed = [item for option in options for item in (option if isinstance(option, list | tuple) else [option])]
    dims = [item % source.ndim for item in listed if type(item) is int]
    if name.endswith(_SPATIAL):
        return dim if result.shape[: dim + 1] == source.shape[: dim + 1] else None
    if name in ("mean", "sum", "amax") and dims and dim not in dims:
        return dim if result.ndim == source.ndim else dim - sum(other < dim for other in dims)
    if name == "permute":
        return dims.index(dim)
    if name == "transpose":
        return {dims[0]: dims[1], dims[1]: dims[0]}.get(dim, dim)
    for place in range(result.ndim) if name in _RESHAPES else ():
        if result.shape[:place].numel() == source.shape[:dim].numel() and result.shape[place] % source.shape[dim] == 0:
            return place
    return None


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
