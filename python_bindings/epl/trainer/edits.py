"""Follows, or refuses, what the user changes in the optimizers after compiling."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch

from ..errors import ConfigError, calling_line, located
from ..pytorch.hooks import step_hooks
from ..pytorch.optimizers import Updates


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, torch.Tensor) else copy.deepcopy(value)


def _structure(optimizers: Sequence[torch.optim.Optimizer]) -> dict[str, object]:
    groups = [group["params"] for optimizer in optimizers for group in optimizer.param_groups]
    weights = [weight for group in groups for weight in group]
    return {
        "parameters": [[(id(each), each.requires_grad) for each in group] for group in groups],
        "hooks": (
            [step_hooks(optimizer) for optimizer in optimizers],
            [[*(each._backward_hooks or ()), *(each._post_accumulate_grad_hooks or ())] for each in weights],
        ),
    }


def _refusal(what: str, advice: str = "compile again, with checkpoint_dir to keep the state") -> ConfigError:
    return ConfigError(located(calling_line(), f"the optimizer's {what} changed after compiling; {advice}"))


class OptimizerEdits:
    def __init__(self, updates: Updates) -> None:
        self._optimizers = updates.optimizers
        self._structure = _structure(self._optimizers)
        self._compiled = [
            {key: _plain(value) for key, value in group.items() if key not in ("params", "param_names", "initial_lr")}
            for group in self._groups()
        ]
        # By their places, since `load_state_dict` replaces an optimizer's groups.
        places = {id(group): place for place, group in enumerate(self._groups())}
        self._is_scheduled = {places[id(group.source)]: group.schedule is not None for group in updates.groups}

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    def rates(self) -> list[float | None]:
        """Those of the groups that train, or None where a compiled scheduler sets one. Refuses every other edit."""
        for what, now in _structure(self._optimizers).items():
            if now != self._structure[what]:
                raise _refusal(f"{what} have")
        groups = self._groups()
        for group, compiled in zip(groups, self._compiled, strict=True):
            for key, value in compiled.items():
                if key != "lr" and _plain(group.get(key)) != value:
                    raise _refusal(f"'{key}' has")
        rates: list[float | None] = []
        for place, is_scheduled in self._is_scheduled.items():
            rate = float(groups[place].get("lr") or 0)
            if is_scheduled and rate != self._compiled[place]["lr"]:
                raise _refusal("rate has", "the compiled lr_scheduler sets it, so do not step that or set the rate")
            if not math.isfinite(rate):
                raise ConfigError(located(calling_line(), f"the optimizer's rate is {rate}"))
            rates.append(None if is_scheduled else rate)
        return rates
