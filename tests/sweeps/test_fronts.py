"""The points of a Pareto front that are trained again, and searches that go by inferred groups."""

import json
from pathlib import Path

import pandas as pd
import pytest
from harness import command, tiny, train_here
from planted import planted_table
from scored import score_here, spec

import shiftsweep
from shiftsweep.results.report.paper.panel_data import panel_data
from shiftsweep.results.report.plots.search import plot_pareto
from shiftsweep.results.store.envelope import seal
from shiftsweep.results.store.store import Store
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.plan.planning import plan_sweep
from shiftsweep.sweeps.schedule.pending_trials import PendingTrials

BUDGETS = [10, 11, 12, 20, 40, 80, 150, 160, 500]


def sized(budgets=BUDGETS, **search):
    space = {"keep": {"choice": budgets}}
    return spec(space, ["sparse_irm"], minimize_weights=True, sampler="random", **search)


def larger_is_better(plan):
    """In validation, but for the largest. The test prefers small models, and differs by seed."""
    keep = plan.config.mask["keep"]
    return [0.5 if keep == 500 else 0.6 + keep / 1000, 0.9 - keep / 1000 + (plan.seed == 1) / 50, keep]


def test_a_spread_of_the_front_is_trained_again_and_is_never_the_cells_result():
    run, _ = score_here(sized(), score=larger_is_better)
    front = run.front()
    assert len(run.proposals.query("pareto")) == 8
    assert (list(front.keep), list(front.winner)) == ([10, 12, 20, 40, 80, 160], [False] * 5 + [True])
    assert list(front["mean"]) == pytest.approx(list(0.91 - front.keep / 1000))
    assert list(front.stderr) == pytest.approx([0.01] * 6)
    roles = run.trials.groupby("role").keep.agg(sorted).to_dict()
    assert (roles["reported"], roles["front"]) == ([160] * 2, sorted([10, 12, 20, 40, 80] * 2))
    assert run.summary.query("metric == 'worst_env_accuracy'")["mean"].tolist() == pytest.approx(
        [0.75] * len(run.rules)
    )
    drawn = panel_data(plot_pareto(run.cells, run.fronts(run.rules[0])).figure.axes[1]).query("series != 'winner'")
    assert list(drawn.x) == list(front.keep)
    assert [*drawn.y, *drawn.error] == pytest.approx([*100 * front["mean"], *100 * front.stderr])


def test_the_front_is_counted_beforehand_and_resumes():
    wanted = sized([10, 40, 160])
    listed = shiftsweep.dry_run(wanted, "run")
    assert listed.role.value_counts().to_dict() == {"search": 3, "reported": 2, "front": 4}
    store = Store(Path("other"))
    assert PendingTrials(plan_sweep(open_spec(wanted), Path("unused"), store), store).outstanding()[0] == 9
    stopped, first = score_here(wanted, score=larger_is_better, stop_after=6)
    assert (len(stopped.cells[0].trials), stopped.is_finished, sorted(stopped.front().n_seeds)) == (2, False, [0, 1, 2])
    run, rest = score_here(wanted, score=larger_is_better)
    assert (len(rest), run.is_finished) == (3, True)
    assert set(shiftsweep.dry_run(wanted, "run").trial_id) == {plan.trial_id for plan in first + rest}


def test_a_finalist_from_behind_the_front_stays_the_winner_and_repeats_share_the_seeds():
    def score(plan):
        val, *rest = larger_is_better(plan)
        return [0.99 if plan.config.mask["keep"] == 500 and plan.seed % 100_000 >= 20_000 else val, *rest]

    run, _ = score_here(sized([10, 160, 500], finalists=3, finalist_seeds=1, repeats=2), score=score)
    assert run.front()[["keep", "winner", "n_seeds"]].values.tolist() == [
        [10, False, 2],
        [160, False, 2],
        [500, True, 2],
    ]
    assert sorted(run.trials.query("role == 'reported'").keep) == [500, 500]


def test_a_folder_from_before_fronts_were_trained_again_is_finished_and_can_get_them():
    wanted = sized([10, 160])
    score_here(wanted, score=larger_is_better, stop_after=4)
    for path in Path("run/store").glob("plan*.json"):
        plan = json.loads(path.read_text())
        del plan["checksum"], plan["cells"][0]["study"]["front_points"]
        path.write_bytes(seal(plan))
    old = shiftsweep.load("run")
    assert (old.is_finished, len(old.front()), len(plot_pareto(old.cells, old.fronts("last")).figure.axes)) == (
        True,
        0,
        1,
    )
    assert [plan.config.mask["keep"] for plan in score_here(wanted, score=larger_is_better)[1]] == [10, 10]


def test_on_a_table_the_front_counts_columns_and_a_point_is_exported_without_the_winners_outlook():
    planted_table(150, 0).to_csv("sites.csv", index=False)
    data = {"name": "table", "files": ["sites.csv"], "target": "ill", "env": "site", "test_env": "west"}
    search = {"minimize_weights": True, "space": {"keep_columns": {"choice": [1, 4]}}}
    train = {"steps": 30, "eval_every": 30, "keep": 1.0, "lr": 0.03}
    run, _ = train_here(tiny(data=data, methods=["sparse_erm"], train=train, search=search, seeds=1), "run")
    front = run.front()
    assert (list(front.kept_columns), list(front.winner)) == ([1, 4], [False, True])
    name = front.trial_id[0][:8]
    assert name in command("report", "run", "--rule", "last").stdout.partition("The Pareto front on fresh seeds")[2]
    saved = shiftsweep.export(run, "model.safetensors", trial=name)
    assert "expected" not in saved
    assert saved["test"]["west"]["accuracy"] == pytest.approx(front["mean"][0])


@pytest.mark.parametrize(
    "search",
    [
        {"prune": "halving", "seeds": 1, "rungs": [0.5], "finalists": 2, "finalist_seeds": 1},
        {"prune": "median", "prune_after": 0.1},
        {"minimize_weights": True},
    ],
    ids=["halving", "median", "front"],
)
def test_under_inferred_groups_other_shifted_and_test_rows_change_no_decision(search):
    def decisions(folder, **shift):
        data = {"name": "colored_digits", "train_size": 300, "val_size": 100, "test_size": 20} | shift
        space = {"keep": {"log": [0.002, 0.9]}, "penalty_weight": {"log": [1, 1e3]}}
        given = {"trials": 4, "startup_trials": 3, "parallel": 1, "space": space}
        # Three constants, which the model of the colour falls behind.
        given["start_from"] = [{"keep": keep, "penalty_weight": 1} for keep in (0.002, 0.003, 0.004, 0.9)]
        train = {"steps": 10, "lr": 0.05, "eval_every": 3, "warmup_steps": 2}
        wanted = tiny(data=data | {"train_agreement": [1, 0.6]}, methods=["sparse_irm"], train=train, seeds=1)
        run, _ = train_here(wanted | {"groups": "inferred", "search": given | search}, folder)
        assert (run.rules[0], run.cells[0].done[0].curves.shortcuts > 0) == ("worst_group", True)
        found = run.proposals.drop(columns=["study_id", "proposal"])
        return found, sorted(zip(run.trials.role, run.trials.keep, run.trials.status, strict=True))

    ours, theirs = decisions("run"), decisions("other", shifted_agreement=1, test_agreement=0.5)
    pd.testing.assert_frame_equal(ours[0], theirs[0])
    assert ours[1] == theirs[1]
    assert ours[0].value.nunique() > 1
    assert ("pruned" in set(ours[0].status)) == ("prune" in search)


def test_a_search_by_inferred_groups_does_not_start_from_winners_that_shifted_rows_chose():
    for rule in ("worst_env", "train_domain"):
        score_here(spec(trials=1) | {"rule": rule}, rule)
    assert len(shiftsweep.dry_run(spec(start_from="train_domain") | {"groups": "inferred"}))
    assert len(shiftsweep.dry_run(spec(start_from="worst_env")))
    with pytest.raises(shiftsweep.InputError, match="start_from: worst_env chose its settings with shifted"):
        shiftsweep.dry_run(spec(start_from="worst_env") | {"groups": "inferred"})
