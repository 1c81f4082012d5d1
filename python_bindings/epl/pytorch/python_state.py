"""Watches traced code for what lasts beyond it and is no tensor of the model: Python's values and its generators."""

import dis
import functools
import gc
import importlib
import itertools
import os
import random
import sys
import sysconfig
import threading
import time
import types
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ..errors import ExportError, Location
from .calls import current_location
from .libraries import is_generated, is_library

_DEPTH = 5
_LARGEST = 100_000
# PyTorch's tracer calls SymPy, which draws random numbers of its own.
_UNWATCHED = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    *(os.path.dirname(package.__file__ or "") + os.sep for package in (torch, np, importlib.import_module("sympy"))),
)
_STANDARD = sysconfig.get_path("stdlib")
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_CLOCKS = (time.time, time.time_ns, time.monotonic, time.perf_counter, os.urandom)
_PLAIN = (int, float, str, bytes, np.number, type(None))
_CACHED = functools._lru_cache_wrapper
_MISSING = object()


def generator_state(generator: Any) -> Any:
    """None for one that the operating system feeds."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, random.SystemRandom):
        return None
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state(legacy=False)


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif state is not None:
        generator.setstate(state) if isinstance(generator, random.Random) else generator.set_state(state)


@dataclass
class Draw:
    """The first use of a generator, and its state until then."""

    generator: Any
    location: Location | None
    state: Any
    methods: list[str] = field(default_factory=list)  # Of every use.


@dataclass
class Change:
    name: str
    owner: Any
    key: Any  # None for a change of the owner as a whole.
    old: Any
    new: Any


def _entries(owner: Any) -> dict[Any, Any]:
    if isinstance(owner, types.CellType):
        return {"cell_contents": owner.cell_contents}
    if isinstance(owner, set):
        return dict.fromkeys(owner)
    if isinstance(owner, np.ndarray):
        return {None: owner.tobytes()}
    return dict(enumerate(owner) if isinstance(owner, list | deque) else vars(owner) if type(owner) is type else owner)


def assign(owner: Any, key: Any, value: object) -> None:
    if isinstance(owner, type | types.CellType):
        delattr(owner, key) if value is _MISSING else setattr(owner, key, value)
    elif value is _MISSING:
        del owner[key]
    else:
        owner[key] = value


def _is_same(old: object, new: object) -> bool:
    if type(old) is not type(new):
        return False
    if isinstance(old, tuple) and isinstance(new, tuple):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return old is new or (isinstance(old, _PLAIN) and bool(old == new))


def _is_users(kind: Any) -> bool:
    module = sys.modules.get(getattr(kind, "__module__", ""))
    file = getattr(module, "__file__", None)
    return not is_library(file) if file else getattr(module, "__name__", "__main__") == "__main__"


def _is_record(kind: type) -> bool:
    """Of a library's objects, only plain ones are watched: others hold files, threads and the like."""
    return _is_users(kind) or kind.__name__.endswith(("Config", "Namespace"))


class Watch:
    """Remembers the attributes of the model's modules, and the variables of the user's functions that run."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.draws: list[Draw] = []
        self.seeding: Location | None = None
        # A clock, or an iterator: it gives another value each time, and cannot be put back.
        self.has_hidden_state = False
        self.asks_if_traced = False
        self._saved: dict[int, tuple[str, Any, dict[Any, Any]]] = {}
        self._caches: dict[Any, int] = {}
        self._started: set[types.CodeType] = set()
        # Monitoring sees every thread, such as a progress bar's, which reads the clock.
        self._thread = threading.get_ident()
        for name, module in model.named_modules():
            self._save(f"{name}." if name else "self.", vars(module), _DEPTH)

    def _save(self, prefix: str, owner: Any, depth: int) -> None:
        if id(owner) not in self._saved:
            entries = _entries(owner)
            self._saved[id(owner)] = (prefix, owner, entries)
            for key, value in entries.items() if depth else ():
                self._visit(_name(prefix, key), value, depth - 1)

    def _visit(self, name: str, value: Any, depth: int) -> None:
        if isinstance(value, (*_PLAIN, torch.Tensor, types.ModuleType, *_GENERATORS)):
            return
        if isinstance(value, dict | list | set | deque | np.ndarray):
            if (value.size if isinstance(value, np.ndarray) else len(value)) <= _LARGEST:
                self._save(name, value, depth)
        elif isinstance(value, tuple):
            for place, each in enumerate(value[:_LARGEST] if depth else ()):
                self._visit(f"{name}[{place}]", each, depth - 1)
        elif isinstance(value, itertools.count | itertools.cycle | types.GeneratorType):
            self.has_hidden_state = True
        elif isinstance(value, type | types.FunctionType):
            if _is_users(value) and type(value) in (type, types.FunctionType):
                self._save(f"{name}.", value if isinstance(value, type) else vars(value), min(depth, 1))
        elif isinstance(getattr(value, "__dict__", None), dict) and _is_record(type(value)):
            self._save(f"{name}.", vars(value), depth)

    def _on_start(self, code: types.CodeType, offset: int) -> object:
        frame = sys._getframe(1)
        if is_library(code.co_filename) or is_generated(frame) or code.co_name == "<module>":
            return sys.monitoring.DISABLE
        if threading.get_ident() != self._thread:
            return None
        if code not in self._started and not getattr(frame.f_globals.get("__spec__"), "_initializing", False):
            self._started.add(code)
            if any(each.opname == "STORE_GLOBAL" for each in dis.get_instructions(code)):
                self._save("", frame.f_globals, 0)
            for name in frame.f_globals.keys() & code.co_names:
                self._visit(name, frame.f_globals[name], _DEPTH)
            for name in frame.f_locals.keys() & {*code.co_freevars, "self"}:
                self._visit(name, frame.f_locals[name], _DEPTH)
            if "self" in frame.f_locals:
                self._visit(type(frame.f_locals["self"]).__name__, type(frame.f_locals["self"]), _DEPTH)
            self._save_nonlocals(code)
        return None

    def _save_nonlocals(self, code: types.CodeType) -> None:
        assigned = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF"}
        for function in gc.get_referrers(code) if assigned.intersection(code.co_freevars) else ():
            for name, cell in zip(code.co_freevars, getattr(function, "__closure__", None) or (), strict=False):
                if name in assigned and cell != types.CellType():
                    self._save(name, cell, 0)

    def _on_call(self, code: types.CodeType, offset: int, function: object, first: object) -> object:
        file = code.co_filename
        if file.startswith(_UNWATCHED) or (file.startswith(_STANDARD) and "site-packages" not in file):
            return sys.monitoring.DISABLE
        if threading.get_ident() != self._thread:
            return None
        owner = function.__self__ if isinstance(function, types.MethodType | types.BuiltinMethodType) else first
        if issubclass(type(owner), _GENERATORS):
            if not any(draw.generator is owner for draw in self.draws):
                self.draws.append(Draw(owner, current_location(), generator_state(owner)))
            draw = next(draw for draw in self.draws if draw.generator is owner)
            draw.methods.append(getattr(function, "__name__", ""))
        elif type(function) is _CACHED:
            self._caches.setdefault(function, function.cache_info().currsize)
        elif function is torch.manual_seed or function is torch.Generator.manual_seed:
            self.seeding = current_location()
        elif function is torch.compiler.is_compiling or function is torch.compiler.is_exporting:
            self.asks_if_traced = True
        elif any(function is clock for clock in _CLOCKS):
            self.has_hidden_state = True
        return None

    @contextmanager
    def watching(self) -> Iterator[None]:
        monitoring = sys.monitoring
        tool = next((tool for tool in (4, 3, 5, 2) if monitoring.get_tool(tool) is None), None)
        if tool is None:
            raise ExportError("other tools hold every slot of sys.monitoring, which the export needs; stop one of them")
        monitoring.use_tool_id(tool, "epl")
        try:
            monitoring.register_callback(tool, monitoring.events.PY_START, self._on_start)
            monitoring.register_callback(tool, monitoring.events.CALL, self._on_call)
            monitoring.set_events(tool, monitoring.events.PY_START | monitoring.events.CALL)
            yield
        finally:
            monitoring.set_events(tool, 0)
            monitoring.free_tool_id(tool)

    def changes(self) -> list[Change]:
        found = []
        for prefix, owner, old in self._saved.values():
            new = _entries(owner)
            changed = [
                Change(_name(prefix, key), owner, key, old.get(key, _MISSING), new.get(key, _MISSING))
                for key in old | new
                if not _is_same(old.get(key, _MISSING), new.get(key, _MISSING)) and key != "__warningregistry__"
            ]
            is_resized = isinstance(owner, list | deque) and len(old) != len(new)
            if changed and (is_resized or isinstance(owner, set | np.ndarray)):
                changed = [Change(prefix, owner, None, old, new)]
            found += changed
        return found

    def restore(self) -> None:
        for change in self.changes():
            owner = change.owner
            if change.key is not None or isinstance(owner, dict):
                assign(owner, change.key, change.old)
            elif isinstance(owner, np.ndarray):
                owner[...] = np.frombuffer(change.old[None], owner.dtype).reshape(owner.shape)
            else:
                owner.clear()
                owner.update(change.old) if isinstance(owner, set) else owner.extend(change.old.values())
        for draw in self.draws:
            set_generator_state(draw.generator, draw.state)
        # A cache of the user's may now hold the tracer's tensors.
        for cache, size in self._caches.items():
            if cache.cache_info().currsize != size and _is_users(cache):
                cache.cache_clear()


def _name(prefix: str, key: object) -> str:
    if key == "cell_contents":
        return prefix
    return f"{prefix}{key}" if not prefix or prefix.endswith(".") else f"{prefix}[{key!r}]"
