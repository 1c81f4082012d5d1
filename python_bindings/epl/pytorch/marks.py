"""Keeps on each module the scope that it was built in, where copies and pickles carry it along."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn import Module, Parameter

from ..errors import ScopeError
from ..scope_state import Mark, in_force

# A module's own mark is under SELF, and that of a parameter from another scope under the parameter's name.
# A parameter holds its mark only until a module takes it, because deepcopy drops a parameter's attributes.
_ATTRIBUTE = "_epl_scopes"
SELF = ""
_CONTAINERS = (torch.nn.ModuleList, torch.nn.Sequential, torch.nn.ModuleDict)


def _all_marks(module: Module) -> dict[str, Mark]:
    return {name: Mark(*fields) for name, fields in vars(module).get(_ATTRIBUTE, {}).items()}


def marks_of(module: Module) -> dict[str, Mark]:
    return {name: mark for name, mark in _all_marks(module).items() if mark.generation not in in_force.forgotten}


def has_forgotten_marks(module: Module) -> bool:
    return _all_marks(module) != marks_of(module)


def _store(module: Module, marks: dict[str, Mark]) -> None:
    vars(module)[_ATTRIBUTE] = {name: tuple(mark) for name, mark in marks.items()}


def _on_built(module: Module) -> None:
    if (mark := in_force.current()) and SELF not in (marks := marks_of(module)):
        _store(module, marks | {SELF: mark})


def _on_registered(module: Module, name: str, parameter: Parameter) -> None:
    if not (fields := vars(parameter).pop(_ATTRIBUTE, None)):
        return
    mark, marks = Mark(*fields), marks_of(module)
    own = marks.get(SELF)
    # Loading and reparametrising make parameters anew, which is no reason to move them to the default strategy.
    if mark.by_default and ((own and not own.by_default) or module._parameters.get(name) is not None):
        return
    marks.pop(name, None)
    _store(module, marks if own and own.key == mark.key else marks | {name: mark})


@functools.cache
def watch_construction() -> None:
    """PyTorch has no hook for construction, so this wraps the constructors. Outside scopes they do nothing more."""
    initialize, restore, create = Module.__init__, Module.__setstate__, Parameter.__new__

    @functools.wraps(initialize)
    def initialize_module(self: Module, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        _on_built(self)

    @functools.wraps(restore)
    def restore_module(self: Module, state: dict[str, Any]) -> None:
        restore(self, state)  # type: ignore[no-untyped-call]
        for parameter in self._parameters.values():
            getattr(parameter, "__dict__", {}).pop(_ATTRIBUTE, None)
        _on_built(self)

    @functools.wraps(create)
    def create_parameter(*args: Any, **kwargs: Any) -> Parameter:
        parameter: Parameter = create(*args, **kwargs)
        if mark := in_force.current():
            vars(parameter)[_ATTRIBUTE] = tuple(mark)
        return parameter

    Module.__init__ = initialize_module  # type: ignore[method-assign]
    Module.__setstate__ = restore_module  # type: ignore[method-assign]
    Parameter.__new__ = staticmethod(create_parameter)  # type: ignore[method-assign,assignment]
    torch.nn.modules.module.register_module_parameter_registration_hook(_on_registered)


def move(target: object, mark: Mark) -> None:
    """Carries out `annotate`. A slice is a new container that knows no scope, so its items move one by one."""
    if isinstance(target, _CONTAINERS):
        modules = list(target.children())
    elif isinstance(target, Iterable) and not isinstance(target, Module | torch.Tensor | str):
        modules = list(target)
    else:
        modules = [target]  # type: ignore[list-item]
    if not modules:
        raise ScopeError(f"annotate was given an empty {type(target).__name__}; check the bounds of the slice")
    for module in modules:
        if not isinstance(module, Module):
            raise ScopeError(f"annotate takes a module or a list of modules, not a {type(module).__name__}")
    if isinstance(target, _CONTAINERS):
        _store(target, {SELF: mark})
    for module in modules:
        _move_tree(module, marks_of(module).get(SELF), mark)


def _move_tree(module: Module, old: Mark | None, new: Mark) -> None:
    kept = {
        name: mark
        for name, mark in marks_of(module).items()
        if not mark.by_default and not (old and old.key == mark.key)
    }
    if SELF not in kept:
        _store(module, kept | {SELF: new})
        for child in module.children():
            _move_tree(child, old, new)
