"""Profiles: the defaults that a spec and `compare` share."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import command, train_here, write_spec
from pictures import BACKBONE, backbone_weights, save_pictures
from planted import planted_table

from shiftsweep.core import make_recipe
from shiftsweep.errors import InputError
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.api.compare.comparing import plan_comparison
from shiftsweep.sweeps.plan.planning import plan_sweep

DATA = {"name": "table", "files": ["sites.csv"], "target": "ill", "env": "site"}


@pytest.fixture(autouse=True)
def sites():
    planted_table(30, 0).to_csv("sites.csv", index=False)


def planned(**spec):
    return plan_sweep(open_spec({"data": DATA} | spec), Path("unused"))


def written_out(**spec):
    return planned(**spec).spec


def keys(sweep):
    return sweep.plan.rule, [(cell.label, cell.point, cell.config.key) for cell in sweep.plan.cells]


def assert_treated_alike(spec, *arguments, **options):
    """And the spec that is written out gets nothing more."""
    sweep, compared = planned(**spec), plan_sweep(plan_comparison(*arguments, **options)[0], Path("unused"))
    assert keys(sweep) == keys(compared) == keys(planned(**sweep.spec.as_document()))
    return sweep.spec


def test_a_table_gets_the_same_trials_from_a_spec_as_from_compare():
    table = planted_table(30, 0).assign(visit_date=range(45000, 45120), sex=["f", "m"] * 60)
    table.to_csv("sites.csv", index=False)
    given = {"data": DATA | {"group": "sex"}, "grid": {"test_env": "each"}}
    spec = assert_treated_alike(given, "sites.csv", "ill", env="site", group="sex")
    assert (spec.data["dates"], spec.rule, "group_dro" in spec.methods) == (["visit_date"], "worst_group", True)
    assert (spec.methods["irm"]["penalty_weight"], spec.methods["sparse_irm"]["keep_columns"]) == (1000, 7)
    assert written_out(data=DATA | {"dates": None}).data["dates"] is None


@pytest.mark.parametrize(
    ("spec", "options", "steps"),
    [
        ({}, {}, 600),
        ({"data": {"backbone": BACKBONE}}, {"backbone": BACKBONE}, 240),
        ({"model": {"name": "pretrained", "backbone": BACKBONE}}, {"backbone": BACKBONE, "finetune": True}, 600),
    ],
)
def test_images_get_the_same_trials_from_a_spec_as_from_compare(spec, options, steps):
    if options:
        backbone_weights()
    save_pictures("photos", "abc", count=3)
    given = spec | {"data": {"name": "images", "folder": "photos"} | spec.get("data", {}), "grid": {"test_env": ["c"]}}
    assert assert_treated_alike(given, "photos", test_env="c", **options).train["steps"] == steps


def test_groups_are_inferred_where_sites_can_be_compared_and_none_are_given():
    def inferred(**given):
        spec = written_out(**given)
        return spec.groups, spec.rule, {"inferred", "stable_columns"} <= spec.methods.keys()

    assert inferred() == ("inferred", "by_method", True)
    assert inferred(groups=None) == (None, "train_domain", False)
    assert keys(planned(**written_out(groups=None).as_document())) == keys(planned(groups=None))
    planted_table(30, 0)[:60].to_csv("sites.csv", index=False)
    assert inferred(grid={"test_env": "each"}) == (None, "train_domain", False)
    with pytest.raises(InputError, match="groups: inferring them needs two or more training environments"):
        planned(groups="inferred", grid={"test_env": "each"})


def test_group_dro_weighs_the_sites_unless_the_spec_asks_for_groups():
    def weighs_groups(**given):
        return [
            cell.config.method.settings["dro_groups"] for cell in planned(methods=["group_dro"], **given).plan.cells
        ]

    assert weighs_groups() == [False]
    assert weighs_groups(groups="inferred") == weighs_groups(train={"dro_groups": True}) == [True]
    assert weighs_groups(grid={"dro_groups": [False, True]}) == [False, True]


def test_irm_gives_up_a_tables_shortcut_with_no_settings():
    random, agreement = np.random.default_rng(0), np.repeat([0.95, 0.8, 0.1], 1000)
    ill = random.integers(2, size=3000)
    columns = {"cause": 1.4 * ill + random.normal(size=3000), "shortcut": (random.random(3000) < agreement) == ill}
    pd.DataFrame(columns | {"ill": ill, "site": np.repeat(list("abc"), 1000)}).to_csv("sites.csv", index=False)
    spec = {"data": DATA | {"test_env": "c"}, "model": {"width": 32}, "methods": ["irm", "sparse_irm"], "seeds": 1}
    assert train_here(spec, "run")[0].scores().query("metric == 'accuracy' and env == 'c'")["mean"].min() > 0.6


def test_an_environment_with_validation_rows_alone_selects_the_step():
    splits = {"a": "train", "b": "train", "c": "val", "d": "test"}
    rows = [(name, name[0], name.split("/")[1], splits[name[0]]) for name in save_pictures("photos", splits)]
    pd.DataFrame(rows, columns=["path", "env", "label", "split"]).to_csv("photos/metadata.csv", index=False)
    given = {"data": {"name": "images", "folder": "photos", "metadata": "metadata.csv"}, "grid": {"test_env": ["d"]}}
    assert assert_treated_alike(given, "photos", test_env="d", metadata="metadata.csv").rule == "worst_env"


def test_each_method_gets_the_values_for_what_it_is():
    plain = ["irm", "rex", "irm_rex", "bayesian_irm", "fishr", "mrm", "mrm_rex", "user_methods:RiskGap"]
    masked = {"sparse_rex": {}, "sparse_irm_rex": {}, "masked": {"method": "fishr", "sparse": True}}
    methods = {f"m{place}": {"method": name} for place, name in enumerate(plain)} | masked
    cells = planned(methods=methods | {"coral": {"sparse": True}}).plan.cells
    weights = [cell.config.method.settings.get("penalty_weight") for cell in cells]
    assert weights == [1000] * len(plain) + [30] * len(masked) + [None]
    assert [cell.config.mask["keep_columns"] for cell in cells if cell.config.mask] == [6] * 4


@pytest.mark.parametrize(
    "given",
    [
        {"train": {"schedule": "paper"}, "methods": ["irm"]},
        {"grid": {"schedule": ["paper"]}, "methods": ["irm"]},
        {"methods": {"irm": {"schedule": "paper"}, "linear": {}, "rex": {}}},
    ],
)
def test_a_schedule_that_the_spec_names_replaces_the_profiles_training(given):
    first, *others = planned(**given).plan.cells
    paper = make_recipe("irm", schedule="paper")
    assert (first.config.train, first.config.method.settings) == (paper.general_settings(), paper.method_settings())
    assert [cell.config.key for cell in others] == [
        cell.config.key for cell in planned(methods=["linear", "rex"]).plan.cells[: len(others)]
    ]


def test_labels_that_look_alike_need_a_choice():
    table = planted_table(30, 0).assign(ill=["<=50K", "<=50K.", ">50K", "> 50k"] * 30)
    table.to_csv("sites.csv", index=False)
    flags = ("sites.csv", "--target", "ill", "--env", "site")
    for arguments in (("run", write_spec({"data": DATA})), ("compare", *flags), ("shift", *flags)):
        result = command(*arguments)
        assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
        assert all(text in result.stderr for text in ("'<=50K' and '<=50K.'", "'>50K'", "--no-merge-labels"))
    chances = [planned(data=DATA | {"merge_labels": joins}).plan.cells[0].facts.chance for joins in (True, False)]
    assert chances == [1 / 2, 1 / 4]


def test_so_do_folders_that_look_alike():
    save_pictures("photos", ["St Mary", "St. Mary", "b"], count=3)
    Path("photos/b/dark").rename("photos/b/dark.")
    data = {"name": "images", "folder": "photos", "size": 8}
    with pytest.raises(InputError, match=r"'dark' and 'dark\.'.*'St Mary' and 'St\. Mary'"):
        planned(data=data)
    facts = planned(data=data | {"merge_labels": True}, methods=["erm"]).plan.cells[0].facts
    assert (facts.chance, sorted(facts.train_envs)) == (1 / 2, ["St Mary", "b"])


def test_the_values_follow_the_data_and_what_is_held_out():
    planted_table(1500, 0).to_csv("sites.csv", index=False)
    assert written_out().train["batch_size"] == 4096 // 4
    one_held_out = written_out(data=DATA | {"test_env": "west", "target": "cause_1"})
    assert (one_held_out.train["batch_size"], one_held_out.methods["irm"]["penalty_weight"]) == (4096 // 3, 1)
    assert (one_held_out.methods["tabm"]["steps"], one_held_out.methods["tabm"]["members"]) == (300, 16)


def test_whatever_the_spec_says_wins():
    methods = {"IRM": {"evalFrom": 0.9}, "strong": {"method": "rex", "penalty_weight": 1e4}, "tabm": {}}
    spec = written_out(model={"width": 5}, train={"warmup-steps": 7, "epochs": 20}, methods=methods, rule="last")
    assert (spec.model, spec.rule, "steps" in spec.train) == ({"name": "mlp", "width": 5}, "last", False)
    assert spec.methods["irm"] == {"penalty_weight": 1000, "eval_from": 0.9}
    assert spec.methods["strong"] == {"method": "rex", "penalty_weight": 1e4}
    assert {"width", "steps", "members"} & spec.methods["tabm"].keys() == {"members"}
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
    spec = {"data": DATA, "methods": ["sparse_irm"]} | given
    config = plan_sweep(open_spec(spec), Path("unused")).plan.cells[0].config
    assert (config.mask["keep"], config.mask["keep_columns"], config.steps) == (0.3, None, 20)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"data": DATA | {"traget": "ill"}}, "data.traget: unknown key"),
        ({"data": DATA | {"val_share": 2}}, "data.val_share: must be"),
        ({"data": DATA, "grid": {"val_share": [2]}}, "grid.val_share: must be"),
    ],
)
def test_wrong_data_gets_one_line(spec, message):
    result = command("run", write_spec(spec), "--dry-run")
    assert (result.exit_code, result.stderr.count("\n"), message in result.stderr) == (2, 1, True), result.stderr
