"""Estimating a new site's class rates without labels, and correcting the predictions for them.

This is the EM method of Saerens, Latinne and Decaestecker (2002). It needs calibrated probabilities, and holds only if
each class looks the same at the new site. Its intervals are from a Bayesian bootstrap of both the rows that calibrated
and the new rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shiftsweep.core.evaluation.calibration import Calibration

Floats = NDArray[np.float64]

LEVEL = 0.9
# The bootstrap is too sure of a few rows of a class. Cutting off only these tails makes up for that.
_TAIL = 0.025
_SIGNIFICANCE = 0.01
_MAX_ROUNDS = 1000
_TOLERANCE = 1e-7
_DRAWS = 200
# Of the rows' logits in each draw. Drawing from fewer rows than there are only widens an interval.
_MAX_CALIBRATING_VALUES, _MAX_NEW_VALUES = 200_000, 20_000


@dataclass(frozen=True)
class Adaptation:
    """The `logits` are corrected for `rates`. `intervals` has two ends for each class's rate."""

    logits: Floats
    rates: Floats
    intervals: Floats | None = None
    is_shifted: bool = True


def redraw_calibration(
    logits: Floats, classes: NDArray[np.int64], subjects: NDArray[np.int64], calibration: Calibration
) -> list[Calibration]:
    """What other samples of subjects might have given. Each is one Newton step from `calibration`."""
    from scipy.special import softmax

    random = np.random.default_rng(0)
    rows = random.permutation(len(logits))[: _MAX_CALIBRATING_VALUES // logits.shape[1]]
    logits, owners = logits[rows], np.unique(subjects[rows], return_inverse=True)[1]
    chances = softmax(calibration.scale * logits + calibration.biases, axis=1)
    # Centred, so that a change of scale leaves the mean logits where they are.
    centred = logits - (means := logits.mean(axis=0))
    deviations = centred - (chances * centred).sum(axis=1, keepdims=True)
    errors = (classes[rows, None] == np.arange(logits.shape[1])) - chances
    gradients = np.column_stack([(errors * deviations).sum(axis=1), errors])
    # With a little more than there is, since some classes may have no rows.
    curvature = np.diag(np.append((chances * deviations**2).sum(), chances.sum(axis=0)) + 0.1)
    curvature[0, 1:] = curvature[1:, 0] = (chances * deviations).sum(axis=0)
    curvature[1:, 1:] -= chances.T @ chances
    influences, draws = np.linalg.solve(curvature, gradients.T), []
    for _ in range(_DRAWS):
        weights = random.exponential(size=owners.max() + 1)[owners]
        step = influences @ (weights - 1)
        scale, biases = calibration.scale + step[0], calibration.biases + step[1:] - step[0] * means
        rates = weights @ softmax(scale * logits.T + biases[:, None], axis=0).T / weights.sum()
        draws.append(Calibration(float(scale), biases.tolist(), rates.tolist()))
    return draws


def adapt_to_rates(logits: Floats, calibration: Calibration, redrawn: Sequence[Calibration]) -> Adaptation:
    """The rates move from the known ones only as far as the intervals bear out, and without `redrawn` all the way."""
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
    if not redrawn:
        return Adaptation(calibrated + np.log(rates / known), rates)
    low, middle, high = np.quantile(_redraw_rates(logits, redrawn), [_TAIL, 0.5, 1 - _TAIL], axis=0)
    trust = _trust(known, middle, np.where(middle > known, low, high))
    rates = known + trust * (rates - known)
    intervals = np.column_stack([np.minimum(low, rates), np.maximum(high, rates)])
    return Adaptation(calibrated + np.log(rates / known) if trust else logits, rates, intervals, trust > 0)


def _trust(known: Floats, estimates: Floats, nearer_ends: Floats) -> float:
    """0 unless the rates differ significantly from the known ones, and from there on quickly towards 1."""
    from scipy.special import chdtri

    reaches = np.maximum(np.abs(estimates - nearer_ends), 1e-6)
    freedom = len(known) - 1
    evidence = freedom * chdtri(1, 2 * _TAIL) * np.mean(((estimates - known) / reaches) ** 2)
    return float(1 - ((needed := chdtri(freedom, _SIGNIFICANCE)) / max(evidence, needed)) ** 2)


def _redraw_rates(logits: Floats, redrawn: Sequence[Calibration]) -> Floats:
    """EM's estimate for each calibration, with the rows weighted anew. EM itself crawls where the rows say little."""
    from scipy.optimize import minimize
    from scipy.special import softmax

    random, count = np.random.default_rng(0), logits.shape[1]
    logits = logits[random.permutation(len(logits))[: max(_MAX_NEW_VALUES // count, 200)]]
    known = np.maximum([item.rates for item in redrawn], 1e-12)
    # By draw, class and row: how much likelier the row is in that class than in training's mixture of them.
    ratios = np.stack([softmax(item.scale * logits + item.biases, axis=1).T for item in redrawn]) / known[:, :, None]
    weights = random.exponential(size=(len(redrawn), 1, len(logits)))
    totals = weights.sum(axis=2) + 1

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        """In the square roots of the rates, whose errors are alike. The last term makes the rates add up to 1."""
        roots = flat.reshape(known.shape)
        mixed = (rates := roots**2)[:, None] @ ratios
        loss = (totals * rates).sum() - (weights * np.log(mixed)).sum() - (known * np.log(rates)).sum()
        gradient = totals - (ratios @ (weights / mixed).transpose(0, 2, 1))[:, :, 0] - known / rates
        return float(loss), (2 * roots * gradient).ravel()

    bounds, options = [(1e-3, 1)] * known.size, {"ftol": 1e-8, "maxiter": 200}
    found = minimize(loss_and_gradient, known.ravel() ** 0.5, jac=True, bounds=bounds, options=options)
    squares: Floats = found.x.reshape(known.shape) ** 2
    return np.asarray(squares / squares.sum(axis=1, keepdims=True))
