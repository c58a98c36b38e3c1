"""What can be seen of a sweep from the terminal and from Python."""

import shutil
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from harness import TESTS, command, ride_here, sorted_rows, start_cli, tiny, train_here

import shiftsweep
from shiftsweep.results.report.status import find_standing
from shiftsweep.results.store.following import FollowedStore
from shiftsweep.results.store.places import files_under
from shiftsweep.results.store.records import Heartbeat
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.executors import execution
from shiftsweep.sweeps.schedule.listeners.heartbeat import beating
from shiftsweep.sweeps.schedule.listeners.listener import Listener, Throttle
from shiftsweep.sweeps.worker import stored_trial

FAULTY = """
from dataclasses import dataclass


@dataclass(frozen=True)
class Faulty:
    def loss(self, step):
        divisor = 11 - step.number
        return step.risks.mean() + 0 / divisor
"""


def contents(folder):
    return {name: path.read_bytes() for name, path in files_under(Path(folder)).items()}


def test_a_running_trials_rows_are_the_start_of_its_final_ones(monkeypatch):
    monkeypatch.setattr(stored_trial, "Throttle", lambda: Throttle(0, share=1e9, first_after=0))
    # The heartbeat would clear the rows at the end, even if the trial did not.
    monkeypatch.setattr(execution, "beating", lambda *given: nullcontext(Listener()))
    seen, write_running = [], Store.write_running
    monkeypatch.setattr(
        Store, "write_running", lambda *given: write_running(*given) or seen.append(shiftsweep.load("run"))
    )
    # In a pack, a trial writes its rows after each turn. The first is one step, and the others end at an evaluation.
    for limit in ("_TURN_SECONDS", "_QUEUED_SECONDS"):
        monkeypatch.setattr(f"shiftsweep.sweeps.worker.pack.{limit}", 600)
    final, _ = train_here(tiny(methods=["irm"], seeds=1), "run", workers=2)
    early = seen[4]
    assert (len(early.trials), early.running[["status", "role"]].values.tolist()) == (0, [["running", "reported"]])
    assert {"accuracy", "risk", "penalty"} <= set(early.metrics.metric)
    assert (len(final.running), list(Path("run/store/running").iterdir())) == (0, [])
    assert len(early.metrics) == len(early.metrics.merge(final.metrics)) < len(final.metrics)


def test_status_hides_test_scores_until_the_end_and_knows_a_dead_driver():
    train_here(tiny(), "run", stop_after=1)
    Path("run/store/heartbeat.json").unlink()
    with beating(Store(Path("run")), 3, 1):
        while not Path("run/store/heartbeat.json").exists():
            time.sleep(0.01)
        text = command("status", "./run").stdout
    assert "running, estimating the time left\n  Trials: 1 done, 3 waiting" in text
    assert ("validation accuracy" in " ".join(text.split()), "worst-environment" in text) == (True, False)
    assert "worst-environment test" in command("status", "./run", "--test").stdout
    Store(Path("run")).write_heartbeat(Heartbeat(time.time() - 60, 3, 1, 0.5, 9))
    assert "not finished, and not running" in command("status", "./run").stdout
    trial = shiftsweep.load("run").trials.trial_id[0]
    assert ["reversed" in command("show", "run", trial, *flag).stdout for flag in ([], ["--test"])] == [False, True]
    train_here(tiny(), "run")
    assert "finished\n  Trials: 4 done\n" in (text := command("status", "./run").stdout)
    assert "worst-environment test" in text


def test_the_counts_add_up_to_the_total_however_old_the_heartbeat_is(monkeypatch):
    class Heart(Listener):
        """Of a sweep whose every heartbeat is read at every later moment."""

        def sweep_advanced(self, state):
            beats.append(Heartbeat(0, state.trials_left, 0, 0, None, running_ids=state.running, ended=state.ended))
            run = shiftsweep.load("run")
            seen.extend(find_standing(run, replace(beat, time=time.time())).counts for beat in beats)

    train_here(tiny(methods=["irm"], seeds=1), "run")
    run, _ = train_here(tiny(), "run", stop_after=1)
    Store(run.folder).write_record(replace(run.current_records()[0], status="failed"))
    beats, seen = [], []
    monkeypatch.setattr(execution, "beating", lambda *given: nullcontext(Heart()))
    train_here(tiny(), "run")
    assert {sum(counts.values()) for counts in seen} == {4}
    assert {"done": 0, "running": 1, "waiting": 2, "failed": 1} in seen


def test_a_followed_store_equals_a_fresh_read_after_each_change():
    store = FollowedStore(Path("run"))
    search = {"trials": 3, "prune": False, "space": {"lr": {"log": [1e-3, 1e-2]}}}
    for number in range(3):
        run, _ = train_here(tiny(methods=["erm"], seeds=1, search=search), "run", stop_after=1)
        if number == 1:
            (record, *_) = run.contents.records.values()
            Store(Path("run")).write_record(replace(record, status="failed"))
            Store(Path("run")).add_provenance({})
        followed, fresh = store.read(), Store(Path("run")).read()
        assert followed.proposals == fresh.proposals
        assert {k: r.status for k, r in followed.records.items()} == {k: r.status for k, r in fresh.records.items()}
    assert all(record is followed.records[name] for name, record in store.read().records.items())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ui", "nowhere"], "nowhere: no such folder"),
        (["ui", "."], ".: holds no run"),
        (["status", "runs/nowhere"], "runs/nowhere: no such folder"),
        (["show", TESTS / "fixtures/format-1/training", "zz"], "no trial's id begins with 'zz'"),
        (["debug", TESTS / "fixtures/format-1/training", ""], "no trial's id begins with ''"),
    ],
)
def test_a_wrong_name_gets_one_line(arguments, cause):
    result = command(*arguments)
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
    assert cause in result.stderr


def test_debug_repeats_a_trial_exactly_and_writes_nothing():
    run, _ = train_here(tiny(methods=["sparse_irm"], seeds=1), "run")
    before, rows = contents("run"), run.metrics.set_index(["step", "split", "env", "metric"]).value
    result = command("debug", "run", run.trials.trial_id[0][:5])
    assert f"step 23: penalty {rows[23, 'log', 'all', 'penalty']:.4g}," in result.stdout
    assert f"shifted_val shifted accuracy {rows[24, 'shifted_val', 'shifted', 'accuracy']:.4g}\n" in result.stdout
    assert (result.exit_code, contents("run")) == (0, before)
    rides = ride_here("ridge-surface", "rides", {"methods": ["ridge_rider"], "seeds": 1})
    assert command("debug", "rides", rides.trials.trial_id[0]).stdout.count("\nride ") == len(rides.ridges)


def test_debug_stops_where_a_trial_failed_and_then_runs_the_mended_code():
    Path("faulty.py").write_text(FAULTY)
    run, _ = train_here(tiny(methods={"mine": {"method": "faulty:Faulty"}}, seeds=1), "run")
    trial = run.trials.trial_id[0]
    assert "0 / divisor" in command("show", "run", trial).stdout
    process = start_cli("debug", "run", trial, "--pdb", stdin=-1)
    out, err = process.communicate("p 'seen', divisor, step.number\nq\n", timeout=300)
    assert (process.returncode, "('seen', 0, 11)" in out, "ZeroDivisionError" in err) == (1, True, True)
    Path("faulty.py").write_text(FAULTY.replace("11 -", "111 -"))
    result = command("debug", "run", trial)
    assert ("has changed since the sweep was planned" in result.stdout, result.exit_code) == (True, 0)


def test_export_takes_the_trial_that_is_named():
    run, _ = train_here(tiny(methods=["erm"], grid={"width": [4, 8]}), "run")
    for trial in run.trials.trial_id[:2]:
        assert shiftsweep.export(run, "model", trial=trial[:8])["trial_id"] == trial


@pytest.mark.usefixtures("undrawn_figures")
def test_the_log_and_the_timeline_survive_the_parquet_tables():
    run, _ = train_here(tiny(seeds=1), "run", outputs=True)
    shutil.rmtree("run/store")
    again = shiftsweep.load("run")
    pd.testing.assert_frame_equal(sorted_rows(again.metrics), sorted_rows(run.metrics))
    for trial in run.trials.trial_id:
        assert again.contents.records[trial].log.steps == run.contents.records[trial].log.steps
    assert again.trials.timeline.str.contains('[8, "penalty starts"]', regex=False).sum() == 1
