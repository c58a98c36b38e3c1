"""How a model's outputs become its predictions, the same in `predict` and in the ONNX graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from shiftsweep.core.evaluation.calibration import as_logits
from shiftsweep.sweeps.data.target import Target


@dataclass(frozen=True)
class Decision:
    """The predicted class has the highest sum of its logit and its offset. No predicted value is below `floor`.

    With `keeps_recall`, the offsets were chosen for a recall. New class rates do not change that, so a correction for
    them must not move the decision.
    """

    offsets: list[float] | None = None
    keeps_recall: bool = False
    floor: float | None = None

    def apply(self, target: Target, outputs: Tensor, adapted: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """Class numbers and probabilities, or values in the target's unit and None.

        `adapted` are the same outputs, corrected for new class rates.
        """
        if not target.classes:
            values = outputs.double() * doubles(target.unit) + doubles(target.centre)
            return values if self.floor is None else values.maximum(doubles(self.floor)), None
        logits = as_logits(outputs if adapted is None else adapted)
        deciding = as_logits(outputs) if self.keeps_recall else logits
        scores = deciding if self.offsets is None else deciding.double() + doubles(self.offsets)
        return scores.argmax(dim=1), logits.float().softmax(dim=1)


def doubles(values: float | Sequence[float]) -> Tensor:
    """The ONNX exporter would round a plain number to float32."""
    return torch.tensor(values, dtype=torch.float64)
