"""The Hessian of a loss at one point, as an operator."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Loss = Callable[[Tensor], Tensor]

_ROWS_AT_ONCE = 128
# A product takes a forward and a backward pass through the gradient's graph.
GRADIENTS_IN_PRODUCT = 2


@dataclass
class Cost:
    """Work so far, in gradients of the problem's loss and of its batch loss."""

    on_loss: float = 0
    on_batches: float = 0

    def add(self, products: int = 0, gradients: int = 1, *, on_batch: bool = False) -> None:
        work = gradients + GRADIENTS_IN_PRODUCT * products
        if on_batch:
            self.on_batches += work
        else:
            self.on_loss += work


class Curvature:
    """Hv = ∇(∇L·v), by a second backward pass through one stored gradient. `products` counts them.

    >>> Curvature(lambda x: x.prod(), torch.tensor([2.0, 3.0])).dense().tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """

    # How many products are worth queueing before their results are read.
    products_at_once = 1

    def __init__(self, loss: Loss, theta: Tensor) -> None:
        self.theta = theta.detach().requires_grad_()
        value, self.live_gradient = live_gradient(loss, self.theta)
        self.loss = float(value.detach())
        self.gradient = self.live_gradient.detach()
        self.products = 0

    def __call__(self, vector: Tensor) -> Tensor:
        self.products += 1
        return hessian_product(self.live_gradient, self.theta, vector)

    def dense(self) -> Tensor:
        identity = torch.eye(len(self.theta), dtype=self.theta.dtype, device=self.theta.device)
        self.products += len(identity)
        times = partial(hessian_product, self.live_gradient, self.theta)
        try:
            rows = [times(block, batched=True) for block in identity.split(_ROWS_AT_ONCE)]
        except RuntimeError:  # Some operations cannot be batched.
            rows = [times(row)[None] for row in identity]
        hessian = torch.cat(rows)
        return (hessian + hessian.T) / 2


def live_gradient(loss: Loss, theta: Tensor) -> tuple[Tensor, Tensor]:
    """The loss, and a gradient that can be differentiated."""
    # The fused attention and cuDNN recurrent kernels have no second derivative.
    cudnn_was_on, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
            value = loss(theta)
            return value, torch.autograd.grad(value, theta, create_graph=True)[0]
    finally:
        torch.backends.cudnn.enabled = cudnn_was_on


def hessian_product(gradient: Tensor, theta: Tensor, vectors: Tensor, batched: bool = False) -> Tensor:
    product = None
    if gradient.requires_grad:
        (product,) = torch.autograd.grad(
            gradient, theta, vectors, retain_graph=True, allow_unused=True, is_grads_batched=batched
        )
    return torch.zeros_like(vectors) if product is None else product
