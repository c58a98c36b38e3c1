"""Running a model under a mask by the fastest way that gives the same loss and gradients."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from shiftsweep.core.datasets import Splits
from shiftsweep.core.engine.batches import Batches
from shiftsweep.core.engine.chain import find_chain, find_perceptron
from shiftsweep.core.engine.chunking import activation_limit, in_chunks, rows_per_chunk
from shiftsweep.core.engine.perceptron import DensePass, Pass, activate, as_layers
from shiftsweep.core.engine.row_groups import group_rows
from shiftsweep.core.engine.shrinking import Shrinker
from shiftsweep.core.engine.sparse_perceptron import SparsePass, SparsePredictor, is_worth_it
from shiftsweep.core.evaluation.evaluate import Forward, checked_outputs
from shiftsweep.core.settings import TrainSettings
from shiftsweep.core.sparsity.column_mask import GATE, column_of_each_input
from shiftsweep.core.sparsity.cutting import Cut, cut_unread
from shiftsweep.core.sparsity.masking import masked_weights
from shiftsweep.core.sparsity.substitution import call_with, find_aliases
from shiftsweep.core.sparsity.units import Units
from shiftsweep.core.step_inputs import StepInputs

# A mask for each weight, by its name. A dense model has none.
Masks = Mapping[str, Tensor]


class Network:
    """With `plain`, every shortcut is off. That is the reference that the tests compare with."""

    def __init__(
        self,
        model: nn.Module,
        data: Splits,
        train: TrainSettings,
        seed: int,
        plain: bool = False,
        step_inputs: StepInputs | None = None,
    ) -> None:
        self._model = model
        self._outputs = data.task.outputs
        self._train = train
        self._device = next(iter(data.train.values())).inputs.device
        step_inputs = step_inputs or StepInputs(self._device)
        self._is_static = step_inputs.is_static
        self.batches = Batches(data, train, seed, step_inputs)
        # Each mask shrinks a network to other shapes, which would have to be compiled anew.
        self._can_cut = not (plain or (self._is_static and train.compile))
        self._links = find_chain(model, data.input_shape) if self._can_cut else None
        is_plain_cpu = (
            self._device.type == "cpu" and not self._is_static and train.precision is None and not train.compile
        )
        has_fixed_rows = self.batches.has_fixed_rows and not (train.input_dropout or train.augment)
        self._layers = (
            find_perceptron(model, data.input_shape) if is_plain_cpu and has_fixed_rows and not plain else None
        )
        self._is_perceptron = self._layers is not None
        self._gate = column_of_each_input(model) if self._is_perceptron and not self._links else None
        self._parts = [environment.inputs[:] for environment in data.train.values() if self._is_perceptron]
        self._chunk_rows: int | None = None
        if not (plain or self.batches.is_minibatch or self._is_perceptron):
            self._chunk_rows = rows_per_chunk(model, self.batches.inputs(0), activation_limit(self._device))
        # Not a bound method, whose reference cycle would keep a finished trial's memory until the collector runs.
        self._call: Callable[[dict[str, Tensor], Tensor], Tensor] = partial(call_with, model, find_aliases(model))
        self._call_in_training: Callable[[dict[str, Tensor], Tensor], Tensor] = self._call
        self._pass: Pass | None = None
        self._cut: Cut | None = None
        self._frozen: Masks = {}

    def compile(self) -> None:
        """The training pass of the model alone, for steps that are not compiled whole."""
        if self._call_in_training is self._call:
            self._call_in_training = torch.compile(self._call, dynamic=False)

    def freeze(self, masks: Masks | None) -> None:
        """Say that all further steps use these binary masks, or with None that they may differ."""
        if not self._is_frozen_with(masks or {}):
            self._frozen = {name: mask.clone() for name, mask in (masks or {}).items()}
            self._cut, self._pass = self._find_cut(self._frozen), None

    def training_outputs(
        self, step: int, masks: Masks, inputs: Tensor | None = None, weights: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        """For the step's batch, or for `inputs` in its place. With other `weights`, no buffer is written."""
        cut = self._cut if weights is None else None
        tensors = self._tensors(masks, cut) if weights is None else self._with_other(weights, masks)
        # The perceptron's own pass always goes back through every layer.
        is_head_only = self._train.head_steps and not next(self._model.parameters()).requires_grad
        if self._is_perceptron and inputs is None and weights is None and not is_head_only:
            return self._perceptron(self._in_order(tensors))
        inputs = self.batches.inputs(step) if inputs is None else inputs
        if self._train.input_dropout:
            inputs = _drop_out(inputs, self._train.input_dropout)
        forward = partial(self._forward, self._call_in_training, tensors, cut=cut)
        outputs = in_chunks(forward, inputs, self._chunk_rows) if self._chunk_rows else forward(inputs)
        if cut:
            cut.store_statistics(tensors)
        return outputs

    @torch.no_grad()
    def predictor(self, masks: Masks) -> Forward:
        """`masks` must be binary."""
        if self._is_static:  # On a GPU, finding the smaller network takes longer than running the whole one.
            return partial(self._forward, self._call, masked_weights(self._model, masks))
        cut = self._cut if self._is_frozen_with(masks) else self._find_cut(masks)
        tensors = self._tensors(masks, cut)
        if isinstance(cut, Shrinker) and self._is_sparse(cut):
            return SparsePredictor(cut.wires, self._in_order(tensors))
        # A method may have changed the model since, or added a hook.
        if self._is_perceptron and find_perceptron(self._model, self._parts[0].shape[1:]) == self._layers:
            layers = as_layers(self._in_order(tensors))
            return lambda inputs: checked_outputs(activate(layers, inputs.flatten(1))[-1], len(inputs), self._outputs)
        return partial(self._forward, self._call, tensors, cut=cut)

    @torch.no_grad()
    def whole(self, masks: Masks, inputs: Tensor) -> Tensor:
        """Through the model's own layers, so that its hooks are called and its buffers written."""
        return self._forward(self._call, masked_weights(self._model, masks), inputs)

    def _is_frozen_with(self, masks: Masks) -> bool:
        frozen = self._frozen
        return masks.keys() == frozen.keys() and all(torch.equal(mask, frozen[name]) for name, mask in masks.items())

    def _find_cut(self, masks: Masks) -> Cut | None:
        """The same for training and evaluation, so that a resumed trial rounds as it would have."""
        if self._can_cut and masks and (units := Units.of(self._model)):
            return cut_unread(self._model, units.groups, masks, trains=True)
        links = self._links or []
        is_masked = links and masks.keys() == {f"{link.name}.weight" for link in links}
        # The gradient of a strided 1×1 convolution is unsafe with fewer than `VECTOR_CHANNELS`.
        convolutions = (link.layer for link in links if isinstance(link.layer, nn.Conv2d))
        is_safe = not any(layer.kernel_size == (1, 1) and layer.stride != (1, 1) for layer in convolutions)
        return Shrinker(self._model, links, masks) if is_masked and is_safe else None

    def _tensors(self, masks: Masks, cut: Cut | None) -> dict[str, Tensor]:
        masked = masked_weights(self._model, masks)
        return cut.tensors(masked) if cut else masked

    def _with_other(self, weights: Mapping[str, Tensor], masks: Masks) -> dict[str, Tensor]:
        buffers = {name: buffer.clone() for name, buffer in self._model.named_buffers()}
        return {**buffers, **weights, **masked_weights(self._model, masks, weights)}

    def _in_order(self, tensors: dict[str, Tensor]) -> list[Tensor]:
        """The perceptron's weights and biases. A gate on the columns joins the first weight."""
        names = [f"{link.name}.{kind}" for link in self._layers or () for kind in ("weight", "bias")]
        found = [tensors[name] if name in tensors else self._model.get_parameter(name) for name in names]
        if self._gate is not None:
            factors = tensors[GATE] if GATE in tensors else self._model.get_parameter(GATE)
            found[0] = found[0] * factors.index_select(0, self._gate)
        return found

    def _is_sparse(self, shrinker: Shrinker) -> bool:
        wires = [shrinker.wires[0][:, shrinker.used_inputs], *shrinker.wires[1:]]
        return self._is_perceptron and is_worth_it(wires, sum(map(len, self._parts)), self._parts[0].dtype)

    def _perceptron(self, parameters: Sequence[Tensor]) -> Tensor:
        if self._pass is None:
            shrinker = self._cut if isinstance(self._cut, Shrinker) else None
            groups = group_rows(self._parts, shrinker.used_inputs if shrinker else None)
            if shrinker and self._is_sparse(shrinker):
                self._pass = SparsePass(groups, shrinker.wires)
            else:
                self._pass = DensePass(groups, [len(bias) for bias in parameters[1::2]])
        return checked_outputs(self._pass(parameters), sum(map(len, self._parts)), self._outputs)

    def _forward(
        self, call: Callable[..., Tensor], tensors: dict[str, Tensor], inputs: Tensor, cut: Cut | None = None
    ) -> Tensor:
        is_halved = self._train.precision == "bf16"
        with (
            torch.autocast(self._device.type, torch.bfloat16) if is_halved else nullcontext(),
            cut.sized() if cut else nullcontext(),
        ):
            outputs = checked_outputs(call(tensors, inputs), len(inputs), self._outputs)
        # The penalty is a small difference of large sums, so it needs full precision.
        return outputs.float() if is_halved else outputs


def _drop_out(inputs: Tensor, chance: float) -> Tensor:
    # Twice as fast on a CPU as torch's own dropout.
    return inputs * torch.rand_like(inputs).ge_(chance).div_(1 - chance)
