"""Real drivers on real Ray, with real signals."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from harness import (
    SEARCH,
    cli,
    command,
    is_alive,
    result_files,
    sorted_rows,
    start_cli,
    tiny,
    train_here,
    wait_cli,
    wait_until,
    write_spec,
)

import shiftsweep

FAULTY = {"name": "plugins:Faulty", "width": 8}
EVERY_STEP = {"every_seconds": 0}
# Each worker costs seconds to start.
ONE_WORKER = ("--set", "resources.max_concurrent=1")


def checkpointed_steps(folder):
    """The newest checkpoint of each trial that has no result yet."""
    done, steps = result_files(folder), {}
    for path in Path(folder).glob("store/checkpoints/*/*.ckpt"):
        if path.parent.name not in done:
            steps[path.parent.name] = max(steps.get(path.parent.name, 0), int(path.name.split("-")[0]))
    return steps


def kill_at_each(spec, conditions, step_seconds="0.03"):
    """SIGKILL a driver when each condition holds. No result may be written twice. Returns the results so far."""
    seen = {}
    for condition in conditions:
        driver = start_cli("run", spec, "--out", "run", PLUGIN_STEP_SECONDS=step_seconds)
        wait_until(condition, driver)
        children = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
        assert wait_cli(driver).returncode == -signal.SIGKILL
        deadline = time.monotonic() + 120
        while any(map(is_alive, children)):
            assert time.monotonic() < deadline, "Ray outlived its driver"
            time.sleep(0.1)
        assert seen.items() <= result_files("run").items()
        seen = result_files("run")
    return seen


def assert_same_metrics(folder, spec):
    metrics = pd.read_parquet(f"{folder}/metrics.parquet")
    assert not metrics.duplicated(["trial_id", "step", "split", "env", "metric"]).any()
    whole, _ = train_here(spec, "whole")
    pd.testing.assert_frame_equal(sorted_rows(metrics), sorted_rows(whole.metrics), check_exact=True)
    return whole


@pytest.mark.usefixtures("undrawn_figures")
def test_a_grid_killed_at_several_points_equals_an_unbroken_one():
    spec = tiny(model=FAULTY, seeds=5, checkpoints=EVERY_STEP)
    seen = kill_at_each(
        write_spec(spec),
        [
            Path("run/provenance.json").exists,
            lambda: len(result_files("run")) >= 2 and any(3 < s < 8 for s in checkpointed_steps("run").values()),
        ],
        # Slow enough that a worker cannot finish its trial in the moment by which it outlives the driver.
        step_seconds="0.2",
    )
    interrupted = checkpointed_steps("run")
    finished = command("run", "sweep.yaml", "--out", "run", "--no-ray")
    assert finished.exit_code == 0, finished.stderr
    assert seen.items() <= result_files("run").items()
    assert_same_metrics("run", spec)
    trials = pd.read_parquet("run/trials.parquet").set_index("trial_id")
    assert len(trials) == 10
    assert interrupted
    assert trials.resumed_from[list(interrupted)].to_dict() == interrupted


@pytest.mark.usefixtures("undrawn_figures")
@pytest.mark.long
def test_a_killed_search_ends_with_exactly_the_trials_asked_for():
    spec = tiny(model=FAULTY, methods=["sparse_irm"], search=SEARCH, checkpoints=EVERY_STEP)
    seen = kill_at_each(write_spec(spec), [lambda: len(result_files("run")) >= 6])
    finished = command("run", "sweep.yaml", "--out", "run", "--no-ray")
    assert finished.exit_code == 0, finished.stderr
    assert seen.items() <= result_files("run").items()
    whole = assert_same_metrics("run", spec)
    pd.testing.assert_frame_equal(pd.read_parquet("run/proposals.parquet"), whole.proposals)
    trials = pd.read_parquet("run/trials.parquet")
    assert trials.groupby("role").size().to_dict() == {"reported": 2, "search": 10}
    kept = {path.parent.name for path in Path("run").glob("store/checkpoints/*/24-*.ckpt")}
    assert kept >= set(trials.query("role == 'reported'").trial_id)


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.long)])
def test_a_signal_saves_running_trials_and_a_second_driver_is_refused(number):
    under_way = Path("under-way").absolute()
    spec = tiny(model=FAULTY, methods={"erm": {}, "sparse_irm": {"steps": 5000, "once": str(under_way)}}, seeds=1)
    spec["checkpoints"] = {"every_seconds": 1e6}
    train_here(spec | {"methods": ["erm"]}, "run")
    driver = start_cli("run", write_spec(spec), "--out", "run", PLUGIN_STEP_SECONDS="0.1")
    wait_until(under_way.exists, driver)
    with pytest.raises(shiftsweep.InputError, match="another sweep is running"):
        shiftsweep.run(spec, "run")
    assert "Trials: 1 done; the sweep is not finished" in shiftsweep.report("run")
    # A terminal sends Ctrl-C to the whole process group.
    (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)
    stopped = wait_cli(driver)
    assert stopped.returncode == 128 + number
    assert stopped.stderr.splitlines()[-1] == "Stopped. The same command continues from here."
    assert "Traceback" not in stopped.stderr
    assert len(checkpointed_steps("run")) == 1
    assert len(pd.read_parquet("run/trials.parquet")) == 1


@pytest.mark.usefixtures("undrawn_figures")
def test_faults_in_trials_are_named_and_the_rest_goes_on():
    methods = {
        "fine": {"method": "erm"},
        "nan": {"method": "erm", "fault": "nan"},
        "raises": {"method": "erm", "fault": "raise", "once": str(Path("raised").absolute())},
        "dies once": {"method": "erm", "fault": "die", "once": str(Path("died").absolute())},
    }
    spec = write_spec(tiny(model=FAULTY, methods=methods, seeds=1, checkpoints=EVERY_STEP))
    first = cli("run", spec, "--out", "run", *ONE_WORKER)
    assert first.returncode == 1
    assert "1 failed, raises: RuntimeError: the <b>flux</b> capacitor broke\n" in first.stderr
    assert "Traceback (" not in first.stderr + first.stdout
    assert "raylet" not in first.stderr + first.stdout
    trials = pd.read_parquet("run/trials.parquet").set_index("method")
    assert trials.status.to_dict() == {"fine": "done", "nan": "diverged", "raises": "failed", "dies once": "done"}
    assert "plugins.py" in trials.traceback["raises"]
    assert trials.resumed_from["dies once"] == 11
    assert "<b>flux" not in Path("run/report.html").read_text()

    second = command("run", spec, "--out", "run", "--no-ray")
    assert (second.exit_code, "1 trial to run" in second.stderr) == (0, True)
    means = pd.read_parquet("run/summary.parquet").groupby("method")["mean"].agg(list)
    assert means["fine"] == means["dies once"] == means["raises"]


@pytest.mark.usefixtures("shared_ray", "undrawn_figures")
def test_a_trial_that_always_kills_its_worker_fails(monkeypatch):
    monkeypatch.setattr("shiftsweep.sweeps.schedule.retries.WORKER_RETRIES", 1)
    result = command("run", write_spec(tiny(model=FAULTY | {"fault": "die"}, methods=["erm"], seeds=1)), "--out", "run")
    assert result.exit_code == 1
    assert "its worker died 2 times" in result.stderr


@pytest.mark.usefixtures("undrawn_figures")
@pytest.mark.long
def test_a_full_disk_gives_a_clear_message_and_loses_nothing():
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("needs a mount namespace for a small disk")
    Path("disk").mkdir()
    spec = tiny(seeds=8)
    script = 'mount -t tmpfs -o size=200k none disk && "$@"; status=$?; cp -r disk/run .; exit $status'
    full = cli("run", write_spec(spec), "--out", "disk/run", prefix=["unshare", "-rm", "sh", "-c", script, "-"])
    assert full.returncode == 1
    assert "the disk is full\nFinished trials are safe." in full.stderr
    assert "Traceback" not in full.stderr
    saved = result_files("run")
    assert 0 < full.stderr.count(": done in") <= len(saved) < 16
    run, trained = train_here(spec, "run", outputs=True)
    assert (len(trained), set(run.trials.status)) == (16 - len(saved), {"done"})
    assert_same_metrics("run", spec)
