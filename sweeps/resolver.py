"""From a method and its settings to a trial's complete configuration, refusing what cannot train."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shiftsweep.core.datasets import Splits
from shiftsweep.core.masking import count_budget
from shiftsweep.core.methods import make_recipe
from shiftsweep.core.seeding import global_stream
from shiftsweep.core.trial import count_maskable
from shiftsweep.errors import InputError, SettingError
from shiftsweep.names import find_name
from shiftsweep.results.records import Config, DataFacts, content_id
from shiftsweep.search_spaces.values import coerce
from shiftsweep.sweeps.components import find_component, one_line
from shiftsweep.sweeps.routing import Router, Settings

MAX_WEIGHTS = 2_000_000_000
# A step's fixed cost, in units of one row through one weight.
_STEP_OVERHEAD = 2e7


@dataclass(frozen=True)
class DataShape:
    """What planning keeps of a data set after building it once."""

    facts: DataFacts
    digest: str
    input_shape: tuple[int, ...]
    outputs: int
    train_rows: list[int]
    has_oracle: bool


class Resolver:
    def __init__(
        self, data: Mapping[str, Any], model: Mapping[str, Any], train: Mapping[str, Any], data_dir: Path
    ) -> None:
        data_name, data = take_key("data", data, "name", default=None)
        model_name, model = take_key("model", model, "name", default="mlp")
        self.data = find_component("data", data_name)
        self.model = find_component("model", model_name)
        self.router = Router(self.data, self.model)
        self.base: Settings = {}
        for section, values in (("data", data), ("model", model), ("train", train)):
            self.base |= self.router.check(section, values, section)
        self._data_dir = data_dir
        self._shapes: dict[str, DataShape] = {}
        self._weights: dict[str, int] = {}

    def resolve(self, method: str, overrides: Settings) -> Config:
        settings = self.base | overrides
        with _section("data", settings) as values:
            data = self.data.resolve(values)
            shape = self.shape(data)
        with _section("model", settings) as values:
            model = self.model.resolve(values)
            weights = self._count_weights(model, shape)
        with _section("train", settings) as values:
            recipe = make_recipe(method, **values)
            if recipe.mask:
                count_budget(recipe.mask.keep, weights)
        if recipe.oracle and not shape.has_oracle:
            raise SettingError("methods", f"the oracle needs `remove_spurious`, which {data['name']} lacks")
        return {
            "method": method,
            "data": data,
            "data_digest": shape.digest,
            "data_code": self.data.code_digest,
            "model": model,
            "model_code": self.model.code_digest,
            "train": recipe.settings(),
        }

    def shape(self, data: dict[str, Any]) -> DataShape:
        key = content_id(data)
        if key not in self._shapes:
            with global_stream(0, "data"):
                splits = self.data.create(data).build(0, self._data_dir)
            if not isinstance(splits, Splits):
                raise SettingError("name", f"`build` of {data['name']} must return shiftsweep.core.Splits")
            self._shapes[key] = _describe(splits)
        return self._shapes[key]

    def cost(self, config: Config) -> float:
        """A trial's work in arbitrary units, for ordering trials and estimating the time left."""
        shape, train = self.shape(config["data"]), config["train"]
        rows = sum(min(rows, train["batch_size"] or rows) for rows in shape.train_rows)
        return float(train["steps"] * (rows * self._count_weights(config["model"], shape) + _STEP_OVERHEAD))

    def _count_weights(self, model: dict[str, Any], shape: DataShape) -> int:
        key = content_id([model, shape.input_shape, shape.outputs])
        if key not in self._weights:
            self._weights[key] = count_maskable(self.model.create(model), shape.input_shape, shape.outputs)
        if (weights := self._weights[key]) > MAX_WEIGHTS:
            raise SettingError("name", f"the model has {weights:,} weights; the limit is {MAX_WEIGHTS:,}")
        return weights


def take_key(origin: str, values: Mapping[str, Any], key: str, default: str | None) -> tuple[str, dict[str, Any]]:
    """Split the entry that names a thing from those that set it up."""
    spellings = [given for given in values if find_name(given, [key])]
    if len(spellings) > 1:
        raise SettingError(f"{origin}.{spellings[1]}", f"duplicate key; {key!r} is already given")
    name = values[spellings[0]] if spellings else default
    if name is None:
        raise SettingError(f"{origin}.{key}", "is missing")
    return coerce(f"{origin}.{key}", name, str), {k: v for k, v in values.items() if k not in spellings}


@contextmanager
def _section(section: str, settings: Settings) -> Iterator[dict[str, Any]]:
    """Give a section's values, and blame any error on the key of the spec that the value came from."""
    given = {setting.name: item for setting, item in settings.items() if setting.section == section}
    try:
        yield {name: item.value for name, item in given.items()}
    except SettingError as error:
        origin = given[error.key].origin if error.key in given else f"{section}.{error.key}"
        raise SettingError(origin, error.cause) from error
    except InputError:
        raise
    except Exception as error:  # From a user's own component.
        raise SettingError(section, f"cannot be built: {one_line(error)}") from error


def _describe(splits: Splits) -> DataShape:
    task = splits.task
    facts = DataFacts(
        score=task.score_name,
        train_envs=list(splits.train),
        test_envs=list(splits.test),
        has_shifted_val=bool(splits.shifted_val),
        chance=None if task.kind == "regression" else 1 / max(2, task.outputs),
        ceiling=splits.ceiling,
    )
    rows = [len(environment) for environment in splits.train.values()]
    return DataShape(facts, splits.digest(), splits.input_shape, task.outputs, rows, bool(splits.remove_spurious))
