"""A model with a loss and data, as a problem."""

import copy
from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from shiftsweep.core.checks import check_range
from shiftsweep.core.ridge.problem import Problem
from shiftsweep.core.seeding import stream
from shiftsweep.core.sparsity.substitution import call_with, find_aliases, unflatten
from shiftsweep.errors import InputError

# Inputs and targets.
Rows = tuple[Tensor, Tensor]

_CHUNK_ROWS = 4096
PREDICTION_ROWS = 2000


class NetworkProblem(Problem):
    """The parameters are the model's trainable ones, in order. The model itself is never changed.

    It runs in evaluation mode, since a Hessian needs a loss that is the same each time.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = copy.deepcopy(model).eval()
        self._aliases = find_aliases(model)
        self._shapes = {name: p.shape for name, p in model.named_parameters() if p.requires_grad}
        if not self._shapes:
            raise InputError("the model has no trainable parameters")

    def initial(self) -> Tensor:
        return self._flatten(self._model)

    def restart(self) -> Tensor:
        # On the CPU, so that a seed gives the same weights on every device.
        model = copy.deepcopy(self._model).cpu()
        for layer in model.modules():
            if reset := getattr(layer, "reset_parameters", None):
                reset()
        theta = self._flatten(model).to(self.initial())
        return super().restart() if torch.equal(theta, self.initial()) else theta

    def network(self, theta: Tensor) -> nn.Module:
        """A copy of the model with these parameters."""
        model = copy.deepcopy(self._model)
        for name, weight in unflatten(theta, self._shapes).items():
            model.get_parameter(name).data.copy_(weight)
        return model

    def _flatten(self, model: nn.Module) -> Tensor:
        return torch.cat([model.get_parameter(name).detach().flatten() for name in self._shapes])

    def _outputs(self, theta: Tensor, inputs: Tensor) -> Tensor:
        outputs: Tensor = call_with(self._model, self._aliases, unflatten(theta, self._shapes), inputs)
        return outputs


class ModelProblem(NetworkProblem):
    """A torch module as a problem. Each split is a pair of tensors or arrays, or a `TensorDataset`.

    The module runs in evaluation mode, and is not modified. The Hessian is that of `hessian_rows` evenly spaced
    training rows. A classifier's validation score is its accuracy, and any other model's is minus its validation loss.
    `classifies` says which it is, by default from the shapes of the outputs and targets.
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
        classifies: bool | None = None,
    ) -> None:
        check_range("hessian_rows", hessian_rows, 1)
        check_range("batch_size", batch_size, 1)
        train, val = _as_rows("train", train), _as_rows("val", val)
        test = None if test is None else _as_rows("test", test)
        super().__init__(model)
        self._criterion = loss
        dtype = self.initial().dtype
        train, val = _in_precision(train, dtype), _in_precision(val, dtype)
        self._train, self._val, self._test = train, val, test and _in_precision(test, dtype)
        spaced = spaced_rows(len(train[0]), min(hessian_rows, len(train[0])))
        self._fixed = (train[0][spaced], train[1][spaced])
        self._batch_size = batch_size
        with torch.no_grad():
            outputs = self._outputs(self.initial(), self._fixed[0])
        self._has_class_axis = outputs.ndim > 1 and outputs.shape[1] > 1 and outputs.shape != self._fixed[1].shape
        fits = outputs.ndim <= 2 and (outputs.numel() == self._fixed[1].numel() or self._has_class_axis)
        is_yes_or_no = not self._has_class_axis and set(train[1].unique().tolist()) == {0, 1}
        has_classes = self._has_class_axis and not train[1].is_floating_point()
        if classifies and not (fits and (is_yes_or_no or has_classes)):
            raise InputError("to classify, give outputs (rows, classes) with class numbers, or one for each 0/1 target")
        self._classifies = fits and (is_yes_or_no or has_classes) if classifies is None else classifies
        # A logit says yes above 0, and a probability above one half.
        self._threshold = 0.5 if self._gives_probabilities() else 0.0

    @property
    def batches_in_loss(self) -> float:
        return len(self._fixed[0]) / min(self._batch_size, len(self._train[0]))

    def loss(self, theta: Tensor) -> Tensor:
        return self._criterion(self._outputs(theta, self._fixed[0]), self._fixed[1])

    def batch_loss(self, theta: Tensor, generator: torch.Generator) -> Tensor:
        inputs, targets = self._train
        if len(inputs) > self._batch_size:
            rows = torch.randint(len(inputs), (self._batch_size,), generator=generator).to(inputs.device)
            inputs, targets = inputs[rows], targets[rows]
        return self._criterion(self._outputs(theta, inputs), targets)

    def validation(self, theta: Tensor) -> float:
        score = self._measure(theta, self._val)
        return score if self._classifies else -score

    def metrics(self, theta: Tensor) -> dict[str, float]:
        name = "test_accuracy" if self._classifies else "test_loss"
        return {name: self._measure(theta, self._test)} if self._test else {}

    def predictions(self, theta: Tensor) -> Tensor | None:
        return self._classes(self._outputs(theta, self._val[0][:PREDICTION_ROWS])) if self._classifies else None

    def _gives_probabilities(self) -> bool:
        """Large weights push logits out of [0, 1], and probabilities never."""
        theta = 10 * torch.randn(len(self.initial()), generator=stream(0, "check")).to(self.initial())
        with torch.no_grad():
            outputs = torch.cat([self._outputs(sign * theta, self._fixed[0]) for sign in (1, -1)])
        return not bool(((outputs < 0) | (outputs > 1)).any())

    def _classes(self, outputs: Tensor) -> Tensor:
        return (outputs.argmax(dim=1) if self._has_class_axis else (outputs > self._threshold).long()).flatten()

    def _measure(self, theta: Tensor, rows: Rows) -> float:
        inputs, targets = rows
        outputs = torch.cat([self._outputs(theta, chunk) for chunk in inputs.split(_CHUNK_ROWS)])
        if self._classifies:
            return int(torch.count_nonzero(self._classes(outputs) == targets.flatten())) / targets.numel()
        return float(self._criterion(outputs, targets))


def spaced_rows(available: int, count: int) -> Tensor:
    return torch.linspace(0, available - 1, count, dtype=torch.float64).long()


def _as_rows(name: str, given: Any) -> Rows:
    try:
        inputs, targets = map(torch.as_tensor, getattr(given, "tensors", None) or given[:3])
    except (TypeError, ValueError, RuntimeError, KeyError) as error:
        raise InputError(
            f"{name} must be a pair of tensors or arrays, inputs and targets, or a TensorDataset"
        ) from error
    if not (inputs.ndim and targets.ndim and len(inputs) == len(targets) > 0):
        raise InputError(f"{name} has inputs of shape {tuple(inputs.shape)} and targets of {tuple(targets.shape)}")
    # Copies, since a view would bring all of its base along when it is sent to a worker.
    inputs, targets = (t.clone() if t.untyped_storage().nbytes() > t.nbytes else t for t in (inputs, targets))
    return inputs, targets


def _in_precision(rows: Rows, dtype: torch.dtype) -> Rows:
    inputs, targets = (tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in rows)
    return inputs, targets
