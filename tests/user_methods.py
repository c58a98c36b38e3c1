"""Methods, rules and metrics that tests name as `user_methods:Name`, written against the public interface."""

import copy
import random
from collections import deque
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from shiftsweep.core import Algorithm, Change, Penalized, Stage, Steps


@dataclass(frozen=True)
class Spread:
    """The smallest method: it inherits nothing."""

    strength: float = 1.0

    def loss(self, step):
        return step.risks.mean() + self.strength * step.risks.std()


@dataclass(frozen=True)
class Tempered(Algorithm):
    """`temperature` is the mask's too, and `width` the model's."""

    temperature: float = 2.0
    width: int = 1

    def loss(self, step):
        return (step.risks / self.temperature).logsumexp(0) * self.width


@dataclass(frozen=True)
class RiskGap(Penalized):
    power: float = 2.0

    def penalty(self, step):
        return (step.risks.max() - step.risks.min()) ** self.power


@dataclass(frozen=True)
class Hoarder(Algorithm):
    """Every kind of state and of random draw acts on its loss."""

    static = False
    needs_features = True

    def setup(self, trainer):
        critic = nn.Sequential(nn.Linear(trainer.feature_count, 3), nn.BatchNorm1d(3), nn.Dropout(0.2))
        optimizer = torch.optim.Adam(critic.parameters(), 0.05)
        return {
            "critic": critic,
            "optimizers": [optimizer],
            "scheduler": torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9),
            "head": nn.Linear(trainer.feature_count, 1),
            "scale": torch.ones((), requires_grad=True),
            "generator": torch.Generator().manual_seed(trainer.seed),
            "recent": deque(maxlen=3),
        }

    def loss(self, step):
        state, features = step.state, torch.cat(list(step.features))
        state["critic"](features.detach()).sub(1).square().mean().backward()
        state["optimizers"][0].step()
        state["scheduler"].step()
        state["recent"].append(step.risks.detach())
        state["counts"] = state.get("counts", np.zeros(2)) + np.random.rand(2)
        state["nested"] = {1: (state.get("nested", {1: [0.0]})[1][0] + random.random(), "text", None)}
        weight = torch.stack(list(state["recent"])).sum() + state["counts"].sum() + state["nested"][1][0]
        weight = weight + torch.rand((), generator=state["generator"])
        extra = state["critic"](features).square().mean() + state["head"](features).square().mean()
        return state["scale"].exp() * step.risks.mean() - state["scale"] + 0.01 * weight * extra


@dataclass(frozen=True)
class HeadFirst(Algorithm):
    """Trains the last layer alone, then everything."""

    head_steps: Steps = 0.5
    later_lr: float = 0.003

    def setup(self, trainer):
        for parameter in list(trainer.model.parameters())[:-2]:
            parameter.requires_grad_(False)
        return {}

    def timeline(self, steps):
        return [Stage(self.head_steps, "all layers", settings=["later_lr"], optimizer="sgd", lr=self.later_lr)]

    def on_change(self, change, trainer):
        trainer.model.requires_grad_(True)

    def loss(self, step):
        return step.risks.mean()


@dataclass(frozen=True)
class Late(Algorithm):
    start: Steps = 0.5
    strength: float = 1.0

    def timeline(self, steps):
        return [Change(self.start, "spread counts", settings=["strength", "start"], after_erm=True)]

    def loss(self, step):
        return step.risks.mean() + self.strength * step.risks.std() if step.number >= self.start else step.risks.mean()


@dataclass(frozen=True)
class Namesakes(Algorithm):
    """Both fields have the name of a general setting. Only `temperature` acts from the first step."""

    temperature: float = 1.0
    weight_decay: float = 1.0

    def timeline(self, steps):
        return [Change(5, "spread counts", settings=["weight_decay"])]

    def loss(self, step):
        risk = step.risks.mean() / self.temperature
        return risk + self.weight_decay * step.risks.std() if step.number >= 5 else risk


def feature_gap(step):
    return (step.features[0].mean(0) - step.features[1].mean(0)).square().sum()


feature_gap.needs_features = True


@dataclass(frozen=True)
class FeatureGap:
    width: int = 3
    needs_features = True

    def __call__(self, step):
        return self.width * feature_gap(step)


def undeclared_features(step):
    return feature_gap(step)


def lowest_loss(curves):
    return -curves.columns("loss", "val").max(axis=1)


def same_as_worst_env(curves):
    return curves.merits("val", "shifted_val").min(axis=1)


def wants_the_test(curves):
    return curves.merits("test").max(axis=1)


def one_number(curves):
    return 1.0


def error_rate(outputs, targets, task):
    return (task.predict(outputs) != targets).float().mean()


error_rate.higher_is_better = False


def lowest_error(curves):
    return -curves.columns("error_rate", "val", "shifted_val").max(axis=1)


@dataclass(frozen=True)
class Annealed(Algorithm):
    """It changes where its timeline does not say so, and replaces the tensors of its state."""

    def setup(self, trainer):
        return {"recent": deque([torch.full((2,), float(index)) for index in range(3)], maxlen=3)}

    def loss(self, step):
        step.state["recent"].append(step.risks.detach())
        loss = step.risks @ step.state["recent"][0].softmax(0) + step.risks.std() * step.number_tensor / 10
        return 3 * loss + step.risks[0] * torch.rand((), device=loss.device) if step.number >= 13 else loss


@dataclass(frozen=True)
class Reptile(Algorithm):
    """Like Fish, it trains a copy of the model and moves towards that. So it bypasses the optimiser and any mask."""

    meta_lr: float = 0.5
    static = False

    def inner_lr(self, trainer):
        return 0.05

    def train_step(self, trainer):
        inner = copy.deepcopy(trainer.model)
        optimizer = torch.optim.SGD(inner.parameters(), self.inner_lr(trainer))
        for inputs, targets in zip(trainer.inputs(), trainer.targets(), strict=True):
            optimizer.zero_grad()
            (loss := trainer.task.risk(inner(inputs), targets)).backward()
            optimizer.step()
        with torch.no_grad():
            for weight, reached in zip(trainer.model.parameters(), inner.parameters(), strict=True):
                weight.lerp_(reached, self.meta_lr)
        return loss


@dataclass(frozen=True)
class ReptileAtTheRate(Reptile):
    def inner_lr(self, trainer):
        return trainer.lr


@dataclass(frozen=True)
class SignVote(Algorithm):
    """Like the AND-mask, it works on the weights' gradients, and minimises a stand-in with that gradient."""

    teaches_mask: bool = False

    def train_step(self, trainer):
        step, weights = trainer.forward(), list(trainer.model.parameters())
        gradients = [torch.autograd.grad(risk, weights, retain_graph=True) for risk in step.risks]
        if self.teaches_mask:
            step.risks.mean().backward()
            trainer.model.zero_grad()
        votes = [torch.stack(parts).sign().mean(dim=0) for parts in zip(*gradients, strict=True)]
        trainer.minimize(sum((weight * vote).sum() for weight, vote in zip(weights, votes, strict=True)))
        return step.risks.mean()


@dataclass(frozen=True)
class Forgetful(Reptile):
    forgotten: float = 1.0
