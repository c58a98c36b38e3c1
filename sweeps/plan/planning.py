"""Expanding a spec into cells: methods × grid, each with its seeds and perhaps a study."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from shiftsweep.core.defaults import Defaults
from shiftsweep.core.training.algorithm import search_ranges
from shiftsweep.errors import SettingError
from shiftsweep.names import find_name, fold, require_name
from shiftsweep.results.analysis.cells import describe_point
from shiftsweep.results.analysis.search.objective import Outcome
from shiftsweep.results.analysis.selection import RULES, Rule, needs_folds, sees_test
from shiftsweep.results.store.attachments import Attachments
from shiftsweep.results.store.config import TrialConfig, content_id
from shiftsweep.results.store.records import Cell, Plan, Proposal, TrialPlan
from shiftsweep.results.store.store import Store
from shiftsweep.search_spaces.schema import Spec
from shiftsweep.search_spaces.shorthand import SECTIONS, flatten_sections
from shiftsweep.search_spaces.source import SpecSource
from shiftsweep.sweeps.plan.components import is_own_data
from shiftsweep.sweeps.plan.live.holding import held
from shiftsweep.sweeps.plan.live.naming import keep_stored_problem
from shiftsweep.sweeps.plan.locating import find_workplace
from shiftsweep.sweeps.plan.measures import find_rule
from shiftsweep.sweeps.plan.methods import find_method
from shiftsweep.sweeps.plan.profiles import write_out_profile
from shiftsweep.sweeps.plan.resolving.nesting import inner_sites
from shiftsweep.sweeps.plan.resolving.resolver import Options, Resolver, take_key
from shiftsweep.sweeps.plan.resolving.ridge_resolver import RidgeResolver
from shiftsweep.sweeps.plan.resolving.routing import Given, Setting, Settings
from shiftsweep.sweeps.plan.resolving.training_resolver import TrainingResolver
from shiftsweep.sweeps.plan.search.earlier_runs import write_out_runs
from shiftsweep.sweeps.plan.search.method_ranges import MethodRanges
from shiftsweep.sweeps.plan.search.samplers import Sampler, find_sampler
from shiftsweep.sweeps.plan.search.space import (
    Space,
    SpecSpace,
    as_settings,
    centre_on_default,
    corner_points,
    default_point,
    narrow,
    value_in,
)
from shiftsweep.sweeps.plan.search.starts import Starts
from shiftsweep.sweeps.plan.search.studies import describe_study, plan_studies
from shiftsweep.sweeps.plan.search.warm_start import WarmStart
from shiftsweep.sweeps.plan.stored_sweep import StoredSweep, frozen_defaults, own_plan
from shiftsweep.sweeps.plan.trackers import create_trackers
from shiftsweep.sweeps.plan.user_code import describe_changed_constants
from shiftsweep.sweeps.plan.workplace import Workplace, add_import_paths

MAX_TRIALS = 200_000
MAX_CELLS = 10_000
# Only these are worth reading the data for, which may lack a setting until the grid gives it.
_MANY_TESTS = r"(?i)\s*(each|\d+ folds?)\s*"


@dataclass(frozen=True)
class PlannedCell:
    """A cell, with what it takes to make its trials. `corners` are configurations at the ends of its space."""

    cell: Cell
    method: str
    rule: str
    settings: Settings
    space: Space
    resolver: Resolver
    corners: list[TrialConfig]

    def config(self, params: dict[str, Any]) -> TrialConfig:
        return self.resolver.resolve(self.method, self.settings | as_settings(self.space, params))

    def folds(self) -> list[str]:
        return self.cell.facts.train_envs if needs_folds(self.rule) else []

    def search_folds(self) -> list[str | None]:
        """Under leave_one_out the folds alone give the objective. Only the winner trains on everything."""
        return [*self.folds()] or [None]

    def reported_trials(self, config: TrialConfig, repeat: int | None = None) -> list[TrialPlan]:
        held_out, seeds = [None, *self.folds()], self.cell.seeds if repeat is None else self.cell.seeds_of(repeat)
        return [TrialPlan(config, seed, self.cell.label, env) for seed in seeds for env in held_out]

    def front_trials(self, front: list[Outcome]) -> list[TrialPlan]:
        """On every reported seed, also with repeats. So the winner's are among them."""
        return [plan for outcome in front for plan in self.reported_trials(self.config(outcome.proposal.params))]

    def inner_trials(self, config: TrialConfig, repeat: int | None = None) -> list[TrialPlan]:
        return [] if repeat else [self.cell.inner_trial(config, site) for site in self.cell.inner_sites]


@dataclass(frozen=True)
class Sweep:
    """`spec` is in canonical spelling, with its seeds and its rule written out."""

    spec: Spec
    plan: Plan
    attachments: Attachments
    cells: list[PlannedCell]
    resolver: Resolver
    workplace: Workplace
    warnings: list[str]
    rule: Rule
    trackers: list[tuple[dict[str, Any], Any]]
    sampler: Sampler | None

    @property
    def training(self) -> TrainingResolver:
        """The resolver of a sweep that is known to train."""
        assert isinstance(self.resolver, TrainingResolver)
        return self.resolver


def plan_sweep(source: SpecSource, data_dir: Path, store: Store | None = None) -> Sweep:
    """`store` is that of the run folder. Its own spec is resolved with the defaults that it has frozen."""
    write_out_runs(source, store.run_folder if store else None)
    stored = StoredSweep.read(store)
    continued = own_plan(source, stored)
    notes = keep_stored_problem(source, stored.plan)
    held.hold(source.objects)
    if continued is None:
        write_out_profile(source, data_dir)
    frozen = frozen_defaults(source, continued)
    spec, defaults = source.parse(), Defaults(frozen)
    workplace = find_workplace(source, data_dir)
    add_import_paths(workplace.import_paths)
    with source.error_context():
        resolver = _choose_resolver(spec, source, workplace.data_dir, defaults)
        stored = stored.converted(resolver.component_names, workplace.data_dir)
        # Kept so that a search which is added to the folder's own spec can tell these from what the user gave.
        from_profile = defaults.of("profile", frozen.get("profile", {}) | source.from_profile)
        spec, of_ranges = _with_method_ranges(spec, resolver, from_profile, source.overridden)
        planner = _Planner(spec, resolver, stored)
        cells, trackers = planner.cells(), create_trackers(spec.track)
    configs = [item.cell.config for item in cells]
    card = resolver.card(configs) if isinstance(resolver, TrainingResolver) else None
    if spec.ensemble and card is None:
        with source.error_context():
            raise SettingError("ensemble", "needs one `table`, `arrays` or `images` data set, which no grid changes")
    plan = Plan(
        continued.name if continued and source.path and source.path.name == "spec.yaml" else source.name,
        planner.rule,
        [axis.label for axis in planner.grid],
        [item.cell for item in cells],
        planner.rule_code,
        defaults={group: frozen.get(group, {}) | defaults.used.get(group, {}) for group in frozen | defaults.used},
        conversions=stored.conversions,
        began_in_format_1=stored.began_in_format_1,
    )
    warnings = of_ranges + planner.warnings(cells, source.overridden) + stored.warnings + notes
    warnings += describe_changed_constants({name for config in configs for name in config.user_code})
    if card is None and not spec.problem and is_own_data(configs[0].source.name):
        warnings.append("the grid changes the data's rows, columns or target, so there is no data card and no verdict")
    rule = planner.given_rule or RULES[planner.rule]
    attachments = Attachments(card, resolver.samples(configs[0]))
    return Sweep(
        planner.canonical(), plan, attachments, cells, resolver, workplace, warnings, rule, trackers, planner.sampler
    )


def _with_method_ranges(
    spec: Spec, resolver: Resolver, from_profile: dict[str, Any], overridden: list[str]
) -> tuple[Spec, list[str]]:
    if not (spec.search and spec.search.method_ranges):
        return spec, []
    assert isinstance(resolver, TrainingResolver)

    def is_default(given: Given) -> bool:
        return fold(given.origin) not in overridden and from_profile.get(given.origin, given) == given.value

    plain = _Planner(spec.model_copy(update={"search": None}), resolver, StoredSweep())
    cells = [(item.cell, item.method, item.settings) for item in plain.cells()]
    search, warnings = MethodRanges(spec.search, resolver, plain.rule, is_default).complete(cells)
    return spec.model_copy(update={"search": search}), warnings


def _choose_resolver(spec: Spec, source: SpecSource, data_dir: Path, defaults: Defaults) -> Resolver:
    if not spec.problem:
        penalty = {"penalty": spec.penalty} if spec.penalty else {}
        sections = {"data": spec.data, "model": spec.model, **penalty, "train": spec.train}
        names = {
            label: take_key(f"methods.{label}", given, "method", label)[0] for label, given in spec.methods.items()
        }
        methods = [find_method(f"methods.{label}", name) for label, name in names.items()]
        return TrainingResolver(sections, data_dir, defaults, methods, spec.metrics, spec.metric, spec.groups)
    if spec.search and spec.search.minimize_weights:
        raise SettingError("search.minimize_weights", "does not apply to a `problem`, which has no mask")
    if spec.search and spec.search.halves:
        raise SettingError("search.prune", "halving does not apply to a `problem`, which has no steps to pause at")
    if ":" in (spec.rule or ""):
        raise SettingError("rule", f"a ridge search has no steps to pick from; use {' or '.join(RidgeResolver.rules)}")
    sections = {"data": spec.data, "model": spec.model} if spec.data else {}
    sections |= {"problem": spec.problem, "ridge": spec.ridge}
    return RidgeResolver(sections, data_dir, defaults, spec.groups)


class _Planner:
    def __init__(self, spec: Spec, resolver: Resolver, stored: StoredSweep) -> None:
        self.spec = spec
        self.resolver = resolver
        self.grid = {axis: self._axis(axis, given) for axis, given in resolver.router.route("grid", spec.grid).items()}
        search = spec.search
        self.space = SpecSpace(resolver.router, search.space if search else {}, spec.methods)
        self.varied = [*self.grid, *self.space.ranges]
        for setting in self.space.ranges.keys() & self.grid.keys():
            raise SettingError(self.space.ranges[setting][0].origin, "is also in `grid`; a setting can be in only one")
        self.sampler = find_sampler(search.sampler, search.minimize_weights) if search else None
        self.starts = Starts(resolver.router, search.start_from if search else [], spec.methods, self.varied)
        self.methods = dict(self._method(label, given) for label, given in spec.methods.items())
        self._check_size()
        self.rule = ""
        self.given_rule: Rule | None = None
        self.rule_code: str | None = None
        if spec.rule is not None:
            self.rule, self.given_rule, code = find_rule(spec.rule, resolver.rules)
            self.rule_code = code.digest if code else None
        if search and search.halves and needs_folds(self.rule):
            raise SettingError("search.prune", f"halving ranks by one trial, and the rule {self.rule} needs several")
        self.warm_start = WarmStart(stored, self.rule_code)

    def cells(self) -> list[PlannedCell]:
        points = [dict(zip(self.grid, values, strict=True)) for values in itertools.product(*self.grid.values())]
        cells = [self._cell(label, point) for point in points for label in self.methods]
        # The rows may differ with the held-out environment, and a run has one headline.
        headlines = {item.cell.facts.score: item.cell.facts.headline for item in cells if item.cell.facts.headline}
        facts = (replace(item.cell.facts, headline=headlines.get(item.cell.facts.score)) for item in cells)
        return [replace(item, cell=replace(item.cell, facts=own)) for item, own in zip(cells, facts, strict=True)]

    def canonical(self) -> Spec:
        sections: dict[str, Any] = {name: {} for name in SECTIONS}
        for name, component in self.resolver.components.items():
            sections[name]["name"] = component.name
        for setting, given in self.resolver.base.items():
            sections[setting.spec_section][setting.name] = given.value
        methods = {
            label: ({} if label == method else {"method": method}) | _values(settings)
            for label, (method, settings) in self.methods.items()
        }
        grid = {axis.label: [given.value for given in values] for axis, values in self.grid.items()}
        return self.spec.model_copy(update=sections | {"methods": methods, "grid": grid, "rule": self.rule})

    def warnings(self, cells: list[PlannedCell], overridden: list[str]) -> list[str]:
        found = []
        searched = {setting for item in cells for setting in item.space}
        for setting in self.varied:
            if not any(self._applies(setting, label, *entry) for label, entry in self.methods.items()):
                found.append(f"{setting.label} is varied, but none of the methods uses it")
            elif setting not in self.grid and setting not in searched:
                found.append(f"{setting.label} is never searched: {self._why_never(setting)}")
        # Where a condition fails, or a method has no range, the value that the spec gives still acts.
        varied = {
            key
            for key in self.varied
            if key in self.grid or any(not (r.when or r.methods or r.kind == "around") for r in self.space.ranges[key])
        }
        layers = [self.resolver.base, *(settings for _, settings in self.methods.values())]
        for setting, given in (item for layer in layers for item in layer.items()):
            users = [pair[1] for label, pair in self.methods.items() if self._applies(setting, label, *pair)]
            is_shadowed = setting in varied or all(entry.get(setting, given) is not given for entry in users)
            if is_shadowed and fold(given.origin) in overridden:
                found.append(f"{given.origin} has no effect: it is unused, or the grid, search or method sets it")
        if self.spec.penalty and not any("penalty" in item.cell.config.sections for item in cells):
            found.append("`penalty` has no effect: only the methods custom and sparse_custom use it")
        found += self._shadowed_settings()
        fixed = [part for part in self.resolver.components.values() if hasattr(part.settings_class, "ignores_seed")]
        if len(fixed) > 1 and len(self.spec.seeds) > 1:
            found.append("every seed has the same rows and initial weights, so the error bars may be too small")
        for item in cells:
            warnings = self.resolver.warnings(item.cell.config, needs_folds(self.rule))
            found += [f"{item.cell.label}: {warning}" for warning in warnings]
            if self.spec.search and not item.space and not self._has_nothing_to_search(item):
                found.append(f"{item.cell.label}: no searched setting applies to it, so it runs as given")
            if self.spec.search and item.cell.study:
                found += [f"{item.cell.label}: {line}" for line in describe_study(item.cell.study, self.spec.search)]
        return list(dict.fromkeys(found + self.starts.warnings))

    def _why_never(self, setting: Setting) -> str:
        if all(item.kind == "around" and not item.when for item in self.space.ranges[setting]):
            return "it has no value above 0 to search around"
        return "its `when` or `method` rules out every method"

    def _has_nothing_to_search(self, item: PlannedCell) -> bool:
        """Such as a baseline that chooses its own settings."""
        if not isinstance(self.resolver, TrainingResolver):
            return False
        recipe = self.resolver.recipe(item.cell.config)
        return not search_ranges(recipe.algorithm).keys() & recipe.method_class.setting_types.keys()

    def _shadowed_settings(self) -> Iterator[str]:
        """A general setting under `train` does not reach a method's own field of the same name."""
        general = [setting.name for setting in self.resolver.base if setting.section == "train"]
        for label, (method, entry) in self.methods.items():
            given = {setting.name for setting in (*entry, *self.varied) if setting.section == "method"}
            for name in (name for name in general if name in self.resolver.shadowing(method) - given):
                yield f"{label}: train.{name} is the general setting; give its own {name} in its entry under `methods`"

    def _method(self, label: str, given: dict[str, Any]) -> tuple[str, tuple[str, Settings]]:
        origin = f"methods.{label}"
        name, values = take_key(origin, given, "method", default=label)
        method = require_name(origin, "method", name, self.resolver.methods)
        # A user's method may be their own version of a built-in one.
        namesake = None if ":" in method else find_name(label, self.resolver.methods)
        if namesake not in (None, method):
            raise SettingError(origin, f"the label {namesake!r} would misname a run of {method!r}")
        settings = self.resolver.router.check(
            origin, flatten_sections(origin, values), rank=partial(self.resolver.rank, method=method)
        )
        own_ranges = {key: Given(None, item.origin) for key, item in self.space.of(label).items() if item.methods}
        for setting, item in (own_ranges | settings).items():
            if not self._applies(setting, label, method, settings):
                raise SettingError(item.origin, self.resolver.why_not(setting, method))
        return namesake or label, (method, settings)

    def _applies(
        self, setting: Setting, label: str, method: str, entry: Settings, point: Settings | None = None
    ) -> bool:
        """At that point of the grid, or at any."""
        fixed: Options = {key: [given.value] for key, given in (entry | (point or {})).items()}
        grid = {} if point else {axis: [given.value for given in values] for axis, values in self.grid.items()}
        space = {key: item.values for key, item in self.space.of(label).items()}
        return self.resolver.applies(setting, method, {**fixed, **grid, **space})

    def _axis(self, axis: Setting, given: Given) -> list[Given]:
        listed = given.value
        if (axis.section, axis.name) == ("data", "test_env") and re.fullmatch(_MANY_TESTS, " ".join(map(str, listed))):
            listed = self.resolver.expand_tests(listed)
        values = [axis.check(given.origin, value) for value in listed]
        if len({content_id(item.value) for item in values}) < len(values):
            raise SettingError(given.origin, "lists a value twice")
        return values

    def _check_size(self) -> None:
        search = self.spec.search
        cells = len(self.methods) * math.prod(len(values) for values in self.grid.values())
        reported = len(self.spec.seeds) * max(1, search.front_points if search else 0)
        trials = cells * (reported + (search.most_trials if search else 0))
        if cells > MAX_CELLS or trials > MAX_TRIALS:
            raise SettingError(
                "search" if search else "grid",
                f"the sweep has {cells:,} cells and {trials:,} trials; the limits are {MAX_CELLS:,} and {MAX_TRIALS:,}",
            )

    def _cell(self, label: str, point: Settings) -> PlannedCell:
        method, entry = self.methods[label]
        settings = entry | point
        fixed_value, applies = partial(self._fixed_value, label, settings), self._applies
        try:
            space = narrow(self.space.of(label), lambda key: applies(key, label, method, entry, point), fixed_value)
            for key in [key for key, item in space.items() if item.kind == "around"]:
                if centred := centre_on_default(self.resolver, method, settings, key, space[key]):
                    space[key] = centred
                else:
                    del space[key]
            corners = [self.resolver.resolve(method, settings | as_settings(space, at)) for at in corner_points(space)]
        except SettingError as error:
            where = ", ".join([label, *describe_point(_values(point))])
            raise SettingError(error.key, f"{error.cause} (for {where})") from error
        facts = self.resolver.facts(corners[0])
        self.rule = self.rule or self.resolver.default_rule(facts)
        if needs_folds(self.rule) and len(facts.train_envs) < 2:
            raise SettingError("rule", f"{self.rule} needs at least two training environments")
        if self.rule in RULES and RULES[self.rule].needs_groups and not (facts.has_groups or self.spec.groups):
            raise SettingError("rule", f"{self.rule} needs groups: give `groups: inferred`, or `data.group`")
        alone = self.canonical().as_document()
        alone = {key: alone[key] for key in (*SECTIONS, "seeds", "groups", "rule", "metric", "metrics") if key in alone}
        alone["methods"] = {label: ({} if label == method else {"method": method}) | _values(entry)}
        if point:
            alone["grid"] = {name: [value] for name, value in _values(point).items()}
        search = self.spec.search
        repeats = search.repeats if search else 1
        cell = Cell(label, _values(point), corners[0], self.spec.seeds, facts, alone, repeats=repeats)
        cell = replace(cell, is_given_groups=any(map(self.resolver.is_given_groups, corners)))
        if isinstance(self.resolver, TrainingResolver):
            cell = replace(cell, is_exportable=self.resolver.methods[method].kind.exportable)
        cell = replace(cell, inner_sites=self._inner_sites(cell))
        planned = PlannedCell(cell, method, self.rule, settings, space, self.resolver, corners)
        if not (search and self.sampler and space):
            return planned
        starts = [Proposal(0, params, []) for params in self.starts.of(label, point, space, fixed_value)]
        if search.try_defaults:
            starts.insert(0, Proposal(0, default_point(space, planned.config({})), [], is_default=True))
        studies = plan_studies(search, self.sampler, space, corners, starts, self.rule, self.rule_code)
        first, *later = (self.warm_start.complete(cell, study, planned.config) for study in studies)
        return replace(planned, cell=replace(cell, study=first, later_studies=later))

    def _inner_sites(self, cell: Cell) -> list[str]:
        """None where there is nothing to choose, or where the rule already looks at other sites."""
        rivals = len(self.methods) * math.prod(len(v) for axis, v in self.grid.items() if axis.name != "test_env")
        if not self.spec.nested or rivals == 1 or needs_folds(self.rule) or sees_test(self.rule):
            return []
        if not is_own_data(cell.config.source.name):
            raise SettingError("nested", "needs a `table`, `arrays` or `images` data set, whose sites can be held out")
        assert isinstance(self.resolver, TrainingResolver)
        # A user's method may need two environments without saying so.
        method = self.resolver.methods[cell.config.method.name]
        needs_two = (method.code and not method.kind.is_estimator) or self.resolver.compares_environments(cell.config)
        return inner_sites(cell.config, cell.facts, 2 if needs_two else 1)

    def _fixed_value(self, label: str, settings: Settings, setting: Setting) -> Any:
        """Of a setting that the cell does not search: the spec's, or else its default."""
        if given := (self.resolver.base | settings).get(setting):
            return given.value
        method, entry = self.methods[label]
        space = {key: item for key, item in self.space.of(label).items() if self._applies(key, label, method, entry)}
        lowest = {k: Given(r.values[0], r.origin) for k, r in space.items() if not r.when and r.kind != "around"}
        return value_in(self.resolver.resolve(method, settings | lowest), setting)


def _values(settings: Settings) -> dict[str, Any]:
    return {setting.label: given.value for setting, given in settings.items()}
