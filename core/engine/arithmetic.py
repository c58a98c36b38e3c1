"""The switches of the whole process that decide how a step rounds. A reused worker must not carry them on."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

_ADAPTIVE_POOLS = {
    getattr(nn, f"Adaptive{kind}Pool{dims}d"): (dims, kind == "Max") for kind in ("Avg", "Max") for dims in (1, 2, 3)
}


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Masked weights decay into denormal numbers, which slow a CPU several times over."""
    was_flushing = torch.tensor(1e-39, dtype=torch.float32).mul(1).item() == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)


@contextmanager
def gpu_arithmetic(precision: str | None) -> Iterator[None]:
    """TF32 only where it is asked for, which torch's default for convolutions is not, and repeatable cuDNN kernels."""
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    switches: tuple[Any, ...] = (cuda.matmul, cudnn.conv, cudnn.rnn)  # type: ignore[attr-defined]
    before, choices = [switch.fp32_precision for switch in switches], (cudnn.deterministic, cudnn.benchmark)

    def apply(values: list[str]) -> None:
        # The compiler reads the older switches, which raise unless they agree with the newer ones.
        cuda.matmul.allow_tf32, cudnn.allow_tf32 = values[0] == "tf32", values[1] == "tf32"
        for switch, value in zip(switches, values, strict=True):
            switch.fp32_precision = value

    apply(["tf32" if precision == "tf32" else "ieee"] * len(switches))
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        apply(before)
        cudnn.deterministic, cudnn.benchmark = choices


def repeatable_attention() -> AbstractContextManager[Any]:
    """CUDA adds up the gradients of fused attention in no fixed order."""
    return sdpa_kernel(SDPBackend.MATH)


def with_repeatable_pools(model: nn.Module, device: torch.device) -> nn.Module:
    """On CUDA, the gradients of overlapping windows are added up in no fixed order, and torch has no switch for it."""
    for module in model.modules() if torch.device(device).type == "cuda" else ():
        if type(module) in _ADAPTIVE_POOLS and module.output_size not in (1, (1, 1)):
            module.register_forward_hook(pool_in_order)
    return model


def pool_in_order(pool: Any, given: tuple[Tensor, ...], output: Any) -> Tensor | None:
    """A hook that pools again, one window and one dimension at a time, so that autograd orders the gradients."""
    if not (given and isinstance(output, Tensor) and output.requires_grad and output.numel()):
        return None
    (dims, takes_maximum), values = _ADAPTIVE_POOLS[type(pool)], given[0]
    if not any(values.shape[dim] % output.shape[dim] for dim in range(-dims, 0)):
        return None
    for dim in range(-1, -dims - 1, -1):
        size, count = values.shape[dim], output.shape[dim]
        spans = [(index * size // count, -(-(index + 1) * size // count)) for index in range(count)]
        windows = [values.narrow(dim, start, end - start) for start, end in spans]
        values = torch.stack([part.max(dim).values if takes_maximum else part.mean(dim) for part in windows], dim)
    return values
