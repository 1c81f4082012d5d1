"""Records a torch.optim.lr_scheduler by running a copy of it, so that any scheduler works, a lambda included."""

import copy
import functools
import math
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau

from ...errors import ExportError
from ...graph.value import Dense, Text, Type

_USUAL_STEPS = 100_000
_MAX_NAMED_STEPS = 5_000_000
_USUAL_CORNERS = 10_000
_TOLERANCE = 1e-7


class Schedule:
    """One group's rates as factors of its base rate, with straight lines between corners."""

    def __init__(self, base: float) -> None:
        self.base = base
        self.corners: list[tuple[int, float]] = []
        self.momenta: list[float] = []
        self._last = (0, 0.0)
        # The slopes from the last corner that pass close enough to every rate since.
        self._slopes = (-math.inf, math.inf)

    def append(self, rate: float) -> None:
        step = self._last[0] + 1
        if not 0 <= rate < math.inf or (rate and not self.base):
            raise ExportError(f"the scheduler gives step {step} the rate {rate}, from a base rate of {self.base}")
        factor = rate and rate / self.base
        if not self.corners:
            self.corners.append((step, factor))
        else:
            if not self._slopes[0] <= self._slope_to(step, factor) <= self._slopes[1]:
                self.corners.append(self._last)
                self._slopes = (-math.inf, math.inf)
            slack = _TOLERANCE * max(factor, 1e-6)
            self._slopes = (
                max(self._slopes[0], self._slope_to(step, factor - slack)),
                min(self._slopes[1], self._slope_to(step, factor + slack)),
            )
        self._last = (step, factor)

    def _slope_to(self, step: int, factor: float) -> float:
        return (factor - self.corners[-1][1]) / (step - self.corners[-1][0])

    def all_corners(self) -> dict[int, float]:
        return dict([*self.corners, self._last])

    def momentum_table(self) -> Dense | None:
        """The momentum, or Adam's first beta, in each step. None if it never changes."""
        return Dense(Type((len(self.momenta),), "f32"), self.momenta) if len(set(self.momenta)) > 1 else None

    def attribute(self) -> dict[str, object]:
        corners = self.all_corners()
        factors = ", ".join(f"{factor:.9e}" for factor in corners.values())
        return {"steps": list(corners), "factors": Text(f"array<f64: {factors}>")}


def _step_counts(value: object, depth: int = 8) -> Iterator[int]:
    """The whole numbers that a scheduler was made with, among which is its length."""
    inside: list[Any] = []
    if isinstance(value, int) and value <= _MAX_NAMED_STEPS:
        yield value
    elif isinstance(value, LRScheduler):
        inside = list(vars(value).values())
    elif isinstance(value, functools.partial):
        inside = [value.args, value.keywords]
    elif isinstance(value, dict):
        inside = [*value, *value.values()]
    elif isinstance(value, list | tuple):
        inside = list(value)
    elif code := getattr(value, "__code__", None):
        inside = [code.co_consts, *(cell.cell_contents for cell in getattr(value, "__closure__", None) or ())]
    for each in inside if depth else ():
        yield from _step_counts(each, depth - 1)


def _settings(group: dict[str, Any]) -> list[object]:
    """Those that no scheduler may change."""
    return [group.get("betas", ())[1:], *(group.get(name) for name in ("weight_decay", "eps", "alpha", "dampening"))]


def _check(scheduler: object, optimizer: torch.optim.Optimizer, steps: object) -> LRScheduler:
    if not isinstance(scheduler, LRScheduler):
        raise ExportError(f"lr_scheduler must be a torch.optim.lr_scheduler, not a {type(scheduler).__name__}")
    if isinstance(scheduler, ReduceLROnPlateau):
        raise ExportError("ReduceLROnPlateau depends on results, but a schedule may depend only on the step")
    if scheduler.optimizer is not optimizer:
        raise ExportError("lr_scheduler belongs to another optimizer")
    if steps is not None and (not isinstance(steps, int) or steps < 1):
        raise ExportError(f"schedule_steps must be a positive whole number or None, not {steps!r}")
    return scheduler


def read_schedules(scheduler: object, optimizer: torch.optim.Optimizer, steps: int | None) -> list[Schedule]:
    """One for each parameter group, for a scheduler that is stepped after each step of the optimizer."""
    original = _check(scheduler, optimizer, steps)
    stand_in = copy.copy(optimizer)
    groups = stand_in.param_groups = [copy.deepcopy(group | {"params": []}) for group in optimizer.param_groups]
    twin = copy.deepcopy(original, {id(optimizer): stand_in})
    schedules = [Schedule(float(group.get("initial_lr", group["lr"]))) for group in groups]
    settings = [_settings(group) for group in groups]

    needed = steps or max(_step_counts(twin), default=0) + 1
    wanted = steps or max(2 * needed, _USUAL_STEPS)
    if isinstance(twin, OneCycleLR):
        wanted = min(wanted, twin.total_steps - twin.last_epoch)
    with warnings.catch_warnings(action="ignore"):
        for step in range(1, wanted + 1):
            try:
                if step > 1:
                    twin.step()
            except Exception as error:
                raise ExportError(
                    f"the scheduler fails at step {step} ({error}); if it ends before that, pass schedule_steps"
                ) from error
            # A lambda that falls in a straight line was not meant to go on below zero.
            if step > 1 and not steps and any(group["lr"] < 0 for group in groups):
                break
            for schedule, group, first in zip(schedules, groups, settings, strict=True):
                schedule.append(float(group["lr"]))
                schedule.momenta.append(float(group["betas"][0] if "betas" in group else group.get("momentum") or 0))
                if _settings(group) != first:
                    raise ExportError("the scheduler may change only the learning rate and the momentum")
            if step >= needed and len(schedules[0].corners) > _USUAL_CORNERS:
                break
    return schedules
