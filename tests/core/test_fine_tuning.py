"""The general settings that fine-tuning on images needs."""

import copy
import math
from collections import Counter
from dataclasses import dataclass, replace

import pytest
import torch
import user_methods
from plugins import Blobs
from torch import nn

from shiftsweep.core import MLP, Environment, Splits, Task, Trial, make_recipe
from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.engine.batches import Batches
from shiftsweep.core.step_inputs import StepInputs
from shiftsweep.errors import SettingError
from shiftsweep.testing import check_algorithm


class _HeadDeclaredFirst(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.head = nn.Linear(4, outputs)
        self.body = nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 4), nn.Tanh())

    def forward(self, inputs):
        return self.head(self.body(inputs))


@dataclass(frozen=True)
class Backbone:
    def build(self, input_shape, outputs):
        return _HeadDeclaredFirst(outputs)


def pictures(scale=1.0):
    random = torch.Generator().manual_seed(0)

    def rows():
        inputs = scale * torch.rand(12, 3, 4, 4, generator=random)
        return Environment(inputs, (torch.arange(12) < 3).long(), attributes=torch.arange(12) % 2)

    names = ("a", "b")
    return Splits(
        task=Task("binary"), train={n: rows() for n in names}, val={n: rows() for n in names}, test={"c": rows()}
    )


def on_disk(data, events):
    def lazy(env):
        def read(numbers):
            events.append(("read", numbers))
            return env.inputs[numbers]

        rows = LazyRows(read, torch.arange(len(env)), data.input_shape, read_ahead=lambda n: events.append(("next", n)))
        return replace(env, inputs=rows)

    return data.map(lazy)


def trial_after(count, method="erm", **settings):
    trial = Trial(Backbone(), pictures(), make_recipe(method, **{"steps": 8, "lr": 0.05} | settings), seed=0)
    for _ in range(count):
        trial.step()
    return trial


def batches(data, seed=0, **settings):
    return Batches(data, make_recipe("erm", **settings).train, seed, StepInputs(torch.device("cpu")))


def changed(before, trial):
    return {name for name, value in trial.model.state_dict().items() if not torch.equal(value, before[name])}


def test_the_optimiser_is_adamw_with_two_rates_a_ramp_and_a_cosine():
    settings = {"weight_decay": 0.5, "backbone_lr": 0.01, "lr_warmup": 0.25, "lr_decay": "cosine", "l2": 0}
    trial, data = trial_after(0, freeze_batch_norm=True, **settings), pictures()
    model = copy.deepcopy(trial.model).eval()
    groups = [
        {"params": [p], "lr": 0.05 if name.startswith("head") else 0.01, "weight_decay": 0.5 * (p.ndim > 1)}
        for name, p in model.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups)
    factors = [0.5, 1, *((1 + math.cos(math.pi * step / 6)) / 2 for step in range(7))]
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factors.__getitem__)
    for _ in range(8):
        trial.step()
        optimizer.zero_grad()
        torch.stack([data.task.risk(model(env.inputs), env.targets) for env in data.train.values()]).mean().backward()
        optimizer.step()
        schedule.step()
    torch.testing.assert_close(trial.model.state_dict(), model.state_dict(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"sparse": True, "keep": 0.5}, {"weight_averaging": 0.5}])
def test_frozen_statistics_outlast_training_and_evaluation(settings):
    before = trial_after(0).model.state_dict()
    for freeze in (True, False):
        trial = trial_after(3, freeze_batch_norm=freeze, **settings)
        trial.evaluate()
        assert ("body.1.running_mean" in changed(before, trial)) != freeze


def test_the_head_trains_alone_with_no_backward_pass_through_the_body():
    trial, has_graph = trial_after(0, head_steps=3, weight_decay=0.1), []
    before = copy.deepcopy(trial.model.state_dict())
    trial.model.body.register_forward_hook(lambda module, inputs, outputs: has_graph.append(outputs.requires_grad))
    for _ in range(3):
        trial.step()
    assert changed(before, trial) == {"head.weight", "head.bias"}
    trial.step()
    assert changed(before, trial) == before.keys()
    assert has_graph == [False, False, False, True]


def test_the_head_trains_alone_again_after_a_restart():
    timeline = make_recipe("mrm", steps=30, prune_steps=10, warmup_steps=2, head_steps=4).timeline
    assert [step for step in range(30) if timeline.is_head_only_after(step + 1)] == [0, 1, 2, 3, 20, 21, 22, 23]


def test_a_penalty_on_the_features_alone_waits_for_the_body():
    trial = trial_after(2, "custom", penalty=user_methods.feature_gap, warmup_steps=0, head_steps=2)
    assert trial.log[0]["log", "all", "penalty"] > 0


def test_flipping_mirrors_some_images_and_leaves_the_data():
    data = pictures()
    plain, found = batches(pictures()).inputs(0), batches(data, augment="flip").inputs(0)
    mirrored = (found == plain.flip(-1)).flatten(1).all(dim=1)
    assert 0 < mirrored.sum() < len(plain)
    assert torch.equal(found[~mirrored], plain[~mirrored])
    assert torch.equal(batches(data).inputs(0), plain)


def test_augmentation_keeps_black_black():
    data = pictures().map(lambda env: replace(env, inputs=-torch.ones_like(env.inputs)))
    assert (batches(data, augment="domainbed").inputs(0) == -1).all()


def test_augmentation_is_a_function_of_seed_and_step():
    first, again, later, other = (
        batches(pictures(), seed, augment="domainbed").inputs(step) for seed, step in [(0, 1), (0, 1), (0, 2), (1, 1)]
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, later)
    assert not torch.equal(first, other)


@pytest.mark.parametrize(("balance", "batch_size"), [("classes", 5), ("groups", 3), ("groups", None)])
def test_balancing_draws_each_group_equally_often_and_every_row(balance, batch_size):
    data = pictures()
    env, source = data.train["a"], batches(data, balance=balance, batch_size=batch_size)
    rows = torch.cat([source.rows(step)[0] for step in range(60)])
    counts = Counter((env.targets if balance == "classes" else env.groups(data.task))[rows].tolist())
    assert len(counts) == (2 if balance == "classes" else 4)
    assert len(set(counts.values())) == 1
    assert len(rows.unique()) == len(env)
    assert torch.equal(source.inputs(7)[: batch_size or 12], env.inputs[source.rows(7)[0]])


def test_the_next_steps_rows_are_announced():
    events = []
    source = batches(on_disk(pictures(), events), batch_size=5)
    for step in range(4):
        source.inputs(step)
    read, announced = ([rows for kind, rows in events if kind == wanted] for wanted in ("read", "next"))
    assert len(read) == 8
    assert announced[:6] == read[2:]


def test_only_the_chosen_training_rows_are_evaluated():
    events = []
    recipe = make_recipe("erm", batch_size=4, eval_train_rows=5)
    trial = Trial(Backbone(), on_disk(pictures(), events), recipe, seed=0)
    events.clear()
    assert trial.evaluate() == trial.evaluate()
    read = [rows for kind, rows in events if kind == "read"]
    assert [len(rows) for rows in read[:5]] == [5, 5, 12, 12, 12]
    assert read[:5] == read[5:]


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_together_they_resume_and_replay(optimizer):
    settings = {"weight_decay": 0.1, "backbone_lr": 0.003, "lr_warmup": 2, "lr_decay": "cosine", "head_steps": 3}
    settings |= {"augment": "flip", "balance": "groups", "eval_train_rows": 5, "optimizer": optimizer}
    settings |= {"steps": 8, "batch_size": 4, "sparse": optimizer == "adam", "freeze_batch_norm": True}
    check_algorithm("erm", model=Backbone(), data=on_disk(pictures(), []), **settings)


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        (Blobs().build(0), {"augment": "flip"}, "augment: needs images"),
        (pictures(255), {"augment": "domainbed"}, "augment: domainbed needs pixel values from -1 to 1"),
        (Blobs().build(0), {"balance": "groups"}, "balance: groups needs an attribute"),
        (Blobs("regression").build(0), {"balance": "classes"}, "balance: a regression has no classes"),
        (pictures(), {"epochs": 2}, "epochs: needs the data"),
        (pictures(), {"head_steps": 601}, "head_steps: must be from 0 to 600"),
        (pictures(), {"weight_decay": 1000}, "weight_decay: times the learning rate"),
    ],
)
def test_a_setting_that_cannot_work_is_named(data, settings, cause):
    with pytest.raises(SettingError, match=cause):
        Trial(MLP(4), data, make_recipe("erm", **settings), seed=0)
