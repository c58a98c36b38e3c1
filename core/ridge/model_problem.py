"""A model with a loss and data, as a problem."""

import copy
from collections.abc import Callable
from types import MappingProxyType

import torch
from torch import Tensor, nn

from shiftsweep.core.checks import check_range
from shiftsweep.core.ridge.problem import Problem
from shiftsweep.core.substitution import call_with, find_aliases
from shiftsweep.errors import InputError

# Inputs and targets.
Rows = tuple[Tensor, Tensor]

_CHUNK_ROWS = 4096
_PREDICTION_ROWS = 2000


class ModelProblem(Problem):
    """The parameters are the model's trainable ones, in order. The model itself is never changed.

    It runs in evaluation mode, since a Hessian needs a loss that is the same each time. The Hessian
    is that of `hessian_rows` evenly spaced training rows. Integer targets mean a classifier, whose
    validation score is its accuracy; otherwise that score is minus the validation loss.
    """

    defaults = MappingProxyType({"saddle_steps": 0, "rides": 8, "ridges": 4, "max_depth": 1})

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[[Tensor, Tensor], Tensor],
        train: Rows,
        val: Rows,
        test: Rows | None = None,
        *,
        hessian_rows: int = 512,
        batch_size: int = 128,
    ) -> None:
        check_range("hessian_rows", hessian_rows, 1)
        check_range("batch_size", batch_size, 1)
        for name, rows in (("train", train), ("val", val), ("test", test)):
            if rows is not None and not len(rows[0]) == len(rows[1]) > 0:
                raise InputError(f"{name} has {len(rows[0])} inputs and {len(rows[1])} targets")
        self._model = copy.deepcopy(model).eval()
        self._aliases = find_aliases(model)
        self._shapes = {name: p.shape for name, p in model.named_parameters() if p.requires_grad}
        if not self._shapes:
            raise InputError("the model has no trainable parameters")
        self._criterion = loss
        # Copies, since a view would bring all of its base along when it is sent to a worker.
        self._train, self._val, self._test = (rows and _own(rows) for rows in (train, val, test))
        spaced = torch.linspace(0, len(train[0]) - 1, min(hessian_rows, len(train[0])), dtype=torch.float64).long()
        self._fixed = (train[0][spaced], train[1][spaced])
        self._batch_size = batch_size
        self._classifies = not train[1].is_floating_point()

    def initial(self) -> Tensor:
        return torch.cat([self._model.get_parameter(name).detach().flatten() for name in self._shapes])

    def loss(self, theta: Tensor) -> Tensor:
        return self._criterion(self._outputs(theta, self._fixed[0]), self._fixed[1])

    def batch_loss(self, theta: Tensor, generator: torch.Generator) -> Tensor:
        assert self._train is not None
        inputs, targets = self._train
        if len(inputs) > self._batch_size:
            rows = torch.randint(len(inputs), (self._batch_size,), generator=generator).to(inputs.device)
            inputs, targets = inputs[rows], targets[rows]
        return self._criterion(self._outputs(theta, inputs), targets)

    def validation(self, theta: Tensor) -> float:
        assert self._val is not None
        score = self._measure(theta, self._val)
        return score if self._classifies else -score

    def metrics(self, theta: Tensor) -> dict[str, float]:
        name = "test_accuracy" if self._classifies else "test_loss"
        return {name: self._measure(theta, self._test)} if self._test else {}

    def predictions(self, theta: Tensor) -> Tensor | None:
        assert self._val is not None
        return _classes(self._outputs(theta, self._val[0][:_PREDICTION_ROWS])) if self._classifies else None

    def _outputs(self, theta: Tensor, inputs: Tensor) -> Tensor:
        parts = theta.split([shape.numel() for shape in self._shapes.values()])
        weights = {name: part.view(shape) for (name, shape), part in zip(self._shapes.items(), parts, strict=True)}
        outputs: Tensor = call_with(self._model, self._aliases, weights, inputs)
        return outputs

    def _measure(self, theta: Tensor, rows: Rows) -> float:
        inputs, targets = rows
        outputs = torch.cat([self._outputs(theta, chunk) for chunk in inputs.split(_CHUNK_ROWS)])
        if self._classifies:
            return int(torch.count_nonzero(_classes(outputs) == targets.flatten())) / targets.numel()
        return float(self._criterion(outputs, targets))


def _own(rows: Rows) -> Rows:
    inputs, targets = (t.clone() if t.untyped_storage().nbytes() > t.nbytes else t for t in rows)
    return inputs, targets


def _classes(outputs: Tensor) -> Tensor:
    is_one_logit = outputs.ndim == 1 or outputs.shape[1] == 1
    return ((outputs > 0).long() if is_one_logit else outputs.argmax(dim=1)).flatten()
