"""The arithmetic of a frozen backbone, which is the same when features are extracted and when a model predicts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

# None is float32.
Precision = Literal["bf16"] | None
# Attention's scores for more would take much memory.
_MOST_TOKENS = 1024


@contextmanager
def frozen_arithmetic(device: torch.device, precision: Precision) -> Iterator[None]:
    if torch.compiler.is_exporting():  # ONNX must see the plain layers.
        yield
        return
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    with (
        torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16"),
        _WithOneDnn(precision) if has_both and device.type == "cpu" else nullcontext(),
    ):
        yield


class _WithOneDnn(TorchFunctionMode):
    """torch gives some products of matrices to MKL, which on an AMD CPU is half as fast as oneDNN."""

    def __init__(self, precision: Precision) -> None:
        self._faster: dict[Any, Any] = {scaled_dot_product_attention: _attention} if precision else {linear: _linear}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._faster.get(func, func)(*args, **kwargs or {})


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if input.dtype != torch.float32 or torch.is_grad_enabled():
        return linear(input, weight, bias)
    rows = input.reshape(-1, input.shape[-1]).to_mkldnn()
    return linear(rows, weight, bias).to_dense().view(*input.shape[:-1], len(weight))


def _attention(query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any) -> Tensor:
    """In bf16 the plain products go to oneDNN, and the fused kernel's do not."""
    is_plain = not more and not any(torch.is_tensor(option) or option for option in options.values())
    if not is_plain or key.shape[-2] > _MOST_TOKENS:
        return scaled_dot_product_attention(query, key, value, *more, **options)
    scores: Tensor = (query * query.shape[-1] ** -0.5) @ key.mT
    return scores.softmax(dim=-1) @ value
