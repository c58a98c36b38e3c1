"""The model's last linear layer, and training it alone."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn

from shiftsweep.errors import InputError


def find_head(model: nn.Module, forward: Callable[[], Tensor]) -> nn.Linear:
    """The last that `forward` runs, which need not be the last that the model declares."""
    called: list[nn.Linear] = []
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                hooks.callback(layer.register_forward_hook(lambda module, *_: called.append(module)).remove)
        forward()
    if not called:
        raise InputError("`backbone_lr`, `head_steps`, dfr and diwa need a model that ends in an nn.Linear")
    return called[-1]


@contextmanager
def without_gradients(weights: Iterable[Tensor]) -> Iterator[None]:
    """For one step only, so that what a method has frozen itself stays apart, in a checkpoint too."""
    trainable = [weight for weight in weights if weight.requires_grad]
    for weight in trainable:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in trainable:
            weight.requires_grad_(True)
