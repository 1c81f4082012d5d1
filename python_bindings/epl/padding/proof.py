"""Pairs the two graphs, and applies the rules to each operation."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..graph.value import FreshStream, Node, Scalar, Value, needed_nodes
from . import elementwise
from .facts import HIDING, Axis, Facts, Leak, Run, probed_size, static
from .rules import RULES, Site

_MOVES = ("nn.reshape", "nn.transpose", "nn.slice", "nn.concat", "nn.broadcast", "nn.cast")
_MAX_CANDIDATES = 16


@dataclass
class Padding:
    """A way to pad that changes nothing. A row of padding repeats a real one, with its labels ignored."""

    axes: Sequence[Axis]
    values: Mapping[str, Scalar]  # By input. One below zero is the label that a loss ignores.
    outputs: dict[str, list[Axis | None]] = field(default_factory=dict)  # The axis of each of their dimensions.
    # Where a finite number hides keys, a query that sees none attends to all. No row of these may start with padding.
    leading: set[str] = field(default_factory=set)


def _inputs_behind(value: Value) -> Iterator[Node]:
    if value.node.name == "epl.input":
        yield value.node
    for operand in value.node.operands if value.node.name in _MOVES else ():
        yield from _inputs_behind(operand)


def pad_candidates(effects: Sequence[Node]) -> list[dict[str, Scalar]]:
    """Values to pad the inputs with, the likeliest first: what the model compares an input with, or zero."""
    found: dict[str, list[Scalar]] = {}
    nodes = needed_nodes(effects)
    for node in nodes:
        if node.name == "nn.compare" and node.attributes["predicate"].word in ("eq", "ne"):
            number = node.operands[1].fill
            for source in _inputs_behind(node.operands[0]) if isinstance(number, int) else ():
                assert number is not None
                found.setdefault(source.attributes["name"], []).append(number)
    choices: dict[str, list[Scalar]] = {}
    for node in (each for each in nodes if each.name == "epl.input"):
        compared = found.get(node.attributes["name"], [])
        ignored = [each for each in compared if each < 0][:1]
        others = [0, 1] if node.types[0].element == "i1" else [*compared, 0]
        choices[node.attributes["name"]] = ignored or list(dict.fromkeys(others))
    combinations = itertools.islice(itertools.product(*choices.values()), _MAX_CANDIDATES)
    return [dict(zip(choices, each, strict=True)) for each in combinations]


def _describe(node: Node) -> object:
    """All but its sizes."""
    attributes = {
        key: value
        for key, value in node.attributes.items()
        if not isinstance(value, FreshStream) and key != "nn.fixed_literal"
    }
    return node.name, len(node.operands), [(len(each.shape), each.element) for each in node.types], attributes


def _pair(padded: Sequence[Node], probe: Sequence[Node]) -> dict[Node, Node]:
    """For each node of the probe, in order, the same one of the padded graph."""
    if len(padded) != len(probe):
        raise Leak
    twins = dict(zip(probe, padded, strict=True))
    nodes = needed_nodes(probe)
    for node in reversed(nodes):
        twin = twins[node]
        # A table of positions that the padded length uses up is not sliced there.
        if node.name == "nn.slice" and node.operands[0].type == twin.types[0] and not any(node.attributes["starts"]):
            twin = twins[node] = Node(node.name, [Value(twin)], twin.types, node.attributes)
        if _describe(node) != _describe(twin):
            raise Leak
        for own, other in zip(node.operands, twin.operands, strict=True):
            known = twins.setdefault(own.node, other.node)
            is_same = known is other.node or (own.fill is not None and _describe(known) == _describe(other.node))
            if own.index != other.index or not is_same:
                raise Leak
    return {node: twins[node] for node in nodes}


def _input(node: Node, padding: Padding) -> Facts:
    name = node.attributes["name"]
    value = padding.values[name]
    facts = Facts(tuple(map(static, node.types[0].shape)))
    for axis in padding.axes:
        for place in (place for each, place in axis.places if each == name):
            fill = None if axis.is_rows and value >= 0 else value
            facts = Facts(facts.with_dim(place, (Run(axis, axis.size, fill),)).dims, has_ignored=value < 0)
    return facts


def _hides_finitely(facts: Facts) -> bool:
    return facts.uniform is None and any(
        run.fill is not None and -math.inf < run.fill <= HIDING for run in facts.runs()
    )


def _apply(site: Site, operands: list[Facts], padding: Padding) -> Facts:
    node = site.node
    if node.name == "epl.input":
        return _input(node, padding)
    if all(each.is_static() for each in operands) and site.shape == site.probed and node.name != "splat":
        return Facts(tuple(map(static, site.shape)))
    if "nn.hook" in node.attributes:
        raise Leak  # A hook could make something of the padding's gradient.
    if node.name in elementwise.NAMES:
        facts = elementwise.elementwise(node, operands)
        if _hides_finitely(facts) and not any(map(_hides_finitely, operands)):
            sources = needed_nodes([node.operands[0].node] if node.name == "nn.select" else [node])
            padding.leading.update(each.attributes["name"] for each in sources if each.name == "epl.input")
        return facts
    if node.name not in RULES:
        raise Leak
    return RULES[node.name](site, *operands)


def prove(padded: Sequence[Node], probe: Sequence[Node], padding: Padding, crops: bool) -> None:
    """Completes `padding`, or raises Leak. The graphs are given by their outputs and writes.

    With `crops`, an output may hold padding, which the caller removes.
    """
    known: dict[Node, Facts] = {}
    for node, twin in _pair(padded, probe).items():
        if any(each.index and not known[each.node].is_static() for each in node.operands):
            raise Leak
        operands = [Facts(tuple(map(static, each.shape))) if each.index else known[each.node] for each in node.operands]
        if node.types:
            site = Site(twin, twin.types[0].shape, node.types[0].shape, padding.axes)
            facts = known[node] = _apply(site, operands, padding)
            sizes = zip(facts.dims, site.probed, strict=True)
            if any(dim is not None and probed_size(dim) != size for dim, size in sizes):
                raise Leak
        elif not operands[0].is_static():
            if not crops:
                raise Leak
            facts = operands[0]
            axes = [None if facts.is_static([at]) else facts.only_run(at).axis for at in range(len(facts.dims))]
            padding.outputs[node.attributes["name"]] = axes
