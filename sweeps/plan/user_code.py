"""Importing a user's `module:object`, with a digest of all of the user's code that it can run."""

import ast
import difflib
import hashlib
import importlib
import importlib.util
import pkgutil
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import Any

from shiftsweep.errors import STATE_ADVICE, InputError, SettingError, one_line
from shiftsweep.names import describe_unknown
from shiftsweep.sweeps.plan.imports import imported_names
from shiftsweep.sweeps.trust import check_import

# These are never the user's own, even where they are a checkout or hold the named object.
_LIBRARIES = ("shiftsweep", "torch", "torchvision", "ray")
_INSTALLED = [
    Path(folder).resolve()
    for folder in (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
]


@dataclass(frozen=True)
class Code:
    """`digest` covers the `modules`, but for comments, docstrings and layout."""

    name: str
    digest: str
    modules: tuple[str, ...]


@dataclass(frozen=True)
class _Sources:
    """The user's modules that one module reaches. `stamps` show whether any has been written since."""

    files: dict[str, Path]
    stamps: list[tuple[int, int] | None]
    digest: str


# By the file of the named module, as they were when this process imported them.
_imported: dict[str, _Sources] = {}


def import_object(key: str, name: str) -> tuple[Any, Code]:
    """`key` is the one of the spec to blame."""
    module_name, _, attribute = name.partition(":")
    if module_name == "__main__":
        raise SettingError(key, "workers cannot import __main__; move the class into a module of its own")
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*:\w+", name) or module_name.endswith(".py"):
        raise SettingError(key, f"{name!r} is not module:object; for the class Mine in mine.py, write mine:Mine")
    check_import(name)
    try:
        module, sources = _import_as_on_disk(module_name)
    except Exception as error:
        raise SettingError(key, f"cannot import {name}: {_why_not_imported(module_name, error)}") from error
    if not hasattr(module, attribute):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module_name]
        raise SettingError(key, f"{_file(module) or module_name}: {describe_unknown('object', attribute, defined)}")
    return getattr(module, attribute), Code(name, sources.digest, tuple(sources.files))


def check_unchanged(name: str, digest: str) -> None:
    if import_object("code", name)[1].digest != digest:
        raise InputError(f"the code of {name} has changed since the sweep was planned")


def describe_with_place(error: BaseException) -> str:
    """Its cause, and the last line of the user's own code on the way to it."""
    frames = [item for raised in (error, error.__cause__) if raised for item in walk_tb(raised.__traceback__)]
    for frame, line in reversed(frames):
        path = Path(frame.f_code.co_filename)
        if path.is_file() and _is_users(frame.f_globals.get("__name__", ""), path, ""):
            return f"{one_line(error)} ({path}, line {line})"
    return one_line(error)


@contextmanager
def key_context(key: str) -> Iterator[None]:
    """For checks that know the code at fault but not the spec."""
    try:
        yield
    except SettingError:
        raise
    except InputError as error:
        raise SettingError(key, str(error)) from error


def _why_not_imported(module_name: str, error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == module_name:
        folders = [folder for folder in sys.path if not any(map(Path(folder).resolve().is_relative_to, _INSTALLED))]
        near = difflib.get_close_matches(module_name, [found.name for found in pkgutil.iter_modules(folders)], n=1)
        hint = f"; did you mean {near[0]!r}?" if near else ""
        return f"no module {module_name!r} is beside the spec, in the working folder or installed{hint}"
    if isinstance(error, ValueError) and "use default_factory" in str(error):
        return f"{describe_with_place(error)}; for a method, {STATE_ADVICE}"
    return describe_with_place(error)


def _import_as_on_disk(name: str) -> tuple[ModuleType, _Sources]:
    """A notebook may hold a version from before an edit, whose defaults would then pass for the new code's."""
    module = importlib.import_module(name)
    known = _imported.get(_file(module) or name)
    if known and known.stamps == [_stamp(path) for path in known.files.values()]:
        return module, known
    if known and _read_sources(name).digest != known.digest:
        for stale, path in known.files.items():
            if stale.partition(".")[0] not in _LIBRARIES:
                sys.modules.pop(stale, None)
                # Python takes a file of the same size, written in the same second, for the same.
                with suppress(OSError):
                    Path(importlib.util.cache_from_source(str(path))).unlink()
        importlib.invalidate_caches()
        module = importlib.import_module(name)
    sources = _imported[_file(module) or name] = _read_sources(name)
    return module, sources


def _read_sources(root: str) -> _Sources:
    files: dict[str, Path] = {}
    digests: dict[str, str] = {}
    pending, seen = [root], set()
    while pending:
        name = pending.pop()
        if name in seen:
            continue
        seen.add(name)
        pending += [name.rpartition(".")[0]] if "." in name else []
        spec = _find(name)
        if spec is None or not spec.has_location or not spec.origin or not Path(spec.origin).is_file():
            continue
        if name == root or _is_users(name, Path(spec.origin), root):
            files[name] = Path(spec.origin)
            digests[name], imports = _read(files[name], spec.parent or "")
            pending += imports
    digest = hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()[:16]
    return _Sources(files, [_stamp(path) for path in files.values()], digest)


def _find(name: str) -> ModuleSpec | None:
    """Without importing anything, which `find_spec` would do to a submodule's parents."""
    if loaded := getattr(sys.modules.get(name), "__spec__", None):
        return loaded  # type: ignore[no-any-return]
    parent, _, _ = name.rpartition(".")
    with suppress(ImportError, ValueError, KeyError):
        if not parent:
            return importlib.util.find_spec(name)
        if (spec := _find(parent)) and spec.submodule_search_locations:
            return PathFinder.find_spec(name, list(spec.submodule_search_locations))
    return None


def _is_users(name: str, path: Path, root: str) -> bool:
    """Of what is installed, only the named module's own package counts."""
    package = name.partition(".")[0]
    if package in _LIBRARIES or package == "__main__":
        return False
    is_installed = {"site-packages", "dist-packages"} & set(path.parts) or any(
        map(path.resolve().is_relative_to, _INSTALLED)
    )
    return package == root.partition(".")[0] or not is_installed


def _read(path: Path, package: str) -> tuple[str, list[str]]:
    content = path.read_bytes()
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError):  # A compiled module, or one that only a function would import.
        return hashlib.sha256(content).hexdigest(), []
    return _digest_syntax(tree), list(imported_names(tree, package))


def _digest_syntax(tree: ast.AST) -> str:
    """Not `ast.dump`, whose text differs between versions of Python. Empty fields are left out for that reason."""
    digest = hashlib.sha256()
    pending = [tree]
    while pending:
        node, fields = pending.pop(), []
        for name, value in ast.iter_fields(node):
            if isinstance(value, list):
                value[:] = [item for item in value if not _does_nothing(item)]
            if value is not None and value != [] and name != "kind":
                items = value if isinstance(value, list) else [value]
                fields.append((name, [type(item).__name__ if isinstance(item, ast.AST) else item for item in items]))
        pending += ast.iter_child_nodes(node)
        digest.update(ascii((type(node).__name__, fields)).encode())
    return digest.hexdigest()


def _does_nothing(item: object) -> bool:
    return isinstance(item, ast.Pass) or (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant))


def _file(module: ModuleType) -> str | None:
    return getattr(module, "__file__", None)


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return path.stat().st_mtime_ns, path.stat().st_size
    return None
