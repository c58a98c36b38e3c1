"""Held-out sites choose the method, and a site has no part in the choice that it judges."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from harness import compare_here
from planted import planted_table
from scipy.special import expit

import shiftsweep
from shiftsweep.core.evaluation.calibration import calibrate
from shiftsweep.results.analysis.auto import _Candidate, _choose, _is_tie, choose_for_each_site, recommend
from shiftsweep.results.analysis.selection import SelectedStep, select_step
from shiftsweep.results.analysis.trade_off import FoldEvidence, Sides
from shiftsweep.results.store.config import ComponentConfig, TrainingConfig
from shiftsweep.results.store.curves import Curves, Score
from shiftsweep.results.store.records import DataFacts
from shiftsweep.sweeps.api import exporting
from shiftsweep.sweeps.api.compare.comparing import plan_comparison
from shiftsweep.sweeps.plan.resolving.nesting import inner_sites

BASELINES = {"methods": ["linear", "boosted_trees"], "env": "site", "nested": True}


def stepped_table():
    """Each site has its own range of x and its own offset. Trees learn the offsets, and cannot leave the ranges."""
    random, site = np.random.default_rng(0), np.repeat([0, 1, 2, 3], 150)
    x = site + random.random(600)
    y = 3 * x + np.array([0.5, -0.5, -0.5, 0.5])[site] + random.normal(0, 0.05, 600)
    return pd.DataFrame({"x": x, "site": np.array([*"abcd"])[site], "y": y})


def test_held_out_sites_overrule_validation_rows_and_never_their_own_choice():
    table = stepped_table()
    run = compare_here(table, "y", **BASELINES)
    chosen = recommend(run.cells, "train_domain")
    assert (chosen.results.cell.label, chosen.evidence, chosen.sites) == ("linear", "held_out_sites", [*"abcd"])
    assert run.site_scores(None).chosen == dict.fromkeys("abcd", "linear")
    assert run.trials.role.value_counts().to_dict() == {"inner": 12, "reported": 8}
    assert shiftsweep.export(run, "model.safetensors")["method"] == "linear"

    plain = compare_here(table, "y", **BASELINES | {"nested": False})
    assert plain.site_scores(None).chosen == dict.fromkeys("abcd", "boosted_trees")
    assert recommend(plain.cells, "train_domain").evidence == "validation"

    noise = np.random.default_rng(1).normal(0, 50, (600, 2))
    scrambled = table.copy()
    scrambled.loc[table.site == "b", ["x", "y"]] = noise[table.site == "b"]
    other = compare_here(scrambled, "y", out="other", test_env="b", **BASELINES)
    ours = [results for results in run.cells if results.cell.facts.test_envs == ["b"]]
    for one, twin in zip(ours, other.cells, strict=True):
        for site in "acd":
            evidence = [results.inner[site].curves.column("test", site, "rmse") for results in (one, twin)]
            assert evidence[0].tolist() == evidence[1].tolist()
    assert choose_for_each_site(other.cells, "train_domain")[0].sites == [*"acd"]


def test_a_tie_goes_to_the_simpler_method_and_one_bad_site_is_no_tie():
    best = {"a": -1.0, "b": -2.0, "c": -3.0}
    assert _is_tie(best, {"a": -0.95, "b": -2.1, "c": -2.98})
    assert not _is_tie(best, {"a": -1.01, "b": -2.01, "c": -3.011})
    assert not _is_tie(best, {"a": -0.9, "b": -1.9, "c": -9.0})


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6, 30])
def test_inner_trials_are_shared_by_both_sites_and_grow_as_the_sites_do(count):
    names, found = [f"site {number}" for number in range(count)], {}
    for name in names:
        data = ComponentConfig("table", {"test_env": name})
        config = TrainingConfig(method=ComponentConfig("erm"), data=data, train={})
        facts = DataFacts("rmse", [n for n in names if n != name], [name], False, train_rows=[100] * (count - 1))
        found[name] = inner_sites(config, facts, 1)
    assert all(name in found[other] for name in names for other in found[name])
    assert {len(sites) for sites in found.values()} == {0 if count == 2 else min(4, count - 1)}


def test_a_period_is_judged_by_earlier_ones_and_a_penalty_keeps_two_sites():
    def inner(rows, **options):
        rows.to_csv("rows.csv", index=False)
        data = {"name": "table", "files": "rows.csv", "target": "y", "env": "site", **options}
        trials = shiftsweep.dry_run({"data": data, "methods": ["linear", "irm"], "seeds": 1})
        return {name: sorted(rows.held_out) for name, rows in trials[trials.role == "inner"].groupby("method")}

    table = stepped_table()
    assert inner(table[table.site != "d"], test_env="a") == {"linear": ["b", "c"]}
    assert inner(table[:303], test_env="a") == {}
    years = table.assign(site=np.repeat([f"{year}-06-30" for year in range(2020, 2024)], 150))
    assert inner(years, period="year", test_env="2023") == {"linear": ["2021", "2022"], "irm": ["2022"]}


def test_a_class_that_training_lacks_costs_the_baselines_no_more_than_a_network():
    logits = torch.nn.functional.pad(torch.randn(200, 2, generator=torch.manual_seed(0)), (0, 1), value=-30.0)
    assert calibrate(logits, (logits[:, 0] < 0).long()).rates[2] == pytest.approx(1 / 600, rel=0.1)


def test_a_good_model_ships_where_each_site_is_one_subject_and_pt_is_a_measurement():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"PT": random.integers(10, 45, 400), "patient": np.repeat([1, 2, 3, 4], 100)})
    table = table.assign(site=table.patient, x=random.normal(size=400), ill=table.PT + random.normal(size=400) > 27)
    assert "subject" not in plan_comparison(table.drop(columns="patient"), "ill", env="site")[0].document["data"]
    options = {"env": "site", "subject": "patient", "methods": ["linear"]}
    assert compare_here(table, "ill", **options).answer().beats_constant
    with pytest.raises(shiftsweep.InputError, match="no site has enough subjects"):
        compare_here(table, "ill", out="all", train_on_all=True, **options)


def made_up(name, validation, held_out, auroc=(0.8, 0.8, 0.8)):
    """A method with these log losses and AUROCs at three held-out sites."""
    cell = SimpleNamespace(
        config=SimpleNamespace(method=SimpleNamespace(name=name, code=None), groups="inferred"), label=name
    )
    cell.selects_by = lambda rule: Score.built_in("log_loss")
    found = {"log_loss": held_out, "auroc": auroc}
    row = {("test", site, key): value for key in found for site, value in zip("abc", found[key], strict=True)}
    record = SimpleNamespace(curves=Curves.from_history({1: row}), seeks_invariance=name == "irm")
    step, results = SelectedStep(0, -validation), SimpleNamespace(cell=cell, trials={0: record})
    tested = {site: [(record, step)] for site in "abc"}
    return _Candidate(results, "train_domain", {0: step}, {0: -validation}, tested, [FoldEvidence(0.8, {})], {})


def test_a_tie_in_log_loss_is_settled_by_auroc_and_then_by_simplicity():
    def chosen(auroc):
        linear, network = made_up("linear", 0.4, (0.41, 0.38, 0.42), auroc), made_up("erm", 0.4, (0.4, 0.4, 0.4))
        found = _choose([network, linear], "train_domain")
        return found.results.cell.label, found.reason

    assert chosen((0.81, 0.78, 0.8)) == ("linear", "tied")
    assert chosen((0.7, 0.72, 0.7)) == ("erm", "best")


def chosen_between(shares, plain=(0.97, 0.55), robust=(0.83, 0.83), error=0.02, **evidence):
    """By their accuracies where the shortcut holds and fails. The log losses at each site follow from those."""
    candidates = []
    for name, accuracies in (("linear", plain), ("logit_adjustment", robust)):
        sides = Sides(Score.built_in("accuracy"), *accuracies, error, dict(zip("abc", shares, strict=True)))
        losses = [2 * (1 - sides.at(share)) for share in shares]
        own = evidence if name != "linear" else {}
        fold = FoldEvidence(sides.as_usual, dict(enumerate(-np.array(losses))), sides, name != "linear", **own)
        candidates.append(replace(made_up(name, np.mean(losses), losses), folds=[fold]))
    found = _choose(candidates, "by_method")
    return found.results.cell.label, found.reason


def test_accuracy_is_given_up_only_where_the_sites_call_for_it():
    wide, narrow, plain = (0.02, 0.1, 0.25), (0.09, 0.1, 0.11), ("linear", "best")
    assert chosen_between(wide) == ("logit_adjustment", "shortcut")
    assert chosen_between(narrow) == plain
    assert chosen_between(wide, error=0.12) == plain
    assert chosen_between(wide, robust=(0.63, 0.63)) == plain
    assert chosen_between(wide, error=0.12, has_stable_subset=True)[1] == "stable_columns"
    assert chosen_between(narrow, has_stable_subset=True) == plain


def test_the_worst_plausible_site_is_passed_by_one_new_site_in_twenty():
    passed = []
    for *seen, new in expit(np.random.default_rng(0).normal(-1, 0.5, (1000, 4))):
        passed.append(new > Sides(Score.built_in("accuracy"), 1, 0, 0, dict(zip("abc", seen, strict=True))).worst_share)
    assert np.mean(passed) == pytest.approx(0.05, abs=0.02)
    assert Sides(Score.built_in("rmse"), 3, 4, 0, {}).at(0.5) == pytest.approx(12.5**0.5)


def test_auto_gives_up_a_shortcut_whatever_the_held_out_site_holds_and_so_does_the_export():
    table = planted_table(400, 100)
    is_west, options = table.site == "west", {"env": "site", "test_env": "west", "inferred": True, "steps": 40}
    scrambled = table.copy()
    for name in table.columns.drop("site"):
        scrambled.loc[is_west, name] = np.random.default_rng(len(name)).permutation(table[name][is_west])
    options |= {"methods": ["linear", "inferred", "stable_columns"], "overrides": {"train.lr": 0.02}}
    run, other = (compare_here(rows, "ill", out=out, **options) for out, rows in (("a", table), ("b", scrambled)))
    assert run.site_scores(None).chosen == other.site_scores(None).chosen == {"west": "stable_columns"}
    assert run.answer().both_sides == other.answer().both_sides
    robust, plain = run.answer().recommendation.outlooks
    assert "flatters" not in run.answer().both_sides
    assert plain.as_usual > robust.as_usual > 0.75 > plain.if_it_fails

    linear, inferred = (results.done[0] for results in run.cells[:2])
    assert select_step("by_method", linear).row == select_step("train_domain", linear).row
    own, worst = (select_step(rule, inferred) for rule in ("by_method", "worst_group"))
    assert own.objective_value == worst.objective_value != own.comparable_value
    assert own.comparable_value == inferred.curves.merits("val")[own.row].mean()

    new_site = planted_table(1000, 101).query("site == 'west'")
    for how in ({}, {"method": "inferred"}, {"method": "inferred", "refit": False}):
        saved = shiftsweep.export(run, "model.safetensors", **how)
        assert "where the shortcut fails" in saved["summary"]
        assert (shiftsweep.predict("model.safetensors", new_site).prediction.to_numpy() == new_site.ill).mean() > 0.72


def test_a_refit_that_finds_no_stable_columns_gives_way_to_the_stored_model():
    table = planted_table(400, 100)
    table.loc[table.site == "west", "ill"] = 1 - table.ill  # So that no column is stable once the west trains too.
    run = compare_here(table, "ill", env="site", test_env="west", methods=["stable_columns"], inferred=True)
    saved = shiftsweep.export(run, "model.safetensors", force=True)
    assert (saved["refitted"], "did not find again" in saved["warnings"][0]) == (False, True)
    assert "shortcut_1" not in saved["summary"]
    assert "cause_1" in saved["summary"]


def test_the_answer_owns_up_to_stand_ins_and_a_refit_needs_the_shortcut_to_select_its_step(monkeypatch):
    table = planted_table(250, 100)[["shortcut_1", "site", "ill"]]
    options = {"env": "site", "test_env": "west", "seeds": [100], "inferred": True, "steps": 10}
    run = compare_here(table, "ill", methods=["linear", "inferred"], **options)
    # The shortcut fails in two validation rows of one class, and there a model of it alone is always wrong.
    plain = run.answer().recommendation.outlooks[0]
    assert plain.if_it_fails == pytest.approx(plain.stand_ins, abs=0.1)
    assert plain.stand_ins == 76 / 150
    assert "flatters a model which uses the shortcut" in run.answer().both_sides
    assert run.answer().recommendation.set_aside == 1

    infer = exporting.infer_groups

    def only_with_every_row(splits, seed):
        found = infer(splits, seed)
        if sum(map(len, splits.train.values())) == len(table):
            return found
        train, val = ({name: rows[:, :0] for name, rows in part.items()} for part in (found.train, found.val))
        return replace(found, train=train, val=val) if "west" in splits.train else found

    assert shiftsweep.export(run, "model.safetensors", method="inferred", force=True)["refitted"]
    monkeypatch.setattr(exporting, "infer_groups", only_with_every_row)
    assert not shiftsweep.export(run, "model.safetensors", method="inferred", force=True)["refitted"]


def test_with_a_rare_class_both_sides_and_the_choice_go_by_auroc():
    table = planted_table(4000, 100)[["cause_1", "cause_2", "cause_3", "shortcut_1", "site", "ill"]]
    table = table[(table.ill == 0) | (table.index % 8 == 0)]
    options = {"env": "site", "test_env": "west", "inferred": True, "steps": 60}
    overrides = {"train.lr": 0.02, "nested": False}
    answer = compare_here(table, "ill", methods=["linear", "inferred"], overrides=overrides, **options).answer()
    robust, plain = answer.recommendation.outlooks
    assert (answer.method, "its AUROC is" in answer.both_sides) == ("inferred", True)
    assert plain.as_usual > robust.as_usual > 0.8 > plain.if_it_fails
