import re
from pathlib import Path

import pandas as pd
import pytest
import torch
from harness import EASY, SEARCH, sorted_rows, tiny, train_here

import shiftsweep
from shiftsweep.core import ColoredDigits, Trial
from shiftsweep.sweeps.worker.node_cache import cached_splits

UNSHARED = {"checkpoints.share_warmups": False}
LATE_BUDGET = {"steps": 24, "eval_every": 3, "warmup_steps": 6, "schedule": "authors_code", "ramp_start": 10}
SWEEPS = {
    "penalty weights": (tiny(methods=["sparse_irm"], grid={"penalty_weight": [1, 10, 100]}), [0, 8, 8]),
    "penalties": (tiny(methods=["erm", "irm", "rex", "oracle", "sparse_erm", "sparse_rex"]), [0, 0, 0, 8, 8, 8]),
    "late budgets": (
        tiny(train=LATE_BUDGET, methods=["sparse_irm"], grid={"keep": [0.2, 0.5], "penalty_weight": [1, 10]}),
        [0, 6, 10, 10],
    ),
    "warm-up lengths": (tiny(methods=["irm"], grid={"warmup_steps": [4, 9, 15]}), [0, 4, 9]),
    "other methods": (tiny(methods=["irm", "bayesian_irm", "group_dro", "fishr"]), [0, 0, 0, 8]),
    "fishr": (tiny(methods=["fishr"], grid={"penalty_weight": [1, 10]}), [0, 8]),
    "mrm": (tiny(methods={"irm": {}, "mrm": {"prune_steps": 4}, "mrm_rex": {"prune_steps": 4}}), [0, 0, 8]),
    "mrm budgets": (tiny(methods={"mrm": {"prune_steps": 4}}, grid={"prune_keep": [0.2, 0.5]}), [0, 14]),
    "early budgets": (tiny(methods=["sparse_irm"], grid={"keep": [0.2, 0.5]}), [0, 0]),
    "balances": (
        tiny(methods=["irm"], grid={"risk_balance": [1, 2], "penalty_optimizer": ["adam", "sgd"]}),
        [0, 0, 8, 8],
    ),
    "learning rates": (tiny(methods=["irm"], grid={"lr": [0.01, 0.02]}), [0, 0]),
    "averaged": (
        tiny(
            methods={name: {"weight_averaging": 0.8, "penalty_optimizer": "adam"} for name in ("irm", "irm_rex")},
            grid={"input_dropout": [0.2], "penalty_batch_size": [8, 16]},
        ),
        [0, 8, 8, 8],
    ),
    "dropout and minibatches": (
        tiny(model="plugins:TiedConvNet", methods=["irm"], grid={"batch_size": [16], "reset_optimizer": [True, False]}),
        [0, 8],
    ),
}


@pytest.fixture
def steps_taken(monkeypatch):
    taken, step = [], Trial.step
    monkeypatch.setattr(Trial, "step", lambda trial: taken.append(trial.steps_done) or step(trial))
    return taken


def assert_same(shared, unshared):
    pd.testing.assert_frame_equal(sorted_rows(shared.metrics), sorted_rows(unshared.metrics), check_exact=True)
    assert not unshared.trials.forked_at.any()


@pytest.mark.parametrize("name", SWEEPS)
def test_shared_steps_are_taken_once_and_change_nothing(name, steps_taken):
    spec, forks = SWEEPS[name]
    shared, _ = train_here(spec, "shared", workers=3)
    assert sorted(shared.trials.forked_at) == sorted(2 * forks)
    assert len(steps_taken) == 2 * (24 * len(forks) - sum(forks))
    assert Path("shared/store/warm-ups").exists() == any(forks)
    assert_same(shared, train_here(spec, "unshared", UNSHARED)[0])


@pytest.mark.parametrize("rule", ["worst_env", "leave_one_out"])
def test_a_search_shares_its_warm_up(rule):
    search = SEARCH | {"trials": 8, "space": {"penalty_weight": {"log": [0.1, 1e4]}}}
    spec = tiny(data=EASY, methods=["sparse_irm"], search=search, seeds=1, rule=rule)
    shared, unshared = train_here(spec, "shared", workers=2)[0], train_here(spec, "unshared", UNSHARED)[0]
    assert (shared.trials.query("role == 'search'").forked_at == 8).mean() == 7 / 8
    pd.testing.assert_frame_equal(shared.proposals, unshared.proposals)
    assert_same(shared, unshared)


def test_a_search_over_what_acts_early_stores_no_warm_up():
    train_here(tiny(methods=["sparse_irm"], search=SEARCH | {"trials": 4}), "run")
    assert not Path("run/store/warm-ups").exists()


@pytest.mark.parametrize("damage", [None, "cut", "deleted"])
def test_a_later_run_forks_from_the_stored_warm_up(damage):
    spec = tiny(methods=["irm"], grid={"penalty_weight": [1, 10]}, seeds=1)
    train_here(spec, "run")
    (path,) = Path("run/store/warm-ups").iterdir()
    {None: path.touch, "cut": lambda: path.write_bytes(path.read_bytes()[:-5]), "deleted": path.unlink}[damage]()
    spec["grid"]["penalty_weight"] += [100, 1000]
    run, _ = train_here(spec, "run", workers=2)
    assert sorted(run.trials.query("penalty_weight > 10").forked_at) == [0 if damage else 8, 8]
    assert_same(run, train_here(spec, "unshared", UNSHARED)[0])


@pytest.mark.parametrize(("once", "statuses"), [("flag", ["done", "done", "failed"]), (None, ["failed"] * 3)])
def test_a_trial_that_fails_in_the_warm_up_hands_it_on(once, statuses):
    model = {"name": "plugins:Faulty", "fault": "raise", "fault_step": 4, "once": once}
    run, _ = train_here(tiny(model=model, methods=["erm", "irm", "rex"], seeds=1), "run", workers=3)
    assert sorted(run.trials.status) == statuses


def test_the_estimate_covers_only_what_is_missing():
    spec = tiny(methods=["erm"], seeds=20)
    train_here(spec, "run", stop_after=1)
    found = shiftsweep.dry_run(spec, "run", estimate=True).attrs["estimate"]
    assert 0 < found.seconds == pytest.approx(found.worker_seconds / found.workers)
    assert found.peak_bytes > 120 * 128 * 4
    assert "estimate" not in shiftsweep.dry_run(spec, "run", overrides={"seeds": 1}, estimate=True).attrs


def test_a_model_that_fails_a_timed_step_gives_a_warning():
    listing = shiftsweep.dry_run(
        tiny(model={"name": "plugins:Faulty", "fault": "raise", "fault_step": 1}), estimate=True
    )
    (warning,) = listing.attrs["warnings"]
    cause = r"RuntimeError: the <b>flux</b> capacitor broke \(.*plugins.py, line \d+\)"
    assert re.fullmatch(rf"no estimate of the time, as a timed step of \w+ failed: {cause}", warning)


def test_data_is_built_once_for_a_machine_and_a_few_sets_are_kept():
    built = []

    def build():
        built.append(ColoredDigits(train_size=20, val_size=4, test_size=4).build(len(built)))
        return built[-1]

    first = cached_splits(Path("cache"), "a", build)
    first.train["env0"].inputs.zero_()  # One worker's slip must not reach the others.
    second = cached_splits(Path("cache"), "a", build)
    assert len(built) == 1
    assert torch.equal(second.train["env0"].inputs, built[0].train["env0"].inputs)
    assert second.test["reversed"].flipped is second.test["aligned"].inputs
    for name in "bcdefg":
        cached_splits(Path("cache"), name, build)
    assert len(list(Path("cache").glob("*.pt"))) == 4
    Path("file").touch()
    assert cached_splits(Path("file/cache"), "a", build) is built[-1]
