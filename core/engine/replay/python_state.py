"""All that some code can reach in Python. A replay runs no Python, so it is right only while none of that changes.

From its roots, the search follows attributes, containers and closures, and the classes and globals of users' code.
What it cannot look into is a reason not to replay.
"""

import copyreg
import gc
import os
import random
import sys
import weakref
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shiftsweep.core.engine.replay.code_names import named_values
from shiftsweep.core.engine.replay.recorder import address
from shiftsweep.core.step_inputs import NotStaticError

# Their code is taken to keep no state of its own, apart from the global random generators.
_LIBRARIES = sys.stdlib_module_names | {"shiftsweep", "torch", "torchvision", "timm", "numpy"}
# What these give can differ in each step, with no change to any object.
_OUTSIDE_MODULES = {"time", "datetime", "secrets", "uuid", "pathlib", "os", os.name}
_OUTSIDE = {id(item) for item in (open, os.environ, torch.initial_seed, torch.get_rng_state)}
_OUTSIDE |= {id(item) for item in (random.Random, random.SystemRandom, np.random.default_rng, np.random.RandomState)}

_SCALARS = (type(None), bool, int, str, bytes)
_CONSTANTS = (object, GetSetDescriptorType, MemberDescriptorType, MethodDescriptorType, WrapperDescriptorType)
_HOLDERS = (CellType, MethodType, MethodWrapperType, staticmethod, classmethod, property, type(cache(int)))
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_MODULE_FIELDS = frozenset(vars(nn.Module()))
_MAX_VALUES, _BYTES_IN_A_VALUE = 200_000, 256
# A write through `.data` leaves a tensor's version as it was, so the values of a small one are compared too.
_MAX_COMPARED_BYTES = 2**20

_Children = Iterable[tuple[str, Any]]


@dataclass(frozen=True)
class Reach:
    """Where the search begins and ends.

    Objects of the types in `closed` are not looked into. `idle` names, for a class and its subclasses, the functions
    that never run in a replay's place. `tensors` are those that the caller follows itself, each with a name by its
    address. The work sets the mode of the modules of `model` before it reads that.
    """

    roots: Mapping[str, object]
    closed: tuple[type, ...] = ()
    idle: Mapping[type, Collection[str]] = field(default_factory=dict)
    tensors: Mapping[Any, object] = field(default_factory=dict)
    model: nn.Module | None = None


class PythonState:
    """As it is now. `obstacle` says why a change could go unseen, if one could."""

    def __init__(self, reach: Reach) -> None:
        self.has_users_code = False
        self.obstacle: str | None = None
        self._values: list[tuple[str, object]] = []
        # They are held, so that no other object gets one's id or memory.
        self._seen: dict[int, tuple[int, object]] = {}
        self._copies: list[tuple[Any, Any]] = []
        self._room = _MAX_VALUES
        self._reach, self._modes_set = reach, set(reach.model.modules() if reach.model is not None else ())
        waiting = deque(reach.roots.items())
        try:
            while waiting:
                name, value = waiting.popleft()
                summary, children = self._visit(name, value)
                self._values.append((name, summary))
                waiting.extend(children)
                if len(self._values) > self._room:
                    raise NotStaticError(f"it can reach too many Python values to watch, such as {name:.100}")
        except NotStaticError as error:
            self.obstacle = str(error)

    def changed(self, later: "PythonState") -> str | None:
        """The name of a value that differs. A container comes before its items, so the two lists align until then."""
        pairs = zip(self._values, later._values, strict=False)
        return next((f"{new[0]:.100}" for old, new in pairs if old != new), None)

    def restore(self) -> None:
        """Put back the attributes, and what dicts and lists held."""
        for container, copy in self._copies:
            container.clear()
            if isinstance(container, dict):
                container.update(copy)
            else:
                container.extend(copy)

    def _visit(self, name: str, value: Any) -> tuple[object, _Children]:
        kind = type(value)
        if kind in _SCALARS:
            self._room -= len(value) // _BYTES_IN_A_VALUE if kind is bytes else 0
            return (kind, value), ()
        if kind in (float, complex):
            return repr(value), ()
        if kind is tuple:
            return (kind, len(value)), _items(name, enumerate(value))
        if id(value) in self._seen:
            return self._seen[id(value)][0], ()
        self._seen[id(value)] = len(self._values), value
        if kind in _CONSTANTS or isinstance(value, self._reach.closed):
            return id(value), ()
        if isinstance(value, Tensor):
            return self._tensor(name, value)
        if isinstance(value, type | FunctionType | ModuleType):
            return id(value), self._code(name, value)
        if kind in (dict, OrderedDict):
            keys = [(f"a key of {name}", key) for key in value]
            return (kind, len(value)), [*keys, *_items(name, self._kept(value).items())]
        if kind is list:
            return (kind, len(value)), _items(name, enumerate(self._kept(value)))
        children = self._parts(name, value)
        return (kind, len(children)), children

    def _tensor(self, name: str, tensor: Tensor) -> tuple[object, _Children]:
        if tensor.layout != torch.strided or nn.parameter.is_lazy(tensor):
            return id(tensor), ()
        extras = vars(tensor) | {"grad": tensor.grad if tensor.is_leaf else None, "hooks": tensor._backward_hooks}
        extras["hooks after grad"] = tensor._post_accumulate_grad_hooks
        children = [(f"{name}.{key}", item) for key, item in extras.items() if item is not None]
        summary = self._reach.tensors.get(address(tensor))
        if summary is None:
            alias = tensor.detach()
            self._seen[id(alias)] = 0, alias
            is_small = tensor.nbytes <= _MAX_COMPARED_BYTES and not tensor.is_meta
            content = alias.cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes() if is_small else None
            summary = address(tensor), 0 if tensor.is_inference() else tensor._version, content
        return (summary, tensor.requires_grad, len(children)), children

    def _code(self, name: str, code: type | FunctionType | ModuleType) -> _Children:
        is_users = not _is_of_a_library(code)
        self.has_users_code |= is_users
        if isinstance(code, FunctionType):
            # Also those of a library's decorator, which hold the function that it wraps.
            cells = zip(code.__code__.co_freevars, code.__closure__ or (), strict=True)
            children: list[tuple[str, Any]] = [(f"`{key}` in {code.__qualname__}", cell) for key, cell in cells]
            own = {"defaults": code.__defaults__, "keyword defaults": code.__kwdefaults__, "attributes": vars(code)}
            children += [(f"the {key} of {code.__qualname__}", item) for key, item in own.items()]
            return [*children, *(_checked(named_values(code)) if is_users else ())]
        if not is_users:
            return ()
        idle, bases = set[str](), list[tuple[str, Any]]()
        if isinstance(code, type):
            idle = {key for kind, keys in self._reach.idle.items() if issubclass(code, kind) for key in keys}
            bases = [(name, base) for base in code.__bases__]
        members = {
            f"{code.__name__}.{key}": item
            for key, item in vars(code).items()
            if key not in idle and (isinstance(item, FunctionType) or not key.startswith(("__", "_abc_")))
        }
        return [(name, len(members)), *members.items(), *bases]

    def _parts(self, name: str, value: Any) -> list[tuple[str, Any]]:
        kind = type(value)
        if isinstance(value, nn.Module):
            return [(name, kind), *self._module_parts(name, value)]
        if kind is cached_property:
            return [(name, value.func)]
        if kind is weakref.ref:
            return [(name, value())]
        if kind in _HOLDERS:
            return [(name, item) for item in gc.get_referents(value)]
        if kind is BuiltinFunctionType and isinstance(value.__self__, ModuleType | None):
            if value.__module__ and _package(value.__module__) not in _LIBRARIES:
                raise NotStaticError(f"it may call {name:.100}, which is compiled code whose state cannot be watched")
            return [(name, id(value))]
        attributes = {} if _is_of_a_library(kind) else self._kept(getattr(value, "__dict__", {}))
        parts = [(name, kind), *((f"{name}.{key}", item) for key, item in attributes.items())]
        return parts + [(name, item) for item in _as_pickle_sees(name, value)]

    def _module_parts(self, name: str, module: nn.Module) -> _Children:
        for key, item in self._kept(vars(module)).items():
            if key in _MODULE_TABLES and isinstance(item, dict):
                yield from ((f"{name}.{member}", part) for member, part in item.items())
            elif key == "training" and module in self._modes_set:
                continue
            elif key not in _MODULE_FIELDS or item:
                yield f"{name}.{key}", item

    def _kept(self, container: Any) -> Any:
        self._copies.append((container, copy := container.copy()))
        return copy


def global_draws() -> object:
    """It changes with any draw from the global generators of Python and NumPy."""
    _, key, *position = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), position


def _as_pickle_sees(name: str, value: Any) -> list[Any]:
    """This shows what compiled code keeps, as in an array, an iterator or a random generator. Nothing is pickled."""
    if isinstance(value, MappingProxyType):
        return [dict(value)]
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        parts = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception as error:
        raise NotStaticError(f"{name:.100} is a {type(value).__name__}, whose changes cannot be watched") from error
    if isinstance(parts, str):
        return [parts]
    # The first part only makes the object, and the fourth and fifth run over its items.
    return [*parts[1:3], *(tuple(items or ()) for items in parts[3:5])]


def _checked(values: _Children) -> _Children:
    for name, value in values:
        module = value.__module__ if isinstance(value, type | FunctionType | BuiltinFunctionType) else None
        if id(value) in _OUTSIDE or module in _OUTSIDE_MODULES:
            raise NotStaticError(f"it may use {name}, which can give another value in each step")
        yield name, value


def _items(name: str, items: Iterable[tuple[Any, Any]]) -> _Children:
    return [(f"{name}[{key!r}]" if type(key) in (str, int) else name, item) for key, item in items]


def _is_of_a_library(code: type | FunctionType | ModuleType) -> bool:
    if isinstance(code, FunctionType):
        return _package(code.__globals__.get("__name__", "")) in _LIBRARIES
    if isinstance(code, ModuleType):
        return _package(code.__name__) in _LIBRARIES
    # A class that a call has made names one of these as its module.
    is_made = code.__module__ in ("abc", "types") and code.__name__ not in vars(sys.modules[code.__module__])
    return _package(code.__module__) in _LIBRARIES and not is_made


def _package(module: str) -> str:
    return module.partition(".")[0]
