"""The optimizers of one model: what they add to its module, and their state in PyTorch's form."""

import copy
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from ...errors import ExportError
from ...graph.emit import ModelWriter
from ...graph.value import Case, Symbol
from ..state import State
from .groups import CUSTOM, Group, Optimizers, members, read_groups
from .slots import PREFIX
from .tracing import TracedUpdate

_SKIPPED = "amp.skipped_steps"


class Updates:
    """One serves every program that shares the state, whatever happens to the optimizers in between."""

    def __init__(self, given: Optimizers, groups: list[Group], state: State) -> None:
        self.optimizers, self.groups = members(given), groups
        self._is_list = not isinstance(given, Optimizer)
        self._state = state
        self._traced: TracedUpdate | None = None

    def mark_trained(self, state: State) -> None:
        names = {weight.name for group in self.groups for weight in group.weights}
        for entry in state.entries():
            entry.trained = entry.name in names

    def trace(self, reached: Collection[str]) -> None:
        """`reached` names the weights to which autograd gives a gradient."""
        custom = {weight.name for group in self.groups if group.algorithm == CUSTOM for weight in group.weights}
        if self._traced and self._traced.reached != custom.intersection(reached):
            name = min(self._traced.reached ^ custom.intersection(reached))
            raise ExportError(f"'{name}' has a gradient for some shapes of the batch only, which changes the optimizer")
        if custom and not self._traced:
            self._traced = TracedUpdate(self.groups, self._state, custom.intersection(reached))

    def declare(self, writer: ModelWriter) -> None:
        for slot in self._traced.slots if self._traced else ():
            role = Case("Role", "optimizer")
            writer.declare("epl.parameter", sym_name=slot.name, type=slot.type, role=role, init=slot.initializer())
        for group in self.groups:
            writer.declare(
                "epl.optimizer",
                algorithm=Case("Algorithm", group.algorithm),
                settings=group.settings,
                parameters=[Symbol(weight.name) for weight in group.weights],
                **{"epl.schedule": group.schedule, "nn.momentum": group.momentum},
            )
        if self._traced:
            writer.add_update(self._traced.writes)

    def starting_values(self) -> dict[str, torch.Tensor]:
        """The state that the optimizers had already, where no initialiser describes it."""
        slots = self._traced.slots if self._traced else ()
        return {slot.name: slot.contents() for slot in slots if slot.initializer() is None}

    def state_dict(self, saved: Mapping[str, torch.Tensor], steps: int) -> dict[str, Any] | list[dict[str, Any]]:
        """What `load_state_dict` takes, from the parameters of the role `optimizer` after that many steps."""
        taken = steps - int(saved.get(_SKIPPED, 0))
        traced = self._traced.restore(saved, taken) if self._traced else {}
        found = [
            (traced[optimizer] if optimizer in traced else self._restore(optimizer, saved, taken)).state_dict()
            for optimizer in self.optimizers
        ]
        return found if self._is_list else found[0]

    def current_state(self) -> tuple[dict[str, torch.Tensor], int]:
        """The reverse of `state_dict`: what the optimizers hold now, and the steps that they count."""
        tensors = self._traced.current_values() if self._traced else {}
        steps = 0
        for group in self.groups:
            for weight in group.weights:
                held = group.optimizer.state.get(weight.tensor, {})
                steps = max(steps, int(held.get("step", bool(held))))
                for key, value in held.items() if group.algorithm != CUSTOM else ():
                    if key != "step" and isinstance(value, torch.Tensor):
                        tensors[f"{PREFIX}{weight.name}.{key}"] = value.detach().to("cpu", torch.float32).contiguous()
        return tensors, steps

    def _restore(self, optimizer: Optimizer, saved: Mapping[str, torch.Tensor], steps: int) -> Optimizer:
        """A stand-in for a built-in optimizer, with its state."""
        by_weight: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for name, tensor in saved.items() if steps else ():
            owner, _, key = name.removeprefix(PREFIX).rpartition(".")
            by_weight[owner][key] = tensor
        stand_in = copy.copy(optimizer)
        vars(stand_in).update(vars(optimizer), state={})
        for group in (each for each in self.groups if each.optimizer is optimizer):
            for weight in (each for each in group.weights if each.name in by_weight):
                count = {} if group.algorithm == "sgd" else {"step": torch.tensor(float(steps))}
                stand_in.state[weight.tensor] = count | by_weight[weight.name]
        return stand_in


def read_optimizers(optimizer: Optimizers, state: State, scheduler: object, steps: int | None) -> Updates:
    """`scheduler` is None, one scheduler, or a list with at most one for each optimizer."""
    return Updates(optimizer, read_groups(members(optimizer), state, scheduler, steps), state)
