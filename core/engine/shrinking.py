"""The smaller dense network that a chain of layers is under a binary mask."""

from collections.abc import Mapping
from itertools import pairwise

from torch import Tensor, nn
from torch.nn.functional import linear

from shiftsweep.core.engine.chain import ACTIVATIONS, Link
from shiftsweep.core.sparsity.cutting import Cut


class Shrinker(Cut):
    """Drops each unit or channel that cannot reach the output, and each unit that no input can reach.

    The second kind still passes its bias on, so its constant value joins the next layer's bias. A
    channel of that kind stays, since padding makes its effect differ from place to place.
    """

    def __init__(self, model: nn.Module, links: list[Link], masks: Mapping[str, Tensor]) -> None:
        self._links = links
        wires = [mask.view(*mask.shape[:2], -1).any(dim=2) for mask in (masks[f"{k.name}.weight"] for k in links)]
        # Flattening gives each channel several inputs of the next layer.
        spreads = [1] + [after.shape[1] // len(before) for before, after in pairwise(wires)]
        needed = [wires[-1].new_ones(len(wires[-1]))]
        for wire, spread in zip(wires[:0:-1], spreads[:0:-1], strict=True):
            needed.insert(0, wire[needed[0]].any(dim=0).view(-1, spread).any(dim=1))
        self.used_inputs = wires[0][needed[0]].any(dim=0)
        # Which input of each smaller layer feeds which of its units, and which of a whole layer's are constants.
        self.wires: list[Tensor] = []
        self._constant: list[Tensor | None] = []
        places: dict[str, dict[int, Tensor]] = {}
        live = wires[0].new_ones(wires[0].shape[1])
        for index, (link, wire, spread) in enumerate(zip(links, wires, spreads, strict=True)):
            inputs = live.repeat_interleave(spread)
            can_fold = self._can_fold(index)
            live = needed[index] & wire[:, inputs].any(dim=1) if can_fold else needed[index].clone()
            live[0] |= not live.any()  # A layer cannot be empty.
            constant = needed[index] & ~live
            self._constant.append(constant if constant.any() else None)
            self.wires.append(wire[live][:, inputs])
            units = live.nonzero()[:, 0]
            places[f"{link.name}.weight"] = {0: units, 1: inputs.nonzero()[:, 0]}
            places |= {name: {0: units} for name in _by_unit(link)}
        super().__init__(model, places)

    def tensors(self, masked: Mapping[str, Tensor]) -> dict[str, Tensor]:
        folded, constants = dict(masked), None
        for link, is_constant in zip(self._links, self._constant, strict=True):
            bias = link.layer.bias
            if constants is not None:
                bias = folded[f"{link.name}.bias"] = linear(constants, masked[f"{link.name}.weight"], bias)
            constants = None
            if is_constant is not None and bias is not None:
                constants = bias
                for activation in link.followers.values():
                    constants = activation(constants.clone())  # It may work in place.
                constants = constants * is_constant
        return super().tensors(folded)

    def _can_fold(self, index: int) -> bool:
        pair = self._links[index : index + 2]
        has_biases = all(type(link.layer) is nn.Linear and link.layer.bias is not None for link in pair)
        return len(pair) == 2 and has_biases and all(type(m) in ACTIVATIONS for m in pair[0].followers.values())


def _by_unit(link: Link) -> list[str]:
    """The tensors beside the weight that have an entry for each unit."""
    return [
        f"{name}.{key}"
        for name, module in {link.name: link.layer, **link.followers}.items()
        for key, tensor in (*module.named_parameters(), *module.named_buffers())
        if tensor.ndim == 1
    ]
