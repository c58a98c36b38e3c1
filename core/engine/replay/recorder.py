"""Making a trace of the operations that some code runs, its backward pass included."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from shiftsweep.core.engine.replay.trace import Operation, Slot, Trace, flatten, substitute
from shiftsweep.core.step_inputs import NotStaticError

aten = torch.ops.aten
_READS_A_VALUE = "it reads a tensor's value in Python, as `.item()`, `if tensor` and an Adam without `fused=True` do"


def address(tensor: Tensor) -> tuple[Any, ...]:
    """Equal for two tensors that are the same view of the same memory."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_cpu


class Recorder(TorchDispatchMode):
    """It sits below autograd and autocast, so a trace needs neither."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device_type = device.type
        self._operations: list[Operation] = []
        self._inputs: dict[Slot, Tensor] = {}
        self._slots: dict[tuple[Any, ...], Slot] = {}
        self._count = 0
        self._given_memory, self._new_memory = {0}, set[int]()

    @contextmanager
    def recording(self) -> Iterator[None]:
        with _RefusingReads(), self:
            yield

    def trace(self, results: Sequence[Tensor]) -> Trace:
        slots = [self._slot_of(tensor) for tensor in results]
        return Trace(list(self._operations), dict(self._inputs), slots)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        _check_static(func, args, kwargs)
        if func is aten.lift_fresh.default:  # `torch.tensor(...)`, whose result the code may write to.
            return self._note(aten.clone.default, (self._add_input(args[0].clone()),), {}, args[0], ())
        given = [address(item) for item in flatten([*args, *kwargs.values()]) if isinstance(item, Tensor)]
        arguments = tuple(substitute(item, Tensor, self._slot_of) for item in args)
        options = {key: substitute(item, Tensor, self._slot_of) for key, item in kwargs.items()}
        result = func(*args, **kwargs)
        if torch.Tag.inplace_view in func.tags:
            func = _as_view(func)
        return self._note(func, arguments, options, result, given)

    def _note(self, func: Any, arguments: tuple[Any, ...], options: Any, result: Any, given: Sequence[Any]) -> Any:
        outputs = list(flatten(result))
        first = next((item for item in outputs if isinstance(item, Tensor)), None)
        if first is not None and first.numel() and first.device.type != self._device_type:
            raise NotStaticError(f"`{func.__name__}` runs on the {first.device.type.upper()}")
        slots = tuple(
            self._add_output(item) if isinstance(item, Tensor) and address(item) not in given else None
            for item in outputs
        )
        if any(slots) or not func.is_view:
            dtype = None if first is None else first.dtype
            self._operations.append(Operation(func, arguments, options, slots, dtype))
        return result

    def _slot_of(self, tensor: Tensor) -> Slot:
        if slot := self._slots.get(address(tensor)):
            return slot
        if tensor.untyped_storage().data_ptr() in self._new_memory:
            raise NotStaticError("it views a tensor's memory in a way that torch does not show")
        if tensor.ndim and tensor.numel() and tensor.device.type != self._device_type:
            raise NotStaticError(f"it uses a tensor that is on the {tensor.device.type.upper()}")
        return self._add_input(tensor.detach())

    def _add_input(self, tensor: Tensor) -> Slot:
        self._given_memory.add(memory := tensor.untyped_storage().data_ptr())
        self._new_memory.discard(memory)
        self._inputs[slot := self._add_output(tensor)] = tensor
        return slot

    def _add_output(self, tensor: Tensor) -> Slot:
        if (memory := tensor.untyped_storage().data_ptr()) not in self._given_memory:
            self._new_memory.add(memory)
        self._count += 1
        slot = self._slots[address(tensor)] = Slot(self._count)
        return slot


class _RefusingReads(TorchFunctionMode):
    """These take a CPU tensor's values without any operation."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func in (Tensor.tolist, Tensor.numpy, Tensor.__array__):
            raise NotStaticError(_READS_A_VALUE)
        return func(*args, **(kwargs or {}))


def _check_static(func: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    given = list(flatten([*args, *kwargs.values()]))
    if any(isinstance(item, torch.Generator) for item in given):
        raise NotStaticError("it draws from a torch.Generator of its own, and not from the global one")
    if any(isinstance(item, Tensor) and item.layout != torch.strided for item in given):
        raise NotStaticError("it uses a sparse tensor")
    if torch.Tag.data_dependent_output in func.tags:
        raise NotStaticError(_READS_A_VALUE)
    if func is aten.index.Tensor:
        has_unknown_shape = any(item is not None and item.dtype in (torch.bool, torch.uint8) for item in args[1])
    else:
        has_unknown_shape = torch.Tag.dynamic_output_shape in func.tags and kwargs.get("output_size") is None
    if has_unknown_shape:
        raise NotStaticError(f"the shape that `{func.__name__}` gives depends on a tensor's values")


def _as_view(func: Any) -> Any:
    """`squeeze` for `squeeze_`: other slots may stand for the same tensor, and must keep their shape."""
    name, _, overload = func.__name__.partition(".")
    view = getattr(getattr(aten, name.removesuffix("_"), None), overload, None) or {
        "transpose_": aten.transpose.int
    }.get(name)
    if view is None or not view.is_view:
        raise NotStaticError(f"`{name}` changes a tensor's shape or memory in place")
    return view
