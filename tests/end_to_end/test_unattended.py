"""Sweeps that nobody watches, on real Ray. tests/sweeps/test_limits.py has the cases that need none."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from harness import command, is_alive, start_cli, tiny, wait_until, write_spec

import shiftsweep
from shiftsweep.sweeps.executors.on_ray import ray_session, tuning
from shiftsweep.sweeps.schedule import dispatch, retries

FAULTY = {"name": "plugins:Faulty", "width": 8}


def faulty(*faults, **changes):
    methods = {fault: {"method": "erm", "fault": fault} for fault in faults}
    return write_spec(tiny(model=FAULTY, methods=methods, seeds=1, resources={"max_concurrent": 1}) | changes)


@pytest.mark.usefixtures("shared_ray", "undrawn_figures")
def test_each_way_of_dying_is_named_with_its_place_and_its_output(monkeypatch):
    monkeypatch.setattr(retries, "WORKER_RETRIES", 0)
    result = command("run", faulty("quit", "exit", "crash", "cuda", "none"), "--out", "run")
    assert result.exit_code == 1
    trials = shiftsweep.load("run").trials.set_index("method")
    assert trials.error["quit"] == "it called sys.exit('no licence')"
    assert trials.error["exit"].startswith("it called os._exit(3), in end_badly at ")
    assert "crashed in native code (segmentation fault), in end_badly at " in trials.error["crash"]
    assert "CUDA error" in trials.error["cuda"]
    assert trials.status["none"] == "done"
    for fault in ("quit", "exit", "crash"):
        assert f"about to {fault}" in trials.traceback[fault]
        assert f"about to {fault}" in result.stderr
    assert "\x1b" not in result.stderr


@pytest.mark.usefixtures("shared_ray", "undrawn_figures")
def test_a_hung_trial_times_out():
    result = command("run", faulty("hang", limits={"trial_seconds": 4}), "--out", "run")
    trials = shiftsweep.load("run").trials
    assert (result.exit_code, trials.status[0]) == (1, "timed_out")
    assert trials.error[0].startswith("timed out after 4 s (limits.trial_seconds), in end_badly at ")


@pytest.mark.usefixtures("shared_ray", "undrawn_figures")
def test_a_hung_trial_is_named_with_its_stack_and_the_budget_still_ends_the_sweep(monkeypatch):
    monkeypatch.setattr(dispatch, "STALL_SECONDS", 2.0)
    monkeypatch.setattr(tuning, "STOP_SECONDS", 0.1)
    name_stalled = dispatch.Dispatcher._name_stalled

    def then_spend_an_hour(self):
        name_stalled(self)
        if Path("hanging").exists() and time.time() - Path("hanging").stat().st_mtime > 4:
            self.budget._counted_at -= 3600

    monkeypatch.setattr(dispatch.Dispatcher, "_name_stalled", then_spend_an_hour)
    result = command("run", faulty("hang", limits={"hours": 1}), "--out", "run")
    assert result.exit_code == 3
    assert "hang, seed 0 has made no progress for" in result.stderr
    assert "in end_badly\n" in result.stderr
    assert "--set limits.hours=2" in result.stderr
    assert "Stopped by limits.hours" in Path("run/report.html").read_text()


@pytest.mark.long
def test_a_sweep_outlives_its_terminal_and_its_pipes():
    driver = start_cli("run", faulty("none", seeds=3), "--out", "run")
    wait_until(Path("run/provenance.json").exists, driver)
    driver.stdout.close()
    driver.stderr.close()
    os.killpg(driver.pid, signal.SIGHUP)
    assert driver.wait(300) == 0
    assert list(shiftsweep.load("run", from_tables=True).trials.status) == ["done"] * 3


def test_no_worker_and_no_child_of_one_outlives_a_killed_driver():
    script = """
import ctypes, subprocess, ray, shiftsweep
from pathlib import Path

def hang():
    subprocess.Popen(["sleep", "3600"], start_new_session=True)
    Path("hanging").touch()
    ctypes.PyDLL(None).sleep(3600)

with shiftsweep.local_ray(1, 0):
    ray.get(ray.remote(hang).options(runtime_env={"env_vars": {"NEEDS": "a new worker"}}).remote())
"""
    driver = subprocess.Popen([sys.executable, "-c", script])
    wait_until(Path("hanging").exists, driver)
    children = psutil.Process(driver.pid).children(recursive=True)
    assert "sleep" in [child.name() for child in children]
    driver.kill()
    driver.wait()
    deadline = time.monotonic() + 20
    while (left := list(filter(is_alive, children))) and time.monotonic() < deadline:
        time.sleep(0.1)
    for child in left:
        child.kill()
    assert not left


@pytest.mark.usefixtures("undrawn_figures")
def test_a_failed_start_is_tried_again_and_rides_killed_for_memory_are_not_tried_for_ever(monkeypatch):
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.0001")
    monkeypatch.setattr(retries, "WORKER_RETRIES", 1)
    started, attempts = ray_session._started, []

    def fail_at_first(*arguments):
        attempts.append(arguments)
        if len(attempts) == 1:
            raise RuntimeError("The current node timed out during startup")
        return started(*arguments)

    monkeypatch.setattr(ray_session, "_started", fail_at_first)
    run = shiftsweep.run("ridge-surface", "run", overrides={"seeds": 1, "methods": ["ridge_rider"]}, quiet=True)
    assert len(attempts) == 2
    assert run.trials.error[0].startswith("its worker died 2 times: out of memory")
