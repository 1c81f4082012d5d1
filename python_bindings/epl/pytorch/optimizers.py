"""Reads a torch.optim optimizer's parameter groups."""

from dataclasses import dataclass
from typing import Any

import torch

from ..errors import ExportError
from ..graph.value import Dense
from .schedules import read_schedules
from .state import State, Stored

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
    algorithm: str
    settings: dict[str, float | bool]
    weights: list[Stored]
    schedule: dict[str, object] | None = None
    momentum: Dense | None = None


def _read_group(kind: type, group: dict[str, Any], state: State) -> Group:
    algorithm, names = _ALGORITHMS[kind]
    settings: dict[str, float | bool] = {
        name: bool(group[name]) if name in _FLAGS else float(group[name])
        for name in ("lr", "weight_decay", "maximize", *names)
    }
    if names is _ADAM:
        settings["beta1"], settings["beta2"] = map(float, group["betas"])
        algorithm = "adamw" if group["decoupled_weight_decay"] else "adam"
    weights = []
    for parameter in group["params"]:
        stored = state.find(parameter)
        if stored is None:
            raise ExportError(
                f"the optimizer holds a tensor of shape {tuple(parameter.shape)} that is not a parameter of the model"
            )
        if stored in weights:
            raise ExportError(f"the optimizer lists '{stored.name}' twice")
        if parameter.requires_grad:
            weights.append(stored)
    return Group(algorithm, settings, weights)


def read_groups(optimizer: torch.optim.Optimizer, state: State, scheduler: object, steps: int | None) -> list[Group]:
    """The groups that hold a weight to train. Marks those weights as trained."""
    # A subclass may change the update, so it does not count.
    if type(optimizer) not in _ALGORITHMS:
        raise ExportError(
            f"the optimizer {type(optimizer).__name__} is not supported; use torch.optim's SGD, Adam, AdamW or RMSprop"
        )
    if "step" in vars(optimizer) and not hasattr(optimizer.step, "_wrapped_by_lr_sched"):
        raise ExportError("the optimizer's step has been replaced, and would not run; use register_step_post_hook")
    if any(optimizer.state.values()):
        raise ExportError("the optimizer has already taken steps, and its state would be lost; pass a new one")
    groups = [_read_group(type(optimizer), group, state) for group in optimizer.param_groups]
    if scheduler is not None:
        for group, schedule in zip(groups, read_schedules(scheduler, optimizer, steps), strict=True):
            group.settings["lr"], group.schedule = schedule.base, schedule.attribute()
            group.momentum = schedule.momentum_table()
    elif steps is not None:
        raise ExportError("schedule_steps needs an lr_scheduler")
    groups = [group for group in groups if group.weights]
    if not groups:
        raise ExportError("every parameter of the optimizer is frozen, so there is nothing to train")
    for group in groups:
        for weight in group.weights:
            weight.trained = True
    return groups
