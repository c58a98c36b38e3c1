"""Matrix products on a CPU, by the library that is faster there, and the arithmetic of a frozen backbone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

# None is float32.
Precision = Literal["bf16"] | None
# With fewer multiplications, oneDNN's call costs more than it saves.
_LEAST_WORK = 4 * 10**6
# Attention's scores for more would take much memory.
_MOST_TOKENS = 1024


def multiply(left: Tensor, right: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """`left @ right + bias`, through a ReLU if asked. It is not for autograd."""
    product: Tensor
    if len(left) * right.numel() >= _LEAST_WORK and left.dtype == torch.float32 and prefers_onednn():
        # Its own ReLU would turn a NaN into 0, and so hide a divergence.
        product = torch.ops.mkldnn._linear_pointwise.default(left, right.T, bias, "none", [], "")
    else:
        product = torch.mm(left, right) if bias is None else torch.mm(left, right).add_(bias)
    return product.relu_() if relu else product


@cache
def prefers_onednn() -> bool:
    """Torch multiplies with MKL, which leaves the AVX-512 of an AMD processor unused. oneDNN is twice as fast there.

    This goes by the processor and not by a timing, so that a resumed trial rounds as it would have.
    """
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    # Only AMD has SSE4a. An older torch cannot tell.
    is_amd = hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get("sse4a")
    return bool(has_both and is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512")


@contextmanager
def frozen_arithmetic(device: torch.device, precision: Precision) -> Iterator[None]:
    """The same when features are extracted and when an exported model predicts."""
    if torch.compiler.is_exporting():  # ONNX must see the plain layers.
        yield
        return
    with (
        torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16"),
        _FasterProducts(precision) if device.type == "cpu" else nullcontext(),
    ):
        yield


class _FasterProducts(TorchFunctionMode):
    """It replaces functions, since a backbone's layers are another library's."""

    def __init__(self, precision: Precision) -> None:
        self._faster: dict[Any, Any] = {scaled_dot_product_attention: _attention} if precision else {linear: _linear}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._faster.get(func, func)(*args, **kwargs or {})


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if torch.is_grad_enabled() or not prefers_onednn():
        return linear(input, weight, bias)
    return multiply(input.reshape(-1, input.shape[-1]), weight.T, bias).view(*input.shape[:-1], len(weight))


def _attention(query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any) -> Tensor:
    """In bf16 the plain products go to oneDNN, and the fused kernel's do not."""
    is_plain = not more and not any(torch.is_tensor(option) or option for option in options.values())
    if not is_plain or key.shape[-2] > _MOST_TOKENS:
        return scaled_dot_product_attention(query, key, value, *more, **options)
    scores: Tensor = (query * query.shape[-1] ** -0.5) @ key.mT
    return scores.softmax(dim=-1) @ value
