"""Each diagnosis on a run that was made to show it, and the finding."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from harness import EASY, command, compare_here, tiny, train_here
from scipy.stats import ttest_rel

from shiftsweep.results.analysis.diagnoses import diagnose_trial, find_causes
from shiftsweep.results.report.plots.canvas import plot_style

HEALTHY = {
    "data": {"name": "colored_digits", "train_size": 1000, "val_size": 500, "test_size": 100},
    "model": {"width": 24},
    "train": {"steps": 200, "lr": 0.01, "warmup_steps": 50, "eval_every": 10, "keep": 0.5},
    "seeds": 1,
}
CLEAN = {"data": EASY | {"train_size": 40}, "model": {"width": 32}}
FAULTS = {
    "overflow": ({"method": "erm", "optimizer": "sgd", "lr": 1e9}, {}, "diverged", "a lower lr than 1000000000"),
    "dead": ({"method": "erm", "l2": 30, "lr": 0.05}, {}, "collapsed", "or a lower l2"),
    "timid": ({"method": "erm", "lr": 1e-7, "steps": 20}, {"data": EASY}, "still_improving", "a higher lr"),
    "late": ({"method": "irm", "warmup_steps": 500}, {}, "penalty_never_acted", "fewer warmup_steps"),
    "weak": ({"method": "irm", "penalty_weight": 0.01}, {}, "penalty_never_acted", "higher penalty_weight than 0.01"),
    "picked early": ({"method": "irm", "select_from": 0}, {"rule": "train_domain"}, "penalty_never_acted", "null"),
    "memorised": ({"method": "irm", "l2": 0, "warmup_steps": 150}, CLEAN, "fitted_before_penalty", "a higher l2"),
    "starved": ({"method": "sparse_irm", "keep": 2}, {}, "layer_masked_out", "a higher keep"),
    "short": ({"method": "irm", "steps": 54, "eval_every": 2, "lr": 0.02}, {}, "still_improving", "more steps than 54"),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_named_with_the_setting_to_try(case):
    settings, changes, kind, advice = FAULTS[case]
    run, _ = train_here(HEALTHY | changes | {"methods": {"it": settings}}, "run")
    assert list(run.diagnoses.kind) == [kind]
    assert advice in run.diagnoses.advice[0]
    for arguments in (["status", "./run"], ["report", "run"], ["show", "run", run.trials.trial_id[0][:6]]):
        assert run.diagnoses.text[0] in " ".join(command(*arguments).stdout.split())


def test_each_cause_has_one_line_whose_advice_holds_for_all_of_its_trials():
    grid = {"penalty_weight": [1e-6, 1e-4, 1e4], "warmup_steps": [8, 99]}
    run, _ = train_here(tiny(methods=["irm", "rex"], seeds=1, grid=grid), "run")
    causes = [cause for cause in find_causes(run.cells, "worst_env") if "never acted" in cause.line]
    weak, late = (run.trials.set_index("trial_id").loc[cause.trial_ids] for cause in causes)
    assert (set(weak.penalty_weight), set(weak.warmup_steps), set(late.warmup_steps)) == ({1e-6, 1e-4}, {8}, {99})
    assert [(cause.line.split(". ")[0], cause.line.split(". ")[-1]) for cause in causes] == [
        ("irm and rex, 4 of 12 trials", "Try a higher penalty_weight than 0.0001."),
        ("irm and rex, 6 of 12 trials", "Try fewer warmup_steps."),
    ]


def test_an_overfitting_model_is_not_told_to_train_longer():
    train = {"schedule": "early_freeze", "steps": 120, "lr": 0.005, "l2": 1e-3, "eval_every": 10}
    data = HEALTHY["data"] | {"train_size": 2000, "val_size": 2000}
    run, _ = train_here(HEALTHY | {"data": data, "train": train, "methods": ["erm"]}, "run")
    (record,) = run.current_records()
    losses = {split: record.curves.columns("loss", split).mean(axis=1) for split in ("train", "val")}
    assert (losses["train"].argmin(), losses["val"].argmin() < 9) == (11, True)
    assert list(run.diagnoses.text) == []
    # With the same scores and a validation loss that still falls, more steps would help.
    for column, (split, _, metric) in enumerate(record.curves.keys):
        if (split, metric) == ("val", "loss"):
            record.curves.values[:, column] = losses["train"]
    assert [found.kind for found in diagnose_trial(record, run.cells[0].cell.facts, "worst_env")] == ["still_improving"]


def test_healthy_runs_get_none():
    methods = ["erm", "irm", "rex", "sparse_irm", "group_dro", "oracle", "majority"]
    run, _ = train_here(HEALTHY | {"methods": methods}, "run")
    assert (len(run.trials), list(run.diagnoses.text)) == (7, [])


def test_a_regression_with_little_noise_is_healthy():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"a": random.normal(size=600), "site": np.arange(600) % 3})
    table["y"] = 3 * table.a + 0.3 * random.normal(size=600)
    run = compare_here(table, "y", env="site", methods=["majority", "irm"], steps=200, overrides={"train.lr": 0.02})
    assert list(run.diagnoses.text) == []
    assert command("status", "./run").stdout.startswith("Use irm: ")


def test_guessing_is_told_from_a_sound_model_of_a_rare_class():
    table = pd.DataFrame({"a": np.random.default_rng(0).normal(size=300), "site": np.arange(300) % 3})
    run = compare_here(table.assign(y=table.a > 1.2), "y", env="site", test_env=0, methods=["erm"], steps=100)
    ((results,), (record,)) = run.cells, run.current_records()

    def advice(**metrics):
        for column, (_, _, metric) in enumerate(record.curves.keys):
            record.curves.values[:, column] = metrics.get(metric, record.curves.values[:, column])
        return [(found.kind, found.advice[:22]) for found in diagnose_trial(record, results.cell.facts, "last")]

    assert advice() == []
    assert advice(accuracy=0.8, prediction_spread=0) == []
    assert advice(auroc=0.51) == [("collapsed", "Try a lower lr than 0.")]


@pytest.mark.parametrize(("rates", "edges"), [([2e-4, 4e-3], ["above 0.004"]), ([2e-4, 3], [])])
def test_the_edge_of_a_range_is_named_only_if_the_score_rises_towards_it(rates, edges):
    search = {"trials": 10, "prune": False, "space": {"lr": {"log": rates}, "l2": {"log": [1e-7, 1e-6]}}}
    run, _ = train_here(tiny(data=EASY, methods=["erm"], seeds=1, search=search), "run")
    found = run.diagnoses[run.diagnoses.kind == "edge_of_range"]
    assert list(found.advice) == [f"Try a search.space.lr that goes {edge}." for edge in edges]


def test_the_finding_has_the_lead_and_scipys_paired_interval():
    methods = {"slow": {"method": "erm", "lr": 1e-5}, "erm": {}, "oracle": {}}
    run, _ = train_here(tiny(data=EASY, methods=methods, seeds=4), "run")
    slow, erm, _ = ([*summary.by_seed["worst_env_accuracy"].values()] for summary in run.summaries("last"))
    low, high = ttest_rel(erm, slow).confidence_interval()
    assert run.finding("last") == (
        "Leaving the oracle aside, the rule last chooses erm by validation. Its worst-environment test accuracy is "
        f"{25 * sum(erm):.1f}%, which is {25 * (sum(erm) - sum(slow)):.1f} points ahead of slow. That is beyond the "
        f"noise: over 4 paired seeds, the difference's 95% interval is {100 * low:+.1f} to {100 * high:+.1f}."
    )
    assert run.finding("test_peek").endswith("OPTIMISTIC: see the notes of the table.")
    assert " ".join(command("report", "run").stdout.split()).startswith(run.finding())


def test_near_twins_are_within_the_noise_at_the_grid_point_that_validation_picks():
    methods = {"a": {"method": "erm", "l2": 1e-3}, "b": {"method": "erm", "l2": 3e-3}}
    run, _ = train_here(tiny(data=EASY, methods=methods, seeds=3, grid={"lr": [1e-5, 0.02]}), "run")
    assert " at lr 0.02 (one of 2 grid points) by validation" in run.finding()
    assert "That is within the noise" in run.finding()


def test_chinese_and_japanese_labels_have_glyphs():
    run, _ = train_here(tiny(methods={"医院 ひらがな": {"method": "erm"}}, seeds=1), "run")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        figure = run.figures("last")["Training curves"]
        figure.savefig(io.BytesIO())
        with plot_style():
            figure.savefig(io.BytesIO())
    assert [text.get_text() for text in figure.legends[0].texts] == ["医院 ひらがな"]
