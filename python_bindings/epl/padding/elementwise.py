"""What elementwise operations make of padding: constants fold, and a comparison of positions can hide it."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..graph.value import Node, Scalar
from .facts import HIDING, Dim, Facts, Leak, Run, merged

_FOLDS: dict[str, Callable[..., Any]] = {
    **{f"nn.{name}": getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    "nn.and": operator.and_,
    "nn.or": operator.or_,
    "nn.max": max,
    "nn.min": min,
    "nn.cast": lambda x: x,
    "nn.detach": lambda x: x,
    "nn.checkpoint": lambda x: x,
    "nn.select": lambda mask, a, b: a if mask else b,
}
_UNDEFINED_AT_ZERO = {"nn.div": 1, "nn.log": 0, "nn.sqrt": 0, "nn.pow": 0}  # By the place of the operand.
_OTHERS = "compare not relu tanh sigmoid erf sin cos atan exp expm1 log1p floor round gelu dropout in_range random"

NAMES = {*_FOLDS, *_UNDEFINED_AT_ZERO, *(f"nn.{name}" for name in _OTHERS.split())}


def _fold(node: Node, values: Sequence[Scalar | None]) -> Scalar | None:
    """The result, where the operands have these values. None is any finite number."""
    name, element = node.name, node.types[0].element
    if name == "nn.select" and values[0] is not None:
        return values[1 if values[0] else 2]
    if name in ("nn.mul", "nn.and", "nn.dropout") and 0 in values:
        return 0
    if None in values:
        hiding = [each for each in values if name == "nn.add" and each is not None and each <= HIDING]
        return hiding[0] if hiding else True if name == "nn.or" and element == "i1" and any(values) else None
    if name == "nn.compare":
        return bool(getattr(operator, node.attributes["predicate"].word)(*values))
    if name == "nn.not" and element == "i1":
        return not values[0]
    if name not in _FOLDS or math.isnan(result := _FOLDS[name](*values)):
        return None
    if element in ("i32", "i64"):
        return int(result) if math.isfinite(result) else None
    return bool(result) if element == "i1" else float(result)


def _compare_positions(node: Node, operands: Sequence[Facts], runs: Sequence[Run | None]) -> bool | None:
    """A position in the padding lies after every real one."""
    for own, other in ((0, 1), (1, 0)):
        padded = runs[own]
        real = next((each for each in operands[other].runs() if each.counts is not None), None)
        if not padded or padded.counts is None or not real or real is runs[other] or real.axis != padded.axis:
            continue
        assert real.counts is not None
        lead = padded.size + padded.counts - real.size - real.counts + 1
        holds = getattr(operator, node.attributes["predicate"].word)
        outcomes = {holds(*(each, 0)[:: 1 - 2 * own]) for each in (lead, max(lead, 0), max(lead, 1))}
        if len(outcomes) == 1:
            return bool(outcomes.pop())
    return None


def _counts(node: Node, operands: Sequence[Facts], runs: Sequence[Run | None]) -> int | None:
    first = runs[0].counts if runs[0] else None
    if first is None or node.types[0].element == "i1":
        return None
    if node.name in ("nn.add", "nn.sub") and isinstance(number := operands[1].uniform, int):
        return first + number if node.name == "nn.add" else first - number
    return first if node.name == "nn.cast" else None


def _run(node: Node, operands: Sequence[Facts], runs: Sequence[Run | None], result: Run) -> Run:
    def values(with_weak: bool) -> list[Scalar | None]:
        return [
            run.fill if facts.uniform is None and run and (with_weak or not run.is_weak) else facts.uniform
            for facts, run in zip(operands, runs, strict=True)
        ]

    if node.name == "nn.pow" and (operands[1].uniform or 0) >= 1 and runs[0] and runs[0].fill == 0:
        return runs[0]._replace(counts=None)
    if node.name in _UNDEFINED_AT_ZERO and values(True)[_UNDEFINED_AT_ZERO[node.name]] == 0:
        raise Leak  # Even a gradient of zero would become NaN.
    result = result._replace(counts=_counts(node, operands, runs))
    if (fill := _fold(node, values(False))) is not None:
        return result._replace(fill=fill)
    fill = _fold(node, values(True))
    if fill is None and node.name == "nn.compare":
        fill = _compare_positions(node, operands, runs)
    return result._replace(fill=fill, is_weak=fill is not None)


def elementwise(node: Node, operands: Sequence[Facts]) -> Facts:
    if node.name == "nn.random":
        operands = operands[1:]
    if node.name == "nn.in_range":
        check_indices(operands[0], node.attributes["limit"])
    dims: list[Dim] = []
    for each in zip(*(facts.dims for facts in operands), strict=True):
        shared = merged(*each)
        factors = list(shared or ())
        for place, factor in enumerate(factors):
            if isinstance(factor, Run):
                runs = [run if dim and isinstance(run := dim[place], Run) else None for dim in each]
                factors[place] = _run(node, operands, runs, factor)
        dims.append(shared and tuple(factors))
    has_ignored = any(facts.has_ignored for facts in operands)
    finds_ignored = node.name == "nn.compare" and has_ignored and any((each.uniform or 0) < 0 for each in operands)
    if node.types[0].element == "i1" or (node.name == "nn.select" and operands[0].finds_ignored):
        has_ignored = False
    return Facts(tuple(dims), _fold(node, [facts.uniform for facts in operands]), has_ignored, finds_ignored)


def check_indices(indices: Facts, limit: int) -> None:
    """Padding must not fail the job either."""
    if indices.has_ignored or any(run.fill is not None and not 0 <= run.fill < limit for run in indices.runs()):
        raise Leak
