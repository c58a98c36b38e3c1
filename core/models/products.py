"""Matrix products on a CPU, by the library that is faster there."""

from functools import cache

import torch
from torch import Tensor

# With fewer multiplications, oneDNN's call costs more than it saves.
_LEAST_WORK = 4 * 10**6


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
    is_amd = getattr(torch.cpu, "get_capabilities", dict)().get("sse4a", False)  # An older torch cannot tell.
    return bool(has_both and is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512")
