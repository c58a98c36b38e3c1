"""Resolving the trials of a sweep that trains a model on data."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from shiftsweep.core.algorithms.domains.coral import CORAL
from shiftsweep.core.algorithms.domains.dann import DANN
from shiftsweep.core.algorithms.domains.mmd import MMD
from shiftsweep.core.algorithms.mrm import MRM
from shiftsweep.core.algorithms.penalized import PENALTY_STARTS, Penalized
from shiftsweep.core.defaults import Defaults, off_values
from shiftsweep.core.evaluation.metrics import sign_of
from shiftsweep.core.method_class import BUILT_IN_METHODS, GENERAL_OFF_VALUES, GENERAL_TYPES, MethodClass
from shiftsweep.core.models import MLP, Model
from shiftsweep.core.models.calling import try_on_rows
from shiftsweep.core.recipe import Recipe
from shiftsweep.core.seeding import all_global_streams
from shiftsweep.core.settings import steps_for_epochs
from shiftsweep.core.sparsity.batch_norm import tracking_layers
from shiftsweep.core.sparsity.column_mask import check_column_budget
from shiftsweep.core.sparsity.mask_settings import MaskSettings
from shiftsweep.core.sparsity.masking import Keep, count_budget, exceeds, maskable_weights
from shiftsweep.core.sparsity.unit_mask import MaskedUnits
from shiftsweep.core.sparsity.unit_tracing import find_units
from shiftsweep.core.training.algorithm import (
    asks_for_groups,
    check_groups,
    check_inputs,
    check_task,
    layers,
    prepared_data,
)
from shiftsweep.core.training.schedules import STEP_SETTINGS, find_schedule
from shiftsweep.core.trial import sketch
from shiftsweep.errors import InputError, SettingError, one_line
from shiftsweep.extras import describe_missing, has_extra
from shiftsweep.results.analysis.selection import TRAINING_RULES
from shiftsweep.results.store.attachments import Card
from shiftsweep.results.store.config import ComponentConfig, TrainingConfig, TrialConfig, content_id
from shiftsweep.results.store.records import DataFacts
from shiftsweep.sweeps.plan.components import is_own_data
from shiftsweep.sweeps.plan.measures import check_metric, find_metric
from shiftsweep.sweeps.plan.methods import Method
from shiftsweep.sweeps.plan.resolving.resolver import Options, Resolver, section_values
from shiftsweep.sweeps.plan.resolving.routing import Setting, Settings
from shiftsweep.sweeps.plan.resolving.shapes import DataShape, ModelShape, check_inferable, check_weights
from shiftsweep.sweeps.plan.resolving.token_ids import check_token_ids
from shiftsweep.wording import list_names

# A step's fixed cost, in units of one row through one weight.
_STEP_OVERHEAD = 2e7
# Under a frozen mask, in dense weights.
_COST_OF_A_KEPT_WEIGHT = 4
_PASSES_OF_A_BASELINE = 100
# A larger model takes seconds to build, so only its trials find that it does not fit the data.
_MOST_WEIGHTS_TRIED = 20_000_000
_DEFAULT_METRICS = {"classes": "log_loss", "regression": "rmse"}


class TrainingResolver(Resolver):
    rules = TRAINING_RULES

    def __init__(
        self,
        sections: Mapping[str, Mapping[str, Any]],
        data_dir: Path,
        defaults: Defaults,
        methods: Sequence[Method],
        metrics: Sequence[str],
        metric: str | None = None,
        groups: str | None = None,
    ) -> None:
        self._groups = groups
        # The last model whose units were looked for, and what makes its mask.
        self._traced: tuple[str, Any] = "", None
        self.methods: dict[str, Method] = {name: Method(name, kind) for name, kind in BUILT_IN_METHODS.items()}
        self.methods |= {method.name: method for method in methods}
        self._metrics = _describe_metrics(metrics)
        known = [method.kind for method in self.methods.values()]
        used = {name for method in methods for name in _own_types(method.kind)}
        own_types = _merged_types(known) | _merged_types([method.kind for method in methods])
        steps = {f"train.{name}" for name in STEP_SETTINGS}
        steps |= {f"method.{name}" for kind in known for name in kind.step_fields}
        classes = [kind for method in methods if method.code for layer in method.kind.layers for kind in layer.__mro__]
        own_off = off_values(item for kind in known for item in kind.fields.values())
        super().__init__(
            sections,
            data_dir,
            defaults,
            {"train": GENERAL_TYPES, "method": own_types},
            method_off={"train": GENERAL_OFF_VALUES, "method": own_off},
            unused=[f"method.{name}" for name in own_types.keys() - used],
            steps=steps,
            users_methods=classes,
        )
        self._is_own_data = is_own_data(self.components["data"].name)
        self._given_metric = None if metric is None else self._adopt_metric(metric)
        self._sparse = self.router.find("", "train.sparse")
        self._models: dict[str, ModelShape] = {}
        self._prepared: set[tuple[str, str]] = set()

    def applies(self, setting: Setting, method: str, options: Options) -> bool:
        kind = self.methods[method].kind
        if setting.spec_section != "train":
            return setting.section in _sections(kind)
        if setting.section == "method" and setting.name in GENERAL_TYPES:
            return setting.name in kind.shadowing
        is_sparse = any(options.get(self._sparse, [self._sparse in self.base and self.base[self._sparse].value]))
        has_mask = is_sparse and kind.can_be_sparse
        return setting.name in kind.setting_types or (has_mask and setting.name in kind.with_mask.setting_types)

    @property
    def component_names(self) -> set[str]:
        return super().component_names | {*self.methods, *(metric.name for metric in self._metrics.values())}

    def shadowing(self, method: str) -> set[str]:
        return self.methods[method].kind.shadowing

    def dotted_name(self, name: str, method: str) -> str:
        """As the method itself means it: its own setting goes before a general one, and that before a model's."""
        if name in _own_types(self.methods[method].kind):
            return f"method.{name}"
        return f"train.{name}" if name in GENERAL_TYPES else name

    def rank(self, setting: Setting, method: str) -> int:
        found = self.methods[method]
        if found.code and setting.section == "method" and setting.name in found.kind.fields:
            return 2
        return int(self.applies(setting, method, {self._sparse: [True]}))

    def why_not(self, setting: Setting, method: str) -> str:
        needs_mask = self.applies(setting, method, {self._sparse: [True]})
        return super().why_not(setting, method) + (" without `sparse: true`" if needs_mask else "")

    def resolve(self, method: str, overrides: Settings) -> TrainingConfig:
        settings, found = self.base | overrides, self.methods[method]
        with self.component("data", settings) as data:
            shape = self.shape(data)
        if self._groups:
            if not self._is_own_data:  # There the profile may have asked for them.
                check_inferable(shape)
            shape = replace(shape, has_attributes=True)
        parts = {"data": replace(data, digest=shape.digest)}
        model = ModelShape(weights=0, has_statistics=False)
        if found.kind.uses_model:
            with self.component("model", settings) as network:
                parts["model"], model = network, self._model_shape(network, shape)
                self._check_bins(network, settings)
        if found.kind.takes_penalty:
            if "penalty" not in self.components:
                raise SettingError("methods", f"{method} needs a penalty of your own: `penalty: module:object`")
            with self.component("penalty", settings) as penalty:
                parts["penalty"] = penalty
        with section_values("train", settings):
            recipe, schedule = self._resolve_recipe(found, settings, shape)
            _check_fits(recipe, data, shape, model)
            if recipe.mask and recipe.mask.mask == "units" and model.weights <= _MOST_WEIGHTS_TRIED:
                self._check_units(recipe.mask, parts["model"], shape)
            own, mask = found.as_config(recipe), recipe.mask_settings()
        check_token_ids(recipe, data, parts.get("model"))
        check_task(recipe.algorithm, shape.has_classes)
        check_inputs(recipe.algorithm, recipe.train, shape.other_inputs)
        check_groups(recipe.algorithm, shape.has_attributes)
        is_erm = model.is_one_layer and isinstance(layers(recipe.algorithm)[0], CORAL | DANN | MMD)
        if is_erm and self.defaults.of("refusals", {"no_hidden_layer": True})["no_hidden_layer"]:
            cause = f"{method} changes the features of a hidden layer, and this model has none; give it a `depth` of 1"
            raise SettingError("methods", cause)
        if found.kind.overrides("prepare_data"):
            self._try_preparing(recipe, data)
        used = ["training", *(f"method.{name}" for name in sorted(found.built_in_parts))]
        used += [f"metric.{label}" for label, metric in self._metrics.items() if not metric.code]
        if self._groups:
            used.append("groups")
        if mask:
            used.append("mask")
        changes_weights = mask or found.kind.overrides("masks") or recipe.train.weight_averaging
        if model.has_statistics and changes_weights and not recipe.train.freeze_batch_norm:
            used.append("batch_norm")
        return TrainingConfig(
            method=own,
            data=parts["data"],
            model=parts.get("model"),
            penalty=parts.get("penalty"),
            train=recipe.general_settings(),
            mask=mask and {"schedule": schedule} | mask,
            metrics=self._metrics,
            metric=self._selection_metric(shape),
            dtype=self.dtype,
            groups=self._groups,
            versions=self.versions(parts, used),
        )

    def recipe(self, config: TrialConfig) -> Recipe:
        """From the code as it was planned with, whatever has been edited since."""
        assert isinstance(config, TrainingConfig)
        penalty = self.create("penalty", config.penalty) if config.penalty else None
        return self.methods[config.method.name].recipe_in(config, penalty)

    def compares_environments(self, config: TrialConfig) -> bool:
        recipe = self.recipe(config)
        uses_inferred_groups = bool(config.groups) and asks_for_groups(recipe.algorithm, recipe.train)
        return uses_inferred_groups or any(layer.compares_environments for layer in layers(recipe.algorithm))

    def warnings(self, config: TrialConfig, has_folds: bool) -> list[str]:
        environments = len(self.facts(config).train_envs)
        found, recipe = [], self.recipe(config)
        steps = recipe.train.steps
        trained_on = environments - 1 if has_folds else environments
        if trained_on == 1 and self.compares_environments(config):
            where = "each fold has" if has_folds else "the data has"
            lost = (
                "its penalty means nothing"
                if isinstance(layers(recipe.algorithm)[0], Penalized)
                else "it has nothing to compare"
            )
            found.append(f"{where} a single training environment, so {lost}: it needs two or more")
        for key, keep in _budgets(recipe).items():
            assert isinstance(config, TrainingConfig)
            assert config.model
            if exceeds(keep, weights := self._model_shape(config.model, self.shape(config.data)).weights):
                found.append(f"{key} is above the {weights:,} weights of one of its models, so there nothing is pruned")
        if _gains_from_sparse_kernels(config) and not has_extra("sparse"):
            found.append(describe_missing("sparse", "on a CPU, training at full speed under a mask"))
        return found + [
            f"the warm-up lasts all {steps} steps, so no penalty acts"
            if change.name == PENALTY_STARTS
            else f"{change.name!r} comes after step {change.step}, but training ends at {steps}"
            for change in recipe.timeline.changes
            if change.step > steps or (change.step == steps and (change.settings or change.name == PENALTY_STARTS))
        ]

    def facts(self, config: TrialConfig) -> DataFacts:
        assert isinstance(config, TrainingConfig)
        shape = self.shape(config.source)
        headline = self._given_metric or ("auroc" if config.metric and shape.has_rare_class else None)
        is_defined = shape.tests_ranking or headline not in ("auroc", "average_precision")
        return replace(shape.facts, headline=headline if is_defined else None)

    def is_given_groups(self, config: TrialConfig) -> bool:
        recipe = self.recipe(config)
        is_offered = self.shape(config.source).offers_attributes and not config.groups
        return is_offered and asks_for_groups(recipe.algorithm, recipe.train)

    def default_rule(self, facts: DataFacts) -> str:
        if self._groups and not self._is_own_data:
            return "worst_group"
        return "worst_env" if facts.has_shifted_val else "by_method" if self._groups else "train_domain"

    def card(self, configs: list[TrialConfig]) -> Card | None:
        """The data card, if these trials share the rows of a user's own files."""
        if not is_own_data(configs[0].source.name):
            return None
        from shiftsweep.sweeps.data.card import make_card

        # Where a grid changes the rows or the columns, there is no one sample to describe or to judge by.
        if len({config.source.digest for config in configs}) > 1:
            return None
        data_set = self.create("data", configs[0].source).load(self.data_dir)
        holding_out = [config for config in configs if config.source.settings["test_env"] is not None]
        held_out = list(dict.fromkeys(name for config in holding_out for name in self.facts(config).held_out))
        turns = Counter(site for name in held_out for site in data_set.sites_of(name))
        if twice := [site for site, count in turns.items() if count > 1]:
            raise InputError(f"--test-env: {list_names(twice)} would be held out twice; give folds of one number alone")
        return make_card(data_set, held_out)

    def cost(self, config: TrialConfig) -> float:
        assert isinstance(config, TrainingConfig)
        shape, own = self.shape(config.data), config.method.settings
        if config.model is None:
            return float(
                _PASSES_OF_A_BASELINE * (sum(shape.train_rows) * math.prod(shape.input_shape) + _STEP_OVERHEAD)
            )
        rows = sum(min(rows, config.batch_size or rows) for rows in shape.train_rows)
        weights, updates = self._model_shape(config.model, shape).weights, config.steps
        if config.method.name == "ridge_rider":
            updates = updates * own["updates"] + own["first_updates"]
        work = updates * weights
        if config.mask and config.freeze_step is not None:
            frozen_weights = min(weights, _COST_OF_A_KEPT_WEIGHT * count_budget(config.mask["keep"], weights))
            work -= max(0, updates - config.freeze_step) * (weights - frozen_weights)
        return float(rows * work + updates * _STEP_OVERHEAD)

    def _adopt_metric(self, name: str) -> str:
        """Its name in the curves. It joins the further metrics, unless every trial measures it anyway."""
        label, described = _describe_metric(name, "metric")
        if self._metrics.get(label, described) != described:
            raise SettingError("metric", f"`metrics` lists another metric named {label!r}")
        if described.code or not (self._is_own_data or label in ("accuracy", "rmse")):
            self._metrics[label] = described
        return label

    def _selection_metric(self, shape: DataShape) -> str | None:
        if (name := self._given_metric) is not None:
            if not (name in self._metrics and self._metrics[name].code):
                check_metric(name, shape.has_classes)
            return name
        if not self._is_own_data:  # Built-in data keeps the score that it was published with.
            return None
        defaults: dict[str, str | None] = self.defaults.of("metric", _DEFAULT_METRICS)
        name = defaults["classes" if shape.has_classes else "regression"]
        if name in self._metrics and self._metrics[name].code:
            raise SettingError("metrics", f"selection goes by the built-in {name}; give yours another name")
        return name

    def _resolve_recipe(self, method: Method, settings: Settings, shape: DataShape) -> tuple[Recipe, str]:
        """With the name of its schedule."""
        given, shadowing = {}, {}
        for setting, item in settings.items():
            if setting.section == "method" and setting.name in GENERAL_TYPES:
                shadowing[setting.name] = item.value
            elif setting.spec_section == "train":
                given[setting.name] = item.value
        name, schedule = find_schedule(given, self.defaults)
        if given.get("epochs") is not None and method.kind.uses_train_settings:
            if "steps" in given:
                raise SettingError("epochs", "cannot stand beside `steps`; give one of them")
            given["steps"] = steps_for_epochs(given["epochs"], shape.train_rows, (schedule | given).get("batch_size"))
        recipe = method.resolve(given, shadowing, self.defaults)
        if recipe.method_settings().get("dro_groups", False) is None:  # So that the stored setting says what ran.
            # A plain minibatch may lack a rare group.
            drawn = {"balance": "groups"} if shape.has_attributes and recipe.train.batch_size else {}
            recipe = method.resolve(drawn | given | {"dro_groups": shape.has_attributes}, shadowing, self.defaults)
        return recipe, name

    def _check_bins(self, model: ComponentConfig, settings: Settings) -> None:
        is_given = any((setting.section, setting.name) == ("model", "bins") for setting in settings)
        if is_given and self.components["model"].settings_class is MLP and not model.settings["embedding"]:
            raise SettingError("bins", "needs `embedding`, the number of values that a column becomes, such as 8")

    def _check_units(self, mask: MaskSettings, config: ComponentConfig, shape: DataShape) -> None:
        """Refuse a model with nothing to cut, or a budget below what must stay."""
        # A backbone takes seconds to load, and an embedding's size depends on the rows.
        if config.settings.get("backbone") or config.settings.get("embedding"):
            return
        if (key := content_id([config.settings, config.name, shape.input_shape, shape.outputs])) != self._traced[0]:
            model = self.create("model", config)
            with all_global_streams(0):
                rows = torch.rand(2, *shape.input_shape) if shape.example is None else shape.example
                module = model.build(shape.input_shape, shape.outputs)
                try:
                    try_on_rows(model, module, rows, shape.task, shape.outputs)
                except InputError:  # It may work only on real rows, or where its trials run.
                    return
                self._traced = key, partial(MaskedUnits, module, find_units(module, rows))
        self._traced[1](mask.keep, mask.counts_operations)

    def _try_preparing(self, recipe: Recipe, data: ComponentConfig) -> None:
        if (key := (recipe.method, content_id(data.settings))) not in self._prepared:
            try:
                prepared_data(recipe.algorithm, recipe.train, self.build_data(data))
            except Exception as error:
                raise SettingError("methods", one_line(error)) from error
            self._prepared.add(key)

    def _model_shape(self, model: ComponentConfig, shape: DataShape) -> ModelShape:
        key = content_id([model.settings, shape.input_shape, shape.outputs, shape.other_inputs])
        if key not in self._models:
            module = sketch(self.create("model", model), shape.input_shape, shape.outputs, shape.example)
            weights = sum(weight.numel() for weight in maskable_weights(module).values())
            if shape.example is not None and weights <= _MOST_WEIGHTS_TRIED:
                _try_model(self.create("model", model), model, shape, shape.example)
            owners = {name.rpartition(".")[0] for name, _ in module.named_parameters()}
            self._models[key] = ModelShape(weights, bool(tracking_layers(module)), is_one_layer=len(owners) == 1)
        check_weights(self._models[key].weights)
        return self._models[key]


def _try_model(model: Model, config: ComponentConfig, shape: DataShape, rows: Tensor) -> None:
    try:
        with all_global_streams(0):
            try_on_rows(model, model.build(shape.input_shape, shape.outputs), rows, shape.task, shape.outputs)
    except InputError as error:
        if not config.code:
            cause = f"{config.name} takes one tensor of real numbers, and these rows are {shape.other_inputs}"
            raise SettingError("name", f"{cause}; name a model of your own") from error
        if "cuda" not in str(error).lower():  # It may work only where its trials run.
            raise SettingError("name", str(error)) from error


def _check_fits(recipe: Recipe, data: ComponentConfig, shape: DataShape, model: ModelShape) -> None:
    """Refuse settings that the data or the model rules out."""
    recipe.train.check_data(shape.input_shape, shape.has_classes, shape.has_attributes)
    if recipe.train.probe and not shape.has_probe:
        raise SettingError("probe", f"needs probe rows, which the built-in image sets have and {data.name} lacks")
    if recipe.mask and not data.settings.get("text"):  # Each split has words of its own, and may keep them all.
        check_column_budget(recipe.mask.keep_columns or 0, shape.columns)
    for key, keep in _budgets(recipe).items():
        count_budget(keep, model.weights, key)


def _budgets(recipe: Recipe) -> dict[str, Keep]:
    """Those of weights, by the name of their setting."""
    found: dict[str, Keep] = {"keep": recipe.mask.keep} if recipe.mask and not recipe.mask.counts_operations else {}
    for layer in layers(recipe.algorithm):
        if isinstance(layer, MRM) and layer.prune_keep is not None:
            found["prune_keep"] = layer.prune_keep
    return found


def _sections(kind: MethodClass) -> list[str]:
    """The components that a method uses."""
    uses = {"data": True, "model": kind.uses_model, "penalty": kind.takes_penalty}
    return [section for section, is_used in uses.items() if is_used]


def _own_types(kind: MethodClass) -> dict[str, Any]:
    return {name: hint for name, hint in kind.field_types.items() if name not in kind.replaced}


def _merged_types(kinds: Sequence[MethodClass]) -> dict[str, Any]:
    """A setting that several methods have is one, and may have the type of any of them."""
    hints: dict[str, list[Any]] = defaultdict(list)
    for kind in kinds:
        for name, hint in _own_types(kind).items():
            hints[name].append(hint)
    return {name: reduce(or_, found) for name, found in hints.items()}


def _describe_metrics(names: Sequence[str]) -> dict[str, ComponentConfig]:
    described = {}
    for label, config in map(_describe_metric, names):
        if label in described:
            raise SettingError("metrics", f"lists two metrics named {label!r}")
        described[label] = config
    return described


def _describe_metric(name: str, key: str = "metrics") -> tuple[str, ComponentConfig]:
    label, function, code = find_metric(name, key)
    settings = {"higher_is_better": sign_of(function) > 0}
    return label, ComponentConfig(name if code else label, settings, code.digest if code else None)


def _gains_from_sparse_kernels(config: TrialConfig) -> bool:
    if not (isinstance(config, TrainingConfig) and config.mask and config.mask.get("mask") != "units"):
        return False
    return bool(config.batch_size is None and config.model and config.model.name == "mlp")
