"""Decides where each tensor of an export starts from: a checkpoint, an initialiser, or the exported file."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn import Module

from ..errors import ExportError
from ..graph.value import Text
from ..pytorch.state import Stored
from ..pytorch.tracing import patched
from .checkpoint import Checkpoint
from .deferred import Contents, Initializer
from .initializers import replay_initializers, slots_of
from .pretrained import Backbone, Match


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"'{each}'" for each in names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _adapter_tensors(model: Module) -> set[int]:
    holders = [
        getattr(each, name) for each in model.modules() for name in getattr(type(each), "adapter_layer_names", ())
    ]
    return {id(tensor) for each in holders for tensor in each.parameters()}


def _as_constant(values: torch.Tensor) -> Initializer | None:
    first = values.detach().flatten()[0]
    is_plain = not values.is_complex() and math.isfinite(first) and float(first) == first.item()
    return Initializer("constant", float(first)) if is_plain and bool((values == first).all()) else None


@dataclass
class Plan:
    """What an export writes of starting values."""

    inits: dict[str, Text] = field(default_factory=dict)
    attribute: dict[str, object] | None = None  # `epl.starting_values`
    in_file: list[Stored] = field(default_factory=list)
    metadata: dict[str, str] | None = None


class Start:
    """The starting values of one model. Several exports of it may share this."""

    def __init__(self, model: Module, weights: str | os.PathLike[str] | None) -> None:
        if not isinstance(model, Module):
            raise ExportError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
        self._model = model
        self._weights = {
            name: each for name, each in model.state_dict(keep_vars=True).items() if isinstance(each, torch.Tensor)
        }
        self._backbone = Backbone.find(model)
        self._checkpoint = None if weights is None else Checkpoint(Path(weights))
        # These are by the tensors' `id`.
        self._matches: dict[int, list[Match]] = {}
        self._given: set[int] = set()
        self._contents: dict[int, Contents] = {}
        if self._checkpoint:
            self._match(self._checkpoint)
            self._check_missing(self._checkpoint)
        elif self._backbone:
            self._match_usual(self._backbone)
        self._hollow = [slot for each in model.modules() for slot in slots_of(each) if slot[2].is_meta]
        if self._hollow:
            self._replay()

    def _replay(self) -> None:
        weights = set(map(id, self._weights.values()))
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            # The same in every export, since a resumed run compares the constants.
            torch.default_generator.manual_seed(0)
            self._contents = replay_initializers(self._model, {id(slot[2]) for slot in self._hollow} - self._given)
            for key, contents in self._contents.items():
                if key not in weights and contents.is_known():
                    with suppress(MemoryError):
                        contents.materialize()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Inside, a meta model's constants have their values, and its weights are traced as if on the CPU."""
        if not self._hollow:
            yield
            return
        weights = set(map(id, self._weights.values()))
        normalize = FakeTensor._normalize_fake_device

        def on_cpu(device: torch.device) -> torch.device:
            return torch.device("cpu") if device.type == "meta" else normalize(device)

        with patched(FakeTensor, "_normalize_fake_device", staticmethod(on_cpu)), ExitStack() as stack:
            for table, name, tensor in self._hollow:
                found = None if id(tensor) in weights else self._contents[id(tensor)]
                if found and found.values is not None and found.is_known():
                    table[name] = found.values
                    stack.callback(table.__setitem__, name, tensor)
            yield

    def plan(self, entries: Sequence[Stored]) -> Plan:
        plan, tensors, unknown = Plan(), {}, {}
        for entry in entries:
            notes = self._describe_forms(entry)
            if id(entry.tensor) in self._given:
                computed = [match.compute() for match in self._matches.get(id(entry.tensor), ()) if match.compute]
                plan.in_file += [replace(entry, tensor=each.to(entry.tensor.dtype)) for each in computed[:1]]
            elif problem := self._plan_own(entry, plan, notes):
                unknown[entry.name] = problem
            if notes:
                tensors[entry.name] = notes
        if unknown:
            warnings.warn(
                f"{_listed(list(unknown))} on the meta device cannot start without a file of weights: "
                f"{next(iter(unknown.values()))}. Set such a tensor in its module's reset_parameters(), or give it "
                "real values, as accelerate.init_empty_weights() does for buffers",
                stacklevel=2,
            )
        prefix = {"base_prefix": self._backbone.base_prefix} if self._backbone and self._backbone.base_prefix else {}
        plan.attribute = {**prefix, **({"tensors": tensors} if tensors else {})} or None
        if self._hollow or self._checkpoint:
            plan.metadata = {"epl.supplement": "1"}
        return plan

    def _plan_own(self, entry: Stored, plan: Plan, notes: dict[str, object]) -> str | None:
        """Says why, if the tensor has no starting values."""
        values: torch.Tensor | None = entry.tensor
        initializer = None
        if entry.tensor.is_meta:
            contents = self._contents.get(id(entry.tensor)) or Contents(entry.tensor, None)
            if not contents.is_known():
                return contents.problem
            values, initializer = contents.values, contents.initializer
        if values is not None and self._hollow:
            initializer = _as_constant(values)
        if initializer is None:
            assert values is not None
            plan.in_file.append(entry if values is entry.tensor else replace(entry, tensor=values))
            return None
        numbers = [initializer.a] if initializer.kind == "constant" else [initializer.a, initializer.b]
        plan.inits[entry.name] = Text(f"#epl.init<{initializer.kind}({', '.join(f'{n:.17e}' for n in numbers)})>")
        bounds = {"lowest": initializer.lowest, "highest": initializer.highest}
        notes |= {key: bound for key, bound in bounds.items() if math.isfinite(bound)}
        if initializer.fills:
            notes["fills"] = [dict(zip(("first", "count", "value"), each, strict=True)) for each in initializer.fills]
        if self._checkpoint and entry.is_weight:
            notes["new"] = True
        return None

    def _describe_forms(self, entry: Stored) -> dict[str, object]:
        forms: list[object] = []
        notes: dict[str, object] = {}
        for match in self._matches.get(id(entry.tensor), ()):
            form = [each.attribute() for each in match.blocks] if match.blocks else match.stored
            if match.compute:
                if match.stored in (entry.name, *entry.aliases):
                    notes["converted"] = True
            elif form not in (entry.name, *entry.aliases, *forms):
                forms.append(form)
        return notes | ({"forms": forms} if forms else {})

    def _match_usual(self, backbone: Backbone) -> None:
        """So that the executable takes a folder too. If this fails, it names the tensors that it cannot find."""
        with suppress(Exception):
            for shapes in filter(None, backbone.usual_shapes()):
                for name, match in backbone.match(shapes, lambda name: torch.empty(0)).items():
                    if match.shape == self._weights[name].shape:
                        self._matches.setdefault(id(self._weights[name]), []).append(match)

    def _match(self, checkpoint: Checkpoint) -> None:
        own = {name: Match(name, shape) for name, shape in checkpoint.shapes.items() if name in self._weights}
        try:
            converted = self._backbone.match(checkpoint.shapes, checkpoint.load) if self._backbone else {}
        except Exception as error:
            raise ExportError(f"Transformers cannot convert the tensors of '{checkpoint.path}': {error}") from error
        fitting = {name: each for name, each in own.items() if each.shape == self._weights[name].shape}
        for name, match in (own | converted | ({} if checkpoint.is_pretrained else fitting)).items():
            if (tensor := self._weights.get(name)) is None:
                continue
            if match.shape != tensor.shape:
                raise ExportError(
                    f"'{checkpoint.path}': '{match.stored}' gives the shape {list(match.shape)}, "
                    f"but the model's '{name}' has {list(tensor.shape)}"
                )
            self._matches.setdefault(id(tensor), []).append(match)
            self._given.add(id(tensor))

    def _check_missing(self, checkpoint: Checkpoint) -> None:
        passed = self._given | _adapter_tensors(self._model)
        missing = [name for name, tensor in self._weights.items() if id(tensor) not in passed]
        needed = [name for name in missing if not (self._given and self._backbone and self._backbone.may_lack(name))]
        if lost := [name for name in needed if self._weights[name].is_meta or not self._given]:
            used = {match.stored for matches in self._matches.values() for match in matches}
            unused = [name for name in checkpoint.shapes if name not in used]
            others = f"; the model does not know its {_listed(unused)}" if unused and not self._given else ""
            raise ExportError(f"'{checkpoint.path}' lacks {_listed(lost)}{others}")
        if kept := [name for name in missing if not self._weights[name].is_meta]:
            warnings.warn(f"'{checkpoint.path}' lacks {_listed(kept)}, so the model's own values stay", stacklevel=2)
