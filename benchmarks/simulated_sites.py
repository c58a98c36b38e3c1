"""Generated data in which the inputs say the same about the target at every site, and data with shortcuts."""

import numpy as np
import torch
from numpy.typing import NDArray

from shiftsweep.core import Splits
from shiftsweep.core.datasets import Environment
from shiftsweep.core.tasks import Task

TASKS = {"binary": Task("binary"), "multiclass": Task("multiclass", 4), "regression": Task("regression")}
SHIFTS = ("none", "inputs", "rates", "both")
Site = tuple[NDArray[np.float64], NDArray[np.generic], NDArray[np.int64] | None]


def as_splits(task: Task, sites: list[Site]) -> Splits:
    """Each site has inputs, targets and perhaps subjects. Its last fifth validates."""
    train, val = {}, {}
    for number, (inputs, targets, subjects) in enumerate(sites):
        own = None if subjects is None else torch.tensor(subjects + 10**6 * number)
        rows = Environment(torch.tensor(inputs, dtype=torch.float32), torch.tensor(targets), subjects=own)
        train[f"s{number}"], val[f"s{number}"] = map(rows.take, torch.arange(len(rows)).split(len(rows) * 4 // 5))
    return Splits(task=task, train=train, val=val, test={})


def stable_table(task: str, shift: str, seed: int, rows: int | None = None) -> Splits:
    """The seed draws the number of sites, rows and columns, the relation, and whether subjects recur.

    In half the tables the inputs cause the target, through curves and products. In the others the target causes them.
    Shifted `inputs` have other means, spreads, correlations and categories at each site, and come from choosing rows by
    their inputs if the target is the cause. Shifted `rates` come from choosing rows by their class, or in a regression
    from a level for each site. A recurring subject has five rows with the same target and much the same inputs.
    """
    random = np.random.default_rng(seed)
    sites, width = random.choice([2, 3, 5, 20]), random.choice([5, 15, 60])
    rows, visits = rows or random.choice([600, 3000, 12_000]), random.choice([1, 1, 1, 5])
    is_causal, outputs = random.random() < 0.5, TASKS[task].outputs
    slopes, strength = random.normal(size=(7, outputs)), random.uniform(0.7, 2)
    base = random.choice([0, -2.5]) if task == "binary" else 0
    centres = strength * random.normal(size=(4, 4)) / 2

    def draw(count: int, moved: bool) -> tuple[NDArray[np.float64], NDArray[np.generic]]:
        x = random.normal(size=(count, width))
        if not is_causal:
            y = random.normal(size=count) if task == "regression" else random.integers(max(2, outputs), size=count)
            x[:, :4] += np.outer(y, centres[0]) if task == "regression" else centres[y]
            x[:, 1] += 0.5 * x[:, 0] ** 2
            tilt = np.tanh(x[:, :5] @ random.normal(0, 0.7, 5) + random.normal(0, 0.5) * x[:, 0] * x[:, 2])
            kept = random.random(count) < 0.5 + 0.45 * moved * tilt
            return x[kept], y[kept]
        if moved:
            x = x * np.exp(random.normal(0, 0.25, width)) + random.normal(0, 0.5, width) * (np.arange(width) < 8)
            x[:, 1] += random.normal(0, 0.5) * x[:, 0]
        x[:, 3] = x[:, 3] > 0.3
        a, b, c, d = x[:, :4].T
        signal = np.stack([a, b, np.sin(2 * c), d, a * d, 0.4 * b**2, 0.5 * a * c], axis=1) @ slopes * strength / 1.5
        if task == "regression":
            return x, signal[:, 0] + random.standard_t(5, count)
        if task == "binary":
            return x, (base + signal[:, 0] + random.logistic(size=count) > 0).astype(int)
        return x, (signal + random.gumbel(size=signal.shape)).argmax(axis=1)

    def site(subjects: int) -> Site:
        x, y = draw(20 * subjects, shift in ("inputs", "both"))
        if shift in ("rates", "both") and task == "regression":
            y = y + random.normal(0, 0.4) * y.std()
        elif shift in ("rates", "both"):
            kept = random.random(len(y)) < random.uniform(0.2, 1, 4)[y]
            x, y = x[kept], y[kept]
        numbers = np.arange(min(subjects, len(y))).repeat(visits)
        noise = 0.2 * (visits > 1) * random.normal(size=(len(numbers), width))
        return x[numbers] + noise, y[numbers], numbers if visits > 1 else None

    sizes = np.maximum(5, rows / visits * random.dirichlet(np.full(sites, 4))).astype(int)
    return as_splits(TASKS[task], [site(size) for size in sizes])


def shortcut_table(
    task: str, rows_per_site: int, seed: int, *agreements: tuple[float, ...], noise: int = 5, rate: float = 0.5
) -> tuple[Splits, list[torch.Tensor]]:
    """Three causes, and a shortcut for each of `agreements`, which says how often it names the class at each site.

    Also gives the class that each shortcut names in the training rows. `rate` is that of the second of two classes.
    """
    random, classes = np.random.default_rng(seed), max(2, TASKS[task].outputs)
    sites, named = [], []
    for shares in zip(*agreements, strict=True):
        x = random.normal(size=(rows_per_site, 3 + noise))
        signal = 1.8 * x[:, :3].sum(axis=1) + random.logistic(size=rows_per_site)
        y = np.digitize(signal, np.quantile(signal, [1 - rate] if classes == 2 else np.arange(1, classes) / classes))
        cues = [
            (y + (random.random(len(y)) > share) * random.integers(1, classes, len(y))) % classes for share in shares
        ]
        x = np.hstack([x, *(np.eye(classes)[cue] + random.normal(0, 0.2, (len(y), classes)) for cue in cues)])
        sites.append((x, signal if task == "regression" else y, None))
        named.append(np.stack(cues)[:, : rows_per_site * 4 // 5])
    return as_splits(TASKS[task], sites), list(torch.tensor(np.hstack(named)))
