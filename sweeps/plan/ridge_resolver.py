"""Resolving the trials of a sweep over a ridge problem. Each trial is one whole search."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shiftsweep.core.ridge import Problem
from shiftsweep.core.ridge.diagnosis import check_problem, digest_problem
from shiftsweep.core.ridge.settings import LATER_SETTINGS, RIDGE_METHODS, RIDGE_SETTING_TYPES, resolve_settings
from shiftsweep.core.seeding import global_stream
from shiftsweep.core.trial import sketch
from shiftsweep.errors import InputError, SettingError
from shiftsweep.results.analysis.selection import RIDGE_RULES
from shiftsweep.results.store.records import Config, DataFacts, Samples, content_id
from shiftsweep.sweeps.plan.code_ids import CodeIds
from shiftsweep.sweeps.plan.components import FILE_DATASETS, later_model_settings
from shiftsweep.sweeps.plan.resolver import LATER_DATA_SETTINGS, Options, Resolver, section_values
from shiftsweep.sweeps.plan.routing import Setting, Settings
from shiftsweep.sweeps.plan.shapes import DataShape, build_data, check_weights, describe_data


@dataclass(frozen=True)
class _ProblemFacts:
    parameters: int
    digest: str
    defaults: dict[str, Any]


def problem_settings(config: Config) -> Config:
    """The sections that a problem is built from."""
    return {section: config[section] for section in ("data", "model", "problem") if section in config}


class RidgeResolver(Resolver):
    methods = RIDGE_METHODS
    rules = RIDGE_RULES

    def __init__(
        self, sections: Mapping[str, Mapping[str, Any]], data_dir: Path, code_ids: CodeIds, objects: Mapping[str, Any]
    ) -> None:
        types, yielding = (
            {"ridge": RIDGE_SETTING_TYPES},
            [*LATER_DATA_SETTINGS, *(f"ridge.{name}" for name in LATER_SETTINGS)],
        )
        yielding += later_model_settings(sections.get("model", {}))
        super().__init__(sections, data_dir, code_ids, types, yielding=yielding, objects=objects)
        self._shapes: dict[str, DataShape] = {}
        self._facts: dict[str, _ProblemFacts] = {}

    def applies(self, setting: Setting, method: str, options: Options) -> bool:
        return setting.section != "ridge" or setting.name in RIDGE_METHODS[method]

    def resolve(self, method: str, overrides: Settings) -> Config:
        settings = self.base | overrides
        supervised = self._resolve_data_and_model(settings) if "data" in self.components else {}
        with section_values("problem", settings) as values:
            problem = self.components["problem"].resolve(values)
            found = self._inspect(supervised | {"problem": problem})
        with section_values("ridge", settings) as values:
            ridge = resolve_settings(method, found.defaults | values, found.parameters)
        return {
            "method": method,
            **supervised,
            "problem": problem,
            "problem_digest": found.digest,
            "problem_code": self.code_ids.of(self.components["problem"].code),
            "dtype": self.dtype,
            "ridge": ridge,
        }

    def facts(self, config: Config) -> DataFacts:
        if "data" in config:
            return replace(self._shape(config["data"]).facts, score="validation", chance=None)
        return DataFacts(score="validation", train_envs=[], test_envs=[], has_shifted_val=False)

    def samples(self, config: Config) -> Samples | None:
        return self._shape(config["data"]).samples if "data" in config else None

    def file_digests(self, config: Config) -> dict[str, str] | None:
        if config.get("data", {}).get("name") not in FILE_DATASETS:
            return None
        digests: dict[str, str] = self.components["data"].create(config["data"]).file_digests(self.data_dir)
        return digests

    def cost(self, config: Config) -> float:
        ridge = config["ridge"]
        finish = 0 if ridge.get("finish_at") == "never" else ridge["finish_steps"]
        # A step along a ridge takes several Hessian products.
        ride = ridge.get("ride_steps", 0) * (8 if config["method"] == "ridge_rider" else 1)
        return float(ridge["rides"] * (finish + ride))

    def build(self, config: Config, seed: int) -> Problem:
        settings = config["problem"]
        with global_stream(seed, "problem"):
            created = self.components["problem"].create(settings)
            if "data" in config:
                data = build_data(self.components["data"], config["data"], seed, self.data_dir)
                problem = created.on(self.components["model"].create(config["model"]), data, seed)
            else:
                problem = created if isinstance(created, Problem) else created.build(seed, self.data_dir)
        if not isinstance(problem, Problem):
            raise SettingError("name", f"`build` of {settings['name']} must return a shiftsweep.core.ridge.Problem")
        return problem

    def _resolve_data_and_model(self, settings: Settings) -> Config:
        with section_values("data", settings) as values:
            data = self.components["data"].resolve(values)
            shape = self._shape(data)
        with section_values("model", settings) as values:
            model = self.components["model"].resolve(values)
            module = sketch(self.components["model"].create(model), shape.input_shape, shape.outputs)
            check_weights(sum(parameter.numel() for parameter in module.parameters()))
        codes = {f"{name}_code": self.code_ids.of(self.components[name].code) for name in ("data", "model")}
        return {"data": data, "data_digest": shape.digest, "model": model, **codes}

    def _shape(self, data: dict[str, Any]) -> DataShape:
        if (key := content_id(data)) not in self._shapes:
            self._shapes[key] = describe_data(build_data(self.components["data"], data, 0, self.data_dir))
        return self._shapes[key]

    def _inspect(self, config: Config) -> _ProblemFacts:
        key, settings = content_id(problem_settings(config)), config["problem"]
        if key not in self._facts:
            problem = self.build(config, 0)
            try:
                parameters = check_problem(problem)
            except InputError as error:
                raise SettingError("name", f"{settings['name']}: {error}") from error
            digest = config.get("data_digest") or digest_problem(problem)
            self._facts[key] = _ProblemFacts(parameters, digest, dict(problem.defaults))
        return self._facts[key]
