"""Follows `forward` through modules and scopes, to tell where each call of PyTorch comes from."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from ..errors import ExportError
from ..scope_state import Mark, in_force, nested, running_forward
from .marks import SELF, has_forgotten_marks, marks_of


@dataclass(frozen=True)
class Origin:
    module: str = ""
    mark: Mark | None = None
    spans_scopes: bool = True  # The module holds other scopes, so its own code only joins them up.
    depth: int = 0  # How many scopes `forward` had open when it called the module.
    call: int = -1


def _identity(module: torch.nn.Module) -> int:
    """If a model uses one module twice, the tracer calls proxies, which share their modules' attributes."""
    return id(vars(module))


class Annotations:
    """The scopes of one model."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.marks: dict[str, Mark] = {}
        self.homes: dict[int, list[Mark]] = defaultdict(list)  # By a parameter's id; a tied one may have several.
        self._modules: dict[int, Origin] = {}
        self._running = [Origin()]
        self._calls = itertools.count()
        self._visit(model, "", None)
        if not self.marks and any(map(has_forgotten_marks, model.modules())):
            message = "epl.init has reset this model's scopes; call it before building or annotating the model"
            warnings.warn(message, stacklevel=3)

    def _visit(self, module: torch.nn.Module, path: str, inherited: Mark | None) -> set[str]:
        """Returns the keys of the scopes in the module."""
        marks = marks_of(module)
        own = marks.get(SELF, inherited)
        keys = {self._note(mark) for mark in marks.values()}
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            if home := marks.get(name, own):
                self.homes[id(parameter)].append(home)
        for name, child in module.named_children():
            keys |= self._visit(child, f"{path}.{name}" if path else name, own)
        self._modules.setdefault(_identity(module), Origin(path, own, bool(keys - {own.key} if own else keys)))
        return keys

    def _note(self, mark: Mark) -> str:
        known = self.marks.setdefault(mark.key, mark)
        if known.spelling != mark.spelling:
            raise ExportError(f"{known} and {mark} have one name, and so are one stage; make them equal, or rename one")
        return mark.key

    @contextmanager
    def following(self) -> Iterator[None]:
        """Hooks, because `nn_module_stack` does not tell whether a scope was opened inside a module or around it."""
        self._running = [Origin()]
        with (
            running_forward(),
            register_module_forward_pre_hook(self._enter),
            register_module_forward_hook(self._leave, always_call=True),
        ):
            yield

    def _enter(self, module: torch.nn.Module, arguments: object) -> None:
        caller = self._running[-1]
        known = self._modules.get(_identity(module))
        if known is None:  # Such as a loss that `forward` builds.
            self._running.append(replace(caller))
            return
        mark, depth = known.mark, len(in_force.open)
        if mark is None or (depth and mark.by_default):
            self._running.append(replace(caller, module=known.module))
            return
        self._running.append(replace(known, depth=depth))
        if depth and in_force.open[-1].key != mark.key and not in_force.colocated:
            raise nested(f"'{known.module}', which belongs to {mark},", in_force.open[-1])

    def _leave(self, module: torch.nn.Module, arguments: object, result: object) -> None:
        self._running.pop()

    def origin(self) -> Origin:
        """That of the call that is being made."""
        running, depth = self._running[-1], len(in_force.open)
        if depth <= running.depth:
            return replace(running, call=next(self._calls))
        self._note(in_force.open[-1])
        self._running = [replace(each, spans_scopes=True) for each in self._running]
        return Origin(running.module, in_force.open[-1], False, depth, next(self._calls))
