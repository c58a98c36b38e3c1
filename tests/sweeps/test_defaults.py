"""What a spec gets when it says nothing but the data and the methods."""

import defaults
import pytest
from harness import command, tiny, train_here

import shiftsweep
from shiftsweep.core import make_recipe
from shiftsweep.core.algorithms.registry import METHODS
from shiftsweep.core.sparsity.masking import count_budget
from shiftsweep.errors import InputError
from shiftsweep.search_spaces import catalog
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.plan.planning import plan_sweep

PRUNING = [name for name in METHODS if name.startswith(("sparse_", "mrm"))]


def quick_figures(data, methods, eval_every, **changes):
    """The benchmark with one seed, a narrower network, and fewer evaluations."""
    spec = defaults.spec(data) | {"model": {"width": 32}, "seeds": [100], "methods": methods}
    spec["data"] = spec["data"] | {"val_size": 500, "test_size": 1000} | changes
    run, _ = train_here(spec | {"train": {"eval_every": eval_every}}, "run")
    assert run.ok
    return defaults.figures(run)


@pytest.mark.long
def test_every_method_learns_the_digits_where_nothing_shifts():
    found = quick_figures("no shift", list(METHODS), eval_every=0.5, train_size=600, label_noise=0)
    assert list(found.query("mean < 75").index) == ["majority"]
    assert set(found.kept_weights[PRUNING]) == {found.kept_weights["erm"] * 0.75}


@pytest.mark.long
def test_the_penalties_overcome_a_shortcut_that_erm_takes():
    found = quick_figures("shortcut", ["erm", "irm", "rex", "sparse_irm", "mrm", "mrm_rex"], eval_every=0.05)["mean"]
    assert found["erm"] < 35
    assert found.drop("erm").min() > 55


def test_inferred_groups_bring_a_method_that_overcomes_the_shortcut_with_no_settings():
    spec = {"data": {"name": "colored_digits", "test_size": 1000}, "model": {"width": 32}}
    with pytest.raises(InputError, match="needs `groups: inferred`"):
        plan_sweep(open_spec(spec | {"methods": ["inferred"]}), None)
    spec["groups"] = "inferred"
    assert [cell.label for cell in plan_sweep(open_spec(spec), None).plan.cells] == ["erm", "sparse_irm", "inferred"]
    run, _ = train_here(spec | {"methods": ["inferred"], "seeds": [100]}, "run")
    assert run.summaries("worst_group")[0].estimates["worst_env_accuracy"].mean > 0.65


def test_the_automatic_budget_grows_with_the_model_and_its_share_falls():
    sizes = [round(1.7**power) for power in range(3, 36)]
    budgets = [count_budget("auto", size) for size in sizes]
    assert budgets == sorted(set(budgets))
    assert all(0.25 * size <= budget <= 0.8 * size for size, budget in zip(sizes, budgets, strict=True))
    assert (count_budget("auto", 4000), count_budget("auto", 10**7)) == (3000, 2_500_000)


def test_a_budget_above_the_models_size_prunes_nothing_and_says_so():
    methods = {"sparse_irm": {"keep": 2000, "final_mask": "sample"}, "mrm": {"prune_keep": 2000}}
    spec = tiny(methods=methods, grid={"width": [8, 16]}, seeds=1)
    warnings = shiftsweep.dry_run(spec).attrs["warnings"]
    assert [line.split(":")[0] for line in warnings if "nothing is pruned" in line] == ["sparse_irm", "mrm"]
    for summary in train_here(spec, "run")[0].summaries("last"):
        is_narrow = summary.results.cell.config.model.settings["width"] == 8
        assert summary.estimates["kept_weights"].mean == (1096 if is_narrow else 2000)
        assert any("not pruned" in note for note in summary.notes) == is_narrow


def test_a_mask_over_columns_starts_where_it_has_a_gradient():
    assert make_recipe("sparse_irm", keep_columns=3).mask.initial_score == 0.5


def first_config(**spec):
    return plan_sweep(open_spec(spec), None).plan.cells[0].config


@pytest.mark.parametrize(
    ("data", "grid", "balance"),
    [
        ({}, {}, 1.3),
        ({"train_agreement": [0.9, 0.8]}, {}, 1.3),
        ({"train_agreement": [0.99, 0.7]}, {}, 0),
        ({}, {"train_agreement": [[0.9, 0.8], [0.7, 0.99]]}, 0),
    ],
)
def test_the_risks_are_not_balanced_where_the_colour_is_nearly_always_right(data, grid, balance):
    config = first_config(
        data={"name": "colored_digits", "train_size": 50} | data, grid={"width": [8]} | grid, methods=["irm"]
    )
    assert config.method.settings["risk_balance"] == balance


@pytest.mark.parametrize(
    ("given", "short"),
    [
        ({}, set()),
        ({"train": {"steps": 600}}, {"mrm"}),
        ({"train": {"steps": 400}}, {"irm", "mrm"}),
        ({"train": {"epochs": 100}}, {"irm", "mrm"}),
        ({"grid": {"steps": [2000, 400]}}, {"irm", "mrm"}),
        ({"search": {"space": {"steps": {"log": [800, 2000]}}}}, {"mrm"}),
        ({"methods": {"irm": {"steps": 100}, "mrm": {}}}, {"irm"}),
    ],
)
def test_a_short_run_gets_the_schedule_whose_penalty_starts_sooner(given, short):
    spec = {"data": {"name": "colored_digits", "train_size": 50}, "methods": ["irm", "mrm"]} | given
    cells = plan_sweep(open_spec(spec), None).plan.cells
    assert {cell.label for cell in cells if not cell.config.train["weight_averaging"]} == short


@pytest.mark.usefixtures("undrawn_figures")
def test_a_winners_spec_gets_no_profile_that_its_search_did_not_have():
    search = {"trials": 1, "prune": False, "space": {"steps": {"integer": [600, 601]}}}
    spec = tiny(methods=["erm"], search=search, seeds=1) | {"train": {"eval_every": 0.5}}
    train_here(spec, "run", outputs=True)
    assert list(shiftsweep.dry_run("run/best/erm.yaml", "run").status) == ["done"]


def test_the_linear_setting_gets_a_linear_model_and_a_mask_of_its_invariant_features():
    config = first_config(data={"name": "linear", "invariant_features": 7}, methods=["sparse_irm"])
    assert (config.model.settings["depth"], config.mask["keep_columns"]) == (0, 7)


def test_the_presets_are_few_and_listed_in_groups():
    assert sorted(shiftsweep.presets()) == sorted(path.stem for path in catalog._FOLDER.glob("*.yaml"))
    assert len(shiftsweep.presets()) <= 15
    assert command("presets").output.startswith("Start here:\n  demo ")
