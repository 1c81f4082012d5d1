"""Cuts a function into the regions of its scopes.

Calls that use a scope's parameters pin it in place. The code between two such calls goes with the first, up to the
point where the modules of the second begin.
"""

import itertools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from ..errors import ExportError, located
from ..graph.regions import Region
from ..graph.value import Node, needed_nodes
from ..scope_state import COLOCATE, Mark, in_force
from .origins import Annotations, Origin
from .state import State

_Homes = Mapping[str, list[Mark]]
_Run = tuple[Mark, list[Node]]


@dataclass
class _Call:
    """The nodes of one call of PyTorch."""

    nodes: list[Node]
    origin: Origin
    mark: Mark | None
    weight: str | None = None  # The parameter that ties it to `mark`.

    def is_in(self, mark: Mark) -> bool:
        return self.mark is not None and self.mark.key == mark.key

    def __str__(self) -> str:
        name = self.weight if self.origin.spans_scopes else self.origin.module or self.weight
        return f"'{name}'" if name else "the model's forward"


def _calls(effects: list[Node], homes: _Homes) -> list[_Call]:
    computed = [node for node in needed_nodes(effects) if node.operands and node.types]
    calls = []
    used: set[str] = set()
    for origin, group in itertools.groupby(computed, lambda node: node.origin):
        origin = origin if isinstance(origin, Origin) else Origin()
        call = _Call(list(group), origin, origin.mark)
        reads = [operand.node for node in call.nodes for operand in node.operands if operand.node.name == "epl.read"]
        weights = [name for read in reads if (name := read.attributes["parameter"].name) in homes]
        for name in weights:
            at_home, is_new = any(map(call.is_in, homes[name])), name not in used
            if origin.spans_scopes and (is_new or in_force.colocated) and homes[name] and not at_home:
                call.mark, call.weight = homes[name][0], name
                break
            # Any other use of a weight that has its stage already is a tie, and moves nothing.
            if is_new or (at_home and (in_force.colocated or not origin.spans_scopes)):
                call.weight = call.weight or name
        used.update(weights)
        calls.append(call)
    return calls


def _pins(calls: list[_Call], implicit: Mark) -> list[tuple[int, Mark]]:
    """The places of the calls that must lie in their own scope."""
    weighted = {call.mark.key for call in calls if call.mark and call.weight}
    pins: list[tuple[int, Mark]] = []
    seen: set[str] = set()
    for place, call in enumerate(calls):
        if call.mark is None and (in_force.colocated or seen <= {implicit.key}):
            call.mark = implicit
        if (mark := call.mark) is None:
            continue
        is_deliberate = not (mark.by_default or call.origin.spans_scopes)
        if call.weight or (is_deliberate and (in_force.colocated or not (mark.key in weighted or mark.key in seen))):
            if mark.key in seen and mark.key != pins[-1][1].key and not in_force.colocated:
                # What follows an annotated run of layers, such as a final norm, was never placed by the user.
                if mark.by_default and mark.kind == pins[-1][1].kind == "replicate":
                    call.mark = None
                    continue
                first = next(calls[each] for each, other in pins if other.key == mark.key)
                raise _returns(call, first, calls[pins[-1][0]])
            pins.append((place, mark))
            seen.add(mark.key)
    return pins


def _returns(call: _Call, first: _Call, previous: _Call) -> ExportError:
    message = (
        f"{call} returns to {call.mark}, which began with {first}, after {previous} ran in {previous.mark}. "
        "Stages run once, in order: give it the later scope or a new one, with `with` or epl.annotate "
        f"(modules of two stages may share a Parameter), or set {COLOCATE} in epl.init to let scopes alternate"
    )
    return ExportError(located(call.nodes[-1].location, message))


def _runs(calls: list[_Call], pins: list[tuple[int, Mark]]) -> list[_Run]:
    starts = [(0, mark) for _, mark in pins[:1]]
    for (left, before), (right, after) in itertools.pairwise(pins):
        if before.key == after.key:
            continue
        start = right
        for place in range(right - 1, left, -1):
            if in_force.colocated or not calls[place].origin.spans_scopes:
                if calls[place].is_in(before):
                    break
                if calls[place].is_in(after):
                    start = place
        starts.append((start, after))
    ends = [start for start, _ in starts[1:]] + [len(calls)]
    return [(mark, [n for call in calls[start:end] for n in call.nodes]) for (start, mark), end in zip(starts, ends)]


def _align(functions: dict[str, list[_Run]]) -> dict[str, list[_Run]]:
    """Gives all functions the same stages. One that runs in a single mode is empty in the other."""
    order: list[Mark] = []
    for runs in functions.values():
        place = 0
        for mark, _ in runs:
            keys = [each.key for each in order]
            if mark.key in keys[:place]:
                raise ExportError(
                    f"{mark} runs before {order[place - 1]} in training, but after it in evaluation; "
                    f"keep one order, or set {COLOCATE} in epl.init"
                )
            if mark.key in keys:
                place = keys.index(mark.key)
            else:
                order.insert(place, mark)
            place += 1
    return {
        purpose: [(mark, next((nodes for each, nodes in runs if each.key == mark.key), [])) for mark in order]
        for purpose, runs in functions.items()
    }


def find_regions(functions: dict[str, list[Node]], annotations: Annotations, state: State) -> dict[str, list[Region]]:
    """The regions of each function; none if the model has no scopes."""
    if not annotations.marks:
        return {purpose: [] for purpose in functions}
    parameters = [entry for entry in state.entries() if isinstance(entry.tensor, torch.nn.Parameter)]
    homes = {entry.name: annotations.homes[id(entry.tensor)] for entry in parameters}
    width = max(mark.device_count for mark in annotations.marks.values()) if in_force.colocated else 1
    implicit = Mark("implicit", "replicate", width, None, "", 0, by_default=True)

    found = {}
    for purpose, effects in functions.items():
        calls = _calls(effects, homes)
        found[purpose] = _runs(calls, _pins(calls, implicit))
    present = {mark.key for runs in found.values() for mark, _ in runs}
    for mark in annotations.marks.values():
        if mark.key not in present and not mark.by_default:
            warnings.warn(f"{mark} runs nothing of its own that an output needs, and so is no stage", stacklevel=3)
    return {
        purpose: [
            Region(f"epl.{mark.kind}", mark.device_count, mark.name, mark.location, nodes) for mark, nodes in runs
        ]
        for purpose, runs in (found if in_force.colocated else _align(found)).items()
    }
