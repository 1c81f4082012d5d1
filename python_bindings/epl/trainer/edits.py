"""Follows, or refuses, what the user changes in the optimizer after compiling."""

import copy
import math
from typing import Any

import torch

from ..errors import ConfigError, calling_line, located
from ..pytorch.hooks import step_hooks


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, torch.Tensor) else copy.deepcopy(value)


def _structure(optimizer: torch.optim.Optimizer) -> dict[str, object]:
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    return {
        "parameters": [
            [(id(each), each.requires_grad) for each in group["params"]] for group in optimizer.param_groups
        ],
        "hooks": (
            step_hooks(optimizer),
            [[*(each._backward_hooks or ()), *(each._post_accumulate_grad_hooks or ())] for each in weights],
        ),
    }


def _refusal(what: str, advice: str = "compile again, with checkpoint_dir to keep the state") -> ConfigError:
    return ConfigError(located(calling_line(), f"the optimizer's {what} changed after compiling; {advice}"))


class OptimizerEdits:
    def __init__(self, optimizer: torch.optim.Optimizer, has_schedule: bool) -> None:
        self._optimizer, self._has_schedule = optimizer, has_schedule
        self._structure = _structure(optimizer)
        self._groups: list[dict[str, Any]] = [
            {key: _plain(value) for key, value in group.items() if key not in ("params", "param_names")}
            for group in optimizer.param_groups
        ]
        self._trained = [any(each.requires_grad for each in group["params"]) for group in optimizer.param_groups]

    def rates(self) -> list[float]:
        """Those of the groups that train, as they are now."""
        groups = zip(self._optimizer.param_groups, self._trained, strict=False)
        return [float(group["lr"]) for group, is_trained in groups if is_trained]

    def check(self) -> None:
        """Refuses every edit but one of the rates."""
        for what, now in _structure(self._optimizer).items():
            if now != self._structure[what]:
                raise _refusal(f"{what} have")
        for group, compiled in zip(self._optimizer.param_groups, self._groups, strict=True):
            for key, value in compiled.items():
                if key != "lr" and _plain(group.get(key)) != value:
                    raise _refusal(f"'{key}' has")

    def check_rates(self, rates: list[float]) -> None:
        if self.rates() != rates:
            raise _refusal("rate has", "change it between calls of train, or pass an lr_scheduler to compile")

    def flags(self) -> list[str]:
        """The executable's flags for the rates as they are now."""
        self.check()
        old = [group["lr"] for group, is_trained in zip(self._groups, self._trained, strict=True) if is_trained]
        new = self.rates()
        if new == old:
            return []
        if self._has_schedule:
            raise _refusal("rate has", "the compiled lr_scheduler sets it, so do not step that or set the rate")
        scaled = [new[0] if rate == old[0] else new[0] * rate / old[0] if old[0] else math.nan for rate in old]
        if not all(math.isclose(*pair, rel_tol=1e-6) for pair in zip(scaled, new, strict=True)):
            raise _refusal("rates have", "only a change of all groups by one factor can be followed")
        return [f"--learning-rate={new[0]!r}"]
