"""What makes two trials the same, and how a folder outlasts a change of the defaults or a fix."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from harness import SEARCH, TESTS, dispatcher_for, result_files, tiny, train_here

import shiftsweep
from shiftsweep.results.store import versions
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.cluster.shipping import gather, stage
from shiftsweep.sweeps.plan.planning import plan_sweep

SHORT = {"steps": 8, "warmup_steps": 4}
TABLE = "site,x,y\n" + "".join(f"{'abc'[row % 3]},{row * 7 % 11},{row // 3 % 2}\n" for row in range(90))


def keys(**changes):
    return [item.cell.config.key for item in plan_sweep(open_spec(tiny(**changes)), Path("unused")).cells]


def on_table(path):
    return {"name": "table", "files": [path], "target": "y", "env": "site", "test_env": "c"}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"methods": ["sparse_irm"]}, {"methods": {"irm": {"sparse": True}}}),
        ({"methods": ["irm"]}, {"methods": {"IRM": {"penalty_weight": 1e4, "l2": 0.001, "depth": 2}}}),
        ({"methods": ["erm"]}, {"methods": {"erm": {"input_dropout": 0, "weight_decay": None, "probe": False}}}),
        ({"methods": ["boosted_trees"]}, {"methods": {"boosted_trees": {"tree_lr": 0.1}}}),
        ({"methods": ["erm"]}, {"methods": {"erm": {"members": 0}}}),
        ({"train": {"steps": 3}, "methods": ["erm"]}, {"train": {"epochs": 3}, "methods": ["erm"]}),
        (
            {"methods": {"sparse_irm": {"schedule": "paper", "lr_decay": "constant", "mask_lr": 0.03}}},
            {
                "methods": {
                    "sparse_irm": {"ramp_end": 0, "freeze_step": None, "final_temperature": 1, "final_mask": "sample"}
                }
            },
        ),
    ],
)
def test_equal_work_has_one_key(one, other):
    assert keys(**one) == keys(**other)


def test_any_setting_that_acts_changes_the_key():
    changes = [{}, {"lr": 0.5}, {"keep": 0.3}, {"penalty_weight": 3}, {"width": 5}, {"label_noise": 0}]
    methods = {f"variant{number}": {"method": "sparse_irm"} | change for number, change in enumerate(changes)}
    assert len(set(keys(methods=methods | {"irm": {}, "sparse_rex": {}}))) == len(changes) + 2


def test_a_table_that_has_moved_is_not_trained_on_again_and_still_exports():
    Path("t.csv").write_text(TABLE)
    spec = tiny(data=on_table("t.csv"), train=SHORT, methods=["erm"], seeds=1)
    train_here(spec, "run")
    assert keys(data=on_table("./t.csv")) == keys(data=on_table("t.csv"))
    shutil.move("t.csv", "moved.csv")
    assert train_here(spec | {"data": on_table("moved.csv")}, "run")[1] == []
    assert shiftsweep.export("run", "model.safetensors", force=True)["method"] == "erm"
    Path("moved.csv").write_text(TABLE.replace("a,0,0", "a,1,0"))
    assert len(train_here(spec | {"data": on_table("moved.csv")}, "run")[1]) == 1


@pytest.mark.parametrize("search", [None, SEARCH | {"trials": 3, "space": {"warmup_steps": {"int": [2, 6]}}}])
def test_a_folder_is_extended_with_its_own_defaults(search, request):
    spec = tiny(train=SHORT, methods=["sparse_irm"], seeds=1) | ({"search": search} if search else {})
    more = ["seeds=2", *(["search.trials=4"] if search else [])]
    expected = train_here(spec, "whole", more)[0]
    train_here(spec, "run")
    before = result_files("run")
    request.getfixturevalue("changed_defaults")

    run = train_here("run", "run", more)[0]

    assert before.items() <= result_files("run").items()
    assert run.summary.equals(expected.summary)
    assert train_here("run", "run", more)[1] == []


@pytest.mark.parametrize("is_migrated", [False, True])
def test_searches_with_the_same_lowest_corner_are_not_mixed(is_migrated):
    """`keep` does not act at the corner where `sparse` is false."""

    def stop_before_any_result(grid):
        dispatcher = dispatcher_for(spec | {"grid": grid})
        while dispatcher.start_next():
            pass
        if is_migrated:
            store, plan = dispatcher.store, dispatcher.store.read_plan()
            cells = [replace(cell, study=replace(cell.study, key=None)) for cell in plan.cells]
            store.write_plan(replace(plan, cells=cells))
        return [cell.study.study_id for cell in dispatcher.store.read_plan().cells]

    search = {"trials": 2, "space": {"sparse": {"choice": [False, True]}}, "start_from": {"sparse": True}}
    spec = tiny(train=SHORT, methods=["irm"], search=search, seeds=1)
    first = stop_before_any_result({"keep": [0.2, 0.8]})
    assert stop_before_any_result({"keep": [0.2, 0.8]}) == first
    assert len({*first, *stop_before_any_result({"keep": [0.5]})}) == 3


def test_a_copy_of_a_folders_spec_counts_as_its_own(request):
    train_here(tiny(train=SHORT, methods=["erm"], seeds=1), "run")
    shutil.copy("run/spec.yaml", "spec.yaml")
    request.getfixturevalue("changed_defaults")
    assert [plan.seed for plan in train_here("spec.yaml", "run", ["seeds=2"])[1]] == [1]


@pytest.mark.parametrize("as_given", [True, False])
def test_a_submitted_folder_brings_its_defaults(as_given, request):
    """The cluster's spec.yaml is no longer that of the fetched folder."""
    train_here(tiny(train=SHORT, methods=["erm"], seeds=1), "run")
    shutil.copytree("run", "fetched")
    train_here("run", "run", ["seeds=2"])
    request.getfixturevalue("changed_defaults")
    Path("job").mkdir()
    source = open_spec("fetched", ["seeds=3"])
    stage(Path("job"), gather(source, None, []), source, {}, as_given)
    assert [plan.seed for plan in train_here(open_spec("job/spec.yaml", ["seeds=3"], trust_code=True), "run")[1]] == [2]


def test_a_damaged_plan_does_not_lose_the_frozen_defaults(request):
    train_here(tiny(train=SHORT, methods=["erm"], seeds=1), "run")
    Path("run/store/plan.json").write_text("{")
    request.getfixturevalue("changed_defaults")
    run, trained = train_here("run", "run")
    assert (trained, run.is_finished) == ([], True)


def test_an_old_trial_is_matched_though_its_users_settings_were_stored_elsewhere():
    """Its method has a field `weight_decay`, and its model inherits from `mlp`."""
    shutil.copytree(TESTS / "fixtures/shared-names-ca4ac87", "run")
    run, trained = train_here(open_spec("run", ["seeds=2"], trust_code=True), "run")
    assert [plan.seed for plan in trained] == [1]
    assert run.trials[["method.weight_decay", "train.weight_decay"]].values.tolist() == [[0.25, 0]] * 2


def test_a_spec_gets_todays_defaults_and_says_which_differ(request):
    spec = tiny(train=SHORT | {"l2": 0.001}, methods=["sparse_irm"], seeds=1)
    train_here(spec, "run")
    request.getfixturevalue("changed_defaults")
    said = shiftsweep.dry_run(spec, "run").attrs["changes"]
    for line in ("depth in model.mlp: 2 → 1", "mask_lr in schedules.early_freeze: 0.03 → 0.1", "batch_size in"):
        assert f"the default of {line}" in said
    assert "l2" not in said
    assert "changes" not in shiftsweep.dry_run("run").attrs
    (trained,) = train_here(spec, "run")[1]
    assert (trained.config.model.settings["depth"], trained.config.batch_size) == (1, 8)


def test_trials_from_before_a_fix_are_marked_and_never_mixed_with_later_ones(monkeypatch):
    methods = {"erm": {}, "sparse_irm": {}, "mine": {"method": "mine:Mine"}}
    Path("mine.py").write_text(
        "from dataclasses import dataclass\nfrom shiftsweep.core.algorithms.irm import IRMv1\n"
        "@dataclass(frozen=True, kw_only=True)\nclass Mine(IRMv1):\n    pass\n"
    )
    train_here(tiny(train=SHORT, methods=methods, seeds=1), "run")
    monkeypatch.setitem(versions.FIXES, "method.irm", ["the penalty had the wrong sign"])

    notes = shiftsweep.load("run").summary.groupby("method").note.first()
    assert notes.str.contains("OUTDATED.*wrong sign").to_dict() == {"erm": False, "mine": True, "sparse_irm": True}
    assert "a fix changes results: the penalty had" in shiftsweep.dry_run("run").attrs["changes"]

    run, trained = train_here("run", "run")
    assert sorted(plan.label for plan in trained) == ["mine", "sparse_irm"]
    assert not run.summary.note.str.contains("OUTDATED").any()
    assert (run.trials.role == "unused").sum() == 2
