"""What is known of one value of the padded graph. Its real elements always equal those of the unpadded graph."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..graph.value import Scalar

HIDING = -1e9
"""A score that has had this added, or less, gets no weight from a softmax."""


class Leak(Exception):
    """Padding might change a result."""


class Axis(NamedTuple):
    """Dimensions of the inputs that are padded together, at their ends."""

    places: tuple[tuple[str, int], ...]  # Inputs, each with a dimension.
    size: int
    probed: int  # The size in the probe.

    @property
    def is_rows(self) -> bool:
        return self.places[0][1] == 0


class Run(NamedTuple):
    """A factor of a dimension that ends in as much padding as its axis does."""

    axis: Axis
    size: int
    fill: Scalar | None = None  # The value wherever this factor's index is padding.
    is_weak: bool = False  # The fill is known only where the indices of all other runs are real.
    counts: int | None = None  # The value is this factor's index plus that.

    def plain(self) -> "Run":
        return Run(self.axis, self.size)

    def hides(self) -> bool:
        return self.fill is not None and self.fill <= HIDING


Factor = int | Run
Dim = tuple[Factor, ...] | None
"""Its factors, from the outermost. None if they are unknown, and the value is the same all along it."""


@dataclass(frozen=True)
class Facts:
    dims: tuple[Dim, ...]
    uniform: Scalar | None = None  # The number in every element.
    has_ignored: bool = False  # Its padding may hold the label that a loss ignores, which is no valid index.
    finds_ignored: bool = False  # It is a test for that label.
    points_into: Run | None = None  # It holds indices of real elements of this run.

    def runs(self, dims: Sequence[int] | None = None) -> Iterator[Run]:
        for place in range(len(self.dims)) if dims is None else dims:
            yield from (each for each in self.dims[place] or () if isinstance(each, Run))

    def is_static(self, dims: Sequence[int] | None = None) -> bool:
        chosen = self.dims if dims is None else [self.dims[place] for place in dims]
        return None not in chosen and not any(self.runs(dims))

    def only_run(self, place: int) -> Run:
        """For an operation along a dimension, which must not be merged with another."""
        match self.dims[place]:
            case (Run() as run,):
                return run
        raise Leak

    def mapped(self, change: Callable[[Run], Run]) -> "Facts":
        dims = (dim and tuple(change(each) if isinstance(each, Run) else each for each in dim) for dim in self.dims)
        return replace(self, dims=tuple(dims))

    def with_dim(self, place: int, dim: Dim) -> "Facts":
        return replace(self, dims=(*self.dims[:place], dim, *self.dims[place + 1 :]))


def static(size: int) -> Dim:
    return (size,) if size > 1 else ()


def plain(dim: Dim) -> Dim:
    return dim and tuple(each.plain() if isinstance(each, Run) else each for each in dim)


def merged(*dims: Dim) -> Dim:
    """The dimension that these share, without what is known of their values."""
    known = {plain(dim) for dim in dims if dim is not None}
    if len(known) > 1:
        raise Leak
    return known.pop() if known else None


def probed_size(dim: Sequence[Factor]) -> int:
    return math.prod(each.size - each.axis.size + each.axis.probed if isinstance(each, Run) else each for each in dim)


def regrouped(dims: Sequence[Dim], shape: Sequence[int]) -> tuple[Dim, ...]:
    """The dimensions after a reshape, which must not cut a run."""
    pending: list[Factor] = []
    for dim in dims:
        if dim is None:
            raise Leak
        for factor in dim:
            if isinstance(factor, int) and pending and isinstance(pending[0], int):
                pending[0] *= factor
            else:
                pending.insert(0, factor)
    result: list[Dim] = []
    for size in shape:
        taken: list[Factor] = []
        while size > 1:
            factor = pending.pop()
            if isinstance(factor, int) and factor > size and factor % size == 0:
                pending.append(factor // size)
                factor = size
            size, rest = divmod(size, factor.size if isinstance(factor, Run) else factor)
            if rest:
                raise Leak
            taken.append(factor)
        result.append(tuple(taken))
    return tuple(result)
