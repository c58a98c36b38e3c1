from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from plugins import Blobs
from sklearn import ensemble, metrics

from shiftsweep.core import MLP, Task, Trial, make_recipe
from shiftsweep.core.algorithms.baselines.boosted_trees import as_forest
from shiftsweep.core.evaluation.scores import Predictions


@pytest.mark.parametrize(("classes", "outputs"), [(None, 1), ([0, 1], 1), ([0, 1, 2], 3), ([0, 2], 3), ([0, 1, 3], 4)])
def test_a_forest_predicts_as_scikit_learn_does(classes, outputs):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(600, 5)).astype("float32").round(1)
    signal = inputs[:, 0] * inputs[:, 1] + inputs[:, 2]
    kind = ensemble.HistGradientBoostingClassifier if classes else ensemble.HistGradientBoostingRegressor
    targets = np.array(classes)[signal.argsort().argsort() * len(classes) // 600] if classes else signal
    fitted = kind(max_iter=7, max_depth=6, min_samples_leaf=3).fit(inputs[:400], targets[:400])
    found = as_forest(fitted, 7, outputs)(torch.from_numpy(inputs))
    if classes:
        logits = torch.nn.functional.pad(found, (1, 0)) if outputs == 1 else found
        np.testing.assert_allclose(logits.softmax(dim=1)[:, classes], fitted.predict_proba(inputs), atol=1e-5)
    else:
        np.testing.assert_allclose(found[:, 0], fitted.predict(inputs), atol=1e-5)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_fitted_baselines_beat_the_constant_one(kind):
    data = Blobs(kind, rows=200).build(0)
    losses = {
        method: Trial(MLP(), data, make_recipe(method), seed=0).advance()["val", "site0", "loss"]
        for method in ("majority", "linear", "boosted_trees")
    }
    assert max(losses["linear"], losses["boosted_trees"]) < losses["majority"] / 3
    assert losses["majority"] == pytest.approx({"binary": 0.69, "multiclass": 1.1, "regression": 2}[kind], rel=0.15)


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from([2, 3, 5]))
def test_detailed_scores_equal_scikit_learns(seed, classes):
    torch.manual_seed(seed)
    task = Task("binary") if classes == 2 else Task("multiclass", classes)
    outputs, targets = torch.randn(40, task.outputs).round(decimals=1).double(), torch.arange(40) % classes
    targets[20:] = 0
    found = Predictions(task, outputs, outputs, targets).details()
    odds = outputs[:, 0] if classes == 2 else outputs.softmax(dim=1)
    assert found["auroc"] == pytest.approx(metrics.roc_auc_score(targets, odds, multi_class="ovr"), abs=2e-3)
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(targets, task.predict(outputs)))


def test_regression_errors_are_in_the_targets_unit_and_their_noise_is_a_bootstraps():
    torch.manual_seed(0)
    task, outputs, targets = Task("regression", unit=10.0), torch.randn(500, 1), torch.randn(500)
    found = Predictions(task, outputs, outputs, targets).details()
    resampled = [task.score(outputs[rows], targets[rows]) for rows in torch.randint(500, (1000, 500))]
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(10 * targets, 10 * outputs))
    assert found["score_stderr"] == pytest.approx(np.std(resampled), rel=0.1)


def test_a_dropped_column_has_no_effect_and_its_inputs_go_together():
    data = replace(Blobs().build(0), columns={"signal": 1, "shortcut": 1, "pair": 2})
    trial = Trial(MLP(8), data, make_recipe("sparse_erm", steps=80, lr=0.02, keep_columns=1, ramp_end=50), seed=0)
    while not trial.finished:
        last = trial.advance()
    assert [last["column", name, "kept"] for name in data.columns] == [1, 0, 0]
    blind = data.map(lambda env: replace(env, inputs=env.inputs * torch.tensor([1, -9, 5, 7])))
    twin = Trial(MLP(8), blind, make_recipe("sparse_erm", steps=80, keep_columns=1), seed=0)
    twin.restore(trial.save())
    assert twin.evaluate() == last


@pytest.mark.parametrize(("invariant", "rate"), [((0,), 1), ((2,), 0), ((0, 3), 0.5)])
def test_the_recovery_rate_counts_the_named_columns(invariant, rate):
    data = replace(Blobs().build(0), invariant_columns=invariant)
    recipe = make_recipe("sparse_erm", steps=80, eval_every=80, lr=0.02, keep_columns=1, ramp_end=50)
    assert Trial(MLP(8), data, recipe, seed=0).advance()["model", "all", "recovery_rate"] == rate
