"""One graph for all traces of a step, in which equal work is one node. Traces then compare by identity."""

import collections
from collections.abc import Container, Hashable, Iterable, Sequence

from ...graph.arithmetic import select
from ...graph.value import FreshStream, Node, Value

# The weight that a value belongs to, or None.
Owner = str | None

_SEVERAL = "\0"


def in_order(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The nodes that the roots need, each after its operands, and each root's before the next root's."""
    order: list[Node] = []
    seen: set[Node] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            pending += [(node, True), *((operand.node, False) for operand in reversed(node.operands))]
    return order


def _copy(node: Node, operands: Sequence[Value]) -> Node:
    return Node(node.name, operands, node.types, node.attributes, location=node.location)


def renumbered(roots: Sequence[Node]) -> list[Node]:
    """Copies that are emitted root by root, so that the work on one weight stands together."""
    copies: dict[Node, Node] = {}
    for node in in_order(roots):
        copies[node] = _copy(node, [Value(copies[each.node], each.index) for each in node.operands])
    return [copies[root] for root in roots]


class Expressions:
    def __init__(self) -> None:
        self.owners_of_parameters: dict[str, Owner] = {}
        self._by_key: dict[Hashable, Node] = {}
        self._kinds: dict[Node, Hashable] = {}  # All of a shared node but its operands.
        self._owners: dict[Node, Owner] = {}
        self._shared: dict[Node, Node] = {}
        self._draws: collections.Counter[object] = collections.Counter()
        self._chosen: dict[tuple[Value, Value, Value], Value] = {}

    def begin_trace(self) -> None:
        self._shared = {node: node for node in self._kinds}
        self._draws.clear()

    def share(self, value: Value) -> Value:
        for node in in_order([value.node], self._shared):
            operands = tuple(Value(self._shared[each.node], each.index) for each in node.operands)
            kind = self._kind_of(node)
            if (kind, operands) not in self._by_key:
                made = self._by_key[kind, operands] = _copy(node, operands)
                self._kinds[made], self._owners[made], self._shared[made] = kind, self._find_owner(made), made
            self._shared[node] = self._by_key[kind, operands]
        return Value(self._shared[value.node], value.index)

    def _kind_of(self, node: Node) -> Hashable:
        if isinstance(node.attributes.get("stream"), FreshStream):
            self._draws[node.location] += 1
            return node.name, tuple(node.types), node.location, self._draws[node.location]
        return node.name, tuple(node.types), repr(node.attributes)

    def _find_owner(self, node: Node) -> Owner:
        """A tensor stays its weight's when a number scales it, even a norm of all gradients."""
        if "parameter" in node.attributes:
            return self.owners_of_parameters.get(node.attributes["parameter"].name)
        is_scalar = not node.types[0].shape
        owners = {self._owners[each.node] for each in node.operands if is_scalar or each.rank} - {None}
        return _SEVERAL if len(owners) > 1 else next(iter(owners), None)

    def owner_of(self, shared: Value) -> Owner:
        owner = self._owners[shared.node]
        return None if owner == _SEVERAL else owner

    def _are_alike(self, a: Value, b: Value) -> bool:
        operand_types = [[each.type for each in value.node.operands] for value in (a, b)]
        return (
            self._kinds[a.node] == self._kinds[b.node] and a.index == b.index and operand_types[0] == operand_types[1]
        )

    def choose(self, condition: Value, on_true: Value, on_false: Value) -> Value:
        """A selection, moved up through all that the two sides do alike, so that such work is done once."""
        pending = [(condition, on_true, on_false)]
        while pending:
            _, a, b = key = pending[-1]
            if key in self._chosen:
                pending.pop()
            elif a == b:
                self._chosen[key] = a
            elif not self._are_alike(a, b):
                self._chosen[key] = self.share(select(condition, a, b))
            else:
                keys = [(condition, *pair) for pair in zip(a.node.operands, b.node.operands, strict=True)]
                pending += (missing := [each for each in keys if each not in self._chosen])
                if not missing:
                    merged = _copy(a.node, [self._chosen[each] for each in keys])
                    self._chosen[key] = self.share(Value(merged, a.index))
        return self._chosen[condition, on_true, on_false]
