from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from shiftsweep.core.algorithms.baselines.base import Baseline, Fitted, pooled_rows, pooled_targets
from shiftsweep.core.algorithms.baselines.boosted_trees import BoostedTrees
from shiftsweep.core.algorithms.baselines.linear import LinearModel
from shiftsweep.core.algorithms.stable.judge import Judge
from shiftsweep.core.algorithms.stable.proposals import mask_proposals
from shiftsweep.core.algorithms.stable.search import Finding, find_stable
from shiftsweep.core.checks import check_range
from shiftsweep.core.datasets import Environment, Splits
from shiftsweep.core.engine.network import Masks
from shiftsweep.core.evaluation.evaluate import Metrics
from shiftsweep.core.sparsity.column_mask import GATE, behind_gate
from shiftsweep.core.training.algorithm import BuildNetwork
from shiftsweep.core.training.trainer import Trainer

_MODELS: dict[str, LinearModel | BoostedTrees] = {"linear": LinearModel(), "boosted_trees": BoostedTrees()}
# The search sees a sample of the rows, and takes the rarer classes as one.
_SEARCH_ROWS, _LEAST_ROWS_OF_A_SITE, _SEARCH_CLASSES = 6000, 200, 10
# Rows times inputs. On more, a linear model takes seconds, and seldom beats the trees.
_MOST_VALUES_FOR_LINEAR = 500_000
# What the columns that seem to add nothing must take off the validation loss.
_GAIN_OF_WIDER = 0.03


@dataclass(frozen=True)
class StableColumns(Baseline):
    """Trees or a linear model, on the most accurate columns whose errors do not differ between the environments.

    This is invariant causal prediction (Peters et al. 2016), used to predict. If no subset passes, it keeps all.
    """

    compares_environments: ClassVar[bool] = True
    seeks_invariance = True

    stable_tolerance: float = 0.01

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
        finding, subsets = self._search(trainer), [list(range(len(trainer.state["kept"])))]
        trainer.state["found"] = _as_metrics(finding)
        if finding and finding.subset:
            subsets = [sorted(columns) for columns in dict.fromkeys([finding.subset.columns, finding.wider])]
        held, answers = pooled_rows(trainer, "val")
        fits = []
        for number, columns in enumerate(subsets):
            for model in _suitable_models(trainer, columns):
                trainer.choices = {"columns": columns, "model": model}
                module = _fit_as_chosen(trainer)
                loss = float(trainer.task.risk(module(held).detach(), answers))
                fits.append((loss * (1 + number * _GAIN_OF_WIDER), module, trainer.choices))
        _, module, trainer.choices = min(fits, key=lambda fit: fit[0])
        return module

    def _search(self, trainer: Trainer) -> Finding | None:
        """None if there is nothing to compare, or nothing to predict with."""
        most = max(_LEAST_ROWS_OF_A_SITE, _SEARCH_ROWS // len(trainer.train))
        samples = [_sample(environment, most) for environment in trainer.train.values()]
        inputs = torch.cat([rows.inputs[:].reshape(len(rows), -1) for rows in samples]).cpu()
        targets, has_classes = pooled_targets(trainer.task, samples), trainer.task.kind != "regression"
        if len(samples) < 2 or bool((targets == targets[0]).all()):
            return None
        sites = torch.repeat_interleave(torch.tensor([len(rows) for rows in samples]))
        subjects = torch.cat(
            [torch.arange(len(rows)) if rows.subjects is None else rows.subjects.cpu() for rows in samples]
        )
        widths = _owners(trainer).bincount().tolist()
        columns = [column.numpy() for column in inputs.split(widths, dim=1)]
        coded = _one_hot(targets) if has_classes else targets
        judge = Judge(columns, coded.numpy(), has_classes, sites.numpy(), subjects.numpy())
        every = frozenset(range(len(widths)))
        propose = partial(mask_proposals, inputs, targets, sites, widths, trainer.task)
        return find_stable(judge, every, propose, self.stable_tolerance) if judge.shortlist(every) else None


def _sample(environment: Environment, most: int) -> Environment:
    """With each subject's rows together."""
    rows = torch.randperm(len(environment))[:most]
    if environment.subjects is not None:
        rows = rows[environment.subjects.cpu()[rows].argsort(stable=True)]
    return environment.take(rows)


def _one_hot(classes: Tensor) -> Tensor:
    ranks = classes.bincount().argsort(descending=True, stable=True).argsort()
    return nn.functional.one_hot(ranks[classes].clamp_max(_SEARCH_CLASSES - 1)).double()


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


def _owners(trainer: Trainer) -> Tensor:
    """The column of each input."""
    return trainer.model.get_buffer("gate.owners").flatten().cpu()


def _flags(trainer: Trainer, columns: list[int]) -> Tensor:
    return torch.isin(torch.arange(len(trainer.state["kept"])), torch.tensor(columns))


def _places(trainer: Trainer, columns: list[int]) -> Tensor:
    return _flags(trainer, columns)[_owners(trainer)].nonzero()[:, 0]


def _suitable_models(trainer: Trainer, columns: list[int]) -> list[str]:
    if trainer.task.kind == "regression" and trainer.task.outputs > 1:
        return ["linear"]
    values = len(_places(trainer, columns)) * sum(map(len, trainer.train.values()))
    return list(_MODELS) if values <= _MOST_VALUES_FOR_LINEAR else ["boosted_trees"]


def _fit_as_chosen(trainer: Trainer) -> nn.Module:
    """It takes all inputs, and reads only those of the chosen columns."""
    places = _places(trainer, trainer.choices["columns"])
    return _MODELS[trainer.choices["model"]].fit(trainer, places)
