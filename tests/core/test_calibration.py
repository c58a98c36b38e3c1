"""Calibration, the metrics and their sampling errors, each against a slow and obvious way to get it."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn import metrics

from shiftsweep.core.datasets import Environment, Splits
from shiftsweep.core.evaluation.calibration import as_logits, calibrate, fit_adjustment
from shiftsweep.core.evaluation.evaluate import Objective, evaluate
from shiftsweep.core.evaluation.metrics import METRICS
from shiftsweep.core.evaluation.sampling_error import sampling_error
from shiftsweep.core.tasks import Task

BINARY = Task("binary")


def drawn(rows, classes=2, seed=0, rarity=0.0):
    """True logits, classes that follow them, and the task."""
    random, task = torch.Generator().manual_seed(seed), BINARY if classes == 2 else Task("multiclass", classes)
    outputs = 1.5 * torch.randn(rows, task.outputs, generator=random)
    outputs[:, -1] -= rarity
    return outputs, torch.multinomial(as_logits(outputs).softmax(dim=1), 1, generator=random)[:, 0], task


def as_splits(task, val, test):
    """The inputs are the outputs, so the model is the identity."""
    sites = {name: Environment(*rows) for name, rows in val.items()}
    return Splits(task=task, train=sites, val=sites, test={"new": Environment(*test)}, detailed=True)


def scored(splits, metric="log_loss", balances=False):
    return evaluate(lambda rows: rows, splits, {}, Objective(metric, METRICS[metric], balances))


@pytest.mark.parametrize(("classes", "rows", "factor"), [(2, 300, 0.3), (2, 15, 4), (4, 200, 3), (7, 12, 1)])
def test_the_fit_reaches_the_minimum_that_scipy_finds(classes, rows, factor):
    outputs, targets, _ = drawn(rows, classes, seed=rows)
    logits = as_logits(factor * outputs + 1).double().numpy()
    means = logits.mean(axis=0)

    def logs(point):
        return log_softmax(np.exp(point[0]) * (logits - means) + means + point[1:], axis=1)

    best = minimize(lambda x: np.sqrt(1 + x**2).sum() - logs(x)[range(rows), targets].sum(), np.zeros(1 + classes)).x
    found = calibrate(torch.from_numpy(logits), targets)
    chances = np.exp(log_softmax(found.scale * logits + found.biases, axis=1))
    assert chances == pytest.approx(np.exp(logs(best)), abs=0.01)
    assert found.rates == pytest.approx(chances.mean(axis=0))


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize(("factor", "shift"), [(1e-3, 0), (1e-3, -4), (1, 0), (30, -20)])
def test_any_scale_and_shift_of_the_true_logits_is_undone(classes, factor, shift):
    truth, targets, task = drawn(2000, classes, rarity=4)
    outputs = factor * truth + shift * (torch.arange(task.outputs) == 0)
    adjusted = fit_adjustment(outputs, targets, task).apply(outputs)
    assert task.risk(adjusted, targets) < task.risk(truth, targets) + 0.002


@pytest.mark.parametrize("factor", [0, 20, -20])
def test_a_useless_or_backward_model_gets_the_base_rate_and_keeps_its_order(factor):
    truth, targets, _ = drawn(2000, rarity=4)
    outputs = factor * (truth if factor < 0 else drawn(2000, seed=1)[0]) - 15
    adjustment = fit_adjustment(outputs, targets, BINARY)
    chances, rate = adjustment.apply(outputs).sigmoid(), targets.double().mean()
    assert adjustment.calibration.scale > 0
    assert (chances / rate - 1).abs().mean() < 0.15


def test_a_few_rows_that_lack_a_class_leave_the_model_much_as_it_was():
    outputs, targets, task = drawn(2000, 3, rarity=2)
    few = torch.nonzero(targets != 2)[:10, 0]
    adjusted = fit_adjustment(outputs[few], targets[few], task).apply(outputs)
    assert task.risk(adjusted, targets) < task.risk(outputs, targets) + 0.15


@pytest.mark.parametrize("classes", [2, 4])
def test_the_metrics_equal_scikit_learns_with_ties(classes):
    outputs, targets, task = drawn(300, classes, rarity=2)
    outputs = outputs.round().double() if classes == 2 else outputs.double()
    chances = as_logits(outputs).softmax(dim=1).numpy()
    each = [metrics.average_precision_score(targets == index, chances[:, index]) for index in range(classes)]
    precision = METRICS["average_precision"]
    assert precision(outputs, targets, task) == pytest.approx(each[1] if classes == 2 else np.mean(each))
    assert METRICS["log_loss"](outputs, targets, task) == pytest.approx(metrics.log_loss(targets, chances))
    assert precision(outputs, 0 * targets, task) is None
    if classes == 2:
        assert precision(outputs, targets, replace(task, positive_class=0)) == pytest.approx(each[0])


@pytest.mark.parametrize("name", METRICS)
def test_a_sampling_error_is_the_spread_over_new_rows_and_copies_of_a_subject_do_not_shrink_it(name):
    def sample(seed):
        outputs, targets, task = drawn(300, 3 if name == "balanced_accuracy" else 2, seed, rarity=2)
        return (outputs, targets.float(), Task("regression")) if name in ("rmse", "mae") else (outputs, targets, task)

    metric = METRICS[name]
    spread = np.std([metric(*sample(seed)) for seed in range(100)])
    errors = [sampling_error(metric, *sample(seed), None) for seed in range(4)]
    assert np.mean(errors) == pytest.approx(spread, rel=0.25)
    outputs, targets, task = sample(0)
    copied = sampling_error(metric, outputs.repeat(5, 1), targets.repeat(5), task, torch.arange(300).repeat(5))
    assert copied == pytest.approx(errors[0], rel=0.02)


def test_evaluation_scores_calibrated_outputs_and_no_test_or_left_out_row_shapes_them():
    outputs, targets, _ = drawn(3000, rarity=4)
    a, b, test = zip((10 * outputs).split(1000), targets.split(1000), strict=True)
    splits = as_splits(BINARY, {"a": a, "b": b}, test).without("b")
    found, shipped = scored(splits), fit_adjustment(*a, BINARY).apply(test[0])
    assert found["test", "new", "log_loss"] == pytest.approx(float(BINARY.risk(shipped, test[1])))
    assert found["test", "new", "loss"] == pytest.approx(float(BINARY.risk(*test)))
    assert found["val", "b", "objective_value"] == -found["val", "b", "log_loss"]
    rows, predicted, observed = (
        np.array([found["test", "new", f"reliability/{index}/{name}"] for index in range(10)])
        for name in ("rows", "predicted", "observed")
    )
    assert set(rows) == {100}
    assert predicted.mean() == pytest.approx(float(shipped.sigmoid().mean()), rel=1e-3)
    assert observed.mean() == pytest.approx(float(test[1].double().mean()))
    raw = evaluate(lambda rows: rows, splits)
    assert not {"log_loss", "objective_value"} & {name for _, _, name in raw}


def test_a_balanced_model_keeps_its_decisions_and_balanced_accuracy_divides_by_the_rates():
    truth, targets, _ = drawn(3000, rarity=4)
    rows = truth + 2.8, targets
    splits, key = as_splits(BINARY, {"a": rows}, rows), ("test", "new", "balanced_accuracy")
    own = METRICS["balanced_accuracy"](*rows, BINARY)
    assert scored(splits)[key] < own - 0.1
    assert scored(splits, balances=True)[key] == own
    assert scored(splits.map(lambda env: replace(env, attributes=0 * targets)))[key] == own
    assert scored(as_splits(BINARY, {"a": (truth, targets)}, (truth, targets)), key[2])[key] > own - 0.02


def test_a_site_with_few_rows_or_one_class_does_not_decide_the_worst_case():
    outputs, targets, _ = drawn(1000)
    sites = {"big": (outputs, targets), "few": (torch.tensor([[2.0], [-2.0]]), torch.tensor([0, 1]))}
    sites["healthy"] = outputs[targets == 0][:50], targets[targets == 0][:50]
    found = scored(as_splits(BINARY, sites, sites["healthy"]), "auroc")
    assert found["val", "few", "auroc"] == 0
    assert found["val", "big", "objective_value"] == found["val", "big", "auroc"]
    for name in ("few", "healthy"):
        assert found["val", name, "objective_value"] == pytest.approx(found["val", "big", "auroc"], abs=0.07)
    assert math.isnan(found["test", "new", "objective_value"])


def test_a_regression_is_scored_above_its_floor():
    rows = torch.tensor([[-5.0], [1.0]]), torch.tensor([-1.0, 1.0])
    found = scored(as_splits(Task("regression", floor=-1.0), {"a": rows}, rows), "mae")
    assert (found["test", "new", "rmse"], found["test", "new", "loss"]) == (0, 8)
