"""Deep CORAL (Sun and Saenko 2016): a method that reads the features before the last layer."""

from dataclasses import dataclass
from itertools import combinations

from torch import Tensor

from shiftsweep.core import Algorithm, StepOutputs


@dataclass(frozen=True)
class CORAL(Algorithm):
    """The mean risk, plus `strength` times how far the environments' features differ in mean and covariance."""

    strength: float = 1.0
    needs_features = True
    seeks_invariance = True

    def loss(self, step: StepOutputs) -> Tensor:
        distances = [_distance(first, second) for first, second in combinations(step.features, 2)]
        return step.risks.mean() + self.strength * sum(distances) / max(1, len(distances))


def _distance(first: Tensor, second: Tensor) -> Tensor:
    means = first.mean(dim=0) - second.mean(dim=0)
    covariances = _covariance(first) - _covariance(second)
    return means.square().mean() + covariances.square().mean()


def _covariance(features: Tensor) -> Tensor:
    """`torch.cov` reads a value in Python, so a GPU could not replay it."""
    centred = features - features.mean(dim=0)
    return centred.T @ centred / (len(features) - 1)
