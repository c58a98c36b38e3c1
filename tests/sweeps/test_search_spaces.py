"""What a space can say, the samplers, and what a search starts from."""

import json
from pathlib import Path

import pandas as pd
import pytest
from harness import TESTS, command, write_spec
from scored import SPACE, score_here, spec

import shiftsweep
from shiftsweep.results.migrations.folders import migrate
from shiftsweep.results.report.reporting import write_outputs
from shiftsweep.results.store.records import Proposal, Study
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.plan.planning import plan_sweep

CONDITIONAL = {
    "optimizer": {"choice": ["adam", "sgd"]},
    "momentum": {"uniform": [0.1, 0.7], "step": 0.2, "when": {"optimizer": "sgd"}},
}
USERS_SAMPLER = """
import optuna


class Counting(optuna.samplers.RandomSampler):
    def sample_independent(self, study, trial, name, distribution):
        self.calls = getattr(self, "calls", 0) + 1
        return distribution.high / self.calls


def broken(seed):
    return optuna.samplers.GridSampler({"other": [1]}, seed=seed)
"""


def spaces(document):
    cells = plan_sweep(open_spec(document), Path("unused")).plan.cells
    return {(cell.label, *cell.point.values()): cell.study and cell.study.space for cell in cells}


@pytest.mark.usefixtures("undrawn_figures")
def test_a_conditional_setting_is_searched_only_when_its_condition_holds():
    run, _ = score_here(spec(SPACE | CONDITIONAL, trials=14, sampler="random"))
    assert (run.proposals.momentum.notna() == (run.proposals.optimizer == "sgd")).all()
    assert set(run.proposals.momentum.dropna()) <= {0.1, 0.3, 0.5, 0.7}
    assert set(run.trials.query("optimizer == 'adam'").momentum) == {0.9}
    assert "Parameter importance" in run.figures()
    write_outputs(run)
    pd.testing.assert_frame_equal(shiftsweep.load("run", from_tables=True).proposals, run.proposals)


def test_a_condition_may_name_a_grid_axis_a_default_or_a_conditional_setting():
    space = {
        "l2": {"log": [0.1, 1], "when": {"width": 4}},
        "lr": {"log": [0.1, 1], "when": {"lr_decay": "cosine"}},
        "momentum": {"log": [0.1, 0.9], "when": {"optimizer": "adam"}},
    }
    found = spaces(spec(space) | {"grid": {"width": [4, 8]}})
    assert {key: set(ranges) for key, ranges in found.items()} == {
        ("erm", 4): {"l2", "momentum"},
        ("erm", 8): {"momentum"},
    }
    chain = {
        "sparse": {"choice": [False, True]},
        "final_mask": {"choice": ["top_k", "sample"], "when": {"sparse": True}},
        "keep": {"choice": [0.2, 0.4], "when": {"final_mask": "sample"}},
    }
    run, _ = score_here(spec(chain))
    assert len(run.proposals) == 1 + 1 + 2
    assert "lr is never searched" in score_here(spec(space, trials=1), "other")[0].said


def test_a_range_belongs_to_its_method():
    lr = [{"log": [0.1, 1]}, {"log": [2, 3], "method": "IRM"}]
    found = spaces(spec({"lr": lr, "l2": {"log": [0.1, 1], "method": ["rex"]}}, ["erm", "irm", "rex"]))
    assert {label: {name: item["values"] for name, item in space.items()} for (label,), space in found.items()} == {
        "erm": {"lr": [0.1, 1]},
        "irm": {"lr": [2, 3]},
        "rex": {"lr": [0.1, 1], "l2": [0.1, 1]},
    }


@pytest.mark.parametrize("search", [{}, {"sampler": "cmaes"}, {"prune": "halving"}])
def test_a_small_space_is_tried_whole_and_ends_early(search):
    run, _ = score_here(spec(CONDITIONAL, trials=20, **search))
    assert sorted(run.proposals.momentum.fillna(0)) == [0, 0.1, 0.3, 0.5, 0.7]
    assert run.is_finished
    assert "only 5 points" in run.said
    assert "only 5 points" in run.table().note[0]
    assert score_here(spec(CONDITIONAL, trials=30, **search))[1] == []


def test_a_search_that_repeated_itself_still_covers_its_space_when_extended():
    space = {"lr": {"choice": [0.01, 0.02, 0.03, 0.04]}}
    first, _ = score_here(spec(space, trials=4))
    run, _ = score_here(spec(space, trials=20))
    assert first.proposals.lr.nunique() < 4
    assert list(run.proposals.lr[:4]) == list(first.proposals.lr)
    assert (run.proposals.lr.nunique(), len(run.proposals)) == (4, 8 - first.proposals.lr.nunique())


@pytest.mark.parametrize(
    ("search", "message"),
    [
        (
            {"space": CONDITIONAL | {"optimizer": {"choice": ["adam", "sgd"], "when": {"momentum": 0.1}}}},
            "is a cycle: optimizer depends on momentum, which depends on optimizer",
        ),
        ({"space": {"lr": {"log": [0.1, 1], "when": {"lr": 0.1}}}}, "space.lr.when: is a cycle"),
        ({"space": {"lr": {"log": [0.1, 1], "wen": {}}}}, "space.lr.wen: unknown key 'wen'; did you mean 'when'"),
        ({"space": {"lr": {"log": [0.1, 1], "when": {"optimiser": "sgd"}}}}, "did you mean 'optimizer'"),
        ({"space": {"lr": {"log": [0.1, 1], "when": {"optimizer": "lion"}}}}, "must be adam or sgd"),
        ({"space": {"lr": {"log": [-1, 1]}}}, "space.lr: a `log` range must start above 0"),
        ({"space": SPACE | {"momentum": {"choice": [0.5], "when": {"l2": 0.5}}}}, "hits no value exactly"),
        ({"space": CONDITIONAL | {"lr": {"choice": [1], "when": {"momentum": 0.2}}}}, "is never 0.2"),
        ({"space": CONDITIONAL | {"momentum": {"choice": [2], "when": {"optimizer": "sgd"}}}}, "space.momentum: must"),
        ({"space": {"lr": {"log": [0.1, 1], "step": 0.1}}}, "lr.step: belongs to a `uniform`"),
        ({"space": {"lr": {"uniform": [0.1, 1], "step": 0.4}}}, "lr.step: must divide the range"),
        ({"space": {"width": {"uniform": [1, 2], "step": 0.5}}}, "width.step: must be a whole number"),
        ({"space": {"lr": {"log": [0.1, 1], "method": "irm"}}}, "lr.method: unknown method 'irm'"),
        ({"space": {"penalty_weight": {"log": [1, 2], "method": "erm"}}}, "does not apply to erm"),
        ({"space": {"lr": [{"log": [0.1, 1]}, {"log": [1, 2]}]}}, "gives a method two ranges"),
        ({"sampler": "cmase"}, "did you mean 'cmaes'"),
        ({"sampler": "math:sqrt"}, "must take `seed` and give an Optuna sampler"),
        ({"sampler": "cmaes", "minimize_weights": True}, "takes one objective"),
        ({"prune": "halving", "rungs": [0.5, 0.2]}, "search.rungs: must be up to 10 rising shares"),
        ({"rungs": [0.5]}, "needs `prune: halving`"),
        ({"finalists": 2, "finalist_seeds": [0]}, "search.finalist_seeds: seed 0 is also in `seeds`"),
        ({"repeats": 3}, "seeds: must be a multiple of the 3 repeats"),
        ({"start_from": {"lr": 5}}, "start_from.lr: 5 is not among the values that erm searches"),
        ({"start_from": {"width": 5}}, "start_from.width: is neither in"),
        (
            {"space": CONDITIONAL, "start_from": {"optimizer": "adam", "momentum": 0.3}},
            "start_from: gives momentum, whose `when` needs another optimizer",
        ),
        ({"start_from": "runs/none"}, "start_from: runs/none: no such folder"),
    ],
)
def test_a_bad_search_is_refused_by_name(search, message):
    result = command("run", write_spec(spec(**search)))
    assert (result.exit_code, result.stderr[:18], Path("runs").exists()) == (2, "error: sweep.yaml:", False)
    assert message in result.stderr


@pytest.mark.parametrize("sampler", ["cmaes", "gp", "qmc", "optuna.samplers:NSGAIISampler"])
def test_every_sampler_resumes_to_the_same_proposals(sampler):
    trials = 7 if sampler == "gp" else 22
    search = spec(SPACE | CONDITIONAL, sampler=sampler, trials=trials, start_from={"lr": 0.5})
    whole, _ = score_here(search, "whole")
    for stop_after in (3, 2, trials // 2, None):
        run, _ = score_here(search, workers=3, stop_after=stop_after)
    pd.testing.assert_frame_equal(run.proposals, whole.proposals)
    assert run.proposals.l2.nunique() == trials


def test_cmaes_closes_in_and_qmc_spreads_evenly():
    values = score_here(spec(sampler="cmaes", trials=60))[0].proposals.value
    assert values[-12:].mean() > 0.885 > values[4:16].mean()
    eighths = (8 * score_here(spec(sampler="qmc", trials=9), "qmc")[0].proposals.l2[1:]).astype(int)
    assert sorted(eighths) == list(range(8))


def test_a_users_sampler_keeps_its_state_over_a_restart_and_its_error_is_named():
    Path("samplers.py").write_text(USERS_SAMPLER)
    search = spec({"l2": SPACE["l2"]}, sampler="samplers:Counting", trials=6)
    score_here(search, stop_after=3)
    assert list(score_here(search)[0].proposals.l2) == [1 / calls for calls in range(1, 7)]
    with pytest.raises(shiftsweep.SweepError, match="the sampler samplers:broken failed"):
        score_here(spec(sampler="samplers:broken"), "other")


def test_given_settings_are_tried_first_by_the_methods_and_points_that_they_name():
    starts = [{"lr": 0.5, "l2": 0.25}, {"lr": 0.25, "method": "irm", "width": 4}]
    run, _ = score_here(spec(methods=["erm", "irm"], trials=2, start_from=starts) | {"grid": {"width": [4, 8]}})
    assert set(map(tuple, run.proposals.query("number == 0")[["lr", "l2"]].values)) == {(0.5, 0.25)}
    assert run.proposals.query("lr == 0.25")[["method", "width", "number"]].values.tolist() == [["irm", 4, 1]]


def test_a_start_meets_its_conditions_and_one_that_no_search_takes_is_named():
    starts = [{"momentum": 0.1}, {"momentum": 0.3}, {"momentum": 0.5}, {"lr": 0.5, "width": 5}]
    run, _ = score_here(spec(SPACE | CONDITIONAL, trials=3, start_from=starts) | {"grid": {"width": [4]}})
    assert list(run.proposals.momentum) == [0.1, 0.3, 0.5]
    assert (run.said.count("is never tried"), "entry 4 of search.start_from" in run.said) == (1, True)


def test_an_earlier_runs_winner_is_tried_first_and_written_into_the_spec():
    best = score_here(spec(), "earlier")[0].study().best_params
    search = spec(SPACE | {"l2": {"uniform": [2, 3]}}, trials=2, start_from="earlier")
    run, _ = score_here(search)
    assert (run.proposals.lr[0], run.proposals.l2[0] >= 2) == (best["lr"], True)
    assert "earlier: the best l2 of" in run.said
    written = plan_sweep(open_spec(search), Path("unused")).spec.as_document()
    Path("earlier").rename("gone")
    assert score_here(written)[1] == []
    score_here(spec(trials=2), "peeked", ["rule=test_peek"])
    with pytest.raises(shiftsweep.InputError, match="by their test scores"):
        score_here(spec(start_from="peeked"))


@pytest.mark.parametrize("search", [{}, {"prune": "halving"}, {"sampler": "cmaes"}])
def test_a_wider_space_keeps_the_finished_trials_as_evidence(search):
    narrow = {"lr": {"log": [1e-4, 1e-2]}}
    first, trained_first = score_here(spec(narrow, trials=6, **search))
    wider = spec(SPACE, trials=4, **search)
    assert "6 earlier proposals count as evidence" in score_here(wider, stop_after=1)[0].said
    run, trained = score_here(wider)
    assert list(run.proposals.lr[:6]) == list(first.proposals.lr)
    assert list(run.proposals.l2[:6]) == [1e-3] * 6
    assert (len(run.proposals), run.is_finished) == (10, True)
    assert not {plan.trial_id for plan in trained} & {plan.trial_id for plan in trained_first}
    assert list(run.proposals.lr[6:]) != list(score_here(wider, "fresh")[0].proposals.lr)
    score_here(spec(narrow, trials=6, **search))
    assert score_here(wider)[1] == []


def test_trials_that_the_new_space_could_not_have_made_are_no_evidence():
    first, _ = score_here(spec())
    run, _ = score_here(spec(SPACE | {"l2": {"uniform": [0.5, 2]}}, trials=1))
    inherited = run.proposals[[json.loads(text).get("is_inherited", False) for text in run.proposals.proposal]]
    assert list(inherited.l2) == list(first.proposals.query("l2 >= 0.5").l2) != []
    assert (
        len(score_here(spec(trials=1, space={"lr": {"log": [1e-5, 1]}}), overrides=["model.width=5"])[0].proposals) == 1
    )


def test_a_study_of_format_1_opens_with_its_inherited_proposals_and_then_its_given_settings():
    plan = json.loads((TESTS / "fixtures/format-1/training/store/plan.json").read_text())
    index, study = next((index, cell["study"]) for index, cell in enumerate(plan["cells"]) if cell["study"])
    earlier = {"number": 0, "params": {"keep": 0.1}, "config_id": "c", "trial_ids": ["t"], "is_inherited": True}
    study |= {"inherited": [earlier | {"judged_from": 0, "pruning": None, "error": None}], "starts": [{"keep": 0.2}]}
    assert Study.from_json(migrate("plan", plan, 1)["cells"][index]["study"]).starts == [
        Proposal(0, {"keep": 0.1}, ["t"], is_inherited=True),
        Proposal(1, {"keep": 0.2}, []),
    ]
