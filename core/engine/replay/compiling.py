"""Compiling a whole trace, once for all traces that differ only in their tensors and their numbers."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from shiftsweep.core.engine.replay.graphs import Work
from shiftsweep.core.engine.replay.trace import Operation, Slot, Trace

aten = torch.ops.aten
# So that the compiled step draws and rounds as the recorded one, and gives the same result in every process.
_OPTIONS = {"fallback_random": True, "emulate_precision_casts": True, "deterministic": True}
# A number in these becomes an input, so that trials of another penalty weight or learning rate share the code.
_ARITHMETIC = {
    aten.mul: operator.mul,
    aten.div: operator.truediv,
    aten.add: operator.add,
    aten.sub: operator.sub,
    aten.rsub: lambda tensor, number: number - tensor,
    aten.pow: operator.pow,
}
_compiled: dict[str, Callable[..., list[Tensor]]] = {}


def compile_trace(trace: Trace, device: torch.device) -> Work:
    """The code is generated at the first call."""
    graph, numbers = _as_graph(trace)
    module = fx.GraphModule(torch.nn.Module(), graph)
    inputs = [torch.tensor(numbers, dtype=torch.float64, device=device), *trace.inputs.values()]
    shapes = [(item.shape, item.stride(), item.dtype, item.device) for item in inputs]
    key = repr((module.code, shapes, torch.backends.cuda.matmul.fp32_precision))
    if key not in _compiled:
        known = torch._inductor.list_options()
        options: dict[str, Any] = {name: value for name, value in _OPTIONS.items() if name in known}
        _compiled[key] = torch.compile(module.forward, fullgraph=True, dynamic=False, options=options)
    function = _compiled[key]

    @torch.no_grad()
    def work() -> list[Tensor]:
        return function(*inputs)

    return work


def _as_graph(trace: Trace) -> tuple[fx.Graph, list[float]]:
    graph = fx.Graph()
    numbers: list[float] = []
    table = graph.placeholder("numbers")
    nodes: dict[Slot, Any] = {slot: graph.placeholder(f"input_{index}") for index, slot in enumerate(trace.inputs)}

    def lifted(value: Any) -> Any:
        if not isinstance(value, int | float):
            return value
        numbers.append(value)
        return graph.call_function(operator.getitem, (table, len(numbers) - 1))

    for item in trace.operations:
        arguments, options = item.filled(nodes)
        if _has_free_number(item):
            name = item.function.overloadpacket.__name__
            node = graph.call_function(_apply, (name, arguments[0], lifted(arguments[1]), item.dtype))
        elif item.function.overloadpacket is aten._fused_adam_ and _is_plain_adam(item):
            settings = [lifted(options[name]) for name in ("lr", "beta1", "beta2", "eps")]
            node = graph.call_function(_adam, (*arguments[:4], arguments[5], *settings))
        else:
            node = graph.call_function(item.function, tuple(arguments), options)
        _name_outputs(graph, node, item, nodes)
    graph.output([nodes[slot] for slot in trace.results])
    return graph, numbers


def _name_outputs(graph: fx.Graph, node: fx.Node, item: Operation, nodes: dict[Slot, Any]) -> None:
    returns = item.function._schema.returns
    is_single = len(returns) == 1 and not isinstance(returns[0].type, torch.ListType)
    for index, slot in enumerate(item.outputs):
        if slot is not None:
            nodes[slot] = node if is_single else graph.call_function(operator.getitem, (node, index))


def _has_free_number(item: Operation) -> bool:
    packet = item.function.overloadpacket
    if packet not in _ARITHMETIC or len(item.arguments) != 2 or item.options:
        return False
    tensor, number = item.arguments
    # A whole power is a product, which is much faster than a general one.
    is_free = isinstance(number, int | float) and not (packet is aten.pow and number == round(number))
    return is_free and isinstance(tensor, Slot) and item.dtype is not None and item.dtype.is_floating_point


def _apply(name: str, tensor: Tensor, number: Tensor, dtype: torch.dtype) -> Tensor:
    """In the precision that torch uses for a Python number."""
    exact = torch.promote_types(dtype, torch.float32)
    result: Tensor = _BY_NAME[name](tensor.to(exact), number.to(exact))
    return result.to(dtype)


def _is_plain_adam(item: Operation) -> bool:
    return not any(item.options.get(name) for name in ("weight_decay", "amsgrad", "maximize", "grad_scale"))


def _adam(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    means: Sequence[Tensor],
    squares: Sequence[Tensor],
    steps: Sequence[Tensor],
    *settings: Tensor,
) -> None:
    """Written out, so that the compiler can join it to the backward pass."""
    lr, first, second, epsilon = settings
    for weight, gradient, mean, square, step in zip(weights, gradients, means, squares, steps, strict=True):
        factors = (first, 1 - first, second, 1 - second, lr / (1 - first**step), (1 - second**step).sqrt(), epsilon)
        keep, gain, keep_square, gain_square, rate, correction, floor = (item.to(weight.dtype) for item in factors)
        mean.copy_(keep * mean + gain * gradient)
        square.copy_(keep_square * square + gain_square * gradient * gradient)
        weight.sub_(rate * mean / (square.sqrt() / correction + floor))


_BY_NAME = {packet.__name__: function for packet, function in _ARITHMETIC.items()}
