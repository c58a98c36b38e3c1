"""Ridge searches as sweeps, with and without Ray."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import problems
import pytest
import torch
from harness import TESTS, command, start_cli, wait_cli, wait_until, write_spec

import shiftsweep
from shiftsweep.core.ridge import ridge_search

SETTINGS = {"rides": 30, "step_size": 0.25, "finish_steps": 60, "finish_lr": 0.1}
WELLS = {"problem": "problems:Wells", "ridge": SETTINGS, "methods": ["ridge_rider"], "seeds": 1}


def ride_files(folder):
    return set(Path(folder).glob("ridges/*/*.safetensors"))


def assert_same_as_the_plain_search(folder):
    run, alone = shiftsweep.load(folder), ridge_search(problems.Wells(), **SETTINGS)
    table = pd.read_parquet(f"{folder}/ridges.parquet")
    assert list(table.fingerprint) == [ride.fingerprint for ride in alone.rides]
    assert list(table[table.is_new].fingerprint) == [ride.fingerprint for ride in alone.solutions]
    assert all(np.array_equal(run.solution(ride.fingerprint), ride.solution.numpy()) for ride in alone.rides)


@pytest.mark.usefixtures("undrawn_figures")
def test_a_killed_search_goes_on_to_the_same_solutions():
    driver = start_cli("run", write_spec(WELLS), "--out", "run", "--no-ray", PLUGIN_STEP_SECONDS="0.4")
    wait_until(lambda: len(ride_files("run")) >= 8, driver)
    driver.kill()
    wait_cli(driver)
    kept = ride_files("run")
    damaged = max(kept, key=lambda path: path.stat().st_mtime)
    damaged.write_bytes(damaged.read_bytes()[:-10])
    finished = command("run", "sweep.yaml", "--out", "run", "--no-ray")
    assert finished.exit_code == 0, finished.stderr
    assert "cut short or damaged" in finished.stderr
    assert finished.stdout.count("Rule ") == 1
    assert kept - ride_files("run") == {damaged}
    assert 6 <= pd.read_parquet("run/trials.parquet").resumed_from[0] < 30
    assert_same_as_the_plain_search("run")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"problem": "levr_game"}, "did you mean 'lever_game'"),
        ({"problem": {"name": "problems:Wells", "axes": 6000}, "ridge": {"hessian": "exact"}}, "ridge.hessian: 6,000"),
        ({"methods": ["irm"]}, "unknown method"),
        ({"train": {"steps": 3}}, "belongs to a spec without a `problem`"),
        ({"ridge": {"order": "sideways"}}, "ridge.order"),
    ],
)
def test_a_bad_ridge_spec_is_refused(change, message):
    with pytest.raises(shiftsweep.InputError, match=message):
        shiftsweep.dry_run(WELLS | change)


def test_a_dry_run_gives_an_upper_bound():
    assert str(shiftsweep.dry_run(WELLS, estimate=True).attrs["estimate"]).startswith("Estimate: up to")


def run(spec, ray=True, **overrides):
    return shiftsweep.run(spec, "run", overrides=overrides, ray=ray, quiet=True)


@pytest.mark.usefixtures("undrawn_figures")
@pytest.mark.long
def test_sharing_a_gpu_changes_nothing(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS), prepend=os.pathsep)
    with shiftsweep.local_ray(num_cpus=2, num_gpus=1):  # The GPU need not exist for Ray to share it out.
        run(WELLS, resources={"gpus": 0.5})
    assert_same_as_the_plain_search("run")


@pytest.mark.long
@pytest.mark.usefixtures("undrawn_figures")
def test_each_worker_keeps_one_of_several_gpus_and_gives_it_back(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS), prepend=os.pathsep)
    monkeypatch.setenv("PLUGIN_GPU_LOG", str(Path("gpus").absolute()))
    monkeypatch.setenv("PLUGIN_STEP_SECONDS", "0.2")
    dying = {"method": "ridge_rider", "fault": "die", "once": str(Path("died").absolute())}
    with shiftsweep.local_ray(num_cpus=2, num_gpus=2):
        import ray

        run(WELLS | {"methods": {"dies once": dying}})
        ray.get([ray.remote(num_gpus=2)(lambda: None).remote()], timeout=60)
    uses = {
        tuple(line.split()) for line in Path("gpus").read_text().splitlines() if line.split()[0] != str(os.getpid())
    }
    assert ({gpu for _, gpu in uses}, len(uses), Path("died").exists()) == ({"0", "1"}, len(dict(uses)), True)
    monkeypatch.delenv("PLUGIN_STEP_SECONDS")
    assert_same_as_the_plain_search("run")


@pytest.mark.usefixtures("shared_ray", "undrawn_figures")
class TestOnOneRay:
    @pytest.mark.parametrize("resources", [{"max_concurrent": 1}, {"gpus": 0}])
    def test_the_workers_change_nothing(self, resources):
        run(WELLS, resources=resources)
        assert_same_as_the_plain_search("run")

    def test_a_dead_worker_is_retried_and_an_error_is_named(self):
        methods = {
            "dies once": {"method": "ridge_rider", "fault": "die", "once": str(Path("died").absolute())},
            "raises": {"method": "ridge_rider", "fault": "raise"},
        }
        trials = run(WELLS | {"methods": methods}).trials.set_index("method")
        assert trials.status.to_dict() == {"dies once": "done", "raises": "failed"}
        assert trials.error["raises"] == "RuntimeError: the left well is dry"
        assert Path("died").exists()

    def test_a_solution_loads_back_into_the_users_model(self):
        finished = run({"problem": problems.model_problem(), "methods": ["ridge_rider"], "seeds": 2})
        model, (inputs, targets) = problems.classifier(), problems.rows(2)
        ride = finished.ridges.query("seed == 1 and fingerprint == '1-'").iloc[0]
        finished.load_solution(model, "1-", seed=1)
        assert float((model(inputs).argmax(dim=1) == targets).double().mean()) == ride.test_accuracy > 0.8
        assert finished.ridges.query("chosen").validation.max() == finished.ridges.validation.max()
        with pytest.raises(shiftsweep.InputError, match="2 rides match"):
            finished.solution("1-")
        with pytest.raises(shiftsweep.InputError, match="51 parameters, but the model has 2"):
            finished.load_solution(torch.nn.Linear(1, 1), seed=0)


@pytest.mark.usefixtures("undrawn_figures")
def test_more_rides_reuse_the_first_ones_and_short_rides_share_tasks():
    run(WELLS, ray=False, **{"ridge.rides": 10})
    trials = run(WELLS, ray=False).trials
    assert list(trials.query("role == 'reported'").resumed_from) == [10]
    assert len(ride_files("run")) < 30


@pytest.mark.usefixtures("undrawn_figures")
def test_a_time_limit_ends_the_search_and_the_table_says_so():
    finished = run(WELLS, ray=False, **{"ridge.max_seconds": 1e-6})
    assert 1 <= len(finished.ridges) < 30
    assert "stopped by max_seconds" in finished.table().note[0]


@pytest.mark.usefixtures("undrawn_figures")
def test_ridge_settings_work_in_a_grid_and_a_search():
    search = {"trials": 3, "space": {"step_size": {"log": [0.05, 0.5]}}}
    finished = run(WELLS | {"grid": {"max_depth": [1, 2]}, "search": search, "rule": "most_solutions"}, ray=False)
    assert finished.proposals.groupby("max_depth").size().to_dict() == {1: 3, 2: 3}
    found = finished.summary.query("metric == 'distinct_solutions'").set_index("max_depth")["mean"]
    assert found[1] == 6 < found[2]
    assert len(shiftsweep.dry_run(next(Path("run/best").iterdir()))) == 1


def test_the_lever_game_is_scored_by_cross_play_from_the_tables_alone():
    spec = TESTS.parent / "benchmarks/specs/ridge-lever.yaml"
    finished = shiftsweep.run(spec, "run", overrides=["seeds=6", "ridge.rides=2"], ray=False, quiet=True)
    scores = finished.summary.query("metric == 'cross_play'").set_index("method")["mean"]
    assert scores["ridge_rider"] > 0.59 > scores["gradient_descent"]
    assert finished.finding().startswith(
        f"In cross-play, independent runs of ridge_rider earn {scores['ridge_rider']:.3f}, against "
        f"{scores['gradient_descent']:.3f} for gradient_descent. With fewer than 25 runs, luck can decide that."
    )
    shutil.rmtree("run/store")
    pd.testing.assert_frame_equal(shiftsweep.load("run").summary, finished.summary)
    assert any("Cross-play" in title for title in shiftsweep.load("run").figures())


def test_the_surface_report_has_every_figure():
    finished = shiftsweep.run("ridge-surface", "run", overrides=["seeds=1"], ray=False, quiet=True)
    assert finished.summary.query("metric == 'solutions_found'")["mean"].tolist() == [1.0, 0.5]
    assert Path("run/report.html").read_text().count("<figure") == len(finished.figures()) >= 6


def test_a_narrow_domain_and_a_clashing_metric_do_no_harm():
    finished = run(WELLS | {"problem": "problems:Fenced", "grid": {"axes": [2]}}, ray=False)
    assert finished.ok
    assert finished.ridges[["axes", "problem.axes"]].drop_duplicates().values.tolist() == [[2, 7]]


def test_a_workers_first_ride_imports_nothing_that_would_count_as_its_time():
    script = (
        "import sys, problems; from shiftsweep.core.ridge import ridge_search\n"
        "from shiftsweep.sweeps.executors.ride_worker import load_lazy_modules\n"
        "load_lazy_modules(); before = set(sys.modules); ridge_search(problems.Wells(), rides=4)\n"
        "print(sorted(name for name in set(sys.modules) - before if name.startswith(('torch', 'sympy'))))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=TESTS, text=True) == "[]\n"
