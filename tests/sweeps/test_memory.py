"""A model that does not fit is estimated, and refused, without being built."""

import psutil
import pytest
import torch
from harness import command, tiny, train_here, write_spec

from shiftsweep import InputError
from shiftsweep.sweeps.plan.resolving import memory

HUGE = {"name": "mlp", "width": 30_000, "depth": 2}


@pytest.fixture(autouse=True)
def _small_machine(monkeypatch):
    sizes = psutil.virtual_memory()._replace(total=8 * 10**9, available=6 * 10**9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: sizes)
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", ["memory.max"])
    reset = torch.nn.Linear.reset_parameters

    def reset_unless_huge(layer):
        assert layer.weight.is_meta or layer.weight.numel() < 10**7
        reset(layer)

    monkeypatch.setattr(torch.nn.Linear, "reset_parameters", reset_unless_huge)


def test_a_dry_run_gives_its_memory_and_a_run_refuses_it():
    spec = write_spec(tiny(model=HUGE, methods=["erm"], resources={"gpus": 0}))
    shortage = "the model of erm has 903,930,001 weights and needs about 43.4 GB, but this machine has"
    listed, refused = command("run", spec, "--dry-run"), command("run", spec)
    assert (listed.exit_code, f"{shortage} 6.0 GB free" in listed.stderr) == (0, True), listed.output
    assert (refused.exit_code, f"{shortage} 8.0 GB; choose a smaller one" in refused.stderr) == (2, True)


def test_a_ridge_search_refuses_it_too():
    spec = {"problem": "supervised", "data": tiny()["data"], "model": HUGE}
    result = command("run", write_spec(spec), "--dry-run")
    assert (result.exit_code, "needs about 43.4 GB" in result.stderr) == (2, True), result.output


def test_a_containers_limit_counts_but_only_for_trials_that_are_still_to_run(tmp_path):
    spec = tiny(methods={"wide": {"method": "erm", "width": 200}}, seeds=1)
    train_here(spec, "run")
    (tmp_path / "memory.max").write_text("1000000")
    assert len(train_here(spec | {"methods": spec["methods"] | {"erm": {}}}, "run")[1]) == 1
    with pytest.raises(InputError, match="the model of wide has"):
        train_here(spec | {"seeds": 2}, "run")
