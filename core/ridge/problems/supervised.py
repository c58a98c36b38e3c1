"""A spec's own model and data, as a problem."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from statistics import fmean
from types import MappingProxyType
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from shiftsweep.core.checks import check_positive, check_range
from shiftsweep.core.datasets import Environment, Splits
from shiftsweep.core.datasets.inputs.torch_rows import gather
from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.evaluation.evaluate import checked_outputs, outputs_for
from shiftsweep.core.evaluation.scores import Predictions
from shiftsweep.core.evaluation.sides import measure_sides
from shiftsweep.core.models import Model
from shiftsweep.core.models.calling import try_on_rows
from shiftsweep.core.ridge.model_problem import PREDICTION_ROWS, ModelProblem, NetworkProblem, Rows, spaced_rows
from shiftsweep.core.seeding import all_global_streams


@dataclass(frozen=True)
class Supervised:
    """The spec's `model` on its `data`. L is the mean of the training environments' risks.

    It starts from the model's initial weights times `init_scale`. Small weights are close to a saddle.
    """

    init_scale: float = 1.0
    rank_by: Literal["worst_env", "train_domain", "worst_group"] = "worst_env"
    hessian_rows: int = 512
    batch_size: int = 128

    def __post_init__(self) -> None:
        check_positive("init_scale", self.init_scale)
        check_range("hessian_rows", self.hessian_rows, 1)
        check_range("batch_size", self.batch_size, 1)

    def on(self, model: Model, data: Splits, seed: int) -> "SupervisedProblem":
        with all_global_streams(seed, "initial weights"):
            return SupervisedProblem(self, model, data)


class SupervisedProblem(NetworkProblem):
    """Every environment gives the same number of rows to the Hessian, and to a batch."""

    defaults = MappingProxyType(
        {**ModelProblem.defaults, "finish_optimizer": "adam", "finish_lr": 0.003, "finish_steps": 500}
    )

    def __init__(self, settings: Supervised, model: Model, data: Splits) -> None:
        self._settings, self._builder = settings, model
        self._data = replace(data, remove_spurious=None, show=None, probe=None)
        # How many were inferred, if solutions are ranked by them.
        self.shortcuts = data.shortcut_test.shortcuts if data.shortcut_test else None
        self._example = next(iter(data.train.values())).inputs[:2].cpu()
        super().__init__(self._new_network())
        self._fixed = _pool(_spaced(data.train.values(), settings.hessian_rows, repeats=True))
        # The shifted rows are those on which a shortcut and the real feature give different answers.
        is_inferred = settings.rank_by == "worst_group"
        shifted = _where_shortcuts_fail(data) if is_inferred else data.shifted_val.values()
        self._compared = _pool(_spaced([*data.val.values(), *shifted], PREDICTION_ROWS, repeats=is_inferred))[0]

    @property
    def batches_in_loss(self) -> float:
        environments = len(self._data.train)
        return len(self._fixed[1]) / (environments * _share(self._settings.batch_size, environments))

    def restart(self) -> Tensor:
        return self._flatten(self._new_network()).to(self._fixed[0].device)

    def loss(self, theta: Tensor) -> Tensor:
        return self._risk(theta, self._fixed)

    def batch_loss(self, theta: Tensor, generator: torch.Generator) -> Tensor:
        environments = self._data.train.values()
        size = _share(self._settings.batch_size, len(environments))
        batch = _pool((env, torch.randint(len(env), (size,), generator=generator)) for env in environments)
        return self._risk(theta, batch)

    def validation(self, theta: Tensor) -> float:
        if self._settings.rank_by == "worst_group" and self.shortcuts:
            return self._worst_side(theta)
        objective_values = [self._sign * self._score(theta, env) for env in self._data.val.values()]
        if self._settings.rank_by != "worst_env":
            return fmean(objective_values)
        return min(objective_values + [self._sign * self._score(theta, env) for env in self._data.shifted_val.values()])

    def metrics(self, theta: Tensor) -> dict[str, float]:
        task = self._data.task
        tests = {f"test/{name}/{task.score_name}": self._score(theta, env) for name, env in self._data.test.items()}
        found = {
            f"train_{task.score_name}": fmean(self._score(theta, env) for env in self._data.train.values()),
            f"test_{task.score_name}": fmean(tests.values()),
            f"worst_env_{task.score_name}": min(tests.values(), key=lambda score: self._sign * score),
        }
        pairs = [(env.inputs, env.flipped) for env in self._data.test.values() if env.flipped is not None]
        if pairs and task.kind != "regression":
            predicted = ([task.predict(self._all_outputs(theta, rows)) for rows in pair] for pair in pairs)
            found["flip_rate"] = fmean(float((before != after).double().mean()) for before, after in predicted)
        return found | (tests if len(tests) > 1 else {})

    def predictions(self, theta: Tensor) -> Tensor | None:
        task = self._data.task
        return None if task.kind == "regression" else task.predict(self._all_outputs(theta, self._compared))

    def to(self, device: torch.device) -> Self:
        moved = super().to(device)
        moved._data, moved._example = self._data.to(device), self._example
        return moved

    @property
    def _sign(self) -> int:
        return -1 if self._data.task.kind == "regression" else 1

    @torch.no_grad()
    def _new_network(self) -> nn.Module:
        network = self._builder.build(self._data.input_shape, self._data.task.outputs).eval()
        try_on_rows(self._builder, network, self._example, self._data.task, self._data.task.outputs)
        for parameter in network.parameters():
            if parameter.requires_grad:
                parameter.mul_(self._settings.init_scale)
        return network

    def _outputs(self, theta: Tensor, inputs: Tensor) -> Tensor:
        return checked_outputs(super()._outputs(theta, inputs), len(inputs), self._data.task.outputs)

    def _all_outputs(self, theta: Tensor, inputs: Tensor | LazyRows) -> Tensor:
        return outputs_for(lambda rows: self._outputs(theta, rows), inputs)

    def _risk(self, theta: Tensor, rows: Rows) -> Tensor:
        return self._data.task.risk(self._outputs(theta, rows[0]), rows[1])

    def _score(self, theta: Tensor, environment: Environment) -> float:
        return self._data.task.score(self._all_outputs(theta, environment.inputs), environment.targets)

    def _worst_side(self, theta: Tensor) -> float:
        predictions = {}
        for name, environment in self._data.val.items():
            outputs = self._all_outputs(theta, environment.inputs)
            predictions[name] = Predictions(self._data.task, outputs, outputs, environment.targets)
        found = measure_sides(self._data, predictions, None)
        # Unlike `min`, this gives NaN if any side has it.
        return float(np.min([value for key, value in found.items() if key[2] == "objective_value"]))


def _where_shortcuts_fail(data: Splits) -> list[Environment]:
    """Of each training environment, the validation rows in which an inferred shortcut points to a wrong class."""
    marked = [(env, env.shortcut_fails.any(dim=1)) for env in data.val.values() if env.shortcut_fails is not None]
    return [env.take(fails.nonzero()[:, 0]) for env, fails in marked if fails.any()]


def _share(rows: int, environments: int) -> int:
    return -(-rows // environments)


def _spaced(
    environments: Collection[Environment], rows: int, repeats: bool = False
) -> list[tuple[Environment, Tensor]]:
    """With `repeats`, a small environment repeats its rows, so that it counts as much as the largest."""
    size = min(_share(rows, len(environments)), max(map(len, environments)))
    return [(env, spaced_rows(len(env), size if repeats else min(size, len(env)))) for env in environments]


def _pool(parts: Iterable[tuple[Environment, Tensor]]) -> Rows:
    moved = [(env, rows.to(env.targets.device)) for env, rows in parts]
    return gather([(env.inputs, rows) for env, rows in moved]), torch.cat([env.targets[rows] for env, rows in moved])
