"""Timing a trial as a GPU runs it: replayed, perhaps compiled, and beside as many others as fill the device."""

import math
import time
from pathlib import Path

import torch

from shiftsweep.core import Trial
from shiftsweep.core.engine.replay.streams import TrialStream
from shiftsweep.results.store.records import TrialPlan
from shiftsweep.sweeps.executors.dry_run.timing import Timing, timed, training_bytes
from shiftsweep.sweeps.worker.building import build_splits, new_trial
from shiftsweep.sweeps.worker.crowding import trials_that_fill

# The first steps of a stretch create its state and record it.
_PREPARING_STEPS, _TIMED_STEPS = 3, 8
# The mask freezes after the first trial has been timed alone, and then all together.
_FREEZE_STEP = _PREPARING_STEPS + 2 * _TIMED_STEPS + 1
MIN_STEPS = 4 * _FREEZE_STEP


def time_on_gpu(
    plan: TrialPlan, data_dir: Path, device: str, compiles: bool, most_trials: int, replay: bool = True
) -> Timing:
    """Its seconds are the trial's share of the full device."""
    planned, splits = plan.training, build_splits(plan, data_dir, device=device)
    steps, freeze = planned.steps, planned.freeze_step
    hurried = {"ramp_start": 0, "ramp_end": 0, "freeze_step": _FREEZE_STEP} if freeze else {}
    config = planned.with_settings(**hurried, warmup_steps=0)
    running: list[tuple[TrialStream, Trial]] = []

    def start() -> float:
        started = time.perf_counter()
        with (trial_stream := TrialStream(torch.device(device))).turn():
            trial = new_trial(config, splits, plan.seed, device, replay=replay, compiles=None if compiles else False)
        running.append((trial_stream, trial))
        _step_seconds(running[-1:], _PREPARING_STEPS)
        return time.perf_counter() - started

    first_start = preparing = start()
    alone = _step_seconds(running, _TIMED_STEPS)
    peak = training_bytes(running[0][1].model, splits, planned)
    for _ in range(min(most_trials, trials_that_fill(alone, peak, torch.device(device))) - 1):
        preparing = start()
    early = late = _step_seconds(running, _TIMED_STEPS)
    with running[0][0].turn():
        evaluation = min(timed(running[0][1].evaluate) for _ in range(2))
    if freeze:
        for pair in running:
            _step_seconds([pair], _FREEZE_STEP + _PREPARING_STEPS - pair[1].steps_done)
        late = _step_seconds(running, _TIMED_STEPS)
    first = steps if freeze is None else min(freeze, steps)
    settings = planned.method.settings | (planned.mask or {})
    changes = {settings.get(key) for key in ("warmup_steps", "ramp_start", "ramp_end", "freeze_step")} - {None, 0}
    stretches = 1 + len(changes)
    on_device = first * early + (steps - first) * late
    on_host = stretches * preparing + math.ceil(steps / planned.train["eval_every"]) * evaluation
    # While the host records or evaluates one trial, the device works on the others.
    seconds = max(on_device, on_host) if len(running) > 1 else on_device + on_host
    compiling = stretches * (first_start - preparing) if compiles and planned.train.get("compile") else 0.0
    return Timing(seconds, early, peak, len(running), compiling)


def _step_seconds(running: list[tuple[TrialStream, Trial]], steps: int) -> float:
    started = time.perf_counter()
    for trial_stream, trial in running:
        with trial_stream.turn():
            for _ in range(steps):
                trial.step()
    for trial_stream, _ in running:
        trial_stream.wait()
    return (time.perf_counter() - started) / (steps * len(running))
