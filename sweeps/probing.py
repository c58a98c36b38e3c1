"""Timing a few steps of a trial in this process, for `--dry-run`."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from shiftsweep.core import Environment, Splits, Trial, make_recipe
from shiftsweep.core.chunking import activation_bytes, activation_limit, rows_per_chunk
from shiftsweep.core.ridge import Problem
from shiftsweep.core.ridge.branching import random_like
from shiftsweep.core.ridge.curvature import Curvature
from shiftsweep.core.ridge.descent import descend
from shiftsweep.core.ridge.settings import RidgeSettings
from shiftsweep.core.ridge.tracking import track
from shiftsweep.core.seeding import stream
from shiftsweep.results.records import TrialPlan
from shiftsweep.sweeps.building import build_splits
from shiftsweep.sweeps.components import find_component

# Rows times weights in one probed step, which is about a third of a second.
_MAX_STEP_WORK = 4e9
# Copies of the parameters: gradients, Adam's moments, a checkpoint, and for a mask all that again and its projection.
_DENSE_COPIES, _SPARSE_COPIES = 12, 36


@dataclass(frozen=True)
class Probe:
    """Seconds for the whole trial and for each of its first steps, and its memory beside the worker's own."""

    seconds: float
    early_step: float
    peak_bytes: float


def probe_training(plan: TrialPlan, data_dir: Path, work_per_step: float, device: str) -> Probe:
    config, train = plan.config, plan.config["train"]
    splits = build_splits(plan, data_dir)
    share = 1.0 if train.get("batch_size") else min(1.0, _MAX_STEP_WORK / work_per_step)
    steps, freeze = train["steps"], train.get("freeze_step")
    # The mask is frozen at once. A young mask has fewer dead units than a trained one, but as many weights.
    hurried = {"ramp_start": 0, "ramp_end": 1, "freeze_step": 3} if freeze else {}
    recipe = make_recipe(config["method"], **train | hurried | ({"first_updates": 1} if "updates" in train else {}))
    model = find_component("model", config["model"]["name"]).create(config["model"])
    trial = Trial(model, _thinned(splits, share), recipe, seed=plan.seed, device=device)

    def step_seconds() -> float:
        trial.step()  # The first step of each phase sets up its buffers.
        return min(_timed(lambda: float(trial.step())) for _ in range(2)) / share

    early = step_seconds()
    evaluation = _timed(trial.evaluate) / share
    late = step_seconds() if freeze else early
    first = steps if freeze is None else min(freeze, steps)
    first += train.get("first_updates", 0) / train.get("updates", 1)
    seconds = first * early + max(0, steps - first) * late + math.ceil(steps / train["eval_every"]) * evaluation
    return Probe(seconds, early, _training_bytes(trial.model.cpu(), splits, train.get("batch_size"), "keep" in train))


def probe_search(plan: TrialPlan, problem: Problem) -> Probe:
    """An upper bound: every ride takes all of its steps, and every step all of its products."""
    settings, given = RidgeSettings(**plan.config["ridge"]), plan.config["ridge"]
    theta, random = problem.initial().detach(), stream(0, "probe")
    descend(problem, theta, replace(settings, finish_steps=1), random)
    descent = _timed(lambda: descend(problem, theta, replace(settings, finish_steps=5), random)) / 5
    ride, vectors = given.get("ride_steps", 0) * descent, 8
    if plan.config["method"] == "ridge_rider":
        direction = torch.nn.functional.normalize(random_like(theta, random), dim=0)
        loss = (lambda at: problem.batch_loss(at, random)) if settings.resample else problem.loss
        step = min(_timed(lambda: track(Curvature(loss, theta), direction, settings)) for _ in range(2))
        ride = step * (settings.ride_steps + 1)
        basis = max(settings.lanczos_steps, settings.tracking_products)
        vectors += settings.ridges + (4 * len(theta) if settings.hessian == "exact" else basis)
    finish = 0 if given.get("finish_at") == "never" else settings.finish_steps * descent
    held = [item for value in vars(problem).values() for item in (value if type(value) is tuple else [value])]
    data = sum(item.nbytes for item in held if isinstance(item, torch.Tensor))
    return Probe(settings.rides * (ride + finish), 0.0, data + vectors * theta.nbytes)


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _thinned(splits: Splits, share: float) -> Splits:
    def thin(env: Environment) -> Environment:
        rows = max(2, round(share * len(env)))
        return Environment(env.inputs[:rows], env.targets[:rows])

    return splits.map(thin)


def _training_bytes(model: torch.nn.Module, splits: Splits, batch_size: int | None, is_sparse: bool) -> float:
    data = sum(env.inputs.nbytes + env.targets.nbytes for _, _, env in splits.environments())
    batch = torch.cat([env.inputs[:batch_size] for env in splits.train.values()])
    limit, activations = activation_limit(batch.device), len(batch) * activation_bytes(model, batch)
    if activations > limit and batch_size is None and rows_per_chunk(model, batch, limit):
        activations = limit
    parameters = sum(parameter.nbytes for parameter in model.parameters())
    return data + batch.nbytes + activations + parameters * (_SPARSE_COPIES if is_sparse else _DENSE_COPIES)
