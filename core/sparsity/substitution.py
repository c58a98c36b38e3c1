"""Calling a model with other tensors in place of some of its own."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from torch import Size, Tensor, nn
from torch.func import functional_call


def find_aliases(model: nn.Module) -> dict[str, list[str]]:
    """For each tied parameter, by its first name, every place that holds it.

    torch's own handling of ties visits a layer that is used twice twice, and then fails to put its weight back.
    """
    places: dict[int, list[str]] = defaultdict(list)
    for prefix, module in model.named_modules():
        for name, parameter in module.named_parameters(prefix, recurse=False, remove_duplicate=False):
            places[id(parameter)].append(name)
    return {names[0]: names for names in places.values() if len(names) > 1}


def unflatten(flat: Tensor, shapes: Mapping[str, Size]) -> dict[str, Tensor]:
    """A view for each name."""
    parts = flat.split([shape.numel() for shape in shapes.values()])
    return {name: part.view(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}


def call_with(
    model: nn.Module, aliases: Mapping[str, list[str]], tensors: Mapping[str, Tensor], /, *inputs: Any, **options: Any
) -> Any:
    everywhere = {place: tensor for name, tensor in tensors.items() for place in aliases.get(name, [name])}
    return functional_call(model, everywhere, inputs, options, tie_weights=False)
