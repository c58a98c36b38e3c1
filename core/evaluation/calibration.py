"""From a model's raw outputs to those that ship: calibrated probabilities, a decision, or values above a floor."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from shiftsweep.core.tasks import Task

# What picks the class: the calibrated probabilities, those over the classes' rates, or the model's raw outputs.
DecideBy = Literal["probability", "balanced", "raw"]

# The scale stays positive, which keeps the rows' order, and within what float32 outputs can bear.
_LOG_SCALES = (math.log(1e-3), math.log(1e4))
# Logits that vary by less than this do so by rounding.
_NO_SPREAD = 1e-6
_MAX_STEPS, _MAX_HALVINGS = 50, 20
# In nats over all the rows.
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Calibration:
    """softmax(`scale` × logits + `biases`) is calibrated on the validation rows, where it averages `rates`."""

    scale: float
    biases: list[float]
    rates: list[float]


@dataclass(frozen=True)
class Adjustment:
    """The predicted class has the highest sum of its calibrated logit and its offset. By default nothing changes."""

    calibration: Calibration | None = None
    offsets: list[float] | None = None
    floor: float | None = None

    def apply(self, outputs: Tensor) -> Tensor:
        if self.calibration:
            return _scaled(outputs, self.calibration.scale, self.calibration.biases)
        return outputs if self.floor is None else outputs.clamp(min=self.floor)

    def deciding(self, outputs: Tensor) -> Tensor:
        """The outputs from which `Task.predict` gives the decision."""
        if not (self.calibration and self.offsets):
            return self.apply(outputs)
        biases = [bias + offset for bias, offset in zip(self.calibration.biases, self.offsets, strict=True)]
        return _scaled(outputs, self.calibration.scale, biases)


def _scaled(outputs: Tensor, scale: float, biases: list[float]) -> Tensor:
    shifts = [biases[1] - biases[0]] if outputs.shape[1] == 1 else biases
    return (scale * (exact := outputs.double()) + exact.new_tensor(shifts)).to(outputs.dtype)


def as_logits(outputs: Tensor) -> Tensor:
    """One for each class. A binary model gives only the second's."""
    return pad(outputs, (1, 0)) if outputs.shape[1] == 1 else outputs


def fit_adjustment(outputs: Tensor, targets: Tensor, task: Task, decide_by: DecideBy = "probability") -> Adjustment:
    """From the raw outputs for validation rows."""
    if task.kind == "regression":
        return Adjustment(floor=task.floor)
    if not outputs.isfinite().all():
        return Adjustment()
    calibration = calibrate(as_logits(outputs), targets)
    if decide_by == "raw":
        return Adjustment(calibration, [-bias for bias in calibration.biases])
    if decide_by == "balanced":  # A class of which less than a row is expected must not win every row.
        return Adjustment(calibration, [-math.log(max(rate, 1 / len(targets))) for rate in calibration.rates])
    return Adjustment(calibration)


def calibrate(logits: Tensor, classes: Tensor) -> Calibration:
    """Temperature scaling with a bias for each class (Alexandari et al. 2020), by Gauss-Newton steps.

    The log of the scale and each bias x cost √(1 + x²). That holds them near 0 while the rows say little, and yet never
    pulls harder than one row, so it lets a model that is far off be put right.
    """
    # A class in each row, since sums along a short last axis are slow.
    raw, classes = logits.detach().cpu().double().T.contiguous(), classes.cpu().long().reshape(1, -1)
    # Centred, so that a change of scale leaves the mean logits where they are.
    means = raw.mean(dim=1)
    centred = raw - means[:, None]
    centred -= centred.mean(dim=0)
    counts, own = classes[0].bincount(minlength=len(raw)).double(), centred.gather(0, classes).sum()
    spread = float(centred.square().mean().sqrt())

    def measure(point: Tensor) -> tuple[float, Tensor]:
        logs = (point[0].exp() * centred + (means + point[1:])[:, None]).log_softmax(dim=0)
        return float((1 + point.square()).sqrt().sum() - logs.gather(0, classes).sum()), logs.exp()

    # It starts at the classes' rates and a spread near 1. Around a scale of 1, a very flat model has no slope.
    rates = (counts + 0.5).log() - means
    start = min(max(-math.log(spread), _LOG_SCALES[0]), _LOG_SCALES[1]) if spread > _NO_SPREAD else 0.0
    point = torch.cat([rates.new_tensor([start]), rates - rates.median()])
    loss, chances = measure(point)
    for _ in range(_MAX_STEPS):
        scale, pull = point[0].exp(), (1 + point.square()).rsqrt()
        expected = (chances * centred).sum(dim=0)
        deviations = scale * (centred - expected)
        weighted, totals = chances * deviations, chances.sum(dim=1)
        gradient = torch.cat([(scale * (expected.sum() - own))[None], totals - counts]) + pull * point
        curvature = torch.diag(pull + torch.cat([(weighted * deviations).sum()[None], totals]))
        curvature[0, 1:] = curvature[1:, 0] = weighted.sum(dim=1)
        curvature[1:, 1:] -= chances @ chances.T
        step = torch.linalg.solve(curvature, gradient)
        if gradient @ step < _TOLERANCE:
            break
        for halvings in range(_MAX_HALVINGS):
            moved = point - step / 2**halvings
            moved[0].clamp_(*_LOG_SCALES)
            if (found := measure(moved))[0] < loss:
                break
        else:
            break
        point, (loss, chances) = moved, found
    biases = point[1:] + (1 - point[0].exp()) * means
    # A class that these rows lack may still come. Called impossible, a few of its rows would decide a log loss.
    logs = (point[0].exp() * raw + biases[:, None]).log_softmax(dim=0)
    biases += (-math.log(len(raw)) - logs.logsumexp(dim=1)).clamp(min=0)
    chances = (point[0].exp() * raw + biases[:, None]).softmax(dim=0)
    return Calibration(float(point[0].exp()), (biases - biases.mean()).tolist(), chances.mean(dim=1).tolist())
