"""Resolving the trials of a sweep that trains a model on data."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

from shiftsweep.core.algorithms.group_dro import GroupDRO
from shiftsweep.core.algorithms.mrm import MRM
from shiftsweep.core.algorithms.penalized import PENALTY_STARTS
from shiftsweep.core.algorithms.registry import RESERVED_LABELS
from shiftsweep.core.datasets import Splits
from shiftsweep.core.engine.balancing import has_attributes
from shiftsweep.core.method_class import BUILT_IN_METHODS, SETTING_TYPES, MethodClass
from shiftsweep.core.recipe import Recipe
from shiftsweep.core.settings import YIELDING_SETTINGS, YIELDING_STEP_SETTINGS, steps_for_epochs
from shiftsweep.core.sparsity.batch_norm import tracking_layers
from shiftsweep.core.sparsity.column_mask import check_column_budget
from shiftsweep.core.sparsity.masking import count_budget, maskable_weights
from shiftsweep.core.training.algorithm import check_task, layers
from shiftsweep.core.training.schedules import DEFAULT_SCHEDULE, SCHEDULES, STEP_SETTINGS
from shiftsweep.core.trial import sketch
from shiftsweep.errors import SettingError, one_line
from shiftsweep.names import FIRST_TRAIN_SETTINGS
from shiftsweep.results.analysis.selection import TRAINING_RULES
from shiftsweep.results.store.records import Card, Config, DataFacts, Samples, content_id
from shiftsweep.sweeps.plan.code_ids import CodeIds
from shiftsweep.sweeps.plan.components import FILE_DATASETS, later_model_settings
from shiftsweep.sweeps.plan.measures import find_metric
from shiftsweep.sweeps.plan.methods import Method
from shiftsweep.sweeps.plan.resolver import LATER_DATA_SETTINGS, Options, Resolver, section_values
from shiftsweep.sweeps.plan.routing import Setting, Settings
from shiftsweep.sweeps.plan.shapes import DataShape, ModelShape, build_data, check_weights, describe_data

# A step's fixed cost, in units of one row through one weight.
_STEP_OVERHEAD = 2e7
# Under a frozen mask, in dense weights.
_COST_OF_A_KEPT_WEIGHT = 4
_PASSES_OF_A_BASELINE = 100


class TrainingResolver(Resolver):
    rules = TRAINING_RULES

    def __init__(
        self,
        sections: Mapping[str, Mapping[str, Any]],
        data_dir: Path,
        code_ids: CodeIds,
        methods: Sequence[Method],
        metrics: Sequence[str],
    ) -> None:
        self.methods: dict[str, Method] = {
            name: Method(name, kind) for name, kind in BUILT_IN_METHODS.items() if name in RESERVED_LABELS
        }
        self.methods |= {method.name: method for method in methods}
        self._metrics = _describe_metrics(metrics)
        users = {
            name for method in methods if method.code for name in method.kind.fields.keys() - method.kind.shadowing
        }
        yielding = {f"train.{name}" for name in SETTING_TYPES.keys() - FIRST_TRAIN_SETTINGS - users}
        yielding |= {"data.folder", "data.digits", *LATER_DATA_SETTINGS}
        yielding |= later_model_settings(sections["model"])
        # In this spec these names mean the users' fields alone, as they did before there were such settings.
        self._taken = users & (YIELDING_SETTINGS | {"dro_groups"})
        steps = {f"train.{name}" for name in {*STEP_SETTINGS, *YIELDING_STEP_SETTINGS} - self._taken}
        steps |= {f"{_section(m, name)}.{name}" for m in self.methods.values() for name in m.kind.step_fields}
        classes = [kind for method in methods if method.code for layer in method.kind.layers for kind in layer.__mro__]
        super().__init__(
            sections, data_dir, code_ids, _setting_types(methods), yielding=yielding, steps=steps, users_methods=classes
        )
        self._sparse = self.router.find("", "train.sparse")
        self._shapes: dict[str, DataShape] = {}
        self._has_attributes: dict[str, bool] = {}
        self._models: dict[str, ModelShape] = {}
        self._prepared: set[tuple[str, str]] = set()

    def applies(self, setting: Setting, method: str, options: Options) -> bool:
        kind = self.methods[method].kind
        if setting.section == "method":
            return setting.name in kind.shadowing
        if setting.section != "train":
            return setting.section in _sections(kind)
        if self._is_anothers(setting.name, method):
            return False
        is_sparse = any(options.get(self._sparse, [self._sparse in self.base and self.base[self._sparse].value]))
        has_mask = is_sparse and kind.can_be_sparse
        return setting.name in kind.setting_types or (has_mask and setting.name in kind.with_mask.setting_types)

    def rank(self, setting: Setting, method: str) -> int:
        found = self.methods[method]
        is_users_field = bool(found.code) and setting.name in found.kind.fields
        if is_users_field and setting.section == _section(found, setting.name):
            return 2
        return int(self.applies(setting, method, {self._sparse: [True]}))

    def why_not(self, setting: Setting, method: str) -> str:
        if setting.section == "train" and self._is_anothers(setting.name, method):
            return f"is a field of one of the spec's own methods, so it does not apply to {method}; rename that field"
        needs_mask = self.applies(setting, method, {self._sparse: [True]})
        return super().why_not(setting, method) + " without `sparse: true`" * needs_mask

    def resolve(self, method: str, overrides: Settings) -> Config:
        settings, found = self.base | overrides, self.methods[method]
        with section_values("data", settings) as values:
            data = self.components["data"].resolve(values)
            shape = self.shape(data)
        digest = shape.digest
        if data["name"] in FILE_DATASETS:
            digest = self.code_ids.of_data(digest, shape.earlier_digest)
        config: Config = {"method": method, "data": data, "data_digest": digest}
        config["data_code"], weights = self.code_ids.of(self.components["data"].code), 0
        for section in _sections(found.kind)[1:]:
            if section not in self.components:
                raise SettingError("methods", f"{method} needs a penalty of your own: `penalty: module:object`")
            with section_values(section, settings) as values:
                config[section] = self.components[section].resolve(values)
                config[f"{section}_code"] = self.code_ids.of(self.components[section].code)
                weights = self._model_shape(config["model"], shape).weights
        shadowing = {key.name: given.value for key, given in settings.items() if key.section == "method"}
        with section_values("train", settings) as values:
            values = {name: value for name, value in values.items() if not self._is_anothers(name, method)}
            recipe = found.recipe(_with_steps(values, found.kind, shape), shadowing)
            has_classes, has_groups = shape.facts.score != "rmse", self._has_attributes[content_id(data)]
            recipe.train.check_data(shape.input_shape, has_classes, has_groups)
            if recipe.train.probe and not shape.has_probe:
                raise SettingError(
                    "probe", f"needs probe rows, which the built-in image sets have and {data['name']} lacks"
                )
            if recipe.mask:
                count_budget(recipe.mask.keep, weights)
                check_column_budget(recipe.mask.keep_columns or 0, shape.columns)
            for layer in layers(recipe.algorithm):
                if isinstance(layer, MRM) and layer.prune_keep is not None:
                    count_budget(layer.prune_keep, weights, "prune_keep")
                if isinstance(layer, GroupDRO):
                    layer.check_data(has_groups)
            resolved = found.as_config(recipe)
        check_task(recipe.algorithm, has_classes)
        if found.kind.overrides("prepare_data"):
            self._try_preparing(recipe, data)
        has_masks = found.kind.uses_model and (recipe.mask or found.kind.overrides("masks"))
        is_refitted = (has_masks or recipe.train.weight_averaging) and not recipe.train.freeze_batch_norm
        if is_refitted and self._model_shape(config["model"], shape).has_statistics:
            config["statistics"] = "fitted"  # A stored trial without this was evaluated with those of its training.
        config |= {"method_code": found.code.digest} if found.code else {}
        config |= {"metrics": self._metrics} if self._metrics else {}
        return config | {"dtype": self.dtype} | resolved

    def recipe(self, config: Config) -> Recipe:
        """From the code as it was planned with, whatever has been edited since."""
        penalty = self.components["penalty"].create(config["penalty"]) if "penalty" in config else None
        return self.methods[config["method"]].recipe_in(config, penalty)

    def warnings(self, config: Config, has_folds: bool) -> list[str]:
        steps, environments = config["train"]["steps"], len(self.facts(config).train_envs)
        found, recipe = [], self.recipe(config)
        if environments - has_folds == 1 and any(layer.compares_environments for layer in layers(recipe.algorithm)):
            where = "each fold has" if has_folds else "the data has"
            found.append(f"{where} a single training environment, so its penalty means nothing: it needs two or more")
        return found + [
            f"the warm-up lasts all {steps} steps, so no penalty acts"
            if change.name == PENALTY_STARTS
            else f"{change.name!r} comes after step {change.step}, but training ends at {steps}"
            for change in recipe.timeline.changes
            if change.step > steps or (change.step == steps and (change.settings or change.name == PENALTY_STARTS))
        ]

    def shape(self, data: dict[str, Any]) -> DataShape:
        key = content_id(data)
        if key not in self._shapes:
            splits = self._build_data(data)
            shape, self._has_attributes[key] = describe_data(splits), has_attributes(splits.train.values())
            if data["name"] in FILE_DATASETS:
                sample = self.components["data"].create(data).load(self.data_dir)
                shape = replace(shape, earlier_digest=sample.earlier_digest)
            self._shapes[key] = shape
        return self._shapes[key]

    def facts(self, config: Config) -> DataFacts:
        return self.shape(config["data"]).facts

    def samples(self, config: Config) -> Samples | None:
        return self.shape(config["data"]).samples

    def card(self, configs: list[Config]) -> Card | None:
        if configs[0]["data"]["name"] not in FILE_DATASETS:
            return None
        from shiftsweep.sweeps.user_data.card import make_card

        # Where a grid changes the rows or the columns, there is no one sample to describe or to judge by.
        if len({config["data_digest"] for config in configs}) > 1:
            return None
        sample = self.components["data"].create(configs[0]["data"]).load(self.data_dir)
        held_out = [name for c in configs if c["data"]["test_env"] is not None for name in self.facts(c).test_envs]
        return make_card(sample, list(dict.fromkeys(held_out)))

    def file_digests(self, config: Config) -> dict[str, str] | None:
        if config["data"]["name"] not in FILE_DATASETS:
            return None
        digests: dict[str, str] = self.components["data"].create(config["data"]).file_digests(self.data_dir)
        return digests

    def cost(self, config: Config) -> float:
        shape, train = self.shape(config["data"]), config["train"]
        if "model" not in config:
            return float(
                _PASSES_OF_A_BASELINE * (sum(shape.train_rows) * math.prod(shape.input_shape) + _STEP_OVERHEAD)
            )
        rows = sum(min(rows, train.get("batch_size") or rows) for rows in shape.train_rows)
        weights = self._model_shape(config["model"], shape).weights
        updates = (
            train["steps"] * train["updates"] + train["first_updates"] if "ridge_steps" in train else train["steps"]
        )
        work = updates * weights
        if (freeze := train.get("freeze_step")) is not None:
            frozen_weights = min(weights, _COST_OF_A_KEPT_WEIGHT * count_budget(train["keep"], weights))
            work -= max(0, updates - freeze) * (weights - frozen_weights)
        return float(rows * work + updates * _STEP_OVERHEAD)

    def _is_anothers(self, name: str, method: str) -> bool:
        found = self.methods[method]
        return name in self._taken and not (found.code and name in found.kind.fields)

    def _build_data(self, data: dict[str, Any]) -> Splits:
        return build_data(self.components["data"], data, 0, self.data_dir)

    def _try_preparing(self, recipe: Recipe, data: dict[str, Any]) -> None:
        if (key := (recipe.method, content_id(data))) not in self._prepared:
            try:
                recipe.algorithm.prepare_data(self._build_data(data))
            except Exception as error:
                raise SettingError("methods", one_line(error)) from error
            self._prepared.add(key)

    def _model_shape(self, model: dict[str, Any], shape: DataShape) -> ModelShape:
        key = content_id([model, shape.input_shape, shape.outputs])
        if key not in self._models:
            module = sketch(self.components["model"].create(model), shape.input_shape, shape.outputs)
            weights = sum(weight.numel() for weight in maskable_weights(module).values())
            self._models[key] = ModelShape(weights, bool(tracking_layers(module)))
        check_weights(self._models[key].weights)
        return self._models[key]


def _with_steps(train: dict[str, Any], kind: MethodClass, shape: DataShape) -> dict[str, Any]:
    """The section with the `steps` that its `epochs` come to."""
    if train.get("epochs") is None or "epochs" in kind.fields or not kind.uses_train_settings:
        return train
    if "steps" in train:
        raise SettingError("epochs", "cannot stand beside `steps`; give one of them")
    batch_size = (SCHEDULES[train.get("schedule", DEFAULT_SCHEDULE)] | train).get("batch_size")
    return train | {"steps": steps_for_epochs(train["epochs"], shape.train_rows, batch_size)}


def _sections(kind: MethodClass) -> tuple[str, ...]:
    """The components that a method uses."""
    return ("data", *["model"] * kind.uses_model, *["penalty"] * kind.takes_penalty)


def _section(method: Method, field: str) -> str:
    return "method" if field in method.kind.shadowing else "train"


def _setting_types(methods: Sequence[Method]) -> dict[str, dict[str, Any]]:
    """A setting that several of the spec's methods have is one, and may have the type of any of them."""
    hints: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for method in methods:
        for name, hint in method.kind.field_types.items():
            hints[_section(method, name), name].append(hint)
    types = {"train": dict(SETTING_TYPES), "method": {}}
    for (section, name), found in hints.items():
        types[section][name] = reduce(or_, found)
    return {section: found for section, found in types.items() if found}


def _describe_metrics(names: Sequence[str]) -> dict[str, Any]:
    described = {}
    for name in names:
        label, function, code = find_metric(name)
        if label in described:
            raise SettingError("metrics", f"lists two metrics named {label!r}")
        described[label] = {
            "name": name if code else label,
            "code": code and code.digest,
            "higher_is_better": bool(getattr(function, "higher_is_better", True)),
        }
    return described
