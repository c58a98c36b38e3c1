"""Limits, failures and reruns, with no Ray."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from harness import EASY, SEARCH, command, dispatcher_for, sorted_rows, tiny, train_here, write_spec

import shiftsweep
from shiftsweep.results.report.reporting import closing_report
from shiftsweep.results.store.store import Store
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.executors.driver import run_source
from shiftsweep.sweeps.schedule.diagnosis import Traces, WorkerFailure, diagnose
from shiftsweep.sweeps.schedule.listeners.listener import Listener

FAULTY = {"name": "plugins:Faulty", "width": 8}
OUTAGE = tiny(data=EASY, model=FAULTY | {"fault": "outage"}, methods=["sparse_irm"], search=SEARCH)


def statuses(folder):
    return shiftsweep.load(folder).trials.groupby(["method", "status"]).size().to_dict()


def run_through_outage():
    """It fails two trials, and the sweep goes on."""

    class Outage(Listener):
        ended = 0

        def trial_ended(self, record):
            self.ended += 1
            if self.ended == 2:
                Path("outage").touch()
            elif self.ended == 4:
                Path("outage").unlink()

    return run_source(open_spec(OUTAGE), "run", None, None, True, [Outage()], ray=False, report=False)


@pytest.mark.usefixtures("undrawn_figures")
@pytest.mark.parametrize("is_from_earlier_release", [False, True])
def test_a_search_that_is_rerun_after_failures_equals_an_undisturbed_one(is_from_earlier_release):
    whole = train_here(OUTAGE, "whole")[0]
    disturbed = run_through_outage()
    assert list(disturbed.proposals.keep) != list(whole.proposals.keep)
    assert "PROVISIONAL" in closing_report(disturbed)
    assert "PROVISIONAL" in shiftsweep.report("run", format="html")
    later_keys = ("checksum", "format_version", "is_provisional")
    for path in Path("run/store/studies").glob("*/*.json") if is_from_earlier_release else ():
        path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k not in later_keys}))
    Store(Path("run")).write_plan(replace(disturbed.contents.plan, began_in_format_1=is_from_earlier_release))
    assert "PROVISIONAL" in closing_report(train_here(OUTAGE, "run", stop_after=1)[0])
    mended = train_here(OUTAGE, "run")[0]
    pd.testing.assert_frame_equal(mended.proposals, whole.proposals)
    pd.testing.assert_frame_equal(mended.summary, whole.summary)
    assert "PROVISIONAL" not in closing_report(mended)


def test_failures_that_last_cost_a_rerun_nothing_but_their_own_trials():
    space = {"lr": {"log": [1e-3, 1]}, "fault": {"choice": ["none", "raise"]}}
    spec = tiny(model=FAULTY, methods=["erm"], seeds=1, search=SEARCH | {"space": space, "trials": 7})
    first = train_here(spec, "run")[0]
    second, trained = train_here(spec, "run")
    assert {plan.config.model.settings["fault"] for plan in trained} == {"raise"}
    pd.testing.assert_frame_equal(second.proposals, first.proposals)


def test_five_identical_failures_stop_that_method_alone(capsys):
    methods = {"broken": {"method": "erm", "fault": "raise"}, "erm": {}}
    spec = tiny(model=FAULTY, methods=methods, seeds=8)
    train_here(spec, "run", quiet=False)
    assert statuses("run") == {("broken", "failed"): 5, ("erm", "done"): 8}
    said = capsys.readouterr().err
    assert said.count("capacitor") == 1
    assert "broken has failed 5 times in a row in that way, so its other 3 trials are not started" in said
    train_here(spec, "run", stop_after=3)
    assert statuses("run")["broken", "failed"] == 8


def test_a_success_in_between_keeps_a_method_going_and_a_search_is_stopped_too():
    grid = {"fault": ["raise", "none"]}
    train_here(tiny(model=FAULTY, methods=["erm"], grid=grid, seeds=3, limits={"failures": 2}), "grid")
    assert statuses("grid") == {("erm", "failed"): 3, ("erm", "done"): 3}
    Path("outage").touch()
    train_here(OUTAGE | {"limits": {"failures": 3}}, "search")
    assert statuses("search") == {("sparse_irm", "failed"): 3}


def test_a_slow_trial_times_out_and_goes_on_under_a_higher_limit():
    spec = tiny(model=FAULTY | {"step_seconds": 0.01}, methods=["erm"], seeds=1)
    train_here(spec | {"limits": {"trial_seconds": 0.1}}, "run")
    stopped = shiftsweep.load("run")
    assert (stopped.ok, stopped.trials.status[0]) == (False, "timed_out")
    assert "1 of 1 seeds timed out" in stopped.table().note[0]
    train_here(spec, "run")
    run = shiftsweep.load("run")
    assert 0 < run.trials.resumed_from[0] < 24
    pd.testing.assert_frame_equal(sorted_rows(run.metrics), sorted_rows(train_here(spec, "whole")[0].metrics))


@pytest.mark.usefixtures("undrawn_figures")
@pytest.mark.parametrize(("key", "limit"), [("hours", 1), ("gpu_hours", 4)])
def test_the_budget_counts_across_restarts(key, limit):
    spec, stopped = tiny(limits={key: limit}), []
    for _ in range(2):
        dispatcher = dispatcher_for(spec)
        dispatcher.budget._counted_at -= 0.6 * 3600
        dispatcher.keep_watch(gpus=4)
        dispatcher.budget.save()
        stopped.append(dispatcher.start_next() is None)
    assert stopped == [False, True]
    result = command("run", write_spec(spec), "--out", "run")
    assert (result.exit_code, f"such as --set limits.{key}=" in result.stderr) == (3, True)
    train_here(spec | {"limits": {key: 2 * limit}}, "run")
    assert len(shiftsweep.load("run").trials) == 4


@pytest.mark.parametrize("given", ["hours=0", "failures=-1", "trial_seconds=.inf", "failures=1.5", "minutes=3"])
def test_a_bad_limit_is_named(given):
    result = command("run", "demo", "--set", f"limits.{given}")
    assert (result.exit_code, f"limits.{given.partition('=')[0]}" in result.stderr) == (2, True)


def test_lost_workers_count_only_while_the_trial_makes_no_progress():
    dispatcher, lost = dispatcher_for(tiny(methods=["erm"], seeds=1)), WorkerFailure("its node was lost")
    plan = dispatcher.start_next()
    for step in range(1, 7):
        dispatcher.store.write_checkpoint(plan.trial_id, step, 0, b"")
        assert dispatcher.lose(plan, lost)
    assert [dispatcher.lose(plan, lost) for _ in range(3)] == [True, True, False]
    assert shiftsweep.load("run").trials.error[0] == "its worker died 4 times: its node was lost"


def test_a_kill_is_blamed_on_memory_only_if_the_kernel_has_counted_one():
    message = "The worker died unexpectedly. (1) The process is killed by SIGKILL by OOM killer"
    assert diagnose(message, Traces(kernel_killed_for_memory=True), None).cause.startswith("out of memory")
    assert "memory" not in diagnose(message, Traces(), None).cause
