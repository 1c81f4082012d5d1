"""Tells a constant such as 1024 from the batch's size, which is a literal in the graph as well.

Evaluation takes a sum that is divided by a multiple of the batch's size for a mean, unless the quotient is marked.
"""

import collections
from collections.abc import Callable

from ..errors import ExportError
from ..graph.value import Node, needed_nodes


def _scalings(effects: list[Node]) -> dict[object, tuple[Node, float]]:
    """The products and quotients of a literal and a sum over rows, with their divisors, by line and number."""
    scalars = [node for node in effects if node.name == "epl.output" and not node.operands[0].rank]
    totals: set[Node] = set()
    found: dict[object, tuple[Node, float]] = {}
    counts: collections.Counter[object] = collections.Counter()
    for node in needed_nodes(scalars):
        sources = [each for each in node.operands if each.fill is None]
        is_sum = (node.name == "nn.reduce" and 0 in node.attributes["axes"]) or (
            node.name == "nn.contract"
            and node.attributes["equation"][0] not in node.attributes["equation"].split(">")[1]
        )
        if is_sum or (sources and all(each.node in totals for each in sources)):
            totals.add(node)
        if node in totals and node.name in ("nn.div", "nn.mul") and len(sources) == 1:
            literal = node.operands[1].fill if node.name == "nn.div" else node.operands[0].fill or node.operands[1].fill
            if literal:
                counts[node.location] += 1
                found[node.location, counts[node.location]] = (node, literal if node.name == "nn.div" else 1 / literal)
    return found


def mark_fixed_divisors(effects: list[Node], rows: int, doubled: Callable[[], list[Node]]) -> None:
    """`doubled` exports the function again with twice the rows, which is done only if a divisor is in doubt."""

    def is_multiple(divisor: float) -> bool:
        batches = divisor / rows
        return 0.5 < batches < float("inf") and abs(batches - round(batches)) < 1e-6 * batches

    doubtful = {key: entry for key, entry in _scalings(effects).items() if is_multiple(entry[1])}
    if not doubtful:
        return
    try:
        others = _scalings(doubled())
    except ExportError:
        return  # The model takes one size of batch only, so its constants may well mean that size.
    for key, (node, divisor) in doubtful.items():
        if key in others and others[key][1] == divisor:
            node.attributes["nn.fixed_literal"] = True
