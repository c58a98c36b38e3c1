"""What gets run again, and what does not. tests/end_to_end does the same with real kills on Ray."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from harness import SEARCH, result_files, tiny, train_here, write_spec

import shiftsweep
from shiftsweep import InputError
from shiftsweep.results.store.store import Store
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.plan.planning import plan_sweep
from shiftsweep.sweeps.schedule.pending_trials import PendingTrials
from shiftsweep.sweeps.worker.assignment import Assignment
from shiftsweep.sweeps.worker.stored_trial import StoredTrial


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("seeds=3", {("erm", 8, 2), ("sparse_irm", 8, 2)}),
        ("grid.width=[8, 4]", {(method, 4, seed) for method in ("erm", "sparse_irm") for seed in (0, 1)}),
        ("methods=[erm, oracle, sparse_irm]", {("oracle", 8, 0), ("oracle", 8, 1)}),
        ("train.keep=0.3", {("sparse_irm", 8, 0), ("sparse_irm", 8, 1)}),
        ("grid.keep=[0.5, 0.3]", {("sparse_irm", 8, 0), ("sparse_irm", 8, 1)}),
        ("train.l2=1e-3", set()),
        ("rule=last", set()),
        ("resources.cpus=2", set()),
    ],
)
def test_a_changed_spec_trains_only_what_is_new(override, expected):
    train_here(tiny(), "run")
    run, trained = train_here(tiny(), "run", [override])
    assert sorted((p.label, p.config.model.settings["width"], p.seed) for p in trained) == sorted(expected)
    pd.testing.assert_frame_equal(run.summary, train_here(tiny(), "fresh", [override])[0].summary)


def test_trials_of_earlier_settings_stay_stored_but_unreported():
    train_here(tiny(), "run")
    run, _ = train_here(tiny(), "run", ["train.keep=0.3"])
    assert list(run.trials.query("role == 'unused'").keep) == [0.5, 0.5]
    assert "2 more from earlier settings" in shiftsweep.report(run)
    assert train_here(tiny(), "run")[1] == []


@pytest.mark.parametrize("spec", [tiny(), tiny(search=SEARCH)], ids=["grid", "search"])
def test_a_finished_sweep_trains_nothing_and_does_not_import_ray(spec):
    train_here(spec, "run")
    before = result_files("run")
    code = "import sys, shiftsweep; shiftsweep.run(sys.argv[1], 'run'); print('ray' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, write_spec(spec)], text=True) == "False\n"
    assert result_files("run") == before
    assert set(shiftsweep.dry_run("run").status) <= {"done", "pruned"}


def test_a_damaged_result_is_reported_and_trained_again():
    whole, _ = train_here(tiny(), "run")
    path = next(Path("run/store/results").iterdir())
    path.write_bytes(path.read_bytes()[:100])
    assert path.name in shiftsweep.load("run").contents.warnings[0]
    run, trained = train_here(tiny(), "run")
    assert [plan.trial_id for plan in trained] == [path.stem]
    pd.testing.assert_frame_equal(run.metrics, whole.metrics)


@pytest.mark.parametrize(("damaged", "resumed_from"), [(0, 10), (1, 9), (2, 0)])
def test_a_truncated_checkpoint_falls_back_to_the_one_before(damaged, resumed_from):
    spec = tiny(methods=["sparse_irm"], seeds=1)
    store = Store(Path("run"))
    sweep = plan_sweep(open_spec(spec), Path("unused"))
    store.write_plan(sweep.plan)
    plan = PendingTrials(sweep, store).take()
    assignment = Assignment(plan, store.run_folder, sweep.workplace, 0, True)
    first = StoredTrial(assignment, "cpu")
    first.work(0)
    for _ in range(10):
        first._trial.step()
        first.checkpoint()
        first.work(0)
    checkpoints = [saved.path for saved in store.checkpoints(plan.trial_id)]
    assert len(checkpoints) == 2
    for path in checkpoints[:damaged]:
        path.write_bytes(path.read_bytes()[:500])
    second = StoredTrial(assignment, "cpu")
    second.work(1e9)
    record = store.read_record(plan.trial_id)
    assert record.resumed_from == resumed_from
    assert [f"goes on from step {resumed_from}" in warning for warning in second.warnings] == [True] * damaged
    whole, _ = train_here(spec, "whole")
    assert record.curves.as_json() == whole.contents.records[plan.trial_id].curves.as_json()
    assert [saved.step for saved in store.checkpoints(plan.trial_id)] == [24]


def test_a_diverged_seed_is_left_out_of_the_mean_and_said_to_be():
    run, _ = train_here(tiny(methods=["erm"], model={"name": "plugins:Faulty", "fault": "nan", "once": "flag"}), "run")
    assert sorted(run.trials.status) == ["diverged", "done"]
    assert set(run.summary.n_seeds) == {1}
    assert "1 of 2 seeds diverged" in run.table().note[0]
    assert run.ok


def test_a_folder_of_ones_own_is_not_overwritten():
    name = write_spec(tiny(), "spec.yaml")
    before = Path(name).read_text()
    with pytest.raises(InputError, match=r"spec\.yaml would be overwritten"):
        shiftsweep.run(name, ".")
    with pytest.raises(InputError, match="cannot be a run folder"):
        shiftsweep.run(name, name)
    assert Path(name).read_text() == before
