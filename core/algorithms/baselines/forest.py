"""Boosted trees as a module."""

import torch
from torch import Tensor, nn

DEPTH = 6
# Rows times trees that are walked at once.
_CHUNK_VALUES = 2**18


class Forest(nn.Module):
    """Trees as tensors, so that they are saved without pickle. All nodes are numbered in one run.

    A row goes to the first of a node's `children` if its input `feature` is at most the `threshold`.
    A leaf is its own child. Each tree adds its leaf's `value` to the one of the `bias` that it `serves`.
    """

    feature: Tensor
    threshold: Tensor
    children_of: Tensor
    value: Tensor
    roots: Tensor
    serves: Tensor
    bias: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name in ("feature", "threshold", "children_of", "value", "roots", "serves", "bias"):
            self.register_buffer(name, tensors[name])

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(inputs.shape[0], -1)
        # A graph for ONNX takes any number of rows, so it cannot count them.
        chunks = [rows] if torch.compiler.is_exporting() else rows.split(max(1, _CHUNK_VALUES // len(self.roots)))
        return torch.cat([self._walk(chunk.double()) for chunk in chunks]).to(torch.get_default_dtype())

    def _walk(self, rows: Tensor) -> Tensor:
        nodes = self.roots.expand(rows.shape[0], -1)
        for _ in range(DEPTH):
            goes_right = rows.gather(1, self.feature.take(nodes)) > self.threshold.take(nodes)
            nodes = self.children_of.take(2 * nodes + goes_right)
        return self.bias.expand(rows.shape[0], -1).index_add(1, self.serves, self.value.take(nodes))
