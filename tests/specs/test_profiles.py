"""Profiles: the defaults that a spec and `compare` share."""

from pathlib import Path

import pytest
from harness import command, write_spec
from planted import planted_table

import shiftsweep
from shiftsweep.search_spaces import profiles
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.api.compare.comparing import plan_comparison
from shiftsweep.sweeps.plan.planning import plan_sweep

DATA = {"name": "table", "files": ["sites.csv"], "target": "ill", "env": "site"}


@pytest.fixture(autouse=True)
def sites():
    planted_table(30, 0).to_csv("sites.csv", index=False)


def written_out(**spec):
    return plan_sweep(open_spec({"data": DATA, "profile": "table"} | spec), Path("unused")).spec


def test_a_spec_with_the_profile_is_what_compare_runs():
    compared = plan_sweep(plan_comparison("sites.csv", "ill", env="site")[0], Path("unused")).spec
    assert written_out(grid={"test_env": "each"}) == compared
    assert (compared.methods["irm"]["penalty_weight"], compared.methods["sparse_irm"]["keep_columns"]) == (100, 6)


def test_the_values_follow_the_data_and_what_is_held_out():
    planted_table(1500, 0).to_csv("sites.csv", index=False)
    assert written_out().train["batch_size"] == 4096 // 4
    one_held_out = written_out(data=DATA | {"test_env": "west", "target": "cause_1"})
    assert (one_held_out.train["batch_size"], one_held_out.methods["irm"]["penalty_weight"]) == (4096 // 3, 1)
    assert (one_held_out.methods["tabm"]["steps"], one_held_out.methods["tabm"]["members"]) == (300, 16)


def test_whatever_the_spec_says_wins():
    methods = {"IRM": {"evalFrom": 0.9}, "strong": {"method": "rex", "penalty_weight": 1e4}, "tabm": {}, "fishr": {}}
    spec = written_out(model={"width": 5}, train={"warmup-steps": 7, "epochs": 20}, methods=methods, rule="last")
    assert (spec.model, spec.rule, "steps" in spec.train) == ({"name": "mlp", "width": 5}, "last", False)
    assert spec.methods["irm"] == {"penalty_weight": 100, "eval_from": 0.9}
    assert spec.methods["strong"] == {"method": "rex", "eval_from": 0.5, "penalty_weight": 1e4}
    assert ({"width", "steps", "members"} & spec.methods["tabm"].keys(), spec.methods["fishr"]) == ({"members"}, {})
    own_model = written_out(model="mlp")
    assert (own_model.model, "tabm" in own_model.methods) == ({"name": "mlp"}, False)


@pytest.mark.parametrize(
    "given",
    [
        {"train": {"keep": 0.3, "epochs": 20}},
        {"grid": {"keep": [0.3, 0.5], "train.epochs": [20]}},
        {"search": {"space": {"keep": {"log": [0.3, 0.5]}, "train": {"epochs": {"int": [20, 30]}}}}},
    ],
)
def test_keep_and_epochs_replace_their_alternatives(given):
    spec = {"data": DATA, "profile": "table", "methods": ["sparse_irm"]} | given
    config = plan_sweep(open_spec(spec), Path("unused")).plan.cells[0].config
    assert (config.mask["keep"], config.mask["keep_columns"], config.steps) == (0.3, None, 20)


def test_the_written_spec_no_longer_needs_the_profile(monkeypatch):
    document = written_out(methods=["irm"]).as_document()
    before = shiftsweep.dry_run({"data": DATA, "profile": "table", "methods": ["irm"]})
    monkeypatch.delattr(profiles, "_blocks")
    assert "profile" not in document
    assert shiftsweep.dry_run(document).equals(before)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"data": "colored_digits", "profile": "table"}, "sweep.yaml:2: profile: is for your own files"),
        ({"data": DATA, "profile": "tables"}, "profile: must be"),
        ({"data": DATA, "profile": "images"}, "profile: images does not suit this data"),
        ({"data": DATA | {"traget": "ill"}, "profile": "table"}, "data.traget: unknown key"),
        ({"data": DATA | {"val_share": 2}, "profile": "table"}, "data.val_share: must be"),
        ({"problem": "surface", "profile": "table"}, "profile: belongs to a spec without a `problem`"),
    ],
)
def test_a_profile_that_does_not_fit_gets_one_line(spec, message):
    result = command("run", write_spec(spec), "--dry-run")
    assert (result.exit_code, result.stderr.count("\n"), message in result.stderr) == (2, 1, True), result.stderr
