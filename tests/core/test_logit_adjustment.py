"""Training on groups so that the attribute is of no use to the model."""

from dataclasses import replace

import pytest
import torch
from plugins import Blobs

from shiftsweep.core import MLP, Environment, Splits, Task, Trial, make_recipe
from shiftsweep.core.groups.inferred import InferredGroups, with_groups


def trained(method, data, steps=120):
    trial = Trial(MLP(depth=0), data, make_recipe(method, steps=steps, eval_every=steps, lr=0.1, l2=0), seed=0)
    trial.advance()
    return trial


def cued(task):
    """Inputs: noisy evidence for each class, then a cue that names one."""
    random, classes = torch.Generator().manual_seed(0), max(2, task.outputs)

    def environment(agreement, rows=1500):
        labels = torch.randint(classes, (rows,), generator=random)
        others = (labels + torch.randint(1, classes, (rows,), generator=random)) % classes
        cues = labels.where(torch.rand(rows, generator=random) < agreement, others)
        evidence = 1.5 * torch.eye(classes)[labels] + torch.randn(rows, classes, generator=random)
        targets = labels + 0.1 * torch.rand(rows, generator=random) if task.kind == "regression" else labels
        return Environment(torch.cat([evidence, torch.eye(classes)[cues]], dim=1), targets, offered_attributes=cues)

    train = {"a": environment(0.999), "b": environment(0.8)}
    return Splits(task=task, train=train, val=train, test={"reversed": environment(0.0)})


@pytest.mark.parametrize(
    "task", [Task("binary"), Task("multiclass", 4), Task("regression")], ids=lambda task: task.kind
)
def test_the_cue_no_longer_moves_the_outputs(task):
    data, classes = cued(task), max(2, task.outputs)
    cues_alone = torch.cat([torch.zeros(classes, classes), torch.eye(classes)], dim=1)
    plain, adjusted = (trained(name, data).predict(cues_alone) for name in ("erm", "logit_adjustment"))
    if task.kind == "multiclass":
        plain, adjusted = plain.log_softmax(dim=1), adjusted.log_softmax(dim=1)
    assert adjusted.std(dim=0).max() < 0.12 * plain.std(dim=0).max()


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_it_is_erm_where_no_shortcut_was_found(kind):
    data = Blobs(kind).build(0)
    nothing = {name: torch.zeros(len(env), 0, dtype=torch.long) for name, env in data.train.items()}
    data, rows = with_groups(data, InferredGroups(nothing, nothing, p_value=1.0)), data.test["new"].inputs
    torch.testing.assert_close(*(trained(name, data, 10).predict(rows) for name in ("erm", "logit_adjustment")))


def test_an_attribute_or_a_class_may_be_absent_from_an_environment():
    data = cued(Task("multiclass", 4))
    first = data.train["a"]
    rows = ((first.targets != 3) & (first.offered_attributes != 0)).nonzero()[:, 0]
    trial = trained("logit_adjustment", replace(data, train=data.train | {"a": first.take(rows)}), 10)
    assert trial.predict(first.inputs).isfinite().all()
