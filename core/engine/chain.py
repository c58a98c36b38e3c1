"""Recognising a model that is a plain chain of known layers. Only such a model can be rewritten safely."""

from dataclasses import dataclass, replace

from torch import nn

from shiftsweep.core.engine.arithmetic import pool_in_order
from shiftsweep.core.sparsity.column_mask import ColumnGate

# Each maps every unit by the same function, with no state and no randomness.
ACTIVATIONS = (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Softplus, nn.Identity)
NORMALISATIONS = (nn.BatchNorm1d, nn.BatchNorm2d)
_POOLS = (nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d)


@dataclass(frozen=True)
class Link:
    """A weighted layer, and the layers after it up to the next one, by their names in the model."""

    name: str
    layer: nn.Linear | nn.Conv2d
    followers: dict[str, nn.Module]


def find_chain(model: nn.Module, input_shape: tuple[int, ...]) -> list[Link] | None:
    """None for anything else: a subclass, a hook or a shared weight could do what the rewrite would not."""
    if type(model) is not nn.Sequential or has_hooks(model):
        return None
    if len(list(model.named_parameters(remove_duplicate=False))) != len(list(model.parameters())):
        return None
    links: list[Link] = []
    dimensions = 1 + len(input_shape)
    for name, module in model.named_modules(remove_duplicate=False):
        kind = type(module)
        if kind is nn.Sequential:
            continue
        if isinstance(module, nn.Linear | nn.Conv2d):
            is_whole = kind is nn.Linear or (kind is nn.Conv2d and module.groups == 1)
            if not is_whole or dimensions != module.weight.ndim or not module.weight.requires_grad:
                return None
            links.append(Link(name, module, {}))
        elif kind is nn.Flatten and (module.start_dim, module.end_dim) == (1, -1):
            dimensions = 2
        elif links and (kind in ACTIVATIONS or _acts_by_channel(module, links[-1], dimensions)):
            links[-1].followers[name] = module
        else:
            return None
    return links or None


def find_perceptron(model: nn.Module, input_shape: tuple[int, ...]) -> list[Link] | None:
    """Linear layers with biases, and one ReLU between each two. They may be behind a gate on the columns."""
    parts = dict(model.named_children())
    is_gated = type(model) is nn.Sequential and list(parts) == ["gate", "model"] and type(parts["gate"]) is ColumnGate
    if is_gated and not (_is_altered(model) or _is_altered(parts["gate"])):
        links = [replace(link, name=f"model.{link.name}") for link in find_chain(parts["model"], input_shape) or ()]
    else:
        links = find_chain(model, input_shape) or []
    followers = [[type(module) for module in link.followers.values()] for link in links]
    is_linear = all(type(link.layer) is nn.Linear and link.layer.bias is not None for link in links)
    return links if is_linear and followers == [[nn.ReLU]] * (len(links) - 1) + [[]] else None


def has_hooks(model: nn.Module) -> bool:
    return any(map(_is_altered, model.modules()))


def _acts_by_channel(module: nn.Module, link: Link, dimensions: int) -> bool:
    is_pool = type(module) in _POOLS and dimensions == 4
    return dimensions == link.layer.weight.ndim and (is_pool or type(module) in NORMALISATIONS)


def _is_altered(module: nn.Module) -> bool:
    users = [hook for hook in module._forward_hooks.values() if hook is not pool_in_order]
    hooks = (users, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks)
    return any(hooks) or "forward" in vars(module)
