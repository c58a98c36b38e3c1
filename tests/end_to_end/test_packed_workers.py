"""Workers that take several trials, on real Ray. tests/sweeps/test_packing.py has the cases that need none."""

from pathlib import Path

import pandas as pd
import pytest
import ray
from harness import command, sorted_rows, tiny, train_here, write_spec

import shiftsweep


def as_if_for_memory(get):
    """Ray's memory monitor sends the same SIGKILL, and differs only in the error that the driver gets."""

    def replaced(*arguments, **options):
        try:
            return get(*arguments, **options)
        except ray.exceptions.ActorDiedError:
            raise ray.exceptions.OutOfMemoryError("1 worker was killed due to the node running low on memory") from None

    return replaced


@pytest.mark.usefixtures("shared_ray", "undrawn_figures")
@pytest.mark.long
def test_a_trial_that_is_killed_for_memory_spares_its_neighbours(monkeypatch):
    monkeypatch.setattr(ray, "get", as_if_for_memory(ray.get))
    monkeypatch.setattr("shiftsweep.sweeps.schedule.retries.WORKER_RETRIES", 0)
    model = {"name": "plugins:Faulty", "step_seconds": 0.02}
    methods = {"dies": {"method": "erm", "fault": "die", "fault_step": 50}, "irm": {}, "sparse_irm": {}}
    spec = tiny(model=model, methods=methods, seeds=1, resources={"cpus": 2, "trials_per_worker": 3})
    spec["train"] |= {"steps": 100, "eval_every": 20}
    result = command("run", write_spec(spec), "--out", "run")
    assert (result.exit_code, "the worker of irm, seed 0 died" in result.stderr) == (1, True), result.stderr
    run = shiftsweep.load("run")
    assert dict(run.trials.set_index("method").status) == {"dies": "failed", "irm": "done", "sparse_irm": "done"}
    assert "out of memory" in run.trials.set_index("method").error["dies"]
    alone, _ = train_here(spec | {"methods": ["irm", "sparse_irm"]}, "alone")
    spared = run.metrics[run.metrics.trial_id.isin(alone.trials.trial_id)]
    pd.testing.assert_frame_equal(sorted_rows(spared), sorted_rows(alone.metrics), rtol=1e-4)
    assert Path("run/report.html").exists()
