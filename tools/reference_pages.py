"""Write docs/reference from the code. `make reference` runs this."""

import ast
import inspect
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click
from ruamel.yaml import YAML

import shiftsweep
from shiftsweep.core import Penalized, make_recipe
from shiftsweep.core.algorithms.sparse import Sparse
from shiftsweep.core.evaluation.metrics import METRICS, OF_REGRESSIONS, sign_of
from shiftsweep.core.method_class import BUILT_IN_METHODS, setting_fields
from shiftsweep.core.ridge.settings import RIDGE_METHODS
from shiftsweep.core.sparsity.mask_settings import MaskSettings
from shiftsweep.core.training import algorithm
from shiftsweep.core.training.schedules import SCHEDULES
from shiftsweep.results.analysis.selection import RULES
from shiftsweep.results.report.tables import schemas
from shiftsweep.sweeps.api.project.reference import as_written, reference_page
from shiftsweep.sweeps.cli.app import main
from shiftsweep.sweeps.plan.components import built_in_names, find_component
from shiftsweep.sweeps.plan.search.samplers import SAMPLERS

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "docs/reference"
TERMS, PUBLIC = (YAML(typ="safe").load(ROOT / f"tools/{name}.yaml") for name in ("terms", "public"))
_GENERATED = "`make reference` writes this page from the code, so do not edit it."


def pages() -> dict[str, str]:
    made = {"commands": _commands(), "python": _python(), "tables": _tables(), "components": _components()}
    joined = {f"{name}.md": "\n\n".join(filter(None, blocks)) + "\n" for name, blocks in made.items()}
    return joined | {"spec.md": reference_page()}


def _commands() -> Iterator[str]:
    yield from ("# Commands", _prose(f"Each command prints the same with `--help`. {_GENERATED}"), _prose(_doc(main)))
    for name, command in sorted(main.commands.items()):
        context = click.Context(command, info_name=name)
        yield f"## {name}"
        yield f"```text\nshiftsweep {name} {' '.join(command.collect_usage_pieces(context))}\n```"
        yield _prose(_doc(command))
        options = [option for option in command.params if isinstance(option, click.Option)]
        records = filter(None, (option.get_help_record(context) for option in options))
        yield _bullets((flags, re.sub(r" *\[default: (.*?)\]", r" Default: \1.", text)) for flags, text in records)


def _python() -> Iterator[str]:
    yield "# Python"
    yield _prose(f"This is the public interface. Anything that is not listed here may change. {_GENERATED}")
    for name, entries in PUBLIC.items():
        if name == "given":
            yield from (
                "## Objects that you are given",
                "`Run.answer`, your selection rule and your tracker get these.",
            )
            for path, entry in entries.items():
                yield from _public(path.partition(":")[2], resolve_name(path), **entry)
        else:
            yield f"## {name}"
            module = import_module(name)
            for key in sorted({*getattr(module, "__all__", ()), *entries}, key=lambda key: (key[0].isupper(), key)):
                yield from _public(key, getattr(module, key), **entries.get(key, {}))


def _public(name: str, value: Any, members: str = "", made: bool = False, hidden: str = "") -> Iterator[str]:
    yield f"### {name}"
    if made or inspect.isfunction(value):
        left_out = set(hidden.split())
        if members and is_dataclass(value):
            left_out = {field.name for field in fields(value)} - set(members.split())
        signature = textwrap.fill(name + _signature(value, left_out), 100, subsequent_indent="    ")
        yield f"```text\n{signature}\n```"
    yield _prose(_attribute_docs(algorithm)[name] if value is algorithm.Steps else _doc(value))
    yield _bullets(_member(value, member) for member in members.split())


def _member(owner: type, name: str) -> tuple[str, str]:
    if text := _attribute_docs(owner).get(name):
        default = None if is_dataclass(owner) else getattr(owner, name, None)
        return (f"{name} = {default}" if isinstance(default, bool) else name), text
    member = getattr(owner, name)
    return name + (_signature(member, {"self"}) if callable(member) else ""), _doc(member)


def _signature(value: Any, left_out: set[str]) -> str:
    """Without the types, which name much that is not public."""
    given = [item for item in inspect.signature(value).parameters.values() if item.name not in left_out]
    return str(inspect.Signature([item.replace(annotation=item.empty) for item in given])).replace("<factory>", "{}")


def _tables() -> Iterator[str]:
    yield from ("# Run folder", _prose(f"These are the files and the tables that a sweep writes. {_GENERATED}"))
    yield from ("## Files", _terms("File", TERMS["files"]), "## Tables")
    yield _prose(_doc(schemas))
    for name, text in _attribute_docs(schemas).items():
        columns = getattr(schemas, name).items()
        yield from (f"### {name.lower()}.parquet", text)
        rows = [(f"`{key}`", str(kind).replace("item: ", ""), meaning) for key, (kind, meaning) in columns]
        yield _table(["Column", "Type", "Meaning"], ([key, f"`{kind}`", text] for key, kind, text in rows))
    yield from (
        "## Names in metrics.parquet",
        "Beside the [metrics](components.md#metrics) of each split, it has these.",
    )
    rows = [[*map(_code, row[:3]), row[3]] for row in TERMS["measurements"]]
    yield _table(["`split`", "`env`", "`metric`", "Meaning"], rows)
    yield from ("## Names in summary.parquet", _terms("`metric`", TERMS["summary"]))
    yield from ("A Ridge Rider sweep has these.", _terms("`metric`", TERMS["ridge_summary"]))


def _components() -> Iterator[str]:
    yield "# Components"
    yield _prose(f"A spec can name all of these. [Spec](spec.md) says what each setting means. {_GENERATED}")
    yield from _methods()
    yield from _schedules()
    yield "## Selection rules"
    yield _table(["Rule", "What it picks"], ([f"`{name}`", rule.description] for name, rule in RULES.items()))
    yield "## Metrics"
    rows = [
        [
            f"`{name}`",
            _doc(f),
            "Regression" if f in OF_REGRESSIONS else "Classes",
            "Higher" if sign_of(f) > 0 else "Lower",
        ]
        for name, f in METRICS.items()
    ]
    yield _table(["Metric", "Meaning", "Task", "Better"], rows)
    yield from ("## Samplers", _terms("Sampler", {name: sampler.description for name, sampler in SAMPLERS.items()}))
    for section, title in {"data": "Data sets", "model": "Models", "track": "Trackers", "problem": "Problems"}.items():
        yield f"## {title}"
        for name in built_in_names(section):
            component = find_component(section, name)
            kind, settable = component.settings_class, component.setting_types()
            yield from (f"### {name}", _prose(_doc(kind)), _settings(f for f in fields(kind) if f.name in settable))
    yield "## Ridge Rider"
    yield _terms("Method of a ridge sweep", {name: TERMS["ridge_methods"][name] for name in RIDGE_METHODS})
    yield _terms("`stop_reason`", TERMS["stop_reasons"])
    yield from ("## Presets", "`shiftsweep presets NAME` prints one.", _terms("Preset", shiftsweep.presets()))
    yield from _profiles()


def _methods() -> Iterator[str]:
    yield "## Methods"
    yield _prose(
        "R_e is the *risk* of training environment e, which is its mean loss. θ are the parameters and z the outputs. "
        "The *features* are the inputs of the last linear layer, which is the *head*. A network adds l2·‖θ‖² to its "
        "loss. A default below holds unless the [schedule](#schedules) or the [profile](#profiles) gives another."
    )
    yield from ("### Penalised methods", _prose(_doc(Penalized)), _settings(fields(Penalized)))
    yield from ("### Sparse methods", _prose(_doc(Sparse)), _settings(fields(MaskSettings)))
    names = defaultdict(list)
    for name, method in BUILT_IN_METHODS.items():
        names[[layer for layer in method.layers if not issubclass(layer, Sparse)][-1].__name__].append(name)
    for first, *others in names.values():
        method = BUILT_IN_METHODS[first]
        kind = next(base for base in method.kind.__mro__ if hasattr(sys.modules[base.__module__], base.__name__))
        kind = getattr(sys.modules[kind.__module__], kind.__name__)  # `around` makes a class with no docstring.
        traits = {
            f"See also {_code(', '.join(others))}.": others,
            "It is [penalised](#penalised-methods).": issubclass(method.layers[0], Penalized),
            "It needs classes.": kind.needs_classes,
            "It needs groups.": kind.needs_groups is True,
            "It takes no `model`.": not kind.uses_model,
            "It takes no general settings, such as `steps`.": not kind.uses_train_settings,
        }
        own = _settings(field for field in setting_fields(kind) if field not in fields(Penalized))
        yield from (f"### {first}", _prose(_doc(kind)))
        yield _prose(" ".join([*(text for text, holds in traits.items() if holds), own]))


def _schedules() -> Iterator[str]:
    yield "## Schedules"
    yield _prose(
        "A schedule is a named set of defaults. `paper` follows the text of the SparseIRM paper, and `authors_code` "
        "its authors' program. The others are our own, and freeze the mask before the penalty starts. The numbers of "
        "steps here scale with `steps`."
    )
    resolved = [make_recipe("sparse_irm", schedule=name).settings() for name in SCHEDULES]
    keys = dict.fromkeys(key for schedule in SCHEDULES.values() for key in schedule)
    rows = [[f"`{key}`", *(as_written(s[key]) if s.get(key) is not None else "" for s in resolved)] for key in keys]
    yield _table(["Setting", *map(_code, SCHEDULES)], rows)


def _profiles() -> Iterator[str]:
    yield "## Profiles"
    yield _prose(
        "A profile is the defaults for one kind of data: the rows that name it, in order, and a later value wins. Your "
        "own files get `table`, `text`, `images`, `features` or `fine_tuning`. A method gets no `train` or `settings` "
        "from here if the spec names its schedule. A run's `spec.yaml` has the values that it got."
    )
    rows = []
    for block in YAML(typ="safe").load(ROOT / "search_spaces/profiles.yaml"):
        names, when = ", ".join(block.pop("profiles")), block.pop("when", None)
        rows.append([_code(names), f"`{as_written(when)[1:-1]}`" if when else "", f"`{as_written(block)[1:-1]}`"])
    yield _table(["Profiles", "When", "Defaults"], rows)


def _settings(items: Iterable[Any]) -> str:
    shown = [f"`{f.name}`" + ("" if f.default in (MISSING, None, ()) else f" ({as_written(f.default)})") for f in items]
    return _prose(f"Settings: {', '.join(shown)}.") if shown else ""


def _doc(value: Any) -> str:
    text = value.__doc__
    assert text, f"{value} needs a docstring"
    return inspect.cleandoc(text)


@cache
def _attribute_docs(owner: Any) -> dict[str, str]:
    """The strings that follow the assignments of a class or a module, which Python itself drops."""
    body = ast.parse(inspect.getsource(owner)).body
    found = {}
    for statement, following in pairwise(body[0].body if inspect.isclass(owner) else body):
        match statement, following:
            case ((ast.AnnAssign(target=name) | ast.Assign(targets=[name])), ast.Expr(ast.Constant(str(text)))):
                found[name.id] = inspect.cleandoc(text)
    return found


def _prose(text: str) -> str:
    def block(part: str) -> str:
        if part.startswith((">>>", "    ")):
            return f"```{'pycon' if part[0] == '>' else 'text'}\n{textwrap.dedent(part)}\n```"
        return _fill(part)

    return "\n\n".join(map(block, text.split("\n\n")))


def _fill(text: str, indent: str = "") -> str:
    text = re.sub(r"(?<![`\w-])--[a-z][a-z-]*(?![^`]*`(?:[^`]*`[^`]*`)*[^`]*$)", r"`\g<0>`", " ".join(text.split()))
    return textwrap.fill(text, 120, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def _bullets(entries: Iterable[tuple[str, str]]) -> str:
    return "\n".join(_fill(f"- `{name}`: {text}".rstrip(": "), "  ") for name, text in entries)


def _code(names: str) -> str:
    return ", ".join(f"`{name}`" for name in names.split(", "))


def _terms(header: str, meanings: Mapping[str, str]) -> str:
    return _table([header, "Meaning"], ([_code(name), text] for name, text in meanings.items()))


def _table(headers: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join("| " + " | ".join(" ".join(c.split()).replace("|", r"\|") for c in row) + " |" for row in lines)


if __name__ == "__main__":
    for page, content in pages().items():
        (FOLDER / page).write_text(content, encoding="utf-8")
