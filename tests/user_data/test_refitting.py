"""What `export` fits itself: the model on every row, its calibration, and a decision threshold."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from harness import command, compare_here
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve

import shiftsweep
from shiftsweep import InputError
from shiftsweep.core.datasets import Environment
from shiftsweep.sweeps.data.target import Target
from shiftsweep.sweeps.deploy.decision import Decision
from shiftsweep.sweeps.deploy.fitting.held_out import HeldOut, cut_into_folds, match_scale
from shiftsweep.sweeps.deploy.fitting.thresholds import Wish, choose_decision, estimate_share
from shiftsweep.sweeps.deploy.model_file import read_model

MODEL = "model.safetensors"


def faults(rows, seed):
    random = np.random.default_rng(seed)
    load, heat = random.normal(size=(2, rows))
    has_failed = random.random(rows) < 1 / (1 + np.exp(3.6 - 1.2 * load - 0.6 * heat))
    plant = np.resize(["a", "b", "c"], rows)
    return pd.DataFrame({"load": load, "heat": heat, "plant": plant, "state": np.where(has_failed, "failed", "fine")})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    methods = {"majority": {}, "linear": {}, "boosted_trees": {}, "erm": {"lr": 0.03}}
    methods["swad"] = {"lr": 0.03, "swad_every": 5}
    folder = tmp_path_factory.mktemp("refit")
    options = {"env": "plant", "test_env": "c", "overrides": {"methods": methods}, "out": folder / "run", "steps": 25}
    return compare_here(faults(1500, 0), "state", **options)


@pytest.mark.parametrize("method", ["linear", "boosted_trees", "erm"])
def test_every_row_trains_and_the_probabilities_average_the_rate(run, method):
    saved, new = shiftsweep.export(run, MODEL, method=method), faults(5000, 1)
    assert (saved["train_rows"], saved["train_envs"]) == (1500, ["a", "b", "c"])
    assert shiftsweep.predict(MODEL, new).p_failed.mean() == pytest.approx((new.state == "failed").mean(), rel=0.3)
    answer = run.answer(method)
    assert answer.outlook in saved["summary"]
    assert read_model(MODEL).origin["expected"][answer.headline.metric]["low"] == answer.headline.low


def test_the_refit_is_the_fit_to_all_rows_with_the_validated_strength(run):
    saved, rows = shiftsweep.export(run, MODEL, method="linear"), faults(1500, 0)
    assert "--recall, --precision or --cost" in " ".join(saved["warnings"])
    inputs = rows[read_model(MODEL).needed].transform(lambda column: (column - column.mean()) / column.std(ddof=0))
    fits = [LogisticRegression(C=10.0**power).fit(inputs, rows.state) for power in range(-3, 3)]
    weight = next(layer for layer in read_model(MODEL).layers if layer.kind == "Linear").tensors["weight"]
    assert min(np.abs(fit.coef_ - weight.numpy()).max() for fit in fits) < 5e-3


def test_a_method_that_reads_validation_rows_is_calibrated_on_others(run):
    saved = shiftsweep.export(run, MODEL, method="swad")
    assert "Refitted on 1,200 of the 1,500 usable rows" in saved["summary"]
    assert saved["calibration"]["rows"] == 150


def test_a_stored_model_is_taken_where_it_is_asked_for(run):
    for options in ({"refit": False}, {"seed": 0}, {"test_env": "c"}):
        saved = shiftsweep.export(run, MODEL, method="linear", **options)
        assert (saved["refitted"], saved["train_rows"], list(saved["test"])) == (False, 800, ["c"])


def test_a_model_that_is_no_better_than_a_constant_needs_force(run):
    refused = command("export", run.folder, "--out", MODEL, "--method", "majority")
    assert (refused.exit_code, "--force" in refused.stderr, Path(MODEL).exists()) == (2, True, False)
    assert shiftsweep.export(run, MODEL, method="majority", force=True)["beats_constant"] is False


def test_a_wanted_recall_holds_on_new_rows_and_costs_set_the_bayes_threshold(run):
    decision, new = shiftsweep.export(run, MODEL, method="linear", recall=0.8)["decision"], faults(5000, 1)
    assert (decision["positive"], decision["positive_rows"]) == ("failed", (faults(1500, 0).state == "failed").sum())
    found = shiftsweep.predict(MODEL, new)
    assert list(found.prediction == "failed") == list(found.p_failed > decision["threshold"])
    recall = (found.prediction[new.state == "failed"] == "failed").mean()
    assert decision["recall"]["low"] < recall < decision["recall"]["high"]
    said = command(
        "export", run.folder, "--out", MODEL, "--method", "linear", "--no-refit", "--cost", "FAILED=9"
    ).stdout
    found = shiftsweep.predict(MODEL, new)
    assert "predicts 'failed' above a probability of 0.1." in said
    assert list(found.prediction == "failed") == list(found.p_failed > 0.1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--recall", 90], "a share between 0 and 1"),
        (["--recall", 0.9, "--cost", 2], "give one of"),
        (["--cost", "nan"], "a number above 0"),
        (["--cost", "failed"], "a class and a number"),
        (["--positive", "fine"], "--positive needs"),
        (["--recall", 0.9, "--positive", "faild"], "did you mean 'failed'"),
        (["--precision", 0.99], "the highest precision is"),
    ],
)
def test_a_wish_that_cannot_be_met_is_refused(run, options, cause):
    assert cause in command("export", run.folder, "--out", MODEL, "--method", "linear", *options).stderr


@pytest.mark.parametrize("seed", range(10))
def test_thresholds_are_the_best_points_of_the_precision_recall_curve(seed):
    random, classes = np.random.default_rng(seed), ("x", "y", "z")[: 2 + seed % 2]
    targets = random.integers(0, len(classes), 200)
    logits = (random.normal(size=(200, len(classes))) + 2 * np.eye(len(classes))[targets]).round(1)
    held_out = HeldOut(torch.tensor(logits), torch.tensor(targets), torch.arange(200), "rows")
    precisions, recalls, _ = precision_recall_curve(targets == 0, logits[:, 0] - logits[:, 1:].max(axis=1))
    wishes = {"recall": recalls[recalls >= 0.75].min(), "precision": recalls[precisions >= 0.75].max()}
    for name, recall in wishes.items():
        wish = Wish(positive="x", **{name: 0.75})
        decision, outlook = choose_decision(wish, Decision(), classes, [1] * len(classes), held_out)
        is_named = decision.apply(Target("t", classes), held_out.outputs)[0].numpy() == 0
        assert outlook["recall"]["expected"] == is_named[targets == 0].mean() == pytest.approx(recall)
        assert outlook[name]["expected"] >= 0.75


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_an_interval_is_wilsons_and_counts_subjects(hits):
    flags, exact = np.arange(20) < hits, binomtest(hits, 20).proportion_ci(0.9, "wilson")
    for visits in (1, 5):
        found = estimate_share(flags.repeat(visits), np.arange(20).repeat(visits))
        assert (found["low"], found["high"]) == pytest.approx(tuple(exact), abs=1e-9)


@pytest.mark.parametrize("outputs", [1, 3])
def test_held_out_logits_follow_a_refit_that_is_shifted_and_stretched(outputs):
    held, own = torch.randn(2, 50, outputs, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    shift = torch.arange(outputs) - 2
    torch.testing.assert_close(match_scale(held, own, 0.1 * own + shift), 0.1 * held + shift)
    torch.testing.assert_close(match_scale(held, 0 * own, 0 * own + shift), held + shift)


def test_folds_keep_subjects_whole_and_share_a_rare_class():
    subjects = torch.randperm(300, generator=torch.Generator().manual_seed(0)) % 100
    rows = Environment(torch.arange(300.0)[:, None], (subjects < 10).long(), subjects=subjects)
    folds = cut_into_folds({"a": rows.take(torch.arange(100)), "b": rows.take(torch.arange(100, 300))}, 5, True, 0)
    seen = []
    for others, own in folds:
        inside, outside = ({*torch.cat([env.subjects for env in part.values()]).tolist()} for part in (own, others))
        assert (len(inside), len(outside), len(inside & {*range(10)}), inside & outside) == (20, 80, 2, set())
        seen += [value for env in own.values() for value in env.inputs.flatten().tolist()]
    assert sorted(seen) == list(range(300))


def test_a_target_that_was_never_negative_is_not_predicted_so():
    rows = faults(120, 0).assign(state=lambda table: (10 + 9 * table.load).clip(lower=0))
    run = compare_here(rows, "state", env="plant", test_env="c", methods=["linear"])
    shiftsweep.export(run, MODEL)
    assert list(shiftsweep.predict(MODEL, pd.DataFrame({"load": [-3.0], "heat": [0.0]})).prediction) == [0]
    with pytest.raises(InputError, match="this model is a regression"):
        shiftsweep.export(run, MODEL, recall=0.9)
