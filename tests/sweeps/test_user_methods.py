"""A user's method in a spec."""

import re
import zlib
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import yaml
from harness import EASY, SEARCH, command, compare_here, sorted_rows, tiny, train_here, write_spec
from planted import planted_table
from user_methods import HeadFirst

import shiftsweep
from shiftsweep.core import make_recipe
from shiftsweep.errors import InputError
from shiftsweep.results.migrations.configurations import format_1_defaults
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.plan.planning import plan_sweep
from shiftsweep.sweeps.schedule.search.median import first_judged_step


def mine(name, **settings):
    return {"method": f"user_methods:{name}", **settings}


def final_losses(run):
    rows = run.metrics.query("step == 24 and split == 'train' and metric == 'loss'")
    return rows.groupby("trial_id").value.mean()[run.trials.trial_id].to_numpy()


def test_its_settings_are_grid_axes_and_columns():
    methods = {"irm": {}, "mine": mine("Spread"), "masked": mine("Spread", sparse=True)}
    run, trained = train_here(tiny(methods=methods, grid={"strength": [1, 30]}, seeds=1), "run", outputs=True)
    assert len(trained) == len(set(final_losses(run))) == 5
    assert sorted(run.trials.query("method != 'irm'").strength) == [1, 1, 30, 30]
    kept = run.summary.query("rule == 'last' and metric == 'kept_weights'").groupby("method")["mean"].max()
    assert dict(kept) == {"irm": 1096, "mine": 1096, "masked": 548}
    assert "masked" in Path("run/report.html").read_text()


def test_its_settings_are_searched_and_the_best_spec_names_it():
    search = SEARCH | {"trials": 5, "space": {"strength": {"log": [0.1, 10]}}}
    spec = tiny(data=EASY, methods={"mine": mine("Spread")}, search=search, seeds=1)
    run, _ = train_here(spec, "run", outputs=True)
    assert run.proposals.strength.nunique() == 5
    assert set(shiftsweep.dry_run("run/best/mine.yaml", "run").status) == {"done"}


@pytest.mark.usefixtures("undrawn_figures")
def test_a_setting_with_no_effect_is_named_and_not_reported_as_tuned():
    space = {"lr": {"log": [0.01, 0.1]}, "meta_lr": {"uniform": [0.1, 1]}, "forgotten": {"uniform": [1, 2]}}
    methods = {"erm": {}, "deaf": mine("Forgetful", momentum=0.5), "reading": mine("ReptileAtTheRate")}
    spec = tiny(train={"steps": 4}, methods=methods, search={"trials": 2, "prune": False, "space": space}, seeds=1)
    run, _ = train_here(spec, "run", outputs=True)
    for opened in (run, shiftsweep.load("run", from_tables=True)):
        notes = opened.summary.groupby("method").note.first().str.extract(r"([^;]*) had no effect")[0].fillna("")
        named = {label: set(re.findall(r"'(\w+)'", text)) & {*space, "momentum"} for label, text in notes.items()}
        assert named == {"erm": set(), "deaf": {"lr", "forgotten", "momentum"}, "reading": set()}
    page = Path("run/report.html").read_text()
    for label, tuned in {"erm": {"lr"}, "deaf": {"meta_lr"}, "reading": {"lr", "meta_lr"}}.items():
        assert yaml.safe_load(Path(f"run/best/{label}.yaml").read_text())["methods"][label].keys() & space == tuned
    assert re.search(r">meta_lr [\d.]+</span>\s+</summary>", page)
    assert "forgotten" not in run.cells[1].settings()


def test_a_budget_of_weights_beside_one_of_columns_is_named():
    methods = {"columns": {"method": "sparse_erm", "keep_columns": 9}, "sparse_erm": {}}
    run, _ = train_here(tiny(train={"steps": 4}, methods=methods, grid={"keep": [0.3]}, seeds=1), "run")
    assert set(run.summary[run.summary.note.str.contains("'keep' had no effect")].method) == {"columns"}


@pytest.mark.parametrize(
    ("expression", "unread"),
    [("1", ["share"]), ("self.share", []), ("asdict(self)['share']", []), ("self.__dict__['share']", [])],
)
def test_a_field_is_called_unread_only_if_nothing_can_read_it(expression, unread):
    name = f"reading_{zlib.crc32(expression.encode())}"
    Path(f"{name}.py").write_text(
        "from dataclasses import asdict, dataclass\nfrom shiftsweep.core import Penalized\n"
        "@dataclass(frozen=True)\nclass It(Penalized):\n    share: float = 1\n    penalty_weight: float = 2\n"
        f"    def penalty(self, step):\n        return {expression} * step.risks.std()\n"
    )
    run, _ = train_here(tiny(train={"steps": 4}, methods={"it": {"method": f"{name}:It"}}, seeds=1), "run")
    (record,) = run.current_records()
    assert (record.status, record.unused_settings) == ("done", [f"method.{field}" for field in unread])


@pytest.mark.parametrize(
    ("methods", "grid", "forks"),
    [
        ({"irm": {}, "gap": mine("RiskGap")}, {"power": [1, 2]}, [0, 8, 8]),
        ({"erm": {}, "late": mine("Late", start=5)}, {"strength": [1, 2]}, [0, 5, 5]),
        ({"staged": mine("HeadFirst")}, {"later_lr": [0.1, 0.2]}, [0, 12]),
        ({"dann": {"method": "dann:DANN", "sparse": True}}, {"strength": [1, 2]}, [0, 6]),
        ({"mine": mine("Spread")}, {"strength": [1, 2]}, [0, 0]),
        ({"mine": mine("Namesakes")}, {"method.temperature": [1, 2], "method.weight_decay": [1, 2]}, [0, 0, 5, 5]),
    ],
)
def test_its_timeline_decides_which_steps_are_shared(methods, grid, forks):
    spec = tiny(methods=methods, grid=grid, seeds=1)
    shared, alone = train_here(spec, "shared")[0], train_here(spec, "alone", {"checkpoints.share_warmups": False})[0]
    assert sorted(shared.trials.forked_at) == forks
    pd.testing.assert_frame_equal(sorted_rows(shared.metrics), sorted_rows(alone.metrics), check_exact=True)


def test_the_pruner_waits_for_the_second_warm_up_of_mrm():
    assert first_judged_step(make_recipe("mrm", steps=90, prune_steps=30, warmup_steps=10), 0) == 80
    search = SEARCH | {"trials": 12, "prune_after": 0.01, "space": {"lr": {"log": [1e-4, 0.1]}}}
    train = {"steps": 36, "eval_every": 1, "warmup_steps": 6, "prune_steps": 8}
    run, _ = train_here(tiny(data=EASY, train=train, methods=["mrm"], search=search, seeds=1), "run")
    stops = run.metrics.groupby("trial_id").step.max()[run.trials.query("status == 'pruned'").trial_id]
    assert stops.min() >= 14 + 8 + 6 + 4


def test_settings_of_one_name_keep_their_own_columns():
    methods = {"mine": mine("Tempered", temperature=5, sparse=True), "custom": {}}
    grid = {"model.width": [4, 6], "train.width": [2]}
    spec = tiny(methods=methods, penalty={"name": "user_methods:FeatureGap"}, grid=grid, seeds=1)
    run, _ = train_here(spec, "run")
    ours, custom = (run.trials.query("method == @label") for label in methods)
    assert (sorted(ours["model.width"]), set(ours["method.width"])) == ([4, 6], {2})
    assert (sorted(custom["model.width"]), set(custom["penalty.width"])) == ([4, 6], {3})
    assert (set(ours["method.temperature"]), set(ours["train.temperature"])) == ({5}, {1})
    assert any("width" in title for title in run.figures())


@pytest.mark.parametrize("penalty", ["feature_gap", "FeatureGap", "undeclared_features"])
def test_a_penalty_gets_the_features_if_it_asks(penalty):
    run, _ = train_here(tiny(methods=["erm", "custom"], penalty=f"user_methods:{penalty}", seeds=1), "run")
    if penalty == "undeclared_features":
        assert "needs_features = True" in run.trials.query("method == 'custom'").error.item()
    else:
        assert len(set(final_losses(run))) == 2


def test_its_model_is_exported_and_predicts_without_its_code():
    table = planted_table(30, 0)
    overrides = {"methods": {"mine": {"method": "dann:DANN", "sparse": True, "keep": 0.5}}}
    run = compare_here(table, "ill", env="site", test_env="west", overrides=overrides)
    exported = shiftsweep.export(run, "model", method="mine", refit=False, force=True)
    assert "dann" not in Path("model").read_bytes().decode(errors="ignore").replace("dann:DANN", "")
    scores = shiftsweep.predict("model", table).attrs["scores"]
    assert scores["west"]["accuracy"] == pytest.approx(exported["test"]["west"]["accuracy"])


FROZEN = "from dataclasses import dataclass\n@dataclass(frozen=True)\nclass Mine:\n    "
METHOD = {"methods": {"mine": {"method": "faulty:Mine"}}}
PENALTY = {"methods": ["custom"], "penalty": "faulty:Mine"}


@pytest.mark.parametrize(
    ("code", "spec", "cause"),
    [
        (FROZEN + "def los(self, step): ...", METHOD, "has no function `loss(self, step)`; is `los` misnamed?"),
        (FROZEN + "def loss(self): ...", METHOD, "has `loss(self)`, but needs `loss(self, step)`"),
        ("class Mine:\n    def loss(self, step): ...", METHOD, "must be a @dataclass(frozen=True)"),
        ("def Mine(step): ...", METHOD, "is not a class"),
        (FROZEN + "def make(self): ...", {"data": "faulty:Mine"}, "has no function `build(self, seed, data_dir)`"),
        (FROZEN + "def Build(self, a, b): ...", {"model": "faulty:Mine"}, "is `Build` misnamed?"),
        ("import torch\nclass Mine(torch.nn.Module): ...", {"model": "faulty:Mine"}, "has no `forward(self, inputs)`"),
        (FROZEN + "def penalty(self, step): ...", PENALTY, "has no function `__call__(self, step)`"),
        ("def Mine(): ...", PENALTY, "must take (step)"),
        ("def Mine(): ...", {"rule": "faulty:Mine"}, "must take (curves)"),
        ("def Mine(outputs): ...", {"metrics": ["faulty:Mine"]}, "must take (outputs, targets, task)"),
        (FROZEN + "size: int = 1", {"problem": "faulty:Mine"}, "has no function `build(self, seed, data_dir)`"),
    ],
)
def test_a_missing_function_is_named_with_its_file_and_class(code, spec, cause):
    Path("faulty.py").write_text(code)
    result = command("run", write_spec(spec if "problem" in spec else tiny(**spec)))
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert f"Mine in {Path('faulty.py').absolute()} " in result.stderr
    assert cause in result.stderr
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("methods", "cause"),
    [
        ({"mine": mine("Spread", strenght=1)}, "did you mean 'strength'"),
        ({"mine": mine("Spread", strength="high")}, "methods.mine.strength"),
        ({"mine": mine("Spred")}, "did you mean 'Spread'"),
        ({"mine": mine("Spread", keep=0.1)}, "without `sparse: true`"),
        ({"mine": mine("Spread"), "irm": {"strength": 2}}, "methods.irm.strength"),
        ({"linear": {"sparse": True}}, "methods.linear.sparse"),
        ({"mine": {"method": "user_methods.Spread"}}, "write mine:Mine"),
        ({"mine": {"method": "user_method:Spread"}}, "no module 'user_method' is beside .* mean 'user_methods'"),
    ],
)
def test_a_wrong_setting_is_refused(methods, cause):
    with pytest.raises(shiftsweep.InputError, match=cause):
        shiftsweep.dry_run(tiny(methods=methods))


def write_method(attribute, line):
    Path("faulty.py").write_text(
        f"{FROZEN}{attribute}\n    def loss(self, step):\n        {line}\n"
        "        return step.risks.mean() + step.state.get('last', 0)\n"
    )


@pytest.mark.parametrize(
    ("attribute", "line", "cause"),
    [
        ("history = []", "self.history.append(1)", "attribute `history` changed in training; what changes"),
        ("calls = 0", "type(self).calls += 1", "attribute `calls` changed in training"),
        ("pass", "self.average = 1", "cannot assign to field 'average', as it is frozen; what changes"),
        ("pass", "step.state['last'] = step.state.get('last', 0) + step.risks[0]", "state['last'] holds a tensor"),
        ("pass", "1 / 0", "faulty.py, line 6)"),
    ],
)
def test_a_dry_run_names_the_fault_of_a_method(attribute, line, cause):
    write_method(attribute, line)
    listing = shiftsweep.dry_run(tiny(methods={"irm": {}} | METHOD["methods"]), estimate=True)
    (warning,) = listing.attrs["warnings"]
    assert "a timed step of mine failed" in warning
    assert cause in warning


@pytest.mark.parametrize(
    ("attribute", "cause"),
    [
        ("strength = 1.0", "gives it no type, so it is not a setting; write `strength: float = 1.0`"),
        ("strength: list = []", "line 2.; for a method, what changes in training goes in `step.state`"),
    ],
)
def test_a_setting_that_is_declared_wrongly_is_explained(attribute, cause):
    write_method(attribute, "pass")
    with pytest.raises(shiftsweep.InputError, match=cause):
        shiftsweep.dry_run(tiny(**METHOD, grid={"strength": [1, 2]}))


def configs(spec):
    return [item.cell.config for item in plan_sweep(open_spec(spec), Path("unused")).cells]


def test_a_field_with_a_general_settings_name_is_a_setting_of_its_own():
    methods = {"erm": {}, "staged": mine("HeadFirst") | {"head_steps": 0.5}}
    erm, staged = configs(tiny(train={"steps": 24, "head_steps": 0.25}, methods=methods))
    assert (erm.train["head_steps"], staged.train["head_steps"], staged.method.settings["head_steps"]) == (6, 6, 12)
    assert make_recipe(HeadFirst(head_steps=6)).train.head_steps == 0
    unsaid = plan_sweep(open_spec(tiny(train={"head_steps": 2}, methods={"staged": mine("HeadFirst")})), Path("unused"))
    assert any("train.head_steps is the general setting" in warning for warning in unsaid.warnings)
    with pytest.raises(InputError, match=r"ambiguous; write train.head_steps or method.head_steps"):
        configs(tiny(methods=methods, grid={"head_steps": [2]}))


def test_a_short_name_is_ambiguous_only_among_what_the_spec_uses():
    Path("decayed_net.py").write_text(
        "from dataclasses import dataclass\nfrom shiftsweep.core import MLP\n"
        "@dataclass(frozen=True)\nclass Net(MLP):\n    weight_decay: float = 0.0\n    dro_lr: float = 0.0\n"
    )
    spec = tiny(model="decayed_net:Net", methods=["erm"])
    (config,) = configs(spec | {"grid": {"model.weight_decay": [2], "dro_lr": [3]}})
    assert [config.model.settings[name] for name in ("weight_decay", "dro_lr")] == [2, 3]
    assert config.train["weight_decay"] == 0
    for changes in ({"grid": {"weight_decay": [2]}}, {"grid": {"dro_lr": [3]}, "methods": ["group_dro"]}):
        with pytest.raises(InputError, match=r"is ambiguous; write model\."):
            configs(spec | changes)


def test_epochs_become_steps_when_planning():
    spec = tiny(data={"name": "plugins:Blobs", "rows": 60}, methods=["erm"], grid={"epochs": [1, 2.5]}, seeds=1)
    run, _ = train_here(spec | {"train": {"batch_size": 20}}, "run")
    assert sorted(zip(run.trials.epochs, run.trials.steps, strict=True)) == [(1, 3), (2.5, 8)]
    with pytest.raises(InputError, match="epochs: cannot stand beside `steps`"):
        configs(spec)


@pytest.mark.parametrize(("key", "value"), [("augment", "flip"), ("balance", "groups")])
def test_a_setting_that_the_data_cannot_meet_is_refused_when_planning(key, value):
    with pytest.raises(InputError, match=f"train.{key}: .*needs"):
        configs(tiny(data="plugins:Blobs", train={key: value}))


def test_only_a_users_method_may_take_a_built_in_name_as_its_label():
    assert configs(tiny(methods={"coral": {"method": "coral:CORAL"}}))[0].method.name == "coral:CORAL"
    with pytest.raises(InputError, match="would misname"):
        configs(tiny(methods={"jtt": {"method": "irm"}}))


def test_a_method_that_the_data_cannot_serve_is_refused_when_planning():
    with pytest.raises(InputError, match="XRM needs classes"):
        configs(tiny(data={"name": "plugins:Blobs", "kind": "regression"}, methods=["xrm"]))
    with pytest.raises(InputError, match="coral changes the features of a hidden layer, and this model has none"):
        configs(tiny(model={"depth": 0}, methods=["coral"]))
    with mock.patch("shiftsweep.sweeps.plan.planning.frozen_defaults", return_value=format_1_defaults()):
        assert configs(tiny(model={"depth": 0}, methods=["coral"]))  # A folder that has such trials still resumes.
    for methods in (["dfr"], {"group_dro": {"dro_groups": True}}):
        with pytest.raises(InputError, match="needs groups, and the data has none"):
            configs(tiny(data="plugins:Blobs", methods=methods))
