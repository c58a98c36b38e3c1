"""The search's logic, with real training and a real store. tests/end_to_end runs it on Ray."""

import json
import shutil
from pathlib import Path

import optuna
import pandas as pd
import pytest
from harness import EASY, SEARCH, TESTS, tiny, train_here
from optuna.visualization import matplotlib as optuna_plots

import shiftsweep

LONGER = SEARCH | {"trials": 14, "seeds": 2}


def searching(**search):
    return tiny(data=EASY, methods=["sparse_irm"], search=SEARCH | search)


def decisions(run):
    return run.proposals.drop(columns=["study_id", "proposal"])


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return train_here(searching(**LONGER), tmp_path_factory.mktemp("reference"), outputs=True)[0]


def test_every_method_gets_the_same_trials_over_its_own_settings():
    space = {
        "keep": {"log": [50, 500]},
        "penalty_weight": {"choice": [1, 100]},
        "lr": {"uniform": [0.01, 0.03]},
        "depth": {"integer": [1, 2]},
    }
    search = {"trials": 4, "prune": False, "space": space}
    spec = tiny(methods=["erm", "irm", "sparse_irm"], grid={"width": [6, 8]}, search=search)
    run, _ = train_here(spec, "run")
    assert run.proposals.groupby(["method", "width"]).size().tolist() == [4] * 6
    assert set(run.study("erm", width=6).best_params) == {"lr", "depth"}
    assert set(run.study("irm", width=8).best_params) == {"lr", "depth", "penalty_weight"}
    assert all(isinstance(trial.params["keep"], int) for trial in run.study("sparse_irm", width=8).trials)
    assert run.trials.groupby("role").size().to_dict() == {"reported": 12, "search": 24}


def test_the_objective_is_the_rule_averaged_over_the_search_seeds(reference):
    metrics = reference.metrics.query("metric == 'accuracy' and split in ['val', 'shifted_val'] and step >= 16")
    best = metrics.groupby(["trial_id", "step"]).value.min().groupby("trial_id").max()
    done = reference.proposals.query("status == 'done'")
    expected = [best[json.loads(text)["trial_ids"]].mean() for text in done.proposal]
    assert list(done.value) == pytest.approx(expected)
    assert done[done.winner].value.item() == done.value.max()


def test_the_winner_is_rerun_on_fresh_seeds_and_its_spec_gives_the_same_trials(reference):
    reported = reference.trials.query("role == 'reported'")
    assert set(reported.seed) == {0, 1}
    assert set(reference.trials.query("role == 'search'").seed) == {10_000, 10_001}
    assert set(reported.keep) == {reference.study().best_params["keep"]}
    assert set(reference.summary.error_bar) == {"fresh seeds"}
    assert set(shiftsweep.dry_run(reference.folder / "best" / "sparse_irm.yaml").trial_id) == set(reported.trial_id)


@pytest.mark.parametrize(("workers", "stops"), [(5, []), (2, [3, 1, 9, 4])])
def test_workers_timing_and_interruptions_change_nothing(reference, workers, stops):
    trained = []
    for stop_after in [*stops, None]:
        run, plans = train_here(searching(**LONGER), "run", workers=workers, stop_after=stop_after)
        trained += [plan.trial_id for plan in plans]
    pd.testing.assert_frame_equal(run.proposals, reference.proposals)
    assert sorted(trained) == sorted(reference.trials.trial_id)


def test_an_extended_search_equals_one_that_was_long_from_the_start(reference):
    train_here(searching(**LONGER | {"trials": 5}), "run")
    run, trained = train_here(searching(**LONGER), "run")
    pd.testing.assert_frame_equal(run.proposals, reference.proposals)
    pd.testing.assert_frame_equal(run.summary, reference.summary)
    first_five = {name for text in run.proposals.proposal[:5] for name in json.loads(text)["trial_ids"]}
    assert not first_five & {plan.trial_id for plan in trained}


def test_scrambled_test_labels_change_no_proposal_no_pruning_and_no_selection(reference):
    scrambled, _ = train_here(searching(**LONGER), "run", ["data.name=plugins:ScrambledDigits"])
    assert "pruned" in set(reference.proposals.status)
    pd.testing.assert_frame_equal(decisions(scrambled), decisions(reference))

    def means(run, metric):
        return list(run.summary.query("rule != 'test_peek' and metric == @metric")["mean"])

    assert means(scrambled, "selected_step") == means(reference, "selected_step")
    assert means(scrambled, "test_accuracy") != means(reference, "test_accuracy")


def test_a_search_peeks_only_when_asked_and_every_number_then_says_so():
    honest, _ = train_here(searching(), "a", ["rule=test_peek"])
    scrambled, _ = train_here(searching(), "b", ["rule=test_peek", "data.name=plugins:ScrambledDigits"])
    assert not decisions(honest).equals(decisions(scrambled))
    assert honest.summary.note.str.contains("OPTIMISTIC").all()


def test_pruning_waits_for_the_penalty_and_spares_the_other_seeds(reference):
    pruned = reference.trials.query("status == 'pruned'")
    last_steps = reference.metrics.groupby("trial_id").step.max()[pruned.trial_id]
    # The warm-up ends at step 8, steps may be selected from 16 on, and 40% of those pass first.
    assert last_steps.between(20, 23).all()
    assert len(pruned) > 0
    assert (reference.trials.config_id.value_counts()[pruned.config_id] == 1).all()
    assert "pruned" not in set(train_here(searching(**LONGER | {"prune": False}), "run")[0].trials.status)


def test_samplers_are_seeded_and_tpe_learns():
    def keeps(folder, **search):
        return list(train_here(searching(trials=6, **search), folder)[0].proposals.keep)

    tpe, random = keeps("a"), keeps("b", sampler="random")
    assert len(set(tpe)) == 6
    assert tpe[:4] == random[:4]
    assert not set(tpe[4:]) & set(random[4:])
    assert not set(random) & set(keeps("c", sampler="random", sampler_seed=1))


def test_a_repeated_proposal_is_not_trained_twice():
    run, trained = train_here(searching(trials=4, space={"keep": {"choice": [0.2, 0.4, 0.6, 0.8]}}), "run")
    assert len(run.proposals) == 4
    assert len(trained) == run.proposals.keep.nunique() + 2 < 4 + 2


def test_a_search_of_release_c0e2f3d_resumes_to_the_same_proposals():
    """Never regenerate the fixture."""
    stored = TESTS / "fixtures/search-c0e2f3d"
    shutil.copytree(stored, "run")
    for number in range(3, 12):
        next(Path("run/store/studies").glob(f"*/{number}.json")).unlink()
    run, trained = train_here("run/spec.yaml", "run")
    assert (trained, len(run.proposals)) == ([], 12)
    assert "pruned" in set(run.proposals.status)
    assert run.contents.proposals == shiftsweep.load(stored).contents.proposals


def test_the_front_has_only_finished_models_and_no_constant():
    space = {"keep": {"choice": [2, 300, 600]}}
    run, _ = train_here(searching(minimize_weights=True, space=space), "run")
    assert run.proposals.kept_weights.tolist() == run.proposals.keep.tolist()
    # Two weights make a constant, which nothing beats in weights.
    scores = run.proposals.set_index("keep").value
    assert set(run.proposals.query("pareto").keep) == ({300, 600} if scores[600] > scores[300] else {300})
    assert 2 in {trial.params["keep"] for trial in run.study().best_trials}


def test_diverged_and_failed_proposals_do_not_stop_the_search():
    space = {"fault": {"choice": ["none", "nan", "raise"]}, "lr": {"log": [0.01, 0.03]}}
    run, _ = train_here(searching(space=space, startup_trials=8, prune=False), "run", ["model.name=plugins:Faulty"])
    assert dict(run.proposals.groupby("fault").status.unique().map(list)) == {
        "none": ["done"],
        "nan": ["diverged"],
        "raise": ["failed"],
    }
    assert len(run.proposals) == 10
    assert set(run.summary.n_seeds) == {2}
    assert not run.ok


def test_an_unfinished_search_is_marked_optimistic():
    run, _ = train_here(searching(), "run", stop_after=3)
    assert set(run.summary.error_bar) == {"search seeds"}
    assert "search unfinished: 3 of 10" in run.table().note[0]
    assert "OPTIMISTIC" in run.table().note[0]


def test_leave_one_out_plans_only_the_runs_that_it_needs():
    spec = tiny(data={"name": "plugins:Blobs", "environments": 3}, methods=["irm"])
    assert len(train_here(spec, "grid")[1]) == 2
    run, extra = train_here(spec, "grid", ["rule=leave_one_out"])
    assert sorted((plan.seed, plan.held_out) for plan in extra) == [(s, f"site{e}") for s in (0, 1) for e in range(3)]
    assert list(run.table("leave_one_out").seeds) == ["2"]
    trained_on = run.metrics.query("split == 'train'").groupby("trial_id").env.unique()
    assert all(plan.held_out not in trained_on[plan.trial_id] for plan in extra)

    search = {"trials": 2, "space": {"lr": {"log": [0.01, 0.1]}}}
    assert len(shiftsweep.dry_run(spec | {"search": search, "rule": "leave_one_out"})) == 2 * 3 + 2 * 4
    _, trained = train_here(spec | {"search": search, "rule": "leave_one_out"}, "search")
    assert [plan.held_out is None for plan in trained if plan.seed >= 10_000] == [False] * 6
    assert len(trained) == 2 * 3 + 2 * 4


def test_a_damaged_proposal_is_made_again(reference):
    train_here(searching(**LONGER), "run")
    next(Path("run/store/studies").glob("*/7.json")).write_text('{"num')
    run, trained = train_here(searching(**LONGER), "run")
    assert trained == []
    pd.testing.assert_frame_equal(run.proposals, reference.proposals)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_optunas_own_plots_accept_the_study(reference):
    study = shiftsweep.load(reference.folder).study("SparseIRM")
    assert isinstance(study, optuna.Study)
    assert len(study.trials) == 14
    for name in ("optimization_history", "param_importances", "contour", "intermediate_values"):
        assert getattr(optuna_plots, f"plot_{name}")(study).has_data()
