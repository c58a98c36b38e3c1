"""What planning keeps of a data set and of a model, after building each once."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from shiftsweep.core.datasets import Splits
from shiftsweep.core.engine.balancing import has_attributes
from shiftsweep.core.evaluation.evaluate import dominant_class
from shiftsweep.core.seeding import global_stream
from shiftsweep.core.tasks import Task
from shiftsweep.errors import SettingError
from shiftsweep.results.store.attachments import Samples
from shiftsweep.results.store.config import ComponentConfig
from shiftsweep.results.store.records import DataFacts
from shiftsweep.sweeps.plan.components import Component
from shiftsweep.sweeps.plan.resolving.samples import take_samples

MAX_WEIGHTS = 2_000_000_000


@dataclass(frozen=True)
class DataShape:
    """It `tests_ranking` if a test environment has two classes, which AUROC and average precision need.

    With `other_inputs`, as in `Splits`, it has two rows as an `example`.
    """

    facts: DataFacts
    digest: str
    input_shape: tuple[int, ...]
    outputs: int
    train_rows: list[int]
    columns: int
    has_probe: bool
    has_attributes: bool
    offers_attributes: bool
    samples: Samples | None
    has_rare_class: bool
    tests_ranking: bool
    task: Task
    other_inputs: str | None
    example: Tensor | None

    @property
    def has_classes(self) -> bool:
        return self.facts.score != "rmse"


@dataclass(frozen=True)
class ModelShape:
    weights: int
    has_statistics: bool
    is_one_layer: bool = False


def build_data(component: Component, config: ComponentConfig, seed: int, data_dir: Path) -> Splits:
    with global_stream(seed, "data"):
        splits = component.create(config.settings).build(seed, data_dir)
    if not isinstance(splits, Splits):
        raise SettingError("name", f"`build` of {config.name} must return shiftsweep.core.Splits")
    if not splits.test:
        raise SettingError("name", f"`build` of {config.name} must return at least one test environment")
    return splits


def check_inferable(shape: DataShape) -> None:
    if len(shape.train_rows) < 2:
        raise SettingError("groups", "inferring them needs two or more training environments")


def check_weights(weights: int) -> None:
    if weights > MAX_WEIGHTS:
        raise SettingError("name", f"the model has {weights:,} weights; the limit is {MAX_WEIGHTS:,}")


def describe_data(splits: Splits) -> DataShape:
    task, rows = splits.task, [len(environment) for environment in splits.train.values()]
    facts = DataFacts(
        score=task.score_name,
        train_envs=list(splits.train),
        test_envs=list(splits.test),
        has_shifted_val=bool(splits.shifted_val),
        chance=None if task.kind == "regression" else 1 / max(2, task.outputs),
        ceiling=splits.ceiling,
        has_groups=task.kind != "regression" and all(env.attributes is not None for _, _, env in splits.environments()),
        train_rows=rows,
        test_rows=sum(map(len, splits.test.values())),
        site_folds=dict(splits.site_folds),
    )
    return DataShape(
        facts,
        splits.digest(),
        splits.input_shape,
        task.outputs,
        rows,
        splits.column_count,
        splits.probe is not None,
        has_attributes(splits.with_offered_attributes().train.values()),
        splits.offers_attributes,
        take_samples(splits),
        dominant_class(splits) is not None,
        task.kind != "regression" and any(len(env.targets.unique()) > 1 for env in splits.test.values()),
        task,
        splits.other_inputs,
        next(iter(splits.train.values())).inputs[:2].clone() if splits.other_inputs else None,
    )
