"""SparseIRM's learned mask (Zhou et al. 2022), on any method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from shiftsweep.core.algorithms.stable.search import search_columns
from shiftsweep.core.datasets import Splits
from shiftsweep.core.engine.arithmetic import gpu_arithmetic
from shiftsweep.core.engine.network import Masks
from shiftsweep.core.evaluation.evaluate import Metrics
from shiftsweep.core.settings import Ranges
from shiftsweep.core.sparsity.column_mask import bar_all_but, behind_gate
from shiftsweep.core.sparsity.mask_search import MaskSearch
from shiftsweep.core.sparsity.mask_settings import MaskSettings
from shiftsweep.core.sparsity.unit_mask import MaskedUnits
from shiftsweep.core.sparsity.unit_tracing import find_units
from shiftsweep.core.training.algorithm import BuildNetwork, Wrapper
from shiftsweep.core.training.timeline import Change
from shiftsweep.core.training.trainer import Trainer


@dataclass(frozen=True, kw_only=True)
class Sparse(Wrapper, MaskSettings):
    """The method trains weights w·m, under SparseIRM's mask m (Zhou et al. 2022).

    Each step draws m = sigmoid((logit(s) + logistic noise)/τ), updates w and the keep probabilities s, and projects s
    onto {0 ≤ s ≤ 1, Σs ≤ K}, where K is the budget. Evaluations use a binary mask within the budget. Biases and
    normalisation layers are not masked. The mask counts the trial's steps, so it outlasts a restart of the method.
    """

    exportable = True

    @property
    def search_ranges(self) -> Ranges:  # type: ignore[override]
        if self.keep_columns:
            return {"keep_columns": {"around": 10, "against_shortcuts": True}}
        return {"keep": {"log": [0.05, 0.95], "against_shortcuts": True}}

    def build_model(self, network: BuildNetwork, data: Splits) -> nn.Module:
        model = super().build_model(network, data)
        return behind_gate(model, data.input_shape, data.columns) if self.keep_columns else model

    def setup(self, trainer: Trainer) -> dict[str, Any]:
        if self.keep_columns and self.screen_columns and (finding := search_columns(trainer)) and finding.subset:
            bar_all_but(trainer.model, finding.wider)
        if self.mask == "units":
            with gpu_arithmetic(None):
                find_units(trainer.model, next(iter(trainer.train.values())).inputs[:2]).attach(trainer.model)
        # At once, as the method's own `setup` may run the model.
        trainer.state["sparse.mask"] = MaskSearch(trainer.model, self, trainer.steps, trainer.seed, trainer.step_inputs)
        return trainer.state | super().setup(trainer)

    def timeline(self, steps: int) -> Sequence[Change]:
        changes = [*super().timeline(steps), Change(self.ramp_end, "mask reaches its budget")]
        if self.ramp_end:
            # A step ends by projecting onto the next one's budget.
            last_dense_step = min(self.ramp_start, self.ramp_end - 1)
            later = ("keep", "ramp_start", "ramp_end", "freeze_step")
            changes.append(Change(last_dense_step, "mask budget starts to fall", settings=later))
        if self.freeze_step is not None:
            changes.append(Change(self.freeze_step, "mask freezes"))
        return changes

    def train_step(self, trainer: Trainer) -> Tensor:
        loss, search = super().train_step(trainer), _search(trainer)
        if search.frozen is None:
            search.update(trainer.exact_step + 1)
        return loss

    def masks(self, trainer: Trainer) -> Masks:
        search = _search(trainer)
        return _both(search.masked.by_layer(search.binary_mask(trainer.steps_done)), super().masks(trainer))

    def drawn_masks(self, trainer: Trainer) -> Masks | None:
        search, inner = _search(trainer), super().drawn_masks(trainer)
        if search.frozen is not None and inner is None:
            return None
        drawn = search.masked.by_layer(search.training_mask(trainer.exact_step))
        return _both(drawn, super().masks(trainer) if inner is None else inner)

    def evaluation_metrics(self, trainer: Trainer) -> Metrics:
        search = _search(trainer)
        if trainer.steps_done:
            search.require_gradient()
        found = {"mask_entropy": search.entropy()}
        if isinstance(search.masked, MaskedUnits):
            found |= search.masked.count(search.binary_mask(trainer.steps_done))
        return super().evaluation_metrics(trainer) | {("model", "all", name): value for name, value in found.items()}

    def constant_metrics(self, trainer: Trainer) -> Metrics:
        name = "column_budget" if self.keep_columns else "operation_budget" if self.counts_operations else "budget"
        return super().constant_metrics(trainer) | {("model", "all", name): float(_search(trainer).masked.budget)}


def _search(trainer: Trainer) -> MaskSearch:
    search: MaskSearch = trainer.state["sparse.mask"]
    return search


def _both(masks: Masks, others: Masks) -> Masks:
    return {**masks, **{name: mask * masks[name] if name in masks else mask for name, mask in others.items()}}
