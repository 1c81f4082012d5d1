"""Reads the parameter groups of torch.optim optimizers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer

from ...errors import ExportError
from ...graph.value import Dense
from ..hooks import step_hooks
from ..state import State, Stored
from .schedules import read_schedules

Optimizers = Optimizer | Sequence[Optimizer]

CUSTOM = "custom"

_ADAM = ("eps", "amsgrad")
_ALGORITHMS: dict[type, tuple[str, tuple[str, ...]]] = {
    torch.optim.SGD: ("sgd", ("momentum", "dampening", "nesterov")),
    torch.optim.Adam: ("adam", _ADAM),
    torch.optim.AdamW: ("adamw", _ADAM),
    torch.optim.RMSprop: ("rmsprop", ("alpha", "eps", "momentum", "centered")),
}
_FLAGS = ("nesterov", "amsgrad", "centered", "maximize")


@dataclass
class Group:
    optimizer: Optimizer
    source: dict[str, Any]  # Its entry in `param_groups`.
    algorithm: str
    settings: dict[str, float | bool]
    weights: list[Stored]
    schedule: dict[str, object] | None = None
    momentum: Dense | None = None


def _listed(given: object) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def members(optimizer: Optimizers) -> list[Optimizer]:
    """One optimizer or several, as a list."""
    found = _listed(optimizer)
    for each in found or [optimizer]:
        if not isinstance(each, Optimizer):
            raise ExportError(f"the optimizer must be a torch.optim.Optimizer or a list of them, not {each!r}")
    return found


def _is_built_in(optimizer: Optimizer) -> bool:
    """A subclass may change the update, and the compiler's own rules start from empty state."""
    return type(optimizer) in _ALGORITHMS and not any(optimizer.state.values())


def _read_rule(optimizer: Optimizer, group: dict[str, Any]) -> tuple[str, dict[str, float | bool]]:
    if not _is_built_in(optimizer):
        return CUSTOM, {"lr": float(group.get("lr") or 0)}
    algorithm, names = _ALGORITHMS[type(optimizer)]
    settings: dict[str, float | bool] = {
        name: bool(group[name]) if name in _FLAGS else float(group[name])
        for name in ("lr", "weight_decay", "maximize", *names)
    }
    if names is _ADAM:
        settings["beta1"], settings["beta2"] = map(float, group["betas"])
        algorithm = "adamw" if group["decoupled_weight_decay"] else "adam"
    return algorithm, settings


def _read_weights(group: dict[str, Any], state: State, seen: set[Stored]) -> list[Stored]:
    weights = []
    for parameter in group["params"]:
        stored = state.find(parameter)
        if stored is None:
            raise ExportError(
                f"the optimizer holds a tensor of shape {tuple(parameter.shape)} that is not a parameter of the model"
            )
        if stored in seen:
            raise ExportError(f"the optimizer lists '{stored.name}' twice")
        if parameter.requires_grad:
            seen.add(stored)
            weights.append(stored)
    return weights


def _add_schedules(groups: list[Group], schedulers: object, steps: int | None) -> None:
    scheduled: list[Optimizer] = []
    for scheduler in _listed(schedulers):
        owner = getattr(scheduler, "optimizer", None)
        optimizer = next((group.optimizer for group in groups if group.optimizer is owner), groups[0].optimizer)
        schedules = read_schedules(scheduler, optimizer, steps)
        if optimizer in scheduled:
            raise ExportError("two schedulers belong to one optimizer; join them with ChainedScheduler")
        scheduled.append(optimizer)
        for group, schedule in zip([each for each in groups if each.optimizer is optimizer], schedules, strict=True):
            group.settings["lr"], group.schedule = schedule.base, schedule.attribute()
            group.momentum = schedule.momentum_table()


def read_groups(optimizers: list[Optimizer], state: State, scheduler: object, steps: int | None) -> list[Group]:
    """The groups that hold a weight to train, in order."""
    groups, seen = [], set[Stored]()
    for optimizer in optimizers:
        if "step" in vars(optimizer) and not hasattr(optimizer.step, "_wrapped_by_lr_sched"):
            raise ExportError("the optimizer's step has been replaced, and would not run; use register_step_post_hook")
        if len(optimizers) > 1 and any(step_hooks(optimizer)):
            raise ExportError("step hooks need a single optimizer, since several take their steps at once")
        for group in optimizer.param_groups:
            groups.append(Group(optimizer, group, *_read_rule(optimizer, group), _read_weights(group, state, seen)))
    if scheduler is not None:
        _add_schedules(groups, scheduler, steps)
    elif steps is not None:
        raise ExportError("schedule_steps needs an lr_scheduler")
    if not seen:
        raise ExportError("every parameter of the optimizer is frozen, so there is nothing to train")
    return [group for group in groups if group.weights]
