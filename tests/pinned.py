"""The cases that tests/fixtures/pinned holds as commit c0e2f3d computed them, or the release that added a method.

The curves are in float64, so that another processor's rounding stays far below the tests' tolerance.
"""

from contextlib import contextmanager
from pathlib import Path

import torch
from plugins import with_attributes

from shiftsweep.core import MLP, Environment, Splits, Task, Trial, make_recipe
from shiftsweep.core.algorithms.registry import METHODS

FOLDER = Path(__file__).parent / "fixtures" / "pinned"
SHORT = {"steps": 18, "eval_every": 3, "warmup_steps": 4, "keep": 0.5, "lr": 0.01, "penalty_weight": 10}
NEWER_METRICS = ("mask_entropy", "prediction_spread")
SECOND_OPTIMIZER = {"penalty_optimizer": "sgd", "penalty_lr": 0.1}
ONE_STAGE = {"features": 4, "feature_scaling": "tanh", "unmatched_steps": 0, "featurizer_lr": 0.01, "matching_lr": None}
ONE_STAGE |= {"featurizer_l2": 0.03, "eigenvalue_matching": 10, "hessian_matching": 100}
NO_BUDGET = {"prune_keep": None, "prune_steps": 1 / 3, "prune_lr": 0.01}
CASES = {method: (method, {}) for method in METHODS} | {
    "ridge_rider": ("ridge_rider", ONE_STAGE),
    "mrm": ("mrm", NO_BUDGET),
    "mrm_rex": ("mrm_rex", NO_BUDGET),
    "jtt": ("jtt", {"jtt_upweight": 20}),
    "balanced": ("sparse_irm", {"schedule": "balanced"}),
    "paper": ("sparse_irm", {"schedule": "paper"}),
    "authors_code": ("sparse_irm", {"schedule": "authors_code"}),
    "columns": ("sparse_irm", {"keep_columns": 2, "initial_score": 0.5}),
    "minibatches": ("sparse_irm", {"batch_size": 16, "reset_optimizer": True, "penalty_lr": 0.02}),
    "mrm_minibatches": (
        "mrm",
        NO_BUDGET | SECOND_OPTIMIZER | {"batch_size": 16, "lr_decay": "cosine", "prune_lr": 1.0},
    ),
}


@contextmanager
def in_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def _data():
    random = torch.Generator().manual_seed(0)

    def environment(shortcut):
        targets = torch.randint(2, (48,), generator=random)
        signal = (2 * targets[:, None] - 1) * torch.tensor([0.7, shortcut, 0, 0])
        return Environment(signal + torch.randn(48, 4, generator=random), targets)

    return Splits(
        task=Task("binary"),
        train={"a": environment(2.0), "b": environment(1.0)},
        val={"a": environment(2.0), "b": environment(1.0)},
        test={"c": environment(-1.0)},
        remove_spurious=lambda inputs: inputs * torch.tensor([1.0, 0, 1, 1]),
    )


def new_trial(case):
    method, settings = CASES[case]
    settings = SHORT | {"ridge_steps": 4, "first_updates": 3, "updates": 2, "dfr_on_classes": True} | settings
    recipe = make_recipe(method, penalty=lambda step: step.risks.max() - step.risks.min(), **settings)
    return Trial(MLP(6), with_attributes(_data()) if method == "logit_adjustment" else _data(), recipe, seed=1)


def curves(trial):
    """Train to the end, and return each metric's values."""
    while not trial.finished or trial.evaluation_due:
        trial.advance()
    history = trial.history
    keys = [key for key in trial.evaluate() if key[2] not in NEWER_METRICS]
    return {"steps": list(history)} | {"/".join(key): [row[key] for row in history.values()] for key in keys}
