"""Sweeps with `groups: inferred`."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from fading import FadingShortcut
from harness import command, train_here, write_spec

import shiftsweep
from shiftsweep.errors import InputError
from shiftsweep.sweeps.worker import group_cache

LONGER = ["train.steps=80", "train.eval_every=20"]


def spec(data=(), **changes):
    return {
        "data": {"name": "fading:FadingShortcut", **dict(data)},
        "groups": "inferred",
        "model": {"name": "mlp", "width": 8},
        "train": {"schedule": "early_freeze", "steps": 24, "lr": 0.05, "eval_every": 4, "warmup_steps": 4, "keep": 0.5},
        "methods": ["erm"],
        "seeds": [100],
    } | changes


@pytest.fixture
def inferences(monkeypatch):
    """What each call of the inference gave."""
    found, infer = [], group_cache.infer_groups
    monkeypatch.setattr(group_cache, "_known", {})
    monkeypatch.setattr(group_cache, "infer_groups", lambda *given: found.append(infer(*given)) or found[-1])
    return found


def selected(run, metric, rule="worst_group"):
    return run.summary.query("rule == @rule and metric == @metric").set_index("method")["mean"]


def test_scrambled_shifted_and_test_rows_change_no_group_no_step_and_no_proposal(inferences):
    space = {"keep": {"log": [0.1, 0.9]}, "penalty_weight": {"log": [1, 1e3]}}
    search = {"trials": 5, "startup_trials": 3, "seeds": [101], "prune": "median", "space": space}
    methods = {"sparse_irm": {"balance": "groups"}}
    runs, groups = [], []
    for is_scrambled in (False, True):
        wanted = spec({"is_scrambled": is_scrambled}, methods=methods, search=search)
        runs.append(train_here(wanted, f"run-{is_scrambled}")[0])
        groups.append([(found.train, found.val, found.p_value) for found in inferences])
        assert [found.shortcuts for found in inferences] == [1, 1]
        inferences.clear()
    torch.testing.assert_close(*groups, rtol=0, atol=0)
    proposals = [run.proposals.drop(columns=["study_id", "proposal"]) for run in runs]
    assert proposals[0].winner.sum() == 1
    assert proposals[0].value.nunique() > 2
    pd.testing.assert_frame_equal(*proposals, check_exact=True)
    for metric in ("selected_step", "selection_score"):
        assert selected(runs[0], metric).equals(selected(runs[1], metric))
    for split in ("shifted_val", "test"):
        scores = [sorted(run.metrics.query(f"split == '{split}' and metric == 'accuracy'").value) for run in runs]
        assert scores[0] != scores[1]


def test_all_that_takes_groups_takes_inferred_ones_from_one_inference(inferences):
    methods = {"erm": {}, "balanced": {"method": "erm", "balance": "groups"}, "group_dro": {}, "dfr": {}}
    methods |= {f"sparse_{name}": {"method": name, **methods[name], "sparse": True} for name in list(methods)[1:]}
    run, _ = train_here(spec(methods=methods), "run", LONGER)
    accuracy = selected(run, "test_accuracy")
    assert len(inferences) == 1
    assert len(accuracy) == 7
    assert accuracy.drop("erm").min() > selected(run, "test_accuracy", "train_domain")["erm"] + 0.04


def test_the_rule_takes_the_worse_side_and_in_a_regression_too():
    methods = {"erm": {}, "balanced": {"method": "erm", "balance": "groups"}, "group_dro": {}}
    run, _ = train_here(spec({"task": "regression"}, methods=methods), "run", LONGER)
    errors = selected(run, "test_rmse")
    assert errors.drop("erm").max() < selected(run, "test_rmse", "train_domain")["erm"]
    trial = run.trials.query("method == 'erm'").trial_id.item()
    sides = run.metrics.query(f"trial_id == '{trial}' and split == 'inferred' and metric == 'rmse'")
    assert set(sides.env) == {"holds", "fails"}
    assert selected(run, "selected_step")["erm"] == sides.groupby("step").value.max().idxmin()


def test_with_nothing_found_it_selects_as_train_domain_does():
    run, _ = train_here(spec({"agreements": [0.9, 0.9]}), "run")
    scores = run.summary.query("metric in ['selected_step', 'selection_score']").groupby("rule")["mean"].apply(list)
    assert scores["worst_group"] == scores["train_domain"]
    assert set(run.metrics.query("metric == 'shortcuts'").value) == {0}


def test_a_fold_infers_without_the_environment_that_it_leaves_out(inferences):
    methods = {"erm": {"balance": "groups"}}
    run, _ = train_here(spec(rule="leave_one_out", methods=methods), "run")
    assert set(run.trials.status) == {"done"}
    found = {tuple(groups.train): groups.shortcuts for groups in inferences}
    assert found == {("s0", "s1"): 1, ("s0",): 0, ("s1",): 0}


def test_workers_share_an_inference_through_their_folder(inferences):
    splits = FadingShortcut().build(100)
    first = group_cache.cached_groups(splits, 100, "name", Path("cache"))
    group_cache._known.clear()
    second = group_cache.cached_groups(splits, 100, "name", Path("cache"))
    assert len(inferences) == 1
    assert second is not first
    assert second.p_value == first.p_value
    torch.testing.assert_close((first.train, first.val), (second.train, second.val))


def test_groups_are_part_of_a_trials_identity_and_need_two_environments():
    ids = [shiftsweep.dry_run(spec(groups=groups)).trial_id.item() for groups in ("inferred", None)]
    assert ids[0] != ids[1]
    with pytest.raises(InputError, match=r"groups.*two or more training environments"):
        shiftsweep.dry_run(spec({"agreements": [0.9]}))


def test_a_dry_run_times_methods_that_need_the_groups():
    result = command("run", write_spec(spec(methods=["dfr"])), "--dry-run")
    assert result.exit_code == 0, result.output
    assert "Estimate:" in result.output
