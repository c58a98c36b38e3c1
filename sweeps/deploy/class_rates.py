"""Estimating a new site's class rates without labels, and correcting the predictions for them.

This is the EM method of Saerens, Latinne and Decaestecker (2002). It needs calibrated probabilities, and holds only if
each class looks the same at the new site.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

Floats = NDArray[np.float64]

_MAX_ROUNDS = 1000
_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Calibration:
    """softmax(`scale` × logits + `biases`) is calibrated on the validation rows, where it averages `rates`."""

    scale: float
    biases: list[float]
    rates: list[float]


def as_logits(outputs: Tensor) -> Tensor:
    """One for each class. A binary model gives only the second's."""
    return nn.functional.pad(outputs, (1, 0)) if outputs.shape[1] == 1 else outputs


def calibrate(logits: Floats, classes: NDArray[np.int64]) -> Calibration:
    from scipy.optimize import minimize
    from scipy.special import log_softmax, softmax

    rows, count = np.arange(len(classes)), logits.shape[1]

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        """A standard normal prior on the log of the scale and on the biases keeps a few rows from deciding them."""
        scale = np.exp(parameters[0])
        logs = log_softmax(scale * logits + parameters[1:], axis=1)
        errors = np.exp(logs)
        errors[rows, classes] -= 1
        gradient = np.append(scale * (errors * logits).sum(), errors.sum(axis=0)) + parameters
        return parameters @ parameters / 2 - logs[rows, classes].sum(), gradient

    bounds = [(-5, 5)] + [(None, None)] * count
    best = minimize(loss_and_gradient, np.zeros(1 + count), jac=True, method="L-BFGS-B", bounds=bounds).x
    scale, biases = float(np.exp(best[0])), best[1:]
    return Calibration(scale, biases.tolist(), softmax(scale * logits + biases, axis=1).mean(axis=0).tolist())


def adapt_to_rates(logits: Floats, calibration: Calibration) -> tuple[Floats, Floats]:
    """The logits under the estimated rates, and those rates."""
    from scipy.special import softmax

    known = np.maximum(calibration.rates, 1e-12)
    calibrated = calibration.scale * logits + calibration.biases
    chances, rates = softmax(calibrated, axis=1), known
    for _ in range(_MAX_ROUNDS):
        ratios = rates / known
        expected = ratios * (chances.T @ (1 / (chances @ ratios)))
        # As if there were one more row for each class, at the known rates. A few rows then cannot rule a class out.
        rates, before = (expected + len(known) * known) / (len(logits) + len(known)), rates
        if np.abs(rates - before).max() < _TOLERANCE:
            break
    return calibrated + np.log(rates / known), rates
