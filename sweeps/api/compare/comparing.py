"""From files and a target to the spec of a comparison."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftsweep.core.datasets import Splits
from shiftsweep.core.datasets.paths import find_path, resolve_data_dir
from shiftsweep.core.models import Model
from shiftsweep.errors import InputError, SettingError
from shiftsweep.results.store.places import PathOrUri, locate
from shiftsweep.results.store.store import Store
from shiftsweep.search_spaces.source import Overrides, SpecSource
from shiftsweep.sweeps.api.compare.given_data import as_paths, as_settings, flag_context, is_listing
from shiftsweep.sweeps.api.compare.in_memory import take_objects
from shiftsweep.sweeps.api.compare.tuning import note_proposals, search_block
from shiftsweep.sweeps.data.arrays import has_blocks
from shiftsweep.sweeps.data.dataset import DataSet
from shiftsweep.sweeps.data.reading.options import Name, listed
from shiftsweep.sweeps.executors.driver import run_source
from shiftsweep.sweeps.plan.components import find_component
from shiftsweep.sweeps.plan.live.holding import held
from shiftsweep.sweeps.plan.live.naming import open_with_objects
from shiftsweep.sweeps.plan.profiles import load_completing, write_out_profile
from shiftsweep.sweeps.plan.resolving.resolver import take_key
from shiftsweep.sweeps.plan.stored_sweep import StoredSweep
from shiftsweep.sweeps.plan.workplace import add_import_paths

if TYPE_CHECKING:
    from shiftsweep.results.report.run import Run

_ENSEMBLE_MEMBERS = 5
_KINDS = {"table": "a table", "arrays": "arrays of images", "images": "a folder of images"}


def compare(
    data: Any,
    target: Name | None = None,
    *,
    address: str | None = None,
    ray: bool = True,
    quiet: bool = False,
    **options: Any,
) -> "Run":
    """Compare the methods and the baselines on `data`, holding out each environment, or each fold of many.

    `data` is one or more paths, a DataFrame, or a mapping from each environment's name to its DataFrame
    or its torch data set or DataLoader. `options` are the flags of `shiftsweep compare`, and `overrides` as in `run`.
    It may also be `Splits`, or a data set that builds them. `methods` are as in a spec.
    """
    source, folder = plan_comparison(data, target, ray=ray, **options)
    if options.get("tune") is not None:
        note_proposals(source, folder, options["tune"])
    return run_source(source, folder, address, None, quiet, ray=ray)


def plan_comparison(
    data: Any,
    target: Name | None = None,
    *,
    out: str | Path | None = None,
    test_env: Name | Sequence[Name] | None = None,
    train_on_all: bool = False,
    keep_columns: int | None = None,
    methods: Any = None,
    model: Any = None,
    penalty: Any = None,
    metric: Any = None,
    finetune: bool = False,
    tune: float | None = None,
    ensemble: bool = False,
    ray: bool = True,
    overrides: Overrides = (),
    **settings: Any,
) -> tuple[SpecSource, PathOrUri]:
    parts = {"methods": methods, "model": model, "penalty": penalty, "metric": metric}
    parts |= {"train": None if keep_columns is None else {"keep_columns": keep_columns}}
    parts = {key: value for key, value in parts.items() if value not in (None, "")}
    if isinstance(data, Splits) or (hasattr(data, "build") and not hasattr(data, "__len__")):
        others = {"target": target, "test_env": test_env, "train_on_all": train_on_all, "finetune": finetune}
        for key in (key for key, value in (others | {"tune": tune, "ensemble": ensemble}).items() if value):
            raise InputError(f"`{key}` does not apply to data that is already split into train, val and test")
        source = _write_spec({"data": {"name": data, **settings}, **parts}, overrides, resolve_data_dir(None))
        source.name = "compare"
        return source, Path("runs", source.name) if out is None else locate(out)
    paths, are_paths = as_paths(data)
    subject = _subject(paths if are_paths else [], target, settings)
    name = "-".join(["compare", *re.findall(r"\w+", subject.lower())])[:60]
    name += ("-finetune" if finetune else "") + ("-all" if train_on_all else "")
    folder = Path("runs", name) if out is None else locate(out)
    given = as_settings({"target": target, **settings})
    taken = (paths, given) if are_paths else take_objects(paths, given, folder, partial(_own_model, model, overrides))
    is_saved = isinstance(taken, tuple) and not are_paths
    data_dir = folder.absolute() if isinstance(folder, Path) and is_saved else resolve_data_dir(None)
    section: dict[str, Any]
    with flag_context():
        section = _data_section(taken[0], taken[1], data_dir) if isinstance(taken, tuple) else {"name": taken}
        backbone = section.get("backbone")
        if finetune and (model is not None or not backbone):
            raise SettingError("finetune", "needs --backbone, and cannot go with --model")
        if backbone and keep_columns is not None:
            raise SettingError("keep_columns", "cannot go with --backbone, whose features are no columns")
        fine_tuned = section.pop("backbone") if finetune else None
        data_set = load_completing(section, data_dir, fine_tuned) if isinstance(taken, tuple) else taken.load(None)
    held_out = _held_out(data_set, test_env, train_on_all, folder)
    document: dict[str, Any] = {"data": section}
    asked = {
        "model": {"name": "pretrained", "backbone": backbone} if finetune else None,
        "grid": {"test_env": held_out} if held_out else None,
        "ensemble": _ENSEMBLE_MEMBERS if ensemble else None,
    }
    document |= parts | {key: value for key, value in asked.items() if value}
    source = _write_spec(document, overrides, data_dir)
    source.name = name
    if is_saved:
        source.path = data_dir / "compare"  # So that the saved files are found beside the spec.
    if tune is not None:
        with flag_context():
            source.document = source.without("search").document | {"search": search_block(source, folder, tune, ray)}
    return source, folder


def _subject(paths: Sequence[Any], target: Name | None, settings: dict[str, Any]) -> str:
    """Of the run folder's name. A table's n-grams and its encoder's features must not share one."""
    if not (backbone := settings.get("backbone")):
        return str(target or "")
    if paths and find_path(os.fspath(paths[0]), resolve_data_dir(None)).is_dir():
        return Path(paths[0]).resolve().name
    return f"{target or ''} {Path(backbone).name}"


def _write_spec(document: dict[str, Any], overrides: Overrides, data_dir: Path) -> SpecSource:
    """The profile's methods are listed before the overrides act, so that one of them can change or add a method."""
    unlisted = open_with_objects(document, overrides).without("methods", "search")
    unlisted.title = "compare"
    write_out_profile(unlisted, data_dir)
    source = open_with_objects({"methods": list(unlisted.parse().methods)} | document, overrides)
    source.title, source.objects = "compare", unlisted.objects  # So that they are copied once.
    write_out_profile(source, data_dir)
    return source


def _own_model(model: Any, overrides: Overrides) -> Model | None:
    """That of the user's, whether it is given here or in the overrides."""
    document = {"data": {"name": "table"}} | ({} if model in (None, "") else {"model": model})
    source = open_with_objects(document, overrides).without("methods", "search")
    source.title = "compare"
    name, settings = take_key("model", source.parse().model, "name", default="mlp")
    if ":" not in name:
        return None
    add_import_paths([str(Path.cwd())])
    held.hold(source.objects)
    with source.error_context():
        found: Model = find_component("model", name).create(settings)
    return found


def _data_section(places: list[Any], given: dict[str, Any], data_dir: Path) -> dict[str, Any]:
    paths = [os.fspath(place) for place in places]
    found = [find_path(path, data_dir) for path in paths]
    if not found:
        raise InputError("name at least one file")
    is_folder = len(found) == 1 and found[0].is_dir()
    are_blocks = found[0].is_file() and has_blocks(found[0], listed(given.get("drop", ())))
    kind = "images" if is_folder else "arrays" if are_blocks else "table"
    known = find_component("data", kind).setting_types()
    for key in given:
        if key not in known or key in ("files", "folder"):
            hint = "; to read tables, name the files and not their folder" if is_folder else ""
            raise SettingError(key, f"is not an option for {_KINDS[kind]}{hint}")
    if not is_folder and "target" not in given:
        raise SettingError("target", "is missing; name the column to predict")
    return {"name": kind, **({"folder": paths[0]} if is_folder else {"files": paths}), **given}


def _held_out(data_set: DataSet, given: Any, train_on_all: bool, folder: PathOrUri) -> list[str]:
    asked = [] if given is None else list(given) if is_listing(given) else [given]
    if asked and train_on_all:
        raise InputError("--test-env and --train-on-all exclude each other")
    if asked:
        return list(dict.fromkeys(map(data_set.find_environment, data_set.expand_tests(asked))))
    usual, sites = [] if train_on_all else data_set.usual_tests, data_set.environments.levels
    # A folder that began with one site at a time goes on so, since folds would discard its trials.
    plan = None if {*usual} <= {*sites} else StoredSweep.read(Store(folder)).plan
    return sites if plan and {cell.point.get("test_env") for cell in plan.cells} == {*sites} else usual
