"""Tells whether two calls of `forward`, traced one after the other, compute the same function of a step's inputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch.fx import Node

from ..errors import Location
from .calls import call_of
from .notes import NOTES
from .tracing import Trace, is_random, memory_of, untraced, written_by

Tensors = Mapping[str, torch.Tensor]


@dataclass
class Fingerprint:
    results: list[int]
    # Each operation that they come from, in order.
    places: dict[int, Location | None]

    def first_difference(self, other: "Fingerprint") -> Location | None:
        return next((place for key, place in self.places.items() if place and key not in other.places), None)


class Fingerprinter:
    """Numbers each value by its operation and operands. A value that varies is of no use to a later step.

    `state` gives the model's parameters and buffers as they are at that moment.
    """

    def __init__(self, trace: Trace, state: Callable[[], Tensors]) -> None:
        self._trace, self._state = trace, state
        self._keys: dict[Node, int] = {}
        self._varying: set[Node] = set()
        # For some memory, the writes into it so far, and whether any of them varies.
        self._writes: dict[int | None, int] = {}
        self._varying_memory: set[int | None] = set()

    def _nodes(self, tensors: Tensors) -> dict[str, Node]:
        return {name: node for name, tensor in tensors.items() if (node := self._trace.node_of(tensor))}

    def take(self, columns: Tensors, step: Callable[[Tensors], Tensors]) -> Fingerprint:
        columns = {name: column.clone() for name, column in columns.items()}
        state = self._state()
        inputs, before, last = self._nodes(columns), self._nodes(state), self._trace.last()
        outputs = self._nodes(step(columns))
        nodes, after = list(self._trace.nodes_after(last)), self._nodes(self._state())

        written = {memory_of(each) for node in nodes for each in written_by(node)}
        kept = set(map(memory_of, before.values()))
        for node in self._varying:
            if memory_of(node) not in kept:
                self._keys[node] = hash(("stale", node))
        for name, node in (before | inputs).items():
            changes = name in inputs or memory_of(node) in written or after.get(name) is not node
            if changes or node.op == "placeholder" or self._varies(node):
                self._keys[node] = hash(name)
                self._writes.pop(memory_of(node), None)
            if changes or state[name].requires_grad:
                self._varying.add(node)
        for node in nodes:
            self._number(node)

        notes = [node for node in nodes if node.target in NOTES and node in self._varying]
        results = [*outputs.values(), *after.values(), *notes]
        needed = [node for node in self._trace.ancestry(*results) if node > last]
        places = {self._keys[node]: call.location for node in needed if (call := call_of(node))}
        return Fingerprint(list(map(self._key, results)), places)

    def _varies(self, node: Node) -> bool:
        return node in self._varying or memory_of(node) in self._varying_memory

    def _key(self, node: Node) -> int:
        return hash((self._keys.get(node, id(node)), self._writes.get(memory_of(node))))

    def _number(self, node: Node) -> None:
        if node.op == "get_attr":
            real = self._trace.real_tensor(node)
            with untraced():
                has_values = real is not None and not real.is_meta
                contents = real.flatten().contiguous().view(torch.uint8).numpy().tobytes() if has_values else None  # type: ignore[union-attr]
            self._keys[node] = hash((getattr(real, "shape", None), contents))
            return
        arguments = torch.fx.map_arg((node.args, node.kwargs), self._key)
        key = self._keys[node] = hash((node.target, repr(arguments)))
        if is_random(node) or any(map(self._varies, node.all_input_nodes)):
            self._varying.add(node)
        for memory in map(memory_of, written_by(node)):
            self._writes[memory] = key
            if node in self._varying:
                self._varying_memory.add(memory)
