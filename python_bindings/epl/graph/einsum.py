"""Products of any number of tensors, as a chain of contractions in a cheap order."""

import itertools
import math
import string
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from .arithmetic import mul, reduce
from .shapes import broadcast, reshape, slice_axis, transpose
from .value import Value, make

Labels = Sequence[Hashable]


class Term(NamedTuple):
    """A tensor with a label for each dimension."""

    value: Value
    labels: Labels


def arrange(term: Term, labels: Labels) -> Value:
    """Orders the dimensions as `labels`, with size 1 for those that the term lacks."""
    present = [label for label in labels if label in term.labels]
    x = transpose(term.value, map(term.labels.index, present))
    shape = [x.shape[present.index(label)] if label in present else 1 for label in labels]
    return broadcast(x, [labels.index(label) for label in present], shape)


def diagonal(x: Value, first: int, second: int) -> Value:
    """The diagonal of two axes of equal size, as the last axis."""
    rest = [axis for axis in range(x.rank) if axis not in (first, second)]
    size = x.shape[first]
    flat = reshape(transpose(x, [*rest, first, second]), [*(x.shape[axis] for axis in rest), size * size])
    return slice_axis(flat, len(rest), 0, size, size + 1)


def _tidy(term: Term, sizes: dict[Hashable, int]) -> Term:
    """Drops the dimensions that only broadcast, and takes the diagonal of repeated labels."""
    labels = [label for label, size in zip(term.labels, term.value.shape, strict=True) if size == sizes[label]]
    x = reshape(term.value, [sizes[label] for label in labels])
    while repeated := [pair for pair in itertools.combinations(range(x.rank), 2) if labels[pair[0]] == labels[pair[1]]]:
        x = diagonal(x, *repeated[0])
        labels = [label for axis, label in enumerate(labels) if axis not in repeated[0]] + [labels[repeated[0][0]]]
    return Term(x, labels)


def _sum_to(term: Term, wanted: Labels) -> Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in wanted]
    return Term(reduce("sum", term.value, axes), [label for label in term.labels if label in wanted])


def _contract(a: Term, b: Term, labels: Labels, sizes: dict[Hashable, int]) -> Term:
    a, b = _sum_to(a, [*labels, *b.labels]), _sum_to(b, [*labels, *a.labels])
    every = list(dict.fromkeys([*labels, *a.labels, *b.labels]))
    if a.value.element != "f32" or len(every) == len(labels):
        return _sum_to(Term(mul(arrange(a, every), arrange(b, every)), every), labels)
    letters = dict(zip(dict.fromkeys([*a.labels, *b.labels]), string.ascii_letters, strict=False))
    lhs, rhs, result = ("".join(letters[label] for label in each) for each in (a.labels, b.labels, labels))
    shape = [sizes[label] for label in labels]
    return Term(make("nn.contract", [a.value, b.value], shape, equation=f"{lhs},{rhs}->{result}"), labels)


def einsum(terms: Sequence[Term], result: Labels) -> Value:
    """Dimensions of size 1 broadcast. The pair with the smallest product, then the least work, goes first."""
    sizes: dict[Hashable, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.value.shape, strict=True):
            sizes[label] = max(size, sizes.get(label, 1))
    pending = [_tidy(term, sizes) for term in terms]

    def involved(pair: tuple[int, int]) -> list[Hashable]:
        return list(dict.fromkeys([*pending[pair[0]].labels, *pending[pair[1]].labels]))

    def surviving(pair: tuple[int, int]) -> list[Hashable]:
        others = [label for place, term in enumerate(pending) if place not in pair for label in term.labels]
        return [label for label in dict.fromkeys([*result, *others]) if label in involved(pair)]

    def cost(pair: tuple[int, int]) -> list[int]:
        return [math.prod(sizes[label] for label in labels) for labels in (surviving(pair), involved(pair))]

    while len(pending) > 1:
        pair = min(itertools.combinations(range(len(pending)), 2), key=cost)
        pending[pair[0]] = _contract(pending[pair[0]], pending[pair[1]], surviving(pair), sizes)
        del pending[pair[1]]
    return arrange(_sum_to(pending[0], result), result)
