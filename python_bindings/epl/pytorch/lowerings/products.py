"""Matrix products and einsum, contracted directly on the tensors as they are."""

from collections.abc import Hashable, Sequence

from ...graph.arithmetic import add, along, arange, binary, cast, compare, mul, reduce, select
from ...graph.einsum import Term, einsum
from ...graph.shapes import expand
from ...graph.value import Scalar, Type, Value, make
from .registry import Unsupported, lowers


def _leading(count: int) -> list[Hashable]:
    """Labels for dimensions that broadcast, and so are counted from the right."""
    return list(range(-count, 0))


@lowers("matmul mm bmm mv dot")
def _matmul(out: Type, a: Value, b: Value) -> Value:
    if a.size == 0:
        return cast(0, out.element)
    rows, columns = ["row"] if a.rank > 1 else [], ["column"] if b.rank > 1 else []
    terms = [Term(a, [*_leading(a.rank - 2), *rows, "inner"]), Term(b, [*_leading(b.rank - 2), "inner", *columns])]
    return einsum(terms, [*_leading(max(a.rank, b.rank) - 2), *rows, *columns])


@lowers("linear")
def _linear(out: Type, x: Value, weight: Value, bias: Value | None) -> Value:
    batch, outputs = _leading(x.rank - 1), ["out"] if weight.rank > 1 else []
    product = einsum([Term(x, [*batch, "in"]), Term(weight, [*outputs, "in"])], [*batch, *outputs])
    return add(product, bias) if bias else product


@lowers("bilinear")
def _bilinear(out: Type, a: Value, b: Value, weight: Value, bias: Value | None) -> Value:
    batch = _leading(a.rank - 1)
    product = einsum([Term(a, [*batch, "a"]), Term(weight, "oab"), Term(b, [*batch, "b"])], [*batch, "o"])
    return add(product, bias) if bias else product


@lowers("addmm baddbmm addmv")
def _addmm(out: Type, bias: Value, a: Value, b: Value, beta: Scalar, alpha: Scalar) -> Value:
    product = mul(_matmul(out, a, b), alpha)
    return add(product, mul(bias, beta)) if beta else product


@lowers("addbmm")
def _addbmm(out: Type, bias: Value, a: Value, b: Value, beta: Scalar, alpha: Scalar) -> Value:
    product = mul(reduce("sum", _matmul(out, a, b), [0]), alpha)
    return add(product, mul(bias, beta)) if beta else product


def grouped_matmul(rows: Value, matrices: Value, groups: Value, transposed: bool) -> Value:
    if matrices.node.name == "nn.transpose" and list(matrices.node.attributes["permutation"]) == [0, 2, 1]:
        matrices, transposed = matrices.node.operands[0], not transposed
    shape = (rows.shape[0], matrices.shape[1 if transposed else 2])
    operands = [rows, matrices, expand(cast(groups, "i64"), shape[:1])]
    return make("nn.grouped_matmul", operands, shape, transposed=transposed)


@lowers("_grouped_mm")
def _grouped_mm(out: Type, a: Value, b: Value, ends: Value | None, bias: Value | None, out_dtype: object) -> Value:
    if ends is None:
        return _matmul(out, a, b)
    if (a.rank, b.rank) != (2, 3) or bias:
        raise Unsupported("it needs a matrix of rows, a matrix for each group, and no bias")
    passed = compare("le", cast(ends, "i64"), along(arange(a.shape[0]), 0, 2))
    groups = reduce("sum", cast(passed, "i64"), [1])
    rows = select(along(compare("lt", groups, b.shape[0]), 0, 2), a, 0.0)
    return grouped_matmul(rows, b, binary("min", groups, b.shape[0] - 1), transposed=False)


def _labels(subscripts: str, rank: int) -> list[Hashable]:
    before, dots, after = subscripts.partition("...")
    return [*before, *_leading(rank - len(before) - len(after) if dots else 0), *after]


@lowers("einsum")
def _einsum(out: Type, equation: str, operands: Sequence[Value], path: object) -> Value:
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1))
    terms = [
        Term(cast(operand, out.element), _labels(subscripts, operand.rank))
        for operand, subscripts in zip(operands, inputs.split(","), strict=True)
    ]
    return einsum(terms, _labels(result, len(out.shape)))
