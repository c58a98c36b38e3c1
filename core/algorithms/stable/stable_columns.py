from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from shiftsweep.core.algorithms.baselines.base import Baseline, Fitted, pooled_rows
from shiftsweep.core.algorithms.baselines.boosted_trees import BoostedTrees
from shiftsweep.core.algorithms.baselines.linear import LinearModel
from shiftsweep.core.algorithms.stable.search import TOLERANCE, Finding, search_columns
from shiftsweep.core.checks import check_range
from shiftsweep.core.datasets import Splits
from shiftsweep.core.engine.network import Masks
from shiftsweep.core.evaluation.evaluate import Metrics
from shiftsweep.core.sparsity.column_mask import GATE, behind_gate, column_of_each_input
from shiftsweep.core.training.algorithm import BuildNetwork
from shiftsweep.core.training.trainer import Trainer

# Rows times inputs. On more, a linear model takes seconds and seldom wins, and the trees get fewer rounds.
_LARGE = 300_000
# What the columns that seem to add nothing must take off the validation loss.
_GAIN_OF_WIDER = 0.03


class _QuickTrees(BoostedTrees):
    max_rounds = 60


_MODELS: dict[str, LinearModel | BoostedTrees] = {
    "linear": LinearModel(),
    "trees": BoostedTrees(),
    "quick_trees": _QuickTrees(tree_lr=0.3),
}


class _Fit(NamedTuple):
    loss: float
    module: nn.Module
    choices: dict[str, Any]


@dataclass(frozen=True)
class StableColumns(Baseline):
    """Trees or a linear model, on the most accurate columns whose errors do not differ between the environments.

    This is invariant causal prediction (Peters et al. 2016), used to predict. If no subset passes, it keeps all.

    Columns fail if letting an additive model differ by environment gains over `stable_tolerance` of what it explains,
    at p < 0.01 after Bonferroni's correction. A subset must explain a quarter of what all columns do.
    """

    compares_environments: ClassVar[bool] = True
    seeks_invariance = True

    stable_tolerance: float = TOLERANCE

    def __post_init__(self) -> None:
        check_range("stable_tolerance", self.stable_tolerance, 0, 1)

    def build_model(self, network: BuildNetwork, data: Splits) -> nn.Module:
        return behind_gate(super().build_model(network, data), data.input_shape, data.columns)

    def setup(self, trainer: Trainer) -> dict[str, Any]:
        fitted = Fitted(trainer.model.get_submodule("model"), trainer.device)
        return {"fitted": fitted, "kept": torch.ones_like(trainer.model.get_parameter(GATE)).bool(), "found": {}}

    def masks(self, trainer: Trainer) -> Masks:
        return {GATE: trainer.state["kept"]}

    def evaluation_metrics(self, trainer: Trainer) -> Metrics:
        return {("model", "all", name): value for name, value in trainer.state["found"].items()}

    def fit(self, trainer: Trainer) -> nn.Module:
        module = _fit_as_chosen(trainer) if trainer.choices else self._choose(trainer)
        trainer.state["kept"] = _flags(trainer, trainer.choices["columns"]).to(trainer.device)
        return module

    def _choose(self, trainer: Trainer) -> nn.Module:
        finding = search_columns(trainer, self.stable_tolerance)
        kept = finding.subset.columns if finding and finding.subset else frozenset(range(len(trainer.state["kept"])))
        has_words = bool(finding and finding.has_words)
        best = _best_fit(trainer, kept, has_words)
        if finding and finding.wider > kept:
            wider = _best_fit(trainer, finding.wider, has_words)
            best = wider if wider.loss < (1 - _GAIN_OF_WIDER) * best.loss else best
        trainer.state["found"], trainer.choices = _as_metrics(finding), best.choices
        return best.module


def _as_metrics(finding: Finding | None) -> dict[str, float]:
    """The same names in every trial. The last three are of the columns that are kept."""
    whole, kept = (finding.whole, finding.subset or finding.whole) if finding else (None, None)
    return {
        "all_columns_pass": float(not finding or finding.all_pass),
        "subset_passes": float(kept is not whole),
        "all_columns_instability": float(whole.instability) if whole else 0.0,
        "all_columns_p_value": whole.p_value if whole else 1.0,
        "p_value": kept.p_value if kept else 1.0,
        "instability": float(kept.instability) if kept else 0.0,
        "explained_share": kept.explained / whole.explained if kept and whole else 1.0,
    }


def _flags(trainer: Trainer, columns: list[int]) -> Tensor:
    return torch.isin(torch.arange(len(trainer.state["kept"])), torch.tensor(columns))


def _places(trainer: Trainer, columns: list[int]) -> Tensor:
    return _flags(trainer, columns)[column_of_each_input(trainer.model)].nonzero()[:, 0]


def _suitable_models(trainer: Trainer, columns: list[int], has_words: bool) -> list[str]:
    if trainer.task.kind == "regression" and trainer.task.outputs > 1:
        return ["linear"]
    values = len(_places(trainer, columns)) * sum(map(len, trainer.train.values()))
    return ["linear" if has_words else "quick_trees"] if values > _LARGE else ["linear", "trees"]


def _best_fit(trainer: Trainer, columns: Iterable[int], has_words: bool) -> _Fit:
    """The model of these columns with the lowest validation loss."""
    (held, answers), kept, fits = pooled_rows(trainer, "val"), sorted(columns), []
    for model in _suitable_models(trainer, kept, has_words):
        trainer.choices = {"columns": kept, "model": model}
        module = _fit_as_chosen(trainer)
        fits.append(_Fit(float(trainer.task.risk(module(held).detach(), answers)), module, trainer.choices))
    return min(fits, key=lambda fit: fit.loss)


def _fit_as_chosen(trainer: Trainer) -> nn.Module:
    """It takes all inputs, and reads only those of the chosen columns."""
    places = _places(trainer, trainer.choices["columns"])
    return _MODELS[trainer.choices["model"]].fit(trainer, places)
