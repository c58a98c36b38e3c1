"""Writing out what a spec gets for its data, so that a run folder never depends on today's profiles."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shiftsweep.core.algorithms.mrm import MRM
from shiftsweep.core.algorithms.penalized import Penalized
from shiftsweep.core.datasets import DATASETS
from shiftsweep.core.method_class import is_scheduled, without_mask
from shiftsweep.errors import InputError, SettingError
from shiftsweep.names import find_name, fold
from shiftsweep.search_spaces.profiles import BuiltInTraits, DataTraits, MethodTraits, Profile
from shiftsweep.search_spaces.schema import Spec
from shiftsweep.search_spaces.shorthand import flatten_sections
from shiftsweep.search_spaces.source import SpecSource
from shiftsweep.search_spaces.values import coerce, known_keys
from shiftsweep.sweeps.data.dataset import DataSet
from shiftsweep.sweeps.plan.components import FILE_DATASETS, find_component, is_own_data
from shiftsweep.sweeps.plan.live.holding import held
from shiftsweep.sweeps.plan.locating import data_setting, find_workplace
from shiftsweep.sweeps.plan.methods import find_method
from shiftsweep.sweeps.plan.resolving.resolver import take_key
from shiftsweep.sweeps.plan.workplace import add_import_paths

# Of the rows of the training environments. The others validate.
_TRAINING_SHARE = 0.8
# With fewer n-grams, a table with text is like any other.
_MANY_WORDS = 100


def write_out_profile(source: SpecSource, data_dir: Path) -> None:
    # The search of `compare --tune` is not complete yet.
    plain = source.without("search")
    if not (spec := plain.parse()).data:
        return
    workplace = find_workplace(plain, data_dir)
    add_import_paths(workplace.import_paths)
    held.hold(source.objects)
    sections: dict[str, Any] = {}
    with source.error_context():
        name, searched = take_key("data", spec.data, "name", default=None)[0], _searched(source)
        if find_name(name, FILE_DATASETS) or is_own_data(name):
            sections["data"], profile = _read_own_files(spec, name, workplace.data_dir)
        elif built_in := find_name(name, DATASETS):
            profile = Profile(built_in, spec, _built_in_traits(spec, built_in))
        else:
            return
        if not spec.problem:
            sections |= profile.complete(searched, partial(_method_traits, spec, searched))
    given = _dotted({"model": spec.model, "train": spec.train, "methods": spec.methods})
    source.from_profile |= {key: value for key, value in _dotted(sections).items() if key not in given}
    source.document = source.without(*sections).document | sections


def _dotted(sections: Mapping[str, Any]) -> dict[str, Any]:
    blocks = {name: sections.get(name, {}) for name in ("model", "train")}
    blocks |= {f"methods.{label}": entry for label, entry in sections.get("methods", {}).items()}
    return {f"{name}.{key}": value for name, block in blocks.items() for key, value in block.items()}


def load_completing(section: dict[str, Any], data_dir: Path, fine_tuned: str | None = None) -> DataSet:
    """Adds to the data's `section` what it leaves open and the files decide. `fine_tuned` is the model's backbone."""
    # These bring pandas, which a built-in set does not need.
    from shiftsweep.sweeps.data.reading.options import listed
    from shiftsweep.sweeps.data.suspects.bookkeeping import row_numbers
    from shiftsweep.sweeps.data.suspects.placeholders import certain_placeholders
    from shiftsweep.sweeps.data.suspects.subjects import find_subject
    from shiftsweep.sweeps.data.table import Table, TableDataSet

    component = find_component("data", section["name"])
    if fine_tuned and component.name == "images" and section.get("size") is None:
        section["size"] = component.create(section | {"backbone": fine_tuned}).size
    if fine_tuned and component.name == "table":
        section.setdefault("backbone", fine_tuned)
        if section.get("token_ids") is None:
            section["token_ids"] = component.create(section).default_token_ids

    def add(key: str, found: Sequence[str]) -> bool:
        if not found or section.get(key) in ([], (), ""):  # An empty list asks for none.
            return False
        section[key] = [*listed(getattr(component.create(section), key) or ()), *found]
        return True

    def add_suggested() -> None:
        """Some columns can be read only with the first suggestions, and show their short years after that."""
        for _ in range(2):
            if not isinstance(table := component.create(section), Table):
                return
            suggested = table.suggestions(data_dir)
            if suggested.doubt and section.get("not_missing") not in ([], ()):
                raise InputError(suggested.doubt)
            if not sum(add(key, found) for key, found in suggested.settings.items()):
                return

    add_suggested()
    data_set: DataSet = component.create(section).load(data_dir)
    if "subject" not in section and (subject := find_subject(data_set)):
        section["subject"] = subject
        data_set = component.create(section).load(data_dir)
    if not isinstance(data_set, TableDataSet):
        return data_set
    if data_set.hidden_dates and "dates" not in section:
        section["dates"] = data_set.hidden_dates
        add_suggested()
        data_set = component.create(section).load(data_dir)
    for key, find in {"drop": row_numbers, "missing": certain_placeholders}.items():
        if add(key, find(data_set)):
            data_set = component.create(section).load(data_dir)
    if section.get("backbone") and all(column.kind != "text" for column in data_set.columns.values()):
        raise SettingError("backbone", "needs a column of free text, and the table has none; name it with --text")
    return data_set


def refuse_lookalikes(section: Mapping[str, Any], data_set: DataSet) -> None:
    """Only the user knows whether they mean the same."""
    from shiftsweep.sweeps.data.card import describe_lookalikes

    if "merge_labels" not in section and (found := describe_lookalikes(data_set)):
        choice = "true (--merge-labels) joins them, and false (--no-merge-labels) keeps them apart"
        raise SettingError("merge_labels", f"must be given, as {', and '.join(found)}; {choice}")


def _searched(source: SpecSource) -> dict[str, Any]:
    block: Any = source.document
    for key in ("search", "space"):
        block = block.get(find_name(key, block))
        if not isinstance(block, dict):
            return {}
    return flatten_sections("search.space", block)


def _values_of(name: str, section: str, settings: Mapping[str, Any]) -> list[Any]:
    """Under its short or its dotted name."""
    return [value for key, value in settings.items() if find_name(key, [name, f"{section}.{name}"])]


def _read_own_files(spec: Spec, name: str, data_dir: Path) -> tuple[dict[str, Any], Profile]:
    """The completed `data` section, and the profile. Where the grid changes the data, those of its first point."""
    component, given = find_component("data", name), take_key("data", spec.data, "name", default=None)[1]
    known = component.setting_types()
    axes = {key: values for key in known for values in _values_of(key, "data", spec.grid)}
    held_out: list[Any] = axes.pop("test_env", [data_setting(given, "test_env")])
    first = {"name": name} | known_keys("data", given, known) | {key: values[0] for key, values in axes.items()}
    is_fine_tuned = fold(str(data_setting(spec.model, "name"))) == "pretrained"
    backbone = _model_backbone(spec) if is_fine_tuned else None
    completed = dict(first)
    try:
        data_set = load_completing(completed, data_dir, backbone)
        if "merge_labels" in known:
            refuse_lookalikes(completed, data_set)
    except SettingError as error:
        section = "model" if backbone and error.key == "backbone" else "data"
        raise SettingError(f"{'grid' if error.key in axes else section}.{error.key}", error.cause) from error
    added = {key: value for key, value in completed.items() if key not in axes and first.get(key) != value}
    traits = _data_traits(spec, data_set, held_out)
    if None in axes.get("group", ()):
        traits = replace(traits, has_groups=False, may_have_groups=True)
    if spec.groups and traits.environments < 2:
        raise SettingError("groups", "inferring them needs two or more training environments")
    if traits.columns and completed.get("backbone"):  # A mask then chooses among its weights.
        traits = replace(traits, masks_columns=bool(find_name("keep_columns", spec.train)))
    kind = "features" if first.get("backbone") else "table" if data_set.columns else "images"
    if kind == "table" and traits.columns - len(data_set.columns) >= _MANY_WORDS:
        kind = "text"
    kept = {key: value for key, value in spec.data.items() if not find_name(key, added)}
    return kept | added, Profile("fine_tuning" if is_fine_tuned else kind, spec, traits)


def _model_backbone(spec: Spec) -> str | None:
    in_grid = [values[0] for values in _values_of("backbone", "model", spec.grid)]
    found: str | None = coerce("model.backbone", [*in_grid, data_setting(spec.model, "backbone")][0], str | None)
    return found


def _data_traits(spec: Spec, data_set: DataSet, held_out: list[Any]) -> DataTraits:
    tests = [data_set.find_environment(site) for site in data_set.expand_tests(held_out) if site is not None]
    rows, environments = len(data_set.labels.values), max(1, data_set.count_trained_on(tests))
    return DataTraits(
        rows=rows,
        training_rows=_TRAINING_SHARE * rows * min(1, environments / len(data_set.environments.levels)),
        environments=environments,
        columns=data_set.count_columns(tests),
        input_dimensions=1 if data_set.columns else len(data_set.fit(np.arange(1)).shape),
        has_classes=bool(data_set.target.classes),
        has_groups=bool(data_set.attributes),
        may_have_groups=bool(data_set.attributes),
        masks_columns=bool(data_set.columns or find_name("keep_columns", spec.train)),
        has_plain_columns=any(column.kind != "text" for column in data_set.columns.values()),
        is_torch_data=hasattr(data_set, "sources"),
        has_site_folds=any(map(data_set.folds_beside, tests)),
    )


def _built_in_traits(spec: Spec, name: str) -> BuiltInTraits:
    types = find_component("data", name).setting_types()

    def highest(key: str) -> Any:
        if key not in types:
            return 0
        axis = [
            coerce(f"grid.{key}", item, types[key]) for items in _values_of(key, "data", spec.grid) for item in items
        ]
        given = [coerce(f"data.{key}", item, types[key]) for item in _values_of(key, "data", spec.data)]
        return max(np.hstack(axis or given or [getattr(DATASETS[name], key)]).tolist(), default=0)

    return BuiltInTraits(highest("train_size"), highest("train_agreement"), highest("invariant_features"))


def _method_traits(spec: Spec, searched: dict[str, Any], label: str, entry: dict[str, Any]) -> MethodTraits:
    origin = f"methods.{label}"
    method = find_method(origin, take_key(origin, entry, "method", default=label)[0])
    given = _values_of("sparse", "train", flatten_sections(origin, entry)) or _values_of("sparse", "train", spec.train)
    in_grid = [value for values in _values_of("sparse", "train", spec.grid) for value in values]
    may_be_sparse = any(in_grid or given) or bool(_values_of("sparse", "train", searched))
    kind = method.kind.with_mask if may_be_sparse and method.kind.can_be_sparse else method.kind
    # As with a schedule, a default that the user's own class declares holds.
    declared = {name for name, item in kind.fields.items() if method.code and not is_scheduled(item)}
    return MethodTraits(
        method=without_mask(method.name),
        is_penalised=issubclass(kind.layers[0], Penalized),
        has_mask=kind.is_sparse,
        prunes=any(issubclass(layer, MRM) for layer in kind.layers),
        takes=kind.setting_types.keys() - declared,
    )
