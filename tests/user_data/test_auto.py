"""`auto`, `--ensemble` and `--tune`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from browsers import open_page, unfold
from harness import command, compare_here, remove_calibration, train_here
from planted import planted_table

import shiftsweep
from shiftsweep import InputError
from shiftsweep.core.evaluation.blending import blend, fit_weights
from shiftsweep.core.tasks import Task
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.api.compare.comparing import plan_comparison
from shiftsweep.sweeps.api.compare.tuning import note_proposals
from shiftsweep.sweeps.executors.postprocessing import ensembling
from shiftsweep.sweeps.plan.planning import plan_sweep

FEW = ["majority", "linear", "boosted_trees", "tabm", "sparse_irm"]
WEST = {"env": "site", "test_env": "west"}


def accuracy(run):
    return run.scores().query("metric == 'accuracy'").set_index("method")["mean"]


def curved_table(rows=900):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, rows))
    ill = (a * a + b + random.normal(0, 0.4, rows) > 1).astype(int)
    return pd.DataFrame({"a": a, "b": b, "site": random.choice(["east", "north", "west"], rows), "ill": ill})


def test_without_a_shortcut_auto_is_the_leader_on_validation_and_what_export_ships():
    run = compare_here(curved_table(), "ill", methods=["linear", "boosted_trees", "irm"], seeds=2, **WEST)
    assert run.site_scores(None).chosen == {"west": "boosted_trees"}
    assert accuracy(run)["auto"] == accuracy(run)["boosted_trees"] > accuracy(run)["linear"]
    for method in (None, "auto"):
        assert shiftsweep.export(run, "model.safetensors", method=method)["method"] == "boosted_trees"
    assert "boosted_trees for west" in " ".join(shiftsweep.report(run).split())
    with pytest.raises(InputError, match="run `compare` with --ensemble"):
        shiftsweep.export(run, "model.safetensors", method="ensemble")


@pytest.mark.usefixtures("undrawn_figures")
def test_auto_and_the_ensemble_are_in_view_on_a_laptops_screen():
    run = compare_here(curved_table(150), "ill", ensemble=True, seeds=2, steps=10, outputs=True, inferred=True, **WEST)
    with open_page(run.folder / "report.html") as (page, _):
        page.set_viewport_size({"width": 1280, "height": 800})
        unfold(page)
        assert page.locator("#scores-3 th").all_inner_texts()[10:13] == ["stable_columns", "auto", "ensemble"]
        hidden = page.locator("#verdict .scroll").evaluate_all("all => all.map(e => e.scrollWidth - e.clientWidth)")
        assert hidden == [0] * 5


def test_the_ensemble_ignores_the_held_out_labels_and_is_exported_as_it_was_scored(monkeypatch):
    table = curved_table(400)
    flipped = table.assign(ill=table.ill.mask(table.site == "west", 1 - table.ill))
    options = {"methods": FEW, "ensemble": True, "overrides": {"ensemble": 4}, **WEST}
    run, other = (compare_here(rows, "ill", out=out, **options) for out, rows in (("a", table), ("b", flipped)))
    (ensemble,), (twin,) = run.contents.attachments.ensembles, other.contents.attachments.ensembles
    assert (ensemble.weights, len(ensemble.steps)) == (twin.weights, 4)
    assert len(ensemble.members) > 1
    assert accuracy(run)["ensemble"] + accuracy(other)["ensemble"] == pytest.approx(1)
    assert "ensemble averages the best models" in " ".join(shiftsweep.report(run).split())
    assert "ensemble" not in set(run.scores("last").method)
    with pytest.raises(InputError, match="only under the run's own rule"):
        shiftsweep.export(run, "model.safetensors", method="ensemble", rule="last")

    west, slow = table[table.site == "west"], 0
    for name, weight in ensemble.members.items():
        shiftsweep.export(run, "member.safetensors", trial=name, force=True)
        remove_calibration("member.safetensors")
        slow += weight * shiftsweep.predict("member.safetensors", west).p_1
    shiftsweep.export(run, "model.safetensors", method="ensemble", refit=False)
    scores = shiftsweep.predict("model.safetensors", west).attrs["scores"]
    assert scores["west"]["accuracy"] == pytest.approx(accuracy(run)["ensemble"])
    remove_calibration("model.safetensors")
    assert shiftsweep.predict("model.safetensors", west).p_1.to_numpy() == pytest.approx(slow.to_numpy(), abs=1e-5)
    saved = shiftsweep.export(run, "model.safetensors", method="ensemble")
    assert saved["train_rows"] == len(table)
    assert [member["weight"] for member in saved["members"]] == list(ensemble.members.values())

    monkeypatch.setattr(ensembling, "trial_at_step", None)
    assert compare_here(table, "ill", out="a", **options).contents.attachments.ensembles == [ensemble]


@pytest.mark.parametrize("task", [Task("binary", 1), Task("multiclass", 3), Task("regression", 1)])
def test_the_weights_are_no_worse_than_the_best_member_and_leave_out_a_wrong_one(task):
    torch.manual_seed(0)
    truth = 3 * torch.randn(400, task.outputs)
    targets = truth if task.kind == "regression" else task.predict(truth).long()
    outputs = torch.stack([truth + 3 * torch.randn_like(truth), truth + 3 * torch.randn_like(truth), -30 * truth])
    weights = fit_weights(outputs, lambda mean: float(task.risk(mean, targets)), task)
    assert (float(weights.sum()), float(weights[2])) == (pytest.approx(1), 0)
    assert task.risk(blend(outputs, weights, task), targets) < min(task.risk(member, targets) for member in outputs)


def test_an_ensemble_needs_a_comparison_and_a_size():
    with pytest.raises(InputError, match="ensemble: needs one `table`"):
        shiftsweep.dry_run("demo", overrides={"ensemble": 3})
    with pytest.raises(InputError, match="from 2 to 20"):
        shiftsweep.dry_run("demo", overrides={"ensemble": 1})


def test_tune_gives_trees_and_networks_the_same_proposals_and_repeats_its_count():
    planted_table(60, 0).to_csv("sites.csv", index=False)
    overrides = {"train.steps": 10, "seeds": 1, "methods": ["linear", "boosted_trees", "erm"]}

    def plan(minutes, **more):
        return plan_comparison("sites.csv", "ill", out="run", tune=minutes, overrides=overrides | more, **WEST)

    assert plan(0.1)[0].parse().search.trials > 2
    source, folder = plan(0.1, **{"search.trials": 3, "train.l2": 1e-3})
    note_proposals(source, folder, 0.1)
    assert plan(0.1)[0].parse().search.trials == 3
    (Store(folder).root / "tuning.json").write_text('{"minutes": 0.1, "trials": 300}')
    assert plan(0.11)[0].parse().search.trials == 300
    searches = {results.cell.label: results.outcomes for results in train_here(source, folder)[0].cells}
    assert {label: len(outcomes) for label, outcomes in searches.items()} == {"linear": 0, "boosted_trees": 3, "erm": 3}
    assert set(searches["erm"][0].proposal.params) == {"lr"}
    assert len({outcome.proposal.params["tree_lr"] for outcome in searches["boosted_trees"]}) == 3
    assert "--tune must be" in command("compare", "sites.csv", "--target", "ill", "--tune", "0").stderr


def test_tune_searches_the_budget_and_the_weight_only_by_the_worst_group():
    def space(*overrides):
        source = plan_comparison(planted_table(30, 0), "ill", tune=1, overrides=["search.trials=2", *overrides], **WEST)
        cells = plan_sweep(source[0], Path("unused")).plan.cells
        study = next(cell.study for cell in cells if cell.label == "sparse_irm")
        return {name: (item["values"], study.given_starts[0][name]) for name, item in study.space.items()}

    assert (space()["keep_columns"], space()["penalty_weight"]) == (([1, 12], 6), ([1, 900], 30))
    assert space("groups=null").keys() == space("rule=train_domain").keys() == {"lr", "l2"}
    assert "keep_columns" not in space("train.keep_columns=3")


def test_what_is_set_for_all_methods_holds_for_the_table_network():
    def methods(*overrides):
        return plan_comparison(planted_table(30, 0), "ill", env="site", overrides=overrides)[0].document["methods"]

    assert {"steps", "width", "lr"} <= methods()["tabm"].keys()
    assert not {"steps", "width"} & methods("train.steps=7", "model.width=5")["tabm"].keys()
    assert methods("train.steps=7", "methods.tabm.steps=9")["tabm"]["steps"] == 9
    assert "tabm" not in methods("model.name=conv_net")


def test_with_periods_the_export_has_the_longest_past():
    table = curved_table(300).assign(
        site=pd.to_datetime(np.repeat(["2020", "2021", "2022", "2023"], [80, 80, 40, 100]))
    )
    run = compare_here(table, "ill", env="site", period="year", methods=["linear"])
    assert shiftsweep.export(run, "model.safetensors", refit=False)["train_envs"] == ["2020", "2021", "2022"]
    assert shiftsweep.export(run, "model.safetensors")["train_envs"] == ["2020", "2021", "2022", "2023"]


def test_export_names_the_shortcuts_that_a_model_without_a_penalty_may_use():
    methods = {"methods": ["linear", "irm", "coral"]}
    run = compare_here(planted_table(250, 0), "ill", overrides=methods, ensemble=True, **WEST)
    plain, *invariant = (
        " ".join(shiftsweep.export(run, "model.safetensors", method=name, refit=False, force=True)["warnings"])
        for name in methods["methods"]
    )
    assert "'shortcut_1' and 'shortcut_2'" in plain
    assert [warnings for warnings in invariant if "shortcut" in warnings] == []
