"""Checks a state dict before the ranks take any of it, so that a bad one changes nothing."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from ..errors import Error, calling_line, located
from ..pytorch.optimizers import Updates
from ..pytorch.tracing import patched

_SKIPPED = "amp.skipped_steps"


def _refusal(reason: str) -> Error:
    return Error(located(calling_line(), f"cannot load the state: {reason}"))


def checked_weights(model: torch.nn.Module, state: Mapping[str, torch.Tensor], strict: bool) -> dict[str, torch.Tensor]:
    """Each tied weight comes once, under its first name."""
    own = model.state_dict(keep_vars=True)
    first_names = {id(tensor): name for name, tensor in reversed(own.items())}
    found = {}
    for name, given in state.items():
        if name not in own:
            if strict:
                raise _refusal(f"the model has no '{name}'")
            continue
        if not isinstance(given, torch.Tensor) or given.is_meta:
            raise _refusal(f"'{name}' is no tensor with values")
        if given.shape != own[name].shape:
            raise _refusal(f"'{name}' has the shape {tuple(given.shape)}, but the model's has {tuple(own[name].shape)}")
        # A weight that trains has an f32 master, which takes more than the model's type could.
        dtype = torch.float32 if own[name].requires_grad else own[name].dtype
        found[first_names[id(own[name])]] = given.detach().to("cpu", dtype, copy=True).contiguous()
    if strict and (missing := [name for name in reversed(first_names.values()) if name not in found]):
        raise _refusal(f"it lacks '{missing[0]}'; strict=False keeps the weights that it lacks")
    if state and not found:
        raise _refusal(f"the model has none of its names, such as '{next(iter(state))}'")
    return found


def _by_weight(optimizer: torch.optim.Optimizer, state: Mapping[str, Any]) -> dict[torch.Tensor, Any]:
    """The optimizer's own `load_state_dict` would round it to the weights' type, and move it to their device."""
    own, saved = ([group["params"] for group in each] for each in (optimizer.param_groups, state["param_groups"]))
    if list(map(len, own)) != list(map(len, saved)):
        raise _refusal(f"its groups have {list(map(len, saved))} weights, but the optimizer's {list(map(len, own))}")
    weights = {key: weight for pair in zip(saved, own, strict=True) for key, weight in zip(*pair, strict=True)}
    return defaultdict(dict, {weights[key]: each for key, each in state["state"].items()})


def checked_optimizer_state(
    updates: Updates, state: object, shapes: Mapping[str, Sequence[int]], step: int
) -> tuple[dict[str, torch.Tensor], int]:
    """The ranks' tensors, of which `shapes` has all, and the step count. That stays `step` if the state has none."""
    states: Sequence[Any] = state if isinstance(state, Sequence) else [state]
    are_states = all(isinstance(each, Mapping) and {"state", "param_groups"} <= each.keys() for each in states)
    if not are_states or len(states) != len(updates.optimizers):
        raise _refusal(f"it must be the state_dict() of each of the {len(updates.optimizers)} optimizers")
    with ExitStack() as stack:
        for optimizer, each in zip(updates.optimizers, states, strict=True):
            stack.enter_context(patched(optimizer, "state", _by_weight(optimizer, each)))
        tensors, counted = updates.current_state()
    for name, tensor in tensors.items():
        if name not in shapes or math.prod(shapes[name]) != tensor.numel():
            raise _refusal(f"it has '{name}' of shape {tuple(tensor.shape)}, which this optimizer does not keep")
    if missing := [name for name in shapes if name.startswith("optimizer.") and name not in tensors]:
        raise _refusal(f"it lacks '{missing[0]}'")
    tensors = {name: each.reshape(shapes[name]).clone() for name, each in tensors.items()}
    if not any("step" in entry for each in states for entry in each["state"].values()):
        return tensors, max(step, counted)
    return tensors | ({_SKIPPED: torch.zeros(shapes[_SKIPPED])} if _SKIPPED in shapes else {}), counted
