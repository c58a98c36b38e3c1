"""What treats many environments in one operation, against the loop over them."""

from dataclasses import replace

import pytest
import torch

from shiftsweep.core import MLP, Splits, Trial, make_recipe
from shiftsweep.core.datasets import Environment
from shiftsweep.core.engine import batches
from shiftsweep.core.evaluation.evaluate import POOLED
from shiftsweep.core.tasks import Task
from shiftsweep.core.training.step_outputs import joined_pass

TASKS = [Task("binary"), Task("multiclass", 3), Task("regression")]


def many_sites(task):
    """From one row each to 35."""
    random = torch.Generator().manual_seed(100)

    def site(rows):
        inputs = torch.randn(rows, 4, generator=random)
        classes = torch.randint(max(2, task.outputs), (rows,), generator=random)
        targets = inputs[:, 0] + torch.randn(rows, generator=random) if task.kind == "regression" else classes
        return Environment(inputs, targets, attributes=torch.randint(2, (rows,), generator=random))

    train, val = ({f"s{number}": site(1 + 2 * number) for number in range(18)} for _ in range(2))
    return Splits(task=task, train=train, val=val, test={"a": site(20), "b": site(30)}, detailed=True)


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.kind)
@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("irm", {"batch_size": 5, "warmup_steps": 1}),
        ("irm", {"warmup_steps": 1}),
        ("rex", {"batch_size": 4, "warmup_steps": 1, "balance": "groups"}),
        ("logit_adjustment", {"batch_size": 6}),
    ],
)
def test_joined_batches_train_as_the_loop_does(task, method, settings, monkeypatch):
    data = many_sites(task)

    def train(is_joined):
        trial = Trial(MLP(width=6), data, make_recipe(method, steps=4, **settings), seed=100)
        assert (joined_pass(trial._trainer.forward()) is not None) == is_joined
        return [trial.step() for _ in range(4)], trial.model.state_dict()

    joined = train(is_joined=True)
    monkeypatch.setattr(batches, "_MANY_ENVIRONMENTS", 100)
    torch.testing.assert_close(joined, train(is_joined=False), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.kind)
def test_pooled_scores_keep_all_that_a_rule_or_a_held_out_site_needs(task):
    data, metric = many_sites(task), "rmse" if task.kind == "regression" else "log_loss"
    in_folds = replace(data, site_folds={"fold 1 of 2": ["a", "b"], "fold 2 of 2": [*data.train]})
    trials = [
        Trial(MLP(width=6), each, make_recipe("erm", steps=1), seed=100, metric=metric) for each in (data, in_folds)
    ]
    alone, pooled = (trial.advance() for trial in trials)

    def needed(metrics):
        return {
            key: value
            for key, value in metrics.items()
            if (key[0] == "test" and "reliability" not in key[2]) or (key[0], key[2]) == ("val", "objective_value")
        }

    assert needed(pooled) == pytest.approx(needed(alone), rel=1e-5)
    assert {key[2] for key in pooled if key[1] in data.train} == {"objective_value"}
    for split in ("train", "val"):
        sites = getattr(data, split)
        total = sum(len(env) * alone[split, name, "loss"] for name, env in sites.items())
        assert pooled[split, POOLED, "loss"] == pytest.approx(total / sum(map(len, sites.values())), rel=1e-5)
    binned = sum(value for key, value in pooled.items() if key[1] == "fold 1 of 2" and key[2].endswith("/rows"))
    assert binned == (0 if task.kind == "regression" else 50)
    risks = [[value for key, value in trial.log[0].items() if key[2] == "risk"] for trial in trials]
    assert risks[1] == pytest.approx([sum(risks[0]) / 18])
