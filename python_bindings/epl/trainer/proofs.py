"""Decides whether a batch may be padded to a variant's shape, with as little tracing as it can."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ..errors import ExportError
from ..graph.value import Node
from ..padding import Axis, Leak, Padding, pad_candidates, prove
from ..pytorch.export import Exporter, Graphs
from .examples import Example, resized
from .shapes import Columns, Shapes, axes_between, shapes_of

_MAX_FAILURES = 2
_MAX_OLD_PROBES = 2


def roots_of(graphs: Graphs, function: str) -> list[Node]:
    """The outputs and writes of `train`, `evaluate` or `predict`. The last two share one graph."""
    if function == "train":
        return graphs.functions["train"]

    def is_predicted(node: Node) -> bool:
        return bool(node.operands[0].rank) and node.attributes.get("name") not in graphs.collections

    return [node for node in graphs.functions["evaluate"] if is_predicted(node) == (function == "predict")]


def _grouping(axes: Sequence[Axis]) -> tuple[object, ...]:
    return tuple(axis.places for axis in axes)


def _covers(probed: Sequence[Axis], needed: Sequence[Axis]) -> bool:
    """A proof holds for the sizes from the probe's up. Graphs of one row have another form, so two stand for one."""
    return _grouping(probed) == _grouping(needed) and all(
        one.probed <= max(other.probed, 2 if one.is_rows else 0) for one, other in zip(probed, needed, strict=True)
    )


def _fits(padding: Padding, columns: Columns) -> bool:
    places = [(name, place) for axis in padding.axes for name, place in axis.places if place]
    return not any(
        (columns[name].take(0, place) == padding.values[name]).any()
        for name, place in places
        if name in padding.leading
    )


class Prover:
    def __init__(self, exporter: Exporter, example: Example) -> None:
        self._exporter, self._example = exporter, example
        self._probes: list[tuple[Shapes, Graphs]] = []
        self._proofs: dict[tuple[int, str], list[Padding]] = {}
        # By function and grouping of axes. One success makes up for any number of failures.
        self._failures: Counter[object] = Counter()
        self._successes: set[object] = set()

    def remember(self, shapes: Shapes, graphs: Graphs) -> None:
        """Keeps the graphs alive, and lets them serve as a probe."""
        self._probes.append((shapes, graphs))

    def is_hopeless(self, function: str, small: Shapes, large: Shapes) -> bool:
        key = (function, _grouping(axes_between(small, large)))
        return self._failures[key] >= _MAX_FAILURES and key not in self._successes

    def padding_for(self, function: str, columns: Columns, shapes: Shapes, graphs: Graphs) -> Padding | None:
        """`graphs` were traced at `shapes`, and have been remembered."""
        needed = axes_between(shapes_of(columns), shapes)
        if not needed:
            return Padding([], {})
        known = self._proofs.setdefault((id(graphs), function), [])
        padding = next((each for each in known if _covers(each.axes, needed)), None)
        if not padding and not self.is_hopeless(function, shapes_of(columns), shapes):
            padding = self._prove(function, graphs, self._probes_for(function, columns, shapes, needed))
            if padding:
                known.append(padding)
                self._successes.add((function, _grouping(needed)))
            else:
                self._failures[function, _grouping(needed)] += 1
        return padding if padding and _fits(padding, columns) else None

    def _prove(self, function: str, graphs: Graphs, probes: Iterator[tuple[list[Axis], Graphs]]) -> Padding | None:
        roots = roots_of(graphs, function)
        candidates = pad_candidates(roots)
        for axes, probe in probes:
            for values in candidates:
                with suppress(Leak):
                    padding = Padding(axes, values)
                    prove(roots, roots_of(probe, function), padding, crops=function == "predict")
                    return padding
        return None

    def _probes_for(
        self, function: str, columns: Columns, shapes: Shapes, needed: list[Axis]
    ) -> Iterator[tuple[list[Axis], Graphs]]:
        """Earlier traces that will do, and then a new one."""
        purpose = "train" if function == "train" else "evaluate"
        old = []
        for small, graphs in self._probes:
            if purpose in graphs.functions and all(len(small[name]) == len(shapes[name]) for name in shapes):
                axes = axes_between(small, shapes)
                old += [(axes, graphs)] if _covers(axes, needed) else []
        yield from old[-_MAX_OLD_PROBES:]

        sizes, growths = {name: list(shape) for name, shape in shapes.items()}, set()
        for axis in needed:
            size = min(max(axis.probed, 2), axis.size - 1) if axis.is_rows else axis.probed
            # The proof tells axes apart by how much they grow.
            while axis.size - size in growths and size > 2:
                size -= 1
            growths.add(axis.size - size)
            for name, place in axis.places:
                sizes[name][place] = size
        probed = {name: resized(array, sizes[name]) for name, array in columns.items()}
        tensors = self._example.tensors(probed)
        try:
            with warnings.catch_warnings(action="ignore"):
                graphs = self._exporter.trace(*((tensors, None) if purpose == "train" else (None, tensors)))
        except ExportError:
            return
        self.remember(shapes_of(probed), graphs)
        yield axes_between(shapes_of(probed), shapes), graphs
