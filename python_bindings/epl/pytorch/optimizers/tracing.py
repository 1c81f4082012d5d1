"""Traces the step of any optimizer into an `epl.update`.

The first step often differs from the later ones, since it makes the state. It is then traced apart, and the step
number selects between the two.
"""

import inspect
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, FakeTensorMode
from torch.optim import Optimizer

from ...errors import ExportError, located
from ...graph.arithmetic import binary, cast, compare, sub
from ...graph.shapes import gather
from ...graph.value import Case, Element, Node, Symbol, Value, constant, make
from ..calls import definition_of, raising_location
from ..dispatch import DATA_DEPENDENT
from ..dtypes import ELEMENTS, type_of
from ..lowerings import Unsupported
from ..state import State
from .branches import Outcome, explore
from .expressions import Expressions, in_order, renumbered
from .groups import CUSTOM, Group
from .recorder import Recorder
from .scalars import Number, accepting_numbers
from .slots import Path, Slot, Weight, map_leaves, name_of, owner_of

Attributes = list[dict[str, Any]]

_WIDTHS: Sequence[Element] = ("i1", "i32", "i64", "f32")
# Each asks for another implementation of the same step.
_IMPLEMENTATIONS = ("foreach", "fused", "capturable", "differentiable")


class Varying(NamedTuple):
    """A leaf that is a tensor, or a number that is known only when the step runs."""

    value: Value
    is_number: bool


@dataclass(eq=False)
class Fixed:
    """Any other leaf."""

    held: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fixed) or type(self.held) is not type(other.held):
            return False
        return self.held is other.held or bool(np.all(self.held == other.held))

    @property
    def is_number(self) -> bool:
        return isinstance(self.held, int | float)


def _run_value(kind: str, element: Element, index: int | None = None) -> Value:
    return make("epl.run_value", [], (), element, kind=Case("RunValue", kind), index=index)


def _read(slot: Slot) -> Value:
    return make("epl.read", [], *slot.type, parameter=Symbol(slot.name))


def _value_of(leaf: Varying | Fixed) -> Value:
    if isinstance(leaf, Varying):
        return leaf.value
    return cast(leaf.held, "f32" if isinstance(leaf.held, float) else "i1" if isinstance(leaf.held, bool) else "i64")


def _is_numeric(leaf: object) -> bool:
    return isinstance(leaf, Varying) or (isinstance(leaf, Fixed) and leaf.is_number)


def _describe(path: Path) -> str:
    return f"'{name_of(path)}'"


class TracedUpdate:
    """The step of the optimizers of all custom groups. `slots` is the state that `writes` use."""

    def __init__(self, groups: Sequence[Group], state: State, reached: set[str]) -> None:
        self.reached = reached
        self._state, self._groups = state, groups
        self._optimizers = list(dict.fromkeys(group.optimizer for group in groups if group.algorithm == CUSTOM))
        self._fake_mode = FakeTensorMode(allow_non_fake_inputs=True)
        self._expressions = Expressions()
        self._running = self._optimizers[0]
        self._initial = self._map([vars(each) for each in self._optimizers], lambda path, leaf: leaf)
        self._drop_state_without_values()
        self._starts = self._leaves(self._initial)
        # The attributes after a step. Those at the paths of slots mean nothing.
        self._later = self._initial
        self._settings = self._find_settings()
        # What traces have shown: the paths whose numbers change, with a value that they take; and marks that
        # tell apart the scalars that started alike, but do not stay so.
        self._changing: dict[Path, Varying] = {}
        self._apart: dict[Path, Hashable] = {}
        try:
            while not (settled := self._try_to_settle()):
                pass
        except Unsupported as error:
            raise self._refusal(error, str(error)) from None
        self.slots, self.writes = settled

    def restore(self, saved: Mapping[str, torch.Tensor], steps: int) -> dict[Optimizer, Optimizer]:
        """For each optimizer, a stand-in that has the saved state."""
        slots = {path: slot for slot in self.slots for path in slot.paths} if steps else {}
        now = self._leaves([vars(each) for each in self._optimizers])

        def leaf_at(path: Path, leaf: Any) -> Any:
            if slot := slots.get(path):
                return saved[slot.name].item() if slot.is_number else saved[slot.name].clone()
            if path in self._settings:
                return now.get(path, self._starts[path])
            return self._starts[path] if isinstance(leaf, torch.Tensor | Number) else leaf

        stand_ins = {optimizer: object.__new__(type(optimizer)) for optimizer in self._optimizers}
        for stand_in, held in zip(stand_ins.values(), self._map(self._later if steps else self._initial, leaf_at)):
            vars(stand_in).update(held)
        return stand_ins

    def current_values(self) -> dict[str, torch.Tensor]:
        """The slots as the optimizers hold them now. One that they lack has its starting value."""
        now = self._leaves([vars(each) for each in self._optimizers])
        return {slot.name: replace(slot, start=now.get(slot.paths[0], slot.start)).contents() for slot in self.slots}

    def _refusal(self, error: BaseException, reason: str) -> ExportError:
        kind = type(self._running)
        place = raising_location(error) or definition_of(inspect.unwrap(kind.step))
        return ExportError(located(place, f"the step of {kind.__name__} cannot be traced: {reason}"))

    def _map(self, attributes: Attributes, change: Callable[[Path, Any], Any]) -> Attributes:
        return map_leaves(attributes, self._optimizers, self._state, change, (Number,))

    def _leaves(self, attributes: Attributes) -> dict[Path, Any]:
        found: dict[Path, Any] = {}
        self._map(attributes, found.setdefault)
        return found

    def _drop_state_without_values(self) -> None:
        """What a constructor made for a model on the meta device, the first step has to make again."""
        for state in (each["state"] for each in self._initial):
            for weight, held in list(state.items()):
                if isinstance(held, dict) and any(getattr(each, "is_meta", False) for each in held.values()):
                    del state[weight]

    def _find_settings(self) -> dict[Path, Any]:
        """The settings that the step sees in another form than the optimizer holds them."""
        marked = self._map([vars(each) for each in self._optimizers], lambda path, leaf: [path, leaf])
        settings: dict[Path, Any] = {}
        for index, group in enumerate(self._groups):
            if group.algorithm != CUSTOM:
                continue
            place = [each is group.source for each in group.optimizer.param_groups].index(True)
            held = marked[self._optimizers.index(group.optimizer)]["param_groups"][place]
            settings |= {held[key][0]: False for key in _IMPLEMENTATIONS if key in held}
            if group.source.get("lr") is not None:
                settings[held["lr"][0]] = Number(_run_value("learning_rate", "f32", index))
            if table := group.momentum:
                row = binary("min", sub(_run_value("step", "i64"), 1), len(table.elements) - 1)
                path, _ = held["betas"][0] if "betas" in held else held["momentum"]
                settings[path] = Number(gather(constant(table.elements, *table.type), row, 0))
        return settings

    def _try_to_settle(self) -> tuple[list[Slot], list[Node]] | None:
        """None if the traces showed that the slots must be others."""
        known = (len(self._changing), len(self._apart))
        start = {path: self._starting_leaf(path, leaf) for path, leaf in self._starts.items()}
        start = {path: leaf for path, leaf in start.items() if path not in self._settings}
        early = self._slots_for(start, {})
        first = self._explore(self._initial, early, repeats=False)
        self._later = self._last_traced
        slots = self._slots_for(first, {path: slot for slot in early for path in slot.paths})
        later = self._explore(self._later, slots, repeats=True)

        slot_at = {path: slot for slot in slots for path in slot.paths}
        for path in first.keys() ^ later.keys():
            if not isinstance(path[0], Weight):
                raise Unsupported(f"its state must keep its form after the first step, but {_describe(path)} does not")
        for path, leaf in later.items():
            if not isinstance(path[0], Weight):
                self._learn_from(path, first[path], leaf, slot_at.get(path))
        for slot in slots:
            if len({self._settled_value(later[path], slot) for path in slot.paths}) > 1:
                self._apart |= {path: (self._apart.get(path), _value_of(later[path])) for path in slot.paths}
                known = (-1, -1)
        if known != (len(self._changing), len(self._apart)):
            return None
        return self._finish(first, later, early, slots)

    def _starting_leaf(self, path: Path, leaf: Any) -> Varying | Fixed:
        """A tensor stands for its number if it is a scalar, so that equal ones share a slot."""
        if not isinstance(leaf, torch.Tensor):
            return Fixed(leaf)
        if leaf.dtype not in ELEMENTS and leaf.dtype != torch.float64:
            raise Unsupported(f"{_describe(path)} is {leaf.dtype}")
        if leaf.dim() == 0:
            return Varying(self._expressions.share(cast(leaf.item(), type_of(leaf).element)), False)
        return Varying(make("placeholder", [], *type_of(leaf)), False)

    def _slots_for(self, leaves: Outcome, earlier: Mapping[Path, Slot]) -> list[Slot]:
        slots: dict[Hashable, Slot] = {}
        names: set[str] = set()
        for path, leaf in leaves.items():
            # Taking `step` for a counter at once only saves a trace.
            counts = _is_numeric(leaf) and (path in self._changing or path[-1] == "step")
            if isinstance(path[0], Weight) or not (isinstance(leaf, Varying) or counts):
                continue
            value = self._expressions.share(_value_of(leaf))
            taken: Varying | Fixed = self._changing.get(path) or leaf
            kind = value.type._replace(element=max(value.element, _value_of(taken).element, key=_WIDTHS.index))
            is_number = leaf.is_number and taken.is_number
            before = earlier.get(path)
            key = path if value.rank else (path[-1], value, kind, is_number, self._apart.get(path), before)
            if key not in slots:
                name = name_of(path)
                while name in names:
                    name += "_"
                names.add(name)
                start = self._starts.get(path)
                has_start = isinstance(start, torch.Tensor | int | float) and tuple(np.shape(start)) == value.shape
                slots[key] = Slot(name, kind, is_number, [], start if has_start else 0)  # type: ignore[arg-type]
            slots[key].paths.append(path)
        return list(slots.values())

    def _learn_from(self, path: Path, before: Varying | Fixed, after: Varying | Fixed, slot: Slot | None) -> None:
        if slot is None and after == before:
            return
        if not _is_numeric(before) or not _is_numeric(after) or _value_of(before).shape != _value_of(after).shape:
            raise Unsupported(f"its state must keep its form after the first step, but {_describe(path)} does not")
        value = _value_of(after)
        is_wider = slot and _WIDTHS.index(value.element) > _WIDTHS.index(slot.type.element)
        if slot is None or is_wider or (slot.is_number and not after.is_number):
            self._changing[path] = Varying(value, after.is_number)
            self._apart[path, len(self._apart)] = None

    def _settled_value(self, leaf: Varying | Fixed, slot: Slot) -> Value:
        return self._expressions.share(cast(_value_of(leaf), slot.type.element))

    def _finish(
        self, first: Outcome, later: Outcome, early: list[Slot], slots: list[Slot]
    ) -> tuple[list[Slot], list[Node]]:
        share = self._expressions.share
        is_later = share(compare("gt", _run_value("step", "i64"), 1))
        # A first step that read its slots in another form cannot read the stored ones.
        forms = {(slot.name, slot.type) for slot in slots}
        for slot in early:
            if (slot.name, slot.type) not in forms:
                raise Unsupported(f"its first step changes the form of {_describe(slot.paths[0])}")

        writes: dict[str | None, list[Node]] = defaultdict(list)

        def write(owner: str | None, name: str, old: Value, values: Sequence[Value]) -> None:
            value = self._expressions.choose(is_later, values[1], values[0])
            if value != old:
                node = Node("epl.write", [value], [], {"parameter": Symbol(name)}, location=value.node.location)
                writes[owner].append(node)

        for slot in slots:
            values = [self._settled_value(outcome[slot.paths[0]], slot) for outcome in (first, later)]
            write(owner_of(slot.paths[0]), slot.name, share(_read(slot)), values)
        for weight in (weight for group in self._groups if group.algorithm == CUSTOM for weight in group.weights):
            old = share(make("epl.read", [], *weight.type, parameter=Symbol(weight.name)))
            path = (Weight(weight.name),)
            write(weight.name, weight.name, old, [each[path].value if path in each else old for each in (first, later)])

        ordered = renumbered([node for nodes in writes.values() for node in nodes])
        nodes = in_order(ordered)
        if reasons := [node.attributes["reason"] for node in nodes if node.name == "unsupported"]:
            raise Unsupported(reasons[0])
        used = {node.attributes["parameter"].name for node in nodes if "parameter" in node.attributes}
        return [slot for slot in slots if slot.name in used], ordered

    def _explore(self, attributes: Attributes, slots: list[Slot], repeats: bool) -> Outcome:
        owners: dict[str, str | None] = {entry.name: entry.name for entry in self._state.entries()}
        for slot in slots:
            owners[slot.name] = owner_of(slot.paths[0]) if len(slot.paths) == 1 else None
        self._expressions.owners_of_parameters = owners
        return explore(partial(self._trace, attributes, slots), self._merge, self._expressions, repeats)

    def _merge(self, condition: Value, on_true: Outcome, on_false: Outcome) -> Outcome:
        merged = dict(on_true)
        for path in [*on_true, *(each for each in on_false if each not in on_true)]:
            sides: list[Any] = [on_true.get(path), on_false.get(path)]
            if sides[0] == sides[1]:
                continue
            if not all(map(_is_numeric, sides)) or len({_value_of(each).shape for each in sides}) > 1:
                raise Unsupported(
                    f"{_describe(path)} has a different form on the two sides of a branch; make it in the first step"
                )
            element = max((_value_of(each).element for each in sides), key=_WIDTHS.index)
            values = [self._expressions.share(cast(_value_of(each), element)) for each in sides]
            merged[path] = Varying(self._expressions.choose(condition, *values), all(each.is_number for each in sides))
        return merged

    def _trace(self, attributes: Attributes, slots: list[Slot], decide: Callable[[Value], bool]) -> Outcome:
        self._expressions.begin_trace()
        slot_at = {path: slot for slot in slots for path in slot.paths}
        counters = {slot.name for slot in slots if slot.type.element == "i64" or "step" in str(slot.paths[0][-1])}
        recorder = Recorder(self._fake_mode, self._state, self.reached, counters)

        def stand_in(path: Path, leaf: Any) -> Any:
            if (slot := slot_at.get(path)) is None:
                return self._settings.get(path, leaf)
            value = _read(slot)
            if not slot.is_number:
                return recorder.tensor_of(value)
            return Number.counting(value, value) if slot.name in counters else Number(value)

        with self._holding(self._map(attributes, stand_in)):
            self._step(recorder, decide)
            self._last_traced = self._map([vars(each) for each in self._optimizers], lambda path, leaf: leaf)
        return self._outcome_of(recorder, self._leaves(self._last_traced))

    @contextmanager
    def _holding(self, attributes: Attributes) -> Iterator[None]:
        """The real optimizers hold these attributes for a while, since closures may refer to them."""
        own = [vars(each) for each in self._optimizers]
        try:
            for optimizer, held in zip(self._optimizers, attributes, strict=True):
                optimizer.__dict__ = held | {"_optimizer_step_pre_hooks": {}, "_optimizer_step_post_hooks": {}}
            yield
        finally:
            for optimizer, held in zip(self._optimizers, own, strict=True):
                optimizer.__dict__ = held

    def _step(self, recorder: Recorder, decide: Callable[[Value], bool]) -> None:
        generators = (random.getstate(), repr(np.random.get_state()))
        modules = {kind.__module__ for each in self._optimizers for kind in type(each).__mro__[:-2]}
        for optimizer in self._optimizers:
            self._running = optimizer
            if isinstance(optimizer, torch.optim.LBFGS):
                raise Unsupported("it needs a closure, to run the model several times in a step")
            try:
                with accepting_numbers(modules, decide), recorder.recording():
                    optimizer.step()
            except (DataDependentOutputException, DynamicOutputShapeException) as error:
                raise self._refusal(error, DATA_DEPENDENT) from None
            except Unsupported as error:
                raise self._refusal(error, str(error)) from None
            except Exception as error:
                raise self._refusal(error, f"{type(error).__name__}: {error}") from error
        if generators != (random.getstate(), repr(np.random.get_state())):
            raise Unsupported("it draws a random number in Python; use torch.rand or torch.randn")

    def _outcome_of(self, recorder: Recorder, leaves: dict[Path, Any]) -> Outcome:
        share = self._expressions.share
        outcome: Outcome = {}
        holders = {}
        trained = {weight for group in self._groups if group.algorithm == CUSTOM for weight in group.weights}
        for weight in trained:
            recorder.variable_of(weight.tensor)
        for real, stand_in, start in recorder.outer.values():
            variable, weight = recorder.variable_of(stand_in), self._state.find(real)  # type: ignore[assignment]
            if weight in trained:
                outcome[Weight(weight.name),] = Varying(share(variable.read()), False)
                holders[variable.root()] = f"the weight '{weight.name}'"
            elif variable.read() != start:
                what = f"'{weight.name}', which it does not train" if weight else "a tensor that it does not hold"
                raise Unsupported(f"it changes {what}")
        for path, leaf in leaves.items():
            if path in self._settings:
                if leaf is not self._settings[path]:
                    raise Unsupported(f"it changes its own '{path[-1]}'; keep that under another key")
            elif isinstance(leaf, Number):
                outcome[path] = Varying(share(leaf.value), True)
            elif isinstance(leaf, torch.Tensor):
                variable = recorder.variable_of(leaf)
                if leaf.dim() and holders.setdefault(variable.root(), _describe(path)) != _describe(path):
                    raise Unsupported(f"{_describe(path)} shares memory with {holders[variable.root()]}; clone it")
                outcome[path] = Varying(share(variable.read()), False)
            else:
                outcome[path] = Fixed(leaf)
        return outcome
