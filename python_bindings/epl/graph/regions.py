"""The regions of a function, and the values that leave each."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..errors import Location
from .value import Node, Value


@dataclass
class Region:
    """An `epl.replicate` or `epl.split`. Its nodes are those that have operands."""

    name: str
    devices: int
    label: str | None
    location: Location | None
    nodes: list[Node]
    results: list[Value] = field(default_factory=list)


def connect(regions: Sequence[Region], effects: Sequence[Node]) -> None:
    """Adds the writes to the regions, and sets their results.

    Each region has its own reads and constants. A random key is made once, because a second would be another stream.
    """
    places = {node: place for place, region in enumerate(regions) for node in region.nodes}
    readers: dict[object, int] = {}
    for node, place in places.items():
        for source in (operand.node for operand in node.operands if operand.node.name == "epl.read"):
            readers.setdefault(source.attributes["parameter"], place)
    for write in (node for node in effects if node.name == "epl.write"):
        place = max(places.get(write.operands[0].node, 0), readers.get(write.attributes["parameter"], 0))
        regions[place].nodes.append(write)

    leaving: dict[Value, int] = {}
    for place, region in enumerate(regions):
        for operand in (operand for node in region.nodes for operand in node.operands):
            if operand.node.name == "nn.key":
                places.setdefault(operand.node, place)
            if places.get(operand.node, place) != place:
                leaving[operand] = places[operand.node]
    for value in (node.operands[0] for node in effects if node.name == "epl.output"):
        if value.node.name != "epl.input":
            leaving[value] = places.get(value.node, len(regions) - 1)
    for value, place in leaving.items():
        regions[place].results.append(value)
