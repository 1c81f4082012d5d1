"""Runs a meta model's own initialisers on a copy of it, whose tensors note what is done to them."""

import inspect
import math
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import Module

from ..pytorch.tracing import patched
from .deferred import Budget, Contents, Deferred, Initializer
from .pretrained import is_transformers_model

_LEAST_ACCEPTED = 0.3  # Of a truncated normal's draws.


def slots_of(module: Module) -> Iterator[tuple[dict[str, Any], str, torch.Tensor]]:
    """Each parameter, buffer and other tensor of this module alone, with the table that holds it, and its key."""
    tables: list[dict[str, Any]] = [module._parameters, module._buffers, vars(module)]
    for table in tables:
        yield from ((table, key, each) for key, each in list(table.items()) if isinstance(each, torch.Tensor))


def _method(module: Module, name: str, *arguments: object) -> Callable[..., object] | None:
    """One that the module's class has, and that takes those arguments."""
    if not callable(getattr(type(module), name, None)):
        return None
    method: Callable[..., object] = getattr(module, name)
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError:
        return None
    return method


def _truncated_normal(
    original: Callable[..., torch.Tensor], tensor: torch.Tensor, *numbers: Any, **options: Any
) -> torch.Tensor:
    mean, deviation, lowest, highest = map(float, numbers[:4])
    if isinstance(tensor, Deferred) and deviation > 0:
        low, high = (math.erf((each - mean) / deviation / math.sqrt(2)) / 2 for each in (lowest, highest))
        bounds = (lowest, highest) if high - low < 1 else ()
        if tensor.contents.budget is None or (
            high - low > _LEAST_ACCEPTED and tensor.start_from(Initializer("normal", mean, deviation, *bounds))
        ):
            tensor.contents.writes += 1
            return tensor
    return original(tensor, *numbers, **options)


class _Replay:
    def __init__(self, wanted: Collection[int]) -> None:
        self._wanted, self._budget = wanted, Budget()
        self._copies: dict[int, Module] = {}
        self._in_transformers: set[int] = set()
        # The original, and where its stand-in lies.
        self._places: dict[int, tuple[torch.Tensor, Module, dict[str, Any], str]] = {}

    def copy(self, module: Module) -> Module:
        """A tied tensor belongs to its first holder, since tying comes after initialising."""
        if id(module) in self._copies:
            return self._copies[id(module)]
        twin = self._copies[id(module)] = object.__new__(type(module))
        for key, each in vars(module).items():
            vars(twin)[key] = each.copy() if isinstance(each, dict | list | set) else each
        for table, key, tensor in slots_of(twin):
            is_first = id(tensor) in self._wanted and id(tensor) not in self._places
            table[key] = Deferred(Contents(tensor, self._budget if is_first else None))
            if is_first:
                self._places[id(tensor)] = (tensor, twin, table, key)
        twin._modules.update({key: self.copy(child) for key, child in module._modules.items() if child is not None})
        return twin

    def construct(self, module: Module, in_transformers: bool = False) -> None:
        """Does what the constructors did, children first."""
        is_library = is_transformers_model(module)
        if in_transformers or is_library:
            self._in_transformers.add(id(module))
        for child in module.children():
            self.construct(child, in_transformers or is_library)
        for name in ("reset_parameters", "_reset_parameters"):
            self._call(module, _method(module, name))
        if is_library:
            self._apply(module, module)
        elif not in_transformers and (method := _method(module, "init_weights")):
            self._call(module, method)
        elif not in_transformers and _method(module, "_init_weights", module):
            self._apply(module, module)

    def add_adapters(self, model: Module) -> None:
        """PEFT adds its layers to a finished model, whose initialisers never see them."""
        configs: dict[str, Any] = {}
        for module in model.modules():
            configs |= vars(module).get("peft_config", {})
            for name in getattr(type(module), "adapter_layer_names", ()):
                layers = getattr(module, name)
                self._forget(layers, "PEFT's initialiser for it is not known")
                if name.startswith("lora_"):
                    self.construct(layers, in_transformers=True)
        for module in model.modules():
            for name, config in configs.items():
                setting = getattr(config, "init_lora_weights", False)
                if method := _method(module, "reset_lora_parameters", name, setting):
                    self._call(module, partial(method, name, setting))

    def results(self) -> dict[int, Contents]:
        found = {}
        for key, (original, module, table, name) in self._places.items():
            made = table.get(name)
            contents = found[key] = made.contents if isinstance(made, Deferred) else Contents(original, self._budget)
            if isinstance(made, Deferred):
                # The version counts in-place writes, also on the meta device.
                if id(module) not in self._in_transformers and original._version > contents.writes:
                    contents.forget("the constructor wrote to it in a way that is not repeated")
            elif isinstance(made, torch.Tensor) and not made.is_meta and made.shape == original.shape:
                contents.values = made.detach().to(original.dtype)
        return found

    def _apply(self, owner: Module, module: Module) -> None:
        for child in module.children():
            if not is_transformers_model(child):
                self._apply(owner, child)
        self._call(module, partial(owner._init_weights, module))  # type: ignore[arg-type, misc, operator]

    def _call(self, module: Module, initializer: Callable[[], object] | None) -> None:
        try:
            if initializer:
                initializer()
        except Exception as error:  # It is the user's code, and its tensors may not be needed.
            self._forget(module, f"the initialiser of {type(module).__name__} failed: {error}")

    def _forget(self, module: Module, problem: str) -> None:
        for each in module.modules():
            for _, _, tensor in slots_of(each):
                if isinstance(tensor, Deferred):
                    tensor.contents.forget(problem)


def replay_initializers(model: Module, wanted: Collection[int]) -> dict[int, Contents]:
    """What the initialisers make of the wanted tensors, by their `id`. It draws from PyTorch's generator."""
    replay = _Replay(wanted)
    truncated = partial(_truncated_normal, torch.nn.init._no_grad_trunc_normal_)
    with torch.no_grad(), patched(torch.nn.init, "_no_grad_trunc_normal_", truncated):
        twin = replay.copy(model)
        replay.construct(twin)
        replay.add_adapters(twin)
    return replay.results()
