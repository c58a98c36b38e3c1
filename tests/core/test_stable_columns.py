from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import optimize, stats

from shiftsweep.core import MLP, Environment, Splits, Task, Trial, make_recipe
from shiftsweep.core.algorithms.stable.judge import Judge
from shiftsweep.core.algorithms.stable.proposals import mask_proposals
from shiftsweep.core.training.trainer import Refitting

NAMES = ["cause", "other cause", "noise", "last"]


def sites(last, kind="binary", rows=500, strength=2.0, change=lambda site, inputs, targets: (inputs, targets)):
    """Three sites. `last` makes the last column from the site, the standardised target and noise."""
    random, train, val = np.random.default_rng(100), {}, {}
    for site in range(3):
        inputs = random.normal(size=(rows, 4))
        signal = strength * (inputs[:, 0] + inputs[:, 1]) + random.logistic(size=rows)
        targets = {"binary": signal > 0, "multiclass": np.digitize(signal, [-1.5, 1.5]), "regression": signal / 3}[kind]
        inputs[:, 3] = last(site, stats.zscore(targets.astype(float)), inputs[:, 3])
        made = Environment(*(torch.tensor(part).float() for part in change(site, inputs, targets)))
        train[str(site)], val[str(site)] = map(made.take, torch.arange(len(made)).tensor_split([len(made) * 4 // 5]))
    task = Task(kind, 3 if kind == "multiclass" else 1)
    return Splits(task=task, train=train, val=val, test={}, columns=dict.fromkeys(NAMES, 1))


def varying(site, target, noise):
    return (1.5, 0.7, 0)[site] * target + 0.7 * noise


def offset(site, target, noise):
    return target + site + 0.7 * noise


def steady(site, target, noise):
    return target + noise


def fit(data, method="stable_columns", refitting=None, **settings):
    trial = Trial(MLP(8), data, make_recipe(method, **settings), seed=0, refitting=refitting)
    metrics = trial.advance()
    outcome = [metrics.get(("model", "all", name)) for name in ("all_columns_pass", "subset_passes")]
    return trial, outcome, [name for name in NAMES if metrics["column", name, "kept"]]


@pytest.mark.parametrize(
    ("last", "kind"), [(varying, "binary"), (offset, "binary"), (varying, "multiclass"), (varying, "regression")]
)
def test_it_drops_an_unstable_column_which_then_has_no_effect(last, kind):
    data = sites(last, kind)
    trial, outcome, kept = fit(data)
    assert (outcome, kept) == ([0, 1], NAMES[:2])
    inputs = data.val["0"].inputs
    assert torch.equal(trial.predict(inputs), trial.predict(inputs * torch.tensor([1, 1, 9, -9])))


def test_different_class_rates_are_no_instability():
    def thinned(site, inputs, targets):
        is_kept = (targets == (site > 0)) | (np.arange(len(targets)) % (4, 1, 4)[site] == 0)
        return inputs[is_kept], targets[is_kept]

    assert fit(sites(steady, change=thinned))[1:] == ([1, 0], NAMES)
    assert fit(sites(varying, rows=900, change=thinned))[1:] == ([0, 1], NAMES[:2])


def test_an_interaction_under_shifted_inputs_is_no_instability():
    def interacting(site, inputs, targets):
        inputs[:, 2:] += site - 1
        return inputs, targets + inputs[:, 2] * inputs[:, 3]

    assert fit(sites(lambda site, target, noise: noise, "regression", 900, change=interacting))[1:] == ([1, 0], NAMES)


def test_columns_that_predict_nothing_do_not_pass():
    assert fit(sites(varying, strength=0))[1:] == ([0, 0], NAMES)


def test_the_rows_of_one_subject_are_not_so_much_evidence():
    def repeated(rows):
        subjects = torch.arange(len(rows)).repeat(30)
        return replace(rows.take(subjects), subjects=subjects)

    data = sites(steady, rows=50).map(repeated)
    assert fit(data)[1] == [1, 0]
    trial = fit(data.map(lambda rows: replace(rows, subjects=None)), stable_tolerance=1)[0]
    assert trial.history[1]["model", "all", "all_columns_p_value"] < 1e-4


def test_a_refit_repeats_the_choice_without_validation_rows():
    first = fit(sites(varying))[0]
    assert fit(sites(steady), refitting=Refitting(choices=first.choices))[2] == NAMES[:2]


def test_a_screened_mask_has_no_room_for_an_unstable_column():
    short = {"method": "sparse_irm", "steps": 10, "eval_every": 10, "keep_columns": 4}
    assert fit(sites(varying), **short)[2] == NAMES
    assert fit(sites(varying), screen_columns=True, **short)[2] == NAMES[:3]


def test_the_mask_proposes_the_causes_among_many_columns():
    torch.manual_seed(0)
    inputs = torch.randn(600, 60)
    targets, site = (inputs[:, 7] + inputs[:, 41] > 0).long(), torch.arange(600) // 200
    proposals = mask_proposals(inputs, targets, site, [1] * 60, Task("binary"))
    assert list(map(len, proposals)) == [32, 16, 8, 4]
    assert {7, 41} <= proposals[2]


def test_the_gain_from_slopes_by_site_is_that_of_fitting_them():
    random, site = np.random.default_rng(100), np.arange(3000) // 1000
    flag = random.integers(0, 2, 3000).astype(float)
    is_ill = (1 + 0.4 * site) * (flag - 0.5) + random.logistic(size=3000) > 0

    def deviance(slope_of_row):
        def loss(weights):
            logits = weights[site] + weights[3 + slope_of_row] * flag
            return 2 * np.logaddexp(0, np.where(is_ill, -logits, logits)).sum()

        return optimize.minimize(loss, np.zeros(6)).fun

    verdict = Judge([flag[:, None]], np.eye(2)[is_ill * 1], True, site, np.arange(3000)).verdict(frozenset({0}))
    gain = verdict.instability * verdict.scale + verdict.freedom
    assert gain == pytest.approx(deviance(0) - deviance(site), rel=0.1)
