"""Several trials in one worker, on the CPU and on CUDA. tests/end_to_end runs the same worker on Ray."""

import re
import signal
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from harness import EASY, SEARCH, sorted_rows, tiny, train_here
from reference import DEVICES

import shiftsweep
from shiftsweep.core import Trial
from shiftsweep.core.training.replaying import ReplayedSteps
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.executors import in_process
from shiftsweep.sweeps.executors.dry_run.gpu_timing import time_on_gpu
from shiftsweep.sweeps.plan.planning import plan_sweep
from shiftsweep.sweeps.schedule.compile_gain import is_too_short_to_compile
from shiftsweep.sweeps.schedule.interrupts import Interrupted
from shiftsweep.sweeps.schedule.progress import Progress
from shiftsweep.sweeps.worker import pack as pack_module
from shiftsweep.sweeps.worker.crowding import Load, has_room
from shiftsweep.sweeps.worker.pack import Pack

FAULTY = {"name": "plugins:Faulty", "width": 8}


@pytest.fixture(autouse=True)
def _short_turns(monkeypatch):
    monkeypatch.setattr(pack_module, "_TURN_STEPS", 1)


def run_packed(spec, folder, wanted, device="cpu", replay=None, rounds=None):
    """Returns the run, and the most trials that ran at once. The sweep is stopped after `rounds` turns of each."""
    counts = []

    class CountedPack(Pack):
        def __init__(self, device, wanted):
            super().__init__(device, wanted=wanted, replay=replay)

        def work(self, order):
            report = super().work(order if wanted == 1 else replace(order, seconds=0))
            counts.append(len(report.trials))
            if len(counts) == rounds:
                signal.raise_signal(signal.SIGINT)
            return report

    resources = {"resources.trials_per_worker": wanted, "resources.gpus": int(device == "cuda")}
    with mock.patch.object(in_process, "Pack", CountedPack), pytest.raises(Interrupted) if rounds else nullcontext():
        train_here(spec, folder, resources, quiet=False)
    return shiftsweep.load(folder), max(counts)


def assert_same(run, other):
    pd.testing.assert_frame_equal(sorted_rows(run.metrics), sorted_rows(other.metrics), check_exact=True)


@pytest.mark.parametrize("device", DEVICES)
def test_a_trial_is_the_same_alone_in_a_full_pack_and_after_a_stop(device):
    spec = tiny(methods=["irm", "rex", "sparse_irm"], seeds=3)
    alone, one = run_packed(spec, "alone", 1, device, replay=True)
    run_packed(spec, "packed", 4, device, replay=True, rounds=22)
    packed, most = run_packed(spec, "packed", 4, device, replay=True)
    assert (one, most) == (1, 4)
    assert packed.trials.resumed_from.any()
    assert_same(packed, alone)


def test_a_search_proposes_and_prunes_the_same():
    spec = tiny(data=EASY, methods=["sparse_irm"], search=SEARCH | {"prune_after": 0.01}, seeds=1)
    (alone, _), (packed, most) = run_packed(spec, "alone", 1), run_packed(spec, "packed", 4)
    assert (most > 1, "pruned" in set(packed.trials.status)) == (True, True)
    pd.testing.assert_frame_equal(packed.proposals, alone.proposals)


@pytest.mark.parametrize("device", DEVICES)
def test_an_exception_or_a_nan_spares_the_neighbours(device, capsys):
    methods = {fault: {"method": "erm", "fault": fault} for fault in ("raise", "none", "nan")}
    run, most = run_packed(tiny(model=FAULTY, methods=methods), "run", 4, device, replay=True)
    statuses = dict(run.trials.groupby("method").status.agg(set))
    assert (statuses, most > 2) == ({"raise": {"failed"}, "none": {"done"}, "nan": {"diverged"}}, True)
    assert capsys.readouterr().err.count("none: its steps are not replayed") == 1


@pytest.mark.parametrize(("room", "statuses"), [(2, {"done"}), (0, {"failed"})])
def test_a_trial_without_memory_is_tried_again_among_fewer(room, statuses, monkeypatch):
    spec = tiny(methods=["erm"], seeds=5)
    alone, _ = run_packed(spec, "alone", 1)
    packs, step, work, refusals = [], Trial.step, Pack.work, []
    monkeypatch.setattr(Pack, "work", lambda pack, *given: packs.append(pack) or work(pack, *given))

    def step_if_there_is_room(trial):
        loss = step(trial)
        if trial.steps_done == 15 and packs[-1].running > room:
            refusals.append(packs[-1].running)
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return loss

    monkeypatch.setattr(Trial, "step", step_if_there_is_room)
    run, _ = run_packed(spec, "packed", 4)
    assert (set(run.trials.status), max(refusals)) == (statuses, 4)
    if room:
        assert_same(run, alone)
    else:
        assert (refusals.count(1), run.trials.error[0][:17]) == (5, "out of GPU memory")


def loads(count, step_seconds=0.001, peak_bytes=100, turns=3):
    made = [Load() for _ in range(count)]
    for load in made:
        load.peak_bytes = peak_bytes
        for _ in range(turns):
            load.add_turn(10, 10 * step_seconds)
    return made


@pytest.mark.parametrize(
    ("running", "free", "wanted", "expected"),
    [
        ([], 0, None, True),
        (loads(1, turns=2), 1e9, None, False),
        (loads(7), 1e9, None, True),
        (loads(8), 1e9, None, False),
        (loads(2) + loads(1, turns=0), 1e9, None, True),
        (loads(2) + loads(2, turns=0), 1e9, None, False),
        (loads(1, step_seconds=1), 1e9, None, True),
        (loads(2, step_seconds=1), 1e9, None, False),
        (loads(9, step_seconds=1), 1e9, 12, True),
        (loads(1), 200, 12, False),
        (loads(2) + loads(1, turns=0), 400, None, False),
    ],
)
def test_the_number_of_trials_follows_step_time_and_memory(running, free, wanted, expected):
    assert has_room(running, free, wanted) == expected


@pytest.mark.parametrize("device", DEVICES)
def test_the_selected_step_is_exported_without_training_again(device, monkeypatch):
    train = {"steps": 24, "lr": 0.02, "eval_every": 3, "warmup_steps": 8, "schedule": "paper"}
    run, _ = run_packed(tiny(train=train, methods=["sparse_irm"], seeds=1), "run", 1, device, replay=True)
    monkeypatch.setattr(Trial, "step", None)
    exported = shiftsweep.export(run, "model")
    assert exported["step"] < 24
    assert not any("other weights" in warning for warning in exported["warnings"])


def test_a_short_sweep_is_not_compiled_and_says_so_once(capsys):
    def is_skipped(**changes):
        spec = tiny(train={"steps": 1000, "compile": True}, methods=["irm"], seeds=10) | changes
        return is_too_short_to_compile(plan_sweep(open_spec(spec), Path("unused")))

    values = [1, 2, 3, 4, 5]
    assert [is_skipped(), is_skipped(grid={"lr": values}), is_skipped(grid={"width": values})] == [True, False, True]
    run, _ = run_packed(tiny(train={"steps": 4, "compile": True}, methods=["erm"]), "run", 2, replay=True)
    assert (run.ok, capsys.readouterr().err.count("`compile` is skipped")) == (True, 1)


@pytest.mark.parametrize("device", DEVICES)
def test_a_forecast_times_replayed_steps_in_lanes(device):
    spec = tiny(methods=["sparse_irm"], train={"steps": 10_000})
    sweep = plan_sweep(open_spec(spec), Path("unused"))
    plan = sweep.cells[0].reported_trials(sweep.cells[0].cell.config)[0]
    timing = time_on_gpu(plan, Path("unused"), device, compiles=False, most_trials=2)
    assert timing.trials_at_once == 2
    assert 1000 * timing.early_step < timing.seconds < 30_000 * timing.early_step


def test_the_progress_shows_how_busy_the_gpus_are(capsys, monkeypatch):
    monkeypatch.setattr("shiftsweep.sweeps.schedule.progress._HEARTBEAT_SECONDS", -1)
    progress = Progress(quiet=False)
    for worker, percent in (("a", 10), ("a", 90), ("b", 80), ("c", 0), ("c", None)):
        progress.note_utilisation(worker, percent)
    progress.update(3, 1, 1)
    assert "GPU 85% busy" in capsys.readouterr().err


def test_every_line_of_the_progress_counts_all_trials(capsys, monkeypatch):
    monkeypatch.setattr("shiftsweep.sweeps.schedule.progress._HEARTBEAT_SECONDS", -1)
    train_here(tiny(seeds=1), "run", quiet=False)
    counts = re.findall(r"^\[(\d)/(\d)\] \d+% of the work done", capsys.readouterr().err, re.MULTILINE)
    assert set(counts) == {("0", "2"), ("1", "2"), ("2", "2")}


@pytest.mark.parametrize("is_on", [True, False])
def test_a_spec_can_turn_off_replaying(is_on, monkeypatch):
    replayed, replay = [], ReplayedSteps._replay
    monkeypatch.setattr(ReplayedSteps, "_replay", lambda *arguments: replayed.append(1) or replay(*arguments))
    run, _ = run_packed(tiny(methods=["erm"], seeds=1, resources={"cuda_graphs": is_on}), "run", 1, replay=True)
    assert (run.ok, bool(replayed)) == (True, is_on)
