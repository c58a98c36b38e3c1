from dataclasses import dataclass

import pytest
import torch
from reference import DEVICES, DIGITS
from torch.nn.functional import binary_cross_entropy_with_logits

from shiftsweep import InputError
from shiftsweep.core import MLP, Algorithm, Change, Trial, make_recipe


def start(method, device="cpu", replay=None, **settings):
    recipe = make_recipe(method, **{"steps": 25, "warmup_steps": 13} | settings)
    return Trial(MLP(8), DIGITS, recipe, seed=0, device=device, replay=replay)


def logging(name, value_of):
    @dataclass(frozen=True)
    class Logging(Algorithm):
        def loss(self, step):
            step.log(name, value_of(step))
            return step.risks.mean()

    return Logging


def test_a_row_equals_what_autograd_gives_for_the_weights_before_that_step():
    trial = start("rex", penalty_weight=30, l2=0.01)
    while trial.steps_done < 20:
        trial.step()
    weights = list(trial.model.parameters())
    risks = torch.stack(
        [
            binary_cross_entropy_with_logits(trial.model(e.inputs)[:, 0], e.targets.float())
            for e in DIGITS.train.values()
        ]
    )
    penalty = risks.var(correction=0)
    objective = (risks.mean() + 0.01 * sum(w.square().sum() for w in weights) + 30 * penalty) / 31
    norm = torch.cat([gradient.flatten() for gradient in torch.autograd.grad(objective, weights)]).norm()
    expected = {("log", name, "risk"): risk.item() for name, risk in zip(DIGITS.train, risks, strict=True)}
    others = {
        "penalty": penalty.item(),
        "penalty_weight": 30,
        "objective": objective.item(),
        "gradient_norm": norm.item(),
    }
    while not trial.finished:
        trial.step()
    assert trial.log[20] == pytest.approx(expected | {("log", "all", k): v for k, v in others.items()}, rel=1e-3)
    assert list(trial.log) == [0, 10, 13, 20, 24]
    assert [("log", "all", "penalty") in row for row in trial.log.values()] == [False, False, True, True, True]


@pytest.mark.parametrize("device", DEVICES)
def test_a_methods_own_entries_follow_each_replayed_step(device):
    trial = start(logging("doubled", lambda step: 2 * step.risks), device, replay=True)
    while not trial.finished:
        trial.step()
    assert (trial.replay.notes, trial.replay.replayed_steps) == ([], 24)
    risks = [row["log", "env1", "risk"] for row in trial.log.values()]
    assert len(set(risks)) == 4
    assert [row["log", "env1", "doubled"] for row in trial.log.values()] == [2 * risk for risk in risks]


def test_nothing_of_a_methods_own_is_logged_in_steps_that_others_share():
    class Late(logging("mine", lambda step: 1.0)):
        def timeline(self, steps):
            return [Change(13, "starts", after_erm=True)]

    trial = start(Late)
    while not trial.finished:
        trial.step()
    assert [step for step, row in trial.log.items() if ("log", "all", "mine") in row] == [13, 20, 24]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("each", torch.zeros(7), r"got shape \(7,\); give a number"),
        ("words", "high", "got a str"),
        ("risk", 1.0, "already logs 'risk'"),
        (3, 1.0, "needs a name"),
    ],
)
def test_a_bad_entry_is_named(name, value, cause):
    with pytest.raises(InputError, match=cause):
        start(logging(name, lambda step: value)).step()
